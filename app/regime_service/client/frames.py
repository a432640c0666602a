"""Conversions between pandas objects and the JSON or CSV that the service exchanges."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime
from typing import Any, TypeGuard

lazy import pandas as pd

from regime_service.schemas import Viterbi
from regimes.errors import RegimesError

type Frame = pd.DataFrame | pd.Series[Any]
type DatedRows = Frame | Iterable[Mapping[str, Any]]


def build_history_frame(reply: Viterbi) -> pd.DataFrame:
    """Return the reply's rows indexed by date, with its other fields, such as `uses_future_data`, in `attrs`."""
    frame = pd.DataFrame(reply.rows, columns=None if reply.rows else ["date", "regime"])
    frame.index = pd.DatetimeIndex(frame.pop("date"), name="date")
    # pandas copies `attrs` on every operation, so omit the long list of segments.
    frame.attrs.update(reply.model_dump(exclude={"rows", "segments"}))
    return frame


def is_frame(data: object) -> TypeGuard[Frame]:
    """Test for a DataFrame or Series without importing pandas: a caller who has one has already imported it."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame | pandas.Series)


def to_data_frame(data: Frame) -> pd.DataFrame:
    """Convert a Series to a DataFrame. An unnamed Series becomes the column `close`."""
    return data.to_frame("close" if data.name is None else data.name) if isinstance(data, pd.Series) else data


def encode_csv(data: Frame) -> bytes:
    table = to_data_frame(data)
    # Omit an unnamed integer index: the dates are then in a column.
    return table.to_csv(index=table.index.name is not None or table.index.dtype.kind not in "iu").encode()


def to_json_rows(data: DatedRows, *, keeps_times: bool = True) -> list[dict[str, Any]]:
    """Convert `data` to JSON rows, each with a `date` string and values that are numbers, None or text."""
    records: Any = [data] if isinstance(data, Mapping) else data
    if is_frame(records):
        table = to_data_frame(records).rename(columns=lambda name: str(name).lower() if _is_bar_column(name) else name)
        table = table if "date" in table.columns else table.assign(date=table.index)
        records = table.astype(object).where(table.notna(), None).to_dict("records")
    return [{str(name): _to_json_cell(name, value, keeps_times) for name, value in row.items()} for row in records]


def to_json_value(value: Any) -> Any:
    """Recursively convert NumPy and pandas values to JSON values. A DataFrame becomes a mapping of its rows."""
    if is_frame(value) and value.ndim == 2:
        value = value.T
    if isinstance(value, Mapping) or (is_frame(value) and value.index.dtype.kind == "O"):
        return {str(name): to_json_value(item) for name, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(map(to_json_value, value)) if isinstance(value, Iterable) and not isinstance(value, str) else value


def format_day(value: date | str | None) -> str | None:
    """Return a date or a timestamp in ISO form. A daily model reads a timestamp as its date in its own time zone."""
    return value.isoformat().removesuffix("T00:00:00") if isinstance(value, date) else value


def send_rows[T](data: DatedRows, send: Callable[[list[dict[str, Any]]], T]) -> T:
    """Call `send` with the JSON rows of `data`. If the receiver has daily bars, timestamp objects become dates."""
    records: DatedRows = list(data) if isinstance(data, Iterator) else data  # It may be read twice.
    try:
        return send(to_json_rows(records))
    except RegimesError as error:
        if error.reason != "unexpected_timestamp":
            raise
    return send(to_json_rows(records, keeps_times=False))


def _is_bar_column(name: object) -> bool:
    return str(name).lower() in ("date", "open", "high", "low", "close", "volume")


def _to_json_cell(name: str, value: Any, keeps_times: bool) -> Any:
    if name == "date":
        if isinstance(value, datetime):
            return format_day(value.replace(microsecond=0) if keeps_times else value.date())
        return str(value)
    try:
        return None if value is None or value != value else float(value)
    except TypeError, ValueError:
        return str(value)  # The service skips or rejects the cell, and names it.
