"""The columns of a panel: each series is transformed, and each value is put on the first bar by which it was known.

A column is named after a series. `SERIES:TRANSFORM` is the latest known value of that transform, forward-filled, and
`COLUMN:NORMALIZATION` is a causal function of a column, from `regimes.data.normalization`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np

from regimes.arrays import IntArray, Vector
from regimes.constants import MAX_LAG, Transform, get_series_name
from regimes.data.checks import check_series
from regimes.data.days import index_to_days, to_day_number
from regimes.data.inputs import TRANSFORMS, align_observations, get_resolutions, transform_values, validate_values
from regimes.data.market import Input
from regimes.data.normalization import NORMALIZATIONS
from regimes.data.panel_calendar import (
    PERIODS_PER_YEAR,
    Frequency,
    KnownSeries,
    add_weekdays,
    compute_bar_days,
    is_faster,
    select_frequency,
)
from regimes.data.periods import compute_period_ends, detect_start_dated_period
from regimes.data.spacing import TRADING_DAYS, compute_max_gap_days, count_elapsed_bars, infer_frequency
from regimes.errors import RegimesError
from regimes.results.anomalies import Anomaly

_MAX_LAG_SHARE_OF_PERIOD = 0.75
_CALENDAR_MARGIN_DAYS = 2 * MAX_LAG + 366  # after the last row: enough for its period and its lag


@dataclass(frozen=True)
class PanelTable:
    """The series of a panel on its bars. Every column is causal, so a prefix of it serves a shorter panel."""

    inputs: Mapping[str, Input]
    series: Mapping[str, KnownSeries]
    anomalies: list[Anomaly]
    frequency: Frequency
    days: IntArray
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def from_inputs(cls, inputs: Mapping[str, Input], frequency: Frequency | None) -> Self:
        series, anomalies = {}, []
        calendars: dict[tuple[Any, ...], KnownSeries] = {}
        for name, source in inputs.items():
            series[name], series_anomalies = _mask_anomalies(name, source, _build_known_series(name, source, calendars))
            anomalies += series_anomalies
        series = _count_lags_from_period_ends(inputs, series)
        frequency = frequency or select_frequency(list(series.values()))
        if not len(days := compute_bar_days(list(series.values()), frequency)):
            raise RegimesError(
                f"The series do not complete one {frequency} bar. Give a longer history.",
                "too_few_rows",
                reason="no_complete_period",
                frequency=frequency,
            )
        return cls(inputs, series, anomalies, frequency, days)

    def get_column(self, column: str) -> Vector:
        """Return the (T,) values of `column`, with NaN where it has none."""
        if column not in self.cache:
            name = get_series_name(column)
            base_column, _, suffix = cast(
                "tuple[str, str, Any]", column.rpartition(":") if column != name else ("",) * 3
            )
            if suffix in NORMALIZATIONS:
                values_per_year = PERIODS_PER_YEAR[self.frequency]
                if suffix != "smoothed":  # A driver is forward-filled, but an observed series counts once.
                    values_per_year = min(self.series[name].periods_per_year, values_per_year)
                self.cache[column] = NORMALIZATIONS[suffix](self.get_column(base_column), values_per_year)
            elif suffix.startswith("lag_"):
                lag = int(suffix.removeprefix("lag_"))
                self.cache[column] = np.append(np.full(lag, np.nan), self.get_column(base_column))[: len(self.days)]
            elif suffix and not TRANSFORMS[suffix].differenced:
                self.cache[column] = self._compute_latest_levels(name, suffix)
            else:
                self.cache[column] = self._compute_new_values(name, suffix or self.inputs[name].transform)
        values: Vector = self.cache[column]
        return values

    def count_known_values(self, name: str, bar_count: int) -> int:
        """Return the number of observations of the series `name` that are known after `bar_count` bars."""
        return int(np.searchsorted(self.series[name].known_days, self.days[bar_count - 1], side="right"))

    def get_anomalies(self, bar_count: int) -> list[Anomaly]:
        """Return the anomalies that are known after `bar_count` bars."""
        return [
            anomaly
            for anomaly in self.anomalies
            if to_day_number(anomaly.date)
            in self.series[anomaly.series].days[: self.count_known_values(anomaly.series, bar_count)]
        ]

    def _compute_new_values(self, name: str, transform: Transform) -> Vector:
        """Return the mean of the transformed values that became known on each bar."""
        series = self.series[name]
        bars, values = np.searchsorted(self.days, series.known_days), series.values
        if not TRANSFORMS[transform].differenced:
            is_consecutive = np.ones(len(values) - 1, bool)
        elif is_faster(series, self.frequency):
            bars, values = bars[~np.isnan(values)], values[~np.isnan(values)]
            is_last_of_bar = np.diff(bars, append=len(self.days) + 1) > 0
            bars, values = bars[is_last_of_bar], values[is_last_of_bar]
            is_consecutive = np.diff(bars) == 1
        else:
            is_consecutive = count_elapsed_bars(series.period_ends, series.periods_per_year) == 1
        # A change across a gap spans several periods, so it is not comparable with the others.
        gaps = np.flatnonzero(~is_consecutive) + 1
        features = transform_values(transform, np.insert(values, gaps, np.nan))
        is_known, bars = ~np.isnan(features), np.insert(bars, gaps, 0)
        sums, counts = (
            np.bincount(bars[is_known], weights, len(self.days) + 1)[:-1] for weights in (features[is_known], None)
        )
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)

    def _compute_latest_levels(self, name: str, transform: Transform) -> Vector:
        series = self.series[name]
        levels = transform_values(transform, series.values)
        known_days, levels = series.known_days[~np.isnan(levels)], levels[~np.isnan(levels)]
        known_counts = np.searchsorted(known_days, self.days, side="right")
        ages = self.days - np.append(0, known_days)[known_counts]
        is_current = ages <= compute_max_gap_days(series.periods_per_year)
        return np.where(is_current, np.append(np.nan, levels)[known_counts], np.nan)


def _build_known_series(name: str, source: Input, calendars: dict[tuple[Any, ...], KnownSeries]) -> KnownSeries:
    """Date the observations of `source`. `calendars` caches the dates, which the columns of a frame mostly share."""
    row_days = np.concatenate([index_to_days(segment.values.index, f"`{name}`") for segment in source.segments])
    is_plain = source.released is None and source.end is None and source.values.dtype == np.float64
    if is_plain:
        values = source.values.to_numpy()
        key = (row_days.tobytes(), np.isnan(values).tobytes(), source.lag, id(source.holidays), source.dated)
        if key in calendars:
            return calendars[key]._replace(values=values[~np.isnan(values)])
    if not any(segment.values.count() for segment in source.segments):
        raise RegimesError(f"`{name}` has no values. Remove it.", "too_few_rows", reason="empty_series", series=name)
    calendar = np.arange(row_days.min(), row_days.max() + _CALENDAR_MARGIN_DAYS)
    days, values, arrivals, _ = align_observations(name, source, calendar, None)
    period_ends = compute_period_ends(days, None if source.dated else detect_start_dated_period(days))
    periods_per_year = infer_frequency(days)
    known_days = np.maximum(calendar[0] + arrivals, period_ends)
    if source.released is not None:  # A release may postdate `calendar`.
        release_days = source.released.max().to_datetime64().astype("datetime64[D]").view(np.int64)
        known_days = np.where(arrivals == len(calendar), max(release_days + 1, calendar[-1]), known_days)
    series = KnownSeries(days, period_ends, known_days, values, periods_per_year, row_days, source.released is not None)
    if is_plain:
        calendars[key] = series
    return series


def _count_lags_from_period_ends(inputs: Mapping[str, Input], series: dict[str, KnownSeries]) -> dict[str, KnownSeries]:
    """Count the lags of start-dated rows from the end of their period, if one of those lags shows that this is meant.

    A lag that would end well within its period shows it. The others must follow, or a longer lag would be known sooner.
    """
    lags = {
        name: inputs[name].lag
        for name, item in series.items()
        if inputs[name].lag and item.period_ends[-1] > item.days[-1]
    }
    short_names = [
        name for name in lags if lags[name] * series[name].periods_per_year <= _MAX_LAG_SHARE_OF_PERIOD * TRADING_DAYS
    ]
    return series | {
        name: item._replace(known_days=np.maximum(item.known_days, add_weekdays(item.period_ends, lags[name])))
        for name, item in series.items()
        if short_names and name in lags
    }


def _mask_anomalies(name: str, source: Input, series: KnownSeries) -> tuple[KnownSeries, list[Anomaly]]:
    """Check a daily price like a market's close. Economic series can really jump tenfold, as claims did in 2020."""
    validate_values(name, source.transform, series.days, series.values)
    confirmed, splits = get_resolutions(source)
    if TRANSFORMS[source.transform].nature != "price" or (series.periods_per_year < TRADING_DAYS and not splits):
        return series, []
    checked = check_series(name, series.days, series.values, confirmed=confirmed, splits=splits)
    return series._replace(values=checked.values), checked.doubts
