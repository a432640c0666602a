"""Walk-forward histories of intraday bars, and what is computed from them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import regimes
from regimes import Basket, Input, Market, Recipe, adopted, follow, refits, walk_forward
from regimes.data import features
from regimes.models import MODEL_TYPES
from regimes.results import Checkpoint
from tests.errors import raises_error
from tests.regimes import markets
from tests.regimes.exchanges import NEW_YORK, make_row_starts, make_rows

ROWS = make_rows(make_row_starts(NEW_YORK, 100, "15min"), open_factor=3)
SPREAD = markets.make_input_series(ROWS.index.tz_localize(None).normalize())
CUTOFF = pd.Timestamp("2021-05-12 11:00", tz=NEW_YORK.zone)
WEIGHTS = {"calm": 1, "stress": 0}


def compute_history(kind, rows=ROWS, spread=SPREAD):
    market = Market(rows, {"spread": Input(spread, "change", 0)}, bar="30min")
    scheduled = refits(market, markets.make_recipe(kind, 10, states=2, starts=2))
    return market, scheduled, walk_forward(scheduled, market)


get_history = cache(compute_history)


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_later_rows_and_the_same_days_input_change_no_earlier_estimate(kind):
    later_rows = ROWS[CUTOFF:].iloc[::3].mul(np.linspace(1.01, 1.5, len(ROWS[CUTOFF:].iloc[::3])), axis=0)
    rows = pd.concat([ROWS[ROWS.index < CUTOFF], later_rows])
    altered = compute_history(kind, rows, SPREAD.where(SPREAD.index < "2021-05-12", 2 * SPREAD))[2]
    pd.testing.assert_frame_equal(altered[:CUTOFF], get_history(kind)[2][:CUTOFF], check_exact=True)


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_checkpoints_and_what_if_reproduce_the_history(kind):
    market, scheduled, history = get_history(kind)
    fits, ends = adopted(scheduled), market.prices.index
    track = follow(fits, market.through(ends[-16]))
    for end in ends[-15:]:
        after, (close, high, low) = (
            Checkpoint.model_validate_json(track.checkpoint.model_dump_json()),
            market.prices.loc[end],
        )
        outcome = regimes.what_if(fits[-1], market, prices=[close], high=high, low=low, flips=False, after=after)
        step = Market(market.prices[end:end], market.inputs, bar="30min", dated="end")
        track = follow(fits, step, after)
        assert outcome.date == track.latest.as_of == end
        assert outcome.scenarios[0].next_volatility == pytest.approx(history.next_volatility[end])
        assert track.latest.probabilities["stress"] == pytest.approx(history.p_stress[end], abs=1e-9)


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_regime_does_not_follow_the_clock(kind):
    history = get_history(kind)[2]
    assert np.ptp((history.regime == "stress").groupby(history.index.hour).mean()) < 0.15


def test_fit_refuses_another_bar_or_zone():
    fit = adopted(get_history("jump")[1])[-1]
    for bar in ("1h", None):
        with raises_error("bar_mismatch", bar=bar, fitted_bar="30min"):
            follow([fit], Market(ROWS, bar=bar))
    with raises_error("timezone_mismatch", timezone="UTC"):
        follow([fit], Market(ROWS, bar="30min", timezone="UTC"))


def test_bounds_take_dates_and_timestamps():
    market, scheduled, history = get_history("volatility_hmm")
    fits = adopted(scheduled)
    assert regimes.forecast(fits, market, as_of="2021-05-12T11:20").as_of == CUTOFF
    assert regimes.forecast(fits, market, as_of="2021-05-12").volatility == pytest.approx(
        history.next_volatility["2021-05-12 16:00"]
    )
    assert regimes.find_similar_periods(market, CUTOFF).as_of == CUTOFF
    evaluation = regimes.evaluate(scheduled, market, "2021-05-12")
    assert evaluation.start == CUTOFF - pd.Timedelta("1h")
    assert [horizon.horizon for horizon in evaluation.validation.horizons] == [1, 13]


def test_backtest_compounds_each_bar_and_trades_a_daily_signal_after_its_day():
    market, _, history = get_history("volatility_hmm")
    result = regimes.backtest(history, market, WEIGHTS, cost=0, delay=0)
    returns = market.prices.close.pct_change()[history.index[1:]].to_numpy()
    exposures = history.signal.map(WEIGHTS).to_numpy()[:-1]
    assert result.strategies["rule"].total_return == pytest.approx(np.prod(1 + exposures * returns) - 1)
    daily = history.groupby(history.index.tz_localize(None).normalize()).last()["2021-05-12":]
    assert regimes.backtest(daily, market, WEIGHTS, delay=0).start == CUTOFF + pd.Timedelta("23h")


def test_basket_updates_equal_a_replay():
    prices = pd.DataFrame({name: ROWS.close * make_rows(ROWS.index, seed).close for seed, name in enumerate("abc", 1)})
    full = Basket(prices, bar="30min").walk_forward()
    updated = Basket(prices[:-41], bar="30min").walk_forward().update(prices[-42:])
    pd.testing.assert_frame_equal(updated.rows, full.rows[-21:], atol=1e-10)
    pd.testing.assert_frame_equal(updated.covariances, full.covariances[-63:], rtol=1e-8)
    pd.testing.assert_frame_equal(full.at(CUTOFF).covariances, full.covariances[:CUTOFF], rtol=1e-8)


def test_long_history_applies_leverage_by_rows_with_the_same_result(monkeypatch):
    def compute_rows():
        market = Market(ROWS, bar="30min")
        recipe = Recipe(kind="jump", states=2, starts=2, features=["fast_range", "fast_sortino:lag_2"])
        return walk_forward(refits(market, recipe), market)

    expected = compute_rows()
    monkeypatch.setattr(features, "_MAX_COPIED_BARS", 0)
    pd.testing.assert_frame_equal(compute_rows(), expected, check_exact=True)
