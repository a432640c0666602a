"""Yahoo, the Fed's H.15 archive and FRED, faked: each serves a test's data as published at the test's clock time.

    with run_fake_providers(lambda: now) as fakes:
        fakes.add_spx(*simulate_spx_data())         # or load_spx_data(data), fakes.yahoo.add(), fakes.h15.add()
        fakes.yahoo.fail(429)                       # every request, until recover()
        fakes.h15.withhold_rows("DGS2", "2020-03-06")  # publishes nothing later, until recover()
        fakes.yahoo.restate("HYG", 0.99)            # as after a dividend
        fakes.make_fetcher(tmp_path).fetch("yahoo:^GSPC", now)

The Yahoo fake replaces yfinance's HTTP session, in this process only. The other two are HTTP servers on loopback.
"""

import io
import json
import threading
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pandas as pd
import pytest
import requests
from pandas.tseries.holiday import USFederalHolidayCalendar

from regime_service.sources.providers.fetcher import ProviderFetcher

FRED_KEY = "0123456789abcdef0123456789abcdef"
NEW_YORK = "America/New_York"
SDMX_NAMES = {
    "DGS10": "RIFLGFCY10_N.B",
    "DGS2": "RIFLGFCY02_N.B",
    "DGS3MO": "RIFLGFCM03_N.B",
    "DTB3": "RIFSGFSM03_N.B",
    "DCPF3M": "RIFSPPFAAD90_N.B",
}
FEDERAL_HOLIDAYS = USFederalHolidayCalendar().holidays("1970", "2040").to_numpy().astype("datetime64[D]")


