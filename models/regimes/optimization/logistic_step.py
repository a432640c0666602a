"""The EM step for transitions that are a multinomial logit of covariates."""

import math

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.transitions.logistic import build_tiled_design, write_logistic_matrices
from regimes.components.transitions.stationary import compute_stationary_start
from regimes.inference import Smoother
from regimes.kernels.compilation import kernel
from regimes.kernels.linear_algebra import solve_in_place
from regimes.kernels.simd import WIDE_LANES, allocate_tiled, broadcast, load, sum_lanes
from regimes.optimization.em import Parameters, TransitionStep
from regimes.optimization.transition_steps import compute_start_pseudo_counts

# The normal prior, for standardized covariates. Slopes have mean 0, and intercepts have mean _PRIOR_LOG_ODDS.
_PRIOR_SLOPE_STD, _PRIOR_INTERCEPT_STD, _PRIOR_LOG_ODDS = 0.5, 3.0, -4.0
_MIN_INITIAL_PROBABILITY = 1e-4  # positive, so that EM can increase it
_DAMPING = 1e-9


def initialize_log_odds(matrix: Matrix, covariate_count: int) -> Matrix:
    """Return (K, K, 1 + P) log odds with zero slopes, whose intercepts approximate `matrix`."""
    log_matrix = np.log(np.maximum(matrix, _MIN_INITIAL_PROBABILITY))
    return np.dstack((log_matrix - log_matrix.diagonal()[:, None], np.zeros((*matrix.shape, covariate_count))))


