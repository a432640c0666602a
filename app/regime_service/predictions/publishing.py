"""Storing the new answers of many models in one transaction, with their events and follow-up jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from math import isclose

from regime_service.notes import is_same_note
from regime_service.predictions.monitoring import MonitorUpdate
from regime_service.schemas import Answer
from regime_service.store import answer_log, events, forecasts, jobs, models, versions
from regime_service.store.answer_log import AnswerLogEntry
from regime_service.store.database import WriteTransaction
from regime_service.store.events import PendingEvent
from regime_service.store.models import ModelRecord
from regime_service.store.versions import Version
from regime_service.times import to_sort_key
from regimes.errors import Note
from regimes.evaluation.sequential import describe_alert
from regimes.results import Checkpoint

PROBABILITY_TOLERANCE = 1e-6  # Smaller differences are floating-point error.


@dataclass(frozen=True)
class ModelUpdate:
    """The new state of one model. Where a field is None, except the suspension, the stored value is retained."""

    model: ModelRecord
    version: Version
    previous: Answer | None
    answer: Answer | None = None
    checkpoint: Checkpoint | None = None
    suspension_reason: Note | None = None  # why the answer is served as stale, whatever its own status
    signals: bytes | None = None
    monitor: MonitorUpdate | None = None
    restated: Sequence[Answer] = ()  # new revisions for earlier dates
    needs_replay: bool = False
    needs_retrain: bool = False
    due_at: datetime | None = None  # when a running intraday bar counts as finished; None is stored too


def publish_updates(tx: WriteTransaction, updates: Sequence[ModelUpdate], *, is_replay_queued: bool = False) -> None:
    """Log and serve the answers of `updates`, emit their events, and enqueue the jobs that they need."""
    new_entries = _log_answers(tx, updates)
    replay_end_dates = versions.get_replay_end_dates(tx.db, [update.model.name for update in updates])
    pending_events, rows = [], []
    for update in updates:
        model, version, entry = update.model, update.version, new_entries.get(update.model.name)
        answer = entry.answer if entry else update.previous
        assert answer, "a model with a version has an answer"
        effective_answer = answer.mark_stale(update.suspension_reason)
        pending_events += _build_events(tx.now, update, effective_answer, entry)
        if not is_same_note(update.suspension_reason, model.withheld):
            answer_log.record_withholding(tx, model.name, update.suspension_reason)
        if update.previous and (update.previous.valid_until is None) != (answer.valid_until is None):
            models.update_model(tx, model.name)  # API processes must reload the model's calendar.
        replay_end = date.max if is_replay_queued else replay_end_dates.get((model.name, version.lineage), date.min)
        scheduled_through = _enqueue_jobs(tx, update, answer, replay_end)
        rows.append(
            {
                "model": model.name,
                "version": version.version,
                "answer": entry.text if entry else model.answer,
                "basis": (entry.basis or entry.id) if entry else model.basis,
                "checkpoint": update.checkpoint.model_dump_json() if update.checkpoint else model.checkpoint,
                "withheld": update.suspension_reason,
                "signals": update.signals or model.signals,
                "monitor": update.monitor.state.encode() if update.monitor else model.monitor,
                "announced_status": effective_answer.get_status_at(tx.now),
                "scheduled_through": scheduled_through,
                "due_at": update.due_at,
            }
        )
    forecasts.save_forecasts(tx, [row for update in updates if update.monitor for row in update.monitor.rows])
    events.append_events(tx, pending_events)
    models.update_answers(tx, rows)


def invalidate_history(tx: WriteTransaction, version: Version) -> None:
    """Stop serving the stored walk-forward history of the model of `version`, and queue a job to recompute it."""
    versions.mark_replays_outdated(tx, version.model)
    models.update_model(tx, version.model)
    jobs.ensure_job_queued(tx, "replay", version.model, version=version.version)


def emit_status_changes(tx: WriteTransaction, names: Sequence[str]) -> None:
    """Emit a `status` event for each of the models `names` whose status has changed with the passage of time."""
    pending_events, rows = [], []
    for model in models.list_models_by_name(tx.db, names):
        if model.answer:
            answer = model.effective_answer
            pending_events += _build_status_events(tx.now, model, answer)
            rows.append({"model": model.name, "announced_status": answer.get_status_at(tx.now)})
    events.append_events(tx, pending_events)
    models.update_answers(tx, rows)


def is_equivalent_answer(old: Answer, new: Answer) -> bool:
    """Return whether two answers have the same estimate, apart from floating-point error and message wording."""
    return (
        all(
            getattr(old, name) == getattr(new, name)
            for name in ("as_of", "version", "regime", "signal", "signal_since")
        )
        and _get_anomaly_keys(old) == _get_anomaly_keys(new)
        and all(
            abs(probability - new.probabilities[state]) < PROBABILITY_TOLERANCE
            for state, probability in old.probabilities.items()
        )
        and isclose(old.next_volatility or 0, new.next_volatility or 0, rel_tol=PROBABILITY_TOLERANCE)
    )


def _get_anomaly_keys(answer: Answer) -> list[tuple[object, ...]]:
    return [(anomaly.series, anomaly.date, anomaly.through, anomaly.code, anomaly.value) for anomaly in answer.doubts]


def _get_status_key(answer: Answer) -> tuple[object, ...]:
    return (
        answer.status,
        answer.valid_until,
        answer.next_as_of,
        [(input_status.late, input_status.used, input_status.end) for input_status in answer.inputs.values()],
    )


def _log_answers(tx: WriteTransaction, updates: Sequence[ModelUpdate]) -> dict[str, AnswerLogEntry]:
    """Log the restated answers, and each new answer that differs from the served one. Return the latter by model."""
    entries, new_entries = [], {}
    for update in updates:
        model, previous, answer = update.model, update.previous, update.answer
        basis = model.basis if model.version == update.version.version else None
        entries += [AnswerLogEntry(restated, basis, served=False) for restated in update.restated]
        if answer is None:
            continue
        if previous and is_equivalent_answer(previous, answer) and _get_status_key(previous) == _get_status_key(answer):
            continue
        new_entries[model.name] = AnswerLogEntry(answer, basis)
        entries.append(new_entries[model.name])
    answer_log.append_answers(tx, entries)
    return new_entries


def _build_events(
    now: datetime, update: ModelUpdate, answer: Answer, entry: AnswerLogEntry | None
) -> list[PendingEvent]:
    """Return the events of `update`. `answer` is what readers get, and `entry` is its log entry if it is new."""
    name, previous, pending_events = update.model.name, update.previous, []
    if update.restated:
        days = sorted(restated.as_of for restated in update.restated)
        pending_events.append(events.build_event(now, name, "correction", days=days))
    if entry and answer is entry.answer and answer.get_status_at(now) == answer.status:
        pending_events.append(PendingEvent(name, "answer", answer=entry.id))
    elif entry:
        pending_events.append(events.build_event(now, name, "answer", answer=answer.with_status_at(now)))
    if entry and previous and (previous.regime, previous.signal) != (answer.regime, answer.signal):
        field_names = {"as_of", "regime", "signal", "cause", "status", "valid_until"}
        fields = answer.with_status_at(now).model_dump(include=field_names)
        fields |= {"previous_regime": previous.regime, "previous_signal": previous.signal}
        pending_events.append(events.build_event(now, name, "regime_change", **fields))
        if previous.signal != answer.signal:
            pending_events.append(events.build_event(now, name, "signal_change", **fields))
    if update.monitor and (alert := update.monitor.state.tests.alert) != update.monitor.previous_alert:
        fields = {"alert": alert, "previous": update.monitor.previous_alert, "as_of": answer.as_of}
        pending_events.append(events.build_event(now, name, "monitoring", **fields, detail=describe_alert(alert)))
    return pending_events + _build_status_events(now, update.model, answer)


def _build_status_events(now: datetime, model: ModelRecord, answer: Answer) -> list[PendingEvent]:
    """Return one `status` event if the status of `answer` at `now` differs from the last one emitted, or none."""
    if (status := answer.get_status_at(now)) == model.announced_status:
        return []
    fields = {"status": status, "previous": model.announced_status, "as_of": answer.as_of, "detail": answer.detail}
    return [events.build_event(now, model.name, "status", **fields)]


def _enqueue_jobs(tx: WriteTransaction, update: ModelUpdate, answer: Answer, replay_end: date) -> date | None:
    """Enqueue the jobs that `update` needs, including one retrain for each new refit period.

    Return the last refit date that needs no further retrain.
    """
    model, version = update.model, update.version
    refit_date = update.checkpoint.refit_date if update.checkpoint else None
    if update.needs_replay:
        invalidate_history(tx, version)
    elif refit_date and to_sort_key(replay_end) < to_sort_key(refit_date):
        jobs.ensure_job_queued(tx, "replay", model.name, version=version.version)
    if update.needs_retrain:
        jobs.ensure_job_queued(tx, "retrain", model.name)
    if refit_date is None:
        return model.scheduled_through
    scheduled_through = version.trained_through
    if type(model.scheduled_through) is type(scheduled_through):  # A new spec may change dates to instants.
        scheduled_through = max(model.scheduled_through or date.min, scheduled_through)
    if scheduled_through < refit_date and answer.status != "historical" and model.declared_spec.auto_retrain:
        jobs.enqueue_job(tx, "retrain", model.name, through=refit_date)
        return refit_date
    return scheduled_through
