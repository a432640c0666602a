"""The responses about the accuracy of served models."""

from functools import partial

from regime_service.api import queries
from regime_service.api.cache.response import CachedResponse
from regime_service.api.context import ApiContext
from regime_service.api.responses.model_access import ModelAccessor, create_accessor
from regime_service.api.responses.serialization import build_version_response
from regime_service.predictions import comparisons
from regime_service.predictions.comparisons import ComparedVersion
from regime_service.predictions.records import monitor_model
from regime_service.schemas.monitoring import HELD_VERSION, ComparisonRequest
from regimes.errors import RegimesError


async def get_monitoring(model: ModelAccessor, query: queries.MonitoringQuery) -> CachedResponse:
    version = await model.get_version(None, allow_retired=True)
    return await model.query_cached(
        query, lambda db: build_version_response(version, monitor_model(db, version.model, query.start))
    )


async def compare_models(context: ApiContext, body: ComparisonRequest) -> CachedResponse:
    entries, model_keys = {}, []
    for label in body.models:
        name, _, reference = label.partition("@")
        model = await create_accessor(name, context)
        number = _get_held_version(model) if reference == HELD_VERSION else int(reference) if reference else None
        entries[label] = ComparedVersion(await model.get_version(number), is_pinned=bool(reference))
        model_keys.append(model.key_prefix)
    compare = partial(comparisons.compare_models, entries=entries, request=body)
    ranking = await model.research_cached((body, *model_keys), partial(context.database.run_query, compare))
    return CachedResponse.from_json(ranking)


def _get_held_version(model: ModelAccessor) -> int:
    if not (held := model.cached.state.held):
        name = model.cached.name
        raise RegimesError(f"`{name}` has no held version.", "unknown_version", reason="no_held_version", model=name)
    return held.version
