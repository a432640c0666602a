"""Creates, updates, describes and deletes webhook subscriptions."""

import base64
import secrets
from dataclasses import replace
from typing import Any, get_args
from urllib.parse import urlsplit

import sqlalchemy as sa

from regime_service.limits import MAX_WEBHOOKS
from regime_service.schemas import EventType
from regime_service.schemas.webhooks import Format, SavedWebhook, Webhook, WebhookRequest
from regime_service.store import audit, etags, events, models, webhooks
from regime_service.store.database import WriteTransaction
from regime_service.store.webhooks import WebhookRecord
from regime_service.webhooks.addresses import get_origin, validate_url
from regimes.errors import Note, RegimesError, format_names

_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")


def save_subscription(tx: WriteTransaction, name: str, request: WebhookRequest) -> SavedWebhook:
    """Create or update a webhook. An update keeps what `request` omits, and resumes deliveries at once."""
    existing, last_event_id = webhooks.find_webhook(tx.db, name), events.get_last_event_id(tx.db)
    url = validate_url(existing.url if existing and request.url is None else request.url or "")
    if not existing and len(webhooks.list_webhooks(tx.db)) >= MAX_WEBHOOKS:
        raise RegimesError(
            f"There are {MAX_WEBHOOKS} webhooks, which is the limit. Delete one first.",
            reason="too_many_webhooks",
            limit=MAX_WEBHOOKS,
        )
    if request.after is not None and request.after > last_event_id:
        raise RegimesError(
            f"`after` is {request.after}, but the last event is {last_event_id}.",
            "invalid_request",
            reason="cursor_after_last_event",
            after=request.after,
            last_event_id=last_event_id,
        )
    webhook = existing or WebhookRecord(name, str(url), _create_secret(), [], [], "json", last_event_id, tx.now)
    after = webhook.after if request.after is None else request.after
    webhook = replace(webhook, **resolve_settings(existing, str(url), request), after=after, **webhooks.HEALTHY_STATE)
    if existing and request.rotate_secret:
        webhook = replace(webhook, secret=_create_secret(), previous_secret=existing.secret, rotated_at=tx.now)
    is_new_secret = not existing or request.rotate_secret
    webhooks.save_webhook(tx, webhook)
    description = describe_subscription(tx.db, webhook)
    audit_fields = description.model_dump(include={"url", "models", "events", "format", "after"})
    audit.record_action(tx, "set_webhook", name, new_secret=is_new_secret, **audit_fields)
    unknown_models = sorted(set(webhook.models) - models.get_serials(tx.db, webhook.models).keys())
    message = f"No model is named {format_names(unknown_models)} yet."
    notes = [Note(message, "unknown_models", models=unknown_models)] if unknown_models else []
    return SavedWebhook(**dict(description), secret=webhook.secret if is_new_secret else None, notes=notes)


def resolve_settings(existing: WebhookRecord | None, url: str, request: WebhookRequest) -> dict[str, Any]:
    """Return the URL, the filters and the format that `request` gives the `existing` webhook, or a new one."""
    model_names = existing.models if existing and request.models is None else request.models
    event_types = existing.events if existing and request.events is None else request.events
    return {
        "url": url,
        "models": sorted(set(model_names or ())),
        "events": [event_type for event_type in get_args(EventType) if not event_types or event_type in event_types],
        "format": request.format or _select_format(existing, url, can_keep="format" not in request.model_fields_set),
    }


def describe_subscription(db: sa.Connection, webhook: WebhookRecord) -> Webhook:
    """Return the webhook's public view, without its secret or the path of its URL."""
    waiting, etag = webhooks.count_pending_events(db, webhook), etags.compute_webhook_etag(webhook)
    return Webhook.model_validate(vars(webhook) | {"url": get_origin(webhook.url), "waiting": waiting, "etag": etag})


def delete_subscription(tx: WriteTransaction, name: str) -> None:
    audit.record_action(
        tx, "delete_webhook", name, undelivered=webhooks.count_pending_events(tx.db, webhooks.get_webhook(tx.db, name))
    )
    webhooks.delete_webhook(tx, name)


def _create_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def _select_format(existing: WebhookRecord | None, url: str, *, can_keep: bool) -> Format:
    """Return the format that suits `url`, unless the `existing` webhook has one that does not follow from its URL."""
    if existing and can_keep and existing.format != _infer_format(existing.url):
        return existing.format
    return _infer_format(url)


def _infer_format(url: str) -> Format:
    return "slack" if urlsplit(url).hostname in _SLACK_HOSTS else "json"
