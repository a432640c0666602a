"""The append-only event log, which event streams and webhooks consume."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic_core import to_json

from regime_service.schemas import EventType
from regime_service.store import answer_log
from regime_service.store.database import WriteTransaction
from regime_service.store.tables import answers, events

PAGE_SIZE = 500
_SELECT_AFTER_ID = (
    sa.select(
        events.c.id, events.c.model, events.c.type, events.c.body, answers.c.published_at, *answer_log.JSON_COLUMNS
    )
    .select_from(answer_log.join_basis(events.outerjoin(answers, events.c.answer == answers.c.id)))
    .where(events.c.id > sa.bindparam("after"))
    .order_by(events.c.id)
    .limit(sa.bindparam("limit"))
)
_SELECT_LAST_ID = sa.select(sa.func.max(events.c.id))


@dataclass(frozen=True)
class StoredEvent:
    """An event read from the log. `body` is its JSON."""

    id: int
    model: str
    type: str
    body: str

    @cached_property
    def sse_message(self) -> bytes:
        """The server-sent event encoding. One `data` line suffices, because the JSON has no line break."""
        return f"id: {self.id}\r\nevent: {self.type}\r\ndata: {self.body}\r\n\r\n".encode()


class PendingEvent(NamedTuple):
    """An event to append. If its only content is a published answer, `answer` is that id and `body` is empty."""

    model: str
    type: EventType
    body: str = ""
    answer: int | None = None


def build_event(now: datetime, model: str, event_type: EventType, **details: Any) -> PendingEvent:
    return PendingEvent(model, event_type, to_json({"type": event_type, "model": model, "at": now, **details}).decode())


def append_events(tx: WriteTransaction, pending_events: Sequence[PendingEvent]) -> None:
    if pending_events:
        tx.db.execute(events.insert(), [event._asdict() for event in pending_events])


def emit_event(tx: WriteTransaction, model: str, event_type: EventType, **details: Any) -> None:
    append_events(tx, [build_event(tx.now, model, event_type, **details)])


def list_events_after(
    db: sa.Connection, last_seen_id: int, limit: int = PAGE_SIZE, event_filter: sa.ColumnElement[bool] | None = None
) -> list[StoredEvent]:
    """Return the first `limit` events that follow `last_seen_id` and match `event_filter`."""
    query = _SELECT_AFTER_ID if event_filter is None else _SELECT_AFTER_ID.where(event_filter)
    rows = db.execute(query, {"after": last_seen_id, "limit": limit})
    return [
        StoredEvent(event_id, model, event_type, body or _build_answer_body(published_at, model, event_type, columns))
        for event_id, model, event_type, body, published_at, *columns in rows
    ]


def get_last_event_id(db: sa.Connection) -> int:
    return db.scalar(_SELECT_LAST_ID) or 0


def _build_answer_body(published_at: datetime, model: str, event_type: EventType, json_columns: Sequence[Any]) -> str:
    """Splice the stored JSON of an answer into an event body, without parsing it."""
    envelope = build_event(published_at, model, event_type).body
    return f'{envelope[:-1]},"answer":{answer_log.decode_answer_json(*json_columns)}}}'
