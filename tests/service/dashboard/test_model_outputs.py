"""A model's page shows every output, and each figure agrees with the API and with the other panels."""

import math
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser_helpers import (
    add_model,
    format_date,
    get_button,
    get_region,
)
from tests.service.harness import assert_success, make_price_frame

PRICES = make_price_frame("2019-09-03")


def get_json(site, path, **params):
    return assert_success(site.admin.get(f"/v1/models/{path}", params=params))


def parse_numbers(locator):
    """Return the first number of each element of `locator`."""
    texts = (text.replace("\u2212", "-").replace(",", "") for text in locator.all_inner_texts())
    return [float(re.search(r"-?[\d.]+", text)[0]) for text in texts]


@pytest.fixture(scope="module")
def sample_page(browser, site):
    """One page of the sample model, shared by the tests that leave it usable."""
    script_errors = []
    with browser.new_context(viewport={"width": 1120, "height": 600}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: script_errors.append(error.stack))
        page.goto(f"{site.url}/#/models/sample")
        expect(get_region(page, "Validation")).to_be_visible()
        yield page
    assert script_errors == []


def test_viterbi_timeline_has_the_path_even_where_hindsight_differs(service):
    assert_success(service.upload_dataset("m", make_price_frame("2019-01-02", volatilities=(0.008, 0.014))))
    service.declare_model("m", kind="gaussian_hmm", states=2)
    path, smoothed = (service.get_json("m/timeline", view=view, version=1) for view in ("viterbi", "smoothed"))
    expected = [row["regime"] for row in service.get_json("m/viterbi", version=1)["rows"]]
    assert [path["states"][index] for index in path["regime"]] == expected
    assert path["regime"] != smoothed["regime"]


def test_viterbi_view_shows_the_path(sample_page, site):
    segment = get_json(site, "sample/viterbi")["segments"][-2]
    with sample_page.expect_request("**/timeline?*view=viterbi"):
        get_button(sample_page, "Viterbi path").click()
    expect(sample_page.get_by_text("single most likely sequence")).to_be_visible()
    sample_page.get_by_label("Go to a day").fill(segment["start"])
    expect(sample_page.locator(".readout")).to_contain_text(f"Viterbi path {segment['regime'].title()}")
    expect(sample_page.get_by_text("Uses later data")).to_be_visible()


def test_date_field_agrees_with_the_readout(sample_page):
    field, readout = sample_page.get_by_label("Go to a day"), sample_page.locator(".readout")
    field.fill("2018-03-01")
    expect(readout).to_contain_text("1 Mar 2018")
    get_button(sample_page, "1Y").click()
    expect(readout).to_contain_text("31 Dec 2020")
    expect(field).to_have_value("")
    field.fill("2021-06-01")
    expect(readout).to_have_text("No data for 1 Jun 2021.The data runs from 3 Jan 2017 to 31 Dec 2020.")


def test_every_feature_has_a_mean_and_a_variance(sample_page, site):
    states, panel = get_json(site, "sample/states")["states"], get_region(sample_page, "Means and variances")
    assert len(states[0]["mean"]) > 1
    for title, return_scale in (("Mean", 100), ("Variance", 1)):
        expected = [
            state[title.lower()][feature] * (return_scale if feature == "return" else 1)
            for feature in states[0]["mean"]
            for state in states
        ]
        cells = panel.get_by_role("group", name=title).get_by_role("cell")
        assert parse_numbers(cells) == pytest.approx(expected, rel=0.03)
    expect(panel).to_contain_text(f"{abs(states[-1]['annual_return']):.1%} a year")


def test_transitions_are_shown_for_today_and_for_an_average_day(sample_page, site):
    transitions = get_json(site, "sample/transitions")
    expected = 100 * np.ravel([transitions["current_matrix"], transitions["long_run_matrix"]])
    assert parse_numbers(get_region(sample_page, "Transitions").locator("tbody td")) == pytest.approx(expected, abs=0.1)


def test_what_if_strip_covers_every_threshold(sample_page, site):
    flips = assert_success(site.admin.post("/v1/models/sample/what-if", json={}))["flips"]
    lowest, _, highest = parse_numbers(get_region(sample_page, "What if").locator(".ends > span"))
    assert len(flips) > 1
    assert all(lowest < flip["close"] < highest for flip in flips)


def test_what_if_explains_its_range_and_recovers_when_the_slider_moves(sample_page):
    panel = get_region(sample_page, "What if")
    expect(panel).to_contain_text("No high or low is entered")
    panel.get_by_label("Or type a close").fill("90")
    expect(panel.locator("[aria-busy]")).to_have_count(1)
    panel.get_by_role("slider").press("ArrowLeft")
    expect(panel.locator("[aria-busy]")).to_have_count(0)

    close = make_price_frame("2017-01-03")["close"].iloc[-1]
    panel.get_by_label("Low so far").fill(f"{close - 1:.2f}")
    for high, expected in (
        ("9o.5", "The high “9o.5” is not a number"),
        (f"{100 * close:,.0f}", "looks mistyped"),
        (f"{close + 1:.2f}", f"With a high of {close + 1:.2f} and a low of {close - 1:.2f}"),
    ):
        panel.get_by_label("High so far").fill(high)
        get_button(panel, "Try these prices").click()
        expect(panel).to_contain_text(expected)


