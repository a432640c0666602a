"""The factorial filter, compared with explicitly constructed dense matrices."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from regimes.inference import factorial
from regimes.inference.factorial import SLOT_COUNT, SLOT_OF_STATE, FactorialChains, TransitionInputs

BAR_COUNT = 6


def make_random_problem(seed, observation_count=2):
    rng = np.random.default_rng(seed)
    slow = rng.uniform(0.05, 0.5, (2, 8))
    slow[0, -1] = slow[1, 0] = 0
    chains = FactorialChains(
        slow, rng.uniform(0.1, 1, (8, 8)), rng.normal(size=2) / 2, 0.03, rng.dirichlet(np.ones(64))
    )
    inputs = TransitionInputs(
        rng.normal(size=(BAR_COUNT, SLOT_COUNT)), rng.normal(size=(BAR_COUNT, 2)) / 2, rng.uniform(0.5, 1, BAR_COUNT)
    )
    return [chains, inputs, rng.uniform(0.01, 2, (observation_count, BAR_COUNT, SLOT_COUNT))], rng.dirichlet(
        np.ones(64)
    )


def build_dense_matrix(chains, shocks, log_odds_shift, retention):
    matrix, tilts = np.zeros((64, 64)), log_odds_shift - shocks[SLOT_OF_STATE, None] * chains.leverage
    for f, s in product(range(8), repeat=2):
        tilt = np.exp(tilts[8 * f + s, 0])
        odds = {s - 1: chains.slow_odds[1, s] / tilt, s: 1.0, s + 1: chains.slow_odds[0, s] * tilt}
        for next_s in set(odds) & set(range(8)):
            fast = softmax(np.log(chains.fast_odds[f]) + tilts[8 * f + next_s, 1] * np.arange(8))
            matrix[8 * f + s, next_s::8] = odds[next_s] / sum(odds.values()) * fast
    no_restart = (1 - chains.restart_probability) * retention
    return no_restart * matrix + (1 - no_restart) * chains.restart_distribution


@pytest.mark.parametrize("observation_count", [1, 3])
def test_filter_and_smoother_match_the_dense_chain(observation_count):
    (chains, inputs, densities), previous = arguments = make_random_problem(observation_count, observation_count)
    matrices = np.array([build_dense_matrix(chains, *bar) for bar in zip(*inputs, strict=True)])
    # The textbook recursions: the general kernels would take long to compile for 64 states.
    evidence, filtered, likelihoods = densities.prod(axis=0)[:, SLOT_OF_STATE], [previous], []
    for matrix, row in zip(matrices, evidence, strict=True):
        likelihoods.append(filtered[-1] @ matrix @ row)
        filtered.append(filtered[-1] @ matrix * row / likelihoods[-1])
    backward = [np.ones(64)]
    for t in range(BAR_COUNT - 1, 0, -1):
        backward.insert(0, matrices[t] @ (evidence[t] * backward[0]) / likelihoods[t])

    result = factorial.run_forward_pass(*arguments[0], previous)
    assert_allclose(result.filtered, filtered, rtol=1e-12)
    assert_allclose(result.likelihoods[:, -1], likelihoods, rtol=1e-12)
    assert (factorial.predict_next_states(chains, inputs, result.filtered[:-1]) == result.predicted).all()
    weights = np.tile(np.eye(observation_count)[-1], (BAR_COUNT, 1))
    assert_allclose(
        factorial.run_backward_pass(*arguments[0], result, weights).log_predicted, np.multiply(filtered[1:], backward)
    )


def test_gradient_matches_finite_differences():
    (chains, inputs, densities), previous = make_random_problem(0)
    rng = np.random.default_rng(1)
    weights = rng.random((BAR_COUNT, 2))
    gradient = factorial.run_backward_pass(
        chains, inputs, densities, factorial.run_forward_pass(chains, inputs, densities, previous), weights
    )

    def compute_objective(
        log_slow_odds=0,
        fast_slopes=(0,) * 8,
        fast_curvature=0,
        leverage=0,
        restart_probability=0.0,
        log_odds_shifts=0,
        log_densities=0,
    ):
        log_fast_odds = np.outer(fast_slopes, np.arange(8)) + fast_curvature * np.arange(8) ** 2
        odds = chains.slow_odds * np.exp(log_slow_odds), chains.fast_odds * np.exp(log_fast_odds)
        perturbed = FactorialChains(
            *odds,
            chains.leverage + leverage,
            chains.restart_probability + float(restart_probability),
            chains.restart_distribution,
        )
        result = factorial.run_forward_pass(
            perturbed,
            inputs._replace(log_odds_shifts=inputs.log_odds_shifts + log_odds_shifts),
            densities * np.exp(log_densities),
            previous,
        )
        return np.vdot(np.log(result.likelihoods), weights)

    for name in gradient._fields[:-1]:
        step = 1e-6 * rng.normal(size=np.shape(getattr(gradient, name)))
        change = (compute_objective(**{name: step}) - compute_objective(**{name: -step})) / 2
        assert np.vdot(getattr(gradient, name), step) == pytest.approx(change, rel=1e-5), name
