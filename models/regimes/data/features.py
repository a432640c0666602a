"""The table of a market's features, with one row for each bar.

A column is named after a price feature or an input. `INPUT:TRANSFORM`, such as `ted:level`, is an input under that
transform, with levels forward-filled between observations. `COLUMN:lag_N` is a column lagged by N bars.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from regimes.arrays import IntArray, Matrix, Vector
from regimes.constants import MISSED_BARS_COLUMN, get_series_name
from regimes.data.checks import build_data_notes
from regimes.data.clock import DAILY_CLOCK
from regimes.data.comovement import COMOVEMENT_FEATURES, compute_comovement_features
from regimes.data.inputs import TRANSFORMS, compute_input_feature, compute_same_day_feature, select_recent_times
from regimes.data.leverage import compute_leverage_columns
from regimes.data.market import Bars, Market, check_bars
from regimes.data.price_features import (
    ONE_SIDED_FEATURES,
    PRICE_FEATURES,
    PriceStatistics,
    compute_price_features,
    mask_non_positive,
)
from regimes.data.sessions import Timeline, build_timeline
from regimes.data.spacing import Gap
from regimes.data.times import restore_time_axis, to_time, to_time_number
from regimes.errors import Note, RegimesError
from regimes.results.anomalies import Anomaly
from regimes.results.filter_state import FeatureState
lazy from regimes.data.time_of_day import ProfileFactors

_RANGE_WARM_UP_BARS = 50  # by which aligned ranges have been recognized; that typically takes 10
_MAX_COPIED_BARS = 30_000  # up to which a fit's leverage is applied to whole columns
_EMPTY_TIMELINE = Timeline(DAILY_CLOCK, np.empty(0, np.int64), [])


@dataclass(frozen=True)
class Sample:
    """The feature matrices that a model is fitted on or filters, in the data's units.

    NaN marks a missing value. A missing observation is marginalized, and a missing covariate takes its typical value.

    Attributes
    ----------
    observed : (T, D) array
        Price features, then inputs.
    covariates : (T, C) array
        Row t holds values known at the close before bar t.
    observed_names, covariate_names : tuple of str
        The column names.
    leverage : float
        The leverage coefficient that has been applied to `fast_range`.
    """

    observed: Matrix
    covariates: Matrix
    observed_names: tuple[str, ...]
    covariate_names: tuple[str, ...]
    leverage: float = 0.0

    def __len__(self) -> int:
        return len(self.observed)

    def __getitem__(self, rows: slice) -> Sample:
        return replace(self, observed=self.observed[rows], covariates=self.covariates[rows])

    @property
    def returns(self) -> Vector:
        """The (T,) log returns, as fractions."""
        return self.get_column("return")

    def get_column(self, name: str) -> Vector:
        """Return the (T,) observed feature `name`."""
        return self.observed[:, self.observed_names.index(name)]

    def compute_deviations(self) -> dict[str, float]:
        """Return the standard deviation of each column that has a value."""
        columns = zip(self.covariate_names + self.observed_names, (*self.covariates.T, *self.observed.T), strict=True)
        return {name: float(values.std()) for name, column in columns if len(values := column[~np.isnan(column)])}

    def select_columns(self, observed: Sequence[str], covariates: Sequence[str]) -> Sample:
        """Return a sample with only the named columns, in that order."""
        return Sample(
            take_columns(self.observed, self.observed_names, observed),
            take_columns(self.covariates, self.covariate_names, covariates),
            tuple(observed),
            tuple(covariates),
            self.leverage,
        )


def take_columns(table: Matrix, names: Sequence[str], selected_names: Sequence[str]) -> Matrix:
    """Return `selected_names` along the last axis of `table`, whose labels are `names`."""
    return np.take(table, np.array([names.index(name) for name in selected_names], np.int64), axis=-1)


def _adjust_columns(
    columns: Mapping[str, Vector], leverage: float, previous_values: Mapping[str, float | None]
) -> dict[str, Vector]:
    """Return `columns` with `leverage` applied, also to their lags."""
    adjusted = compute_leverage_columns(columns, leverage)
    result = {name: column for name, column in columns.items() if get_series_name(name) not in adjusted} | adjusted
    _add_lagged_columns(result, frozenset(columns), previous_values)
    return result


@dataclass(frozen=True, eq=False)
class _LeveragedColumns(Mapping[str, Vector]):
    """`_adjust_columns`, computed on access. A copy for each refit of a long history would take quadratic memory."""

    columns: Mapping[str, Vector]
    leverage: float
    previous_values: Mapping[str, float | None]

    def select_rows(self, first: int, stop: int) -> dict[str, Vector]:
        start = max(first - len(self.columns), 0)  # Each lag has a column, so none reaches further back.
        rows = {name: column[start:stop] for name, column in self.columns.items()}
        adjusted = _adjust_columns(rows, self.leverage, self.previous_values)
        return {name: column[first - start :] for name, column in adjusted.items()}

    def __getitem__(self, name: str) -> Vector:
        column = self.columns[name]
        is_adjusted = get_series_name(name) in ("fast_range", *ONE_SIDED_FEATURES)
        return self.select_rows(0, len(column))[name] if is_adjusted else column

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


@dataclass(frozen=True)
class Features:
    """Feature columns with one value for each bar, known at that bar's close."""

    times: IntArray
    columns: Mapping[str, Vector]
    unchanged: IntArray  # the number of consecutive closes that equal their predecessor
    frozen: NDArray[np.bool_]  # the close is anomalous or has stopped changing
    spans: IntArray  # the bars that each move spans; `return` is the move divided by the square root of this
    doubts: list[Anomaly]
    gaps: list[Gap]
    before: Mapping[str, float | None]  # the values at the close before the first bar
    memory: FeatureState  # the state after the last bar
    leverage: float = 0.0
    timeline: Timeline = _EMPTY_TIMELINE  # empty for a panel
    profile: ProfileFactors | None = None  # of intraday bars, whose price features have been divided by it

    __setstate__ = restore_time_axis

    @cached_property
    def returns(self) -> Vector:
        """The column `return`, with the time-of-day profile restored."""
        return self.columns["return"] * self.profile.current if self.profile else self.columns["return"]

    @cached_property
    def scored_returns(self) -> Vector:
        """The returns that forecasts are scored on; NaN after a gap and on frozen bars."""
        return np.where(self.frozen | (self.spans > 1), np.nan, self.returns)

    @property
    def adjusted_returns(self) -> Vector:
        """`scored_returns` as a model reads them: divided by the time-of-day profile."""
        return self.scored_returns / self.profile.current if self.profile else self.scored_returns

    def apply_leverage(self, leverage: float) -> Features:
        """Return the features adjusted for a fit's `leverage` coefficient."""
        if "fast_range" not in self.columns:
            return self
        columns: Mapping[str, Vector]
        if len(self.times) <= _MAX_COPIED_BARS:
            columns = last_rows = _adjust_columns(self.columns, leverage, self.before)
        else:
            columns = view = _LeveragedColumns(self.columns, leverage, self.before)
            last_rows = view.select_rows(len(self.times) - 1, len(self.times))
        state = self.memory.model_copy(update={"values": get_last_values(last_rows)})
        features = replace(self, columns=columns, memory=state, leverage=leverage)
        if len(self.times) > _MAX_COPIED_BARS:
            vars(features).update(returns=self.returns, scored_returns=self.scored_returns)
        return features

    def build_notes(self, first: int, stop: int) -> list[Note]:
        """Return notes on the price anomalies and gaps in bars [first, stop), as known at the last of those bars."""
        if first >= stop or not (self.doubts or self.gaps):
            return []
        start, end = to_time(self.times[first]), to_time(self.times[stop - 1])
        anomalies = [
            anomaly.model_copy(update={"through": min(anomaly.through, end)})
            for anomaly in self.doubts
            if anomaly.series == "close" and start <= anomaly.date <= end
        ]
        return build_data_notes(anomalies, [gap for gap in self.gaps if start <= gap.next_bar <= end])

    def get_values_at_close(self, names: tuple[str, ...], first: int, stop: int) -> Matrix:
        """Return a (stop - first, len(names)) matrix. Bar -1 precedes the table, and an unknown column is all NaN."""
        matrix = np.full((stop - first, len(names)), np.nan)
        columns, rows = self.columns, slice(max(first, 0), stop)
        if isinstance(columns, _LeveragedColumns):
            columns, rows = columns.select_rows(rows.start, stop), slice(None)
        for j, name in enumerate(names):
            if name in columns:
                matrix[max(-first, 0) :, j] = columns[name][rows]
            if first < 0 and (value := self.before.get(name)) is not None:
                matrix[0, j] = value
        return matrix

    def build_sample(
        self, observed: tuple[str, ...], covariates: tuple[str, ...], first: int, stop: int, skip_zero_returns: bool
    ) -> Sample:
        """Return the sample of bars [first, stop), with price features masked on frozen bars."""
        observations = self.get_values_at_close(observed, first, stop)
        price_feature_count = len((PRICE_FEATURES.keys() - self.memory.inputs) & {*observed})
        observations[self.frozen[first:stop], :price_feature_count] = np.nan
        if skip_zero_returns:
            observations[observations[:, 0] == 0, 0] = np.nan
        lagged = self.get_values_at_close(covariates, first - 1, stop - 1)
        if MISSED_BARS_COLUMN in covariates:
            missed_bars = (self.spans[first:stop] - 1).astype(np.float64)
            lagged[:, covariates.index(MISSED_BARS_COLUMN)] = mask_non_positive(missed_bars)
        return Sample(observations, lagged, observed, covariates, self.leverage)


