"""The state machine that classifies each value of a series as accepted or anomalous.

It reads no later values. After a price jump, the next value distinguishes a bad tick (the old level returns) from a
level shift (the new level persists). A level shift is either a split or a crash, which prices alone cannot tell apart,
so its return is excluded, and it stays unresolved until a user resolves it. `jump_odds` decides what is a jump.
"""

import math
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.data import jump_odds
from regimes.data.jump_odds import MIN_JUMP, JumpEvidence, compute_jump_odds, find_nearest_ratio
lazy from regimes.kernels.cache import count_cached_kernels
lazy from regimes.kernels.compilation import compile_exactly

# One plus the index in `AnomalyCode`, where zero means no anomaly.
_JUMP, _OUTSIDE_RANGE, _NOT_POSITIVE, _REPEATED, _WEEKEND, _RANGE = range(1, 7)

SHIFT_REVERSED = -1.0  # in the row of level shifts of `_classify_values`' outputs

_MAX_BAD_TICK_RUN_DAYS = 31
_MIN_SPIKE_MOVES = 40.0  # typical intraday moves; a data release moves a price by up to about 30
_CLOSED_VARIANCE_SHARE = 0.25  # the variance of an hour between sessions, relative to that of an hour within one
_MIN_INTRADAY_STALL_DAYS = 1 / 12
_MIN_CLOSURE_DAYS = 1.5  # between two values, which shows that the market does not trade every day
_MAX_REAL_RATIO = 2.7  # beyond this factor in one bar, splits far outnumber real moves
_MIN_ANOMALY_MOVES = 4.5  # a move within this many typical moves is always accepted
_MIN_SPLIT_RESIDUAL = 0.05  # a declared split that leaves a smaller move is always accepted
_DEFAULT_TYPICAL_MOVE, _MIN_TYPICAL_MOVE = 0.05, 1e-6
_MAX_SELLOFF_MOVES = 5.0  # in typical moves, so that one fall on earnings is not a selloff
_REVERSAL_RATE = 0.2  # on the bar after an accepted jump; it halves on each later bar
_MIN_OUTSIDE_DISTANCE = 0.03  # futures settle, and currencies close, slightly outside the day's range
_MAX_RANGE_MOVES = 25.0  # in typical moves, beyond the bar's own move; the flash crash of 2010 was about 8
_REPEAT_SIGNIFICANCE = 1e-6  # a run of equal closes that is less probable than this is a halt or a stalled feed
_MIN_WEEKDAY_RUN = 150  # consecutive weekday bars after which a market is assumed to be closed on weekends
_MIN_MOVE_WEIGHT = 5.0  # before the typical move is considered known
_MAX_RATE_SPAN = 5.0  # bars over which a rate's typical move grows
# Rows per process that the interpreter checks in less time than loading the kernel takes, and than compiling it.
_MAX_INTERPRETED_ROWS, _MAX_INTERPRETED_ROWS_ON_FIRST_RUN = 2_000, 50_000
_FAST_DECAY, _DECAY, _SLOW_DECAY, _JUMP_DECAY = (0.5 ** (1 / half_life) for half_life in (3, 40, 100, 500))


def _log(x: float) -> float:
    """Return log x with IEEE semantics. In the interpreter, `math.log` raises if a ratio has underflowed to zero."""
    return math.log(x) if x > 0 else -math.inf if x == 0 else math.nan


def _is_price_jump(previous: float, value: float, max_real_move: float, evidence: JumpEvidence) -> bool:
    """Return whether log(value / previous) is more likely a split or a bad tick than a real move."""
    move = _log(value / previous)
    return abs(move) > MIN_JUMP and (abs(move) > max_real_move or compute_jump_odds(move, evidence) > 1)


