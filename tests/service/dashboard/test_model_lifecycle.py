"""A model's lifecycle in the dashboard: inputs, new data, edits, anomalies and removal."""

import threading

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.fakes import run_fake_providers, simulate_spx_data
from tests.service.dashboard.browser_helpers import (
    add_model,
    choose_file,
    confirm_action,
    enter_key,
    format_date,
    get_button,
    get_line_points,
    get_price_chart,
    get_region,
    ignore_not_found_errors,
    make_recent_prices,
    open_as_admin,
    read_line_values,
    remove_expected_http_errors,
)
from tests.service.harness import assert_success, frame_to_rows, make_price_frame, make_spread_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import wait_until

PRICES = make_price_frame("2019-01-02")[-256:]


def get_model_state(site, name):
    return assert_success(site.admin.get(f"/v1/models/{name}"))


def get_link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def get_select(page, name):
    return page.get_by_role("combobox", name=name, exact=True)


def preview_rows(page, frame):
    choose_file(page, "new.csv", frame.to_csv())


def store_changes(page):
    get_button(page, "Store the changes").click()


@pytest.mark.long
def test_model_is_created_with_inputs_and_shows_its_ticker(page, site):
    wide = pd.DataFrame({"AAA": make_price_frame("2019-01-02", seed=5)["close"][-256:], "BBB": PRICES["close"]})
    assert_success(site.admin.put("/v1/admin/datasets/bbb", content=make_spread_frame(PRICES.index, seed=3).to_csv()))
    ted = make_spread_frame(PRICES.index)
    ted.iloc[-7:, 0] = ted.iloc[-8, 0] - 0.01
    ted.iloc[-1, 0] += 0.03
    open_as_admin(page, site, "new")
    choose_file(page, "wide.csv", wide.to_csv())
    get_select(page, "Column").select_option("BBB")
    expect(page.get_by_role("textbox", name="Name")).to_have_value("bbb")
    get_select(page, "Add an input").select_option("ted")
    get_button(get_region(page, "TED spread"), "From a file").click()
    choose_file(get_region(page, "TED spread"), "ted.csv", ted.to_csv())
    expect(get_region(page, "How the file was read")).to_have_count(2)
    get_select(page, "Add an input").select_option("another series")
    other = get_region(page, "Another series")
    get_button(other, "From a dataset").click()
    get_select(other, "Dataset").select_option("bbb")
    other.get_by_label("Called").fill("funding")
    get_select(other, "Transform").select_option("change")
    other.get_by_label("Trading days until known").fill("1")
    get_select(page, "Model type").select_option("gaussian_hmm")
    get_select(page, "Regimes").select_option("2")
    get_button(page, "Make the model").click()

    expect(page.locator(".heading .note").first).to_contain_text("dataset bbb-2 · BBB · Gaussian hidden Markov model")
    defaults = dict.fromkeys(("column", "transform", "lag", "end", "continued_by"))
    assert get_model_state(site, "bbb")["spec"]["inputs"] == {
        "ted": defaults | {"source": "dataset:bbb-ted"},
        "funding": defaults | {"source": "dataset:bbb", "transform": "change", "lag": 1},
    }
    assert assert_success(site.admin.get("/v1/admin/datasets/bbb"))["revision"] == 1
    drivers = get_region(page, "What drove the answer").locator("tbody th")
    expect(drivers.filter(has_text="TED")).to_contain_text(f"on {format_date(PRICES.index[-7])}, the latest known")
    expect(drivers.filter(has_text="TED")).to_contain_text("fell 1 bp")
    expect(drivers.locator("small")).to_have_count(drivers.count())


