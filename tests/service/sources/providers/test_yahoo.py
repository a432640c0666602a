import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from curl_cffi.requests.exceptions import RequestException
from yfinance._http import new_session
from yfinance.data import YfData

from regime_service.calendars import validate_calendar
from regime_service.sources.providers import yahoo
from regime_service.sources.providers.reconciliation import reconcile_tables
from regime_service.sources.providers.references import ProviderError
from regimes import Market
from tests.errors import raises_error
from tests.fakes import NEW_YORK, run_fake_providers, serve_http, simulate_bars
from tests.regimes.bars import make_ohlc_bars, replace_close_with_open
from tests.service.sources.files.helpers import read_content

BARS = simulate_bars(pd.bdate_range("2019-06-03", "2020-12-31"))
EVERY_DAY = simulate_bars(pd.date_range("2019-06-03", "2020-12-31"))
SYDNEY = {"exchange": "ASX", "zone": "Australia/Sydney", "opens": "10:00", "closes": "16:12"}
ALL_DAY = {"opens": "00:00", "closes": "23:59"}
CRYPTO = {"exchange": "CCC", "zone": "UTC", "instrument": "CRYPTOCURRENCY", **ALL_DAY}
CURRENCY = {"exchange": "CCY", "zone": "Europe/London", "instrument": "CURRENCY", **ALL_DAY}
FUTURE = {"exchange": "NYM", "instrument": "FUTURE", **ALL_DAY}


@pytest.fixture
def market(tmp_path):
    def fetch(symbol="X", at="2020-03-10 18:00", zone=NEW_YORK):
        market.now = pd.Timestamp(at, tz=zone).tz_convert("UTC").to_pydatetime()
        return providers.fetch(f"yahoo:{symbol}", market.now)

    with run_fake_providers(lambda: market.now) as fakes:
        providers = fakes.make_fetcher(tmp_path)
        market = SimpleNamespace(fake=fakes.yahoo, fetch=fetch)
        market.fake.add("X", BARS)
        yield market


def test_close_high_and_low_are_adjusted(market):
    market.fake.restate("X", 0.5)
    table = market.fetch("x")
    pd.testing.assert_frame_equal(table.frame, BARS[:"2020-03-10"] / 2, check_freq=False, check_index_type=False)
    assert table.calendar == "XNYS"
    assert market.fake.requests == ["X"]


@pytest.mark.parametrize(
    ("listing", "too_early", "late_enough", "day"),
    [
        ({}, "2020-03-10 12:00", "2020-03-10 16:30", "2020-03-10"),
        ({}, "2020-03-10 16:29", "2020-03-11 09:45", "2020-03-10"),
        ({"early_closes": {"2020-11-27": "13:00"}}, "2020-11-27 13:29", "2020-11-27 13:30", "2020-11-27"),
        ({"instrument": "MUTUALFUND"}, "2020-03-10 17:00", "2020-03-11 00:30", "2020-03-10"),
        (SYDNEY, "2020-03-10 16:41", "2020-03-10 16:42", "2020-03-10"),
        (CRYPTO, "2020-03-09 00:29", "2020-03-09 00:30", "2020-03-08"),
        (CURRENCY, "2020-07-07 23:00", "2020-07-08 00:30", "2020-07-07"),
        (FUTURE, "2020-03-10 19:00", "2020-03-11 00:30", "2020-03-10"),
        ({"exchange": "DOH", "zone": "Asia/Qatar"}, "2020-03-10 12:00", "2020-03-11 00:30", "2020-03-10"),
    ],
)
def test_incomplete_bar_is_never_returned(market, listing, too_early, late_enough, day):
    bars = EVERY_DAY if listing is CRYPTO else BARS
    market.fake.add("X", bars, **listing)
    zone = listing.get("zone", NEW_YORK)
    assert market.fetch(at=too_early, zone=zone).frame.index[-1] == bars[:day].index[-2]
    last = market.fetch(at=late_enough, zone=zone).frame.iloc[-1]
    assert (last.name, last["close"]) == (pd.Timestamp(day), bars["close"][day])


