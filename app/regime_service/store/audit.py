"""The audit log, which records each administrative action and the key that requested it."""

from typing import Any

import sqlalchemy as sa

from regime_service.schemas import AuditEntry
from regime_service.store.database import WriteTransaction
from regime_service.store.tables import audit


def record_action(tx: WriteTransaction, action: str, target: str, **detail: Any) -> None:
    tx.db.execute(
        audit.insert(), {"at": tx.now, "actor": tx.actor, "action": action, "target": target, "detail": detail}
    )


def list_entries(db: sa.Connection, before: int | None, limit: int) -> list[AuditEntry]:
    """Return the newest `limit` entries, optionally only those whose id is less than `before`."""
    query = audit.select() if before is None else audit.select().where(audit.c.id < before)
    return [AuditEntry(**row._mapping) for row in db.execute(query.order_by(audit.c.id.desc()).limit(limit))]
