"""Realistic feeds: restated, windowed, wide, partial and out-of-order data."""

import numpy as np
import pandas as pd
import pytest

from tests.service.harness import (
    FAST_SPEC,
    assert_problem,
    assert_reason,
    assert_success,
    cache_database_setup,
    get_note_codes,
    make_price_frame,
    make_spread_frame,
)
from tests.service.jobs.test_concurrent_changes import run_before_job_commit

PRICES = make_price_frame("2018-06-01", "2020-06-30")
SPREAD = make_spread_frame(PRICES.index)


def publish_a_week(service, prices=PRICES, **spec):
    """Add the model `desk`, and publish its answers from 2020-06-15 to 2020-06-19."""
    service.set_time("2020-06-15 22:00")
    service.add_model("desk", prices[:"2020-06-15"], **spec)
    for day in prices["2020-06-16":"2020-06-19"].index:
        service.set_time(day + pd.Timedelta(hours=22))
        assert_success(service.push_rows("desk", prices.loc[[day]]))
    service.set_time("2020-06-22 22:00")


seed_database = cache_database_setup(publish_a_week)


def get_published_rows(service):
    return service.get_json("desk/history", view="published")["rows"]


def get_walk_forward_rows(service):
    return pd.DataFrame(service.get_json("desk/history", end="2020-06-19")["rows"]).drop(columns="close")


def assert_answer_matches_history(service):
    row = service.get_json("desk/history", view="filtered")["rows"][-1]
    assert service.get_json("desk/regime")["probabilities"]["stress"] == pytest.approx(row["p_stress"], abs=1e-12)


@pytest.mark.parametrize(("decimals", "first_row"), [(6, 0), (2, 0), (6, 5)])
def test_dividend_adjusted_file_is_not_a_correction(service, decimals, first_row):
    prices = PRICES.round(decimals)
    publish_a_week(service, prices)
    published, rows = get_published_rows(service), get_walk_forward_rows(service)
    adjusted = pd.concat([PRICES[first_row:][:"2020-06-19"] * 0.9931, PRICES["2020-06-22":"2020-06-22"]]).round(
        decimals
    )
    assert assert_success(service.upload_dataset("desk", adjusted))["models"] == {}
    service.run_jobs()
    assert (get_published_rows(service)[:-1], get_published_rows(service)[-1]["cause"]) == (published, "market")
    assert (get_walk_forward_rows(service)["p_stress"] - rows["p_stress"]).abs().median() < 10.0**-decimals
    assert not assert_success(service.upload_dataset("desk", adjusted))["changed"]
    assert not assert_success(service.push_rows("desk", adjusted[-3:]))["changed"]
    assert_answer_matches_history(service)


def test_ranges_scaled_to_a_rounded_adjusted_close_are_not_a_correction(service):
    def make_vendor_file(factor, day):
        return PRICES[:day].assign(adj_close=PRICES["close"] * factor).round(2)

    service.set_time("2020-06-19 22:00")
    service.add_model("desk", make_vendor_file(0.4713, "2020-06-19"))
    service.set_time("2020-06-22 22:00")
    assert assert_success(service.upload_dataset("desk", make_vendor_file(0.4688, "2020-06-22")))["models"] == {}


def test_blank_end_of_one_series_needs_confirmation(service):
    wide = pd.DataFrame({"AAA": PRICES["close"], "BBB": PRICES["high"]})
    assert_success(service.upload_dataset("wide", wide))
    assert_reason(
        service.upload_dataset("wide", wide.assign(BBB=wide["BBB"][:3])), 409, "shrinking_dataset", series="BBB"
    )


def test_correction_within_an_adjusted_file_is_detected(service):
    seed_database(service)
    adjusted = (PRICES[:"2020-06-19"] * 0.9931).round(4)
    adjusted.loc["2020-06-17"] *= 0.96
    assert assert_success(service.upload_dataset("desk", adjusted))["models"]["desk"]["restated_days"] == [
        "2020-06-17",
        "2020-06-18",
    ]


