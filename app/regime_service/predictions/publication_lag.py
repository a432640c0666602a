"""Conversion between observation dates and publication dates, for a modeled rate that is published with a lag.

The bars of such a rate are dated on their publication dates, which prevents look-ahead. Lags are in federal working
days.
"""

from datetime import date, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Matrix
from regimes.data import get_federal_holidays
from regimes.data.days import to_date, to_day_number
from regimes.data.market import Bars
from regimes.data.periods import compute_period_ends, detect_start_dated_period

_MAX_RELEASE_DELAY_DAYS = 180  # A later release day marks a row that predates the archive.
_NEW_YORK = ZoneInfo("America/New_York")


def get_publication_date(day: date, lag: int) -> date:
    """Return the date at whose close the value dated `day` is known. A negative `lag` gives the inverse."""
    if not lag or day == date.max:
        return day
    return to_date(_add_working_days(np.array([to_day_number(day)], np.int64), lag)[0])


def get_observation_cutoff(day: date, lag: int) -> date:
    """Return a date that precedes every observation published after the close of `day`."""
    return get_publication_date(day, -lag) - timedelta(1) if lag else day


def shift_to_publication_dates(bars: Bars, lag: int, after: date | None, fetched_at: datetime) -> Bars:
    """Redate `bars` to their publication dates, and return those later than `after` and no later than `fetched_at`."""
    days = _add_working_days(bars.times, lag)
    # A month end on a weekend has the same publication date as Friday's value, which it supersedes.
    is_latest = np.diff(days, append=days[-1:] + 1) > 0
    is_selected = is_latest & (days > to_day_number(after or date.min))
    is_selected &= days <= to_day_number(fetched_at.astimezone(_NEW_YORK).date())
    return Bars(days[is_selected], *(column[is_selected] for column in bars[1:]))


def redate_to_releases(points: dict[str, Matrix], series: str, releases: Matrix | None) -> dict[str, Matrix]:
    """Move each row of a weekly or slower `series` to its first release or, without one, to the end of its period.

    `points` has rows of (day number, value) for the series and its decisions, and `releases` of (day, release day).
    """
    days = points[series][:, 0].astype(np.int64)
    known_days = period_ends = compute_period_ends(days, detect_start_dated_period(days))
    if releases is not None and len(releases):
        release_days = pd.Series(releases[:, 1], releases[:, 0].astype(np.int64)).reindex(days).to_numpy()
        # The first vintage contains all earlier rows, which were released before it.
        is_archived = (release_days > np.nanmin(releases[:, 1])) & (
            release_days < period_ends + _MAX_RELEASE_DELAY_DAYS
        )
        known_days = np.maximum.accumulate(np.where(is_archived, np.fmax(release_days, period_ends), period_ends))
    is_latest = np.diff(known_days, append=np.inf) > 0  # of the rows that were released together

    def redate_rows(rows: Matrix) -> Matrix:
        rows = rows[np.isin(rows[:, 0], days[is_latest])]
        return np.column_stack([known_days[np.searchsorted(days, rows[:, 0])], rows[:, 1]])

    return {column: redate_rows(rows) for column, rows in points.items()}


@cache
def _get_federal_calendar() -> np.busdaycalendar:
    return np.busdaycalendar(holidays=np.array(get_federal_holidays(), "datetime64[D]"))


def _add_working_days(days: IntArray, count: int) -> IntArray:
    shifted = np.busday_offset(days.astype("datetime64[D]"), count, "backward", busdaycal=_get_federal_calendar())
    return shifted.view(np.int64)
