"""Regimes of a basket's correlation, over HTTP."""

import numpy as np
import pytest

import regimes
from regime_service.store import events
from tests.regimes.baskets import make_correlated_prices
from tests.service.api.problems import assert_problem_fields, get_field_errors
from tests.service.harness import assert_success, make_price_frame

SESSIONS = make_price_frame("2018-06-01").index
PRICES = make_correlated_prices(np.where(SESSIONS < "2020-06-01", -0.5, 0.6)).set_axis(SESSIONS).round(4)


def test_correlation_model_serves_every_read_and_follows_pushes(service):
    service.set_time("2020-05-29 23:00")
    assert_success(service.upload_dataset("pair", PRICES[:"2020-05-29"]))
    assert service.declare_model("pair", assets="all", by="correlation")["promoted"]
    assert service.get_json("pair/regime")["signal"] == "negative"
    service.set_time("2020-12-23 23:00")
    assert_success(service.push_rows("pair", PRICES["2020-06-01":"2020-12-23"]))

    answer, basket = service.get_json("pair/regime"), regimes.Basket(PRICES[:"2020-12-23"])
    expected = regimes.follow([regimes.Fit.model_validate(service.get_json("pair/versions/1"))], basket).latest
    assert (answer["status"], answer["regime"], answer["signal"]) == ("ok", "positive", "positive")
    assert answer["probabilities"] == pytest.approx(expected.probabilities)
    assert service.get_json("pair/covariance")["correlations"][0][1] == pytest.approx(answer["next_correlation"])
    assert service.get_json("pair/history")["rows"][-1]["next_correlation"] > 0.3
    with service.database.read() as db:
        assert "signal_change" in {event.type for event in events.list_events_after(db, 0)}
    assert service.get_json("pair/states")["states"][0]["estimates"]["correlation"]["value"] < -0.3
    for route in ("viterbi", "transitions", "forecast", "scenarios", "similar-periods", "monitoring"):
        assert_success(service.get_response(f"pair/{route}"))
    assert "basket of 2 assets: A0, A1" in service.get_response("pair/evaluation", format="html").text
    weights = {"negative": {"A0": 0.6, "A1": 0.4}, "neutral": {"A0": 0.5}, "positive": {"A0": 0.3}}
    assert_success(service.reader.post("/v1/models/pair/backtest", json={"weights": weights}))
    response = service.reader.post("/v1/models/pair/what-if", json={"returns": [-0.02]})
    assert_problem_fields(response, 422, "kind_not_covered", "what_if_needs_asset_prices")
    assert service.retrain_model("pair")["promoted"]


def test_correlation_of_one_series_is_rejected(service):
    response = service.admin.put("/v1/admin/models/one", json={"prices": "dataset:pair", "by": "correlation"})
    assert get_field_errors(response) == [("body", "correlation_needs_basket")]
