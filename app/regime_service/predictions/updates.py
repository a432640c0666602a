"""Updating the answers of invalidated models.

Updates are computed on a snapshot, outside the write lock, and committed only if the model has not changed since. Any
number of processes can therefore update concurrently or repeatedly, and a crash leaves the invalidations in place.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import sqlalchemy as sa
from pydantic import ValidationError

from regime_service.notes import error_to_note, is_same_note
from regime_service.predictions import daily_signals
from regime_service.predictions.answers import (
    build_answer,
    compute_latest_track,
    compute_recent_track,
    compute_status,
    describe_replaced_series,
    get_intraday_expiry,
    get_suspension_reason,
    load_version_market,
)
from regime_service.predictions.intraday_bars import get_clock, get_last_closed_day
from regime_service.predictions.market_loader import MarketLoader, get_session_calendar
from regime_service.predictions.monitoring import compute_monitor_update
from regime_service.predictions.publication_lag import get_publication_date
from regime_service.predictions.publishing import ModelUpdate, is_equivalent_answer, publish_updates
from regime_service.schemas import Answer, Cause
from regime_service.store import answer_log, invalidations, jobs, models, versions
from regime_service.store.database import Database, WriteTransaction, get_last_serial
from regime_service.store.invalidations import Invalidation
from regime_service.store.models import ModelRecord
from regime_service.store.versions import Version
from regime_service.times import to_sort_key
from regimes.data.times import to_time_number
from regimes.errors import RegimesError
from regimes.filtering import Track, follow
from regimes.results import Checkpoint

log = logging.getLogger(__name__)

# A batch shares its queries and its commit. These limits bound the write transaction and the first model's latency.
_MAX_BATCH_MODELS = 100
_MAX_BATCH_SECONDS = 0.25
_NO_DATASET = "\t"  # no dataset has this name


@dataclass(frozen=True)
class InvalidationRange:
    """The earliest dates of one model that a set of invalidations affects. `date.max` means none."""

    restate_from: date  # the first date whose published answer used data that has been corrected
    refilter_from: date  # the first date that the filter has consumed and must process again


@dataclass(frozen=True)
class _UpdateBatch:
    serial: int  # of the last write in the snapshot
    name_count: int  # how many of the requested names were processed in time
    invalidated_models: list[ModelRecord]
    updates: list[ModelUpdate]  # for those of `invalidated_models` that serve an answer


def update_invalidated_models(
    database: Database, names: Sequence[str] | None = None, deadline: float = float("inf")
) -> list[str]:
    """Update the models `names`, or all invalidated ones. Return those not done by the `time.monotonic` `deadline`."""
    if names is None:
        with database.read() as db:
            names = invalidations.list_invalidated_models(db)
    pending, batch_size = list(names), _MAX_BATCH_MODELS
    while pending and time.monotonic() < deadline:
        with database.read() as db:
            batch = _compute_batch(db, pending[:batch_size])
        del pending[: batch.name_count]
        batch_size = min(2 * batch.name_count, _MAX_BATCH_MODELS)
        if batch.invalidated_models:
            with database.write() as tx:
                pending += _commit_batch(tx, batch)
    return pending


def invalidate_models(database: Database, names: Sequence[str], *, only_new_bars: bool = False) -> None:
    """Request a full recomputation of the answers of the models `names`, or only a search for new bars."""
    invalidation = Invalidation(_NO_DATASET if only_new_bars else "", appends=only_new_bars)
    with database.write() as tx:
        invalidations.add_invalidations(tx, {(name, ""): invalidation for name in names})


def update_models_in_reverse_order(database: Database) -> None:
    """Update all invalidated models in reverse name order, to share the work with a writer, which goes forward."""
    with database.read() as db:
        names = invalidations.list_invalidated_models(db)
    update_invalidated_models(database, sorted(names, reverse=True))


def compute_invalidation_range(version: Version, answer: Answer, changes: Sequence[Invalidation]) -> InvalidationRange:
    """Return how far before its current `answer` the `changes` affect `version`."""
    spec, restate_dates, refilter_dates = version.spec, [date.max], [date.max]
    changes_by_series = defaultdict(list)
    for change in changes:
        changes_by_series[change.dataset, change.series].append(change)
    input_segments = spec.input_segments
    for label, reference in spec.series_references.items():
        for change in changes_by_series[reference.dataset, reference.column or ""]:
            if change.since == date.max:
                # A bar was rejected or resolved, which is part of a basket's answer.
                refilter_dates.append(answer.as_of if spec.assets else date.max)
            elif label not in input_segments:
                # A rescaling preserves the returns of a price, but not the level of a rate.
                since = change.returns_since if reference.role == "prices" else change.since
                restate_dates.append(get_publication_date(since, spec.publication_lag))
                refilter_dates.append(get_publication_date(change.since, spec.publication_lag))
            else:
                name, segment = input_segments[label]
                known_date = np.busday_offset(change.since, segment.lag or 0, roll="backward").item()
                since = change.returns_since if reference.role == "log_return" else change.since
                if not change.appends and since != date.max:
                    restate_dates.append(get_clock(spec).parse_time(since, "start"))
                is_known = known_date <= get_last_closed_day(spec, answer.as_of)
                if not change.appends or is_known or answer.inputs[name].late:
                    refilter_dates.append(min(get_clock(spec).parse_time(change.since, "start"), answer.as_of))
    earliest_dates, last_key = (
        (min(dates, key=to_sort_key) for dates in (restate_dates, refilter_dates)),
        to_sort_key(answer.as_of),
    )
    return InvalidationRange(*(day if to_sort_key(day) <= last_key else date.max for day in earliest_dates))


def build_update(
    loader: MarketLoader,
    model: ModelRecord,
    version: Version,
    previous: Answer | None,
    track: Track,
    cause: Cause,
    after: Checkpoint | None = None,
) -> ModelUpdate:
    """Return the update that serves the last estimate of `track`, which covers all bars or those since `after`."""
    answer = build_answer(loader, version, track, cause)
    if after and model.signals:
        signals = daily_signals.append_signals(model.signals, after, track)
    else:
        signals = daily_signals.encode_signals(track)
    suspension_reason = get_suspension_reason(loader, version, answer)
    monitor = compute_monitor_update(loader, model, version, track, after)
    due_at = loader.get_progress(version.spec).due_at
    return ModelUpdate(
        model, version, previous, answer, track.checkpoint, suspension_reason, signals, monitor, due_at=due_at
    )


def _compute_batch(db: sa.Connection, names: list[str]) -> _UpdateBatch:
    """Compute the updates of as many of `names` as fit in `_MAX_BATCH_SECONDS`."""
    serial, deadline, loader = get_last_serial(db), time.monotonic() + _MAX_BATCH_SECONDS, MarketLoader(db)
    changes = invalidations.get_invalidations(db, names)
    records = {model.name: model for model in models.list_models_by_name(db, changes)}
    current = versions.get_current_versions(db, changes)
    checkpoints = {name: _get_resumable_checkpoint(records[name]) for name in current if not records[name].retired}
    with suppress(RegimesError):  # The affected model raises the same error when its market is loaded.
        loader.prefetch_points((current[name].spec, after) for name, after in checkpoints.items() if after)
    invalidated_models, updates = list[ModelRecord](), list[ModelUpdate]()
    for index, name in enumerate(names):
        if invalidated_models and time.monotonic() > deadline:
            return _UpdateBatch(serial, index, invalidated_models, updates)
        if name in records:
            invalidated_models.append(records[name])
        if name in checkpoints:
            with suppress(ValidationError):  # A corrupt answer is reported to its readers, and blocks no other model.
                updates.append(
                    _update_or_suspend(loader, records[name], current[name], changes[name], checkpoints[name])
                )
    return _UpdateBatch(serial, len(names), invalidated_models, updates)


def _get_resumable_checkpoint(model: ModelRecord) -> Checkpoint | None:
    """Return the stored checkpoint, unless it is corrupt or of an earlier format, or the model is suspended."""
    with suppress(ValidationError):
        return model.served_checkpoint if model.monitor and not model.withheld else None
    return None


def _update_or_suspend(
    loader: MarketLoader, model: ModelRecord, version: Version, changes: list[Invalidation], after: Checkpoint | None
) -> ModelUpdate:
    """Compute the update of `model`. If that fails, return an update that suspends its previous answer."""
    previous = model.served_answer
    try:
        return _compute_update(loader, model, version, previous, changes, after)
    except sa.exc.DBAPIError:
        raise
    except Exception as error:
        reason = error_to_note(error, f"`{model.name}` cannot use its data. ")
        log.warning("%s", reason, exc_info=not isinstance(error, RegimesError))
        needs_retrain = reason.code == "replaced_series" and not is_same_note(reason, model.withheld)
        return ModelUpdate(model, version, previous, suspension_reason=reason, needs_retrain=needs_retrain)


def _compute_update(
    loader: MarketLoader,
    model: ModelRecord,
    version: Version,
    previous: Answer,
    changes: list[Invalidation],
    after: Checkpoint | None,
) -> ModelUpdate:
    """Resume the filter from `after` if `changes` only append bars. Otherwise filter the whole history."""
    affected = compute_invalidation_range(version, previous, changes)
    needs_full_pass = any(not change.dataset for change in changes) or previous.status == "historical"
    is_append_only = affected.refilter_from == date.max and not needs_full_pass
    if after and is_append_only and not describe_replaced_series(loader, version):
        market = loader.load_market(version.spec, after)
        if not len(market.bars.times):
            reason = get_suspension_reason(loader, version, previous)
            due_at, answer = loader.get_progress(version.spec).due_at, _extend_expiry(loader, version, previous, after)
            return ModelUpdate(model, version, previous, answer, suspension_reason=reason, due_at=due_at)
        with suppress(RegimesError):  # A few rows can fail a check that the whole history passes.
            track = follow([version], market, after=after)
            return build_update(loader, model, version, previous, track, "market", after)

    track = compute_latest_track(loader, version)
    last_date, is_correction = track.latest.as_of, affected.restate_from != date.max
    causes = {change.cause for change in changes}
    cause: Cause = "market"
    if last_date <= previous.as_of and (is_correction or len(causes) == 1):
        cause = "correction" if is_correction else causes.pop()
    update = build_update(loader, model, version, previous, track, cause)
    restated = []
    if is_correction:
        changed_datasets = {change.dataset for change in changes}
        restated = _restate_answers(loader, model.name, changed_datasets, affected.restate_from, before=last_date)
    replay_end = versions.get_replay_end_date(loader.db, model.name, version.lineage)
    needs_replay = to_sort_key(affected.refilter_from) <= to_sort_key(replay_end)
    return replace(update, restated=restated, needs_replay=needs_replay)


def _extend_expiry(loader: MarketLoader, version: Version, answer: Answer, after: Checkpoint) -> Answer | None:
    """Return `answer` with a later expiry if the feed has reported an intraday bar without a trade."""
    if not (answer.valid_until and loader.get_progress(version.spec).last_finished):
        return None
    calendar = get_session_calendar(loader, version.spec, version.calendars.get("prices"))
    return answer.model_copy(update={"valid_until": get_intraday_expiry(loader, version.spec, calendar, after)})


def _restate_answers(
    loader: MarketLoader, model: str, changed_datasets: set[str], since: date, before: date
) -> list[Answer]:
    """Return a new revision of each published answer that a correction changes, from the version that published it."""
    latest_revisions = {answer.as_of: answer for answer in answer_log.list_answers(loader.db, model, since)}
    published = [answer for day, answer in latest_revisions.items() if to_sort_key(day) < to_sort_key(before)]
    restated: list[Answer] = []
    for number in {answer.version for answer in published}:
        version = versions.find_valid_version(loader.db, model, number)
        if version and not changed_datasets.isdisjoint(version.spec.datasets):
            with suppress(RegimesError):  # An old version that cannot read the current data keeps its answers.
                restated += _recompute_answers(loader, version, [old for old in published if old.version == number])
    return restated


def _recompute_answers(loader: MarketLoader, version: Version, answers: list[Answer]) -> Iterator[Answer]:
    """Recompute `answers`, which are in date order, on the current data, and yield those that differ."""
    market, track = load_version_market(loader, version), None
    for old in answers:
        if to_time_number(old.as_of) not in market.bars.times:
            continue
        prefix = market.through(old.as_of)
        track = (
            follow([version], prefix, track.checkpoint) if track else compute_recent_track(loader.db, version, prefix)
        )
        status, detail = compute_status(track.latest, old.inputs) if old.valid_until else (old.status, None)
        fields = {"cause": "correction", "uses_future_data": True, "status": status, "detail": detail}
        if not is_equivalent_answer(old, new := old.model_copy(update=dict(track.latest) | fields)):
            yield new


def _commit_batch(tx: WriteTransaction, batch: _UpdateBatch) -> list[str]:
    """Publish `batch`. Return the models that have changed since its snapshot, which must be computed again."""
    serials = models.get_serials(tx.db, [model.name for model in batch.invalidated_models])
    unchanged = {model.name: model for model in batch.invalidated_models if serials[model.name] == model.serial}
    invalidations.clear_invalidations(tx, unchanged, through_serial=batch.serial)
    publish_updates(tx, [update for update in batch.updates if update.model.name in unchanged])
    for model in unchanged.values():
        if model.version is None and not model.retired:  # A first fit that failed may succeed on the new data.
            models.update_model(tx, model.name)
            if (job := jobs.find_latest_job(tx.db, "retrain", model.name)) and job.state == "failed":
                jobs.enqueue_job(tx, "retrain", model.name)
    return [model.name for model in batch.invalidated_models if model.name not in unchanged]
