"""Maximum likelihood estimation of a transition matrix from observed states."""

from collections.abc import Iterable, Sequence

import numpy as np
from pydantic import Field
from scipy.special import betaincinv, xlogy

from regimes.arrays import Matrix
from regimes.chains.analysis import ChainResult, to_nullable_list
from regimes.chains.assumptions import ChiSquare, run_constancy_test, run_markov_test
from regimes.chains.choices import Period
from regimes.chains.observations import (
    MISSING,
    BoolArray,
    Codes,
    ObservedStates,
    StateObservations,
    format_time,
    parse_observations,
)
from regimes.chains.periods import align_to_periods
from regimes.errors import Note, RegimesError, format_names
from regimes.markov.chain import MarkovChain
from regimes.markov.limits import check_fraction
from regimes.markov.validation import get_state_index
from regimes.notes import NoteModel

StatePairs = Iterable[Sequence[object]]


class BaseChainEstimate(ChainResult, NoteModel):
    """The fields of both discrete-time and continuous-time estimates. The row of a matrix is the origin state."""

    states: list[str]
    counts: list[list[int]] = Field(description="Transition counts")
    lower: list[list[float | None]] = Field(description="Lower bound of each entry's Jeffreys interval")
    upper: list[list[float | None]] = Field(description="Upper bound of each entry's Jeffreys interval")
    level: float = Field(description="Coverage probability of each interval")
    unvisited: list[str] = Field(description="States that never occur")
    unestimated: list[str] = Field(description="States with no data on their transitions. Their rows are all None")
    ids: int = Field(description="Number of distinct ids")
    moves: int = Field(description="Number of transitions counted")
    impossible_moves: int = Field(description="Number of transitions excluded because they were declared impossible")
    start: str = Field(description="First time observed")
    end: str = Field(description="Last time observed")
    notes: list[Note]

    def _check_all_rows_estimated(self) -> None:
        if self.unestimated:
            raise RegimesError(
                f"No transition from {format_names(self.unestimated, 12)} was observed, so the chain is incomplete. "
                "Add these states to `absorbing`, remove them from `states`, or add data.",
                "unestimated_states",
                states=self.unestimated,
            )


class Estimate(BaseChainEstimate):
    """A transition matrix estimated from observed states. The row of a matrix is the origin state."""

    matrix: list[list[float | None]] = Field(description="Transition probabilities per `period`")
    period: str = Field(description="The length of one step")
    gaps: int = Field(description="Pairs of consecutive rows not counted because of a skipped period or missing state")
    latest: dict[str, int] = Field(description="Number of ids in each state in the last period")
    log_likelihood: float = Field(description="Natural logarithm, conditional on the first state of each sequence")
    markov_test: ChiSquare = Field(description="First order against second order")
    constancy_test: ChiSquare = Field(description="A constant matrix against one matrix per subperiod")

    def chain(self) -> MarkovChain:
        """Return the estimated chain.

        Returns
        -------
        MarkovChain
            One step is one `period`.

        Raises
        ------
        RegimesError
            With code ``unestimated_states``, if `unestimated` is not empty.
        """
        self._check_all_rows_estimated()
        return MarkovChain(self.matrix, self.states)


