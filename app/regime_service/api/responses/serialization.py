"""Serialization of a version's results: fields as JSON, and rows as JSON or a table."""

from datetime import UTC, date
from functools import lru_cache
from typing import Any

import msgspec
import pandas as pd
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from regime_service.api.cache.response import CachedResponse
from regime_service.api.queries import DateRangeQuery, RowsQuery
from regime_service.predictions.intraday_bars import get_clock
from regime_service.store.versions import Version
from regimes.data.clock import DAILY_CLOCK, BarClock
from regimes.filtering import find_segments
from regimes.notes import NoteModel, describe_notes

_NOTE_FIELDS = ("notes", "detail")


def merge_fields(result: BaseModel | None, fields: dict[str, Any]) -> dict[str, Any]:
    """Merge the fields of `result` with `fields`, and add the `note_details` of both.

    This gives the JSON of the route's response model without the cost of validating it.
    """
    merged = {**dict(result or ()), **fields}
    notes = {name: fields[name] for name in _NOTE_FIELDS if name in fields}
    if isinstance(result, NoteModel):
        merged["note_details"] = result.note_details | describe_notes(notes)
    elif notes:
        merged["note_details"] = describe_notes(notes)
    return merged


def build_version_response(version: Version, result: BaseModel | None = None, /, **fields: Any) -> CachedResponse:
    """Serialize the model's name, the version number, the fields of `result` and `fields` as one JSON object."""
    return CachedResponse.from_json({"model": version.model, "version": version.version} | merge_fields(result, fields))


def build_rows_response(
    version: Version, rows: pd.DataFrame, query: RowsQuery, *, uses_future_data: bool, **fields: Any
) -> CachedResponse:
    """Serialize the `rows` in the query's date range and format. A table omits `fields`."""
    rows = select_date_range(rows, query, get_clock(version.spec))
    if query.format != "json":
        return CachedResponse.from_frame(rows, query.format, uses_future_data=uses_future_data)
    labels = rows["signal" if "signal" in rows else "regime"]
    metadata = {
        "model": version.model,
        "version": version.version,
        **merge_fields(None, fields),
        "uses_future_data": uses_future_data or ("uses_future_data" in rows and bool(rows["uses_future_data"].any())),
        "states": version.states,
        "segments": find_segments(labels[~labels.index.duplicated(keep="last")]) if len(rows) else [],
    }
    return CachedResponse(msgspec.json.encode(to_jsonable_python(metadata) | {"rows": _build_records(rows)}))


def select_date_range(rows: pd.DataFrame, query: DateRangeQuery, clock: BarClock = DAILY_CLOCK) -> pd.DataFrame:
    if rows.empty:
        return rows
    start = query.start and pd.Timestamp(clock.parse_time(query.start, "start"))
    end = query.end and pd.Timestamp(clock.parse_time(query.end))
    return rows.loc[start:end]


def get_index_dates(rows: pd.DataFrame | pd.Series) -> list[date]:
    """Return the dates of `rows`, or the instants in UTC of intraday rows."""
    if (index := pd.DatetimeIndex(rows.index)).tz:
        return list(index.tz_convert(UTC).to_pydatetime())
    dates: list[date] = rows.index.to_numpy().astype("datetime64[D]").tolist()
    return dates


def _build_records(rows: pd.DataFrame) -> list[msgspec.Struct]:
    """Build one flat object per row, with its date first. Structs are four times as fast as dicts here."""
    columns = (column.tolist() for _, column in rows.items())
    return list(map(_create_record_type(("date", *rows)), get_index_dates(rows), *columns, strict=True))


@lru_cache(maxsize=64)
def _create_record_type(names: tuple[str, ...]) -> type[msgspec.Struct]:
    fields = {f"column_{index}": name for index, name in enumerate(names)}
    return msgspec.defstruct("Record", list(fields), rename=fields, gc=False)
