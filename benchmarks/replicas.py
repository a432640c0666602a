"""Propagation delay of a promotion and of a key revocation to another replica. The documented limit is one second.

python -m benchmarks.replicas
"""

import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.timing import format_duration, format_table
from tests.postgres import run_postgres
from tests.service.cluster import Cluster
from tests.service.harness import FAST_SPEC, assert_success, make_price_frame
from tests.service.subprocesses import wait_until

ROUND_COUNT = 20


def measure_seconds_until(condition):
    start_time = time.perf_counter()
    while not condition():
        time.sleep(0.002)
    return time.perf_counter() - start_time


def measure_promotion(writer, reader, version):
    assert_success(writer.post("/v1/admin/models/desk/promote", json={"version": version}))
    return measure_seconds_until(lambda: assert_success(reader.get("/v1/models/desk/regime"))["version"] == version)


def measure_revocation(writer, reader):
    key = assert_success(writer.post("/v1/admin/keys", json={"name": "temporary"}))

    def is_accepted():
        return reader.get("/v1/key", headers={"Authorization": f"Bearer {key['key']}"}).is_success

    wait_until(is_accepted)
    assert_success(writer.delete(f"/v1/admin/keys/{key['id']}"))
    return measure_seconds_until(lambda: not is_accepted())


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        run_postgres() as server,
        Cluster(Path(home), server.create_database()).skip_sample_models() as cluster,
    ):
        cluster.start_worker()
        writer, reader = (cluster.start_api().wait_until_ready().admin for _ in range(2))
        assert_success(writer.put("/v1/admin/datasets/desk", content=make_price_frame().to_csv()))
        for seed in range(2):
            assert_success(
                writer.put("/v1/admin/models/desk", json={"prices": "dataset:desk", "seed": seed, **FAST_SPEC})
            )
            cluster.wait_for_jobs()
        wait_until(lambda: reader.get("/v1/models/desk/regime").is_success)
        delays = {
            "Promotion": [measure_promotion(writer, reader, 1 + round_index % 2) for round_index in range(ROUND_COUNT)],
            "Revocation": [measure_revocation(writer, reader) for _ in range(ROUND_COUNT)],
        }
    rows = [(name, format_duration(median(samples)), format_duration(max(samples))) for name, samples in delays.items()]
    print(format_table(["Propagation delay", "Median", f"Maximum of {ROUND_COUNT}"], rows))


if __name__ == "__main__":
    main()
