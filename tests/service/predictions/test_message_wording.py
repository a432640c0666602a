"""Rewording a message, as an upgrade does, publishes no answer, emits no event and enqueues no job."""

from importlib import import_module

import pandas as pd
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from regime_service.predictions.updates import update_invalidated_models
from regime_service.store import events, invalidations, jobs, models, tables
from regime_service.store.invalidations import Invalidation
from regimes.errors import Note
from tests.service.harness import assert_reason, assert_success, get_note, make_price_frame

PRICES = make_price_frame("2019-01-02", "2020-06-22")
STORED, LAST_BAR = PRICES[:-1], PRICES[-1:]
# The text that format 0003 stored for a rejected bar.
LEGACY_CAUSE = "A new bar was refused. `close` is 1 on 2020-06-22."
LEGACY_REASON = f"{LEGACY_CAUSE} Correct it, or use the dataset's `settle` to call it a real move, a split or missing."


def add_live_model(service):
    service.set_time("2020-06-19 22:00")
    service.add_model("desk", STORED)
    service.set_time("2020-06-22 22:00")


def count_side_effects(service):
    with service.database.read() as db:
        suspension_count = db.scalar(sa.select(sa.func.count()).select_from(tables.withholdings))
        return events.get_last_event_id(db), len(jobs.list_jobs(db, 1000)), suspension_count


def recompute_answer(service):
    with service.database.write() as tx:
        invalidations.add_invalidations(tx, {("desk", ""): Invalidation(cause="model")})
    update_invalidated_models(service.database)
    service.model_cache.sync()


def downgrade_to_plain_text(service, *statements):
    """Run `statements`, which store text as format 0003 did, then its migration, and restart the service."""
    with service.database.write() as tx:
        for statement, text in statements:
            tx.db.execute(sa.text(statement), {"text": text})
        with Operations.context(MigrationContext.configure(tx.db)):
            import_module("regime_service.store.migrations.versions.0004_structured_notes").upgrade()
    service.restart()


def test_reworded_anomaly_does_not_republish_the_answer(service):
    add_live_model(service)
    assert_success(service.upload_dataset("desk", pd.concat([STORED, LAST_BAR * 100])))
    with service.database.write() as tx:
        answer = models.get_model(tx.db, "desk").served_answer
        (anomaly,) = answer.doubts
        reworded = answer.model_copy(update={"doubts": [anomaly.model_copy(update={"message": "Older wording."})]})
        models.update_model(tx, "desk", answer=reworded.model_dump_json())
    before = count_side_effects(service)
    recompute_answer(service)
    assert count_side_effects(service) == before


def test_reworded_suspension_reason_is_not_logged_again(service):
    add_live_model(service)
    assert_reason(service.push_rows("desk", LAST_BAR * 100), 422, "suspect_data", "anomalous_value")
    with service.database.write() as tx:
        reason = models.get_model(tx.db, "desk").withheld
        models.update_model(tx, "desk", withheld=Note("Older wording.", reason.code, **reason.fields))
    before = count_side_effects(service)
    recompute_answer(service)
    assert count_side_effects(service) == before


def test_rejected_bar_stored_as_plain_text_is_migrated(service):
    add_live_model(service)
    assert not service.push_rows("desk", LAST_BAR * 100).is_success
    downgrade_to_plain_text(
        service,
        ("UPDATE holds SET reason = :text", LEGACY_REASON),
        ("UPDATE models SET withheld = :text", LEGACY_REASON),
        ("UPDATE withholdings SET reason = :text", LEGACY_REASON),
    )
    assert get_note(service.get_json("desk"), "rejected_bar", "detail")["needs_resolution"]
    assert service.get_json("desk/regime", known_at=service.now.isoformat())["detail"] == LEGACY_REASON
    (dataset,) = assert_success(service.admin.get("/v1/admin/models/desk"))["feeds"]
    assert [anomaly["message"] for anomaly in dataset["unsettled"]] == [LEGACY_CAUSE]
    resolution = {"date": "2020-06-22", "verdict": "missing"}
    service.set_time("2020-06-22 22:01")
    assert_success(service.admin.post("/v1/admin/datasets/desk/settle", json=resolution))
    assert service.get_json("desk/regime")["status"] == "ok"


def test_replaced_series_stored_as_plain_text_causes_no_second_retrain(service):
    add_live_model(service)
    other = make_price_frame("2019-01-02", "2020-06-22", seed=9, volatilities=(0.03, 0.06))
    assert_success(service.upload_dataset("desk", other, confirm=True))
    service.run_jobs()
    text = (
        "`desk` cannot use its data. Revision 2 of `desk` made `close` another series than the one that version 1 of "
        "`desk` was fitted on. It needs a version fitted since."
    )
    downgrade_to_plain_text(service, ("UPDATE models SET withheld = :text", text))
    before = count_side_effects(service)
    recompute_answer(service)
    assert count_side_effects(service) == before
    assert_reason(service.get_response("desk/regime"), 503, "stale", "replaced_series", revision=2)
