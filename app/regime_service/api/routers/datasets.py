"""Routes that write and inspect datasets."""

from typing import Annotated

from fastapi import Path, Query, Request, Response

from regime_service import schemas
from regime_service.api.bodies import describe_file_body
from regime_service.api.context import ContextDependency, PathName
from regime_service.api.preconditions import set_etag_header
from regime_service.api.queries import PageLimit, PositiveInt32
from regime_service.api.responses import dataset_writes
from regime_service.api.routing import create_router
from regime_service.registry import queries
from regime_service.sources.files import MAX_BYTES
from regime_service.spec import DATASET_PATTERN
from regime_service.store import datasets, revisions
from regimes.results.bar_time import BarTime

router = create_router("/v1/admin/datasets", "datasets")
_PUSH_CONTENT = {"schema": {"$ref": f"#/components/schemas/{schemas.PushRequest.__name__}"}}
DatasetName = Annotated[
    str, Path(pattern=DATASET_PATTERN, examples=["sample"], description="An uploaded dataset or a provider's series")
]


@router.put("/{name}", max_body_size=MAX_BYTES, openapi_extra=describe_file_body(), operation_id="upload")
async def upload_file(
    name: PathName, query: Annotated[dataset_writes.UploadQuery, Query()], context: ContextDependency, request: Request
) -> schemas.IngestionResult:
    """Create or update a dataset from a file, sent as the body: CSV, TSV, xlsx, xls or Parquet."""
    return await dataset_writes.upload_file(context, request, name, query)


@router.post("/{name}/rows", openapi_extra=describe_file_body(or_json=_PUSH_CONTENT), operation_id="push")
async def push_rows(
    name: PathName, query: Annotated[dataset_writes.PushQuery, Query()], context: ContextDependency, request: Request
) -> schemas.IngestionResult:
    """Add or correct rows, as JSON or as a file. Answers are published before the response, except for `behind`."""
    return await dataset_writes.push_rows(context, request, name, query)


@router.post("/{name}/settle", operation_id="settle")
async def resolve_anomaly(
    name: DatasetName,
    body: schemas.AnomalyResolution,
    context: ContextDependency,
    request: Request,
    dry_run: dataset_writes.DryRun = False,
) -> schemas.IngestionResult:
    """Classify an anomalous value, whether stored or rejected, as a real move, a split or missing."""
    return await dataset_writes.resolve_anomaly(context, request, name, body, dry_run=dry_run)


@router.post("/{name}/revert", operation_id="revert")
async def revert_dataset(
    name: DatasetName,
    body: schemas.RevertRequest,
    context: ContextDependency,
    request: Request,
    dry_run: dataset_writes.DryRun = False,
) -> schemas.IngestionResult:
    """Restore the values, columns and decisions of an earlier revision, as a new revision."""
    return await dataset_writes.revert_dataset(context, request, name, body.revision, dry_run=dry_run)


@router.get("")
async def list_datasets(context: ContextDependency) -> list[schemas.DatasetState]:
    """List the stored datasets."""
    return await context.run_query(queries.list_dataset_states)


@router.get("/{name}", operation_id="dataset")
async def get_dataset(name: DatasetName, context: ContextDependency, response: Response) -> schemas.DatasetState:
    """Get a dataset's metadata."""
    dataset = await context.run_query(lambda db: queries.get_dataset_state(db, name))
    set_etag_header(response, dataset.etag)
    return dataset


@router.get("/{name}/revisions", operation_id="revisions")
async def list_revisions(
    name: DatasetName,
    context: ContextDependency,
    response: Response,
    before: PositiveInt32 | None = None,
    limit: PageLimit = 100,
) -> list[schemas.DatasetRevision]:
    """List a dataset's writes and anomaly decisions, newest first. To paginate, pass a revision as `before`."""
    dataset, entries = await context.run_query(
        lambda db: (queries.get_dataset_state(db, name), revisions.list_revisions(db, name, before, limit))
    )
    set_etag_header(response, dataset.etag)
    return entries


@router.get("/{name}/rows/{day}", operation_id="arrivals")
async def list_value_revisions(
    name: DatasetName, day: BarTime, context: ContextDependency
) -> list[schemas.ValueRevision]:
    """List every value ever received for a date, with its arrival time."""
    return await context.run_query(lambda db: datasets.list_arrivals(db, datasets.get_dataset(db, name).name, day))
