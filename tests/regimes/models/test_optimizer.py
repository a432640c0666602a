"""The volatility HMM's preconditioned optimizer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from regimes.models.volatility_hmm.optimizer import ObjectivePoint, maximize_objective

WIDE_BOUNDS = np.array([[-50.0] * 8, [50.0] * 8])


def make_least_squares(seed):
    """Return a badly scaled design matrix, a target, and the negative half sum of squares as an objective."""
    rng = np.random.default_rng(seed)
    design, target = rng.normal(size=(60, 8)) * np.geomspace(0.1, 100, 8), rng.normal(size=60)

    def evaluate(vector):
        errors = target - design @ vector
        return ObjectivePoint(vector, -errors @ errors / 2, errors @ design, 0.0)

    return design, target, evaluate


@pytest.mark.parametrize("seed", range(5))
def test_exact_hessian_solves_a_quadratic_in_one_iteration(seed):
    design, target, evaluate = make_least_squares(seed)
    optimum = maximize_objective(evaluate, np.zeros(8), design.T @ design, WIDE_BOUNDS, 1e-9)
    assert (optimum.iterations, optimum.converged) == (1, True)
    assert_allclose(optimum.point.vector, np.linalg.lstsq(design, target)[0], atol=1e-8)


@pytest.mark.parametrize("seed", range(5))
def test_bounded_optimum_matches_an_active_set_solver(seed):
    design, target, evaluate = make_least_squares(seed)
    bounds = WIDE_BOUNDS / 1000
    optimum = maximize_objective(evaluate, np.zeros(8), np.diag((design**2).sum(axis=0)), bounds, 1e-12)
    assert optimum.converged
    assert_allclose(optimum.point.vector, lsq_linear(design, target, tuple(bounds), "bvls").x, atol=1e-5)


def test_failed_line_search_is_not_converged():
    def evaluate_with_wrong_gradient(vector):
        return ObjectivePoint(vector, -np.abs(vector).sum(), np.ones(8), 0.0)

    optimum = maximize_objective(evaluate_with_wrong_gradient, np.zeros(8), np.eye(8), WIDE_BOUNDS, 0.3)
    assert not optimum.converged and optimum.point.value == 0
