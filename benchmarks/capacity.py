"""Service capacity, worker scaling and a soak test. Linux only.

    python -m benchmarks.capacity [first] [--models 500] [--years 20]
    python -m benchmarks.capacity models [--models 500] [--years 20]
    python -m benchmarks.capacity workers [--models 60] [--years 20]
    python -m benchmarks.capacity soak [--models 20] [--years 20] [--minutes 10]

Prices are generated, and models have the default spec.
"""

import argparse
import os
import random
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil

from benchmarks.timing import format_duration, format_table
from regime_service.ingestion import revisions
from regime_service.ingestion import upload as uploading
from regime_service.registry import lifecycle
from regime_service.schemas import UniverseRequest
from regime_service.sources.table import SourceTable
from regime_service.store import jobs
from regime_service.store.database import Database
from tests.postgres import run_postgres
from tests.service.harness import assert_success, frame_to_rows, make_price_frame
from tests.service.subprocesses import run_cli_process, run_server

MB = 1e6


def make_close_frame(model_count, years):
    columns = {
        f"m{seed}": make_price_frame(f"{2025 - years}-01-02", "2024-12-31", seed)["close"]
        for seed in range(model_count)
    }
    return pd.DataFrame(columns)


def list_process_tree(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def get_peak_memory(pid):
    """Return the sum of each process's peak resident bytes: an upper bound, since shared pages count repeatedly."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in list_process_tree(pid))
    return sum(1024 * int(status.partition("VmHWM:")[2].split()[0]) for status in statuses)


def wait_for_jobs(database):
    """Wait until every job has succeeded, and return the elapsed seconds."""
    start_time = time.monotonic()
    while True:
        with database.read() as db:
            states = {state for _, state in jobs.count_jobs_by_kind_and_state(db)}
            assert "failed" not in states, jobs.list_jobs(db, 1, state="failed")
        if states == {"succeeded"}:
            return time.monotonic() - start_time
        time.sleep(0.1)


def benchmark_first_answers(home, model_count=500, years=20):
    """Time until new models publish their first regime estimate, in one `regimes serve` on SQLite."""
    with run_server(home) as server, closing(Database(f"sqlite:///{home}/regimes.db")) as database:
        admin = server.admin

        def measure_first_answer(seed):
            name, content = f"desk{seed}", make_price_frame("2000-01-03", "2024-12-31", seed)[-6000:].to_csv()
            wait_for_jobs(database)
            start_time = time.monotonic()
            assert_success(admin.put(f"/v1/admin/datasets/{name}", content=content))
            assert_success(admin.put(f"/v1/admin/models/{name}", json={"prices": f"dataset:{name}"}))
            while (response := admin.get(f"/v1/models/{name}/regime")).json().get("code") == "not_ready":
                time.sleep(0.005)
            assert_success(response)
            answer_time = time.monotonic()
            assert assert_success(admin.get(f"/v1/models/{name}/history"))["rows"]
            return answer_time - start_time, time.monotonic() - answer_time

        answer_seconds, history_seconds = zip(*map(measure_first_answer, range(7)), strict=True)
        prices = make_close_frame(model_count, years)
        assert_success(admin.put("/v1/admin/datasets/wide", content=prices.to_csv()))
        wait_for_jobs(database)
        start_time = time.monotonic()
        assert_success(admin.post("/v1/admin/universe", json={"dataset": "wide"}))
        while "fitting" in (
            statuses := Counter(model["status"] for model in assert_success(admin.get("/v1/models"))["models"])
        ):
            time.sleep(0.5)
        universe_seconds = time.monotonic() - start_time
        walk_forward_seconds = universe_seconds + wait_for_jobs(database)
        peak_bytes = get_peak_memory(server.process.pid)
    rows = [
        (
            "From the upload of 6,000 bars to the first answer: median, slowest of 7",
            format_median_and_max(answer_seconds),
        ),
        ("`history`, requested immediately afterwards", format_median_and_max(history_seconds)),
        (f"First fits of {model_count} models of {years} years, until all answer", format_duration(universe_seconds)),
        ("First fits, until every walk-forward history is stored", format_duration(walk_forward_seconds)),
    ]
    unpublished_count = statuses["held"] + statuses["failed"]
    summary = f"{unpublished_count} are pending approval or failed. Memory peaked at {format_megabytes(peak_bytes)}."
    return f"{format_table(['Operation', 'Time'], rows)}\n\n{summary}"


def format_median_and_max(seconds):
    return f"{format_duration(np.median(seconds))}, {format_duration(max(seconds))}"


def benchmark_models(home, model_count=500, years=20):
    """One `regimes serve` on SQLite: the API and its child workers."""
    prices, rows = make_close_frame(model_count, years), []
    with run_server(home) as server, closing(Database(f"sqlite:///{home}/regimes.db")) as database:
        admin = server.admin
        wait_for_jobs(database)

        def measure_step(name, operation):
            start_time = time.monotonic()
            operation()
            seconds = time.monotonic() - start_time
            rows.append(
                (
                    name,
                    format_duration(seconds),
                    format_duration(seconds / model_count),
                    format_megabytes(get_peak_memory(server.process.pid)),
                )
            )

        def fit_all():
            assert_success(admin.post("/v1/admin/universe", json={"dataset": "wide"}))
            wait_for_jobs(database)

        def make_view_reader(view):
            # A first version that is pending approval is served only by version number.
            return lambda: [
                assert_success(admin.get(f"/v1/models/{name}/{view}", params={"version": 1})) for name in prices
            ]

        def make_row_pusher(row_index):
            return lambda: assert_success(
                admin.post("/v1/admin/datasets/wide/rows", json=frame_to_rows(prices.iloc[[row_index]]))
            )

        measure_step(
            "Upload one wide file",
            lambda: assert_success(admin.put("/v1/admin/datasets/wide", content=prices[:-2].to_csv())),
        )
        measure_step("Fit each, with its walk-forward history", fit_all)
        for view in ("regime", "history", "viterbi"):
            measure_step(f"Read each `{view}`", make_view_reader(view))
        make_row_pusher(-2)()
        measure_step("Push one day for all", make_row_pusher(-1))
        bytes_after_fit = get_database_bytes(database)
        measure_step("Retrain each", fit_all)
        bytes_after_retrain = get_database_bytes(database)
        live_count = sum(
            bool(model["answer"])
            for model in assert_success(admin.get("/v1/models"))["models"]
            if model["name"] in prices
        )
    start_time = time.monotonic()
    with run_server(home, "--no-worker") as server:
        seconds = time.monotonic() - start_time
        rows.append(
            (
                "Restart the API alone",
                format_duration(seconds),
                "",
                format_megabytes(get_peak_memory(server.process.pid)),
            )
        )
    header = [f"{model_count} models of {years} years", "Total", "Per model", "Peak memory so far"]
    return (
        f"{format_table(header, rows)}\n\n{live_count} of {model_count} went live. "
        f"The database took {bytes_after_fit / model_count / 1e3:.0f} kB per model, "
        f"and {(bytes_after_retrain - bytes_after_fit) / model_count / 1e3:.1f} kB more for a retrain."
    )


def get_database_bytes(database):
    with database.read() as db:
        return db.exec_driver_sql("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").scalar()


def format_megabytes(byte_count):
    return f"{byte_count / MB:,.0f} MB"


def benchmark_workers(home, model_count=60, years=20):
    """Each worker is pinned to one core. PostgreSQL runs on the same machine, on any core."""
    prices, cores, rates = make_close_frame(model_count, years), sorted(os.sched_getaffinity(0)), {}
    with run_postgres(durable=True) as cluster:
        for worker_count in (1, 2):
            url = cluster.create_database()
            with ExitStack() as stack:
                database = stack.enter_context(closing(Database(url)))
                database.migrate()
                for core in cores[:worker_count]:
                    os.sched_setaffinity(0, {core})
                    stack.enter_context(run_cli_process(home / str(worker_count), "worker", database_url=url))
                os.sched_setaffinity(0, cores)
                with database.write() as tx:
                    revisions.store_changes(
                        tx,
                        revisions.plan_changes(
                            tx.db, "wide", tx.now, partial(uploading.plan_upload, table=SourceTable(prices))
                        ),
                    )
                while (home / str(worker_count) / "output.log").read_text().count("is ready") < worker_count:
                    time.sleep(0.1)
                _fit_universe(database, UniverseRequest(dataset="wide", symbols=list(prices)[:6], prefix="warm-up-"))
                rates[worker_count] = [
                    60 * model_count / _fit_universe(database, UniverseRequest(dataset="wide")) for _ in range(2)
                ]
    names = ("First fit, with its walk-forward history", "Retrain")
    rows = [
        (name, f"{single_rate:,.0f}", f"{dual_rate:,.0f}", f"{dual_rate / single_rate:.2f}x")
        for name, single_rate, dual_rate in zip(names, rates[1], rates[2], strict=True)
    ]
    return format_table([f"Models of {years} years per minute", "One worker", "Two workers", "Speed-up"], rows)


def _fit_universe(database, universe):
    with database.write() as tx:
        lifecycle.declare_universe(tx, universe)
    return wait_for_jobs(database)


def benchmark_soak(home, model_count=20, years=20, minutes=10):
    """Readers of every view, a stream, pushes, uploads, retrains and promotions, all concurrent."""
    bars = {f"m{seed}": make_price_frame(f"{2023 - years}-01-02", "2024-12-31", seed) for seed in range(model_count)}
    sent_counts = {name: len(frame[:"2022"]) for name, frame in bars.items()}
    rng, call_counts, failure_counts, stop_event = random.Random(0), Counter(), Counter(), threading.Event()
    with run_server(home) as server:
        admin = server.admin
        for name, frame in bars.items():
            assert_success(admin.put(f"/v1/admin/datasets/{name}", content=frame[: sent_counts[name]].to_csv()))
            server.wait_for_job(
                assert_success(admin.put(f"/v1/admin/models/{name}", json={"prices": f"dataset:{name}"}))["job"]
            )
            assert_success(admin.post(f"/v1/admin/models/{name}/promote", json={"version": 1}))

        def read_regime(name):
            return admin.get(f"/v1/models/{name}/regime", params={"allow_stale": True})

        def read_view(name):
            start = f"start={rng.randint(2023 - years, 2022)}-{rng.randint(1, 12):02}-01"
            paths = [f"{rows}{start}" for rows in ("history?", "history?view=smoothed&", "viterbi?")]
            paths += ["states", "transitions", "versions", "evaluation", "forecast?horizon=21&allow_stale=true"]
            return admin.get(rng.choice(["/v1/models", "/metrics", *(f"/v1/models/{name}/{path}" for path in paths)]))

        def read_stream(_):
            with admin.stream("GET", "/v1/events") as response:
                next(line for line in response.iter_lines() if line.startswith("event:") or stop_event.is_set())
            return response

        def push_bar(name):
            sent_counts[name] = min(sent_counts[name] + 1, len(bars[name]))
            rows = frame_to_rows(bars[name].iloc[[sent_counts[name] - 1]])
            return admin.post(f"/v1/admin/datasets/{name}/rows", json={"rows": rows, "confirm": True})

        def upload_dataset(name):
            return admin.put(f"/v1/admin/datasets/copy-{name}", content=bars[name][: sent_counts[name]].to_csv())

        def retrain_model(name):
            return admin.post(f"/v1/admin/models/{name}/retrain")

        def promote_version(name):
            return admin.post(f"/v1/admin/models/{name}/promote", json={"version": 1})

        def repeat_request(send_request, interval):
            while not stop_event.wait(interval):
                call_counts[send_request.__name__] += 1
                with suppress(httpx.TransportError):
                    if send_request(rng.choice(list(bars))).is_success:
                        continue
                failure_counts[send_request.__name__] += 1

        intervals = {
            read_regime: 0.001,
            read_view: 0.01,
            read_stream: 0.1,
            push_bar: 0.2,
            upload_dataset: 2,
            retrain_model: 1,
            promote_version: 2,
        }
        threads = [threading.Thread(target=repeat_request, args=item) for item in intervals.items()]
        for thread in threads:
            thread.start()
        memory_samples = []
        for _ in range(100):
            time.sleep(0.6 * minutes)
            api_rss, *worker_rss = (process.memory_info().rss for process in list_process_tree(server.process.pid))
            memory_samples.append((api_rss, sum(worker_rss)))
        stop_event.set()
        for thread in threads:
            thread.join()
        failed_job_count = len(assert_success(admin.get("/v1/admin/jobs", params={"state": "failed"})))
    period_medians = np.median(np.reshape(memory_samples, (5, 20, 2)), axis=1).T
    request_table = format_table(
        ["Request", "Sent", "Failed"],
        [(name, f"{call_count:,}", failure_counts[name]) for name, call_count in call_counts.items()],
    )
    memory_table = format_table(
        ["Median memory, to minute", *(f"{minutes * period / 5:g}" for period in range(1, 6))],
        [(name, *map(format_megabytes, row)) for name, row in zip(("API", "Worker"), period_medians, strict=True)],
    )
    return f"{request_table}\n\n{memory_table}\n\n{failed_job_count} jobs failed."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    sections = {
        "first": benchmark_first_answers,
        "models": benchmark_models,
        "workers": benchmark_workers,
        "soak": benchmark_soak,
    }
    parser.add_argument("section", nargs="?", choices=sections, default="first")
    parser.add_argument("--models", dest="model_count", type=int)
    parser.add_argument("--years", type=int)
    parser.add_argument("--minutes", type=float, help="duration of the soak test")
    options = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    section = sections[options.pop("section")]
    with tempfile.TemporaryDirectory() as home:
        print(f"{section.__doc__}\n\n{section(Path(home), **options)}")


if __name__ == "__main__":
    main()
