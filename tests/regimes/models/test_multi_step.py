"""The volatility HMM's adjustments of forecasts beyond the next bar."""

from functools import cache

import numpy as np
import pytest
from arch.data import sp500
from numpy.testing import assert_allclose
from scipy.stats import skew

from regimes import Fit, Market, fit, follow, forecast
from regimes.forecasting.forecast import simulate_bar_returns

CLOSES = sp500.load()["Close"][:"2008-10-20"]
MARKET = Market(CLOSES)


@cache
def get_fit():
    return fit(CLOSES[:"2008-01-02"])


def replace_adjustment(**fields):
    parameters = get_fit().parameters
    multi_step = parameters.multi_step.model_copy(update=fields)
    return get_fit().model_copy(update={"parameters": parameters.model_copy(update={"multi_step": multi_step})})


def get_bar_variances(fitted, market=MARKET):
    return np.diff([step.volatility**2 for step in forecast(fitted, market, 21, simulations=1000).steps], prepend=0)


def test_next_bar_is_unchanged_and_later_bars_move_towards_the_garch():
    adjustment, values = get_fit().parameters.multi_step, follow([get_fit()], MARKET).latest.values
    garch = [np.dot(adjustment.semivariance_slopes, [values["downside_variance"], values["upside_variance"]])]
    for _ in range(20):
        garch.append(adjustment.long_run_variance + 0.98 * (garch[-1] - adjustment.long_run_variance))
    weights = adjustment.garch_weight * (1 - 0.5 ** (np.arange(21) / 3))
    chain = get_bar_variances(replace_adjustment(garch_weight=0.0))
    assert adjustment.garch_weight > 0.5 and garch[-1] > 1.2 * chain[-1]
    assert_allclose(get_bar_variances(get_fit()), (1 - weights) * chain + weights * np.array(garch), rtol=1e-9)


def test_paths_have_the_forecast_moments_and_feedback_adds_only_skew():
    checkpoint = follow([get_fit()], MARKET).checkpoint
    with_feedback, without = (
        simulate_bar_returns(replace_adjustment(path_feedback=feedback), checkpoint, 21).sum(axis=1)
        for feedback in (0.05, 0.0)
    )
    expected = forecast(get_fit(), checkpoint, 21)
    for totals in (with_feedback, without):
        assert totals.std() == pytest.approx(expected.volatility, rel=0.03)
        assert totals.mean() == pytest.approx(expected.expected_return, abs=0.03 * expected.volatility)
    assert get_fit().parameters.multi_step.path_feedback > 0
    assert skew(with_feedback) < skew(without) - 0.2


def test_resuming_from_a_checkpoint_gives_the_same_forecast():
    checkpoint = follow([get_fit()], MARKET.through("2008-09-30")).checkpoint
    resumed = follow([get_fit()], Market(CLOSES["2008-10-01":]), checkpoint).checkpoint
    assert forecast(get_fit(), resumed, 21).volatility == pytest.approx(forecast(get_fit(), MARKET, 21).volatility)


def test_a_price_and_its_reciprocal_have_the_same_volatility_forecast():
    assert_allclose(
        get_bar_variances(fit(1 / CLOSES[:"2008-01-02"]), Market(1 / CLOSES)), get_bar_variances(get_fit()), rtol=0.01
    )


def test_fit_stored_without_the_adjustment_forecasts_with_the_chain_alone():
    stored = get_fit().model_dump(mode="json")
    del stored["parameters"]["multi_step"]
    stored["covariates"] = [name for name in stored["covariates"] if not name.endswith("side_variance")]
    expected = forecast(replace_adjustment(garch_weight=0.0, path_feedback=0.0), MARKET, 21)
    assert forecast(Fit.model_validate(stored), MARKET, 21) == expected


def test_forecast_only_features_are_not_listed_as_contributions():
    assert [driver.feature for driver in follow([get_fit()], MARKET).latest.drivers] == ["return"]
