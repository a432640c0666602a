"""Summarizes a batch of events as one Slack message."""

import html
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from pydantic_core import to_json

from regime_service.store.events import StoredEvent
from regime_service.webhooks.payloads import get_event_fields

_MAX_TEXT_LENGTH = 2000  # Discord's limit, at its Slack-compatible endpoint
_MAX_LISTED_MODELS = 8
# In order of precedence, for a message that cannot hold every line.
_TEMPLATE_BY_EVENT_TYPE = {
    "signal_change": "the signal went from {previous_signal} to {signal}, as of {as_of}.",
    "status": "now {status}.",
    "monitoring": "its monitoring changed as of {as_of}.",
    "held": "version {version} is held, and waits for a decision.",
    "correction": "a correction restated the answers from {days[0]} on.",
    "promotion": "version {version} is now served, promoted by {by}.",
    "regime_change": "regime {regime} (was {previous_regime}), signal {signal} (was {previous_signal}), as of {as_of}.",
    "answer": "signal {signal}, regime {regime}, as of {as_of}.",
    "test": "this is a test of the webhook {webhook}.",
}
_TEXT_BY_CAUSE = {"correction": "A correction of the data caused this.", "model": "A change of model caused this."}


def build_slack_payload(batch: Sequence[StoredEvent], now: datetime) -> bytes:
    """Return a message with one line for each distinct change, which names the models that it affected."""
    models_by_change = defaultdict(list)
    for event in batch:
        models_by_change[event.type, format_event_text(event, now)].append(event.model or "regimes")
    lines = {change: f"{_format_models(names)}: {change[1]}" for change, names in models_by_change.items()}
    precedence, remaining_length, shown = list(_TEMPLATE_BY_EVENT_TYPE), _MAX_TEXT_LENGTH - 40, set[tuple[str, str]]()
    for change in sorted(lines, key=lambda change: precedence.index(change[0])):
        remaining_length -= len(lines[change]) + 1
        if remaining_length >= 0 or not shown:
            shown.add(change)
    shown_lines = [line for change, line in lines.items() if change in shown]
    if omitted_count := sum(len(names) for change, names in models_by_change.items() if change not in shown):
        shown_lines.append(f"And {omitted_count:,} more events.")
    return to_json({"text": _escape_text("\n".join(shown_lines)), "mrkdwn": False})


def _format_models(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    listed = ", ".join(names[:_MAX_LISTED_MODELS])
    return f"{len(names):,} models ({listed}, …)" if len(names) > _MAX_LISTED_MODELS else listed


def format_event_text(event: StoredEvent, now: datetime) -> str:
    """Return what `event` reports, as a sentence that follows the model's name."""
    fields = get_event_fields(event, now)
    fields |= fields.get("answer", {})
    is_status = fields["type"] == "status"
    parts = [
        _TEMPLATE_BY_EVENT_TYPE[fields["type"]].format_map(fields),
        _TEXT_BY_CAUSE.get(fields.get("cause", "")),
        f"Its latest answer is as of {fields['as_of']}." if is_status and "as_of" in fields else None,
        f"This answer is {fields['status']}." if not is_status and fields.get("status", "ok") != "ok" else None,
        fields.get("detail"),
        *fields.get("reasons", ()),
    ]
    return " ".join(filter(None, parts))


def _escape_text(text: str) -> str:
    """Prevent names from users' files from becoming links or mentions.

    Slack-compatible services treat a bare @ as a mention.
    """
    return html.escape(text[:_MAX_TEXT_LENGTH], quote=False).replace("@", "@\u200b")
