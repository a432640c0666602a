"""Keeping a user's decision on a value in force until that value changes by more than a rescaling.

A series' verdict column has its confirmations and splits. Its `excluded` column has each decided value that is not
among its values: one that was settled as missing, or a confirmed one whose row was dropped. That is how the value is
recognized when a source sends it again.
"""

from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

import numpy as np

from regime_service.ingestion.diff import ColumnDiff, DatasetDiff, diff_columns, infer_rounding_unit
from regime_service.sources.providers.reconciliation import RETURN_TOLERANCE
from regime_service.store.datasets import EMPTY_POINTS, Points
from regime_service.store.series import (
    CONFIRMED_VERDICT,
    PointsByColumn,
    drop_missing,
    get_series_columns,
    lookup_values,
    merge_points,
)
from regimes.data.times import to_time, to_time_number
from regimes.errors import Note

_NEIGHBOR_COUNT = 3  # on each side of a day; with three, one corrected value is not mistaken for a rescaling
_VALUE_TOLERANCE = 1e-3  # relative; a smaller difference is a vendor's noise rather than a correction


class VerdictUpdate(NamedTuple):
    """All verdicts of a series after a write, and the diff of its decision columns."""

    points: Points
    diff: DatasetDiff


class _ScaleComparison:
    """The local scale of the `new` values of `series` relative to the `old` ones."""

    def __init__(self, series: str, old: Points, new: Points) -> None:
        new = drop_missing(new)
        old_values = lookup_values(old, new[:, 0])
        is_comparable = old_values * new[:, 1] > 0
        self._days, self._old, self._new = new[is_comparable, 0], old_values[is_comparable], new[is_comparable, 1]
        self._rounding_unit = sum(infer_rounding_unit(series, {series: points}) for points in (old, new))

    def get_scales(self, day: float) -> list[tuple[float, float]]:
        """Return the scale and its relative rounding error before and after `day`, where the rows agree on one."""
        start, stop = np.searchsorted(self._days, day), np.searchsorted(self._days, day, side="right")
        scales = []
        for rows in (slice(max(start - _NEIGHBOR_COUNT, 0), start), slice(stop, stop + _NEIGHBOR_COUNT)):
            if len(ratios := self._new[rows] / self._old[rows]) > 1:
                scale = float(np.median(ratios))
                error = self._rounding_unit / np.abs([self._old[rows], self._new[rows]]).min()
                if np.count_nonzero(np.abs(ratios / scale - 1) <= RETURN_TOLERANCE + error) > 1:
                    scales.append((scale, error))
        return scales

    def is_unchanged(self, day: float, old_value: float, new_value: float) -> bool:
        """Return whether `new_value` is `old_value`, as it was or rescaled like the rows on either side of `day`."""
        return abs(new_value - old_value) <= _VALUE_TOLERANCE * abs(old_value) or any(
            abs(new_value - scale * old_value)
            <= (_VALUE_TOLERANCE + error) * abs(new_value) + self._rounding_unit * max(scale, 1)
            for scale, error in self.get_scales(day)
            if scale != 1
        )


def exclude_settled_values(
    series: str, stored: PointsByColumn, incoming: PointsByColumn
) -> tuple[dict[str, Points], list[Note]]:
    """Return the columns of `incoming` that change when each bar that was settled as missing is left as stored."""
    columns, new = get_series_columns(series), incoming.get(series, EMPTY_POINTS)
    if not len(excluded := stored.get(columns.excluded, EMPTY_POINTS)) or not len(new):
        return {}, []
    excluded = excluded[(excluded[:, 0] >= new[0, 0]) & ~np.isin(excluded[:, 0], stored[columns.verdicts][:, 0])]
    comparison, days, notes = _ScaleComparison(series, stored[series], new), [], []
    for (day, old_value), value in zip(excluded.tolist(), lookup_values(new, excluded[:, 0]).tolist(), strict=True):
        if np.isnan(value):
            days.append(day)
        elif comparison.is_unchanged(day, old_value, value):
            days.append(day)
            text = f"`{series}` is {value:g} on {to_time(day)}, which was settled as missing, so it remains excluded."
            notes.append(Note(text, "settled_as_missing", series=series, date=to_time(day), value=value))
    return {
        column: merge_points(
            incoming[column][~np.isin(incoming[column][:, 0], days)],
            stored[column][np.isin(stored[column][:, 0], days)],
        )
        for column in columns[:3]
        if column in incoming
    }, notes


def update_verdicts(
    series: str,
    stored: PointsByColumn,
    value_diff: ColumnDiff | None,
    new_verdicts: Mapping[date, float],
    missing_values: Mapping[date, float] | None = None,
) -> VerdictUpdate:
    """Drop the stored decisions on values that `value_diff` changes, and add `new_verdicts` and `missing_values`.

    A split is never dropped, since it applies only while the prices show it.
    """
    columns = get_series_columns(series)
    old = {column: stored.get(column, EMPTY_POINTS) for column in (columns.verdicts, columns.excluded)}
    if not (new_verdicts or missing_values or (value_diff and any(map(len, old.values())))):
        return VerdictUpdate(old[columns.verdicts], {})
    verdicts, excluded = (dict[float, float](points.tolist()) for points in old.values())
    if value_diff:
        _expire_decisions(series, stored.get(series, EMPTY_POINTS), value_diff, verdicts, excluded)
    verdicts |= {to_time_number(day): verdict for day, verdict in new_verdicts.items()}
    for day, value in (missing_values or {}).items():
        excluded[to_time_number(day)] = value
        verdicts.pop(to_time_number(day), None)
    new = {
        column: np.array(sorted(values.items()), np.float64).reshape(-1, 2)
        for column, values in zip(old, (verdicts, excluded), strict=True)
    }
    return VerdictUpdate(new[columns.verdicts], diff_columns(old, new, replace=True))


def _expire_decisions(
    series: str, old: Points, value_diff: ColumnDiff, verdicts: dict[float, float], excluded: dict[float, float]
) -> None:
    """Update `verdicts` and `excluded`, which are by day number, in place."""
    new = merge_points(old, value_diff.points)
    comparison = _ScaleComparison(series, old, new)
    confirmed_days = {day for day, verdict in verdicts.items() if verdict == CONFIRMED_VERDICT}
    days = np.array(sorted({*confirmed_days, *excluded}))
    for day, old_value, new_value in zip(days, lookup_values(old, days), lookup_values(new, days), strict=True):
        decided_value = excluded.pop(day, old_value)
        if np.isnan(new_value) and not np.isnan(decided_value):
            scales = comparison.get_scales(day)
            excluded[day] = decided_value * (scales[0][0] if scales else 1)
        elif day in confirmed_days and not comparison.is_unchanged(day, decided_value, new_value):
            del verdicts[day]
