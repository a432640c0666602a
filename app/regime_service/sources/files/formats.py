"""Detects a file's format from its content and loads its cells. Size limits are checked before decompression."""

import codecs
import gzip
import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pyarrow.parquet
lazy import xlrd
lazy from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from regime_service.sources.files.columns import select_by_name_or_number
from regime_service.sources.files.delimited import read_delimited_text, split_single_column, trim_whitespace
from regime_service.sources.files.grid import CellGrid
from regime_service.sources.files.json_tables import JSON_START, JsonTable, read_json_tables
from regime_service.sources.files.options import (
    MAX_UNPACKED_BYTES,
    ReadOptions,
    check_limit,
    check_shape,
    quote_text,
)
from regime_service.sources.files.xml_spreadsheet import is_xml_spreadsheet, read_xml_sheets
from regimes.errors import RegimesError

MAX_SHEET_CELLS = 10_000_000
_ZIP_MAGIC, _GZIP_MAGIC, _XLS_MAGIC, _PARQUET_MAGIC = b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0", b"PAR1"
_MAX_ARCHIVE_MEMBERS = 2_000
# The visibility of each sheet by name, and a function that reads a sheet's rows.
_Workbook = tuple[dict[str, bool], Callable[[str], list[list[Any]]]]


def read_sheets(content: bytes, options: ReadOptions, max_bytes: int) -> list[CellGrid]:
    """Load every row, including titles and headers: one grid, or one for each visible sheet of a workbook."""
    check_limit(len(content), max_bytes, "bytes")
    if not content or content.isspace():
        raise RegimesError("The file is empty. It needs a column of dates and a column of values.", "empty_file")
    try:
        b"a".decode(options.encoding or "ascii", errors="replace")
    except LookupError, ValueError:
        message = (
            f"There is no encoding {quote_text(options.encoding or '')}. Give a name such as utf-8, cp1250 or cp932."
        )
        raise RegimesError(message, reason="unknown_encoding", encoding=options.encoding) from None
    try:
        content = _decompress(content, max_bytes)
        if content.startswith(_ZIP_MAGIC):
            return _read_workbook("xlsx", _open_xlsx(content), options.sheet)
        if content.startswith(_XLS_MAGIC):
            return _read_workbook("xls", _open_xls(content), options.sheet)
        start = len(content[:12]) - len(content[:12].lstrip(codecs.BOM_UTF8))  # iShares writes two byte order marks
        if is_xml_spreadsheet(content[start : start + 4096]):
            sheets = read_xml_sheets(content[start:], MAX_SHEET_CELLS)
            return _read_workbook("xml", (dict.fromkeys(sheets, True), sheets.__getitem__), options.sheet)
        if JSON_START.match(content, start):
            return _build_json_grids(read_json_tables(content[start:]), options.sheet)
        return [
            _read_parquet(content)
            if content.startswith(_PARQUET_MAGIC)
            else read_delimited_text(content, options.encoding)
        ]
    except RegimesError, MemoryError, KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # the libraries' error types differ, and calamine's panics are not Exceptions
        message = f"The file is corrupt, truncated or password-protected ({quote_text(str(error))}). Save it again."
        raise RegimesError(message, "unreadable_file", reason="corrupt_file") from error


def _decompress(content: bytes, max_bytes: int) -> bytes:
    """Return the single file in a gzip or zip archive. Other content, including xlsx, is returned unchanged."""
    if content.startswith(_GZIP_MAGIC):
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(max_bytes + 1)
    elif content.startswith(_ZIP_MAGIC):
        archive = _open_zip(content)
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if "[Content_Types].xml" in names or "mimetype" in names:
            return content
        if len(names) != 1:
            raise RegimesError(
                f"The archive holds {len(names)} files. Unpack it and choose one.",
                "unreadable_file",
                reason="not_single_file_archive",
                file_count=len(names),
            )
        check_limit(archive.getinfo(names[0]).file_size, max_bytes, "bytes once unpacked")
        content = archive.open(names[0]).read(max_bytes + 1)
    check_limit(len(content), max_bytes, "bytes once unpacked")
    return content


