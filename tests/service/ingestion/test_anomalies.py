"""An anomalous price is never served as `ok` or treated as a return, by any write path."""

import numpy as np
import pandas as pd
import pytest

from regime_service.jobs.refresh import refresh_datasets
from regime_service.sources.table import SourceTable
from tests.service.harness import (
    FAST_SPEC,
    assert_problem,
    assert_reason,
    assert_success,
    cache_database_setup,
    frame_to_rows,
    get_note,
    get_note_codes,
    make_price_frame,
    make_spread_frame,
)

PRICES = make_price_frame("2018-06-01", "2020-09-30", volatilities=(0.006, 0.015))
LAST, NEXT, AFTER = "2020-06-19", "2020-06-22", "2020-06-23"
STORED, BAR = PRICES[:LAST], PRICES[NEXT:NEXT]


class StubProvider:
    def __init__(self, frame):
        self.frame = frame

    def fetch(self, _reference, _now):
        return SourceTable(self.frame, calendar="XNYS")


def format_prices(prices, column):
    return pd.DataFrame({column: prices["close"], "BBB": PRICES["high"].reindex(prices.index)}) if column else prices


@cache_database_setup
def seed_database(service, dataset, column, level):
    service.set_time(f"{LAST} 22:00")
    if dataset == "desk":
        assert_success(service.upload_dataset("desk", format_prices(STORED * level, column)))
    prices = "dataset:desk" if dataset == "desk" else dataset
    assert service.declare_model("desk", prices=prices, column=column, auto_retrain=False, **FAST_SPEC)["promoted"]


class Feed:
    """The model `desk`, and one write path by which to send its data."""

    def __init__(self, service, write_path, level=1.0):
        self.service, self.write_path = service, write_path
        self.dataset, self.column = (
            "yahoo:DESK" if write_path == "provider" else "desk",
            "AAA" if "wide" in write_path else None,
        )
        service.providers = StubProvider(STORED * level)
        seed_database(service, self.dataset, self.column, level)
        self.initial_answer = service.get_json("desk/regime")

    def send_prices(self, prices):
        self.service.set_time(prices.index[-1] + pd.Timedelta(hours=22))
        if self.write_path == "provider":
            self.service.providers.frame = prices
            assert refresh_datasets(self.service.database, self.service.providers, force=True) == {}
            return self.service.model_cache.sync()
        if "push" in self.write_path:
            return self.service.push_rows("desk", format_prices(prices[NEXT:], self.column), correction=True)
        return self.service.upload_dataset("desk", format_prices(prices, self.column))

    def resolve_anomaly(self, verdict, **fields):
        body = {"date": NEXT, "verdict": verdict, "column": self.column, **fields}
        return self.service.admin.post(f"/v1/admin/datasets/{self.dataset}/settle", json=body)


WRITE_PATHS = ["upload", "push", "wide upload", "wide push", "provider"]


def make_scaled_prices(factor, through=NEXT, level=1.0):
    """Return the prices multiplied by `level`, and from `NEXT` on also by `factor`."""
    return level * pd.concat([STORED, PRICES[NEXT:through] * factor])


def assert_stale(service, anomaly_code):
    """Assert that every read is stale because of a rejected or stored anomaly on or after `NEXT`."""
    for path in ("regime", "forecast", f"regime?as_of={service.now.date()}", "regime?version=1"):
        assert_problem(service.reader.get(f"/v1/models/desk/{path}"), 503, "stale")
    state = service.get_json("desk")
    assert state["status"] == state["answer"]["status"] == "stale"
    (detail,) = state["note_details"]["detail"]
    fields = detail["fields"]
    if detail["code"] == "rejected_bar":
        assert (fields["anomaly"], fields["date"]) == (anomaly_code, NEXT)
    else:
        assert (detail["code"], fields["anomaly_codes"]) == ("anomalous_price", [anomaly_code])
        assert fields["anomaly_dates"] == [NEXT] or anomaly_code == "repeated"
    assert fields["needs_resolution"]
    assert service.get_json("desk/regime", known_at=service.now.isoformat())["status"] == "stale"
    return state["answer"]