@pytest.mark.parametrize("listing", [{}, SYDNEY])
@pytest.mark.parametrize("at", ["2020-03-10 18:00", "2020-03-11 08:00"])
def test_null_latest_bar_is_filled_from_the_quote(market, listing, at):
    market.fake.add("X", BARS, **listing)
    complete = market.fetch(at=at, zone=listing.get("zone", NEW_YORK)).frame
    market.fake.null_overnight = True
    filled = market.fetch(at=at, zone=listing.get("zone", NEW_YORK)).frame
    pd.testing.assert_frame_equal(filled, complete, check_index_type=False)
    assert filled.index[-1] == pd.Timestamp("2020-03-10")


@pytest.mark.parametrize(
    ("listing", "at"),
    [
        ({}, "2020-03-10 16:10"),
        ({"closes": "11:00"}, "2020-03-10 18:00"),  # the feed stopped
        ({"instrument": "MUTUALFUND"}, "2020-03-11 08:00"),
        ({**FUTURE, "opens": "09:00"}, "2020-03-11 08:00"),
    ],
)
def test_quote_that_may_not_be_the_close_adds_no_bar(market, listing, at):
    market.fake.add("X", BARS, **listing)
    market.fake.null_overnight = True
    assert market.fetch(at=at).frame.index[-1] == pd.Timestamp("2020-03-09")


def test_futures_sunday_evening_bar_is_dropped(market):
    market.fake.add("X", EVERY_DAY, **FUTURE)
    assert market.fetch(at="2020-03-09 08:00").frame.index[-1] == pd.Timestamp("2020-03-06")


@pytest.mark.parametrize(
    ("listing", "calendar"),
    [
        ({"exchange": "LSE", "zone": "Europe/London"}, "XLON"),
        ({"exchange": "OSA", "zone": "Asia/Tokyo"}, "XTKS"),
        ({"exchange": "NSI", "zone": "Asia/Kolkata"}, "XBOM"),
        ({"exchange": "SAU", "zone": "Asia/Riyadh"}, "XSAU"),
        ({"exchange": "CXI", "zone": "America/Chicago"}, "XNYS"),
        ({"exchange": "NEW"}, "XNYS"),
        ({"exchange": "NEW", "zone": "Africa/Nairobi"}, "24/5"),  # from the dates, which skip no weekday
        (CURRENCY, "24/5"),
        (FUTURE, "us_end_of_day"),
    ],
)
def test_symbol_gets_the_calendar_of_its_market(market, listing, calendar):
    market.fake.add("X", BARS, **listing)
    assert market.fetch().calendar == calendar


def test_currency_bars_match_a_file_of_the_same_bars(market):
    bars = replace_close_with_open(make_ohlc_bars(pd.bdate_range("2019-06-03", "2020-03-09")))
    market.fake.add("X", bars, **CURRENCY)
    table = market.fetch()
    pd.testing.assert_frame_equal(
        table.frame, read_content(bars.to_csv())[0].frame, check_freq=False, check_index_type=False
    )
    assert Market(table.frame).notes[-1].code == "early_closes"


def test_every_mapped_calendar_exists():
    assert [validate_calendar(name) for name in yahoo._EXCHANGES] == [None] * len(yahoo._EXCHANGES)


def test_bar_without_a_close_is_dropped_and_a_negative_price_is_kept(market):
    bars = BARS.copy()
    bars.loc[["2020-03-10", "2020-03-05", "2020-03-04"], "close"] = [np.nan, 0, -37.63]
    market.fake.add("X", bars)
    closes = market.fetch().frame["close"]["2020-03-04":]
    assert list(closes.index.day) == [4, 6, 9]
    assert closes.iloc[0] == -37.63


