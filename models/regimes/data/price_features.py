"""Features of price bars. Each is a function of moving averages, so a small state suffices to update it."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from regimes.arrays import IntArray, Vector
from regimes.constants import PriceFeature, SeriesType
from regimes.data.checks import CheckedSeries
from regimes.data.days import get_weekday
from regimes.data.early_closes import align_ranges
from regimes.data.market import Bars
from regimes.data.sessions import Break, Timeline
from regimes.data.spacing import compute_half_life_scale
from regimes.data.times import to_time
from regimes.results.filter_state import CloseTimingState, MovingAverageState, PriceFeatureState
lazy from regimes.data.averages import EMPTY_AVERAGE, compute_ewma
lazy from regimes.data.time_of_day import ProfileFactors, compute_profile

_RANGE_PER_MOVE = 1.75  # the mean ratio of a bar's true range to its absolute return
_RANGE_TOLERANCE = 0.01  # a close that is further outside its bar's range is on a different scale
_MAX_RANGE_MOVES = 25.0  # in typical moves, beyond the bar's own move; the flash crash of 2010 was about 8
_TYPICAL_MOVE_HALF_LIFE = 40.0
_WARM_UP_BARS = 5

# Chosen by walk-forward scores on indices, bonds and stocks (docs/evaluation.md). Half-lives are in trading days.
_FAST_HALF_LIFE, _SLOW_HALF_LIFE, _DRIFT_HALF_LIFE = 4.0, 50.0, 3.0
_SLOW_WEIGHT = 0.25
_SEMIVARIANCE_HALF_LIFE, _MAX_SEMIVARIANCE_Z_SCORE = 6.0, 6.0
_RETURN_IN_RANGE, _RANGE_RATIO_HALF_LIFE = 0.9, 250.0  # Garman and Klass subtract 0.77 of the squared return
_VOLATILITY_PER_MOVE = 1.25
_REALIZED_RATIO_HALF_LIFE, _MAX_REALIZED_RATIO, _MIN_REALIZED_DAYS = 2000.0, 5.0, 10.0


class PriceStatistics:
    """The returns and true ranges of a run of bars, with a cache of their moving averages.

    A rate's return is its change, and it has no range. Intraday returns and ranges are divided by `profile`.
    """

    def __init__(
        self,
        bars: Bars,
        checked: CheckedSeries,
        series_type: SeriesType,
        periods_per_year: float,
        state: PriceFeatureState | None,
        timeline: Timeline,
        realized_variances: Vector | None = None,
        *,
        restores_ranges: bool,
    ) -> None:
        self._bars, self._checked, self._periods_per_year, self._state = bars, checked, periods_per_year, state
        self.times, self.timeline = bars.times, timeline
        self.realized_variances = realized_variances
        self._final_averages: dict[str, MovingAverageState] = {}
        self._average_cache: dict[str, Vector] = {}
        self._timing, self._restores_ranges = state.timing if state else CloseTimingState(), restores_ranges
        self._bar_counts = np.arange(1, len(bars.times) + 1) + (state.bars if state else 0)

        is_price, self.levels = series_type == "price", checked.values
        initial_close = state.close if state and (state.close or not is_price) else np.nan
        closes = np.concatenate(([initial_close], checked.values))
        self._filled_closes = closes[np.maximum.accumulate(np.where(np.isnan(closes), 0, np.arange(len(closes))))]
        self.spans, previous = checked.spans, self._filled_closes[:-1]
        moves = np.log(checked.values / previous) if is_price else checked.values - previous
        # Over n bars, the standard deviation of a move grows as sqrt(n), and its mean as n.
        self.returns: Vector = moves / np.sqrt(self.spans)
        self.mean_returns: Vector = moves / self.spans

        last_close = (state.checks.state.last if state.checks else state.close) if state else np.nan
        is_repeat = bars.close == np.concatenate(([last_close], bars.close[:-1]))
        change_bars = np.where(is_repeat, state.bars - state.unchanged if state else 0, self._bar_counts)
        self.unchanged: IntArray = self._bar_counts - np.maximum.accumulate(change_bars)  # consecutive equal closes
        # One unchanged close can be a coincidence. A second indicates a halt or a stalled feed, and is uninformative
        # about the regime. A rate, however, can be constant for months.
        self.frozen = ((self.unchanged > 1) & is_price) | np.isnan(checked.values)

        self.profile: ProfileFactors | None = None
        if timeline.clock.is_intraday:
            usable_returns = np.where(self.frozen, np.nan, self.returns)
            self.profile = compute_profile(
                bars.times, timeline, usable_returns, self.spans, state.profile if state else None
            )
            self.returns /= self.profile.current
            self.mean_returns /= self.profile.current
        self.true_range = (
            self._compute_true_range(previous / (checked.values / bars.close)) if is_price else moves * np.nan
        )

    def _compute_true_range(self, previous_close: Vector) -> Vector:
        """Return the log true range; NaN after a gap, and where the high and low are missing, equal or implausible."""
        close = self._bars.close
        high, low, self._timing = align_ranges(*self._bars[1:], self._timing, restores_ranges=self._restores_ranges)
        is_valid = (
            (low > 0) & (high > low) & (close < high * (1 + _RANGE_TOLERANCE)) & (close > low * (1 - _RANGE_TOLERANCE))
        )
        true_high = np.maximum(np.maximum(high, close), previous_close)
        true_low = np.minimum(np.minimum(low, close), previous_close)
        true_range: Vector = np.log(true_high / np.where(is_valid & (self.spans == 1), true_low, np.nan))
        if self.profile:
            # Most of an opening bar's move precedes its range, so their ratio differs from that of other bars.
            true_range = np.where(self.timeline.breaks == Break.NONE, true_range / self.profile.current, np.nan)
        move = np.abs(self.returns)
        typical_move = self._update_average("usual_move", np.where(move > 0, move, np.nan), _TYPICAL_MOVE_HALF_LIFE)
        true_range[true_range - move > _MAX_RANGE_MOVES * typical_move] = np.nan
        return true_range

    def _update_average(self, key: str, values: Vector, half_life: float, min_weight: float = 0.0) -> Vector:
        start = self._state.averages.get(key, EMPTY_AVERAGE) if self._state else EMPTY_AVERAGE
        half_life_bars = half_life * compute_half_life_scale(self._periods_per_year)
        means, weights = compute_ewma(values, half_life_bars, start, self.spans)
        self._final_averages[key] = (float(means[-1]), float(weights[-1]))
        return np.where(weights < min_weight, np.nan, means) if min_weight else means

    def compute_average(self, key: str, values: Vector, half_life: float, min_weight: float = 0.0) -> Vector:
        """Return the EWMA of `values` over unfrozen bars, NaN during warm-up. `key` names it in stored checkpoints.

        It is also NaN while the total weight of the values is below `min_weight`.
        """
        if key not in self._average_cache:
            self._average_cache[key] = self._update_average(
                key, np.where(self.frozen, np.nan, values), half_life, min_weight
            )
            self._average_cache[key][self._bar_counts <= _WARM_UP_BARS] = np.nan
        return self._average_cache[key]

    def build_state(self) -> PriceFeatureState:
        """Return the state after the last bar, with the averages computed so far."""
        return PriceFeatureState(
            day=to_time(self.times[-1]),
            close=0.0 if np.isnan(self._filled_closes[-1]) else self._filled_closes[-1],
            bars=int(self._bar_counts[-1]),
            unchanged=int(self.unchanged[-1]),
            averages=self._final_averages,
            checks=self._checked.memory,
            timing=self._timing,
            sessions=self.timeline.sessions,
            profile=self.profile.state if self.profile else None,
        )


def mask_non_positive(values: Vector) -> Vector:
    """Replace values of zero or less by NaN, before a logarithm or a division."""
    return np.where(values > 0, values, np.nan)


def _compute_slow_move(stats: PriceStatistics) -> Vector:
    """Return the slow EWMA of absolute returns."""
    return mask_non_positive(stats.compute_average("slow_move", np.abs(stats.returns), _SLOW_HALF_LIFE))


def _compute_recent_move(stats: PriceStatistics) -> Vector:
    """Return the fast EWMA of true ranges, on the scale of absolute returns and shrunk towards the slow move."""
    ranges = np.where(np.isnan(stats.true_range), _RANGE_PER_MOVE * np.abs(stats.returns), stats.true_range)
    slow_move = _compute_slow_move(stats)
    # The ratio of range to return varies by market and era: until the 1980s, the S&P 500's highs and lows were
    # computed from those of its members.
    rescaled = ranges * slow_move / mask_non_positive(stats.compute_average("slow_range", ranges, _SLOW_HALF_LIFE))
    return _SLOW_WEIGHT * slow_move + (1 - _SLOW_WEIGHT) * stats.compute_average(
        "fast_range", rescaled, _FAST_HALF_LIFE
    )


def _compute_drift(stats: PriceStatistics) -> Vector:
    """Return the fast EWMA of returns, divided by the recent move."""
    recent_move = _compute_recent_move(stats)
    return stats.compute_average("drift", stats.mean_returns, _DRIFT_HALF_LIFE) / recent_move


def _compute_bar_range(stats: PriceStatistics) -> Vector:
    """Return the log of the volatility, in percent, implied by each bar's true range net of its return."""
    excess = np.sqrt(mask_non_positive(stats.true_range**2 - _RETURN_IN_RANGE * stats.returns**2))
    sizes = np.where(np.isnan(excess), np.nan, np.abs(stats.returns))
    # The ratio of range to return varies by market and era, so rescale the range to the returns of recent years.
    mean_size = stats.compute_average("size_with_range", sizes, _RANGE_RATIO_HALF_LIFE)
    mean_excess = stats.compute_average("excess_range", excess, _RANGE_RATIO_HALF_LIFE)
    return np.log(mask_non_positive(100 * _VOLATILITY_PER_MOVE * excess * mean_size) / mask_non_positive(mean_excess))


