"""The time-of-day profile: a causal estimate of each intraday bar's volatility relative to that of an average bar.

Every model reads returns and ranges that are divided by the profile, and its forecasts are multiplied by it.

A bar's relative variance is a product of cells, one from each of several tables, from coarse to fine. A cell is a
moving average of the variance that the coarser tables leave unexplained, shrunk towards 1, so a table with few
observations per cell has an effect only where the evidence is strong. The first bar after a break has separate cells.
"""

import math
from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regimes.arrays import IntArray, Matrix, Vector
from regimes.constants import SECONDS_PER_DAY
from regimes.data.clock import BarClock
from regimes.data.sessions import Break, Timeline, describe_bars, project_times
from regimes.data.times import to_time_number
from regimes.kernels.compilation import kernel
from regimes.results.filter_state import PriceFeatureState, ProfileState

_HOUR, _WEEK = 3600, 7 * SECONDS_PER_DAY
_CELL_DTYPE = np.dtype("<f4")  # in the kernel too, so that resuming from a checkpoint changes no result


class _Table(NamedTuple):
    """A division of a period of local time into cells."""

    cell_seconds: int
    period_seconds: int
    half_life: float  # in periods
    prior_weight: float  # in bars


# Chosen by walk-forward scores on EUR/USD (docs/evaluation.md). A change of the cells invalidates checkpoints.
_TABLES = (
    _Table(1800, SECONDS_PER_DAY, 120.0, 4.0),
    _Table(SECONDS_PER_DAY, _WEEK, 50.0, 50.0),
    _Table(_HOUR, _WEEK, 100.0, 50.0),
    _Table(300, SECONDS_PER_DAY, 250.0, 50.0),
    _Table(60, SECONDS_PER_DAY, 250.0, 60.0),
)
# The cells of the first bar after a break: whether it is a night or a weekend, then the `Break` and the hour.
_OPENING_HALF_LIFE, _OPENING_PRIOR_WEIGHTS = 60.0, (0.5, 10.0)
_OPENING_CELL_COUNT = 2 + 24 * len(Break)
_PRIOR_BREAK_VARIANCES = np.array([0.0, 0.003, 0.1, 0.1])  # by `Break`, as a share of the variance of 24 hours
_MAX_VARIANCE_RATIO = 16.0  # to the expected variance, so that one jump does not determine a cell
# Of the level, the mean ratio and the normalizer, in units of the bars in 24 hours, and of at least 12 bars.
_AVERAGE_HALF_LIVES, _MIN_HALF_LIFE_UNIT = np.array([2.0, 30.0, 10.0]), 12
_NORMALIZER_DECAY_PER_NIGHT = 0.95  # so that its memory is a few weeks, however short the sessions are
_MIN_LEVEL_WEIGHT = 6.0  # bars, before which the level is too uncertain to update a cell


class ProfileFactors(NamedTuple):
    """The profile on T bars. The factors are ratios of volatilities, with a mean square of about 1."""

    current: Vector  # of each bar, as estimated at the previous close
    following: Vector  # of the next bar, as expected at each close
    state: ProfileState


def compute_profile(
    times: IntArray, timeline: Timeline, returns: Vector, spans: IntArray, state: ProfileState | None
) -> ProfileFactors:
    """Fit the profile to the (T,) `returns` of the intraday bars at `times`, continuing from `state`.

    A return is NaN if it is unusable, and otherwise divided by the square root of the `spans` bars that it covers.
    """
    assert timeline.breaks is not None and timeline.next_times is not None and timeline.next_breaks is not None
    ends, breaks = np.append(times, timeline.next_times), np.append(timeline.breaks, timeline.next_breaks)
    variances, next_state = _run_profile(timeline.clock, ends, breaks, _square_returns(returns, spans), state)
    current, following = variances.reshape(2, -1)
    # The other bars that a move spans count as average bars.
    return ProfileFactors(np.sqrt((current + (spans - 1)) / spans), np.sqrt(following), next_state)


def project_profiles(prices: PriceFeatureState, profiles: Sequence[ProfileState], count: int) -> Matrix:
    """Return the (len(profiles), count) factors of the intraday bars that are expected after the close of `prices`."""
    clock, last_time = BarClock(profiles[0].bar_seconds, profiles[0].zone), to_time_number(prices.day)
    times = project_times(clock, prices.sessions, last_time, count)
    breaks = describe_bars(clock, times, last_time)[1]
    return np.sqrt([_run_profile(clock, times, breaks, np.empty(0), profile)[0] for profile in profiles])


def replay_profile(
    times: IntArray, timeline: Timeline, returns: Vector, spans: IntArray, origins: IntArray, horizon: int
) -> Matrix:
    """Return the (len(origins), horizon) factors of the bars after each of the increasing bar indices `origins`.

    Each row is estimated from the returns through its origin. The other arguments are as in `compute_profile`.
    """
    assert timeline.breaks is not None
    squares, rows, state = _square_returns(returns, spans), [], None
    for first, stop in pairwise([0, *(origins + 1).tolist()]):
        bars = np.r_[first:stop, first:stop, stop : stop + horizon]
        variances, state = _run_profile(timeline.clock, times[bars], timeline.breaks[bars], squares[first:stop], state)
        rows.append(variances[-horizon:])
    return np.sqrt(rows)


def _square_returns(returns: Vector, spans: IntArray) -> Vector:
    # Models treat frequent zero returns as bars without trading, so the profile is that of the other bars.
    return np.where((spans == 1) & (returns != 0), returns**2, np.nan)