@contextmanager
def serve_http(handle_request):
    """Run a loopback server and yield its URL.

    `handle_request(path, query)` returns the status, the body (bytes, or an iterable of bytes) and the headers.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            status, body, headers = handle_request(url.path, dict(parse_qsl(url.query)))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            try:
                self.wfile.writelines([body] if isinstance(body, bytes) else body)
            except OSError:
                return

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class FakeProvider:
    """Base of the fakes. `requests` lists each data request in order: its symbol, or "archive" for H.15."""

    def __init__(self, clock):
        super().__init__()
        self.clock, self.series, self.requests = clock, {}, []
        self.recover()

    def fail(self, status, body=b"<html>Try again later</html>", headers=None, only=None):
        """Return this response to every request, or to those for the symbol `only`, until `recover`."""
        self.failures[only] = (status, body, headers or {})

    def withhold_rows(self, name, through):
        """Withhold the rows of series `name` after the date `through`, until `recover`."""
        self.withheld_after[name] = pd.Timestamp(through)

    def recover(self):
        self.failures, self.withheld_after = {}, {}

    def get_failure(self, name):
        return self.failures.get(name) or self.failures.get(None)

    def get_local_time(self, zone=NEW_YORK):
        return pd.Timestamp(self.clock()).tz_convert(zone).tz_localize(None)

    def count_published_rows(self, name, days, times):
        """Return how many rows are published, given their publication `times` in New York."""
        is_published = times <= self.get_local_time()
        return int(
            (is_published & (days <= self.withheld_after[name]) if name in self.withheld_after else is_published).sum()
        )


def compute_publication_times(days, business_days_later, time):
    roll = "backward" if business_days_later else "forward"
    days = np.busday_offset(
        days.to_numpy().astype("datetime64[D]"), business_days_later, roll, holidays=FEDERAL_HOLIDAYS
    )
    return pd.DatetimeIndex(days) + pd.Timedelta(f"{time}:00")


@dataclass
class FakeListing:
    bars: pd.DataFrame
    exchange: str = "SNP"
    zone: str = NEW_YORK
    instrument: str = "INDEX"
    opens: str = "09:30"
    closes: str = "16:00"
    early_closes: dict = field(default_factory=dict)
    adjustment: float = 1.0


class FakeYahoo(FakeProvider, requests.Session):
    """Between the open and the close, today's bar is incomplete: 3% above its final close."""

    noise = 0.0
    null_overnight = False  # the latest complete bar is null, and only the quote has its prices

    def add(self, symbol, bars, **listing):
        """`bars` has `close` and optionally `open`, `high` and `low`, or is a recorded response body to serve
        unchanged.
        """
        self.series[symbol] = bars if isinstance(bars, bytes) else FakeListing(bars, **listing)

    def restate(self, symbol, factor):
        self.series[symbol].adjustment *= factor

    def request(self, method, url, params=None, **_):
        response = requests.Response()
        response.status_code, response._content, _ = self.handle_request(unquote(urlsplit(url).path), params or {})
        response.url, response.encoding = url, "utf-8"
        return response

    def handle_request(self, path, query):
        if path.endswith("/getcrumb"):
            return 200, b"crumb", {}
        if path.endswith("/finance/quote"):
            return 200, b'{"quoteResponse": {"result": [], "error": null}}', {}
        if "/v8/finance/chart/" not in path:
            return 404, b"<html></html>", {}
        symbol, zone_only = path.rpartition("/")[2], query.get("range") == "1d"
        if not zone_only:
            self.requests.append(symbol)
        if failure := self.get_failure(symbol):
            return failure
        if symbol not in self.series:
            error = {"code": "Not Found", "description": "No data found, symbol may be delisted"}
            return 404, json.dumps({"chart": {"result": None, "error": error}}).encode(), {}
        listing = self.series[symbol]
        return 200, listing if isinstance(listing, bytes) else self.build_chart_response(symbol, listing, zone_only), {}

    def build_chart_response(self, symbol, listing, last_only):
        now = self.get_local_time(listing.zone)
        today, opens = now.normalize(), pd.Timedelta(f"{listing.opens}:00")
        end = today + pd.Timedelta(f"{listing.early_closes.get(str(today.date()), listing.closes)}:00")
        bars = listing.bars[listing.bars.index + opens <= now].loc[: self.withheld_after.get(symbol)]
        bars = bars.tail(1) if last_only else bars
        close = bars["close"].to_numpy() * np.where((bars.index == today) & (now < end), 1.03, 1)
        noise = 1 + self.noise * np.random.default_rng(len(self.requests)).uniform(-1, 1, len(bars))

        def to_json_numbers(values):
            return np.where(np.isnan(values), None, values).tolist()

        def to_unix_seconds(times):
            return pd.DatetimeIndex(times).tz_localize(listing.zone).as_unit("s").asi8.tolist()

        period = dict(
            zip(("start", "end"), to_unix_seconds([today + opens, end]), strict=True), timezone="", gmtoffset=0
        )
        meta = {
            "symbol": symbol,
            "currency": "USD",
            "exchangeName": listing.exchange,
            "instrumentType": listing.instrument,
            "exchangeTimezoneName": listing.zone,
            "currentTradingPeriod": {"regular": period},
            "validRanges": ["1d", "5d", "1mo", "max"],
        }
        quote = {name: to_json_numbers(bars[name].to_numpy() if name in bars else close) for name in ("high", "low")}
        last_close = bars["close"].shift().bfill().clip(bars.get("low", close), bars.get("high", close))
        quote |= {
            "open": to_json_numbers(bars.get("open", last_close).to_numpy()),
            "close": to_json_numbers(close),
            "volume": [1000] * len(bars),
        }
        indicators = {"quote": [quote], "adjclose": [{"adjclose": to_json_numbers(close * listing.adjustment * noise)}]}
        if len(bars):
            last = bars.index[-1]
            closed = end if last == today else last + pd.Timedelta(f"{listing.closes}:00")
            fields = {"Price": "close", "DayHigh": "high", "DayLow": "low"}
            meta |= {f"regularMarket{field}": quote[name][-1] for field, name in fields.items()}
            meta["regularMarketTime"] = to_unix_seconds([min(now, closed)])[0]
            if self.null_overnight and closed <= now:
                for name, column in (quote | indicators["adjclose"][0]).items():
                    column[-1] = column[-1] if name == "volume" else None
        result = {"meta": meta, "timestamp": to_unix_seconds(bars.index + opens), "indicators": indicators}
        return json.dumps({"chart": {"result": [result], "error": None}}).encode()


def make_h15_archive(series):
    """Return the zipped release that contains these `Series` XML elements."""
    xml = (
        '<?xml version="1.0" encoding="UTF-8"?><message:MessageGroup xmlns:message="urn:message" xmlns:frb="urn:frb" '
        f'xmlns:kf="urn:kf"><message:Header/><frb:DataSet id="H15">{series}</frb:DataSet></message:MessageGroup>'
    )
    return make_zip_archive(xml)


def make_zip_archive(xml, member="H15_data.xml"):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(member, xml)
    return content.getvalue()


