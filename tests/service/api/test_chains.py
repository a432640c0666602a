"""The Markov chain routes."""

import pytest

from regimes.chains import MarkovChain, estimate
from tests.regimes.chains.examples import LOAN_MATRIX, LOAN_STATES, MARKET_MATRIX, simulate_panel
from tests.service.api.problems import assert_problem_fields, get_field_errors
from tests.service.harness import ServiceHarness, assert_problem, assert_success


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with ServiceHarness(tmp_path_factory.mktemp("home"), open_reads=False) as harness:
        yield harness


def test_analysis_returns_distributions_by_state_name(service):
    query = {
        "states": ["bull", "bear", "flat"],
        "matrix": MARKET_MATRIX,
        "initial": [0, 1, 0],
        "steps": 3,
        "simulate": 5,
    }
    result = assert_success(service.admin.post("/v1/chains/analyze", json=query))
    assert result["stationary"] == pytest.approx({"bull": 0.625, "bear": 0.3125, "flat": 0.0625})
    assert result["distribution"] == pytest.approx({"bull": 0.3575, "bear": 0.56825, "flat": 0.07425})
    assert (len(result["simulation"]), result["simulation"][0]) == (5, "bear")


def test_analysis_projects_amounts_and_serializes_infinity_as_null(service):
    query = {"states": LOAN_STATES, "matrix": LOAN_MATRIX, "initial": {"good": 900, "risky": 100}}
    result = assert_success(service.admin.post("/v1/chains/analyze", json=query))
    assert (result["amounts"]["bad"], result["expected_duration"]["bad"]) == (pytest.approx(71), None)


def test_invalid_analysis_requests_report_the_invalid_value(service):
    def analyze(**query):
        return service.admin.post("/v1/chains/analyze", json=query)

    assert_problem_fields(analyze(matrix=[[0.9, 0.1], [0.5, 0.4]]), 422, "invalid_matrix", "wrong_row_sum", row=2)
    assert_problem_fields(analyze(matrix=MARKET_MATRIX, initial="nowhere"), 422, "unknown_state", state="nowhere")
    assert get_field_errors(analyze(matrix=MARKET_MATRIX, steps=10**10)) == [("steps", "less_than_equal")]
    assert get_field_errors(response := analyze(matrix=[[1]] * 501)) == [("matrix", "too_long")]
    assert response.json()["errors"][0]["fields"]["max_length"] == 500


def test_json_and_file_give_the_same_estimate(service):
    loans = simulate_panel(MarkovChain(LOAN_MATRIX, LOAN_STATES), 20, 6).astype({"date": str})
    expected = estimate(loans, impossible=[("good", "bad")], absorbing=["paid"]).model_dump(
        exclude={"notes", "note_details"}
    )
    body = {"rows": loans.to_dict("records"), "impossible": [["good", "bad"]], "absorbing": ["paid"]}
    params = {"impossible": "good->bad", "absorbing": "paid"}
    for request in ({"json": body}, {"content": loans.to_csv(index=False), "params": params}):
        result = assert_success(service.admin.post("/v1/chains/estimate", **request))
        assert {name: result[name] for name in expected} == expected


def test_null_state_breaks_the_sequence(service):
    result = assert_success(
        service.admin.post("/v1/chains/estimate", json={"sequence": [1, 2, None, 2, 1], "states": [1, 2, 3]})
    )
    assert (result["matrix"], result["unvisited"]) == ([[0, 1, 0], [1, 0, 0], [None] * 3], ["3"])


@pytest.mark.parametrize("body", [b"", b"{}", b"[", b'{"sequence": []}', b'{"rows": [{"date": "x", "state": "a"}]}'])
def test_invalid_body_returns_422(service, body):
    assert service.admin.post("/v1/chains/estimate", content=body).status_code == 422


@pytest.mark.parametrize("route", ["analyze", "estimate"])
def test_keys_and_size_limits_apply(service, route):
    assert_problem(service.reader.post(f"/v1/chains/{route}", json={}), 401, "missing_key")
    assert_problem(service.admin.post(f"/v1/chains/{route}", content=b"{" + b" " * 9_000_000), 413, "too_large")
