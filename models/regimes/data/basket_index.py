"""The equal-risk index of a basket's assets, from which its regime is estimated."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from regimes.arrays import IntArray, Matrix, Vector
from regimes.constants import MAX_ASSETS, SECONDS_PER_DAY
from regimes.data.checks import check_price_columns, is_mostly_positive
from regimes.data.clock import DAILY_CLOCK, BarClock
from regimes.data.days import get_weekday
from regimes.data.level_shifts import restore_real_shifts
from regimes.data.market import to_float_array
from regimes.data.returns import reject_gross_returns
from regimes.data.spacing import (
    TRADING_DAYS,
    compute_half_life_scale,
    compute_max_gap_days,
    convert_days_to_bars,
    count_elapsed_bars,
    infer_frequency,
)
from regimes.data.times import is_intraday, restore_time_axis, to_time, to_time_number
from regimes.errors import Note, RegimesError, format_names
from regimes.kernels.compilation import kernel
from regimes.results.anomalies import Anomaly, AnomalyCheckpoint
from regimes.results.filter_state import AssetIndexState, BasketIndexState, IndexScale

_WEEKDAY_QUORUM, _WEEKEND_QUORUM = 0.5, 0.9  # so that one cryptocurrency among stocks adds no weekend bars
_MAX_HOLIDAY_BARS = 2  # more bars than this without a price are an anomaly
_MAX_HALT_DAYS = 63  # trading days without an accepted price, after which an asset is delisted
_SIZE_HALF_LIFE = 250.0  # trading days
_PHASE_IN_RETURNS = 20.0  # the returns over which a new asset's weight in the index grows to one
_MIN_TURNOVER = 0.1  # the relative change in the member count that materially changes diversification
_MIN_AGREEMENT = 0.05

_PRICED_DAY, _PRICED_AT, _CLOSE, _CLOSE_AT, _SIZE, _WEIGHT = range(6)  # the fields of `AssetIndexState`


@dataclass(frozen=True)
class BasketIndex:
    """The prices of N assets on T common bars, and their index. NaN marks a missing or anomalous price."""

    times: IntArray
    closes: Matrix  # (T, N), adjusted for splits and major level shifts, on the latest scale
    returns: Matrix  # (T, N + 1) log returns divided by sqrt(bars spanned); the last column is the index's
    listed: NDArray[np.bool_]  # (T, N): the asset has had a price and is not delisted
    index: Vector  # the index's closes, starting from 100
    doubts: list[Anomaly]
    memory: BasketIndexState | None  # the state after the last bar; None before the first bar

    __setstate__ = restore_time_axis


def build_basket_index(
    prices: pd.DataFrame,
    confirmed: Mapping[str, Collection[date]],
    splits: Mapping[str, Mapping[date, float]],
    state: BasketIndexState | None = None,
    bar_clock: BarClock = DAILY_CLOCK,
) -> BasketIndex:
    """Check `prices`, align them on common bars and compute their index, continuing from `state`."""
    names, values = _parse_prices(prices)
    times = bar_clock.get_index_times(prices.index)
    if state:
        is_new = times > to_time_number(state.day)
        values, times = values[is_new], times[is_new]
    assets = np.array(state.holdings if state else [AssetIndexState()] * len(names))
    # The bars in a session change over time, so inferring them would make the index depend on later rows.
    known_frequency = state.per_year if state else TRADING_DAYS * bar_clock.slot_count * bar_clock.is_intraday
    periods_per_year = known_frequency or infer_frequency(times[~np.isnan(values).all(axis=1)])
    is_bar = _has_quorum(times, values, assets[:, _PRICED_DAY], periods_per_year)
    if not is_bar.any():
        empty = np.empty((0, len(names) + 1))
        return BasketIndex(times[:0], empty[:, 1:], empty, empty[:, 1:] > 0, empty[:, 0], [], state)

    bar_rows = np.flatnonzero(is_bar)
    bar_times, periods_per_year = times[bar_rows], known_frequency or infer_frequency(times[bar_rows])
    previous_time = [to_time_number(state.day)] if state else bar_times[:1]
    steps = count_elapsed_bars(np.concatenate((previous_time, bar_times)), periods_per_year)
    # The clock counts bars, including missing ones.
    clock = np.concatenate(([0], np.cumsum(steps)))[np.cumsum(is_bar)] + (state.clock if state else 0)
    # Check each asset on all of its own dates, so that a split or confirmation on a date that is not a bar applies.
    times, values, clock = times[: bar_rows[-1] + 1], values[: bar_rows[-1] + 1], clock[: bar_rows[-1] + 1]
    priced_at = np.maximum.accumulate(
        np.vstack([assets[:, _PRICED_AT], np.where(np.isnan(values), 0, clock[:, None])]), axis=0
    )
    elapsed_bars = np.maximum(np.diff(priced_at, axis=0), 1).astype(np.int64)
    checkpoints = state.checks if state else [AnomalyCheckpoint()] * len(names)
    accepted, checkpoints, anomalies = check_price_columns(
        names, times, values, elapsed_bars, confirmed, splits, checkpoints, bar_clock.bar_seconds
    )
    assets[:, _PRICED_DAY] = np.where(np.isnan(values), assets[:, _PRICED_DAY], times[:, None]).max(axis=0)
    assets[:, _PRICED_AT] = priced_at[-1]

    closes = np.ascontiguousarray(accepted[bar_rows])
    returns, listed = np.full((len(bar_rows), len(names) + 1), np.nan), np.empty(closes.shape, bool)
    half_life = _SIZE_HALF_LIFE * compute_half_life_scale(periods_per_year)
    max_halt_bars = convert_days_to_bars(_MAX_HALT_DAYS, periods_per_year)
    scale = np.array(state.scale if state else IndexScale())
    _fill_index_returns(closes, clock[bar_rows], half_life, max_halt_bars, assets, scale, returns, listed)
    index_moves = np.nan_to_num(returns[:, -1]) * np.sqrt(steps)
    index = np.cumprod(np.append(state.index if state else 100.0, np.exp(index_moves)), dtype=np.float64)[1:]

    asset_states = [AssetIndexState(*row) for row in assets.tolist()]
    last_date, last_clock = to_time(bar_times[-1]), int(clock[bar_rows[-1]])
    priced_assets = {names[k]: (asset, checkpoints[k]) for k, asset in enumerate(asset_states) if asset.close}
    unresolved, notes = _diagnose_last_bar(
        priced_assets, last_date, last_clock, index[-1], max(_MAX_HOLIDAY_BARS, bar_clock.slot_count)
    )
    next_state = BasketIndexState.model_construct(
        day=last_date,
        clock=last_clock,
        per_year=periods_per_year,
        index=float(index[-1]),
        scale=IndexScale(*scale.tolist()),
        holdings=asset_states,
        checks=checkpoints,
        doubts=unresolved,
        notes=notes,
    )
    adjusted_closes = closes / [checkpoint.state.scale for checkpoint in checkpoints]
    for anomaly in anomalies:
        restore_real_shifts(bar_times, adjusted_closes[:, names.index(anomaly.series)], [anomaly])
    return BasketIndex(bar_times, adjusted_closes, returns, listed, index, anomalies, next_state)


def _parse_prices(prices: pd.DataFrame) -> tuple[list[str], Matrix]:
    """Validate `prices`, and return its asset names and values."""
    if not isinstance(prices, pd.DataFrame) or not 2 <= prices.shape[1] <= MAX_ASSETS:
        asset_count = prices.shape[1] if isinstance(prices, pd.DataFrame) else None
        actual = f"a {type(prices).__name__}" if asset_count is None else f"{asset_count:,}"
        raise RegimesError(
            f"A basket needs a table with a column of prices for each of 2 to {MAX_ASSETS} assets, not {actual}.",
            "invalid_basket",
            reason="invalid_asset_count",
            asset_count=asset_count,
            maximum=MAX_ASSETS,
        )
    names = list(map(str, prices.columns.tolist()))
    if len(set(names)) < len(names):
        duplicates = sorted({name for name in names if names.count(name) > 1})
        raise RegimesError(
            f"More than one column is named {format_names(duplicates)}. Give each asset once.",
            "invalid_basket",
            reason="duplicate_assets",
            assets=duplicates,
        )
    try:
        values = prices.to_numpy(np.float64, na_value=np.nan)
    except TypeError, ValueError:
        values = np.column_stack([to_float_array(prices.iloc[:, k], name) for k, name in enumerate(names)])
    candidate_columns = np.flatnonzero(((values <= 0) | np.isinf(values)).any(axis=0))
    if invalid := [names[k] for k in candidate_columns if not _is_valid_price_column(values[:, k])]:
        raise RegimesError(
            f"A log return needs positive, finite prices, and those of {format_names(invalid)} are not. If they are "
            "returns, compound them first, with `compound_returns` or the file option `returns`; if a zero marks a day "
            "without trades, leave it blank.",
            "non_positive_price",
            reason="invalid_asset_prices",
            assets=invalid,
        )
    if len(values) > 1:  # A file of returns has them in every column.
        reject_gross_returns(values[~np.isnan(values[:, 0]), 0], format_names(names[:1]))
    return names, values


def _is_valid_price_column(column: Vector) -> bool:
    return not np.isinf(column).any() and is_mostly_positive(column[~np.isnan(column)])


def _has_quorum(
    times: IntArray, values: Matrix, last_priced_times: Vector, periods_per_year: float
) -> NDArray[np.bool_]:
    """Return, for each row, whether enough of the recently priced assets have a price."""
    has_price = ~np.isnan(values)
    unit = SECONDS_PER_DAY if is_intraday(times) else 1
    latest_times = np.maximum.accumulate(np.where(has_price, times[:, None], last_priced_times), axis=0)
    active_counts = (times[:, None] - latest_times <= unit * compute_max_gap_days(periods_per_year)).sum(axis=1)
    is_weekday = get_weekday(times // unit) < 5
    quorum = np.where(is_weekday | (periods_per_year < TRADING_DAYS), _WEEKDAY_QUORUM, _WEEKEND_QUORUM)
    has_quorum: NDArray[np.bool_] = has_price.sum(axis=1) >= np.maximum(quorum * active_counts, 1)
    return has_quorum


@kernel
def _fill_index_returns(
    closes: Matrix,
    clock: IntArray,
    half_life: float,
    max_halt_bars: int,
    assets: Matrix,
    scale: Vector,
    returns: Matrix,
    listed: NDArray[np.bool_],
) -> None:
    """Fill `returns` (T, N + 1) and `listed` (T, N) from `closes` (T, N), updating `assets` (N, 6) and `scale`.

        index return = S sum_i(w_i r_i / s_i) / sum_i(w_i)

    Here s_i is the EWMA of |r_i|, w_i is the asset's phase-in weight, and S is the typical s_i. A change of members
    must not change the index's volatility, or the regimes would change their meaning. So log S is chain-linked and,
    for `half_life` bars after such a change, offsets any change in the agreement |sum_i z_i| / sum_i |z_i| of the
    standardized returns z_i = w_i r_i / s_i.
    """
    decay = 0.5 ** (1 / half_life)
    log_scale, agreement, agreement_weight, reference_count, adjustment_bars = scale
    for t in range(len(closes)):
        total, absolute_total, total_weight, log_size_total, member_count = 0.0, 0.0, 0.0, 0.0, 0.0
        growth, growth_weight = 0.0, 0.0
        for i in range(closes.shape[1]):
            _, _, close, close_at, size, size_weight = assets[i]
            if not math.isnan(closes[t, i]):
                if close:
                    returns[t, i] = math.log(closes[t, i] / close) / math.sqrt(clock[t] - close_at)
                    size_weight = decay * size_weight + 1
                    size += (abs(returns[t, i]) - size) / size_weight
                close, close_at = closes[t, i], clock[t]
            listed[t, i] = close > 0 and clock[t] - close_at <= max_halt_bars
            if listed[t, i] and size:
                weight, log_size = min(size_weight / _PHASE_IN_RETURNS, 1.0), math.log(size)
                log_size_total, member_count = log_size_total + log_size, member_count + 1
                if assets[i, _SIZE]:
                    growth += weight**2 * (log_size - math.log(assets[i, _SIZE]))
                    growth_weight += weight**2
                if not math.isnan(returns[t, i]):
                    standardized = weight * returns[t, i] / size
                    total, absolute_total = total + standardized, absolute_total + abs(standardized)
                    total_weight += weight
            assets[i, _CLOSE], assets[i, _CLOSE_AT] = close, close_at
            assets[i, _SIZE], assets[i, _WEIGHT] = size, size_weight
        if not total_weight:
            continue
        if clock[t] <= _PHASE_IN_RETURNS or not reference_count:
            log_scale, reference_count = log_size_total / member_count, member_count
        elif growth_weight:
            log_scale += growth / growth_weight
        if abs(member_count - reference_count) > _MIN_TURNOVER * reference_count:
            reference_count, adjustment_bars = member_count, half_life
            agreement_weight = min(agreement_weight, _PHASE_IN_RETURNS)
        if absolute_total:
            agreement_weight, previous_agreement = decay * agreement_weight + 1, agreement
            agreement = max(agreement + (abs(total) / absolute_total - agreement) / agreement_weight, _MIN_AGREEMENT)
            log_scale -= (adjustment_bars > 0) * math.log(agreement / previous_agreement)
            adjustment_bars = max(adjustment_bars - 1, 0.0)
        returns[t, -1] = total / total_weight * math.exp(log_scale)
    scale[0], scale[1], scale[2] = log_scale, agreement, agreement_weight
    scale[3], scale[4] = reference_count, adjustment_bars


def _diagnose_last_bar(
    assets: Mapping[str, tuple[AssetIndexState, AnomalyCheckpoint]],
    time: date,
    clock: int,
    index_close: float,
    max_pause_bars: int,
) -> tuple[list[Anomaly], list[Note]]:
    """Return the unresolved anomalies at the last bar, and a note on any assets that appear to be on holiday.

    `assets` are all that have had a price. A stopped feed cannot be told from a delisting, so it never expires.
    """
    anomalies = [anomaly for _, checkpoint in assets.values() for anomaly in checkpoint.doubts]
    on_holiday, time_number = [], to_time_number(time)
    for name, (asset, checkpoint) in assets.items():
        if clock - asset.priced_at > max_pause_bars:
            last_date, value = to_time(int(asset.priced_day)), checkpoint.state.last
            text = f"`{name}` has had no price since {last_date}. If it is delisted, remove it from the basket."
            message = Note(text, "missing", series=name, date=last_date)
            anomalies.append(
                Anomaly(series=name, date=last_date, through=time, code="missing", value=value, message=message)
            )
        elif asset.priced_day < time_number:
            on_holiday.append(name)
    priced = [asset for asset, _ in assets.values() if asset.priced_day == time_number]
    if 2 * sum(asset.close_at < clock for asset in priced) > len(priced) or not priced:
        message = Note(f"Most of the basket's prices on {time} are anomalous.", "missing", series="close", date=time)
        anomalies.append(
            Anomaly(series="close", date=time, through=time, code="missing", value=index_close, message=message)
        )
    if not on_holiday:
        return anomalies, []
    text = f"There is no price on {time} for {format_names(on_holiday)}."
    return anomalies, [Note(text, "assets_without_price", date=time, assets=on_holiday)]
