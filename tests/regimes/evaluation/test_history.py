"""Refit schedules, walk-forward histories, and changes of meaning between fits."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from regimes import (
    Basket,
    Input,
    Market,
    Recipe,
    adopted,
    backtest,
    compare,
    compute_history,
    evaluate,
    fit,
    in_sample,
    refits,
    walk_forward,
)
from regimes.evaluation import Refit, get_fit_chain, get_refit_dates
from regimes.models import MODEL_TYPES
from regimes.recipe import SignalRule
from tests.errors import raises_error
from tests.regimes import markets

MARKET = markets.make_market(2000)
DAYS = MARKET.prices.index
RECIPE = Recipe(kind="gaussian_hmm", starts=4)


@pytest.fixture(scope="module")
def scheduled_refits():
    return refits(MARKET, RECIPE)


@pytest.mark.parametrize(("refit", "period"), [("yearly", "Y"), ("quarterly", "Q"), ("monthly", "M"), ("weekly", "W")])
def test_refit_dates_are_period_starts_plus_early_growth_points(refit, period):
    period_starts = DAYS[~DAYS.to_period(period).duplicated()]
    expected = period_starts[period_starts > DAYS[250]].union(DAYS[[250, 375, 500]])
    assert get_refit_dates(MARKET, Recipe(refit=refit)) == list(expected.date)


def test_refit_equals_fit_through_its_date(scheduled_refits):
    assert [refit.day for refit in scheduled_refits] == get_refit_dates(MARKET, RECIPE)
    for refit in scheduled_refits[::3]:
        assert refit.fit == fit(MARKET.through(refit.day), RECIPE)


def test_known_refits_are_reused_unless_their_data_was_corrected(scheduled_refits):
    known = [Refit.model_validate_json(refit.model_dump_json()) for refit in scheduled_refits]
    corrected = MARKET.prices.copy()
    corrected.iloc[1300] *= 1.01
    progress_calls = []
    recomputed = refits(Market(corrected), RECIPE, known, progress=lambda *step: progress_calls.append(step))
    reused = [new.fit is old.fit for new, old in zip(recomputed, known, strict=True)]
    assert reused == [refit.day < DAYS[1300].date() for refit in known]
    assert recomputed == refits(Market(corrected), RECIPE)
    assert progress_calls[-1] == (len(known), len(known))
    assert refits(MARKET, RECIPE.model_copy(update={"seed": 1}), known)[0].key != known[0].key


@pytest.mark.parametrize("states", [3, "auto"])
def test_start_skips_old_fits_without_changing_rows(states):
    recipe, start = RECIPE.model_copy(update={"states": states, "starts": 2}), DAYS[1600]
    all_refits, later_refits = refits(MARKET, recipe), refits(MARKET, recipe, start=start.date())
    assert len(later_refits) < len(all_refits)
    pd.testing.assert_frame_equal(walk_forward(later_refits, MARKET)[start:], walk_forward(all_refits, MARKET)[start:])


def test_start_changes_no_row_when_the_signal_never_exits():
    rule = SignalRule(raise_at=0.999, lower_at=1e-300, hold=252)
    recipe, start = RECIPE.model_copy(update={"signal": rule, "window": 250}), DAYS[-5]
    all_refits = refits(MARKET, recipe)
    later_refits = refits(MARKET, recipe, all_refits, start=start.date())
    pd.testing.assert_frame_equal(walk_forward(later_refits, MARKET)[start:], walk_forward(all_refits, MARKET)[start:])


@pytest.mark.parametrize(("bars", "freq", "first_refit_bar"), [(480, "B", 250), (150, "W-FRI", 104), (100, "ME", 60)])
def test_short_market_has_a_history(bars, freq, first_refit_bar):
    market = markets.make_market(bars, freq=freq)
    assert len(walk_forward(refits(market), market)) == bars - first_refit_bar


@pytest.mark.parametrize("bars", [0, 1, 199])
def test_too_short_market_raises_with_required_row_count(bars):
    market = Market(MARKET.prices.iloc[:bars])
    with raises_error("too_short_for_walk_forward", required_count=251, row_count=bars):
        walk_forward(refits(market), market)


def test_rejected_refit_keeps_the_previous_fit_in_use():
    values = markets.make_input_series(DAYS)
    values += np.maximum((values.index - DAYS[1200]).days, 0) * 0.1
    market = Market(MARKET.prices, {"x": Input(values, "level", 1)})
    refit_list = refits(market, RECIPE)
    rows = walk_forward(refit_list, market)
    assert refit_list[-1].problems[0].code == "trending_input"
    assert rows.index[-1] == DAYS[-1]
    assert list(rows.index[rows.refit].date) == [refit.day for refit in refit_list if not refit.problems]


def test_history_with_no_adopted_fit_reports_the_last_problem():
    market = Market(MARKET.prices.iloc[:400], {"x": Input(markets.make_input_series(DAYS) * 0, "level", 1)})
    with raises_error("no_sound_fit", refit_count=2, problems=["constant_feature"]):
        walk_forward(refits(market, RECIPE), market)


def test_fit_chain_excludes_fits_with_other_states(scheduled_refits):
    matching_fit, two_state_fit = fit(MARKET, RECIPE), fit(MARKET, RECIPE.model_copy(update={"states": 2}))
    assert get_fit_chain(scheduled_refits, matching_fit) == [*adopted(scheduled_refits), matching_fit]
    assert get_fit_chain(scheduled_refits, two_state_fit) == [two_state_fit]


def test_a_few_more_bars_cause_no_meaning_shift():
    old, new = fit(MARKET.through(DAYS[-20]), RECIPE), fit(MARKET, RECIPE)
    comparison = compare(old, MARKET, new, MARKET)
    labels = [in_sample(model, MARKET).regime.iloc[1:] for model in (old, new)]
    assert comparison.shifts == []
    assert comparison.relabelled == pytest.approx((labels[0] != labels[1]).mean())
    assert (comparison.current_regime, comparison.candidate_regime) == (labels[0].iloc[-1], labels[1].iloc[-1])
    assert comparison.recent_log_score.candidate == pytest.approx(comparison.recent_log_score.current, abs=0.02)


def test_unprecedented_volatility_is_flagged_as_a_meaning_shift():
    returns = np.log(MARKET.prices.close).diff().fillna(0).to_numpy(copy=True)
    returns[1700:1850] = np.random.default_rng(0).normal(0, 0.12, 150)
    market = Market(markets.make_prices_from_returns(returns))
    refit_list = refits(market, RECIPE)
    before, after = refit_list[-2:]
    assert ("volatility_shifted", "stress") in [(shift.code, shift.fields.get("regime")) for shift in after.shift]
    assert compare(before.fit, market.through(after.day), after.fit, market.through(after.day)).shifts == after.shift
    assert walk_forward(refit_list, market).meaning_shifted[pd.Timestamp(after.day)]


def test_swapped_states_are_a_meaning_shift():
    model = fit(MARKET, RECIPE)
    swapped = model.model_copy(update={"parameters": model.parameters.reorder_states(np.array([0, 2, 1]))})
    shifts = [(shift.code, shift.fields) for shift in compare(model, MARKET, swapped, MARKET).shifts]
    assert (
        "regime_relabelled",
        {"regime": "stress", "new_regime": "elevated", "share": pytest.approx(1, abs=0.005)},
    ) in shifts


def test_compare_accepts_different_model_types_states_and_inputs():
    market_with_input = markets.make_market(2000, ["change"])
    comparison = compare(
        fit(MARKET, RECIPE),
        MARKET,
        fit(market_with_input, Recipe(kind="gaussian_mixture", states=2)),
        market_with_input,
    )
    assert comparison.shifts[0].code == "states_changed"
    assert comparison.shifts[0].fields == {"old": ["calm", "elevated", "stress"], "new": ["calm", "stress"]}
    assert comparison.annual_volatility["elevated"].candidate is None


@pytest.mark.parametrize("kind", MODEL_TYPES)
@pytest.mark.long
def test_sp500_yearly_refits_flag_every_relabelling(data_directory, kind):
    market = Market(markets.load_real_prices(data_directory, "SPX")[:"2024"], markets.load_real_inputs(data_directory))
    refit_list = refits(market, Recipe(kind=kind, starts=None if kind == Recipe().kind else 4), start=date(2001, 1, 1))
    refit_list = [refit for refit in refit_list if refit.day.year >= 1999]
    assert [refit.problems for refit in refit_list] == [[]] * len(refit_list)
    labels = [in_sample(refit.fit, market).regime for refit in refit_list]
    for refit, old, new in zip(refit_list[1:], labels, labels[1:], strict=False):
        volatilities = [state.annual_volatility for state in refit.fit.summaries]
        assert volatilities == sorted(volatilities)
        window = slice(pd.Timestamp(refit.fit.trained_from), pd.Timestamp(refit.day))
        modal_new_labels = pd.crosstab(old[window], new[window]).idxmax(axis=1)
        assert refit.shift or (
            list(modal_new_labels) == list(modal_new_labels.index) and (old[window] != new[window]).mean() < 0.21
        )


@pytest.mark.parametrize("data", [MARKET, MARKET.prices], ids=["market", "frame"])
def test_compute_history_equals_walk_forward_from_start(scheduled_refits, data):
    rows = compute_history(data, DAYS[1600], kind="gaussian_hmm", starts=4)
    pd.testing.assert_frame_equal(rows, walk_forward(scheduled_refits, MARKET)[DAYS[1600] :])


def test_compute_history_accepts_a_series_and_a_basket():
    closes = pd.DataFrame({name: markets.make_price_frame(400, seed).close for seed, name in enumerate("AB")})
    for data, market in (closes.A, Market(closes.A)), (Basket(closes), Basket(closes)):
        expected = walk_forward(refits(market, Recipe(states=2)), market)
        pd.testing.assert_frame_equal(compute_history(data, states=2), expected)


def test_compute_history_rejects_invalid_arguments():
    with raises_error("unknown_recipe_field", field="state"):
        compute_history(MARKET, state=2)
    with raises_error("start_after_last_price", last_date=DAYS[-1].date()):
        compute_history(MARKET, "2050-01-01")


def test_plain_fits_in_any_order_give_the_history_of_their_refits(scheduled_refits):
    fits = adopted(scheduled_refits)
    assert adopted(fits) == fits
    pd.testing.assert_frame_equal(walk_forward(fits[::-1], MARKET), walk_forward(scheduled_refits, MARKET))
    assert all(new.fit is old for new, old in zip(refits(MARKET, RECIPE, known=fits), fits, strict=True))


def test_plain_fit_is_used_only_from_its_last_training_bar():
    last_training_date = DAYS[1700].date()
    model = fit(MARKET.through(last_training_date), RECIPE)
    assert walk_forward([model], MARKET).index.equals(DAYS[1700:])
    assert evaluate(model, MARKET, horizons=1).start == last_training_date
    assert backtest([model], MARKET, [1, 1, 0], delay=0).start == last_training_date


def test_fit_of_the_whole_market_gives_one_row_and_a_warning():
    with pytest.warns(UserWarning, match="compute_history"):
        rows = walk_forward([fit(MARKET, RECIPE)], MARKET)
    assert list(rows.index) == [DAYS[-1]]


@pytest.mark.parametrize("argument", [MARKET, RECIPE, MARKET.prices, None], ids=lambda value: type(value).__name__)
def test_walk_forward_rejects_anything_but_fits(argument):
    with raises_error("not_a_fit"):
        walk_forward(argument, MARKET)
