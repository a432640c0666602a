"""End-to-end workflows of the dashboard, in Chromium against state real server."""

import re
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from regime_service.spec import ModelSpec
from tests.service.dashboard.browser_helpers import (
    add_model,
    choose_file,
    confirm_action,
    drag_across_chart,
    enter_key,
    format_date,
    get_button,
    get_line_points,
    get_price_chart,
    get_region,
    get_served_version,
    get_visible_dates,
    ignore_not_found_errors,
    make_recent_prices,
    open_as_admin,
    push_rows,
    read_line_values,
    remove_expected_http_errors,
    wait_for_job,
)
from tests.service.harness import assert_success, make_price_frame, make_spread_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY, wait_until

MARKUP = "<img src=x><b>bold</b>"


def test_upload_create_view_retrain_and_roll_back(page, site):
    prices, urls = make_price_frame("2019-09-03"), []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{site.url}/#/")
    page.get_by_role("link", name="New model").click()
    choose_file(page, "My Fund.csv", prices.to_csv())
    enter_key(page)
    expect(get_region(page, "How the file was read")).to_contain_text(f"{len(prices)}, daily")
    page.get_by_label("Regimes").select_option("2")
    get_button(page, "Make the model").click()

    expect(get_price_chart(page)).to_be_visible()
    answer = assert_success(site.admin.get("/v1/models/my-fund/regime"))
    expect(page.locator(".huge")).to_have_text(answer["regime"].capitalize())
    expect(get_region(page, "Answer")).to_contain_text(f"{answer['next_volatility']:.2%}")
    expect(page.locator(".notice.past")).to_contain_text("ends on 31 Dec 2020")
    assert read_line_values(get_price_chart(page)) == pytest.approx(prices["close"].to_numpy(), rel=1e-3)
    matrix = assert_success(site.admin.get("/v1/models/my-fund/transitions"))["current_matrix"]
    expect(get_region(page, "Transitions").locator("tbody").first.locator("td")).to_have_text(
        [">99.9%" if p > 0.999 else "<0.1%" if p < 0.001 else f"{p:.1%}" for row in matrix for p in row]
    )
    verdict = assert_success(site.admin.get("/v1/models/my-fund/evaluation"))["verdict"]
    expect(get_region(page, "Track record").locator(".findings")).to_contain_text(verdict.rpartition(". ")[2])
    expect(get_region(page, "Track record").locator(".findings")).not_to_contain_text("QLIKE")
    expect(get_region(page, "Track record")).to_contain_text("QLIKE is the error in forecast volatility")

    confirm_action(page, "Retrain")
    expect(page.get_by_text("Version 2 is now being served")).to_be_visible()
    confirm_action(page, "Roll back")
    expect(page.get_by_text("Version 1 is now being served")).to_be_visible()
    expect(page.locator(".heading .note").first).to_contain_text("version 1")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    assert get_served_version(site, "my-fund") == 1
    assert all(url.startswith(site.url) and ADMIN_KEY not in url for url in urls)
    assert ADMIN_KEY not in page.evaluate("JSON.stringify(localStorage) + document.cookie")


@pytest.mark.long
def test_held_version_can_be_viewed_and_promoted_and_a_conflicting_rollback_fails(page, site, errors):
    add_model(site, "held", make_price_frame("2020-01-02"))
    reason = add_model(site, "held", states=3, kind="gaussian_hmm")["held"][0]
    open_as_admin(page, site, "models/held")
    expect(page.locator(".notice", has_text="Version 2 is pending approval")).to_contain_text(reason.replace("`", ""))
    page.get_by_role("link", name="Look at version 2").first.click()
    expect(page.get_by_text("which is not being served")).to_be_visible()
    expect(page.locator(".odds .regime")).to_have_text(["Calm", "Elevated", "Stress"])
    page.get_by_role("link", name="Back to the model").click()
    confirm_action(page, "Promote version 2")
    expect(page.get_by_text("Version 2 is now being served")).to_be_visible()
    expect(get_region(page, "How sure the figures are")).to_contain_text("90% credible intervals")

    get_button(page, "Roll back").click()
    assert wait_for_job(site, site.admin.post("/v1/admin/models/held/retrain"))["promoted"]
    get_button(page.get_by_role("dialog"), "Roll back").click()
    expect(page.get_by_role("dialog")).to_contain_text("changed elsewhere")
    assert get_served_version(site, "held") == 3
    remove_expected_http_errors(errors, 412)


