"""Assertions on the structured fields of problem documents and notes."""

from tests.service.harness import assert_problem


def assert_problem_fields(response, status, code, reason=None, /, **expected_fields):
    """Assert the status, code, reason (by default `code`) and at least `expected_fields`. Return the problem."""
    assert_problem(response, status, code)
    problem = response.json()
    assert problem["reason"] == (reason or code), problem
    assert {name: problem["fields"].get(name) for name in expected_fields} == expected_fields, problem
    return problem


def get_field_errors(response):
    """Return the field and code of each error in a validation problem."""
    problem = assert_problem_fields(response, 422, "invalid_request", "invalid_fields")
    return [(error["field"], error["code"]) for error in problem["errors"]]


def get_note_codes(document, field):
    """Return the code of each message in `document[field]`."""
    return [detail["code"] for detail in document["note_details"][field]]
