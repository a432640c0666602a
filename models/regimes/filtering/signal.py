"""The signal: the regime with hysteresis, which rises immediately and falls only once the risk has clearly receded.

A level is a regime's rank by risk. Each level above 0 has an alarm, whose risk is the probability of that level or a
higher one. The alarm is set when its risk reaches the entry threshold. It is cleared after an exit delay of consecutive
quiet bars, with risk below the exit threshold, or by one bar below the immediate exit threshold. The signal is the
highest level that is set.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from regimes.arrays import IntArray, Matrix, Vector
from regimes.filtering.nominal_signal import compute_nominal_signal_levels
from regimes.fitting import Fit
from regimes.fitting.signal_thresholds import SignalThresholds
from regimes.results import Checkpoint


def compute_signal_levels(
    filtered: Matrix,
    frozen: NDArray[np.bool_],
    thresholds: SignalThresholds,
    initial_level: int = 0,
    quiet_bars: Sequence[int] | None = None,
) -> tuple[IntArray, list[int]]:
    """Return the signal level on each bar, and each alarm's final count of consecutive `quiet_bars`.

    `filtered` is (T, K), with columns in order of risk. A `frozen` bar does not count as quiet, but does not end a
    quiet run unless its risk reaches the entry threshold. Without observations, risk drifts above a low exit threshold,
    so a series with forward-filled weekends would otherwise never clear an alarm.
    """
    bar_count, level_count = filtered.shape
    risk = np.cumsum(filtered.T[:0:-1], axis=0)[::-1]  # (K - 1, T)
    bar_indices = np.arange(bar_count)
    exit_threshold, exit_delay, immediate_threshold = np.array(thresholds[1:])[:, :, None]

    initial_quiet = np.array(quiet_bars or [0] * (level_count - 1))[:, None]
    active_counts, ends_run = np.cumsum(~frozen), risk >= np.where(frozen, thresholds.entry, exit_threshold)
    quiet_runs: IntArray = active_counts - np.maximum.accumulate(
        np.where(ends_run, active_counts, -initial_quiet), axis=1
    )
    # Before the first bar, an alarm that is on was last set at index -1, and every alarm was last cleared at -2.
    initially_set = np.where(np.arange(1, level_count) <= initial_level, -1, -2)[:, None]
    last_set = np.maximum.accumulate(np.where(risk >= thresholds.entry, bar_indices, initially_set), axis=1)
    is_cleared = (quiet_runs >= exit_delay) | ((risk < immediate_threshold) & ~frozen)
    last_cleared = np.maximum.accumulate(np.where(is_cleared, bar_indices, -2), axis=1)
    return (last_set > last_cleared).sum(axis=0), quiet_runs[:, -1].tolist()


def compute_signal_states(
    fit: Fit, filtered: Matrix, frozen: NDArray[np.bool_], initial_state: int, quiet_bars: Sequence[int] | None = None
) -> tuple[IntArray, list[int]]:
    """Like `compute_signal_levels`, with columns and states in the order of `fit.states`."""
    order = fit.risk_order
    rule = fit.get_signal_thresholds(), order.index(initial_state), quiet_bars
    if fit.recipe.criterion.is_ordinal:
        levels, quiet_bars = compute_signal_levels(filtered[:, order], frozen, *rule)
    else:
        levels, quiet_bars = compute_nominal_signal_levels(filtered[:, order], *rule)
    return np.take(order, levels), quiet_bars


def count_quiet_bars_left(fit: Fit, checkpoint: Checkpoint) -> int | None:
    """Return the most quiet bars needed to clear the highest alarm, or None unless the signal is above the regime."""
    if (level := fit.risk_order.index(checkpoint.signal.state)) <= fit.risk_order.index(checkpoint.regime.state):
        return None
    return fit.get_signal_thresholds().exit_delay_bars[level - 1] - checkpoint.quiet_bars[level - 1]


def compute_threshold_margins(
    filtered: Vector, thresholds: SignalThresholds, previous_level: int, quiet_bars: Sequence[int]
) -> Vector:
    """Return logit(risk) - logit(threshold) for each alarm, where the threshold is the one that this bar can cross.

    `previous_level` and `quiet_bars` are the state before the bar.
    """
    risk, complement = np.cumsum(filtered[:0:-1])[::-1], np.cumsum(filtered[:-1])
    exit_threshold, exit_delay, immediate_threshold = np.array(thresholds[1:])
    is_delayed = (np.add(quiet_bars, 1) < exit_delay) & (immediate_threshold > 0)
    is_set = np.arange(1, len(filtered)) <= previous_level
    active = np.where(is_set, np.where(is_delayed, immediate_threshold, exit_threshold), thresholds.entry)
    margins: Vector = np.log(risk * (1 - active) + 1e-300) - np.log(complement * active + 1e-300)
    return margins


def is_signal_independent_of_start(fit: Fit, filtered: Matrix, frozen: NDArray[np.bool_]) -> bool:
    """Return whether the signal after the bars of `filtered` is the same for every initial signal."""
    states = (0, len(fit.states) - 1) if fit.recipe.criterion.is_ordinal else range(len(fit.states))
    return len({compute_signal_states(fit, filtered, frozen, state)[0][-1] for state in states}) == 1
