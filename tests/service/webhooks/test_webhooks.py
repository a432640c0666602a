import json
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import pairwise
from typing import get_args

import pytest
from standardwebhooks import Webhook

from regime_service.client import Event
from regime_service.schemas import EventType
from regime_service.store import events
from regime_service.store.database import StoreUnavailableError
from regime_service.webhooks import delivery, subscriptions
from tests.service.harness import assert_problem, assert_success, make_price_frame
from tests.service.subprocesses import wait_until
from tests.service.webhook_receiver import URL_TOKEN, run_webhook_receiver

WEBHOOK_PATH = "/v1/admin/webhooks/desk"
PRICES = make_price_frame("2018-01-02", "2020-12-31")


@pytest.fixture
def receiver():
    with run_webhook_receiver() as running:
        yield running


@pytest.fixture(autouse=True)
def short_slack_interval(monkeypatch):
    monkeypatch.setattr(delivery, "SLACK_INTERVAL_SECONDS", 0.05)


def put_webhook(service, receiver, name="desk", **fields):
    return assert_success(service.admin.put(f"/v1/admin/webhooks/{name}", json={"url": receiver.url, **fields}))


def emit_events(service, *models, event_type="status", **fields):
    with service.database.write() as tx:
        for model in models:
            events.emit_event(tx, model, event_type, **(fields or {"status": "ok"}))


def deliver_events(service, name="desk"):
    delivery.deliver_pending_events(service.database, name, threading.Event())


def join_received_models(receiver):
    """Concatenate the one-letter model names of all received events, in order."""
    return "".join(request.event["model"] for request in receiver.received)


def test_signal_change_is_sent_only_when_the_signal_changes(service, receiver):
    service.set_time("2020-06-01 23:00")
    service.add_model("spx", PRICES[:"2020-06-01"], kind="gaussian_hmm")
    secret = put_webhook(service, receiver, models=["spx"], events=["signal_change"])["secret"]
    answers = [service.get_json("spx/regime")]
    for day in PRICES["2020-06-02":"2020-09-30"].index:
        service.set_time(f"{day:%Y-%m-%d} 23:00")
        assert_success(service.push_rows("spx", PRICES[day:day]))
        answers.append(service.get_json("spx/regime"))
        deliver_events(service)
    pairs = list(pairwise(answers))
    changes = [(new["as_of"], old["signal"], new["signal"]) for old, new in pairs if old["signal"] != new["signal"]]
    assert changes and any(old["signal"] == new["signal"] and old["regime"] != new["regime"] for old, new in pairs)
    received_events = [Event(**Webhook(secret).verify(request.body, request.headers)) for request in receiver.received]
    assert [(str(event.as_of), event.previous_signal, event.signal) for event in received_events] == changes
    assert {(event.type, event.model, event.status) for event in received_events} == {("signal_change", "spx", "ok")}


def test_every_event_type_has_slack_text_and_a_late_delivery_is_stale(service, receiver):
    service.set_time("2020-12-30 23:00")
    service.add_model("spx", PRICES[:-1], kind="gaussian_hmm")
    service.set_time("2020-12-31 23:00")
    last = PRICES[-2:-1].set_axis(PRICES.index[-1:])
    assert_success(service.push_rows("spx", last * 0.93))
    assert_success(service.push_rows("spx", PRICES[-2:-1] * 1.001, correction=True))
    emit_events(service, "spx", event_type="held", version=2, reasons=["<!channel> & @here {x}"])
    emit_events(service, "spx", event_type="monitoring", as_of="2020-12-31", alert=None, detail="It recovered.")
    service.set_time("2021-01-08")
    service.model_cache.publish_stale_events()
    put_webhook(service, receiver, after=0)
    deliver_events(service)
    sent = receiver.accepted_events
    assert {event["type"] for event in sent} == set(get_args(EventType))
    answers = [event.get("answer", event) for event in sent if event["type"] in ("answer", "signal_change")]
    assert {answer["status"] for answer in answers} == {"stale"}

    put_webhook(service, receiver, after=0, format="slack")
    deliver_events(service)
    (digest,) = receiver.accepted_events[len(sent) :]
    texts = {event["type"]: line for event, line in zip(sent, digest["text"].split("\n"), strict=True)}
    assert texts["signal_change"] == "spx: the signal went from calm to stress, as of 2020-12-31. This answer is stale."
    assert texts["status"] == "spx: now stale. Its latest answer is as of 2020-12-31."
    assert texts["held"].endswith("&lt;!channel&gt; &amp; @\u200bhere {x}")


