"""Latency of a universe's views, a what-if and a backtest, over HTTP against one API process on SQLite.

    python -m benchmarks.books [--models 2000]

Each request is unique, so that no cached response is timed.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.timing import format_duration, format_table
from benchmarks.writes import add_universe, serve_with_fixed_clock
from tests.service.cluster import Cluster

FIRST_DATE = "2004-01-02"
WEIGHTS = [1, 0.6, 0.2]


def measure_median_seconds(send_request):
    times = []
    for request_number in range(1, 8):
        start_time = time.perf_counter()
        send_request(request_number).raise_for_status()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=2000)
    model_count = parser.parse_args().models
    with tempfile.TemporaryDirectory() as home, Cluster(Path(home)).skip_sample_models() as cluster:
        add_universe(cluster.database, "wide", model_count, FIRST_DATE)
        client = cluster.start_api(serve_with_fixed_clock).wait_until_ready().admin

        def get_universe(path, **params):
            return client.get(f"/v1/universes/wide{path}", params=params)

        def post_to_model(path, **body):
            return client.post(f"/v1/models/wide0/{path}", json=body)

        last_close = post_to_model("what-if").json()["close"]
        requests = {
            f"The screen of {model_count:,} models": lambda number: get_universe("", limit=model_count + number),
            "Universe breadth over 20 years, with the latest changes": lambda number: get_universe(
                "/history", changes=50 + number
            ),
            "Universe heat map of 260 dates": lambda number: get_universe("/signals", columns=260 + number),
            "What-if for one close": lambda number: post_to_model("what-if", returns=[number / 100]),
            "What-if with a new high and low, which recomputes signal thresholds": lambda number: post_to_model(
                "what-if", returns=[0], high=last_close * (1 + number / 1000), low=last_close * 0.99
            ),
            "A backtest of 20 years, with confidence intervals": lambda number: post_to_model(
                "backtest", weights=WEIGHTS, cost=number / 1e4
            ),
        }
        print(
            format_table(
                ["Request", "Median time"],
                [
                    [name, format_duration(measure_median_seconds(send_request))]
                    for name, send_request in requests.items()
                ],
            )
        )


if __name__ == "__main__":
    main()
