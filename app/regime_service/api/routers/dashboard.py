"""Routes that exist for the dashboard. Any client may use them."""

from typing import Annotated

from fastapi import Query, Request, Response

from regime_service import schemas
from regime_service.api import queries
from regime_service.api.bodies import describe_file_body
from regime_service.api.context import ContextDependency, PathName
from regime_service.api.preconditions import set_etag_header
from regime_service.api.responses import models, preview
from regime_service.api.responses.model_access import ModelDependency
from regime_service.api.routing import create_router
from regime_service.registry.queries import get_model_setup
from regime_service.schemas.dashboard import ModelSetup
from regime_service.sources.files import MAX_BYTES
from regime_service.sources.files.options import ReadOptions

router = create_router("/v1", "dashboard")


@router.get("/models/{name}/timeline", response_model=schemas.Timeline, operation_id="timeline")
async def get_timeline(model: ModelDependency, query: Annotated[queries.TimelineQuery, Query()]) -> Response:
    """Get prices and regimes in columns, for a chart."""
    return await models.get_timeline(model, query)


@router.get("/key", operation_id="own_key")
async def get_own_key(request: Request) -> schemas.Key | None:
    """Get the name and role of the request's key; null if it has none."""
    key: schemas.Key | None = request.user
    return key


@router.get("/admin/models/{name}", operation_id="setup")
async def get_setup(name: PathName, context: ContextDependency, response: Response) -> ModelSetup:
    """Get a model's declared spec, and each dataset that it reads with its other models and unresolved anomalies."""
    setup = await context.run_query(lambda db: get_model_setup(db, name, context.get_current_time()))
    set_etag_header(response, setup.etag)
    return setup


@router.post("/admin/preview", max_body_size=MAX_BYTES, openapi_extra=describe_file_body(), operation_id="preview")
async def preview_file(
    query: Annotated[ReadOptions, Query()], context: ContextDependency, request: Request
) -> schemas.Preview:
    """Show how a file, sent as the body, would be parsed. Stores nothing."""
    return await preview.preview_file(context, request, query)
