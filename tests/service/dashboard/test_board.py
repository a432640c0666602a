"""The market board, in a real browser."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser_helpers import format_date, get_button, get_region, wait_for_job
from tests.service.harness import FAST_SPEC, assert_success, make_price_frame

NAMES = [f"share{n}" for n in range(7)]
SPEC = {**FAST_SPEC, "kind": "gaussian_hmm"}

# Classifies each row's last cell by whether it is more red than blue.
CLASSIFY_LAST_CELLS = """(canvas) => Array.from({ length: canvas.height }, (_, row) => {
  const [red, , blue, opacity] = canvas.getContext("2d").getImageData(canvas.width - 1, row, 1, 1).data;
  return opacity ? (red > blue ? "worst" : "safest") : null;
})"""


@pytest.fixture(scope="module")
def get_universe(site):
    """Create seven models, and return a function that reads their universe.

    One sorts by trend, so its riskiest regime is its first, and one is of a delisted stock.
    """
    prices = pd.DataFrame({name: make_price_frame("2018-07-02", seed=seed)["close"] for seed, name in enumerate(NAMES)})
    prices.loc["2020-10":, NAMES[-1]] = None
    assert_success(site.admin.put("/v1/admin/datasets/shares", content=prices.to_csv()))
    for name in NAMES:
        spec = {
            "prices": "dataset:shares",
            "column": name,
            **(FAST_SPEC | {"by": "trend"} if name == NAMES[0] else SPEC),
        }
        wait_for_job(site, site.admin.put(f"/v1/admin/models/{name}", json=spec))
    return lambda view="", **params: assert_success(site.admin.get(f"/v1/universes/shares{view}", params=params))


def open_board(page, site):
    page.goto(site.url)
    page.get_by_label("Universe").select_option("shares")
    expect(page.get_by_text("7 models · signals at the close of 31 Dec 2020")).to_be_visible()


@pytest.mark.long
def test_board_matches_the_api(page, site, get_universe):
    open_board(page, site)
    screen = get_universe()
    assert dict(zip(screen["signals"], screen["risks"], strict=True)) == {"bear": 1, "bull": 0, "calm": 0, "stress": 1}
    risk_classes = {"stress": "worst", "bear": "worst", "calm": "safest", "bull": "safest", None: None}
    expected = [risk_classes[row["signal"]] for row in screen["rows"]]
    assert set(expected) == {"worst", "safest", None}

    tiles = get_region(page, "Signals now").locator(".figure")
    expect(tiles.first).to_contain_text(f"{expected.count('worst')} of 6 models")
    expect(tiles.last).to_contain_text("1 with prices late, ended or anomalous")

    heat_map = get_region(page, "Each model\u2019s signal")
    assert heat_map.locator("canvas").evaluate(CLASSIFY_LAST_CELLS) == sorted(
        expected, key=["worst", "safest", None].index
    )
    get_button(page, "By name").click()
    assert heat_map.locator("canvas").evaluate(CLASSIFY_LAST_CELLS) == expected

    history = get_universe("/history")
    get_region(page, "Breadth").get_by_role("application").press("Shift+ArrowLeft")
    row = history["rows"][-11]
    share = row["breadth"]["bear"] + row["breadth"]["stress"]
    expect(get_region(page, "Breadth").get_by_role("status")).to_contain_text(
        f"{format_date(pd.Timestamp(row['date']))}6 modelsBear / stress {share:.0%}"
    )

    change = history["changes"][0]
    cells = [
        change["model"],
        format_date(pd.Timestamp(change["date"])),
        change["previous"].title(),
        change["signal"].title(),
    ]
    expect(get_region(page, "Latest signal changes").locator("tbody tr").first.locator("> *")).to_have_text(cells)


def test_cell_links_to_its_model_and_the_view_survives_back_and_reload(page, site, get_universe):
    page.set_viewport_size({"width": 320, "height": 700})
    open_board(page, site)
    get_button(page, "All").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.get_by_label("Find a model").fill("SHARE3")
    get_region(page, "Each model\u2019s signal").get_by_role("application").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("share3")
    page.go_back()
    page.reload()
    expect(page.locator(".names a")).to_have_text(["share3"])
    expect(get_button(page, "All")).to_have_attribute("aria-pressed", "true")


def test_board_distinguishes_pending_from_failed_histories(page, site, get_universe):
    history = get_universe("/history") | {"replaying": 2}
    page.route("**/v1/universes/shares/history*", lambda route: route.fulfill(json=history))
    open_board(page, site)
    expect(page.locator(".notice.caution")).to_contain_text("2 new models are still being computed")
    history["notes"] = ["The walk-forward history of `share1` failed or was cancelled."]
    get_button(page, "All").click()
    expect(page.locator(".notice li")).to_have_text([history["notes"][0].replace("`", "")])
    expect(page.locator(".notice.caution")).not_to_contain_text("still being computed")


def test_small_universe_opens_the_model_list_which_links_to_the_api_reference(page, site):
    page.route("**/v1/universes", lambda route: route.fulfill(json={"universes": [{"dataset": "a", "models": 6}]}))
    page.goto(site.url)
    expect(page.get_by_role("heading", level=1)).to_have_text("Models")
    reference = page.get_by_role("link", name="API reference").evaluate("link => link.href")
    assert "<title>regimes API</title>" in site.admin.get(reference).text


def test_combined_universe_contains_every_model(site, get_universe):
    universes = assert_success(site.admin.get("/v1/universes"))["universes"]
    assert len(universes) > 1
    assert assert_success(site.admin.get("/v1/universes/-"))["models"] == sum(
        universe["models"] for universe in universes
    )
