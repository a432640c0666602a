"""The rule that a write needs confirmation if it changes more than a small share of a series' stored values."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regime_service.ingestion.changes import CONFIRM_REMEDY
from regime_service.ingestion.diff import compute_ratio_tolerance, infer_rounding_unit, is_same_value
from regime_service.store.datasets import EMPTY_POINTS, Points
from regime_service.store.series import PointsByColumn, drop_missing, get_series_columns, lookup_values
from regimes.arrays import Vector
from regimes.data.checks import is_mostly_positive
from regimes.data.spacing import infer_frequency
from regimes.errors import RegimesError

MAX_CHANGED_SHARE = 0.05
MAX_CHANGED_COUNT = 5  # never needs confirmation, however short the series
_MIN_DAILY_FREQUENCY = 100  # rows a year
# Smaller differences are not counted, as fractions of the mean absolute move. Daily data differs only by a vendor's
# noise, whereas weekly and monthly statistics are routinely revised years back.
_DAILY_TOLERANCE, _PERIODIC_TOLERANCE = 0.1, 1.0
_PERIODIC_LEVEL_TOLERANCE = 0.1  # in standard deviations: the revisions of a level accumulate


class Overwrite(NamedTuple):
    """A write that needs confirmation."""

    error: RegimesError
    changes_most_values: bool


def find_overwrite(
    series: str, stored: PointsByColumn, incoming: PointsByColumn, *, allows_rescaling: bool
) -> Overwrite | None:
    """Return an `Overwrite` if `incoming` changes too many of the stored values, highs or lows of `series`."""
    for column in get_series_columns(series)[:3]:
        old, new = (drop_missing(points.get(column, EMPTY_POINTS)) for points in (stored, incoming))
        shared = np.column_stack([new, lookup_values(old, new[:, 0])])
        new_values, old_values = shared[~np.isnan(shared[:, 2]), 1:].T
        limit = max(MAX_CHANGED_COUNT, MAX_CHANGED_SHARE * len(old))
        if np.count_nonzero(~is_same_value(old_values, new_values)) <= limit:
            continue
        rounding_unit = infer_rounding_unit(column, stored) + infer_rounding_unit(column, incoming)
        is_daily = infer_frequency(old[:, 0].astype(np.int64)) > _MIN_DAILY_FREQUENCY
        is_changed = _find_changed_levels(old, old_values, new_values, rounding_unit, is_daily=is_daily)
        if allows_rescaling and is_mostly_positive(lower_values := np.minimum(old_values, new_values)):
            is_positive = lower_values > 0
            is_changed[is_positive] = _find_changed_returns(
                old_values[is_positive], new_values[is_positive], rounding_unit, is_daily=is_daily
            )
        if (changed_count := int(is_changed.sum())) > limit:
            error = _make_overwrite_error(series, column, changed_count, len(old_values), len(old))
            return Overwrite(error, column == series and changed_count > len(old) / 2)
    return None


def _find_changed_levels(
    stored: Points, old: Vector, new: Vector, rounding_unit: float, *, is_daily: bool
) -> NDArray[np.bool_]:
    """Return where `new` differs from `old` by more than rounding or a routine revision."""
    mean_move = np.abs(np.diff(stored[:, 1])).mean()
    tolerance = (
        _DAILY_TOLERANCE * mean_move
        if is_daily
        else max(_PERIODIC_TOLERANCE * mean_move, _PERIODIC_LEVEL_TOLERANCE * stored[:, 1].std())
    )
    return np.asarray(np.abs(new - old) > tolerance + min(rounding_unit, mean_move))


def _find_changed_returns(old: Vector, new: Vector, rounding_unit: float, *, is_daily: bool) -> NDArray[np.bool_]:
    """Return the mask of the positive values in `new` that are not a rescaling of those in `old`."""
    mean_move, log_ratios = np.abs(np.diff(np.log(old))).mean(), np.log(new / old)
    rounding_error = compute_ratio_tolerance(old, new, rounding_unit)
    tolerance = np.minimum(rounding_error, 2 * mean_move)
    tolerance += (_DAILY_TOLERANCE if is_daily else _PERIODIC_TOLERANCE) * mean_move
    is_changed: NDArray[np.bool_] = np.abs(np.diff(log_ratios, prepend=log_ratios[0])) > tolerance
    # A dividend or a split rescales every earlier price. So between two unchanged prices, it explains only a change
    # that the rounding of the earlier one hides.
    is_unchanged = is_same_value(old, new)
    max_rescaling = np.minimum.accumulate(np.where(is_unchanged, rounding_error, np.inf))
    max_rescaling[np.flatnonzero(is_unchanged).max(initial=0) :] = np.inf
    return is_changed | (np.abs(log_ratios) > max_rescaling + tolerance)


def _make_overwrite_error(
    series: str, column: str, changed_count: int, shared_count: int, stored_count: int
) -> RegimesError:
    return RegimesError(
        f"These rows would change {changed_count:,} of the {stored_count:,} stored values of "
        f"`{' '.join(column.split())}` by more than a rescaling, so they may belong to another series.",
        "large_overwrite",
        [CONFIRM_REMEDY],
        series=series,
        changed_count=changed_count,
        shared_count=shared_count,
        stored_count=stored_count,
    )