def _is_split_misfit(factor: float, ratio: float, typical_move: float) -> bool:
    """Return whether a fall by `factor` leaves an unusual move after a split of `ratio`, and fits another ratio."""
    residual = abs(_log(factor / ratio))
    if not (typical_move > 0 and max(_MIN_ANOMALY_MOVES * typical_move, _MIN_SPLIT_RESIDUAL) < residual < 100):
        return False
    return abs(_log(factor / find_nearest_ratio(factor))) < residual / 2


def _is_rate_jump(previous: float, value: float, typical_move: float, size: float) -> bool:
    """Return whether a rate changed its units. Ratios alone are uninformative near zero, so use its scale too."""
    old, new, jump = abs(previous), abs(value), abs(value - previous)
    if typical_move == 0 or new == 0:
        return False
    if new > old:
        return jump > 20 * typical_move and (new > 30 * size or (new > 8 * old and jump > max(1.0, 2 * size)))
    is_tenfold = abs(math.log10(old / new) - 1) < 0.04 and old > 1 and size < 2 * old
    return jump > 6 * typical_move and (old > 50 * new or is_tenfold)


def _is_nearer(value: float, level: float, other_level: float) -> bool:
    """Return whether the price `value` is nearer to `level` than to `other_level`."""
    return abs(_log(value / level)) < abs(_log(value / other_level))


def _is_range_implausible(high: float, low: float, move: float, typical_move: float, scale: float) -> bool:
    """Return whether |log(high / low)| exceeds the bar's absolute log return `move` by too much."""
    return typical_move > 0 and abs(_log(high / low)) - move > max(
        _MAX_RANGE_MOVES * typical_move, scale * math.log(1.5)
    )