def estimate(
    observed: ObservedStates,
    *,
    states: Iterable[object] | None = None,
    impossible: StatePairs = (),
    absorbing: Iterable[object] = (),
    period: Period = "auto",
    level: float = 0.9,
) -> Estimate:
    """Estimate a transition matrix from the transitions of each id between consecutive periods.

    With n[i, j] transitions from i to j out of n[i] from i, the estimate is n[i, j] / n[i], and its interval consists
    of quantiles of Beta(n[i, j] + 1/2, n[i] - n[i, j] + 1/2).

    Parameters
    ----------
    observed : sequence, Series, (paths, length) array or DataFrame
        The states. A series may have a date index. A frame has a ``state`` column and optionally ``id`` and ``date``
        columns; with dates, its rows may be in any order. No transition is counted across a missing state or period.
    states : iterable, optional
        All state names, in order, possibly with some that never occur. By default those observed, in natural order.
    impossible : iterable of (origin, target) pairs
        Transitions whose probability is fixed at zero. Occurrences are excluded and reported.
    absorbing : iterable
        States that the chain never leaves.
    period : str
        The length of one step: "daily", "weekdays", "weekly", "fortnightly", "monthly", "quarterly", "half_yearly" or
        "yearly"; "observed" for one step per distinct date; or "auto" to infer it. Each period's last row is used.
    level : float
        The coverage probability of the intervals, between 0 and 1.

    Returns
    -------
    Estimate
        Probabilities per step, their intervals, and tests of the Markov property and of time homogeneity.

    Examples
    --------
    >>> estimate(["up", "up", "down", "up"], states=["up", "down"]).matrix
    [[0.5, 0.5], [1.0, 0.0]]
    """
    check_fraction("level", level)
    aligned = align_to_periods(parse_observations(observed, states), period)
    observations, state_count = aligned.observations, len(aligned.observations.states)
    allowed = build_allowed_mask(observations.states, impossible, absorbing)
    transition_codes = observations.encode_transitions()
    raw_counts = count_transitions(transition_codes[aligned.is_transition], state_count)
    counts = raw_counts * allowed
    if not counts.any():
        raise RegimesError(
            f"No id has an allowed transition between consecutive periods ({aligned.period}). Check `period`, "
            "`impossible`, `absorbing` and the state column.",
            "too_few_rows",
            reason="no_allowed_transitions",
            period=aligned.period,
        )
    is_counted = aligned.is_transition
    if not (raw_counts == counts).all():
        is_counted = is_counted & allowed.ravel().take(transition_codes, mode="clip")

    row_totals = counts.sum(axis=1, keepdims=True)
    is_deterministic = allowed.sum(axis=1) == 1
    is_unestimated = (row_totals[:, 0] == 0) & ~is_deterministic
    matrix, other_counts, tail_probability = counts / row_totals.clip(min=1), row_totals - counts, (1 - level) / 2
    lower = np.where(counts > 0, betaincinv(counts + 0.5, other_counts + 0.5, tail_probability), 0)
    upper = np.where(other_counts > 0, betaincinv(counts + 0.5, other_counts + 0.5, 1 - tail_probability), 1) * allowed
    matrix[is_deterministic] = lower[is_deterministic] = upper[is_deterministic] = allowed[is_deterministic]
    log_likelihood = float(xlogy(counts, matrix).sum())
    matrix[is_unestimated] = lower[is_unestimated] = upper[is_unestimated] = np.nan

    last_states = observations.state_indices[aligned.in_last_period & (observations.state_indices != MISSING)]
    transition_times = observations.time_indices[:-1][is_counted]
    return Estimate(
        **dict(summarize_counts(observations, raw_counts, allowed, is_unestimated, lower, upper, level)),
        matrix=to_nullable_list(matrix),
        period=aligned.period,
        gaps=aligned.gap_count,
        latest=dict(zip(observations.states, np.bincount(last_states, minlength=state_count).tolist(), strict=True)),
        log_likelihood=log_likelihood,
        markov_test=run_markov_test(transition_codes, is_counted, state_count),
        constancy_test=run_constancy_test(transition_codes[is_counted], transition_times, state_count),
    )


def count_transitions(transition_codes: Codes, state_count: int) -> Codes:
    """Return the (K, K) counts of the codes ``origin * K + target``."""
    return np.bincount(transition_codes, minlength=state_count * state_count).reshape(state_count, state_count)


def build_allowed_mask(states: Sequence[str], impossible: StatePairs, absorbing: Iterable[object]) -> BoolArray:
    """Return the (K, K) mask of the transitions that `impossible` and `absorbing` do not exclude."""
    allowed = np.ones((len(states), len(states)), dtype=bool)
    for origin, target in impossible:
        allowed[get_state_index(states, origin), get_state_index(states, target)] = False
    for state in [absorbing] if isinstance(absorbing, str) else absorbing:
        index = get_state_index(states, state)
        allowed[index] &= np.arange(len(states)) == index
    if len(empty_rows := np.flatnonzero(~allowed.any(axis=1))):
        state = states[empty_rows[0]]
        message = f"Every transition from {state!r} is declared impossible. At least one must be allowed."
        raise RegimesError(message, "invalid_states", reason="all_transitions_impossible", state=state)
    return allowed


def summarize_counts(
    observations: StateObservations,
    raw_counts: Codes,
    allowed: BoolArray,
    is_unestimated: BoolArray,
    lower: Matrix,
    upper: Matrix,
    level: float,
) -> BaseChainEstimate:
    """Build the shared fields of an estimate. `raw_counts` includes the transitions that are not `allowed`."""
    names = np.array(observations.states, dtype=object)
    is_visited = np.zeros(len(names) + 1, dtype=bool)  # `MISSING` indexes the extra entry.
    is_visited[observations.state_indices] = True
    notes = list(observations.notes)
    if unvisited := names[~is_visited[:-1]].tolist():
        notes.append(Note(f"States never observed: {', '.join(unvisited)}.", "unvisited_states", states=unvisited))
    if terminal_states := names[is_unestimated & is_visited[:-1]].tolist():
        text = (
            f"No transition from {', '.join(terminal_states)} was observed, so no row is estimated. "
            "Declare a state absorbing if it is never left."
        )
        notes.append(Note(text, "unestimated_states", states=terminal_states))
    if excluded := [(names[i], names[j], int(raw_counts[i, j])) for i, j in np.argwhere(raw_counts * ~allowed)[:12]]:
        listing = ", ".join(f"{origin} → {target} ({count:,})" for origin, target, count in excluded)
        text = f"Transitions declared impossible occur in the data and were excluded: {listing}."
        notes.append(Note(text, "impossible_transitions_excluded", transitions=excluded))
    return BaseChainEstimate(
        states=list(observations.states),
        counts=(raw_counts * allowed).tolist(),
        lower=to_nullable_list(lower),
        upper=to_nullable_list(upper),
        level=level,
        unvisited=unvisited,
        unestimated=names[is_unestimated].tolist(),
        ids=observations.id_count,
        moves=int(raw_counts[allowed].sum()),
        impossible_moves=int(raw_counts[~allowed].sum()),
        start=format_time(observations.times[0]),
        end=format_time(observations.times[-1]),
        notes=notes,
    )
