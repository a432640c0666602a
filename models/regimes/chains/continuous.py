"""The continuous-time Markov chain."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from pydantic import Field
from scipy.linalg import expm

from regimes.arrays import Matrix, Vector
from regimes.chains.analysis import StructureAnalysis, analyze_structure
from regimes.errors import RegimesError
from regimes.markov.base import BaseChain, make_read_only
from regimes.markov.chain import MarkovChain, multiply_transition_matrices
from regimes.markov.limits import MAX_STEPS
from regimes.markov.validation import (
    InitialDistribution,
    check_non_negative,
    compute_rounding_tolerance,
    make_row_error,
    parse_initial_amounts,
    parse_square_matrix,
)


class ContinuousChain(BaseChain):
    """A continuous-time Markov chain with K named states. All times are in the generator's time unit.

    Parameters
    ----------
    generator : (K, K) array, nested lists or DataFrame
        Transition rates per unit of time, from the row's state to the column's state. Each row must sum to 0, apart
        from rounding.
    states : iterable, optional
        The state names. By default a frame's labels, or else "0", "1", ….

    Attributes
    ----------
    generator : (K, K) array
        The generator, read-only, with its diagonal recomputed from the off-diagonal rates.
    states : tuple of str
        The state names, in the order of every array.
    """

    def __init__(self, generator: Any, states: Iterable[object] | None = None) -> None:
        entries, names = parse_square_matrix(generator, states)
        rates = entries - np.diag(entries.diagonal())
        check_non_negative(rates, names)
        for row_index, (row, exit_rate) in enumerate(zip(entries, rates.sum(axis=1), strict=True)):
            if abs(row.sum()) > max(min(compute_rounding_tolerance(row), 0.05 * exit_rate), 1e-6 * exit_rate, 1e-12):
                raise make_row_error(
                    names,
                    row_index,
                    f"sums to {row.sum():.8g}, not 0. In a generator, its diagonal entry must be {-exit_rate:.8g}.",
                    "wrong_generator_row_sum",
                    row_sum=float(row.sum()),
                    expected_diagonal=float(-exit_rate),
                )
        super().__init__(rates, names, ())
        self.generator = make_read_only(build_generator(rates))

    @property
    def jump_chain(self) -> MarkovChain:
        """The embedded chain: the distribution of the next state at a jump. An absorbing state has a self-loop."""
        weights = self._moves + np.diag(~self._moves.any(axis=1))
        return MarkovChain(weights / weights.sum(axis=1, keepdims=True), self.states)

    def transitions(self, time: float) -> Matrix:
        """Return the transition matrix P(t) = exp(t Q) of the generator Q.

        Parameters
        ----------
        time : float
            The horizon t in the generator's time unit, from 0 to 10⁹.

        Returns
        -------
        (K, K) array
            The probability of being in the column's state `time` after being in the row's state.
        """
        if not 0 <= time <= MAX_STEPS:
            raise RegimesError(
                f"`time` is {time}. Use a number from 0 to {MAX_STEPS:,}.",
                "out_of_range",
                reason="time_out_of_range",
                value=time,
                maximum=MAX_STEPS,
            )
        # SciPy's scaling and squaring does not renormalize the rows, which drift over long times. So square here.
        squaring_count = max(math.frexp(-self.generator.min() * time)[1], 0)
        matrix = np.asarray(expm(self.generator * (time / 2.0**squaring_count)).clip(min=0))
        for _ in range(squaring_count):
            matrix = multiply_transition_matrices(matrix, matrix)
        return matrix

    def distribution(self, initial: InitialDistribution, time: float) -> Vector:
        """Return the expected amount in each state after `time`.

        Parameters
        ----------
        initial : str, mapping or (K,) sequence
            A state name, or non-negative amounts by name or in order, such as probabilities or money.
        time : float
            The horizon, in the generator's time unit.

        Returns
        -------
        (K,) array
            Amounts in the units of `initial`, with the same total.
        """
        return parse_initial_amounts(initial, self.states) @ self.transitions(time)


class ContinuousAnalysis(StructureAnalysis):
    """The properties of a generator. Times are in its time unit, and None represents an infinite time."""

    generator: list[list[float]] = Field(description="Transition rates per unit of time")
    jump_chain: list[list[float]] = Field(description="The distribution of the next state at a jump")
    time: float = Field(description="The horizon")
    transitions: list[list[float]] = Field(description="The transition matrix P(`time`)")


def analyze_continuous(
    chain: ContinuousChain, initial: InitialDistribution | None = None, time: float = 1
) -> ContinuousAnalysis:
    """Compute the stationary distribution, classes, jump chain, holding times and P(t) of a continuous-time chain.

    Parameters
    ----------
    chain : ContinuousChain
        The chain, with K states.
    initial : str, mapping or (K,) sequence, optional
        A state name, or non-negative amounts by name or in order, such as probabilities or money.
    time : float
        The horizon of P(t) and of the propagated `initial`, in the generator's time unit.

    Returns
    -------
    ContinuousAnalysis
        Times are in the generator's time unit. An infinite time is None.
    """
    transition_matrix = chain.transitions(time)
    final_amounts = None if initial is None else parse_initial_amounts(initial, chain.states) @ transition_matrix
    return ContinuousAnalysis(
        **dict(analyze_structure(chain, [None] * len(chain.classes), initial, final_amounts)),
        generator=chain.generator.tolist(),
        jump_chain=chain.jump_chain.matrix.tolist(),
        time=time,
        transitions=transition_matrix.tolist(),
    )


def build_generator(rates: Matrix) -> Matrix:
    """Return the generator with the off-diagonal entries of `rates`, negative ones replaced by zero."""
    generator = rates.clip(min=0)
    np.fill_diagonal(generator, 0)
    return np.asarray(generator - np.diag(generator.sum(axis=1)))
