"""The Student HMM's EM fit, return distribution and covariate dynamics."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp

from regimes import Recipe
from regimes.chains import MarkovChain
from regimes.components.emissions.covariate_dynamics import CovariateDynamics
from regimes.components.emissions.returns import ScaledReturns
from regimes.components.emissions.skewed_t import SkewedT
from regimes.components.emissions.student_t import StudentFeature
from regimes.data import Sample
from regimes.fitting.training import build_training_set
from regimes.models.student_hmm import StudentStep, fit_student
from regimes.optimization.covariate_dynamics_fit import fit_covariate_dynamics
from regimes.optimization.return_regression import ReturnRegression
from tests.regimes import markets

SHAPE = SkewedT(left_degrees_of_freedom=5, right_degrees_of_freedom=15, left_share=0.58)
TRANSITIONS = np.array([[0.99, 0.01], [0.03, 0.97]])


def simulate_two_regimes(bars, slope=0.0):
    """Return a sample from the model and its true states. It has a covariate if `slope` is not zero."""
    rng = np.random.default_rng(1)
    states = np.ravel(MarkovChain(TRANSITIONS).simulate(bars, [1.0, 0.0], seed=1))[:bars].astype(int)
    covariates = rng.normal(size=(bars, 1 if slope else 0))
    deviations = np.array([0.006, 0.02])[states] * np.exp(slope * covariates.sum(axis=1))
    returns = np.array([0.0005, -0.001])[states] + deviations * SHAPE.draw_samples(bars, rng)
    return Sample(returns[:, None], covariates, ("return",), ("other",) if slope else ()), states


def test_parameters_are_recovered_from_a_distant_initialization():
    sample, _ = simulate_two_regimes(12_000)
    step = StudentStep(sample, 2, 252)
    initial, result = step.finalize_parameters(step.generate_starts(1, 0)[0]), fit_student(sample, 2, 252)
    assert not np.allclose(initial.returns.deviations, [0.006, 0.02], rtol=0.05)
    assert not np.allclose(initial.transitions, TRANSITIONS, atol=0.008)

    distribution = result.parameters.returns
    assert (result.converged, result.starts_agreeing) == (True, 3)
    np.testing.assert_allclose(result.parameters.transitions, TRANSITIONS, atol=0.008)
    np.testing.assert_allclose(distribution.deviations, [0.006, 0.02], rtol=0.05)
    np.testing.assert_allclose(distribution.means, [0.0005, -0.001], atol=6e-4)
    assert distribution.shape.left_share == pytest.approx(0.58, abs=0.03)
    assert 4 < distribution.shape.left_degrees_of_freedom < 6.5 < 9 < distribution.shape.right_degrees_of_freedom


def test_scale_slope_is_recovered():
    distribution = fit_student(simulate_two_regimes(8000, slope=0.4)[0], 2, 252).parameters.returns
    assert distribution.slopes == [pytest.approx(0.4, abs=0.03)]


@pytest.mark.parametrize("features", [("return",), ("return", "fast_range", "fast_sortino")])
def test_every_em_step_raises_the_objective_with_missing_values(features):
    sample = build_training_set(
        markets.make_market(800, ["change", "level"]),
        Recipe(kind="student_hmm", features=features, covariates=("fast_range",)),
        800,
    ).sample
    is_missing = np.random.default_rng(0).random(sample.observed.shape) < 0.1
    step = StudentStep(replace(sample, observed=np.where(is_missing, np.nan, sample.observed)), 3, 252)
    for parameters in step.generate_starts(2, 0):
        objectives = []
        for _ in range(25):
            objective, parameters = step.build_em()(parameters)
            objectives.append(objective)
        assert np.diff(objectives).min() > -1e-7
        assert objectives[-1] > objectives[0] + 5


def test_generic_optimizer_finds_no_better_log_score():
    sample, states = simulate_two_regimes(1500, slope=0.4)
    predicted, regression = TRANSITIONS[states], ReturnRegression(sample, 2, 252)

    def compute_loss(parameters):
        scores = logsumexp(regression.build_distribution(parameters).compute_log_emissions(sample), b=predicted, axis=1)
        return -scores.sum() - regression.compute_log_prior(parameters)

    start = regression.make_initial_parameters(np.zeros(2))
    best = regression.maximize_log_score(start, predicted)
    assert compute_loss(best) < minimize(compute_loss, best).fun + 0.1 < compute_loss(start) - 50


def test_feature_density_is_a_weighted_student_t_and_zero_when_missing():
    emission = StudentFeature(feature="x", weight=0.25, degrees_of_freedom=4, locations=[0, 1], scales=[0.5, 2])
    values = np.array([-3, 0.2, np.nan, 40])
    expected = 0.25 * stats.t.logpdf(values, 4, [[0], [1]], [[0.5], [2]])
    np.testing.assert_allclose(emission.compute_log_densities(values), np.nan_to_num(expected))


def make_scaled_returns():
    return ScaledReturns(means=[0, 0], deviations=[0.01, 0.02], slopes=[1], centres=[0.5], floors=[-9], shape=SHAPE)


def test_missing_covariate_is_its_mean_and_a_low_one_is_floored():
    deviations = make_scaled_returns().predict_return(np.array([[1.5], [np.nan], [-50]])).deviation
    np.testing.assert_allclose(deviations, np.outer(np.exp([1, 0, -9.5]), [0.01, 0.02]))


def simulate_and_refit(dynamics, bars=4000):
    """Return the dynamics fitted to a series that `dynamics` generated."""
    rng, distribution = np.random.default_rng(0), make_scaled_returns()
    states, shocks, centered = np.arange(bars) // 100 % 2, SHAPE.draw_samples(bars, rng), np.zeros((bars, 1))
    for t in range(1, bars):
        centered[t] = dynamics.simulate_step(centered[t - 1, None], states[t - 1, None], shocks[t - 1, None], rng)
    returns = np.take(distribution.deviations, states) * np.exp(centered[:, 0]) * shocks
    return fit_covariate_dynamics(
        Sample(returns[:, None], centered + 0.5, ("return",), ("x",)), distribution, np.eye(2)[states]
    )


def test_covariate_dynamics_are_recovered():
    expected = CovariateDynamics(
        by_state=[[-0.08], [0]], by_covariate=[[0.9]], by_shock=[[-0.1, 0.05]], by_noise=[0.04], bounds=[9]
    )
    result = simulate_and_refit(expected)
    for field in ("by_state", "by_covariate", "by_shock", "by_noise"):
        np.testing.assert_allclose(getattr(result, field), getattr(expected, field), atol=0.005)


def test_dynamics_fitted_to_an_explosive_series_are_stable():
    expected = CovariateDynamics(
        by_state=[[0.002]] * 2, by_covariate=[[1.005]], by_shock=[[0, 0]], by_noise=[0.001], bounds=[99]
    )
    assert 0.99 < simulate_and_refit(expected, bars=400).by_covariate[0][0] < 1
