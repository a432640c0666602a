"""Add the log of dataset revisions. Each function makes one change to the schema or to the stored data."""

from datetime import date
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_BAR_TIME_COLUMNS = {
    "datasets": ("first_date", "last_date"),
    "segments": ("last_date",),
    "models": ("scheduled_through",),
    "marks": ("since", "returns_since"),
    "holds": ("day",),
    "versions": ("trained_through",),
    "replays": ("through",),
    "refits": ("day",),
    "answers": ("day",),
    "jobs": ("through",),
}
_AUDIT = sa.table(
    "audit",
    *map(sa.column, ("id", "actor", "action", "target")),
    sa.column("at", sa.DateTime),
    sa.column("detail", sa.JSON),
)
_SEGMENTS = sa.table(
    "segments",
    *map(sa.column, ("dataset", "series", "revision")),
    sa.column("last_date", sa.Date),
    sa.column("arrived_at", sa.DateTime),
    sa.column("points", sa.LargeBinary),
)
_DATASETS = sa.table(
    "datasets",
    *map(sa.column, ("name", "revision", "calendar", "input_calendar")),
    *(sa.column(name, sa.JSON) for name in ("columns", "ranges", "replaced")),
    sa.column("updated_at", sa.DateTime),
)


def upgrade() -> None:
    _add_transform_codes()
    _add_source_metadata()
    _create_forecast_record()
    _add_webhook_columns()
    _add_registered_fit()
    _create_revision_log()
    _record_excluded_values()
    _add_intraday_columns()
    _convert_dates_to_time_numbers()  # last, since the other functions read dates


def _add_intraday_columns() -> None:
    for name in ("intraday", "intraday_error"):
        op.add_column("datasets", sa.Column(name, sa.JSON(none_as_null=True)))
    op.add_column("datasets", sa.Column("day_due_at", sa.DateTime()))
    op.create_index("ix_datasets_day_due_at", "datasets", ["day_due_at"])
    op.add_column("models", sa.Column("due_at", sa.DateTime()))


def _convert_dates_to_time_numbers() -> None:
    """Store each bar's date as days since 1970, in a column that can also hold instants. `date.max` becomes 2^62."""
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    for table, columns in _BAR_TIME_COLUMNS.items():
        days = "CAST(julianday({0}) - julianday('1970-01-01') AS INTEGER)" if is_sqlite else "{0} - DATE '1970-01-01'"
        template = f"CASE WHEN {{0}} = '9999-12-31' THEN {2**62} ELSE {days} END"
        if is_sqlite:
            op.execute(f"UPDATE {table} SET " + ", ".join(f"{name} = {template.format(name)}" for name in columns))
        with op.batch_alter_table(table) as batch:
            for name in columns:
                batch.alter_column(name, type_=sa.BigInteger(), postgresql_using=template.format(name))


