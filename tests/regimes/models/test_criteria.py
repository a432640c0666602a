"""The trend and level criteria give regimes that match their names."""

import numpy as np
import pandas as pd
import pytest

import regimes
from regimes import Fit, Market, Recipe, fit, follow, forecast, in_sample, refits, walk_forward
from regimes.chains import MarkovChain
from regimes.evaluation import backtest
from regimes.forecasting.what_if import what_if
from tests.errors import raises_error
from tests.regimes import markets

TREND, LEVEL = Recipe(by="trend"), Recipe(by="level", starts=4)
MEANS = np.array([-1.0, 0.0, 1.5])


def simulate_states(states, mean_duration, bars, seed):
    matrix = np.full((states, states), 1 / mean_duration / (states - 1)) + np.eye(states) * (
        1 - states / mean_duration / (states - 1)
    )
    return np.ravel(MarkovChain(matrix).simulate(bars, [1 / states] * states, seed=seed))[:bars].astype(int)


def simulate_trending_market(bars=2500, seed=0, freq="B"):
    """Rises are more volatile than falls, so that ordering by volatility would swap the names."""
    states, noise = simulate_states(2, 150, bars, seed), np.random.default_rng(seed).normal(size=bars)
    return Market(
        markets.make_prices_from_returns(np.array([0.008, 0.014])[states] * (noise + 0.5 * states - 0.25), freq)
    ), states


def simulate_spread_market(bars=2000, seed=0, freq="B"):
    """A switching autoregression that crosses zero, is rounded, and is most volatile when low."""
    states, values = simulate_states(3, 120, bars, seed), [0.0]
    for state, shock in zip(states, np.random.default_rng(seed).normal(size=bars), strict=True):
        values.append(values[-1] + 0.3 * (MEANS[state] - values[-1]) + shock * (0.12 - 0.03 * state))
    dates = pd.date_range("2001-03-01", periods=bars, freq=freq)
    return Market(pd.DataFrame({"close": np.round(values[1:], 2)}, dates)), states


for_each_criterion = pytest.mark.parametrize(
    ("simulate", "recipe"), [(simulate_trending_market, TREND), (simulate_spread_market, LEVEL)], ids=["trend", "level"]
)


def test_criterion_sets_names_and_defaults():
    assert (TREND.states, TREND.criterion.get_regime_names(3)) == (2, ["bear", "stagnant", "bull"])
    assert (LEVEL.kind, LEVEL.criterion.get_regime_names(2)) == ("switching_regression", ["low", "high"])
    assert Recipe(by="trend", names=["down", "flat", "up"]).states == 3
    assert Recipe.model_validate_json(LEVEL.model_dump_json()) == LEVEL


def test_custom_names_change_nothing_else():
    market, _ = simulate_trending_market(800)
    base, named = (
        follow([fit(market, recipe)], market).latest for recipe in (TREND, Recipe(by="trend", names=["x", "y"]))
    )
    assert list(named.probabilities.items()) == list(zip("xy", base.probabilities.values(), strict=True))
    assert (base.worst, named.worst) == ("bear", "x")


def test_trends_are_recovered_when_rises_are_more_volatile():
    market, states = simulate_trending_market()
    fitted = fit(market, TREND)
    bear, bull = fitted.summaries
    assert np.mean((in_sample(fitted, market, "viterbi").regime == "bull") == states) > 0.85
    assert bear.next_return < 0 < bull.next_return
    assert not fitted.notes


def test_a_reciprocal_swaps_bull_and_bear():
    market, _ = simulate_trending_market(800)
    rows, mirrored = (in_sample(fit(variant, TREND), variant) for variant in (market, Market(1 / market.prices)))
    np.testing.assert_allclose(rows.p_bull, mirrored.p_bear, atol=1e-6)


