"""Registering a fit that was computed outside the service."""

import numpy as np
import pandas as pd
import pytest

import regimes
from tests.service.api.problems import assert_problem_fields, get_note_codes
from tests.service.harness import FAST_SPEC, assert_problem, assert_success, make_price_frame, make_spread_frame

PRICES = make_price_frame("2018-01-02")
RECIPE = regimes.Recipe(**FAST_SPEC)


@pytest.fixture
def service(service):
    assert_success(service.upload_dataset("spx", PRICES))
    return service


def fit_model(prices=PRICES, recipe=RECIPE, **inputs):
    return regimes.fit(regimes.Market(prices, inputs), recipe)


def register_fit(service, fit, **spec):
    body = {"fit": fit if isinstance(fit, dict) else fit.model_dump(mode="json"), "spec": spec}
    return service.admin.post("/v1/admin/models/spx/versions", json=body)


def test_registered_fit_is_served_with_the_librarys_answer(service):
    # Another machine rounds differently.
    fit = fit_model(PRICES.iloc[:-30] * (1 + 1e-15 * np.random.default_rng(0).normal(size=(len(PRICES) - 30, 3))))
    assert service.finish_job(assert_success(register_fit(service, fit))["job"])["promoted"]
    assert service.get_json("spx/versions/1")["trained_through"] == str(fit.trained_through)
    expected = regimes.follow([fit], regimes.Market(PRICES)).latest
    assert service.get_json("spx/regime")["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)
    assert len(service.get_json("spx/history")["rows"]) > 200
    assert "register" in [entry["action"] for entry in assert_success(service.admin.get("/v1/admin/audit"))]


def test_fit_with_different_regimes_is_held_until_promoted(service):
    service.declare_model("spx", **FAST_SPEC)
    job = service.finish_job(
        assert_success(register_fit(service, fit_model(recipe=regimes.Recipe(states=3, starts=4))))["job"]
    )
    assert not job["promoted"] and get_note_codes(job, "held")[0] == "states_changed"
    assert service.get_json("spx/regime")["version"] == 1
    assert len(assert_success(service.promote_version("spx", 2))["probabilities"]) == 3


def test_fit_checks_are_recomputed_on_registration(service):
    steps = np.random.default_rng(0).normal(size=len(PRICES)) * np.where(np.arange(len(PRICES)) < 380, 0.005, 0.02)
    eras = pd.DataFrame({"close": 100 * np.exp(steps.cumsum())}, PRICES.index)
    assert_success(service.upload_dataset("eras", eras))
    fit = fit_model(eras, regimes.Recipe(kind="gaussian_hmm", features=[], **FAST_SPEC))
    job = service.finish_job(
        assert_success(register_fit(service, fit.model_copy(update={"problems": []}), prices="dataset:eras"))["job"]
    )
    assert fit.problems and job["held"] == fit.problems


def test_mismatched_fit_is_rejected_and_stores_nothing(service):
    changed = PRICES.copy()
    changed.iloc[300] *= 1.01
    recipe = regimes.Recipe(kind="gaussian_hmm", **FAST_SPEC)
    edited = fit_model(recipe=recipe).model_dump(mode="json")
    edited["parameters"]["transitions"] = [[0.5, 0.5], [0.5, 0.5]]
    for fit, reason in (
        (fit_model(changed), "different_values"),
        (fit_model(PRICES.iloc[100:]), "different_dates"),
        (fit_model(PRICES.close), "different_features"),
        (fit_model(make_price_frame("2018-01-02", "2021-03-01")), "different_dates"),
        (edited, "different_parameters"),
    ):
        problem = assert_problem_fields(register_fit(service, fit), 409, "fit_mismatch", reason)
        if reason == "different_dates":
            assert problem["fields"]["stored"][1:] == ["2018-01-03", "2020-12-31"]
    response = register_fit(service, edited, kind="jump")
    assert_problem_fields(response, 422, "invalid_request", "recipe_field_in_spec", field="kind")
    assert register_fit(service, {"recipe": {}}).status_code == 422
    assert_problem(service.get_response("spx"), 404, "unknown_model")


def test_inputs_keep_the_fits_transform_and_lag(service):
    assert_success(service.upload_dataset("gap", values := make_spread_frame(PRICES.index)))
    fit = fit_model(
        recipe=regimes.Recipe(kind="gaussian_hmm", **FAST_SPEC), gap=regimes.Input(values.spread, "change", 3)
    )
    assert_problem_fields(register_fit(service, fit), 422, "invalid_request", "missing_input_source", input="gap")
    assert_problem(register_fit(service, fit, inputs={"gap": {"source": "dataset:gap", "lag": 1}}), 409, "fit_mismatch")
    assert service.finish_job(
        assert_success(register_fit(service, fit, inputs={"gap": {"source": "dataset:gap"}}))["job"]
    )["promoted"]
    assert service.get_json("spx/regime")["inputs"]["gap"]["lag"] == 3


def test_correction_between_validation_and_the_job_fails_the_job(service):
    job = assert_success(register_fit(service, fit_model()))["job"]
    assert_success(service.push_rows("spx", PRICES.iloc[[300]] * 1.01, correction=True))
    assert get_note_codes(service.finish_job(job), "error") == ["registered_fit_outdated"]
