"""Features of inputs: each series is transformed on its own dates, then aligned to the bar at which it became known."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Vector
from regimes.constants import SECONDS_PER_DAY, SeriesType, Transform
from regimes.data.checks import check_series, is_mostly_positive
from regimes.data.clock import DAILY_CLOCK, BarClock
from regimes.data.days import count_weekdays_through, index_to_days, parse_date, to_day_number
from regimes.data.intraday import infer_row_seconds, localize_index
from regimes.data.market import Input, create_anomaly_checkpoint, to_float_array
from regimes.data.periods import compute_period_ends, detect_start_dated_period
from regimes.data.price_features import mask_non_positive
from regimes.data.spacing import MAX_HOLIDAY_GAP_DAYS
from regimes.data.times import (
    has_intraday_rows,
    is_intraday,
    to_elapsed_days,
    to_time,
    to_time_index,
    to_time_number,
    to_unix_seconds,
)
from regimes.errors import RegimesError
from regimes.results.anomalies import Anomaly
from regimes.results.filter_state import InputFeatureState
lazy from regimes.data.averages import EMPTY_AVERAGE, compute_ewma

_RANGE_HALF_LIFE, _TREND_HALF_LIFE = 6.0, 20.0  # in observations
_MAX_FORWARD_FILL_DAYS = 100  # calendar days after an observation is known: enough for a quarterly series


class _TransformRule(NamedTuple):
    """The definition of a transform."""

    level: Callable[[Vector, Vector, Vector], Vector]  # of the values, their mean absolute change and their mean
    differenced: bool = False
    nature: SeriesType = "rate"
    scaled: bool = False  # divided by the mean absolute change


def _lag_values(values: Vector) -> Vector:
    return np.append(np.nan, values[:-1])


TRANSFORMS: dict[Transform, _TransformRule] = {
    "level": _TransformRule(lambda values, *_: values),
    "log_level": _TransformRule(lambda values, *_: np.log(mask_non_positive(values)), nature="positive_rate"),
    "change": _TransformRule(lambda values, *_: values, differenced=True),
    "log_return": _TransformRule(
        lambda values, *_: np.log(mask_non_positive(values)), differenced=True, nature="price"
    ),
    "smoothed_range": _TransformRule(lambda _, mean_changes, __: np.log(mask_non_positive(mean_changes))),
    "trend": _TransformRule(
        lambda values, _, means: np.log(mask_non_positive(values) / mask_non_positive(means)), nature="price"
    ),
    "scaled_change": _TransformRule(lambda values, *_: values, differenced=True, scaled=True),
    "second_change": _TransformRule(lambda values, *_: values - _lag_values(values), differenced=True),
    "log_return_change": _TransformRule(
        lambda values, *_: np.diff(np.log(mask_non_positive(values)), prepend=np.nan), differenced=True, nature="price"
    ),
    "percent_return_change": _TransformRule(
        lambda values, *_: values / _lag_values(np.where(values == 0, np.nan, values)) - 1, differenced=True
    ),
}


def transform_values(transform: Transform, values: Vector) -> Vector:
    """Return the feature at each of the consecutive observations `values`, in which NaN is missing."""
    rule = TRANSFORMS[transform]
    mean_changes = compute_ewma(np.abs(values - _lag_values(values)), _RANGE_HALF_LIFE)[0]
    levels = np.where(
        np.isnan(values), np.nan, rule.level(values, mean_changes, compute_ewma(values, _TREND_HALF_LIFE)[0])
    )
    feature = levels - _lag_values(levels) if rule.differenced else levels
    return feature / mask_non_positive(mean_changes) if rule.scaled else feature


def compute_arrival_bars(days: IntArray, lag: int, bar_days: IntArray, holidays: Sequence[date] = ()) -> IntArray:
    """Return the index of the first bar at whose close each observation on `days` is known.

    The index is -1 before the first bar, and `len(bar_days)` after the last. Trading days are weekdays, except those
    in a short break between bars, which are holidays. So `lag` counts bars when they are daily, and has the same
    duration when they are weekly, monthly or 24/7. It must also have elapsed for the publisher, whose `holidays` may
    differ from the market's.
    """
    weekdays = count_weekdays_through(bar_days)
    steps, is_short_break = np.diff(weekdays), np.diff(bar_days) <= MAX_HOLIDAY_GAP_DAYS
    trading_days = np.concatenate(([0], np.cumsum(np.where(is_short_break, np.minimum(steps, 1), steps))))

    next_bars = np.searchsorted(bar_days, days)
    previous_bars = np.searchsorted(bar_days, days, side="right") - 1
    anchors = np.maximum(previous_bars, 0)
    on_holiday = np.concatenate(([False], is_short_break, [False]))[previous_bars + 1]
    due = trading_days[anchors] + np.where(on_holiday, 0, count_weekdays_through(days) - weekdays[anchors]) + lag
    arrivals = np.where(due < 0, -1, np.maximum(np.searchsorted(trading_days, due), next_bars))
    if not (lag and len(holidays)):
        return arrivals
    closed = np.array([to_day_number(day) for day in holidays]).astype("datetime64[D]")
    published = np.busday_offset(days.astype("datetime64[D]"), lag, "backward", holidays=closed).view(np.int64)
    return np.where(published < bar_days[0], arrivals, np.maximum(arrivals, np.searchsorted(bar_days, published)))


class _Observations(NamedTuple):
    """An input's observations, in order of date and of arrival."""

    times: IntArray
    values: Vector  # a successor's are chain-linked
    arrivals: IntArray  # the index of the first bar at whose close each is known
    source_values: Vector  # before chain-linking


