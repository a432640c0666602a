"""EM steps for a constant transition matrix, with an estimated or a stationary initial distribution."""

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.transitions.stationary import compute_stationary_start
from regimes.inference import Smoother
from regimes.kernels.compilation import kernel
from regimes.kernels.linear_algebra import solve_in_place
from regimes.optimization.dirichlet import (
    broadcast_prior,
    compute_log_dirichlet,
    project_probabilities,
    reestimate_probabilities,
)
from regimes.optimization.em import Parameters, TransitionStep

# A probability with fewer expected transitions than this is treated as on its bound of zero.
_MIN_EXPECTED_COUNT = 0.01


class ConstantTransitionStep(TransitionStep):
    """Estimates `start (K,)` and `transitions (K, K)`, each only if its first letter is in `learn`.

    `start_prior` and `prior` are Dirichlet pseudo-counts for the two.
    """

    def __init__(
        self, state_count: int, learn: str = "st", start_prior: Matrix | float = 0.0, prior: Matrix | float = 0.0
    ) -> None:
        self._learn = learn
        self._start_prior = broadcast_prior(start_prior, (1, state_count))
        self._prior = broadcast_prior(prior, (state_count, state_count))
        self._has_prior = bool(self._start_prior.any() or self._prior.any())

    def run_e_step(self, parameters: Parameters, posterior: Smoother) -> float:
        return posterior.run(parameters["start"], parameters["transitions"])

    def run_m_step(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        start, transitions = parameters["start"].copy(), parameters["transitions"].copy()
        if "s" in self._learn:
            reestimate_probabilities(posterior.start_counts[None], self._start_prior, start[None])
        if "t" in self._learn:
            reestimate_probabilities(posterior.transition_counts, self._prior, transitions)
        return {"start": start, "transitions": transitions}

    def compute_log_prior(self, parameters: Parameters) -> float:
        if not self._has_prior:
            return 0.0
        start_log_prior = compute_log_dirichlet(self._start_prior, parameters["start"])
        return start_log_prior + compute_log_dirichlet(self._prior, parameters["transitions"])

    def project_parameters(self, extrapolated: Parameters, previous: Parameters) -> Parameters:
        return {name: project_probabilities(extrapolated[name], previous[name]) for name in ("start", "transitions")}


class MemorylessTransitionStep(ConstantTransitionStep):
    """Estimates the weights of a mixture, as `start` and as every row of `transitions`."""

    def run_e_step(self, parameters: Parameters, posterior: Smoother) -> float:
        return posterior.run_memoryless(parameters["start"])

    def run_m_step(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        weights = posterior.start_counts / posterior.rows
        return {"start": weights, "transitions": weights[None].repeat(len(weights), axis=0)}


@kernel
def compute_start_pseudo_counts(matrix: Matrix, start: Vector, start_counts: Vector) -> Matrix:
    """Return (K, K) counts whose log-likelihood has the same gradient in A as sum_k start_counts[k] log pi[k].

    A is `matrix`, and pi is its stationary distribution, expanded to `start (H,)`. Adding these to the expected
    transition counts makes EM converge to the exact maximum:

        counts[i, j] = A[i, j] pi[i] (v[j] - min v), where (I - A + 1) v = start_counts / pi
    """
    state_count, suffix_count = len(matrix), len(start) // len(matrix)
    system, multipliers = np.empty((state_count, state_count)), np.zeros(state_count)
    for history in range(len(start)):
        multipliers[history // suffix_count] += start_counts[history] / (start[history] * suffix_count)
    for i in range(state_count):
        for j in range(state_count):
            system[i, j] = (2.0 if i == j else 1.0) - matrix[i, j]
    solve_in_place(system, multipliers)
    min_multiplier = np.inf
    for j in range(state_count):
        min_multiplier = min(min_multiplier, multipliers[j])
    for i in range(state_count):
        for j in range(state_count):
            system[i, j] = matrix[i, j] * start[i * suffix_count] * suffix_count * (multipliers[j] - min_multiplier)
    return system


class StationaryTransitionStep(TransitionStep):
    """Estimates `transitions (K, K)`, whose stationary distribution is the initial distribution."""

    def __init__(self, order: int, row_count: int) -> None:
        self.order, self._row_count = order, row_count

    def run_e_step(self, parameters: Parameters, posterior: Smoother) -> float:
        self._start = compute_stationary_start(parameters["transitions"], len(posterior.start_counts))
        return posterior.run(self._start, parameters["transitions"])

    def run_m_step(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        transitions = parameters["transitions"].copy()
        start_pseudo_counts = compute_start_pseudo_counts(transitions, self._start, posterior.start_counts)
        reestimate_probabilities(posterior.transition_counts, start_pseudo_counts, transitions)
        return {"transitions": transitions}

    def project_parameters(self, extrapolated: Parameters, previous: Parameters) -> Parameters:
        return {"transitions": project_probabilities(extrapolated["transitions"], previous["transitions"])}

    def compute_gradient(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        counts = posterior.transition_counts + compute_start_pseudo_counts(
            parameters["transitions"], self._start, posterior.start_counts
        )
        return {"transitions": counts / np.maximum(parameters["transitions"], 1e-300)}

    def list_free_directions(self, parameters: Parameters) -> list[Parameters]:
        """Each direction moves mass from a row's largest probability to another entry of that row."""
        matrix, directions = parameters["transitions"], []
        for i, j in np.argwhere(
            matrix * compute_stationary_start(matrix, len(matrix))[:, None] * self._row_count > _MIN_EXPECTED_COUNT
        ):
            if j != (largest := matrix[i].argmax()):
                directions.append({"transitions": np.zeros_like(matrix)})
                directions[-1]["transitions"][i, [j, largest]] = matrix[i, j], -matrix[i, j]
        return directions
