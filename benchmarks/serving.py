"""Read throughput against a constant FastAPI route and against uncached routes, and push-to-event latency.

Load comes from `wrk`, on loopback, with 16 connections. The service checks a key and records metrics on every request.
"""

import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import pandas as pd

from benchmarks.serving_peers import ROW_COUNT
from benchmarks.timing import format_duration, format_table, measure_best_time
from regimes.data import Market
from regimes.fitting import fit
from regimes.recipe import Recipe
from tests.fakes import simulate_bars
from tests.service.harness import assert_success, frame_to_rows
from tests.service.subprocesses import ADMIN_KEY, ServerProcess, find_free_port, run_server, wait_until

PUSH_COUNT = 60
HISTORY_LENGTHS = (1_000, 8_000, 80_000)
UNIQUE_URL_LABEL = "`regime`, unique URLs"


# Percent-encodes one query in 65,536 ways, so that no URL is repeated.
UNIQUE_URL_SCRIPT = """
local count = 0
function request()
  count = count + 1
  local bits = count
  local query = string.gsub("allow_stale=false", "[^=]", function(letter)
    local is_escaped = bits % 2 == 1
    bits = math.floor(bits / 2)
    return is_escaped and string.format("%%%02X", letter:byte()) or letter
  end)
  return wrk.format(nil, wrk.path .. "?" .. query)
end
"""


def run_wrk(url: str, seconds: int = 3, script: str = "") -> tuple[float, float]:
    """Return requests per second, and the 99th percentile of latency in seconds."""
    command = ["wrk", "-t1", "-c16", f"-d{seconds}s", "--latency", "-H", f"Authorization: Bearer {ADMIN_KEY}", url]
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as file:
        print(script, file=file, flush=True)
        report = subprocess.run([*command, "-s", file.name], capture_output=True, text=True, check=True).stdout
    assert "Non-2xx" not in report, report
    value, unit = re.search(r"99%\s+([\d.]+)(\w+)", report).groups()
    request_rate = float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])
    return request_rate, float(value) * {"us": 1e-6, "ms": 1e-3, "s": 1}[unit]


def make_bars(row_count: int, seed: int = 0) -> pd.DataFrame:
    """Return weekday bars whose last few months contain no scheduled refit."""
    return simulate_bars(pd.bdate_range(end="2020-09-30", periods=row_count), seed)


def wait_until_idle(service: ServerProcess) -> None:
    """Wait for the sample models' jobs, which continue after `/readyz` succeeds and would compete for the CPU."""
    wait_until(lambda: all(job["finished_at"] for job in assert_success(service.admin.get("/v1/admin/jobs"))))


def add_model(service: ServerProcess, name: str, prices: pd.DataFrame, **spec: object) -> None:
    assert_success(service.admin.put(f"/v1/admin/datasets/{name}", content=prices.to_csv()))
    job = assert_success(service.admin.put(f"/v1/admin/models/{name}", json={"prices": f"dataset:{name}", **spec}))[
        "job"
    ]
    assert_success(
        service.admin.post(f"/v1/admin/models/{name}/promote", json={"version": service.wait_for_job(job)["version"]})
    )


@contextmanager
def run_peer_server(constant_bytes: int) -> Iterator[str]:
    port = find_free_port()
    with subprocess.Popen([sys.executable, "-m", "benchmarks.serving_peers", str(port), str(constant_bytes)]) as peer:
        try:
            wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/constant").is_success)
            yield f"http://127.0.0.1:{port}"
        finally:
            peer.terminate()


@contextmanager
def run_continuous_retraining(service: ServerProcess) -> Iterator[None]:
    """Keep the worker busy: each new seed requires a complete walk-forward history."""
    stop_event = threading.Event()

    def retrain_until_stopped() -> None:
        for seed in range(1, 1000):
            spec = {"prices": "dataset:default", "seed": seed, "refit": "monthly"}
            job = assert_success(service.admin.put("/v1/admin/models/busy", json=spec))["job"]
            while not assert_success(service.admin.get(f"/v1/admin/jobs/{job['id']}"))["finished_at"]:
                time.sleep(0.2)
            if stop_event.is_set():
                return

    thread = threading.Thread(target=retrain_until_stopped)
    thread.start()
    time.sleep(0.5)
    yield
    stop_event.set()
    thread.join()


