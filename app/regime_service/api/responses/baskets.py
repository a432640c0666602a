"""The responses about several assets: a basket's covariance, portfolio risk and scenarios, and moments by regime."""

from typing import Any

import pandas as pd
import sqlalchemy as sa

from regime_service.api import queries
from regime_service.api.cache.response import CachedResponse
from regime_service.api.responses.model_access import ModelAccessor
from regime_service.api.responses.serialization import build_version_response
from regime_service.predictions import baskets
from regime_service.predictions.assets import AssetSelection
from regime_service.predictions.basket_statistics import simulate_scenarios, summarize_covariance
from regime_service.schemas import Answer
from regime_service.schemas.baskets import PortfolioRequest
from regime_service.store.versions import Version
from regimes.portfolio.forecast import BasketForecast


async def get_covariance(model: ModelAccessor, query: queries.CovarianceQuery) -> CachedResponse:
    version, answer, forecast = await _get_basket_forecast(model, query)

    def build_response() -> CachedResponse:
        matrix = forecast.covariance(query.horizon, query.regime, historical=query.historical)
        if query.format != "json":
            rows = matrix.reindex(forecast.columns).rename_axis("asset")
            return _build_table_response(rows, query.format, answer, forecast)
        summary = summarize_covariance(matrix, query.horizon / forecast.fit.periods_per_year)
        return build_version_response(version, **_describe_table(matrix, answer, forecast, query), **summary._asdict())

    return await model.compute_cached((query, answer.status, answer.detail), build_response)


async def get_scenarios(model: ModelAccessor, query: queries.ScenariosQuery) -> CachedResponse:
    version, answer, forecast = await _get_basket_forecast(model, query)

    def build_response() -> CachedResponse:
        options = query.model_dump(include={"horizon", "paths", "regime", "historical", "seed"})
        returns = simulate_scenarios(forecast, **options)
        if query.format != "json":
            return _build_table_response(returns, query.format, answer, forecast)
        fields = _describe_table(returns, answer, forecast, query)
        return build_version_response(version, **fields, returns=returns.to_numpy().tolist())

    return await model.compute_cached((query, answer.status, answer.detail), build_response)


async def compute_portfolio_risk(
    model: ModelAccessor, query: queries.VersionQuery, body: PortfolioRequest
) -> CachedResponse:
    held_assets = [name for name, weight in body.weights.items() if weight]
    version, answer, forecast = await _get_basket_forecast(model, query, held_assets)
    fields = _describe_freshness(answer)
    return await model.compute_uncached(
        lambda: build_version_response(version, forecast.portfolio(**dict(body)), **fields)
    )


async def get_moments(model: ModelAccessor, query: queries.MomentsQuery) -> CachedResponse:
    version = await model.get_version(query.version)

    def build_response(db: sa.Connection) -> CachedResponse:
        selection = AssetSelection(query.source, (query.column, *query.assets) if query.column else query.assets)
        moments = baskets.compute_regime_moments(db, version, selection, query.transform, query.label)
        by_series = {name: frame.droplevel("series").to_dict("index") for name, frame in moments.items()}
        notes = list(dict.fromkeys(note for frame in moments.values() for note in frame.attrs["notes"]))
        series, by_regime = next(iter(by_series.items()))
        return build_version_response(version, series=series, by_regime=by_regime, by_series=by_series, notes=notes)

    # The model may not read `query.source`, so any write can change the result.
    return await model.query_cached((query, model.context.state_cache.serial), build_response)


async def _get_basket_forecast(
    model: ModelAccessor, query: queries.VersionQuery, held_assets: list[str] | None = None
) -> tuple[Version, Answer, BasketForecast]:
    """Return the forecast, and the answer with the status of `held_assets`, which default to all assets."""
    snapshot = await model.get_snapshot(query.version)
    baskets.require_basket(version := snapshot.version)
    answer = model.check_freshness(snapshot.answer, query)
    basket = await model.query_cached(("basket", version.version), lambda db: baskets.load_served_basket(db, version))
    assets = basket.forecast.assets if held_assets is None else held_assets
    return version, basket.restrict_status(answer, assets), basket.forecast


def _describe_freshness(answer: Answer) -> dict[str, Any]:
    return {"status": answer.status, "detail": answer.detail, "valid_until": answer.valid_until}


def _describe_table(
    table: pd.DataFrame, answer: Answer, forecast: BasketForecast, query: queries.CovarianceQuery
) -> dict[str, Any]:
    """Return the fields of an `AssetTableResponse`."""
    return _describe_freshness(answer) | {
        "as_of": forecast.reading.as_of,
        "horizon": query.horizon,
        "regime": query.regime,
        "historical": query.historical,
        "probabilities": forecast.probabilities,
        "assets": list(table.columns),
        "notes": forecast.notes,
    }


def _build_table_response(
    table: pd.DataFrame, table_format: queries.TableFormat, answer: Answer, forecast: BasketForecast
) -> CachedResponse:
    """Serialize only the numbers, with a column for every asset, for an optimizer. The status goes in a header."""
    return CachedResponse.from_table(
        table.reindex(columns=forecast.columns), table_format, {"X-Regimes-Status": answer.status}
    )