def make_h15_observations(values):
    attributes = ['"ND" OBS_VALUE="-9999"' if np.isnan(value) else f'"A" OBS_VALUE="{value}"' for value in values]
    days = values.index.strftime("%Y-%m-%d")
    return [
        f'<frb:Obs OBS_STATUS={attribute} TIME_PERIOD="{day}"/>'
        for day, attribute in zip(days, attributes, strict=True)
    ]


def make_h15_series(name, observations, multiplier=1):
    return (
        f'<kf:Series SERIES_NAME="{name}" UNIT="Percent:_Per_Year" UNIT_MULT="{multiplier}">'
        f"<frb:Annotations><frb:Text>A rate</frb:Text></frb:Annotations>{''.join(observations)}</kf:Series>"
    )


class FakeH15(FakeProvider):
    """A day's rates are posted at 16:15 in New York on the next business day."""

    def add(self, name, values):
        """`name` is a key of SDMX_NAMES; NaN is a day marked as having no value. Adding again restates."""
        self.series[name] = (
            values.index,
            compute_publication_times(values.index, 1, "16:15"),
            make_h15_observations(values),
        )

    def handle_request(self, path, query):
        self.requests.append("archive")
        parts = (
            make_h15_series(SDMX_NAMES[name], rows[: self.count_published_rows(name, days, times)])
            for name, (days, times, rows) in self.series.items()
        )
        return self.get_failure(None) or (200, make_h15_archive("".join(parts)), {})


class FakeFred(FakeProvider):
    page_size = 100_000

    def add(self, name, values, lag=1, years=None, first=None):
        """Publish each row before the close `lag` trading days later, and serve only the last `years`.

        `first` is the archive of first releases: a `value` and its `released` day by date, and optionally the
        `previous` row's value in that vintage. `values` is then the latest vintage.
        """
        times = compute_publication_times(values.index, lag - 1, "17:00")
        if first is not None:
            released = (first["released"] + pd.Timedelta("08:30:00")).reindex(values.index)
            times = pd.DatetimeIndex(released.fillna(times.to_series(values.index)))
        self.series[name] = (values, times, years, first)

    def handle_request(self, path, query):
        name = query.get("series_id")
        self.requests.append(name)
        if failure := self.get_failure(name):
            return failure
        if query.get("api_key") != FRED_KEY:
            return self.make_error_response(f"The value for variable api_key is not registered: {query.get('api_key')}")
        if name not in self.series:
            return self.make_error_response("The series does not exist.")
        if query.get("file_type") != "json":
            return 200, b"<observations/>", {}
        values, times, years, first = self.series[name]
        values = values.iloc[: self.count_published_rows(name, values.index, times)]
        values = values[self.get_local_time() - pd.DateOffset(years=years) :] if years else values
        rows = values.to_frame("value").assign(released=self.get_local_time())
        if query.get("output_type") == "4":
            if first is None:
                return self.make_error_response("The series does not exist in ALFRED but may exist in FRED.")
            rows = first[first.index.isin(values.index)]
            rows = rows[rows["released"].dt.strftime("%F").between(query["realtime_start"], query["realtime_end"])]
            if rows.empty:
                return self.make_error_response("No vintage dates exist for the specified real-time period.")
            if rows["released"].nunique() > 2000:
                return self.make_error_response("This exceeds the maximum number of vintage dates allowed (2000).")
        elif "realtime_start" in query:
            earlier = values[values.index < first.index[0]].to_frame("value").assign(released=first["released"].min())
            revised = first.assign(value=first.get("previous")).shift(-1).dropna(subset="value")
            rows = pd.concat([earlier, first, revised]).sort_index(kind="stable")[query.get("observation_start") :]
            rows = rows[rows["released"] <= query["realtime_end"]]
        page = rows.iloc[int(query.get("offset", 0)) :].head(self.page_size)
        observations = [
            {"realtime_start": f"{released:%F}", "date": f"{day:%F}", "value": "." if pd.isna(value) else str(value)}
            for day, value, released in page[["value", "released"]].itertuples()
        ]
        return 200, json.dumps({"count": len(rows), "observations": observations}).encode(), {}

    def make_error_response(self, reason):
        return 400, json.dumps({"error_code": 400, "error_message": f"Bad Request.  {reason}"}).encode(), {}


