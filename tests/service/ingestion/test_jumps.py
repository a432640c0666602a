"""Small splits, bad ticks and level shifts, by every write path."""

import pandas as pd
import pytest

from tests.service.harness import assert_problem, assert_reason, assert_success, get_note, make_price_frame
from tests.service.ingestion.test_anomalies import (
    AFTER,
    BAR,
    LAST,
    NEXT,
    PRICES,
    STORED,
    WRITE_PATHS,
    Feed,
    assert_stale,
    make_scaled_prices,
)

END = "2020-08-14"
WIDE_PRICES = pd.DataFrame({f"S{seed}": make_price_frame("2018-06-01", NEXT, seed=seed)["close"] for seed in range(4)})


@pytest.mark.parametrize("write_path", WRITE_PATHS)
def test_five_for_four_split_is_stale_until_declared(service, write_path):
    feed = Feed(service, write_path)
    feed.send_prices(make_scaled_prices(4 / 5))
    assert_stale(service, "jump")
    assert_success(feed.resolve_anomaly("split", ratio=1.25))
    assert service.get_json("desk/regime")["status"] == "ok"


@pytest.mark.parametrize("write_path", ["upload", "push"])
@pytest.mark.parametrize("factor", [1.5, 2 / 3])
def test_price_after_a_bad_tick_is_accepted(service, write_path, factor):
    feed = Feed(service, write_path)
    feed.send_prices(make_scaled_prices(factor))
    assert_stale(service, "jump")
    service.set_time(f"{AFTER} 22:00")
    assert_success(service.push_rows("desk", PRICES[AFTER:AFTER]))
    answer = service.get_json("desk/regime")
    assert answer["status"] == "ok" and answer["next_volatility"] < 2 * feed.initial_answer["next_volatility"]


def test_unresolved_fall_is_never_ok_and_is_not_backtested(service):
    feed, rule = Feed(service, "upload"), {"weights": [1, 1]}
    feed.send_prices(make_scaled_prices(0.35, END))
    answer = service.get_json("desk/regime")
    assert (answer["status"], [anomaly["date"] for anomaly in answer["doubts"]]) == ("degraded", [NEXT])
    assert get_note(answer, "excluded_data", "detail")["needs_resolution"]
    response = service.admin.post("/v1/models/desk/backtest", json=rule)
    assert_reason(response, 422, "suspect_data", "unresolved_jumps", dates=[NEXT])
    assert_success(feed.resolve_anomaly("real"))
    assert service.get_json("desk/regime")["status"] == "ok"
    assert_success(service.admin.post("/v1/models/desk/backtest", json=rule))


def test_daily_pushes_after_a_rejected_split_are_held_with_it(service):
    feed, prices = Feed(service, "push"), PRICES[NEXT:"2020-07-24"] / 1.25
    for day in prices.index:
        service.set_time(day + pd.Timedelta(hours=22))
        assert_reason(service.push_rows("desk", prices[day:day]), 422, "suspect_data", "anomalous_value")
    assert assert_success(feed.resolve_anomaly("split", ratio=1.25))["added"] == len(prices)
    answer = service.get_json("desk/regime")
    assert (answer["status"], answer["as_of"]) == ("ok", "2020-07-24")


@pytest.mark.parametrize("write_path", ["upload", "push"])
@pytest.mark.parametrize("ratio", [3, 3.5, 0.25, 100])
def test_split_ratio_that_does_not_fit_is_refused(service, write_path, ratio):
    feed, bar = Feed(service, write_path), STORED[-1:].set_axis(BAR.index) / 3.99
    feed.send_prices(pd.concat([STORED, bar]))
    for response in (feed.resolve_anomaly("split", ratio=ratio), service.push_rows("desk", bar, split=ratio)):
        assert_reason(response, 422, "invalid_split", "split_ratio_mismatch", ratio=4, declared_ratio=ratio)
    assert_stale(service, "jump")
    assert_success(feed.resolve_anomaly("split", ratio=4))
    assert service.get_json("desk/regime")["status"] == "ok"


@pytest.mark.parametrize("write_path", ["upload", "push"])
@pytest.mark.parametrize(
    ("factors", "is_crash"), [([0.8, 1, 1, 1], False), ([0.8, 0.85, 0.78, 0.9], True), (0.5, False)]
)
def test_fall_is_real_if_the_other_columns_share_it(service, write_path, factors, is_crash):
    service.set_time(f"{LAST} 22:00")
    service.add_model("desk", WIDE_PRICES[:LAST], column="S0", auto_retrain=False)
    service.set_time(f"{NEXT} 22:00")
    row = WIDE_PRICES[NEXT:] * factors
    if write_path == "push":
        service.push_rows("desk", row)
    else:
        service.upload_dataset("desk", pd.concat([WIDE_PRICES[:LAST], row]))
    if is_crash:
        answer = service.get_json("desk/regime")
        assert (answer["status"], answer["signal"], answer["as_of"]) == ("ok", "stress", NEXT)
    else:
        assert_problem(service.get_response("desk/regime"), 503, "stale")
