"""Datasets, stored as the points that each revision changed. No value is ever overwritten."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import pandas as pd
import sqlalchemy as sa
from numpy.typing import NDArray

from regime_service.schemas import MAX_INT32, Dataset, ValueRevision
from regime_service.spec import ROWS_SUFFIX, get_rows_name, is_provider_source
from regime_service.store.database import WriteTransaction
from regime_service.store.tables import datasets, fetches, segments
from regimes.arrays import IntArray
from regimes.data.times import to_time, to_time_index, to_time_number, to_unix_seconds
from regimes.errors import RegimesError

# An (N, 2) array of (time number, value), stored as little-endian float64. NaN marks a missing value.
# Infinity, which is never valid data, is a tombstone that withdraws the day's point.
Points = NDArray[np.float64]
WITHDRAWN = np.inf
# Short segments allow reading the latest rows without loading the whole history.
_MAX_POINTS_PER_SEGMENT = 1024
_MAX_COLUMNS_PER_QUERY = 5000
VARIANCE_SUFFIX = "\trealized_variance"
EMPTY_POINTS: Points = np.empty((0, 2))

_SELECT_DATASET = datasets.select().where(datasets.c.name == sa.bindparam("name"))
_SELECT_DUE_TIMES = sa.select(datasets.c.name, datasets.c.day_due_at).where(datasets.c.day_due_at.is_not(None))
_UPDATE_DATASET = datasets.update().where(datasets.c.name == sa.bindparam("dataset"))
_SELECT_LAST_SEGMENT = (
    sa.select(segments.c.points)
    .where(segments.c.dataset == sa.bindparam("dataset"), segments.c.series == sa.bindparam("column"))
    .order_by(segments.c.last_date.desc(), segments.c.revision.desc())
    .limit(1)
)
_SELECT_SEGMENTS = (
    sa.select(segments.c.series, segments.c.points)
    .where(
        segments.c.dataset == sa.bindparam("dataset"),
        segments.c.series.in_(sa.bindparam("columns", expanding=True)),
        segments.c.last_date > sa.bindparam("after"),
        segments.c.revision <= sa.bindparam("revision"),
    )
    .order_by(segments.c.revision)
)


@dataclass(frozen=True)
class FetchRecord:
    """The outcome of the last fetch of a provider's series, and the time at which the next is due."""

    dataset: str
    checked_at: datetime
    due_at: datetime
    misses: int
    error: str | None


def find_dataset(db: sa.Connection, name: str) -> Dataset | None:
    row = db.execute(_SELECT_DATASET, {"name": name}).first()
    return None if row is None else Dataset(**row._mapping)


def get_dataset(db: sa.Connection, name: str) -> Dataset:
    if dataset := find_dataset(db, name):
        return dataset
    if (parent := name.removesuffix(ROWS_SUFFIX)) != name:
        message = f"`{get_dataset(db, parent).name}` has no intraday rows. Upload rows with times of day."
        raise RegimesError(message, "spacing_mismatch", reason="no_intraday_rows", dataset=parent)
    raise RegimesError(f"There is no dataset `{name}`.", "unknown_dataset", dataset=name)


def get_revisions(db: sa.Connection, names: Iterable[str]) -> dict[str, int]:
    return {name: get_dataset(db, name).revision for name in names}


def list_datasets(db: sa.Connection) -> list[Dataset]:
    """Return every dataset, except the companions that hold the intraday rows of uploaded ones."""
    query = datasets.select().where(~datasets.c.name.endswith(ROWS_SUFFIX)).order_by(datasets.c.name)
    return [Dataset(**row._mapping) for row in db.execute(query)]


def get_day_due_times(db: sa.Connection) -> dict[str, datetime]:
    """Return the `day_due_at` of each dataset that has one."""
    return {row.name: row.day_due_at for row in db.execute(_SELECT_DUE_TIMES)}


def delete_metadata(tx: WriteTransaction, name: str) -> None:
    """Delete the metadata of a companion dataset that has no rows left. Its segments remain, for a revert."""
    tx.db.execute(datasets.delete().filter_by(name=name))


def get_last_date(db: sa.Connection, name: str, column: str) -> date:
    """Return the date of the last stored point of `column`, even if its value is missing, or else `date.min`."""
    points = _decode_points(db.scalar(_SELECT_LAST_SEGMENT, {"dataset": name, "column": column}) or b"")
    if len(points) and points[-1, 1] == WITHDRAWN:
        points = load_points(db, name, [column])[column]
    return to_time(points[-1, 0]) if len(points) else date.min


def list_stored_columns(db: sa.Connection, name: str) -> list[str]:
    """Return every column that has had a point in any revision, including those of ranges and decisions."""
    return sorted(db.scalars(sa.select(segments.c.series).filter_by(dataset=name).distinct()))


