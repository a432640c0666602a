"""Assignment of observations to periods, which determines the consecutive rows that form a one-step transition."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regimes.chains.choices import Period
from regimes.chains.observations import MISSING, BoolArray, Codes, StateObservations
from regimes.errors import Note, RegimesError, Remedy

DateArray = NDArray[np.datetime64]

_MAX_SAMPLED_PAIRS = 50_000
_MIN_NUMBERING_SCORE = 0.2


def _count_months_since_epoch(days: DateArray) -> Codes:
    return days.astype("datetime64[M]").astype(np.int64)


def _count_weeks_since_epoch(days: DateArray) -> Codes:
    return (days.astype(np.int64) + 3) // 7  # Weeks start on Monday, and 1970-01-01 was a Thursday.


# Ordered from the shortest period, which wins a tie.
_CALENDAR_NUMBERINGS: dict[str, Callable[[DateArray], Codes]] = {
    "daily": lambda days: days.astype(np.int64),
    "weekdays": lambda days: np.busday_count(np.datetime64("1970-01-01"), days),
    "weekly": _count_weeks_since_epoch,
    "fortnightly": lambda days: _count_weeks_since_epoch(days) // 2,
    "monthly": _count_months_since_epoch,
    "quarterly": lambda days: _count_months_since_epoch(days) // 3,
    "half_yearly": lambda days: _count_months_since_epoch(days) // 6,
    "yearly": lambda days: _count_months_since_epoch(days) // 12,
}


class _PeriodNumbering(NamedTuple):
    """A period number for each distinct time. `is_shifted` if the dates were moved earlier before numbering."""

    period: str
    numbers: Codes
    is_shifted: bool = False


@dataclass(frozen=True)
class AlignedObservations:
    """N observations, at most one for each id and period."""

    observations: StateObservations
    period: str
    is_transition: BoolArray
    """(N - 1,) whether each row and the next have the same id, non-missing states, and consecutive periods."""
    period_numbers: Codes
    """The period of each of `observations.times`. Consecutive periods differ by 1."""

    @property
    def in_last_period(self) -> BoolArray:
        """(N,) whether each row belongs to the last period."""
        first_time_index = np.searchsorted(self.period_numbers, self.period_numbers[-1])
        return np.asarray(self.observations.time_indices >= first_time_index)

    @property
    def gap_count(self) -> int:
        """The number of pairs of consecutive rows with the same id that are not transitions."""
        return int(np.count_nonzero(self.observations.same_id & ~self.is_transition))


def align_to_periods(observations: StateObservations, period: Period = "auto") -> AlignedObservations:
    """Keep the last row of each id in each period, and identify the transitions.

    With ``period="auto"``, select the period under which the most consecutive rows are exactly one step apart.
    """
    pair_indices = np.flatnonzero(observations.same_id)
    if len(pair_indices) == 0:
        message = "No id has two rows, so there is no transition to count. Check the id column."
        raise RegimesError(message, "too_few_rows", reason="no_consecutive_rows")
    if len(pair_indices) > _MAX_SAMPLED_PAIRS:
        pair_indices = np.random.default_rng(0).choice(pair_indices, _MAX_SAMPLED_PAIRS)
    times, time_indices = observations.times, observations.time_indices
    earlier, later = time_indices[pair_indices], time_indices[pair_indices + 1]

    def score_numbering(candidate: _PeriodNumbering) -> float:
        distances = candidate.numbers[later] - candidate.numbers[earlier]
        same_period_fraction = np.mean(distances == 0)
        if candidate.is_shifted and same_period_fraction > 0.02:
            return -np.inf
        return float(np.mean(distances == 1) - 3 * same_period_fraction)

    numbering = max(_list_candidate_numberings(times, period, times[later] - times[earlier]), key=score_numbering)
    if period == "auto" and score_numbering(numbering) < _MIN_NUMBERING_SCORE:
        raise RegimesError(
            "The dates are not evenly spaced, so `period` cannot be inferred. For timed events, estimate a generator.",
            "irregular_dates",
            [
                Remedy("period", "If a step is a calendar period, such as a month", "monthly"),
                Remedy("period", "If each distinct date is one step", "observed"),
            ],
        )
    distances = np.diff(numbering.numbers[time_indices])
    is_superseded = observations.same_id & (distances == 0)
    if is_superseded.any():
        is_retained, row_count = np.append(~is_superseded, True), int(is_superseded.sum())
        text = f"Rows ignored because the same id has a later row in the same period: {row_count:,}."
        observations = replace(
            observations,
            time_indices=time_indices[is_retained],
            state_indices=observations.state_indices[is_retained],
            same_id=observations.same_id[~is_superseded],
            notes=(*observations.notes, Note(text, "superseded_rows_ignored", row_count=row_count)),
        )
        distances = distances[~is_superseded]
    has_state = observations.state_indices != MISSING
    is_transition = observations.same_id & (distances == 1) & has_state[:-1] & has_state[1:]
    return AlignedObservations(observations, numbering.period, is_transition, numbering.numbers)


def _list_candidate_numberings(times: NDArray[Any], period: Period, spacings: NDArray[Any]) -> list[_PeriodNumbering]:
    """Return the numberings of `times` that `period` allows. `spacings` are time differences of consecutive rows."""
    has_dates = times.dtype.kind == "M"
    if period == "observed":
        return [_PeriodNumbering(period, np.arange(len(times)))]
    if period != "auto" and (period not in _CALENDAR_NUMBERINGS or not has_dates):
        choices = ["auto", "observed", *(_CALENDAR_NUMBERINGS if has_dates else ())]
        message = f"`period` is {period!r}. For these times, use one of: {', '.join(choices)}."
        raise RegimesError(message, "invalid_period", value=period, choices=choices)
    if not has_dates:
        step = spacings.min()
        return [_PeriodNumbering("step" if step == 1 else f"{step:g} units", _count_elapsed_steps(times, step))]
    if period == "auto" and (step := np.sort(spacings)[len(spacings) // 2]) < np.timedelta64(13, "h"):
        return [_PeriodNumbering(f"{step / np.timedelta64(1, 's'):g} seconds", _count_elapsed_steps(times, step))]
    days = times.astype("datetime64[D]")
    names = list(_CALENDAR_NUMBERINGS) if period == "auto" else [period]
    # A month end that falls on a weekend is often dated on the next business day, which is in the following month.
    shifts = (0, 4) if period in ("auto", "monthly", "quarterly", "half_yearly", "yearly") else (0,)
    return [
        _PeriodNumbering(name, _CALENDAR_NUMBERINGS[name](days - np.timedelta64(shift_days, "D")), shift_days > 0)
        for name in names
        for shift_days in shifts
        if shift_days == 0 or name not in ("daily", "weekdays")
    ]


def _count_elapsed_steps(times: NDArray[Any], step: Any) -> Codes:
    """Return (times - times[0]) / step, rounded to the nearest integer."""
    with np.errstate(over="ignore"):
        return np.asarray(np.floor(((times - times[0]) / step).clip(max=2.0**62) + 0.5), dtype=np.int64)
