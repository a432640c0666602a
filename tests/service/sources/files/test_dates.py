import calendar

import pandas as pd
import pytest

from regimes.errors import RegimesError
from tests.service.sources.files.helpers import assert_read_error, list_remedies, read_content, read_dates


def make_csv(cells):
    return "Date;Close\n" + "".join(f"{cell};{100 + row}.5\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-15", "2024/3/15", "2024.03.15", "20240315", "15032024", "15.03.2024", "3/15/2024", "03/15/24"),
        *("Mar 15, 2024", "March 15th, 2024", "Friday, March 15, 2024", "15-Mar-24", "15MAR2024", "2024-Mar-15"),
        *("15. März 2024", "15 mars 2024", "ven. 15 mars 2024", "15 de marzo de 2024", "15 mrt 2024", "15 marca 2024"),
        *("15 de março de 2024", "15. maaliskuuta 2024", "2024年3月15日", "2024年03月15日(金)", "2024. 3. 15."),
        *("45366", "45366.75", "1710460800", "1710460800000", '="2024-03-15"', "20240315 160000"),
        *(
            "2024-03-15 00:00:00+09:00",
            "2024-03-15 23:00:00-05:00",
            "2024-03-15T23:59:59.999Z",
            "3/15/2024 4:00 PM EST",
        ),
        *("Fri Mar 15 00:00:00 EST 2024", "Fri Mar 15 2024 00:00:00 GMT+0900 (Japan Standard Time)"),
    ],
)
def test_every_date_format_gives_the_local_date(cell):
    assert read_dates(make_csv([cell])) == ["2024-03-15"]


@pytest.mark.parametrize(
    "names",
    [
        " ".join(calendar.month_abbr[1:]),
        "Jan Feb Mär Apr Mai Jun Jul Aug Sep Okt Nov Dez",
        "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
        "ene feb mar abr may jun jul ago sept oct nov dic",
        "gen feb mar apr mag giu lug ago set ott nov dic",
        "jan feb mrt apr mei jun jul aug sep okt nov dec",
        "jan fev mar abr mai jun jul ago set out nov dez",
        "jan. feb. mars apr. maj juni juli aug. sep. okt. nov. des.",
        "sty lut mar kwi maj cze lip sie wrz paź lis gru",
    ],
)
def test_month_names_are_parsed_in_each_language(names):
    assert read_dates(make_csv(f"15 {name} 2024" for name in names.split())) == [
        f"2024-{m:02}-15" for m in range(1, 13)
    ]


@pytest.mark.parametrize(
    "cells", [("202402", "202403"), ("2024-02", "2024-03"), ("Feb 24", "Mar 24"), ("02/2024", "2024Q1")]
)
def test_month_is_dated_by_its_last_day(cells):
    assert read_dates(make_csv(cells)) == ["2024-02-29", "2024-03-31"]


def test_ambiguous_date_order_requires_the_option():
    content = make_csv(["01/02/2024", "01/03/2024", "01/04/2024"])
    error = assert_read_error(content, "ambiguous_date_order", fields={"value": "01/02/2024", "line": 2})
    assert list_remedies(error) == ["date_order=dmy", "date_order=mdy"]
    assert read_dates(content, date_order="dmy")[0] == "2024-02-01"
    assert read_dates(content, date_order="mdy")[0] == "2024-01-02"


def test_one_unambiguous_row_determines_the_date_order():
    assert read_dates(make_csv(["01/02/2024"] * 1 + ["02/02/2024", "13/02/2024"]))[0] == "2024-02-01"


@pytest.mark.parametrize("style", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%y-%m-%d"])
@pytest.mark.parametrize(("step", "spacing"), [("MS", "monthly"), ("W-FRI", "weekly"), ("B", "daily")])
def test_date_order_is_inferred_from_the_sequence(style, step, spacing):
    index = pd.date_range("2021-01-01", periods=30, freq=step)
    table, summary = read_content(make_csv(index.strftime(style)))
    assert list(table.frame.index) == list(index + pd.offsets.MonthEnd() if step == "MS" else index)
    assert summary.spacing == spacing


def test_two_digit_years_are_never_far_in_the_future():
    assert read_dates(make_csv(["12/31/62", "12/31/99", "01/31/00"])) == ["1962-12-31", "1999-12-31", "2000-01-31"]


def test_nonexistent_date_does_not_change_the_date_order():
    cells = list(pd.bdate_range("2024-02-01", periods=20).strftime("%d/%m/%y"))
    content = make_csv([*cells, "31/02/24"])
    assert_read_error(content, "unreadable_date", "nonexistent_date", {"value": "31/02/24", "line": 22})


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("2024-02-30", "nonexistent_date"),
        ("2024-13-01", "nonexistent_date"),
        ("oops", "not_a_date"),
        ("", "not_a_date"),
        ("2024-01", "not_a_date"),
        ("Jan 16", "not_a_date"),
        ("2204-01-16", "outlier_date"),
    ],
)
@pytest.mark.parametrize("row", [0, 1, 3])
def test_invalid_date_error_reports_its_line(cell, reason, row):
    cells = ["2024-01-15", "2024-01-16", "2024-01-17"]
    cells.insert(row, cell)
    assert_read_error(make_csv(cells), "unreadable_date", reason, {"line": row + 2})