def _open_zip(content: bytes) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(io.BytesIO(content))
    check_limit(len(archive.infolist()), _MAX_ARCHIVE_MEMBERS, "packed files")
    check_limit(sum(member.file_size for member in archive.infolist()), MAX_UNPACKED_BYTES, "bytes once unpacked")
    return archive


def _check_xlsx_limits(content: bytes) -> None:
    """Raise `too_large` if loading the workbook would exceed the cell or size limit.

    Calamine allocates the bounding rectangle of a sheet's cells, so one distant cell in a small file could exhaust
    memory.
    """
    archive = _open_zip(content)
    if not any(name.lower().endswith("workbook.xml") for name in archive.namelist()):
        raise RegimesError(
            "This document type is not supported. Save it as xlsx or CSV.",
            "unreadable_file",
            reason="unsupported_document",
        )
    # Calamine also copies a shared string into each cell that refers to it.
    strings_name = next((name for name in archive.namelist() if name.lower().endswith("sharedstrings.xml")), None)
    shared_strings = archive.open(strings_name).read(MAX_UNPACKED_BYTES) if strings_name else b""
    string_sizes = np.diff(
        np.fromiter((end.end() for end in re.finditer(rb"</si>|<si/>", shared_strings)), np.int64), prepend=0
    )
    cell_count, text_bytes = 0, 0
    for member in archive.infolist():
        row_count, column_count, tail = 0, 0, b""
        with archive.open(member) as stream:  # reading to the end also verifies the declared size
            while chunk := stream.read(2**22):
                if references := re.findall(rb"r=[\"']([A-Za-z]{1,7})(\d{1,10})[\"']", tail + chunk):
                    letters, numbers = zip(*references, strict=True)
                    row_count = max(row_count, *map(int, set(numbers)))
                    column_count = max(column_count, *map(_parse_column_letters, set(letters)))
                    check_limit(cell_count + row_count * column_count, MAX_SHEET_CELLS, "cells in its sheets")
                if string_sizes.max(initial=0) > MAX_UNPACKED_BYTES / MAX_SHEET_CELLS:
                    string_indices = re.findall(rb"t=[\"']s[\"'][^<>]{0,99}>\s{0,99}<v>(\d{1,9})", chunk)
                    text_bytes += int(string_sizes.take(np.array(string_indices, dtype=np.int64), mode="clip").sum())
                    check_limit(text_bytes, MAX_UNPACKED_BYTES, "bytes once unpacked")
                tail = chunk[-32:]
        cell_count += row_count * column_count


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - 64) * 26**exponent for exponent, letter in enumerate(reversed(letters.upper())))


def _open_xlsx(content: bytes) -> _Workbook:
    _check_xlsx_limits(content)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))

    def read_rows(name: str) -> list[list[Any]]:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        check_limit(sheet.height * sheet.width, MAX_SHEET_CELLS, "cells in its sheets")
        return [[""] * sheet.width] * (sheet.start or (0,))[0] + sheet.to_python(preserve_errors=True)

    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    return {sheet.name: sheet.visible == SheetVisibleEnum.Visible for sheet in sheets}, read_rows