def compute_features(
    market: Market, names: frozenset[str], periods_per_year: float, first_served_bar: int = _RANGE_WARM_UP_BARS
) -> Features:
    """Return the columns `names` and all inputs on every bar, without leverage. The result is cached in `market`.

    The bars before `first_served_bar` only train a fit or warm up a filter, so they may use ranges that are known to
    be aligned by then.
    """
    restores_ranges = first_served_bar >= _RANGE_WARM_UP_BARS
    if not len(market.bars.times):
        raise RegimesError(
            "There are no prices. Give at least one row with a close.", "too_few_rows", reason="no_prices"
        )
    if (key := (names, periods_per_year, restores_ranges)) not in market.derived:
        market.derived[key] = _build_features(market, market.bars, names, periods_per_year, None, restores_ranges)
    features: Features = market.derived[key]
    return features


def compute_features_after(
    market: Market, names: frozenset[str], periods_per_year: float, state: FeatureState
) -> Features | None:
    """Like `compute_features`, for the bars after `state`. Returns None if there are none."""
    first = np.searchsorted(market.bars.times, to_time_number(state.prices.day), side="right")
    times, close, high, low = market.bars
    bars = Bars(times[first:], close[first:], high[first:], low[first:])
    return _build_features(market, bars, names, periods_per_year, state) if len(bars.times) else None


