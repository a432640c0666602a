"""Behaviour with a full disk or a corrupt stored version."""

import re
import resource

import psutil
import pytest
import sqlalchemy as sa

from regime_service.store import tables
from tests.service.cluster import Cluster, kill_process
from tests.service.faults.workload import WRITE_ACTIONS, RecordedWorkload
from tests.service.harness import assert_problem, assert_success
from tests.service.subprocesses import wait_until


@pytest.fixture
def workload(tmp_path):
    with Cluster(tmp_path).skip_sample_models() as cluster:
        cluster.workers = [cluster.start_worker()]
        yield RecordedWorkload(cluster, cluster.start_api().wait_until_ready())


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs Linux")
@pytest.mark.long
def test_full_disk_rejects_writes_serves_reads_and_recovers_without_restart(workload):
    (replica,) = workload.replicas
    processes = [psutil.Process(process.pid) for process in (replica.process, *workload.cluster.workers)]

    def set_file_size_limit(size):
        for process in processes:
            process.rlimit(psutil.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    workload.allowed_errors = {"database_unavailable"}
    with workload.run_concurrently(*WRITE_ACTIONS):
        wait_until(lambda: workload.unexpected_errors or all(workload.acknowledged[write] for write in WRITE_ACTIONS))
        set_file_size_limit(4096)
        wait_until(lambda: workload.unexpected_errors or all(workload.failed[write] > 2 for write in WRITE_ACTIONS))
        assert_problem(replica.admin.post("/v1/admin/models/desk/retrain"), 503, "database_unavailable")
        assert assert_success(replica.admin.get("/v1/models/desk/viterbi"))["rows"]
        metrics = replica.admin.get("/metrics").text
        assert re.search(r"^regimes_write_failures_total [1-9]", metrics, re.M) and "regimes_disk_free_bytes" in metrics
        before = workload.acknowledged.copy()
        set_file_size_limit(resource.RLIM_INFINITY)
        wait_until(
            lambda: (
                workload.unexpected_errors
                or all(workload.acknowledged[write] > before[write] for write in WRITE_ACTIONS)
            )
        )
    workload.assert_consistent()
    assert all(process.is_running() for process in processes)


def test_corrupt_version_blocks_neither_startup_nor_pushes_and_can_be_rolled_back(workload):
    cluster, versions = workload.cluster, tables.versions
    assert_success(workload.replicas[0].admin.post("/v1/admin/models/desk/promote", json={"version": 2}))
    kill_process(workload.replicas[0].process)
    with cluster.database.write() as tx:
        update = versions.update().filter_by(model="desk", number=2)
        tx.db.execute(update.values(body=sa.func.substr(versions.c.body, 1, 500)))
    workload.replicas = [cluster.start_api().wait_until_ready()]
    admin = workload.replicas[0].admin

    response = admin.get("/v1/models/desk/regime")
    assert_problem(response, 503, "corrupt_version")
    assert response.json()["fields"] == {"model": "desk", "version": 2}
    assert assert_success(admin.get("/v1/models/feed/regime"))["version"] == 1
    workload.push_bar()
    assert assert_success(admin.post("/v1/admin/models/desk/rollback"))["version"] == 1
    assert_problem(admin.post("/v1/admin/models/desk/promote", json={"version": 2}), 503, "corrupt_version")
    workload.push_bar()
    assert workload.unexpected_errors == []
    workload.assert_data_consistent()
