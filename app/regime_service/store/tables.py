"""The database schema. A change needs a migration, and a fixture of the new format in tests/service/store/homes."""

from datetime import UTC, date, datetime

import sqlalchemy as sa

from regime_service.store.note_columns import NoteColumn, NoteListColumn
from regime_service.times import MAX_SORT_KEY, to_sort_key
from regimes.data.times import to_time


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A timezone-aware datetime, stored as naive UTC because SQLite does not store time zones."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class BarTimeColumn(sa.TypeDecorator[date]):
    """A date or an instant, stored as its time number, so that one column orders the bars of any length."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: date | None, dialect: sa.Dialect) -> int | None:
        return None if value is None else to_sort_key(value)

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> date | None:
        return None if value is None else date.max if value == MAX_SORT_KEY else to_time(value)


metadata = sa.MetaData()
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")

# One row of global state. `seeded` is whether the sample models have been created.
home = sa.Table(
    "home",
    metadata,
    sa.Column("serial", Serial, nullable=False, comment="counts write transactions"),
    sa.Column("seeded", sa.Boolean, nullable=False),
)

datasets = sa.Table(
    "datasets",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("columns", sa.JSON, nullable=False),
    sa.Column("first_date", BarTimeColumn, nullable=False),
    sa.Column("last_date", BarTimeColumn, nullable=False),
    sa.Column("calendar", sa.Text, comment="null while the dataset is a study of old data"),
    sa.Column("input_calendar", sa.Text, nullable=False),
    sa.Column("updated_at", UtcDateTime, nullable=False),
    sa.Column("ranges", sa.JSON, nullable=False, server_default="[]"),
    sa.Column("replaced", sa.JSON, nullable=False, server_default="{}"),
    sa.Column("transform_codes", sa.JSON, nullable=False, server_default="{}"),
    sa.Column("publication_lags", sa.JSON, nullable=False, server_default="{}"),
    *(sa.Column(name, sa.JSON(none_as_null=True)) for name in ("trading_day", "intraday", "intraday_error")),
    sa.Column("day_due_at", UtcDateTime, index=True),
)

# The points that a revision changed in one column, in chunks.
segments = sa.Table(
    "segments",
    metadata,
    sa.Column("dataset", sa.Text, primary_key=True),
    sa.Column("series", sa.Text, primary_key=True),
    sa.Column("last_date", BarTimeColumn, primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True),
    sa.Column("arrived_at", UtcDateTime, nullable=False),
    sa.Column("points", sa.LargeBinary, nullable=False),
)

# The log of each dataset's revisions. `layout` has the metadata fields that a revision changed, `series_origins` the
# series that it replaced or restored, and `rejected_bars` the rows of `holds` just before it.
revisions = sa.Table(
    "revisions",
    metadata,
    sa.Column("dataset", sa.Text, primary_key=True),
    sa.Column("revision", sa.Integer, primary_key=True),
    sa.Column("at", UtcDateTime, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("added", sa.Integer),
    sa.Column("corrected", sa.Integer),
    sa.Column("removed", sa.Integer),
    sa.Column("detail", sa.JSON, nullable=False),
    sa.Column("layout", sa.JSON, nullable=False),
    sa.Column("series_origins", sa.JSON(none_as_null=True)),
    sa.Column("rejected_bars", sa.Text),
    sa.Column("last_audit_id", Serial),
)

# The last fetch of each provider dataset.
fetches = sa.Table(
    "fetches",
    metadata,
    sa.Column("dataset", sa.Text, primary_key=True),
    sa.Column("checked_at", UtcDateTime, nullable=False),
    sa.Column("due_at", UtcDateTime, nullable=False),
    sa.Column("misses", sa.Integer, nullable=False),
    sa.Column("error", sa.Text),
)

models = sa.Table(
    "models",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("serial", Serial, nullable=False, index=True, comment="the last write that readers must notice"),
    sa.Column("spec", sa.Text, nullable=False),
    sa.Column("retired", sa.Boolean, nullable=False),
    sa.Column("version", sa.Integer),
    sa.Column("answer", sa.Text),
    sa.Column("checkpoint", sa.Text),
    sa.Column("announced_status", sa.Text),
    sa.Column("scheduled_through", BarTimeColumn),
    sa.Column("state_serial", Serial, nullable=False, server_default="0"),
    sa.Column("pending", sa.Text),
    sa.Column("first_version", sa.Integer, nullable=False, server_default="1"),
    sa.Column("withheld", NoteColumn),
    sa.Column("basis", Serial),
    sa.Column("signals", sa.LargeBinary),
    sa.Column("monitor", sa.LargeBinary),
    sa.Column("due_at", UtcDateTime),
)

# The series on which each model depends.
uses = sa.Table(
    "uses",
    metadata,
    sa.Column("dataset", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, primary_key=True, index=True),
    sa.Column("series", sa.Text, primary_key=True),
    sa.Column("role", sa.Text, primary_key=True),
    sa.Column("calendar", sa.Text),
)

# Invalidations: writes that a model has not yet processed.
marks = sa.Table(
    "marks",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("serial", Serial, primary_key=True),
    sa.Column("dataset", sa.Text, primary_key=True),
    sa.Column("series", sa.Text, primary_key=True),
    sa.Column("cause", sa.Text, nullable=False),
    sa.Column("since", BarTimeColumn, nullable=False),
    sa.Column("returns_since", BarTimeColumn, nullable=False),
    sa.Column("appends", sa.Boolean, nullable=False),
)

# Bars that were rejected as anomalous.
holds = sa.Table(
    "holds",
    metadata,
    sa.Column("dataset", sa.Text, primary_key=True),
    sa.Column("series", sa.Text, primary_key=True),
    sa.Column("day", BarTimeColumn, nullable=False),
    sa.Column("reason", NoteColumn, nullable=False),
    sa.Column("rows", sa.Text, nullable=False),
)

# The history of each model's suspensions. A null `reason` ends one.
withholdings = sa.Table(
    "withholdings",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("serial", Serial, primary_key=True),
    sa.Column("at", UtcDateTime, nullable=False),
    sa.Column("reason", NoteColumn),
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("trained_through", BarTimeColumn, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("checksum", sa.Text, nullable=False),
    sa.Column("held", NoteListColumn, nullable=False),
    sa.Column("promoted_at", UtcDateTime),
    sa.Column("uncertainty", sa.Text),
    sa.Column("discarded_at", UtcDateTime),
)

# The date up to which the refits of each walk-forward history are stored.
replays = sa.Table(
    "replays",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("lineage", sa.Text, primary_key=True),
    sa.Column("through", BarTimeColumn, nullable=False),
)

refits = sa.Table(
    "refits",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("lineage", sa.Text, primary_key=True),
    sa.Column("day", BarTimeColumn, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)

# The log of published answers. `packed` is the JSON compressed against the entry `basis`.
answers = sa.Table(
    "answers",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("day", BarTimeColumn, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("served", sa.Boolean, nullable=False, comment="false for an earlier day restated by a correction"),
    sa.Column("published_at", UtcDateTime, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("basis", Serial),
    sa.Column("packed", sa.LargeBinary),
    sa.Index("answers_by_day", "model", "day", "revision", unique=True),
)

# The scores of published forecasts. `as_of` and `end` are time numbers.
forecasts = sa.Table(
    "forecasts",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("record", sa.Integer, primary_key=True),
    sa.Column("as_of", sa.BigInteger, primary_key=True),
    sa.Column("end", sa.BigInteger, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("regime", "signal")),
    *(sa.Column(name, sa.Float, nullable=False) for name in ("variance", "baseline_variance", "value_at_risk")),
    *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("shape", "mixture")),
    *(sa.Column(name, sa.Float) for name in ("log_return", "pit")),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("answer", Serial),
)

webhooks = sa.Table(
    "webhooks",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("url", sa.Text, nullable=False),
    sa.Column("secret", sa.Text, nullable=False),
    sa.Column("models", sa.JSON, nullable=False),
    sa.Column("events", sa.JSON, nullable=False),
    sa.Column("format", sa.Text, nullable=False),
    sa.Column("after", Serial, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("failures", sa.Integer, nullable=False),
    sa.Column("error", sa.Text),
    sa.Column("retry_at", UtcDateTime),
    sa.Column("previous_secret", sa.Text),
    sa.Column("rotated_at", UtcDateTime),
    sa.Column("disabled", sa.Boolean, nullable=False, server_default=sa.false()),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("webhook", sa.Text, primary_key=True),
    sa.Column("id", Serial, primary_key=True),
    sa.Column("at", UtcDateTime, nullable=False),
    sa.Column("event", Serial),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("delivered", sa.Boolean, nullable=False),
    sa.Column("status", sa.Integer),
    sa.Column("error", sa.Text),
    sa.Column("seconds", sa.Float, nullable=False),
)

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False, index=True),
    sa.Column("state", sa.Text, nullable=False, index=True),
    sa.Column("requested_by", sa.Text, nullable=False),
    sa.Column("through", BarTimeColumn),
    sa.Column("fit_key", sa.Text, comment="the key that a registered fit must come out with"),
    sa.Column("fit", sa.Text, comment="a registered fit of an earlier algorithm, as JSON"),
    sa.Column("version", sa.Integer),
    sa.Column("promoted", sa.Boolean),
    sa.Column("held", NoteListColumn, nullable=False),
    sa.Column("error", NoteColumn),
    sa.Column("progress", sa.Float, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("finished_at", UtcDateTime),
)

# `beat` is the write serial of a worker's last heartbeat.
workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("beat", Serial, nullable=False),
)

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
    sa.Column("revoked_at", UtcDateTime),
)

audit = sa.Table(
    "audit",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("at", UtcDateTime, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("target", sa.Text, nullable=False),
    sa.Column("detail", sa.JSON, nullable=False),
)