@pytest.mark.long
def test_ambiguous_file_is_resolved_in_the_form_and_markup_is_escaped(page, site, errors):
    open_as_admin(page, site, "new")
    choose_file(page, f"{MARKUP}.csv", f"date,{MARKUP},plain\n01/02/2020,5,70\n03/04/2020,6,80\n")
    expect(page.get_by_text("can be read in more than one way")).to_be_visible()
    page.get_by_label("Order of dates").select_option("dmy")
    expect(page.get_by_text("Which column is it?")).to_be_visible()
    page.get_by_role("combobox", name="Column", exact=True).select_option(MARKUP)
    expect(get_region(page, "How the file was read")).to_contain_text(MARKUP)
    expect(get_region(page, "How the file was read")).to_contain_text("1 Feb 2020 to 3 Apr 2020")
    expect(page.locator("main img")).to_have_count(0)

    page.get_by_role("textbox", name="Name").fill("sample")
    get_button(page, "Make the model").click()
    expect(page.get_by_text("That name is taken")).to_be_visible()
    assert assert_success(site.admin.get("/v1/admin/datasets/sample"))["revision"] == 1

    page.get_by_role("textbox", name="Name").fill("two-rows")
    get_button(page, "Make the model").click()
    expect(page.locator(".notice.alarm")).to_contain_text("Too few rows")
    confirm_action(page, "Remove")
    expect(page.get_by_role("link", name="sample", exact=True)).to_be_visible()
    assert site.admin.get("/v1/models/two-rows").status_code == 404
    ignore_not_found_errors(page, errors)
    remove_expected_http_errors(errors, 422)


def test_table_ticker_and_duplicate_policy_are_chosen_in_the_form(page, site, errors):
    open_as_admin(page, site, "new")
    rows = "date,ticker,close\n2020-01-15,A,5\n2020-01-15,B,6\n2020-01-16,B,7.25\n2020-01-16,B,8.75\n"
    choose_file(page, "two.csv", f"Old\n{rows}New\n{rows}")
    page.get_by_label("Table", exact=True).fill("New")
    page.keyboard.press("Enter")
    page.get_by_label("Where rows disagree").first.select_option("last")
    expect(page.get_by_text("Which column is it?")).to_be_visible()
    page.get_by_text("Read it another way").click()
    page.get_by_label("Ticker", exact=True).fill("B")
    page.keyboard.press("Enter")
    expect(get_region(page, "How the file was read")).to_contain_text("8.75")
    remove_expected_http_errors(errors, 422)


def test_symbol_and_basket_forms_send_the_expected_specs(page, site):
    # The requests are intercepted, so that the server never calls Yahoo.
    page.route("**/v1/admin/models/*", lambda route: route.fulfill(status=204))
    page.route("**/v1/models/*", lambda route: None)

    def submit_form(name, *choices, symbols):
        page.goto(f"{site.url}/#/new")
        for choice in choices:
            get_button(page, choice).click()
        page.get_by_role("textbox", name="Symbol").fill(symbols)
        with page.expect_request(f"**/v1/admin/models/{name}") as request:
            page.keyboard.press("Enter")
        page.wait_for_url(f"**/models/{name}")
        return ModelSpec(**request.value.post_data_json).model_dump()

    open_as_admin(page, site, "new")
    assert submit_form("gspc", "From a symbol", symbols="^GSPC") == ModelSpec(prices="yahoo:^GSPC").model_dump()
    basket = ModelSpec(assets=["yahoo:SPY", "yahoo:TLT"]).model_dump()
    assert submit_form("spy-tlt", "A basket", "From symbols", symbols="SPY, TLT") == basket