@pytest.mark.long
def test_adding_rows_keeps_the_spec_and_all_stored_rows(page, site, errors):
    assert_success(
        site.admin.put("/v1/admin/datasets/weekly-ted", content=make_spread_frame(PRICES.index)[:-5].to_csv())
    )
    add_model(site, "grown", PRICES[:-10], kind="gaussian_hmm", inputs={"ted": {"source": "dataset:weekly-ted"}})
    assert_success(
        site.admin.put("/v1/admin/models/grown-twin", json={"prices": "dataset:grown", "kind": "gaussian_mixture"})
    )
    before = get_model_state(site, "grown")
    open_as_admin(page, site, "models/grown")
    get_link(page, "Update data").click()
    expect(get_region(page, "Prices")).to_contain_text("The same data feeds grown-twin")
    expect(get_region(page, "TED spread")).to_contain_text("No other model reads this data")

    preview_rows(page, PRICES[-10:-5])
    store_changes(page)
    expect(page.get_by_text("5 rows added")).to_be_visible()
    preview_rows(page, make_price_frame("2019-01-02", seed=9)[-256:])
    expect(page.get_by_text("This file is of another series")).to_be_visible()
    gapped = PRICES[-200:].drop(PRICES.index[-100:-90])
    gapped.iloc[3] *= 1.001
    preview_rows(page, gapped)
    expect(page.get_by_text("The file disagrees with stored rows")).to_be_visible()
    expect(page.locator("main")).not_to_contain_text("=true")
    get_button(page, "Use the file’s values").click()
    store_changes(page)
    expect(page.get_by_text("5 rows added, 1 row corrected")).to_be_visible()

    ted = get_region(page, "TED spread")
    preview_rows(ted, make_spread_frame(PRICES.index)[-5:].rename(columns={"spread": "TEDRATE"}))
    get_button(ted, "It is the same series").click()
    store_changes(ted)
    expect(ted).to_contain_text("5 rows added")

    get_link(page, "See grown").first.click()
    expect(get_region(page, "Answer")).to_contain_text(format_date(PRICES.index[-1]))
    after = get_model_state(site, "grown")
    assert (after["spec"], after["version"], after["status"]) == (before["spec"], 1, "historical")
    assert len(assert_success(site.admin.get("/v1/models/grown/timeline"))["dates"]) == len(PRICES)
    remove_expected_http_errors(errors, 409, 422)


@pytest.mark.long
def test_edit_is_prefilled_and_can_be_discarded_and_the_model_removed(page, site, errors):
    assert_success(site.admin.put("/v1/admin/datasets/edited-ted", content=make_spread_frame(PRICES.index).to_csv()))
    inputs = {"ted": {"source": "dataset:edited-ted", "lag": 2}}
    add_model(site, "edited", PRICES, kind="gaussian_hmm", covariance="diag", inputs=inputs, grace="PT9H")
    before = get_model_state(site, "edited")["spec"]
    open_as_admin(page, site, "models/edited/edit")
    expect(page.get_by_text("Kept as they are")).to_contain_text("covariance diag")
    get_select(page, "Regimes").select_option("3")
    get_button(page, "Save and refit").click()

    expect(page.locator(".notice", has_text="New settings are pending").locator("li")).to_have_text(
        ["Regimes: 3, in place of 2"]
    )
    expect(page.get_by_text("Version 2 is pending approval")).to_be_visible()
    assert get_model_state(site, "edited")["pending"] == before | {"states": 3}
    confirm_action(page, "Discard")
    expect(get_region(page, "Versions")).to_contain_text("Discarded")
    expect(page.get_by_text("New settings are pending")).to_have_count(0)
    assert [get_model_state(site, "edited")[key] for key in ("spec", "pending", "held")] == [before, None, None]

    intercepted = []
    page.route("**/v1/admin/models/edited", lambda route: intercepted.append(route))
    confirm_action(page, "Remove")
    expect(get_button(page, "Cancel")).to_be_disabled()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_contain_text("Waiting for the server")
    intercepted[0].continue_()
    expect(get_link(page, "sample")).to_be_visible()
    assert site.admin.get("/v1/models/edited/regime").status_code == 404
    ignore_not_found_errors(page, errors)


@pytest.mark.parametrize(("outcome", "verdict", "grace"), [("rejected", "split", 0), ("stored", "missing", "P10D")])
@pytest.mark.long
def test_anomalous_price_is_resolved_from_the_page(page, site, outcome, verdict, grace):
    prices, name = make_recent_prices().copy(), f"doubt-{outcome}"
    add_model(site, name, prices[:-1], grace=grace, auto_retrain=False, kind="gaussian_mixture")
    prices.iloc[-1] = prices.iloc[-2] * 1.003 / 4
    if outcome == "rejected":
        assert site.admin.post(f"/v1/admin/datasets/{name}/rows", json=frame_to_rows(prices[-1:])).status_code == 422
    else:
        assert_success(site.admin.put(f"/v1/admin/datasets/{name}", content=prices.to_csv()))
    open_as_admin(page, site, f"models/{name}")
    expect(page.locator(".notice.alarm")).to_contain_text("may be a split")
    get_button(page, "Resolve it").click()
    expect(page.get_by_role("dialog")).to_contain_text(format_date(prices.index[-1]))
    get_select(page, "What is it?").select_option(verdict)
    if verdict == "split":
        page.get_by_label("New shares for each old one").fill("4")
    get_button(page, "Resolve").click()
    expect(page.locator(".heading .badge").first).to_have_text("Current")
    closes = assert_success(site.admin.get(f"/v1/models/{name}/timeline"))["close"]
    assert closes[0] == pytest.approx(prices["close"].iloc[0] / (4 if verdict == "split" else 1))
    assert len(closes) == len(prices) - (verdict == "missing")


