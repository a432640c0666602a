import gzip
import itertools
import logging
import threading
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from regime_service.sources.providers import fred, h15
from regime_service.sources.providers.download import DownloadLimits, download_url
from regime_service.sources.providers.fetcher import ProviderFetcher
from regime_service.sources.providers.reconciliation import reconcile_tables
from regime_service.sources.providers.references import FRED_NOTICE, ProviderError
from tests.errors import raises_error
from tests.fakes import (
    FRED_KEY,
    SDMX_NAMES,
    load_spx_data,
    make_h15_archive,
    make_h15_observations,
    make_h15_series,
    make_zip_archive,
    run_fake_providers,
    serve_http,
    simulate_spx_data,
)

NOW = datetime(2020, 4, 15, 21, tzinfo=UTC)
SPREADS = ("h15:ted", "h15:term_10y2y", "h15:term_10y3m")
TEN_YEAR = SDMX_NAMES["DGS10"]


@pytest.fixture(scope="module")
def rates():
    return simulate_spx_data()[2]


@pytest.fixture
def fakes(rates):
    with run_fake_providers(lambda: NOW) as fakes:
        for name, values in rates.items():
            fakes.h15.add(name, values["2020":])
        fakes.fred.add("DGS10", rates["DGS10"])
        yield fakes


@pytest.fixture
def providers(fakes, tmp_path):
    return fakes.make_fetcher(tmp_path)


def test_spread_is_a_difference_and_is_missing_where_a_rate_is(providers, rates):
    ted = providers.fetch("h15:ted", NOW).frame["value"]
    np.testing.assert_allclose(ted, (rates["DCPF3M"] - rates["DTB3"])["2020":"2020-04-14"], atol=1e-9)
    assert (ted.last_valid_index(), ted.index[-1]) == (pd.Timestamp("2020-03-26"), pd.Timestamp("2020-04-14"))


def test_spread_ends_at_the_last_date_of_both_rates(fakes, providers):
    fakes.h15.withhold_rows("DGS2", "2020-04-03")
    assert [providers.fetch(name, NOW).frame.index[-1].day for name in SPREADS] == [14, 3, 14]


def test_one_download_is_shared_by_a_refresh(fakes, providers):
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda name: providers.fetch(name, NOW), SPREADS))
    assert len(fakes.h15.requests) == 1
    providers.fetch("h15:ted", NOW)
    assert len(fakes.h15.requests) == 2
    providers.fetch("h15:DGS2", NOW + timedelta(hours=1))
    assert len(fakes.h15.requests) == 3


def test_one_failure_is_shared_by_one_refresh_only(fakes, providers):
    fakes.h15.fail(503, headers={"Retry-After": "120"})
    for name in SPREADS:
        with raises_error("provider_http_error", status=503) as raised:
            providers.fetch(name, NOW)
        assert (raised.value.retryable, raised.value.retry_after) == (True, 120)
    assert len(fakes.h15.requests) == 1
    fakes.h15.recover()
    assert not providers.fetch("h15:ted", NOW).frame.empty


def test_missing_series_does_not_affect_others(fakes, providers):
    del fakes.h15.series["DCPF3M"]
    with raises_error("h15_series_missing", series=SDMX_NAMES["DCPF3M"]):
        providers.fetch("h15:ted", NOW)
    assert not providers.fetch("h15:term_10y2y", NOW).frame.empty


def make_observations(*values):
    return make_h15_observations(pd.Series(values, pd.bdate_range("2020-01-06", periods=len(values))))


def test_duplicate_series_and_non_percent_units_are_ignored():
    archive = make_h15_archive(
        make_h15_series(TEN_YEAR, make_observations(0, np.nan, -0.5))
        + make_h15_series(TEN_YEAR, make_observations(9))
        + make_h15_series(SDMX_NAMES["DGS2"], make_observations(9), multiplier=1000)
    )
    (values,) = h15.read_archive(archive).values()
    np.testing.assert_array_equal(values, [0, np.nan, -0.5])