class LogisticTransitionStep(TransitionStep):
    """Estimates `log_odds (K, K, 1 + P)` on standardized `covariates (T, P)`.

    The initial distribution is the stationary one of the first row's matrix. With `has_prior`, a normal prior shrinks
    uninformative slopes and keeps rare transitions possible.
    """

    is_time_varying = True

    def __init__(self, covariates: Matrix, state_count: int, order: int, has_prior: bool) -> None:
        self.order, self._row_count, self._design = order, len(covariates), build_tiled_design(covariates)
        self._has_prior = has_prior
        self._max_magnitudes = np.abs(self._design).max(axis=1)
        self._matrices = allocate_tiled(state_count**2, len(covariates))
        term_count, off_diagonal = len(self._design), 1 - np.eye(state_count)[..., None]
        prior_stds = np.array([_PRIOR_INTERCEPT_STD, *[_PRIOR_SLOPE_STD] * (term_count - 1)])
        self._precision = has_prior * off_diagonal / prior_stds**2
        self._prior_mean = off_diagonal * np.eye(term_count)[0] * _PRIOR_LOG_ODDS
        self._ridge = (self._precision + _DAMPING + (1 - off_diagonal)).reshape(state_count, -1, 1) * np.eye(
            state_count * term_count
        )

    def run_e_step(self, parameters: Parameters, posterior: Smoother) -> float:
        log_odds = parameters["log_odds"]
        write_logistic_matrices(log_odds, self._design, self._row_count, self._matrices)
        self._first_matrix = self._matrices[:, 0].copy().reshape(log_odds.shape[:2])
        self._start = compute_stationary_start(self._first_matrix, len(posterior.start_counts))
        return posterior.run(self._start, self._matrices)

    def run_m_step(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        log_odds = parameters["log_odds"].copy()
        _apply_newton_step(*self._compute_derivatives(log_odds, posterior), self._max_magnitudes, log_odds)
        return {"log_odds": log_odds}

    def compute_log_prior(self, parameters: Parameters) -> float:
        if not self._has_prior:
            return 0.0
        return -float(np.vdot(self._precision, np.square(parameters["log_odds"] - self._prior_mean))) / 2

    def compute_parameter_scales(self, parameters: Parameters) -> Parameters:
        return {"log_odds": np.full(parameters["log_odds"].shape, 10.0)}

    def compute_gradient(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        return {"log_odds": self._compute_derivatives(parameters["log_odds"], posterior)[0]}

    def list_free_directions(self, parameters: Parameters) -> list[Parameters]:
        shape = parameters["log_odds"].shape
        free = (1 - np.eye(shape[0])[..., None]) * (self._max_magnitudes > 0)
        return [{"log_odds": unit.reshape(shape)} for unit in np.eye(free.size)[free.ravel() > 0]]

    def _compute_derivatives(self, log_odds: Matrix, posterior: Smoother) -> tuple[Matrix, Matrix]:
        """Return the gradient and the information matrix of the expected log posterior."""
        counts = posterior.transition_counts
        counts[:, 0] = compute_start_pseudo_counts(self._first_matrix, self._start, posterior.start_counts).ravel()
        gradient, information = self._precision * (self._prior_mean - log_odds), self._ridge.copy()
        _add_derivatives(counts, self._matrices, self._design, self._row_count, gradient, information)
        return gradient, information


@kernel
def _add_derivatives(
    counts: Matrix, probabilities: Matrix, design: Matrix, row_count: int, gradient: Matrix, information: Matrix
) -> None:
    """Add the derivatives of sum_tij counts[i, j, t] log p[i, j, t] with respect to the log odds.

    With n[i, t] = sum_j counts[i, j, t], x the tiled `design (1 + P, T)`, and j, k != i:

        gradient[i, j, a] += sum_t (counts[i, j, t] - n[i, t] p[i, j, t]) x[a, t]
        information[i, (j, a), (k, b)] += sum_t n[i, t] p[i, j, t] ([j = k] - p[i, k, t]) x[a, t] x[b, t]

    `counts` and p, which is `probabilities`, are tiled (K * K, T). `gradient` is (K, K, 1 + P), and `information` is
    (K, K(1 + P), K(1 + P)).
    """
    state_count, _, term_count = gradient.shape
    for i in range(state_count):
        for j in range(state_count):
            for k in range(j + 1 if j != i else 0):
                for a in range(term_count if k != i else 0):
                    for b in range(a + 1):
                        score, second_derivative = broadcast(0.0), broadcast(0.0)
                        for t in range(0, row_count, WIDE_LANES):
                            visits = broadcast(0.0)
                            for pair in range(i * state_count, (i + 1) * state_count):
                                visits += load(counts, (pair, t))
                            expected = visits * load(probabilities, (i * state_count + j, t))
                            regressor = load(design, (a, t))
                            score += (load(counts, (i * state_count + j, t)) - expected) * regressor
                            indicator_residual = (1.0 if j == k else 0.0) - load(
                                probabilities, (i * state_count + k, t)
                            )
                            second_derivative += expected * indicator_residual * regressor * load(design, (b, t))
                        if j == k and a == b:
                            gradient[i, j, a] += sum_lanes(score)
                        entry = information[i, j * term_count + a, k * term_count + b] + sum_lanes(second_derivative)
                        for c, d in ((a, b), (b, a)):
                            information[i, j * term_count + c, k * term_count + d] = entry
                            information[i, k * term_count + d, j * term_count + c] = entry


@kernel
def _apply_newton_step(gradient: Matrix, information: Matrix, max_magnitudes: Vector, log_odds: Matrix) -> None:
    """Add step * log(1 + r) / r to each log_odds[i], where step = inv(information[i]) @ gradient[i].

    r = |step| · `max_magnitudes (1 + P,)` bounds the change of any logit, and this damping guarantees ascent (Bach
    2010). Shapes are as in `_add_derivatives`. Destroys `gradient` and `information`.
    """
    state_count, _, term_count = log_odds.shape
    for i in range(state_count):
        step, max_logit_change = gradient[i].reshape(-1), 1e-12
        solve_in_place(information[i], step)
        for index in range(len(step)):
            max_logit_change += abs(step[index]) * max_magnitudes[index % term_count]
        for index in range(len(step)):
            log_odds[i, index // term_count, index % term_count] += (
                step[index] * math.log1p(max_logit_change) / max_logit_change
            )
