"""The interactive panels of a model's page, in a real browser."""

import math

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser_helpers import (
    add_model,
    choose_file,
    drag_across_chart,
    format_date,
    get_button,
    get_line_points,
    get_price_chart,
    get_region,
    get_visible_dates,
    open_as_admin,
    read_line_values,
    remove_expected_http_errors,
)
from tests.service.harness import assert_success, make_price_frame, make_spread_frame

PRICES = make_price_frame("2017-01-03")
SPREAD = make_spread_frame(PRICES.index)


@pytest.fixture(scope="module")
def post_analysis(site):
    """Create the model `analysed`, and return a function that posts to item of its routes."""
    assert_success(site.admin.put("/v1/admin/datasets/analysed-spread", content=SPREAD.to_csv()))
    inputs = {"credit": {"source": "dataset:analysed-spread", "transform": "change", "lag": 2}}
    add_model(site, "analysed", PRICES, kind="gaussian_hmm", inputs=inputs, names=["quiet", "wild"])
    return lambda route, **body: assert_success(site.admin.post(f"/v1/models/analysed/{route}", json=body))


def use_minus_sign(text):
    return text.replace("-", "\u2212")


def get_row_cells(panel, row):
    return panel.get_by_role("row").filter(has_text=row).get_by_role("cell")


@pytest.mark.long
def test_input_is_plotted_by_publication_date_and_zooms_with_the_price(page, site, post_analysis):
    page.goto(f"{site.url}/#/models/analysed")
    strip = get_region(page, "Price and regime").get_by_role("group", name="credit")
    expect(strip).to_contain_text(
        f"as known on {format_date(PRICES.index[-1])}: " + use_minus_sign(f"{SPREAD['spread'].iloc[-3]:g}")
    )
    drag_across_chart(page, 0.4, 0.6)
    first, last = get_visible_dates(page)
    expect(strip).to_contain_text(format_date(last))
    assert read_line_values(strip, np.array)[::2] == pytest.approx(
        SPREAD["spread"].shift(2)[first:last].to_numpy(), abs=1e-3
    )
    assert get_line_points(strip)[::2, 0].tolist() == get_line_points(get_price_chart(page))[:, 0].tolist()


@pytest.mark.long
def test_what_if_slider_and_typed_close_match_the_api(page, site, post_analysis, errors):
    page.goto(f"{site.url}/#/models/analysed")
    panel = get_region(page, "What if")
    for flip in post_analysis("what-if")["flips"]:
        expect(panel).to_contain_text(use_minus_sign(f"{flip['close']:.2f} ({math.expm1(flip['return']):+.2%})"))

    for side, move in (("Below", -0.3), ("Above", 0.3)):
        [extreme] = post_analysis("what-if", returns=[move], confirm=True)["scenarios"]
        expect(panel.get_by_role("listitem").filter(has_text=side)).to_contain_text(extreme["signal"].title())

    panel.get_by_role("slider").press("Home")
    fall = float(panel.locator(".ends small").first.inner_text().replace("\u2212", "-").strip("%")) / 100
    [lowest] = post_analysis("what-if", returns=[math.log1p(fall)], confirm=True)["scenarios"]
    expect(panel.get_by_role("status")).to_contain_text(f"{lowest['close']:.2f}")
    expect(panel.get_by_role("status")).to_contain_text("SignalWild")

    close = round(PRICES["close"].iloc[-1] * 0.9931, 2)
    panel.get_by_label("Or type a close").fill(str(close))
    get_button(panel, "Try these prices").click()
    [scenario] = post_analysis("what-if", prices=[close])["scenarios"]
    expect(panel.get_by_role("status")).to_contain_text(f"{close:.2f}")
    expect(panel.get_by_role("status")).to_contain_text(f"{scenario['next_volatility']:.2%}")

    panel.get_by_label("Or type a close").fill("-5")
    get_button(panel, "Try these prices").click()
    expect(panel.get_by_role("alert")).to_contain_text("No scenarios")
    expect(panel.get_by_role("alert")).to_contain_text("is not a possible close")
    remove_expected_http_errors(errors, 422)


def test_backtest_takes_weights_in_percent_and_costs_in_basis_points(page, site, post_analysis):
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(f"{site.url}/#/models/analysed")
    panel = get_region(page, "Backtest")
    for label, value in {"Quiet, % held": "120", "Wild, % held": "-30", "Cost": "25", "Cash earns": "3"}.items():
        panel.get_by_label(label).fill(value)
    get_button(panel, "Run backtest").click()
    result = post_analysis("backtest", weights={"quiet": 1.2, "wild": -0.3}, cost=0.0025, cash=0.03)
    expect(panel.locator(".findings li")).to_have_text(result["findings"])
    rule = result["strategies"]["rule"]
    expect(get_row_cells(panel, "Your rule").first).to_have_text(use_minus_sign(f"{rule['annual_return']:+.1%}"))
    assert not any(page.locator("table.figures").evaluate_all("all => all.map((item) => item.offsetWidth > 270)"))
    assert read_line_values(panel)[-1] == pytest.approx(100 * result["rows"][-1]["rule"], rel=1e-3)
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    panel.get_by_label("Cost").fill("5")
    expect(panel.locator("[aria-busy]")).to_contain_text("Your rule")