@pytest.mark.parametrize("kind", ["student_hmm", "gaussian_hmm", "jump"])
def test_a_price_that_only_rises_has_no_bear_market(kind):
    sizes = np.tile(np.repeat([0.001, 0.003], 100), 5)
    market = Market(markets.make_prices_from_returns(sizes * (0.6 + np.random.default_rng(0).normal(size=1000))))
    fitted = fit(market, Recipe(by="trend", kind=kind, starts=2))
    if kind == "student_hmm":
        assert (in_sample(fitted, market).regime[30:] == "bull").all()
    else:
        assert fitted.problems[-1].code == "trend_signs_violated"


def test_signal_and_forecast_treat_bear_as_the_worst_regime():
    returns = np.random.default_rng(0).normal(size=900) * 0.01 + np.repeat([0.003, -0.006, 0.006], [600, 100, 200])
    market = Market(markets.make_prices_from_returns(returns))
    fitted = fit(market.through(market.prices.index[550]), TREND, signal={"hold": 10})  # with no immediate exit
    track = follow([fitted], market)
    rows = track.rows
    assert (rows.signal[rows.p_bear >= 0.65] == "bear").all()
    last_bear = np.flatnonzero(rows.regime == "bear")[-1]
    assert list(rows.signal.iloc[last_bear + 9 : last_bear + 11]) == ["bear", "bull"]
    outlook = forecast(fitted, track.checkpoint, 21, simulations=1000)
    assert outlook.probabilities["bear"] < outlook.stress_probability < 0.5
    assert outlook.stress_probability == pytest.approx(track.latest.stress_within_month, rel=1e-12)
    delayed = follow([fitted], market.through(rows.index[last_bear + 4])).latest
    assert (delayed.regime, delayed.signal, delayed.quiet_bars_left) == ("bull", "bear", 6)
    (flip,) = what_if(fitted, market.through(rows.index[rows.signal.eq("bear").argmax() - 1])).flips
    assert (flip.signal, flip.side) == ("bear", "below")


def test_levels_and_reversion_rate_are_recovered():
    market, states = simulate_spread_market()
    fitted = fit(market, LEVEL)
    assert np.mean(in_sample(fitted, market).regime == np.array(fitted.states)[states]) > 0.95
    assert [state.mean["close"] for state in fitted.summaries] == pytest.approx(MEANS, abs=0.1)
    assert fitted.parameters.autoregression.pull == pytest.approx(0.3, abs=0.1)
    assert (fitted.problems, fitted.notes) == ([], [])


def test_level_model_is_invariant_to_affine_rescaling():
    market, _ = simulate_spread_market(600)
    day = market.prices.index[500]
    rows, points = (
        follow([fit(variant.through(day), LEVEL)], variant).rows
        for variant in (market, Market(100 * market.prices - 70))
    )
    np.testing.assert_allclose(points.p_high, rows.p_high, atol=1e-4)
    np.testing.assert_allclose(points.value_at_risk, 100 * rows.value_at_risk, rtol=0.01)


def test_level_forecast_reverts_and_matches_simulated_paths():
    market, states = simulate_spread_market()
    fitted = fit(market, LEVEL)
    prices = market.prices.copy()
    prices.iloc[-1] = MEANS[states[-1]] + 0.35
    outlook = forecast(fitted, follow([fitted], Market(prices)).checkpoint, 5, paths=1000, simulations=1000)
    assert -0.45 < outlook.expected_return < -0.2
    assert np.mean([sum(path.returns) for path in outlook.paths]) == pytest.approx(outlook.expected_return, abs=0.03)


def test_step_rate_is_accepted_but_a_change_of_units_is_an_anomaly():
    steps = np.repeat(np.random.default_rng(0).choice([-0.25, 0.25], 120).cumsum() + 4, 8)
    prices = pd.DataFrame({"close": steps}, pd.bdate_range("2001-03-01", periods=len(steps)))
    fitted = fit(Market(prices), LEVEL)
    estimate = follow([fitted], Market(prices)).latest
    assert (estimate.doubts, estimate.next_volatility) == ([], pytest.approx(prices.close.diff().std(), rel=0.3))
    prices.iloc[-1] *= 100
    assert follow([fitted], Market(prices)).latest.doubts[0].code == "jump"


