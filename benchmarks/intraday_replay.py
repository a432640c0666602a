"""The cost of long intraday histories, for docs/intraday.md: python -m benchmarks.intraday_replay [SECTION ...]

REGIMES_BENCHMARK_BARS sets the largest size, by default 1,000,000 bars.
"""

import os
import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd

import regimes
from benchmarks.timing import format_table, run_sections
from tests.regimes.exchanges import make_rows

MAX_BAR_COUNT = int(os.environ.get("REGIMES_BENCHMARK_BARS", "1000000"))


def replay_history(rows, kind):
    """Build the market, fit its last window, and compute its walk-forward history. Return the number of refits."""
    market = regimes.Market(rows, bar="1min")
    regimes.fit(market, kind=kind)
    refits = regimes.refits(market, regimes.Recipe(kind=kind))
    assert np.isfinite(regimes.walk_forward(refits, market).next_volatility).all()
    return len(refits)


def measure_replay(kind):
    rows = make_rows(pd.date_range("2020-01-01", periods=MAX_BAR_COUNT, freq="min", tz="UTC"), open_factor=2)
    replay_history(rows[:5000], kind)  # loads the kernels
    table = []
    for bar_count in (MAX_BAR_COUNT // 4, MAX_BAR_COUNT // 2, MAX_BAR_COUNT):
        started = time.process_time()
        refit_count = replay_history(rows[:bar_count], kind)
        seconds = time.process_time() - started
        tracemalloc.start()  # in a second run, since tracing is slow
        replay_history(rows[:bar_count], kind)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        per_bar = f"{1e6 * seconds / bar_count:.0f}", f"{peak_bytes / bar_count:.0f}"
        table.append([f"{bar_count:,}", refit_count, f"{seconds:.1f}", f"{peak_bytes / 1e6:.0f}", *per_bar])
    return format_table(["Bars", "Refits", "CPU, s", "Peak allocation, MB", "µs a bar", "Bytes a bar"], table)


def create_section(kind):
    section = partial(measure_replay, kind)
    section.__doc__ = f"A fit and a walk-forward history of generated one-minute bars, by `{kind}`."
    return section


if __name__ == "__main__":
    run_sections(__doc__, {kind: create_section(kind) for kind in ("volatility_hmm", "student_hmm")})