def test_backtest_queries_fractions_words_errors_in_its_units_and_keeps_weights(sample_page):
    panel = get_region(sample_page, "Backtest")
    for label, value in {"Calm, % held": "1", "Stress, % held": "0.2", "Cost": "2000"}.items():
        panel.get_by_label(label).fill(value)
    get_button(panel, "Run backtest").click()
    expect(panel).to_contain_text("These weights look like fractions")
    get_button(panel, "Multiply them by 100").click()
    expect(panel.get_by_role("alert")).to_contain_text("The cost must be from 0 to 1,000 basis points.")
    sample_page.reload()
    expect(panel.get_by_label("Stress, % held")).to_have_value("20")
    expect(panel.get_by_label("Cost")).to_have_value("2000")


@pytest.mark.long
def test_downloaded_report_has_the_moments_and_the_viterbi_path_and_fits_a_phone(page, site, tmp_path):
    page.set_viewport_size({"width": 340, "height": 700})
    path = tmp_path / "report.html"
    path.write_bytes(site.admin.get("/v1/models/sample/evaluation", params={"format": "html"}).content)
    page.goto(path.as_uri())
    stress = get_json(site, "sample/states")["states"][-1]
    for feature, mean in stress["mean"].items():
        expect(page.locator("tr", has_text=f"{feature}, stress").locator("td")).to_have_text(
            [f"{feature}, stress", f"{mean:.4g}", f"{stress['variance'][feature]:.4g}"]
        )
    segment = get_json(site, "sample/viterbi")["segments"][-1]
    expect(page.locator("h4:has-text('Viterbi') + table tbody tr").first.locator("td")).to_have_text(
        [str(segment[key]) for key in ("start", "end", "regime", "periods")]
    )
    page.wait_for_function("() => document.getElementById('figure').layout.xaxis2.domain[0] === 0")
    overflows = page.locator("html, table, figure").evaluate_all("all => all.map((e) => e.scrollWidth - e.clientWidth)")
    assert max(overflows) == 0
    assert max(page.locator("figure").evaluate_all("all => all.map((e) => e.scrollHeight - e.clientHeight)")) <= 1


def test_only_a_p_value_that_rejects_is_bold(page, site):
    evaluation = get_json(site, "sample/evaluation")
    horizons = evaluation["validation"]["horizons"]
    tails = [tail for horizon in horizons for tail in horizon["tails"].values()]
    assert evaluation["validation"]["rejection_threshold"] == pytest.approx(0.05 / (3 * len(tails)))
    for tail in tails:
        tail |= {test: {"p_value": 0.009} for test in ("kupiec", "independence", "shortfall")}
    tails[0]["kupiec"] = {"p_value": 0.0002}
    page.route("**/evaluation?*", lambda route: route.fulfill(json=evaluation))
    page.goto(f"{site.url}/#/models/sample")
    expect(get_region(page, "Validation").locator("td b")).to_have_text(["0.0002"])


def test_leaving_a_page_cancels_its_requests(page, site):
    # A route that is never fulfilled keeps its request pending.
    page.route(re.compile("/(evaluation|what-if)"), lambda route: None)
    cancelled = []
    page.on("requestfailed", lambda request: cancelled.append(request.url.split("?")[0].rpartition("/")[2]))
    with page.expect_request("**/evaluation?*"), page.expect_request("**/what-if?*"):
        page.goto(f"{site.url}/#/models/sample")
    page.get_by_role("link", name="All models").click()
    expect(page.get_by_role("link", name="sample", exact=True)).to_be_visible()
    assert {"evaluation", "what-if"} <= set(cancelled)
    expect(page.locator("#contact")).to_be_empty()


def test_drivers_and_data_agree_on_a_covariate_whose_value_did_not_change(page, site):
    ted = pd.DataFrame({"spread": (0.6 + 0.2 * np.sin(np.arange(len(PRICES)) / 9)).round(2)}, PRICES.index)
    ted.iloc[-5:] = 0.45
    assert_success(site.admin.put("/v1/admin/datasets/flat-ted", content=ted.to_csv()))
    inputs = {"ted": {"source": "dataset:flat-ted", "lag": 2}}
    add_model(site, "lagged", PRICES[-256:], kind="gaussian_hmm", inputs=inputs, features=[], drivers=["ted:level"])
    lags = {driver["feature"]: driver["lag"] for driver in get_json(site, "lagged/regime", version=1)["drivers"]}
    assert (lags["return"], lags["ted:level"]) == (0, 1)

    page.goto(f"{site.url}/#/models/lagged/versions/1")
    observed = format_date(PRICES.index[-4])
    expect(get_region(page, "What drove the answer")).to_contain_text(f"at 0.450% on {observed}, as known at the close")
    expect(get_region(page, "Data")).to_contain_text(f"{observed} (0.45%)")


@pytest.mark.long
def test_backtest_is_rerun_after_a_correction_that_leaves_the_latest_probabilities(page, site):
    add_model(site, "restated", PRICES, kind="gaussian_mixture", auto_retrain=False)
    page.goto(f"{site.url}/#/models/restated")
    panel = get_region(page, "Backtest")
    get_button(panel, "Run backtest").click()
    volatility = panel.get_by_role("row").filter(has_text="Always hold").get_by_role("cell").nth(1)
    before, probabilities = volatility.inner_text(), get_json(site, "restated/regime")["probabilities"]

    row = PRICES.iloc[[-40]] * math.exp(0.06)
    options = dict.fromkeys(("correction", "confirm", "study"), True)
    assert_success(site.admin.post("/v1/admin/datasets/restated/rows", params=options, content=row.to_csv()))
    assert get_json(site, "restated/regime")["probabilities"] == pytest.approx(probabilities, abs=1e-3)
    expect(volatility).not_to_have_text(before)