def _classify_values(
    series: Matrix,
    steps: IntArray,
    is_price: bool,
    requires_positive: bool,
    closed_on_weekends: bool,
    is_derived: bool,
    bar_days: float,
    state: Vector,
    outputs: Matrix,
    codes: IntArray,
) -> None:
    """Classify T values, filling `outputs` and `codes` and updating `state` in place.

    The typical move is an EWMA of |move| / sqrt(bars spanned), where a move is a log return or a rate's change.

    Parameters
    ----------
    series : (6, T) array
        Time numbers, values, highs, lows, declared ratios (1 if confirmed, the ratio of a split, otherwise NaN) and
        the moves of the series' peers.
    steps : (T,) array
        The bars elapsed since each value's predecessor.
    is_derived : bool
        Whether the values are computed from checked prices, and so contain no split or bad tick.
    bar_days : float
        The length of an intraday bar in days, or 1 for daily and longer bars.
    state : array
        The fields of `AnomalyDetectorState`.
    outputs : (5, T) array
        Accepted values on the initial scale (NaN if anomalous), the bars that each move spans, the split ratios
        applied, the previously accepted value, and the level shift that each value establishes (the new level divided
        by the old, `SHIFT_REVERSED` or 0).
    codes : (T,) array
        One plus the index of each value's `AnomalyCode`, or 0.
    """
    accepted, span, scale, typical_move, move_weight, size, pending, pending_time, pending_span, shift = state[:10]
    shift_time, last, last_high, last_low, last_outside, repeats, repeat_weight, total_weight, weekday_run = state[
        10:19
    ]
    recent_ratio, selloff_ratio, jump_rate, jump_weight, last_jump, reversal_rate, weekend_trading_bars = state[19:26]
    last_time, is_intraday = state[26], bar_days < 1
    time_unit, threshold_scale = 86_400.0 if is_intraday else 1.0, bar_days**0.25
    for t in range(len(steps)):
        time, value, high, low, declared, peer_move = series[:, t]
        span, pending_span, split, new_shift, code = span + steps[t], pending_span + steps[t], 1.0, 0.0, 0
        day, elapsed_days, last_time = time / time_unit, (time - last_time) / time_unit if last_time else bar_days, time
        if day > shift_time / time_unit + _MAX_BAD_TICK_RUN_DAYS:
            shift = 0.0
        if elapsed_days >= _MIN_CLOSURE_DAYS:
            weekend_trading_bars = 0.0
        has_typical_move = move_weight >= _MIN_MOVE_WEIGHT
        span_factor = math.sqrt(span if is_price else min(span, _MAX_RATE_SPAN)) if has_typical_move else 0.0
        if is_intraday and has_typical_move:
            span_factor = max(span_factor, math.sqrt(_CLOSED_VARIANCE_SHARE * min(elapsed_days, 1.0) / bar_days))
        # Apply a declared split only if the jump is present: the vendor may have adjusted the history since.
        if declared > 0 and abs(value * declared - accepted) / math.sqrt(declared) < abs(value - accepted):
            split = declared
        is_misfit = is_price and declared > 0 and declared != 1 and value > 0
        is_misfit = is_misfit and _is_split_misfit(accepted / value, split, typical_move * span_factor)
        if is_misfit:
            split = 1.0
        elif split != 1:
            scale, accepted, pending = scale * split, accepted / split, 0.0
            typical_move, size = typical_move if is_price else typical_move / split, size / split

        if total_weight and value == last:
            repeats += 1
        else:
            run = min(repeats, 10.0)  # capped, so that one long halt does not make the next one seem normal
            repeat_weight, total_weight = _SLOW_DECAY * repeat_weight + run, _SLOW_DECAY * total_weight + run + 1
            repeats = 0.0
        repeat_rate = (repeat_weight + 0.5) / (total_weight + 5)
        is_copy = repeats > 0 and high == last_high and low == last_low and high > low and repeat_rate < 0.1
        # Intraday prices move by few ticks, and bars with no trade repeat the close.
        can_be_stalled = not is_intraday or repeats * bar_days >= _MIN_INTRADAY_STALL_DAYS
        is_weekend = (day + 3) % 7 >= 5
        expected_move = typical_move * span_factor
        has_range = high > 0 and low > 0 and value > 0
        outside = max(_log(value / max(high, low)), _log(min(high, low) / value), 0.0) if has_range else 0.0
        # If the previous close was also outside its range, the ranges are on another scale and prove nothing.
        limit = max(_MIN_OUTSIDE_DISTANCE * threshold_scale, _MIN_ANOMALY_MOVES * expected_move)
        is_outside = outside > limit and last_outside < limit / 3 and accepted > 0
        is_jump = is_misfit
        continues_pending = reverses_shift = False
        if not is_price:
            is_jump = _is_rate_jump(accepted, value, expected_move, size)
        elif accepted > 0 and value > 0 and (pending or abs(_log(value / accepted)) > MIN_JUMP) and not is_misfit:
            evidence = JumpEvidence(
                max(expected_move, _MIN_TYPICAL_MOVE) if has_typical_move else _DEFAULT_TYPICAL_MOVE,
                recent_ratio,
                selloff_ratio,
                jump_rate,
                last_jump,
                reversal_rate,
                elapsed_days,
                weekend_trading_bars == 0,
                abs(_log(high / low)) if has_range and math.isfinite(high * low) else 0.0,
                min(_log(high / value), _log(value / low)) if has_range else 0.0,
                peer_move,
            )
            max_real_move = max(math.log(_MAX_REAL_RATIO), _MIN_ANOMALY_MOVES * expected_move)
            is_jump = not is_derived and _is_price_jump(accepted, value, max_real_move, evidence)
            if pending and _is_nearer(value, pending, accepted):
                continues_pending = not _is_price_jump(pending, value, max_real_move, evidence)
            if shift and abs(_log(value / accepted)) > MIN_JUMP and _is_nearer(value, accepted * shift, accepted):
                reverses_shift = not _is_price_jump(accepted * shift, value, max_real_move, evidence)

        if requires_positive and value <= 0:
            code = _NOT_POSITIVE
        elif declared == 1 or (is_price and accepted == 0):
            pass
        elif closed_on_weekends and is_weekend and weekday_run >= _MIN_WEEKDAY_RUN:
            code = _WEEKEND
        elif (
            is_price and can_be_stalled and (is_copy or (repeats >= 3 and repeat_rate**repeats < _REPEAT_SIGNIFICANCE))
        ):
            code = _REPEATED
        elif is_outside and abs(_log(value / accepted)) > abs(_log(high * low / accepted**2)) / 2:
            code = _OUTSIDE_RANGE
        elif continues_pending:
            shift, shift_time, new_shift = accepted / pending, pending_time, pending / accepted
            scale, accepted, span = scale * shift, pending, pending_span
        elif reverses_shift:
            # The old level has returned, so the shift was a run of bad ticks.
            scale, accepted, shift, new_shift = scale / shift, accepted * shift, 0.0, SHIFT_REVERSED
        elif is_jump:
            code = _JUMP
            if is_price:
                pending, pending_time, pending_span = value, time, 0.0
        elif is_intraday and is_price and not is_derived and span == steps[t] and elapsed_days <= 2 * bar_days:
            # A spike is excluded for one bar. It is not pending, so if its level persists, the next move includes it.
            min_spike = max(MIN_JUMP * threshold_scale, _MIN_SPIKE_MOVES * expected_move * max(recent_ratio, 1.0))
            if has_typical_move and abs(_log(value / accepted)) > min_spike and not abs(peer_move) > min_spike / 3:
                code = _JUMP

        outputs[0, t], outputs[1, t] = np.nan if code else value * scale, span
        outputs[2, t], outputs[3, t], outputs[4, t] = split, accepted, new_shift
        if not code:
            move = (abs(_log(value / accepted)) if accepted else 0.0) if is_price else abs(value - accepted)
            if (
                has_range
                and declared != 1
                and (is_outside or _is_range_implausible(high, low, move, expected_move, threshold_scale))
            ):
                code = _RANGE
            if move and size and is_price and has_typical_move:
                relative_move, is_fall = min(move / max(expected_move, _MIN_TYPICAL_MOVE), 1e6), value < accepted
                recent_ratio += (1 - _FAST_DECAY) * (relative_move - recent_ratio)
                selloff_ratio += (1 - _FAST_DECAY) * (min(relative_move, _MAX_SELLOFF_MOVES) * is_fall - selloff_ratio)
                is_large, jump_weight = move > MIN_JUMP * math.sqrt(span), _JUMP_DECAY * jump_weight + 1
                jump_rate += (is_large - jump_rate) / jump_weight
                reversal_rate /= 2
                if is_large:
                    last_jump, reversal_rate = max(min(_log(value / accepted), 100.0), -100.0), _REVERSAL_RATE
            if move and size:
                move_weight = _DECAY * move_weight + 1
                typical_move += (move / math.sqrt(span) - typical_move) / move_weight
            accepted, span, pending, size = value, 0.0, 0.0, max(_DECAY * size, abs(value))
            last_outside = outside if has_range else last_outside
        # A market whose price moves on Saturdays and never closes, such as a cryptocurrency's, has no shares to split.
        is_saturday = 5 + 0.5 * is_intraday <= (day + 3) % 7 < 6  # Friday's sessions have ended by noon in UTC.
        is_saturday_move = is_saturday and elapsed_days <= 1 and value != last
        weekend_trading_bars = 14.0 if is_saturday_move else max(weekend_trading_bars - bar_days, 0.0)
        codes[t], last, weekday_run = code, value, 0.0 if is_weekend else weekday_run + 1
        last_high, last_low = (high, low) if has_range and math.isfinite(high * low) else (0.0, 0.0)
    last_outside = min(last_outside, 1.0)
    levels = accepted, span, scale, typical_move, move_weight, size, pending, pending_time, pending_span, shift
    runs = shift_time, last, last_high, last_low, last_outside, repeats, repeat_weight, total_weight, weekday_run
    jumps = (
        recent_ratio,
        selloff_ratio,
        jump_rate,
        jump_weight,
        last_jump,
        reversal_rate,
        weekend_trading_bars,
        last_time,
    )
    for index, entry in enumerate(levels + runs + jumps):  # Assigning to a slice takes Numba two seconds to compile.
        state[index] = entry


