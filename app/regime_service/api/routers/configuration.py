"""Routes that manage every model and webhook at once."""

from fastapi import Request

from regime_service import configuration
from regime_service.api.context import ContextDependency
from regime_service.api.routing import create_router
from regime_service.schemas.configuration import ApplyRequest, ApplyResult, Configuration

router = create_router("/v1/admin/configuration", "admin")


@router.get("")
async def export_configuration(context: ContextDependency) -> Configuration:
    """Get the spec of every model and webhook, without URLs or secrets."""
    return await context.run_query(configuration.export_configuration)


@router.post("")
async def apply_configuration(body: ApplyRequest, context: ContextDependency, request: Request) -> ApplyResult:
    """Make the models and webhooks match these specs. Either every change is made, or none."""
    if body.dry_run:
        return await context.run_query(lambda db: configuration.preview_configuration(db, body))
    return await context.run_transaction(request, lambda tx: configuration.apply_configuration(tx, body))
