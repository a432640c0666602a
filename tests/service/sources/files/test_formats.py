import gzip
import io
import zipfile
from datetime import date
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlwt

from regime_service.sources.files import delimited, options, read_grid
from tests.errors import raises_error
from tests.service.sources.files.helpers import assert_read_error, read_columns, read_content, read_dates

ROWS = [["Date", "Close"], [date(2024, 1, 2), 1.234], [date(2024, 1, 3), 1.235], [date(2024, 1, 4), 1.236]]


def make_xlsx(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def make_parquet(table):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table, buffer, compression="zstd")
    return buffer.getvalue()


def make_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def assert_limit_exceeded(content, **fields):
    assert_read_error(content, "too_large", "file_limit_exceeded", fields)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    ("name", "cell"), [("Eröffnung", "1234,5 €"), ("Høy", "1\xa0234,5"), ("Índice año", "£1234,5")]
)
def test_small_files_in_common_encodings_are_decoded(encoding, name, cell):
    assert read_columns(f"Date;{name}\r\n2024-01-15;{cell}\r\n".encode(encoding)) == {name: [1234.5]}


@pytest.mark.parametrize("rows", [1, 2000])
@pytest.mark.parametrize(
    ("encoding", "header"),
    [
        ("gbk", "日期,收盘价,最高价,最低价"),
        ("gbk", "交易日期,收盘,最高,最低"),
        ("cp932", "データ日付,終値,高値,安値"),
        ("cp932", "日付,終値,高値,安値"),
        ("big5", "日期,收盤價,最高價,最低價"),
        ("cp949", "날짜,종가,고가,저가"),
        ("cp1252", "Date,Clôture ajustée,Plus haut,Plus bas"),
        ("cp1252", "Fecha,Último,Máximo,Mínimo"),
        ("cp1252", "Data,Preço,Máxima,Mínima"),
        ("cp1252", "Datum,Stängning,Högsta,Lägsta"),
    ],
)
def test_encoding_of_a_short_header_is_detected(encoding, header, rows):
    lines = [f"{day:%Y/%m/%d},2,3,1" for day in pd.bdate_range("2010", periods=rows)]
    assert (
        list(read_content("\r\n".join([header, *lines]).encode(encoding))[1].columns.values()) == header.split(",")[1:]
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_non_ascii_text_late_in_a_file_is_decoded(encoding):
    days = pd.bdate_range("1980", periods=12_000).strftime("%Y-%m-%d")
    lines = [f"{day},{name},2.5" for name in ("Orange", "Société Générale") for day in days]
    table, _ = read_content("\n".join(["Date,Name,Close", *lines, ""]).encode(encoding))
    assert list(table.frame) == ["Orange", "Société Générale"]


def test_encoding_option_overrides_detection():
    assert read_columns("Дата,Откр.,Цена\n2024/1/15,1,2\n".encode("cp1251"), encoding="windows-1251") == {"close": [2]}
    assert_read_error("a", "invalid_input", "unknown_encoding", {"encoding": "zip"}, encoding="zip")


def test_sheet_with_the_table_is_selected():
    table, summary = read_content(make_xlsx(Notes=[["Saved", date(2024, 2, 1)]], Daily=[["Title"], [], *ROWS]))
    assert table.frame["close"].tolist() == [1.234, 1.235, 1.236]
    assert (summary.format, summary.sheet, summary.header_line) == ("xlsx", "Daily", 3)


def test_several_sheets_with_tables_require_the_sheet_option():
    content = make_xlsx(One=ROWS, Two=[*ROWS, [date(2024, 1, 5), 9]])
    assert_read_error(content, "ambiguous_sheet", fields={"choices": ["One", "Two"]})
    assert read_columns(content, sheet="two")["close"][-1] == read_columns(content, sheet="3")["close"][-1] == 9
    assert "One" in assert_read_error(content, "unknown_sheet", sheet="Three").fields["choices"]


def test_sheet_may_mix_numeric_and_text_cells():
    file = make_xlsx(S=[*ROWS, ["15.01.2024", "1,5"], [45307, "#N/A"]])
    assert read_columns(file)["close"] == [1.234, 1.235, 1.236, 1.5, None]
    assert read_dates(file)[-2:] == ["2024-01-15", "2024-01-16"]
    file = make_xlsx(S=[*ROWS, [date(2024, 1, 5), "#DIV/0!"]])
    assert_read_error(file, "unreadable_number", "not_a_number", {"value": "#DIV/0!", "line": 5})


def test_csv_pasted_into_one_column_is_split():
    assert read_columns(make_xlsx(S=[["Date,Close"], ["2024-01-15,1.5"]])) == {"close": [1.5]}


def test_xls_workbook_is_read():
    book, buffer = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("Prices")
    for line, (day, close) in enumerate(ROWS):
        sheet.write(line, 0, day, xlwt.easyxf(num_format_str="DD/MM/YY"))
        sheet.write(line, 1, close)
    book.save(buffer)
    assert read_columns(buffer.getvalue()) == {"close": [1.234, 1.235, 1.236]}
    assert read_dates(buffer.getvalue())[0] == "2024-01-02"


def test_xls_hidden_sheets_error_cells_times_and_epoch_are_read():
    book, buffer = xlwt.Workbook(), io.BytesIO()
    book.dates_1904 = True
    visible, hidden = book.add_sheet("Shown"), book.add_sheet("Hidden")
    hidden.visibility = 1
    for sheet in (visible, hidden):
        for column, name in enumerate(["Date", "Time", "Close"]):
            sheet.write(2, column, name)
        for line, (day, hour) in enumerate([(2, 16), (2, 10), (3, 10), (3, 16)], 3):
            sheet.write(line, 0, date(2024, 1, day), xlwt.easyxf(num_format_str="DD/MM/YY"))
            sheet.write(line, 1, hour / 24, xlwt.easyxf(num_format_str="h:mm"))
            if sheet is hidden and line == 4:
                sheet.row(line).set_cell_error(2, "#DIV/0!")
            else:
                sheet.write(line, 2, line)
    book.save(buffer)
    assert (read_dates(buffer.getvalue()), read_columns(buffer.getvalue())) == (
        ["2024-01-02", "2024-01-03"],
        {"close": [3, 6]},
    )
    assert_read_error(
        buffer.getvalue(), "unreadable_number", "not_a_number", {"value": "#DIV/0!", "line": 5}, sheet="hidden"
    )


def test_parquet_keeps_local_dates_and_two_level_column_names():
    index = pd.date_range("2024-01-15", periods=2, tz="Asia/Tokyo")
    names = pd.MultiIndex.from_product([["Close", "High"], ["A", "B"]])
    file = pd.DataFrame([[1.234, 2, 9, 9], [3, 4, 9, 9]], index, names).to_parquet()
    assert read_columns(file) == {"A": [1.234, 3], "B": [2, 4]}
    assert read_dates(file) == ["2024-01-15", "2024-01-16"]


def test_parquet_with_integer_decimal_and_nested_columns_is_read():
    table = pa.table({"date": [20240115, 20240116], "close": [Decimal("1.234"), None], "tags": [[1], [2]]})
    assert read_columns(make_parquet(table)) == {"close": [1.234, None]}


@pytest.mark.parametrize("compress", [gzip.compress, lambda content: make_zip(prices=content)])
def test_compressed_file_is_decompressed_up_to_the_limit(compress):
    assert read_columns(compress(b"Date,Close\n2024-01-15,1.5\n")) == {"close": [1.5]}
    for content in (compress(b"0" * 1001), b"0" * 1001):
        with raises_error("file_limit_exceeded", limit=1000):
            read_grid(content, max_bytes=1000)


def test_corrupt_file_is_rejected():
    for file in (make_xlsx(S=ROWS), make_parquet(pa.table({"a": [1]})), b"\xd0\xcf\x11\xe0" + bytes(2000)):
        assert_read_error(file[:-40], "unreadable_file", "corrupt_file")


def test_oversized_sheet_extent_is_rejected_before_loading():
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(buffer)
    assert_limit_exceeded(buffer.getvalue(), unit="cells in its sheets")


def test_shared_string_counts_once_per_referencing_cell():
    with zipfile.ZipFile(io.BytesIO(make_xlsx(S=ROWS))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["xl/sharedStrings.xml"] = f"<sst><si><t>{'x' * 30_000}</t></si></sst>"
    rows = '<row><c t="s"><v>0</v></c></row>' * 20_000
    members["xl/worksheets/sheet2.xml"] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    assert_limit_exceeded(make_zip(**members), unit="bytes once unpacked")


def test_parquet_that_decodes_beyond_the_limit_is_rejected():
    text = pa.DictionaryArray.from_arrays(pa.array([0] * 10_000), ["x" * 100_000])
    assert_limit_exceeded(make_parquet(pa.table({"date": text})), unit="bytes once unpacked")


@pytest.mark.parametrize(
    ("module", "limit", "unit"),
    [
        (options, "MAX_ROWS", "rows"),
        (options, "MAX_COLUMNS", "columns"),
        (options, "MAX_CELLS", "cells"),
        (delimited, "MAX_LINE_BYTES", "bytes on one line"),
        (delimited, "MAX_RAGGED_CELLS", "cells on lines of uneven length"),
    ],
)
def test_exceeded_limit_is_reported_with_its_unit(module, limit, unit, monkeypatch):
    monkeypatch.setattr(module, limit, 2)
    assert_limit_exceeded("Title\nDate,High,Close\n2024-01-15,1,1\n2024-01-16,1,1\n", limit=2, unit=unit)
