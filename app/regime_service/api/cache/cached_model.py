"""One model's state in an API process: everything that the commonest reads need, even without the database."""

import logging
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property

import sqlalchemy as sa
from pydantic import ValidationError

from regime_service.api.cache.response import CachedResponse
from regime_service.api.problems import StaleAnswerError
from regime_service.notes import HISTORICAL_HINT, error_to_note
from regime_service.predictions.market_loader import get_live_calendar
from regime_service.predictions.snapshots import VersionSnapshot
from regime_service.predictions.universes import ReplayState
from regime_service.registry.queries import find_held_version
from regime_service.schemas import Answer, ModelState
from regime_service.store import datasets, etags, jobs, versions
from regime_service.store.forecasts import MonitorState
from regime_service.store.models import ModelRecord
from regime_service.store.versions import Version
from regime_service.times import is_in_future
from regimes.errors import Note, RegimesError
from regimes.evaluation.forecast_record import measure_accuracy
from regimes.results.monitoring import ForecastAccuracy

log = logging.getLogger(__name__)

UPDATE_PENDING_DETAIL = Note("The model has new data, and its update is pending.", "update_pending")
_ERROR_CODE_BY_STATUS = {
    "fitting": "not_ready",
    "held": "held",
    "failed": "fit_failed",
    "corrupt": "corrupt_version",
    "retired": "unknown_model",
}


@dataclass(frozen=True)
class CachedModel:
    """A model as of the write `serial`. `state_serial` is the last write that changed more than its answer."""

    name: str
    serial: int
    state_serial: int
    state: ModelState
    current: VersionSnapshot | None = None
    announced_status: str | None = None
    replay_state: ReplayState = "stored"  # of the current version
    monitor: bytes | None = None
    due_at: datetime | None = None  # when a running intraday bar counts as finished
    _state_json: dict[tuple[bool, bool], bytes] = field(default_factory=dict)

    @cached_property
    def answer_response(self) -> CachedResponse:
        """The current answer, serialized once."""
        return CachedResponse.from_json(self.require_current().answer, answer_of=self.name)

    @cached_property
    def monitor_summary(self) -> tuple[MonitorState, ForecastAccuracy]:
        """The monitor's state, and the scores of the latest published forecasts."""
        state = MonitorState.decode(self.monitor)
        return state, measure_accuracy(*state.get_recent_columns())

    def require_current(self) -> VersionSnapshot:
        """Return the current version's snapshot, or raise the error that corresponds to the model's status."""
        if self.current is None:
            detail = self.state.detail or Note("")
            code = _ERROR_CODE_BY_STATUS[self.state.status]
            raise RegimesError(detail.cause, code, detail.remedies, reason=detail.code, **detail.fields)
        return self.current

    def is_stale(self, now: datetime) -> bool:
        return self.current is not None and self.current.answer.get_status_at(now) == "stale"

    def is_bar_due(self, now: datetime) -> bool:
        """Whether the date of a bar whose data is already stored has come, so that the answer needs an update."""
        if self.due_at:
            return self.due_at <= now
        answer = self.current and self.current.answer
        return bool(answer and answer.next_as_of and answer.next_as_of <= now.date() and answer.status != "stale")

    def get_state_json(self, now: datetime, *, is_pending: bool) -> bytes:
        """Return `get_state_at` as JSON. Each of its four variants is serialized once."""
        if (key := (self.is_stale(now), is_pending)) not in self._state_json:
            self._state_json[key] = self.get_state_at(now, is_pending=is_pending).model_dump_json().encode()
        return self._state_json[key]

    def get_state_at(self, now: datetime, *, is_pending: bool = False) -> ModelState:
        """Return the state with the status that applies at `now`, given whether an update `is_pending`."""
        if self.current is None or not (is_pending or self.is_stale(now)):
            return self.state
        answer = self.current.answer.mark_stale(UPDATE_PENDING_DETAIL if is_pending else None)
        changes = {
            "status": "behind" if is_pending else "stale",
            "answer": answer.with_status_at(now),
            "detail": self._describe_staleness(answer, now),
        }
        return self.state.model_copy(update=changes)

    def check_freshness(self, answer: Answer, now: datetime, *, allow_stale: bool) -> Answer:
        """Return `answer` with its status at `now`. Raise `StaleAnswerError` if it is stale, unless `allow_stale`."""
        if answer.get_status_at(now) == "stale" and not allow_stale:
            raise StaleAnswerError(self._describe_staleness(answer, now), answer.with_status_at(now))
        return answer.with_status_at(now)

    def _describe_staleness(self, answer: Answer, now: datetime) -> Note:
        if is_in_future(answer.as_of, now):
            message = (
                f"The prices of `{self.name}` end on {answer.as_of}, which is in the future of the service's clock. "
                "Set the clock, or revert the write that stored them."
            )
            return Note(message, "future_date", model=self.name, last_date=answer.as_of)
        if answer.status == "stale" and answer.detail:
            detail = answer.detail if isinstance(answer.detail, Note) else Note(answer.detail)
            message = f"The answer of `{self.name}` is stale. {detail.cause}"
            return Note(message, detail.code, detail.remedies, **detail.fields)
        source = next(iter(answer.inputs.values())).source
        fetch_error = self.state.fetch_errors.get(self.state.spec.price_dataset if self.state.spec else source)
        return Note(
            f"The bars of `{self.name}` ({source}) end on {answer.as_of}, and the next bar was due by "
            f"{answer.valid_until:%Y-%m-%d %H:%M} UTC. "
            + (f"The last fetch failed: {fetch_error}" if fetch_error else HISTORICAL_HINT),
            "prices_overdue",
            model=self.name,
            source=source,
            last_date=answer.as_of,
            valid_until=answer.valid_until,
            fetch_error=fetch_error,
        )


