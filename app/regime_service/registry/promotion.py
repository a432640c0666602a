"""Registering candidate versions, and selecting the version that a model serves."""

from dataclasses import replace

import sqlalchemy as sa

from regime_service.predictions.answers import PrecomputedTrack, compute_latest_track, describe_replaced_series
from regime_service.predictions.market_loader import MarketLoader
from regime_service.predictions.publishing import publish_updates
from regime_service.predictions.updates import build_update
from regime_service.registry.candidates import CandidateVersion, compare_candidate
from regime_service.registry.lifecycle import record_dependencies
from regime_service.registry.queries import find_held_version
from regime_service.schemas import Answer, Job
from regime_service.spec import ModelSpec
from regime_service.store import audit, datasets, events, jobs, models, versions
from regime_service.store.database import Database, Precondition, WriteTransaction
from regime_service.store.models import ModelRecord
from regime_service.store.versions import Version
from regimes.errors import Note, RegimesError


def register_candidate(
    tx: WriteTransaction, job: Job, candidate: CandidateVersion, *, is_replay_queued: bool = False
) -> Version:
    """Add `candidate` as the next version of the job's model.

    It is promoted if it passes the fit checks and its regimes match the current version's, and held otherwise.
    """
    model = models.get_model(tx.db, job.model)
    newest = versions.list_version_records(tx.db, model.name, limit=1)
    current = versions.find_valid_version(tx.db, model.name, model.version)
    version = Version(
        **dict(candidate.fit),
        model=model.name,
        version=newest[0].number + 1 if newest else 1,
        created_at=tx.now,
        job=job.id,
        spec=candidate.spec,
        data_revisions=candidate.revisions,
        calendars=candidate.calendars,
        lineage=candidate.spec.lineage,
        compared_with=current.version if current else None,
        comparison=compare_candidate(tx.db, candidate, current),
        held=[],
    )
    hold_reasons = _list_hold_reasons(model, current, version)
    if replaced_series := describe_replaced_series(MarketLoader(tx.db), version):
        hold_reasons.append(replaced_series)
        jobs.ensure_job_queued(tx, "retrain", model.name)
    version = version.model_copy(update={"held": hold_reasons})
    versions.add_version(tx, version)
    if hold_reasons:
        events.emit_event(tx, model.name, "held", version=version.version, reasons=hold_reasons)
    else:
        _serve_version(tx, model, version, candidate.precomputed_track, is_replay_queued=is_replay_queued)
    return version


def promote_version(
    database: Database,
    actor: str,
    name: str,
    number: int | None,
    expected: int | None = None,
    precondition: Precondition | None = None,
) -> Answer:
    """Make version `number` current, and return its answer. None rolls back to the previous promoted version.

    If `expected` is given, it must be the current version's number, or 0 if the model has no current version.
    """
    with database.read() as db:
        if precondition:
            precondition(db)
        version = _select_version(db, models.get_model(db, name), number, expected)
        revisions = datasets.get_revisions(db, version.spec.datasets)
        track = PrecomputedTrack(compute_latest_track(MarketLoader(db), version), revisions)
    with database.write(actor, precondition) as tx:
        model = models.get_model(tx.db, name)
        selected = _select_version(tx.db, model, number, expected)
        if selected.version != model.version:
            _serve_version(tx, model, selected, track if selected.version == version.version else None)
        return models.get_model(tx.db, name).effective_answer.with_status_at(tx.now)


def discard_pending_changes(tx: WriteTransaction, name: str, number: int | None, *, has_etag: bool) -> None:
    """Discard a model's held version, which must be `number` if given, and its pending spec. The version is kept.

    A held version that superseded another must be identified, by `number` or by the model's entity tag.
    """
    model = models.get_model(tx.db, name)
    held_version = find_held_version(tx.db, model)
    if number and number != (held := held_version.version if held_version else None):
        message = f"The held version of `{name}` is {held or 'none'}, not {number}. Nothing was changed."
        raise RegimesError(message, "version_conflict", reason="unexpected_held_version", held=held, expected=number)
    if not (held_version or model.pending):
        message = f"`{name}` has no held version and no pending spec."
        raise RegimesError(message, "version_conflict", reason="nothing_to_discard", model=name)
    if held_version and not (number or has_etag):
        _reject_ambiguous_discard(tx.db, model)
    if held_version:
        versions.mark_discarded(tx, name, held_version.version)
    for job in jobs.list_active_jobs(tx.db, name) if model.pending else ():
        is_replay_of_current = job.version is not None and job.version == model.version
        if job.kind == "retrain" and not (job.is_scheduled or is_replay_of_current):
            jobs.cancel_job(tx, job)
    models.update_model(tx, name, pending=None)
    record_dependencies(tx, name)
    audit.record_action(tx, "discard", name, version=held_version.version if held_version else None)


