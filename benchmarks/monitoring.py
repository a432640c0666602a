"""The monitoring alert's false alarms and delays, its cost, and the size of the model confidence set."""

import statistics
import tempfile
import time
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy import stats

import regimes
from benchmarks.accuracy import get_data_directory
from benchmarks.timing import format_duration, format_table, run_sections
from benchmarks.writes import LAST_STORED_DATE, add_universe, get_end_of_day
from regime_service.predictions import updates
from regimes.evaluation.confidence_set import compute_confidence_set_p_values
from regimes.evaluation.sequential import SequentialState, update_sequential_tests
from tests.regimes.markets import load_real_prices
from tests.service.harness import ServiceHarness, assert_success

BARS_PER_YEAR, SIMULATED_YEARS, RUN_COUNT = 252, 60_000, 1000
REAL_MARKETS = ("SPX", "FTSE", "CSI300", "BIST100", "HYG", "GE", "gold_futures", "GBPUSD_yahoo", "AUDCAD")


def find_alert_bars(pits):
    """Return the number of bars after which each alert was raised."""
    states = accumulate(pits.tolist(), update_sequential_tests, initial=SequentialState())
    return [count for count, (old, new) in enumerate(pairwise(states), 1) if new.alert and not old.alert]


def measure_false_alerts():
    """Alerts of a correct model that is checked after every daily bar."""
    random = np.random.default_rng(0)
    count = sum(len(find_alert_bars(random.random(100 * BARS_PER_YEAR))) for _ in range(SIMULATED_YEARS // 100))
    return f"{count} in {SIMULATED_YEARS:,} years, or {1000 * count / SIMULATED_YEARS:.2f} a year for 1,000 models."


def measure_delays():
    """Bars until the alert when volatility changes and the forecast does not, over 1,000 runs."""
    random, rows = np.random.default_rng(0), []
    for name, distribution in {"normal": stats.norm(), "Student t, 5": stats.t(5)}.items():
        for factor, bar_count in ((3, 100), (2, 300), (1.5, 1500), (0.5, 600)):
            runs = distribution.cdf(factor * distribution.rvs((RUN_COUNT, bar_count), random_state=random))
            delays = [next(iter(find_alert_bars(pits)), np.inf) for pits in runs]
            rows.append([name, factor, *np.quantile(delays, [0.5, 0.95], method="higher")])
    return format_table(["Returns", "Volatility ÷ forecast", "Median", "95th percentile"], rows)


def measure_real_alerts():
    """Alerts on the walk-forward forecasts of real markets, from 2000."""
    markets, rows = [load_real_prices(get_data_directory(), name)["1990":] for name in REAL_MARKETS], []
    for kind in ("volatility_hmm", "gaussian_hmm", "gaussian_mixture"):
        histories = [regimes.compute_history(prices, kind=kind, refit="yearly") for prices in markets]
        pits = [history["pit"]["2000":].dropna().to_numpy() for history in histories]
        rows.append([kind, round(sum(map(len, pits)) / BARS_PER_YEAR), sum(map(len, map(find_alert_bars, pits)))])
    return format_table(["Model type", "Years", "Alerts"], rows)


def measure_confidence_set_size():
    """How often the model confidence set excludes any of five equally good forecasters, over 1,000 runs."""
    random, rows = np.random.default_rng(1), []
    for bar_count in (100, 250, 2500):
        runs = (compute_confidence_set_p_values(random.standard_t(5, (5, bar_count))) for _ in range(RUN_COUNT))
        rows.append([bar_count, f"{np.mean([(p_values < 0.05).any() for p_values in runs]):.1%}"])
    return format_table(["Forecasts", "Runs with an exclusion"], rows)


def measure_cost(model_count=2000, day_count=16):
    """A day's bars for 2,000 models, on alternate days with and without monitoring. Medians of CPU time."""
    with tempfile.TemporaryDirectory() as home, ServiceHarness(Path(home)) as service:
        prices = add_universe(service.database, "wide", model_count, distinct_count=50)
        seconds = {True: [], False: []}
        for index, day in enumerate(prices[LAST_STORED_DATE:].index[1 : day_count + 1]):
            service.database.clock, is_monitored = partial(get_end_of_day, day), index % 2 == 0
            compute_update = updates.compute_monitor_update if is_monitored else lambda *_: None
            with patch.object(updates, "compute_monitor_update", compute_update):
                start_time = time.process_time()
                assert not assert_success(service.push_rows("wide", prices.loc[[day]]))["behind"]
                seconds[is_monitored].append(time.process_time() - start_time)
        assert service.get_json("wide0/monitoring")["forecast_count"] == len(seconds[True])
    monitored, unmonitored = (statistics.median(seconds[is_monitored][1:]) for is_monitored in (True, False))
    return f"{format_duration(monitored)} against {format_duration(unmonitored)}: {monitored / unmonitored - 1:+.1%}."


if __name__ == "__main__":
    run_sections(
        __doc__,
        {
            "false-alerts": measure_false_alerts,
            "delays": measure_delays,
            "markets": measure_real_alerts,
            "confidence-set": measure_confidence_set_size,
            "cost": measure_cost,
        },
    )
