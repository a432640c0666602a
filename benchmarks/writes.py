"""Write latency for a universe of default models, over HTTP against an API process and a worker on SQLite.

    python -m benchmarks.writes [--models 500]

Each model is fitted to separately generated prices, which takes minutes for 2,000 models.
"""

import argparse
import json
import os
import selectors
import socket
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.capacity import get_database_bytes
from benchmarks.timing import format_duration, format_table
from regime_service import processes
from regime_service.ingestion import revisions, upload
from regime_service.predictions.market_loader import load_market
from regime_service.registry import lifecycle, promotion
from regime_service.registry.candidates import CandidateVersion, prepare_candidate
from regime_service.sources.table import SourceTable
from regime_service.spec import ModelSpec
from regime_service.store import jobs, versions
from regime_service.store.database import Database
from regimes import fit, refits
from tests.service.cluster import Cluster, serve_api
from tests.service.harness import assert_success, frame_to_rows, make_price_frame

FIRST_DATE, LAST_STORED_DATE, END_DATE = "2021-01-04", "2024-01-03", "2024-12-31"
MAX_STREAMS = 500
YEAR_SECONDS = 86400 * 366


def run_with_fixed_clock(target, settings):
    """Run `target` with the clock fixed at END_DATE, so that no answer is stale under a one-year grace period."""
    processes.open_database = lambda _: Database(settings.url, lambda: get_end_of_day(END_DATE))
    target(settings)


def run_low_priority_worker(settings):
    """Run a worker at the priority that `regimes serve` gives its child workers."""
    os.nice(10)
    processes.run_worker(settings)


serve_with_fixed_clock = partial(run_with_fixed_clock, serve_api)


def get_end_of_day(day):
    return (pd.Timestamp(day, tz="UTC") + pd.Timedelta(hours=23)).to_pydatetime()


def fit_with_walk_forward(market, recipe):
    return fit(market, recipe), refits(market, recipe)


def add_universe(database, dataset, model_count, first_date=FIRST_DATE, distinct_count=5):
    """Store fitted models with closes up to LAST_STORED_DATE, and return their closes up to END_DATE.

    Models beyond the first `distinct_count` reuse those models' prices and fits.
    """
    names = [f"{dataset}{index}" for index in range(model_count)]
    closes = [make_price_frame(first_date, END_DATE, seed)["close"] for seed in range(min(distinct_count, model_count))]
    prices = pd.DataFrame({name: closes[index % distinct_count] for index, name in enumerate(names)})
    specs = [
        ModelSpec(prices=f"dataset:{dataset}", column=name, auto_retrain=False, grace=YEAR_SECONDS) for name in names
    ]
    database.clock = partial(get_end_of_day, LAST_STORED_DATE)
    revisions.write_dataset(
        database, "benchmark", dataset, partial(upload.plan_upload, table=SourceTable(prices[:LAST_STORED_DATE]))
    )
    with database.write() as tx:
        markets = [load_market(tx.db, spec) for spec in specs[:distinct_count]]
        parallel = Parallel(n_jobs=-1 if len(markets) > 50 else 1)
        fitted = parallel(delayed(fit_with_walk_forward)(market, specs[0].to_base_recipe()) for market in markets)
        candidates = []
        for index, (name, spec) in enumerate(zip(names, specs, strict=True)):
            job = lifecycle.declare_model(tx, name, spec).job
            (model_fit, walk_forward_fits) = fitted[index % distinct_count]
            if index < distinct_count:
                candidate = CandidateVersion(spec, model_fit, markets[index], {dataset: 1}, {"prices": "XNYS"})
                candidates.append(prepare_candidate(tx.db, name, candidate, walk_forward_fits))
            versions.save_replay(tx, name, spec.lineage, walk_forward_fits, pd.Timestamp(LAST_STORED_DATE).date())
            assert not promotion.register_candidate(
                tx, job, replace(candidates[index % distinct_count], spec=spec)
            ).held
            jobs.update_active_job(tx, job.id, state="succeeded", finished_at=tx.now)
    return prices


def measure_push(admin, dataset, rows, **flags):
    """Push `rows`, and return the latency in seconds and the response body."""
    body = json.dumps({"rows": frame_to_rows(rows), **flags})
    start_time = time.perf_counter()
    response = admin.post(f"/v1/admin/datasets/{dataset}/rows", content=body)
    return time.perf_counter() - start_time, assert_success(response)


def measure_publication(admin, rows):
    seconds, response = measure_push(admin, "wide", rows)
    assert response["added"] == 1 and not response["behind"] and not response["held_back"], response
    return seconds


