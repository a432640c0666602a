"""The server-sent event stream, read from the stored event log."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from typing import get_args

from sse_starlette import EventSourceResponse, ServerSentEvent

from regime_service import limits
from regime_service.api.context import ApiContext
from regime_service.api.queries import EventsQuery
from regime_service.schemas import EventType, Key
from regime_service.store import events
from regime_service.store.events import StoredEvent
from regimes.errors import RegimesError

_DEFAULT_EVENT_TYPES = set(get_args(EventType)) - {"signal_change"}
_PING_SECONDS = 15
_POLL_SECONDS = 2


async def open_event_stream(
    context: ApiContext, key: Key | None, query: EventsQuery, last_event_id: int | None
) -> EventSourceResponse:
    """Stream the events after `last_event_id`, or else after `query.after`, or else from now."""
    buffered_id = context.state_cache.events.last_id
    start_id = next(event_id for event_id in (last_event_id, query.after, buffered_id) if event_id is not None)
    if start_id > buffered_id:
        # Another replica may be slightly ahead. An id beyond the end of the stored log predates a restored backup.
        start_id = min(start_id, await context.run_query(events.get_last_event_id))
    if context.open_stream_count >= limits.MAX_OPEN_STREAMS:
        message = f"{limits.MAX_OPEN_STREAMS} streams are open, which is the limit."
        raise RegimesError(message, "too_busy", reason="too_many_streams", limit=limits.MAX_OPEN_STREAMS)
    messages = _generate_messages(context, key, start_id, query)
    return EventSourceResponse(messages, ping=_PING_SECONDS, send_timeout=2 * _PING_SECONDS)


async def _generate_messages(
    context: ApiContext, key: Key | None, last_id: int, query: EventsQuery
) -> AsyncIterator[ServerSentEvent | bytes]:
    context.open_stream_count += 1
    try:
        with context.state_cache.events.subscribe(query.model) as has_new_events:
            yield ServerSentEvent(id=str(last_id), retry=1000)
            while True:
                has_new_events.clear()
                page = await _read_page(context, last_id)
                # Checked after the page is read, so that no event from after a revocation is sent.
                if not _is_key_active(context, key):
                    return
                if page:
                    last_id = page[-1].id
                    yield _encode_page(page, query)
                if not page or last_id >= context.state_cache.events.last_id:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_POLL_SECONDS):
                            await has_new_events.wait()
    finally:
        context.open_stream_count -= 1


def _encode_page(page: Sequence[StoredEvent], query: EventsQuery) -> bytes:
    models, types = query.model, query.type or _DEFAULT_EVENT_TYPES
    matching = [event for event in page if (not models or event.model in models) and event.type in types]
    # A bare id advances the client's `Last-Event-ID`, so that a filtered stream does not resume from far back.
    cursor = b"" if matching and matching[-1] is page[-1] else b"id: %d\r\n\r\n" % page[-1].id
    return b"".join([*(event.sse_message for event in matching), cursor])


async def _read_page(context: ApiContext, last_id: int) -> Sequence[StoredEvent]:
    if (buffered := context.state_cache.events.get_events_after(last_id)) is not None:
        return buffered[: events.PAGE_SIZE]
    try:
        return await context.run_query(partial(events.list_events_after, last_seen_id=last_id))
    except RegimesError:
        # The database is unavailable or busy. The stream stays open and retries.
        return []


def _is_key_active(context: ApiContext, key: Key | None) -> bool:
    """Whether `key` has not been revoked. The key from the environment is not stored, so it cannot be."""
    if key is None or key.created_at is None:
        return True
    return any(key.id == active.id for active in context.state_cache.keys.values())
