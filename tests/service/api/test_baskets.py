"""Baskets over HTTP: covariance, portfolio risk, scenarios and moments."""

import io

import numpy as np
import pandas as pd
import pytest

import regimes
from regime_service.jobs.refresh import refresh_datasets
from regime_service.jobs.runner import JobRunner
from regimes.portfolio.basket import BasketTrack
from tests.fakes import run_fake_providers
from tests.regimes.baskets import make_basket_prices
from tests.service.api.problems import assert_problem_fields, get_field_errors
from tests.service.harness import FAST_SPEC, assert_problem, assert_success, make_price_frame

SESSIONS = make_price_frame("2018-06-01").index
PRICES = make_basket_prices(bars=len(SESSIONS))[0].set_axis(SESSIONS).round(4)
PRICES.iloc[:300, 0] = np.nan
INITIAL_PRICES = PRICES[:"2020-12-23"]
WEIGHTS = {"A0": 0.6, "A3": -0.4}


@pytest.fixture
def basket_service(service):
    service.set_time("2020-12-23 23:00")
    service.add_model("book", INITIAL_PRICES, assets="all")
    return service


def post_portfolio(service, weights=WEIGHTS, model="book", **body):
    return service.reader.post(f"/v1/models/{model}/portfolio", json={"weights": weights, **body})


def compute_library_forecast(service, prices):
    basket, version = regimes.Basket(prices), regimes.Fit.model_validate(service.get_json("book/versions/1"))
    fits = regimes.adopted(regimes.refits(basket, regimes.Recipe(**FAST_SPEC)))
    return BasketTrack(basket, regimes.follow([*fits, version], basket)).forecast


def test_basket_supports_every_read_and_matches_the_library_after_pushes(basket_service):
    for route in ("history", "viterbi", "transitions", "states", "forecast", "versions", "evaluation"):
        basket_service.get_json(f"book/{route}")
    assert basket_service.get_json("book/regime", as_of="2020-06-01")["as_of"] == "2020-06-01"
    assert_success(
        basket_service.reader.post("/v1/models/book/backtest", json={"weights": {"calm": WEIGHTS, "stress": 0}})
    )
    assert_success(basket_service.reader.post("/v1/models/book/what-if", json={"returns": [-0.02]}))
    assert assert_success(basket_service.reader.get("/v1/universes"))["universes"] == []

    for day in ("2020-12-24", "2020-12-28"):
        basket_service.set_time(f"{day} 23:00")
        assert_success(basket_service.push_rows("book", PRICES[day:day]))
    forecast, answer, result = (
        compute_library_forecast(basket_service, PRICES[:day]),
        basket_service.get_json("book/regime"),
        basket_service.get_json("book/covariance"),
    )
    assert (answer["as_of"], answer["status"], result["as_of"], result["assets"]) == (day, "ok", day, list(PRICES))
    assert answer["probabilities"] == pytest.approx(forecast.reading.probabilities)
    np.testing.assert_allclose(result["matrix"], forecast.covariance())
    stress = basket_service.get_json("book/covariance", regime="stress")
    np.testing.assert_allclose(stress["annual_volatilities"], forecast.volatilities()["stress"])
    np.testing.assert_allclose(stress["correlations"], forecast.correlations("stress"))
    risk, expected = assert_success(post_portfolio(basket_service, horizon=10)), forecast.portfolio(WEIGHTS, 10)
    assert risk["value_at_risk"] == pytest.approx(expected.value_at_risk)
    assert risk["by_regime"]["stress"]["contributions"] == pytest.approx(expected.by_regime["stress"].contributions)
    text = basket_service.get_response("book/scenarios", horizon=5, paths=7, format="csv").text
    np.testing.assert_allclose(pd.read_csv(io.StringIO(text), index_col=0), forecast.scenarios(5, 7))

    basket_service.set_time("2020-12-30 12:00")
    for response in (
        basket_service.get_response("book/covariance"),
        post_portfolio(basket_service),
        basket_service.get_response("book/scenarios"),
    ):
        assert_problem(response, 503, "stale")
    assert basket_service.get_json("book/covariance", allow_stale=True)["status"] == "stale"


