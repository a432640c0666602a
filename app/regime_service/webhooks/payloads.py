"""The id and the JSON body of a webhook request."""

import hashlib
from datetime import date, datetime
from typing import Any

from pydantic_core import from_json, to_json

from regime_service.store.events import StoredEvent
from regime_service.times import is_in_future, parse_time


def compute_message_id(webhook: str, event: StoredEvent) -> str:
    """Return an id that is the same on every attempt.

    It includes the body, because event ids are reused after a backup is restored.
    """
    return "msg_" + hashlib.sha256(f"{webhook} {event.id} {event.body}".encode()).hexdigest()[:32]


def build_json_payload(event: StoredEvent, now: datetime) -> bytes:
    return to_json(get_event_fields(event, now))


def get_event_fields(event: StoredEvent, now: datetime) -> dict[str, Any]:
    fields = {"id": event.id, **from_json(event.body)}
    # A delivery can be days late, and the clock can be set back, so the status is checked again.
    answer = fields.get("answer", fields)
    valid_until = answer.get("valid_until")
    if valid_until and (
        now > datetime.fromisoformat(valid_until) or is_in_future(parse_time(answer.get("as_of", str(date.min))), now)
    ):
        answer["status"] = "stale"
    return fields
