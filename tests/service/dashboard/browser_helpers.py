"""Helpers that launch Chromium and operate the dashboard, for tests and the benchmark."""

import re
import shutil
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
from playwright.sync_api import expect, sync_playwright

from tests.service.harness import FAST_SPEC, assert_success, frame_to_rows, make_price_frame
from tests.service.subprocesses import ADMIN_KEY, wait_until

CHROMIUM_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
# The address bar's pop-ups are web pages, which even a headless Chromium loads for each window. This list replaces
# Playwright's, so it repeats those of its features that use the network.
_DISABLED_FEATURES = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,SpareRendererForSitePerProcess,PaintHolding,"
    "AimEnabled,HttpsUpgrades,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch"
)
_CHROMIUM_ARGUMENTS = [
    *(f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update", "sync")),
    f"--disable-features={_DISABLED_FEATURES}",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=_CHROMIUM_ARGUMENTS)
        try:
            yield browser
        finally:
            browser.close()


def drag_across_chart(page, start, end):
    """Drag over the price chart, between two fractions of its width."""
    chart = page.locator(".pointing")
    chart.scroll_into_view_if_needed()
    box = chart.bounding_box()
    height = box["y"] + box["height"] / 3
    page.mouse.move(box["x"] + start * box["width"], height)
    page.mouse.down()
    page.mouse.move(box["x"] + end * box["width"], height, steps=3)
    page.mouse.up()


def make_recent_prices(bars=256):
    """Make bars of a 24/7 market up to yesterday. The default is too few for an evaluation, which is slow."""
    prices = make_price_frame("2018-01-02")[-bars:]
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    return prices.set_axis(pd.date_range(end=yesterday, periods=len(prices), name="date"))


def add_model(site, name, prices=None, **spec):
    if prices is not None:
        assert_success(site.admin.put(f"/v1/admin/datasets/{name}", content=prices.to_csv()))
    response = site.admin.put(f"/v1/admin/models/{name}", json={"prices": f"dataset:{name}", **FAST_SPEC, **spec})
    return wait_for_job(site, response)


def wait_for_job(site, response):
    """Wait until the job that `response` describes has finished, and return it."""
    job = assert_success(response).get("job") or assert_success(response)
    wait_until(lambda: assert_success(site.admin.get(f"/v1/admin/jobs/{job['id']}"))["finished_at"])
    site.model_cache.sync()
    return assert_success(site.admin.get(f"/v1/admin/jobs/{job['id']}"))


def push_rows(site, name, rows):
    assert_success(
        site.admin.post(f"/v1/admin/datasets/{name}/rows", json={"rows": frame_to_rows(rows), "confirm": True})
    )


def get_served_version(site, name):
    return assert_success(site.admin.get(f"/v1/models/{name}"))["version"]


def format_date(day):
    return f"{day.day} {day:%b %Y}"


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def enter_key(page, key=ADMIN_KEY):
    page.get_by_label("Key", exact=True).fill(key)
    get_button(page, "Use key").click()


def open_as_admin(page, site, route):
    page.goto(f"{site.url}/#/{route}")
    get_button(page, "Enter key").click()
    enter_key(page)
    expect(get_button(page, "Forget key")).to_be_visible()


def confirm_action(page, action):
    get_button(page, action).first.click()
    get_button(page.get_by_role("dialog"), action.split(" version")[0]).click()


def choose_file(page, name, text):
    page.locator("input[type=file]:enabled").first.set_input_files(
        {"name": name, "mimeType": "text/csv", "buffer": text.encode()}
    )


def get_price_chart(page):
    return page.locator(".timeline > .plot").first


def get_visible_dates(page):
    return [
        pd.Timestamp(day) for day in re.findall(r"\d+\s\w+\s\d+", get_price_chart(page).get_attribute("aria-label"))
    ]


def get_line_points(chart):
    """Return the points of a chart's topmost line, as fractions of its width and height."""
    points = re.findall(r"[ML](-?\d+) (-?\d+)", chart.locator("path.line").last.get_attribute("d"))
    return np.array([(int(x) / 1e4, 1 - int(y) / 1e4) for x, y in points])


def read_line_values(chart, scale=np.log):
    """Return the values of a chart's topmost line, calibrated from the axis labels."""
    rules = chart.locator(".rule").evaluate_all("all => all.map((rule) => [rule.style.bottom, rule.textContent])")
    positions = [float(position.strip("%")) / 100 for position, _ in rules]
    labels = [float(text.replace(",", "").replace("\u2212", "-")) for _, text in rules]
    values = np.polyval(np.polyfit(positions, scale(labels), 1), get_line_points(chart)[:, 1])
    return np.exp(values) if scale is np.log else values


def remove_expected_http_errors(errors, *statuses):
    """Remove the console errors for failed requests with these `statuses`, and assert that there are some."""
    expected = [error for error in errors if any(str(status) in error for status in statuses)]
    assert expected
    errors[:] = [error for error in errors if error not in expected]


def ignore_not_found_errors(page, errors):
    """Drop 404 errors: the event of a removal can arrive before its response, and make the page reload the model."""
    page.close()
    errors[:] = [error for error in errors if "404" not in error]