@pytest.mark.parametrize("write_path", WRITE_PATHS)
def test_split_is_stale_until_declared_and_then_causes_no_return(service, write_path):
    feed = Feed(service, write_path, level=0.05)
    response = feed.send_prices(make_scaled_prices(0.1, level=0.05))
    assert response is None or NEXT in response.text
    assert assert_stale(service, "jump")["next_volatility"] < 2 * feed.initial_answer["next_volatility"]

    assert_success(feed.resolve_anomaly("split", ratio=10))
    answer = service.get_json("desk/regime")
    assert (answer["status"], answer["as_of"]) == ("ok", NEXT)
    assert answer["values"]["return"] == pytest.approx(np.log(BAR["close"].iloc[0] / STORED["close"].iloc[-1]))
    assert service.get_json("desk/history", end=LAST)["rows"][-1]["close"] == pytest.approx(
        0.005 * STORED["close"].iloc[-1]
    )
    # The vendor first continues unadjusted, and then adjusts its history.
    for prices in (make_scaled_prices(0.1, AFTER, 0.05), 0.005 * PRICES[:"2020-06-24"]):
        feed.send_prices(prices)
        answer = service.get_json("desk/regime")
        assert (answer["status"], answer["as_of"]) == ("ok", str(prices.index[-1].date()))
        assert answer["next_volatility"] < 2 * feed.initial_answer["next_volatility"]


@pytest.mark.parametrize("write_path", WRITE_PATHS)
def test_real_halving_is_stale_until_confirmed_and_then_signals_stress(service, write_path):
    feed = Feed(service, write_path)
    feed.send_prices(make_scaled_prices(0.5))
    assert_stale(service, "jump")
    service.restart()
    assert_stale(service, "jump")
    assert_success(feed.resolve_anomaly("real"))
    answer = service.get_json("desk/regime")
    assert (answer["status"], answer["signal"], answer["doubts"]) == ("ok", "stress", [])


@pytest.mark.parametrize("write_path", WRITE_PATHS)
def test_bad_tick_is_stale_until_corrected(service, write_path):
    feed = Feed(service, write_path)
    feed.send_prices(make_scaled_prices(100))
    assert_stale(service, "jump")
    feed.send_prices(make_scaled_prices(1))
    assert service.get_json("desk/regime")["status"] == "ok"


@pytest.mark.parametrize("write_path", ["upload", "provider"])
def test_past_bad_tick_is_treated_as_missing_with_a_note(service, write_path):
    feed, prices = Feed(service, write_path), PRICES[:AFTER].copy()
    prices.loc[NEXT] *= 0.01
    feed.send_prices(prices)
    answer = service.get_json("desk/regime")
    assert answer["status"] == "ok" and answer["next_volatility"] < 2 * feed.initial_answer["next_volatility"]
    assert get_note(service.get_json("desk/history"), "anomaly")["date"] == NEXT


def test_level_shift_remains_anomalous_after_later_bars(service):
    feed = Feed(service, "upload")
    feed.send_prices(make_scaled_prices(0.25, "2020-06-26"))
    assert_stale(service, "jump")
    assert (
        assert_success(service.upload_dataset("desk", make_scaled_prices(0.25, "2020-06-26"), confirm=True))["doubts"]
        == []
    )
    answer = service.get_json("desk/regime")
    crash_day = service.get_json("desk/regime", as_of=NEXT)
    assert (answer["status"], crash_day["signal"]) == ("ok", "stress") and crash_day["values"]["return"] < -1


def test_confirmation_does_not_apply_to_a_replacement_value(service):
    feed = Feed(service, "push")
    service.set_time(f"{NEXT} 22:00")
    assert_success(service.push_rows("desk", BAR / 2, confirm=True))
    assert service.get_json("desk/regime")["signal"] == "stress"
    assert_problem(feed.send_prices(make_scaled_prices(100)), 422, "suspect_data")
    assert_success(service.upload_dataset("desk", make_scaled_prices(100)))
    assert_stale(service, "jump")