@pytest.mark.long
def test_validation_counts_the_breaches(page, site, post_analysis):
    page.goto(f"{site.url}/#/models/analysed")
    validation = assert_success(site.admin.get("/v1/models/analysed/evaluation"))["validation"]
    panel, tail = get_region(page, "Validation"), validation["horizons"][0]["tails"]["5%"]
    expect(panel).to_contain_text(validation["findings"][0])
    expect(get_row_cells(panel, "5%, over 1\u00a0trading").nth(1)).to_have_text(
        f"{tail['rate']:.2%}of {tail['forecasts']:,}"
    )
    with page.expect_download() as download:
        get_button(panel, "Download the report").click()
    page.goto("about:blank")
    page.set_content(download.value.path().read_text())
    expect(page.locator("body")).to_contain_text(validation["findings"][0][:30])
    for media, scheme in (("screen", "dark"), ("print", "normal")):
        page.emulate_media(media=media, color_scheme="dark")
        expect(page.locator("html")).to_have_css("color-scheme", scheme)


@pytest.mark.long
def test_basket_created_on_the_page_shows_correlations_risk_and_backtest(page, site):
    base_returns = PRICES["close"].pct_change().fillna(0)
    others = {
        name: make_price_frame("2017-01-03", seed=seed)["close"].pct_change().fillna(0)
        for seed, name in [(1, "B"), (2, "C")]
    }
    returns = pd.DataFrame(
        {"A": base_returns, "B": base_returns + others["B"] / 2, "C": (others["C"] - base_returns) / 2}
    )
    open_as_admin(page, site, "new")
    get_button(page, "A basket").click()
    choose_file(page, "trio.csv", (100 * (1 + returns.assign(D=others["B"])).cumprod()).round(4).to_csv())
    page.get_by_role("textbox", name="Assets").fill("A, B, C")
    page.get_by_label("Regimes").select_option("2")
    intercepted = []
    page.route("**/covariance?*", lambda route: intercepted.append(route))
    get_button(page, "Make the model").click()

    panel = get_region(page, "Correlations by regime")
    expect(panel).to_contain_text("Working…")
    expect(get_region(page, "Risk of your weights")).to_be_hidden()
    page.unroute("**/covariance?*")
    panel.get_by_role("button", name="Stress").click()
    stress = assert_success(site.admin.get("/v1/models/trio/covariance", params={"regime": "stress"}))
    displayed = [
        f"{stress['annual_volatilities'][0]:.1%}",
        "1",
        *(use_minus_sign(f"{x:.2f}") for x in stress["correlations"][0][1:]),
    ]
    expect(panel.locator("tbody tr").first.get_by_role("cell")).to_have_text(displayed)

    panel = get_region(page, "Risk of your weights")
    for label, value in {"A, %": "80", "B, %": "", "C, %": "-25", "days ahead": "10"}.items():
        panel.get_by_label(label).fill(value)
    get_button(panel, "Work out the risk").click()
    risk = assert_success(
        site.admin.post("/v1/models/trio/portfolio", json={"weights": {"A": 0.8, "C": -0.25}, "horizon": 10})
    )
    expected = [f"{item['value_at_risk']['1%']:.2%}" for item in (risk, *risk["by_regime"].values())]
    expect(get_row_cells(panel, "1 in 100")).to_have_text(expected)

    panel = get_region(page, "Backtest")
    get_button(panel, "By asset").click()
    for label, value in {"A in calm": "90", "B in calm": "", "C in calm": "10", "C in stress": "-40"}.items():
        panel.get_by_label(label).fill(value)
    get_button(panel, "Run backtest").click()
    weights = {"calm": {"A": 0.9, "C": 0.1}, "stress": {"C": -0.4}}
    rule = assert_success(site.admin.post("/v1/models/trio/backtest", json={"weights": weights}))["strategies"]["rule"]
    expect(get_row_cells(panel, "Your rule").first).to_have_text(use_minus_sign(f"{rule['annual_return']:+.1%}"))


def test_regression_shows_its_estimates_and_transition_coefficients(page, site, post_analysis):
    prices = PRICES[-256:]
    inputs = {
        name: {"source": "dataset:analysed-spread", "transform": "change", "lag": 0} for name in ("credit", "rate")
    }
    add_model(site, "beta", prices, kind="switching_regression", inputs=inputs, drivers=["rate:level"])
    page.goto(f"{site.url}/#/models/beta/versions/1")
    calm, _ = assert_success(site.admin.get("/v1/models/beta/states", params={"version": 1}))["states"]
    panel, slope = get_region(page, "The regression"), calm["estimates"]["credit"]
    displayed = get_row_cells(panel, "credit").first.inner_text().replace("\u2212", "-").split()[:3:2]
    assert list(map(float, displayed)) == pytest.approx([slope["value"], slope["standard_error"]], rel=0.01)
    residual = math.sqrt(calm["estimates"]["residual_variance"]["value"])
    expect(get_row_cells(panel, "Unexplained volatility").first).to_have_text(f"{residual:.2%}")
    transitions = assert_success(site.admin.get("/v1/models/beta/transitions", params={"version": 1}))
    effect, deviation = transitions["coefficients"]["rate:level"][0][1], transitions["deviations"]["rate:level"]
    assert deviation == pytest.approx(SPREAD["spread"][-256:].std(), rel=0.02)
    expect(get_row_cells(get_region(page, "What moves the transitions"), "Calm to Stress")).to_have_text(
        use_minus_sign(f"{effect * deviation:+.2f}")
    )
