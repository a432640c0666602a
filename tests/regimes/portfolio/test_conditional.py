"""The moments of a series on the bar after each regime."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from regimes import moments_after
from tests.errors import raises_error

DAYS = pd.bdate_range("2010-01-04", periods=2001)
HISTORY = pd.DataFrame({"regime": np.where(np.arange(2001) % 4 == 0, "stress", "calm")}, DAYS)
AFTER_STRESS = HISTORY["regime"].shift().eq("stress")
MOVES = pd.Series(np.random.default_rng(0).normal(0.002 * AFTER_STRESS, 0.005 + 0.01 * AFTER_STRESS), DAYS)
PRICES = np.exp(MOVES.cumsum()).rename("bond")


def test_moments_use_the_bar_after_the_regime():
    moments = moments_after(HISTORY, PRICES).loc["bond", "stress"]
    moves = MOVES[AFTER_STRESS]
    assert moments["bars"] == 500 and moments["mean"] == pytest.approx(252 * moves.mean())
    assert moments["volatility"] == pytest.approx(moves.std() * 252**0.5)
    assert moments["volatility_error"] == pytest.approx(moments["volatility"] / 1000**0.5, rel=0.25)


def test_standard_error_matches_newey_west():
    moments = moments_after(HISTORY.assign(regime="calm"), MOVES.cumsum(), "change").iloc[0]
    reference = sm.OLS(MOVES.to_numpy()[1:], np.ones(2000)).fit(cov_type="HAC", cov_kwds={"maxlags": 44})
    assert moments["mean_error"] == pytest.approx(252 * reference.bse[0])


def test_moves_across_bad_tick_or_holiday_are_excluded():
    prices = PRICES.drop(DAYS[101])
    prices[DAYS[501]] /= 2
    moments = moments_after(HISTORY, prices)
    assert moments["bars"].tolist() == [498, 1498] and moments.attrs["notes"][0].fields["anomaly_code"] == "jump"


def test_unusable_series_is_rejected():
    with raises_error("short_common_history", series="bond", count=0):
        moments_after(HISTORY, PRICES.shift(4000, "D"))
    with raises_error("invalid_series_values", series="bond") as raised:
        moments_after(HISTORY, PRICES - PRICES.mean())
    assert [(remedy.option, remedy.value) for remedy in raised.value.remedies] == [("transform", "change")]
