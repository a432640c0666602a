"""FRED's observations API, which needs the operator's API key. Revised series are fetched as first released."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from itertools import batched

import pandas as pd
from pydantic import BaseModel, SecretStr, ValidationError

from regime_service.sources.providers.download import DownloadLimits, DownloadResponse, download_url
from regime_service.sources.providers.references import ProviderError, get_publication_lag
from regime_service.sources.providers.vintages import link_releases, select_sequential_releases
from regime_service.sources.table import RELEASE_DAY_COLUMN, parse_observations
from regimes.data.days import to_date, to_day_number

FRED_URL = "https://api.stlouisfed.org/fred/series/observations"
DOWNLOAD_LIMITS = DownloadLimits(timeout_seconds=60, max_bytes=32 << 20)
_MAX_PAGES = 10
_ALL_TIME = ("1776-07-04", "9999-12-31")
# A request may span 2,000 vintages, and a daily series has one a day.
_WINDOW_YEARS, _FIRST_DAILY_VINTAGE_YEAR = 5, 2000
# If every vintage revises every row, this many vintages and their new rows fill most of a page.
_VINTAGES_PER_REQUEST = 400
# The release day of a row that is available only with later revisions, so that no model reads it.
_NEVER_RELEASED = to_day_number(date(2200, 1, 1))
# Market quotes are occasionally corrected too. A series with more corrections counts as revised.
_MAX_CORRECTED_SHARE = 0.005


class _Observation(BaseModel):
    date: str
    value: str
    realtime_start: str = ""


class _Page(BaseModel):
    count: int
    observations: list[_Observation]


class _ErrorBody(BaseModel):
    error_message: str


class _TooManyVintagesError(ProviderError):
    pass


_FetchRows = Callable[[dict[str, str]], list[_Observation]]


def fetch_series(url: str, api_key: SecretStr | None, series_id: str, now: datetime) -> pd.DataFrame:
    """Return each `value` and, where FRED's archive has it, its `RELEASE_COLUMNS`.

    No error quotes a response, which may echo the API key.
    """
    if not api_key:
        raise ProviderError(
            f"fred:{series_id} needs a FRED API key. Set REGIMES_FRED_KEY, or use an h15: series or a dataset.",
            "fred_key_missing",
            retryable=False,
        )
    fetch_rows = partial(_fetch_observations, url, api_key, series_id)
    latest = _parse_or_raise(_parse_values, fetch_rows({}), series_id)
    if get_publication_lag(f"fred:{series_id}") is not None or latest.empty:
        return latest.to_frame()
    archive = _fetch_first_releases(fetch_rows, now)
    is_daily = latest.index.to_series().diff().median() == pd.Timedelta(days=1)
    if archive:
        releases = _parse_or_raise(_parse_releases, archive, series_id)
        is_corrected = (releases["value"] - latest).reindex(releases.index).abs() > 0
        if is_daily and is_corrected.mean() <= _MAX_CORRECTED_SHARE:
            return _combine_unrevised_rows(latest, releases)
        return _fetch_linked_releases(fetch_rows, series_id, releases, latest.index)
    if is_daily:
        return latest.to_frame()
    raise ProviderError(
        f"FRED keeps no first releases of {series_id}, and its revised values would look ahead. "
        "Use another series, or upload the values as they were published.",
        "fred_no_first_releases",
        series=series_id,
        retryable=False,
    )


def _combine_unrevised_rows(latest: pd.Series, releases: pd.DataFrame) -> pd.DataFrame:
    """Combine the first releases with the earlier rows of `latest`, which predate FRED's archive."""
    rows = releases.reindex(releases.index.union(latest.index))
    # The first vintage contains all earlier history, which was already public.
    released = rows[RELEASE_DAY_COLUMN].mask(rows[RELEASE_DAY_COLUMN] == rows[RELEASE_DAY_COLUMN].min())
    return rows.assign(value=rows["value"].where(released.notna(), latest), **{RELEASE_DAY_COLUMN: released})


def _fetch_linked_releases(
    fetch_rows: _FetchRows, series_id: str, releases: pd.DataFrame, dates: pd.Index
) -> pd.DataFrame:
    """Add to `releases` the chain-linked columns, and the earlier rows as the archive's first vintage has them."""

    def fetch_vintages(first_day: float, last_day: float, **query: str) -> pd.DataFrame:
        period = {"realtime_start": str(to_date(int(first_day))), "realtime_end": str(to_date(int(last_day)))}
        return _parse_or_raise(_parse_vintages, fetch_rows(period | query), series_id)

    first_day = releases[RELEASE_DAY_COLUMN].min()
    vintages = [fetch_vintages(first_day, first_day)]
    earlier_rows = vintages[0].drop_duplicates("date").set_index("date").assign(**{RELEASE_DAY_COLUMN: first_day})
    releases = releases.combine_first(earlier_rows[earlier_rows.index < releases.index[0]])[releases.columns]
    sequential = select_sequential_releases(releases)
    first_dates = sequential.groupby(RELEASE_DAY_COLUMN)["previous_date"].min().iloc[1:]
    for days in batched(first_dates.index, _VINTAGES_PER_REQUEST, strict=False):
        vintages.append(fetch_vintages(days[0], days[-1], observation_start=f"{first_dates[days[0]]:%Y-%m-%d}"))
    rows = releases.join(link_releases(sequential, pd.concat(vintages))).reindex(releases.index.union(dates))
    return rows.fillna({RELEASE_DAY_COLUMN: _NEVER_RELEASED})


