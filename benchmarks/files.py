"""The file reader's time and memory by file size, against pandas with the layout specified in advance.

Run: python -m benchmarks.files [--rows 1000000]
"""

import argparse
import io
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.timing import measure_best_time
from regime_service.sources.files import MAX_BYTES, read_table
from regimes.errors import RegimesError

measure_cpu_time = partial(measure_best_time, min_runs=2, clock=time.process_time)

TICKER_COUNT = 200
PANDAS_READERS = {
    "minute bars": lambda file: pd.read_csv(file, parse_dates=["Date"]),
    "long, 200 tickers": lambda file: pd.read_csv(file, parse_dates=["Date"]).pivot(
        index="Date", columns="Ticker", values="Close"
    ),
    "long, German": lambda file: pd.read_csv(
        file, sep=";", decimal=",", parse_dates=["Date"], date_format="%d.%m.%Y"
    ).pivot(index="Date", columns="Ticker", values="Close"),
    "long, Parquet": lambda file: pd.read_parquet(file).pivot(index="Date", columns="Ticker", values="Close"),
    "daily bars": lambda file: pd.read_csv(file, parse_dates=["Date"]),
}


def generate_file(layout, row_count):
    close = 100 * np.exp(np.random.default_rng(0).normal(0, 1e-3, row_count).cumsum())
    bars = {"Open": close, "High": close * 1.01, "Low": close * 0.99, "Close": close, "Volume": np.arange(row_count)}
    columns = {name: pa.array(values.round(4)) for name, values in bars.items()}
    start = np.datetime64("1990-01-01")
    if layout.startswith("long"):
        dates = pa.array(start + np.arange(row_count) // TICKER_COUNT)
        columns["Ticker"] = pa.array([f"T{number}" for number in range(TICKER_COUNT)]).take(
            np.arange(row_count) % TICKER_COUNT
        )
    else:
        dates = pa.array(
            (start + np.arange(row_count).astype("m8[m]")).astype("M8[s]")
            if layout == "minute bars"
            else start + np.arange(row_count)
        )
    if layout == "long, German":
        dates = pc.strftime(dates, "%d.%m.%Y")
        columns = {name: pc.replace_substring(cells.cast(pa.string()), ".", ",") for name, cells in columns.items()}
    arrow_table, buffer = pa.table({"Date": dates, **columns}), io.BytesIO()
    if layout == "long, Parquet":
        arrow_table.to_pandas(date_as_object=False).to_parquet(buffer)
    else:
        delimiter = ";" if layout == "long, German" else ","
        pyarrow.csv.write_csv(
            arrow_table,
            buffer,
            pyarrow.csv.WriteOptions(delimiter=delimiter, quoting_style="needed" if delimiter == "," else "none"),
        )
    return buffer.getvalue()


def measure_added_memory(path):
    """Return the peak increase in resident bytes while reading `path`. Call it in a new process."""
    read_table(b"Date,Close\n2024-01-15,1.5\n")
    process, stop_event = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample_memory():
        while not stop_event.wait(0.002):
            samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    read_table(path.read_bytes())
    stop_event.set()
    sampler.join()
    return max(samples) - samples[0]


def print_measurements(layout, row_count, path):
    content = generate_file(layout, row_count)
    path.write_bytes(content)
    library_seconds = measure_cpu_time(lambda: read_table(content))
    pandas_seconds = measure_cpu_time(lambda: PANDAS_READERS[layout](io.BytesIO(content)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        memory = pool.submit(measure_added_memory, path).result()
    cost = f"{library_seconds * 1e3:,.0f} | {library_seconds / row_count * 1e6:.2f} | {memory / 1e6:.0f}"
    print(f"| {layout} | {row_count:,} | {len(content) / 1e6:.1f} | {cost} | {pandas_seconds * 1e3:,.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    max_rows = parser.parse_args().rows
    print("| Layout | Rows | File, MB | CPU, ms | µs per row | Added memory, MB | pandas, CPU ms |\n|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory() as directory:
        for layout in PANDAS_READERS:
            for row_count in [8_000] if layout == "daily bars" else [max_rows // 4, max_rows]:
                print_measurements(layout, row_count, Path(directory) / "file")
    oversized, start_time = bytes(MAX_BYTES + 1), time.perf_counter()
    try:
        read_table(oversized)
    except RegimesError as error:
        print(
            f"\nOne byte over the size limit: `{error.code}` after {(time.perf_counter() - start_time) * 1e3:.2f} ms."
        )


if __name__ == "__main__":
    main()
