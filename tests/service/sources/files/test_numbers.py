from datetime import date

import pytest

from tests.service.sources.files.helpers import assert_read_error, list_remedies, read_columns, read_content


def make_csv(*cells):
    return "Date;Close\n" + "".join(f"2024-01-{15 + row};{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    "cell",
    [
        *("1234.5", "1234,5", "1,234.5", "1.234,5", "1 234,5", "1\u202f234,5", "1'234.5", "1.2345e3", "1,2345E+03"),
        *("$1,234.50", "1.234,50 €", "CHF 1’234.50", "R$ 1.234,5", "1234,5 kr", "+1234.5", "１２３４.５", "1.2345K"),
    ],
)
def test_every_number_format_is_parsed(cell):
    assert read_columns(make_csv(cell))["close"] == [pytest.approx(1234.5)]


@pytest.mark.parametrize("cell", ["-0.5", "−0,5", "(0.5)", "($0.50)", "-$0.5", "0,5-", "-0.5%", "-.5"])
def test_negative_numbers_keep_their_sign(cell):
    assert read_columns(make_csv(cell))["close"] == [-0.5]


@pytest.mark.parametrize("cell", ["", ".", "null", "NaN", "#N/A N/A", "-", "ND", "n/a"])
def test_row_with_a_missing_value_is_kept_but_not_counted(cell):
    assert read_columns(make_csv("1.5", cell))["close"] == [1.5, None]
    summary = read_content(make_csv("1.5", cell))[1]
    assert (summary.rows, summary.rows_without_value, summary.last.day) == (1, 1, 15)


@pytest.mark.parametrize(("mark", "point", "comma"), [(",", 1234, 1.234), (".", 1.234, 1234)])
def test_ambiguous_decimal_mark_requires_the_option(mark, point, comma):
    content = make_csv(f"1{mark}234", "999")
    assert list_remedies(assert_read_error(content, "ambiguous_decimal")) == ["decimal=point", "decimal=comma"]
    assert read_columns(content, decimal="point")["close"] == [point, 999]
    assert read_columns(content, decimal="comma")["close"] == [comma, 999]


def test_unused_column_determines_the_decimal_mark():
    assert read_columns("Date;Close;Change %\n2024-01-15;1.234;0,5%\n") == {"close": [1234]}


def test_comma_separator_implies_a_decimal_point():
    assert read_columns("Date,Close\n2024-01-15,1.234\n") == {"close": [1.234]}


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        *((cell, "not_a_number") for cell in ("1.5x", "#DIV/0!", "inf", "1.2.3", "0x10", "12,34.5")),
        ("1e999", "infinite_number"),
        ("1,5", "inconsistent_decimal_mark"),
    ],
)
def test_unreadable_cell_error_reports_its_value_and_line(cell, reason):
    assert_read_error(make_csv("1.5", cell, "2.5"), "unreadable_number", reason, {"value": cell, "line": 3})


def test_unreadable_cell_of_an_optional_column_is_blank_with_a_note():
    table, _ = read_content("Date,Close,Volume\n2024-01-15,1.5,10\n2024-01-16,2.5,ten\n")
    assert table.frame["volume"].isna().tolist() == [False, True]
    note = table.notes[0]
    assert (note.code, note.fields["value"], note.fields["line"]) == ("unreadable_cell", "ten", 3)


def test_returns_are_compounded_only_with_the_option():
    content = ",Mkt-RF,RF\n20240115,10.00,0.01\n20240116,-50.00,0.01\n"
    assert read_columns(content)["Mkt-RF"] == [10, -50]
    assert read_columns(content, column="mkt-rf", returns="percent")["close"] == pytest.approx([110, 55])
    expected_fields = {"date": date(2024, 1, 16)}
    assert_read_error(
        content, "unreadable_number", "invalid_returns", expected_fields, column="mkt-rf", returns="fraction"
    )
