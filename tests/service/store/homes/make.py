"""Write a small database in the current storage format, as SQL, with a snapshot of its API responses.

    python -m tests.service.store.homes.make

Run it once for each new format. Never regenerate the files of a released format: later releases must open them.
"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from tests.service.harness import FAST_SPEC, ServiceHarness, assert_success, make_price_frame, make_spread_frame
from tests.service.webhook_receiver import run_webhook_receiver

HOMES_DIRECTORY = Path(__file__).parent
PRICES = make_price_frame("2019-01-02", "2020-12-31", seed=3)
# The last bars are left for the test to push.
STORED_PRICES, UNSTORED_PRICES = PRICES[:-3], PRICES[-3:]
NOW = "2020-12-28 23:00"
MODEL_TYPES = ("gaussian_hmm", "gaussian_mixture", "student_hmm", "jump")


def fetch_api_snapshot(admin):
    """Return the responses, by path, that expose stored data. None depends on the clock or on a new computation."""

    def record_response(path):
        snapshot[path] = assert_success(admin.get(path))
        return snapshot[path]

    snapshot = {}
    for path in ("/v1/admin/keys", "/v1/admin/audit?limit=1000", "/v1/admin/jobs?limit=1000"):
        record_response(path)
    for webhook in record_response("/v1/admin/webhooks"):
        record_response(f"/v1/admin/webhooks/{webhook['name']}/deliveries")
    for dataset in record_response("/v1/admin/datasets"):
        record_response(f"/v1/admin/datasets/{dataset['name']}/revisions")
        for day in (dataset["first_date"], dataset["last_date"]):
            record_response(f"/v1/admin/datasets/{dataset['name']}/rows/{day}")
    for model in assert_success(admin.get("/v1/models"))["models"]:
        model_path = f"/v1/models/{model['name']}"
        record_response(f"{model_path}/monitoring")
        for version in assert_success(admin.get(f"{model_path}/versions"))["versions"]:
            record_response(f"{model_path}/versions/{version['version']}")
        for row in record_response(f"{model_path}/history?view=published")["rows"]:
            record_response(f"{model_path}/regime?as_of={row['date']}&revision={row['revision']}&allow_stale=true")
    return snapshot


def populate_database(service):
    """Add rows to every table that a service without providers uses."""
    service.set_time(NOW)
    assert_success(service.upload_dataset("prices", STORED_PRICES[:-2]))
    assert_success(service.upload_dataset("spread", make_spread_frame(STORED_PRICES.index)))
    for kind in MODEL_TYPES:
        inputs = {"term_10y2y": {"source": "dataset:spread"}} if kind == "gaussian_hmm" else {}
        job = service.declare_model(kind, prices="dataset:prices", kind=kind, inputs=inputs, **FAST_SPEC)
        assert_success(service.promote_version(kind, job["version"]))
    assert_success(service.push_rows("prices", STORED_PRICES[-2:-1] * 1.01))
    assert_success(service.push_rows("prices", STORED_PRICES[-1:]))
    assert_success(service.push_rows("prices", STORED_PRICES[-2:-1], correction=True))
    assert_success(service.promote_version("student_hmm", service.retrain_model("student_hmm")["version"]))
    assert_success(service.admin.post("/v1/admin/models/student_hmm/rollback"))
    service.declare_model("retired", prices="dataset:prices", **FAST_SPEC)
    service.admin.delete("/v1/admin/models/retired").raise_for_status()
    service.declare_model("failed", prices="dataset:spread", column="spread", window=36, states=10)
    with run_webhook_receiver() as receiver:
        # It subscribes to a nonexistent model, so that a worker that opens this database never sends a request.
        assert_success(service.admin.put("/v1/admin/webhooks/desk", json={"url": receiver.url, "models": ["absent"]}))
        assert_success(service.admin.post("/v1/admin/webhooks/desk/test"))
    key = assert_success(service.admin.post("/v1/admin/keys", json={"name": "revoked"}))
    assert_success(service.admin.delete(f"/v1/admin/keys/{key['id']}"))
    service.run_jobs(("retrain", "replay", "uncertainty"))
    service.admin.delete("/v1/admin/models/failed").raise_for_status()
    assert_success(service.admin.post("/v1/admin/models/gaussian_mixture/retrain"))


def main():
    with tempfile.TemporaryDirectory() as home:
        service = ServiceHarness(Path(home))
        populate_database(service)
        snapshot = fetch_api_snapshot(service.admin)
        service.stop()
        with closing(sqlite3.connect(Path(home, "regimes.db"))) as db:
            (schema_revision,) = db.execute("SELECT version_num FROM alembic_version").fetchone()
            (HOMES_DIRECTORY / f"{schema_revision}.sql").write_text("\n".join(db.iterdump()) + "\n", encoding="utf-8")
    lines = ",\n".join(f"{json.dumps(path)}: {json.dumps(response)}" for path, response in snapshot.items())
    (HOMES_DIRECTORY / f"{schema_revision}.json").write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
