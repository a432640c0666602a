"""Several tables in one file."""

import pytest

from tests.service.sources.files.helpers import assert_read_error, list_remedies, read_columns
from tests.service.sources.files.test_formats import make_xlsx

TABLES = """Made from the 202401 database.

  Value Weighted Returns -- Monthly
,Lo 30,Hi 30
202301,1.5,2
202302,-99.99,3

  Equal Weighted Returns -- Monthly
,Lo 30,Hi 30
202301,4.5,5
202302,6,-999

  Value Weighted Returns -- Annual
,Lo 30,Hi 30
2023,7.5,8

  Firms in the top 10
,A,B,C,D,E
202301,1,2,3,4,5
202302,1,2,3,4,6

Copyright 2024 Someone
"""


@pytest.mark.parametrize("file", [TABLES, make_xlsx(S=[line.split(",") for line in TABLES.splitlines()])], ids=type)
def test_table_is_selected_by_number_title_or_title_substring(file):
    error = assert_read_error(file, "ambiguous_table", fields={"table_numbers": [1, 2, 4]})
    assert error.fields["choices"][1:] == ["Equal Weighted Returns -- Monthly", "Firms in the top 10"]
    assert list_remedies(error) == ["table=NAME"]
    assert read_columns(file, table="1") == {"Lo 30": [1.5, None], "Hi 30": [2, 3]}
    assert read_columns(file, table="equal") == {"Lo 30": [4.5, 6], "Hi 30": [5, None]}
    assert read_columns(file, table="Firms in the top 10")["E"] == [5, 6]
    assert_read_error(file, "unknown_table", table="value weighted")
    assert_read_error(file, "no_dates", table="annual")


def test_tables_with_equal_headers_are_distinguished_by_title():
    file = "AAA\nDate,Close\n2024-01-15,1\n2024-01-16,2\nBBB\nDate,Close\n2024-01-16,3\n"
    assert read_columns(file, table="BBB") == {"close": [3]}


@pytest.mark.parametrize(
    "between", ["Page 2\nDate,Close\n", "Date,Close\n", "Source: an exchange\nDate,Close\n", "Note,market closed\n"]
)
def test_pages_concatenated_files_and_remarks_form_one_table(between):
    file = f"Page 1\nDate,Close\n2024-01-15,1\n{between}2024-01-16,2\n"
    assert read_columns(file) == read_columns(file, table="1") == {"close": [1, 2]}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Alpha Corp\nDate,Close", "Beta Inc\nDate,Close"),
        ("Fund 1\nDate,Close", "Fund 2\nDate,Close"),
        ("Alpha\nCurrency: USD\nDate,Close", "Beta\nCurrency: USD\nDate,Close"),
        ("Ticker,AAA\nDate,Close", "Ticker,BBB\nDate,Close"),
        ("Date,Close", "Beta Inc\nDate,Close"),
        ("Alpha Corp\nDate,Close", "Beta Inc"),
    ],
)
def test_titled_tables_with_consecutive_dates_are_not_joined(first, second):
    file = f"{first}\n2024-01-15,1\n2024-01-16,2\n\n{second}\n2024-01-17,3\n2024-01-18,4\n"
    assert_read_error(file, "ambiguous_table")
    assert [list(read_columns(file, table=table).values()) for table in "12"] == [[[1, 2]], [[3, 4]]]


def test_yearly_files_of_one_series_are_joined():
    file = "".join(f"Alpha {year}\nDate,Close\n{year}-01-16,1\nPast results are no guide\n" for year in (2023, 2024))
    assert read_columns(file) == {"close": [1, 1]}
