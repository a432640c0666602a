"""Add invalidations (`marks`), rejected bars (`holds`), pending specs, compressed answers and webhooks."""

import json
from datetime import date
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
JsonObject = dict[str, Any]


def upgrade() -> None:
    for table, column in (
        ("datasets", sa.Column("ranges", sa.JSON(), nullable=False, server_default="[]")),
        ("datasets", sa.Column("replaced", sa.JSON(), nullable=False, server_default="{}")),
        ("models", sa.Column("state_serial", SERIAL, nullable=False, server_default="0")),
        ("models", sa.Column("pending", sa.Text())),
        ("models", sa.Column("first_version", sa.Integer(), nullable=False, server_default="1")),
        ("models", sa.Column("withheld", sa.Text())),
        ("models", sa.Column("basis", SERIAL)),
        ("models", sa.Column("signals", sa.LargeBinary())),
        ("versions", sa.Column("discarded_at", sa.DateTime())),
        ("jobs", sa.Column("fit_key", sa.Text(), comment="the key that a registered fit must come out with")),
        ("answers", sa.Column("basis", SERIAL)),
        ("answers", sa.Column("packed", sa.LargeBinary())),
        ("events", sa.Column("answer", SERIAL)),
    ):
        op.add_column(table, column)
    op.drop_table("uses")
    uses = op.create_table(
        "uses",
        *(sa.Column(name, sa.Text(), primary_key=True) for name in ("dataset", "model", "series", "role")),
        sa.Column("calendar", sa.Text()),
    )
    op.create_index("ix_uses_model", "uses", ["model"])
    marks = op.create_table(
        "marks",
        sa.Column("model", sa.Text(), primary_key=True),
        sa.Column("serial", SERIAL, primary_key=True),
        sa.Column("dataset", sa.Text(), primary_key=True),
        sa.Column("series", sa.Text(), primary_key=True),
        sa.Column("cause", sa.Text(), nullable=False),
        sa.Column("since", sa.Date(), nullable=False),
        sa.Column("returns_since", sa.Date(), nullable=False),
        sa.Column("appends", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "holds",
        sa.Column("dataset", sa.Text(), primary_key=True),
        sa.Column("series", sa.Text(), primary_key=True),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("rows", sa.Text(), nullable=False),
    )
    op.create_table(
        "withholdings",
        sa.Column("model", sa.Text(), primary_key=True),
        sa.Column("serial", SERIAL, primary_key=True),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("reason", sa.Text()),
    )
    op.create_table(
        "webhooks",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("models", sa.JSON(), nullable=False),
        sa.Column("events", sa.JSON(), nullable=False),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("after", SERIAL, nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text()),
        sa.Column("retry_at", sa.DateTime()),
    )
    op.create_table(
        "deliveries",
        sa.Column("webhook", sa.Text(), primary_key=True),
        sa.Column("id", SERIAL, primary_key=True),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.Column("event", SERIAL),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("delivered", sa.Boolean(), nullable=False),
        sa.Column("status", sa.Integer()),
        sa.Column("error", sa.Text()),
        sa.Column("seconds", sa.Float(), nullable=False),
    )

    db = op.get_bind()
    for model in db.execute(sa.text("SELECT name, spec, retired, version, answer FROM models")).all():
        spec, promoted = _parse_json_object(model.spec), _load_promoted_versions(db, model.name)
        current = promoted.get(model.version)
        if spec and not model.retired:
            dependencies = {
                **_build_dependency_rows(spec, {}),
                **(_build_dependency_rows(current["spec"], current.get("calendars", {})) if current else {}),
            }
            op.bulk_insert(uses, [{**row, "model": model.name} for row in dependencies.values()])
        if spec and current:
            _split_served_and_pending_specs(db, model.name, spec, current, promoted)
        # Format 0001 accepted unadjusted splits and frozen feeds. Recompute the out-of-range answers that they caused.
        if current and not model.retired and _parse_json_object(model.answer).get("novelty", {}).get("out_of_range"):
            full_recomputation = {
                "dataset": "",
                "series": "",
                "cause": "model",
                "since": date.max,
                "returns_since": date.max,
            }
            op.bulk_insert(marks, [{"model": model.name, "serial": 0, "appends": False, **full_recomputation}])


def _parse_json_object(text: str | None) -> JsonObject:
    """Parse `text`, or return an empty dict if it is corrupt, so that the rest of the database still migrates."""
    try:
        value = json.loads(text or "")
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _load_promoted_versions(db: sa.Connection, model: str) -> dict[int, JsonObject]:
    query = sa.text("SELECT number, body FROM versions WHERE model = :model AND promoted_at IS NOT NULL")
    bodies = {row.number: _parse_json_object(row.body) for row in db.execute(query, {"model": model})}
    return {number: body for number, body in bodies.items() if "spec" in body}


def _build_dependency_rows(spec: JsonObject, calendars: dict[str, str]) -> dict[tuple[str, ...], JsonObject]:
    references = [(spec["prices"], spec["column"], "prices", spec["calendar"] or calendars.get("prices"))]
    for name, input_spec in spec["inputs"].items():
        transform = input_spec["transform"] or ("log_return" if name == "high_yield" else "change")
        references.append((input_spec["source"], input_spec["column"], transform, None))
    rows = [
        {"dataset": source.removeprefix("dataset:"), "series": column or "", "role": role, "calendar": calendar}
        for source, column, role, calendar in references
    ]
    return {(row["dataset"], row["series"], row["role"]): row for row in rows}


def _split_served_and_pending_specs(
    db: sa.Connection, name: str, spec: JsonObject, current: JsonObject, promoted: dict[int, JsonObject]
) -> None:
    """Set `spec`, `pending` and `first_version`.

    Format 0001 stored only the last declared spec, which may be served, pending, or rolled back.
    """
    values: JsonObject = {}
    if not _matches_resolved_spec(spec, current["spec"]):
        later_versions = (body for number, body in promoted.items() if number > current["version"])
        was_rolled_back = any(_matches_resolved_spec(spec, body["spec"]) for body in later_versions)
        values = {"spec": json.dumps(current["spec"]), "pending": None if was_rolled_back else json.dumps(spec)}
    # If the name was retired and reused for another market, the model starts at the first version created since.
    retrains_after_retirement = sa.text(
        "SELECT detail FROM audit WHERE target = :name AND action = 'retrain' AND id > "
        "(SELECT max(id) FROM audit WHERE target = :name AND action = 'retire')"
    ).columns(detail=sa.JSON)
    jobs = {detail.get("job") for detail in db.scalars(retrains_after_retirement, {"name": name})}
    first_new_version = min((number for number, body in promoted.items() if body["job"] in jobs), default=0)
    last_old_version = max((number for number in promoted if number < first_new_version), default=0)
    if last_old_version and any(
        promoted[last_old_version]["spec"][field] != promoted[first_new_version]["spec"][field]
        for field in ("prices", "column")
    ):
        values["first_version"] = min(first_new_version, current["version"])
    if values:
        table = sa.table("models", *map(sa.column, ("name", *values)))
        db.execute(table.update().where(table.c.name == name).values(values))


def _matches_resolved_spec(spec: JsonObject, resolved_spec: JsonObject) -> bool:
    """Return whether `spec` equals `resolved_spec` once its unset input fields are filled in from that."""
    inputs = {
        name: {
            field: resolved_spec["inputs"].get(name, {}).get(field) if value is None else value
            for field, value in input_spec.items()
        }
        for name, input_spec in spec["inputs"].items()
    }
    return {**spec, "inputs": inputs} == resolved_spec
