"""Models: their specs, current versions, served answers and data dependencies."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from regime_service.schemas import Answer
from regime_service.spec import MAIN_ROLES, ModelSpec
from regime_service.store.database import WriteTransaction
from regime_service.store.tables import models, uses
from regimes.errors import Note, RegimesError
from regimes.results import Checkpoint

_SELECT_MODEL = models.select().where(models.c.name == sa.bindparam("name"))
_UPDATE_MODEL = models.update().where(models.c.name == sa.bindparam("model"))
_SELECT_BY_NAMES = models.select().where(models.c.name.in_(sa.bindparam("names", expanding=True)))
_SELECT_SERIALS = _SELECT_BY_NAMES.with_only_columns(models.c.name, models.c.serial)
_SELECT_CHANGED = models.select().where(models.c.serial > sa.bindparam("since"))
_SELECT_DEPENDENCIES = sa.select(*uses.c["model", "series", "role", "calendar"]).where(
    uses.c.dataset == sa.bindparam("dataset")
)


class SeriesDependency(NamedTuple):
    """A model's dependency on one series of a dataset. A row of the `uses` table."""

    model: str
    series: str  # as named in the model's spec; empty for the dataset's main series
    role: str  # `prices`, or an input's transform
    calendar: str | None  # the calendar of the model's prices, if it overrides the dataset's


@dataclass(frozen=True)
class ModelRecord:
    """A row of the `models` table. JSON columns are parsed on access, so a corrupt one affects only its readers."""

    name: str
    serial: int  # the last write that changed this row
    spec: str
    retired: bool
    version: int | None
    answer: str | None
    checkpoint: str | None
    announced_status: str | None
    scheduled_through: date | None
    state_serial: int  # the last write that changed more than the answer
    pending: str | None
    first_version: int  # earlier versions belong to a retired model of another market with the same name
    withheld: Note | None  # why the answer is suspended, which overrides the status stored in it
    basis: int | None  # the id of the log entry that is the compression dictionary for the next answer
    signals: bytes | None  # the encoded daily signals; None if the last answer was stored in format 0001
    monitor: bytes | None  # the encoded `MonitorState`; None if the last answer was stored before format 0005
    due_at: datetime | None  # when a bar that lacks its last row counts as finished

    @property
    def served_spec(self) -> ModelSpec:
        """The spec of the current version, or the declared spec if there is no version yet."""
        return ModelSpec.model_validate_json(self.spec)

    @property
    def pending_spec(self) -> ModelSpec | None:
        """A spec declared after `served_spec`, for which no version has been promoted."""
        return ModelSpec.model_validate_json(self.pending) if self.pending else None

    @property
    def declared_spec(self) -> ModelSpec:
        """The spec that a requested retrain uses."""
        return self.pending_spec or self.served_spec

    @property
    def served_answer(self) -> Answer:
        """The stored answer. The model must have a current version."""
        return Answer.model_validate_json(self.answer or "")

    @property
    def effective_answer(self) -> Answer:
        """`served_answer`, marked stale if the model is suspended. Expiry is not checked."""
        return self.served_answer.mark_stale(self.withheld)

    @property
    def served_checkpoint(self) -> Checkpoint:
        """The filter state after the bar of `served_answer`."""
        return Checkpoint.model_validate_json(self.checkpoint or "")


def make_unknown_model_error(name: str) -> RegimesError:
    return RegimesError(f"There is no model `{name}`.", "unknown_model", model=name)


def find_model(db: sa.Connection, name: str) -> ModelRecord | None:
    """Return the model `name`, even if it is retired, or None."""
    row = db.execute(_SELECT_MODEL, {"name": name}).first()
    return None if row is None else ModelRecord(**row._mapping)


def get_model(db: sa.Connection, name: str) -> ModelRecord:
    model = find_model(db, name)
    if model is None or model.retired:
        raise make_unknown_model_error(name)
    return model


def list_models_by_name(db: sa.Connection, names: Collection[str]) -> list[ModelRecord]:
    return [ModelRecord(*row) for row in db.execute(_SELECT_BY_NAMES, {"names": list(names)})]


def get_serials(db: sa.Connection, names: Collection[str]) -> dict[str, int]:
    return {row.name: row.serial for row in db.execute(_SELECT_SERIALS, {"names": list(names)})}


def list_models_changed_since(db: sa.Connection, serial: int) -> list[ModelRecord]:
    return [ModelRecord(*row) for row in db.execute(_SELECT_CHANGED, {"since": serial})]


def create_model(tx: WriteTransaction, name: str, spec: ModelSpec) -> None:
    tx.db.execute(
        models.insert(), {"name": name, "serial": tx.serial, "spec": spec.model_dump_json(), "retired": False}
    )


def update_model(tx: WriteTransaction, name: str, **values: Any) -> None:
    """Set the columns in `values`, if any, and make every API process reload the model."""
    update_answers(tx, [{"model": name, "state_serial": tx.serial, **values}])


def update_answers(tx: WriteTransaction, rows: Sequence[dict[str, Any]]) -> None:
    """Apply `rows`, which each have a `model` key and the same columns. API processes reload only the answers."""
    if rows:
        tx.db.execute(_UPDATE_MODEL, [{**row, "serial": tx.serial} for row in rows])


def set_dependencies(tx: WriteTransaction, name: str, specs: Iterable[tuple[ModelSpec, str | None]]) -> None:
    """Replace the dependencies of a model. `specs` pairs each spec with its column's calendar in a wide dataset."""
    tx.db.execute(uses.delete().where(uses.c.model == name))
    calendars = {
        (reference.dataset, reference.column or "", reference.role): (spec.calendar or calendar)
        if label == "prices"
        else None
        for spec, calendar in specs
        for label, reference in spec.series_references.items()
    }
    rows = [
        {"dataset": dataset, **SeriesDependency(name, series, role, calendar)._asdict()}
        for (dataset, series, role), calendar in calendars.items()
    ]
    if rows:
        tx.db.execute(uses.insert(), rows)


def list_dependencies(db: sa.Connection, dataset: str) -> list[SeriesDependency]:
    return [SeriesDependency(*row) for row in db.execute(_SELECT_DEPENDENCIES, {"dataset": dataset})]


def list_datasets_in_use(db: sa.Connection, model: str | None = None) -> list[str]:
    """Return the datasets that `model`, or any model, uses. Inputs come first, to be refreshed before a new bar."""
    query = sa.select(uses.c.dataset).order_by(uses.c.role.in_(MAIN_ROLES), uses.c.dataset)
    return list(dict.fromkeys(db.scalars(query if model is None else query.where(uses.c.model == model))))
