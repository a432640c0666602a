"""Backtests, universes and what-if, through the CLI and the client."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from regime_service.client import Client, StaleError
from regime_service.jobs.runner import JobRunner
from tests.service.harness import assert_success, make_price_frame
from tests.service.live_service import LiveService

PRICES = make_price_frame("2019-01-02", "2020-12-15")
FAST_OPTIONS = ("--states", 2, "--starts", 4)


@pytest.fixture(scope="module")
def live_service(tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("home")) as service:
        service.set_time("2020-12-15 22:00")
        service.add_model("desk", PRICES, starts=4)
        yield service


@pytest.fixture
def client(live_service, monkeypatch, tmp_path):
    live_service.set_time("2020-12-15 22:00")
    monkeypatch.setenv("REGIMES_URL", live_service.url)
    monkeypatch.chdir(tmp_path)
    PRICES.to_csv("prices.csv")
    with Client() as client:
        yield client


def test_file_backtest_matches_the_service_for_each_weight_syntax(regimes, client):
    served = client.backtest(
        "desk", pd.Series({"calm": 1, "stress": 0.2}), cash=np.float64(0.02), start=PRICES.index[300]
    )
    command = (
        "backtest",
        "prices.csv",
        *FAST_OPTIONS,
        "--cash",
        0.02,
        "--start",
        PRICES.index[300].date(),
        "--weights",
    )
    for weights in ("stress = 0.2, calm = 1", "100% / 20%", '{"calm": 1, "stress": 0.2}'):
        printed = json.loads(regimes(*command, weights, "--json").out)
        assert printed == served.model_dump(mode="json", exclude={"model", "version", "view"})
    curves = pd.read_csv(io.StringIO(regimes(*command, "1,0.2", "--csv").out))
    np.testing.assert_allclose(curves.rule, served.equity.rule)
    assert served.verdict in regimes(*command, "1,0.2").out
    for weights in ("calm=1,calm=0", "calm=1,0", "half", "{"):
        assert "Cannot parse --weights" in regimes(*command, weights).err
    assert "Error: --target-volatility is 9.0, but" in regimes(*command, "1,0.2", "--target-volatility", 9).err


def test_what_if_is_printed_and_fails_when_stale(regimes, client, live_service):
    what_if = client.what_if("desk", np.array([-0.05, 0.01]))
    assert what_if.frame.index.tolist() == [-0.05, 0.01]
    output = regimes("what-if", "desk", "--return", -0.05, "--price", what_if.close).out
    assert all(f"{entry.close:.6g}" in output for entry in (what_if.scenarios[0], *what_if.flips))
    assert json.loads(regimes("what-if", "desk", "--return", -0.05, "--json").out)["scenarios"][0]["return"] == -0.05
    assert "--confirm" in regimes("what-if", "desk", "--return", -3).err
    live_service.set_time("2020-12-18 22:00")
    assert regimes("what-if", "desk").code == 3
    with pytest.raises(StaleError):
        client.what_if("desk", [0.01])


def test_screen_and_breadth_print_the_universe(regimes, client, live_service):
    signal = client.regime("desk").signal
    assert client.universe("desk").frame.signal.to_dict() == {"desk": signal}
    assert f"100% {signal}" in regimes("screen", "desk", "--sort", "-p_stress").out
    printed = pd.read_csv(io.StringIO(regimes("breadth", "desk", "--start", "2020-12-01").out), index_col="date")
    assert (printed.index[0], printed[f"share_{signal}"].iloc[-1]) == ("2020-12-01", 1)
    live_service.set_time("2020-12-18 22:00")
    assert "1 stale" in regimes("screen", "desk").out


def test_breadth_exit_code_is_pending_then_failed_as_history_jobs_are_cancelled(regimes, client, live_service):
    assert_success(live_service.upload_dataset("late", PRICES))
    spec = {"prices": "dataset:late", "starts": 4}
    job = assert_success(live_service.admin.put("/v1/admin/models/late", json=spec))["job"]
    JobRunner(live_service.database, live_service.providers).run_job(job["id"])
    for code, expected_text in ((8, "not computed yet"), (7, "retrain")):
        latest_job = assert_success(live_service.admin.get("/v1/admin/jobs"))[0]
        assert_success(live_service.admin.post(f"/v1/admin/jobs/{latest_job['id']}/cancel"))
        live_service.model_cache.sync()
        result = regimes("breadth", "late")
        assert result.code == code and expected_text in result.err.lower() and result.out.startswith("date,")
