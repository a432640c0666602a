"""Yahoo's adjusted daily bars and intraday bars, through yfinance."""

import threading
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
lazy import yfinance
lazy from curl_cffi import CurlOpt
lazy from yfinance.data import YfData
lazy from yfinance.exceptions import YFRateLimitError, YFTzMissingError

from regime_service.calendars import (
    BUILT_IN_CALENDARS,
    find_exchange_in_zone,
    get_session_close,
    infer_calendar,
    next_close,
)
from regime_service.sources.providers.references import ProviderError
from regime_service.sources.table import SourceTable
from regimes.data.clock import BarClock

# Closing auctions end after the official close, and Yahoo delays many exchanges by 15 or 20 minutes.
FINAL_BAR_DELAY = timedelta(minutes=30)
# A quote from earlier before the close may come from a feed that stopped.
_MAX_CLOSING_QUOTE_AGE = timedelta(minutes=10)
_MAX_LAST_TRADE_AGE = timedelta(seconds=5)  # before the close, in a feed that has reached it
# For each whole request, not for each read.
TIMEOUT_SECONDS = 20
MAX_RESPONSE_BYTES = 32 << 20

# Yahoo's `exchangeName`s whose time zone alone would mislead or is shared by several calendars.
_EXCHANGES = {
    "XNYS": "NYQ NMS NGM NCM NAS NIM ASE PCX BTS SNP DJI NYS PNK OQB OQX WCB CGI CXI",
    "XTSE": "TOR VAN CNQ NEO",
    "XETR": "GER",
    "XSTU": "FRA STU BER MUN",
    "XDUS": "DUS",
    "XHAM": "HAM HAN",
    "XBOM": "BSE NSI",
    "XBOG": "BVC",
    "XTAE": "TLV",
    "us_end_of_day": "CME CBT CMX NYM NYB",
}
_CALENDAR_BY_EXCHANGE = {name: calendar for calendar, names in _EXCHANGES.items() for name in names.split()}
_CALENDAR_BY_INSTRUMENT = {"CRYPTOCURRENCY": "24/7", "CURRENCY": "24/5"}
_QUOTE_FIELDS = {"close": "regularMarketPrice", "high": "regularMarketDayHigh", "low": "regularMarketDayLow"}
# On these calendars, Sunday evening appears as a separate bar until Yahoo merges it into Monday.
_OPEN_ON_SUNDAY_EVENING = ("24/5", "us_end_of_day")

# yfinance has one session, crumb and response cache per process.
_lock = threading.Lock()


def fetch_bars(
    symbol: str, now: datetime, cache_dir: Path, interval: str = "1d", *, only_recent: bool = False
) -> SourceTable:
    """Return the bars that are complete at `now`, with the calendar of the symbol's market.

    For an intraday `interval` such as `5m`, yfinance limits the period `max` to what Yahoo serves: 8 days of `1m`, 730
    days of `60m`, and 60 days of the others.
    """
    try:
        history, metadata = _download_history(symbol, cache_dir, interval, "5d" if only_recent else "max")
        if interval != "1d":
            return _select_completed_rows(history, metadata, now, timedelta(minutes=int(interval[:-1])))
        return _select_completed_bars(_convert_history(history), metadata, now)
    except YFRateLimitError:
        raise ProviderError(
            "Yahoo is limiting requests (HTTP 429).", "provider_rate_limited", provider="Yahoo"
        ) from None
    # An error page surfaces as whatever exception yfinance raises while parsing it.
    except Exception as error:
        if "no data found" in str(getattr(error, "yahoo_reason", "")).lower():
            message = f"Yahoo has no prices for {symbol}. Check the symbol on Yahoo Finance."
            raise ProviderError(message, "unknown_symbol", symbol=symbol, retryable=False) from None
        raise ProviderError(
            f"Yahoo returned no usable response for {symbol}. It may be down or unreachable.", symbol=symbol
        ) from error


def _download_history(
    symbol: str, cache_dir: Path, interval: str, period: str
) -> tuple[pd.DataFrame, Mapping[str, Any]]:
    with _lock:
        _set_cache_directory(cache_dir)
        yfinance.config.debug.hide_exceptions = False
        # The time-zone look-up is memoised for the life of the process, error pages too.
        YfData.cache_get.cache_clear()
        # yfinance has no size limit of its own, and must be left to make its own session.
        getattr(YfData()._session, "curl_options", {})[CurlOpt.MAXFILESIZE_LARGE] = MAX_RESPONSE_BYTES
        ticker = yfinance.Ticker(symbol)
        try:
            history = ticker.history(
                period=period, interval=interval, auto_adjust=True, actions=False, timeout=TIMEOUT_SECONDS
            )
        except YFTzMissingError:
            # This error does not distinguish an unknown symbol from an outage. A request that needs no time zone does.
            ticker.history(period="5d", timeout=TIMEOUT_SECONDS)
            raise
        return history, ticker.get_history_metadata()


@lru_cache(maxsize=1)
def _set_cache_directory(directory: Path) -> None:
    yfinance.set_tz_cache_location(str(directory))


