"""Transitions between histories of the last `order + 1` regimes, for emissions that depend on earlier regimes.

Shapes: T bars, K regimes, H = K ** (order + 1) histories.
"""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.interface import TransitionComponent


@cache
def enumerate_histories(regime_count: int, order: int) -> IntArray:
    """Return the (order + 1, H) regime at each lag of each history, with lag 0 first."""
    return np.array(np.unravel_index(np.arange(regime_count ** (order + 1)), [regime_count] * (order + 1)))


def propagate_histories(histories: Matrix, matrices: Matrix) -> Matrix:
    """Advance the (T, H) probabilities `histories` by one bar, under (K, K) or (T, K, K) `matrices`."""
    row_count, regime_count = len(histories), matrices.shape[-1]
    if histories.shape[1] == regime_count:
        return np.asarray((histories[:, :, None] * matrices).sum(axis=1))
    # summed over the oldest regime
    marginal = histories.reshape(row_count, regime_count, -1, regime_count).sum(axis=-1)
    return np.asarray(matrices.mT[..., None] * marginal[:, None]).reshape(row_count, -1)


class HistoryTransitions(TransitionComponent):
    """The chain on histories that `chain`, a chain on regimes, induces."""

    def __init__(self, chain: TransitionComponent, order: int) -> None:
        self._chain, self.order, self._suffix_count = chain, order, len(chain.start) ** order
        self.start = chain.start.repeat(self._suffix_count) / self._suffix_count
        self.is_time_varying = chain.is_time_varying

    def compute_matrices(self, covariates: Matrix) -> Matrix:
        """Return the matrices between regimes, which `regimes.inference` expands to histories."""
        return self._chain.compute_matrices(covariates)

    def forecast_matrix(self, covariates: Vector, steps_ahead: int) -> Matrix:
        return propagate_histories(np.eye(len(self.start)), self._chain.forecast_matrix(covariates, steps_ahead))

    def get_coefficients(self) -> Mapping[str, Matrix]:
        return self._chain.get_coefficients()

    def predict_states(self, filtered: Matrix, covariates: Matrix) -> Matrix:
        return propagate_histories(filtered, self.compute_matrices(covariates))

    def make_sampler(self, covariates: Vector, random: np.random.Generator) -> Callable[[IntArray, Vector], IntArray]:
        draw_regimes = self._chain.make_sampler(covariates, random)
        suffix_count = self._suffix_count
        regime_count = len(self._chain.start)
        return lambda states, returns: (
            draw_regimes(states // suffix_count, returns) * suffix_count + states // regime_count
        )
