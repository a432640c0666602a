"""Access keys. Only their hashes are stored."""

import hashlib
import secrets

import sqlalchemy as sa

from regime_service.schemas import Key, NewKey, Role
from regime_service.store import audit
from regime_service.store.database import WriteTransaction
from regime_service.store.tables import keys
from regimes.errors import RegimesError

_SELECT_ACTIVE = keys.select().filter_by(revoked_at=None)


def hash_secret(secret: bytes) -> str:
    # A key is 256 random bits, so a slow password hash would add nothing but latency.
    return hashlib.sha256(secret).hexdigest()


def create_key(tx: WriteTransaction, name: str, role: Role) -> NewKey:
    key = NewKey(
        id=secrets.token_hex(6), name=name, role=role, created_at=tx.now, key=f"rg_{secrets.token_urlsafe(32)}"
    )
    tx.db.execute(keys.insert(), {**key.model_dump(exclude={"key"}), "digest": hash_secret(key.key.encode())})
    audit.record_action(tx, "create_key", key.id, name=name, role=role)
    return key


def revoke_key(tx: WriteTransaction, key_id: str) -> Key:
    if tx.db.execute(keys.update().filter_by(id=key_id, revoked_at=None).values(revoked_at=tx.now)).rowcount:
        audit.record_action(tx, "revoke_key", key_id)
    if row := tx.db.execute(keys.select().filter_by(id=key_id)).first():
        return Key(**row._mapping)
    raise RegimesError(f"There is no key `{key_id}`.", "unknown_key", key=key_id)


def list_keys(db: sa.Connection) -> list[Key]:
    return [Key(**row._mapping) for row in db.execute(keys.select().order_by(keys.c.created_at, keys.c.id))]


def get_active_keys(db: sa.Connection) -> dict[str, Key]:
    """Return the keys that are not revoked, by the hash of their secret."""
    return {row.digest: Key(**row._mapping) for row in db.execute(_SELECT_ACTIVE)}
