"""The commands that model a file of economic series."""

import io
import json

import pandas as pd
import pytest

import regimes as library
from tests.service.harness import make_price_frame
from tests.service.macro_data import format_fred_md, make_macro_frame

CLUSTERS = ("--by", "cluster", "--states", 2)


@pytest.fixture(autouse=True)
def data_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "md.csv").write_text(format_fred_md(make_macro_frame()))
    make_macro_frame()[["INDPRO"]].to_csv("INDPRO.csv")
    make_price_frame().to_csv("stocks.csv")


def test_history_uses_codes_defaults_and_overrides(regimes):
    result = regimes("history", "md.csv", *CLUSTERS, "--columns", "payems,UNRATE:change:2", "--input", "ip=INDPRO.csv")
    frame = make_macro_frame().shift(freq=pd.offsets.MonthEnd())
    settings = {"PAYEMS": ("log_return", 8), "UNRATE": ("change", 2), "INDPRO": ("log_return", 14)}
    panel = library.Panel({name: library.Input(frame[name], *setting) for name, setting in settings.items()})
    expected, rows = library.compute_history(panel, by="cluster", states=2), pd.read_csv(io.StringIO(result.out))
    assert list(rows["date"]) == list(expected.index.strftime("%F"))
    assert list(rows["p_cluster_1"]) == pytest.approx(list(expected["p_cluster_1"]), abs=1e-4)


def test_fit_reads_every_column_by_default(regimes):
    fit = json.loads(regimes("fit", "md.csv", *CLUSTERS, "--json").out)
    assert len(fit["states"][0]["mean"]) == 6 and fit["next_volatility"] is None
    assert regimes("fit", "md.csv", *CLUSTERS, "--html", "report.html").code == 0


def test_regimes_of_a_panel_apply_to_another_file(regimes):
    options = ("md.csv", *CLUSTERS, "--of", "stocks.csv")
    assert json.loads(regimes("backtest", *options, "--weights", "1,0", "--json").out)["periods"] > 1200
    assert json.loads(regimes("similar", *options, "--json").out)["outcomes"]["stocks"]["count"] > 0
    moments = regimes("moments", *options)
    assert (moments.out.count("stocks,cluster_"), moments.err.count("first releases")) == (2, 1)
    assert "--of FILE" in regimes("backtest", "md.csv", *CLUSTERS, "--weights", "1,0").err


@pytest.mark.parametrize(("options", "code"), [(("--columns", "PAYEMS"), 2), ((*CLUSTERS, "--columns", "absent"), 1)])
def test_invalid_columns_are_rejected(regimes, options, code):
    assert regimes("fit", "md.csv", *options).code == code


def test_correlation_reads_every_column_by_default(regimes):
    pd.DataFrame({f"A{seed}": make_price_frame(seed=seed)["close"] for seed in range(2)}).to_csv("pair.csv")
    assert "negative" in regimes("fit", "pair.csv", "--by", "correlation").out


def test_quadrant_reads_its_axes_as_rates_of_change(regimes):
    result = regimes(
        "fit", "md.csv", "--by", "quadrant", "--growth", "PAYEMS,INDPRO", "--inflation", "CPIAUCSL", "--json"
    )
    assert list(json.loads(result.out)["values"])[-3:] == ["PAYEMS", "INDPRO", "CPIAUCSL"]
    assert "log_return_change" not in result.err