def measure_stream_delivery(admin, rows, streams):
    """Return the seconds until every answer is published and every stream has received its model's answer."""
    start_time, selector = time.perf_counter(), selectors.DefaultSelector()
    measure_publication(admin, rows)
    for stream in streams:
        selector.register(stream, selectors.EVENT_READ, bytearray())
    while selector.get_map():
        for key, _ in selector.select():
            key.data.extend(key.fileobj.recv(1 << 16))
            if f'"as_of":"{rows.index[0].date()}"'.encode() in key.data:
                selector.unregister(key.fileobj)
    return time.perf_counter() - start_time


def open_streams(stack, replica, names):
    streams = [stack.enter_context(socket.create_connection(("127.0.0.1", replica.port))) for _ in names]
    for stream, name in zip(streams, names, strict=True):
        stream.sendall(f"GET /v1/events?model={name} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        stream.recv(1 << 16)
    return streams


def measure_pushes_during_correction(admin, correction, bars):
    """Return the latencies of pushes to another dataset while `correction` is in progress."""
    correction_thread = threading.Thread(target=partial(measure_push, admin, "wide", correction, correction=True))
    correction_thread.start()
    latencies = []
    while correction_thread.is_alive() and len(latencies) < len(bars):
        latencies.append(measure_push(admin, "other", bars.iloc[[len(latencies)]])[0])
        time.sleep(0.08)
    correction_thread.join()
    return latencies


def measure_yearly_growth(home):
    """Return the database growth in bytes per year, for one model and dataset with a daily close, high and low."""
    bars = make_price_frame(FIRST_DATE, END_DATE)
    with Cluster(home).skip_sample_models() as cluster:
        admin = cluster.start_api(serve_with_fixed_clock).wait_until_ready().admin
        assert_success(admin.put("/v1/admin/datasets/desk", content=bars[:LAST_STORED_DATE].to_csv()))
        spec = {"prices": "dataset:desk", "auto_retrain": False, "grace": YEAR_SECONDS}
        assert_success(admin.put("/v1/admin/models/desk", json=spec))
        worker = cluster.start_worker()
        cluster.wait_for_jobs()
        worker.kill()
        initial_bytes, days = get_database_bytes(cluster.database), bars[LAST_STORED_DATE:].index[1:]
        for day in days:
            measure_push(admin, "desk", bars.loc[[day]])
        return (get_database_bytes(cluster.database) - initial_bytes) * 252 / len(days)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=500)
    model_count = parser.parse_args().models
    with tempfile.TemporaryDirectory() as home, Cluster(Path(home)).skip_sample_models() as cluster:
        prices = add_universe(cluster.database, "wide", model_count, distinct_count=model_count)
        other_prices = add_universe(cluster.database, "other", 1)
        cluster.start_process(partial(run_with_fixed_clock, run_low_priority_worker))
        replica = cluster.start_api(serve_with_fixed_clock).wait_until_ready()
        days = iter(prices[LAST_STORED_DATE:].index[1:])
        admin = replica.admin
        measure_publication(admin, prices.loc[[next(days)]])
        publication_seconds = statistics.median(measure_publication(admin, prices.loc[[next(days)]]) for _ in range(3))
        with ExitStack() as stack:
            streams = open_streams(stack, replica, prices.columns[:MAX_STREAMS])
            delivery_seconds = statistics.median(
                measure_stream_delivery(admin, prices.loc[[next(days)]], streams) for _ in range(3)
            )
        bars = other_prices[LAST_STORED_DATE:][1:]
        idle_latency = statistics.median(measure_push(admin, "other", bars.iloc[[row]])[0] for row in range(20))
        latencies = measure_pushes_during_correction(admin, prices[:LAST_STORED_DATE][-3:-2] * 1.01, bars[20:])
    with tempfile.TemporaryDirectory() as home:
        growth_bytes = measure_yearly_growth(Path(home))
    rows = [
        ["A pushed bar, until its answer is published", format_duration(idle_latency)],
        [
            f"The same during a correction that affects {model_count:,} models: median, slowest of {len(latencies)}",
            f"{format_duration(statistics.median(latencies))}, {format_duration(max(latencies))}",
        ],
        [
            f"A day's bars for {model_count:,} models, until all are published",
            f"{format_duration(publication_seconds / model_count)} per model",
        ],
        [
            f"The same, until received by {len(streams)} open streams of one model each",
            f"{delivery_seconds / publication_seconds:.2f}x as long",
        ],
        ["Database growth per model and year of daily pushes", f"{growth_bytes / 1e6:.2f} MB"],
    ]
    print(format_table(["Operation", "Cost"], rows))


if __name__ == "__main__":
    main()