def test_split_in_one_asset_degrades_the_answer_until_resolved(basket_service):
    split = PRICES["2020-12-24":] / [1, 1, 4, 1]
    basket_service.set_time("2020-12-24 23:00")
    assert_success(basket_service.push_rows("book", split[:1]))
    for response in (
        basket_service.get_json("book/regime"),
        basket_service.get_json("book/covariance"),
        assert_success(post_portfolio(basket_service, {"A2": 1})),
    ):
        assert (response["as_of"], response["status"]) == ("2020-12-24", "degraded")
        assert response["note_details"]["detail"][0]["fields"]["rejected_series"] == ["A2"]
    assert basket_service.get_json("book/covariance")["annual_volatilities"][2] < 0.5
    unaffected = assert_success(post_portfolio(basket_service, WEIGHTS | {"A2": 0}))
    assert (unaffected["status"], unaffected["detail"], unaffected["notes"]) == ("ok", None, [])

    assert_success(
        basket_service.admin.post(
            "/v1/admin/datasets/book/settle",
            json={"column": "A2", "date": "2020-12-24", "verdict": "split", "ratio": 4},
        )
    )
    assert basket_service.get_json("book/regime")["status"] == "ok"
    expected = compute_library_forecast(basket_service, PRICES[:"2020-12-24"])
    np.testing.assert_allclose(basket_service.get_json("book/covariance")["matrix"], expected.covariance())


def test_blank_last_prices_degrade_only_the_portfolios_that_hold_the_asset(basket_service):
    previous = assert_success(post_portfolio(basket_service, {"A1": 1}))
    basket_service.set_time("2020-12-28 23:00")
    assert_success(basket_service.push_rows("book", PRICES["2020-12-24":"2020-12-28"].drop(columns="A1")))
    held, other = (assert_success(post_portfolio(basket_service, weights)) for weights in ({"A1": 1}, WEIGHTS))
    assert (held["status"], held["unreliable_assets"], other["status"]) == ("degraded", ["A1"], "ok")
    assert held["value_at_risk"]["1%"] > 1.3 * previous["value_at_risk"]["1%"]
    assert basket_service.get_response("book/scenarios", format="csv").headers["X-Regimes-Status"] == "degraded"


def test_stopped_feeds_stay_degraded_and_keep_their_csv_columns(service):
    service.set_time("2020-12-23 23:00")
    service.add_model("book", INITIAL_PRICES.assign(A1=INITIAL_PRICES["A1"][:-100]), assets="all")
    assert service.get_json("book/regime")["status"] == service.get_json("book/covariance")["status"] == "degraded"
    for route in ("covariance", "scenarios"):
        table = pd.read_csv(io.StringIO(service.get_response(f"book/{route}", format="csv").text), index_col=0)
        assert table.isna().all().to_dict() == {"A0": False, "A1": True, "A2": False, "A3": False}
    assert assert_success(post_portfolio(service))["status"] == "ok"
    assert_problem_fields(post_portfolio(service, {"A1": 1}), 422, "too_few_rows", "no_asset_forecast")


def test_figures_do_not_change_when_a_replay_is_stored(service):
    def read_figures():
        risk = assert_success(post_portfolio(service, horizon=5, historical=True))
        return risk, service.get_json("book/covariance", regime="stress", historical=True)

    def assert_replay_changes_nothing():
        figures = read_figures()
        assert assert_success(service.admin.get("/v1/admin/jobs", params={"state": "queued"}))
        service.run_jobs()
        service.restart()  # Discards the cached forecast.
        assert read_figures() == figures

    service.set_time("2020-12-23 23:00")
    assert_success(service.upload_dataset("book", INITIAL_PRICES))
    spec = {"prices": "dataset:book", "assets": "all", **FAST_SPEC}
    job = assert_success(service.admin.put("/v1/admin/models/book", json=spec))["job"]
    JobRunner(service.database, service.providers).run_job(job["id"])  # The job's second phase is the replay.
    service.model_cache.sync()
    assert_replay_changes_nothing()
    assert_success(service.push_rows("book", INITIAL_PRICES[["A2"]].iloc[100:101] * 1.05, correction=True))
    assert_replay_changes_nothing()


def test_late_asset_price_corrects_the_answer(basket_service):
    basket_service.set_time("2020-12-24 23:00")
    row = PRICES["2020-12-24":"2020-12-24"]
    assert_success(basket_service.push_rows("book", row[["A0", "A1", "A2"]]))
    note = basket_service.get_json("book/regime")["note_details"]["notes"][0]
    assert (note["code"], note["fields"]) == ("assets_without_price", {"date": "2020-12-24", "assets": ["A3"]})
    assert_success(basket_service.push_rows("book", row[["A3"]]))
    answer, forecast = (
        basket_service.get_json("book/regime"),
        compute_library_forecast(basket_service, PRICES[:"2020-12-24"]),
    )
    assert (answer["revision"], answer["notes"]) == (2, forecast.reading.notes)
    assert answer["next_volatility"] == pytest.approx(forecast.reading.next_volatility)


