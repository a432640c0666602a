"""Scheduled refreshes from fake providers: statuses, retries and secrets."""

import logging
import re
from types import SimpleNamespace

import pandas as pd
import pytest

from regime_service.jobs.refresh import refresh_datasets
from regime_service.registry.bootstrap import LIVE_SPX_SPEC
from tests.fakes import FRED_KEY, load_spx_data, run_fake_providers, simulate_spx_data
from tests.service.harness import FAST_SPEC, assert_reason, assert_success, get_note

NEW_YORK = "America/New_York"
START = "2018-01-01"  # each fetch parses the whole history, so it is kept short


@pytest.fixture
def fake_providers(service, tmp_path):
    with run_fake_providers(lambda: service.now) as running:
        service.providers = running.make_fetcher(tmp_path / "providers")
        yield running


def run_scheduled_refresh(service, local_time):
    """Set the clock to a New York time, and run the scheduled refresh and the jobs that it enqueues."""
    service.now = pd.Timestamp(local_time, tz=NEW_YORK).tz_convert("UTC").to_pydatetime()
    refresh_datasets(service.database, service.providers)
    service.run_jobs()


def get_date_and_status(service, name="spx"):
    answer = service.get_json(f"{name}/regime", allow_stale=True)
    assert service.get_response(f"{name}/regime").status_code == (503 if answer["status"] == "stale" else 200)
    return answer["as_of"], answer["status"]


@pytest.mark.parametrize("data_source", ["simulated", "real"])
@pytest.mark.long
def test_spx_status_is_correct_through_the_outages_and_holidays_of_spring_2020(
    service, fake_providers, data_source, request
):
    index, *others = (
        load_spx_data(request.getfixturevalue("data_directory"), START)
        if data_source == "real"
        else simulate_spx_data(START)
    )
    fake_providers.add_spx(index, *others)
    fake_providers.yahoo.noise = 1e-5
    run_scheduled_refresh(service, "2020-01-31 21:00")
    assert service.declare_model("spx", **LIVE_SPX_SPEC)["promoted"]
    faults = {
        "2020-03-04": (lambda: fake_providers.yahoo.fail(429), "stale"),
        "2020-03-19": (lambda: fake_providers.yahoo.fail(503), "stale"),
        "2020-04-01": (lambda: fake_providers.yahoo.restate("HYG", 0.995), "ok"),
        "2020-04-15": (lambda: fake_providers.yahoo.withhold_rows("HYG", "2020-04-14"), "degraded"),
        "2020-05-12": (lambda: fake_providers.h15.fail(503), "ok"),  # what it posts today is not due until tomorrow
        "2020-05-13": (lambda: fake_providers.h15.fail(503), "degraded"),
    }
    spans = ("03-03", "03-05"), ("03-18", "03-21"), ("04-01", "04-02"), ("04-09", "04-16"), ("05-11", "05-14")
    days = [f"{day:%Y-%m-%d}" for start, end in spans for day in pd.date_range(f"2020-{start}", f"2020-{end}")]
    last_bar = "2020-01-31"
    for day in days:
        inject_fault, expected = faults.get(day, (lambda: None, "ok"))
        fake_providers.yahoo.recover()
        fake_providers.h15.recover()
        inject_fault()
        if day in ("2020-03-05", "2020-03-20"):
            # A refresh in the morning receives today's unfinished bar.
            run_scheduled_refresh(service, f"{day} 11:00")
            assert get_date_and_status(service) == (last_bar, "ok")
        run_scheduled_refresh(service, f"{day} 21:00")
        before, last_bar = last_bar, day if day in index.index else last_bar
        assert get_date_and_status(service) == (before if expected == "stale" else last_bar, expected), day
        if "2020-04-01" <= day <= "2020-05-07":
            assert service.get_json("spx/regime")["values"]["ted"] is None

    log = pd.DataFrame(service.get_json("spx/history", view="published")["rows"])
    assert set(log["cause"][1:]) == {"market"}
    assert log["date"].unique().tolist() == ["2020-01-31", *(day for day in days if day in index.index)]
    assert "financial paper" in service.get_json("spx/regime")["inputs"]["ted"]["series"]


def test_models_share_a_fetch_and_a_failing_symbol_affects_no_other(service, fake_providers):
    fake_providers.add_spx(*simulate_spx_data())
    run_scheduled_refresh(service, "2020-06-01 21:00")
    for name, symbol in {"a": "HYG", "b": "hyg", "c": "^GSPC"}.items():
        assert service.declare_model(name, prices=f"yahoo:{symbol}", **FAST_SPEC)["promoted"]
    assert fake_providers.yahoo.requests == ["HYG", "^GSPC"]

    fake_providers.yahoo.fail(503, only="HYG")
    run_scheduled_refresh(service, "2020-06-02 21:00")
    problem = assert_reason(service.get_response("a/regime"), 503, "stale", "prices_overdue")
    assert "HYG" in problem["fields"]["fetch_error"]
    assert get_date_and_status(service, "c") == ("2020-06-02", "ok")
    assert service.reader.get("/healthz").is_success

    retried = []
    for minute in range(1, 31):
        fake_providers.yahoo.requests.clear()
        run_scheduled_refresh(service, f"2020-06-02 21:{minute:02}")
        retried += [minute] if fake_providers.yahoo.requests else []
    assert retried == [2, 6, 14, 30]