@pytest.mark.parametrize("first_row", [1, 400])
def test_rolling_window_retains_earlier_history(service, first_row):
    seed_database(service)
    published, rows = get_published_rows(service), get_walk_forward_rows(service)
    result = assert_success(service.upload_dataset("desk", PRICES[first_row:][:"2020-06-22"]))
    assert (result["first_date"], result["added"], result["removed"]) == ("2018-06-01", 1, 0)
    service.run_jobs()
    assert get_published_rows(service)[:-1] == published and get_walk_forward_rows(service).equals(rows)
    assert (
        assert_success(service.upload_dataset("desk", PRICES[first_row:][:"2020-06-22"], confirm=True))["removed"] == 0
    )
    assert (
        assert_success(service.upload_dataset("desk", PRICES[first_row:][:"2020-06-22"], replace=True))["removed"]
        == first_row
    )


def test_rolling_window_retains_a_ticker_that_ended_before_it(service):
    service.set_time("2020-06-22 22:00")
    wide = pd.DataFrame({"AAA": PRICES["close"], "GONE": PRICES["high"][:50]})
    assert_success(service.upload_dataset("wide", wide[:"2020-06-19"]))
    result = assert_success(service.upload_dataset("wide", wide[60:][:"2020-06-22"]))
    assert (result["rows"], result["corrected"], result["removed"]) == (len(wide[60:][:"2020-06-22"]), 0, 0)


def test_empty_walk_forward_history_reports_the_reason(service):
    assert_success(service.upload_dataset("desk", PRICES[:200]))
    history = service.get_json("desk/history", version=service.declare_model("desk", **FAST_SPEC)["version"])
    assert history["rows"] == [] and get_note_codes(history) == ["too_short_for_walk_forward"]


def test_different_series_is_not_joined_to_the_stored_one(service):
    seed_database(service)
    other = make_price_frame("2018-09-04", "2020-06-22", seed=3)
    assert assert_success(service.upload_dataset("desk", other, confirm=True))["first_date"] == "2018-09-04"


def test_different_bar_frequency_is_rejected_for_a_served_model(service):
    seed_database(service)
    weekly = PRICES[:"2020-06-19"].resample("W-FRI").last()
    assert_reason(service.upload_dataset("desk", weekly), 422, "spacing_mismatch", model="desk")


def test_high_and_low_pushed_after_their_close_are_used(service):
    seed_database(service)
    bar = PRICES["2020-06-22":"2020-06-22"]
    assert_success(service.push_rows("desk", bar[["close"]]))
    assert_success(service.push_rows("desk", bar[["high", "low"]] * [1.03, 0.97]))
    service.set_time("2020-06-23 22:00")
    assert_success(service.push_rows("desk", PRICES["2020-06-23":"2020-06-23"]))
    assert_answer_matches_history(service)


def test_weekend_observation_pushed_after_mondays_bar_is_used(service):
    service.set_time("2020-06-19 22:00")
    assert_success(service.upload_dataset("spread", SPREAD[:"2020-06-19"]))
    publish_a_week(service, kind="gaussian_hmm", inputs={"term_10y2y": {"source": "dataset:spread"}})
    assert_success(service.push_rows("desk", PRICES["2020-06-22":"2020-06-22"]))
    assert_success(
        service.push_rows("spread", SPREAD["2020-06-19":"2020-06-19"].set_axis([pd.Timestamp("2020-06-20")]) + 0.1)
    )
    assert service.get_json("desk/regime")["inputs"]["term_10y2y"]["used"] == "2020-06-20"


def test_stopped_column_is_late_but_a_weekly_column_is_not(service):
    service.set_time("2020-06-18 22:00")
    fridays = make_spread_frame(PRICES.index, seed=2)["spread"][PRICES.index.day_of_week == 4]
    wide = pd.DataFrame({"AAA": PRICES["close"], "daily": SPREAD["spread"], "weekly": fridays})[:"2020-06-18"]
    wide.loc["2020-06-15":, "daily"] = np.nan
    inputs = {name: {"source": "dataset:desk", "column": name, "transform": "change", "lag": 1} for name in wide[:0]}
    service.add_model("desk", wide, column="AAA", inputs={name: inputs[name] for name in ("daily", "weekly")})
    answer = service.get_json("desk/regime")
    assert (answer["status"], [input_status["late"] for input_status in answer["inputs"].values()]) == (
        "degraded",
        [False, True, False],
    )