@pytest.mark.parametrize(
    ("content", "detail"),
    [
        (b"<html>Maintenance</html>", "not a zip"),
        (make_h15_archive("")[:-30], "not a zip"),
        (make_zip_archive("<a/>", member="other.xml"), "H15_data.xml"),
        (make_zip_archive("<a><b/>"), "no element found"),
        (make_zip_archive('<!DOCTYPE a [<!ENTITY b "c">]><a/>'), "document type"),
        (make_zip_archive("<a>" * 100), "nests"),
        (make_zip_archive(f'<a b="{"c" * 3_000_000}"/>'), "megabytes long"),
        (make_h15_archive(make_h15_series(TEN_YEAR, make_observations(np.inf))), "infinite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_archive_is_rejected(content, detail):
    with raises_error("provider_malformed") as raised:
        h15.read_archive(content)
    assert detail in raised.value.fields["detail"]


def test_decompressed_size_is_limited(monkeypatch):
    monkeypatch.setattr(h15, "MAX_UNPACKED_BYTES", 1000)
    with raises_error("provider_malformed", detail="it unpacks to more than the limit of 1,000 bytes"):
        h15.read_archive(make_h15_archive(" " * 1000))


def test_memory_does_not_grow_with_the_archive():
    archive = make_h15_archive(
        make_h15_series("OTHER", make_observations(1.5) * 100_000) + make_h15_series(TEN_YEAR, make_observations(2))
    )
    tracemalloc.start()
    rates = h15.read_archive(archive)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rates[TEN_YEAR].tolist() == [2]
    assert peak < 3 << 20


@pytest.mark.parametrize(
    ("body", "headers"),
    [(itertools.repeat(b"x" * 4096), {}), (gzip.compress(bytes(1 << 20)), {"Content-Encoding": "gzip"})],
    ids=["endless", "compressed"],
)
def test_download_stops_at_the_size_limit(body, headers):
    with serve_http(lambda *_: (200, body, headers)) as url, raises_error("response_too_large"):
        download_url("Provider", url, DownloadLimits(timeout_seconds=60, max_bytes=100_000))


def test_slow_download_stops_at_the_timeout():
    done = threading.Event()
    slow_body = iter(lambda: b"" if done.wait(0.01) else b"x", b"")
    with serve_http(lambda *_: (200, slow_body, {})) as url, raises_error("download_timeout"):
        download_url("Provider", url, DownloadLimits(timeout_seconds=0.2, max_bytes=1 << 30))
    done.set()


def test_redirects_are_followed_up_to_a_limit():
    def handle_request(path, query):
        return (200, b"ok", {}) if path == "/0" else (302, b"", {"Location": f"/{int(path[1:]) - 1}"})

    with serve_http(handle_request) as url:
        assert download_url("Provider", f"{url}/2", h15.DOWNLOAD_LIMITS).body == b"ok"
        with raises_error("too_many_redirects"):
            download_url("Provider", f"{url}/9", h15.DOWNLOAD_LIMITS)


def test_fred_pages_are_concatenated(fakes, providers, rates):
    fakes.fred.page_size = 500
    table = providers.fetch("fred:DGS10", NOW)
    np.testing.assert_array_equal(table.frame["value"], rates["DGS10"][:"2020-04-15"])
    assert len(fakes.fred.requests) == 3
    assert table.notes == (FRED_NOTICE,)


def test_fred_three_year_window_keeps_older_stored_rows(fakes, providers, rates):
    stored = rates["DGS10"][:"2020-03-31"].to_frame("value")
    fakes.fred.add("BAMLX", rates["DGS10"], years=3)
    fetched = providers.fetch("fred:BAMLX", NOW).frame
    assert fetched.index[0].year == 2017
    np.testing.assert_array_equal(reconcile_tables(stored, fetched)["value"], rates["DGS10"][:"2020-04-15"])


def test_fred_is_not_called_without_a_key(fakes, tmp_path):
    with raises_error("fred_key_missing") as raised:
        fakes.make_fetcher(tmp_path, fred_key=None).fetch("fred:DGS10", NOW)
    assert not raised.value.retryable and "REGIMES_FRED_KEY" in raised.value.cause
    assert fakes.fred.requests == []


ECHOED_KEY = f"api_key={FRED_KEY}"
ONE_ROW = '{"count": %d, "observations": [{"date": "2020-01-02", "value": "%s"}]}'


@pytest.mark.parametrize(
    ("response", "code", "retryable"),
    [
        ((400, f'{{"error_message": "{ECHOED_KEY} is not registered"}}'), "fred_key_refused", False),
        ((400, '{"error_message": "The series does not exist."}'), "unknown_symbol", False),
        ((429, ECHOED_KEY), "provider_rate_limited", True),
        ((423, ECHOED_KEY), "provider_failed", True),
        ((302, "", {"Location": f"/moved?{ECHOED_KEY}"}), "provider_failed", True),
        ((200, ECHOED_KEY, {"Content-Encoding": "gzip"}), "provider_failed", True),
        ((200, f"<html>{ECHOED_KEY}</html>"), "provider_malformed", True),
        ((200, ONE_ROW % (1, "many")), "provider_malformed", True),
        ((200, ONE_ROW % (1, ".")), "provider_empty", True),
        ((200, ONE_ROW % (5000, "1")), "provider_shrunken", True),
        ((200, '{"count": 0, "observations": []}'), "provider_empty", True),
    ],
)
def test_fred_key_is_in_no_log_error_or_traceback(fakes, providers, caplog, response, code, retryable):
    caplog.set_level(logging.DEBUG)
    fakes.fred.fail(response[0], response[1].encode(), *response[2:])
    with pytest.raises(ProviderError) as raised:
        providers.fetch("fred:DGS10", NOW)
    error = raised.value
    assert (error.code, error.retryable) == (code, retryable)
    assert error.__context__ is None
    formatted_traceback = traceback.TracebackException(type(error), error, raised.tb.tb_next, capture_locals=True)
    assert FRED_KEY not in "".join(formatted_traceback.format()) + caplog.text + repr(vars(providers))
    assert "series_id=DGS10" in caplog.text


def test_fred_timeout_does_not_leak_the_key(tmp_path, monkeypatch):
    monkeypatch.setattr(fred, "DOWNLOAD_LIMITS", DownloadLimits(timeout_seconds=0.1, max_bytes=1000))
    done = threading.Event()
    with serve_http(lambda *_: (200, iter(done.wait, True), {})) as url, pytest.raises(ProviderError) as raised:
        ProviderFetcher(tmp_path, FRED_KEY, fred_url=url).fetch("fred:DGS10", NOW)
    done.set()
    assert (str(raised.value), raised.value.__context__) == ("FRED did not finish responding within 0.1 seconds.", None)


def test_recorded_fred_response_is_parsed(fakes, providers, data_directory):
    fakes.fred.fail(200, (data_directory / "provider_replies/fred_observations_GDP.json").read_bytes())
    values = providers.fetch("fred:GDP", datetime(2025, 1, 1, tzinfo=UTC)).frame["value"]
    assert (len(values), values.first_valid_index()) == (315, pd.Timestamp("1947-01-01"))


def test_h15_term_spread_equals_fred_series(fakes, providers, data_directory):
    fakes.add_spx(*load_spx_data(data_directory))
    h15_spread = providers.fetch("h15:term_10y2y", NOW).frame["value"]
    fred_spread = pd.read_csv(data_directory / "macro/T10Y2Y.csv", index_col=0, parse_dates=True)["T10Y2Y"]
    np.testing.assert_array_equal(h15_spread, fred_spread[h15_spread.index])
