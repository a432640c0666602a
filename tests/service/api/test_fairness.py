"""One caller's load does not delay another's, and abandoned work stops."""

import asyncio
import json
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import timedelta

import psutil
import pytest

from regime_service import limits
from regime_service.api.callers import Caller, current_caller
from regime_service.api.concurrency import ConcurrencyLimiter
from regime_service.api.responses import chains
from regime_service.store import jobs
from regime_service.store.database import StoreUnavailableError
from tests.service.harness import assert_problem, assert_reason, assert_success, make_price_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import wait_until

SEQUENCE = {"sequence": ["up", "up", "down", "up", "down", "down", "up"]}


def test_callers_are_served_in_rotation():
    limiter, order = ConcurrencyLimiter("tasks", limits.ConcurrencyLimit(1, 1, 10)), []

    async def run_as(caller):
        current_caller.set(Caller(caller, None))
        await limiter.run(lambda: order.append(caller))

    async def run_all():
        await asyncio.gather(*map(run_as, "aaaaabbc"))

    asyncio.run(run_all())
    assert "".join(order) == "abcabaaa" and limiter.task_count == 0


def test_flood_from_one_key_neither_blocks_nor_rejects_another(service, monkeypatch):
    service.add_model("desk", make_price_frame()[-300:])
    release, estimate = threading.Event(), chains.estimate_chain
    monkeypatch.setattr(
        chains, "estimate_chain", lambda body, query: (query.level != 0.5 or release.wait(60)) and estimate(body, query)
    )
    count = sum(limits.RESEARCH_TASKS[1:]) + 1
    with ThreadPoolExecutor(count) as threads:
        flood = [
            threads.submit(service.reader.post, "/v1/chains/estimate?level=0.5", json=SEQUENCE) for _ in range(count)
        ]
        try:
            assert_problem(next(as_completed(flood, 60)).result(), 429, "too_busy")
            assert_success(service.admin.post("/v1/chains/estimate", json=SEQUENCE))
            for client in (service.admin, service.reader):
                assert_success(client.get("/v1/models/desk/forecast"))
                assert_success(client.post("/v1/models/desk/what-if", json={"returns": [0.01]}))
                assert_success(client.get("/v1/universes/-/signals"))
        finally:
            release.set()
    assert sorted(response.result().status_code for response in flood) == [200] * (count - 1) + [429]


def list_research_processes():
    return [child for child in psutil.Process().children() if "anyio.to_process" in child.cmdline()]


@pytest.mark.long
def test_research_runs_in_a_process_that_is_killed_when_its_caller_disconnects(tmp_path):
    with LiveService(tmp_path, research_processes=True) as service:
        service.add_model("desk", make_price_frame()[-700:], kind="gaussian_hmm", refit="yearly")
        assert service.get_json("desk/evaluation")["periods"] > 0 and service.get_json("desk/uncertainty")
        assert_success(service.reader.post("/v1/comparisons", json={"models": ["desk", "desk@1"]}))
        assert_reason(
            service.get_response("desk/evaluation", start="2030-01-01"), 422, "too_few_rows", "too_short_to_evaluate"
        )
        (process,) = list_research_processes()
        assert process.nice() >= 10

        process.suspend()  # in place of a long computation
        body, limiter = json.dumps(SEQUENCE), service.app.state.context.research_limiter
        with socket.create_connection(("127.0.0.1", service.port)) as client:
            head = f"POST /v1/chains/estimate HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            client.sendall((head + body).encode())
            wait_until(lambda: limiter.task_count == 1)
        wait_until(lambda: limiter.task_count == 0 and not process.is_running())
        assert_success(service.reader.post("/v1/chains/estimate", json=SEQUENCE))


def test_error_keeps_its_details_between_processes():
    error = StoreUnavailableError("disk full", reason="full", size=1)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_queued_fits_starve_neither_a_replay_nor_an_old_low_priority_job(service):
    with service.database.write() as tx:
        low_priority = jobs.enqueue_job(tx, "uncertainty", "desk", version=1)
        for _ in range(30):
            jobs.enqueue_job(tx, "retrain", "desk")
        replay = jobs.enqueue_job(tx, "replay", "desk", version=1)
        due, due_later = (jobs.get_due_job_priorities(tx.db, tx.now + timedelta(minutes=wait)) for wait in (0, 6))
    assert due[replay.id] == 1 and low_priority.id not in due
    assert due_later[low_priority.id] == 1 and len(due_later) == 12
