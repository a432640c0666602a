"""Monitoring, comparisons, tags and dataset revisions, in a real browser."""

from datetime import timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser_helpers import (
    add_model,
    get_button,
    get_region,
    make_recent_prices,
    open_as_admin,
    push_rows,
    remove_expected_http_errors,
    wait_for_job,
)
from tests.service.harness import assert_success

PRICES = make_recent_prices(300)
SPEC = {"kind": "gaussian_hmm", "auto_retrain": False}
MARKUP_TAG = "<b>a&b</b>"


@pytest.fixture(scope="module", autouse=True)
def _models(site):
    """Create `champion`, which then publishes through six violent bars, and `challenger` on the same prices."""
    history, new_rows = PRICES[["close"]][:-6], PRICES[["close"]][-6:]
    new_rows["close"] = history["close"].iloc[-1] * np.tile([0.9, 1], 3)
    site.now -= timedelta(days=len(new_rows))
    add_model(site, "champion", history, **SPEC, owner="Risk", tags=["equity", MARKUP_TAG], seed=3, window=280)
    for index in range(len(new_rows)):
        site.now += timedelta(days=1)
        push_rows(site, "champion", new_rows[index : index + 1])
    challenger = {"prices": "dataset:champion", "kind": "gaussian_mixture", "states": 2, "tags": ["equity", "trial"]}
    wait_for_job(site, site.admin.put("/v1/admin/models/challenger", json=challenger))
    yield
    for name in ("champion", "challenger"):
        site.admin.delete(f"/v1/admin/models/{name}")
    site.model_cache.sync()


def test_monitoring_alert_and_comparison_with_a_held_version(page, site):
    spec = assert_success(site.admin.get("/v1/admin/models/champion"))["spec"]
    wait_for_job(site, site.admin.put("/v1/admin/models/champion", json=spec | {"states": 3}))
    monitoring = assert_success(site.admin.get("/v1/models/champion/monitoring"))
    assert (monitoring["alert"], monitoring["forecast_count"]) == ("high_volatility", 6)
    page.goto(f"{site.url}/#/models/champion")
    expect(page.get_by_text("Monitoring alert: moves are larger than forecast")).to_be_visible()
    expect(get_region(page, "Live monitoring").get_by_role("row", name="All 6").get_by_role("cell")).to_contain_text(
        [str(monitoring["breach_count"]), f"{monitoring['qlike']:.3f}", f"{monitoring['baseline_qlike']:.3f}"]
    )

    page.get_by_role("link", name="Compare with version 1").first.click()
    page.get_by_label("Add a model").select_option("challenger")
    page.reload()
    entries = ["champion", "champion@2", "challenger"]
    ranking = assert_success(site.admin.post("/v1/comparisons", json={"models": entries}))["models"]
    expect(get_region(page, "Ranking").get_by_role("rowheader")).to_have_text(
        [entry.replace("@", ", version ") for entry in ranking]
    )
    best_score = f"{next(iter(ranking.values()))['log_score']:.3f}".replace("-", "\u2212")
    expect(get_region(page, "Ranking").get_by_role("row").nth(1)).to_contain_text(f"Best{best_score}")
    assert site.admin.post("/v1/admin/models/champion/discard").is_success


def test_tags_and_owner_filter_the_list_and_the_board_and_survive_an_edit(page, site):
    open_as_admin(page, site, "")
    names = page.locator(".models tbody th a")
    page.get_by_label("Tag", exact=True).select_option("equity")
    expect(names).to_have_text(["challenger", "champion"])
    page.get_by_label("Owner", exact=True).select_option("Risk")
    expect(names).to_have_text(["champion"])
    expect(page.locator(".tag")).to_have_text(["equity", MARKUP_TAG])

    page.goto(f"{site.url}/#/board")
    page.get_by_label("Universe").select_option("champion")
    page.get_by_label("Tag", exact=True).select_option("trial")
    expect(page.locator(".names a")).to_have_text(["challenger"])
    page.locator(".tiles .figure", has_text="100%").get_by_role("link").first.click()
    expect(names).to_have_text(["challenger"])

    expected = assert_success(site.admin.get("/v1/admin/models/champion"))["spec"] | {"description": "Served"}
    page.goto(f"{site.url}/#/models/champion/edit")
    page.get_by_label("Description").fill("Served")
    get_button(page, "Save and refit").click()
    expect(page.locator(".description")).to_have_text("Served")
    assert assert_success(site.admin.get("/v1/admin/models/champion"))["spec"] == expected


def test_revisions_list_decisions_and_revert_only_the_state_that_was_shown(page, site, errors):
    prices, path = PRICES[["close"]], "/v1/admin/datasets/revised"
    assert_success(site.admin.put(path, content=prices[:-3].to_csv()))
    bad_tick = {"date": f"{prices.index[-9]:%Y-%m-%d}", "verdict": "missing"}
    assert_success(site.admin.post(f"{path}/settle", json=bad_tick))
    open_as_admin(page, site, "datasets")
    page.get_by_role("link", name="revised").click()
    expect(page.get_by_role("row", name="2. Anomaly resolved")).to_contain_text("is a bad tick, left out")

    dialog = page.get_by_role("dialog")
    get_button(page, "Revert to revision 1").click()
    expect(dialog).to_contain_text("1 row will be added")
    push_rows(site, "revised", prices[-3:])
    get_button(dialog, "Revert").click()
    expect(dialog).to_contain_text("That did not work")
    assert assert_success(site.admin.get(path))["revision"] == 3
    remove_expected_http_errors(errors, 412)

    get_button(dialog, "Cancel").click()
    expect(page.get_by_role("row", name="3. Rows added")).to_be_visible()
    get_button(page, "Revert to revision 1").click()
    expect(dialog).to_contain_text("3 rows will be removed")
    get_button(dialog, "Revert").click()
    expect(page.get_by_role("row", name="4. Reverted")).to_contain_text("To revision 1")
    assert assert_success(site.admin.get(path))["last_date"] == f"{prices.index[-4]:%Y-%m-%d}"
