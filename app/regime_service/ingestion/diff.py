"""Differences between incoming and stored points, and detection of those that are only a rescaling.

After each dividend, a vendor rescales and rounds its adjusted history. Every price then differs, but no return does.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from regime_service.sources.providers.reconciliation import RETURN_TOLERANCE
from regime_service.store.datasets import EMPTY_POINTS, WITHDRAWN, Points
from regime_service.store.series import PointsByColumn, drop_missing, get_series_name, lookup_values
from regimes.arrays import Vector

MIN_SHARED_ROWS = 10  # needed to decide whether two series are the same
_MAX_DECIMALS = 8
_ROUNDING_SAMPLE_ROWS = 250
_NO_DAYS = np.empty(0)


@dataclass(frozen=True)
class ColumnDiff:
    """The points of one column that differ from the stored ones, and their day numbers by type of change."""

    points: Points
    is_append_only: bool  # every point is later than the column's last value
    material_days: Vector  # changed by more than a rescaling
    added_days: Vector  # had no value
    corrected_days: Vector  # had a different value
    removed_days: Vector  # had a value, and are withdrawn

    def classify_days(self) -> tuple[Vector, Vector, Vector]:
        """Return the days that gained a value, changed their value, and lost their value."""
        if not len(blank_days := self.points[np.isnan(self.points[:, 1]), 0]):
            return self.added_days, self.corrected_days, self.removed_days
        return (
            np.setdiff1d(self.added_days, blank_days),
            np.setdiff1d(self.corrected_days, blank_days),
            np.union1d(self.removed_days, np.intersect1d(self.corrected_days, blank_days)),
        )


type DatasetDiff = dict[str, ColumnDiff]


def diff_columns(stored: PointsByColumn, incoming: PointsByColumn, *, replace: bool) -> DatasetDiff:
    """Return the diff of each column of `incoming` that differs from `stored`.

    With `replace`, stored days that an incoming column lacks are withdrawn. Without it, NaN never overwrites a value.
    """
    diff = {}
    for column, new in incoming.items():
        old = stored.get(column, EMPTY_POINTS)
        if len(new) and (not len(old) or (not replace and new[0, 0] > old[-1, 0])):
            diff[column] = ColumnDiff(new, True, new[:, 0], new[:, 0], _NO_DAYS, _NO_DAYS)
            continue
        is_stored, old_values = np.isin(new[:, 0], old[:, 0]), lookup_values(old, new[:, 0])
        differs = ~is_stored | ~is_same_value(old_values, new[:, 1])
        if not replace:
            differs &= ~(is_stored & np.isnan(new[:, 1]))
        removed_days = old[~np.isin(old[:, 0], new[:, 0]), 0] if replace else _NO_DAYS
        points = np.concatenate([new[differs], np.column_stack([removed_days, np.full(len(removed_days), WITHDRAWN)])])
        if not len(points):
            continue
        was_missing = np.isnan(old_values)
        added_days, corrected_days = new[differs & was_missing, 0], new[differs & ~was_missing, 0]
        if replace and corrected_days.size > max(is_stored.sum() / 2, MIN_SHARED_ROWS):
            rounding_unit = infer_rounding_unit(column, stored) + infer_rounding_unit(column, incoming)
            differs = _exclude_rescaled_prices(old_values, new[:, 1], differs, rounding_unit)
        last_value_day = old[~np.isnan(old[:, 1]), 0].max(initial=-np.inf)
        diff[column] = ColumnDiff(
            points=points[np.argsort(points[:, 0])],
            is_append_only=not len(removed_days) and points[:, 0].min() > last_value_day,
            material_days=np.concatenate([new[differs, 0], removed_days]),
            added_days=added_days,
            corrected_days=corrected_days,
            removed_days=removed_days[~np.isnan(lookup_values(old, removed_days))],
        )
    return diff


def is_same_value(old: Vector, new: Vector) -> NDArray[np.bool_]:
    """Compare elementwise, with a tolerance for parsers that round the same decimal text differently."""
    return np.isclose(old, new, rtol=1e-13, atol=0, equal_nan=True)


def compute_ratio_tolerance(old: Vector, new: Vector, rounding_unit: float) -> Vector:
    """Return the relative change in `new / old` between rows that rounding can explain, for positive prices."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return RETURN_TOLERANCE + rounding_unit / np.minimum(old, new)


def infer_rounding_unit(column: str, points: PointsByColumn) -> float:
    """Return the power of ten to which the latest values of `column` were rounded, or 0 if they were not."""
    if (series := get_series_name(column, points)) != column and series in points:
        # A high or low may have been multiplied by adjusted close / close, which combines three rounding errors.
        return 3 * infer_rounding_unit(series, points)
    values = drop_missing(points[column])[-_ROUNDING_SAMPLE_ROWS:, 1]
    for decimals in range(_MAX_DECIMALS):
        if (values.round(decimals) == values).sum() > 0.9 * len(values):
            return 10.0**-decimals
    return 0.0


def _exclude_rescaled_prices(
    old: Vector, new: Vector, differs: NDArray[np.bool_], rounding_unit: float
) -> NDArray[np.bool_]:
    """Return the mask `differs`, cleared for the prices whose return is unchanged."""
    is_positive = (old > 0) & (new > 0)
    if is_positive.sum() < MIN_SHARED_ROWS:
        return differs
    ratios = new[is_positive] / old[is_positive]
    tolerance = compute_ratio_tolerance(old[is_positive], new[is_positive], rounding_unit)
    return_differs = np.abs(ratios[1:] / ratios[:-1] - 1) > np.maximum(tolerance[1:], tolerance[:-1])
    is_material = differs.copy()
    is_material[is_positive] = np.append(False, return_differs)
    return is_material
