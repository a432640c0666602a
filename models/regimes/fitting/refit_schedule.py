"""The bars on which a model is refitted. Whether a bar is scheduled does not depend on later bars."""

import numpy as np

from regimes.arrays import IntArray
from regimes.data.clock import DAILY_CLOCK, BarClock
from regimes.data.spacing import infer_frequency
from regimes.recipe import RefitSchedule

_MONTHS_PER_PERIOD: dict[RefitSchedule, int] = {"yearly": 12, "half_yearly": 6, "quarterly": 3, "monthly": 1}
_MIN_HISTORY_BARS, _DAILY_HISTORY_BARS = 60, 250
_MIN_QUARTERLY_BAR_SECONDS = 1800


def get_first_refit_index(times: IntArray, clock: BarClock = DAILY_CLOCK) -> int:
    """Return the index of the first bar with enough history: a year of daily bars, two of weekly, five of monthly."""
    if clock.is_intraday:
        return round(_DAILY_HISTORY_BARS * clock.sample_scale)
    return int(np.clip(2 * infer_frequency(times[:_MIN_HISTORY_BARS]), _MIN_HISTORY_BARS, _DAILY_HISTORY_BARS))


def get_refit_indices(
    times: IntArray, schedule: RefitSchedule, first_index: int, offset: int = 0, clock: BarClock = DAILY_CLOCK
) -> IntArray:
    """Return the indices in `times` of the scheduled refits. Index 0 is never included.

    A model is fitted at the market's bar `first_index`, at 1.5 and 2 times that index, and at the first bar of each
    later period. The early refits replace a fit on little data before a whole period has passed. `offset` is the
    index of `times[0]` in the market. For intraday bars, `yearly`, the default, is scaled to quarters or months.
    """
    days = clock.to_trading_days(times)
    if clock.is_intraday and schedule == "yearly":
        schedule = "quarterly" if clock.bar_seconds >= _MIN_QUARTERLY_BAR_SECONDS else "monthly"
    if schedule == "weekly":
        periods = (days + 3) // 7
    else:
        periods = days.astype("datetime64[D]").astype("datetime64[M]").view(np.int64) // _MONTHS_PER_PERIOD[schedule]
    indices = np.arange(1, len(times)) + offset
    is_early_refit = (indices == first_index) | (indices == 3 * first_index // 2) | (indices == 2 * first_index)
    return np.flatnonzero(is_early_refit | ((periods[1:] > periods[:-1]) & (indices > first_index))) + 1
