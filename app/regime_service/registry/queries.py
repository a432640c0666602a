"""Read-only queries about a model's versions, its declared spec, and datasets."""

from datetime import datetime

import sqlalchemy as sa

from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.schemas import Dataset, DatasetState, HeldVersion, Versions, VersionSummary
from regime_service.schemas.dashboard import ModelDataset, ModelSetup, UnresolvedAnomaly
from regime_service.spec import ROWS_SUFFIX, ModelSpec
from regime_service.store import datasets, etags, models, rejected_bars, versions
from regime_service.store.models import ModelRecord
from regime_service.store.series import is_wide, resolve_series_name, validate_series
from regimes.errors import Note
from regimes.uncertainty import has_fast_sampler


def list_versions(db: sa.Connection, name: str, current: int | None) -> Versions:
    """Summarize the versions of the model `name`, newest first. Corrupt versions are listed by number only."""
    summaries, corrupt = [], []
    for record in versions.list_version_records(db, name):
        if (version := versions.find_valid_version(db, name, record.number)) is None:
            corrupt.append(record.number)
            continue
        has_intervals = has_fast_sampler(version.recipe) or bool(
            versions.find_uncertainty_json(db, name, record.number)
        )
        summaries.append(
            VersionSummary(
                **dict(version),
                current=record.number == current,
                promoted_at=record.promoted_at,
                discarded_at=record.discarded_at,
                has_intervals=has_intervals,
            )
        )
    return Versions(
        model=name, current=current, versions=summaries, corrupt=corrupt, etag=etags.find_model_etag(db, name)
    )


def find_held_version(db: sa.Connection, model: ModelRecord) -> HeldVersion | None:
    """Return the newest version of `model` if it is pending approval."""
    newest = next(iter(versions.list_version_records(db, model.name, limit=1)), None)
    if newest is None or newest.promoted_at or newest.discarded_at or newest.number < model.first_version:
        return None
    return HeldVersion(version=newest.number, reasons=newest.held)


def get_model_setup(db: sa.Connection, name: str, now: datetime) -> ModelSetup:
    """Return the declared spec of the model `name`, and the state of each dataset that its served spec reads."""
    model = models.get_model(db, name)
    current = versions.find_valid_version(db, name, model.version)
    served_spec = current.spec if current else model.served_spec
    dataset_names = dict.fromkeys(reference.dataset for reference in served_spec.series_references.values())
    feeds = [_describe_dataset(DatasetSnapshot.load(db, dataset, now), name, served_spec) for dataset in dataset_names]
    return ModelSetup(name=name, spec=model.declared_spec, feeds=feeds, etag=etags.compute_model_etag(db, model))


def get_dataset_state(db: sa.Connection, name: str) -> DatasetState:
    return _add_etag(db, datasets.get_dataset(db, name))


def list_dataset_states(db: sa.Connection) -> list[DatasetState]:
    return [_add_etag(db, dataset) for dataset in datasets.list_datasets(db)]


def _add_etag(db: sa.Connection, dataset: Dataset) -> DatasetState:
    return DatasetState(**dict(dataset), etag=etags.compute_dataset_etag(db, dataset))


def _describe_dataset(snapshot: DatasetSnapshot, model: str, spec: ModelSpec) -> ModelDataset:
    columns_by_label = {
        label: reference.column
        for label, reference in spec.series_references.items()
        if reference.dataset == snapshot.name
    }
    columns = columns_by_label.values() if snapshot.stored else ()
    stored_series = list(dict.fromkeys(resolve_series_name(snapshot.columns, column) for column in columns))
    return ModelDataset(
        dataset=snapshot.name.removesuffix(ROWS_SUFFIX),
        series=list(columns_by_label),
        is_wide=is_wide(snapshot.columns),
        last_date=snapshot.stored.last_date if snapshot.stored else None,
        others=sorted({dependency.model for dependency in snapshot.dependencies} - {model}),
        unsettled=_list_unresolved_anomalies(snapshot, stored_series) if snapshot.stored else [],
        columns=stored_series,
        etag=etags.find_dataset_etag(snapshot.db, snapshot.name),
    )


def _list_unresolved_anomalies(snapshot: DatasetSnapshot, series_names: list[str]) -> list[UnresolvedAnomaly]:
    """Return the stored anomalies and the rejected bars of `series_names` that have no verdict."""
    bars_by_series, unresolved = rejected_bars.get_rejected_bars(snapshot.db, snapshot.name), []
    for series in series_names:
        points = snapshot.load_points([series])
        series_type = snapshot.infer_series_type(series, points[series], snapshot.columns)
        for anomaly in validate_series(series, points, series_type).memory.doubts:
            note = Note(anomaly.message, anomaly.code, series=series, date=anomaly.date, value=anomaly.value)
            unresolved.append(UnresolvedAnomaly(column=series, date=anomaly.through, message=note))
        if bar := bars_by_series.get(series):
            unresolved.append(UnresolvedAnomaly(column=series, date=bar.day, message=bar.reason))
    return unresolved