def load_points(
    db: sa.Connection, name: str, columns: Sequence[str], after: date | None = None, revision: int = MAX_INT32
) -> dict[str, Points]:
    """Return each column's points later than `after`, in date order, as of `revision` (by default the latest)."""
    after = after or date.min
    blobs_by_column: dict[str, list[bytes]] = {column: [] for column in columns}
    for start in range(0, len(columns), _MAX_COLUMNS_PER_QUERY):
        parameters = {"dataset": name, "columns": columns[start : start + _MAX_COLUMNS_PER_QUERY], "after": after}
        for column, blob in db.execute(_SELECT_SEGMENTS, {**parameters, "revision": revision}).all():
            blobs_by_column[column].append(blob)
    return {
        column: _select_current_points(_decode_points(b"".join(blobs)), to_time_number(after))
        for column, blobs in blobs_by_column.items()
    }


def load_frame(db: sa.Connection, name: str, columns: Sequence[str], after: date | None = None) -> pd.DataFrame:
    return points_to_frame(load_points(db, name, columns, after))


def points_to_frame(columns: dict[str, Points]) -> pd.DataFrame:
    days = np.unique(np.concatenate([column[:, 0] for column in columns.values()]))
    values = np.full((len(days), len(columns)), np.nan)
    for index, column in enumerate(columns.values()):
        values[np.searchsorted(days, column[:, 0]), index] = column[:, 1]
    return pd.DataFrame(values, index=to_time_index(days.astype(np.int64)), columns=list(columns))


def get_time_numbers(table: pd.DataFrame) -> IntArray:
    """Return the time numbers of the rows of `table`: instants if its index has a zone, and otherwise days."""
    index = pd.DatetimeIndex(table.index)
    return to_unix_seconds(index) if index.tz else index.to_numpy().astype("datetime64[D]").astype(np.int64)


def frame_to_points(table: pd.DataFrame) -> dict[str, Points]:
    days = get_time_numbers(table)
    return {
        str(name): np.column_stack([days, values])
        for name, values in zip(table.columns, table.to_numpy(np.float64).T, strict=True)
    }


def save_revision(tx: WriteTransaction, dataset: Dataset, changed_points: dict[str, Points]) -> None:
    """Store the metadata of `dataset` at its new revision, and the `changed_points` of each column."""
    values = dataset.model_dump() | dataset.model_dump(mode="json", include={"intraday", "intraday_error"})
    if not tx.db.execute(_UPDATE_DATASET, {"dataset": dataset.name, **values}).rowcount:
        tx.db.execute(datasets.insert(), values)
    revision_columns = {"dataset": dataset.name, "revision": dataset.revision, "arrived_at": tx.now}
    rows = [
        {
            **revision_columns,
            "series": name,
            "last_date": to_time(segment[-1, 0]),
            "points": segment.astype("<f8").tobytes(),
        }
        for name, column in changed_points.items()
        for segment in (
            column[start : start + _MAX_POINTS_PER_SEGMENT] for start in range(0, len(column), _MAX_POINTS_PER_SEGMENT)
        )
    ]
    if rows:
        tx.db.execute(segments.insert(), rows)


def list_arrivals(db: sa.Connection, name: str, day: date) -> list[ValueRevision]:
    """Return every value that was ever stored for `day`, oldest first."""
    name = get_rows_name(name) if isinstance(day, datetime) else name
    query = segments.select().where(segments.c.dataset == name, segments.c.last_date >= day)
    return [
        ValueRevision(
            column=row.series.replace("\t", " "),
            revision=row.revision,
            arrived_at=row.arrived_at,
            value=value if np.isfinite(value) else None,
            withdrawn=value == WITHDRAWN,
        )
        for row in db.execute(query.order_by(segments.c.revision, segments.c.series))
        for segment in [_decode_points(row.points)]
        for value in segment[segment[:, 0] == to_time_number(day), 1].tolist()
        if not row.series.endswith(VARIANCE_SUFFIX)
    ]


def get_last_fetches(db: sa.Connection) -> dict[str, FetchRecord]:
    return {row.dataset: FetchRecord(**row._mapping) for row in db.execute(fetches.select())}


def get_fetch_errors(db: sa.Connection, names: Iterable[str]) -> dict[str, str]:
    """Return the error message of each dataset in `names` whose last fetch failed."""
    provider_datasets = [name for name in names if is_provider_source(name)]
    if not provider_datasets:
        return {}
    query = fetches.select().where(fetches.c.dataset.in_(provider_datasets), fetches.c.error.is_not(None))
    return {row.dataset: row.error for row in db.execute(query)}


def record_fetch(tx: WriteTransaction, fetch: FetchRecord) -> None:
    tx.db.execute(fetches.delete().where(fetches.c.dataset == fetch.dataset))
    tx.db.execute(fetches.insert(), vars(fetch))


def _decode_points(blob: bytes) -> Points:
    return np.frombuffer(blob, dtype="<f8").reshape(-1, 2)


def _select_current_points(history: Points, after_day: int) -> Points:
    """Return the newest point of each day later than `after_day`, unless withdrawn. `history` is oldest first."""
    if not len(history):
        return EMPTY_POINTS
    latest, days = history, history[:, 0]
    if len(days) > 1 and (days[1:] <= days[:-1]).any():
        latest = history[::-1][np.unique(days[::-1], return_index=True)[1]]
    return np.compress((latest[:, 0] > after_day) & (latest[:, 1] != WITHDRAWN), latest, axis=0)