def _convert_history(history: pd.DataFrame) -> pd.DataFrame:
    bars = history[["Close", "High", "Low"]].rename(columns=str.lower)
    # The index is midnight in the exchange's zone: in UTC, every bar east of Greenwich would be a day early.
    bars.index = pd.DatetimeIndex(pd.DatetimeIndex(history.index).tz_localize(None).normalize().to_numpy(), name="date")
    return _drop_invalid_prices(bars)


def _drop_invalid_prices(rows: pd.DataFrame) -> pd.DataFrame:
    bars = rows.astype(float)
    # Yahoo writes zero for a price that it lacks. A negative one is real: oil settled at -37.63 in April 2020.
    return bars.where(np.isfinite(bars) & (bars != 0)).dropna(subset="close")


def _select_calendar(metadata: Mapping[str, Any], dates: pd.DatetimeIndex) -> str:
    instrument = metadata.get("instrumentType", "")
    calendar = (
        _CALENDAR_BY_INSTRUMENT.get(instrument)
        or _CALENDAR_BY_EXCHANGE.get(metadata.get("exchangeName", ""))
        or find_exchange_in_zone(metadata["exchangeTimezoneName"])
        or infer_calendar(dates)
    )
    # A fund's NAV is published, and a future keeps trading, hours after the stock market closes.
    return "us_end_of_day" if calendar == "XNYS" and instrument in ("MUTUALFUND", "FUTURE") else calendar


def _append_closing_quote(bars: pd.DataFrame, metadata: Mapping[str, Any], calendar: str) -> pd.DataFrame:
    """Append the latest bar from the quote, because Yahoo can omit it or leave it null until the next open."""
    quote_time: datetime | None = metadata.get("regularMarketTime")
    # Without an exchange the last quote is not the day's close, and a fund's quote can be dated the next morning.
    if (
        quote_time is None
        or bars.empty
        or calendar in BUILT_IN_CALENDARS
        or metadata.get("instrumentType") == "MUTUALFUND"
    ):
        return bars
    day = pd.Timestamp(quote_time.date())
    last_day = bars.index[-1]
    close = get_session_close(calendar, quote_time.date())
    if (
        day <= last_day
        or close is None
        or close > next_close(calendar, last_day.date())
        or quote_time < close - _MAX_CLOSING_QUOTE_AGE
    ):
        return bars
    # Adjustments change only earlier bars, so the latest is as quoted.
    quote = pd.DataFrame({name: [metadata.get(field)] for name, field in _QUOTE_FIELDS.items()}, [day])
    return pd.concat([bars, _drop_invalid_prices(quote)]).rename_axis("date")


def _select_completed_bars(bars: pd.DataFrame, metadata: Mapping[str, Any], now: datetime) -> SourceTable:
    zone = ZoneInfo(metadata["exchangeTimezoneName"])
    calendar = _select_calendar(metadata, pd.DatetimeIndex(bars.index))
    bars = _append_closing_quote(bars, metadata, calendar)
    dates = pd.DatetimeIndex(bars.index)
    period_end: datetime | None = metadata.get("currentTradingPeriod", {}).get("regular", {}).get("end")

    def get_bar_end(day: date) -> datetime:
        close = get_session_close(calendar, day) or datetime.combine(day + timedelta(days=1), time(), zone)
        return max(close, period_end) if period_end and period_end.astimezone(zone).date() == day else close

    is_complete = dates.day_of_week < 5 if calendar in _OPEN_ON_SUNDAY_EVENING else np.ones(len(dates), dtype=bool)
    today = pd.Timestamp(now.astimezone(zone).date())
    is_complete &= dates <= today
    for row in np.flatnonzero(is_complete & (dates >= today - timedelta(days=2))).tolist():
        is_complete[row] = get_bar_end(dates[row].date()) + FINAL_BAR_DELAY <= now
    return SourceTable(bars[is_complete], calendar=calendar)


def _select_completed_rows(
    history: pd.DataFrame, metadata: Mapping[str, Any], now: datetime, length: timedelta
) -> SourceTable:
    """Return the intraday rows, by their ends, that Yahoo's possibly delayed feed has completed."""
    rows = _drop_invalid_prices(history[["Close", "High", "Low"]].rename(columns=str.lower))
    starts, zone = pd.DatetimeIndex(rows.index), metadata["exchangeTimezoneName"]
    calendar = _select_calendar(metadata, starts.tz_localize(None).normalize().unique())
    ends = (starts + length).tz_convert("UTC").rename("date")
    complete_until = min(now, max(metadata.get("regularMarketTime") or now, now - FINAL_BAR_DELAY))
    close = get_session_close(calendar, complete_until.astimezone(ZoneInfo(zone)).date())
    if close and complete_until >= close - _MAX_LAST_TRADE_AGE:
        complete_until = now
    # Yahoo can append a live quote, which starts within the running row.
    is_row = np.append(True, np.diff(starts) >= length)[: len(rows)]
    clock = BarClock(int(length.total_seconds()), zone)
    return SourceTable(
        rows.set_axis(ends)[is_row & (ends <= pd.Timestamp(complete_until))], calendar=calendar, clock=clock
    )