@for_each_criterion
def test_noise_gets_a_note_that_it_has_no_persistent_regimes(simulate, recipe):
    noise = np.random.default_rng(0).normal(size=1500)
    expected_code = "no_level_regimes" if recipe.by == "level" else "no_persistent_trends"
    market = Market(
        markets.make_prices_from_returns(noise / 100).assign(**({"close": noise} if recipe.by == "level" else {}))
    )
    assert follow([fit(market, recipe)], market).latest.notes[0].code == expected_code


@for_each_criterion
@pytest.mark.parametrize("freq", ["B", "ME"])
def test_resuming_from_a_checkpoint_matches_a_full_pass(simulate, recipe, freq):
    base, _ = simulate(400, freq=freq)
    market = Market(base.prices, {"x": regimes.Input(markets.make_input_series(base.prices.index), "change", 1)})
    days = market.prices.index
    fitted = Fit.model_validate_json(fit(market.through(days[380]), recipe).model_dump_json())
    expected, track = follow([fitted], market).rows, follow([fitted], market.through(days[380]))
    for day in days[381:]:
        track = follow([fitted], market.through(day), track.checkpoint)
        pd.testing.assert_frame_equal(track.rows, expected.loc[[day]], check_dtype=False, check_freq=False)


@for_each_criterion
def test_strategies_are_evaluated_only_for_a_price(simulate, recipe):
    market, _ = simulate(1000)
    history = refits(market, recipe, start="2003-06-01")
    evaluation, rows = regimes.evaluate(history, market, "2003-06-01"), walk_forward(history, market)["2003-06-01":]
    worst = "bear" if recipe.by == "trend" else "high"
    assert evaluation.signal.stress_share == pytest.approx(np.mean(rows.signal[:-1] == worst))
    if recipe.by == "trend":
        assert evaluation.strategies["de_risk"].annual_return > evaluation.strategies["hold"].annual_return
        return
    assert not evaluation.strategies
    with raises_error("backtest_needs_prices"):
        backtest(history, market, [1, 1, 0])


def test_relabelled_level_is_a_meaning_shift():
    market, _ = simulate_spread_market(800)
    higher = Market(market.prices + 1.2)
    shifts = regimes.compare(fit(market, LEVEL), market, fit(higher, LEVEL), higher).shifts
    assert any((shift.code, shift.fields.get("regime")) == ("level_shifted", "low") for shift in shifts)


def test_spread_fitted_as_a_price_is_rejected_but_a_penny_stock_is_not():
    recipe, shocks = Recipe(kind="gaussian_hmm", states=2, starts=2), np.random.default_rng(0).normal(size=1500) / 20
    with raises_error("non_positive_price") as raised:
        fit(simulate_spread_market()[0], recipe)
    assert [(remedy.option, remedy.value) for remedy in raised.value.remedies] == [("by", "level")]
    penny = markets.make_prices_from_returns(shocks) / 100
    reverting = penny.assign(close=0.4 * np.exp(30 * pd.Series(shocks).ewm(alpha=1 / 30).mean().to_numpy()))[100:]
    problem = fit(Market(reverting), recipe).problems[0]
    assert (problem.code, problem.remedies[0].option, problem.remedies[0].value) == ("not_a_price", "by", "level")
    assert not any(problem.code == "not_a_price" for problem in fit(Market(penny), recipe).problems)


def test_the_ted_spread_was_high_in_both_crises_and_the_curve_low_when_inverted(data_directory):
    def compute_signal(values, start):
        market = Market(values.dropna().to_frame("close"))
        return walk_forward(refits(market, LEVEL, start=start), market).signal

    ted = compute_signal(markets.load_real_inputs(data_directory)["ted"].values, "2008-01-01")
    assert list(ted[["2008-09-17", "2014-06-02", "2020-03-27"]]) == ["high", "low", "high"]
    assert set(compute_signal(markets.load_real_series(data_directory, "T10Y2Y")[:"2023"], "2023-01-01")["2023"]) == {
        "low"
    }
