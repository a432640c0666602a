"""Intraday bars in the service, in one process on SQLite. `INTRADAY_SCALE=0.02` shrinks every size."""

import json
import os
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import format_duration, format_table, run_sections
from benchmarks.writes import LAST_STORED_DATE, add_universe, get_end_of_day
from regime_service.predictions.market_loader import load_market
from regime_service.registry import lifecycle, promotion
from regime_service.registry.candidates import CandidateVersion, prepare_candidate
from regime_service.spec import ModelSpec
from regime_service.store import jobs, versions
from regimes import fit
from tests.service.harness import ServiceHarness, assert_success

SCALE = float(os.environ.get("INTRADAY_SCALE", "1"))
MODEL_COUNT, MIN_BAR_COUNT, PUSH_COUNT = round(500 * SCALE), 6000, 20
LAST_STORED_END = pd.Timestamp("2024-06-12 12:00", tz="UTC")
MINUTE = pd.Timedelta(minutes=1)


def make_closes(stored_count, pushed_count=0, seed=0):
    """Return one-minute closes of a market that never closes, of which `stored_count` end by `LAST_STORED_END`."""
    random, count = np.random.default_rng(seed), stored_count + pushed_count
    volatilities = np.where(np.cumsum(random.random(count) < 0.002) % 2, 0.0008, 0.0003)
    index = pd.date_range(LAST_STORED_END - stored_count * MINUTE, periods=count, freq=MINUTE, name="date")
    return pd.Series(100 * np.exp(np.cumsum(volatilities * random.standard_normal(count))), index, name="close")


@contextmanager
def open_service() -> Iterator[ServiceHarness]:
    with tempfile.TemporaryDirectory() as home, ServiceHarness(Path(home)) as service:
        service.now = LAST_STORED_END.to_pydatetime()
        yield service


def upload_rows(service, content):
    assert_success(service.admin.put("/v1/admin/datasets/rows", content=content, params={"bar": "1min"}))


def add_minute_models(service, closes):
    """Store the columns of `closes`, which are equal, with a default model of each. The models share one fit."""
    upload_rows(service, closes[closes.index < LAST_STORED_END].to_parquet())
    specs = [
        ModelSpec(prices="dataset:rows", column=name, bar="1min", timezone="UTC", auto_retrain=False) for name in closes
    ]
    with service.database.write() as tx:
        market = load_market(tx.db, specs[0])
        candidate = CandidateVersion(specs[0], fit(market, specs[0].to_base_recipe()), market, {"rows@rows": 1}, {})
        for spec in specs:
            job = lifecycle.declare_model(tx, spec.column, spec).job
            if not candidate.precomputed_track:
                candidate = prepare_candidate(tx.db, spec.column, candidate, [])
            versions.save_replay(tx, spec.column, spec.lineage, [], candidate.fit.trained_through)
            assert not promotion.register_candidate(tx, job, replace(candidate, spec=spec)).held
            jobs.update_active_job(tx, job.id, state="succeeded", finished_at=tx.now)
    service.model_cache.sync()


def measure_pushes(service, closes):
    """Push each later row of `closes` as it ends. Return the median seconds until every model has published."""
    seconds = []
    for start, row in closes[closes.index >= LAST_STORED_END].iterrows():
        service.now, body = (start + MINUTE).to_pydatetime(), json.dumps({"date": start.isoformat(), **row})
        start_time = time.perf_counter()
        result = assert_success(service.admin.post("/v1/admin/datasets/rows/rows", content=body))
        seconds.append(time.perf_counter() - start_time)
        answer = service.get_json(f"{closes.columns[-1]}/regime")
        assert not result["behind"] and pd.Timestamp(answer["as_of"]) == service.now
    return statistics.median(seconds)


def get_store_bytes(service):
    with service.database.read() as db:
        pages, free_pages, size = (
            db.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free_pages) * size


def measure_universe():
    """One bar for each of 500 default models, from the request until all answers are committed and served."""
    closes = make_closes(3 * MIN_BAR_COUNT, PUSH_COUNT)
    closes = pd.DataFrame({f"m{index}": closes for index in range(MODEL_COUNT)})
    with open_service() as service:
        add_minute_models(service, closes)
        initial_bytes, minute_seconds = get_store_bytes(service), measure_pushes(service, closes)
        growth = (get_store_bytes(service) - initial_bytes) / PUSH_COUNT / MODEL_COUNT
    with open_service() as service:
        prices, seconds = add_universe(service.database, "wide", MODEL_COUNT), []
        for day in prices[LAST_STORED_DATE:].index[1 : PUSH_COUNT + 1]:
            service.database.clock, start_time = partial(get_end_of_day, day), time.perf_counter()
            assert not assert_success(service.push_rows("wide", prices.loc[[day]]))["behind"]
            seconds.append(time.perf_counter() - start_time)
    rows = [["1min", format_duration(minute_seconds)], ["daily", format_duration(statistics.median(seconds))]]
    table = format_table(["Bar", f"Median for {MODEL_COUNT} models"], rows)
    return f"{table}\n\nThe store grows by {growth:,.0f} bytes for each published one-minute bar of a model."


def measure_history_length():
    """The median push of one bar to one model, by the length of the stored history."""
    rows = []
    for count in (10_000, 100_000, 1_000_000):
        closes = make_closes(count := max(round(count * SCALE), MIN_BAR_COUNT), 10 * PUSH_COUNT).to_frame()
        with open_service() as service:
            add_minute_models(service, closes)
            rows.append([f"{count:,}", format_duration(measure_pushes(service, closes))])
    return format_table(["Stored bars", "Push"], rows)


def measure_large_uploads():
    """A CSV upload, and the first fit with its walk-forward replay. Memory is the peak that a second run allocates."""
    rows = []
    for count in (250_000, 500_000, 1_000_000):
        content, results = make_closes(count := max(round(count * SCALE), MIN_BAR_COUNT)).to_csv().encode(), []
        for is_traced in (False, True):
            with open_service() as service:
                results.append(measure_step(partial(upload_rows, service, content), is_traced))
                stored_bytes = get_store_bytes(service)
                results.append(measure_step(partial(replay_model, service), is_traced))
        rows.append([f"{count:,}", *results, f"{stored_bytes / count:.0f}"])
    return format_table(["Bars", "Upload", "Replay", "Upload memory", "Replay memory", "Stored bytes a bar"], rows)


def replay_model(service):
    assert service.declare_model("rows", bar="1min")["state"] == "succeeded"


def measure_step(step, is_traced):
    """Return the duration of `step` or, if `is_traced`, the peak memory of Python and NumPy."""
    if is_traced:
        tracemalloc.start()
    start_time = time.perf_counter()
    step()
    seconds, peak_bytes = time.perf_counter() - start_time, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak_bytes / 2**20:,.0f} MB" if is_traced else format_duration(seconds)


if __name__ == "__main__":
    run_sections(
        __doc__, {"universe": measure_universe, "history": measure_history_length, "uploads": measure_large_uploads}
    )
