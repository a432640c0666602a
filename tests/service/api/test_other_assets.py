"""Backtests and similar periods of a served model, on other stored assets."""

import exchange_calendars
import pandas as pd
import pytest

import regimes
from tests.service.harness import assert_problem, assert_reason, assert_success, cache_database_setup, make_price_frame

PRICES = make_price_frame("2018-01-02")
ASSETS = pd.DataFrame({name: make_price_frame("2018-01-02", seed=seed)["close"] for seed, name in enumerate("AB", 1)})


@cache_database_setup
def store_model(service):
    service.add_model("spx", PRICES)
    assert_success(service.upload_dataset("wide", ASSETS))


@pytest.fixture(autouse=True)
def stored_model(service):
    store_model(service)


def run_backtest(service, **body):
    return service.reader.post("/v1/models/spx/backtest", json={"weights": [{"A": 1}, {"B": 1}], **body})


def test_backtest_of_other_assets_matches_the_library_and_follows_their_corrections(service):
    history, corrected = regimes.compute_history(PRICES, states=2), ASSETS.copy()
    corrected.iloc[-1] *= 1.01
    for assets in (ASSETS, corrected):
        assert_success(service.upload_dataset("wide", assets, confirm=True))
        expected = regimes.backtest(history, assets, [{"A": 1}, {"B": 1}])
        rows = assert_success(run_backtest(service, source="dataset:wide"))["rows"]
        assert [row["rule"] for row in rows] == pytest.approx(list(expected.equity["rule"]))


def test_similar_periods_match_the_library(service):
    body = service.get_json("spx/similar-periods", as_of="2020-06-30", source="dataset:wide", assets="B,dataset:spx")
    assets = pd.DataFrame({"B": ASSETS["B"], "spx": PRICES["close"]})
    expected = regimes.find_similar_periods(PRICES, "2020-06-30", assets, states=2).model_dump(mode="json")
    assert (body["periods"], body["outcomes"]) == (expected["periods"], expected["outcomes"])
    header = service.get_response("spx/similar-periods", format="csv").text.splitlines()[0]
    assert header.startswith("date,start,distance,outcome_close")


def test_similar_periods_of_a_stale_model_need_a_past_date(service):
    service.set_time("2021-01-04 12:00")
    service.add_model("live", PRICES)
    service.set_time("2021-01-11 12:00")
    for query in ({}, {"as_of": "2021-01-11"}):
        assert_problem(service.get_response("live/similar-periods", **query), 503, "stale")
    assert service.get_json("live/similar-periods", allow_stale=True)["status"] == "stale"
    assert service.get_json("live/similar-periods", as_of="2020-06-30")["status"] == "historical"


def test_invalid_assets_are_rejected(service):
    assert_problem(run_backtest(service, source="dataset:absent"), 404, "unknown_dataset")
    assert_reason(run_backtest(service, assets=["A"]), 422, "unknown_asset", "assets_require_sources")
    assert_problem(run_backtest(service, source="dataset:wide", assets=["A"]), 422, "unknown_asset")
    assert_problem(run_backtest(service, source="dataset:wide", assets=["C"]), 422, "unknown_column")


def test_asset_that_closes_before_the_model_cannot_trade_on_the_same_day(service):
    sessions = exchange_calendars.get_calendar("XTKS").sessions_in_range("2018-01-04", "2020-12-30")
    assert_success(service.upload_dataset("tokyo", PRICES.reindex(sessions.rename("date")).interpolate()))
    rule = {"source": "dataset:tokyo", "weights": [1, 0]}
    assert_reason(run_backtest(service, **rule, delay=0), 422, "invalid_input", "delay_too_short", asset="tokyo")
    assert_success(run_backtest(service, **rule))
