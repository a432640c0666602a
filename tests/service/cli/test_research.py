"""`regimes fit`, `history` and `evaluate` on a file."""

import io
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from regimes import Market, Recipe, compute_current_track, fit, follow, refits, walk_forward
from tests.service.harness import make_price_frame
from tests.service.subprocesses import read_terminal_output

PRICES = make_price_frame("2017-01-03", "2020-12-31")
FAST_OPTIONS = ("--states", 2, "--starts", 4)
COMMAND = [sys.executable, "-m", "regime_service"]


@pytest.fixture(scope="module")
def price_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "prices.csv"
    PRICES.to_csv(path)
    return path


def get_imported_modules(*arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_help_imports_no_heavy_library():
    modules = get_imported_modules("--help")
    assert "typer" in modules and not modules & {"numpy", "pandas", "httpx", "numba", "sqlalchemy", "fastapi"}


def test_fit_imports_only_what_it_uses(price_file):
    unneeded_modules = {"sklearn", "hmmlearn", "arch", "scipy.stats", "httpx", "sqlalchemy", "plotly"}
    modules = get_imported_modules("fit", str(price_file))
    assert "numba" in modules and not modules & unneeded_modules


def test_fit_json_matches_the_api(regimes, price_file, service):
    printed = json.loads(regimes("fit", price_file, "--json", "--kind", "gaussian_hmm", "--seed", 3, *FAST_OPTIONS).out)
    service.add_model("same", PRICES, kind="gaussian_hmm", seed=3)
    answer, transitions = service.get_json("same/regime"), service.get_json("same/transitions")
    assert printed["states"] == service.get_json("same/states")["states"]
    assert printed["transitions"].items() <= transitions.items()
    for name in ("as_of", "regime", "probabilities", "next_volatility", "uses_future_data"):
        assert printed[name] == pytest.approx(answer[name]), name


def test_fit_history_service_and_library_have_one_current_signal(regimes, tmp_path, service):
    # The last year's volatility raises the baseline, so the fit of all the data labels it unlike the January refit.
    prices = make_price_frame_with_volatility_shift()
    prices.to_csv(path := tmp_path / "shift.csv")
    printed = json.loads(regimes("fit", path, "--json").out)
    history = pd.read_csv(io.StringIO(regimes("history", path).out), index_col="date").signal
    service.add_model("shift", prices, states=3)
    answer, estimate = service.get_json("shift/regime", allow_stale=True), compute_current_track(prices).latest
    since = history.index[history != history.shift()][-1]
    assert (printed["signal"], printed["signal_since"]) == (history.iloc[-1], since)
    assert (answer["signal"], answer["signal_since"]) == (estimate.signal, str(estimate.signal_since))
    assert (answer["signal"], answer["signal_since"]) == (history.iloc[-1], since)
    assert str(follow([fit(prices)], Market(prices)).latest.signal_since) != since


def make_price_frame_with_volatility_shift():
    volatilities = np.where(np.arange(len(PRICES)) < len(PRICES) - 700, 0.005, np.linspace(0.0, 0.02, len(PRICES)))
    returns = np.random.default_rng(0).normal(0, volatilities)
    return pd.DataFrame({"close": 100 * np.exp(returns.cumsum())}, PRICES.index)


def test_viterbi_history_matches_the_service_and_warns_of_look_ahead(regimes, price_file, service):
    result = regimes("history", price_file, "--view", "viterbi", "--states", 2)
    service.add_model("same", PRICES)
    assert pd.read_csv(io.StringIO(result.out)).to_dict("records") == [
        {"date": row["date"], "regime": row["regime"]} for row in service.get_json("same/viterbi")["rows"]
    ]
    assert "uses future data" in result.err


def test_table_is_not_truncated_in_a_narrow_terminal(regimes, price_file, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    output, fitted = regimes("fit", price_file, *FAST_OPTIONS).out, fit(Market(PRICES), Recipe(states=2, starts=4))
    probabilities = [f"{probability:.2%}" for row in fitted.transitions().matrix for probability in row]
    assert all(text in output for text in [*probabilities, "close of 2020-12-31", "Signal: ", "± standard error"])


def test_failed_fit_check_is_printed(regimes, tmp_path):
    before, after = (
        make_price_frame("2016-01-04", "2017-12-29", 0, (0.003, 0.003)),
        make_price_frame("2018-01-02", "2019-12-31", 1, (0.04, 0.04)),
    )
    pd.concat([before, after * before.close.iloc[-1] / 100]).to_csv(tmp_path / "eras.csv")
    assert "FAILED CHECK: " in regimes("fit", tmp_path / "eras.csv", "--kind", "gaussian_hmm", *FAST_OPTIONS).out


def test_report_is_written_with_json_and_never_overwrites_prices(regimes, price_file, tmp_path):
    result = regimes("fit", price_file, "--json", "--html", tmp_path / "report.html", *FAST_OPTIONS)
    assert json.loads(result.out)["as_of"] in (tmp_path / "report.html").read_text()
    content = price_file.read_bytes()
    assert regimes("fit", price_file, "--html", price_file, *FAST_OPTIONS).code == 1
    assert price_file.read_bytes() == content


def test_history_prints_only_csv_and_start_changes_no_row(regimes, price_file):
    full, later = (
        regimes("history", price_file, *FAST_OPTIONS),
        regimes("history", price_file, "--start", "2020-03-01", *FAST_OPTIONS),
    )
    header, *rows = full.out.splitlines()
    assert header.startswith("date,regime,signal,p_calm,p_stress,next_volatility") and full.err == ""
    assert later.out.splitlines() == [header, *(row for row in rows if row >= "2020-03-01")]
    expected = walk_forward(refits(Market(PRICES), Recipe(states=2, starts=4)), Market(PRICES))
    assert [float(row.split(",")[4]) for row in rows] == expected["p_stress"].tolist()


def test_progress_is_shown_on_a_terminal_and_a_closed_pipe_prints_no_error(price_file):
    parent_fd, child_fd = pty.openpty()
    arguments = [*COMMAND, "history", price_file, "--start", "2020-12-30"]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=child_fd, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(child_fd)
        process.stdout.close()
        terminal_output = read_terminal_output(parent_fd)
    assert b"Refitting" in terminal_output and b"Error" not in terminal_output


def test_evaluate_prints_the_model_and_its_baselines(regimes, price_file):
    evaluation = json.loads(regimes("evaluate", price_file, "--start", "2020-01-01", "--json", *FAST_OPTIONS).out)
    output = regimes("evaluate", price_file, "--start", "2020-01-01", *FAST_OPTIONS).out
    assert evaluation["start"] == "2020-01-02" and evaluation["verdict"] in " ".join(output.split())
    for scores in (evaluation["scores"], *evaluation["baselines"].values()):
        assert f"{scores['log_score']:.3f}" in output


def test_read_options_apply_to_every_command(regimes, tmp_path):
    pd.DataFrame({"AA": PRICES.close, "BB": PRICES.high})[:400].to_csv(tmp_path / "wide.csv")
    for command in ("fit", "history", "evaluate"):
        assert "'BB'" in regimes(command, tmp_path / "wide.csv").err
        assert regimes(command, tmp_path / "wide.csv", "--column", "bb", *FAST_OPTIONS).code == 0


@pytest.mark.parametrize(
    ("arguments", "code", "expected_text"),
    [
        (["fit", "--states", "many"], 1, "many"),
        (["fit", "--seed", "-1"], 1, "--seed"),
        (["fit", "--kind", "arima"], 2, "arima"),
        (["fit", "--column", "x" * 300], 1, "--column"),
        (["read", "--column", "x" * 300], 1, "--column"),
        (["fit", "--html", "no/such/directory.html"], 1, "Cannot write"),
        (["history", "--start", "01/02/2020"], 2, "YYYY-MM-DD"),
        (["history", "--start", "9999-01-01"], 1, "--start 9999-01-01 is after the last price, on 2020-12-31"),
        (["evaluate", "--start", "9999-01-01"], 1, "Too few rows"),
    ],
)
def test_invalid_option_gives_a_message_and_no_output(regimes, price_file, arguments, code, expected_text):
    result = regimes(*arguments, price_file)
    assert (result.code, result.out) == (code, "") and expected_text in result.err


def test_set_passes_model_specific_fields_and_coefficients_are_printed(regimes, price_file):
    options = "--kind", "switching_regression", "--set", "order=1", "--set", "drivers=drift, fast_range", *FAST_OPTIONS
    recipe = Recipe(kind="switching_regression", order=1, drivers=["drift", "fast_range"], states=2, starts=4)
    output, lag = regimes("fit", price_file, *options).out, fit(Market(PRICES), recipe).summaries[1].estimates["ar_1"]
    assert f"{lag.value:.4g} ± {lag.standard_error:.2g}" in output and "per standard deviation" in output
