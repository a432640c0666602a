"""Later data must not change an earlier row, for any model type, transform or bar frequency."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regimes import Basket, Fit, Input, Market, Panel, Recipe, adopted, fit, follow, refits, walk_forward
from regimes.evaluation import get_fit_chain
from regimes.models import MODEL_TYPES
from regimes.results import Checkpoint
from tests.errors import raises_error
from tests.regimes import markets, panels
from tests.regimes.baskets import add_data_anomalies, make_asynchronous_prices

BAR_COUNT = 620
few_examples = settings(max_examples=max(3, settings().max_examples // 20))


def make_fast_recipe(kind, **overrides):
    return markets.make_recipe(
        **{"kind": kind, "states": 2, "starts": 2, "window": 400, "jump_penalty": 10, **overrides}
    )


def compute_fresh_history(market, recipe):
    """Compute a history that shares no fit or cached feature with any other."""
    return walk_forward(refits(market, recipe), market)


@cache
def get_reference_history(kind, transform, freq="B", states=2):
    market = markets.make_market(BAR_COUNT, [transform], freq=freq)
    return market, compute_fresh_history(market, make_fast_recipe(kind, states=states))


def perturb_future(market, day, seed):
    """Make the bars after `day` more volatile, sparser and close-only, and perturb inputs not published by then."""
    rng = np.random.default_rng(seed)
    later_bars = market.prices.loc[market.prices.index > day, ["close"]].iloc[:: rng.choice([1, 5])]
    prices = pd.concat([market.prices[:day], later_bars.mul(np.exp(rng.normal(0, 0.05, len(later_bars))), axis=0)])
    inputs = {}
    for name, series in market.inputs.items():
        noise = np.exp(rng.normal(size=len(series.values)))
        is_published = series.values.index <= (
            day - pd.offsets.BDay(series.lag - 1) - pd.Timedelta(days=1) if series.lag else day
        )
        inputs[name] = Input(series.values.where(is_published, series.values * noise), series.transform, series.lag)
    return Market(prices, inputs)


def assert_no_look_ahead(market, rows, recipe, row_index, seed):
    day = rows.index[row_index % len(rows)]
    for altered_market in market.through(day), perturb_future(market, day, seed):
        pd.testing.assert_frame_equal(compute_fresh_history(altered_market, recipe)[:day], rows[:day], check_exact=True)


@pytest.mark.parametrize("transform", markets.LAGS)
@pytest.mark.parametrize("kind", MODEL_TYPES)
@few_examples
@given(row_index=st.integers(0, BAR_COUNT), seed=st.integers(0, 99))
def test_truncating_or_perturbing_later_data_changes_no_earlier_row(kind, transform, row_index, seed):
    assert_no_look_ahead(*get_reference_history(kind, transform), make_fast_recipe(kind), row_index, seed)


@pytest.mark.parametrize("kind", markets.RECIPES)
def test_default_recipes_have_no_look_ahead_and_resume_from_checkpoints(kind):
    market, recipe = markets.make_market(420, ["change"]), markets.RECIPES[kind]
    scheduled_refits = refits(market, recipe)
    assert_no_look_ahead(market, walk_forward(scheduled_refits, market), recipe, 140, 4)

    last_fits = adopted(scheduled_refits)[-1:]
    track = follow(last_fits, market.through(market.prices.index[-9]))
    for day in market.prices.index[-8:]:
        track = follow(last_fits, load_data_since(track.checkpoint, market, day), track.checkpoint)
    pd.testing.assert_frame_equal(track.rows, follow(last_fits, market).rows[-1:], rtol=0, atol=1e-12)


@pytest.mark.parametrize("freq", ["D", "W-FRI", "BME"])
@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_no_look_ahead_at_any_bar_frequency(kind, freq):
    market = markets.make_market(400 if freq == "D" else 200, ["change"], freq=freq)
    recipe = make_fast_recipe(kind, jump_penalty=5)
    assert_no_look_ahead(market, compute_fresh_history(market, recipe), recipe, 31, 1)


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_no_look_ahead_with_automatic_state_count(kind):
    market = markets.make_market(BAR_COUNT)
    recipe = make_fast_recipe(kind, states="auto")
    assert_no_look_ahead(market, compute_fresh_history(market, recipe), recipe, 100, 2)


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_no_look_ahead_when_ranges_and_inputs_start_or_end_midway(kind):
    prices = markets.make_price_frame(BAR_COUNT)
    prices.iloc[:420, 1:] = np.nan
    values = [markets.make_input_series(prices.index, seed) for seed in range(3)]
    parts = {"late": values[0].iloc[400:], "ended": values[1].iloc[:90], "absent": values[2].iloc[:0]}
    market = Market(prices, {name: Input(part, "change", 1) for name, part in parts.items()})
    refit_list = refits(market, make_fast_recipe(kind))
    assert [refit.problems for refit in refit_list] == [[]] * len(refit_list)
    exclusions = {(note.code, note.fields.get("input")) for note in refit_list[0].fit.notes}
    assert ("input_too_short", "late") in exclusions
    is_ended_excluded = ("input_sparse_in_regime", "ended") in exclusions
    assert (list(refit_list[0].fit.inputs), list(refit_list[-1].fit.inputs)) == (
        [] if is_ended_excluded else ["ended"],
        ["late"],
    )
    assert_no_look_ahead(market, walk_forward(refit_list, market), make_fast_recipe(kind), 120, 3)


@pytest.mark.parametrize("by", ["volatility", "trend", "correlation"])
def test_basket_has_no_look_ahead(by):
    prices = add_data_anomalies(make_asynchronous_prices([7, 16, 21, 21], bars=760))
    day = prices.index[620]  # during a halt
    perturbed = prices.copy()
    perturbed.iloc[621:] *= np.exp(np.random.default_rng(0).normal(0, 0.03, perturbed.iloc[621:].shape))
    full, *others = (Basket(frame).walk_forward(recipe=Recipe(by=by)) for frame in (prices, prices[:day], perturbed))
    for other in others:
        pd.testing.assert_frame_equal(other.rows[:day], full.rows[:day], check_exact=True)
        pd.testing.assert_frame_equal(other.covariances.loc[:day], full.covariances.loc[:day], rtol=1e-10)
        assert other.at(day).forecast.portfolio({"A1": 1}, 2) == full.at(day).forecast.portfolio({"A1": 1}, 2)


def load_data_since(checkpoint, market, day):
    """Return what a live service would load: the new bars, and the input observations not yet consumed."""
    inputs = {}
    for name, series in market.inputs.items():
        values = series.values[:day]
        if consumed := checkpoint.consumed[name]:
            values = values[values.index > pd.Timestamp(consumed)]
        inputs[name] = Input(values, series.transform, series.lag)
    return Market(market.prices[pd.Timestamp(checkpoint.day) + pd.Timedelta(days=1) : day], inputs)


@pytest.mark.parametrize(("freq", "bars", "stride"), [("B", 385, 1), ("D", 390, 4), ("W-FRI", 220, 3)])
@pytest.mark.parametrize("kind", MODEL_TYPES)
@pytest.mark.long
def test_live_updates_with_retrains_match_the_walk_forward_history(kind, freq, bars, stride):
    market, recipe = markets.make_market(bars, markets.LAGS, freq=freq), make_fast_recipe(kind, refit="half_yearly")
    scheduled_refits = refits(market, recipe)
    expected = walk_forward(scheduled_refits, market)
    days = sorted(
        {*expected.index[::stride], *(pd.Timestamp(refit.day) for refit in scheduled_refits), expected.index[-1]}
    )

    version = adopted(scheduled_refits)[0]
    track = follow([version], market.through(version.trained_through))
    rows, retrained = [track.rows], [version.trained_through]
    for day in (day for day in days if day > expected.index[0]):
        checkpoint = Checkpoint.model_validate_json(track.checkpoint.model_dump_json())
        track = follow([version], load_data_since(checkpoint, market, day), checkpoint)
        if track.checkpoint.refit_date > retrained[-1]:
            retrained.append(track.checkpoint.refit_date)
            known_market = market.through(day)
            if not (candidate := fit(known_market, recipe)).problems:
                version = candidate
                track = follow(get_fit_chain(scheduled_refits, version), known_market)
        rows.append(track.rows[track.rows.index > pd.Timestamp(checkpoint.day)])

    assert retrained == [refit.day for refit in scheduled_refits if refit.day >= retrained[0]]
    assert len(retrained) > 2
    pd.testing.assert_frame_equal(pd.concat(rows), expected[rows[0].columns], rtol=0, atol=1e-12)
    historical_estimate = follow(adopted(scheduled_refits), market).latest
    exact_fields = {"regime", "regime_since", "signal", "signal_since", "signal_previous", "observed", "values"}
    assert track.latest.model_dump(include=exact_fields) == historical_estimate.model_dump(include=exact_fields)
    assert track.latest.novelty.ratio == pytest.approx(historical_estimate.novelty.ratio)
    effects = [
        {driver.feature: driver.log_odds for driver in estimate.drivers}
        for estimate in (track.latest, historical_estimate)
    ]
    assert effects[0] == pytest.approx(effects[1], abs=1e-9)


@pytest.mark.parametrize("name", panels.RECIPES)
def test_panel_rows_depend_only_on_values_published_by_then(name):
    inputs, recipe = panels.make_economy(150), panels.RECIPES[name]
    rows = compute_fresh_history(Panel(inputs), recipe)
    day, truncated, perturbed = rows.index[-15], {}, {}
    for series_name, series in inputs.items():
        period = {"gdp": "Q", "spread": "D"}.get(series_name, "M")
        period_ends = series.values.index.to_period(period).to_timestamp(how="end").normalize()
        is_published = period_ends + pd.offsets.BDay(series.lag) <= day
        truncated[series_name] = replace(series, values=series.values[is_published])
        perturbed[series_name] = replace(series, values=series.values.where(is_published, 1.02 * series.values + 0.5))
    for altered in truncated, perturbed:
        pd.testing.assert_frame_equal(compute_fresh_history(Panel(altered), recipe)[:day], rows[:day], check_exact=True)


@pytest.mark.parametrize("name", panels.RECIPES)
def test_panel_resumes_from_checkpoints(name):
    panel = panels.make_panel(150)
    days = panel.prices.index[-20:]
    fits = [Fit.model_validate_json(fit(panel.through(days[0]), panels.RECIPES[name]).model_dump_json())]
    tracks = [follow(fits, panel.through(days[0]))]
    for day in days[1::3]:
        checkpoint = Checkpoint.model_validate_json(tracks[-1].checkpoint.model_dump_json())
        tracks.append(follow(fits, panel.through(day), checkpoint))
    expected = follow(fits, panel)
    pd.testing.assert_frame_equal(pd.concat(track.rows for track in tracks), expected.rows, rtol=0, atol=1e-12)
    assert tracks[-1].latest.observed == expected.latest.observed
    with raises_error("panel_history_differs"):
        follow(
            fits,
            Panel({key: replace(series, values=series.values["1985":]) for key, series in panel.inputs.items()}),
            tracks[0].checkpoint,
        )
