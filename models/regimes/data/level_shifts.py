"""The treatment of unresolved level shifts by whatever compounds returns, such as a backtest.

Excluding a real crash, or including a split, changes such a result for good. A shift that may be a split is
therefore refused until it is resolved. A rise that is too small for a reverse split is included and reported.
"""

from collections.abc import Sequence
from datetime import date

import numpy as np

from regimes.arrays import IntArray, Vector
from regimes.data.times import to_time_number
from regimes.errors import Note, RegimesError
from regimes.results.anomalies import Anomaly

_MAX_LISTED_SHIFTS = 20


def restore_real_shifts(times: IntArray, closes: Vector, anomalies: Sequence[Anomaly]) -> None:
    """Put the level shifts among `anomalies` that cannot be splits back into the adjusted `closes`, in place."""
    for anomaly in anomalies:
        if anomaly.level_shift and not anomaly.may_be_split:
            bar = int(np.searchsorted(times, day := to_time_number(anomaly.through)))
            if bar < len(times) and times[bar] == day and len(earlier := closes[:bar][~np.isnan(closes[:bar])]):
                closes[bar] = earlier[-1]
            closes[:bar] /= anomaly.level_shift


def select_level_shifts(anomalies: Sequence[Anomaly], first_date: date, last_date: date) -> list[Anomaly]:
    """Return the level shifts that lie between the closes of `first_date` and `last_date`."""
    return [anomaly for anomaly in anomalies if anomaly.level_shift and first_date < anomaly.through <= last_date]


def reject_possible_splits(shifts: Sequence[Anomaly]) -> None:
    """Raise `RegimesError` if one of `shifts` may be a split."""
    if splits := [shift for shift in shifts if shift.may_be_split]:
        note = _describe_shifts(splits, "The result depends on whether these jumps were real or splits")
        raise RegimesError(note.cause, "suspect_data", (), reason=note.code, **note.fields)


def build_shift_notes(shifts: Sequence[Anomaly], treatment: str = "are counted as real moves") -> list[Note]:
    """Return a note that lists `shifts` with their `treatment`, if there are any."""
    return [_describe_shifts(shifts, f"These jumps are unresolved, and {treatment}")] if shifts else []


def _describe_shifts(shifts: Sequence[Anomaly], introduction: str) -> Note:
    listed = shifts[:_MAX_LISTED_SHIFTS]
    returns = [(shift.level_shift or 1.0) - 1 for shift in listed]
    listing = ", ".join(
        f"`{shift.series}` on {shift.through} ({move:+.0%})" for shift, move in zip(listed, returns, strict=True)
    )
    remainder = f" and {len(shifts) - len(listed):,} more" if len(shifts) > len(listed) else ""
    return Note(
        f"{introduction}: {listing}{remainder}. Confirm each as real, or declare its split.",
        "unresolved_jumps",
        count=len(shifts),
        series=[shift.series for shift in listed],
        dates=[shift.through for shift in listed],
        returns=returns,
    )