def _compute_intraday_volatility(stats: PriceStatistics) -> Vector:
    """Return the log of the volatility, in percent, implied by each bar's realized variance."""
    if stats.realized_variances is None:
        return np.full(len(stats.returns), np.nan)
    ranges = np.exp(_compute_bar_range(stats))
    references = np.where(np.isnan(ranges), 100 * _VOLATILITY_PER_MOVE * np.abs(stats.returns), ranges)
    is_usable = (stats.spans == 1) & np.isfinite(stats.realized_variances + references)
    realized = 100 * np.sqrt(mask_non_positive(np.where(is_usable, stats.realized_variances, np.nan)))
    # Realized variance omits the night and includes microstructure noise, so rescale it to the range or the return.
    ratios = np.minimum(references / realized, _MAX_REALIZED_RATIO)
    mean_ratios = stats.compute_average("realized_ratio", ratios, _REALIZED_RATIO_HALF_LIFE, _MIN_REALIZED_DAYS)
    return np.log(mask_non_positive(realized * mean_ratios))


def _compute_semideviation(half_life: int, stats: PriceStatistics, side: str = "downside") -> Vector:
    one_sided_returns = np.minimum(stats.returns, 0) if side == "downside" else np.maximum(stats.returns, 0)
    return np.sqrt(stats.compute_average(f"{side}_{half_life}", one_sided_returns**2, half_life))


