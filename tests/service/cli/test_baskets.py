"""Baskets through the CLI and the client."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest

from regime_service.client import Client
from regimes import RegimesError
from tests.regimes.baskets import make_basket_prices
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY

PRICES = make_basket_prices(bars=600)[0].round(4)
FAST_OPTIONS = ("--states", 2, "--starts", 4)


@pytest.fixture(autouse=True)
def working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    PRICES.to_csv("wide.csv")


def parse_csv_output(result, **read_options):
    assert not result.code, result.err
    return pd.read_csv(io.StringIO(result.out), **{"index_col": 0, **read_options})


def test_served_basket_returns_labelled_frames(regimes, monkeypatch, tmp_path):
    with LiveService(tmp_path / "home") as service, service.run_background_worker():
        monkeypatch.setenv("REGIMES_URL", service.url)
        monkeypatch.setenv("REGIMES_KEY", ADMIN_KEY)
        assert not regimes("add", "book", "--file", "wide.csv", "--assets", "A3, A1", *FAST_OPTIONS).code
        with Client() as client:
            matrix, weights = client.covariance("book", 5).frame, pd.Series({"A1": 1.0, "A3": -2.0})
            assert client.portfolio("book", weights, 5).volatility == pytest.approx((weights @ matrix @ weights) ** 0.5)
            assert client.scenarios("book", paths=9).frame.shape == (9, 2)
            assert list(client.moments("book", "dataset:book", column="A0").frame.index) == ["calm", "stress"]
            with pytest.raises(RegimesError, match="A1"):
                client.portfolio("book", weights.replace(1.0, np.nan))
    file_matrix = parse_csv_output(
        regimes("covariance", "wide.csv", "--assets", "A3,A1", "--horizon", 5, *FAST_OPTIONS)
    )
    pd.testing.assert_frame_equal(file_matrix.rename_axis(None), matrix, rtol=0.1, atol=0)


def test_long_file_with_declared_split_matches_clean_wide_file(regimes):
    prices, day = PRICES.copy(), PRICES.index[-5].date()
    prices.iloc[-5:, 1] /= 2
    prices.rename_axis(columns="ticker").stack().to_frame("close").to_csv("long.csv")
    arguments = (*FAST_OPTIONS, "--weights", "A1=60%,A2=-40%")
    clean = json.loads(regimes("portfolio", "wide.csv", *arguments, "--json").out)
    declared = json.loads(regimes("portfolio", "long.csv", *arguments, "--split", f"A1:{day}=2", "--json").out)
    assert declared["value_at_risk"] == pytest.approx(clean["value_at_risk"])
    assert f"{clean['volatility']:.4f}" in regimes("portfolio", "wide.csv", *arguments).out
    assert re.search(f"`A1` .* on {day}.* split", regimes("portfolio", "long.csv", *arguments).err)
    assert "ASSET:DATE" in regimes("portfolio", "long.csv", *arguments, "--split", f"{day}=2").err


def test_history_and_moments_accept_several_series(regimes):
    assert set(parse_csv_output(regimes("history", "wide.csv", "--assets", "all", *FAST_OPTIONS)).signal) == {
        "calm",
        "stress",
    }
    moments = parse_csv_output(
        regimes("moments", "wide.csv", "--column", "A3", "--of", "wide.csv", *FAST_OPTIONS), index_col=[0, 1]
    )
    assert moments.volatility["A2", "stress"] > moments.volatility["A2", "calm"]


def test_stopped_feed_fails_only_the_portfolios_that_hold_it(regimes):
    PRICES.assign(A0=PRICES["A0"][:-100], A1=PRICES["A1"][:-2]).to_csv("wide.csv")
    held = regimes("portfolio", "wide.csv", "--weights", "A1=1", *FAST_OPTIONS)
    other = regimes("portfolio", "wide.csv", "--weights", "A2=1", "--historical", "--json", *FAST_OPTIONS)
    assert (held.code, other.code, list(json.loads(other.out)["historical_by_regime"])) == (3, 0, ["calm", "stress"])
    matrix = parse_csv_output(regimes("covariance", "wide.csv", *FAST_OPTIONS))
    assert list(matrix) == list(matrix.index) == list(PRICES) and matrix["A0"].isna().all()


@pytest.mark.parametrize("command", ["fit", "evaluate"])
def test_html_report_names_the_assets_of_a_basket(regimes, tmp_path, command):
    PRICES.rename(columns={"A0": "<A0>"}).to_csv("wide.csv")
    result = regimes(command, "wide.csv", "--assets", "all", "--by", "correlation", "--html", "report.html")
    assert not result.code, result.err
    assert (tmp_path / "report.html").read_text().count("basket of 4 assets: &lt;A0&gt;, A1, A2, A3.") == 1
