"""Estimation from a loan panel against the time to read the panel, and chain analytics against QuantEcon.

python -m benchmarks.chains [--rows 10000000]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import quantecon

from benchmarks.timing import format_duration, format_table, measure_best_time
from regime_service.sources.files import ReadOptions
from regime_service.sources.files.observed_states import read_observed_states
from regimes.chains import MarkovChain, estimate

MONTH_COUNT = 50
STATES = ["current", "30 days", "60 days", "90 days", "default"]
LOAN_CHAIN = MarkovChain(
    [[96, 4, 0, 0, 0], [40, 35, 25, 0, 0], [15, 15, 30, 40, 0], [5, 5, 10, 50, 30], [0, 0, 0, 0, 100]], STATES
)


def simulate_loan_panel(row_count: int) -> pa.Table:
    loan_count = row_count // MONTH_COUNT
    months = pa.array(pd.date_range("2020-01-31", periods=MONTH_COUNT, freq="ME").strftime("%Y-%m-%d").tolist())
    ids = pc.binary_join_element_wise("L", pa.array(np.arange(loan_count) + 1_000_000).cast(pa.string()), "")
    return pa.table(
        {
            "id": ids.take(np.repeat(np.arange(loan_count), MONTH_COUNT)),
            "date": months.take(np.tile(np.arange(MONTH_COUNT), loan_count)),
            "state": pa.array(STATES).take(LOAN_CHAIN.simulate(MONTH_COUNT, "current", paths=loan_count).ravel()),
        }
    )


def read_panel(path: Path) -> pd.DataFrame:
    return read_observed_states(path.read_bytes(), ReadOptions()).frame


def measure_panel(panel: pa.Table, order: str, path: Path) -> list[str]:
    pyarrow.csv.write_csv(panel, path, pyarrow.csv.WriteOptions(quoting_style="none"))
    frame = read_panel(path)
    error = np.abs(estimate(frame, states=STATES).chain().matrix - LOAN_CHAIN.matrix).max()
    assert error < 10 / len(panel) ** 0.5, f"Maximum absolute error of the estimate is {error}"
    measure_twice, pandas_frame = partial(measure_best_time, min_seconds=0, min_runs=2), pd.read_csv(path)
    read_seconds, estimate_seconds = measure_twice(lambda: read_panel(path)), measure_twice(lambda: estimate(frame))
    pandas_read_seconds = measure_twice(lambda: pd.read_csv(path))
    pandas_estimate_seconds = measure_twice(lambda: estimate(pandas_frame))
    return [
        f"{len(panel):,}",
        order,
        format_duration(read_seconds),
        f"{format_duration(estimate_seconds)} ({estimate_seconds / read_seconds:.2f}x)",
        format_duration(estimate_seconds / len(panel)),
        format_duration(pandas_read_seconds),
        f"{format_duration(pandas_estimate_seconds)} ({pandas_estimate_seconds / pandas_read_seconds:.2f}x)",
        f"{(read_seconds + estimate_seconds) / pandas_read_seconds:.2f}x",
    ]


def benchmark_panels(max_rows: int) -> str:
    panel, results = simulate_loan_panel(max_rows), []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "loans.csv"
        for row_count in (max_rows // 100, max_rows // 10, max_rows):
            results.append(measure_panel(panel.slice(0, row_count), "by loan", path))
        for row_count in (max_rows // 10, max_rows):
            shuffled = panel.take(np.random.default_rng(0).permutation(row_count))
            results.append(measure_panel(shuffled, "shuffled", path))
    header = ["Rows", "Order", "Read", "Estimate (÷ read)", "Estimate per row", "pandas.read_csv"]
    return format_table(
        [*header, "Estimate from pandas' string columns (÷ read)", "(Read + estimate) ÷ pandas.read_csv"], results
    )


def compare_times(run_regimes, run_quantecon) -> list[str]:
    library_seconds, peer_seconds = measure_best_time(run_regimes), measure_best_time(run_quantecon)
    return [
        format_duration(library_seconds),
        f"{format_duration(peer_seconds)} ({peer_seconds / library_seconds:.1f}x)",
    ]


def measure_analytics(state_count: int) -> list[str]:
    rng = np.random.default_rng(state_count)
    weights = rng.random((state_count, state_count)) * (rng.random((state_count, state_count)) < 0.5) + np.roll(
        np.eye(state_count), 1, axis=1
    )
    matrix = weights / weights.sum(axis=1, keepdims=True)

    def run_regimes() -> tuple[np.ndarray, int]:
        chain = MarkovChain(matrix)
        return chain.stationary_distributions, chain.period

    def run_quantecon() -> tuple[np.ndarray, int]:
        chain = quantecon.MarkovChain(matrix)
        return chain.stationary_distributions, chain.period

    assert run_regimes()[1] == run_quantecon()[1]
    return [
        str(state_count),
        f"{np.abs(run_regimes()[0] - run_quantecon()[0]).max():.0e}",
        *compare_times(run_regimes, run_quantecon),
        *compare_times(
            lambda: MarkovChain(matrix).simulate(1_000_000, "0"),
            lambda: quantecon.MarkovChain(matrix).simulate(1_000_000, 0, random_state=0),
        ),
        format_duration(measure_best_time(lambda: MarkovChain(matrix).first_passage_times)),
    ]


def benchmark_analytics() -> str:
    header = ["States", "Maximum difference", "Stationary, classes, period", "QuantEcon"]
    return format_table(
        [*header, "1,000,000 simulated steps", "QuantEcon", "First passage times"], map(measure_analytics, (5, 50, 500))
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="rows in the largest panel")
    print(benchmark_panels(parser.parse_args().rows), benchmark_analytics(), sep="\n\n")
