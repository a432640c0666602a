"""Ranking served models and their versions on the same bars."""

from dataclasses import dataclass

import sqlalchemy as sa

from regime_service.cancellation import raise_if_cancelled
from regime_service.predictions.answers import load_version_market, require_prices
from regime_service.predictions.intraday_bars import get_clock
from regime_service.predictions.market_loader import MarketLoader
from regime_service.predictions.records import load_forecast_record
from regime_service.predictions.refits import load_walk_forward_fits
from regime_service.schemas.monitoring import ComparisonRequest
from regime_service.store.versions import Version
from regimes.evaluation import get_fit_chain
from regimes.evaluation.forecaster_ranking import Forecaster, rank_forecasters
from regimes.evaluation.history import require_adopted
from regimes.filtering import follow
from regimes.results.recipe_ranking import ModelRanking


@dataclass(frozen=True)
class ComparedVersion:
    """A model's current version, or a version that the request named."""

    version: Version
    is_pinned: bool


def compare_models(db: sa.Connection, entries: dict[str, ComparedVersion], request: ComparisonRequest) -> ModelRanking:
    """Rank `entries` by the forecasts of `request.view`."""
    loader, forecasters = MarketLoader(db), {}
    for label, entry in entries.items():
        raise_if_cancelled()
        require_prices(entry.version, "be ranked by its forecasts of returns")
        load_forecasts = _load_published_forecasts if request.view == "published" else _load_walk_forward_forecasts
        forecasters[label] = load_forecasts(loader, entry)
    clock = get_clock(next(iter(entries.values())).version.spec)
    summary, ranked = rank_forecasters(forecasters, request.start, request.end, clock)
    return ModelRanking(**dict(summary), view=request.view, models=ranked)


def _load_published_forecasts(loader: MarketLoader, entry: ComparedVersion) -> Forecaster:
    """Return a model's record. A pinned version gives what it would have published since its last training bar."""
    version = entry.version
    if entry.is_pinned:
        return Forecaster.from_segments(follow([version], load_version_market(loader, version)).legs)
    return Forecaster.from_record(load_forecast_record(loader.db, version.model), version)


def _load_walk_forward_forecasts(loader: MarketLoader, entry: ComparedVersion) -> Forecaster:
    """Return the forecasts of a spec's refits. A pinned version replaces them from its last training bar."""
    version = entry.version
    refits, market = load_walk_forward_fits(loader.db, version, load_version_market(loader, version))
    fits = get_fit_chain(refits, version) if entry.is_pinned else require_adopted(refits, market)
    return Forecaster.from_segments(follow(fits, market).legs, refits)
