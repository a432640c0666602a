"""The page stays correct across windows, reloads, restarts, new bars and slow responses."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service.dashboard.browser_helpers import (
    add_model,
    drag_across_chart,
    format_date,
    get_button,
    get_price_chart,
    get_region,
    get_visible_dates,
    make_recent_prices,
    push_rows,
    read_line_values,
    remove_expected_http_errors,
    wait_for_job,
)
from tests.service.harness import assert_success
from tests.service.subprocesses import wait_until

LIVE_SPEC = {"grace": "P30D", "auto_retrain": False, "kind": "gaussian_mixture"}


def open_mock_model_list(page, site, changes):
    """Mock the model list with copies of the sample. `changes` maps each name to state and answer overrides."""
    sample = assert_success(site.admin.get("/v1/models/sample")) | {"status": "ok"}
    models = [
        sample | {"name": name, **state, "answer": sample["answer"] | answer}
        for name, (state, answer) in changes.items()
    ]
    page.route("**/v1/models", lambda route: route.fulfill(json={"models": models}))
    page.goto(f"{site.url}/#/")
    return page.locator(".models tbody a")


@pytest.mark.long
def test_windows_share_one_stream_that_another_reopens_when_its_owner_closes(page, site):
    prices, streams = make_recent_prices(), []
    add_model(site, "shared", prices[:-2], **LIVE_SPEC)
    # With no polling, only the event stream can cause an update.
    page.context.add_init_script("window.setInterval = () => {}")
    page.context.on("request", lambda request: request.url.endswith("/events") and streams.append(request))
    page.context.on("requestfailed", lambda request: request in streams and streams.remove(request))
    windows = [page, *(page.context.new_page() for _ in range(6))]
    for window in windows:
        window.goto(f"{site.url}/#/")
        expect(window.get_by_role("link", name="shared", exact=True)).to_be_visible()

    def push_and_expect_in_every_window(index):
        push_rows(site, "shared", prices.iloc[[index]])
        for window in windows:
            expect(window.get_by_role("row", name="shared")).to_contain_text(format_date(prices.index[index]))

    push_and_expect_in_every_window(-2)
    wait_until(lambda: page.evaluate("1") and len(streams) == 1)
    stream_owner = streams[0].frame.page
    windows.remove(stream_owner)
    stream_owner.close()
    push_and_expect_in_every_window(-1)


@pytest.mark.long
def test_zoomed_chart_shows_new_bars_and_keeps_the_selected_date(page, site):
    prices = make_recent_prices()
    add_model(site, "zoomed", prices[:-1], **LIVE_SPEC)
    page.goto(f"{site.url}/#/models/zoomed")
    expect(get_price_chart(page)).to_be_visible()
    drag_across_chart(page, 0.8, 0.999)
    start, _ = get_visible_dates(page)
    assert start > prices.index[-60]
    selected = prices.index[-20]
    page.get_by_label("Go to a day").fill(f"{selected:%F}")
    get_button(page, "Hindsight").click()
    expect(page.get_by_text("Uses later data")).to_be_visible()
    expect(page.locator(".readout")).to_contain_text(format_date(selected))
    push_rows(site, "zoomed", prices[-1:])
    wait_until(lambda: get_visible_dates(page) == [start, prices.index[-1]])
    expect(page.locator(".readout")).to_contain_text(format_date(selected))


@pytest.mark.long
def test_answer_is_unconfirmed_until_reloaded_and_versions_match_the_heading(page, site, errors):
    add_model(site, "slow", make_recent_prices(), **LIVE_SPEC)
    page.clock.install()
    page.goto(f"{site.url}/#/models/slow")
    status, intercepted = page.locator(".heading .badge").first, []
    expect(get_region(page, "Versions")).to_contain_text("Serving")
    page.route("**/v1/models/slow", lambda route: route.abort())
    page.clock.run_for(11_000)
    expect(status).to_have_text("Unconfirmed")
    page.get_by_label("Or type a close").fill("91.23")
    get_button(page, "Try these prices").click()
    expect(get_region(page, "What if").get_by_role("status")).to_contain_text("91.23")
    assert status.text_content() == "Unconfirmed"

    page.route("**/v1/models/slow/versions", lambda route: intercepted.append(route))
    assert wait_for_job(site, site.admin.post("/v1/admin/models/slow/retrain"))["promoted"]
    page.unroute("**/v1/models/slow")
    page.clock.run_for(11_000)
    expect(status).to_have_text("Current")
    expect(page.locator(".heading .note").first).to_contain_text("version 2")
    expect(page.locator(".badge.serving")).to_have_count(0)
    intercepted[0].continue_()
    expect(page.locator("summary", has_text="Serving")).to_contain_text("Version 2")
    remove_expected_http_errors(errors, "ERR_FAILED")


def test_six_state_matrices_have_headers_and_do_not_overflow(page, site):
    add_model(site, "six", make_recent_prices(), kind="gaussian_mixture", states=6, starts=2)
    page.goto(f"{site.url}/#/models/six/versions/1")
    matrices = get_region(page, "Transitions").get_by_role("group")
    expect(matrices.locator("thead .regime")).to_have_count(12)
    for width in (1280, 320):
        page.set_viewport_size({"width": width, "height": 800})
        assert matrices.evaluate_all("all => all.map((matrix) => matrix.scrollWidth - matrix.clientWidth)") == [0, 0]
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_model_list_sorts_by_annual_volatility_and_searches_tickers(page, site):
    def make_state(prices):
        return {"spec": {"prices": prices}}

    names = open_mock_model_list(
        page,
        site,
        {
            "a": ({"periods_per_year": 12, **make_state("dataset:a")}, {"next_volatility": 0.04}),
            "b": ({"periods_per_year": 252, **make_state("dataset:b")}, {"next_volatility": 0.02}),
            "phone": ({"periods_per_year": 252, **make_state("yahoo:T")}, {"next_volatility": 0.001}),
        },
    )
    get_button(page, "Volatility a year").click()
    expect(names).to_have_text(["b", "a", "phone"])
    expect(page.locator(".models tbody tr").nth(1)).to_contain_text("13.9%")
    page.get_by_label("Find a model").fill("T")
    expect(names).to_have_text(["phone"])


@pytest.mark.long
def test_filter_search_and_scroll_survive_reload_back_and_server_loss(page, site, errors):
    page.clock.install()
    names = open_mock_model_list(
        page, site, {f"m{n}": ({}, {"signal": "stress" if n % 2 else "calm"}) for n in range(120)}
    )
    get_button(page, "Stress signal 60").click()
    page.get_by_label("Find a model").fill("m")
    page.mouse.wheel(0, 900)
    page.wait_for_function("() => scrollY === 900")

    def assert_view_is_restored():
        expect(names).to_have_count(60)
        expect(page.get_by_label("Find a model")).to_have_value("m")
        page.wait_for_function("() => scrollY === 900")

    page.reload()
    assert_view_is_restored()
    page.evaluate("location.hash = '#/new'")
    expect(page.locator(".drop:visible")).to_be_visible()
    assert page.evaluate("scrollY") == 0
    page.go_back()
    assert_view_is_restored()
    page.route("**/v1/models", lambda route: route.abort())
    page.clock.run_for(11_000)
    expect(page.get_by_text("No contact with the server")).to_be_visible()
    expect(get_button(page, "Stress signal 60")).to_have_attribute("aria-pressed", "true")
    expect(names).to_have_count(60)
    remove_expected_http_errors(errors, "ERR_FAILED")


def test_negative_price_is_plotted_and_the_full_return_across_a_halt_is_shown(page, site):
    prices = make_recent_prices(275)[["close"]].copy()
    prices = prices.drop(prices.index[-20:-1])
    prices.iloc[100], prices.iloc[-1] = -37.63, 0.58 * prices.iloc[-2]
    add_model(site, "halted", prices, **LIVE_SPEC)
    page.goto(f"{site.url}/#/models/halted")
    expect(page.locator(".notice", has_text="About this answer")).to_contain_text("19 bars are missing")
    expect(get_region(page, "What drove the answer")).to_contain_text(
        "fell 42.00% over a gap, weighed as one bar that fell 11.47%"
    )
    assert read_line_values(get_price_chart(page), np.array) == pytest.approx(prices["close"].to_numpy(), abs=0.1)