def test_small_split_can_be_declared_with_its_bar(service):
    Feed(service, "push")
    service.set_time(f"{NEXT} 22:00")
    assert_success(service.push_rows("desk", BAR / 1.25, split=1.25))
    assert abs(service.get_json("desk/regime")["values"]["return"]) < 0.05


def test_rejected_bar_can_be_resolved_as_missing(service):
    feed = Feed(service, "push")
    assert_problem(feed.send_prices(make_scaled_prices(0)), 422, "non_positive_price")
    assert_problem(feed.resolve_anomaly("real"), 422, "non_positive_price")
    assert_success(feed.resolve_anomaly("missing"))
    assert service.get_json("desk/regime") == feed.initial_answer


@pytest.mark.parametrize("write_path", ["upload", "push", "provider"])
def test_close_far_outside_its_range_makes_the_answer_stale(service, write_path):
    feed = Feed(service, write_path)
    feed.send_prices(pd.concat([STORED, BAR * [0.6, 1, 1]]))
    assert_stale(service, "outside_range")


@pytest.mark.parametrize("write_path", ["upload", "push", "wide push"])
def test_repeated_bars_make_the_answer_stale_even_after_a_retrain(service, write_path):
    feed = Feed(service, write_path)
    assert_success(feed.send_prices(STORED.reindex(PRICES[:"2020-06-26"].index, method="ffill")))
    assert_stale(service, "repeated")
    service.retrain_model("desk")
    assert_problem(service.get_response("desk/regime"), 503, "stale")


@pytest.mark.parametrize("day", ["2020-07-03", "2020-07-04"])
def test_bar_on_a_market_holiday_is_rejected(service, day):
    feed = Feed(service, "push")
    assert_success(feed.send_prices(PRICES[:"2020-07-02"]))
    service.set_time(f"{day} 22:00")
    initial_answer, row = (
        service.get_json("desk/regime"),
        PRICES.loc[["2020-07-06"]].set_axis([pd.Timestamp(day)]).rename_axis("date"),
    )
    assert_reason(service.push_rows("desk", row), 422, "suspect_data", "market_closed", date=day)
    uploaded = assert_success(service.upload_dataset("desk", pd.concat([PRICES[:"2020-07-02"], row])))
    assert get_note(uploaded, "market_closed")["date"] == day
    assert service.get_json("desk/regime") == initial_answer


@pytest.mark.parametrize("skipped", [[], [40, 90, 200]], ids=["24/5", "weekdays"])
def test_intraday_bar_is_unfinished_when_the_closing_time_is_unknown(service, skipped):
    days = pd.bdate_range(end=NEXT, periods=400, name="date").delete(skipped)
    prices = PRICES[: len(days)].set_axis(days)
    service.set_time(f"{NEXT} 10:00")
    assert assert_success(service.upload_dataset("desk", prices))["last_date"] == LAST
    assert_reason(service.push_rows("desk", prices[-1:] * 1.01), 422, "future_date", "unfinished_bar", date=NEXT)
    service.set_time(f"{NEXT} 21:00")
    assert_success(service.push_rows("desk", prices[-1:]))


def test_mid_month_row_is_rejected_from_a_monthly_dataset(service):
    service.set_time("2020-07-01 22:00")
    assert_success(service.upload_dataset("desk", PRICES[:"2020-05-31"].resample("ME").last()))
    row = PRICES.loc[["2020-06-08"]]
    assert_reason(service.push_rows("desk", row), 422, "suspect_data", "duplicate_period", date="2020-06-08")


@pytest.mark.parametrize("write_path", ["upload", "push", "provider"])
def test_fall_across_a_gap_is_a_return_and_reports_the_missing_sessions(service, write_path):
    feed = Feed(service, write_path)
    response = feed.send_prices(
        pd.concat([STORED, STORED[-1:].set_axis([pd.Timestamp("2020-08-03")]).rename_axis("date") * 0.7])
    )
    answer = service.get_json("desk/regime")
    assert (answer["status"], answer["signal"]) == ("ok", "stress")
    assert get_note(answer, "missing_bars")["missing_count"] == 30
    if response is not None:
        missing = get_note(assert_success(response), "missing_sessions")["dates"]
        assert (len(missing), missing[0]) == (29, NEXT)