def test_data_and_scheduled_retrain_are_updated_after_downtime(service, fake_providers):
    fake_providers.add_spx(*simulate_spx_data())
    run_scheduled_refresh(service, "2019-12-16 21:00")
    service.declare_model("spx", prices="yahoo:^GSPC", **FAST_SPEC)
    run_scheduled_refresh(service, "2020-02-03 21:00")
    assert get_date_and_status(service) == ("2020-02-03", "ok")
    assert [version["trained_through"] for version in service.get_json("spx/versions")["versions"]] == [
        "2020-01-02",
        "2019-12-16",
    ]


def test_model_declared_during_an_outage_is_fitted_after_recovery(service, fake_providers):
    fake_providers.add_spx(*simulate_spx_data())
    fake_providers.yahoo.fail(503)
    run_scheduled_refresh(service, "2020-06-01 21:00")
    job = service.declare_model("spx", prices="yahoo:^GSPC", **FAST_SPEC)
    assert get_note(job, "fetch_failed", "error")["datasets"] == ["yahoo:^GSPC"]
    fake_providers.yahoo.recover()
    run_scheduled_refresh(service, "2020-06-01 21:05")
    assert get_date_and_status(service) == ("2020-06-01", "ok")


def test_unexpected_error_in_one_series_does_not_abort_the_refresh(service, fake_providers):
    fake_providers.add_spx(*simulate_spx_data(START))
    run_scheduled_refresh(service, "2020-06-01 21:00")
    for name, symbol in {"a": "HYG", "b": "^GSPC"}.items():
        service.declare_model(name, prices=f"yahoo:{symbol}", **FAST_SPEC)
    fetch = service.providers.fetch
    service.providers = SimpleNamespace(fetch=lambda name, now: {"yahoo:^GSPC": fetch}[name](name, now))
    run_scheduled_refresh(service, "2020-06-02 21:00")
    problem = assert_reason(service.get_response("a/regime"), 503, "stale", "prices_overdue")
    assert "unexpected error" in problem["fields"]["fetch_error"]
    assert get_date_and_status(service, "b") == ("2020-06-02", "ok")


def test_zero_lag_is_rejected_for_a_market_that_closes_later(service, fake_providers):
    fake_providers.add_spx(*simulate_spx_data(START))
    run_scheduled_refresh(service, "2020-06-01 21:00")
    inputs = {"high_yield": {"source": "yahoo:HYG", "lag": 0}}
    job = service.declare_model("ftse", prices="yahoo:^GSPC", calendar="XLON", inputs=inputs)
    assert get_note(job, "lag_too_short", "error")["source"] == "yahoo:HYG"


def test_fred_key_appears_in_no_job_response_or_log(service, fake_providers, caplog):
    caplog.set_level(logging.DEBUG)
    fake_providers.add_spx(*simulate_spx_data())
    fake_providers.fred.fail(500, body=f"failed for api_key={FRED_KEY}".encode())
    run_scheduled_refresh(service, "2020-06-01 21:00")
    job = service.declare_model("spx", prices="yahoo:^GSPC", inputs={"term_10y2y": {"source": "fred:T10Y2Y"}})
    assert get_note(job, "fetch_failed", "error")["datasets"] == ["fred:T10Y2Y"]
    assert FRED_KEY not in f"{job} {assert_success(service.reader.get('/v1/models'))} {caplog.text}"


def test_model_stored_with_an_outdated_lag_loads_and_is_retrained_with_the_new_lag(
    service, fake_providers, monkeypatch
):
    index, other, _ = simulate_spx_data(START)
    fake_providers.yahoo.add("^GSPC", index)
    fake_providers.yahoo.add("^VXN", other)
    run_scheduled_refresh(service, "2020-01-31 21:00")
    spec = {"prices": "yahoo:^GSPC", "inputs": {"vxn": {"source": "yahoo:^VXN", "transform": "log_return", "lag": 0}}}
    assert_reason(service.admin.put("/v1/admin/models/spx", json=spec), 422, "invalid_request", "lag_too_short", lag=0)
    with monkeypatch.context() as patch:
        patch.setattr("regime_service.sources.providers.references._YAHOO_AFTER_NEW_YORK", re.compile("none"))
        job = service.declare_model("spx", **spec, **FAST_SPEC)
    assert job["promoted"], (job["error"], job["held"])
    service.restart()
    assert service.get_json("spx/regime")["inputs"]["vxn"]["lag"] == 0
    assert_success(service.promote_version("spx", service.retrain_model("spx")["version"]))
    assert service.get_json("spx/regime")["inputs"]["vxn"]["lag"] == 1
