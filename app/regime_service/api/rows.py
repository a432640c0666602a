"""Conversion of the rows of a JSON body to a `SourceTable`."""

import math
import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd

from regime_service import limits
from regime_service.schemas import Row
from regime_service.sources.files.options import MAX_COLUMNS, truncate_text
from regime_service.sources.table import SourceTable
from regime_service.sources.timestamped_rows import TimestampedRows
from regime_service.spec import ModelSpec
from regimes.data.timestamps import Timestamps
from regimes.errors import Note, RegimesError, Remedy

_BAR_REMEDY = Remedy("bar", "To store intraday rows", "LENGTH")
_AUXILIARY_FIELDS = ("open", "high", "low", "volume")


def convert_rows_to_table(rows: Sequence[Row]) -> SourceTable:
    """Merge `rows` by date into a sorted table. Rows for the same date must not conflict.

    A cell that is not a finite number is skipped, unless it is a value of the only series.
    """
    values_by_date, notes_by_column = _merge_rows(rows)
    days = sorted(values_by_date)
    columns = list(dict.fromkeys(column for values in values_by_date.values() for column in values))
    _validate_shape(len(days), len(columns))
    series_names = [name for name in columns if name.casefold().rpartition(" ")[2] not in _AUXILIARY_FIELDS]
    values = np.array([[values_by_date[day].get(column) for column in columns] for day in days], dtype=np.float64)
    if notes_by_column and (np.isnan(values).all() or (len(series_names) == 1 and series_names[0] in notes_by_column)):
        note = next(notes_by_column[name] for name in (*series_names, *columns) if name in notes_by_column)
        message = f"{note.cause} Send the number, or null for a day that has none."
        raise RegimesError(message, "invalid_request", (), reason="not_a_number", **note.fields)
    notes = tuple(Note(f"{note} It was skipped.", note.code, (), **note.fields) for note in notes_by_column.values())
    index = pd.DatetimeIndex(np.array(days, dtype="datetime64[s]"), name="date")
    return SourceTable(
        pd.DataFrame(values, index=index, columns=columns), notes, incomplete_columns=frozenset(notes_by_column)
    )


def convert_timestamped_rows(rows: Sequence[Row]) -> SourceTable:
    """Return `rows`, whose dates are timestamps, as the `timestamped` rows of a table that has no daily bars."""
    times = [_parse_timestamp(row.date) for row in rows]
    cells = [row.model_extra or {} for row in rows]
    columns = list(dict.fromkeys(column for values in cells for column in values))
    _validate_shape(len(rows), len(columns))
    values = np.array([[_to_number(row.get(column)) for column in columns] for row in cells], np.float64)
    unreadable = {name: cell for row in cells for name, cell in row.items() if _to_number(cell) is not cell}
    notes = []
    for column, cell in unreadable.items():
        text = truncate_text(str(cell))
        message = f"The cell {text!r} (column {column!r}) is not a finite number."
        if column.casefold() == "close" or len(columns) == 1:
            raise RegimesError(message, "invalid_request", reason="not_a_number", value=text, column=column)
        notes.append(Note(f"{message} It was skipped.", "unreadable_cell", value=text, column=column))
    written = np.array([time.replace(tzinfo=None) for time in times], "datetime64[s]").astype(np.int64)
    is_naive = np.array([time.tzinfo is None for time in times])
    offsets = np.array([(time.utcoffset() or timedelta()).total_seconds() for time in times], np.int64)
    timestamps, frame = Timestamps(written, None if is_naive.all() else offsets), pd.DataFrame(values, columns=columns)
    timestamped = TimestampedRows(frame, timestamps, np.arange(1, len(rows) + 1), np.zeros(len(rows), np.int64))
    timestamped.reject_first(is_naive & ~is_naive.all(), "naive_timestamps", "has no UTC offset, unlike other rows.")
    return SourceTable(frame, tuple(notes), incomplete_columns=frozenset(unreadable), timestamped=timestamped)


def convert_scored_rows(rows: Sequence[Row], spec: ModelSpec) -> pd.DataFrame:
    """Return `rows` by date or, for an intraday `spec`, by the instant at which each starts."""
    if not (spec.is_intraday and (timestamped := convert_timestamped_rows(rows).timestamped)):
        return convert_rows_to_table(rows).frame
    frame = timestamped.merge_by_time(timestamped.convert_times(spec.timezone), None)
    return frame.set_axis(pd.to_datetime(frame.index, unit="s", utc=True))


def _to_number(cell: object) -> float | None:
    return cell if isinstance(cell, float) and math.isfinite(cell) else None


def _parse_timestamp(text: str) -> datetime:
    _parse_date(text[:10])
    try:
        return datetime.fromisoformat(text)
    except ValueError as error:
        raise RegimesError(f"{text} is not a timestamp: {error}.", reason="invalid_date", text=text) from error


def _merge_rows(rows: Sequence[Row]) -> tuple[dict[date, dict[str, float | None]], dict[str, Note]]:
    """Return the values by date and column, and a note on the first unreadable cell of each column."""
    notes_by_column: dict[str, Note] = {}
    values_by_date: dict[date, dict[str, float | None]] = {}
    for row in rows:
        merged = values_by_date.setdefault(day := _parse_date(row.date), {})
        for column, cell in (row.model_extra or {}).items():
            value = cell if isinstance(cell, float) and math.isfinite(cell) else None
            if value is not cell and column not in notes_by_column:
                text = truncate_text(str(cell))
                message = f"The cell {text!r} ({day}, column {column!r}) is not a finite number."
                notes_by_column[column] = Note(message, "unreadable_cell", value=text, date=day, column=column)
            if (first := merged.setdefault(column, value)) != value:
                message = f"{row.date} occurs twice, with `{column}` {first} and {value}. Send only one."
                raise RegimesError(message, reason="duplicate_date", date=day, column=column, values=[first, value])
    return values_by_date, notes_by_column


def _validate_shape(date_count: int, column_count: int) -> None:
    if not column_count:
        message = 'The rows have dates but no values. An example row is {"date": "2019-01-02", "close": 2510.03}.'
        raise RegimesError(message, reason="no_values")
    if column_count > MAX_COLUMNS:
        message = f"The rows have {column_count:,} columns, and the limit is {MAX_COLUMNS:,}."
        raise RegimesError(message, "too_large", reason="too_many_columns", count=column_count, limit=MAX_COLUMNS)
    if (cell_count := date_count * column_count) > (limit := limits.MAX_JSON_CELLS):
        message = f"{date_count:,} dates by {column_count:,} columns exceeds the limit of {limit:,} cells."
        raise RegimesError(message, "too_large", reason="too_many_cells", count=cell_count, limit=limit)


def _parse_date(text: str) -> date:
    if re.match(r".{11}(?!00:00(?!:(?!00)))", text):
        message = f"{text} has a time of day, but these rows are daily bars. Write the date alone."
        raise RegimesError(message, "invalid_request", [_BAR_REMEDY], reason="unexpected_timestamp", text=text)
    try:
        day = date.fromisoformat(text[:10])
    except ValueError as error:
        raise RegimesError(f"{text} is not a date: {error}.", reason="invalid_date", text=text) from error
    if not limits.MIN_DATE <= day < limits.MAX_DATE:
        message = f"{text} is outside the years {limits.MIN_DATE.year} to {limits.MAX_DATE.year - 1}."
        raise RegimesError(message, reason="date_out_of_range", text=text)
    return day
