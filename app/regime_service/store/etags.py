"""The entity tag of each resource that an admin request can change. None means that the resource does not exist.

A tag covers what a caller bases a change on. It omits what changes routinely, such as a model's latest answer.
"""

import hashlib
from collections.abc import Callable

import sqlalchemy as sa

from regime_service.schemas import Dataset
from regime_service.spec import get_rows_name
from regime_service.store import datasets, models, rejected_bars, tables, versions, webhooks
from regime_service.store.models import ModelRecord
from regime_service.store.webhooks import WebhookRecord


def compute_model_etag(db: sa.Connection, model: ModelRecord) -> str | None:
    """Return a tag of the specs, the current version and the newest version. A retired model has none."""
    if model.retired:
        return None
    newest = [(record.number, record.discarded_at) for record in versions.list_version_records(db, model.name, limit=1)]
    return _hash_values(model.spec, model.pending, model.version, model.first_version, newest)


def compute_webhook_etag(webhook: WebhookRecord) -> str:
    """Return a tag of the settings. Hashing the secret too keeps the URL from being guessed from the tag."""
    return _hash_values(webhook.url, webhook.secret, webhook.models, webhook.events, webhook.format)


def compute_dataset_etag(db: sa.Connection, dataset: Dataset) -> str:
    """Return a tag of the revision and the rejected bars."""
    bars = rejected_bars.get_rejected_bars(db, dataset.name)
    row_bars = rejected_bars.get_rejected_bars(db, get_rows_name(dataset.name)) if dataset.intraday else {}
    return _hash_values(dataset.revision, rejected_bars.encode_rejected_bars([*bars.values(), *row_bars.values()]))


def find_dataset_etag(db: sa.Connection, name: str) -> str | None:
    dataset = datasets.find_dataset(db, name)
    return compute_dataset_etag(db, dataset) if dataset else None


def find_model_etag(db: sa.Connection, name: str) -> str | None:
    model = models.find_model(db, name)
    return compute_model_etag(db, model) if model else None


def find_webhook_etag(db: sa.Connection, name: str) -> str | None:
    webhook = webhooks.find_webhook(db, name)
    return compute_webhook_etag(webhook) if webhook else None


def find_job_etag(db: sa.Connection, job_id: str) -> str | None:
    row = db.execute(sa.select(tables.jobs.c.state).filter_by(id=job_id)).first()
    return None if row is None else _hash_values(*row)


def find_key_etag(db: sa.Connection, key_id: str) -> str | None:
    row = db.execute(sa.select(tables.keys.c.revoked_at).filter_by(id=key_id)).first()
    return None if row is None else _hash_values(*row)


ETAG_FINDERS: dict[str, Callable[[sa.Connection, str], str | None]] = {
    "datasets": find_dataset_etag,
    "jobs": find_job_etag,
    "keys": find_key_etag,
    "models": find_model_etag,
    "webhooks": find_webhook_etag,
}


def _hash_values(*values: object) -> str:
    return f'"{hashlib.sha256(repr(values).encode()).hexdigest()[:16]}"'
