"""An admin change with a stale precondition changes nothing."""

import pytest

from regime_service.client import Client
from tests.errors import raises_error
from tests.service.harness import assert_reason, assert_success, cache_database_setup, make_price_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY

PRICES = make_price_frame("2019-06-03", "2020-09-30")
SPEC = {"prices": "dataset:desk", "kind": "gaussian_hmm", "states": 2}
MODEL, DATASET, WEBHOOK = "/v1/admin/models/desk", "/v1/admin/datasets/desk", "/v1/admin/webhooks/desk"


@cache_database_setup
def seed_database(service):
    service.add_model("desk", PRICES, kind="gaussian_hmm")


def hold_version(service, states):
    job = service.declare_model("desk", **SPEC | {"states": states})
    assert job["held"]
    return job["version"]


def test_every_admin_write_checks_if_match(service):
    seed_database(service)
    assert_success(service.admin.put(WEBHOOK, json={"url": "http://127.0.0.1:9", "models": ["absent"]}))
    bodies = {
        "declare": SPEC,
        "promote": {"version": 1},
        "register": {"fit": service.get_json("desk/versions/1")},
        "settle": {"date": "2020-09-30", "verdict": "missing"},
        "revert": {"revision": 1},
        "push": {"date": "2020-09-30", "close": 1},
        "set_webhook": {},
    }
    audit, checked = assert_success(service.admin.get("/v1/admin/audit")), set()
    for path, operations in service.app.openapi()["paths"].items():
        for method, operation in operations.items():
            if method != "get" and path.startswith("/v1/admin/") and "{" in path:
                checked.add(name := operation["operationId"])
                body = {"content": PRICES.to_csv()} if name == "upload" else {"json": bodies.get(name)}
                url = path.format(name="desk", id="desk")
                response = service.admin.request(method, url, headers={"If-Match": '"stale"'}, **body)
                assert (response.status_code, response.json()["code"]) == (412, "precondition_failed"), name
    assert checked >= {*bodies, "discard", "retire", "retrain", "roll_back", "delete_webhook", "cancel"}
    assert assert_success(service.admin.get("/v1/admin/audit")) == audit


@pytest.mark.both_databases
def test_stale_edit_neither_reverts_another_nor_restores_a_retired_model(service):
    seed_database(service)
    headers = {"If-Match": service.admin.get(MODEL).headers["ETag"]}
    assert headers["If-Match"] == service.get_json("desk")["etag"] == service.get_json("desk/versions")["etag"]
    assert_success(service.push_rows("desk", PRICES[-1:] * 1.001, correction=True))
    assert_success(service.admin.put(MODEL, json=SPEC | {"seed": 1}, headers=headers))
    assert_reason(service.admin.put(MODEL, json=SPEC, headers=headers), 412, "precondition_failed", "resource_changed")
    creation = {"If-None-Match": "*"}
    assert_reason(service.admin.put(MODEL, json=SPEC, headers=creation), 412, "precondition_failed", "resource_exists")

    headers = {"If-Match": service.get_json("desk")["etag"]}
    service.admin.delete(MODEL, headers=headers).raise_for_status()
    assert_reason(service.admin.put(MODEL, json=SPEC, headers=headers), 412, "precondition_failed", "resource_absent")
    assert_success(service.admin.put(MODEL, json=SPEC, headers=creation))


def test_reused_name_has_no_version_to_roll_back_to_but_retains_its_versions(service):
    seed_database(service)
    service.admin.delete(MODEL).raise_for_status()
    assert service.declare_model("desk", **SPEC)["version"] == 2
    assert_reason(service.admin.post(f"{MODEL}/rollback"), 409, "version_conflict", "no_earlier_version")
    assert assert_success(service.promote_version("desk", 1))["version"] == 1


def test_bare_discard_is_refused_if_the_held_version_superseded_another(service):
    seed_database(service)
    hold_version(service, 3)
    hold_version(service, 4)
    for headers in ({}, {"If-Match": "*"}):
        response = service.admin.post(f"{MODEL}/discard", headers=headers)
        assert_reason(response, 409, "version_conflict", "ambiguous_held_version", held=3, superseded=2)
    assert service.admin.post(f"{MODEL}/discard", json={"version": 3}).status_code == 204
    hold_version(service, 3)
    assert service.admin.post(f"{MODEL}/discard").status_code == 204


def test_client_writes_are_conditional_on_its_last_read(tmp_path):
    with LiveService(tmp_path) as service, Client(service.url, ADMIN_KEY) as client:
        seed_database(service)
        hold_version(service, 3)
        assert client.model("desk").held.version == 2
        hold_version(service, 4)
        with raises_error("resource_changed"):
            client.discard("desk")
        assert client.model("desk").held.version == 3
        with raises_error("unexpected_held_version"):
            client.discard("desk", 2)
        client.discard("desk")
        client.retire("desk")  # The client's own write does not make its next one stale.

        assert [entry.kind for entry in client.revisions("desk")] == ["upload"]
        assert_success(service.push_rows("desk", PRICES[-1:] * 1.001, correction=True))
        with raises_error("resource_changed"):
            client.revert("desk", 1)
        assert client.revisions("desk")[0].kind == "correct"
        assert client.revert("desk", 1).corrected == 1

        client.set_webhook("desk", "http://127.0.0.1:9", models="absent")
        client.webhooks()
        assert_success(service.admin.put(WEBHOOK, json={"models": ["other"]}))
        with raises_error("resource_changed"):
            client.set_webhook("desk", models="absent")