def align_observations(
    name: str, source: Input, bar_times: IntArray, state: InputFeatureState | None, clock: BarClock = DAILY_CLOCK
) -> _Observations:
    """Return the observations after `state`: those of `source` through its `end`, and then its successor's."""
    times, values, arrivals = _align_segment(name, source, bar_times, state.day if state else None, clock)
    if not isinstance(source.continued_by, Input):
        return _Observations(times, values, arrivals, values)
    end = _get_end_day(source)
    next_days, next_values, next_arrivals = _align_segment(name, source.continued_by, bar_times, None, clock)
    is_new = next_days > (max(end, to_time_number(state.day)) if state else end)
    linked = next_values
    last_time, link = (to_time_number(state.day), state.link or (state.value,) * 2) if state else (end, None)
    if len(times):
        last_time, link = times[-1], (values[-1], values[-1])
    if link and is_new.any():
        anchor, target = link
        if last_time <= end:  # With no overlap, the successor's first value is the anchor, so its first move is zero.
            anchor = next_values[np.append(is_new.argmax(), np.flatnonzero(next_days <= last_time))[-1]]
        is_multiplicative = TRANSFORMS[source.transform].nature != "rate" and min(anchor, target) > 0
        linked = next_values * (target / anchor) if is_multiplicative else next_values + (target - anchor)
    # The link depends on the last observation of `source`, so no linked value is known before that one is due.
    bar_days = _group_by_day(bar_times, clock)[0]
    due_bars = compute_arrival_bars(np.array([end]), source.lag, bar_days, source.holidays)
    if is_intraday(bar_times):
        due_bars = _delay_to_day_end(due_bars, None, bar_times, bar_days, clock)
    link_bar = max([*due_bars, *arrivals[-1:]])
    return _Observations(
        np.concatenate((times, next_days[is_new])),
        np.concatenate((values, linked[is_new])),
        np.concatenate((arrivals, np.maximum(next_arrivals[is_new], link_bar))),
        np.concatenate((values, next_values[is_new])),
    )


def _get_end_day(source: Input) -> int:
    return to_time_number(parse_date(source.end or date.max))


