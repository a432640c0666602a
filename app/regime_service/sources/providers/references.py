"""References to providers' series, such as `yahoo:^GSPC`, and their metadata that needs no request."""

import re
from dataclasses import dataclass
from datetime import date

from regime_service.sources.fred_lags import CBOE_INDEX_PATTERN, get_fred_quote_lag
from regimes.errors import FieldValue, RegimesError

FRED_NOTICE = (
    "This product uses the FRED® API but is not endorsed or certified by the Federal Reserve Bank of St. Louis."
)


class ProviderError(RegimesError):
    """A fetch that returned no usable data.

    `retryable` is False if repeating the request cannot succeed. `retry_after` is the delay in seconds that the
    provider requested, if any.
    """

    def __init__(
        self,
        message: str,
        code: str = "provider_failed",
        *,
        retryable: bool = True,
        retry_after: float | None = None,
        reason: str | None = None,
        **fields: FieldValue,
    ) -> None:
        super().__init__(message, code, (), reason=reason, **fields)
        self.retryable = retryable
        self.retry_after = retry_after


@dataclass(frozen=True)
class H15Series:
    """One daily rate of the H.15 release, or the first of two minus the second. `names` are SDMX series names."""

    title: str
    names: tuple[str, ...]


_DGS10, _DGS2, _DGS3MO = "RIFLGFCY10_N.B", "RIFLGFCY02_N.B", "RIFLGFCM03_N.B"
_DTB3, _DCPF3M = "RIFSGFSM03_N.B", "RIFSPPFAAD90_N.B"
H15_SERIES = {
    "term_10y2y": H15Series("10-year minus 2-year Treasury yield", (_DGS10, _DGS2)),
    "term_10y3m": H15Series("10-year minus 3-month Treasury yield", (_DGS10, _DGS3MO)),
    "ted": H15Series(
        "90-day AA financial paper minus the 3-month bill, a successor to the TED spread", (_DCPF3M, _DTB3)
    ),
    "DGS10": H15Series("10-year Treasury yield", (_DGS10,)),
    "DGS2": H15Series("2-year Treasury yield", (_DGS2,)),
    "DGS3MO": H15Series("3-month Treasury yield", (_DGS3MO,)),
    "DTB3": H15Series("3-month Treasury bill rate", (_DTB3,)),
    "DCPF3M": H15Series("90-day AA financial commercial paper rate", (_DCPF3M,)),
}

# A symbol becomes a segment of a URL's path, so it has no separator or escape, and is never `.` or `..`.
_SYMBOL_FORMATS = {
    "yahoo": (re.compile(r"\^?[A-Za-z0-9][A-Za-z0-9.=&_-]{0,31}"), "a Yahoo symbol such as ^GSPC, VOD.L or EURUSD=X"),
    "h15": (re.compile("|".join(H15_SERIES)), f"one of {', '.join(H15_SERIES)}"),
    "fred": (re.compile(r"[A-Za-z0-9][A-Za-z0-9_]{0,63}"), "a FRED series id such as T10Y2Y"),
}
_YAHOO_TITLES = {"^GSPC": "S&P 500", "HYG": "iShares high-yield bond ETF, a rough stand-in for a high-yield index"}
# These close after New York's stock market: Cboe indices, currencies, futures, cryptocurrencies and ^MOVE.
_YAHOO_AFTER_NEW_YORK = re.compile(rf".+(=X|=F|-[A-Z]{{3,4}}|\.NYB)|\^({CBOE_INDEX_PATTERN}|MOVE)")
DISCONTINUED_SERIES = {"fred:TEDRATE": date(2022, 1, 21)}  # the date of each one's last observation


def parse_reference(reference: str) -> tuple[str, str]:
    """Validate `reference`, and return its provider and normalized symbol."""
    provider, _, symbol = reference.partition(":")
    if provider not in _SYMBOL_FORMATS:
        raise RegimesError(
            f"{reference[:80]!r} names no provider. Use yahoo:SYMBOL, h15:SERIES, fred:SERIES or dataset:NAME.",
            "invalid_reference",
            reason="unknown_provider",
            reference=reference[:80],
        )
    pattern, expected = _SYMBOL_FORMATS[provider]
    if not pattern.fullmatch(symbol):
        raise RegimesError(
            f"{reference[:80]!r} names no series. After `{provider}:` put {expected}.",
            "invalid_reference",
            reason="invalid_symbol",
            reference=reference[:80],
            provider=provider,
        )
    return provider, symbol if provider == "h15" else symbol.upper()


def describe_reference(reference: str) -> str:
    """Return a human-readable description of the referenced series."""
    provider, symbol = parse_reference(reference)
    if provider == "h15":
        return f"Federal Reserve Board, H.15: {H15_SERIES[symbol].title}, in percent"
    if provider == "fred":
        return f"FRED series {symbol}{'' if get_publication_lag(reference) else ', as first released'}. {FRED_NOTICE}"
    title = f" ({_YAHOO_TITLES[symbol]})" if symbol in _YAHOO_TITLES else ""
    return f"Yahoo Finance: {symbol}{title}, adjusted daily closes"


def get_publication_lag(reference: str) -> int | None:
    """Return the trading days until an observation is known at a New York close, or None if a spec must state it."""
    provider, symbol = parse_reference(reference)
    if provider == "fred":
        return get_fred_quote_lag(symbol)
    return 2 if provider == "h15" else int(bool(_YAHOO_AFTER_NEW_YORK.fullmatch(symbol)))


def get_publication_calendar(reference: str) -> str | None:
    """Return the calendar on which the series is published, or None if that depends on the fetched table."""
    provider, _ = parse_reference(reference)
    return "us_bonds" if provider != "yahoo" and get_publication_lag(reference) is not None else None