def benchmark_reads(service: ServerProcess) -> str:
    if not shutil.which("wrk"):
        return "`wrk` is not on PATH, so read throughput was not measured."
    model_url = f"{service.url}/v1/models/default"
    with run_peer_server(len(service.admin.get(f"{model_url}/regime").content)) as peer_url:
        cases = [
            ("`regime`", "regime", "returns constant bytes", "constant"),
            (UNIQUE_URL_LABEL, "regime", "returns constant bytes", "constant"),
            ("`regime?version=1`", "regime?version=1", "returns constant bytes", "constant"),
            ("`regime?as_of=…`", "regime?as_of=2020-03-16", "returns constant bytes", "constant"),
            ("`regime`", "regime", "calls `predict_proba`", "regime"),
            ("`viterbi`", "viterbi", "decodes and serialises", "viterbi"),
            ("`history?view=smoothed`", "history?view=smoothed", "smooths and serialises", "history"),
            ("`history`", "history", "smooths and serialises", "history"),
        ]
        rows = []
        for label, path, description, peer_path in cases:
            response_bytes = len(service.admin.get(f"{model_url}/{path}").content)
            script = UNIQUE_URL_SCRIPT if label == UNIQUE_URL_LABEL else ""
            library_rate, peer_rate = (
                run_wrk(url, script=script)[0] for url in (f"{model_url}/{path}", f"{peer_url}/{peer_path}")
            )
            rows.append(
                [
                    label,
                    f"{response_bytes / 1000:,.0f} kB",
                    f"{library_rate:,.0f}",
                    description,
                    f"{peer_rate:,.0f}",
                    f"{library_rate / peer_rate:.2f}x",
                ]
            )
    idle_p99 = run_wrk(f"{model_url}/regime", 5)[1]
    with run_continuous_retraining(service):
        busy_p99 = run_wrk(f"{model_url}/regime", 5)[1]
    return (
        format_table(
            [f"Read, {ROW_COUNT:,} rows", "Size", "Requests/s", "Baseline route", "Baseline requests/s", "Ratio"], rows
        )
        + f"\n\n`regime` p99: {format_duration(idle_p99)} idle, "
        + f"{format_duration(busy_p99)} during a retrain ({busy_p99 / idle_p99:.1f}x)."
    )


def benchmark_first_reads(service: ServerProcess) -> str:
    """Time reads of a model or a date that has not been requested before."""

    def measure_read(path: str) -> float:
        start_time = time.perf_counter()
        service.admin.get(f"/v1/models/{path}").raise_for_status()
        return time.perf_counter() - start_time

    names, rows = [f"fresh{seed}" for seed in range(5)], []
    for seed, name in enumerate(names):
        add_model(service, name, make_bars(6_000, seed))
    days = pd.date_range("2005-01-01", "2020-01-01", periods=20).date
    for view in ("history", "history?format=csv", "viterbi", "forecast?horizon=21", "forecast?horizon=252"):
        rows.append([f"`{view}`", format_duration(statistics.median(measure_read(f"{name}/{view}") for name in names))])
    as_of_seconds = statistics.median(measure_read(f"{name}/regime?as_of={day}") for name in names for day in days)
    return format_table(
        ["First read, 6,000 rows", "Median"], [*rows, ["`regime?as_of=…`", format_duration(as_of_seconds)]]
    )


def benchmark_pushes(service: ServerProcess) -> str:
    rows = []
    for length in HISTORY_LENGTHS:
        name, prices = f"feed{length}", make_bars(length + PUSH_COUNT)
        add_model(service, name, prices[:length])
        latencies = []
        with service.admin.stream("GET", "/v1/events", params={"model": name}) as stream:
            lines = stream.iter_lines()
            for row in frame_to_rows(prices[length:]):
                start_time = time.perf_counter()
                assert_success(
                    service.admin.post(f"/v1/admin/datasets/{name}/rows", json={"rows": [row], "confirm": False})
                )
                next(line for line in lines if f'"as_of":"{row["date"]}"' in line)
                latencies.append(time.perf_counter() - start_time)
        start_time = time.perf_counter()
        service.wait_for_job(assert_success(service.admin.post(f"/v1/admin/models/{name}/retrain")))
        retrain_seconds, median_latency = time.perf_counter() - start_time, statistics.median(latencies)
        fit_seconds = measure_best_time(lambda prices=prices: fit(Market(prices), Recipe()))
        comparison_cells = (
            f"{format_duration(retrain_seconds)} ({median_latency / retrain_seconds:.0%})",
            f"{format_duration(fit_seconds)} ({median_latency / fit_seconds:.0%})",
        )
        rows.append([f"{length:,}", format_duration(median_latency), *comparison_cells])
    return format_table(
        ["Rows of history", "Push to event, median", "Retrain job (push ÷ job)", "Fit alone (push ÷ fit)"], rows
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as home, run_server(Path(home), open_reads="false") as service:
        wait_until_idle(service)
        add_model(service, "default", make_bars(ROW_COUNT))
        print(benchmark_reads(service), benchmark_first_reads(service), benchmark_pushes(service), sep="\n\n")


if __name__ == "__main__":
    main()