def _fetch_first_releases(fetch_rows: _FetchRows, now: datetime) -> list[_Observation]:
    """Fetch all first releases in one request or, if there are too many vintages, in windows of years."""

    def fetch_vintages(start: str, end: str) -> list[_Observation]:
        return fetch_rows({"output_type": "4", "realtime_start": start, "realtime_end": end})

    try:
        return fetch_vintages(*_ALL_TIME)
    except _TooManyVintagesError:
        years = range(_FIRST_DAILY_VINTAGE_YEAR, now.year, _WINDOW_YEARS)
    starts = [_ALL_TIME[0], *(f"{year}-01-01" for year in years)]
    ends = [*(f"{year - 1}-12-31" for year in years), _ALL_TIME[1]]
    return [row for window in zip(starts, ends, strict=True) for row in fetch_vintages(*window)]


def _fetch_observations(url: str, api_key: SecretStr, series_id: str, query: dict[str, str]) -> list[_Observation]:
    rows: list[_Observation] = []
    count = 0
    for _ in range(_MAX_PAGES):
        parameters = {"series_id": series_id, "file_type": "json", "offset": str(len(rows)), **query}
        page = _parse_page(download_url("FRED", url, DOWNLOAD_LIMITS, parameters, api_key), series_id)
        if isinstance(page, ProviderError):
            raise page
        rows += page.observations
        count = page.count
        if len(rows) >= count or not page.observations:
            break
    if len(rows) < count:
        raise ProviderError(
            f"FRED sent {len(rows):,} of the {count:,} rows of {series_id}.",
            "provider_shrunken",
            reason="incomplete_pages",
            series=series_id,
            row_count=len(rows),
            expected_row_count=count,
        )
    return rows


def _parse_page(response: DownloadResponse, series_id: str) -> _Page | ProviderError:
    try:
        if response.status == 200:
            return _Page.model_validate_json(response.body)
        if response.status != 400:
            return response.to_error("FRED")
        error_text = _ErrorBody.model_validate_json(response.body).error_message.lower()
    except ValidationError:
        return _make_malformed_error(series_id)
    if "api_key" in error_text:
        return ProviderError("FRED rejected the API key. Check REGIMES_FRED_KEY.", "fred_key_refused", retryable=False)
    if "does not exist in alfred" in error_text or "no vintage dates" in error_text:
        return _Page(count=0, observations=[])
    if "maximum number of vintage dates" in error_text:
        return _TooManyVintagesError(
            f"FRED has more vintages of {series_id} than it will send.", reason="too_many_vintages", series=series_id
        )
    if "series" in error_text:
        return ProviderError(
            f"FRED has no series {series_id}. Check its id.", "unknown_symbol", symbol=series_id, retryable=False
        )
    return response.to_error("FRED")


def _parse_values(rows: list[_Observation]) -> pd.Series:
    return parse_observations([row.date for row in rows], [None if row.value == "." else row.value for row in rows])


def _parse_releases(rows: list[_Observation]) -> pd.DataFrame:
    """Return the value and release day of each date's earliest vintage."""
    rows = sorted(rows, key=lambda row: row.realtime_start)
    days = [str(to_day_number(date.fromisoformat(row.realtime_start))) for row in rows]
    return pd.DataFrame(
        {"value": _parse_values(rows), RELEASE_DAY_COLUMN: parse_observations([row.date for row in rows], days)}
    )


def _parse_vintages(rows: list[_Observation]) -> pd.DataFrame:
    """Return the `date` and `value` of each row, and the day from which that value was current."""
    return pd.DataFrame(
        {
            "date": pd.to_datetime([row.date for row in rows], format="%Y-%m-%d"),
            "value": pd.Series([None if row.value == "." else float(row.value) for row in rows], dtype=float),
            RELEASE_DAY_COLUMN: pd.Series(
                [to_day_number(date.fromisoformat(row.realtime_start)) for row in rows], dtype=float
            ),
        }
    )


def _parse_or_raise[Parsed](
    parse: Callable[[list[_Observation]], Parsed], rows: list[_Observation], series_id: str
) -> Parsed:
    # Raised outside the handler, so that the ValueError, which quotes the reply, is not its context.
    with suppress(ValueError):
        return parse(rows)
    raise _make_malformed_error(series_id)


def _make_malformed_error(series_id: str) -> ProviderError:
    return ProviderError(
        f"FRED's response for {series_id} is not a list of observations.", "provider_malformed", series=series_id
    )
