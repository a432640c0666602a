"""Routes for liveness, readiness and Prometheus metrics."""

from fastapi import Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from regime_service.api.context import ContextDependency
from regime_service.api.routing import create_router

router = create_router("", "monitoring")


@router.get("/healthz", operation_id="healthz")
async def check_health() -> dict[str, str]:
    """Check that the process is running. Neither providers nor the database affect this."""
    return {"status": "ok"}


@router.get("/readyz", operation_id="readyz")
async def check_readiness(context: ContextDependency) -> dict[str, str]:
    """Check that the current versions are loaded and, in a new data directory, that the samples are fitted."""
    context.state_cache.check_ready()
    return {"status": "ready"}


@router.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}, operation_id="metrics"
)
async def get_metrics(context: ContextDependency, request: Request) -> Response:
    """Get the metrics in Prometheus text format."""
    text = await context.scrape_limiter.run(lambda: generate_latest(request.app.state.metrics))
    return Response(text, media_type=CONTENT_TYPE_LATEST)