def get_same_day_column(market: Market, column: str, first: int, stop: int) -> Vector:
    """Return an input's `column` without its lag on bars [first, stop); NaN where unknown at the last of them."""
    if (key := ("same_day", column)) not in market.derived:
        name = get_series_name(column)
        transform_override = next((transform for transform in TRANSFORMS if column == f"{name}:{transform}"), None)
        market.derived[key] = compute_same_day_feature(
            name, market.inputs[name], market.bars.times, transform_override, market.clock
        )
    values, arrival_bars = market.derived[key]
    return np.where(arrival_bars[first:stop] < stop, values[first:stop], np.nan)


def _build_features(
    market: Market,
    bars: Bars,
    names: frozenset[str],
    periods_per_year: float,
    state: FeatureState | None,
    restores_ranges: bool = False,
) -> Features:
    market.validate_closes()
    price_state, previous_values = (state.prices, state.values) if state else (None, {})
    if state is None and market.clock.is_intraday:
        timeline = market.timeline  # It does not depend on `periods_per_year`.
    else:
        timeline = build_timeline(bars.times, market.clock, periods_per_year, price_state)
    checked = check_bars(
        bars,
        periods_per_year,
        market.confirmed,
        market.splits,
        price_state,
        nature=market.nature,
        is_derived=market.panel_memory is not None,
        steps=timeline.steps,
        bar_seconds=market.clock.bar_seconds,
    )
    realized = None if market.realized_variances is None else market.realized_variances[-len(bars.times) :]
    stats = PriceStatistics(
        bars, checked, market.nature, periods_per_year, price_state, timeline, realized, restores_ranges=restores_ranges
    )
    anomalies = list(checked.doubts)
    columns = compute_price_features(stats, sorted(PRICE_FEATURES.keys() & set(map(get_series_name, names))))
    next_price_state = stats.build_state()
    if names.issuperset(COMOVEMENT_FEATURES):
        averages = price_state.averages if price_state else {}
        joint, averages = compute_comovement_features(market.asset_returns, len(bars.times), periods_per_year, averages)
        columns |= joint
        next_price_state = next_price_state.model_copy(update={"averages": next_price_state.averages | averages})

    earlier_times = list(map(to_time_number, state.recent_days)) if state else []
    times = np.concatenate((np.array(earlier_times, np.int64), bars.times))
    input_states = dict(state.inputs) if state else {}
    for name, source in market.inputs.items():
        input_state = input_states.get(name)
        column, input_states[name], input_anomalies = compute_input_feature(
            name, source, times, input_state, clock=market.clock
        )
        anomalies += input_anomalies
        columns[name] = column[len(earlier_times) :]
        for transform in TRANSFORMS:
            if (derived_name := f"{name}:{transform}") in names:
                column, *_ = compute_input_feature(name, source, times, input_state, transform, market.clock)
                columns[derived_name] = column[len(earlier_times) :]
    _add_lagged_columns(columns, names, previous_values)

    # Twice the lag allows for the weekend bars of a 24/7 market.
    lags = (segment.lag for source in market.inputs.values() for segment in source.segments)
    recent_day_count = max([len(earlier_times), *(2 * lag + 3 for lag in lags)])
    next_state = FeatureState(
        prices=next_price_state,
        inputs=input_states,
        values=get_last_values(columns),
        recent_days=list(map(to_time, select_recent_times(times, market.clock, recent_day_count))),
        panel=market.panel_memory,
    )
    return Features(
        bars.times,
        columns,
        stats.unchanged,
        stats.frozen,
        stats.spans,
        anomalies,
        timeline.gaps,
        previous_values,
        next_state,
        timeline=timeline,
        profile=stats.profile,
    )


def get_last_values(columns: Mapping[str, Vector]) -> dict[str, float | None]:
    """Return the last value of each column, or None if it is missing."""
    return {name: None if math.isnan(column[-1]) else float(column[-1]) for name, column in columns.items()}


def _add_lagged_columns(
    columns: dict[str, Vector], names: frozenset[str], previous_values: Mapping[str, float | None]
) -> None:
    """Add the `COLUMN:lag_N` in `names` to `columns`, with all shorter lags, since lag N continues from lag N - 1."""
    for name in sorted(names - columns.keys()):
        base_name, _, max_lag = name.rpartition(":lag_")
        source_name = base_name
        for lag in range(1, int(max_lag) + 1) if base_name in columns else ():
            first_value = np.array([previous_values.get(source_name)], np.float64)
            columns[f"{base_name}:lag_{lag}"] = np.concatenate((first_value, columns[source_name][:-1]))
            source_name = f"{base_name}:lag_{lag}"
