"""Fetching each provider series when it is due, once for all the models that read it."""

import logging
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np

from regime_service import calendars
from regime_service.calendars.intraday import get_next_bar_end
from regime_service.errors import format_error
from regime_service.ingestion import revisions, upload
from regime_service.ingestion.changes import Planner
from regime_service.predictions.updates import update_invalidated_models
from regime_service.schemas import Dataset
from regime_service.sources.providers.fetcher import ProviderFetcher
from regime_service.sources.providers.references import ProviderError
from regime_service.sources.providers.yahoo import FINAL_BAR_DELAY
from regime_service.spec import get_rows_name, is_provider_source
from regime_service.store import datasets, models
from regime_service.store.database import Database, StoreUnavailableError
from regime_service.store.datasets import FetchRecord
from regimes.data.clock import BarClock
from regimes.data.sessions import build_timeline
from regimes.data.spacing import infer_frequency
from regimes.errors import RegimesError

log = logging.getLogger(__name__)

_RELEASE_POLL_INTERVAL = timedelta(hours=3)
_INTRADAY_POLL_INTERVAL = timedelta(seconds=30)  # shorter than the schedule of refreshes
_RECENT_PERIOD, _SESSION_HISTORY = timedelta(days=4), timedelta(days=24)
_MIN_BACKOFF = timedelta(minutes=2)
_MAX_BACKOFF = timedelta(hours=1)
_PERMANENT_ERROR_DELAY = timedelta(hours=12)
# After this many consecutive failures a provider is assumed to be down, and its other series wait for the next call.
_MAX_CONSECUTIVE_FAILURES = 3


def refresh_datasets(
    database: Database, providers: ProviderFetcher, model: str | None = None, *, force: bool = False
) -> dict[str, RegimesError]:
    """Fetch the series of `model`, or of all models, that are due (with `force`, all). Return the errors by dataset."""
    with database.read() as db:
        names = [name for name in models.list_datasets_in_use(db, model) if is_provider_source(name)]
        last_fetches = datasets.get_last_fetches(db)
        missing = {name for name in names if model and datasets.find_dataset(db, name) is None}
    now = database.clock()
    failure_counts: Counter[str] = Counter()
    errors = {}
    for name in names:
        provider, last_fetch = name.partition(":")[0], last_fetches.get(name)
        is_due = force or name in missing or last_fetch is None or last_fetch.due_at <= now
        if is_due and failure_counts[provider] < _MAX_CONSECUTIVE_FAILURES:
            error = _refresh_dataset(database, providers, name, last_fetch.misses if last_fetch else 0, now)
            is_retryable = isinstance(error, ProviderError) and error.retryable
            failure_counts[provider] = failure_counts[provider] + 1 if is_retryable else 0
            if error:
                errors[name] = error
    return errors


def _refresh_dataset(
    database: Database, providers: ProviderFetcher, name: str, miss_count: int, now: datetime
) -> RegimesError | None:
    """Fetch and store one series, and schedule its next fetch. `miss_count` counts consecutive bad fetches."""
    try:
        planner = _fetch_table(database, providers, name, now)
        result = revisions.write_dataset(database, "service", name, planner)
        if isinstance(dataset := result.outcome, RegimesError):
            raise dataset
        update_invalidated_models(database, list(result.invalidated))
        due_at = _get_next_row_end(database, dataset) if dataset.intraday else _get_next_due_time(dataset, now)
        if dataset.intraday and due_at <= now < due_at + FINAL_BAR_DELAY:
            due_at = now + _INTRADAY_POLL_INTERVAL
        # An anomalous last bar is fetched again too, because providers often correct one within hours.
        if due_at <= now or any(anomaly.through == dataset.last_date for anomaly in dataset.doubts):
            record = FetchRecord(name, now, now + _compute_backoff(miss_count), miss_count + 1, None)
        else:
            record = FetchRecord(name, now, due_at, 0, None)
        _record_fetch(database, record, reload_models=miss_count > 0)
        return None
    except StoreUnavailableError:
        raise
    except Exception as exception:
        # One series must not abort the others. An unexpected exception's message is not logged: it may contain a key.
        error = exception if isinstance(exception, RegimesError) else RegimesError(format_error(exception))
        log.warning("Could not refresh %s: %s (%s)", name, error, type(exception).__name__)
        due_at = now + _compute_retry_delay(error, miss_count)
        _record_fetch(database, FetchRecord(name, now, due_at, miss_count + 1, str(error)), reload_models=True)
        return error


def _fetch_table(database: Database, providers: ProviderFetcher, name: str, now: datetime) -> Planner:
    """Fetch the series `name`, and return the planner that stores it."""
    if name != get_rows_name(name):
        return partial(upload.plan_refresh, table=providers.fetch(name, now))
    stored = database.run_query(lambda db: datasets.find_dataset(db, name))
    only_recent = stored is not None and stored.last_date > now - _RECENT_PERIOD
    return partial(upload.plan_intraday_refresh, table=providers.fetch(name, now, only_recent=only_recent))


def _get_next_row_end(database: Database, dataset: Dataset) -> datetime:
    """Return when the next intraday row of a provider's `dataset` ends, given its recent sessions."""
    assert dataset.intraday and dataset.calendar
    start, clock = (
        dataset.last_date - _SESSION_HISTORY,
        BarClock(dataset.intraday.row_seconds, dataset.intraday.timezone or "UTC"),
    )
    points = database.run_query(lambda db: datasets.load_points(db, dataset.name, ["close"], start))["close"]
    ends = points[:, 0].astype(np.int64)
    sessions = build_timeline(ends, clock, infer_frequency(ends)).sessions
    return get_next_bar_end(clock, sessions, dataset.calendar, int(ends[-1]))


def _record_fetch(database: Database, record: FetchRecord, *, reload_models: bool) -> None:
    """Store `record`. `reload_models` makes API processes reload the dependent models, which report fetch errors."""
    with database.write() as tx:
        datasets.record_fetch(tx, record)
        if reload_models:
            for model in {dependency.model for dependency in models.list_dependencies(tx.db, record.dataset)}:
                models.update_model(tx, model)


def _get_next_due_time(dataset: Dataset, now: datetime) -> datetime:
    if dataset.calendar:
        return calendars.get_earliest_next_close(dataset.calendar, dataset.last_date) + FINAL_BAR_DELAY
    # Times are aligned to a fixed grid, so that the series of one release are due together and share its download.
    return now + _RELEASE_POLL_INTERVAL - (now - datetime(2000, 1, 1, tzinfo=UTC)) % _RELEASE_POLL_INTERVAL


def _compute_backoff(miss_count: int) -> timedelta:
    return min(_MIN_BACKOFF * (1 << min(miss_count, 10)), _MAX_BACKOFF)


def _compute_retry_delay(error: RegimesError, miss_count: int) -> timedelta:
    if not isinstance(error, ProviderError):
        return _compute_backoff(miss_count)
    if not error.retryable and miss_count >= _MAX_CONSECUTIVE_FAILURES:
        return _PERMANENT_ERROR_DELAY
    requested_delay = timedelta(seconds=min(error.retry_after or 0, _PERMANENT_ERROR_DELAY.total_seconds()))
    return max(_compute_backoff(miss_count), requested_delay)
