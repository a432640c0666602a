"""Conversion of timestamped rows to a dataset's intraday axis, on which each row has the instant of its end."""

from datetime import datetime

import numpy as np

from regime_service.schemas.datasets import IntradayLayout
from regime_service.sources.files.options import ReadOptions
from regime_service.sources.table import SourceTable
from regime_service.sources.timestamped_rows import TimestampedRows
from regimes.arrays import IntArray
from regimes.constants import SECONDS_PER_DAY
from regimes.data.clock import parse_bar
from regimes.data.intraday import infer_row_seconds
from regimes.data.times import MIN_INSTANT, to_time, to_time_index
from regimes.errors import Note, RegimesError, Remedy

_MIN_ROWS_TO_JUDGE_SPACING = 20
_MAX_UTC_OFFSET_SECONDS = 14 * 3600
_BAR_REMEDY = Remedy("bar", "To state the length of a row", "LENGTH")


def convert_rows(
    rows: TimestampedRows, stored: IntradayLayout | None, options: ReadOptions, now: datetime
) -> tuple[SourceTable, IntradayLayout]:
    """Return the finished `rows`, indexed by their ends, and the layout that continues `stored`.

    Rows whose zone is unknown keep their times as written, until a model's `timezone` states it.
    """
    offsets, timezone = rows.timestamps.utc_offsets, options.timezone or (stored.timezone if stored else None)
    is_naive = stored.utc_offset is None if stored else offsets is None and not (timezone or options.bar)
    times = rows.timestamps.written if is_naive else rows.convert_times(timezone)
    rows.reject_first(times < MIN_INSTANT, "timestamp_out_of_range", "is before March 1970.")
    frame = rows.merge_by_time(times, options.repeats)
    stamps, dated = frame.index.to_numpy(), options.dated or (stored.dated if stored else "start")
    row_seconds = stored.row_seconds if stored else _infer_row_length(stamps, options)
    ends, latest = stamps + (dated != "end") * row_seconds, now.timestamp() + is_naive * _MAX_UTC_OFFSET_SECONDS
    if ends[-1] - row_seconds > latest:
        message = f"{to_time(stamps[-1])} is in the future: it is now {now:%Y-%m-%d %H:%M:%S} UTC. Nothing was stored."
        raise RegimesError(message, "future_date", date=to_time(stamps[-1]), today=now.date())
    is_finished, intervals = ends <= latest, np.diff(stamps)
    if len(intervals) > 1 and intervals[-1] < row_seconds <= intervals[:-1].min():  # a live quote after the running row
        is_finished[-2:] = False
    if stored:
        _check_row_length(ends[is_finished], stored)
    notes = []
    if not is_finished.all():
        start, end = (to_time(ends[is_finished.argmin()] - seconds) for seconds in (row_seconds, 0))
        message = f"The row from {start} is unfinished until {end}, and was not stored."
        if not is_finished.any():
            remedy = Remedy("dated", "If a timestamp marks the end of its row", "end")
            raise RegimesError(message, "future_date", [remedy], reason="unfinished_bar", date=start, closes_at=end)
        notes.append(Note(message, "unfinished_bar", date=start, closes_at=end))
    last_offset = None if is_naive else int((rows.timestamps.written - times)[times.argmax()])
    layout = stored or IntradayLayout(row_seconds=row_seconds, dated=dated, utc_offset=last_offset)
    frame = frame[is_finished].set_axis(to_time_index(ends[is_finished]))
    layout = layout.model_copy(update={"timezone": None if is_naive else layout.timezone or timezone})
    return SourceTable(frame, tuple(notes), dated="end"), layout


def _infer_row_length(stamps: IntArray, options: ReadOptions) -> int:
    bar_seconds = parse_bar(options.bar) if options.bar else SECONDS_PER_DAY
    if len(stamps) >= _MIN_ROWS_TO_JUDGE_SPACING or not options.bar:
        intervals, counts = np.unique(np.diff(stamps), return_counts=True)
        row_seconds = int(intervals[counts.argmax()]) if len(counts) else SECONDS_PER_DAY
    else:
        row_seconds = infer_row_seconds(stamps, bar_seconds)
    if row_seconds >= SECONDS_PER_DAY:
        message = "The rows are too few to show their length."
        raise RegimesError(message, "spacing_mismatch", [_BAR_REMEDY], reason="unknown_row_length")
    return row_seconds


def _check_row_length(ends: IntArray, stored: IntradayLayout) -> None:
    """Raise if rows are longer than the stored ones, which would look ahead, or if they overlap."""
    intervals = np.diff(ends)
    if len(ends) and stored.last_end and (pause := ends[0] - int(stored.last_end.timestamp())) > 0:
        intervals = np.append(pause, intervals)
    is_finer = len(intervals) and np.mean(intervals < stored.row_seconds) > 0.4
    if is_finer or (len(intervals) >= _MIN_ROWS_TO_JUDGE_SPACING and intervals.min() > stored.row_seconds):
        raise RegimesError(
            f"The stored rows last {stored.row_seconds / 60:g} minutes, but these are {intervals.min() / 60:g} minutes "
            "apart. Store them as a separate dataset.",
            "spacing_mismatch",
            reason="row_length_mismatch",
            row_seconds=int(intervals.min()),
            stored_row_seconds=stored.row_seconds,
        )
