"""Trading calendars: deadlines, late inputs and inference from dates."""

from datetime import date, datetime
from functools import cache

import exchange_calendars
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.tseries.holiday import USFederalHolidayCalendar

from regime_service.calendars import (
    BUILT_IN_CALENDARS,
    closes_before_new_york,
    get_earliest_next_close,
    get_next_session,
    get_session_close,
    has_known_holidays,
    holiday_coverage,
    infer_calendar,
    infer_input_calendar,
    is_late,
    next_close,
    schedule,
    validate_calendar,
)
from tests.errors import raises_error

parse_date = date.fromisoformat
WEEKDAYS = pd.bdate_range("2021-01-01", "2024-06-28")


@cache
def get_sessions(code):
    return exchange_calendars.get_calendar(code, start="2021-01-01", end="2024-06-28").sessions


def drop_random_dates(dates, count):
    return dates.delete(np.random.default_rng(0).choice(len(dates) - 1, count, replace=False))


@pytest.mark.parametrize(
    ("name", "last", "due"),
    [
        ("XNYS", "2020-02-14", "2020-02-18 21:00"),  # a weekend and a holiday
        ("XNYS", "2020-03-06", "2020-03-09 20:00"),  # the clocks change
        ("NYSE", "2020-11-25", "2020-11-27 18:00"),  # an early close
        ("XNYS", "2001-09-10", "2001-09-17 20:00"),
        ("XNYS", "2019-12-31", "2020-01-02 21:00"),
        ("XNYS", "1927-12-30", "1928-01-03 21:00"),
        ("XNYS", "2061-07-01", "2061-07-05 20:00"),
        ("XLON", "2020-04-09", "2020-04-14 15:30"),
        ("XSAU", "2024-01-11", "2024-01-14 12:00"),
        ("XSHG", "2060-03-01", "2060-03-04 00:00"),  # its holidays are not known that far ahead
        ("24/7", "2020-12-24", "2020-12-26 00:00"),
        ("24/5", "2020-03-06", "2020-03-10 00:00"),
        ("weekdays", "2020-03-06", "2020-03-11 00:00"),
        ("weekdays", "2020-04-09", "2020-04-16 00:00"),
        ("sunday_thursday", "2020-03-05", "2020-03-10 00:00"),
        ("us_bonds", "2020-10-09", "2020-10-14 00:00"),
        ("weekly", "2020-03-06", "2020-03-14 00:00"),
        ("weekly", "2020-04-09", "2020-04-18 00:00"),
        ("weekly", "2020-03-02", "2020-03-16 00:00"),
        ("weekly", "2020-03-01", "2020-03-09 00:00"),
        ("monthly", "2020-01-01", "2020-03-01 00:00"),
        ("monthly", "2020-01-31", "2020-03-01 00:00"),
        ("quarterly", "2020-10-01", "2021-04-01 00:00"),
    ],
)
def test_next_close_of_each_calendar(name, last, due):
    assert next_close(name, parse_date(last)) == datetime.fromisoformat(f"{due}Z")


@given(st.sampled_from([*BUILT_IN_CALENDARS, "XNYS"]), st.dates(date(2015, 1, 1), date(2025, 1, 1)), st.integers(0, 9))
def test_daily_deadline_is_monotonic_in_last_bar(name, last, days):
    assert next_close(name, last).date() > last
    assert name == "weekly" or next_close(name, last + pd.Timedelta(days=days)) >= next_close(name, last)


@pytest.mark.parametrize("year", [1, 1850, 2400, 9000])
def test_dates_outside_holiday_tables_have_a_deadline(year):
    for name in ("XNYS", "us_bonds", "weekdays"):
        assert 0 < (next_close(name, date(year, 6, 10)).date() - date(year, 6, 10)).days < 7
    assert infer_calendar(
        pd.DatetimeIndex(np.busday_offset(f"{year:04}-01-01", np.arange(0, 400, 1.1).astype(int), "forward"))
    )


def test_earliest_next_close_excludes_holiday_allowance():
    assert get_earliest_next_close("weekdays", parse_date("2020-03-06")) == datetime.fromisoformat("2020-03-10 00:00Z")
    assert get_earliest_next_close("XNYS", parse_date("2020-02-14")) == next_close("XNYS", parse_date("2020-02-14"))