@pytest.mark.parametrize("zone_known", [False, True])
@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (429, b"Too Many Requests", "provider_rate_limited"),
        (503, b"<html>Service Unavailable</html>", "provider_failed"),
        (200, b"<html>Will be right back</html>", "provider_failed"),
        (500, b'{"chart":{"result":null,"error":{"code":"Internal","description":"Timed out"}}}', "provider_failed"),
    ],
)
def test_failure_is_retryable_and_not_cached(market, zone_known, status, body, code):
    if zone_known:
        market.fetch()
    market.fake.fail(status, body)
    with pytest.raises(ProviderError) as raised:
        market.fetch()
    assert (raised.value.code, raised.value.retryable) == (code, True)
    market.fake.recover()
    assert len(market.fetch().frame) == len(BARS[:"2020-03-10"])


def test_unknown_symbol_error_does_not_depend_on_call_order(market):
    market.fetch()
    del market.fake.series["X"]
    for symbol in ("X", "NOPE", "NOPE", "NOPE", "OTHER"):
        with raises_error("unknown_symbol", symbol=symbol) as raised:
            market.fetch(symbol)
        assert (raised.value.code, raised.value.retryable) == ("unknown_symbol", False)


def test_all_null_response_is_an_error(market):
    market.fake.add("X", BARS * np.nan)
    with raises_error("provider_empty"):
        market.fetch()


def test_concurrent_fetches_return_their_own_symbols(market):
    for number in range(1, 7):
        market.fake.add(f"S{number}", BARS * number)
    with ThreadPoolExecutor(6) as threads:
        first_closes = list(threads.map(lambda number: market.fetch(f"S{number}").frame.iloc[0, 0], range(1, 7)))
    assert first_closes == pytest.approx(BARS.iloc[0, 0] * np.arange(1, 7))


def test_dividends_and_noise_cause_no_revision_or_false_return(market):
    market.fake.noise = 1e-5
    stored = market.fetch(at="2020-03-02 18:00").frame
    for day in range(3, 14):
        market.fake.restate("X", 0.25 if day == 9 else 0.995)
        before, stored = stored, reconcile_tables(stored, market.fetch(at=f"2020-03-{day} 18:00").frame)
        assert stored.iloc[: len(before)].equals(before)
    np.testing.assert_allclose(stored, BARS[:"2020-03-13"], rtol=5e-5)


def test_yfinance_session_has_a_size_limit(market, monkeypatch):
    session = new_session()
    real_request = session.request
    monkeypatch.setattr(session, "request", market.fake.request)
    monkeypatch.setattr(yahoo, "MAX_RESPONSE_BYTES", 1000)
    YfData(session=session)
    market.fetch()
    with serve_http(lambda path, query: (200, b"x" * int(path[1:]), {})) as url:
        assert len(real_request("GET", f"{url}/900").content) == 900
        with pytest.raises(RequestException, match="size"):
            real_request("GET", f"{url}/100000")


@pytest.mark.parametrize(
    ("name", "calendar", "first"),
    [
        ("AAPL_2020", "XNYS", None),
        ("BTC-USD", "24/7", "2020-01-01"),
        ("NVDA_split", "XNYS", None),
        ("TSLA_long", "XNYS", "2010-06-29"),
        ("WSU.DE", "XETR", "2023-08-04"),
        ("australia_raw", "XASX", "2021-10-13"),
    ],
)
def test_recorded_responses_are_parsed(market, data_directory, name, calendar, first):
    body = (data_directory / "provider_replies" / f"yahoo_chart_{name}.json").read_bytes()
    market.fake.add("X", body)
    table = market.fetch(at="2026-12-01")
    recorded = json.loads(body)["chart"]["result"][0]["indicators"]["adjclose"][0]["adjclose"]
    np.testing.assert_allclose(table.frame["close"], recorded)
    assert table.calendar == calendar
    assert first in (None, str(table.frame.index[0].date()))