def test_failure_blocks_later_events_and_is_retried_with_backoff(service):
    with run_webhook_receiver([200, *[500] * 10, (429, {"Retry-After": "900"})]) as receiver:
        emit_events(service, "x")
        put_webhook(service, receiver, models=["a", "b", "c"])
        emit_events(service, "a", "x", "b", "c", "x")
        for delay in (1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 900):
            deliver_events(service)
            received_before = join_received_models(receiver)
            service.now += timedelta(seconds=delay - 0.5)
            deliver_events(service)
            assert join_received_models(receiver) == received_before
            service.now += timedelta(seconds=0.5 + 0.2 * delay)  # the largest jitter
        state = assert_success(service.admin.get(WEBHOOK_PATH))
        assert (state["waiting"], state["failures"], state["error"]) == (2, 11, "The receiver replied 429.")
        wait_until(lambda: "regimes_webhooks_failing 1.0" in service.admin.get("/metrics").text)
        service.restart()
        deliver_events(service)
    assert join_received_models(receiver) == "a" + "b" * 12 + "c"
    assert len({item.headers["webhook-id"] for item in receiver.received}) == 3
    state = assert_success(service.admin.get(WEBHOOK_PATH))
    assert (state["after"], state["waiting"], state["failures"], state["error"]) == (6, 0, 0, None)
    latest_attempts = assert_success(service.admin.get(f"{WEBHOOK_PATH}/deliveries?limit=2"))
    log = latest_attempts + assert_success(
        service.admin.get(f"{WEBHOOK_PATH}/deliveries?limit=1&before={latest_attempts[-1]['id']}")
    )
    attempts = [(item["model"], item["attempt"], item["delivered"], item["status"]) for item in log]
    assert attempts == [("c", 1, True, 200), ("b", 12, True, 200), ("b", 11, False, 429)]


def test_update_keeps_omitted_fields_and_an_empty_list_means_all(service, receiver):
    fields = {"models": ["a"], "events": ["status"], "format": "slack"}
    put_webhook(service, receiver, **fields)
    rotated = assert_success(service.admin.put(WEBHOOK_PATH, json={"rotate_secret": True}))
    assert {name: rotated[name] for name in fields} == fields and rotated["secret"]
    widened = assert_success(service.admin.put(WEBHOOK_PATH, json={"models": [], "events": [], "format": None}))
    assert [widened[name] for name in fields] == [[], list(get_args(EventType)), "json"]


def test_previous_secret_signs_for_a_day_after_a_rotation(service, receiver):
    secrets = [put_webhook(service, receiver, rotate_secret=True)["secret"] for _ in range(2)]
    for hours in (23, 2):
        service.now += timedelta(hours=hours)
        emit_events(service, "a")
        deliver_events(service)
    during, after = receiver.received
    assert all(Webhook(secret).verify(during.body, during.headers) for secret in secrets)
    assert [after.is_signed_with(secret) for secret in secrets] == [False, True]