@pytest.mark.parametrize(
    ("name", "last", "reopens"),
    [
        ("XKAR", "2027-03-08", "2027-03-15"),  # Eid al-Fitr
        ("XIDX", "2028-02-24", "2028-03-03"),
        ("SSE", "2028-01-24", "2028-02-02"),  # the lunar new year
        ("XSHG", "2029-09-28", "2029-10-08"),  # Golden Week
    ],
)
def test_deadline_allows_for_festival_beyond_holiday_coverage(name, last, reopens):
    assert not has_known_holidays(name, parse_date(last))
    assert 0 <= (next_close(name, parse_date(last)).date() - parse_date(reopens)).days < 7
    assert (get_next_session(name, parse_date(last)) - parse_date(last)).days <= 3
    # On an ordinary Monday, only one unknown holiday is allowed for.
    assert next_close(name, parse_date("2029-11-12")) <= datetime.fromisoformat("2029-11-15 00:00Z")


@pytest.mark.parametrize("code", ["XSHG", "XIDX", "XKAR", "XSAU", "XSES", "XBKK"])
def test_real_closures_are_not_late_without_holiday_list(code, monkeypatch):
    session_dates = list(get_sessions(code).date)
    monkeypatch.setattr(schedule.exchanges, "get_date_bounds", lambda _: (date.min, date(2000, 1, 1)))
    monkeypatch.setattr(holiday_coverage, "get_holiday_coverage", schedule.exchanges.get_date_bounds)
    due = list(map(schedule._build_exchange_calendar(code).get_next_due_date, session_dates))
    assert [
        last
        for last, following, deadline in zip(session_dates, session_dates[1:], due, strict=False)
        if deadline < following
    ] == []
    # The median number of bars until the deadline.
    assert np.median(np.searchsorted(session_dates, due) - np.arange(len(session_dates))) == 2


def test_every_incomplete_holiday_list_is_declared():
    def count_holidays_per_year(code, years):
        days = np.arange(f"{years[0]}-01-01", f"{years[-1] + 1}-01-01", dtype="datetime64[D]")
        in_week, is_open = schedule.exchanges.classify_trading_days(code, days)
        return (in_week & ~is_open).sum() / len(years)

    for code in schedule.exchanges.list_exchanges():
        if code not in holiday_coverage.HOLIDAY_COVERAGE:
            assert (
                count_holidays_per_year(code, range(2030, 2037)) > count_holidays_per_year(code, range(2019, 2026)) - 2
            ), code


def test_session_close_requires_a_session_and_a_closing_time():
    assert get_session_close("XTKS", parse_date("2020-03-09")) == datetime.fromisoformat("2020-03-09 06:00Z")
    assert {
        get_session_close(name, parse_date("2020-02-17")) for name in ("XNYS", "weekdays", "weekly", "us_end_of_day")
    } == {None}


def test_closes_before_new_york():
    names = ["XNYS", "XTSE", "24/7", "us_end_of_day", "XLON", "XTKS", "weekdays"]
    assert [name for name in names if closes_before_new_york(name)] == ["XLON", "XTKS", "weekdays"]


def test_unknown_calendar_is_rejected_with_choices():
    with raises_error("unknown_calendar", calendar="MARS", choices=BUILT_IN_CALENDARS):
        validate_calendar("MARS")


@pytest.mark.parametrize(
    ("source", "last_row", "prices", "lag", "last_on_time", "first_late"),
    [
        ("us_bonds", "2020-03-02", "XNYS", 2, "2020-03-04", "2020-03-05"),
        ("us_bonds", "2020-10-08", "XNYS", 2, "2020-10-13", "2020-10-14"),  # nothing is posted on Columbus Day
        ("us_bonds", "2020-10-09", "XNYS", 1, "2020-10-13", "2020-10-14"),  # nor is there a row for it
        ("us_bonds", "2020-03-05", "24/7", 2, "2020-03-09", "2020-03-10"),
        ("XNYS", "2020-03-02", "XNYS", 0, "2020-03-02", "2020-03-03"),
        ("XNYS", "2020-03-02", "XLON", 0, "2020-03-03", "2020-03-04"),
        ("XNYS", "2020-02-14", "XLON", 1, "2020-02-18", "2020-02-19"),
        ("XLON", "2020-04-09", "XNYS", 0, "2020-04-13", "2020-04-14"),
        ("us_bonds", "2020-03-04", "weekly", 2, "2020-03-06", "2020-03-13"),
        ("weekly", "2020-03-06", "XNYS", 3, "2020-03-17", "2020-03-18"),
        ("monthly", "2020-01-01", "XNYS", 30, "2020-03-13", "2020-03-16"),
    ],
)
def test_input_is_late_once_its_lag_has_elapsed(source, last_row, prices, lag, last_on_time, first_late):
    assert not is_late(source, parse_date(last_row), prices, parse_date(last_on_time), lag)
    assert is_late(source, parse_date(last_row), prices, parse_date(first_late), lag)


