"""Routes about several assets."""

from typing import Annotated

from fastapi import Query, Response

from regime_service.api import queries
from regime_service.api.cache.response import TABLE_RESPONSES
from regime_service.api.responses import baskets
from regime_service.api.responses.model_access import ModelDependency, TradingModelDependency
from regime_service.api.routing import create_router
from regime_service.schemas.baskets import Covariance, ModelPortfolio, PortfolioRequest, Scenarios, SeriesMoments

router = create_router("/v1/models", "baskets")


@router.get("/{name}/covariance", response_model=Covariance, responses=TABLE_RESPONSES, operation_id="covariance")
async def get_covariance(model: TradingModelDependency, query: Annotated[queries.CovarianceQuery, Query()]) -> Response:
    """Forecast a basket's covariance, volatilities and correlations, optionally given one regime. 503 if stale."""
    return await baskets.get_covariance(model, query)


@router.post("/{name}/portfolio", response_model=ModelPortfolio, operation_id="portfolio")
async def compute_portfolio_risk(
    model: TradingModelDependency, body: PortfolioRequest, query: Annotated[queries.VersionQuery, Query()]
) -> Response:
    """Forecast the risk of a portfolio of a basket's assets, now and in each regime. Stores nothing. 503 if stale."""
    return await baskets.compute_portfolio_risk(model, query, body)


@router.get("/{name}/scenarios", response_model=Scenarios, responses=TABLE_RESPONSES, operation_id="scenarios")
async def get_scenarios(model: ModelDependency, query: Annotated[queries.ScenariosQuery, Query()]) -> Response:
    """Draw joint returns of a basket's assets over a horizon. 503 if stale."""
    return await baskets.get_scenarios(model, query)


@router.get("/{name}/moments", response_model=SeriesMoments, operation_id="moments")
async def get_moments(model: ModelDependency, query: Annotated[queries.MomentsQuery, Query()]) -> Response:
    """Get any stored series' next-bar mean and volatility in each of a model's regimes, with standard errors."""
    return await baskets.get_moments(model, query)