def test_gone_receiver_gets_nothing_until_the_webhook_is_set_again(service):
    with run_webhook_receiver([410]) as receiver:
        put_webhook(service, receiver)
        emit_events(service, "a", "b")
        for _ in range(2):
            deliver_events(service)
            service.now += timedelta(days=1)
        state = assert_success(service.admin.get(WEBHOOK_PATH))
        assert (join_received_models(receiver), state["disabled"], state["waiting"]) == ("a", True, 2)
        assert not assert_success(service.admin.put(WEBHOOK_PATH, json={}))["disabled"]
        deliver_events(service)
    assert join_received_models(receiver) == "aab"


def test_retry_after_may_be_a_date_and_retries_have_jitter(service):
    header = format_datetime(datetime.now(UTC) + timedelta(seconds=600), usegmt=True)
    with run_webhook_receiver([(503, {"Retry-After": header}), (503, {"Retry-After": "never"}), 503]) as receiver:
        for name in "abc":
            put_webhook(service, receiver, name)
        emit_events(service, "spx")
        for name in "abc":
            deliver_events(service, name)
    retry_times = (hook["retry_at"] for hook in assert_success(service.admin.get("/v1/admin/webhooks")))
    dated, *others = ((datetime.fromisoformat(time) - service.now).total_seconds() for time in retry_times)
    assert 540 < dated <= 720 and len(set(others)) == 2 and all(1 <= delay <= 1.2 for delay in others)


def test_burst_of_signal_changes_is_one_slack_message(service, receiver, monkeypatch):
    put_webhook(service, receiver, format="slack")
    change = {"as_of": "2020-03-16", "previous_signal": "calm", "signal": "stress"}
    batches = ([f"m{index}" for index in range(start, start + 100)] for start in range(0, 500, 100))
    emit_events(service, *next(batches), event_type="signal_change", **change)
    for index in range(100):
        emit_events(service, "spx", event_type="promotion", version=index, by="ops")
    stop = threading.Event()
    # Each wait publishes the next batch, as a large write does.
    monkeypatch.setattr(
        stop, "wait", lambda _: emit_events(service, *next(batches, ()), event_type="signal_change", **change)
    )
    delivery.deliver_pending_events(service.database, "desk", stop)
    ((first_line, *_, last_line),) = (message["text"].split("\n") for message in receiver.accepted_events)
    assert first_line.startswith("500 models (m0, m1,") and "from calm to stress" in first_line
    assert last_line.endswith("more events.") and assert_success(service.admin.get(WEBHOOK_PATH))["waiting"] == 0


def test_update_keeps_the_secret_and_pending_events(service, receiver):
    with run_webhook_receiver([500]) as failing_receiver:
        secret = put_webhook(service, failing_receiver)["secret"]
        emit_events(service, "a", "b")
        deliver_events(service)
    updated = put_webhook(service, receiver)
    assert (updated["secret"], updated["waiting"]) == (None, 2)
    deliver_events(service)
    rotated = put_webhook(service, receiver, rotate_secret=True, after=1)["secret"]
    deliver_events(service)
    signed = [(request.is_signed_with(secret), request.is_signed_with(rotated)) for request in receiver.received]
    assert join_received_models(receiver) == "abb" and signed == [(True, False), (True, False), (True, True)]


def test_only_a_new_webhook_requires_a_url(service, receiver):
    assert_problem(service.admin.put(WEBHOOK_PATH, json={}), 422, "invalid_url")
    put_webhook(service, receiver)
    assert_success(service.admin.put(WEBHOOK_PATH, json={"models": ["b"]}))
    emit_events(service, "a", "b")
    deliver_events(service)
    assert join_received_models(receiver) == "b"


def test_update_during_a_delivery_is_not_overwritten(service):
    def generate_replies():
        put_webhook(service, receiver, after=2)
        yield 200

    with run_webhook_receiver(generate_replies()) as receiver:
        put_webhook(service, receiver)
        emit_events(service, "a", "b", "c")
        deliver_events(service)
        deliver_events(service)
    assert join_received_models(receiver) == "ac"


