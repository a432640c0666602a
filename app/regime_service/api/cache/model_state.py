"""The state that an API process keeps in memory, and the threads that keep it in sync with the database."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterable, Sequence
from datetime import datetime

from regime_service.api.cache.cached_model import CachedModel, load_cached_model
from regime_service.api.cache.event_buffer import EventBuffer
from regime_service.api.cache.response import CachedResponse
from regime_service.ingestion.intraday import plan_due_day
from regime_service.ingestion.revisions import write_dataset
from regime_service.predictions.publishing import emit_status_changes
from regime_service.predictions.updates import invalidate_models, update_invalidated_models
from regime_service.registry import bootstrap
from regime_service.schemas import Key
from regime_service.store import datasets, invalidations, jobs, keys, models, webhooks
from regime_service.store.database import Database, StoreUnavailableError, get_last_serial
from regimes.errors import RegimesError

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_STALENESS_CHECK_SECONDS = _RECOVERY_INTERVAL_SECONDS = 1.0
_STATUS_EVENT_BATCH_SIZE = 200


class ModelStateCache:
    """Models, keys and recent events as of the write `serial`.

    `models`, `pending_updates` and `keys` are replaced rather than mutated, so readers need no lock.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.models: dict[str, CachedModel] = {}
        self.keys: dict[str, Key] = {}
        self.retired_models: dict[str, CachedModel] = {}
        self.pending_updates: frozenset[str] = frozenset()
        self._day_due_times: dict[str, datetime] = {}  # by dataset
        self._next_day_due_at: datetime | None = None
        self.events = EventBuffer()
        self.job_counts: dict[tuple[str, str], int] = {}
        self.failing_webhook_count = 0
        self.serial = -1
        self.is_database_up = True
        self._model_list: tuple[object, object, CachedResponse] = None, None, CachedResponse(b"")
        self._sync_lock = threading.Lock()

    def get_model(self, name: str) -> CachedModel:
        if model := self.models.get(name) or self.retired_models.get(name):
            return model
        raise models.make_unknown_model_error(name)

    def is_current_answer(self, response: CachedResponse) -> bool:
        """Whether `response` is still its model's current answer, neither stale nor awaiting an update."""
        name = response.answer_of or ""
        if name in self.pending_updates or not (model := self.models.get(name)) or not model.current:
            return False
        now = self.database.clock()
        return model.answer_response is response and not (model.is_stale(now) or self._is_due(model, now))

    def needs_update(self, name: str) -> bool:
        """Whether the model `name` is invalidated, or has a bar that has become due through the passage of time."""
        model = self.models.get(name)
        return name in self.pending_updates or bool(model and self._is_due(model, self.database.clock()))

    def _is_due(self, model: CachedModel, now: datetime) -> bool:
        """Whether `model` has a due bar, or a dataset has a trading day that has finished without its last row."""
        return model.is_bar_due(now) or (self._next_day_due_at is not None and self._next_day_due_at <= now)

    def invalidate_due_models(self) -> None:
        """Invalidate each model that has a due bar, unless it already is."""
        now, pending = self.database.clock(), self.pending_updates
        due_models = [model for name, model in self.models.items() if model.is_bar_due(now) and name not in pending]
        for is_intraday in {model.due_at is not None for model in due_models}:
            names = [model.name for model in due_models if (model.due_at is not None) == is_intraday]
            invalidate_models(self.database, names, only_new_bars=is_intraday)
            if is_intraday:
                update_invalidated_models(self.database, names)
        for name in [name for name, due_at in self._day_due_times.items() if due_at <= now]:
            result = write_dataset(self.database, "service", name, plan_due_day)
            update_invalidated_models(self.database, list(result.invalidated))

    def get_model_list_response(self, now: datetime, owner: str | None, tags: Sequence[str]) -> CachedResponse:
        """Return the state of each matching model. The full list is serialized again only when one has changed."""
        pending, current = self.pending_updates, self.models

        def build_response(names: Iterable[str]) -> CachedResponse:
            states = (current[name].get_state_json(now, is_pending=name in pending) for name in sorted(names))
            return CachedResponse(b'{"models":[%b]}' % b",".join(states))

        if owner or tags:
            specs = ((name, model.state.spec) for name, model in current.items())
            return build_response(name for name, spec in specs if spec and spec.matches_filter(owner, tags))
        cached_models, cached_staleness, response = self._model_list
        staleness = sum(model.is_stale(now) for model in current.values()), pending
        if current is not cached_models or staleness != cached_staleness:
            response = build_response(current)
            self._model_list = current, staleness, response
        return response

    def check_ready(self) -> None:
        """Raise `not_ready` while a sample model awaits its first fit. Its history may still be pending."""
        for name in bootstrap.SAMPLE_SPECS:
            job = model.state.job if (model := self.models.get(name)) and not model.current else None
            if job and job.requested_by == bootstrap.BOOTSTRAP_ACTOR and not job.finished_at:
                raise RegimesError("The sample models are being fitted.", "not_ready", reason="samples_not_fitted")

    def sync(self) -> None:
        """Load everything written since the last call."""
        with self._sync_lock, self.database.read() as db:
            serial = get_last_serial(db)
            if serial == self.serial:
                return
            # The serial decreases only when a backup has been restored.
            is_full_reload = self.serial < 0 or serial < self.serial
            pending = frozenset(invalidations.list_invalidated_models(db))
            # Add now and remove last, so that no reader sees a model as up to date with its old answer.
            self.pending_updates |= pending
            if (
                changed := models.list_models_changed_since(db, -1 if is_full_reload else self.serial)
            ) or is_full_reload:
                current, retired = ({}, {}) if is_full_reload else (dict(self.models), dict(self.retired_models))
                for model in changed:
                    previous = current.pop(model.name, None) or retired.pop(model.name, None)
                    (retired if model.retired else current)[model.name] = load_cached_model(db, model, previous)
                self.models, self.retired_models = current, retired
            self.keys, self.pending_updates, self.serial = keys.get_active_keys(db), pending, serial
            self._day_due_times = datasets.get_day_due_times(db)
            self._next_day_due_at = min(self._day_due_times.values(), default=None)
            self.events.load(db, reset=is_full_reload)

    def publish_stale_events(self) -> None:
        """Emit a status event for each model that has become stale through the passage of time."""
        now = self.database.clock()
        names = [
            model.name
            for model in self.models.values()
            if model.current and model.current.answer.get_status_at(now) != model.announced_status
        ]
        for start in range(0, len(names), _STATUS_EVENT_BATCH_SIZE):
            with self.database.write() as tx:
                emit_status_changes(tx, names[start : start + _STATUS_EVENT_BATCH_SIZE])

    def poll_database(self, loop: asyncio.AbstractEventLoop, stop: threading.Event) -> None:
        """Call `sync` until `stop` is set. While the database is unavailable, the cached state is served."""
        self.events.call_on_loop = loop.call_soon_threadsafe
        next_check = 0.0
        while not stop.wait(POLL_SECONDS):
            try:
                self.sync()
                if time.monotonic() > next_check:
                    next_check = time.monotonic() + _STALENESS_CHECK_SECONDS
                    self.invalidate_due_models()
                    self.publish_stale_events()
                    with self.database.read() as db:
                        self.job_counts, self.failing_webhook_count = (
                            jobs.count_jobs_by_kind_and_state(db),
                            webhooks.count_failing_webhooks(db),
                        )
                self.is_database_up = True
            except Exception as error:
                if self.is_database_up:
                    log.error(
                        "Cannot sync with the database; serving cached state: %s",
                        error,
                        exc_info=not isinstance(error, StoreUnavailableError),
                    )
                self.is_database_up = False

    def recover_pending_updates(self, stop: threading.Event) -> None:
        """Update invalidated models on which no process is making progress, because their writer timed out or died."""
        oldest_write = None
        while not stop.wait(_RECOVERY_INTERVAL_SECONDS):
            previous_write, oldest_write = oldest_write, None
            try:
                if self.pending_updates:
                    with self.database.read() as db:
                        oldest_write = invalidations.find_oldest_pending_write(db)
                if oldest_write and oldest_write == previous_write:
                    while not stop.is_set() and update_invalidated_models(
                        self.database, deadline=time.monotonic() + _RECOVERY_INTERVAL_SECONDS
                    ):
                        pass
            except Exception as error:
                log.warning(
                    "Cannot update invalidated models: %s", error, exc_info=not isinstance(error, StoreUnavailableError)
                )