def load_cached_model(db: sa.Connection, model: ModelRecord, previous: CachedModel | None) -> CachedModel:
    """Load `model`, reusing `previous` if only the answer changed. Unreadable data gives the status `corrupt`."""
    try:
        if previous and previous.current and previous.state_serial == model.state_serial:
            return _attach_answer(model, previous.state, previous.current.version, previous.replay_state)
        return _load_from_database(db, model)
    except RegimesError as error:
        detail = error_to_note(error)
    except ValidationError:
        detail = Note(f"The stored state of `{model.name}` is corrupt.", "corrupt_state", model=model.name)
    log.error("%s", detail)
    state = ModelState(name=model.name, status="corrupt", detail=detail, version=model.version)
    return CachedModel(model.name, model.serial, model.state_serial, state)


def _load_from_database(db: sa.Connection, model: ModelRecord) -> CachedModel:
    if model.retired:
        message = f"`{model.name}` is retired. Its versions and its published history can still be read."
        detail = Note(message, "model_retired", model=model.name)
        state = ModelState(name=model.name, status="retired", detail=detail, version=model.version)
        return CachedModel(model.name, model.serial, model.state_serial, state)
    spec, version = model.served_spec, versions.get_version(db, model.name, model.version) if model.version else None
    series_calendar = version.calendars.get("prices") if version else None
    calendar = get_live_calendar(spec, datasets.find_dataset(db, spec.price_dataset), series_calendar)
    state = ModelState(
        name=model.name,
        status="fitting",
        version=model.version,
        spec=spec.model_copy(update={"calendar": calendar}),
        periods_per_year=version.periods_per_year if version else None,
        pending=model.pending_spec,
        held=find_held_version(db, model),
        job=jobs.find_latest_job(db, "retrain", model.name),
        etag=etags.compute_model_etag(db, model),
        fetch_errors=datasets.get_fetch_errors(db, spec.datasets | model.declared_spec.datasets),
    )
    if version:
        return _attach_answer(model, state, version, _get_replay_state(db, version))
    status, detail = _describe_missing_version(state)
    state = state.model_copy(update={"status": status, "detail": detail})
    return CachedModel(model.name, model.serial, model.state_serial, state)


def _get_replay_state(db: sa.Connection, version: Version) -> ReplayState:
    if versions.get_replay_end_date(db, version.model, version.lineage) != date.min:
        return "stored"
    return "stopped" if jobs.find_stopped_replay_job(db, version.model, version.version) else "pending"


def _attach_answer(model: ModelRecord, state: ModelState, version: Version, replay_state: ReplayState) -> CachedModel:
    answer = model.effective_answer
    state = state.model_copy(update={"answer": answer, "status": answer.status, "detail": answer.detail})
    current = VersionSnapshot(version, answer, model.checkpoint or "", model.signals)
    return CachedModel(
        model.name,
        model.serial,
        model.state_serial,
        state,
        current,
        model.announced_status,
        replay_state,
        model.monitor,
        model.due_at,
    )


def _describe_missing_version(state: ModelState) -> tuple[str, Note]:
    """Return the status and detail of a model that has no current version."""
    name, job = state.name, state.job
    if job is None or not (job.finished_at or job.version):
        message = f"`{name}` is being fitted for the first time. Try again shortly."
        return "fitting", Note(message, "first_fit_pending", model=name)
    if state.held and job.state != "failed":
        number, reasons = state.held.version, state.held.reasons
        message = (
            f"Version {number} of `{name}` is held for approval. {' '.join(reasons)} "
            f"Read it with version={number}, or promote it."
        )
        return "held", Note(message, "version_held", model=name, version=number, reasons=reasons)
    cause = job.error or f"Its fit was {'cancelled' if job.state == 'cancelled' else 'discarded'}. Retrain it."
    return "failed", Note(f"`{name}` has no version. {cause}", "no_version", model=name, job_state=job.state)
