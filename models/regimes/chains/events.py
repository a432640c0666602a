"""Maximum likelihood estimation of a generator from timed events."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.special import gammaincinv

from regimes.arrays import Matrix
from regimes.chains.analysis import to_nullable_list, to_state_dict
from regimes.chains.choices import TimeUnit
from regimes.chains.continuous import ContinuousChain, build_generator
from regimes.chains.estimation import (
    BaseChainEstimate,
    StatePairs,
    build_allowed_mask,
    count_transitions,
    summarize_counts,
)
from regimes.chains.observations import (
    MISSING,
    BoolArray,
    Codes,
    ObservedStates,
    format_time,
    parse_observations,
    parse_times,
)
from regimes.errors import Note, RegimesError
from regimes.markov.limits import check_fraction

_HOURS_PER_UNIT: dict[TimeUnit, float] = {"years": 8766, "months": 730.5, "weeks": 168, "days": 24, "hours": 1}


class GeneratorEstimate(BaseChainEstimate):
    """A generator estimated from timed events. The row of a matrix is the origin state."""

    generator: list[list[float | None]] = Field(description="Transition rates per `unit`")
    exposure: dict[str, float] = Field(description="Total time observed in each state, in `unit`")
    unit: str = Field(description="The time unit")

    def chain(self) -> ContinuousChain:
        """Return the estimated chain.

        Returns
        -------
        ContinuousChain
            Its time unit is `unit`.

        Raises
        ------
        RegimesError
            With code ``unestimated_states``, if `unestimated` is not empty.
        """
        self._check_all_rows_estimated()
        return ContinuousChain(self.generator, self.states)


def estimate_generator(
    events: ObservedStates,
    *,
    states: Iterable[object] | None = None,
    impossible: StatePairs = (),
    absorbing: Iterable[object] = (),
    end: Any = None,
    unit: TimeUnit = "years",
    level: float = 0.9,
) -> GeneratorEstimate:
    """Estimate each transition rate as the number of transitions divided by the time spent in the origin state.

    Parameters
    ----------
    events : DataFrame or Series
        A frame with the columns ``date`` (dates or numbers), ``state`` (the state entered then) and optionally ``id``,
        or a series of states indexed by time. A final row that repeats the previous state, or has a missing state,
        ends the observation of that id.
    states : iterable, optional
        All state names, in order. By default those observed, in natural order.
    impossible : iterable of (origin, target) pairs
        Transitions whose rate is fixed at zero. Occurrences are excluded and reported.
    absorbing : iterable
        States that the chain never leaves.
    end : date, number or "last_row", optional
        The censoring time, until which each id stays in its last state. By default the latest event of any id. With
        "last_row", the observation of each id ends at its last row.
    unit : {"years", "months", "weeks", "days", "hours"}
        The time unit of the result. A year is 365.25 days. Ignored if the times are numbers.
    level : float
        The coverage probability of the intervals, between 0 and 1.

    Returns
    -------
    GeneratorEstimate
        Rates per `unit` with their intervals, and the exposure of each state.
    """
    check_fraction("level", level)
    if unit not in _HOURS_PER_UNIT:
        message = f"`unit` is {unit!r}. Use one of: {', '.join(_HOURS_PER_UNIT)}."
        raise RegimesError(message, "invalid_period", reason="invalid_unit", value=unit, choices=list(_HOURS_PER_UNIT))
    if not (isinstance(events, pd.DataFrame) and "date" in events) and not isinstance(events, pd.Series):
        message = "`events` has no times. Add a `date` column of dates or numbers."
        raise RegimesError(message, "invalid_panel", reason="missing_event_times")
    if isinstance(events, pd.Series):
        events = pd.DataFrame({"date": events.index, "state": events.array})
    observations = parse_observations(events, states)
    times, state_indices, same_id = observations.times, observations.state_indices, observations.same_id
    state_count, has_dates = len(observations.states), times.dtype.kind == "M"
    end_time = times[-1] if end is None or end == "last_row" else _parse_end_time(end, times[-1])
    time_to_end = (end_time - times) / np.timedelta64(1, "h") / _HOURS_PER_UNIT[unit] if has_dates else end_time - times
    remaining = time_to_end[observations.time_indices]

    has_state, state_changes = state_indices != MISSING, state_indices[:-1] != state_indices[1:]
    is_last_row = np.append(~same_id, True)
    ends_observation = np.append(False, same_id & ~state_changes) | (end == "last_row")
    durations = np.where(is_last_row, np.where(ends_observation, 0, remaining), remaining - np.roll(remaining, -1))
    exposure = np.bincount(state_indices[has_state], durations[has_state], minlength=state_count).astype(np.float64)
    if not exposure.any():
        message = "The total time in every state is zero. Events at two or more times are required."
        raise RegimesError(message, "too_few_rows", reason="zero_exposure")
    is_transition = same_id & state_changes & has_state[:-1] & has_state[1:]
    raw_counts = count_transitions(observations.encode_transitions()[is_transition], state_count)

    allowed = build_allowed_mask(observations.states, impossible, absorbing) & ~np.eye(state_count, dtype=bool)
    counts, is_unestimated = raw_counts * allowed, (exposure == 0) & allowed.any(axis=1)
    nonzero_exposure = np.where(exposure > 0, exposure, 1)[:, None]
    lower, upper = _compute_rate_intervals(counts, nonzero_exposure, allowed, level)
    generator = build_generator(counts / nonzero_exposure)
    generator[is_unestimated] = lower[is_unestimated] = upper[is_unestimated] = np.nan

    summary = summarize_counts(observations, raw_counts, allowed, is_unestimated, lower, upper, level)
    end_label = format_time(end_time)
    if censored_count := int(np.count_nonzero(is_last_row & has_state & (durations > 0))):
        text = f"Ids assumed to stay in their last state until {end_label}: {censored_count:,}."
        summary.notes.append(Note(text, "right_censored", id_count=censored_count, end=end_label))
    return GeneratorEstimate(
        **dict(summary) | {"end": end_label},
        generator=to_nullable_list(generator),
        exposure=to_state_dict(observations.states, exposure),
        unit=unit if has_dates else "units of the time column",
    )


def _compute_rate_intervals(counts: Codes, exposure: Matrix, allowed: BoolArray, level: float) -> tuple[Matrix, Matrix]:
    """Return the (K, K) Jeffreys bounds: quantiles of Gamma(counts + 1/2), divided by the (K, 1) `exposure`."""
    tail_probability = (1 - level) / 2
    # A diagonal entry is the negated exit rate, so its interval comes from the row's total count, with swapped bounds.
    counts = counts + np.diag(counts.sum(axis=1))
    can_be_nonzero = allowed | np.diag(allowed.any(axis=1))
    min_rates = np.where(counts > 0, gammaincinv(counts + 0.5, tail_probability), 0) / exposure
    max_rates = gammaincinv(counts + 0.5, 1 - tail_probability) * can_be_nonzero / exposure
    is_diagonal = np.eye(len(counts), dtype=bool)
    # `0 - x` avoids the negative zero that `-x` gives.
    return np.where(is_diagonal, 0 - max_rates, min_rates), np.where(is_diagonal, 0 - min_rates, max_rates)


def _parse_end_time(end: Any, last_event_time: Any) -> Any:
    end_time = parse_times(pd.Index([end]))[0]
    if end_time.dtype.kind != last_event_time.dtype.kind or end_time < last_event_time:
        raise RegimesError(
            f"`end` is {end}, but the last event is at {format_time(last_event_time)}. Use that time or a later one.",
            "out_of_range",
            reason="end_before_last_event",
            end=str(end),
            last_event=format_time(last_event_time),
        )
    return end_time
