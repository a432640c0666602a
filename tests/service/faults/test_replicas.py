"""Two API replicas and two workers that start concurrently on one empty PostgreSQL database."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import httpx
import pandas as pd
import pytest

from regime_service.registry import bootstrap
from regime_service.sources.table import SourceTable
from tests.service.cluster import Cluster, kill_process, serve_api
from tests.service.faults.workload import BARS, WRITE_ACTIONS, RecordedWorkload
from tests.service.harness import ServiceHarness, assert_problem, assert_success, frame_to_rows
from tests.service.subprocesses import ADMIN_KEY, wait_until


def serve_api_with_short_sample(settings):
    bootstrap.load_sample_bars = lambda: SourceTable(BARS[:400])
    bootstrap.SAMPLE_SPECS = {"sample": bootstrap.SAMPLE_SPECS["sample"]}
    serve_api(settings)


@pytest.fixture(scope="module")
def workload(tmp_path_factory, postgres):
    with Cluster(tmp_path_factory.mktemp("replicas"), postgres.create_database()) as cluster:
        replicas, cluster.workers = (
            [cluster.start_api(serve_api_with_short_sample) for _ in range(2)],
            [cluster.start_worker(), cluster.start_worker()],
        )
        yield RecordedWorkload(cluster, *(replica.wait_until_ready() for replica in replicas))


def wait_for_successes(workload, *actions, success_count=3):
    before = workload.acknowledged.copy()
    wait_until(
        lambda: (
            workload.unexpected_errors
            or all(workload.acknowledged[name] >= before[name] + success_count for name in actions)
        )
    )


def test_concurrent_startup_migrates_and_seeds_once_and_writes_no_local_files(workload):
    cluster = workload.cluster
    assert [job.version for job in cluster.list_jobs(model="sample", kind="retrain")] == [1]
    assert all(worker.is_alive() for worker in cluster.workers)
    assert [line for line in cluster.read_log_records() if line["level"] == "error"] == []
    assert list(cluster.settings.home.iterdir()) == [cluster.log]


def test_promotion_propagates_to_the_other_replica(workload):
    writer, other = (replica.admin for replica in workload.replicas)

    def get_served_version(replica):
        return assert_success(replica.get("/v1/models/desk/regime", params={"allow_stale": True}))["version"]

    target_version = 2 if get_served_version(other) == 1 else 1
    assert_success(writer.post("/v1/admin/models/desk/promote", json={"version": target_version}))
    assert get_served_version(writer) == target_version
    wait_until(lambda: get_served_version(other) == target_version)


def test_key_revocation_propagates_to_the_other_replica(workload):
    writer, other = (replica.admin for replica in workload.replicas)
    key = assert_success(writer.post("/v1/admin/keys", json={"name": "brief"}))

    def get_auth_status(replica):
        return replica.get("/v1/key", headers={"Authorization": f"Bearer {key['key']}"}).status_code

    wait_until(lambda: get_auth_status(other) == 200)
    assert_success(writer.delete(f"/v1/admin/keys/{key['id']}"))
    assert get_auth_status(writer) == 401
    wait_until(lambda: get_auth_status(other) == 401)


@pytest.mark.long
def test_concurrent_writes_stay_consistent_when_a_worker_is_killed_and_not_restarted(workload):
    with workload.run_concurrently(*WRITE_ACTIONS):
        wait_for_successes(workload, *WRITE_ACTIONS)
        kill_process(workload.cluster.workers.pop())
        wait_for_successes(workload, *WRITE_ACTIONS)
    workload.assert_consistent()


def test_exactly_one_concurrent_conditional_promotion_succeeds(workload):
    assert_success(workload.replicas[0].admin.post("/v1/admin/models/desk/promote", json={"version": 1}))

    def promote_version(replica):
        return replica.admin.post("/v1/admin/models/desk/promote", json={"version": 2, "expected_version": 1})

    with ThreadPoolExecutor(6) as threads:
        assert (
            sorted(reply.status_code for reply in threads.map(promote_version, workload.replicas * 3))
            == [200] + [409] * 5
        )


@pytest.mark.long
def test_database_crash_during_writes_loses_no_write_and_fails_no_read(workload, postgres):
    workload.allowed_errors = {"database_unavailable"}
    with workload.run_concurrently(*WRITE_ACTIONS):
        wait_for_successes(workload, *WRITE_ACTIONS, success_count=1)
        with postgres.stop_temporarily():
            wait_until(lambda: workload.unexpected_errors or all(workload.failed[write] for write in WRITE_ACTIONS))
            wait_for_successes(workload, "read", success_count=10)
        wait_for_successes(workload, *WRITE_ACTIONS)
    workload.allowed_errors = set()
    workload.assert_consistent()


def test_the_log_is_json_with_request_ids_and_no_secret(workload, postgres):
    replica = workload.replicas[0]
    key = assert_success(replica.admin.post("/v1/admin/keys", json={"name": "careless"}))["key"]
    # Users sometimes pass a secret in place of a key id, or in the query string.
    replies = [replica.admin.delete(f"/v1/admin/keys/{secret}") for secret in (key, ADMIN_KEY, postgres.password)]
    replies.append(httpx.post(f"{replica.url}/v1/admin/keys?key={key}", headers={"Authorization": f"Basic {key}"}))
    logged = {line.get("request_id"): line.get("status") for line in workload.cluster.read_log_records()}
    assert [logged[reply.headers["x-request-id"]] for reply in replies] == [reply.status_code for reply in replies]
    assert any("job_id" in line for line in workload.cluster.read_log_records())
    assert [
        secret for secret in (key, ADMIN_KEY, postgres.password) if secret in workload.cluster.log.read_text()
    ] == []


@pytest.mark.long
def test_during_a_database_outage_answers_expire_on_time_and_writes_are_rejected(postgres, tmp_path):
    service = ServiceHarness(tmp_path, postgres.create_database())
    admin, bars = service.admin, BARS[:400].set_axis(pd.date_range(end="2027-01-03", periods=400, name="date"))
    try:
        service.add_model("coin", bars)
        valid_until = datetime.fromisoformat(service.get_json("coin/regime")["valid_until"])
        with postgres.stop_temporarily():
            write = admin.post("/v1/admin/models/coin/retrain")
            assert_problem(write, 503, "database_unavailable")
            assert write.headers["retry-after"] and postgres.password not in write.text
            views = ("states", "transitions", "forecast")
            for path in ("/healthz", "/readyz", "/v1/models", *(f"/v1/models/coin/{view}" for view in views)):
                assert_success(admin.get(path))
            assert_success(admin.post("/v1/models/coin/score", json={"rows": frame_to_rows(bars)}))
            service.now = valid_until
            service.get_json("coin/regime")
            service.now += timedelta(seconds=1)
            assert_problem(service.get_response("coin/regime"), 503, "stale")
            wait_until(lambda: "regimes_database_up 0.0" in admin.get("/metrics").text)
        wait_until(lambda: admin.post("/v1/admin/models/coin/retrain").is_success)
    finally:
        service.stop()
