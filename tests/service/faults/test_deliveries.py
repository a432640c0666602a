"""Webhook delivery when processes are killed or blocked."""

import time

import pytest

from regime_service import processes
from regime_service.jobs.runner import JobRunner
from regime_service.webhooks import transport
from tests.service.cluster import Cluster
from tests.service.faults.delivery_crashes import run_delivery_crashes
from tests.service.harness import assert_success, make_price_frame
from tests.service.subprocesses import wait_until
from tests.service.webhook_receiver import run_webhook_receiver


@pytest.mark.long
def test_sigkill_neither_loses_nor_reorders_events(tmp_path, database_url):
    with Cluster(tmp_path, database_url, worker_timeout=1) as cluster:
        outcomes = run_delivery_crashes(cluster, 2)
    assert outcomes["all"]["events"] >= 8 and outcomes["all"]["hung"] and outcomes["all"]["failed"]
    assert [(counts["lost"], counts["early"]) for counts in outcomes.values()] == [(0, 0), (0, 0)]


def run_worker_with_blocked_jobs(settings):
    JobRunner.run_job, transport.TIMEOUT_SECONDS = lambda *_: time.sleep(3600), 3600
    processes.run_worker(settings)


def test_delivery_is_not_blocked_by_a_fit_or_another_webhook(tmp_path, database_url):
    with (
        Cluster(tmp_path, database_url) as cluster,
        run_webhook_receiver(["hang"]) as hanging_receiver,
        run_webhook_receiver() as healthy_receiver,
    ):
        cluster.skip_sample_models().start_process(run_worker_with_blocked_jobs)
        admin = cluster.start_api().wait_until_ready().admin
        assert_success(admin.put("/v1/admin/datasets/desk", content=make_price_frame().to_csv()))
        for name, receiver in (("a", hanging_receiver), ("b", healthy_receiver)):
            assert_success(admin.put(f"/v1/admin/webhooks/{name}", json={"url": receiver.url}))
        for name in ("endless", "first", "second"):
            assert_success(admin.put(f"/v1/admin/models/{name}", json={"prices": "dataset:desk"}))
        for name in ("first", "second"):
            admin.delete(f"/v1/admin/models/{name}").raise_for_status()
            wait_until(
                lambda name=name: (
                    hanging_receiver.received and name in [event["model"] for event in healthy_receiver.accepted_events]
                )
            )
        assert len(hanging_receiver.received) == 1 and not cluster.list_jobs(model="endless")[0].finished_at
