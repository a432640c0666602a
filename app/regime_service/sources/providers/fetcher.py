"""Fetches any provider's series as a `SourceTable`. Each call is one attempt: the caller handles retries."""

from datetime import datetime
from pathlib import Path

import pandas as pd
from pydantic import SecretStr

from regime_service.sources.providers import fred, yahoo
from regime_service.sources.providers.h15 import H15_URL, H15Client
from regime_service.sources.providers.references import FRED_NOTICE, ProviderError, parse_reference
from regime_service.sources.table import RELEASE_COLUMNS, SourceTable
from regimes.errors import Note


class ProviderFetcher:
    """Dispatches references to providers. Thread-safe, and makes no request before the first `fetch`."""

    def __init__(
        self, cache_dir: Path, fred_key: str | None = None, h15_url: str = H15_URL, fred_url: str = fred.FRED_URL
    ) -> None:
        self._cache_dir = cache_dir
        self._fred_key = SecretStr(fred_key.strip()) if fred_key else None
        self._fred_url = fred_url
        self._h15 = H15Client(h15_url)

    def fetch(self, reference: str, now: datetime, *, only_recent: bool = False) -> SourceTable:
        """Return completed `close`, `high` and `low` from Yahoo, or `value` and optionally `RELEASE_COLUMNS`.

        A Yahoo `reference` may end in an intraday interval, such as `@5m`. `only_recent` then fetches five days.
        """
        reference, _, interval = reference.partition("@")
        provider, symbol = parse_reference(reference)
        if provider == "yahoo":
            table = yahoo.fetch_bars(symbol, now, self._cache_dir, interval or "1d", only_recent=only_recent)
        elif provider == "h15":
            table = SourceTable(_drop_future_rows(self._h15.fetch(symbol, now).to_frame("value"), now))
        else:
            table = SourceTable(
                _drop_future_rows(fred.fetch_series(self._fred_url, self._fred_key, symbol, now), now),
                (Note(FRED_NOTICE, "fred_notice"),),
            )
        if table.frame.drop(columns=list(RELEASE_COLUMNS), errors="ignore").dropna(how="all").empty:
            raise ProviderError(
                f"The provider's response for {reference} has no values.", "provider_empty", reference=reference
            )
        return table


def _drop_future_rows(rows: pd.DataFrame, now: datetime) -> pd.DataFrame:
    # Some of FRED's series are projections, dated years ahead.
    return rows[rows.index <= pd.Timestamp(now.date())]
