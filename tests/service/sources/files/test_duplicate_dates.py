"""Files with several rows for one date."""

from datetime import date

import pytest

from tests.service.sources.files.helpers import assert_read_error, list_remedies, read_columns, read_content

FIRST_LINES = "Date,High,Low,Close,Volume,Trades\n2024-01-12,3,1,2,900,9\n"


def test_rows_with_equal_closes_are_merged():
    columns = read_columns(FIRST_LINES + "2024-01-15,3,1.5,2,800,NULL\n2024-01-15,2.5,1,2,900,7\n")
    assert columns == {"close": [2, 2], "high": [3, 3], "low": [1, 1], "volume": [900, 900], "Trades": [9, 7]}


@pytest.mark.parametrize("step", [1, -1])
def test_low_volume_duplicate_row_is_dropped(step):
    table, _ = read_content(FIRST_LINES + "".join(["2024-01-15,7,7,7,5,1\n", "2024-01-15,3,1,2,900,9\n"][::step]))
    assert table.frame.iloc[-1].tolist() == [2, 3, 1, 900, 9]
    assert table.notes[0].code == "conflicting_dates_resolved"
    assert table.notes[0].fields == {"date_count": 1, "date": date(2024, 1, 15), "policy": "volume"}


def test_second_instrument_is_not_dropped_as_odd_lots():
    rows = "".join(f"2024-01-{day},7,7,7,5,1\n2024-01-{day},3,1,2,900,9\n" for day in (15, 16, 17))
    assert_read_error(FIRST_LINES + rows, "conflicting_dates", fields={"date_count": 3})


@pytest.mark.parametrize("step", [1, -1])
def test_repeats_option_selects_a_row_by_file_order(step):
    rows = ["2024-01-15,1\n", "2024-01-16,2\n", "2024-01-16,3\n", "2024-01-17,4\n"][::step]
    content, (first, last) = "Date,Close\n" + "".join(rows), (2, 3)[::step]
    assert list_remedies(assert_read_error(content, "conflicting_dates")) == ["repeats=first", "repeats=last"]
    assert read_columns(content, repeats="first")["close"] == [1, first, 4]
    assert read_columns(content, repeats="last")["close"] == [1, last, 4]


def test_conflict_in_any_series_of_a_wide_file_is_rejected():
    expected_fields = {"values": [2.0, 3.0], "lines": [2, 3]}
    assert_read_error("Date,A,B\n2024-01-15,1,2\n2024-01-15,1,3\n", "conflicting_dates", fields=expected_fields)
    assert read_columns("Date,A,B\n2024-01-15,1,\n2024-01-15,,3\n") == {"A": [1], "B": [3]}


def test_intraday_volume_counts_a_duplicate_row_once():
    rows = ["10:00,1,5", "10:00,1,5", "10:00,2,3", "16:00,3,1"]
    assert read_columns("Date,Close,Volume\n" + "".join(f"2024-01-15 {row}\n" for row in rows))["volume"] == [9]
