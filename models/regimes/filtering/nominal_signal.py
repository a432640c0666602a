"""The signal of regimes that are not points on one scale, so that a move between two does not pass through a third."""

from collections.abc import Sequence

import numpy as np

from regimes.arrays import IntArray, Matrix
from regimes.fitting.signal_thresholds import SignalThresholds


def compute_nominal_signal_levels(
    filtered: Matrix, thresholds: SignalThresholds, initial_level: int, quiet_bars: Sequence[int] | None
) -> tuple[IntArray, list[int]]:
    """Like `compute_signal_levels`, but the signal moves only to a regime whose own probability reaches the entry.

    It moves to a riskier regime at once. It moves to another once its own probability has been below the exit
    threshold for the exit delay, or is below the immediate exit threshold.
    """
    entry, delay = thresholds.entry, thresholds.exit_delay_bars[-1]
    exit_threshold, immediate_threshold = thresholds.exit[-1], thresholds.immediate_exit[-1]
    level, quiet_count, levels = initial_level, quiet_bars[0] if quiet_bars else 0, []
    for probabilities, candidate in zip(filtered.tolist(), filtered.argmax(axis=1).tolist(), strict=True):
        quiet_count = min(quiet_count + 1, delay) if probabilities[level] < exit_threshold else 0
        can_leave = candidate > level or quiet_count == delay or probabilities[level] < immediate_threshold
        if can_leave and probabilities[candidate] >= entry:
            level, quiet_count = candidate, 0
        levels.append(level)
    return np.array(levels), [min(quiet_count, delay - 1)] * (filtered.shape[1] - 1)
