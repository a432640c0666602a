"""Locates the table in a file: its sheet, header row and date columns."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from regime_service.sources.files.dates import NUMERIC_DATE, WRITTEN_DATE, score_date_cells
from regime_service.sources.files.formats import read_sheets
from regime_service.sources.files.grid import CellGrid, Integers, Mask, match_regex
from regime_service.sources.files.numbers import is_numeric
from regime_service.sources.files.options import (
    DEFAULT_READ_OPTIONS,
    MAX_BYTES,
    MAX_TITLE_ROWS,
    ReadOptions,
    quote_names,
    quote_text,
    truncate_names,
)
from regime_service.sources.files.reshaping import join_date_parts, transpose_grid
from regime_service.sources.files.sections import select_table_section
from regime_service.sources.files.vocabulary import (
    CLOSE_ROLES,
    METADATA_LABELS,
    UNIT_PATTERN,
    get_column_role,
    normalize_name,
    parse_qualified_name,
)
from regimes.errors import RegimesError, Remedy

_MAX_SAMPLE_CELLS = 60_000


@dataclass(frozen=True)
class _HeadSample:
    """The first rows of a grid, and the classification of their cells as (rows, columns) arrays."""

    rows: list[list[str]]
    date_scores: Integers  # from `score_date_cells`
    is_numeric: Mask
    is_filled: Mask


def read_grid(content: bytes, options: ReadOptions = DEFAULT_READ_OPTIONS, max_bytes: int = MAX_BYTES) -> CellGrid:
    """Read the cells of a table that need not contain dates.

    Parameters
    ----------
    content : bytes
        The file, in any format that `read_table` accepts.
    options : ReadOptions
        `sheet`, `encoding` and `date_column` apply.
    max_bytes : int
        The size limit, before and after decompression.

    Returns
    -------
    CellGrid
        The header and the non-blank rows below it.
    """
    grid = find_table(content, options, require_dates=False, max_bytes=max_bytes)[0]
    width = max((index + 1 for index, name in enumerate(grid.header) if name or grid.is_filled(index).any()), default=0)
    return replace(grid, columns=grid.columns[:width], header=grid.header[:width])


def find_table(
    content: bytes, options: ReadOptions, require_dates: bool = True, max_bytes: int = MAX_BYTES
) -> tuple[CellGrid, list[int]]:
    """Return the table and the positions of its date columns, with the main date column first."""
    sheets = [_drop_blank_rows(sheet) for sheet in read_sheets(content, options, max_bytes)]
    candidates = [(*_locate_table(sheet, options, require_dates), sheet) for sheet in sheets]
    tables = [
        (grid, date_columns, sheet)
        for grid, date_columns, sheet in candidates
        if len(grid) and (date_columns or not require_dates)
    ]
    if len(tables) > 1:  # a sheet of notes may contain a few dates
        tables = [table for table in tables if len(table[0]) > 2 and table[1]] or tables
    if len(tables) > 1:
        names = [grid.sheet or "" for grid, *_ in tables]
        message = f"Several sheets contain a table: {quote_names(names)}."
        raise RegimesError(
            message, "ambiguous_sheet", [Remedy("sheet", "To choose one", "NAME")], choices=truncate_names(names)
        )
    grid, date_columns, sheet = (tables or candidates)[0]
    if (
        tables
        and require_dates
        and (section := select_table_section(sheet, grid, date_columns[0], options.table)) is not None
    ):
        grid, date_columns = _locate_table(section, options, require_dates)
    if len(grid) and (date_columns or not require_dates):
        return grid, date_columns
    first_row = grid.header if any(grid.header) or not len(grid) else grid.take(slice(1)).to_rows()[0]
    preview = f" It starts {quote_names(first_row, 6)}." if len(grid) else ""
    raise RegimesError(
        f"No rows of dates and values were found in the file.{preview} It needs a column of dates such as 2024-01-31, "
        f"within its first {MAX_TITLE_ROWS} rows.",
        "no_dates",
        [Remedy("date_column", "If it has one", "NAME")],
        first_row=truncate_names(first_row[:6]),
    )


def _drop_blank_rows(grid: CellGrid) -> CellGrid:
    is_filled = np.zeros(len(grid), dtype=np.bool_)
    for column in range(len(grid.columns)):
        is_filled |= grid.is_filled(column)
        if is_filled.all():
            break
    return grid.take(is_filled)


def _sample_head(grid: CellGrid, row_count: int) -> _HeadSample:
    sample = grid.take(slice(max(min(row_count, _MAX_SAMPLE_CELLS // len(grid.columns)), 12)))
    cells = pa.concat_arrays([sample.get_text(column) for column in range(len(sample.columns))])
    shape = len(sample.columns), len(sample)
    date_scores, numeric, is_filled = score_date_cells(cells), is_numeric(cells), match_regex(cells, ".")
    return _HeadSample(
        sample.to_rows(), date_scores.reshape(shape).T, numeric.reshape(shape).T, is_filled.reshape(shape).T
    )


def _locate_table(
    grid: CellGrid, options: ReadOptions, require_dates: bool, is_transposed: bool = False
) -> tuple[CellGrid, list[int]]:
    """Split one sheet into its header and body. Return the resulting grid and its date columns."""
    if not len(grid) or len(grid.columns) < 2:
        return replace(grid, header=[""] * len(grid.columns)), []
    head = _sample_head(grid, 40)
    if (head.date_scores == WRITTEN_DATE).sum(axis=0).max() < 20 < len(grid) - 20:
        head = _sample_head(grid, MAX_TITLE_ROWS + 20)
    if require_dates and (joined := join_date_parts(grid, head.rows)) is not None:
        return _locate_table(joined, options, require_dates, is_transposed)
    date_columns = _rank_date_columns(head, grid.header, options.date_column)
    if require_dates and not is_transposed and not grid.header and _is_transposed(head, date_columns):
        return _locate_table(transpose_grid(grid), options, require_dates, is_transposed=True)
    if grid.header:
        return grid, date_columns
    header_row, first_data_row = (
        _find_header_above_dates(head, date_columns[0]) if date_columns else _find_header_without_dates(head)
    )
    if header_row is None:
        return replace(grid.take(slice(first_data_row, None)), header=[""] * len(grid.columns)), date_columns
    names = [re.sub(r"\s+", " ", name).lstrip("# ") for name in head.rows[header_row]]
    adjacent_rows = [
        head.rows[row]
        for row in (*range(header_row + 1, first_data_row), *range(header_row - 1, max(header_row - 4, -1), -1))
    ]
    # yfinance puts the date column's name two rows lower
    if date_columns and get_column_role(names[date_columns[0]]) != "date":
        names[date_columns[0]] = next(
            (row[date_columns[0]] for row in adjacent_rows if get_column_role(row[date_columns[0]]) == "date"),
            names[date_columns[0]],
        )
    body = grid.take(slice(first_data_row, None))
    if (
        grid.row_widths is not None
        and date_columns
        and not names[-1]
        and grid.row_widths[header_row] == grid.row_widths[first_data_row] - 1
    ):
        # R writes no header cell above its row names.
        leading_role = get_column_role(names[0]) or (parse_qualified_name(names[0]) or (None,))[0]
        if (
            date_columns[0] == (leading_role == "date")
            and leading_role not in (None, "time", "price")
            and head.is_filled[first_data_row, -1]
        ):
            names = ["", *names[:-1]]
    header_line = int(grid.line_numbers[header_row])
    return replace(body, header=names, header_line=header_line, adjacent_header_rows=adjacent_rows), date_columns


def _is_transposed(head: _HeadSample, date_columns: list[int]) -> bool:
    """Return whether the dates are in a row rather than in a column."""
    is_date = head.date_scores == WRITTEN_DATE
    max_per_row, max_per_column = is_date.sum(axis=1).max(), is_date.sum(axis=0).max()
    return bool(max_per_row > 2 and max_per_column == 1 and len(head.rows) > 1 and len(date_columns) != 1)


def _rank_date_columns(head: _HeadSample, header: list[str], requested_name: str | None) -> list[int]:
    """Return the date columns, the most likely first.

    A column of numeric dates counts only if it has a date column's name, or is the first column and monotonic.
    """
    scores = {}
    for column in np.flatnonzero(head.date_scores.any(axis=0)):
        written_count = int((head.date_scores[:, column] == WRITTEN_DATE).sum())
        candidate_count = int((head.date_scores[:, column] > 0).sum())
        first_date_row = int(np.argmax(head.date_scores[:, column] > 0))
        names = [header[column]] if header else [row[column] for row in head.rows[: first_date_row + 20]]
        if requested_name is not None:
            if normalize_name(requested_name) in {*map(normalize_name, names), f"column{column + 1}"}:
                return [int(column)]
            continue
        roles = {
            get_column_role(name)
            for name, score in zip(names, head.date_scores[:, column], strict=False)
            if header or not score
        }
        has_date_name = bool(roles & {"date", "time"}) or "t" in names
        # Serial days are monotonic, unlike five-digit prices.
        if (
            not has_date_name
            and written_count * 2 < candidate_count
            and not (column == 0 and _is_monotonic(head, int(column)))
        ):
            continue
        rows_with_values = ((head.date_scores[:, column] > 0) & (head.is_filled.sum(axis=1) > 1)).sum()
        distinct_count = len(
            {row[column] for row, score in zip(head.rows, head.date_scores[:, column], strict=True) if score}
        )
        scores[int(column)] = (
            candidate_count,
            (bool(rows_with_values), "date" in roles, has_date_name, distinct_count > 1, -column),
        )
    if requested_name is not None:
        raise RegimesError(
            f"The file has no date column {quote_text(requested_name)}.",
            "unknown_column",
            reason="unknown_date_column",
            name=requested_name,
        )
    max_count = max((count for count, _ in scores.values()), default=0)
    columns = [column for column, (count, rank) in scores.items() if count * 2 > max_count or rank[1]]
    return sorted(columns, key=lambda column: scores[column][1], reverse=True)


def _is_monotonic(head: _HeadSample, column: int) -> bool:
    """Return whether a column's numeric dates are strictly monotonic, or are all months such as 202401."""
    cells = [
        row[column] for row, score in zip(head.rows, head.date_scores[:, column], strict=True) if score == NUMERIC_DATE
    ]
    steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
    # Months may restart in a second table below.
    are_months = all(re.fullmatch(r"(1[89]|20)\d\d\.?(0[1-9]|1[0-2]?)", cell) for cell in cells)
    return len(steps) > (0 if are_months else 1) and bool(are_months or (steps > 0).all() or (steps < 0).all())


