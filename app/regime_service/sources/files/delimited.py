"""Delimited text: detects the encoding and separator, and splits the lines into cells."""

import csv
import io
import re
import statistics
from collections import Counter
from dataclasses import replace

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from regime_service.sources.files.dates import WRITTEN_DATE, score_date_cells
from regime_service.sources.files.grid import CellGrid, get_text_bytes, match_regex
from regime_service.sources.files.options import (
    MAX_COLUMNS,
    MAX_TITLE_ROWS,
    check_limit,
    check_shape,
    quote_text,
    truncate_text,
)
from regimes.errors import RegimesError

MAX_RAGGED_CELLS = 5_000_000
MAX_LINE_BYTES = 2**19
# With more candidate code pages, chardet often detects a Western header as Russian or Polish.
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 gb18030 cp932 cp949 cp950"
_ASCII_LINES = re.compile(rb"(?m)^[^\0\n\x80-\xff]*+(?:\n|\Z)")
_NUMBERS_TO_SPACES = bytes.maketrans(bytes(range(ord("!"), ord("@"))) + b"\t\r\n", b" " * 34)
_SEPARATORS = "\t;|,"
_SAMPLE_BYTES = 2**20


def read_delimited_text(content: bytes, encoding: str | None) -> CellGrid:
    """Decode `content` with `encoding`, or a detected one, and split it into cells."""
    # chardet is trained on prose, so remove the numbers, which would outweigh a table's few words.
    words = _ASCII_LINES.sub(b"", content[: 2**12 if content.isascii() else 2**24]).translate(_NUMBERS_TO_SPACES)
    encoding = encoding or chardet.detect(words, include_encodings=_ENCODINGS.split())["encoding"]
    if encoding is None:
        raise RegimesError(
            "The file is not text, a workbook or Parquet. Save it as CSV.", "unreadable_file", reason="binary_content"
        )
    grid = _split_text(content.decode(encoding, errors="replace").encode(errors="replace"))
    return replace(grid, encoding=None if content.isascii() else encoding)


def _split_text(text: bytes, split_quoted_lines: bool = True) -> CellGrid:
    """Split UTF-8 text into cells.

    Ragged lines are padded or truncated, and `row_widths` has their original widths. With `split_quoted_lines`, a file
    whose lines are each one quoted cell is split again.
    """
    if b"\r" in text:
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    text = text.rstrip(b"\x00\x1a")
    if re.match(rb'\s*(<(!doctype|html|\?xml|table|head|body)|\[?\s*\{\s*"|%PDF)', text[:200], re.IGNORECASE):
        message = "The file is a web page, XML, PDF or JSON not in UTF-8; a download may have failed. Save it as CSV."
        raise RegimesError(message, "unreadable_file", reason="unsupported_text_format")
    line_break_count = text.count(b"\n")
    check_shape(line_break_count, 1)
    if declaration := re.match(rb'"?sep=([\t -/:-@|~^])"?[,;\t]*\n', text[:_SAMPLE_BYTES], re.IGNORECASE):
        text = text[declaration.end() - 1 :]
    sample = _sample_lines(text)
    separator, sample_text = declaration[1].decode() if declaration else _detect_separator(sample), "\n".join(sample)
    if separator == " ":
        gap_pattern = rb" {2,}" if all(re.search(r"\S {2,}\S", line) for line in sample[-5:]) else rb'("[^"\n]*")| +'
        text = re.sub(
            gap_pattern, lambda gap: gap[1] if gap.lastindex else b"\t", re.sub(rb"(?m)^ +|(?<! ) +$", b"", text)
        )
    delimiter = "\t" if separator == " " else separator
    if is_padded := f'{delimiter} "' in sample_text:
        text = text.replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode())
    rows = _split_lines(_sample_lines(text) if is_padded or separator == " " else sample, delimiter)
    widths = [len(row) for row in rows if len(row) > 1] or [1]
    modal_width, width = statistics.mode(widths), max(widths)
    check_shape(line_break_count, width)
    grid = _parse_cells(text, delimiter, modal_width, width)
    if len(grid) < line_break_count + (not text.endswith(b"\n")):
        _check_unclosed_quote(grid, delimiter)
    if (
        split_quoted_lines
        and width == 1
        and any(line.startswith('"') and re.search(r"\d[,;\t]", line) for line in sample)
    ):
        return split_single_column(grid.columns[0])
    unterminated_line = None if text.endswith(b"\n") or not len(grid) else int(grid.line_numbers[-1])
    if unterminated_line and grid.row_widths is not None and text[text.rfind(b"\n") + 1 :].count(b'"') % 2:
        grid.row_widths[-1] = 0  # the file is truncated inside quotes
    has_quoted_numbers = bool(re.search(r'"[^"a-zA-Z,\n]*\d[.,]\d{3}"', sample_text))
    return replace(
        grid, separator=separator, has_quoted_numbers=has_quoted_numbers, unterminated_line=unterminated_line
    )


def split_single_column(cells: pa.Array) -> CellGrid:
    """Split CSV lines that a spreadsheet imported, and saved, as a single column."""
    return _split_text(("\n".join(cells.to_pylist()) + "\n").encode(), split_quoted_lines=False)


def _sample_lines(text: bytes) -> list[str]:
    """Return the first complete, non-blank lines."""
    lines = text[:_SAMPLE_BYTES].split(b"\n", 4 * MAX_TITLE_ROWS)
    check_limit(max(map(len, lines[:-1] or lines)), MAX_LINE_BYTES, "bytes on one line")
    complete_lines = lines[:-1] if len(lines) > 4 * MAX_TITLE_ROWS or len(text) > _SAMPLE_BYTES else lines
    return [line.decode(errors="replace") for line in list(filter(bytes.strip, complete_lines))[: 2 * MAX_TITLE_ROWS]]


