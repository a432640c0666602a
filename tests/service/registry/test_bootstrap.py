"""The sample models of a new data directory, and readiness while they are fitted."""

import pytest

from regime_service.jobs.runner import JobRunner
from regime_service.registry import bootstrap
from regime_service.sources.table import SourceTable
from regime_service.store import jobs
from tests.service.harness import assert_reason, assert_success, make_price_frame
from tests.service.subprocesses import run_server


def list_model_names(client):
    return [model["name"] for model in assert_success(client.get("/v1/models"))["models"]]


def list_active_jobs(service):
    with service.database.read() as db:
        return [job for name in bootstrap.SAMPLE_SPECS for job in jobs.list_active_jobs(db, name)]


def test_service_is_ready_once_every_sample_has_its_first_fit(service, monkeypatch):
    monkeypatch.setattr(bootstrap, "load_sample_bars", lambda: SourceTable(make_price_frame("2019-01-02")))
    bootstrap.add_default_models(service.database, live=False)
    for job in list_active_jobs(service):
        service.model_cache.sync()
        assert_reason(service.reader.get("/readyz"), 503, "not_ready", "samples_not_fitted")
        JobRunner(service.database, service.providers).run_job(job.id)
    service.model_cache.sync()
    assert_success(service.reader.get("/readyz"))
    # The walk-forward refits are still queued, and no credible intervals are.
    assert [(job.kind, job.version) for job in list_active_jobs(service)] == [("retrain", 1)] * 3


def test_samples_are_not_added_later_to_a_database_that_started_without_them(service):
    for samples in (False, True):
        bootstrap.add_default_models(service.database, samples=samples, live=False)
        service.model_cache.sync()
        assert list_model_names(service.reader) == []
        assert assert_success(service.admin.get("/v1/admin/datasets")) == []


@pytest.mark.parametrize(
    ("arguments", "settings"), [(["--no-samples"], {}), ([], {"samples": "false"})], ids=["flag", "environment"]
)
def test_server_starts_without_samples(tmp_path, arguments, settings):
    with run_server(tmp_path, "--no-worker", *arguments, **settings) as server:
        assert list_model_names(server.admin) == []