def test_split_in_new_historical_rows_is_resolved_and_a_bad_tick_is_marked(page, site, errors):
    prices = PRICES.copy()
    prices.iloc[100] *= 10
    add_model(site, "halved", prices[:-3], kind="gaussian_mixture")
    open_as_admin(page, site, "models/halved/data")
    preview_rows(page, prices[-3:] / 4)
    page.get_by_label("New shares for each old one").fill("4")
    get_button(page, "It is a split").click()
    store_changes(page)
    get_link(page, "See halved").click()
    expect(page.locator(".readout")).to_contain_text(format_date(prices.index[-1]))
    assert read_line_values(get_price_chart(page)) == pytest.approx(prices["close"].to_numpy() / 4, rel=1e-3)

    x, y = get_line_points(get_price_chart(page))[100]
    expect(get_price_chart(page).locator(".dots")).to_have_attribute("d", f"M{1e4 * x:.0f} {1e4 * (1 - y):.0f}h0")
    page.get_by_label("Go to a day").fill(f"{prices.index[100]:%F}")
    expect(page.locator(".readout")).to_contain_text("an anomaly")
    remove_expected_http_errors(errors, 422)


def test_file_changed_since_its_preview_is_reported(page, site, tmp_path):
    path = tmp_path / "changing.csv"
    PRICES.to_csv(path)
    open_as_admin(page, site, "new")
    page.locator("input[type=file]:enabled").set_input_files(path)
    expect(get_region(page, "How the file was read")).to_be_visible()
    PRICES[:-1].to_csv(path)
    get_button(page, "Make the model").click()
    expect(page.get_by_text("changing.csv has changed or moved since you chose it")).to_be_visible()


def test_read_key_hides_the_write_controls(page, site):
    page.goto(f"{site.url}/#/models/sample")
    expect(get_button(page, "Retrain")).to_be_visible()
    get_button(page, "Enter key").click()
    enter_key(page, assert_success(site.admin.post("/v1/admin/keys", json={"name": "reader"}))["key"])
    for control in (get_button(page, "Retrain"), get_button(page, "Remove"), get_link(page, "Edit")):
        expect(control).to_be_hidden()
    page.goto(f"{site.url}/#/")
    expect(get_link(page, "sample")).to_be_visible()
    expect(get_link(page, "New model")).to_be_hidden()
    page.goto(f"{site.url}/#/new")
    expect(page.get_by_text("This takes an admin key")).to_be_visible()
    expect(get_button(page, "Make the model")).to_be_hidden()


@pytest.mark.long
def test_provider_failure_is_reported_and_a_hanging_fetch_can_be_cancelled(page, tmp_path):
    released = threading.Event()

    def generate_stalled_body():
        released.wait(120)
        yield b""

    with LiveService(tmp_path) as service, run_fake_providers(lambda: service.now) as fakes:
        service.set_time("2020-07-01 12:00")
        service.providers = fakes.make_fetcher(tmp_path / "providers")
        fakes.add_spx(*simulate_spx_data("2019-06-20"))
        fakes.yahoo.fail(200)
        with service.run_background_worker():
            open_as_admin(page, service, "new")
            get_button(page, "From a symbol").click()
            page.get_by_role("textbox", name="Symbol").fill("^GSPC")
            get_select(page, "Add an input").select_option("term_10y2y")
            get_select(page, "Model type").select_option("jump")
            get_select(page, "Regimes").select_option("2")
            fakes.h15.fail(200, generate_stalled_body())
            get_button(page, "Make the model").click()
            try:
                expect(page.get_by_text("Fitting the model")).to_be_visible()
                wait_until(lambda: fakes.h15.requests)
                confirm_action(page, "Stop")
                expect(page.locator(".notice.alarm")).to_contain_text("cancelled")
            finally:
                fakes.h15.recover()
                released.set()

            service.set_time("2020-07-01 13:00")
            get_button(page, "Try again").click()
            get_button(page, "Retrain").click()
            expect(page.locator(".notice.alarm")).to_contain_text("Yahoo returned no usable response")
            expect(page.locator("main")).not_to_contain_text("Error")
            fakes.yahoo.recover()
            service.set_time("2020-07-01 15:00")
            get_button(page, "Try again").click()
            get_button(page, "Retrain").click()
            expect(get_region(page, "Data")).to_contain_text("Federal Reserve Board")
            page.close()
