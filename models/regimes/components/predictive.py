"""The predictive distribution of the next return: a mixture of the hidden states' return distributions."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.gaussian import NormalReturnDistribution
from regimes.components.emissions.returns import SkewedReturnDistribution
from regimes.components.emissions.skewed_t import SkewedT
from regimes.components.interface import ReturnDistribution

_ENCODED_DTYPE = np.dtype("<f4")


@dataclass(frozen=True)
class PredictiveDistribution:
    """T mixtures f_t(r) = sum_h weights[t, h] f_{t,h}(r) of a log return r, as a fraction. Results have shape (T,)."""

    weights: Matrix  # (T, H) predicted probabilities of the hidden states
    by_state: ReturnDistribution

    @cached_property
    def mean(self) -> Vector:
        return self._mix_components(self.by_state.mean)

    @cached_property
    def volatility(self) -> Vector:
        return np.sqrt(self._mix_components(self.by_state.variance + (self.by_state.mean - self.mean[:, None]) ** 2))

    def compute_log_density(self, returns: Vector) -> Vector:
        with np.errstate(divide="ignore"):
            log_densities: Vector = np.logaddexp.reduce(
                np.log(self._component_weights) + self.by_state.compute_log_density(returns), axis=1
            )
        return log_densities

    def compute_cdf(self, returns: Vector) -> Vector:
        return self._mix_components(self.by_state.compute_cdf(returns))

    def compute_quantile(self, level: float) -> Vector:
        if np.isnan(self.mean).all():  # A panel has no return.
            return self.mean
        levels, components = np.full(len(self.weights), level), self.by_state
        return components.tabulate_cdf().compute_mixture_quantiles(
            levels, self._component_weights, components.mean, np.sqrt(components.variance)
        )

    def select_rows(self, rows: IntArray | slice) -> PredictiveDistribution:
        return PredictiveDistribution(self.weights[rows], self.by_state.select_rows(rows))

    def encode_last_row(self) -> tuple[bytes, bytes]:
        """Return the last mixture's shape (empty if normal), and its weights, means and scales. Both are stored."""
        components = self.by_state
        shape = vars(components.shape).values() if isinstance(components, SkewedReturnDistribution) else ()
        rows = self._component_weights[-1], components.mean[-1], np.sqrt(components.variance[-1])
        return struct.pack(f"<{len(shape)}d", *shape), np.concatenate(rows, dtype=_ENCODED_DTYPE).tobytes()

    @classmethod
    def decode(cls, shape: bytes, mixtures: Sequence[bytes]) -> PredictiveDistribution:
        """Return a row for each of `mixtures`, which `encode_last_row` gave with this `shape` and equal lengths."""
        values = np.frombuffer(b"".join(mixtures), _ENCODED_DTYPE).astype(np.float64).reshape(len(mixtures), 3, -1)
        weights, means, scales = values[:, 0], values[:, 1], values[:, 2]
        if not shape:
            return cls(weights, NormalReturnDistribution(means, scales**2))
        left, right, left_share = struct.unpack("<3d", shape)
        skewed_t = SkewedT(left_degrees_of_freedom=left, right_degrees_of_freedom=right, left_share=left_share)
        return cls(weights, SkewedReturnDistribution(means, scales, skewed_t))

    def compute_tail_mean(self, level: float, quantiles: Vector) -> Vector:
        """Return E[r | r < q] = q - E[max(q - r, 0)] / `level`, where q are the `quantiles` at `level`."""
        return quantiles - self._mix_components(self.by_state.compute_lower_partial_moment(quantiles)) / level

    @cached_property
    def _component_weights(self) -> Matrix:
        """`weights`, summed over the hidden states that share a return distribution."""
        return (
            self.by_state.pooled(self.weights) if isinstance(self.by_state, SkewedReturnDistribution) else self.weights
        )

    def _mix_components(self, values: Matrix) -> Vector:
        mixed: Vector = (self._component_weights * values).sum(axis=1)
        return mixed
