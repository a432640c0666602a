"""One key's forecast latency, when idle and while another key floods a heavy route over 64 connections.

Each forecast has a new seed, so none is served from the cache.
"""

import asyncio
import multiprocessing
import os
import tempfile
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

from benchmarks.timing import format_duration, format_table
from tests.service.harness import assert_success, make_price_frame
from tests.service.subprocesses import run_server, wait_until

CONNECTION_COUNT, MEASURED_SECONDS = 64, 15


def make_loan_file(loan_count=50_000, month_count=36):
    loans, months = np.divmod(np.arange(loan_count * month_count), month_count)
    states = np.random.default_rng(0).choice(list("ABCDEFGH"), len(loans))
    dates = pd.date_range("2020-01-31", periods=month_count, freq="ME").strftime("%Y-%m-%d")[months]
    return pd.DataFrame({"id": loans, "date": dates, "state": states}).to_csv(index=False).encode()


def build_request(route, index, loan_file):
    day = (pd.Timestamp("2005-01-03") + pd.Timedelta(days=index)).date()
    return {
        "chains/estimate": ("POST", "/v1/chains/estimate", loan_file),
        "evaluation": ("GET", f"/v1/models/desk/evaluation?start={day}", None),
        "history": ("GET", f"/v1/models/desk/history?start={day}", None),
        "a year's forecast": ("GET", f"/v1/models/desk/forecast?horizon=252&seed={index}", None),
    }[route]


def flood_route(url, key, route, completed_count):
    os.nice(10)  # A real flood comes from another machine.
    loan_file, indices = make_loan_file() if route == "chains/estimate" else None, count()

    async def send_requests(client):
        while True:
            method, path, content = build_request(route, next(indices), loan_file)
            with suppress(httpx.TransportError):
                (await client.request(method, path, content=content)).raise_for_status()
                completed_count.value += 1

    async def run_connections():
        async with httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=None) as client:
            await asyncio.gather(*(send_requests(client) for _ in range(CONNECTION_COUNT)))

    asyncio.run(run_connections())


def measure_latencies(client, seeds):
    """Return the median and the 99th percentile, in seconds."""
    latencies, deadline = [], time.monotonic() + MEASURED_SECONDS
    while time.monotonic() < deadline:
        start_time = time.perf_counter()
        assert_success(client.get("/v1/models/desk/forecast", params={"horizon": 10, "seed": next(seeds)}))
        latencies.append(time.perf_counter() - start_time)
        time.sleep(0.01)
    return np.quantile(latencies, [0.5, 0.99])


def main():
    spawn, seeds = multiprocessing.get_context("spawn"), count(10**6)
    with tempfile.TemporaryDirectory() as home, run_server(Path(home), "--no-samples") as server:
        admin = server.admin
        assert_success(admin.put("/v1/admin/datasets/desk", content=make_price_frame("2000-01-03").to_csv()))
        job = assert_success(admin.put("/v1/admin/models/desk", json={"prices": "dataset:desk"}))["job"]
        wait_until(lambda: admin.get(f"/v1/admin/jobs/{job['id']}").json()["finished_at"])
        assert_success(admin.get("/v1/models/desk/evaluation"))
        key = assert_success(admin.post("/v1/admin/keys", json={"name": "flood", "role": "read"}))["key"]
        idle_median, idle_p99 = measure_latencies(admin, seeds)
        rows = [["none", "", format_duration(idle_median), format_duration(idle_p99), ""]]
        for route in ("chains/estimate", "evaluation", "history", "a year's forecast"):
            completed_count = spawn.Value("i", 0)
            process = spawn.Process(target=flood_route, args=(server.url, key, route, completed_count), daemon=True)
            process.start()
            wait_until(lambda completed_count=completed_count: completed_count.value)
            median, p99 = measure_latencies(admin, seeds)
            assert process.is_alive()
            process.kill()
            rows.append([route, completed_count.value, *map(format_duration, (median, p99)), f"{p99 / idle_p99:.1f}x"])
    print(format_table(["Flooded route", "Its requests", "Median", "p99", "Over idle"], rows))


if __name__ == "__main__":
    main()
