"""Scoring each published forecast when its next bar arrives.

A forecast's distribution is stored when it is published, and is scored on the first return that is accepted for its
bar. Later corrections therefore change neither.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import sqlalchemy as sa
from msgspec.structs import replace

from regime_service.predictions.answers import describe_replaced_series
from regime_service.predictions.intraday_bars import get_clock
from regime_service.predictions.market_loader import MarketLoader
from regime_service.store import forecasts, versions
from regime_service.store.forecasts import ForecastRow, MonitorState
from regime_service.store.models import ModelRecord
from regime_service.store.versions import Version
from regimes.data.averages import EMPTY_AVERAGE
from regimes.data.features import Features
from regimes.evaluation.forecast_record import get_latest_forecast, score_forecast, update_baseline
from regimes.evaluation.sequential import SequentialState, update_sequential_tests
from regimes.filtering import Track
from regimes.results import Checkpoint
from regimes.results.monitoring import SequentialTestName


@dataclass(frozen=True)
class MonitorUpdate:
    """A model's new monitor state, and the forecasts to add to its record."""

    previous_alert: SequentialTestName | None
    state: MonitorState
    rows: Sequence[ForecastRow]


def compute_monitor_update(
    loader: MarketLoader, model: ModelRecord, version: Version, track: Track, after: Checkpoint | None
) -> MonitorUpdate:
    """Score the forecasts of `model` on the returns of `track`, which covers all bars or those since `after`."""
    state, features = MonitorState.decode(model.monitor), track.legs[-1].features
    previous_alert, tests, rows = state.tests.alert, state.tests, list[ForecastRow]()
    if model.monitor and model.version != version.version:  # A retired model that is declared again has no version.
        if not (served := _find_served_version(loader, model, version)):
            state = MonitorState(record=state.record + 1)
        if not served or served.lineage != version.lineage:  # Evidence against one spec says nothing about the next.
            tests = SequentialState()
    if not after:
        rows += _score_accepted_returns(loader.db, model.name, state.record, features)
    if state.served and (index := 0 if after else _find_next_bar(features, state.served.forecast.as_of)) is not None:
        rows.append(_score_row(state.served, features, index))
        state = replace(state, last_origin=state.served.forecast.as_of)
    for row in rows:
        if row.forecast.pit is not None:
            tests = update_sequential_tests(tests, row.forecast.pit)
            state = replace(state, recent=state.append_recent(row.forecast), scored_count=state.scored_count + 1)
    baseline = update_baseline(state.baseline if after else EMPTY_AVERAGE, features.scored_returns)
    latest = get_latest_forecast(track, baseline[0])
    # Withdrawing a bar makes an earlier date current again, perhaps with a fit that has seen later bars.
    is_new = track.latest.as_of >= version.trained_through and (
        state.last_origin is None or int(features.times[-1]) > state.last_origin
    )
    next_row = ForecastRow(model.name, state.record, version.version, latest) if latest and is_new else None
    return MonitorUpdate(previous_alert, replace(state, served=next_row, baseline=baseline, tests=tests), rows)


def _find_served_version(loader: MarketLoader, model: ModelRecord, successor: Version) -> Version | None:
    """Return the version that `model` has served so far, if it forecasts the same series as `successor`."""
    served = versions.find_valid_version(loader.db, model.name, model.version)
    if served is None or served.version < model.first_version or describe_replaced_series(loader, served):
        return None
    old, new = (
        (spec.prices, spec.column, spec.criterion.series_type, get_clock(spec).bar_seconds)
        for spec in (served.spec, successor.spec)
    )
    return served if old == new else None


def _score_row(row: ForecastRow, features: Features, index: int) -> ForecastRow:
    end, log_return = int(features.times[index]), float(features.scored_returns[index])
    return row._replace(forecast=score_forecast(row.forecast, end, log_return))


def _score_accepted_returns(db: sa.Connection, name: str, record: int, features: Features) -> Iterator[ForecastRow]:
    """Score the earlier forecasts whose return has since been accepted. Omitting them would hide the largest losses."""
    returns = features.scored_returns
    for row in forecasts.list_forecasts(db, name, record, unscored=True):
        if (index := _find_next_bar(features, row.forecast.as_of)) is not None and not math.isnan(returns[index]):
            yield _score_row(row, features, index)


def _find_next_bar(features: Features, day: int) -> int | None:
    """Return the index of the bar after the one on `day`, or None if either does not exist."""
    index = int(np.searchsorted(features.times, day, side="right"))
    return index if 0 < index < len(features.times) and features.times[index - 1] == day else None