def _run_profile(
    clock: BarClock, ends: IntArray, breaks: IntArray, squares: Vector, state: ProfileState | None
) -> tuple[Vector, ProfileState]:
    """Return the relative variances of the bars that end at `ends`, and the new state. See `_fill_variances`."""
    layout, cell_settings = _build_layout(clock.bar_seconds)
    cells = (
        np.frombuffer(b64decode(state.cells), _CELL_DTYPE).reshape(-1, 2).copy()
        if state
        else np.zeros((len(cell_settings), 2), _CELL_DTYPE)
    )
    averages = np.array(state.averages if state else ((0.0, 0.0), (1.0, 1.0), (1.0, 1.0)))
    variances = 1 + _PRIOR_BREAK_VARIANCES[breaks] * clock.slot_count
    starts = clock.to_local(ends - clock.bar_seconds)
    decays = 0.5 ** (1 / (_AVERAGE_HALF_LIVES * max(clock.slot_count, _MIN_HALF_LIFE_UNIT)))
    _fill_variances(
        starts, breaks, squares, layout, cell_settings, decays, _MAX_VARIANCE_RATIO, cells, averages, variances
    )
    encoded_cells = b64encode(cells.data).decode()
    return variances, ProfileState(clock.bar_seconds, clock.zone, encoded_cells, tuple(map(tuple, averages.tolist())))


@cache
def _build_layout(bar_seconds: int) -> tuple[IntArray, Matrix]:
    """Return each table's (cell seconds, period seconds, first cell), and each cell's (decay, prior weight)."""
    opening_decay = 0.5 ** (1 / _OPENING_HALF_LIFE)
    settings = [(opening_decay, _OPENING_PRIOR_WEIGHTS[cell >= 2]) for cell in range(_OPENING_CELL_COUNT)]
    layout: dict[tuple[int, int], int] = {}
    for table in _TABLES:
        cell_seconds = max(table.cell_seconds, bar_seconds)
        if (cell_seconds, table.period_seconds) not in layout:
            layout[cell_seconds, table.period_seconds] = len(settings)
            bars_per_cell = cell_seconds / bar_seconds
            # The bars of one cell and period are correlated, so they count as fewer observations.
            setting = 0.5 ** (1 / (table.half_life * bars_per_cell)), table.prior_weight * math.sqrt(bars_per_cell)
            settings += [setting] * (table.period_seconds // cell_seconds)
    return np.array([(*key, first_cell) for key, first_cell in layout.items()], np.int64), np.array(settings)


@kernel
def _fill_variances(
    starts: IntArray,
    breaks: IntArray,
    squares: Vector,
    layout: IntArray,
    cell_settings: Matrix,
    decays: Vector,
    max_ratio: float,
    cells: NDArray[np.float32],
    averages: Matrix,
    variances: Vector,
) -> None:
    """Multiply the prior `variances` of N bars by their cells, and update `cells` (C, 2) and `averages` (3, 2).

    The first T bars have `squares`. Bar T + t is evaluated after the update by bar t, and any further bars after the
    last update. With a cell's value v = (sum + prior weight) / (weight + prior weight):

        product = prior variance × Π_k v_k,    variance = product / normalizer
        ratio = min(square / (level × variance), max_ratio)
        sum_k ← decay_k × sum_k + ratio / mean ratio × Π_{j ≥ k} v_j,    weight_k ← decay_k × weight_k + 1

    `averages` are the EWMAs of square / variance (the level), of the ratio, and of the product (the normalizer). The
    division by the mean ratio, which is not exactly 1, keeps the cells from drifting together.
    """
    bar_count, indices, values = len(squares), np.empty(len(layout) + 2, np.int64), np.empty(len(layout) + 2)
    for step in range(len(variances)):
        t = step // 2 + step % 2 * bar_count if step < 2 * bar_count else step
        table_count = 2 if breaks[t] else len(layout)
        if breaks[t]:
            indices[0], indices[1] = breaks[t] > 1, 2 + 24 * breaks[t] + starts[t] % SECONDS_PER_DAY // _HOUR
        else:
            for k in range(table_count):
                indices[k] = layout[k, 2] + starts[t] % layout[k, 1] // layout[k, 0]
        product = variances[t]
        for k in range(table_count):
            prior_weight = cell_settings[indices[k], 1]
            values[k] = (cells[indices[k], 0] + prior_weight) / (cells[indices[k], 1] + prior_weight)
            product *= values[k]
        variances[t] = product / averages[2, 0]
        if t >= bar_count or math.isnan(squares[t]):
            continue
        level = averages[0, 0] or squares[t] / variances[t]
        ratio = min(squares[t] / (level * variances[t]), max_ratio)
        target = ratio / averages[1, 0]
        if averages[0, 1] > _MIN_LEVEL_WEIGHT:
            for k in range(table_count - 1, -1, -1):
                target *= values[k]
                cell, decay = indices[k], cell_settings[indices[k], 0]
                cells[cell, 0], cells[cell, 1] = decay * cells[cell, 0] + target, decay * cells[cell, 1] + 1
        if breaks[t] > 1:
            averages[2, 1] *= _NORMALIZER_DECAY_PER_NIGHT
        for row, value in enumerate((ratio * level, ratio, product)):
            averages[row, 1] = decays[row] * averages[row, 1] + 1
            averages[row, 0] += (value - averages[row, 0]) / averages[row, 1]