def test_each_ticker_of_a_wide_file_has_its_own_calendar(service):
    service.set_time("2020-06-21 12:00")
    days = pd.date_range("2018-06-01", "2020-06-20", name="date")
    coin = make_price_frame("2016-01-04", seed=1)["close"][: len(days)].set_axis(days)
    assert_success(service.upload_dataset("wide", pd.DataFrame({"AAA": PRICES["close"][:"2020-06-19"], "COIN": coin})))
    for name in ("AAA", "COIN"):
        service.declare_model(name, prices="dataset:wide", column=name, **FAST_SPEC)
    service.set_time("2020-06-22 12:00")
    states = assert_success(service.reader.get("/v1/models"))["models"]
    assert [(state["spec"]["calendar"], state["status"]) for state in states] == [("XNYS", "ok"), ("24/7", "stale")]


def test_slow_refit_job_does_not_overwrite_a_later_correction(service, monkeypatch):
    seed_database(service)
    rows, day = get_walk_forward_rows(service), PRICES["2019-03-01":"2019-03-01"]
    assert_success(service.push_rows("desk", day * 0.9, correction=True))

    def revert_correction():
        assert_success(service.push_rows("desk", day, correction=True))
        service.run_jobs()

    run_before_job_commit(monkeypatch, revert_correction)
    service.run_jobs()
    assert get_walk_forward_rows(service).equals(rows)


def test_published_answer_remains_after_its_bar_is_withdrawn(service):
    seed_database(service)
    published = service.get_json("desk/regime", as_of="2020-06-17")
    assert_success(service.upload_dataset("desk", PRICES[:"2020-06-19"].drop("2020-06-17"), confirm=True))
    assert service.get_json("desk/regime", as_of="2020-06-17") == published


def test_pinned_version_reads_a_dataset_that_the_current_version_does_not(service):
    seed_database(service)
    assert_success(service.upload_dataset("next", PRICES[:"2020-06-22"]))
    assert service.declare_model("desk", prices="dataset:next", **FAST_SPEC)["promoted"]
    assert service.get_json("desk/regime", version=1)["as_of"] == "2020-06-19"
    assert_success(service.push_rows("desk", PRICES["2020-06-22":"2020-06-22"]))
    assert service.get_json("desk/regime", version=1)["as_of"] == "2020-06-22"


def test_date_with_a_pending_refit_is_not_ready(service):
    service.set_time("2019-12-31 22:00")
    service.add_model("desk", PRICES[:"2019-12-31"])
    service.set_time("2020-01-07 22:00")
    assert_success(service.push_rows("desk", PRICES["2020-01-02":"2020-01-07"]))
    assert_problem(service.get_response("desk/regime", as_of="2020-01-03"), 503, "not_ready")
    service.run_jobs()
    assert service.get_json("desk/regime", as_of="2020-01-03")["as_of"] == "2020-01-03"


@pytest.mark.parametrize(("period", "last_date"), [("W", "2020-06-14"), ("ME", "2020-05-31")])
def test_period_labelled_by_its_future_end_is_dropped(service, period, last_date):
    service.set_time("2020-06-17 22:00")
    assert (
        assert_success(service.upload_dataset("bars", PRICES[:"2020-06-17"].resample(period).last()))["last_date"]
        == last_date
    )


@pytest.mark.parametrize(
    "body",
    [
        {"date": "2020-06-22", "close": 101.5},
        [{"Date": "2020-06-22T00:00:00.000Z", "Close": 101.5}],
        {"rows": [{"date": "2020-06-22", "value": 101.5}]},
        [{"date": "2020-06-22", "Adj Close": 101.5}],
    ],
)
def test_push_accepts_common_row_formats(service, body):
    service.set_time("2020-06-22 22:00")
    assert_success(service.upload_dataset("desk", PRICES[:20].set_axis(PRICES[:"2020-06-19"].index[-20:])))
    assert_success(service.admin.post("/v1/admin/datasets/desk/rows", json=body))
    (value,) = assert_success(service.admin.get("/v1/admin/datasets/desk/rows/2020-06-22"))
    assert (value["column"], value["value"]) == ("close", 101.5)
