"""Multi-step forecasts, checked against closed forms, path enumeration and their own simulations."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad
from scipy.optimize import brentq

from regimes import Market, Recipe, fit, follow, forecast
from regimes.forecasting.forecast import simulate_bar_returns
from regimes.models import MODEL_TYPES
from regimes.results.forecast import Forecast
from tests.errors import raises_error
from tests.regimes import markets

MARKET = markets.make_market(1500, ["change"])

for_each_model_type = pytest.mark.parametrize("kind", MODEL_TYPES)


@cache
def get_fit(kind):
    return fit(MARKET, Recipe(kind=kind, starts=4))


@cache
def get_track(kind):
    return follow([get_fit(kind)], MARKET)


def compute_forecast(kind, *arguments, **options):
    return forecast(get_fit(kind), get_track(kind).checkpoint, *arguments, **options)


@for_each_model_type
def test_one_bar_forecast_matches_last_history_row(kind):
    result, row = compute_forecast(kind), get_track(kind).rows.iloc[-1]
    assert (result.as_of, result.simulations, result.paths) == (row.name.date(), 0, [])
    assert (result.volatility, result.expected_return) == pytest.approx((row.next_volatility, row.expected_return))
    assert result.value_at_risk["1%"] == pytest.approx(row.value_at_risk)
    assert result.expected_shortfall["1%"] > result.value_at_risk["1%"] == -result.quantiles["1%"] > 0


def test_one_bar_losses_match_normal_mixture():
    result, model = compute_forecast("gaussian_hmm"), get_fit("gaussian_hmm").parameters
    weights = np.array(get_track("gaussian_hmm").checkpoint.filtered) @ model.transitions
    means, deviations = np.array(model.means)[:, 0], np.sqrt(np.array(model.covariances)[:, 0, 0])
    for name, level in (("1%", 0.01), ("5%", 0.05)):
        quantile = brentq(lambda x, level=level: weights @ stats.norm.cdf(x, means, deviations) - level, -1, 1)
        z = (quantile - means) / deviations
        tail_mean = weights @ (means * stats.norm.cdf(z) - deviations * stats.norm.pdf(z)) / level
        assert (result.value_at_risk[name], result.expected_shortfall[name]) == pytest.approx((-quantile, -tail_mean))


def test_student_expected_shortfall_matches_integral_of_density():
    result, predictive = compute_forecast("student_hmm"), get_track("student_hmm").legs[0].predictive
    loss, _ = quad(
        lambda x: -x * np.exp(predictive.compute_log_density(np.array([x]))[0]), -np.inf, result.quantiles["1%"]
    )
    assert result.expected_shortfall["1%"] == pytest.approx(loss / 0.01, rel=1e-5)


@pytest.mark.parametrize(
    "kind", [kind for kind in MODEL_TYPES if not MODEL_TYPES[kind].declaration.get_model_class().has_fixed_regimes]
)
def test_regime_and_stress_probabilities_match_path_enumeration(kind):
    result, transitions = compute_forecast(kind, 4, simulations=1000), np.array(get_fit(kind).parameters.transitions)
    paths = np.array(list(product(range(3), repeat=5)))
    path_probabilities = np.take(get_track(kind).checkpoint.filtered, paths[:, 0]) * transitions[
        paths[:, :-1], paths[:, 1:]
    ].prod(1)
    assert list(result.probabilities.values()) == pytest.approx(np.bincount(paths[:, -1], path_probabilities))
    expected = path_probabilities[(paths[:, 1:] == 2).any(axis=1)].sum()
    assert result.stress_probability == (None if kind == "gaussian_mixture" else pytest.approx(expected))


def test_simulated_gaussian_distribution_matches_path_enumeration():
    result, model = compute_forecast("gaussian_hmm", 4, simulations=200_000), get_fit("gaussian_hmm").parameters
    paths = np.array(list(product(range(3), repeat=5)))
    step_probabilities = np.array(model.transitions)[paths[:, :-1], paths[:, 1:]]
    path_probabilities = np.take(get_track("gaussian_hmm").checkpoint.filtered, paths[:, 0]) * step_probabilities.prod(
        axis=1
    )
    means = np.array(model.means)[paths[:, 1:], 0].sum(axis=1)
    variances = np.array(model.covariances)[paths[:, 1:], 0, 0].sum(axis=1)
    assert result.expected_return == pytest.approx(path_probabilities @ means)
    assert result.volatility**2 == pytest.approx(
        path_probabilities @ (variances + (means - path_probabilities @ means) ** 2), rel=0.02
    )
    for name, quantile in result.quantiles.items():
        level = float(name[:-1]) / 100
        below = path_probabilities @ stats.norm.cdf(quantile, means, np.sqrt(variances))
        assert below == pytest.approx(level, abs=4 * np.sqrt(level * (1 - level) / 200_000))


@for_each_model_type
def test_returned_paths_agree_with_forecast_statistics(kind):
    result = compute_forecast(kind, 126, paths=1000, simulations=1000)
    returns, regimes = (np.array([getattr(path, field) for path in result.paths]) for field in ("returns", "regimes"))
    totals = np.sort(returns.sum(axis=1))
    assert result.expected_shortfall["5%"] == pytest.approx(-totals[:50].mean(), rel=1e-4)
    is_exact = kind in ("volatility_hmm", "switching_regression")
    assert result.volatility == pytest.approx(totals.std(), rel=0.1 if is_exact else 1e-6)
    assert np.mean(returns[:, 0] < result.steps[0].quantiles["25%"]) == pytest.approx(0.25, abs=0.05)
    simulated = [returns[regimes == name].std() * np.sqrt(252) for name in get_fit(kind).states]
    assert simulated[-1] > 1.3 * simulated[0]
    if kind != "jump":  # whose states are only weakly related to the range
        assert simulated == pytest.approx([state.annual_volatility for state in get_fit(kind).summaries], rel=0.35)
    assert Forecast.model_validate_json(result.model_dump_json()) == result


def test_seeded_steps_do_not_depend_on_horizon_or_path_count():
    short, long = (
        compute_forecast("student_hmm", 5, paths=1, seed=7),
        compute_forecast("student_hmm", 8, paths=3, seed=7),
    )
    assert short.steps == long.steps[:5]
    assert short.paths[0].returns == long.paths[0].returns[:5]
    assert compute_forecast("student_hmm", 5, paths=1, seed=8).paths != short.paths


def test_simulated_volatility_has_leverage_and_reverts_after_a_crash():
    rng, variance, returns = np.random.default_rng(0), 1e-4, []
    for shock in rng.normal(size=3000):
        returns.append(np.sqrt(variance) * shock)
        variance = 2e-6 + 0.88 * variance + 0.2 * min(returns[-1], 0) ** 2
    model = fit(Market(markets.make_prices_from_returns(returns)))
    checkpoint = follow([model], Market(markets.make_prices_from_returns([*returns, -0.05, -0.08, -0.1]))).checkpoint
    result = forecast(model, checkpoint, 252, paths=1000, simulations=2000)

    paths = np.array([path.returns for path in result.paths])
    first_returns = simulate_bar_returns(model, checkpoint, 4)
    assert (
        first_returns[first_returns[:, 0] < -result.steps[0].volatility, 1:].std()
        > 1.15 * first_returns[first_returns[:, 0] > 0, 1:].std()
    )
    assert result.steps[0].volatility > 3 * np.std(returns)
    assert paths[:, -50:].std() == pytest.approx(np.std(returns), rel=0.25)
    assert result.steps[20].quantiles["1%"] < -1.1 * result.steps[20].quantiles["99%"]


@pytest.mark.parametrize("kind", ["student_hmm", "jump"])
@pytest.mark.parametrize(("bars", "freq"), [(50, "B"), (250, "B"), (900, "D"), (300, "W"), (80, "ME")])
def test_one_year_volatility_is_plausible_on_short_series_at_any_frequency(kind, bars, freq):
    for seed in range(3):
        market = Market(markets.make_price_frame(bars, seed, freq))
        model = fit(market, Recipe(kind=kind))
        year = int(model.periods_per_year)
        result = forecast(model, follow([model], market).checkpoint, year, simulations=1000)
        assert 0.4 < result.volatility / np.sqrt(year) / np.log(market.prices.close).diff().std() < 3


@pytest.mark.parametrize("covariates", [(), ("slow_range",), ("downside_deviation", "drift")])
def test_any_covariate_set_can_be_simulated(covariates):
    model = fit(MARKET, Recipe(kind="student_hmm", covariates=covariates))
    result = forecast(model, follow([model], MARKET).checkpoint, 252, simulations=1000)
    assert result.volatility == pytest.approx(np.log(MARKET.prices.close).diff().std() * np.sqrt(252), rel=0.3)


@pytest.mark.parametrize(
    ("options", "reason", "limits"),
    [
        ({"horizon": 0}, "invalid_horizon", {"maximum": 252}),
        ({"horizon": 253}, "invalid_horizon", {"maximum": 252}),
        ({"paths": 1001}, "invalid_paths", {"maximum": 1000}),
        ({"seed": -1}, "invalid_seed", {}),
        ({"simulations": 10}, "invalid_simulations", {"minimum": 1000}),
    ],
)
def test_option_out_of_bounds_is_rejected(options, reason, limits):
    with raises_error(reason, **options, **limits):
        compute_forecast("student_hmm", **options)


def test_checkpoint_of_another_fit_is_rejected():
    with raises_error("checkpoint_mismatch"):
        forecast(get_fit("jump"), get_track("student_hmm").checkpoint)
