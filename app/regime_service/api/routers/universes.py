"""Routes that read all the models of a dataset or provider."""

from typing import Annotated

from fastapi import Path, Query, Response

from regime_service.api import queries
from regime_service.api.cache.response import TABLE_RESPONSES
from regime_service.api.context import ContextDependency
from regime_service.api.responses import universes
from regime_service.api.routing import create_router
from regime_service.schemas.universes import Screen, UniverseHistory, Universes, UniverseSignals
from regime_service.spec import NAME_PATTERN

router = create_router("/v1/universes", "universes")
UniverseName = Annotated[
    str,
    Path(
        pattern=f"^{universes.ALL_UNIVERSES}$|{NAME_PATTERN}",
        description=f"A dataset; a provider, such as `yahoo`; or `{universes.ALL_UNIVERSES}` for all universes",
        examples=["sample"],
    ),
]


@router.get("", response_model=Universes)
async def list_universes(context: ContextDependency) -> Response:
    """List each dataset or provider that models take their prices from."""
    return universes.list_universes(context)


@router.get("/{dataset}", response_model=Screen, responses=TABLE_RESPONSES, operation_id="screen")
async def get_screen(
    context: ContextDependency, dataset: UniverseName, query: Annotated[queries.ScreenQuery, Query()]
) -> Response:
    """Get a row for each model, and the share with each signal. Always 200: stale models are counted separately."""
    return await universes.get_screen(context, dataset, query)


@router.get("/{dataset}/history", response_model=UniverseHistory, responses=TABLE_RESPONSES, operation_id="breadth")
async def get_breadth(
    context: ContextDependency, dataset: UniverseName, query: Annotated[queries.BreadthQuery, Query()]
) -> Response:
    """Get the share of models with each signal at each close, without look-ahead, and the latest signal changes."""
    return await universes.get_breadth(context, dataset, query)


@router.get("/{dataset}/signals", response_model=UniverseSignals, operation_id="universe_signals")
async def get_signals(
    context: ContextDependency, dataset: UniverseName, query: Annotated[queries.SignalsQuery, Query()]
) -> Response:
    """Get each model's signal by date, in a compact encoding for a heat map."""
    return await universes.get_signals(context, dataset, query)
