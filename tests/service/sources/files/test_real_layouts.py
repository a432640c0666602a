"""Imitations of vendors' files with their expected readings."""

import csv
import shlex

import pytest

from regime_service.sources.files import select_series
from tests.service.sources.files.helpers import read_columns, read_content


def test_imitations_have_their_expected_readings(data_directory):
    directory = data_directory / "misread_files"
    for expected in csv.DictReader((directory / "expected.csv").read_text().splitlines()):
        words = shlex.split(expected["options"])
        options = {flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)}
        table, summary = read_content((directory / expected["file"]).read_bytes(), **options)
        values = select_series(table.frame).dropna()
        actual = (summary.columns[values.name], len(values), str(summary.first), str(summary.last), values.iloc[-1])
        assert actual == (
            expected["column"],
            int(expected["rows"]),
            expected["first"],
            expected["last"],
            pytest.approx(float(expected["last_value"])),
        ), expected["file"]


def test_xml_spreadsheet_with_skipped_cells_and_bare_ampersands():
    def make_row(day, close):
        return (
            f'<Row><Cell><Data ss:Type="DateTime">{day}T00:00:00.000</Data></Cell>'
            f'<Cell ss:Index="3"><Data ss:Type="Number">{close}</Data></Cell></Row>'
        )

    namespace = "urn:schemas-microsoft-com:office:spreadsheet"
    content = (
        f'\ufeff\ufeff<?xml version="1.0"?><Workbook xmlns="{namespace}" xmlns:ss="{namespace}"><Worksheet ss:Name="P">'
        '<Table><Row ss:Index="2"><Cell ss:MergeAcross="1"><Data ss:Type="String">Date</Data></Cell>'
        f'<Cell><Data ss:Type="String">S&P</Data></Cell></Row>{make_row("2024-01-15", 1.125)}'
        f"{make_row('2024-01-16', 2.375)}</Table></Worksheet></Workbook>"
    )
    assert read_columns(content) == {"S&P": [1.125, 2.375]}


def test_negative_adjusted_closes_are_replaced_only_for_their_ticker():
    rows = "".join(f"2024-01-1{day},A,{10 + day},{day - 7}\n2024-01-1{day},B,{10 + day},{day}\n" for day in (5, 6, 8))
    assert read_columns(f"Date,Ticker,Close,Adj Close\n{rows}") == {"A": [15, 16, 18], "B": [5, 6, 8]}


@pytest.mark.parametrize(
    ("unit", "rise", "fall"), [("fraction", 0.1, -0.5), ("gross", 1.1, 0.5), ("gross_percent", 110, 50)]
)
def test_every_column_of_a_wide_file_of_returns_is_compounded(unit, rise, fall):
    columns = read_columns(f"Date,A,B\n2024-01-15,{rise},\n2024-01-16,{fall},{rise}\n", returns=unit)
    assert columns == {"A": pytest.approx([110, 55]), "B": [None, pytest.approx(110)]}
