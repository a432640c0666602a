"""The hidden levels, which are log(volatility / baseline volatility), and their grouping into regimes.

Stored parameters are defined relative to these constants, so changing one requires a migration.
"""

from functools import cache

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.inference.factorial import (
    CHAIN_SIZE,
    FAST_INDEX_OF_STATE,
    LEVEL_OF_SLOT,
    SLOT_OF_STATE,
    SLOW_INDEX_OF_STATE,
)

LEVEL_STEP = 0.2  # the spacing of levels, and one step of the fast factor. A slow step is twice this.
_BASELINE_INDEX = 3  # each factor's state that is nearest to the baseline volatility
_BASELINE_LEVEL = 0.085  # the level of that state, chosen to put the regime boundaries at round multiples

STATE_OFFSETS = np.arange(CHAIN_SIZE, dtype=np.float64) - _BASELINE_INDEX  # a factor's states, in its own steps
# From 0.2 to 12 times the baseline.
SLOT_LEVELS: Vector = _BASELINE_LEVEL + LEVEL_STEP * (LEVEL_OF_SLOT - 3.0 * _BASELINE_INDEX)
STATE_LEVELS: Vector = SLOT_LEVELS[SLOT_OF_STATE]

# The initial distribution, and the distribution after a jump: a wide discretized normal about the baseline.
RESTART_DISTRIBUTION = np.exp(
    -0.5 * (STATE_OFFSETS[FAST_INDEX_OF_STATE] / 2) ** 2 - 0.5 * (STATE_OFFSETS[SLOW_INDEX_OF_STATE] / 1.5) ** 2
)
RESTART_DISTRIBUTION /= RESTART_DISTRIBUTION.sum()

# The lowest level of each regime above `calm`, in steps. The boundaries are at 1.2, 1.5, 1.8... times the baseline.
_REGIME_START_STEPS = {2: [3], 3: [1, 3]}


@cache
def build_membership(regime_count: int) -> Matrix:
    """Return the (H, K) indicator matrix of hidden states in regimes."""
    bounds = _BASELINE_LEVEL + LEVEL_STEP * (
        np.array(_REGIME_START_STEPS.get(regime_count, range(1, regime_count))) - 0.5
    )
    # Column-major order makes sums over hidden states fast.
    return np.take(np.eye(regime_count), np.searchsorted(bounds, STATE_LEVELS), axis=1).T
