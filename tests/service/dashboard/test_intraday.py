"""An intraday model, in a real browser whose zone is neither UTC nor the market's."""

import pandas as pd
from playwright.sync_api import expect

from tests.service.dashboard.browser_helpers import (
    choose_file,
    get_button,
    get_region,
    open_as_admin,
    remove_expected_http_errors,
)
from tests.service.harness import assert_success, make_price_frame


def make_hourly_prices():
    """Simulate six bars a day, stamped at their start in New York, across the clock change of 1 November 2020."""
    days = make_price_frame("2020-08-03", "2020-11-06").index
    ends = pd.DatetimeIndex([day + pd.Timedelta(hours=hour) for day in days for hour in range(11, 17)], name="time")
    return make_price_frame(volatilities=(0.002, 0.006))[["close"]][: len(ends)].set_axis(
        (ends - pd.Timedelta(hours=1)).tz_localize("America/New_York")
    )


def test_intraday_model_is_created_and_shown_in_the_markets_zone(page, site, errors):
    prices = make_hourly_prices()
    open_as_admin(page, site, "new")
    choose_file(page, "hourly.csv", prices[:-3].to_csv())
    expect(page.get_by_label("Name", exact=True)).to_have_value("hourly")
    page.get_by_role("combobox", name="Bars").select_option("1h")
    page.get_by_label("Market\u2019s time zone").select_option("America/New_York")
    page.get_by_label("Model type").select_option("gaussian_hmm")
    page.get_by_label("Regimes").select_option("2")
    get_button(page, "Make the model").click()

    expect(get_region(page, "Answer")).to_contain_text("6 Nov 2020, 13:00 EST")
    assert assert_success(site.admin.get("/v1/models/hourly"))["answer"]["as_of"] == "2020-11-06T18:00:00Z"
    expect(get_region(page, "Answer")).to_contain_text("Volatility, next bar")
    expect(get_region(page, "Forecast")).to_contain_text("Bars ahead")
    readout = get_region(page, "Price and regime").get_by_role("status")
    page.get_by_label("Go to a day").fill("2020-10-30")
    expect(readout).to_contain_text(f"30 Oct 2020, 16:00 EDTClose {prices.loc['2020-10-30', 'close'].iloc[-1]:.2f}")
    page.get_by_role("application").press("ArrowLeft")
    get_button(page, "1M").click()
    expect(readout).to_contain_text("30 Oct 2020, 15:00 EDT")

    page.goto(f"{site.url}/#/models/hourly/data")
    choose_file(page, "next.csv", prices[-9:].to_csv())
    get_button(page, "Store the changes").click()
    expect(page.get_by_text("The data now ends on 6 Nov 2020, 21:00 UTC")).to_be_visible()
    remove_expected_http_errors(errors, 409)  # The dry run of a merge, after which the rows are appended.
    page.goto(f"{site.url}/#/")
    expect(page.get_by_role("row", name="hourly")).to_contain_text("6 Nov 2020, 16:00 EST")

    expected = assert_success(site.admin.get("/v1/admin/models/hourly"))["spec"] | {"tags": ["fast"]}
    page.goto(f"{site.url}/#/models/hourly/edit")
    page.get_by_label("Tags").fill("fast")
    get_button(page, "Save and refit").click()
    expect(page.get_by_text("1h bars, timed by their end in America/New_York")).to_be_visible()
    assert assert_success(site.admin.get("/v1/admin/models/hourly"))["spec"] == expected
    page.close()
    assert site.admin.delete("/v1/admin/models/hourly").is_success