def test_dates_partially_swapped_by_a_spreadsheet_are_rejected():
    index = pd.bdate_range("2024-01-02", periods=40)
    cells = [day.strftime("%Y-%d-%m" if day.day <= 12 else "%d/%m/%Y") for day in index]
    assert_read_error(make_csv(cells), "ambiguous_date_order", "partially_swapped_dates")


def make_utc_csv(dates, date_format):
    return make_csv(
        str(int(timestamp.timestamp())) if date_format == "unix" else f"{timestamp:{date_format}}"
        for timestamp in dates
    )


@pytest.mark.parametrize("date_format", ["%Y-%m-%d %H:%M:%S+00:00", "%Y-%m-%dT%H:%M:%SZ", "unix"])
@pytest.mark.parametrize(
    "zone", ["Europe/London", "Europe/Berlin", "Asia/Kolkata", "Asia/Tokyo", "Australia/Sydney", "America/Toronto"]
)
def test_local_midnights_saved_in_utc_keep_their_local_dates(zone, date_format):
    local = pd.bdate_range("2024-03-01", "2024-04-30")
    content = make_utc_csv(local.tz_localize(zone).tz_convert("UTC"), date_format)
    assert read_dates(content) == local.strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize("date_format", ["%Y-%m-%d 15:00:00", "%Y-%m-%d 12:00:00+00:00", "%Y-%m-%d"])
def test_sunday_to_thursday_market_keeps_its_dates(date_format):
    local = pd.bdate_range("2024-03-01", "2024-04-30", freq="C", weekmask="Sun Mon Tue Wed Thu")
    assert read_dates(make_utc_csv(local, date_format)) == local.strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize(("first", "last"), [("1871-02-01", "1871-06-01"), ("1950", "1951"), ("1962", "1975")])
def test_unix_times_before_and_across_1970_are_parsed(first, last, scale):
    opens = pd.bdate_range(first, last, tz="UTC") + pd.Timedelta("14:30:00")
    assert (
        read_dates(make_csv(int(timestamp.timestamp()) * scale for timestamp in opens))
        == opens.strftime("%Y-%m-%d").tolist()
    )


@pytest.mark.parametrize("october", ["1871.1", "1871.10", "1871,1"])
def test_decimal_months_are_parsed(october):
    assert read_dates(make_csv(["1871.09", october, "1871.11"])) == ["1871-09-30", "1871-10-31", "1871-11-30"]


@pytest.mark.parametrize("cells", [("2020.1", "2020.2", "2020.3", "2020.4"), ("1871.04", "1871.13", "1871.21")])
def test_decimal_quarters_and_year_fractions_are_not_read_as_months(cells):
    with pytest.raises(RegimesError):
        read_content(make_csv(cells))


@pytest.mark.parametrize("spelling", ["{y}M{m:02}", "{y}m{m}", "{y}-M{m:02}", "{y} M{m:02}", "{y}:{m:02}"])
def test_statistical_months_are_parsed(spelling):
    months = pd.date_range("1960", periods=14, freq="ME")
    assert read_dates(make_csv(spelling.format(y=day.year, m=day.month) for day in months)) == list(
        map(str, months.date)
    )


@pytest.mark.parametrize(
    "spelling", ["{y}:Q{q}", "{y}-Q{q}", "{y} q{q}", "Q{q} {y}", "Q{q}/{y}", "{q}Q{y}", "{y}-T{q}", "{y}:{q}"]
)
def test_statistical_quarters_are_parsed(spelling):
    quarters = pd.date_range("1947", periods=9, freq="QE")
    assert read_dates(make_csv(spelling.format(y=day.year, q=day.quarter) for day in quarters)) == list(
        map(str, quarters.date)
    )


@pytest.mark.parametrize("scales", [(1, 10**3), (10**3, 10**6), (10**6, 10**3), (10**9, 1)])
def test_unix_times_may_change_their_unit(scales):
    days = pd.date_range("2024-12-20", periods=20, tz="UTC")
    cells = [int(day.timestamp()) * scales[day.year - 2024] for day in days]
    assert read_dates(make_csv(cells)) == list(map(str, days.date))


@pytest.mark.parametrize("cells", [("2020-W53", "2021W1"), ("2020-12-28/2021-01-03", "2021-01-04/2021-01-10")])
def test_weeks_are_dated_by_their_sunday(cells):
    assert read_dates(make_csv(cells)) == ["2021-01-03", "2021-01-10"]
