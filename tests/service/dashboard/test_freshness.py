"""The board and the list distinguish current answers from historical and expired ones."""

from playwright.sync_api import expect

from regime_service.jobs.refresh import refresh_datasets
from tests.fakes import run_fake_providers, simulate_spx_data
from tests.service.dashboard.browser_helpers import get_button, get_region
from tests.service.harness import assert_success, make_price_frame
from tests.service.live_service import LiveService

SPEC = {"kind": "gaussian_mixture", "states": 2, "auto_retrain": False}


def test_provider_fed_model_goes_late_and_recovers_beside_a_historical_one(page, tmp_path):
    with LiveService(tmp_path) as service, run_fake_providers(lambda: service.now) as fakes:
        service.set_time("2020-06-24 12:00")
        service.providers = fakes.make_fetcher(tmp_path / "providers")
        fakes.add_spx(*simulate_spx_data("2019-06-14"))
        service.declare_model("live", prices="yahoo:^GSPC", **SPEC)
        service.add_model("study", make_price_frame("2017-12-20", "2018-12-31"), **SPEC)
        page.clock.install()
        # The server's `Date` header has the real time, whereas its answers follow `service.now`.
        page.add_init_script("""const getHeader = Headers.prototype.get;
            Headers.prototype.get = function (name) { return name === "Date" ? null : getHeader.call(this, name); };""")
        page.clock.set_system_time(service.now)

        def advance_clocks(instant):
            service.set_time(instant)
            refresh_datasets(service.database, service.providers)
            service.model_cache.sync()
            page.clock.set_system_time(service.now)

        page.goto(f"{service.url}/#/board")
        page.get_by_label("Universe").select_option("study")
        expect(page.locator(".notice.past")).to_contain_text("It ends by 31 Dec 2018")
        expect(page.locator(".names .is-historical")).to_have_text("study")
        page.get_by_label("Universe").select_option("-")
        tiles = get_region(page, "Signals now")
        expect(page.locator(".notice.past")).to_have_count(0)

        tiles.get_by_role("link", name="1 of 1 model").click()
        expect(page.locator(".models tbody a")).to_have_text(["live"])
        page.go_back()
        tiles.get_by_role("link", name="List them").click()
        expect(page.locator(".models tbody a")).to_have_text(["study"])
        signal = assert_success(service.reader.get("/v1/models/study/regime"))["signal"]
        expect(get_button(page, f"{signal.title()} signal 1 (0 current)")).to_be_visible()
        page.go_back()
        expect(tiles).to_be_visible()

        # While the board's request hangs, the page is still connected, and must expire the counts itself.
        fakes.yahoo.withhold_rows("^GSPC", "2020-06-23")
        pending_routes = []
        page.route("**/v1/universes/-?*", lambda route: pending_routes.append(route))
        advance_clocks("2020-06-26 12:00")
        expect(page.get_by_text("Stale: these are not the current signals")).to_be_visible()
        page.unroute("**/v1/universes/-?*")
        page.clock.run_for(10_000)
        expect(page.get_by_text("No model here has a current signal")).to_be_visible()

        page.goto(f"{service.url}/#/models/live")
        expect(page.locator(".notice.alarm")).to_contain_text("The prices end on 23 Jun 2020")
        fakes.yahoo.recover()
        advance_clocks("2020-06-26 18:00")
        expect(page.locator(".heading .badge").first).to_have_text("Current")
        expect(get_region(page, "Answer")).to_contain_text("25 Jun 2020")
        page.close()