def _reject_ambiguous_discard(db: sa.Connection, model: ModelRecord) -> None:
    """Raise `version_conflict` if the held version superseded one that was still held, which the caller may mean."""
    newest, *earlier = versions.list_version_records(db, model.name, limit=2)
    for record in earlier:
        if not (record.promoted_at or record.discarded_at) and record.number >= model.first_version:
            raise RegimesError(
                f"Version {newest.number} of `{model.name}` has superseded the held version {record.number}. "
                "Nothing was changed. Give the `version` to discard.",
                "version_conflict",
                reason="ambiguous_held_version",
                held=newest.number,
                superseded=record.number,
            )


def _list_hold_reasons(model: ModelRecord, current: Version | None, version: Version) -> list[Note]:
    reasons = [*version.problems, *(version.comparison.shifts if version.comparison else [])]
    if model.version is not None and current is None:
        text = f"Version {model.version} is corrupt, so its regimes could not be compared."
        reasons.append(Note(text, "corrupt_current_version", version=model.version))
    if current and not any(
        spec.matches_resolved_spec(version.spec) for spec in (model.served_spec, model.declared_spec)
    ):
        reasons.append(Note("Its spec was changed or discarded while it was being fitted.", "spec_changed"))
    return reasons


def _select_version(db: sa.Connection, model: ModelRecord, number: int | None, expected: int | None) -> Version:
    """Load the version that `promote_version` is to serve, or raise `version_conflict`."""
    name, current = model.name, model.version or 0
    if expected is not None and expected != current:
        message = f"The current version of `{name}` is {current or 'none'}, not {expected}. Nothing was changed."
        raise RegimesError(message, "version_conflict", reason="unexpected_version", current=current, expected=expected)
    if not number:
        promoted = (record.number for record in versions.list_version_records(db, name) if record.promoted_at)
        number = next((earlier for earlier in promoted if model.first_version <= earlier < current), None)
    if number is None:
        message = f"`{name}` has served no earlier version. Promote one by its number."
        raise RegimesError(message, "version_conflict", reason="no_earlier_version", model=name)
    version = versions.get_version(db, name, number)
    if number < model.first_version and not _has_same_market(model.served_spec, version.spec):
        raise RegimesError(
            f"Version {number} is a model of {version.spec.prices}, from before `{name}` was retired and redeclared. "
            "Declare that spec again instead.",
            "version_conflict",
            reason="version_of_another_market",
            version=number,
            prices=version.spec.prices,
        )
    return version


def _has_same_market(spec: ModelSpec, resolved: ModelSpec) -> bool:
    has_same_assets = spec.assets == resolved.assets or (spec.assets == "all" and bool(resolved.assets))
    return (spec.prices, spec.column) == (resolved.prices, resolved.column) and has_same_assets


def _serve_version(
    tx: WriteTransaction,
    model: ModelRecord,
    version: Version,
    precomputed: PrecomputedTrack | None,
    *,
    is_replay_queued: bool = False,
) -> None:
    """Make `version` current, and publish its answer."""
    name, number, loader = model.name, version.version, MarketLoader(tx.db)
    events.emit_event(tx, name, "promotion", version=number, previous=model.version, by=tx.actor)
    track = (
        precomputed.track if precomputed and precomputed.is_current(tx.db) else compute_latest_track(loader, version)
    )
    update = build_update(loader, model, version, model.served_answer if model.answer else None, track, "model")
    # A correction recomputes the refits of the current version only, so those of this one may be outdated.
    needs_replay = version.data_revisions != datasets.get_revisions(tx.db, version.data_revisions)
    publish_updates(tx, [replace(update, needs_replay=needs_replay)], is_replay_queued=is_replay_queued)
    models.update_model(tx, name, **_get_spec_columns(tx.db, model, version))
    versions.mark_promoted(tx, name, number)
    audit.record_action(tx, "promote", name, version=number, previous=model.version)
    record_dependencies(tx, name)


def _get_spec_columns(db: sa.Connection, model: ModelRecord, version: Version) -> dict[str, str | None]:
    """Return the `spec` and `pending` columns to set. A spec remains pending until a version of it is served."""
    if model.declared_spec.matches_resolved_spec(version.spec):
        return {"spec": model.pending or model.spec, "pending": None}
    if model.served_spec.matches_resolved_spec(version.spec):
        return {}
    awaits_first_fit = model.version is None and any(
        job.kind == "retrain" for job in jobs.list_active_jobs(db, model.name)
    )
    return {
        "spec": version.spec.with_metadata_of(model.served_spec).model_dump_json(),
        "pending": model.spec if awaits_first_fit else model.pending,
    }
