"""Immutable model versions, and the refits of each walk-forward history (stored as a `replay`)."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache

import sqlalchemy as sa

from regime_service import limits
from regime_service.schemas import VersionMetadata
from regime_service.store.database import WriteTransaction
from regime_service.store.tables import models, refits, replays, versions
from regimes.errors import Note, RegimesError
from regimes.evaluation import Refit
from regimes.fitting import Fit

_SELECT_VERSION = sa.select(versions.c.body, versions.c.checksum).where(
    versions.c.model == sa.bindparam("model"), versions.c.number == sa.bindparam("number")
)
_SELECT_CURRENT_VERSIONS = (
    sa.select(versions.c.body, versions.c.checksum)
    .join(models, (models.c.name == versions.c.model) & (models.c.version == versions.c.number))
    .where(models.c.name.in_(sa.bindparam("names", expanding=True)))
)
_SELECT_REPLAYS = replays.select().where(replays.c.model.in_(sa.bindparam("names", expanding=True)))


class Version(Fit, VersionMetadata):
    """A fit in the registry. Its JSON is also the export, which `regimes.Fit.model_validate_json` loads."""


@dataclass(frozen=True)
class VersionRecord:
    """The metadata of a version, without its fit. `held` lists the reasons why it needs approval."""

    number: int
    trained_through: date
    held: list[Note]
    promoted_at: datetime | None
    discarded_at: datetime | None


def list_version_records(db: sa.Connection, model: str, limit: int | None = None) -> list[VersionRecord]:
    """Return the versions of `model`, newest first."""
    query = sa.select(*versions.c["number", "trained_through", "held", "promoted_at", "discarded_at"])
    rows = db.execute(query.where(versions.c.model == model).order_by(versions.c.number.desc()).limit(limit))
    return [VersionRecord(*row) for row in rows]


def get_version(db: sa.Connection, model: str, number: int) -> Version:
    row = db.execute(_SELECT_VERSION, {"model": model, "number": number}).first()
    if row is None:
        raise RegimesError(f"`{model}` has no version {number}.", "unknown_version", model=model, version=number)
    if (version := _parse_version(*row)) is None:
        raise RegimesError(
            f"Version {number} of `{model}` is corrupt in the database. Promote another, retrain, or restore a backup.",
            "corrupt_version",
            model=model,
            version=number,
        )
    return version


def get_current_versions(db: sa.Connection, names: Collection[str]) -> dict[str, Version]:
    """Return the current version of each model in `names`, omitting corrupt versions."""
    rows = db.execute(_SELECT_CURRENT_VERSIONS, {"names": list(names)})
    return {version.model: version for row in rows if (version := _parse_version(*row))}


def find_valid_version(db: sa.Connection, model: str, number: int | None) -> Version | None:
    """Return version `number` of `model`, or None if it does not exist or is corrupt."""
    try:
        return get_version(db, model, number) if number else None
    except RegimesError:
        return None


def add_version(tx: WriteTransaction, version: Version) -> None:
    body = version.model_dump_json()
    key_columns = {"model": version.model, "number": version.version, "trained_through": version.trained_through}
    tx.db.execute(
        versions.insert(), {**key_columns, "held": version.held, "body": body, "checksum": _compute_checksum(body)}
    )


def mark_promoted(tx: WriteTransaction, model: str, number: int) -> None:
    tx.db.execute(versions.update().where(_match_version(model, number)).values(promoted_at=tx.now))


def mark_discarded(tx: WriteTransaction, model: str, number: int) -> None:
    tx.db.execute(versions.update().where(_match_version(model, number)).values(discarded_at=tx.now))


def find_uncertainty_json(db: sa.Connection, model: str, number: int) -> str | None:
    body: str | None = db.scalar(sa.select(versions.c.uncertainty).where(_match_version(model, number)))
    return body


def save_uncertainty(tx: WriteTransaction, model: str, number: int, body: str) -> None:
    tx.db.execute(versions.update().where(_match_version(model, number)).values(uncertainty=body))


def load_refits(db: sa.Connection, model: str, lineage: str) -> list[Refit]:
    query = sa.select(refits.c.body).where(refits.c.model == model, refits.c.lineage == lineage).order_by(refits.c.day)
    return list(map(_parse_refit, db.scalars(query)))


def get_replay_end_date(db: sa.Connection, model: str, lineage: str) -> date:
    """Return the date up to which every scheduled refit is stored, or `date.min` if there is none."""
    return get_replay_end_dates(db, [model]).get((model, lineage), date.min)


def get_replay_end_dates(db: sa.Connection, names: Collection[str]) -> dict[tuple[str, str], date]:
    """Return `get_replay_end_date` for the models in `names`, by (model, lineage)."""
    return {(row.model, row.lineage): row.through for row in db.execute(_SELECT_REPLAYS, {"names": list(names)})}


def mark_replays_outdated(tx: WriteTransaction, model: str) -> None:
    """Record that no walk-forward history of `model` is complete. Its refits remain, for reuse where keys match."""
    tx.db.execute(replays.update().filter_by(model=model).values(through=date.min))


def save_replay(tx: WriteTransaction, model: str, lineage: str, new_refits: Sequence[Refit], through: date) -> bool:
    """Replace the refits of a walk-forward history, writing only those that differ. Return whether any did."""
    key_columns, bodies = (
        {"model": model, "lineage": lineage},
        {refit.day: refit.model_dump_json() for refit in new_refits},
    )
    stored_bodies = {row.day: row.body for row in tx.db.execute(refits.select().filter_by(**key_columns))}
    for day, body in stored_bodies.items():
        # A refit that an earlier release stored lacks the fields added since, but has not changed.
        if day in bodies and bodies[day] != body and Refit.model_validate_json(body).model_dump_json() == bodies[day]:
            bodies[day] = body
    new_rows = [
        {**key_columns, "day": day, "body": body} for day, body in bodies.items() if stored_bodies.get(day) != body
    ]
    outdated_days = [day for day, body in stored_bodies.items() if bodies.get(day) != body]
    tx.db.execute(refits.delete().filter_by(**key_columns).where(refits.c.day.in_(outdated_days)))
    if new_rows:
        tx.db.execute(refits.insert(), new_rows)
    tx.db.execute(replays.delete().filter_by(**key_columns))
    tx.db.execute(replays.insert(), {**key_columns, "through": through})
    return bool(new_rows or outdated_days)


@lru_cache(maxsize=limits.MAX_UNIVERSE_MODELS + 500)
def _parse_version(body: str, checksum: str) -> Version | None:
    """Parse `body`, or return None if it does not match `checksum`."""
    return Version.model_validate_json(body) if _compute_checksum(body) == checksum else None


@lru_cache(maxsize=500)
def _parse_refit(body: str) -> Refit:
    return Refit.model_validate_json(body)


def _match_version(model: str, number: int) -> sa.ColumnElement[bool]:
    return (versions.c.model == model) & (versions.c.number == number)


def _compute_checksum(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()
