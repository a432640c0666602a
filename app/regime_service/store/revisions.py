"""The log of each dataset's revisions: who wrote each, and what a revert needs besides its points."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from regime_service.schemas import MAX_INT32, Dataset, DatasetRevision
from regime_service.store.database import WriteTransaction
from regime_service.store.rejected_bars import (
    RejectedBar,
    decode_rejected_bars,
    encode_rejected_bars,
    get_rejected_bars,
)
from regime_service.store.tables import audit, revisions

_LAYOUT_FIELDS = (
    "columns",
    "ranges",
    "calendar",
    "input_calendar",
    "transform_codes",
    "publication_lags",
    "trading_day",
    "intraday",
    "intraday_error",
    "day_due_at",
)
_INSERT_REVISION = revisions.insert().values(last_audit_id=sa.select(sa.func.max(audit.c.id)).scalar_subquery())


def record_revision(
    tx: WriteTransaction,
    entry: DatasetRevision,
    previous: Dataset | None,
    dataset: Dataset,
    series_origins: Mapping[str, int],
    previous_rejected_bars: Mapping[str, RejectedBar],
) -> None:
    """Log `entry`, which changed the metadata from `previous` to `dataset`."""
    changed_fields = {
        name for name in _LAYOUT_FIELDS if previous is None or getattr(dataset, name) != getattr(previous, name)
    }
    layout = dataset.model_dump(mode="json", include=changed_fields)
    restorable_state = {
        "layout": layout,
        "series_origins": dict(series_origins) or None,
        "rejected_bars": encode_rejected_bars(previous_rejected_bars.values()) if previous_rejected_bars else None,
    }
    tx.db.execute(_INSERT_REVISION, {"dataset": dataset.name, **dict(entry), **restorable_state})


def list_revisions(db: sa.Connection, name: str, before: int | None, limit: int | None) -> list[DatasetRevision]:
    """Return the newest `limit` revisions of the dataset `name`, optionally only those earlier than `before`."""
    query = sa.select(*revisions.c[tuple(DatasetRevision.model_fields)]).where(
        revisions.c.dataset == name, revisions.c.revision < (before or MAX_INT32)
    )
    rows = db.execute(query.order_by(revisions.c.revision.desc()).limit(limit))
    return [DatasetRevision(**row._mapping) for row in rows]


def get_layout(db: sa.Connection, name: str, revision: int) -> dict[str, Any]:
    """Return the columns, ranges and calendars at `revision`. Formats before 0005 stored only the latest."""
    return _merge_changes(db, revisions.c.layout, name, revision)


def get_series_origins(db: sa.Connection, name: str, revision: int) -> dict[str, int]:
    """Return, as of `revision`, the revision in which each series replaced a different one. 0 or absent means none."""
    return _merge_changes(db, revisions.c.series_origins, name, revision)


def is_same_series(db: sa.Connection, name: str, series: str, first: int, second: int) -> bool:
    """Return whether every replacement of `series` between the revisions `first` and `second` has been reverted."""
    return len({get_series_origins(db, name, revision).get(series, 0) for revision in (first, second)}) == 1


def get_rejected_bars_before(db: sa.Connection, name: str, revision: int) -> list[RejectedBar]:
    """Return the bars that awaited a decision when `revision` was written."""
    query = sa.select(revisions.c.rejected_bars).where(revisions.c.dataset == name, revisions.c.revision >= revision)
    if (row := db.execute(query.order_by(revisions.c.revision).limit(1)).first()) is None:
        return list(get_rejected_bars(db, name).values())  # A companion dataset skips the revisions of daily bars.
    return decode_rejected_bars(row.rejected_bars) if row.rejected_bars else []


def get_versions_before(db: sa.Connection, name: str, revision: int) -> dict[str, int | None]:
    """Return, for each model that has had a promotion since `revision` was written, the version that it served then."""
    last_audit_id = sa.select(revisions.c.last_audit_id).filter_by(dataset=name, revision=revision).scalar_subquery()
    query = audit.select().where(audit.c.action == "promote", audit.c.id > last_audit_id)
    return {entry.target: entry.detail["previous"] for entry in db.execute(query.order_by(audit.c.id.desc()))}


def has_revert_between(db: sa.Connection, name: str, after: int, before: int) -> bool:
    query = (
        revisions.select()
        .filter_by(dataset=name, kind="revert")
        .where(revisions.c.revision > after, revisions.c.revision < before)
    )
    return db.execute(query.limit(1)).first() is not None


def _merge_changes(db: sa.Connection, column: sa.ColumnElement[Any], name: str, revision: int) -> dict[str, Any]:
    """Merge the JSON objects in `column` up to `revision`, the later ones taking precedence."""
    query = sa.select(column).where(revisions.c.dataset == name, revisions.c.revision <= revision, column.is_not(None))
    return {
        key: value for changes in db.scalars(query.order_by(revisions.c.revision)) for key, value in changes.items()
    }
