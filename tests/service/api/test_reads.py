"""The routes that read a model."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

import regimes
from regime_service import schemas
from regime_service.store import versions
from tests.service.api.problems import assert_problem_fields, get_field_errors
from tests.service.harness import (
    FAST_SPEC,
    ServiceHarness,
    assert_success,
    frame_to_rows,
    make_price_frame,
    make_spread_frame,
)

MODEL_TYPES = ["gaussian_hmm", "gaussian_mixture", "student_hmm", "jump"]
PRICES = make_price_frame()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """One model of each type, named after it. No test in this module changes them."""
    with ServiceHarness(tmp_path_factory.mktemp("home")) as harness:
        assert_success(harness.upload_dataset("prices", PRICES))
        assert_success(harness.upload_dataset("spread", make_spread_frame(PRICES.index)))
        inputs = {"term_10y2y": {"source": "dataset:spread"}}
        for model_type in MODEL_TYPES:
            assert harness.declare_model(
                model_type, prices="dataset:prices", kind=model_type, inputs=inputs, **FAST_SPEC
            )["promoted"]
        yield harness


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_read_routes_are_mutually_consistent(service, model_type):
    answer, filtered = (
        service.get_json(f"{model_type}/regime"),
        service.get_json(f"{model_type}/history", view="filtered")["rows"][-1],
    )
    assert (answer["as_of"], answer["status"], answer["uses_future_data"]) == ("2020-12-31", "historical", False)
    assert answer["probabilities"] == pytest.approx({"calm": filtered["p_calm"], "stress": filtered["p_stress"]})
    assert answer["inputs"]["term_10y2y"]["lag"] == 1

    calm, stress = service.get_json(f"{model_type}/states")["states"]
    assert (calm["name"], stress["name"]) == ("calm", "stress")
    assert calm["annual_volatility"] < stress["annual_volatility"]

    one_step, five_steps = (
        np.array(service.get_json(f"{model_type}/transitions", steps=steps)["matrix"]) for steps in (1, 5)
    )
    assert five_steps == pytest.approx(np.linalg.matrix_power(one_step, 5))

    path = service.get_json(f"{model_type}/viterbi")
    assert path["uses_future_data"]
    assert sum(segment["periods"] for segment in path["segments"]) == len(path["rows"])
    assert service.get_json(f"{model_type}/forecast", horizon=5)["status"] == "historical"


@pytest.mark.parametrize(
    ("view", "uses_future_data"),
    [("walk_forward", False), ("published", False), ("filtered", True), ("smoothed", True)],
)
def test_history_reports_uses_future_data_in_json_and_csv(service, view, uses_future_data):
    response = service.get_json("student_hmm/history", view=view)
    table = pd.read_csv(io.StringIO(service.get_response("student_hmm/history", view=view, format="csv").text))
    assert response["uses_future_data"] is uses_future_data
    assert set(table["uses_future_data"]) == {uses_future_data}
    assert table["p_stress"].tolist() == pytest.approx([row["p_stress"] for row in response["rows"]])


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("2020-03-02", "2020-03-06"),
        ("2020-03-02T09:30:00.000Z", "2020-03-06T23:00:00Z"),
        (1583141400000, 1583535600000),
    ],
)
def test_date_range_accepts_dates_timestamps_and_milliseconds(service, start, end):
    rows = service.get_json("student_hmm/history", start=start, end=end)["rows"]
    assert [row["date"] for row in rows] == [f"2020-03-0{day}" for day in range(2, 7)]


def test_date_range_without_rows_is_empty(service):
    response = service.get_json("student_hmm/viterbi", start="2030-01-01")
    assert (response["rows"], response["segments"]) == ([], [])


@pytest.mark.parametrize("path", ["regime", "viterbi", "states", "transitions", "history", "forecast", "versions"])
def test_matching_etag_returns_304(service, path):
    etag = service.get_response(f"jump/{path}").headers["etag"]
    for header in (etag, f'"other", W/{etag}', "*"):
        assert service.reader.get(f"/v1/models/jump/{path}", headers={"If-None-Match": header}).status_code == 304
    assert service.reader.get(f"/v1/models/absent/{path}", headers={"If-None-Match": "*"}).status_code == 404
    assert service.reader.get(f"/v1/models/gaussian_hmm/{path}", headers={"If-None-Match": etag}).status_code == 200


def test_cached_response_is_identical_and_counted_under_its_route(service):
    def get_request_count():
        series = 'regimes_request_duration_seconds_count{route="/v1/models/{name}/viterbi",status="200"} '
        return float(service.reader.get("/metrics").text.split(series)[1].split()[0])

    first, before = service.get_response("jump/viterbi", start="2020-06-01"), get_request_count()
    assert service.get_response("jump/viterbi", start="2020-06-01").content == first.content
    assert get_request_count() == before + 1
    assert service.get_response("jump/viterbi", start="2020-06-02").content != first.content


def test_scoring_the_stored_values_gives_the_filtered_history(service):
    values = PRICES.assign(term_10y2y=make_spread_frame(PRICES.index)["spread"])
    scored = assert_success(service.reader.post("/v1/models/student_hmm/score", json={"rows": frame_to_rows(values)}))
    stored = service.get_json("student_hmm/history", view="filtered")["rows"]
    assert [row["p_stress"] for row in scored["rows"]] == pytest.approx([row["p_stress"] for row in stored])
    assert scored["uses_future_data"]


def test_scoring_rejects_an_unknown_column(service):
    response = service.reader.post("/v1/models/jump/score", json={"rows": [{"date": "2021-01-04", "price": 1}]})
    assert_problem_fields(response, 422, "unknown_column", columns=["price"])


def test_exported_version_converts_to_an_estimator(service):
    estimator = regimes.Fit.model_validate_json(service.get_response("gaussian_hmm/versions/1").content).estimator()
    assert isinstance(estimator, regimes.GaussianHMM)
    assert estimator.transmat_ == pytest.approx(np.array(service.get_json("gaussian_hmm/transitions")["matrix"]))


def test_evaluation_includes_baselines(service):
    assert set(service.get_json("student_hmm/evaluation")["baselines"]) >= {"garch_t", "gjr_garch_t"}


def test_intervals_are_computed_on_first_request_for_supported_model_types(service):
    assert_problem_fields(service.get_response("student_hmm/uncertainty"), 422, "kind_not_covered", kind="student_hmm")
    assert all(job["kind"] != "uncertainty" for job in assert_success(service.admin.get("/v1/admin/jobs")))
    intervals = service.get_json("gaussian_hmm/uncertainty")
    assert intervals["version"] == 1
    with service.database.read() as db:
        assert (
            json.loads(versions.find_uncertainty_json(db, "gaussian_hmm", 1))["transitions"] == intervals["transitions"]
        )


@pytest.mark.parametrize(
    ("path", "params", "code", "reason", "fields"),
    [
        ("nothing/regime", {}, "unknown_model", None, {"model": "nothing"}),
        ("jump/regime", {"version": 9}, "unknown_version", None, {"version": 9}),
        ("jump/regime", {"as_of": "1999-01-04"}, "no_answer", "no_prices", {"date": "1999-01-04"}),
        ("jump/nothing", {}, "not_found", None, {}),
    ],
)
def test_missing_resource_returns_404_with_its_reason(service, path, params, code, reason, fields):
    assert_problem_fields(service.get_response(path, **params), 404, code, reason, **fields)


@pytest.mark.parametrize(
    ("path", "params", "field", "code"),
    [
        ("regime", {"verison": 1}, "verison", "extra_forbidden"),
        ("regime", {"known_at": "2020-01-01T00:00:00"}, "known_at", "invalid_timestamp"),
        ("history", {"start": "03/02/2020"}, "start", "datetime_from_date_parsing"),
        ("history", {"start": "2020-02-01", "end": "2020-01-01"}, "body", "start_after_end"),
    ],
)
def test_invalid_query_parameter_is_reported_with_its_code(service, path, params, field, code):
    assert get_field_errors(service.get_response(f"jump/{path}", **params)) == [(field, code)]


def test_openapi_references_resolve(service):
    response = service.reader.get("/openapi.json")
    referenced = set(re.findall(r'"#/components/schemas/([^"]+)"', response.text))
    assert referenced <= set(response.json()["components"]["schemas"])


def test_openapi_examples_are_valid(service):
    components = assert_success(service.reader.get("/openapi.json"))["components"]["schemas"]
    names = {name for name in schemas.__all__ if "examples" in components.get(name, {})}
    assert names >= {
        "Answer",
        "Viterbi",
        "History",
        "States",
        "ModelTransitions",
        "ScoreRequest",
        "Job",
        "VersionSummary",
    }
    for name in names:
        schema = getattr(schemas, name)
        for example in schema.model_config["json_schema_extra"]["examples"]:
            assert set(example) <= set(schema.model_validate(example).model_dump())


def test_lenient_request_forms_are_accepted(service):
    rows = frame_to_rows(PRICES[:30].rename(columns=str.title))
    assert len(assert_success(service.reader.post("/v1/models/jump/score", json=rows))["rows"]) == 30
    assert service.get_json("jump/states", allow_stale=True) == service.get_json("jump/states")
    assert_success(service.reader.get("/v1/models/jump/regime?known_at=2027-01-04T13:00:00.5+01:00"))


def test_metrics_include_model_probabilities(service):
    probability = service.get_json("jump/regime")["probabilities"]["stress"]
    lines = dict(line.rsplit(" ", 1) for line in service.reader.get("/metrics").text.splitlines() if line[0] != "#")
    assert float(lines['regimes_probability{model="jump",state="stress"}']) == pytest.approx(probability)
    assert float(lines['regimes_request_duration_seconds_count{route="/v1/models/{name}/regime",status="200"}']) >= 1


@pytest.mark.parametrize("query", [{}, {"as_of": "2020-03-16"}], ids=["latest", "past"])
def test_posterior_times_current_matrix_is_the_served_forecast(tmp_path, query):
    with ServiceHarness(tmp_path) as harness:
        harness.add_model("desk", PRICES, states=3)
        answer, forecast, transitions = (
            harness.get_json(f"desk/{route}", **query) for route in ("regime", "forecast", "transitions")
        )
    assert [transitions[name] for name in ("as_of", "status", "version")] == [
        answer[name] for name in ("as_of", "status", "version")
    ]
    posterior, expected = (np.array(list(result["probabilities"].values())) for result in (answer, forecast))
    assert posterior @ transitions["current_matrix"] == pytest.approx(expected)
    assert posterior @ transitions["long_run_matrix"] != pytest.approx(expected)
