"""The `regimes chain` commands."""

import json

import numpy as np
import pytest
from arch.data import sp500
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from regime_service.cli.chain import app
from tests.errors import raises_error
from tests.regimes.chains.examples import MARKET_MATRIX

INLINE_MATRIX_ARGUMENTS = ["--matrix", "90,7.5,2.5; 15,80,5; 25,25,50", "--states", "bull,bear,flat"]


def run_command(*arguments, stdin=None):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], input=stdin, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_json_command(*arguments, stdin=None):
    return json.loads(run_command(*arguments, "--json", stdin=stdin))


@pytest.fixture(scope="module")
def price_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("price_file") / "sp500.csv"
    sp500.load().to_csv(path)
    return path


def test_simulate_estimate_and_analyze_pipe_into_each_other():
    paths = run_command("simulate", *INLINE_MATRIX_ARGUMENTS, "--paths", 200, "--length", 400)
    estimated = run_command("estimate", "-", "--states", "bull,bear,flat", "--json", stdin=paths)
    assert_allclose(run_json_command("analyze", "-", stdin=estimated)["matrix"], MARKET_MATRIX, atol=0.03)
    assert "No evidence that the matrix changes" in run_command("estimate", "-", stdin=paths)


@pytest.mark.parametrize("initial", ["0,200,0", "bear=200"])
def test_initial_amounts_are_propagated_in_their_units(initial):
    assert "113.65" in run_command("analyze", *INLINE_MATRIX_ARGUMENTS, "--initial", initial, "--steps", 3)


def test_state_names_are_escaped_in_tables_and_csv():
    names = "[/bold]:smile:,=1+1\x1b[2J"
    output = run_command("analyze", "--matrix", "0,1;1,0", "--states", names)
    assert "[/bold]:smile:" in output and "\x1b" not in output
    assert ",'=1+1" in run_command("simulate", "--matrix", "0,1;1,0", "--states", names)


def test_continuous_takes_a_generator_or_a_matrix():
    assert run_json_command("continuous", "--matrix", "-2,2;3,-3")["analysis"]["stationary"] == pytest.approx(
        {"0": 0.6, "1": 0.4}
    )
    assert_allclose(run_json_command("continuous", *INLINE_MATRIX_ARGUMENTS)["analysis"]["transitions"], MARKET_MATRIX)
    assert run_command("continuous", "--matrix", "0,1;1,0").startswith("No generator exists")
    assert "Jump chain" in run_command("continuous", "--matrix", ".9,.1,0;0,.9,.1;0,0,1", "--approximate")


def test_events_estimates_a_generator():
    events = "id,time,state\nx,0,a\nx,0.5,b\nx,2.5,a\n"
    assert run_json_command("events", "-", "--end", 3, stdin=events)["generator"] == [[-1, 1], [0.5, -0.5]]
    assert "Jump chain" in run_command("events", "-", stdin=events)


def test_october_2008_is_labelled_high_volatility_and_bear(price_file):
    for command, state in (("cycles", "low_return_high_vol"), ("trends", "bear")):
        assert f"2008-10-31,{state}," in run_command(command, price_file, "--csv")
        result = run_json_command(command, price_file)
        assert np.sum(result["counts"]) == len(result["rows"]) - 1
        assert f"As of 2018-12-31: {result['state']}" in run_command(command, price_file)


def test_unvisited_trend_state_is_excluded_from_the_analysis(price_file):
    result = run_json_command("trends", price_file, "--move", 0.6)
    assert (result["unvisited"], result["analysis"]["states"]) == (["bear"], ["bull", "stagnant"])


def test_patterns_prints_the_no_information_rate(price_file):
    assert run_json_command("patterns", price_file)["columns"] == ["close", "high", "low", "volume"]
    assert "no-information rate" in run_command("patterns", price_file, "--target", "price")


def test_logistic_takes_a_ratio_of_two_columns(price_file):
    arguments = ["logistic", price_file, "--of", "cycles", "--indicator", f"high={price_file}#High", "--indicator"]
    arguments += [
        f"low={price_file}#Low",
        "--ratio",
        "high/low",
        "--transform",
        "high/low=log_level",
        "--lag",
        "high/low=0",
    ]
    last_bar = sp500.load().iloc[-1]
    expected = {"transform": "log_level", "lag": 0, "latest": pytest.approx(np.log(last_bar["High"] / last_bar["Low"]))}
    assert run_json_command(*arguments)["indicators"] == {"high/low": expected}
    assert "constant matrix" in run_command(*arguments)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "expected_one_matrix_source"),
        ([*INLINE_MATRIX_ARGUMENTS, "--initial", "1,x,0"], "unparsable_initial"),
        ([*INLINE_MATRIX_ARGUMENTS, "--initial", "bull=1,bull=2"], "duplicate_initial_state"),
        (["missing.csv"], "unreadable_file"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, reason):
    with raises_error(reason):
        run_command("analyze", *arguments)
