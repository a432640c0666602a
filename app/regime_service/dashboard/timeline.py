"""The columnar data of the dashboard's history chart, which a browser parses much faster than rows."""

import math
from datetime import date

import numpy as np
import pandas as pd

from regime_service.schemas import Timeline
from regimes.arrays import Vector
from regimes.data import Input, Market
from regimes.data.inputs import align_observations, compute_known_values
from regimes.data.times import to_time, to_time_number

_INDICATOR_PATTERN = r"^(next_correlation|stress_within_\d+_months)$"


def build_timeline(market: Market, rows: pd.DataFrame, *, uses_future_data: bool) -> Timeline:
    """Combine every bar of `market` with the history `rows`, which cover a contiguous range of those bars or none."""
    times = market.bars.times
    states = [column.removeprefix("p_") for column in rows.columns if column.startswith("p_")]
    state_index = pd.Index(states)
    anomaly_ranges = [
        np.searchsorted(times, [to_time_number(anomaly.date), to_time_number(anomaly.through) + 1])
        for anomaly in market.doubts
        if anomaly.affects_close
    ]
    return Timeline(
        uses_future_data=uses_future_data,
        dates=[to_time(time) for time in times.tolist()],
        close=_replace_nan(_round_significant(market.split_adjusted_closes)),
        doubted=[index for start, stop in anomaly_ranges for index in range(start, stop)],
        states=states,
        first=int(np.searchsorted(times, to_time_number(rows.index[0]))) if len(rows) else len(times),
        regime=state_index.get_indexer(pd.Index(rows["regime"])).tolist(),
        signal=state_index.get_indexer(pd.Index(rows["signal"])).tolist() if "signal" in rows else None,
        probabilities=[rows[f"p_{state}"].round(5).tolist() for state in states],
        indicators={
            str(name): _replace_nan(column.astype(float).round(5).tolist())
            for name, column in rows.filter(regex=_INDICATOR_PATTERN).dropna(axis="columns", how="all").items()
        },
        inputs={
            name: _replace_nan(_round_significant(compute_known_values(name, series, times, market.clock)))
            for name, series in market.inputs.items()
        },
        input_dates={name: _list_observation_dates(name, series, market) for name, series in market.inputs.items()},
    )


def _list_observation_dates(name: str, series: Input, market: Market) -> list[date | None]:
    """Return the date of the latest observation of `series` that was known at each of the last two bars."""
    times, _, arrivals, _ = align_observations(name, series, market.bars.times, None, market.clock)
    bar_count = len(market.bars.times)
    known_counts = np.searchsorted(arrivals, [bar_count - 2, bar_count - 1], side="right")
    return [to_time(times[count - 1]) if count else None for count in known_counts]


def _replace_nan(values: list[float]) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values]


def _round_significant(values: Vector) -> list[float]:
    """Round to seven significant digits, to shorten the JSON."""
    return [float(f"{value:.7g}") for value in values.tolist()]