def test_chart_zooms_and_shows_values_by_mouse_and_keyboard(page, site):
    timeline = assert_success(site.admin.get("/v1/models/sample/timeline"))
    page.goto(f"{site.url}/#/models/sample")
    expect(get_price_chart(page)).to_be_visible()

    closes = pd.Series(timeline["close"], pd.DatetimeIndex(timeline["dates"]))
    drag_across_chart(page, 0.55, 0.7)
    first, last = zoom = get_visible_dates(page)
    assert (first.to_period("M"), last.to_period("M")) == (pd.Period("2019-03"), pd.Period("2019-10"))
    assert read_line_values(get_price_chart(page)) == pytest.approx(closes[first:last].to_numpy(), rel=1e-3)
    months = page.locator(".timeline .ticks span")
    expect(months).to_have_text([f"{day:%b %Y}" for day in pd.date_range("2019-04", "2019-10", freq="MS")])
    april = float(months.first.evaluate("tick => parseFloat(tick.style.left)")) / 100
    assert get_line_points(get_price_chart(page))[len(closes[first:"2019-03"]), 0] == pytest.approx(april, abs=1e-3)
    get_button(page, "Hindsight").click()
    expect(page.get_by_text("Uses later data")).to_be_visible()
    assert get_visible_dates(page) == zoom
    page.get_by_role("application").dblclick()
    assert get_visible_dates(page) == [closes.index[0], closes.index[-1]]

    page.get_by_role("application").focus()
    for key in ("End", "ArrowLeft", "+"):
        page.keyboard.press(key)
    expect(page.locator(".readout")).to_contain_text(f"30 Dec 2020Close {timeline['close'][-2]:,.2f}")
    assert abs(get_visible_dates(page)[0] - pd.Timestamp("2019-01-01")).days < 7


