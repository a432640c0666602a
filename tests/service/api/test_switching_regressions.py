"""Switching regressions and covariate-dependent transitions, over HTTP."""

import re

import numpy as np
import pytest

from regimes.models import MODEL_TYPES
from tests.service.api.problems import get_field_errors
from tests.service.harness import assert_problem, assert_success, make_price_frame, make_spread_frame

INDEX = make_price_frame(seed=5, volatilities=(0.01, 0.01))
PRICES = make_price_frame()


def test_switching_regression_recovers_beta_in_each_regime(service):
    assert_success(service.upload_dataset("index", INDEX))
    inputs = {"index": {"source": "dataset:index", "transform": "log_return", "lag": 0}}
    stock = (PRICES.close * (INDEX.close / 100) ** 1.3).to_frame()
    service.add_model("stock", stock, kind="switching_regression", order=1, inputs=inputs)
    for state in service.get_json("stock/states")["states"]:
        beta = state["estimates"]["index"]
        assert beta["value"] == pytest.approx(1.3, abs=3 * beta["standard_error"]) and beta["standard_error"] < 0.15
    for view in ("regime", "history", "viterbi", "forecast", "transitions", "evaluation"):
        service.get_json(f"stock/{view}")


def test_transitions_use_the_covariates_of_the_latest_close(service):
    levels = make_spread_frame(PRICES.index)
    service.set_time("2020-12-30 23:00")
    assert_success(service.upload_dataset("spread", levels[:-1]))
    inputs = {"spread": {"source": "dataset:spread", "transform": "change", "lag": 0}}
    service.add_model("m", PRICES[:-1], kind="gaussian_hmm", drivers=["spread:level"], inputs=inputs)
    before = service.get_json("m/transitions")
    service.set_time("2020-12-31 23:00")
    assert_success(service.push_rows("spread", levels[-1:]))
    assert_success(service.push_rows("m", PRICES[-1:]))
    today = service.get_json("m/transitions")
    assert (before["as_of"], today["as_of"]) == ("2020-12-30", "2020-12-31")
    assert today["drivers"] == {"spread:level": levels.spread.iloc[-1]}
    log_odds = [np.log(transitions["matrix"][0][1] / transitions["matrix"][0][0]) for transitions in (before, today)]
    slope = today["coefficients"]["spread:level"][0][1]
    assert log_odds[1] - log_odds[0] == pytest.approx(slope * levels.spread.diff().iloc[-1])
    assert_problem(service.get_response("m/uncertainty"), 422, "kind_not_covered")


def test_covariate_that_is_not_an_input_is_rejected_on_declaration(service):
    assert_success(service.upload_dataset("m", PRICES))
    response = service.admin.put(
        "/v1/admin/models/m", json={"prices": "dataset:m", "kind": "gaussian_hmm", "drivers": ["ted"]}
    )
    assert get_field_errors(response) == [("body", "unknown_column")]
    assert response.json()["errors"][0]["fields"].items() >= {"field": "drivers", "column": "ted"}.items()


def test_dashboard_script_lists_every_model_type(service):
    script = re.findall(r'<script[^>]* src="([^"]+)"', service.reader.get("/").text)[-1]
    module = service.reader.get(f"/{script}")
    assert module.headers["content-type"].startswith("text/javascript")
    assert all(f'"{name}"' in module.text for name in MODEL_TYPES)
