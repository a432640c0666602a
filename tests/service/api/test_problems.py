"""Problem documents and notes can be acted on without parsing their text."""

import pytest

from regime_service.schemas import IngestionResult
from regime_service.schemas.examples import INGESTION_RESULT
from regimes.errors import Note, Remedy
from tests.service.api.problems import assert_problem_fields, get_field_errors
from tests.service.harness import assert_success, make_price_frame


def test_validation_problem_lists_each_failing_field_with_its_code(service):
    body = {"url": "https://hooks.example/a", "models": ["ok", "not ok"], "after": -1, "colour": "red"}
    response = service.admin.put("/v1/admin/webhooks/desk", json=body)
    assert set(get_field_errors(response)) == {
        ("models.1", "string_pattern_mismatch"),
        ("after", "greater_than_equal"),
        ("colour", "extra_forbidden"),
    }
    errors = {error["field"]: error for error in response.json()["errors"]}
    assert (errors["models.1"]["location"], errors["models.1"]["value"]) == (["models", 1], "not ok")
    assert errors["after"]["fields"] == {"ge": 0}


def test_validation_problem_lists_more_fields_than_its_detail_names(service):
    response = service.admin.put("/v1/admin/webhooks/desk", json={"models": [f"not ok {n}" for n in range(500)]})
    assert [field for field, _ in get_field_errors(response)] == [f"models.{index}" for index in range(100)]
    assert "models.5" not in response.json()["detail"]


def test_custom_validator_reports_its_reason_and_fields(service):
    response = service.admin.put("/v1/admin/models/m", json={"prices": "dataset:m", "assets": ["A", "B", "A"]})
    assert get_field_errors(response) == [("body", "duplicate_assets")]
    assert response.json()["errors"][0]["fields"] == {"assets": ["A"]}


@pytest.mark.parametrize("value", ["nan", "1e999", "%ED%A0%80", "9" * 400])
def test_rejected_query_value_is_serializable(service, value):
    response = service.admin.post(f"/v1/admin/datasets/m/rows?split={value}", json=[])
    assert [field for field, _ in get_field_errors(response)] == ["split"]


def test_file_problem_has_a_remedy_for_each_choice(service):
    response = service.admin.post("/v1/admin/preview", content="date,close\n01/02/2020,5\n03/04/2020,6\n")
    problem = assert_problem_fields(response, 422, "ambiguous_date_order")
    assert {(remedy["option"], remedy["value"]) for remedy in problem["remedy_details"]} == {
        ("date_order", "dmy"),
        ("date_order", "mdy"),
    }
    assert list(problem["remedies"]) == ["date_order"]


def test_stale_problem_and_model_state_report_the_same_reason(service):
    service.set_time("2020-06-17 23:00")
    service.add_model("desk", make_price_frame("2019-01-02", "2020-06-17"))
    service.set_time("2020-06-22 12:00")
    problem = assert_problem_fields(
        service.get_response("desk/regime"), 503, "stale", "prices_overdue", last_date="2020-06-17"
    )
    [state] = assert_success(service.reader.get("/v1/models"))["models"]
    [detail] = state["note_details"]["detail"]
    assert (detail["code"], detail["fields"]) == (problem["reason"], problem["fields"])


def test_notes_in_a_mapping_keep_their_codes_through_json():
    note = Note("The bar is anomalous.", "jump", [Remedy("confirm", "If it is correct")], value=2.5)
    result = IngestionResult(**INGESTION_RESULT, held_back={"BRK.B": note})
    restored = IngestionResult.model_validate_json(result.model_dump_json()).held_back["BRK.B"]
    assert (restored, restored.code, restored.remedies, restored.fields) == (note, "jump", note.remedies, note.fields)
