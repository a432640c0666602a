"""Reverting a dataset, together with the model versions that were fitted on the data that the revert removes."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from regime_service.ingestion.intraday import plan_any_revert
from regime_service.ingestion.revisions import DatasetWriteResult, write_dataset
from regime_service.predictions.write_effects import update_dependent_models
from regime_service.registry.promotion import promote_version
from regime_service.schemas import IngestionResult
from regime_service.spec import get_rows_name
from regime_service.store import datasets, models, revisions, versions
from regime_service.store.database import Database, Precondition
from regime_service.times import to_sort_key
from regimes.errors import RegimesError


def revert_dataset(
    database: Database, actor: str, name: str, revision: int, precondition: Precondition | None = None
) -> IngestionResult:
    """Restore `revision` of the dataset `name` as a new revision, and update the dependent models."""
    result = write_dataset(database, actor, name, partial(plan_any_revert, revision=revision), precondition)
    with database.read() as db:
        promotions = list(_select_versions(db, name, revision, result))
    restored_versions = {}
    for model, number, expected in promotions:
        with suppress(RegimesError):  # The model has changed since, or the version cannot read its other datasets.
            promote_version(database, actor, model, number, expected)
            restored_versions[model] = number
    return update_dependent_models(database, result).model_copy(update={"restored_versions": restored_versions})


def _select_versions(
    db: sa.Connection, name: str, revision: int, result: DatasetWriteResult
) -> Iterator[tuple[str, int, int]]:
    """Yield the name, the version at `revision` and the current version of each model that must return to the former.

    A version stays if the revert changes no training data, or if a user chose it by a rollback or a change of spec.
    """
    earlier_numbers = revisions.get_versions_before(db, name, revision + 1)
    undoes_revert = revisions.has_revert_between(db, name, revision, datasets.get_dataset(db, name).revision)
    for model in models.list_models_by_name(db, earlier_numbers.keys() & result.invalidated.keys()):
        earlier = versions.find_valid_version(db, model.name, earlier_numbers[model.name])
        current = versions.find_valid_version(db, model.name, model.version)
        if (
            earlier
            and current
            and earlier.version != current.version
            and earlier.version >= model.first_version
            and earlier.spec.with_metadata_of(current.spec) == current.spec
            and (
                undoes_revert
                or max(current.data_revisions.get(key, 0) for key in (name, get_rows_name(name))) > revision
            )
            and to_sort_key(result.invalidated[model.name].returns_since)
            <= max(to_sort_key(version.trained_through) for version in (earlier, current))
        ):
            yield model.name, earlier.version, current.version
