"""When an answer is `ok`, `degraded`, `stale` or `historical`."""

import json

import pytest

from regime_service.api.responses import models as model_responses
from regime_service.store import events
from tests.service.harness import (
    assert_problem,
    assert_reason,
    assert_success,
    make_price_frame,
    make_spread_frame,
)

PRICES = make_price_frame("2019-01-02", "2020-11-30")
SPREAD = make_spread_frame(PRICES.index)


def add_model_through(service, day, **spec):
    service.set_time(f"{day} 22:00")
    service.add_model("desk", PRICES[:day], **spec)


@pytest.mark.parametrize(
    ("last_bar", "valid_until"),
    [
        ("2020-06-17", "2020-06-19T00:00:00Z"),
        ("2020-06-19", "2020-06-23T00:00:00Z"),  # a weekend
        ("2020-07-02", "2020-07-07T00:00:00Z"),  # Independence Day
        ("2020-11-25", "2020-11-27T22:00:00Z"),  # Thanksgiving, then an early close
    ],
)
def test_stopped_feed_becomes_stale_under_default_settings(service, last_bar, valid_until):
    add_model_through(service, last_bar)
    service.set_time(valid_until[:-1])
    fresh = service.get_response("desk/regime")
    assert (fresh.json()["status"], fresh.json()["valid_until"]) == ("ok", valid_until)
    assert service.get_json("desk")["spec"]["calendar"] == "XNYS"
    service.get_json("desk/forecast")

    service.set_time(valid_until[:-1] + ".000001")
    for path in ("regime", "forecast", "regime?version=1", "regime?as_of=2021-01-01"):
        response = service.reader.get(f"/v1/models/desk/{path}", headers={"If-None-Match": fresh.headers["etag"]})
        reason = "missing_bar" if "as_of" in path else "prices_overdue"
        assert_reason(response, 503, "stale", reason, last_date=last_bar)
        assert response.json()["last_good"]["status"] == "stale"
    allowed = service.reader.get(
        "/v1/models/desk/regime?allow_stale=true", headers={"If-None-Match": fresh.headers["etag"]}
    )
    assert assert_success(allowed)["status"] == service.get_json("desk/forecast", allow_stale=True)["status"] == "stale"
    assert [model["status"] for model in assert_success(service.reader.get("/v1/models"))["models"]] == ["stale"]
    assert "regimes_probability{" not in service.reader.get("/metrics").text


def test_current_answer_is_served_from_the_cache_until_it_changes(service, monkeypatch):
    add_model_through(service, "2020-06-17")
    first = service.get_json("desk/regime")
    service.set_time("2020-06-18 22:00")
    assert_success(service.upload_dataset("other", PRICES[:30]))
    with monkeypatch.context() as patch:
        patch.delattr(model_responses, "get_regime")
        assert service.get_json("desk/regime") == first
    assert_success(service.push_rows("desk", PRICES["2020-06-18":"2020-06-18"]))
    assert service.get_json("desk/regime")["as_of"] == "2020-06-18"


def test_becoming_stale_and_recovering_each_emit_one_event(service):
    add_model_through(service, "2020-06-17")
    service.set_time("2020-06-19 12:00")
    service.model_cache.publish_stale_events()
    service.model_cache.publish_stale_events()
    assert_success(service.push_rows("desk", PRICES["2020-06-18":"2020-06-18"]))
    with service.database.read() as db:
        statuses = [
            json.loads(event.body)["status"] for event in events.list_events_after(db, 0) if event.type == "status"
        ]
    assert statuses == ["ok", "stale", "ok"]


def test_old_data_is_historical_until_rows_are_pushed(service):
    service.add_model("desk", PRICES[:-1])
    assert (service.get_json("desk/regime")["status"], service.get_json("desk")["spec"]["calendar"]) == (
        "historical",
        None,
    )
    assert_success(service.push_rows("desk", PRICES[-1:]))
    assert_problem(service.get_response("desk/regime"), 503, "stale")


def test_late_input_is_excluded_until_it_arrives(service):
    service.set_time("2020-06-17 22:00")
    assert_success(service.upload_dataset("spread", SPREAD[:"2020-06-16"]))
    add_model_through(service, "2020-06-17", inputs={"term_10y2y": {"source": "dataset:spread"}})
    assert service.get_json("desk/regime")["status"] == "ok"

    service.set_time("2020-06-18 22:00")
    assert_success(service.push_rows("desk", PRICES["2020-06-18":"2020-06-18"]))
    degraded = service.get_json("desk/regime")
    assert (degraded["status"], degraded["inputs"]["term_10y2y"]["used"]) == ("degraded", None)

    assert_success(service.push_rows("spread", SPREAD["2020-06-17":"2020-06-17"]))
    complete = service.get_json("desk/regime")
    assert (complete["status"], complete["revision"], complete["inputs"]["term_10y2y"]["used"]) == (
        "ok",
        2,
        "2020-06-17",
    )


def test_lag_skips_the_publishers_holidays(service):
    """Friday's rates are posted after the close of the Tuesday that follows Columbus Day."""
    service.set_time("2020-10-12 22:00")
    rates = SPREAD.drop(["2019-10-14", "2019-11-11", "2020-10-12"])
    assert_success(service.upload_dataset("spread", rates[:"2020-10-08"]))
    add_model_through(service, "2020-10-12", inputs={"term_10y2y": {"source": "dataset:spread", "lag": 2}})
    for bar, posted, used in [("13", "09", "08"), ("14", "13", "09")]:
        service.set_time(f"2020-10-{bar} 22:00")
        assert_success(service.push_rows("desk", PRICES.loc[[f"2020-10-{bar}"]]))
        assert_success(service.push_rows("spread", rates.loc[[f"2020-10-{posted}"]]))
        answer = service.get_json("desk/regime")
        assert (answer["revision"], answer["inputs"]["term_10y2y"]["used"]) == (1, f"2020-10-{used}")


def test_explicit_missing_value_is_not_late(service):
    service.set_time("2020-06-17 22:00")
    assert_success(service.upload_dataset("spread", SPREAD[:"2020-06-15"]))
    add_model_through(service, "2020-06-17", inputs={"term_10y2y": {"source": "dataset:spread"}})
    assert_success(service.admin.post("/v1/admin/datasets/spread/rows", json=[{"date": "2020-06-16", "value": None}]))
    answer = service.get_json("desk/regime")
    assert (answer["status"], answer["values"]["term_10y2y"]) == ("ok", None)
