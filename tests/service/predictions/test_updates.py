"""A write only invalidates models. Any process can update them, outside the write lock and idempotently."""

from functools import partial

import pandas as pd
import pytest

from regime_service import limits
from regime_service.ingestion import revisions
from regime_service.ingestion.push import PushOptions, plan_push
from regime_service.predictions import updates
from regime_service.sources.table import SourceTable
from regime_service.store import invalidations
from tests.service.harness import (
    FAST_SPEC,
    assert_success,
    cache_database_setup,
    make_price_frame,
)
from tests.service.subprocesses import wait_until

WIDE = pd.DataFrame(
    {name: make_price_frame("2019-01-02", "2020-06-30", seed)["close"] for seed, name in enumerate("AB")}
)
LAST, NEXT = "2020-06-19", "2020-06-22"


@cache_database_setup
def seed_database(service):
    service.set_time(f"{LAST} 22:00")
    assert_success(service.upload_dataset("wide", WIDE[:LAST]))
    for name in WIDE:
        service.declare_model(name, prices="dataset:wide", column=name, **FAST_SPEC)
    service.set_time("2020-06-23 22:00")


@pytest.fixture
def seeded_service(service):
    seed_database(service)
    return service


def push_without_update(service, rows, **options):
    """Store `rows` without updating the models, as when a process crashes between the two."""
    planner = partial(plan_push, table=SourceTable(rows), options=PushOptions(**options))
    return revisions.write_dataset(service.database, "test", "wide", planner)


def get_published_revisions(service):
    return [(row["date"], row["revision"]) for row in service.get_json("A/history", view="published")["rows"]]


def test_write_invalidates_only_the_models_that_read_the_changed_series(seeded_service):
    assert list(push_without_update(seeded_service, WIDE[NEXT:NEXT][["B"]]).invalidated) == ["B"]


def test_pending_model_is_reported_as_behind_and_updated_by_a_read(seeded_service, monkeypatch):
    monkeypatch.setattr(limits, "WRITE_UPDATE_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr("regime_service.api.cache.model_state.update_invalidated_models", lambda *_, **__: [])
    assert sorted(assert_success(seeded_service.push_rows("wide", WIDE[NEXT:NEXT]))["behind"]) == ["A", "B"]
    assert seeded_service.get_json("A/regime")["as_of"] == NEXT
    states = assert_success(seeded_service.reader.get("/v1/models"))["models"]
    assert [(state["status"], state["answer"]["status"]) for state in states] == [("ok", "ok"), ("behind", "stale")]


def test_abandoned_invalidations_are_processed_after_a_restart(seeded_service):
    push_without_update(seeded_service, WIDE[NEXT:NEXT])
    seeded_service.restart()
    wait_until(
        lambda: (
            [state["answer"]["as_of"] for state in assert_success(seeded_service.reader.get("/v1/models"))["models"]]
            == [NEXT, NEXT]
        )
    )


def test_concurrent_updates_publish_once_and_lose_no_write(seeded_service, monkeypatch):
    push_without_update(seeded_service, WIDE[NEXT:NEXT])
    compute_batch = updates._compute_batch

    def compute_with_concurrent_writes(*arguments):
        monkeypatch.undo()
        batch = compute_batch(*arguments)
        updates.update_invalidated_models(seeded_service.database)
        push_without_update(seeded_service, WIDE["2020-06-23":"2020-06-23"])
        return batch

    monkeypatch.setattr(updates, "_compute_batch", compute_with_concurrent_writes)
    updates.update_invalidated_models(seeded_service.database)
    seeded_service.model_cache.sync()
    assert get_published_revisions(seeded_service) == [(LAST, 1), (NEXT, 1), ("2020-06-23", 1)]


def test_failing_model_is_suspended_alone_and_recovers(seeded_service, monkeypatch):
    build_answer = updates.build_answer
    monkeypatch.setattr(
        updates, "build_answer", lambda *arguments: build_answer(*arguments) if arguments[1].model == "A" else 1 / 0
    )
    assert_success(seeded_service.push_rows("wide", WIDE[NEXT:NEXT]))
    assert [seeded_service.get_json(name)["status"] for name in WIDE] == ["ok", "stale"]
    with seeded_service.database.read() as db:
        assert invalidations.list_invalidated_models(db) == []
    monkeypatch.undo()
    assert_success(seeded_service.push_rows("wide", WIDE["2020-06-23":"2020-06-23"]))
    assert seeded_service.get_json("B/regime")["as_of"] == "2020-06-23"
