"""The response to each read of a universe."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pandas as pd

from regime_service.api import queries
from regime_service.api.cache.response import CachedResponse
from regime_service.api.context import ApiContext
from regime_service.api.responses.serialization import get_index_dates, merge_fields, select_date_range
from regime_service.predictions.daily_signals import backfill_signals
from regime_service.predictions.universes import (
    UniverseModel,
    UniverseSnapshot,
    get_universe_name,
    sample_signals,
)
from regime_service.schemas.universes import Screen
from regimes.data.days import to_date_index
from regimes.errors import RegimesError
from regimes.portfolio.signal_matrix import SignalMatrix

ALL_UNIVERSES = "-"  # in place of a dataset name, none of which can begin with it


class _ModelSelection:
    """The cached models that a request selects. Creating it is cheap; `snapshot` is built only on a cache miss."""

    def __init__(self, context: ApiContext, dataset: str, query: queries.UniverseQuery) -> None:
        self._dataset, self._now = dataset, context.get_current_time()
        self._pending_updates = context.state_cache.pending_updates
        self.models = {
            name: model
            for name, model in sorted(context.state_cache.models.items())
            if (universe := get_universe_name(model.state.spec))
            and dataset in (universe, ALL_UNIVERSES)
            and name.startswith(query.prefix or "")
            and model.state.spec
            and model.state.spec.matches_filter(query.owner, query.tag)
        }
        if not self.models:
            prefix = query.prefix
            condition = f" whose name begins with `{prefix}`" if prefix else ""
            condition += " with that owner and those tags" if query.owner or query.tag else ""
            message = f"No model{condition} has its prices from `{dataset}`."
            raise RegimesError(message, "unknown_dataset", reason="empty_universe", dataset=dataset, prefix=prefix)

    @cached_property
    def cache_key(self) -> int:
        """A hash that changes whenever a response about these models could."""
        states = [
            (name, model.serial, model.is_stale(self._now), name in self._pending_updates)
            for name, model in self.models.items()
        ]
        return hash((self._dataset, *states))

    @cached_property
    def snapshot(self) -> UniverseSnapshot:
        models = {}
        for name, model in self.models.items():
            state = model.get_state_at(self._now, is_pending=name in self._pending_updates)
            models[name] = UniverseModel(state, model.current, model.replay_state)
        return UniverseSnapshot(models)

    def build_response(self, **fields: Any) -> CachedResponse:
        """Serialize `fields` after those of a `UniverseResponse`."""
        signals, risks = self.snapshot.signal_names, self.snapshot.compute_signal_risks()
        common_fields = {"dataset": self._dataset, "signals": signals, "risks": risks}
        return CachedResponse.from_json(common_fields | merge_fields(None, fields))


def list_universes(context: ApiContext) -> CachedResponse:
    specs_by_universe = defaultdict(list)
    for model in context.state_cache.models.values():
        if (spec := model.state.spec) and (name := get_universe_name(spec)):
            specs_by_universe[name].append(spec)
    universes = [
        {
            "dataset": name,
            "models": len(specs),
            "owners": sorted({spec.owner for spec in specs if spec.owner}),
            "tags": sorted({tag for spec in specs for tag in spec.tags}),
        }
        for name, specs in sorted(specs_by_universe.items())
    ]
    return CachedResponse.from_json({"universes": universes})


async def get_screen(context: ApiContext, dataset: str, query: queries.ScreenQuery) -> CachedResponse:
    selection = _ModelSelection(context, dataset, query)

    def build_response() -> CachedResponse:
        options = query.model_dump(include={"sort", "signal", "limit", "allow_stale"})
        response = selection.build_response(**selection.snapshot.compute_screen(**options))
        if query.format == "json":
            return response
        table = Screen.model_validate_json(bytes(response.body)).frame.astype({"version": "Int64"})
        return CachedResponse.from_frame(table, query.format, uses_future_data=False)

    return await context.result_cache.get_or_compute(
        (selection.cache_key, query), build_response, context.trading_limiter
    )


async def get_breadth(context: ApiContext, dataset: str, query: queries.BreadthQuery) -> CachedResponse:
    def build_response(selection: _ModelSelection, matrix: SignalMatrix) -> CachedResponse:
        breadth = select_date_range(matrix.breadth, query)
        if query.format != "json":
            return CachedResponse.from_frame(breadth, query.format, uses_future_data=False)
        changes = select_date_range(matrix.changes, query)[::-1][: query.changes]
        return selection.build_response(
            uses_future_data=False,
            **selection.snapshot.describe_missing_histories(),
            rows=_build_breadth_rows(breadth, matrix.names),
            changes=changes.assign(date=get_index_dates(changes)).to_dict("records"),
        )

    return await _compute_from_signal_matrix(context, dataset, query, build_response)


async def get_signals(context: ApiContext, dataset: str, query: queries.SignalsQuery) -> CachedResponse:
    def build_response(selection: _ModelSelection, matrix: SignalMatrix) -> CachedResponse:
        indices = pd.DataFrame({"index": range(len(matrix.days))}, to_date_index(matrix.days))
        sampled, rows = sample_signals(matrix, select_date_range(indices, query)["index"], query.columns)
        return selection.build_response(dates=get_index_dates(sampled), rows=rows)

    return await _compute_from_signal_matrix(context, dataset, query, build_response)


async def _compute_from_signal_matrix(
    context: ApiContext,
    dataset: str,
    query: queries.UniverseQuery,
    build_response: Callable[[_ModelSelection, SignalMatrix], CachedResponse],
) -> CachedResponse:
    """Cache a response, and separately the signal matrix, which is most of the work and is shared by all queries."""
    cache, selection = context.result_cache, await _select_models_with_signals(context, dataset, query)

    def build_matrix() -> SignalMatrix:
        return selection.snapshot.build_signal_matrix()

    # The matrix can be too large to cache, so it must not be requested while the response is cached.
    response: CachedResponse | None = cache.peek(key := (selection.cache_key, query))
    if response is not None:
        return response
    matrix = await cache.get_or_compute((selection.cache_key, "signal_matrix"), build_matrix, context.analysis_limiter)
    return await cache.get_or_compute(key, lambda: build_response(selection, matrix), context.analysis_limiter)


async def _select_models_with_signals(
    context: ApiContext, dataset: str, query: queries.UniverseQuery
) -> _ModelSelection:
    """Select models, first computing the daily signals of any that has none stored."""
    selection = _ModelSelection(context, dataset, query)
    names = [name for name, model in selection.models.items() if model.current and not model.current.encoded_signals]
    if not names:
        return selection

    def backfill_and_select() -> _ModelSelection:
        backfill_signals(context.database, names)
        context.state_cache.sync()
        return _ModelSelection(context, dataset, query)

    return await context.result_cache.get_or_compute(
        (selection.cache_key, "backfill"), backfill_and_select, context.analysis_limiter
    )


def _build_breadth_rows(breadth: pd.DataFrame, signal_names: list[str]) -> list[dict[str, Any]]:
    """Convert `SignalMatrix.breadth` to the fields of one `BreadthRow` per date."""
    columns = get_index_dates(breadth), *(column.tolist() for _, column in breadth.items())
    return [
        {
            "date": day,
            "counted": counted,
            "stale": stale,
            "breadth": dict(zip(signal_names, shares, strict=True)) if counted else {},
        }
        for day, *shares, counted, stale in zip(*columns, strict=True)
    ]