def test_single_missing_session_is_reported(service):
    response = Feed(service, "push").send_prices(PRICES[:AFTER].drop(NEXT))
    result = assert_success(response)
    assert get_note_codes(result) == ["missing_sessions"]
    assert get_note(result, "missing_sessions") == {"calendar": "XNYS", "dates": [NEXT]}


def test_anomalous_input_degrades_its_model(service):
    service.set_time(f"{LAST} 22:00")
    rates = make_spread_frame(PRICES.index) + 2
    assert_success(service.upload_dataset("rates", rates[:"2020-06-18"]))
    service.add_model("desk", STORED, inputs={"term_10y2y": {"source": "dataset:rates"}})
    service.set_time(f"{NEXT} 22:00")
    assert_problem(service.push_rows("rates", rates[LAST:LAST] * 100), 422, "suspect_data")
    assert_success(service.upload_dataset("rates", pd.concat([rates[:"2020-06-18"], rates[LAST:LAST] * 100])))
    assert_success(service.push_rows("desk", BAR))
    answer = service.get_json("desk/regime")
    assert (answer["status"], answer["values"]["term_10y2y"]) == ("degraded", None)
    assert get_note(answer, "excluded_data", "detail")["anomalous_series"] == ["term_10y2y"]
    assert [anomaly["code"] for anomaly in answer["doubts"]] == ["jump"]


def test_different_series_needs_confirmation_and_a_new_fit(service):
    feed = Feed(service, "upload")
    other = make_price_frame("2018-06-01", NEXT, seed=9, volatilities=(0.03, 0.06))
    assert_reason(feed.send_prices(other), 409, "different_series", series="close")
    assert service.get_json("desk/regime") == feed.initial_answer
    assert_success(service.upload_dataset("desk", other, confirm=True))
    assert_reason(service.get_response("desk/regime"), 503, "stale", "replaced_series", revision=2, version=1)
    assert_problem(service.get_response("desk/viterbi"), 409, "different_series")
    service.run_jobs()
    assert (
        assert_success(service.promote_version("desk", service.get_json("desk")["held"]["version"]))["status"] == "ok"
    )
    assert_problem(service.admin.post("/v1/admin/models/desk/rollback"), 409, "different_series")


def test_only_data_over_a_year_old_is_historical_and_has_no_later_answers(service):
    service.set_time("2020-08-11 22:00")
    assert get_note(assert_success(service.upload_dataset("desk", STORED)), "stale_dataset")["last_date"] == LAST
    service.declare_model("desk", **FAST_SPEC)
    assert_reason(service.get_response("desk/regime"), 503, "stale", "prices_overdue", last_date=LAST)
    service.declare_model("desk", **FAST_SPEC, historical=True)
    assert [service.get_json("desk/regime", **query)["status"] for query in ({}, {"as_of": "2020-06-21"})] == 2 * [
        "historical"
    ]
    assert_problem(service.get_response("desk/regime", as_of="2020-08-11"), 503, "stale")
    assert service.get_json("desk/regime", as_of=NEXT, allow_stale=True)["status"] == "stale"


def test_scored_rows_must_continue_the_stored_data_or_reach_the_minimum_count(service):
    Feed(service, "push")

    def score_rows(rows):
        return service.reader.post("/v1/models/desk/score", json=frame_to_rows(rows))

    (row,) = assert_success(score_rows(BAR * 0.95))["rows"]
    assert assert_success(score_rows(pd.concat([STORED[-1:], BAR * 0.95])))["rows"][-1] == row
    assert_problem(score_rows(PRICES[-3:]), 422, "too_few_rows")
    assert_problem(score_rows(BAR / 4), 422, "suspect_data")
    assert len(assert_success(score_rows(PRICES[-30:]))["rows"]) == 30
    service.set_time(f"{NEXT} 22:00")
    assert_success(service.push_rows("desk", BAR * 0.95))
    assert row["p_stress"] == pytest.approx(service.get_json("desk/regime")["probabilities"]["stress"])