def test_pages_fit_a_phone_and_charts_follow_the_theme(page, site):
    page.set_viewport_size({"width": 320, "height": 740})
    for route, selector in (
        ("", ".models"),
        ("new", ".drop:visible"),
        ("models/sample", "[aria-label='Track record'] .findings"),
    ):
        page.goto(f"{site.url}/#/{route}")
        expect(page.locator(selector)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 320
    line = get_price_chart(page).locator(".line")
    light_stroke = line.evaluate("line => getComputedStyle(line).stroke")
    get_button(page, "Dark").click()
    expect(line).not_to_have_css("stroke", light_stroke)


@pytest.mark.long
def test_model_list_filters_and_sorts_500_models_and_has_an_empty_state(page, site):
    sample = assert_success(site.admin.get("/v1/models/sample"))

    def make_model_state(n):
        regime = "stress" if n % 10 == 0 else "calm"
        answer = sample["answer"] | {"regime": "calm", "signal": regime, "next_volatility": (n * 7 % 500) / 1e4}
        return sample | {"name": f"m{n}", "status": "stale" if n == 20 else "ok", "answer": answer}

    states = [make_model_state(n) for n in range(500)]
    page.route("**/v1/models", lambda route: route.fulfill(json={"models": states}))
    page.goto(f"{site.url}/#/")
    names = page.locator(".models tbody a")
    expect(names).to_have_count(500)
    get_button(page, "Volatility a year").click()
    expect(names.first).to_have_text(max(states, key=lambda state: state["answer"]["next_volatility"])["name"])
    get_button(page, "Model").click()
    get_button(page, "Stress signal 50 (49 current)").click()
    page.get_by_label("Find a model").fill("M2")
    expect(names).to_have_text([f"m{n}" for n in (20, *range(200, 300, 10))])

    states.clear()
    page.reload()
    expect(page.get_by_text("No models yet")).to_be_visible()


@pytest.mark.long
def test_answer_becomes_stale_on_the_page_without_the_server(page, site, errors):
    prices = make_recent_prices()
    assert_success(
        site.admin.put("/v1/admin/datasets/old-spread", content=make_spread_frame(prices.index[:-60]).to_csv())
    )
    add_model(site, "ageing", prices, inputs={"ted": {"source": "dataset:old-spread"}})
    page.clock.install()
    page.goto(f"{site.url}/#/models/ageing")
    expect(page.get_by_text("made without: TED spread")).to_be_visible()
    expect(get_region(page, "Track record")).to_contain_text("There is none yet")
    expect(page.get_by_role("slider")).to_be_visible()

    page.route("**/v1/**", lambda route: route.abort())
    page.clock.fast_forward(3 * 86_400_000)
    expect(page.get_by_text("Stale: this is not the current regime")).to_be_visible()
    page.clock.run_for(10_000)
    expect(page.get_by_text("No contact with the server")).to_be_visible()
    expect(get_region(page, "Answer")).to_contain_text("Last known regime")
    remove_expected_http_errors(errors, "ERR_FAILED")


@pytest.mark.long
def test_page_with_a_read_key_updates_live_and_resumes_after_a_restart(page, tmp_path, errors):
    prices, streams = make_recent_prices(), []
    page.on("request", lambda request: request.url.endswith("/events") and streams.append(request.headers))
    # With no polling, only the event stream can cause an update.
    page.add_init_script("window.setInterval = () => {}")
    status = page.locator(".heading .badge").first

    with LiveService(tmp_path, open_reads=False) as service, LiveService(tmp_path) as replica:
        service.now = replica.now = datetime.now(UTC)
        service.add_model("live", prices[:-2], grace="P10D", auto_retrain=False)
        reader = assert_success(service.admin.post("/v1/admin/keys", json={"name": "wall"}))
        page.goto(f"{service.url}/#/models/live")
        enter_key(page, "not-a-key")
        expect(page.get_by_text("That key is wrong")).to_be_visible()
        enter_key(page, reader["key"])
        expect(status).to_have_text("Current")
        wait_until(lambda: page.evaluate("1") and streams)
        push_rows(replica, "live", prices[-2:-1])
        expect(get_region(page, "Answer")).to_contain_text(format_date(prices.index[-2]))
        expect(page.locator(".readout")).to_contain_text(format_date(prices.index[-2]))

        service.stop()
        expect(page.get_by_text("No contact with the server")).to_be_visible()
        expect(status).to_have_text("Unconfirmed")
        push_rows(replica, "live", prices[-1:])

        service.start()
        expect(get_region(page, "Answer")).to_contain_text(format_date(prices.index[-1]))
        expect(status).to_have_text("Current")
        assert re.fullmatch(r"\d+", streams[-1]["last-event-id"])
        assert_success(replica.admin.delete(f"/v1/admin/keys/{reader['id']}"))
        expect(page.get_by_text("Your key no longer works")).to_be_visible()
        expect(get_region(page, "Answer")).to_have_count(0)
        page.close()
    remove_expected_http_errors(errors, 401, "net::ERR_", 500)  # 500 is for a request that the stop interrupted


@pytest.mark.long
def test_level_model_shows_custom_labels_and_the_series_units(page, site):
    days = make_price_frame("2019-07-01").index
    values = (0.4 - 0.8 * (days.quarter % 2) + make_spread_frame(days)["spread"].diff().fillna(0)).round(2)
    open_as_admin(page, site, "new")
    choose_file(page, "slope.csv", values.rename("slope").to_csv())
    page.get_by_label("Criterion").select_option("level")
    page.get_by_label("Labels").fill("inverted, steep")
    get_button(page, "Make the model").click()

    expect(get_price_chart(page)).to_be_visible()
    expect(page.locator(".huge .regime:has(.mark.stress)")).to_have_text("Steep")
    assert read_line_values(get_price_chart(page), np.array) == pytest.approx(values.to_numpy(), abs=1e-3)
    assert get_line_points(get_price_chart(page))[:, 1].min() > 0
    steep = assert_success(site.admin.get("/v1/models/slope/states"))["states"][1]
    expect(get_region(page, "The regimes")).to_contain_text(f"{steep['mean']['close']:.3f}")
    expect(get_region(page, "Forecast")).to_contain_text("Change in level")
    expect(get_region(page, "Track record")).to_contain_text("GARCH-t")
    expect(get_region(page, "Track record")).not_to_contain_text("trading rule")


@pytest.mark.long
def test_trend_model_marks_bear_as_riskiest_and_shows_next_returns(page, site):
    add_model(site, "trend", make_price_frame("2020-01-02"), by="trend")
    page.goto(f"{site.url}/#/models/trend")
    bear = assert_success(site.admin.get("/v1/models/trend/states"))["states"][0]
    row = get_region(page, "The regimes").get_by_role("row").filter(has=page.locator(".mark.stress"))
    expect(row).to_contain_text(re.compile(f"Bear.{abs(bear['next_return']):.1%}±.{bear['next_return_error']:.1%}"))
    expect(get_region(page, "Forecast")).to_contain_text("Bear at some point")
