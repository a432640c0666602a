"""Managing webhooks, in a real browser."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from regime_service.webhooks.delivery import deliver_pending_events
from tests.service.dashboard.browser_helpers import (
    add_model,
    enter_key,
    get_button,
    get_region,
    make_recent_prices,
    open_as_admin,
    push_rows,
    remove_expected_http_errors,
)
from tests.service.harness import assert_success
from tests.service.webhook_receiver import URL_TOKEN, run_webhook_receiver


def test_webhook_is_added_tested_edited_and_removed(page, site):
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(f"{site.url}/#/webhooks")
    get_button(page, "Enter an admin key").click()
    enter_key(page)
    dialog, webhook = page.get_by_role("dialog"), get_region(page, "desk")

    def submit_dialog(action, **fields):
        get_button(page, action).click()
        for label, value in fields.items():
            dialog.get_by_label(label, exact=True).fill(value)
        get_button(dialog, "Save").click()

    with run_webhook_receiver([500]) as receiver:
        submit_dialog("New webhook", Name="desk", Address=receiver.url, Models="later, other")
        expect(webhook).to_contain_text("later, other")
        assert URL_TOKEN not in page.content()

        get_button(webhook, "Send a test").click()
        expect(page.get_by_text("The test did not reach desk")).to_be_visible()
        get_button(webhook, "Send a test").click()
        expect(page.get_by_text("The test reached desk")).to_be_visible()
        assert receiver.received[-1].is_signed_with(page.locator(".secret").inner_text())
        expect(webhook.locator("tbody tr")).to_contain_text(["Accepted (200)", "500"])
        assert page.evaluate("document.documentElement.scrollWidth") == 320

        submit_dialog("New webhook", Name="desk", Address=receiver.url)
        expect(dialog).to_contain_text("There is a webhook called desk already")
        get_button(dialog, "Cancel").click()

        submit_dialog("Edit", Models="later")
        expect(webhook).not_to_contain_text("other")
        saved = assert_success(site.admin.get("/v1/admin/webhooks/desk"))
        assert (saved["models"], sorted(saved["events"])) == (["later"], ["signal_change", "status"])
        assert assert_success(site.admin.post("/v1/admin/webhooks/desk/test"))["delivered"]

    get_button(webhook, "Remove").click()
    get_button(dialog, "Remove").click()
    expect(page.get_by_text("No webhooks yet")).to_be_visible()


@pytest.mark.long
def test_secrets_outlive_other_changes_and_the_log_says_what_changed(page, site, errors):
    prices = make_recent_prices()
    add_model(site, "logged", prices[:-1], kind="gaussian_mixture", grace="P30D", auto_retrain=False)
    open_as_admin(page, site, "webhooks")
    dialog = page.get_by_role("dialog")
    with run_webhook_receiver([]) as receiver:
        for name in ("first", "second"):
            get_button(page, "New webhook").click()
            for label, value in {"Name": name, "Address": receiver.url, "Models": "logged"}.items():
                dialog.get_by_label(label, exact=True).fill(value)
            dialog.get_by_label("Every new answer").check()
            get_button(dialog, "Save").click()
            expect(get_region(page, name)).to_be_visible()
        expect(page.locator(".secret")).to_have_count(2)
        first_secret = page.locator(".secret").first.inner_text()

        push_rows(site, "logged", prices[-1:])
        with ThreadPoolExecutor() as executor:  # Playwright's event loop is running in this thread.
            executor.submit(deliver_pending_events, site.database, "first", threading.Event()).result()
        for _ in range(6):
            assert_success(site.admin.post("/v1/admin/webhooks/first/test"))

    get_button(get_region(page, "second"), "Remove").click()
    assert_success(site.admin.put("/v1/admin/webhooks/second", json={"models": ["other"]}))
    get_button(dialog, "Remove").click()
    expect(dialog).to_contain_text("changed elsewhere")
    get_button(dialog, "Cancel").click()
    expect(get_region(page, "second")).to_contain_text("other")
    get_button(get_region(page, "second"), "Remove").click()
    get_button(dialog, "Remove").click()
    expect(page.locator(".secret")).to_have_text([first_secret])

    answer = assert_success(site.admin.get("/v1/models/logged/regime"))
    expect(get_region(page, "first").get_by_role("row").filter(has_text="Every new answer")).to_contain_text(
        re.compile(rf"\d\d:\d\d:\d\d.*logged: signal {answer['signal']}, regime {answer['regime']}")
    )
    assert site.admin.delete("/v1/admin/webhooks/first").is_success
    remove_expected_http_errors(errors, 412)
