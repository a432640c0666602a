"""The likelihood ratio that distinguishes a split or a bad tick from a real price move.

All moves are log returns. The rates are per bar, and include the cost of a miss: they were chosen so that about 98% of
5-for-4 splits are detected on the training stocks of `benchmarks/anomalies.py`. The functions run both interpreted and
compiled, as callees of the state machine in `anomaly_detector`.
"""

import math
from typing import NamedTuple

MIN_JUMP = 0.14  # a smaller absolute move is always real
# (New shares per old share, relative frequency). Reverse splits have the reciprocal ratios, each with frequency 1.
_SPLIT_RATIOS = ((5 / 4, 1.0), (4 / 3, 0.7), (3 / 2, 2.0), (5 / 3, 0.3), (2.0, 10.0), (5 / 2, 3.0), (3.0, 3.0))
_SPLIT_RATE = 1.2e-2
_ROUND_TICK_RATE, _OTHER_TICK_RATE = 1e-3, 5e-4  # of bad ticks by a factor of 3/2 or 2, and by any other factor
_MIN_BAD_TICK = 0.26
_BASE_JUMP_RATE = 2e-4
# Across a halt, or in a monthly bar, a whole selloff can be a single move. The rate of that grows with the cube of
# the days beyond a holiday, so it is small for a weekly bar or a few missing rows.
_MAX_HOLIDAY_DAYS, _SELLOFF_DAYS = 4, 20
_MIN_JUMP_MOVES = 4.0  # a move within this many ordinary moves is always real
_HIGH_JUMP_RATE = 0.018  # doubles the scale of real moves; the rate of the VIX is about 0.05
_MAX_SELLOFF_RATIO = 2.2
_PEER_DISPERSION = 0.4  # of an asset's move around that of its peers, as a fraction of the latter
# Median high-low ranges: of an ordinary bar, in ordinary moves; of a real jump and of a crash, in their own sizes.
_RANGE_PER_MOVE, _RANGE_PER_JUMP, _RANGE_PER_CRASH = 1.8, 0.5, 1.0
_EXTREME_TOLERANCE = 0.01  # a close that is this near its bar's high or low may have set it


class JumpEvidence(NamedTuple):
    """What is known about a bar apart from its move. The moving averages exclude the bar itself."""

    typical_move: float  # the slow mean of absolute moves, scaled to the bars that this move spans
    recent_ratio: float  # the fast mean of absolute moves, in typical moves
    selloff_ratio: float  # the fast mean of falls, in typical moves; normally 0.5
    jump_rate: float  # the long-run share of accepted moves above `MIN_JUMP`
    last_jump: float  # the last such move
    reversal_rate: float  # the probability that this bar reverses it
    elapsed_days: float  # calendar days since the previous value
    has_splits: bool
    range_width: float  # log(high / low); 0 if unknown
    range_margin: float  # the distance from the close to the nearer of the high and low
    peer_move: float  # the median move of related series on this bar; NaN if unknown


def compute_student_density(value: float, scale: float) -> float:
    """Return the density of Student's t with 4 degrees of freedom, whose mean absolute value is `scale`."""
    base = 1 + (value / scale) * (value / scale) / 4
    return 0.375 / (scale * base * base * math.sqrt(base))


def compute_range_density(width: float, median: float, shape: int) -> float:
    """Return the log-logistic density of log(`width`), or 1 if the width is unknown."""
    power = min(max(width / median, 1e-6), 1e6) ** shape
    return shape * power / (1 + power) ** 2 if width else 1.0


def compute_jump_odds(move: float, evidence: JumpEvidence) -> float:
    """Return the odds that `move` is a split or a bad tick rather than real.

    A split or a round bad tick is its log ratio plus an ordinary move. A real move is a mixture of a heavy-tailed
    crash, a jump on news with a Pareto size, the reversal of the last jump, and the move of the series' peers.
    """
    size, typical_move = abs(move), evidence.typical_move
    ordinary_move = typical_move * (1 + evidence.recent_ratio) / 2
    if size < _MIN_JUMP_MOVES * ordinary_move:
        return 0.0
    halt_rate = min(max(evidence.elapsed_days - _MAX_HOLIDAY_DAYS, 0.0) / _SELLOFF_DAYS, 1.0) ** 3

    # A split moves the whole bar, news leaves a gap and a wide range, and a crash spans its range. A move during a
    # halt is in no bar's range, and a narrow range is no evidence against a split.
    width, ordinary_width = 0.0 if halt_rate else evidence.range_width, _RANGE_PER_MOVE * ordinary_move
    ordinary_range = compute_range_density(max(width, ordinary_width) if width else 0.0, ordinary_width, 4)
    jump_range = compute_range_density(width, _RANGE_PER_JUMP * size, 2)
    crash_range = compute_range_density(width, _RANGE_PER_CRASH * size, 4)
    any_range = max(ordinary_range, jump_range)

    # Crashes follow falls: before 1987-10-19, the selloff ratio of the S&P 500 was about 2.
    selloff_factor = min(max(evidence.selloff_ratio, 1.0), _MAX_SELLOFF_RATIO) ** 4
    jump_factor = 1 + (evidence.jump_rate / _HIGH_JUMP_RATE) ** 2
    real = compute_student_density(move, typical_move * selloff_factor * jump_factor) * crash_range
    real += (_BASE_JUMP_RATE + evidence.jump_rate + halt_rate) * MIN_JUMP**2 / size**3 * jump_range
    real += evidence.reversal_rate * compute_student_density(move + evidence.last_jump, ordinary_move) * any_range
    if not math.isnan(evidence.peer_move):
        peer_scale = ordinary_move + _PEER_DISPERSION * abs(evidence.peer_move)
        real += compute_student_density(move - evidence.peer_move, peer_scale) * any_range

    split, bad_tick = 0.0, _OTHER_TICK_RATE / size if size > _MIN_BAD_TICK else 0.0
    for ratio, frequency in _SPLIT_RATIOS:
        density = compute_student_density(size - math.log(ratio), ordinary_move)
        split += _SPLIT_RATE * (frequency if move < 0 else 1.0) * density * evidence.has_splits
        bad_tick += _ROUND_TICK_RATE * density * (ratio == 3 / 2 or ratio == 2)
    # A bad tick can become its bar's high or low, and so widen the range.
    tick_range = any_range if evidence.range_margin < _EXTREME_TOLERANCE else ordinary_range
    return (split * ordinary_range + bad_tick * tick_range) / real


def find_nearest_ratio(factor: float) -> float:
    """Return the split ratio, or 1, that is nearest to the finite `factor`: the old price divided by the new."""
    magnitude = max(factor, 1 / factor)
    nearest = (magnitude + 0.5) // 1
    for ratio, _ in _SPLIT_RATIOS:
        if abs(math.log(magnitude / ratio)) < abs(math.log(magnitude / nearest)):
            nearest = ratio
    return nearest if factor >= 1 else 1 / nearest