def test_event_is_not_resent_while_the_store_is_unavailable(service, receiver, monkeypatch):
    put_webhook(service, receiver)
    emit_events(service, "a")

    faults, record = [StoreUnavailableError("the disk is full")], delivery._record_attempt

    def fail_once(*arguments, **fields):
        if faults:
            raise faults.pop()
        return record(*arguments, **fields)

    monkeypatch.setattr(delivery, "_record_attempt", fail_once)
    deliver_events(service)
    assert join_received_models(receiver) == "a" and assert_success(service.admin.get(WEBHOOK_PATH))["waiting"] == 0


def test_test_event_reports_its_result_and_success_clears_the_backoff(service):
    with run_webhook_receiver([500, 404]) as receiver:
        secret = put_webhook(service, receiver)["secret"]
        emit_events(service, "a")
        deliver_events(service)
        for status, expected_models in ((404, "a"), (200, "aa")):
            result = assert_success(service.admin.post(f"{WEBHOOK_PATH}/test"))
            assert (result["status"], result["delivered"], result["event"]) == (status, status == 200, None)
            deliver_events(service)
            assert join_received_models(receiver) == expected_models
    test_request = receiver.received[1]
    assert test_request.is_signed_with(secret) and Event(**test_request.event).type == "test"


def test_no_response_or_log_contains_the_secret_or_url_token(service, caplog):
    caplog.set_level("DEBUG", "regime_service")
    with run_webhook_receiver([404, "malformed"]) as receiver:
        created = put_webhook(
            service, receiver, url=f"{receiver.url.replace('//', f'//me:{URL_TOKEN}@')}?key={URL_TOKEN}", models=["a"]
        )
        emit_events(service, "a")
        deliver_events(service)
        replies = [
            service.admin.post(f"{WEBHOOK_PATH}/test"),
            service.admin.put(WEBHOOK_PATH, json={"url": f"htp://localhost/{URL_TOKEN}"}),
        ]
    replies += map(
        service.admin.get,
        (WEBHOOK_PATH, f"{WEBHOOK_PATH}/deliveries", "/v1/admin/webhooks", "/v1/admin/audit", "/metrics"),
    )
    output = "".join(reply.text for reply in replies) + caplog.text
    assert "replied 404" in caplog.text and created["url"] == receiver.origin
    assert created["note_details"]["notes"][0]["fields"] == {"models": ["a"]}
    assert created["secret"] not in output and URL_TOKEN not in output + json.dumps(created)


def test_invalid_requests_are_rejected_and_deletion_removes_the_webhook(service, receiver, monkeypatch):
    monkeypatch.setattr(subscriptions, "MAX_WEBHOOKS", 1)
    response = service.admin.put(WEBHOOK_PATH, json={"url": receiver.url, "events": ["signal"]})
    assert_problem(response, 422, "invalid_request")
    assert "signal_change" in response.json()["detail"]
    response = service.admin.put(WEBHOOK_PATH, json={"url": receiver.url, "after": 5})
    assert_problem(response, 422, "invalid_request")
    assert response.json()["fields"] == {"after": 5, "last_event_id": 0}
    put_webhook(service, receiver)
    assert_success(service.admin.post(f"{WEBHOOK_PATH}/test"))
    assert service.admin.put(f"{WEBHOOK_PATH}2", json={"url": receiver.url}).json()["reason"] == "too_many_webhooks"
    emit_events(service, "a")
    assert service.admin.delete(WEBHOOK_PATH).status_code == 204
    deliver_events(service)
    for reply in (service.admin.delete(WEBHOOK_PATH), service.admin.post(f"{WEBHOOK_PATH}/test")):
        assert_problem(reply, 404, "unknown_webhook")
    assert (
        put_webhook(service, receiver)["waiting"] == 0
        and assert_success(service.admin.get(f"{WEBHOOK_PATH}/deliveries")) == []
    )
    assert join_received_models(receiver) == ""
