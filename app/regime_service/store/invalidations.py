"""Invalidations: writes that a model has not yet processed. A model that has one has the status `behind`."""

from collections.abc import Collection, Mapping
from datetime import date
from typing import NamedTuple

import sqlalchemy as sa

from regime_service.schemas import Cause
from regime_service.store.database import WriteTransaction
from regime_service.store.tables import marks


class Invalidation(NamedTuple):
    """The effect of one write on one series that a model depends on. A row of the `marks` table.

    `date.max` means that no date is affected. An empty `dataset` requests a full recomputation of the model's answer.
    """

    dataset: str = ""
    series: str = ""  # as named in the model's spec
    cause: Cause = "market"
    since: date = date.max  # the first date that changed
    returns_since: date = date.max  # the first date that changed by more than a rescaling
    appends: bool = False  # whether every change is later than the previous last value of the series


_SELECT_BY_MODELS = sa.select(marks.c.model, *marks.c[Invalidation._fields]).where(
    marks.c.model.in_(sa.bindparam("models", expanding=True))
)
_SELECT_INVALIDATED_MODELS = (
    sa.select(marks.c.model).group_by(marks.c.model).order_by(sa.func.min(marks.c.serial), marks.c.model)
)
_SELECT_OLDEST_WRITE = (
    sa.select(marks.c.serial, sa.func.count()).group_by(marks.c.serial).order_by(marks.c.serial).limit(1)
)
_SELECT_COUNT = sa.select(sa.func.count()).select_from(marks)
_DELETE_THROUGH_SERIAL = marks.delete().where(
    marks.c.model.in_(sa.bindparam("models", expanding=True)), marks.c.serial <= sa.bindparam("through")
)


def add_invalidations(tx: WriteTransaction, invalidations: Mapping[tuple[str, str], Invalidation]) -> None:
    """Store `invalidations`, whose keys are (model, series), with the serial of `tx`."""
    if rows := [
        {"model": model, "serial": tx.serial, **invalidation._asdict()}
        for (model, _), invalidation in invalidations.items()
    ]:
        tx.db.execute(marks.insert(), rows)


def get_invalidations(db: sa.Connection, models: Collection[str]) -> dict[str, list[Invalidation]]:
    by_model: dict[str, list[Invalidation]] = {}
    for model, *fields in db.execute(_SELECT_BY_MODELS, {"models": list(models)}):
        by_model.setdefault(model, []).append(Invalidation(*fields))
    return by_model


def list_invalidated_models(db: sa.Connection) -> list[str]:
    """Return the names of the models that have invalidations, longest-waiting first."""
    return list(db.scalars(_SELECT_INVALIDATED_MODELS))


def count_invalidations(db: sa.Connection) -> int:
    return db.scalar(_SELECT_COUNT) or 0


def find_oldest_pending_write(db: sa.Connection) -> tuple[int, int] | None:
    """Return the serial of the earliest write that still has invalidations, and their count."""
    row = db.execute(_SELECT_OLDEST_WRITE).first()
    return None if row is None else (row[0], row[1])


def clear_invalidations(tx: WriteTransaction, models: Collection[str], through_serial: int) -> None:
    """Delete the invalidations of `models` whose write serial is at most `through_serial`."""
    tx.db.execute(_DELETE_THROUGH_SERIAL, {"models": list(models), "through": through_serial})
