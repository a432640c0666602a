"""Routes for the caller's own Markov chains. They store nothing."""

from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response

from regime_service.api.bodies import describe_file_body, reject_multipart
from regime_service.api.callers import cancel_on_disconnect
from regime_service.api.context import ContextDependency
from regime_service.api.responses import chains
from regime_service.api.routing import create_router
from regimes.chains.analysis import ChainAnalysis
from regimes.chains.estimation import Estimate

router = create_router("/v1/chains", "chains")

_OBSERVATIONS_CONTENT = {
    "schema": {
        "type": "object",
        "description": "`sequence` (states in order) or `rows` (of `id`, `date` and `state`), and any of `states`, "
        "`absorbing`, `impossible` (pairs of from and to), `period` and `level`",
    },
    "example": {"sequence": ["up", "up", "down", "up", "down", "down", "up"]},
}


@router.post("/analyze", response_model=ChainAnalysis)
async def analyze_chain(query: chains.ChainQuery, context: ContextDependency) -> Response:
    """Analyze a transition matrix: stationary distribution, classes, absorption, passage times and projections."""
    return await cancel_on_disconnect(context.research_limiter.run(partial(chains.analyze_chain, query)))


@router.post(
    "/estimate",
    response_model=Estimate,
    max_body_size=chains.MAX_FILE_BYTES,
    openapi_extra=describe_file_body(or_json=_OBSERVATIONS_CONTENT),
)
async def estimate_chain(
    query: Annotated[chains.EstimateQuery, Query()], context: ContextDependency, request: Request
) -> Response:
    """Estimate a transition matrix, with intervals and tests, from a sequence or panel sent as JSON or as a file."""
    reject_multipart(request)
    async with context.research_file_limiter.acquire_slot():
        estimate = partial(chains.estimate_chain, await request.body(), query)
        return await cancel_on_disconnect(context.research_limiter.run(estimate))