def _create_revision_log() -> None:
    """Create `revisions`, with a row for each existing revision. Provider fetches were not audited."""
    revisions = op.create_table(
        "revisions",
        sa.Column("dataset", sa.Text(), primary_key=True),
        sa.Column("revision", sa.Integer(), primary_key=True),
        sa.Column("at", sa.DateTime(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("actor", "kind")),
        *(sa.Column(name, sa.Integer()) for name in ("added", "corrected", "removed")),
        *(sa.Column(name, sa.JSON(), nullable=False) for name in ("detail", "layout")),
        sa.Column("series_origins", sa.JSON(none_as_null=True)),
        sa.Column("rejected_bars", sa.Text()),
        sa.Column("last_audit_id", SERIAL),
    )
    db = op.get_bind()
    writes = db.execute(_AUDIT.select().where(_AUDIT.c.action.in_(["upload", "push", "correct", "settle"])))
    entries = {(entry.target, entry.detail.get("revision")): entry for entry in writes}
    for dataset in db.execute(_DATASETS.select()).all():
        query = sa.select(_SEGMENTS.c.revision, _SEGMENTS.c.arrived_at).where(_SEGMENTS.c.dataset == dataset.name)
        arrival_times = {row.revision: row.arrived_at for row in db.execute(query.distinct())}
        layout = {name: getattr(dataset, name) for name in ("columns", "ranges", "calendar", "input_calendar")}
        rows: list[dict[str, Any]] = []
        for number in range(1, dataset.revision + 1):
            entry = entries.get((dataset.name, number))
            detail = {name: value for name, value in entry.detail.items() if name != "revision"} if entry else {}
            counts = {name: detail.pop(name, None) for name in ("added", "corrected", "removed")}
            origins = {series: origin for series, origin in dataset.replaced.items() if origin == number}
            rows.append(
                {
                    "dataset": dataset.name,
                    "revision": number,
                    "at": entry.at if entry else arrival_times.get(number, dataset.updated_at),
                    "actor": entry.actor if entry else "service",
                    "kind": entry.action if entry else "refresh",
                    **counts,
                    "detail": detail,
                    "layout": layout if number == dataset.revision else {},
                    "series_origins": origins or None,
                    "last_audit_id": entry.id if entry else None,
                }
            )
        rows[0]["layout"] |= {"transform_codes": {}, "publication_lags": {}}
        rows[0]["layout"] |= dict.fromkeys(("trading_day", "intraday", "intraday_error", "day_due_at"))
        op.bulk_insert(revisions, rows)


def _record_excluded_values() -> None:
    """Record each stored value that was settled as missing and is still missing, so that it cannot return."""
    db = op.get_bind()
    for entry in db.execute(_AUDIT.select().where(_AUDIT.c.action == "settle")).all():
        if entry.detail.get("verdict") != "missing":
            continue
        day, number = date.fromisoformat(entry.detail["date"]), entry.detail["revision"]
        day_number = (day - date(1970, 1, 1)).days
        query = _SEGMENTS.select().where(_SEGMENTS.c.dataset == entry.target, _SEGMENTS.c.last_date >= day)
        changed_columns = set(db.scalars(query.with_only_columns(_SEGMENTS.c.series).filter_by(revision=number)))
        for series in {column for column in changed_columns if "\t" not in column} - {"high", "low"}:
            values = {}
            for row in db.execute(query.where(_SEGMENTS.c.series == series).order_by(_SEGMENTS.c.revision)):
                points = np.frombuffer(row.points, "<f8").reshape(-1, 2)
                for value in points[points[:, 0] == day_number, 1]:
                    values[row.revision] = value
            if list(values)[-1:] == [number] and len(values) > 1 and np.isfinite(value := list(values.values())[-2]):
                key = {"dataset": entry.target, "series": f"{series}\texcluded", "last_date": day, "revision": number}
                blob = np.array([day_number, value], "<f8").tobytes()
                db.execute(_SEGMENTS.insert().values(**key, arrived_at=entry.at, points=blob))


def _create_forecast_record() -> None:
    op.add_column("models", sa.Column("monitor", sa.LargeBinary()))
    op.create_table(
        "forecasts",
        sa.Column("model", sa.Text(), primary_key=True),
        sa.Column("record", sa.Integer(), primary_key=True),
        sa.Column("as_of", sa.BigInteger(), primary_key=True),
        sa.Column("end", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("regime", "signal")),
        *(sa.Column(name, sa.Float(), nullable=False) for name in ("variance", "baseline_variance", "value_at_risk")),
        *(sa.Column(name, sa.LargeBinary(), nullable=False) for name in ("shape", "mixture")),
        *(sa.Column(name, sa.Float()) for name in ("log_return", "pit")),
    )


def _add_source_metadata() -> None:
    op.add_column("datasets", sa.Column("publication_lags", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("datasets", sa.Column("trading_day", sa.JSON(none_as_null=True)))


def _add_transform_codes() -> None:
    op.add_column("datasets", sa.Column("transform_codes", sa.JSON(), nullable=False, server_default="{}"))


def _add_registered_fit() -> None:
    op.add_column("jobs", sa.Column("fit", sa.Text(), comment="a registered fit of an earlier algorithm, as JSON"))


def _add_webhook_columns() -> None:
    op.add_column("webhooks", sa.Column("previous_secret", sa.Text()))
    op.add_column("webhooks", sa.Column("rotated_at", sa.DateTime()))
    op.add_column("webhooks", sa.Column("disabled", sa.Boolean(), nullable=False, server_default=sa.false()))
