"""A first fit serves an answer, and is then requeued to compute its walk-forward refits."""

import numpy as np
import pandas as pd
import pytest

from regime_service import limits
from regime_service.jobs.runner import JobRunner
from regime_service.store import jobs
from tests.service.harness import (
    FAST_SPEC,
    assert_problem,
    assert_reason,
    assert_success,
    get_note_codes,
    make_price_frame,
)

PRICES = make_price_frame("2018-01-02")


def declare_without_running(service, name, bars=PRICES, **spec):
    assert_success(service.upload_dataset(name, bars))
    return assert_success(service.admin.put(f"/v1/admin/models/{name}", json={"prices": f"dataset:{name}", **spec}))[
        "job"
    ]


def run_job_once(service, job):
    JobRunner(service.database, service.providers).run_job(job["id"])
    return assert_success(service.admin.get(f"/v1/admin/jobs/{job['id']}"))


def test_reads_are_the_same_before_and_after_the_refits_are_stored(service):
    def get_responses():
        views = [service.get_json(f"desk/{view}") for view in ("regime", "history")]
        return [
            *views,
            service.get_json("desk/regime", as_of="2019-06-03"),
            assert_success(service.admin.post(backtest, json=rule)),
        ]

    backtest, rule = "/v1/models/desk/backtest", {"weights": {"calm": 1, "elevated": 0.5, "stress": 0}}
    job = run_job_once(service, declare_without_running(service, "desk"))
    assert (job["state"], job["version"], job["promoted"]) == ("queued", 1, True)
    before = get_responses()
    job = run_job_once(service, job)
    assert (job["state"], job["version"], job["attempts"]) == ("succeeded", 1, 1)
    assert before == get_responses() and len(before[1]["rows"]) > 400


def test_universe_history_counts_the_models_with_pending_refits(service):
    job = declare_without_running(service, "desk", **FAST_SPEC)
    for replaying in (1, 0):
        run_job_once(service, job)
        service.model_cache.sync()
        assert assert_success(service.reader.get("/v1/universes/desk/history"))["replaying"] == replaying


def cancel_job(service, job):
    assert_success(service.admin.post(f"/v1/admin/jobs/{job['id']}/cancel"))


def discard_another_spec(service, _):
    declare_without_running(service, "desk", **FAST_SPEC, seed=1)
    assert service.admin.post("/v1/admin/models/desk/discard").status_code == 204


def get_pending_refits(service):
    """Return the number of models in the universe whose refits are pending, and the codes of its notes."""
    service.model_cache.sync()
    history = assert_success(service.reader.get("/v1/universes/desk/history"))
    return history["replaying"], get_note_codes(history)


@pytest.mark.parametrize("interrupt", [cancel_job, discard_another_spec])
def test_served_version_gets_its_refits_if_its_first_job_is_interrupted(service, monkeypatch, interrupt):
    monkeypatch.setattr(limits, "REPLAY_TIMEOUT_SECONDS", -1)
    interrupt(service, run_job_once(service, declare_without_running(service, "desk", **FAST_SPEC)))
    assert get_pending_refits(service) == (1, [])
    service.run_jobs()
    assert get_pending_refits(service) == (0, []) and service.get_json("desk/history")["rows"]


def test_reads_report_a_cancelled_refit_job(service, monkeypatch):
    monkeypatch.setattr(limits, "REPLAY_TIMEOUT_SECONDS", -1)
    cancel_job(service, run_job_once(service, declare_without_running(service, "desk", **FAST_SPEC)))
    cancel_job(service, assert_success(service.admin.get("/v1/admin/jobs"))[0])
    assert_reason(service.get_response("desk/history"), 404, "no_answer", "replay_stopped", state="cancelled")
    assert get_pending_refits(service) == (1, ["replay_stopped"])
    service.retrain_model("desk")
    assert get_pending_refits(service) == (0, []) and service.get_json("desk/history")["rows"]


def test_read_times_out_on_slow_refits(service, monkeypatch):
    monkeypatch.setattr(limits, "REPLAY_TIMEOUT_SECONDS", -1)
    job = run_job_once(service, declare_without_running(service, "desk", **FAST_SPEC))
    assert_problem(service.get_response("desk/history"), 503, "not_ready")
    run_job_once(service, job)
    assert service.get_json("desk/history")["rows"]


@pytest.mark.parametrize("queued_count", [1, 30])
def test_later_first_fit_has_priority_over_earlier_refits(service, queued_count):
    first = run_job_once(service, declare_without_running(service, "desk", **FAST_SPEC))
    with service.database.write() as tx:
        later = [jobs.enqueue_job(tx, "retrain", "other").id for _ in range(queued_count)]
        due = jobs.get_due_job_priorities(tx.db, tx.now)
    assert sorted(due, key=due.get) == [*later, first["id"]][:10]


def test_held_first_version_is_reported_before_its_refits(service):
    steps = np.random.default_rng(0).normal(size=len(PRICES)) * np.where(np.arange(len(PRICES)) < 380, 0.005, 0.02)
    two_eras = pd.DataFrame({"close": 100 * np.exp(steps.cumsum())}, PRICES.index)
    job = run_job_once(
        service, declare_without_running(service, "desk", two_eras, kind="gaussian_hmm", features=[], **FAST_SPEC)
    )
    assert job["held"] and not job["finished_at"]
    assert service.get_json("desk")["status"] == "held"
