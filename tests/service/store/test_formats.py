"""Every released storage format must open without loss."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from regime_service.store import datasets
from regime_service.store.database import list_schema_revisions
from tests.renamed_fields import rename_fields
from tests.service.harness import ServiceHarness, assert_success, get_note
from tests.service.store.homes.make import (
    HOMES_DIRECTORY,
    MODEL_TYPES,
    NOW,
    STORED_PRICES,
    UNSTORED_PRICES,
    fetch_api_snapshot,
)


@pytest.fixture(params=list_schema_revisions())
def home(request, tmp_path):
    with closing(sqlite3.connect(tmp_path / "regimes.db")) as db:
        db.executescript((HOMES_DIRECTORY / f"{request.param}.sql").read_text(encoding="utf-8"))
    with ServiceHarness(tmp_path) as service:
        service.set_time(NOW)
        snapshot = json.loads((HOMES_DIRECTORY / f"{request.param}.json").read_text(encoding="utf-8"))
        yield service, rename_fields(snapshot)


def drop_added_fields(expected, actual):
    """Return `actual` without the fields that later releases have added."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {name: drop_added_fields(expected[name], actual[name]) for name in expected if name in actual}
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return [drop_added_fields(*pair) for pair in zip(expected, actual, strict=True)]
    return actual


def test_versions_datasets_and_published_answers_match_the_snapshot(home):
    service, snapshot = home
    assert drop_added_fields(snapshot, fetch_api_snapshot(service.admin)) == snapshot
    with service.database.read() as db:
        assert np.allclose(datasets.load_frame(db, "prices", list(STORED_PRICES.columns)), STORED_PRICES, rtol=1e-12)


def test_every_stored_model_serves_every_view(home):
    service, _ = home
    for model in MODEL_TYPES:
        for view in ("viterbi", "transitions", "states", "forecast"):
            service.get_json(f"{model}/{view}")
        assert service.get_json(f"{model}/history")["rows"][-1]["date"] == f"{STORED_PRICES.index[-1]:%Y-%m-%d}"
        # Filtering with the stored parameters must reproduce the stored answer.
        answer, last = (
            service.get_json(f"{model}/regime"),
            service.get_json(f"{model}/history", view="filtered")["rows"][-1],
        )
        assert answer["probabilities"] == pytest.approx(
            {state: last[f"p_{state}"] for state in answer["probabilities"]}, abs=1e-6
        )
        # Format 0001 did not store `next_annual_volatility`.
        assert all(state["next_annual_volatility"] > 0 for state in service.get_json(f"{model}/states")["states"])
    service.get_json("gaussian_hmm/uncertainty")


def test_migrated_database_runs_its_queued_job_and_accepts_a_push_and_a_retrain(home):
    service, _ = home
    (queued_job,) = assert_success(service.admin.get("/v1/admin/jobs", params={"state": "queued"}))
    assert service.finish_job(queued_job)["state"] == "succeeded"
    service.set_time("2020-12-31 23:00")
    assert_success(service.push_rows("prices", UNSTORED_PRICES))
    for model in MODEL_TYPES:
        assert service.get_json(f"{model}/regime")["as_of"] == "2020-12-31"
        assert service.retrain_model(model)["state"] == "succeeded"


def test_migration_splits_the_spec_of_format_0001_into_served_and_pending(tmp_path):
    with closing(sqlite3.connect(tmp_path / "regimes.db")) as db:
        db.executescript((HOMES_DIRECTORY / "0001.sql").read_text(encoding="utf-8"))
        # `jump` has a later spec that was never served, and `student_hmm` one that was served and then rolled back.
        db.executescript("""
            UPDATE models SET spec = json_set(spec, '$.seed', 5) WHERE name IN ('jump', 'student_hmm');
            UPDATE versions SET body = json_set(body, '$.spec.seed', 5) WHERE model = 'student_hmm' AND number = 3;
        """)
    with ServiceHarness(tmp_path) as service:
        states = {name: service.get_json(name) for name in MODEL_TYPES}
    assert {state["spec"]["seed"] for state in states.values()} == {0}
    assert {name: state["pending"]["seed"] for name, state in states.items() if state["pending"]} == {"jump": 5}


def test_migration_flags_a_degraded_answer_whose_rejected_bar_needs_resolution(tmp_path):
    detail = (
        "A new bar was refused. Correct it, or use the dataset's `settle` to call it a real move, a split or missing."
    )
    with closing(sqlite3.connect(tmp_path / "regimes.db")) as db, db:
        db.executescript((HOMES_DIRECTORY / "0003.sql").read_text(encoding="utf-8"))
        db.execute(
            "UPDATE models SET answer = json_set(answer, '$.status', 'degraded', '$.detail', ?) WHERE name = 'jump'",
            [detail],
        )
        # A corrupt answer must not abort the migration.
        db.execute("UPDATE models SET answer = ? WHERE name = 'student_hmm'", [detail])
    with ServiceHarness(tmp_path) as service:
        service.set_time(NOW)
        answer = service.get_json("jump/regime")
        assert service.get_json("student_hmm")["status"] == "corrupt"
    assert (answer["status"], answer["detail"]) == ("degraded", detail)
    assert get_note(answer, "excluded_data", "detail") == {"needs_resolution": True}
