"""The HTML report of `regimes fit --html`, in a browser."""

import json

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from regime_service.cli import app
from regimes import Input, Market, Recipe, fit, refits, walk_forward
from regimes.evaluation.model_report import render_model_report
from tests.service.harness import FAST_SPEC, make_price_frame, make_spread_frame

MARKUP = "</script><b>$title</b><!--<script>"
RECIPE = Recipe(**FAST_SPEC)


def open_report(page, directory, subject, market, refit_list):
    path = directory / "report.html"
    path.write_text(render_model_report(fit(market, RECIPE), market, refit_list, subject), encoding="utf-8")
    page.goto(path.as_uri())
    expect(page.locator("#figure .scatterlayer path").first).to_be_attached()
    return path


def get_plotted_values(page):
    """Return the y values of the history chart's traces, which alternate between closes and probabilities."""
    traces = page.evaluate("document.getElementById('figure')._fullData.map((trace) => Array.from(trace.y))")
    return np.array(traces, float)


@pytest.mark.long
def test_report_plots_the_walk_forward_history_offline_and_escapes_names(page, tmp_path):
    prices, requested_urls = make_price_frame("2019-07-01"), []
    page.on("request", lambda request: request.url.startswith("data:") or requested_urls.append(request.url))
    market = Market(prices, {MARKUP: Input(make_spread_frame(prices.index)["spread"], "change", 1)})
    refit_list = refits(market, RECIPE)
    path = open_report(page, tmp_path, MARKUP, market, refit_list)

    expect(page.get_by_role("heading", level=1)).to_have_text(f"Regimes: {MARKUP}")
    expect(page.locator("h4:has-text('Feature contributions') + table")).to_contain_text(MARKUP)
    expect(page.get_by_text("Against GARCH-t")).to_be_visible()
    expect(page.locator("#figure-1 .barlayer path").first).to_be_attached()
    rows, values = walk_forward(refit_list, market), get_plotted_values(page)
    np.testing.assert_allclose(values[1::2].T, rows.filter(like="p_"))
    np.testing.assert_allclose(np.nanmax(values[::2], axis=0), prices["close"][rows.index])
    assert page.title() == f"Regimes: {MARKUP}"
    assert requested_urls == [path.as_uri()]


@pytest.mark.long
def test_report_without_refits_plots_a_century_of_closes_in_sample(page, tmp_path):
    dates = pd.bdate_range("1928-01-02", periods=25_000, name="date")
    scale = np.where(np.arange(len(dates)) % 300 < 60, 0.02, 0.006)
    close = pd.Series(100 * np.exp(np.cumsum(scale * np.random.default_rng(0).standard_normal(len(dates)))), dates)
    market = Market(close.to_frame("close"))
    open_report(page, tmp_path, "century", market, [])

    np.testing.assert_allclose(np.nanmax(get_plotted_values(page)[::2], axis=0), close)
    expect(page.get_by_text("use future data")).to_be_visible()
    expect(page.get_by_text("There is no out-of-sample evaluation")).to_be_visible()


@pytest.mark.long
def test_report_names_the_column_and_dates_the_signal_like_the_json(page, tmp_path):
    prices, report = make_price_frame("2017-01-03", "2020-01-10"), tmp_path / "report.html"
    pd.DataFrame({"AAA": 2 * prices["close"], "BBB": prices["close"]}).to_csv(tmp_path / "wide.csv")
    arguments = ["fit", str(tmp_path / "wide.csv"), "--column", "BBB", "--json", "--html", str(report)]
    printed = json.loads(CliRunner().invoke(app, arguments).stdout)
    page.goto(report.as_uri())
    expect(page.get_by_role("heading", level=1)).to_have_text("Regimes: wide.csv · BBB")
    expect(page.get_by_text(f"Signal: {printed['signal']} since {printed['signal_since']}")).to_be_visible()