def _open_xls(content: bytes) -> _Workbook:
    workbook = xlrd.open_workbook(file_contents=content, logfile=io.StringIO(), ragged_rows=True)

    def convert_cell(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE and 0 <= cell.value < 1e6:
            timestamp = xlrd.xldate_as_datetime(cell.value, workbook.datemode)
            return timestamp.time() if cell.value < 1 else timestamp if cell.value % 1 else timestamp.date()
        return xlrd.error_text_from_code[cell.value] if cell.ctype == xlrd.XL_CELL_ERROR else cell.value

    visible = {sheet.name: not sheet.visibility for sheet in workbook.sheets()}
    return visible, lambda name: [list(map(convert_cell, row)) for row in workbook.sheet_by_name(name).get_rows()]


def _build_json_grids(tables: list[JsonTable], requested_sheet: str | None) -> list[CellGrid]:
    if requested_sheet is not None:
        tables = [tables[select_by_name_or_number("sheet", [table.name for table in tables], requested_sheet)]]
    grids = []
    for name, header, rows in tables:
        check_shape(len(rows), max(map(len, rows)))
        grid = _build_sheet_grid("json", [["" if cell is None else cell for cell in row] for row in rows])
        grids.append(replace(grid, header=header if len(header) == len(grid.columns) else [], sheet=name or None))
    return grids


def _read_workbook(file_format: str, workbook: _Workbook, requested_sheet: str | None) -> list[CellGrid]:
    visible, read_rows = workbook
    names = list(visible)
    grids, cell_count, text_bytes = [], 0, 0
    for name in (
        filter(visible.get, names)
        if requested_sheet is None
        else [names[select_by_name_or_number("sheet", names, requested_sheet)]]
    ):
        rows = read_rows(name)
        width = max(map(len, rows), default=0)
        check_shape(len(rows), width)
        check_limit(cell_count := cell_count + len(rows) * width, MAX_SHEET_CELLS, "cells in its sheets")
        grids.append(replace(_build_sheet_grid(file_format, rows), sheet=name))
        text_bytes += sum(column.nbytes for column in grids[-1].columns)
        check_limit(text_bytes, MAX_UNPACKED_BYTES, "bytes once unpacked")
    return grids or [_build_sheet_grid(file_format, [])]


def _build_sheet_grid(file_format: str, rows: list[list[Any]]) -> CellGrid:
    columns, numeric_cell_masks = [], {}
    for column, cells in enumerate(zip_longest(*rows, fillvalue="")):
        numeric_cell_masks[column] = np.array([type(cell) in (float, int) for cell in cells], dtype=np.bool_)
        text = [
            repr(cell).removesuffix(".0") if type(cell) is float else str(getattr(cell, "value", cell))
            for cell in cells
        ]
        columns.append(trim_whitespace(pa.array(text, pa.string())))
    if len(columns) == 1:
        return replace(split_single_column(columns[0]), format=file_format)
    return CellGrid(file_format, columns, np.arange(len(rows)) + 1, numeric_cell_masks=numeric_cell_masks)


def _read_parquet(content: bytes) -> CellGrid:
    metadata = pyarrow.parquet.read_metadata(pa.BufferReader(content))
    check_shape(metadata.num_rows, metadata.num_columns)
    uncompressed_bytes = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_limit(uncompressed_bytes, MAX_UNPACKED_BYTES, "bytes once unpacked")
    names = [field.name for field in metadata.schema.to_arrow_schema() if not pa.types.is_nested(field.type)]
    # Keep strings dictionary-encoded until their decoded size has been checked.
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(content), read_dictionary=names)
    table = file.read(names, use_threads=False)
    header, columns, text_bytes = [], [], 0
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        cells = chunks.combine_chunks()
        if pa.types.is_dictionary(cells.type):
            if pa.types.is_string(cells.type.value_type) or pa.types.is_binary(cells.type.value_type):
                text_bytes += pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
                check_limit(text_bytes, MAX_UNPACKED_BYTES, "bytes once unpacked")
            cells = cells.dictionary_decode()
        if pa.types.is_decimal(cells.type):
            cells = cells.cast(pa.string()).cast(pa.float64())
        if pa.types.is_timestamp(cells.type):
            cells = cells.cast(pa.timestamp("s", cells.type.tz), safe=False)
        elif not any(is_type(cells.type) for is_type in (pa.types.is_floating, pa.types.is_integer, pa.types.is_date)):
            cells = trim_whitespace(cells.cast(pa.string()).fill_null(""))
        cells.validate(full=True)
        is_pandas_index = name.startswith("__index_level_")  # row numbers or dates
        if not (is_pandas_index and pa.types.is_integer(cells.type)):
            header.append("" if is_pandas_index else name.strip())
            columns.append(cells)
    return CellGrid("parquet", columns, np.arange(1, table.num_rows + 1), header=header)
