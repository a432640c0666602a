"""Kernel compilation after a fresh installation. Each test starts with an empty cache directory."""

import os
import pty
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from regime_service.cli.compilation import DEFAULT_FIT_KERNEL_COUNT
from tests.service.harness import assert_success, make_price_frame
from tests.service.subprocesses import read_terminal_output, run_server, wait_until

pytestmark = pytest.mark.long

PRICES = make_price_frame("2018-01-02", "2020-12-31")
INPUTS = {"inputs": {"spread": {"source": "dataset:spread", "transform": "level", "lag": 1}}}
SPECS = [
    {},
    {"states": 5, **INPUTS},
    {"kind": "gaussian_hmm", "states": 7},
    {"kind": "gaussian_hmm", "states": 3, "drivers": ["spread"], **INPUTS},
    {"kind": "gaussian_hmm", "states": 2, "covariance": "diag", **INPUTS},
    {"kind": "gaussian_mixture", **INPUTS},
    {"kind": "student_hmm", "states": "auto"},
    {"kind": "jump", **INPUTS},
    {"kind": "switching_regression", "states": 2, "order": 4},
    {"kind": "switching_regression", "states": 2, "drivers": ["spread"], **INPUTS},
    {"by": "trend"},
    {"by": "level", "prices": "dataset:spread"},
    {"prices": "dataset:wide", "assets": ["a", "b"]},
]
READS = (
    "regime",
    "history",
    "history?view=smoothed",
    "viterbi",
    "transitions",
    "states",
    "forecast?horizon=30&paths=2",
)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_LOCATOR_CLASSES", raising=False)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def list_compiled_kernels(cache_directory):
    return {path.name for path in cache_directory.rglob("*.nbc")}


def run_on_terminal(*arguments):
    """Run `regimes ARGUMENTS`, and return what it writes to standard error, which is a pseudo-terminal."""
    parent_fd, child_fd = pty.openpty()
    command, environment = [sys.executable, "-m", "regime_service", *arguments], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=child_fd, env=environment) as process:
        os.close(child_fd)
        output = read_terminal_output(parent_fd)
    assert process.returncode == 0, output
    return output.decode()


def test_only_the_first_fit_compiles_and_shows_progress(cache_directory, tmp_path):
    make_price_frame("2010-01-04", "2020-12-31").to_csv(price_file := tmp_path / "prices.csv")
    percentages = [int(text) for text in re.findall(r"(\d+)%", run_on_terminal("fit", price_file))]
    assert percentages == sorted(percentages) and percentages[0] < 20 and percentages[-1] > 70
    # Each kernel is compiled for one signature, so the background process did no needless work.
    wait_until(lambda: any("_classify_values" in name for name in list_compiled_kernels(cache_directory)))
    assert len(list_compiled_kernels(cache_directory)) == DEFAULT_FIT_KERNEL_COUNT
    assert run_on_terminal("fit", price_file) == ""


@pytest.mark.timeout(900)
def test_no_request_compiles_after_warm_up(cache_directory, tmp_path):
    subprocess.run([sys.executable, "-m", "regime_service.warm_up"], check=True)
    compiled_kernels = list_compiled_kernels(cache_directory)

    noise = np.random.default_rng(0).standard_normal(len(PRICES))
    datasets = {
        "prices": PRICES,
        "spread": pd.DataFrame({"spread": 2 + 0.02 * noise.cumsum()}, PRICES.index)[noise < 1.5],
        "wide": pd.DataFrame({"a": PRICES["close"], "b": PRICES["close"] * np.exp(0.01 * noise)}),
    }
    with run_server(tmp_path / "home") as server:
        client = server.admin
        for name, frame in datasets.items():
            assert_success(client.put(f"/v1/admin/datasets/{name}", content=frame.to_csv()))
        for index, spec in enumerate(SPECS):
            body = {"prices": "dataset:prices", "refit": "yearly", "starts": 4, **spec}
            job = server.wait_for_job(assert_success(client.put(f"/v1/admin/models/m{index}", json=body))["job"])
            assert job["state"] == "succeeded", job
            if job["promoted"]:
                for path in READS:
                    assert_success(client.get(f"/v1/models/m{index}/{path}"))
        basket_path = f"/v1/models/m{len(SPECS) - 1}"
        for path in ("sample/evaluation?start=2017-01-01", "sample-hmm/uncertainty"):
            assert_success(client.get(f"/v1/models/{path}"))
        for path, body in {
            "/v1/models/m0/what-if": {"returns": [-0.03]},
            "/v1/models/m0/backtest": {"weights": {"calm": 1, "elevated": 0.5, "stress": 0}},
            f"{basket_path}/portfolio": {"weights": {"a": 0.6, "b": 0.4}, "horizon": 10},
            "/v1/chains/analyze": {"matrix": np.full((40, 40), 1 / 40).tolist(), "steps": 3},
        }.items():
            assert_success(client.post(path, json=body))
        assert_success(client.get(f"{basket_path}/scenarios"))
        server.wait_for_job(assert_success(client.post("/v1/admin/models/m0/uncertainty")))

    assert compiled_kernels and list_compiled_kernels(cache_directory) - compiled_kernels == set()
