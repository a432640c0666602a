"""Intraday models through the HTTP API, against the library on the same rows."""

import io

import numpy as np
import pandas as pd
import pytest

import regimes
from regime_service.client import Client
from regime_service.store import datasets, events
from regimes.filtering import follow
from tests.service.harness import assert_problem, assert_reason, assert_success, cache_database_setup, get_note_codes

ZONE = "America/New_York"
SPEC = {"prices": "dataset:spx", "kind": "gaussian_hmm", "states": 2, "calendar": "XNYS"}
STORED_UNTIL = "2024-11-26 11:00"  # Tuesday; Thursday is a holiday, and Friday closes at 13:00


def make_rows(start="2024-08-26", end="2024-12-06", seed=0):
    """Return New York's 15-minute rows, stamped at their start."""
    days = pd.bdate_range(start, end).difference(pd.to_datetime(["2024-09-02", "2024-11-28"]))
    index = pd.DatetimeIndex([day + pd.Timedelta(minutes=570 + 15 * slot) for day in days for slot in range(26)])
    index = index[(index.normalize() != "2024-11-29") | (index.hour < 13)].tz_localize(ZONE).rename("date")
    random = np.random.default_rng(seed)
    volatilities = np.where(np.arange(len(index)) // 130 % 3 == 1, 0.003, 0.001)
    close = 100 * np.exp(np.cumsum(volatilities * random.standard_normal(len(index))))
    high, low = (close * np.exp(sign * volatilities * random.random(len(index))) for sign in (1, -1))
    return pd.DataFrame({"close": close, "high": high, "low": low}, index)


ROWS = make_rows()


def to_instant(local_time):
    return pd.Timestamp(local_time, tz=ZONE)


def format_utc(local_time):
    return to_instant(local_time).tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%SZ")


def set_clock(service, local_time):
    service.now = to_instant(local_time).tz_convert("UTC").to_pydatetime()


def select_rows(start, end, rows=ROWS):
    return rows[(rows.index >= to_instant(start)) & (rows.index < to_instant(end))]


def post_rows(service, rows, dataset="spx", **params):
    records = rows.astype(object).where(rows.notna(), None).assign(date=[time.isoformat() for time in rows.index])
    return service.admin.post(f"/v1/admin/datasets/{dataset}/rows", json=records.to_dict("records"), params=params)


def push_until(service, start, end):
    set_clock(service, end)
    return assert_success(post_rows(service, select_rows(start, end)))


@cache_database_setup
def add_models(service):
    set_clock(service, STORED_UNTIL)
    assert_success(service.upload_dataset("spx", select_rows("2024-01-01", STORED_UNTIL)))
    for name, bar in (("fine", "15min"), ("coarse", "30min")):
        job = service.declare_model(name, **SPEC, bar=bar)
        assert job["promoted"], job


@pytest.fixture
def desk(service):
    add_models(service)
    return service


def assert_matches_library(service, name, bar, rows):
    fit = regimes.Fit.model_validate(service.get_json(f"{name}/versions/{service.get_json(name)['version']}"))
    expected = follow([fit], regimes.Market(rows, bar=bar)).latest
    answer = service.get_json(f"{name}/regime")
    assert pd.Timestamp(answer["as_of"]) == expected.as_of
    assert answer["probabilities"] == pytest.approx(expected.probabilities, abs=1e-6)
    assert answer["next_volatility"] == pytest.approx(expected.next_volatility, rel=1e-6)


def load_daily(service, column="close"):
    return service.database.run_query(lambda db: datasets.load_frame(db, "spx", [column]))[column]


def test_models_with_different_bars_follow_one_dataset(desk):
    assert push_until(desk, STORED_UNTIL, "2024-11-26 11:15")["added"] == 1
    assert desk.get_json("fine/regime")["as_of"] == format_utc("2024-11-26 11:15")
    assert desk.get_json("coarse/regime")["as_of"] == format_utc(STORED_UNTIL)
    set_clock(desk, "2024-11-26 11:30")
    content = select_rows("2024-11-26 11:15", "2024-11-26 11:30").to_csv()
    assert_success(desk.admin.post("/v1/admin/datasets/spx/rows", content=content))
    push_until(desk, "2024-11-26 11:30", "2024-11-27 10:00")
    for name, bar in (("fine", "15min"), ("coarse", "30min")):
        assert_matches_library(desk, name, bar, select_rows("2024-01-01", "2024-11-27 10:00"))
    published = desk.get_json("coarse/history", view="published")["rows"]
    assert [row["date"] for row in published][-2:] == [format_utc("2024-11-26 11:30"), format_utc("2024-11-27 10:00")]
    assert desk.get_json("fine/monitoring")["forecast_count"] == 3
    assert [dataset["name"] for dataset in assert_success(desk.admin.get("/v1/admin/datasets"))] == ["spx"]


def test_a_bar_without_its_last_row_is_used_once_it_has_finished(desk):
    push_until(desk, STORED_UNTIL, "2024-11-26 11:15")
    set_clock(desk, "2024-11-26 11:29")
    assert desk.get_json("coarse/regime")["as_of"] == format_utc(STORED_UNTIL)
    running_row = select_rows("2024-11-26 11:15", "2024-11-26 11:30")
    assert_reason(post_rows(desk, running_row), 422, "future_date", "unfinished_bar")
    set_clock(desk, "2024-11-26 11:31")
    assert desk.get_json("coarse/regime")["as_of"] == format_utc("2024-11-26 11:30")
    assert_success(post_rows(desk, running_row))
    assert desk.get_json("coarse/regime")["revision"] == 2
    assert_matches_library(desk, "coarse", "30min", select_rows("2024-01-01", "2024-11-26 11:30"))


def test_an_answer_is_stale_only_when_a_bar_of_a_session_is_overdue(desk):
    set_clock(desk, "2024-11-26 11:22")
    assert desk.get_json("fine/regime")["status"] == "ok"
    set_clock(desk, "2024-11-26 11:23")
    assert_problem(desk.get_response("fine/regime"), 503, "stale")
    assert_success(post_rows(desk, select_rows(STORED_UNTIL, "2024-11-26 11:15") * np.nan))
    assert desk.get_json("fine/regime")["valid_until"] == format_utc("2024-11-26 11:37:30")
    start = "2024-11-26 11:15"
    for close, next_day in (("11-26 16:00", "11-27"), ("11-27 16:00", "11-29"), ("11-29 13:00", "12-02")):
        push_until(desk, start, start := f"2024-{close}")
        assert desk.get_json("fine/regime")["valid_until"] == format_utc(f"2024-{next_day} 09:52:30")
    set_clock(desk, "2024-11-29 16:00")
    assert desk.get_json("coarse/regime")["status"] == "ok"
    assert load_daily(desk).index[-1] == pd.Timestamp("2024-11-29")


def test_daily_bars_and_realized_variances_come_from_finished_days(desk):
    assert push_until(desk, STORED_UNTIL, "2024-11-26 15:45")["last_date"] == "2024-11-25"
    set_clock(desk, "2024-11-26 16:02")
    desk.get_json("fine/regime")
    rows = select_rows("2024-01-01", "2024-11-26 15:45")
    assert load_daily(desk).iloc[-1] == rows["close"].iloc[-1]
    rows = select_rows("2024-01-01", "2024-11-26 16:00")
    assert_success(post_rows(desk, rows[-1:]))
    days = rows.groupby(rows.index.date)
    assert load_daily(desk).to_numpy() == pytest.approx(days["close"].last().to_numpy())
    assert load_daily(desk, "high").to_numpy() == pytest.approx(days["high"].max().to_numpy())
    expected = days["close"].apply(lambda closes: (np.log(closes).diff() ** 2).sum())
    assert load_daily(desk, "close\trealized_variance").to_numpy() == pytest.approx(expected.to_numpy())


def test_a_daily_model_reads_the_realized_variance_of_intraday_rows(service):
    rows = make_rows("2023-06-01")
    service.add_model("spx", rows)
    fit, answer = regimes.Fit.model_validate(service.get_json("spx/versions/1")), service.get_json("spx/regime")
    market = regimes.Market(rows)
    assert answer["as_of"] == "2024-12-06"
    assert answer["next_volatility"] == pytest.approx(follow([fit], market).latest.next_volatility, rel=1e-6)
    assert fit.diagnostics.log_likelihood == pytest.approx(regimes.fit(market, states=2).diagnostics.log_likelihood)


def test_a_correction_restates_answers_and_a_revert_undoes_it(desk):
    revision = push_until(desk, STORED_UNTIL, "2024-11-26 12:00")["revision"]
    corrected = select_rows("2024-11-25 15:45", "2024-11-25 16:00") * 1.002
    assert_problem(post_rows(desk, corrected), 409, "conflicting_rows")
    result = assert_success(post_rows(desk, corrected, correction=True))
    assert result["corrected"] == 1
    assert result["models"]["coarse"]["changed_days"][0] == format_utc("2024-11-25 16:00")
    assert load_daily(desk).iloc[-1] == corrected["close"].item()
    arrivals = assert_success(desk.admin.get(f"/v1/admin/datasets/spx/rows/{format_utc('2024-11-25 16:00')}"))
    assert [entry["revision"] for entry in arrivals if entry["column"] == "close"] == [1, revision + 1]
    assert_success(desk.admin.post("/v1/admin/datasets/spx/revert", json={"revision": revision}))
    desk.run_jobs()
    assert load_daily(desk).iloc[-1] == pytest.approx(corrected["close"].item() / 1.002)
    assert_matches_library(desk, "coarse", "30min", select_rows("2024-01-01", "2024-11-26 12:00"))


def test_a_bad_tick_suspends_the_answer_until_it_is_settled(desk):
    set_clock(desk, "2024-11-26 11:15")
    assert_problem(post_rows(desk, select_rows(STORED_UNTIL, "2024-11-26 11:15") * 10), 422, "suspect_data")
    assert_problem(desk.get_response("fine/regime"), 503, "stale")
    (feed,) = assert_success(desk.admin.get("/v1/admin/models/fine"))["feeds"]
    assert (feed["dataset"], feed["unsettled"][0]["date"]) == ("spx", format_utc("2024-11-26 11:15"))
    body = {"date": feed["unsettled"][0]["date"], "verdict": "split", "ratio": 0.1}
    assert_success(desk.admin.post("/v1/admin/datasets/spx/settle", json=body))
    set_clock(desk, "2024-11-26 16:00")
    result = assert_success(post_rows(desk, select_rows("2024-11-26 11:15", "2024-11-26 16:00") * 10))
    assert (result["held_back"], result["last_date"]) == ({}, "2024-11-26")
    for name in ("fine", "coarse"):
        answer = desk.get_json(f"{name}/regime")
        assert (answer["status"], answer["doubts"]) == ("ok", [])


def test_queries_take_instants_and_dates(desk):
    push_until(desk, STORED_UNTIL, "2024-11-26 12:00")
    for as_of, expected in (("11-25", "11-25 16:00"), ("11-25T10:40", "11-25 10:30"), ("11-26", "11-26 12:00")):
        assert desk.get_json("coarse/regime", as_of=f"2024-{as_of}")["as_of"] == format_utc(f"2024-{expected}")
    assert desk.get_json("coarse/regime", known_at=format_utc("2024-11-26 11:10"))["as_of"] == format_utc(STORED_UNTIL)
    bounds = {"start": "2024-11-25", "end": format_utc("2024-11-25 11:00")}
    expected = [format_utc(f"2024-11-25 {time}") for time in ("10:00", "10:30", "11:00")]
    for path in ("history", "viterbi"):
        assert [row["date"] for row in desk.get_json(f"coarse/{path}", **bounds)["rows"]] == expected
    csv, parquet = (desk.get_response("coarse/history", **bounds, format=name).content for name in ("csv", "parquet"))
    assert pd.read_csv(io.BytesIO(csv))["date"].tolist() == expected
    assert pd.read_parquet(io.BytesIO(parquet))["date"].tolist() == list(map(pd.Timestamp, expected))
    assert len(desk.get_json("coarse/forecast", horizon=3, as_of="2024-11-25")["steps"]) == 3


def test_every_analysis_serves_an_intraday_model(desk):
    for path in ("states", "transitions", "evaluation", "timeline", "versions", "similar-periods", "uncertainty"):
        desk.get_json(f"coarse/{path}")
    desk.get_json("coarse/moments", source="dataset:spx")

    def post_query(path, body):
        return assert_success(desk.reader.post(f"/v1/{path}", json=body))

    assert post_query("models/coarse/what-if", {"returns": [-0.01]})["date"] == format_utc("2024-11-26 11:30")
    post_query("models/coarse/backtest", {"weights": [1, 0], "start": "2024-11-01", "source": "dataset:spx"})
    assert desk.declare_model("other", **SPEC | {"kind": "gaussian_mixture"}, bar="30min")["promoted"]
    assert len(post_query("comparisons", {"models": ["coarse", "other"], "view": "walk_forward"})["models"]) == 2
    push_until(desk, STORED_UNTIL, "2024-11-27 10:00")
    assert assert_success(desk.reader.get("/v1/universes/spx"))["counted"] == 3
    breadth = assert_success(desk.reader.get("/v1/universes/spx/history"))["rows"]
    assert [(row["date"], row["counted"]) for row in breadth[-2:]] == [("2024-11-26", 3), ("2024-11-27", 3)]


def test_the_client_sends_and_reads_timestamps(desk, monkeypatch):
    client = Client("http://localhost")
    monkeypatch.setattr(client._connection, "http", desk.admin)
    set_clock(desk, "2024-11-26 11:30")
    rows = select_rows(STORED_UNTIL, "2024-11-26 11:30")
    assert client.score("fine", rows).index.tolist() == (rows.index + pd.Timedelta("15min")).tolist()
    client.push("spx", rows[:1])
    client.push("spx", [{"date": rows.index[1], **rows.iloc[1]}])
    assert client.regime("fine", as_of=rows.index[1]).as_of == rows.index[1]
    assert client.history("coarse").index[-1] == to_instant("2024-11-26 11:30")


def test_a_new_period_schedules_a_retrain_and_events_have_instants(desk):
    push_until(desk, STORED_UNTIL, "2024-12-02 09:45")
    desk.run_jobs()
    assert desk.get_json("fine/states")["trained_through"] == format_utc("2024-12-02 09:45")
    with desk.database.read() as db:
        bodies = [event.body for event in events.list_events_after(db, 0) if event.type == "answer"]
    assert format_utc("2024-12-02 09:45") in bodies[-1]


def test_naive_rows_take_the_timezone_of_the_spec(service):
    set_clock(service, STORED_UNTIL)
    rows = select_rows("2024-10-01", STORED_UNTIL)
    assert "intraday_rows_aggregated" in get_note_codes(
        assert_success(service.upload_dataset("spx", rows.tz_localize(None)))
    )
    response = service.admin.put("/v1/admin/models/spx", json={**SPEC, "bar": "15min"})
    assert_reason(response, 422, "invalid_dates", "naive_timestamps", row=1)
    assert "timezone" in response.json()["remedies"]
    assert service.declare_model("spx", **SPEC, bar="15min", timezone=ZONE)["promoted"]
    set_clock(service, "2024-11-26 11:15")
    assert_success(post_rows(service, select_rows(STORED_UNTIL, "2024-11-26 11:15").tz_localize(None)))
    assert_matches_library(service, "spx", "15min", select_rows("2024-10-01", "2024-11-26 11:15"))


@pytest.mark.parametrize(
    ("times", "params", "reason", "row"),
    [
        (["2024-11-26 10:45", "2024-11-26 10:45"], {"timezone": ZONE}, "repeated_timestamp", 2),
        (["2024-11-03 00:45", "2024-11-03 01:00"], {"timezone": ZONE}, "ambiguous_timestamp", 2),
        (["2024-11-26 10:45"], {}, "naive_timestamps", 1),
    ],
)
def test_invalid_timestamps_name_their_row(service, times, params, reason, row):
    response = post_rows(service, pd.DataFrame({"close": 100.0}, pd.DatetimeIndex(times)), bar="15min", **params)
    assert_reason(response, 422, "invalid_dates", reason, row=row)


def test_rows_and_bars_of_another_length_are_refused(desk):
    response = desk.admin.put("/v1/admin/models/finer", json={**SPEC, "bar": "5min"})
    assert_reason(response, 422, "spacing_mismatch", "rows_longer_than_bar")
    set_clock(desk, "2024-11-26 16:00")
    finer_rows = pd.DataFrame({"close": 100.0}, pd.date_range(STORED_UNTIL, periods=5, freq="5min", tz=ZONE))
    assert_reason(post_rows(desk, finer_rows), 422, "spacing_mismatch", "row_length_mismatch")
    response = desk.upload_dataset("spx", load_daily(desk).to_frame(), replace=True)
    assert_reason(response, 422, "spacing_mismatch", "intraday_rows_in_use")


def test_a_basket_and_a_default_model_with_a_daily_input(service):
    set_clock(service, STORED_UNTIL)
    wide = pd.DataFrame({name: make_rows(seed=seed)["close"] for seed, name in enumerate("ABC")})
    spread = pd.DataFrame(
        {"value": np.random.default_rng(0).normal(2, 0.1, 150)}, pd.bdate_range(end="2024-11-26", periods=150)
    )
    assert_success(service.upload_dataset("wide", select_rows("2024-01-01", STORED_UNTIL, wide)))
    assert_success(service.upload_dataset("spread", spread[:-1].rename_axis("date")))
    inputs = {"spread": {"source": "dataset:spread", "transform": "level", "lag": 0}}
    for name, fields in (("basket", {"assets": "all"}), ("single", {"column": "A", "inputs": inputs})):
        job = service.declare_model(name, prices="dataset:wide", states=2, bar="30min", **fields)
        assert job["promoted"], job
    set_clock(service, "2024-11-26 16:00")
    assert_success(service.push_rows("spread", spread[-1:]))
    for start, end, used in (
        (STORED_UNTIL, "2024-11-26 16:00", None),
        ("2024-11-26 16:00", "2024-11-27 10:00", "2024-11-26"),
    ):
        set_clock(service, end)
        assert_success(post_rows(service, select_rows(start, end, wide), "wide"))
        answer = service.get_json("single/regime")
        assert (answer["status"], answer["inputs"]["spread"]["used"]) == ("ok", used)
        assert service.get_json("basket/covariance")["as_of"] == answer["as_of"] == format_utc(end)


def test_a_daily_model_can_become_an_intraday_one(service):
    service.add_model("spx", make_rows("2023-06-01")["close"], kind="gaussian_hmm")
    job = service.declare_model("spx", **SPEC, bar="4h")
    assert job["state"] == "succeeded", job
    assert assert_success(service.promote_version("spx", job["version"]))["as_of"] == format_utc("2024-12-06 16:00")
    assert service.get_json("spx/regime", allow_stale=True, as_of="2024-12-05")["as_of"] == format_utc(
        "2024-12-05 16:00"
    )


def test_a_dataset_can_be_built_by_pushes_and_each_column_finishes_its_own_day(service):
    wide = pd.DataFrame({"close_a": ROWS["close"], "close_b": ROWS["high"]})
    set_clock(service, "2024-11-21 09:45")
    assert_success(post_rows(service, select_rows("2024-11-21", "2024-11-21 09:45", wide), bar="15min"))
    set_clock(service, "2024-11-26 16:00")
    assert_success(post_rows(service, select_rows("2024-11-21 09:45", "2024-11-26 15:45", wide)))
    last_row = select_rows("2024-11-26 15:45", "2024-11-26 16:00", wide)
    assert_success(post_rows(service, last_row[["close_a"]]))
    assert [len(load_daily(service, name)) for name in wide] == [4, 3]
    assert_success(post_rows(service, last_row[["close_b"]]))
    assert [load_daily(service, name).iloc[-1] for name in wide] == last_row.iloc[0].tolist()


@pytest.mark.parametrize(
    ("late_trade_dates", "last_end", "expected_expiry"),
    [
        (["11-22"], "11-22 16:15", "11-25 09:52:30"),
        (["11-01", "11-08", "11-15"], "11-22 16:00", "11-25 09:52:30"),
        ([], "11-22 15:45", "11-22 16:07:30"),
    ],
)
def test_only_an_occasional_bar_after_the_close_is_optional(service, late_trade_dates, last_end, expected_expiry):
    late_rows = ROWS[ROWS.index.strftime("%m-%d %H:%M").isin([f"{day} 15:45" for day in late_trade_dates])]
    rows = pd.concat([ROWS, late_rows.shift(freq="15min")]).sort_index()
    set_clock(service, f"2024-{last_end}")
    assert_success(service.upload_dataset("spx", select_rows("2024-10-01", f"2024-{last_end}", rows)))
    assert service.declare_model("fine", **SPEC, bar="15min")["promoted"]
    assert service.get_json("fine/regime")["valid_until"] == format_utc(f"2024-{expected_expiry}")


def test_a_currency_is_not_stale_on_the_eve_of_a_holiday(service):
    index = pd.date_range("2024-10-01", "2024-12-24 16:00", freq="h", tz=ZONE, name="date")
    index = index[(index + pd.Timedelta("7h")).day_of_week < 5]
    closes = pd.Series(ROWS["close"].to_numpy()[: len(index)], index, name="close")
    set_clock(service, "2024-12-24 17:00")
    assert_success(service.upload_dataset("spx", closes))
    assert service.declare_model("fx", **SPEC | {"calendar": "24/5"}, bar="1h", timezone=ZONE)["promoted"]
    assert service.get_json("fx/regime")["valid_until"] == format_utc("2024-12-25 18:30")


def test_a_pushed_day_of_a_wide_dataset_has_a_realized_variance_only_where_it_is_whole(service):
    wide = pd.DataFrame({f"c{index}": ROWS["close"] for index in range(10)})["2024-11-11":"2024-11-26"]
    wide.loc["2024-11-26 09:30":"2024-11-26 12:00", ["c0", "c7"]] = np.nan
    wide.loc[wide.index.hour < 12, "c9"] = np.nan  # a shorter session on every day
    set_clock(service, "2024-11-25 16:00")
    assert_success(service.upload_dataset("spx", wide[:"2024-11-25"]))
    for start, end in (("09:30", "15:45"), ("15:45", "16:00")):
        set_clock(service, f"2024-11-26 {end}")
        assert_success(post_rows(service, select_rows(f"2024-11-26 {start}", f"2024-11-26 {end}", wide)))
    for name, is_whole in (("c0", False), ("c1", True), ("c7", False), ("c9", True)):
        expected = (np.log(wide[name]["2024-11-26"]).diff() ** 2).sum() if is_whole else None
        assert load_daily(service, f"{name}\trealized_variance").get("2024-11-26") == pytest.approx(expected)
