"""Fit a hidden Markov model to a common factor, under an informative prior.

A history has few business cycles, so the prior says what the states mean, and one start suffices.
"""

from typing import NamedTuple

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.factor import DEGREES_OF_FREEDOM, compute_student_log_densities
from regimes.components.transitions.logistic import build_tiled_design, write_logistic_matrices
from regimes.inference import Smoother
from regimes.kernels.simd import allocate_tiled
from regimes.optimization.em import EmissionStep, ExpectationMaximization, Parameters, TransitionStep
from regimes.optimization.multi_start import OptimizationResult, run_multi_start
from regimes.optimization.transition_steps import ConstantTransitionStep

_TOLERANCE = 1e-2  # nats
_PRIOR_SCALE, _PRIOR_SCALE_ROWS = 0.6, 4.0
_SLOPE_PRIOR_STD = 1.0  # per standard deviation of a driver
_MAX_SLOPE_STEP = 0.5


class FactorPrior(NamedTuple):
    """The prior of H states. Locations are in standard deviations of the factor."""

    locations: Vector  # (H,)
    location_rows: float  # the weight of `locations`, in bars
    transition_counts: Matrix  # (H, H) Dirichlet pseudo-counts
    is_symmetric: bool = False  # whether two locations are constrained to be opposite


def fit_factor_states(
    scores: Vector, weights: Vector, prior: FactorPrior, drivers: Matrix | None = None, directions: Matrix | None = None
) -> OptimizationResult[Parameters]:
    """Estimate `locations`, `scale` and `transitions` from the (T,) `scores` with evidence `weights`.

    With standardized (T, P) `drivers`, also `slopes (P,)`: the log odds of moving from i to j against staying are
    those of `transitions`, plus (H, H) `directions[i, j]` times `drivers @ slopes`.
    """
    counts, state_count = prior.transition_counts, len(prior.locations)
    matrix = counts / counts.sum(axis=1, keepdims=True)
    start = {
        "start": counts.sum(axis=1) / counts.sum(),
        "transitions": matrix,
        "locations": prior.locations,
        "scale": np.array([_PRIOR_SCALE]),
    }

    def make_steps() -> tuple[TransitionStep, EmissionStep]:
        emissions = _LocationStep(scores, weights, prior)
        if drivers is None or directions is None:
            return ConstantTransitionStep(state_count, learn="t", prior=counts), emissions
        return _SingleIndexStep(drivers, directions, counts), emissions

    if drivers is not None:
        start["slopes"] = np.zeros(drivers.shape[1])
    em = ExpectationMaximization(make_steps, state_count, np.array([0, len(scores)]))
    return run_multi_start(
        em, [start], row_count=len(scores), tolerance=_TOLERANCE, max_iterations=200, log_prior=em.compute_log_prior
    )


def build_log_odds(parameters: Parameters, directions: Matrix) -> Matrix:
    """Return the (H, H, 1 + P) intercepts and slopes of the log odds of each move against staying."""
    log_matrix = np.log(parameters["transitions"])
    return np.dstack((log_matrix - log_matrix.diagonal()[:, None], directions[:, :, None] * parameters["slopes"]))


class _LocationStep(EmissionStep):
    """Estimates `locations (H,)` and `scale (1,)`, with the Student t as a scale mixture of normals."""

    def __init__(self, scores: Vector, weights: Vector, prior: FactorPrior) -> None:
        self._scores, self._weights, self._prior = scores, weights, prior

    def write_log_densities(self, parameters: Parameters, log_densities: Matrix) -> None:
        unweighted = compute_student_log_densities(self._scores, parameters["locations"], parameters["scale"][0])
        np.multiply(unweighted, self._weights, out=log_densities[:, : len(self._scores)])

    def run_m_step(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        scores, prior, nu = self._scores, self._prior, DEGREES_OF_FREEDOM
        squares = ((scores - parameters["locations"][:, None]) / parameters["scale"]) ** 2
        precisions = posterior.smoothed[:, : len(scores)] * self._weights * (nu + 1) / (nu + squares)
        sums = precisions @ scores + prior.location_rows * prior.locations
        totals = precisions.sum(axis=1) + prior.location_rows
        locations = (sums - sums[::-1]) / totals.sum() if prior.is_symmetric else sums / totals
        scatter = np.vdot(precisions, (scores - locations[:, None]) ** 2) + self._compute_prior_scatter(locations)
        return {"locations": locations, "scale": np.sqrt([scatter / (self._weights.sum() + _PRIOR_SCALE_ROWS)])}

    def compute_log_prior(self, parameters: Parameters) -> float:
        scale = parameters["scale"][0]
        return float(
            -self._compute_prior_scatter(parameters["locations"]) / (2 * scale**2) - _PRIOR_SCALE_ROWS * np.log(scale)
        )

    def _compute_prior_scatter(self, locations: Vector) -> float:
        offsets = locations - self._prior.locations
        return float(self._prior.location_rows * offsets @ offsets + _PRIOR_SCALE_ROWS * _PRIOR_SCALE**2)


class _SingleIndexStep(TransitionStep):
    """Estimates `transitions (H, H)` at the drivers' means, and one slope for each driver, which all moves share."""

    is_time_varying = True

    def __init__(self, drivers: Matrix, directions: Matrix, prior_counts: Matrix) -> None:
        self._drivers, self._directions, self._prior_counts = drivers, directions, prior_counts
        self._design, self._matrices = build_tiled_design(drivers), allocate_tiled(directions.size, len(drivers))

    def run_e_step(self, parameters: Parameters, posterior: Smoother) -> float:
        log_odds = build_log_odds(parameters, self._directions)
        write_logistic_matrices(log_odds, self._design, len(self._drivers), self._matrices)
        return posterior.run(parameters["start"], self._matrices)

    def run_m_step(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        """Rescale the intercepts by observed over expected counts, and take a Newton step in the slopes."""
        drivers, directions, prior_counts = self._drivers, self._directions[:, :, None], self._prior_counts
        shape = *self._directions.shape, len(drivers)
        counts, matrices = (
            array[:, : len(drivers)].reshape(shape) for array in (posterior.transition_counts, self._matrices)
        )
        expected = counts.sum(axis=1, keepdims=True) * matrices
        matrix = parameters["transitions"]
        matrix = (
            matrix
            * (counts.sum(axis=2) + prior_counts)
            / (expected.sum(axis=2) + prior_counts.sum(axis=1, keepdims=True) * matrix)
        )
        deviations = directions - (matrices * directions).sum(axis=1, keepdims=True)
        gradient = (counts * deviations).sum(axis=(0, 1)) @ drivers - parameters["slopes"] / _SLOPE_PRIOR_STD**2
        information = drivers.T * (expected * deviations**2).sum(axis=(0, 1)) @ drivers
        step = np.linalg.solve(information + np.eye(len(gradient)) / _SLOPE_PRIOR_STD**2, gradient)
        step *= _MAX_SLOPE_STEP / max(np.abs(step).max(), _MAX_SLOPE_STEP)
        transitions = matrix / matrix.sum(axis=1, keepdims=True)
        return {"start": parameters["start"], "transitions": transitions, "slopes": parameters["slopes"] + step}

    def compute_log_prior(self, parameters: Parameters) -> float:
        penalty = parameters["slopes"] @ parameters["slopes"] / (2 * _SLOPE_PRIOR_STD**2)
        return float(np.vdot(self._prior_counts, np.log(parameters["transitions"])) - penalty)
