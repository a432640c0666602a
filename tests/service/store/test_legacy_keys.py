"""The service accepts the keys that releases before algorithm versions stored."""

import json

import pytest

import regimes
from regime_service.store import tables
from regimes.evaluation import Refit
from tests.regimes.legacy_fits import dump_legacy_fit, dump_legacy_refit
from tests.service.harness import FAST_SPEC, assert_success, make_price_frame

PRICES = make_price_frame("2018-01-02")
MARKET = regimes.Market(PRICES)
LEGACY_SPEC = {**FAST_SPEC, "kind": "jump"}  # a model type whose algorithm is still that of those releases


@pytest.fixture
def service(service):
    assert_success(service.upload_dataset("spx", PRICES))
    return service


def register_legacy_fit(service):
    body = {"fit": dump_legacy_fit(regimes.fit(MARKET, **LEGACY_SPEC), MARKET), "spec": {}}
    return assert_success(service.admin.post("/v1/admin/models/spx/versions", json=body))["job"]


def load_refit_bodies(service):
    with service.database.read() as db:
        return {row.day: row.body for row in db.execute(tables.refits.select())}


def test_retrain_does_not_rewrite_legacy_refits(service):
    service.declare_model("spx", **LEGACY_SPEC)
    legacy_bodies = {
        day: json.dumps(dump_legacy_refit(Refit.model_validate_json(body), MARKET))
        for day, body in load_refit_bodies(service).items()
    }
    with service.database.write() as tx:
        for day, body in legacy_bodies.items():
            tx.db.execute(tables.refits.update().filter_by(day=day).values(body=body))
    assert service.retrain_model("spx")["state"] == "succeeded"
    assert len(legacy_bodies) > 2
    assert load_refit_bodies(service) == legacy_bodies


def test_legacy_fit_can_be_registered(service):
    assert service.finish_job(register_legacy_fit(service))["promoted"]


@pytest.mark.parametrize(("fit_key", "expected_state"), [("0" * 32, "succeeded"), ("v1-" + "0" * 32, "failed")])
def test_queued_registration_checks_only_a_current_key(service, fit_key, expected_state):
    job = register_legacy_fit(service)
    with service.database.write() as tx:
        tx.db.execute(tables.jobs.update().filter_by(id=job["id"]).values(fit_key=fit_key))
    assert service.finish_job(job)["state"] == expected_state