def test_basket_of_separate_datasets_waits_for_every_asset(service):
    service.set_time("2020-12-23 23:00")
    for name in ("A1", "A2"):
        assert_success(service.upload_dataset(name, INITIAL_PRICES[name].to_frame("close")))
    job = assert_success(
        service.admin.put("/v1/admin/models/book", json={"assets": ["dataset:A1", "dataset:A2"], **FAST_SPEC})
    )["job"]
    assert service.finish_job(job)["promoted"]
    service.set_time("2020-12-24 19:00")
    for name, day in (("A1", "2020-12-23"), ("A2", "2020-12-24")):
        assert_success(service.push_rows(name, PRICES.loc["2020-12-24":"2020-12-24", name].to_frame("close")))
        result = service.get_json("book/covariance")
        assert (result["as_of"], result["status"], result["assets"]) == (day, "ok", ["A1", "A2"])


def test_basket_of_symbols_is_fetched_and_refreshed(service, tmp_path):
    with run_fake_providers(lambda: service.now) as fakes:
        service.providers = fakes.make_fetcher(tmp_path / "providers")
        for name in ("A1", "A2"):
            fakes.yahoo.add(name, pd.DataFrame(dict.fromkeys(("close", "high", "low"), PRICES[name])))
        service.set_time("2020-12-23 23:00")
        assert service.declare_model("book", assets=["yahoo:a1", "yahoo:A2"], **FAST_SPEC)["promoted"]
        service.set_time("2020-12-24 23:00")
        assert not refresh_datasets(service.database, service.providers)
    service.run_jobs()
    result, answer = service.get_json("book/covariance"), service.get_json("book/regime")
    assert (result["as_of"], result["status"], result["assets"], answer["revision"]) == (
        "2020-12-24",
        "ok",
        ["A1", "A2"],
        1,
    )


def test_assets_all_includes_a_new_column_at_the_next_fit(basket_service):
    assert_success(
        basket_service.upload_dataset("book", INITIAL_PRICES.assign(**{"=NEW": INITIAL_PRICES["A1"][-100:] ** 0.5}))
    )
    assert basket_service.get_json("book/covariance")["assets"] == list(PRICES)
    assert basket_service.retrain_model("book")["promoted"]
    assert basket_service.get_json("book/covariance")["assets"] == [*PRICES, "=NEW"]
    assert ",=" not in (text := basket_service.get_response("book/covariance", format="csv").text) and "\n=" not in text


def test_invalid_basket_requests_report_the_invalid_value(basket_service):
    def put_spec(**spec):
        return basket_service.admin.put("/v1/admin/models/other", json={"prices": "dataset:book", **spec})

    assert_problem_fields(put_spec(assets=["A1", "X", "Y"]), 422, "unknown_asset", assets=["X", "Y"])
    assert_problem_fields(put_spec(assets=["A1", "a1"]), 422, "invalid_basket", "duplicate_asset", assets=["A1", "a1"])
    assert get_field_errors(put_spec(assets=["A1"]))[0] == ("assets", "too_short")
    assert get_field_errors(put_spec(assets=["A1", "A1"])) == [("body", "duplicate_assets")]
    assert get_field_errors(put_spec(assets="all", column="A1")) == [("body", "invalid_basket_option")]
    assert_problem_fields(post_portfolio(basket_service, {"X": 1}), 422, "unknown_asset", assets=["X"])
    response = post_portfolio(basket_service, {"A1": "NaN"})
    assert_problem_fields(response, 422, "invalid_weights", "non_finite_weights", assets=["A1"])
    assert_problem_fields(post_portfolio(basket_service, horizon=64), 422, "invalid_horizon", maximum=63)
    response = basket_service.get_response("book/covariance", regime="quiet")
    assert_problem_fields(response, 422, "unknown_regime", choices=["calm", "stress"])

    assert_success(
        basket_service.upload_dataset(
            "apart", pd.DataFrame({"old": INITIAL_PRICES["A1"][:310], "new": INITIAL_PRICES["A0"]})
        )
    )
    [error] = basket_service.declare_model("apart", assets="all")["note_details"]["error"]
    assert (error["code"], error["fields"]["assets"]) == ("short_common_history", ["old", "new"])


def test_moments_group_another_series_returns_by_regime(service):
    service.set_time("2020-12-23 23:00")
    service.add_model("one", INITIAL_PRICES, column="A3")
    assert_problem(post_portfolio(service, model="one"), 422, "not_a_basket")
    result = service.get_json("one/moments", source="dataset:one", column="A2")["by_regime"]
    rows = pd.DataFrame(service.get_json("one/history")["rows"])
    next_returns = (
        np.log(INITIAL_PRICES["A2"]).diff().shift(-1)[pd.DatetimeIndex(rows["date"][rows["regime"] == "stress"])]
    )
    assert (result["stress"]["bars"], result["stress"]["mean"]) == (
        next_returns.count(),
        pytest.approx(252 * next_returns.mean()),
    )
    assert result["stress"]["volatility"] - result["calm"]["volatility"] > result["stress"]["volatility_error"] > 0
