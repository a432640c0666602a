"""Routes that read models. None stores anything."""

from typing import Annotated

from fastapi import Path, Query, Response

from regime_service import schemas
from regime_service.api import queries
from regime_service.api.cache.response import TABLE_RESPONSES
from regime_service.api.context import ContextDependency
from regime_service.api.responses import models
from regime_service.api.responses.model_access import ModelDependency, TradingModelDependency
from regime_service.api.routing import create_router
from regime_service.schemas.trading import (
    BacktestRequest,
    ModelBacktest,
    ModelSimilarPeriods,
    ModelWhatIf,
    WhatIfRequest,
)
from regime_service.store.versions import Version

router = create_router("/v1/models", "models")


@router.get("/{name}/regime", response_model=schemas.Answer, operation_id="regime")
async def get_regime(model: TradingModelDependency, query: Annotated[queries.RegimeQuery, Query()]) -> Response:
    """Get the current regime, from the data known at the last close. 503 if prices are overdue or anomalous."""
    return await models.get_regime(model, query)


@router.get("", response_model=schemas.Models)
async def list_models(context: ContextDependency, query: Annotated[queries.MetadataQuery, Query()]) -> Response:
    """List every model's answer and status. Always 200, so check each `status`."""
    return context.state_cache.get_model_list_response(context.get_current_time(), query.owner, query.tag)


@router.get("/{name}", response_model=schemas.ModelState, operation_id="model")
async def get_model(model: TradingModelDependency, query: Annotated[queries.VersionQuery, Query()]) -> Response:
    """Get a model's spec and state."""
    return await models.get_state(model, query)


@router.get("/{name}/history", response_model=schemas.History, responses=TABLE_RESPONSES, operation_id="history")
async def get_history(model: ModelDependency, query: Annotated[queries.HistoryQuery, Query()]) -> Response:
    """Get the regime at each bar. Backtest on the `walk_forward` view: `filtered` and `smoothed` use later data."""
    return await models.get_history(model, query)


@router.get("/{name}/viterbi", response_model=schemas.Viterbi, responses=TABLE_RESPONSES, operation_id="viterbi")
async def get_viterbi(model: ModelDependency, query: Annotated[queries.RowsQuery, Query()]) -> Response:
    """Get the most likely regime sequence. It uses later data."""
    return await models.get_viterbi(model, query)


@router.get("/{name}/transitions", response_model=schemas.ModelTransitions, operation_id="transitions")
async def get_transitions(
    model: TradingModelDependency, query: Annotated[queries.TransitionsQuery, Query()]
) -> Response:
    """Get the transition probabilities between regimes."""
    return await models.get_transitions(model, query)


@router.get("/{name}/states", response_model=schemas.States, operation_id="states")
async def get_states(model: TradingModelDependency, query: Annotated[queries.VersionQuery, Query()]) -> Response:
    """Get each regime's means and variances."""
    return await models.get_states(model, query)


@router.get("/{name}/forecast", response_model=schemas.ModelForecast, operation_id="forecast")
async def get_forecast(model: TradingModelDependency, query: Annotated[queries.ForecastQuery, Query()]) -> Response:
    """Forecast regimes, volatility and tail risk. 503 if prices are overdue."""
    return await models.get_forecast(model, query)


@router.get(
    "/{name}/evaluation",
    response_model=schemas.ModelEvaluation,
    responses={200: {"description": "JSON, or with `format=html` a report"}},
    operation_id="evaluation",
)
async def get_evaluation(model: ModelDependency, query: Annotated[queries.EvaluationQuery, Query()]) -> Response:
    """Evaluate the walk-forward history: tests of the risk forecasts, and scores against GARCH and simple rules."""
    return await models.get_evaluation(model, query)


@router.get("/{name}/uncertainty", response_model=schemas.ModelUncertainty, operation_id="uncertainty")
async def get_uncertainty(model: ModelDependency, query: Annotated[queries.VersionQuery, Query()]) -> Response:
    """Get credible intervals: of a Gaussian HMM on request, and of a volatility HMM once an admin has queued them."""
    return await models.get_uncertainty(model, query)


@router.post("/{name}/score", response_model=schemas.ScoreResponse, responses=TABLE_RESPONSES, operation_id="score")
async def score_rows(
    model: ModelDependency, body: schemas.ScoreRequest, query: Annotated[queries.RowsQuery, Query()]
) -> Response:
    """Filter your own raw, dated values. Rows that follow the stored data continue from it."""
    return await models.score_rows(model, query, body)


@router.get("/{name}/versions", response_model=schemas.Versions, operation_id="versions")
async def list_versions(model: TradingModelDependency) -> Response:
    """List a model's versions, each with its comparison to the version that was current when it was fitted."""
    return await models.get_versions(model)


@router.get("/{name}/versions/{version}", response_model=Version, operation_id="export")
async def export_version(
    model: TradingModelDependency, version: Annotated[int, Path(ge=1, le=schemas.MAX_INT32)]
) -> Response:
    """Export a complete version. `regimes.Fit.model_validate_json` loads it."""
    return await models.export_version(model, version)


@router.post("/{name}/backtest", response_model=ModelBacktest, responses=TABLE_RESPONSES, operation_id="backtest")
async def run_backtest(
    model: ModelDependency, rule: BacktestRequest, query: Annotated[queries.TableQuery, Query()]
) -> Response:
    """Backtest an allocation rule against buy-and-hold and volatility targeting. A table has the equity curves."""
    return await models.run_backtest(model, query, rule)


@router.get(
    "/{name}/similar-periods",
    response_model=ModelSimilarPeriods,
    responses=TABLE_RESPONSES,
    operation_id="similar_periods",
)
async def find_similar_periods(
    model: ModelDependency, query: Annotated[queries.SimilarPeriodsQuery, Query()]
) -> Response:
    """Find the earlier periods nearest to a date in the model's features, and what assets did next. 503 if stale."""
    return await models.get_similar_periods(model, query)


@router.post("/{name}/what-if", response_model=ModelWhatIf, operation_id="what_if")
async def compute_what_if(
    model: TradingModelDependency, body: WhatIfRequest, query: Annotated[queries.VersionQuery, Query()]
) -> Response:
    """Get the answer for hypothetical next closes, and the closes at which the signal changes. 503 if stale."""
    return await models.compute_what_if(model, query, body)
