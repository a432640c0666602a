"""Routes that score served models. None stores anything."""

from typing import Annotated

from fastapi import Query, Response

from regime_service.api import queries
from regime_service.api.context import ContextDependency
from regime_service.api.responses import monitoring
from regime_service.api.responses.model_access import ModelDependency
from regime_service.api.routing import create_router
from regime_service.schemas.monitoring import ComparisonRequest, ModelMonitoring
from regimes.results.recipe_ranking import ModelRanking

router = create_router("/v1", "models")


@router.get("/models/{name}/monitoring", response_model=ModelMonitoring, operation_id="monitoring")
async def get_monitoring(model: ModelDependency, query: Annotated[queries.MonitoringQuery, Query()]) -> Response:
    """Get the breach rates, QLIKE and tests of the forecasts that a model published, and its alert."""
    return await monitoring.get_monitoring(model, query)


@router.post("/comparisons", response_model=ModelRanking)
async def compare_models(context: ContextDependency, body: ComparisonRequest) -> Response:
    """Rank models, or versions of one, by their forecasts of the same bars."""
    return await monitoring.compare_models(context, body)
