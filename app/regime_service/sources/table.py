"""The timestamped table that every source returns, and helpers for its frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from regime_service.sources import PeriodAnchor
from regime_service.sources.timestamped_rows import TimestampedRows
from regimes.data.clock import DAILY_CLOCK, BarClock
from regimes.data.trading_day import TradingDay
from regimes.errors import Note

# Metadata columns beside a provider's `value`: when each row was first published, in days since 1970, and the values
# chain-linked so that each growth rate, or each difference, is the one within that vintage.
RELEASE_DAY_COLUMN = "first_release_day"
GROWTH_LINKED_COLUMN, CHANGE_LINKED_COLUMN = "first_release_growth_index", "first_release_change_sum"
RELEASE_COLUMNS = (RELEASE_DAY_COLUMN, GROWTH_LINKED_COLUMN, CHANGE_LINKED_COLUMN)


@dataclass(frozen=True)
class SourceTable:
    """Dated values from a file or a provider.

    Attributes
    ----------
    frame : DataFrame
        Float columns on a sorted, unique, timezone-naive `date` index, with NaN for a missing value. Prices are in
        `close` (adjusted if the source has that), `high` and `low`; other columns keep their names.
    notes : tuple of Note
        What was dropped, merged or converted.
    calendar : str or None
        The trading calendar, if the source reports it.
    ranges : DataFrame or None
        For a frame with a column per ticker, `TICKER high` and `TICKER low` of the tickers that have both, on the same
        index and on the scale of that ticker's close.
    dated : {"start", "end"} or None
        Which end of a week or month the source's dates referred to, if an option or the layout determines it.
    is_redated : bool
        Whether rows were moved from the start of their period to its end.
    transform_codes : mapping of str to int
        By column of `frame`, the stationarity transform that a FRED-MD or FRED-QD file specifies: 1 is x, 2 is Δx, 3 is
        Δ²x, 4 is log x, 5 is Δlog x, 6 is Δ²log x, and 7 is Δ(x / previous x - 1). The values are not transformed.
    trading_day : TradingDay or None
        The rule that assigned timestamps to dates, unless the dates are as written.
    publication_lags : mapping of str to int
        By column of `frame`, the working days from a row's date to its publication, if the column is a FRED series.
    incomplete_columns : frozenset of str
        Columns in which NaN after the last value means that no value was readable, and not that the day has none.
    is_partial : bool
        Whether the table deliberately has only some of its dataset's series.
    clock : BarClock
        If it is intraday, the index of `frame` holds the ends of finished bars, in its zone.
    realized_variances : Series or None
        For daily bars that were made from intraday rows, the realized variance of `close` on the index of `frame`.
    timestamped : TimestampedRows or None
        The rows before they were reduced to dates, if they have times of day.
    """

    frame: pd.DataFrame
    notes: tuple[Note, ...] = ()
    calendar: str | None = None
    ranges: pd.DataFrame | None = None
    dated: PeriodAnchor | None = None
    is_redated: bool = False
    transform_codes: Mapping[str, int] = field(default_factory=dict)
    trading_day: TradingDay | None = None
    publication_lags: Mapping[str, int] = field(default_factory=dict)
    incomplete_columns: frozenset[str] = frozenset()
    is_partial: bool = False
    clock: BarClock = DAILY_CLOCK
    realized_variances: pd.Series | None = None
    timestamped: TimestampedRows | None = None


def drop_missing_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that have a close or, in a frame without a `close` column, any value.

    Parameters
    ----------
    frame : DataFrame
        One row per date.
    """
    return frame[frame["close"].notna() if "close" in frame.columns else frame.notna().any(axis=1)]


def parse_observations(dates: Sequence[str], values: Sequence[str | None]) -> pd.Series:
    """Parse ISO `dates` and decimal `values` (None if missing) as a sorted series, keeping the first of duplicates.

    Raises `ValueError` for an invalid date or a non-numeric or infinite value.
    """
    index = pd.DatetimeIndex(pd.to_datetime(list(dates), format="%Y-%m-%d"), name="date")
    series = pd.Series(np.array(values, dtype=float), index=index, name="value")
    if index.hasnans or np.isinf(series).any():
        raise ValueError("an observation has no date or an infinite value")
    return series[~index.duplicated()].sort_index()