def _split_lines(lines: list[str], separator: str) -> list[list[str]]:
    """Split each line separately, so that a stray quote affects only its own line."""
    try:
        return [next(csv.reader([line], delimiter=separator, skipinitialspace=separator == " "), []) for line in lines]
    except csv.Error as error:
        raise RegimesError(
            f"The file is not a table: {error}. Save it as CSV.", "unreadable_file", reason="invalid_csv"
        ) from error


def _detect_separator(sample: list[str]) -> str:
    """Return the separator that isolates dates on the most lines or, without dates, gives the most uniform width."""
    sample = sample[:10] + sample[10:][-30:]
    rows_by_separator = {
        separator: _split_lines(sample, separator)
        for separator in _SEPARATORS
        if any(separator in line for line in sample)
    }

    def score_rows(rows: list[list[str]]) -> tuple[int, int]:
        rows = [row for row in rows if len(row) > 1]
        cells = [(row_index, cell.strip()) for row_index, row in enumerate(rows) for cell in row[:12]]
        is_date = score_date_cells(pa.array([cell for _, cell in cells], pa.string())) == WRITTEN_DATE
        uniform_count = max(Counter(map(len, rows)).values(), default=0)
        return len({cells[index][0] for index in np.flatnonzero(is_date)}), uniform_count

    if len(rows_by_separator) == 1 and not (" " in sample[-1] and "," in rows_by_separator):
        return next(iter(rows_by_separator))
    scores = {separator: score_rows(rows) for separator, rows in rows_by_separator.items()}
    best_separator = max(scores, key=lambda separator: scores[separator], default=",")
    dated_count, uniform_count = scores.get(best_separator, (0, 0))
    space_score = score_rows(_split_lines(sample, " "))
    return (
        " "
        if not dated_count
        and (space_score[0] > len(sample) / 2 or (not uniform_count and space_score[1] == len(sample)))
        else best_separator
    )


def _parse_cells(text: bytes, delimiter: str, modal_width: int, width: int) -> CellGrid:
    """Parse lines of `modal_width` with Arrow, and split the few ragged lines in Python, keeping the line order."""
    ragged_lines: dict[int, str] = {}
    ragged_cell_count = 0

    def collect_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        nonlocal ragged_cell_count
        ragged_cell_count += max(width, row.actual_columns, 10)
        ragged_lines[row.number - 1] = row.text
        return "skip" if ragged_cell_count <= MAX_RAGGED_CELLS else "error"

    names = [str(column) for column in range(modal_width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text if text.endswith(b"\n") else text + b"\n"),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**22),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=collect_ragged_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        check_limit(ragged_cell_count, MAX_RAGGED_CELLS, "cells on lines of uneven length")
        check_limit(max(map(len, io.BytesIO(text))), MAX_LINE_BYTES, "bytes on one line")
        raise
    column_chunks, row_count = [column.chunks for column in table.columns], table.num_rows + len(ragged_lines)
    del table  # frees each column's chunks as soon as they are concatenated
    rows = _split_lines(list(ragged_lines.values()), delimiter)
    width = max(width, min(max(map(len, rows), default=0), max(width + 1, MAX_RAGGED_CELLS // row_count), MAX_COLUMNS))
    widths = np.full(row_count, modal_width, dtype=np.int64)
    widths[list(ragged_lines)] = [len(row) for row in rows]
    line_order = (
        np.argsort(np.argsort(np.isin(np.arange(row_count), list(ragged_lines)), kind="stable"))
        if ragged_lines
        else None
    )
    columns = []
    for column in range(width):
        chunks = column_chunks.pop(0) if column_chunks else [pa.repeat("", row_count - len(ragged_lines))]
        # Extra cells are joined into the last column, so that a line that is too long is still detected.
        cell_slice = slice(column, None if column == width - 1 else column + 1)
        cells = pa.concat_arrays([*chunks, pa.array(["".join(row[cell_slice]) for row in rows], pa.string())])
        columns.append(trim_whitespace(cells if line_order is None else cells.take(line_order)))
    return CellGrid("text", columns, np.arange(1, row_count + 1), row_widths=widths)


def trim_whitespace(cells: pa.Array) -> pa.Array:
    # Fast path. Non-ASCII bytes are negative as int8.
    if get_text_bytes(cells).view(np.int8).min(initial=127) > ord(" "):
        return cells
    return pc.utf8_trim(cells, " \t\n\xa0\u2007\u2009\u202f\u3000\u200b\u200e\u200f\ufeff")


def _check_unclosed_quote(grid: CellGrid, delimiter: str) -> None:
    """Raise if a cell contains data rows, which means that its opening quote is not closed."""
    for column, cells in enumerate(grid.columns):
        for row in np.flatnonzero(match_regex(cells, r"\n.*\d"))[:MAX_TITLE_ROWS]:
            cell = grid.get_cell(int(row), column)
            lines = [line for line in cell[:10_000].split("\n")[1:] if delimiter in line]
            if any(sum(map(str.isdigit, line)) > len(line) / 4 for line in lines):
                line_number = int(grid.line_numbers[row])
                raise RegimesError(
                    f"The quote before {quote_text(cell)} is not closed on line {line_number}. Close or remove it.",
                    "unreadable_file",
                    reason="unclosed_quote",
                    value=truncate_text(cell),
                    line=line_number,
                )