def _align_segment(
    name: str, source: Input, bar_times: IntArray, after: date | None, clock: BarClock
) -> tuple[IntArray, Vector, IntArray]:
    """Return the times, values and arrival bars of the observations later than `after`, through `source.end`."""
    values, are_bars_intraday = to_float_array(source.values, name), is_intraday(bar_times)
    if are_bars_intraday and (isinstance(after, datetime) or has_intraday_rows(source.values.index)):
        return _align_intraday_rows(name, source, values, bar_times, after, clock)
    days = index_to_days(source.values.index, f"`{name}`")
    period = None if source.dated else detect_start_dated_period(days[~np.isnan(values)])
    is_new = ~np.isnan(values) & (days > to_day_number(after)) if after else ~np.isnan(values)
    if source.end:
        is_new &= days <= _get_end_day(source)
    days, values = days[is_new], values[is_new]
    bar_days, first_bars = _group_by_day(bar_times, clock)
    arrivals = compute_arrival_bars(days, source.lag, bar_days, source.holidays)
    released = (
        None if source.released is None else pd.DatetimeIndex(source.released.reindex(source.values.index[is_new]))
    )
    if period:  # If the bars are also dated at their start, they too close at the end of their period.
        close_days = compute_period_ends(bar_days, detect_start_dated_period(bar_days))
        period_ends = compute_period_ends(days, period)
        delayed = np.maximum(arrivals, np.searchsorted(close_days, period_ends + min(source.lag, 1)))
        has_release_date = released is not None and released.notna()
        arrivals = np.where((period_ends < bar_days[0]) | has_release_date, arrivals, delayed)
    if released is None:
        if are_bars_intraday:
            arrivals = _delay_to_day_end(
                arrivals, days if not (source.lag or period) else None, bar_times, bar_days, clock
            )
        return days, values, arrivals
    written = to_unix_seconds(released.tz_localize(None))
    if are_bars_intraday:
        has_time = released.notna() & (written % SECONDS_PER_DAY != 0)
        written = np.where(released.isna(), days * SECONDS_PER_DAY, written)
        instants = to_unix_seconds(released) if released.tz else clock.to_instants(written)
        known = np.where(has_time, instants, clock.to_known_instants(written // SECONDS_PER_DAY) + 1)
        earliest = np.where(
            has_time,
            np.append(first_bars, [len(bar_times), -1])[arrivals] if source.lag else -1,
            _delay_to_day_end(arrivals, None if source.lag else days, bar_times, bar_days, clock),
        )
        arrivals = np.maximum(earliest, _find_arrival_bars(known, bar_times))
    else:
        release_bars = np.searchsorted(bar_days, written // SECONDS_PER_DAY, side="right")
        arrivals = np.where(released.isna(), arrivals, np.maximum(arrivals, release_bars))
    # An observation that is published after a more recent one is never the latest, so drop it.
    in_order = arrivals == np.minimum.accumulate(arrivals[::-1])[::-1]
    return days[in_order], values[in_order], arrivals[in_order]


def _group_by_day(bar_times: IntArray, clock: BarClock) -> tuple[IntArray, IntArray]:
    """Return the distinct trading days of the bars, and the index of each day's first bar."""
    if not is_intraday(bar_times):
        return bar_times, np.arange(len(bar_times))
    days = np.maximum.accumulate(clock.to_trading_days(bar_times))
    first_bars = np.flatnonzero(np.diff(days, prepend=days[0] - 1))
    return days[first_bars], first_bars


def select_recent_times(bar_times: IntArray, clock: BarClock, day_count: int) -> IntArray:
    """Return the last bar's time on each of the last `day_count` trading days, from which lags are counted."""
    if not day_count:
        return bar_times[:0]
    last_bars = np.append(_group_by_day(bar_times, clock)[1][1:], len(bar_times)) - 1
    recent_times: IntArray = bar_times[last_bars[-day_count:]]
    return recent_times


def _find_arrival_bars(known_instants: IntArray, bar_times: IntArray) -> IntArray:
    """Return the index of the first bar that ends at or after each instant; -1 if that is before the first bar."""
    return np.where(known_instants < bar_times[0], -1, np.searchsorted(bar_times, known_instants))


def _delay_to_day_end(
    day_indices: IntArray, known_days: IntArray | None, bar_times: IntArray, bar_days: IntArray, clock: BarClock
) -> IntArray:
    """Return the first intraday bar after the end of each of `known_days`, by default `bar_days[day_indices]`."""
    if known_days is None:
        known_days = np.append(bar_days, [bar_days[-1] + 1, bar_days[0] - 2])[day_indices]
    return _find_arrival_bars(clock.to_known_instants(known_days) + 1, bar_times)


def _align_intraday_rows(
    name: str, source: Input, values: Vector, bar_times: IntArray, after: date | None, clock: BarClock
) -> tuple[IntArray, Vector, IntArray]:
    """Like `_align_segment`, for rows that are known at their end, or `source.lag` weekdays later."""
    if source.released is not None or source.continued_by is not None or source.end:
        message = f"`{name}` has intraday rows, so it cannot have `released`, `end` or `continued_by`."
        raise RegimesError(message, "invalid_input_value", reason="option_needs_daily_rows", input=name)
    stamps = to_unix_seconds(localize_index(source.values.index, clock.zone, f"`{name}`"))
    row_seconds = infer_row_seconds(stamps, SECONDS_PER_DAY) if len(stamps) > 1 else clock.bar_seconds
    is_new = ~np.isnan(values) & (stamps > (to_time_number(after) if after else 0))
    known = stamps[is_new] + (source.dated != "end") * row_seconds
    if source.lag:
        days = (known // SECONDS_PER_DAY).astype("datetime64[D]")
        delays = np.busday_offset(days, source.lag, "forward", holidays=list(source.holidays)) - days
        known = np.maximum.accumulate(known + delays.view(np.int64) * SECONDS_PER_DAY)
    return stamps[is_new], values[is_new], _find_arrival_bars(known, bar_times)


def compute_known_values(name: str, source: Input, bar_times: IntArray, clock: BarClock = DAILY_CLOCK) -> Vector:
    """Return the latest observation known at each bar; NaN before the first, and once the next is long overdue."""
    times, values, arrivals, _ = align_observations(name, source, bar_times, None, clock)
    days, bar_days = to_elapsed_days(times), to_elapsed_days(bar_times)
    known_counts = np.searchsorted(arrivals, np.arange(len(bar_times)), side="right")
    arrival_days = np.where(arrivals < 0, days, bar_days.take(arrivals, mode="clip"))
    max_age = MAX_HOLIDAY_GAP_DAYS + (2 * np.median(np.diff(days)) if len(days) > 1 else 0)
    ages = bar_days - np.append(0, arrival_days)[known_counts]
    return np.where(ages <= max_age, np.append(np.nan, values)[known_counts], np.nan)


def compute_same_day_feature(
    name: str, source: Input, bar_times: IntArray, transform_override: Transform | None, clock: BarClock = DAILY_CLOCK
) -> tuple[Vector, IntArray]:
    """Return the feature without its lag, and the index of the bar at which each value became known.

    The feature has look-ahead: use it to describe the past, never for a regime estimate. Within a day, an observation
    has no bar of its own, so intraday bars get the lagged feature.
    """
    if is_intraday(bar_times):
        return compute_input_feature(name, source, bar_times, None, transform_override, clock)[0], np.arange(
            len(bar_times)
        )
    times, values, arrivals, _ = align_observations(name, source, bar_times, None)
    confirmed, splits = get_resolutions(source)
    series = pd.Series(values, to_time_index(times))
    unlagged = Input(series, source.transform, 0, confirmed=confirmed, splits=splits, dated="end")
    feature, *_ = compute_input_feature(name, unlagged, bar_times, None, transform_override)
    return feature, np.append(-1, arrivals)[np.searchsorted(times, bar_times, side="right")]


def compute_input_feature(
    name: str,
    source: Input,
    bar_times: IntArray,
    state: InputFeatureState | None,
    transform_override: Transform | None = None,
    clock: BarClock = DAILY_CLOCK,
) -> tuple[Vector, InputFeatureState | None, list[Anomaly]]:
    """Return the feature on each bar, the `state` after the last bar, and the input's anomalies.

    The feature is NaN on bars with no new observation. A change is measured between the latest values known at
    consecutive bars, so each move counts once. `transform_override` replaces the input's transform, and forward-fills
    levels until the next observation or for `_MAX_FORWARD_FILL_DAYS`.
    """
    transform = transform_override or source.transform
    rule, series_type = TRANSFORMS[transform], TRANSFORMS[source.transform].nature
    times, values, arrivals, source_values = align_observations(name, source, bar_times, state, clock)
    known_counts = np.searchsorted(arrivals, np.arange(-1, len(bar_times)), side="right")
    count = known_counts[-1]
    times, values = times[:count], values[:count]
    link = (source_values[count - 1], values[-1]) if count and source.continued_by is not None else None
    validate_values(name, transform, times, values)

    checkpoint = (state.checks or create_anomaly_checkpoint(state.value)) if state else None
    confirmed, splits = get_resolutions(source)
    label = "input close" if name == "close" else name  # An anomaly of the series `close` is one of the price.
    checked = check_series(label, times, values, series_type, confirmed=confirmed, splits=splits, checkpoint=checkpoint)
    is_accepted = ~np.isnan(checked.values)
    # From here on, index 0 holds the last value in `state`, and `latest` indexes the last value known at each close.
    latest = np.concatenate(([0], np.cumsum(is_accepted)))[known_counts]
    values = np.concatenate(([state.value if state else np.nan], checked.values[is_accepted]))
    changes = np.concatenate(([np.nan], np.abs(values[1:] - values[:-1])))
    mean_changes, change_weights = compute_ewma(changes, _RANGE_HALF_LIFE, state.moves if state else EMPTY_AVERAGE)
    new_values = np.concatenate(([np.nan], values[1:]))
    means, mean_weights = compute_ewma(new_values, _TREND_HALF_LIFE, state.average if state else EMPTY_AVERAGE)
    # A second difference also reads the value before the one in `state`.
    values_with_previous = np.append(np.nan if not state or state.previous is None else state.previous, values)
    levels = rule.level(values_with_previous, *(np.append(np.nan, row) for row in (mean_changes, means)))[latest + 1]
    has_value = latest[1:] > latest[:-1]
    if transform_override and not rule.differenced:
        latest_times = np.concatenate(([to_time_number(state.day) if state else 0], times[is_accepted]))[latest[1:]]
        has_value |= (
            to_elapsed_days(bar_times) - to_elapsed_days(latest_times) <= _MAX_FORWARD_FILL_DAYS + source.lag * 7 / 5
        )
    feature = np.where(has_value, levels[1:] - levels[:-1] if rule.differenced else levels[1:], np.nan)
    if rule.scaled:
        feature /= mask_non_positive(mean_changes[latest[1:]])
    if count and not np.isnan(values[-1]):
        state = InputFeatureState(
            day=to_time(times[-1]),
            value=values[-1],
            previous=None if np.isnan(values_with_previous[-2]) else values_with_previous[-2],
            moves=(mean_changes[-1], change_weights[-1]),
            average=(means[-1], mean_weights[-1]),
            checks=checked.memory,
            link=link,
        )
    return feature, state, checked.doubts


def get_resolutions(source: Input) -> tuple[Collection[date], Mapping[date, float]]:
    """Return the confirmed dates and the splits of `source` through its `end`, and of its successor after it."""
    if not isinstance(successor := source.continued_by, Input):
        return source.confirmed, source.splits
    end = parse_date(source.end or date.max)
    confirmed = [day for day in source.confirmed if parse_date(day) <= end]
    confirmed += [day for day in successor.confirmed if parse_date(day) > end]
    splits = {day: ratio for day, ratio in source.splits.items() if parse_date(day) <= end}
    return confirmed, splits | {day: ratio for day, ratio in successor.splits.items() if parse_date(day) > end}


def validate_values(name: str, transform: Transform, times: IntArray, values: Vector) -> None:
    """Raise `RegimesError` if one of `values` is outside the domain of `transform`."""
    rejects_non_positive = TRANSFORMS[transform].nature != "rate" and not is_mostly_positive(values)
    invalid = np.flatnonzero(np.isinf(values) | ((values <= 0) & rejects_non_positive))
    if invalid.size:
        day, value = to_time(times[invalid[0]]), float(values[invalid[0]])
        raise RegimesError(
            f"`{name}` is {value:g} on {day}, which is invalid for the transform `{transform}`. "
            "Correct that row, or use `change` for a series that can be zero or negative.",
            "invalid_input_value",
            reason="value_outside_transform_domain",
            input=name,
            date=day,
            value=value,
            transform=transform,
        )
