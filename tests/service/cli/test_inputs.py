"""`--input` on the commands that read files."""

import io
import json

import exchange_calendars
import pandas as pd
import pytest

from tests.service.harness import assert_success, make_price_frame, make_spread_frame

PRICES = make_price_frame("2018-01-02", "2020-12-31")
TOKYO = exchange_calendars.get_calendar("XTKS", start="2017-01-04").sessions_in_range("2018-01-04", "2020-12-30")
TED, BONDS = make_spread_frame(PRICES.index), make_price_frame("2018-01-02", "2020-12-31", seed=5)
BONDS.iloc[400] *= 100
FAST_OPTIONS = ("--kind", "gaussian_hmm", "--states", 2, "--starts", 4)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PRICES.to_csv("prices.csv")
    TED.to_csv("ted, daily.csv")
    BONDS.to_csv("bonds.csv")
    TED.assign(other=make_spread_frame(PRICES.index, seed=2).spread).to_csv("wide.csv")


@pytest.mark.parametrize(("dates", "lag"), [(PRICES.index, 6), (TOKYO, 7)], ids=["new york", "tokyo"])
def test_input_files_give_the_same_estimate_and_history_as_the_service(regimes, service, dates, lag):
    prices = PRICES[: len(dates)].set_axis(dates.rename("date"))
    prices.to_csv("prices.csv")
    for name, frame in (("ted", TED), ("bonds", BONDS), ("wide", pd.read_csv("wide.csv", index_col=0))):
        assert_success(service.upload_dataset(name, frame))
    inputs = {
        "ted": {"source": "dataset:ted"},
        "high_yield": {"source": "dataset:bonds"},
        "custom": {"source": "dataset:wide", "column": "other", "transform": "change", "lag": 3},
    }
    service.add_model("same", prices, kind="gaussian_hmm", inputs=inputs)
    input_values = [
        "ted=ted, daily.csv",
        "high_yield=bonds.csv",
        "custom=wide.csv,column=other, transform=change,lag=3",
    ]
    arguments = ("prices.csv", *FAST_OPTIONS, *(f"--input={value}" for value in input_values))

    result, answer = regimes("fit", *arguments, "--json"), service.get_json("same/regime")
    assert answer["inputs"]["ted"]["lag"] == lag and f"`ted`: A value counts as known {lag} trading" in result.err
    assert f"{BONDS.index[400]:%Y-%m-%d}" in result.err
    printed = json.loads(result.out)
    assert printed["observed"] == answer["observed"] and printed["observed"].keys() == inputs.keys()
    assert printed["states"] == service.get_json("same/states")["states"]
    assert printed["probabilities"] == pytest.approx(answer["probabilities"])
    history = pd.read_csv(io.StringIO(regimes("history", *arguments).out))
    assert history.p_stress.tolist() == pytest.approx(
        [row["p_stress"] for row in service.get_json("same/history")["rows"]]
    )


def test_input_value_changes_no_row_before_its_lag(regimes):
    def get_history_lines(ted):
        ted.to_csv("ted.csv")
        return regimes("history", "prices.csv", "--input", "ted=ted.csv", *FAST_OPTIONS).out.splitlines()

    perturbed = TED.copy()
    perturbed.loc["2020-06-01":] += 0.05
    first_changed_row = next(
        old for old, new in zip(get_history_lines(TED), get_history_lines(perturbed), strict=True) if old != new
    )
    assert first_changed_row.startswith("2020-06-09")


def test_evaluate_reports_input_gain_and_late_input(regimes):
    TED[:"2020-06-30"].to_csv("ted.csv")
    result = regimes("evaluate", "prices.csv", "--input", "ted=ted.csv", "--json", *FAST_OPTIONS)
    assert "ted" in json.loads(result.out)["inputs"] and "ends on 2020-06-30" in result.err


def test_zero_lag_from_a_later_closing_market_warns_of_look_ahead(regimes):
    PRICES[: len(TOKYO)].set_axis(TOKYO.rename("date")).to_csv("tokyo.csv")
    for file, looks_ahead in (("tokyo.csv", True), ("prices.csv", False)):
        assert (
            "looks ahead" in regimes("fit", file, "--input", "high_yield=bonds.csv,lag=0", *FAST_OPTIONS).err
        ) == looks_ahead


def test_input_split_can_be_declared(regimes):
    bonds = make_price_frame("2018-01-02", "2020-12-31", seed=5).close
    bonds.to_csv("adjusted.csv")
    bonds.where(bonds.index < "2019-06-03", bonds / 4).to_csv("split.csv")
    adjusted, undeclared, declared = (
        regimes("fit", "prices.csv", "--input", f"high_yield={file}", *FAST_OPTIONS)
        for file in ("adjusted.csv", "split.csv", "split.csv,split=2019-06-03=4")
    )
    assert "2019-06-03" in undeclared.err and declared == adjusted


def test_report_never_overwrites_an_input_file(regimes):
    result = regimes("fit", "prices.csv", "--input", "high_yield=bonds.csv", "--html", "bonds.csv", *FAST_OPTIONS)
    assert result.code == 1 and len(pd.read_csv("bonds.csv")) == len(BONDS)


@pytest.mark.parametrize(
    ("input_values", "expected_text"),
    [
        (["bonds.csv"], "NAME=FILE"),
        (["oil=bonds.csv,lag=1"], "oil=bonds.csv,transform=change,lag=1"),
        (["ted=bonds.csv,lag=-1"], "lag"),
        (["ted=bonds.csv,transform=squared"], "log_return"),
        (["ted=bonds.csv,lags=2"], "no field `lags`"),
        (["ted=bonds.csv", "ted=wide.csv"], "Two inputs"),
        (["ted=absent.csv"], "Input `ted`: Cannot read absent.csv"),
        (["ted=wide.csv"], "try again with --input ted=FILE,column=NAME."),
        (["ted=bonds.csv,real=2019-06-01"], "no value on 2019-06-01"),
        (["return=bonds.csv,transform=change,lag=1"], "`return`"),
    ],
)
def test_invalid_input_option_is_reported(regimes, input_values, expected_text):
    result = regimes("fit", "prices.csv", *(f"--input={value}" for value in input_values))
    assert (result.code, result.out) == (1, "") and expected_text in result.err


def test_successor_file_continues_an_input_without_a_jump(regimes):
    TED[:"2020-06-30"].to_csv("old.csv")
    (TED + 5).to_csv("new.csv")
    unbroken, continued = (
        regimes("fit", "prices.csv", *FAST_OPTIONS, "--json", f"--input=ted={value}")
        for value in ("ted, daily.csv", "old.csv,continued_by=new.csv,lag=6,end=2020-06-30")
    )
    assert json.loads(continued.out)["probabilities"] == pytest.approx(json.loads(unbroken.out)["probabilities"])
    assert "late" not in continued.err
