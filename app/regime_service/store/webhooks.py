"""Webhooks, each with its cursor in the event log, and their delivery attempts."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from regime_service.schemas import EventType
from regime_service.schemas.webhooks import Delivery, Format
from regime_service.store.database import WriteTransaction
from regime_service.store.tables import deliveries, events, webhooks
from regimes.errors import RegimesError

HEALTHY_STATE: dict[str, Any] = {"failures": 0, "error": None, "retry_at": None, "disabled": False}
ROTATION_OVERLAP = timedelta(hours=24)
_SELECT_DUE = sa.select(webhooks.c.name).where(
    ~webhooks.c.disabled,
    webhooks.c.after < sa.select(sa.func.max(events.c.id)).scalar_subquery(),
    webhooks.c.retry_at.is_(None) | (webhooks.c.retry_at <= sa.bindparam("now")),
)
_DELIVERY_COLUMNS = [deliveries.c[name] for name in Delivery.model_fields if name != "summary"]


@dataclass(frozen=True)
class WebhookRecord:
    """A row of the `webhooks` table. `after` is the cursor: the id of the last event that was processed."""

    name: str
    url: str = field(repr=False)
    secret: str = field(repr=False)
    models: list[str]
    events: list[EventType]
    format: Format
    after: int
    created_at: datetime
    failures: int = 0
    error: str | None = None
    retry_at: datetime | None = None
    previous_secret: str | None = field(default=None, repr=False)
    rotated_at: datetime | None = None
    disabled: bool = False  # The receiver replied 410.

    def get_signing_secrets(self, now: datetime) -> list[str]:
        """Return the secret and, for a while after a rotation, its predecessor, so that receivers can switch."""
        is_rotating = self.rotated_at and now < self.rotated_at + ROTATION_OVERLAP
        return [self.secret, self.previous_secret] if is_rotating and self.previous_secret else [self.secret]

    @property
    def event_filter(self) -> sa.ColumnElement[bool]:
        """The SQL condition that selects the events to which this webhook subscribes."""
        matches_type = events.c.type.in_(self.events)
        return matches_type & events.c.model.in_(self.models) if self.models else matches_type


def find_webhook(db: sa.Connection, name: str) -> WebhookRecord | None:
    row = db.execute(webhooks.select().where(webhooks.c.name == name)).first()
    return WebhookRecord(**row._mapping) if row else None


def get_webhook(db: sa.Connection, name: str) -> WebhookRecord:
    if webhook := find_webhook(db, name):
        return webhook
    raise RegimesError(f"There is no webhook `{name}`.", "unknown_webhook", webhook=name)


def list_webhooks(db: sa.Connection) -> list[WebhookRecord]:
    return [WebhookRecord(**row._mapping) for row in db.execute(webhooks.select().order_by(webhooks.c.name))]


def count_failing_webhooks(db: sa.Connection) -> int:
    return db.scalar(sa.select(sa.func.count()).where(webhooks.c.failures > 0)) or 0


def get_due_webhook_names(db: sa.Connection, now: datetime) -> set[str]:
    """Return the webhooks whose cursor precedes the last event and that are not waiting for a retry."""
    return set(db.scalars(_SELECT_DUE, {"now": now}))


def count_pending_events(db: sa.Connection, webhook: WebhookRecord) -> int:
    return db.scalar(sa.select(sa.func.count()).where(events.c.id > webhook.after, webhook.event_filter)) or 0


def save_webhook(tx: WriteTransaction, webhook: WebhookRecord) -> None:
    tx.db.execute(webhooks.delete().where(webhooks.c.name == webhook.name))
    tx.db.execute(webhooks.insert(), vars(webhook))


def update_webhook_if_unchanged(tx: WriteTransaction, webhook: WebhookRecord, **values: Any) -> bool:
    """Set `values` and return True, unless the stored cursor or URL has changed since `webhook` was read."""
    is_unchanged = (webhooks.c[name] == getattr(webhook, name) for name in ("name", "url", "after"))
    return bool(tx.db.execute(webhooks.update().where(*is_unchanged).values(values)).rowcount)


def delete_webhook(tx: WriteTransaction, name: str) -> None:
    tx.db.execute(webhooks.delete().where(webhooks.c.name == name))
    tx.db.execute(deliveries.delete().where(deliveries.c.webhook == name))


def record_delivery(tx: WriteTransaction, name: str, **fields: Any) -> Delivery:
    """Return the record of a delivery attempt, and store it unless the webhook has been deleted."""
    delivery = Delivery(id=tx.serial, at=tx.now, **fields)
    if find_webhook(tx.db, name):
        tx.db.execute(deliveries.insert(), {"webhook": name, **delivery.model_dump(exclude={"summary"})})
    return delivery


def list_deliveries(db: sa.Connection, name: str, before: int | None, limit: int) -> list[Delivery]:
    """Return the newest `limit` attempts, optionally only those whose id is less than `before`."""
    query = sa.select(*_DELIVERY_COLUMNS).where(deliveries.c.webhook == get_webhook(db, name).name)
    query = query if before is None else query.where(deliveries.c.id < before)
    return [Delivery(**row._mapping) for row in db.execute(query.order_by(deliveries.c.id.desc()).limit(limit))]
