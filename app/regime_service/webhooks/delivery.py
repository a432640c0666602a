"""Delivers the event log to a webhook. Its cursor advances only after an event is accepted, so a crash loses none."""

import logging
import random
import threading
import uuid
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from http import HTTPStatus

import sqlalchemy as sa
from pydantic_core import to_json

from regime_service.schemas.webhooks import Delivery
from regime_service.store import audit, events, invalidations, tables, webhooks
from regime_service.store.database import Database, Precondition, StoreUnavailableError, WriteTransaction
from regime_service.store.events import StoredEvent
from regime_service.store.webhooks import WebhookRecord
from regime_service.webhooks.payloads import build_json_payload, compute_message_id
from regime_service.webhooks.slack import build_slack_payload, format_event_text
from regime_service.webhooks.transport import SendResult, send_signed_request

log = logging.getLogger(__name__)

_MAX_BACKOFF_SECONDS, _MAX_RETRY_AFTER_SECONDS = 300, 3600
_MAX_JITTER = 0.2  # as a fraction of the delay, so that webhooks with one receiver do not all retry together
SLACK_INTERVAL_SECONDS = 1.0  # Slack accepts one message a second.
_MAX_BURST_INTERVALS, _MAX_DIGEST_EVENTS = 30, 10_000


def deliver_pending_events(database: Database, name: str, stop: threading.Event) -> None:
    """Send the webhook's pending events in order, until none is left, one fails or `stop` is set."""
    while not stop.is_set():
        hook, last_event_id, batch = _read_next_batch(database, name)
        if hook and batch and hook.format == "slack":
            _wait_for_end_of_burst(database, hook, stop)
            hook, last_event_id, batch = _read_next_batch(database, name)
        if hook is None or stop.is_set():
            return
        if batch:
            result = _send_events(hook, compute_message_id(name, batch[-1]), batch, database.clock())
            write = partial(_record_attempt, hook=hook, event=batch[-1], result=result)
        else:
            write = partial(webhooks.update_webhook_if_unchanged, webhook=hook, after=last_event_id)
        if not _write_with_retry(database, write, stop):
            return


def _read_next_batch(database: Database, name: str) -> tuple[WebhookRecord | None, int, list[StoredEvent]]:
    """Return the webhook if it is due, the log's last event id, and the events of its next request."""
    with database.read() as db:
        if name not in webhooks.get_due_webhook_names(db, database.clock()):
            return None, 0, []
        hook = webhooks.get_webhook(db, name)
        limit = _MAX_DIGEST_EVENTS if hook.format == "slack" else 1
        return hook, events.get_last_event_id(db), events.list_events_after(db, hook.after, limit, hook.event_filter)


def _wait_for_end_of_burst(database: Database, hook: WebhookRecord, stop: threading.Event) -> None:
    """Wait until one interval adds no event and leaves no model to update. This also spaces out the messages."""
    event_count = database.run_query(partial(webhooks.count_pending_events, webhook=hook))
    for _ in range(_MAX_BURST_INTERVALS):
        if stop.wait(SLACK_INTERVAL_SECONDS):
            return
        with database.read() as db:
            previous_count, event_count = event_count, webhooks.count_pending_events(db, hook)
            if event_count == previous_count and not invalidations.count_invalidations(db):
                return


def _send_events(hook: WebhookRecord, message_id: str, batch: list[StoredEvent], now: datetime) -> SendResult:
    body = build_slack_payload(batch, now) if hook.format == "slack" else build_json_payload(batch[0], now)
    return send_signed_request(hook.url, hook.get_signing_secrets(now), message_id, body)


def send_test_event(database: Database, actor: str, name: str, precondition: Precondition | None = None) -> Delivery:
    """Send a `test` event ahead of any pending events. If it is accepted, their delivery resumes at once."""
    with database.read() as db:
        if precondition:
            precondition(db)
        hook = webhooks.get_webhook(db, name)
    now = database.clock()
    event = StoredEvent(0, "", "test", to_json({"type": "test", "model": "", "at": now, "webhook": name}).decode())
    result = _send_events(hook, f"msg_{uuid.uuid4().hex}", [event], now)
    with database.write(actor) as tx:
        audit.record_action(tx, "test_webhook", name)
        if not result.error:
            webhooks.update_webhook_if_unchanged(tx, hook, retry_at=None, disabled=False)
        return _log_delivery(tx, name, event, 1, result)


def list_summarized_deliveries(db: sa.Connection, name: str, before: int | None, limit: int) -> list[Delivery]:
    """Return the attempts of `webhooks.list_deliveries`, each with a summary of its event."""
    attempts = webhooks.list_deliveries(db, name, before, limit)
    event_filter = tables.events.c.id.in_({attempt.event for attempt in attempts if attempt.event})
    events_by_id = {event.id: event for event in events.list_events_after(db, 0, limit, event_filter)}
    for attempt in attempts:
        if event := events_by_id.get(attempt.event or 0):
            attempt.summary = format_event_text(event, attempt.at)
    return attempts


def _record_attempt(tx: WriteTransaction, hook: WebhookRecord, event: StoredEvent, result: SendResult) -> bool:
    """Log the attempt, and advance the cursor or schedule a retry. Return False if the webhook changed meanwhile."""
    attempt = hook.failures + 1
    _log_delivery(tx, hook.name, event, attempt, result)
    if not result.error:
        return webhooks.update_webhook_if_unchanged(tx, hook, after=event.id, **webhooks.HEALTHY_STATE)
    if result.status == HTTPStatus.GONE:
        log.warning("Webhook %s is disabled. %s", hook.name, result.error)
        return webhooks.update_webhook_if_unchanged(
            tx, hook, failures=attempt, error=result.error, retry_at=None, disabled=True
        )
    delay_seconds = max(min(2**hook.failures, _MAX_BACKOFF_SECONDS), min(result.retry_after, _MAX_RETRY_AFTER_SECONDS))
    delay_seconds *= 1 + _MAX_JITTER * random.random()
    log.warning("Webhook %s: retrying event %d in %d s. %s", hook.name, event.id, delay_seconds, result.error)
    return webhooks.update_webhook_if_unchanged(
        tx, hook, failures=attempt, error=result.error, retry_at=tx.now + timedelta(seconds=delay_seconds)
    )


def _log_delivery(tx: WriteTransaction, name: str, event: StoredEvent, attempt: int, result: SendResult) -> Delivery:
    request_fields = {"event": event.id or None, "type": event.type, "model": event.model, "attempt": attempt}
    result_fields = {"status": result.status, "error": result.error, "seconds": round(result.seconds, 3)}
    return webhooks.record_delivery(tx, name, delivered=not result.error, **request_fields, **result_fields)


def _write_with_retry(database: Database, write: Callable[[WriteTransaction], bool], stop: threading.Event) -> bool:
    """Retry `write` while the store is unavailable, and return its result, or False if `stop` is set.

    Giving up would resend the same event for as long as the outage lasts.
    """
    while True:
        try:
            with database.write() as tx:
                return write(tx)
        except StoreUnavailableError:
            if stop.wait(1):
                return False
