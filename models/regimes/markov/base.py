"""Properties of both discrete-time and continuous-time chains: classes, long-run behaviour and first passage."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from regimes.arrays import Matrix, Vector
from regimes.errors import Note, RegimesError
from regimes.markov.state_reduction import (
    FirstExit,
    FirstPassage,
    compute_first_exit,
    compute_first_passage,
    compute_stationary_distribution,
    get_mean_times,
)
from regimes.markov.validation import InitialDistribution, parse_initial_probabilities


@dataclass(frozen=True)
class StateClass:
    """A communicating class: a maximal set of states that can all reach each other.

    Attributes
    ----------
    states : tuple of str
        The names of its states.
    members : tuple of int
        Their indices in the chain's `states`.
    recurrent : bool
        Whether the class is closed, so that the chain never leaves it.
    """

    states: tuple[str, ...]
    members: tuple[int, ...]
    recurrent: bool


def make_read_only(array: Matrix) -> Matrix:
    """Make `array` read-only in place and return it, so that no caller can modify a cached result."""
    array.flags.writeable = False
    return array


class BaseChain:
    """A finite Markov chain with K named states.

    Arrays are in the order of `states`, and the row of a matrix is the origin state. Times are in steps for a
    `MarkovChain`, and in the generator's time unit for a `ContinuousChain`.
    """

    def __init__(self, rates: Matrix, states: tuple[str, ...], notes: tuple[Note, ...]) -> None:
        self.states = states
        self.notes = notes
        # The off-diagonal transition probabilities or rates. Released pickles store this attribute name.
        self._moves = rates.copy()
        self._moves.flat[:: len(states) + 1] = 0

    @cached_property
    def expected_durations(self) -> Vector:
        """(K,) mean holding time of each state. Infinite for an absorbing state."""
        with np.errstate(divide="ignore", over="ignore"):
            return make_read_only(1 / self._moves.sum(axis=1))

    @cached_property
    def classes(self) -> tuple[StateClass, ...]:
        """The communicating classes, in the order of their first states."""
        state_count = len(self.states)
        reachable = self._moves > 0
        reachable.flat[:: state_count + 1] = True
        # Transitive closure: square the matrix until the number of reachable pairs stops growing.
        pair_count = state_count
        while pair_count < (pair_count := int(np.count_nonzero(reachable))) < state_count * state_count:
            adjacency = reachable.astype(np.float32)
            reachable = adjacency @ adjacency > 0
        if pair_count == state_count * state_count:
            return (StateClass(self.states, tuple(range(state_count)), True),)
        classes, communicates = [], reachable & reachable.T
        for first_member in dict.fromkeys(communicates.argmax(axis=1).tolist()):
            members = tuple(np.flatnonzero(communicates[first_member]).tolist())
            is_closed = bool(np.count_nonzero(reachable[first_member]) == len(members))
            classes.append(StateClass(tuple(self.states[member] for member in members), members, is_closed))
        return tuple(classes)

    @property
    def recurrent_classes(self) -> tuple[StateClass, ...]:
        """The closed communicating classes."""
        return tuple(state_class for state_class in self.classes if state_class.recurrent)

    @property
    def irreducible(self) -> bool:
        """Whether every state can reach every other state."""
        return len(self.classes) == 1

    @property
    def recurrent(self) -> tuple[str, ...]:
        """The names of the states in `recurrent_classes`."""
        return tuple(state for state, is_recurrent in zip(self.states, self._is_recurrent, strict=True) if is_recurrent)

    @property
    def transient(self) -> tuple[str, ...]:
        """The names of the states that are not recurrent."""
        recurrent = set(self.recurrent)
        return tuple(state for state in self.states if state not in recurrent)

    @property
    def absorbing(self) -> tuple[str, ...]:
        """The names of the states that the chain never leaves."""
        return tuple(state_class.states[0] for state_class in self.recurrent_classes if len(state_class.states) == 1)

    @cached_property
    def stationary_distributions(self) -> Matrix:
        """(recurrent classes, K) stationary distribution of each recurrent class. All others are mixtures of these."""
        if self.irreducible:
            return make_read_only(compute_stationary_distribution(self._moves)[None])
        distributions = np.zeros((len(self.recurrent_classes), len(self.states)))
        for distribution, state_class in zip(distributions, self.recurrent_classes, strict=True):
            members = state_class.members
            distribution[list(members)] = compute_stationary_distribution(self._moves[np.ix_(members, members)])
        return make_read_only(distributions)

    @property
    def stationary(self) -> Vector:
        """(K,) stationary distribution. Raises `RegimesError` with code ``stationary_not_unique`` if there are more."""
        if (class_count := len(self.recurrent_classes)) > 1:
            raise RegimesError(
                f"The chain has {class_count} recurrent classes, so its long-run distribution depends on `initial`. "
                "Specify `initial`, or use `stationary_distributions`.",
                "stationary_not_unique",
                recurrent_class_count=class_count,
            )
        return np.asarray(self.stationary_distributions[0])

    def long_run(self, initial: InitialDistribution) -> Vector:
        """Return the long-run fraction of time in each state, given the initial distribution.

        Parameters
        ----------
        initial : str, mapping or (K,) sequence
            A state name, or non-negative amounts by name or in order. They are normalized to sum to 1.

        Returns
        -------
        (K,) array
            The stationary distribution that `initial` leads to.
        """
        probabilities = parse_initial_probabilities(initial, self.states)
        return probabilities @ self.absorption_probabilities @ self.stationary_distributions

    @cached_property
    def absorption_probabilities(self) -> Matrix:
        """(K, recurrent classes) probability of ending in each of `recurrent_classes`."""
        probabilities, is_recurrent = self._membership.copy(), self._is_recurrent
        probabilities[~is_recurrent] = self._absorption.exit_probabilities @ self._membership[is_recurrent]
        return make_read_only(probabilities.clip(max=1))

    @cached_property
    def absorption_times(self) -> Vector:
        """(K,) mean time until the chain enters a recurrent class. Zero for a recurrent state."""
        times = np.zeros(len(self.states))
        times[~self._is_recurrent] = get_mean_times(self._absorption)
        return make_read_only(times)

    @cached_property
    def hitting_probabilities(self) -> Matrix:
        """(K, K) probability of ever reaching the column's state from the row's state. The diagonal is 1."""
        passage = self._passage
        return make_read_only(np.where(passage.failure_probabilities > 0, passage.hitting_probabilities.clip(max=1), 1))

    @cached_property
    def first_passage_times(self) -> Matrix:
        """(K, K) mean time to reach the column's state. Zero on the diagonal; infinite unless arrival is certain."""
        return make_read_only(get_mean_times(self._passage))

    @cached_property
    def reversible(self) -> bool:
        """Whether detailed balance holds: pi[i] q[i, j] = pi[j] q[j, i] for all states i and j."""
        flows = self.stationary_distributions.sum(axis=0)[:, None] * self._moves
        return bool(np.allclose(flows, flows.T, rtol=1e-9, atol=0))

    @cached_property
    def _membership(self) -> Matrix:
        """(K, recurrent classes) indicator of the states in each recurrent class."""
        membership = np.zeros((len(self.states), len(self.recurrent_classes)))
        for column, state_class in enumerate(self.recurrent_classes):
            membership[list(state_class.members), column] = 1
        return membership

    @property
    def _is_recurrent(self) -> NDArray[np.bool_]:
        return np.asarray(self._membership.any(axis=1))

    @cached_property
    def _absorption(self) -> FirstExit:
        return compute_first_exit(self._moves, ~self._is_recurrent)

    @cached_property
    def _passage(self) -> FirstPassage:
        return compute_first_passage(self._moves)