def _compute_semivariance(side: str, stats: PriceStatistics) -> Vector:
    """Return the EWMA of squared returns on one `side` of zero. They are clipped, because a jump does not persist."""
    limits = _MAX_SEMIVARIANCE_Z_SCORE * _VOLATILITY_PER_MOVE * _compute_slow_move(stats)
    moves = np.maximum(-stats.returns if side == "downside" else stats.returns, 0)
    squares = np.where(moves > limits, limits, moves) ** 2
    return stats.compute_average(f"{side}_variance", squares, _SEMIVARIANCE_HALF_LIFE)


def _compute_sortino_ratio(half_life: int, stats: PriceStatistics, side: str = "downside") -> Vector:
    mean = stats.compute_average(f"return_{half_life}", stats.mean_returns, half_life)
    return mean / mask_non_positive(_compute_semideviation(half_life, stats, side))


ONE_SIDED_FEATURES: dict[PriceFeature, Callable[..., Vector]] = {
    "downside_deviation": partial(_compute_semideviation, 10),
    "fast_sortino": partial(_compute_sortino_ratio, 20),
    "slow_sortino": partial(_compute_sortino_ratio, 60),
}

PRICE_FEATURES: dict[PriceFeature, Callable[[PriceStatistics], Vector]] = {
    "return": lambda stats: stats.returns,
    "fast_range": lambda stats: np.log(100 * _compute_recent_move(stats)),  # before a fit's leverage is applied
    "slow_range": lambda stats: np.log(100 * _compute_slow_move(stats)),
    "drift": _compute_drift,
    **ONE_SIDED_FEATURES,
    "bar_range": _compute_bar_range,
    "intraday_volatility": _compute_intraday_volatility,
    "downside_variance": partial(_compute_semivariance, "downside"),
    "upside_variance": partial(_compute_semivariance, "upside"),
    "weekday": lambda stats: get_weekday(stats.timeline.clock.to_trading_days(stats.times)).astype(np.float64),
    # Unknown at a close, since it describes the next bar. `Features.build_sample` fills it in.
    "missed_bars": lambda stats: np.full(len(stats.returns), np.nan),
    "scaled_return": lambda stats: stats.returns / (_VOLATILITY_PER_MOVE * _compute_slow_move(stats)),
    "close": lambda stats: stats.levels,
}


def compute_price_features(stats: PriceStatistics, names: Collection[PriceFeature]) -> dict[str, Vector]:
    """Return the features `names` and, if any depends on leverage, the columns needed to estimate and apply it."""
    one_sided = [name for name in names if name in ONE_SIDED_FEATURES]
    extra: tuple[PriceFeature, ...] = ("return", "fast_range", "drift") if one_sided or "fast_range" in names else ()
    columns: dict[str, Vector] = {name: PRICE_FEATURES[name](stats) for name in dict.fromkeys((*names, *extra))}
    return columns | {f"{name}:upside": ONE_SIDED_FEATURES[name](stats, "upside") for name in one_sided}
