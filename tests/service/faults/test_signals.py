"""Signal handling and worker supervision of `regimes serve`."""

from contextlib import suppress

import httpx
import psutil
import pytest

from regime_service import processes
from regime_service.store import jobs
from tests.service.cluster import Cluster
from tests.service.harness import FAST_SPEC, assert_success, make_price_frame
from tests.service.subprocesses import run_server, wait_until


def list_worker_processes(process):
    with suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children()
        return [child for child in children if "--multiprocessing-fork" in child.cmdline()]
    return []


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def parse_sse_fields(lines, name):
    return [line.removeprefix(f"{name}: ") for line in lines if line.startswith(f"{name}: ")]


@pytest.mark.long
def test_sigterm_ends_streams_cleanly_and_they_resume_with_nothing_missed(tmp_path):
    with Cluster(tmp_path).skip_sample_models() as cluster:
        with run_server(tmp_path) as server:
            assert_success(server.admin.put("/v1/admin/datasets/desk", content=make_price_frame().to_csv()))
            (worker,) = wait_until(lambda: list_worker_processes(server.process))
            with httpx.stream("GET", f"{server.url}/v1/events", timeout=120) as stream:
                job = assert_success(
                    server.admin.put("/v1/admin/models/desk", json={"prices": "dataset:desk", **FAST_SPEC})
                )["job"]
                server.process.terminate()
                # This raises if the server drops the connection without ending the response.
                initial_lines = list(stream.iter_lines())
            assert server.process.wait(60) == 0
            assert has_exited(worker)
        assert [line for line in cluster.read_log_records() if line["level"] == "error"] == []

        cluster.start_worker()
        cluster.wait_for_jobs()
        assert [(stored_job.id, stored_job.version) for stored_job in cluster.list_jobs(kind="retrain")] == [
            (job["id"], 1)
        ]
        resume_headers = {"Last-Event-ID": parse_sse_fields(initial_lines, "id")[-1]}
        with cluster.start_api().wait_until_ready().admin.stream("GET", "/v1/events", headers=resume_headers) as stream:
            events, lines = parse_sse_fields(initial_lines, "event"), stream.iter_lines()
            while "status" not in events:
                events += parse_sse_fields([next(lines)], "event")
        assert events == ["promotion", "answer", "status"]


def serve_with_workers(settings):
    processes.serve(settings, live=False, with_worker=True)


@pytest.mark.long
def test_server_restarts_a_dead_worker_scales_up_on_backlog_and_leaves_no_orphans(tmp_path):
    with Cluster(tmp_path, workers=2).skip_sample_models() as cluster:
        server_process = cluster.start_api(serve_with_workers).process
        (first,) = wait_until(lambda: list_worker_processes(server_process))
        first.kill()
        with cluster.database.write() as tx:
            for _ in range(500):
                jobs.enqueue_job(tx, "refresh", "desk")
        new_workers = wait_until(
            lambda: len(workers := set(list_worker_processes(server_process)) - {first}) == 2 and workers
        )
        server_process.kill()
        wait_until(lambda: all(map(has_exited, new_workers)))


def serve_with_short_idle_timeout(settings):
    processes._IDLE_WORKER_SECONDS = 0
    serve_with_workers(settings)


def test_extra_workers_stop_when_no_job_is_left(tmp_path):
    with Cluster(tmp_path, workers=2).skip_sample_models() as cluster:
        with cluster.database.write() as tx:
            queued = [jobs.enqueue_job(tx, "refresh", "desk") for _ in range(500)]
        server_process = cluster.start_api(serve_with_short_idle_timeout).process
        wait_until(lambda: len(list_worker_processes(server_process)) == 2)
        with cluster.database.write() as tx:
            for job in queued:
                jobs.cancel_job(tx, job)
        wait_until(lambda: len(list_worker_processes(server_process)) == 1)
        server_process.terminate()
