"""The page words errors and notes itself, from their codes, fields and remedies."""

import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser_helpers import (
    add_model,
    choose_file,
    get_button,
    get_region,
    open_as_admin,
    remove_expected_http_errors,
)
from tests.service.harness import assert_success, make_price_frame

REDATING_ADVICE = "To keep the dates, set “Weeks and months are dated” to “At their end”."


@pytest.mark.long
def test_file_note_names_the_form_control_in_the_preview_and_after_storing(page, site):
    monthly = make_price_frame("1996-01-02")[["close"]].resample("MS").last()
    add_model(site, "monthly", monthly[:-3], kind="gaussian_mixture")
    open_as_admin(page, site, "models/monthly/data")
    choose_file(page, "monthly.csv", monthly.to_csv())
    expect(get_region(page, "How the file was read")).to_contain_text(REDATING_ADVICE)
    get_button(page, "Store the changes").click()
    expect(page.locator(".notice", has_text="3 rows added")).to_contain_text(REDATING_ADVICE)
    expect(page.locator("main")).not_to_contain_text("dated=")


def test_file_error_offers_the_controls_and_choices_of_its_remedies(page, site, errors):
    open_as_admin(page, site, "new")
    rows = "date,close\n2020-01-15,5\n2020-01-16,6\n"
    choose_file(page, "two.csv", f"Old\n{rows}New\n{rows}")
    expect(page.locator(".notice.caution")).to_contain_text("To choose one, use “Table”.")
    expect(page.get_by_label("Table", exact=True)).to_be_visible()
    choices = page.get_by_label("Table", exact=True).evaluate(
        "input => [...input.list.options].map(({ value }) => value)"
    )
    assert choices == ["Old", "New"]
    remove_expected_http_errors(errors, 422)


@pytest.mark.parametrize(
    ("prices", "expected"),
    [
        ({"High so far": "95"}, "Enter the low so far too, or leave both the high and the low empty."),
        ({"High so far": "95", "Low so far": "96"}, "The high is 95.00 and the low is 96.00."),
    ],
)
def test_invalid_what_if_range_is_explained(page, site, errors, prices, expected):
    page.goto(f"{site.url}/#/models/sample")
    panel = get_region(page, "What if")
    expect(panel.get_by_role("slider")).to_be_visible()
    for label, value in prices.items():
        panel.get_by_label(label).fill(value)
    get_button(panel, "Try these prices").click()
    expect(panel.get_by_role("alert")).to_contain_text(expected)
    remove_expected_http_errors(errors, 422)


def test_invalid_field_is_named_by_its_label(page, site, errors):
    open_as_admin(page, site, "webhooks")
    get_button(page, "New webhook").click()
    dialog = page.get_by_role("dialog")
    for label, value in {"Name": "invalid", "Address": f"{site.url}/hook", "Models": "my model"}.items():
        dialog.get_by_label(label, exact=True).fill(value)
    get_button(dialog, "Save").click()
    expect(dialog).to_contain_text("Models: “my model” is not a valid name. Use letters, digits, dots, dashes and")
    expect(dialog).not_to_contain_text("pattern")
    assert assert_success(site.admin.get("/v1/admin/webhooks")) == []
    remove_expected_http_errors(errors, 422)
