"""Send SIGKILL to workers and the API while bars are pushed and events are delivered to unreliable receivers."""

import random
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import accumulate, chain

import httpx

from regime_service.store import events
from tests.service.cluster import kill_process
from tests.service.harness import FAST_SPEC, assert_success, frame_to_rows, make_price_frame
from tests.service.subprocesses import wait_until
from tests.service.webhook_receiver import URL_TOKEN, run_webhook_receiver, run_worker_with_short_timeout

EVENT_TYPES_BY_WEBHOOK = {"all": [], "changes": ["signal_change", "regime_change"]}
_BARS_PER_KILL = 4
_KILLS_PER_API_KILL = 5


def _generate_replies(seed):
    """Return replies of which the first hangs, the second fails, and one in eight of the rest is a fault."""
    rng = random.Random(seed)
    later = iter(lambda: 200 if rng.random() < 7 / 8 else rng.choice(["hang", "drop", 500, 429]), None)
    return chain(["hang", 500], later)


def run_delivery_crashes(cluster, kill_count, seed=0):
    """Return the result of `count_delivery_outcomes` for each webhook."""
    rng, prices = random.Random(seed), make_price_frame("2016-01-04", "2024-12-31", seed)
    workers = [cluster.skip_sample_models().start_process(run_worker_with_short_timeout)]
    api, stored_bar_count = cluster.start_api().wait_until_ready(), 500
    assert_success(api.admin.put("/v1/admin/datasets/desk", content=prices[:stored_bar_count].to_csv()))
    spec = {"prices": "dataset:desk", "kind": "student_hmm", "signal": {"hold": 1}, **FAST_SPEC}
    assert_success(api.admin.put("/v1/admin/models/desk", json=spec))
    cluster.wait_for_jobs()

    def push_bars(first):
        # Pushes overlap, so the next one resends the rows of an interrupted one.
        for last in range(first, first + _BARS_PER_KILL):
            with suppress(httpx.TransportError):
                rows = frame_to_rows(prices[first - 2 * _BARS_PER_KILL : last + 1])
                api.admin.post("/v1/admin/datasets/desk/rows", json={"rows": rows, "confirm": True})

    with (
        run_webhook_receiver(_generate_replies(seed)) as first,
        run_webhook_receiver(_generate_replies(seed + 1)) as second,
    ):
        receivers, webhooks = dict(zip(EVENT_TYPES_BY_WEBHOOK, (first, second), strict=True)), {}
        for name, event_types in EVENT_TYPES_BY_WEBHOOK.items():
            subscription = {"url": receivers[name].url, "events": event_types}
            webhooks[name] = assert_success(api.admin.put(f"/v1/admin/webhooks/{name}", json=subscription))
        for number in range(1, kill_count + 1):
            should_kill_api = number % _KILLS_PER_API_KILL == 0
            workers += [] if should_kill_api else [cluster.start_process(run_worker_with_short_timeout)]
            request_count, push_thread = (
                len(first.received),
                threading.Thread(target=push_bars, args=(stored_bar_count,)),
            )
            push_thread.start()
            wait_until(lambda request_count=request_count: len(first.received) > request_count)
            time.sleep(rng.choice([0, rng.uniform(0, 0.02), rng.uniform(0, 0.5)]))
            kill_process(api.process if should_kill_api else workers.pop(0))
            push_thread.join()
            stored_bar_count += _BARS_PER_KILL
            api = cluster.start_api().wait_until_ready() if should_kill_api else api
        wait_until(lambda: assert_success(api.admin.get("/v1/models/desk"))["status"] != "behind")
        cluster.wait_for_jobs()
        wait_until(
            lambda: not any(webhook["waiting"] for webhook in assert_success(api.admin.get("/v1/admin/webhooks"))), 300
        )

    log = cluster.log.read_text()
    assert not any(secret in log for secret in (URL_TOKEN, *(webhook["secret"] for webhook in webhooks.values())))
    assert [line for line in cluster.read_log_records() if line["level"] == "error"] == []
    with cluster.database.read() as db:
        logged_events = events.list_events_after(db, 0, 1_000_000)
    return {
        name: count_delivery_outcomes(webhooks[name], logged_events, receivers[name].received)
        for name in EVENT_TYPES_BY_WEBHOOK
    }


def count_delivery_outcomes(webhook, logged_events, received):
    """Compare requests with the event log. "early" counts events sent before their predecessor was accepted."""
    expected_ids = [
        event.id for event in logged_events if event.id > webhook["after"] and event.type in webhook["events"]
    ]
    previous_id, accepted_ids = dict(zip(expected_ids[1:], expected_ids, strict=False)), set()
    ids = [request.event["id"] for request in received]
    counts = Counter(events=len(expected_ids), requests=len(received))
    for event_id, max_id, request in zip(ids, accumulate(ids, max), received, strict=True):
        assert event_id in expected_ids and request.is_signed_with(webhook["secret"])
        counts["hung"] += request.reply == "hang"
        counts["failed"] += request.reply not in (200, "hang")
        counts["repeats"] += event_id in accepted_ids
        counts["late repeats"] += event_id < max_id
        counts["early"] += event_id in previous_id and previous_id[event_id] not in accepted_ids
        accepted_ids |= {event_id} if request.reply == 200 else set()
    counts["lost"] = len(set(expected_ids) - accepted_ids)
    assert len({request.headers["webhook-id"] for request in received}) == len(set(ids))
    return counts
