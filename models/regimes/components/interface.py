"""The interfaces of fitted components. A model type combines a transition and an emission component.

Shapes: T bars, H hidden states, C covariates. Both components receive all of the model's covariates and select the
columns that they use. Row t of `covariates` holds what was known at the close before bar t. NaN stands for a
covariate's training mean.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from itertools import count
from typing import Protocol

import numpy as np

from regimes import inference
from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.tabulated_cdf import TabulatedCdf
lazy from regimes.data import Sample


class TransitionComponent(ABC):
    """The transition distribution of the hidden state. A subclass with special structure overrides the recursions."""

    is_time_varying = False  # whether the transition probabilities depend on the covariates
    order = 0  # If positive, hidden states are histories of the matrix's states: see `regimes.inference`.

    start: Vector  # (H,): the initial distribution

    @abstractmethod
    def compute_matrices(self, covariates: Matrix) -> Matrix:
        """Return the (H, H) transition matrix, or (T, H, H) with the matrix into each bar."""

    @abstractmethod
    def forecast_matrix(self, covariates: Vector, steps_ahead: int) -> Matrix:
        """Return the expected (H, H) matrix at the close `steps_ahead` bars after that of the (C,) `covariates`."""

    def get_coefficients(self) -> Mapping[str, Matrix]:
        """Map each covariate to its (K, K) effects, per unit, on the log odds of moving from i to j against staying."""
        return {}

    def filter_states(self, log_emissions: Matrix, covariates: Matrix, filter_state: Vector | None = None) -> Matrix:
        """Return the (T, H) filter state after each bar, resuming from `filter_state` if it is given."""
        start = self.start if filter_state is None else self.predict_states(filter_state[None], covariates[:1])[0]
        return inference.forward_filter(
            start, self.compute_matrices(covariates), log_emissions, order=self.order
        ).filtered

    def filter_scenarios(self, log_emissions: Matrix, covariates: Matrix, filter_state: Vector | None) -> Matrix:
        """Like `filter_states`, but each row is an alternative scenario for the single bar after `filter_state`."""
        rows = zip(log_emissions[:, None], covariates[:, None], strict=True)
        return np.concatenate([self.filter_states(*row, filter_state) for row in rows])

    def to_probabilities(self, filter_states: Matrix) -> Matrix:
        """Convert the output of `filter_states` to (T, H) filtered probabilities."""
        return filter_states

    def predict_states(self, filtered: Matrix, covariates: Matrix) -> Matrix:
        """Return the (T, H) probabilities of the next bar's state, given the covariates at each close."""
        matrices = self.compute_matrices(covariates)
        # Avoids BLAS, whose rounding of a row depends on the number of rows, which would be look-ahead.
        predicted: Matrix = np.einsum("ti,ij->tj" if matrices.ndim == 2 else "ti,tij->tj", filtered, matrices)
        return predicted

    def smooth_states(self, log_emissions: Matrix, covariates: Matrix) -> Matrix:
        """Return the (T, H) state probabilities given all bars."""
        return inference.smooth(self.start, self.compute_matrices(covariates), log_emissions, order=self.order).smoothed

    def decode_path(self, log_emissions: Matrix, covariates: Matrix) -> IntArray:
        """Return the (T,) most probable state path."""
        return inference.viterbi(self.start, self.compute_matrices(covariates), log_emissions, order=self.order).path

    def make_sampler(self, covariates: Vector, random: np.random.Generator) -> Callable[[IntArray, Vector], IntArray]:
        """Return a function from each path's state and return to its next state, starting at (C,) `covariates`.

        Each call advances the simulation by one bar.
        """
        step_counter = count(1)

        def draw_states(states: IntArray, returns: Vector) -> IntArray:
            thresholds = np.take(
                np.cumsum(self.forecast_matrix(covariates, next(step_counter)), axis=1).T[:-1], states, axis=1
            )
            next_states: IntArray = (random.random(len(states)) >= thresholds).sum(axis=0)
            return next_states

        return draw_states


class ReturnDistribution(Protocol):
    """The distribution of the next log return, as a fraction, with one row per close and one column per state."""

    @property
    def mean(self) -> Matrix: ...  # (T, H)

    @property
    def variance(self) -> Matrix: ...  # (T, H)

    def compute_log_density(self, returns: Vector) -> Matrix:
        """Return the (T, H) log density at (T,) `returns`."""

    def compute_cdf(self, returns: Vector) -> Matrix:
        """Return the (T, H) values of P(next return <= `returns`)."""

    def compute_lower_partial_moment(self, returns: Vector) -> Matrix:
        """Return the (T, H) values of E[max(`returns` - next return, 0)]."""

    def tabulate_cdf(self) -> TabulatedCdf:
        """Return the CDF of the standardized return, which is the same in every state."""

    def select_rows(self, rows: IntArray | slice) -> ReturnDistribution: ...

    def scale_rows(self, factors: Vector) -> ReturnDistribution:
        """Return the distribution of each row's return times its element of the (T,) `factors`."""


class EmissionComponent(ABC):
    """The distribution of a bar's features in each hidden state."""

    @abstractmethod
    def compute_log_densities(self, sample: Sample) -> Matrix:
        """Return the (T, H) log densities. Row t depends only on row t of `sample`, and NaN features are omitted."""

    @abstractmethod
    def predict_return(self, covariates: Matrix) -> ReturnDistribution:
        """Return the distribution of the next return, given the (T, C) covariates at each close."""

    def make_sampler(self, covariates: Vector, random: np.random.Generator) -> Callable[[IntArray], Vector]:
        """Return a function from each path's state to its next return, starting at (C,) `covariates`.

        A model type that has its own path simulation need not implement this.
        """
        raise NotImplementedError
