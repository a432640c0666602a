"""Between a correction and its replay, no read is served from the outdated refits."""

import numpy as np
import pytest

from regime_service import limits
from regime_service.store import jobs
from tests.service.harness import assert_reason, assert_success, make_price_frame

PRICES = make_price_frame("2017-01-03", "2020-06-19")
# Multiplies the volatility of a third of the bars, so that the refits differ much after its correction.
NOISE = np.random.default_rng(0).normal(0, 0.025, (len(PRICES), 1)) * (np.arange(len(PRICES)) < 300)[:, None]


@pytest.fixture
def corrected_service(service):
    service.set_time("2020-06-19 22:00")
    service.add_model("desk", PRICES, auto_retrain=False)
    initial_rows = service.get_json("desk/history")["rows"]
    assert_success(service.push_rows("desk", PRICES["2018-03-01":"2018-03-01"] * 0.9, correction=True))
    return service, initial_rows


def test_reads_are_the_same_before_and_after_the_replay(corrected_service):
    service, initial_rows = corrected_service

    def get_responses():
        rule = {"weights": [1, 0]}
        return [
            service.get_json("desk/history"),
            service.get_json("desk/regime", as_of="2020-03-02"),
            service.get_json("desk/forecast", as_of="2020-03-02"),
            assert_success(service.admin.post("/v1/models/desk/backtest", json=rule)),
        ]

    def get_replaying_count():
        return assert_success(service.reader.get("/v1/universes/desk/history"))["replaying"]

    before = get_responses()
    assert get_replaying_count() == 1 and before[0]["rows"][-1] != initial_rows[-1]
    service.run_jobs()
    assert get_replaying_count() == 0 and before == get_responses()


def test_history_is_not_ready_if_the_refits_are_too_slow(corrected_service, monkeypatch):
    service, _ = corrected_service
    monkeypatch.setattr(limits, "REPLAY_TIMEOUT_SECONDS", -1)
    assert_reason(service.get_response("desk/history"), 503, "not_ready", "replay_pending")


def test_later_fits_do_not_overtake_the_replay(corrected_service):
    service, _ = corrected_service
    with service.database.write() as tx:
        (replay,) = jobs.list_active_jobs(tx.db, "desk")
        for _ in range(30):
            jobs.enqueue_job(tx, "retrain", "other")
        due = jobs.get_due_job_priorities(tx.db, tx.now)
    assert (replay.kind, min(due, key=due.get)) == ("replay", replay.id)


def get_signal_fields(service, **params):
    answer = service.get_json("desk/regime", **params)
    return [answer[name] for name in ("version", "signal", "signal_since", "signal_previous", "regime_since")]


def test_live_and_pinned_signals_are_the_same_before_and_after_the_replay(service):
    service.set_time("2020-06-19 22:00")
    service.add_model("desk", PRICES * np.exp(NOISE), auto_retrain=False)
    service.retrain_model("desk")
    assert_success(service.upload_dataset("desk", PRICES, confirm=True))
    before = [get_signal_fields(service), get_signal_fields(service, version=1)]
    service.run_jobs(["replay"])
    assert before == [get_signal_fields(service), get_signal_fields(service, version=1)]


def test_revert_of_a_replaced_series_restores_the_signal_at_once(service):
    service.set_time("2020-06-19 22:00")
    service.add_model("desk", PRICES)
    expected = get_signal_fields(service)
    other_prices = make_price_frame("2017-01-03", "2020-06-19", seed=1, volatilities=(0.002, 0.005))
    assert_success(service.upload_dataset("desk", other_prices, confirm=True))
    service.run_jobs()
    assert_success(service.admin.post("/v1/admin/datasets/desk/revert", json={"revision": 1}))
    assert get_signal_fields(service) == expected
