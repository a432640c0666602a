"""The Federal Reserve Board's H.15 release: one zipped SDMX file that contains every series."""

import io
import threading
import zipfile
import zlib
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from xml.parsers import expat

import pandas as pd

from regime_service.sources.providers.download import DownloadLimits, download_url
from regime_service.sources.providers.references import H15_SERIES, ProviderError
from regime_service.sources.table import parse_observations

H15_URL = "https://www.federalreserve.gov/releases/h15/data/FRB_h15_xml.zip"
DOWNLOAD_LIMITS = DownloadLimits(timeout_seconds=120, max_bytes=64 << 20)
MAX_UNPACKED_BYTES = 1 << 30

_PROVIDER = "The Federal Reserve's H.15 archive"
_REQUIRED_SERIES = frozenset(name for series in H15_SERIES.values() for name in series.names)
_MAX_CACHE_AGE = timedelta(minutes=5)
_CHUNK_BYTES = 1 << 18
_MAX_XML_DEPTH = 32
_MAX_ROWS = 100_000


@dataclass
class _CachedArchive:
    downloaded_at: datetime
    result: dict[str, pd.Series] | ProviderError
    served_symbols: set[str] = field(default_factory=set)


class H15Client:
    """Fetches H.15 series, sharing one download (or its failure) among the series of one refresh.

    A second request for the same series starts a new refresh.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._lock = threading.Lock()
        self._cached: _CachedArchive | None = None

    def fetch(self, symbol: str, now: datetime) -> pd.Series:
        rates = self._get_rates(symbol, now)
        names = H15_SERIES[symbol].names
        if missing := [name for name in names if name not in rates]:
            raise ProviderError(
                f"{_PROVIDER} has no series {missing[0]} in percent.",
                "provider_empty",
                reason="h15_series_missing",
                series=missing[0],
            )
        if len(names) == 1:
            return rates[names[0]]
        first, second = (rates[name] for name in names)
        # A day that one rate has not reached is unpublished, and must not appear as a missing value.
        common_range = slice(max(first.index[0], second.index[0]), min(first.index[-1], second.index[-1]))
        return (first - second).round(8).loc[common_range]

    def _get_rates(self, symbol: str, now: datetime) -> dict[str, pd.Series]:
        with self._lock:
            cached = self._cached
            if cached is None or symbol in cached.served_symbols or abs(now - cached.downloaded_at) > _MAX_CACHE_AGE:
                cached = self._cached = _CachedArchive(now, self._download_archive())
            cached.served_symbols.add(symbol)
        if isinstance(cached.result, ProviderError):
            raise cached.result
        return cached.result

    def _download_archive(self) -> dict[str, pd.Series] | ProviderError:
        try:
            response = download_url(_PROVIDER, self._url, DOWNLOAD_LIMITS)
            return read_archive(response.body) if response.status == 200 else response.to_error(_PROVIDER)
        except ProviderError as error:
            return error


def read_archive(content: bytes) -> dict[str, pd.Series]:
    """Return the daily rates by SDMX name. The XML is streamed, so memory does not grow with the other series."""
    parser = _SdmxParser()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open("H15_data.xml") as member:
            # zipfile never yields more than the declared size, and checks the CRC once the last byte is read.
            if archive.getinfo(member.name).file_size > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")
            while chunk := member.read(_CHUNK_BYTES):
                parser.feed(chunk)
        parser.feed(b"")
    except (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, LookupError, RuntimeError, ValueError) as error:
        detail = str(error)[:200]
        raise ProviderError(f"{_PROVIDER} cannot be read: {detail}.", "provider_malformed", detail=detail) from None
    return parser.rates


class _SdmxParser:
    def __init__(self) -> None:
        self.rates: dict[str, pd.Series] = {}
        self._series_name: str | None = None
        self._days: list[str] = []
        self._values: list[str | None] = []
        self._depth = self._bytes_fed = 0
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._handle_start_tag
        self._parser.EndElementHandler = self._handle_end_tag
        self._parser.StartDoctypeDeclHandler = self._reject_doctype

    def feed(self, chunk: bytes) -> None:
        """Parse the next chunk. An empty chunk ends the document."""
        if len(self.rates) == len(_REQUIRED_SERIES):
            return
        self._parser.Parse(chunk, not chunk)
        self._bytes_fed += len(chunk)
        if self._bytes_fed - self._parser.CurrentByteIndex > 8 * _CHUNK_BYTES:
            raise ValueError("one of its XML tags is megabytes long")

    def _reject_doctype(self, *_: object) -> None:
        raise ValueError("it declares a document type, whose entities could expand without limit")

    def _handle_start_tag(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > _MAX_XML_DEPTH:
            raise ValueError(f"its XML nests more than {_MAX_XML_DEPTH} deep")
        element = tag.rpartition(":")[2]
        if element == "Obs" and self._series_name:
            self._days.append(attributes["TIME_PERIOD"])
            self._values.append(attributes["OBS_VALUE"] if attributes.get("OBS_STATUS") == "A" else None)
            if len(self._days) > _MAX_ROWS:
                raise ValueError(f"{self._series_name} has more than {_MAX_ROWS:,} rows")
        elif element == "Series":
            name = attributes.get("SERIES_NAME")
            is_required = name in _REQUIRED_SERIES and name not in self.rates and _is_in_percent(attributes)
            self._series_name, self._days, self._values = name if is_required else None, [], []

    def _handle_end_tag(self, tag: str) -> None:
        self._depth -= 1
        if self._series_name and tag.rpartition(":")[2] == "Series":
            if self._days:
                self.rates[self._series_name] = parse_observations(self._days, self._values)
            self._series_name = None


def _is_in_percent(attributes: dict[str, str]) -> bool:
    # H.15 gives the multiplier itself (1), whereas the SDMX convention is its power of ten (0).
    return attributes.get("UNIT", "percent").lower().startswith("percent") and attributes.get("UNIT_MULT", "1") in (
        "0",
        "1",
    )