@dataclass
class FakeProviders:
    yahoo: FakeYahoo
    h15: FakeH15
    fred: FakeFred
    h15_url: str
    fred_url: str

    def make_fetcher(self, cache_dir, fred_key=FRED_KEY):
        return ProviderFetcher(cache_dir, fred_key, h15_url=self.h15_url, fred_url=self.fred_url)

    def add_spx(self, index, high_yield, rates):
        """Add every series that the live models read."""
        self.yahoo.add("^GSPC", index)
        absolute_returns = np.log(index["close"]).diff().abs().ewm(halflife=8).mean().bfill()
        self.yahoo.add("^VIX", pd.DataFrame(dict.fromkeys(("close", "high", "low"), 5 + 1600 * absolute_returns)))
        self.yahoo.add("HYG", high_yield, exchange="PCX", instrument="ETF")
        bonds = (high_yield["close"] ** 2 / index["close"]).dropna()
        self.yahoo.add(
            "TLT", pd.DataFrame(dict.fromkeys(("close", "high", "low"), bonds)), exchange="PCX", instrument="ETF"
        )
        for name, values in rates.items():
            self.h15.add(name, values)


@contextmanager
def run_fake_providers(clock):
    """Yield `FakeProviders`.

    `clock()` returns an aware time, which must be in the past because yfinance drops bars dated after the real time.
    """
    from yfinance import cache
    from yfinance.data import SingletonMeta, YfData

    yahoo, h15, fred = FakeYahoo(clock), FakeH15(clock), FakeFred(clock)
    with (
        pytest.MonkeyPatch.context() as patch,
        serve_http(h15.handle_request) as h15_url,
        serve_http(fred.handle_request) as fred_url,
    ):
        # yfinance keeps its session, and the zones that it has looked up, for the life of the process.
        patch.setattr(SingletonMeta, "_instances", {})
        patch.setattr(cache._TzCacheManager, "_tz_cache", None)
        patch.setattr(cache._CookieCacheManager, "_Cookie_cache", None)
        YfData(session=yahoo)
        yield FakeProviders(yahoo, h15, fred, f"{h15_url}/FRB_h15_xml.zip", f"{fred_url}/fred/series/observations")


def simulate_bars(days, seed=0, volatility=0.01):
    """Simulate bars that switch between three volatility levels every 40 days."""
    rng = np.random.default_rng(seed)
    scale = volatility * np.resize(np.repeat([0.5, 1.1, 0.5, 1.1, 2.5], 40), len(days))
    close = 100 * np.exp(np.cumsum(scale * rng.standard_normal(len(days))))
    up, down = np.exp(scale * np.abs(rng.standard_normal((2, len(days)))))
    return pd.DataFrame({"close": close, "high": close * up, "low": close / down}, pd.DatetimeIndex(days, name="date"))


def simulate_spx_data(start="2016-01-01", end="2020-06-30"):
    """Return arguments for `add_spx`: simulated values on real trading days, with the commercial paper gap of 2020."""
    import exchange_calendars

    sessions = exchange_calendars.get_calendar("XNYS", start=start, end=end).sessions.to_numpy()
    weekdays = pd.bdate_range(start, end, name="date")
    steps = np.random.default_rng(2).normal(0, 0.03, (len(weekdays), len(SDMX_NAMES)))
    rates = pd.DataFrame(3 + steps.cumsum(axis=0), weekdays, list(SDMX_NAMES)).round(2)
    rates[~weekdays.isin(sessions) | weekdays.isin(pd.DatetimeIndex(FEDERAL_HOLIDAYS))] = np.nan
    rates.loc["2020-03-27":"2020-05-06", "DCPF3M"] = np.nan
    return simulate_bars(sessions), simulate_bars(sessions, 1, 0.004), dict(rates.items())


def load_spx_data(data, start="2012-01-01", end="2020-06-30"):
    """Return arguments for `add_spx`, from the directory of the `data` fixture."""

    def read_csv(path, **options):
        table = pd.read_csv(data / path, index_col=0, parse_dates=True, **options)
        return table.rename(columns=str.lower).rename_axis("date").loc[start:end]

    index, fund = read_csv("prices/SPX.csv", skiprows=[1, 2]), read_csv("prices/HYG.csv")
    columns = ["close", "high", "low"]
    rates = {name: read_csv(f"macro/{name}.csv").iloc[:, 0] for name in SDMX_NAMES}
    return index[columns], fund[columns].mul(fund["adjclose"] / fund["close"], axis=0), rates
