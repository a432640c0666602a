"""`regimes apply` and `regimes export`, and the metadata of models."""

import json
from pathlib import Path

import pytest

from regime_service.cli.errors import ExitCode
from tests.service.harness import assert_success, make_price_frame, make_spread_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY

PRICES = make_price_frame("2019-01-02", "2020-12-31")
SECRET_URL = "http://127.0.0.1:9/token-in-the-path"
MODELS = """
models:
  spx: &shared
    prices: dataset:spx
    kind: gaussian_hmm
    states: 2
    starts: 2
    owner: risk
    tags: [equity, us]
  NO:
    <<: *shared
    tags: [equity]
    grace: 7200
    inputs:
      ted: {source: "dataset:ted", end: 2020-06-30}
"""
WEBHOOKS = "webhooks:\n  desk:\n    url: ${DESK_URL}\n    events: [signal_change]\n"


@pytest.fixture
def service(tmp_path, monkeypatch):
    with LiveService(tmp_path / "home") as service:
        for name, value in {"REGIMES_URL": service.url, "REGIMES_KEY": ADMIN_KEY, "DESK_URL": SECRET_URL}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(tmp_path)
        assert_success(service.upload_dataset("spx", PRICES))
        assert_success(service.upload_dataset("ted", make_spread_frame(PRICES.index)))
        Path("config/.hidden").mkdir(parents=True)
        Path("config/.hidden/other.yml").write_text("on: push")
        Path("config/models.yaml").write_text(MODELS)
        Path("config/hooks.yml").write_text(WEBHOOKS, encoding="utf-8-sig")
        yield service


def get_audit_log(service):
    return assert_success(service.admin.get("/v1/admin/audit"))


def list_names(service, **query):
    return [model["name"] for model in assert_success(service.reader.get("/v1/models", params=query))["models"]]


def edit_models(old, new):
    path = Path("config/models.yaml")
    path.write_text(path.read_text().replace(old, new))


def test_apply_is_idempotent_and_export_round_trips_without_secrets(regimes, service):
    initial_log = get_audit_log(service)
    preview = regimes("apply", "config", "--dry-run").out
    assert "+ model NO" in preview and "3 to create" in preview and get_audit_log(service) == initial_log
    with service.run_background_worker():
        applied = regimes("apply", "config", "--wait")
    assert applied.code == 0 and "whsec_" in applied.out and service.get_json("spx/regime")["version"] == 1

    log, exported = get_audit_log(service), regimes("export").out
    assert not any("token-in" in text for text in (preview, applied.out, exported)) and "whsec_" not in exported
    Path("exported.yaml").write_text(exported)
    Path("exported.json").write_text(regimes("export", "--json").out)
    for path in ("config", "exported.yaml", "exported.json"):
        assert regimes("apply", path, "--prune").out == "No changes, 3 unchanged.\n"
    assert get_audit_log(service) == log


def test_metadata_changes_at_once_without_a_fit_and_survives_a_rollback(regimes, service):
    regimes("apply", "config")
    service.run_jobs()
    assert (list_names(service, tag=["equity", "us"]), list_names(service, owner="risk")) == (["spx"], ["NO", "spx"])
    edit_models("starts: 2", "starts: 3")
    assert "starts: 2 -> 3" in regimes("apply", "config").out
    service.run_jobs()
    edit_models("owner: risk", "owner: treasury")
    assert not any(change["job"] for change in json.loads(regimes("apply", "config", "--json").out)["changes"])
    spec = service.get_json("spx")["spec"] | {"description": "Hedges the book"}
    assert assert_success(service.admin.put("/v1/admin/models/spx", json=spec))["job"]["state"] == "succeeded"
    assert_success(service.admin.post("/v1/admin/models/spx/rollback"))
    spec = service.get_json("spx")["spec"]
    assert (spec["starts"], spec["owner"], spec["description"]) == (2, "treasury", "Hedges the book")
    assert "NO " not in regimes("status", "--tag", "us").out and list_names(service, owner="risk") == []
    screen = assert_success(service.reader.get("/v1/universes/-", params={"tag": "us"}))
    assert [row["model"] for row in screen["rows"]] == ["spx"]


def test_omitted_fields_return_to_their_defaults_and_only_prune_removes(regimes, service):
    regimes("apply", "config")
    Path("one.yaml").write_text("models: {spx: {prices: 'dataset:spx'}}")
    output = regimes("apply", "one.yaml").out
    assert 'kind: "gaussian_hmm" -> "volatility_hmm"' in output and list_names(service) == ["NO", "spx"]
    assert service.get_json("spx")["spec"]["kind"] == "volatility_hmm"
    assert "- model NO" in regimes("apply", "one.yaml", "--prune").out and list_names(service) == ["spx"]
    Path("one.yaml").write_text("webhooks: {desk: {}}")
    regimes("apply", "one.yaml", "--prune")
    assert len(assert_success(service.admin.get("/v1/admin/webhooks/desk"))["events"]) > 1 and list_names(service)


INVALID_FILES = {
    "models: {dax: {prices: 'dataset:spx', state: 2}}": "`models.dax.state`",
    "models: {dax: {prices: 'dataset:dax'}}": "`models.dax.prices`",
    "models: {dax: {prices: 'dataset:spx', inputs: {ted: {source: 'dataset:x'}}}}": "`models.dax.inputs.ted`",
    "models: {'two words': {prices: 'dataset:spx'}}": "`models.two words",
    "models: {spx: {prices: 'dataset:spx'}}": "also declared in",
    "models:\n  dax: {}\n  dax: {}": "line 3: `dax` appears twice",
    "models:\n\tdax: {}": "line 2",
    "model: {}": "`model` is neither",
    "models: [dax]": "must map each name",
    "webhooks: {risk: {}}": "`webhooks.risk.url`",
    "webhooks: {risk: {url: 'ftp://example.com/token-in'}}": "`webhooks.risk.url`",
    "webhooks: {risk: {url: '${UNSET_URL}'}}": "UNSET_URL is not set",
    "models: &loop {dax: *loop}": "limited to",
    "[" * 100 + "]" * 100: "limited to",
}


def test_invalid_file_is_named_with_its_field_and_nothing_changes(regimes, service):
    log = get_audit_log(service)
    for content, expected in INVALID_FILES.items():
        Path("config/new.yaml").write_text(content)
        result = regimes("apply", "config")
        assert result.code == ExitCode.ERROR and "new.yaml" in result.err and expected in result.err, content[:80]
        assert "token-in" not in result.err
    assert get_audit_log(service) == log