@pytest.mark.parametrize("code", ["XNYS", "XLON", "XETR", "XPAR", "XTKS", "XHKG", "XASX", "XBOM", "XSAU", "XTAE"])
def test_exchange_is_inferred_from_holidays(code):
    assert infer_calendar(get_sessions(code)) == code
    # Paris has too few holidays to be identified from one year.
    assert infer_calendar(get_sessions(code)[: 520 if code == "XPAR" else 260]) == code
    assert infer_calendar(drop_random_dates(get_sessions(code), 4)) == code


@pytest.mark.parametrize(
    ("dates", "name"),
    [
        (WEEKDAYS, "24/5"),
        (WEEKDAYS[:30], "weekdays"),
        (WEEKDAYS[:1], "weekdays"),
        (WEEKDAYS[:0], "weekdays"),
        (drop_random_dates(WEEKDAYS, 40), "weekdays"),
        (WEEKDAYS - pd.Timedelta(days=1), "sunday_thursday"),
        (drop_random_dates(pd.date_range("2023", "2024"), 5), "24/7"),
        (pd.date_range("2020", "2024", freq="W-MON"), "weekly"),
        (pd.date_range("2020", "2024", freq="BME"), "monthly"),
        (pd.date_range("2000", "2020", freq="MS").union(WEEKDAYS), "24/5"),
        (pd.date_range("2020", "2024", freq="QS"), "quarterly"),
    ],
)
def test_dates_matching_no_exchange_get_a_generic_calendar(dates, name):
    assert infer_calendar(dates) == name


def test_input_calendar_allows_for_blanks_bond_holidays_and_gaps():
    bonds = get_sessions("XNYS").difference(USFederalHolidayCalendar().holidays("2021", "2025"))
    month_ends = pd.date_range("2021", "2024-05-31", freq="ME")
    assert {infer_input_calendar(dates) for dates in (bonds, WEEKDAYS, WEEKDAYS.union(month_ends))} == {"us_bonds"}
    assert [infer_input_calendar(get_sessions(code)) for code in ("XNYS", "XLON")] == ["XNYS", "XLON"]
    assert infer_input_calendar(drop_random_dates(bonds, 400)) == "irregular"


@pytest.mark.parametrize(("name", "code"), [("SPX", "XNYS"), ("FTSE", "XLON"), ("HYG", "XNYS"), ("GE", "XNYS")])
def test_calendar_of_real_prices_is_inferred(data_directory, name, code):
    dates = pd.read_csv(data_directory / f"prices/{name}.csv", usecols=[0], skiprows=2).iloc[:, 0]
    assert infer_calendar(pd.DatetimeIndex(dates)) == code


@pytest.mark.parametrize(("name", "lag"), [("DGS10", 2), ("T10Y2Y", 1), ("BAMLHYH0A0HYM2TRIV", 1), ("VIXCLS", 1)])
def test_real_series_without_holiday_rows_is_never_late(data_directory, name, lag):
    rows = (
        pd.read_csv(data_directory / f"macro/{name}.csv", index_col=0, parse_dates=True, na_values=".").dropna().index
    )
    days, calendar = get_sessions("XNYS"), infer_input_calendar(rows[rows <= "2024-06-28"])
    last_known_rows = rows[rows.searchsorted(days[:-lag], side="right") - 1]
    pairs = list(zip(last_known_rows.date, days[lag:].date, strict=True))
    assert [today for last, today in pairs if is_late(calendar, last, "XNYS", today, lag)] == []
