"""The browser, server and page fixtures of the dashboard tests."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser_helpers import CHROMIUM_PATH, launch_chromium
from tests.service.harness import make_price_frame
from tests.service.live_service import LiveService


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM_PATH:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=60_000)
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture(scope="package")
def site(browser, tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("home")) as service:
        service.now = datetime.now(UTC)
        service.add_model("sample", make_price_frame("2017-01-03"))
        with service.run_background_worker():
            yield service


@pytest.fixture
def errors():
    """The page's console errors. A test that causes one on purpose must remove it."""
    console_errors = []
    yield console_errors
    assert console_errors == []


@pytest.fixture
def page(browser, errors):
    # West of Greenwich, a trading day read as an instant would show as the day before.
    with browser.new_context(timezone_id="America/Los_Angeles", viewport={"width": 1120, "height": 600}) as context:
        context.set_default_timeout(60_000)
        new_page = context.new_page()
        new_page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        new_page.on("pageerror", lambda error: errors.append(error.stack))
        yield new_page