def _classify_columns(
    times: IntArray, closes: Matrix, steps: IntArray, bar_days: float, states: Matrix, accepted: Matrix
) -> IntArray:
    """Run `_classify_values` on each column of the (T, N) `closes`, skipping NaNs, with no declared ratios.

    Fills the (T, N) `accepted`, updates the N `states`, and returns each column's count of anomalous values.
    """
    anomaly_counts = np.zeros(len(states), np.int64)
    true = len(states) >= 0  # A literal True would make Numba compile `_classify_values` a second time.
    series, outputs = np.full((6, len(times)), np.nan), np.empty((5, len(times)))
    rows, spans, codes = np.empty(len(times), np.int64), np.empty(len(times), np.int64), np.empty(len(times), np.int64)
    for k in range(len(states)):
        count = 0
        for t in range(len(times)):
            rows[count], spans[count], series[0, count], series[1, count] = t, steps[t, k], times[t], closes[t, k]
            count += not math.isnan(closes[t, k])
        _classify_values(series, spans[:count], true, true, not true, not true, bar_days, states[k], outputs, codes)
        for index in range(count):
            accepted[rows[index], k], anomaly_counts[k] = outputs[0, index], anomaly_counts[k] + (codes[index] > 0)
    return anomaly_counts


@cache
def _compile[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    odds_callees = jump_odds.compute_student_density, jump_odds.compute_range_density, compute_jump_odds
    rules = _is_price_jump, _is_split_misfit, _is_rate_jump, _is_nearer, _is_range_implausible
    return compile_exactly(function, (*odds_callees, *rules, find_nearest_ratio, _log, _classify_values))


class AnomalyDetector:
    """Runs the state machine in the interpreter at first, and compiled once it has seen enough rows to pay for that.

    A process that only validates a short series therefore needs no Numba. Both forms give identical results.
    """

    def __init__(self) -> None:
        self._row_count = 0

    @cached_property
    def _max_interpreted_rows(self) -> int:
        return _MAX_INTERPRETED_ROWS if count_cached_kernels() else _MAX_INTERPRETED_ROWS_ON_FIRST_RUN

    def classify_values(
        self,
        series: Matrix,
        steps: IntArray,
        is_price: bool,
        requires_positive: bool,
        closed_on_weekends: bool,
        is_derived: bool,
        bar_days: float,
        state: Vector,
    ) -> tuple[Matrix, IntArray]:
        """Return the `outputs` and `codes` of `_classify_values`, and update `state` in place."""
        outputs, codes = np.empty((5, len(steps))), np.zeros(len(steps), np.int64)
        flags = is_price, requires_positive, closed_on_weekends, is_derived
        arguments = series, steps, *flags, bar_days, state, outputs, codes
        self._row_count += len(steps)
        if self._row_count > _MAX_INTERPRETED_ROWS and self._row_count > self._max_interpreted_rows:
            _compile(_classify_values)(*arguments)
        else:
            with np.errstate(all="ignore"):
                _classify_values(*arguments)
        return outputs, codes

    def classify_columns(
        self, times: IntArray, closes: Matrix, steps: IntArray, bar_days: float, states: Matrix
    ) -> tuple[Matrix, IntArray]:
        """Return the accepted values and anomaly counts of `_classify_columns`, and update `states` in place."""
        accepted = np.full(closes.shape, np.nan)
        arguments = times.copy(), np.array(closes, order="C"), np.array(steps, order="C"), bar_days, states, accepted
        return accepted, _compile(_classify_columns)(*arguments)
