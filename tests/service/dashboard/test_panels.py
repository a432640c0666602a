"""Panel models and correlation regimes, in a real browser."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser_helpers import (
    choose_file,
    format_date,
    get_button,
    get_line_points,
    get_region,
    open_as_admin,
    wait_for_job,
)
from tests.service.harness import assert_success, make_price_frame
from tests.service.macro_data import format_fred_md, make_macro_frame

SERIES = {name: {"source": "dataset:economy"} for name in ("PAYEMS", "INDPRO")}


@pytest.fixture(scope="module")
def read_model(site):
    """Store the dataset `economy`, and return a function that reads a path under `/v1/models`."""
    assert_success(site.admin.put("/v1/admin/datasets/economy", content=format_fred_md(make_macro_frame())))
    yield lambda path: assert_success(site.admin.get(f"/v1/models/{path}"))
    for name in ("cycle", "quadrant", "clusters", "pair"):
        site.admin.delete(f"/v1/admin/models/{name}")
    site.model_cache.sync()


def add_series(page, *names):
    for name in names:
        page.get_by_role("combobox", name="Add a series").select_option(name)


def test_cycle_is_created_from_a_file_and_shows_recession_probabilities(page, site, read_model):
    open_as_admin(page, site, "new")
    get_button(page, "A panel").click()
    choose_file(page, "cycle.csv", format_fred_md(make_macro_frame("2020-09-01")))
    add_series(page, "PAYEMS", "INDPRO", "UNRATE")
    get_button(page, "Make the model").click()
    expect(get_region(page, "Similar periods").get_by_role("table")).to_be_visible()

    state, last_row = read_model("cycle"), read_model("cycle/history")["rows"][-1]
    assert list(state["spec"]["series"]) == ["PAYEMS", "INDPRO", "UNRATE"]
    strip = page.get_by_role("group", name="Chance of recession within")
    for months in (3, 6, 12):
        field = f"stress_within_{months}_months"
        expect(get_region(page, "Answer")).to_contain_text(f"{months} months{state['answer'][field]:.1%}")
        expect(strip).to_contain_text(f"{months} months {last_row[field]:.1%}")
    assert get_line_points(strip)[-1, 1] == pytest.approx(last_row["stress_within_3_months"], abs=1e-3)
    expect(get_region(page, "Regime over time")).not_to_contain_text("Price")
    expect(get_region(page, "What drove the answer").get_by_text("standard deviations")).to_have_count(3)
    nearest_end = pd.Timestamp(read_model("cycle/similar-periods")["periods"][0]["end"])
    expect(get_region(page, "Similar periods").get_by_role("rowheader").first).to_contain_text(format_date(nearest_end))

    page.goto(f"{site.url}/#/models/cycle/data")
    choose_file(page, "next.csv", format_fred_md(make_macro_frame()))
    get_button(page, "Store the changes").click()
    expect(page.get_by_text("The data now ends on 31 Dec 2020")).to_be_visible()


@pytest.mark.long
def test_quadrant_is_created_from_a_dataset_and_plots_its_path(page, site, read_model):
    open_as_admin(page, site, "new")
    get_button(page, "A panel").click()
    get_button(page, "From a dataset").click()
    page.get_by_role("combobox", name="Dataset").select_option("economy")
    add_series(page, "PAYEMS", "CPIAUCSL")
    page.get_by_label("Criterion").select_option("quadrant")
    page.get_by_label("Name", exact=True).fill("quadrant")
    for name, axis in {"PAYEMS": "growth", "CPIAUCSL": "inflation"}.items():
        page.get_by_role("group", name=name).get_by_label("Measures").select_option(axis)
    get_button(page, "Make the model").click()

    plane = get_region(page, "Growth and inflation")
    expect(plane).to_be_visible()
    regimes = {(1, 0): "goldilocks", (1, 1): "overheating", (0, 1): "stagflation", (0, 0): "slowdown"}
    plotted = [regimes[tuple(point)] for point in get_line_points(plane) > 0.5]
    assert plotted == [row["regime"] for row in read_model("quadrant/history")["rows"][-12:]]
    assert len(set(plotted)) > 1
    expect(plane.locator(".quadrant.top.left")).to_have_text("Stagflation")


def test_clusters_show_their_means_and_appear_in_the_list(page, site, read_model):
    wait_for_job(site, site.admin.put("/v1/admin/models/clusters", json={"series": SERIES, "by": "cluster"}))
    page.goto(f"{site.url}/#/models/clusters")
    cells = get_region(page, "The regimes").get_by_role("row", name="PAYEMS").get_by_role("cell")
    means = [state["mean"]["PAYEMS"] for state in read_model("clusters/states")["states"]]
    expect(cells).to_contain_text([f"{mean:+.2%}".replace("-", "\u2212") for mean in means])
    page.goto(f"{site.url}/#/")
    expect(page.get_by_role("row").filter(has_text="clusters")).to_contain_text("A panel of 2 series")


def test_editing_a_panel_keeps_the_fields_that_the_form_does_not_show(page, site, read_model):
    series = SERIES | {"jobless": {"source": "dataset:economy", "column": "UNRATE", "lag": 3, "end": "2020-06-30"}}
    series["CPIAUCSL"] = {"source": "dataset:economy", "transform": "log_return_change"}
    spec = {"series": series, "by": "cycle", "drivers": ["jobless"], "window": 140, "grace": "P2D", "tags": ["a, b"]}
    wait_for_job(site, site.admin.put("/v1/admin/models/cycle", json=spec))
    expected = assert_success(site.admin.get("/v1/admin/models/cycle"))["spec"] | {"owner": "Economics"}
    open_as_admin(page, site, "models/cycle/edit")
    page.get_by_label("Owner").fill("Economics")
    get_button(page, "Save and refit").click()
    expect(page.get_by_text("Owner: Economics")).to_be_visible()
    assert assert_success(site.admin.get("/v1/admin/models/cycle"))["spec"] == expected


@pytest.mark.long
def test_correlation_basket_shows_each_regimes_correlation(page, site, read_model):
    first, second = (np.log(make_price_frame("2019-10-01", seed=seed)["close"]).diff() for seed in (1, 2))
    loadings = np.where(np.arange(len(first)) // 80 % 2, 1.0, -1.0)
    prices = 100 * np.exp(pd.DataFrame({"A": first, "B": loadings * first + second}).fillna(0).cumsum())
    open_as_admin(page, site, "new")
    get_button(page, "A basket").click()
    choose_file(page, "pair.csv", prices.to_csv())
    expect(page.get_by_label("Name", exact=True)).to_have_value("pair")
    page.get_by_label("Criterion").select_option("correlation")
    get_button(page, "Make the model").click()

    expect(page.get_by_role("group", name="Mean correlation between the assets")).to_be_visible()
    expect(get_region(page, "Answer")).to_contain_text(f"{abs(read_model('pair')['answer']['next_correlation']):.2f}")
    correlation = read_model("pair/states")["states"][-1]["estimates"]["correlation"]["value"]
    expect(get_region(page, "The regimes").get_by_role("row", name="Positive")).to_contain_text(f"{correlation:.2f}")
    expect(get_region(page, "Correlations by regime").get_by_role("table")).to_be_visible()
    expect(get_region(page, "The regression")).to_have_count(0)
