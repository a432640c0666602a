"""Admin actions show what they will change, can be undone, and never act on what another tab has changed."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser_helpers import (
    add_model,
    choose_file,
    get_button,
    get_region,
    open_as_admin,
    remove_expected_http_errors,
    wait_for_job,
)
from tests.service.harness import assert_reason, assert_success, make_price_frame

PRICES = make_price_frame("2019-01-02")[-260:]
WIDE = pd.DataFrame({"AAA": make_price_frame("2019-01-02", seed=5)["close"][-260:], "BBB": PRICES["close"]})
SPEC = {"kind": "gaussian_mixture", "states": 2, "auto_retrain": False}


def get_dataset(site, name):
    return assert_success(site.admin.get(f"/v1/admin/datasets/{name}"))


def test_update_is_previewed_stored_and_undone(page, site, errors):
    assert_success(site.admin.put("/v1/admin/datasets/pair", content=WIDE[:-4].to_csv()))
    for column in WIDE:
        spec = SPEC | {"prices": "dataset:pair", "column": column}
        wait_for_job(site, site.admin.put(f"/v1/admin/models/pair-{column}", json=spec))
    open_as_admin(page, site, "models/pair-BBB/data")
    outcome = get_region(page, "Prices").get_by_role("status")
    title = outcome.locator("strong").first

    # The ticker's own file, which overlaps the stored rows.
    choose_file(page, "BBB.csv", PRICES[:-2].to_csv())
    expect(title).to_have_text("2 rows will be added")
    expect(outcome).to_contain_text("Already stored: 256 dates")
    assert get_dataset(site, "pair")["revision"] == 1
    get_button(page, "Store the changes").click()
    expect(title).to_have_text("2 rows added")
    stored = assert_success(site.admin.get(f"/v1/admin/datasets/pair/rows/{PRICES.index[-3]:%F}"))
    assert [(row["column"], row["value"]) for row in stored] == [("BBB", PRICES["close"].iloc[-3])]
    get_button(page, "Undo").click()
    get_button(page.get_by_role("dialog"), "Undo").click()
    expect(title).to_have_text("The update was undone")
    assert get_dataset(site, "pair")["last_date"] == f"{PRICES.index[-5]:%F}"

    choose_file(page, "future.csv", "date,AAA,BBB\n2099-01-05,90,90\n")
    expect(title).to_have_text("The file has a date that has not closed yet")
    expect(outcome.get_by_role("button")).to_have_count(0)

    choose_file(page, "split.csv", (WIDE[-4:-3] / [1, 4]).to_csv())
    expect(title).to_contain_text("Only part of the file will be stored")
    assert_success(site.admin.post("/v1/admin/datasets/pair/rows?into=AAA", content=WIDE["AAA"][-4:-2].to_csv()))
    get_button(page, "Store the changes").click()
    expect(outcome).to_contain_text("changed elsewhere")
    remove_expected_http_errors(errors, 412, 422)


def test_undo_does_not_discard_a_later_write(page, site):
    add_model(site, "undone", PRICES[:-2], **SPEC)
    open_as_admin(page, site, "models/undone/data")
    choose_file(page, "new.csv", PRICES[-2:-1].to_csv())
    get_button(page, "Store the changes").click()
    get_button(page, "Undo").click()
    assert_success(site.admin.post("/v1/admin/datasets/undone/rows?study=1", content=PRICES[-1:].to_csv()))
    get_button(page.get_by_role("dialog"), "Undo").click()
    expect(page.get_by_role("dialog")).to_contain_text("written again since")
    assert get_dataset(site, "undone")["revision"] == 3


@pytest.mark.parametrize(
    ("params", "code", "reason"),
    [
        ({"into": "CCC"}, "unknown_column", "unknown_target_series"),
        ({"into": "AAA", "replace": True}, "invalid_input", "into_with_replace"),
    ],
)
def test_into_requires_a_stored_column_and_excludes_replace(service, params, code, reason):
    assert_success(service.upload_dataset("pair", WIDE))
    assert_reason(service.upload_dataset("pair", PRICES, **params), 422, code, reason)


@pytest.mark.long
def test_actions_left_open_do_not_act_on_a_changed_model(page, site, errors):
    def declare_elsewhere(states):
        spec = SPEC | {"prices": "dataset:contested", "states": states}
        wait_for_job(site, site.admin.put("/v1/admin/models/contested", json=spec))

    add_model(site, "contested", PRICES, **SPEC)
    declare_elsewhere(3)
    open_as_admin(page, site, "models/contested")
    dialog = page.get_by_role("dialog")
    for action, states in (("Discard", 4), ("Remove", 3)):
        get_button(page, action).first.click()
        declare_elsewhere(states)
        get_button(dialog, action).click()
        expect(dialog).to_contain_text("changed elsewhere")
        get_button(dialog, "Cancel").click()
        expect(page.locator(".notice", has_text="New settings are pending")).to_contain_text(f"Regimes: {states}")

    page.get_by_role("link", name="Edit", exact=True).click()
    page.get_by_label("Refit").select_option("monthly")
    declare_elsewhere(5)
    get_button(page, "Save and refit").click()
    expect(page.get_by_text("Its settings were changed elsewhere")).to_be_visible()
    assert assert_success(site.admin.get("/v1/admin/models/contested"))["spec"]["states"] == 5
    remove_expected_http_errors(errors, 412)


def test_time_zone_and_end_of_day_are_chosen_in_the_form(page, site, errors):
    times = pd.date_range("2020-01-06", periods=96, freq="h", name="time")
    open_as_admin(page, site, "new")
    choose_file(page, "hours.csv", pd.DataFrame({"close": 100 + pd.RangeIndex(96) / 100}, times).to_csv())
    page.get_by_text("Read it another way").click()
    for label, value in {"Time zone": "Asia/Singapore", "Trading day ends at": "17:00"}.items():
        with page.expect_response("**/preview?*") as response:
            page.get_by_label(label).and_(page.locator("input")).fill(value)
            page.keyboard.press("Enter")
        expect(page.locator("[aria-busy]")).to_have_count(0)
    assert "timezone=Asia%2FSingapore&day_end=17%3A00" in response.value.url
    expect(get_region(page, "How the file was read")).to_contain_text("end at 17:00 in Asia/Singapore")
    remove_expected_http_errors(errors, 422)
