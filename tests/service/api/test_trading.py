"""What-if analyses and backtests, over HTTP."""

import io

import pandas as pd
import pytest

import regimes
from regimes.evaluation import backtest
from tests.service.api.problems import assert_problem_fields
from tests.service.harness import FAST_SPEC, assert_problem, assert_success, make_price_frame, make_spread_frame

PRICES = make_price_frame("2018-01-02")
RULE = {"calm": 1, "stress": 0.2}


def post_to_model(service, route, body, **params):
    return service.reader.post(f"/v1/models/desk/{route}", json=body, params=params)


def test_what_if_stores_nothing_and_equals_the_push(service):
    service.set_time("2020-12-23 23:00")
    rates = make_spread_frame(PRICES.index)
    assert_success(service.upload_dataset("spread", rates[:"2020-12-23"]))
    service.add_model("desk", PRICES[:"2020-12-23"], inputs={"term_10y2y": {"source": "dataset:spread"}})
    for day, move in (("2020-12-24", 0.002), ("2020-12-28", -0.04), ("2020-12-29", 0.01)):
        service.set_time(f"{day} 22:00")
        assert_success(service.push_rows("spread", rates[day:day]))
        last, serial = assert_success(post_to_model(service, "what-if", {}))["close"], service.model_cache.serial
        bar_range = {"high": last * 1.005, "low": last * 0.99} if move > 0 else {}
        result = assert_success(post_to_model(service, "what-if", {"returns": [move], **bar_range}))
        (scenario,) = result["scenarios"]
        assert (result["date"], scenario["return"], service.model_cache.serial) == (day, move, serial)
        bar = {name: scenario[name] for name in ("close", *bar_range)}
        assert_success(service.push_rows("desk", pd.DataFrame(bar, [pd.Timestamp(day)])))
        answer = service.get_json("desk/regime")
        for name in ("regime", "signal", "probabilities", "next_volatility", "quiet_bars_left"):
            assert scenario[name] == answer[name]
        risk = service.get_json("desk/forecast")["steps"][0]["value_at_risk"]["1%"]
        assert scenario["value_at_risk"] == pytest.approx(risk)

    response = post_to_model(service, "what-if", {"returns": [-0.69]})
    assert_problem_fields(response, 422, "suspect_data", "anomalous_scenario", anomaly_code="jump")
    service.set_time("2020-12-31 12:00")
    assert_problem(post_to_model(service, "what-if", {"returns": [0.01]}), 503, "stale")
    assert assert_success(post_to_model(service, "what-if", {"returns": [0.01]}, allow_stale=True))["status"] == "stale"


def test_backtest_matches_the_library_and_supports_the_published_view(service):
    service.set_time("2020-12-15 23:00")
    service.add_model("desk", PRICES[:"2020-12-15"])
    response = post_to_model(service, "backtest", {"weights": RULE, "view": "published"})
    assert_problem_fields(response, 422, "too_few_rows", "too_short_to_backtest")
    for day in PRICES["2020-12-16":].index:
        service.set_time(f"{day:%F} 23:00")
        assert_success(service.push_rows("desk", PRICES[day:day]))
    options, market = {"cost": 0.002, "delay": 2, "cash": 0.03}, regimes.Market(PRICES)
    expected = backtest(regimes.refits(market, regimes.Recipe(**FAST_SPEC)), market, RULE, **options)
    result = assert_success(post_to_model(service, "backtest", {"weights": RULE, **options}))
    assert result == {**expected.model_dump(mode="json"), "model": "desk", "version": 1, "view": "walk_forward"}
    curves = pd.read_csv(
        io.StringIO(post_to_model(service, "backtest", {"weights": [1, 0.2], **options}, format="csv").text)
    )
    assert curves.rule.tolist() == pytest.approx(expected.equity.rule.tolist())

    published = assert_success(post_to_model(service, "backtest", {"weights": RULE, "view": "published", "delay": 0}))
    published_rows = service.get_json("desk/history", view="published")["rows"]
    assert [row["exposure"] for row in published["rows"][1:]] == [RULE[row["signal"]] for row in published_rows[:-1]]
    response = post_to_model(service, "backtest", {"weights": {"calm": 1}})
    assert_problem_fields(response, 422, "invalid_weights", "missing_weights", missing=["stress"])
    assert_problem(post_to_model(service, "backtest", {"weights": RULE, "view": "smoothed"}), 422, "invalid_request")


def test_basket_is_backtested_by_asset_and_belongs_to_no_universe(service):
    service.set_time("2020-12-31 23:00")
    closes = pd.DataFrame({name: make_price_frame("2018-01-02", seed=seed).close for seed, name in enumerate("AB")})
    service.add_model("desk", closes, assets="all")
    weights, market = {"calm": {"A": 1}, "stress": {"A": 0.2, "B": 0.8}}, regimes.Basket(closes)
    expected = backtest(regimes.refits(market, regimes.Recipe(**FAST_SPEC)), market, weights)
    assert assert_success(post_to_model(service, "backtest", {"weights": weights}))["rows"] == expected.rows
    response = post_to_model(service, "backtest", {"weights": [{"C": 1}, 0]})
    assert_problem_fields(response, 422, "unknown_asset", assets=["C"])
    (scenario,) = assert_success(post_to_model(service, "what-if", {"returns": [-0.05]}))["scenarios"]
    assert (
        scenario["next_volatility"]
        == regimes.what_if(
            regimes.fit(market, regimes.Recipe(**FAST_SPEC)), market, [-0.05]
        ).frame.next_volatility.item()
    )
    assert assert_success(service.reader.get("/v1/universes")) == {"universes": []}
