"""Routes that manage models, jobs and keys."""

from typing import Annotated

from fastapi import Query, Request

from regime_service import schemas
from regime_service.api import queries
from regime_service.api.context import ContextDependency, PathName
from regime_service.api.preconditions import has_entity_tag
from regime_service.api.queries import PageLimit
from regime_service.api.routing import create_router
from regime_service.registry import external_fits, lifecycle, promotion
from regime_service.schemas.admin import Discard, Registration
from regime_service.spec import ModelSpec, Name
from regime_service.store import audit, jobs, keys

router = create_router("/v1/admin", "admin")


@router.put("/models/{name}", operation_id="declare")
async def declare_model(
    name: PathName, spec: ModelSpec, context: ContextDependency, request: Request
) -> schemas.DeclaredModel:
    """Create a model, or change its spec, and queue its fit. The current version is served until then."""
    return await context.run_transaction(request, lambda tx: lifecycle.declare_model(tx, name, spec))


@router.delete("/models/{name}", status_code=204, operation_id="retire")
async def retire_model(name: PathName, context: ContextDependency, request: Request) -> None:
    """Stop serving a model. Its versions and published answers can still be read."""
    await context.run_transaction(request, lambda tx: lifecycle.retire_model(tx, name))


@router.post("/models/{name}/retrain", status_code=202, operation_id="retrain")
async def retrain_model(name: PathName, context: ContextDependency, request: Request) -> schemas.Job:
    """Fit a candidate. It is promoted automatically if it passes the checks and its regimes keep their meaning."""
    return await context.run_transaction(request, lambda tx: lifecycle.request_retrain(tx, name))


@router.post("/models/{name}/versions", status_code=202, operation_id="register")
async def register_fit(
    name: PathName, body: Registration, context: ContextDependency, request: Request
) -> schemas.DeclaredModel:
    """Register an external fit. It must be reproducible from the stored data, and passes the promotion checks."""
    return await context.run_as_actor(
        request,
        lambda actor, check: external_fits.register_external_fit(context.database, actor, name, body, check),
        context.upload_limiter,
    )


@router.post("/models/{name}/promote", operation_id="promote")
async def promote_version(
    name: PathName, body: schemas.Promotion, context: ContextDependency, request: Request
) -> schemas.Answer:
    """Make a version current, and get the new current answer."""
    return await context.run_as_actor(
        request,
        lambda actor, check: promotion.promote_version(
            context.database, actor, name, body.version, body.expected_version, check
        ),
    )


@router.post("/models/{name}/rollback", operation_id="roll_back")
async def roll_back_version(
    name: PathName, context: ContextDependency, request: Request, body: schemas.Rollback | None = None
) -> schemas.Answer:
    """Promote the newest earlier version that has been served."""
    expected_version = body.expected_version if body else None
    return await context.run_as_actor(
        request,
        lambda actor, check: promotion.promote_version(context.database, actor, name, None, expected_version, check),
    )


@router.post("/models/{name}/discard", status_code=204, operation_id="discard")
async def discard_pending_changes(
    name: PathName, context: ContextDependency, request: Request, body: Discard | None = None
) -> None:
    """Discard the held version and the pending spec. The version can still be read, or promoted by its number."""
    version, has_etag = body.version if body else None, has_entity_tag(request)
    await context.run_transaction(
        request, lambda tx: promotion.discard_pending_changes(tx, name, version, has_etag=has_etag)
    )


@router.post("/models/{name}/refresh", status_code=202, operation_id="refresh")
async def refresh_model(name: PathName, context: ContextDependency, request: Request) -> schemas.Job:
    """Fetch a model's series from their providers now, rather than when they are due."""
    return await context.run_transaction(request, lambda tx: lifecycle.request_refresh(tx, name))


@router.post("/models/{name}/uncertainty", status_code=202)
async def measure_uncertainty(
    name: PathName, query: Annotated[queries.VersionQuery, Query()], context: ContextDependency, request: Request
) -> schemas.Job:
    """Queue the computation of a version's credible intervals, up to the latest bar."""
    return await context.run_transaction(request, lambda tx: lifecycle.request_uncertainty(tx, name, query.version))


@router.post("/universe", status_code=202)
async def declare_universe(
    universe: schemas.UniverseRequest, context: ContextDependency, request: Request
) -> list[schemas.Job]:
    """Create or retrain one model for each symbol, or for each column of a dataset."""
    return await context.run_transaction(request, lambda tx: lifecycle.declare_universe(tx, universe))


@router.get("/jobs")
async def list_jobs(
    context: ContextDependency, model: Name | None = None, state: schemas.JobState | None = None, limit: PageLimit = 100
) -> list[schemas.Job]:
    """List jobs, newest first."""
    return await context.run_query(lambda db: jobs.list_jobs(db, limit, model=model, state=state))


@router.get("/jobs/{id}", operation_id="job")
async def get_job(id: PathName, context: ContextDependency) -> schemas.Job:
    """Get a job's state and result."""
    return await context.run_query(lambda db: jobs.get_job(db, id))


@router.post("/jobs/{id}/cancel", operation_id="cancel")
async def cancel_job(id: PathName, context: ContextDependency, request: Request) -> schemas.Job:
    """Cancel a queued or running job. It stores no further result."""
    return await context.run_transaction(request, lambda tx: lifecycle.cancel_job(tx, id))


@router.get("/keys")
async def list_keys(context: ContextDependency) -> list[schemas.Key]:
    """List the API keys, without their secrets."""
    return await context.run_query(keys.list_keys)


@router.post("/keys", status_code=201)
async def create_key(body: schemas.KeyRequest, context: ContextDependency, request: Request) -> schemas.NewKey:
    """Create an API key. Its secret appears only in this response."""
    return await context.run_transaction(request, lambda tx: keys.create_key(tx, body.name, body.role))


@router.delete("/keys/{id}")
async def revoke_key(id: PathName, context: ContextDependency, request: Request) -> schemas.Key:
    """Revoke an API key."""
    return await context.run_transaction(request, lambda tx: keys.revoke_key(tx, id))


@router.get("/audit", operation_id="audit_log")
async def list_audit_entries(
    context: ContextDependency, before: queries.PositiveInt32 | None = None, limit: PageLimit = 100
) -> list[schemas.AuditEntry]:
    """List the audit log, newest first. To paginate, pass an entry's id as `before`."""
    return await context.run_query(lambda db: audit.list_entries(db, before, limit))
