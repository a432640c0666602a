"""Regime summaries have no look-ahead, and are valid on any market."""

import numpy as np
import pandas as pd
import pytest

from regimes import Input, Market, Recipe, fit, in_sample, refits, walk_forward
from regimes.models import MODEL_TYPES
from tests.regimes import markets


def simulate_leveraged_market(leverage, bars=3000, seed=0):
    """Simulate AR(1) log volatility that responds to each shock with the coefficient -`leverage`."""
    rng, level, returns = np.random.default_rng(seed), 0.0, []
    for shock, innovation in rng.normal(size=(bars, 2)):
        returns.append(0.01 * np.exp(level) * shock)
        level = 0.97 * level - leverage * shock + 0.06 * innovation
    return Market(markets.make_prices_from_returns(returns))


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_next_bar_statistics_follow_the_filtered_regime(kind):
    market = markets.make_market(1200)
    fitted = fit(market, Recipe(kind=kind, states=2, starts=2))
    next_returns_by_regime = np.log(market.prices.close).diff().shift(-1)[1:].groupby(in_sample(fitted, market).regime)
    for state in fitted.summaries:
        next_returns = next_returns_by_regime.get_group(state.name).dropna()
        assert (state.next_bars, state.next_return) == (len(next_returns), pytest.approx(252 * next_returns.mean()))
        assert state.next_annual_volatility == pytest.approx(next_returns.std() * 252**0.5)
        assert 1 - 1e-9 < state.next_return_error / (252 * next_returns.sem()) < 1.4


def test_next_return_excludes_the_bar_that_set_the_regime():
    stress = fit(simulate_leveraged_market(0.1), Recipe(kind="student_hmm")).summaries[-1]
    assert stress.annual_return < stress.next_return - 0.3
    assert abs(stress.next_return) < 2.5 * stress.next_return_error


def test_standard_error_allows_for_autocorrelation():
    smoothed = pd.Series(np.random.default_rng(0).normal(size=2000) / 100).ewm(alpha=0.5).mean().to_numpy()
    calm = fit(Market(markets.make_prices_from_returns(smoothed)), Recipe(kind="volatility_hmm")).summaries
    assert calm[0].next_return_error > 1.4 * calm[0].next_annual_volatility * (252 / calm[0].next_bars) ** 0.5
    assert (calm[-1].next_bars, calm[-1].next_return) == (0, None)


def test_leverage_has_the_true_sign_and_order():
    estimates = [
        fit(simulate_leveraged_market(leverage), Recipe(kind="student_hmm")).leverage
        for leverage in (-0.1, 0.0, 0.04, 0.1)
    ]
    assert estimates == sorted(estimates)
    assert estimates[0] < -0.4 < 0.4 < estimates[-1]
    assert abs(estimates[1]) < 0.15


@pytest.mark.parametrize("kind", ["student_hmm", "jump", "gaussian_mixture"])
@pytest.mark.parametrize("leverage", [0.0, 0.1])
def test_a_reciprocal_has_the_same_regimes(kind, leverage):
    market = simulate_leveraged_market(leverage, 1500)
    original, mirrored = (
        in_sample(fit(variant, Recipe(kind=kind, starts=3)), variant) for variant in (market, Market(1 / market.prices))
    )
    assert np.mean(original.regime == mirrored.regime) > 0.98


@pytest.mark.parametrize("kind", ["student_hmm", "jump"])
def test_bic_is_null_for_a_composite_objective_unless_states_is_auto(kind):
    market = markets.make_market(800)
    assert fit(market, Recipe(kind=kind)).diagnostics.bic is None
    chosen = fit(market, Recipe(kind=kind, states="auto", starts=1))
    bics = chosen.diagnostics.bic_by_states
    assert (min(bics, key=bics.get), min(bics.values())) == (len(chosen.states), chosen.diagnostics.bic)
    plain = Recipe(kind="student_hmm", features=(), states=len(chosen.states), starts=1)
    assert fit(market, plain).diagnostics.bic == pytest.approx(chosen.diagnostics.bic)


@pytest.mark.parametrize("kind", ["volatility_hmm", "student_hmm", "gaussian_hmm"])
def test_moments_align_published_inputs_by_date(kind):
    prices = markets.make_price_frame(1000)
    returns = np.log(prices.close).diff().fillna(0)
    index = np.exp((returns * (1 + np.random.default_rng(1).normal(size=1000))).cumsum())

    def fit_summaries(values):
        market = Market(prices, {"credit": Input(values, "log_return", 3)})
        return fit(market, Recipe(kind=kind, states=2, starts=2)).summaries

    for state in (summaries := fit_summaries(index)):
        covariance = pd.DataFrame(state.covariance, list(state.mean), list(state.mean)).loc["return", "credit"]
        assert covariance / (state.variance["return"] * state.variance["credit"]) ** 0.5 == pytest.approx(0.7, abs=0.15)
    assert fit_summaries(index.where(index.index < index.index[-3], 1.1 * index)) == summaries


@pytest.mark.parametrize("kind", ["gaussian_hmm", "gaussian_mixture"])
def test_volatile_rates_alone_do_not_signal_equity_stress(data_directory, kind):
    market = Market(
        markets.load_real_prices(data_directory, "SPX")["1995":"2023"], markets.load_real_inputs(data_directory)
    )
    signal = walk_forward(refits(market, Recipe(kind=kind, starts=4), start="2023-01-01"), market).signal
    assert np.mean(signal["2023"] == "stress") < 0.3
