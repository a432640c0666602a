"""Merging one uploaded series into the stored one, with checks for a different series and for dropped rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regime_service.ingestion.changes import CONFIRM_REMEDY
from regime_service.ingestion.diff import MIN_SHARED_ROWS, compute_ratio_tolerance, infer_rounding_unit, is_same_value
from regime_service.ingestion.overwrites import Overwrite
from regime_service.notes import wrap_error
from regime_service.store.datasets import EMPTY_POINTS, Points
from regime_service.store.series import PointsByColumn, drop_missing, get_series_columns, lookup_values, merge_points
from regimes.arrays import Vector
from regimes.data.times import to_time
from regimes.errors import Note, RegimesError, Remedy

# As a fraction of the mean absolute change. Two vendors' changes for one market are usually this close, and those of
# two markets rarely are.
_CHANGE_TOLERANCE = 0.25
_SCALE_SAMPLE_ROWS = 21


@dataclass(frozen=True)
class SeriesMerge:
    """The points of a series after an upload. If `error` is set, they are stored only with `confirm`."""

    points: dict[str, Points]
    error: RegimesError | None = None
    is_different_series: bool = False
    notes: Sequence[Note] = ()


def merge_series(
    series: str,
    stored: PointsByColumn,
    incoming: PointsByColumn,
    overwrite: Overwrite | None,
    *,
    is_price: bool,
    file_overlaps: bool,
) -> SeriesMerge:
    """Merge the `incoming` values, highs and lows of `series` into the `stored` ones.

    `file_overlaps` is whether the file as a whole overlaps the dataset, which it can do where this series does not.
    """
    points = {column: incoming.get(column, EMPTY_POINTS) for column in get_series_columns(series)[:3]}
    old, new = drop_missing(stored[series]), drop_missing(incoming[series])
    if not len(old):
        return SeriesMerge({column: merge_points(stored[column], rows) for column, rows in points.items()})
    shared_days, old_rows, new_rows = np.intersect1d(old[:, 0], new[:, 0], assume_unique=True, return_indices=True)
    shared_count, old_values, new_values = len(shared_days), old[old_rows, 1], new[new_rows, 1]
    rounding_unit = infer_rounding_unit(series, stored) + infer_rounding_unit(series, incoming)
    is_comparable = shared_count >= MIN_SHARED_ROWS
    if (overwrite and overwrite.changes_most_values) or (
        is_comparable and not _have_similar_changes(old_values, new_values, rounding_unit, is_price=is_price)
    ):
        error = _make_different_series_error(series, shared_count, len(old))
        return SeriesMerge(points, error, is_different_series=True)

    start_day = new[0, 0] if len(new) else incoming[series][:, 0].min(initial=np.inf)
    is_earlier, is_shared = old[:, 0] < start_day, np.isin(old[:, 0], shared_days)
    dropped_days, retains_earlier_rows = old[~is_earlier & ~is_shared, 0], bool(is_earlier.any())
    # With no shared day, stored rows within the file's date range show that the two use different dates.
    is_continuation = (
        is_same_value(old_values, new_values).any() if shared_count else not (len(new) and len(dropped_days))
    )
    if retains_earlier_rows and not (is_comparable or (file_overlaps and is_continuation)):
        dropped_days, retains_earlier_rows = old[~is_shared, 0], False

    # Retained points are converted to the file's scale. Otherwise the join would produce a spurious return.
    initial_scale, ratios = 1.0, np.ones(shared_count)
    if is_price and shared_count:
        if min(old_values.min(), new_values.min()) > 0:
            ratios = np.where(is_same_value(old_values, new_values), 1.0, new_values / old_values)
        tolerance = compute_ratio_tolerance(np.abs(old_values), np.abs(new_values), rounding_unit)
        initial_scale = _estimate_initial_scale(ratios, tolerance)
    daily_scales = np.column_stack([shared_days, _apply_median_filter(ratios)])
    for column, rows in points.items():
        days, values = stored[column][~np.isin(stored[column][:, 0], dropped_days)].T
        scales = np.where(days < start_day, initial_scale, np.nan_to_num(lookup_values(daily_scales, days), nan=1.0))
        points[column] = _merge_preferring_values(np.column_stack([days, values * scales]), rows)

    drops_all_rows = len(dropped_days) == len(old) and len(new) > 0
    notes = [_make_retained_rows_note(start_day, initial_scale)] if retains_earlier_rows and len(new) else []
    merge_error = overwrite.error if overwrite else None
    if len(dropped_days):  # `confirm` accepts both causes, so the error states both.
        dropped_rows_error = _make_dropped_rows_error(series, dropped_days, len(old))
        merge_error = wrap_error(dropped_rows_error, f"{merge_error.cause} " if merge_error else "")
    return SeriesMerge(
        points,
        merge_error,
        drops_all_rows and not _is_redated_series(old, new, rounding_unit, is_price=is_price),
        notes,
    )


def _merge_preferring_values(old: Points, new: Points) -> Points:
    """Like `merge_points`, but NaN in `new` does not overwrite a value in `old`."""
    return merge_points(old, merge_points(merge_points(new, drop_missing(old)), drop_missing(new)))


def _is_redated_series(old: Points, new: Points, rounding_unit: float, *, is_price: bool) -> bool:
    """Return whether `new` is `old` dated less than one bar later, such as at month ends instead of month starts."""
    next_new_rows = np.searchsorted(new[:, 0], old[:, 0])
    _, old_rows = np.unique(next_new_rows, return_index=True)
    old_rows = old_rows[next_new_rows[old_rows] < len(new)]
    return len(old_rows) >= MIN_SHARED_ROWS and _have_similar_changes(
        old[old_rows, 1], new[next_new_rows[old_rows], 1], rounding_unit, is_price=is_price
    )


def _have_similar_changes(old: Vector, new: Vector, rounding_unit: float, *, is_price: bool) -> bool:
    """Return whether at least half of the row-to-row changes agree. For prices, these are log returns."""
    rounding_error: Vector | float = 2 * rounding_unit
    if is_price and (is_positive := (old > 0) & (new > 0)).sum() >= MIN_SHARED_ROWS:
        rounding_error = compute_ratio_tolerance(old[is_positive], new[is_positive], rounding_unit)[1:]
        old, new = np.log(old[is_positive]), np.log(new[is_positive])
    old_changes, new_changes = np.diff(old), np.diff(new)
    mean_change = np.abs(old_changes).mean()
    # The rounding error is capped, or any two integer-valued series would agree.
    tolerance = np.minimum(rounding_error, mean_change) + _CHANGE_TOLERANCE * mean_change
    return bool(np.mean(np.abs(new_changes - old_changes) <= tolerance) >= 0.5)


def _estimate_initial_scale(ratios: Vector, tolerance: Vector) -> float:
    """Return the ratio of new to old prices on the first rows, excluding rows after a dividend that changes it."""
    first_ratio, ratios = np.median(ratios[:3]), ratios[:_SCALE_SAMPLE_ROWS]
    consistent_ratios = ratios[np.abs(ratios / first_ratio - 1) <= tolerance[: len(ratios)]]
    return float(np.median(consistent_ratios) if len(consistent_ratios) else ratios[0])


def _apply_median_filter(ratios: Vector) -> Vector:
    """Return the 3-point moving median of `ratios`, so that one corrected close is not treated as a rescaling."""
    if len(ratios) < 3:
        return np.ones(len(ratios))
    medians: Vector = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(ratios, 1, "reflect"), 3), axis=1)
    return medians


def _make_retained_rows_note(start_day: float, scale: float) -> Note:
    start = to_time(int(start_day))
    rescaling = "" if scale == 1 else ", rescaled to match the file"
    text = f"Kept the stored rows from before {start}{rescaling}."
    return Note(text, "earlier_rows_retained", before=start, is_rescaled=scale != 1)


def _make_different_series_error(series: str, shared_count: int, stored_count: int) -> RegimesError:
    return RegimesError(
        f"`{series}` in this file is a different series: its values differ from those stored for the same "
        f"{shared_count:,} days. It would replace all {stored_count:,} stored rows and require new fits.",
        "different_series",
        [CONFIRM_REMEDY],
        series=series,
        shared_count=shared_count,
        stored_count=stored_count,
    )


def _make_dropped_rows_error(series: str, dropped_days: Vector, stored_count: int) -> RegimesError:
    dropped_count, first_date, last_date = len(dropped_days), to_time(dropped_days[0]), to_time(dropped_days[-1])
    date_range = f"on {first_date}" if dropped_count == 1 else f"from {first_date} to {last_date}"
    remedies = [CONFIRM_REMEDY]
    if dropped_count > stored_count / 2:
        remedies.append(Remedy("replace", "To keep only what the file has"))
    return RegimesError(
        f"This file would drop {dropped_count:,} of the {stored_count:,} stored rows of `{series}`, {date_range}.",
        "shrinking_dataset",
        remedies,
        series=series,
        dropped_count=dropped_count,
        stored_count=stored_count,
        first_date=first_date,
        last_date=last_date,
    )
