"""The discrete-time Markov chain."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.errors import RegimesError
from regimes.markov.base import BaseChain, StateClass, make_read_only
from regimes.markov.limits import MAX_DRAWS, MAX_STEPS, MIN_TOLERANCE, check_range
from regimes.markov.validation import (
    InitialDistribution,
    normalize_transition_matrix,
    parse_initial_amounts,
    parse_initial_probabilities,
    parse_square_matrix,
)
lazy from regimes.markov.simulation import simulate_paths


class MarkovChain(BaseChain):
    """A discrete-time Markov chain with K named states. All times are in steps.

    Parameters
    ----------
    matrix : (K, K) array, nested lists or DataFrame
        Transition probabilities from the row's state to the column's state, as fractions or percentages. A row is
        rescaled if rounding explains the error in its sum. A frame's columns are matched to its rows by label.
    states : iterable, optional
        The state names. By default a frame's labels, or else "0", "1", ….

    Attributes
    ----------
    matrix : (K, K) array
        The row-stochastic transition matrix, read-only.
    states : tuple of str
        The state names, in the order of every array.
    notes : tuple of Note
        How the input was normalized.

    Examples
    --------
    >>> MarkovChain([[0.9, 0.1], [0.5, 0.5]], ["up", "down"]).expected_durations
    array([10.,  2.])
    """

    def __init__(self, matrix: Any, states: Iterable[object] | None = None) -> None:
        entries, names = parse_square_matrix(matrix, states)
        entries, notes = normalize_transition_matrix(entries, names)
        super().__init__(entries, names, notes)
        self.matrix = make_read_only(entries)

    def __repr__(self) -> str:
        return f"MarkovChain({np.array2string(self.matrix, separator=', ')}, states={list(self.states)})"

    def power(self, steps: int) -> Matrix:
        """Return the n-step transition matrix.

        Parameters
        ----------
        steps : int
            The number of steps, from 0 to 10⁹.

        Returns
        -------
        (K, K) array
            The probability of being in the column's state `steps` steps after being in the row's state.
        """
        check_range("steps", steps, 0, MAX_STEPS)
        result, squared = np.eye(len(self.states)), self.matrix
        while steps:
            if steps & 1:
                result = multiply_transition_matrices(result, squared)
            squared, steps = multiply_transition_matrices(squared, squared), steps >> 1
        return result

    def distribution(self, initial: InitialDistribution, steps: int = 1) -> Vector:
        """Return the expected amount in each state after `steps` steps.

        Parameters
        ----------
        initial : str, mapping or (K,) sequence
            A state name, or non-negative amounts by name or in order, such as probabilities or money.
        steps : int
            The number of steps.

        Returns
        -------
        (K,) array
            Amounts in the units of `initial`, with the same total.
        """
        return parse_initial_amounts(initial, self.states) @ self.power(steps)

    @cached_property
    def periods(self) -> tuple[int | None, ...]:
        """The period of each of `classes`, in steps. None for a state that cannot be revisited."""
        return tuple(self._compute_period(state_class) for state_class in self.classes)

    @property
    def period(self) -> int:
        """The least common multiple of the periods of the recurrent classes, in steps. 1 if they are aperiodic."""
        pairs = zip(self.periods, self.classes, strict=True)
        return math.lcm(*(period for period, state_class in pairs if period and state_class.recurrent))

    @property
    def has_limit(self) -> bool:
        """Whether the distribution converges from every initial distribution."""
        return self.period == 1

    @property
    def return_times(self) -> Vector:
        """(K,) mean number of steps between visits to each state. Infinite for a transient state."""
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(1 / self.stationary_distributions.sum(axis=0))

    def mixing_time(self, tolerance: float = 0.25) -> float:
        """Return the smallest n for which every row of the n-step matrix is close to the stationary distribution.

        Parameters
        ----------
        tolerance : float
            The maximum total variation distance, at least 1e-12 and less than 1.

        Returns
        -------
        float
            A number of steps. Infinite if the chain is periodic, has several recurrent classes, or needs more than
            2**62 steps.
        """
        if not MIN_TOLERANCE <= tolerance < 1:
            raise RegimesError(
                f"`tolerance` is {tolerance}. Use a number that is at least {MIN_TOLERANCE} and less than 1.",
                "out_of_range",
                reason="tolerance_out_of_range",
                value=tolerance,
                minimum=MIN_TOLERANCE,
            )
        if not self.has_limit or len(self.recurrent_classes) > 1:
            return math.inf

        def is_mixed(matrix: Matrix) -> bool:
            return bool(np.abs(matrix - self.stationary).sum(axis=1).max() / 2 <= tolerance * (1 + 1e-12))

        steps, current, squares = 0, np.eye(len(self.states)), [self.matrix]
        if is_mixed(current):
            return 0
        while not is_mixed(squares[-1]):
            if len(squares) > 62:
                return math.inf
            squares.append(multiply_transition_matrices(squares[-1], squares[-1]))
        # The distance is non-increasing in n, so binary search over the powers P^(2^bit) finds the last unmixed step.
        for bit in reversed(range(len(squares) - 1)):
            candidate = multiply_transition_matrices(current, squares[bit])
            if not is_mixed(candidate):
                steps, current = steps + (1 << bit), candidate
        return steps + 1

    def simulate(
        self, length: int, initial: InitialDistribution | None = None, *, paths: int = 1, seed: int = 0
    ) -> IntArray:
        """Sample state paths.

        Parameters
        ----------
        length : int
            The number of states in each path, including the initial state.
        initial : str, mapping or (K,) sequence, optional
            The distribution of the first state, as for `long_run`. By default `stationary`.
        paths : int
            The number of paths. ``paths * length`` is at most 10⁷.
        seed : int
            The random seed.

        Returns
        -------
        (paths, length) array
            Indices into `states`.
        """
        check_range("paths", paths, 1, MAX_DRAWS)
        check_range("length", length, 1, MAX_DRAWS // paths)
        check_range("seed", seed, 0, 2**63 - 1)
        probabilities = self.stationary if initial is None else parse_initial_probabilities(initial, self.states)
        cumulative = np.vstack([self.matrix, probabilities]).cumsum(axis=1)
        return simulate_paths(cumulative / cumulative[:, -1:], np.random.default_rng(seed).random((paths, length)))

    def _compute_period(self, state_class: StateClass) -> int | None:
        """Return the gcd of depth[i] + 1 - depth[j] over the edges i → j, with depths from a breadth-first search."""
        if any(self.matrix[member, member] for member in state_class.members):
            return 1
        if len(state_class.members) == 1:
            return None
        edges = self.matrix[np.ix_(state_class.members, state_class.members)] > 0
        depth, visited = np.zeros(len(edges), np.int64), np.arange(len(edges)) == 0
        frontier = visited
        while not visited.all():
            depth[~visited] += 1
            frontier = edges[frontier].any(axis=0) & ~visited
            visited = visited | frontier
        origins, targets = np.nonzero(edges)
        return int(np.gcd.reduce(depth[origins] + 1 - depth[targets]))


def multiply_transition_matrices(first: Matrix, second: Matrix) -> Matrix:
    """Return ``first @ second`` with renormalized rows, since repeated squaring would compound the rounding error."""
    product = first @ second
    # Flush to zero: subnormal numbers would make the next product a hundred times slower.
    product[product < 1e-150] = 0
    return np.asarray(product / product.sum(axis=1, keepdims=True))