def _find_header_above_dates(head: _HeadSample, date_column: int) -> tuple[int | None, int]:
    """Return the index of the header row (None if there is none) and of the first data row."""
    has_date = head.date_scores[:, date_column] > 0
    is_value_column = np.arange(head.is_filled.shape[1]) != date_column
    is_metadata = np.array([normalize_name(cells[date_column]) in METADATA_LABELS for cells in head.rows])
    has_number = head.is_numeric[:, is_value_column].any(axis=1) & ~is_metadata
    date_name_rows = [
        row
        for row, cells in enumerate(head.rows)
        if not has_date[row] and get_column_role(cells[date_column]) in ("date", "time")
    ]
    # A title above the header may contain a date, or the latest quote.
    name_row = next((row for row in date_name_rows if has_date[:row].sum() < 3 and has_date[row:].any()), 0)
    date_rows = np.flatnonzero(has_date & (np.arange(len(has_date)) >= name_row))
    first_data_row = int(
        next((row for row in date_rows if has_number[row] or has_date[row : row + 2].all()), date_rows[0])
    )
    is_in_first_run = np.logical_and.accumulate(has_date[first_data_row:])
    is_used = (head.is_filled & is_value_column)[first_data_row:][is_in_first_run].any(axis=0)
    # MSCI has `Index Level: Price` above its header.
    close_roles = set(CLOSE_ROLES) - ({"price"} if date_name_rows else set())

    def score_header(row: int) -> tuple[bool, bool, float, bool, int, bool, int]:
        roles = [
            get_column_role(cell)
            for cell, is_column_used in zip(head.rows[row], is_used, strict=True)
            if is_column_used
        ]
        known_role_share = sum(role is not None for role in roles) / len(roles) if close_roles & {*roles} else 0
        # Metadata rows, such as `Unit;USD`, have a label in the date column and leave flag columns blank.
        return (
            row >= name_row - 3,
            not _is_units_row(head.rows[row], date_column),
            known_role_share,
            row in date_name_rows,
            head.is_filled[row, is_value_column].sum(),
            not head.is_filled[row, date_column],
            row,
        )

    def could_be_header(row: int) -> bool:
        is_half_filled = (head.is_filled[row] & is_used).sum() * 2 >= max(is_used.sum(), 1)
        if row in date_name_rows:
            return bool(is_half_filled or head.is_filled[row].sum() > 1)
        if not is_half_filled or has_date[row] or is_metadata[row]:
            return False
        return not ((head.is_numeric[row] & is_used).any() and re.search(r"\d", head.rows[row][date_column]))

    header_row = max(filter(could_be_header, range(first_data_row)), key=score_header, default=None)
    # A numeric row just above the first date is a data row with an invalid date, not a header.
    while (
        first_data_row - 1 > (-1 if header_row is None else max(header_row, name_row))
        and has_number[first_data_row - 1]
        and (
            re.search(r"^$|\d", head.rows[first_data_row - 1][date_column])
            or header_row == first_data_row - 2 == name_row
        )
    ):
        first_data_row -= 1
    return header_row, first_data_row


def _is_units_row(cells: list[str], date_column: int) -> bool:
    """Return whether most cells are units. Distinct currency codes beside a date column's name are series."""
    names = [cell for column, cell in enumerate(cells) if cell and column != date_column]
    if get_column_role(cells[date_column]) == "date" and all(re.fullmatch("[A-Z]{3}", name) for name in names):
        return False
    return 2 * sum(bool(UNIT_PATTERN.fullmatch(name[:200])) for name in names) > len(names)


def _find_header_without_dates(head: _HeadSample) -> tuple[int | None, int]:
    """Return the index of the header row (None if there is none) and of the first data row.

    The header is the first full row, unless that contains numbers and has no blank corner cell above row labels.
    """
    filled_counts = head.is_filled.sum(axis=1)
    median_count = float(np.median(filled_counts[len(filled_counts) // 2 :]))
    first_full_row = int(np.argmax(filled_counts >= max(median_count - 1, min(2, int(filled_counts.max())))))
    has_blank_corner = not head.is_filled[first_full_row, 0] and head.is_filled[first_full_row + 1 :, 0].all()
    if head.is_numeric[first_full_row].any() and not has_blank_corner:
        return None, first_full_row
    return first_full_row, first_full_row + 1
