"""Separates data rows from footers and other text, and detects ragged or truncated rows.

A row with values is never dropped silently.
"""

import re

import numpy as np

from regime_service.sources.files.dates import WRITTEN_DATE, ParsedDates, parse_dates, score_date_cells
from regime_service.sources.files.grid import (
    CellGrid,
    Floats,
    Integers,
    Mask,
    factorize_cells,
    get_text_bytes,
    match_regex,
)
from regime_service.sources.files.numbers import has_value, is_numeric
from regime_service.sources.files.options import (
    MAX_TITLE_ROWS,
    ReadOptions,
    truncate_text,
)
from regime_service.sources.files.vocabulary import (
    CORPORATE_ACTION_PATTERN,
    SUMMARY_LABELS,
    get_column_role,
    normalize_name,
)
from regimes.errors import Note, RegimesError


def select_data_rows(grid: CellGrid, date_column: int, options: ReadOptions) -> tuple[CellGrid, ParsedDates]:
    """Return the data rows and their dates. A row with values but no readable date raises."""
    grid = _drop_truncated_line(grid, date_column)
    grid = _drop_footer(grid, date_column)
    dates = parse_dates(grid, date_column, options)
    is_data = ~np.isnat(dates.days)
    if not is_data.all():
        grid = _check_undated_rows(grid, date_column, ~is_data)
    if (is_action := _find_corporate_actions(grid, date_column) & is_data).any():
        grid = grid.with_note(
            _make_dropped_lines_note(
                "Dividend and split rows were dropped", "corporate_actions_dropped", grid.line_numbers[is_action]
            )
        )
    is_data &= ~is_action
    grid = grid.take(is_data)
    if not len(grid):
        raise RegimesError(
            "The file has no complete row with a date and a value.", "no_dates", reason="no_complete_rows"
        )
    _check_extra_cells(grid, date_column)
    return grid, dates.take(is_data)


def _make_dropped_lines_note(text: str, code: str, line_numbers: Integers) -> Note:
    """Append the first five of `line_numbers`, and a count of the others, to `text`."""
    line_count, lines = len(line_numbers), line_numbers[:5].tolist()
    remainder = f" and {line_count - 5:,} more" if line_count > 5 else ""
    listed = f"line{'s' if line_count > 1 else ''} {', '.join(map(str, lines))}{remainder}"
    return Note(f"{text}: {listed}.", code, lines=lines, line_count=line_count)


def _drop_truncated_line(grid: CellGrid, date_column: int) -> CellGrid:
    """Drop the last line if it has no line break and fewer cells than any other, as after an aborted download."""
    if grid.row_widths is None or len(grid) < 2 or grid.line_numbers[-1] != grid.unterminated_line:
        return grid
    other_widths = grid.row_widths[:-1]
    if grid.row_widths[-1] >= other_widths[other_widths > 1].min(initial=len(grid.columns)):
        return grid
    label = grid.get_cell(len(grid) - 1, date_column)
    if len(label) > 30 or re.match(r"[^\W\d]{4}|[#*©]", label):  # a footer
        return grid
    message = f"The last line, {grid.unterminated_line}, is truncated and was dropped."
    return grid.take(slice(-1)).with_note(Note(message, "truncated_line_dropped", line=grid.unterminated_line))


def _drop_footer(grid: CellGrid, date_column: int) -> CellGrid:
    """Drop notes, totals or a second table after the last date.

    Data rows with an invalid date are kept, so that they are reported.
    """
    if not grid.is_text(date_column) or not len(grid):
        return grid
    tail = grid.get_text(date_column)[-2 * MAX_TITLE_ROWS :]
    if score_date_cells(tail[-1:])[0] == WRITTEN_DATE or not (scores := score_date_cells(tail)).any():
        return grid
    end = len(grid) - int(np.argmax(scores[::-1] > 0))
    footer = grid.take(slice(end, None))
    is_adjacent = footer.line_numbers - grid.line_numbers[end - 1] == np.arange(1, len(footer) + 1)
    possible_data_rows = np.flatnonzero(
        _find_rows_with_values(footer, date_column)
        & (is_adjacent | match_regex(footer.get_text(date_column), r"\d\D+\d+\D+\d"))
    )
    end += int(possible_data_rows[-1]) + 1 if len(possible_data_rows) else 0
    if end == len(grid):
        return grid
    note = _make_dropped_lines_note("A footer without dates was dropped", "footer_dropped", grid.line_numbers[end:])
    return grid.take(slice(end)).with_note(note)


def _find_rows_with_values(grid: CellGrid, date_column: int) -> Mask:
    """Return which rows have a number outside the date column, excluding summary and comment rows."""
    labels = grid.get_text(date_column)
    # A line with a different separator is one cell, but is still a data row.
    has_values = match_regex(labels, r"^\W*\d+[-/.]\w+[-/.]\d+.*[,;\t|]\W*\d|^\d+[-/.]\w+[-/.]\d+[ \d.,]+\d$")
    for column in range(len(grid.columns)):
        if column != date_column:
            has_values |= is_numeric(grid.get_text(column)) & has_value(grid.get_text(column))
    has_values &= ~match_regex(grid.get_text(0), "^(#($|[^A-Z#])|//)")
    for row in np.flatnonzero(has_values)[: 2 * MAX_TITLE_ROWS]:
        words = re.findall(r"[^\W\d]+", f"{grid.get_cell(int(row), 0)} {grid.get_cell(int(row), date_column)}"[:200])
        has_values[row] = not SUMMARY_LABELS.intersection(map(normalize_name, words))
    return has_values


def _check_undated_rows(grid: CellGrid, date_column: int, is_undated: Mask) -> CellGrid:
    """Raise if a row without a date has values. Otherwise add a note that these rows are dropped."""
    undated_rows = grid.take(is_undated)
    labels, label_indices = factorize_cells(undated_rows.get_text(date_column))
    is_header = np.array([get_column_role(label) == "date" for label in labels.to_pylist()])[label_indices]
    if (is_invalid := _find_rows_with_values(undated_rows, date_column) & ~is_header).any():
        row = int(np.argmax(is_invalid))
        value, line = truncate_text(undated_rows.get_cell(row, date_column)), int(undated_rows.line_numbers[row])
        name = truncate_text(grid.get_name(date_column))
        raise RegimesError(
            f"Line {line} has values, but {value!r} in the column {name!r} is not a date. Write it as 2024-01-31, or "
            "remove the line.",
            "unreadable_date",
            reason="not_a_date",
            value=value,
            line=line,
            column=name,
        )
    return grid.with_note(
        _make_dropped_lines_note("Text without a date was dropped", "undated_text_dropped", undated_rows.line_numbers)
    )


def _find_corporate_actions(grid: CellGrid, date_column: int) -> Mask:
    """Return which rows are dividends or splits, such as `0.24 Dividend` with no numbers after it."""
    is_action = np.zeros(len(grid), dtype=np.bool_)
    text_columns = [column for column in range(date_column + 1, len(grid.columns)) if grid.is_text(column)]
    for column in text_columns[:2]:
        if get_text_bytes(grid.columns[column]).max(initial=0) >= ord("A"):
            is_action |= match_regex(grid.columns[column], CORPORATE_ACTION_PATTERN)
    if is_action.any():
        action_rows = grid.take(is_action)
        is_action[is_action] = sum(
            is_numeric(action_rows.get_text(column)).astype(np.int64) for column in text_columns
        ) <= (len(text_columns) > 2)
    return is_action


def _check_extra_cells(grid: CellGrid, date_column: int) -> None:
    """Raise if a line has extra numeric cells: a separator inside a number shifts every cell after it."""
    if grid.row_widths is None:
        return
    header_width = max((column + 1 for column, name in enumerate(grid.header) if name), default=0)
    width = max(header_width, date_column + 1) if header_width > 1 else int(np.median(grid.row_widths))
    for column in range(width, len(grid.columns)):
        if grid.is_filled(column).any() and (is_extra := is_numeric(grid.get_text(column))).any():
            row = int(np.argmax(is_extra))
            line, cell_count = int(grid.line_numbers[row]), int(grid.row_widths[row])
            value = truncate_text((grid.separator or ",").join(grid.take(slice(row, row + 1)).to_rows()[0]))
            raise RegimesError(
                f"Line {line} has {cell_count} cells where {width} are expected: {value!r}. If its numbers contain the "
                "separator, put them in quotes or save the file with semicolons.",
                "ragged_row",
                reason="too_many_cells",
                value=value,
                line=line,
                cell_count=cell_count,
                expected_cell_count=width,
            )


def check_shifted_cells(grid: CellGrid, values: dict[str, Floats]) -> None:
    """Raise if a line of unusual width has a close outside its range.

    Other lines of unusual width are assumed to differ only in trailing blanks. `values` maps bar fields to their
    columns' values.
    """
    if grid.row_widths is None or not {"close", "high", "low"} <= set(values):
        return
    close, high, low = values.get("unadjusted", values["close"]), values["high"], values["low"]
    has_unusual_width, is_outside_range = grid.row_widths != np.median(grid.row_widths), (close > high) | (close < low)
    if (is_shifted := has_unusual_width & is_outside_range).any() and is_outside_range.mean() < 0.5:
        row = int(np.argmax(is_shifted))
        line, cell_count = int(grid.line_numbers[row]), int(grid.row_widths[row])
        raise RegimesError(
            f"Line {line} has {cell_count} cells, unlike the others, and its close {close[row]:g} is not between its "
            f"low {low[row]:g} and high {high[row]:g}. Put each value under its column.",
            "ragged_row",
            reason="shifted_cells",
            line=line,
            cell_count=cell_count,
            close=float(close[row]),
            low=float(low[row]),
            high=float(high[row]),
        )


def check_truncated_number(grid: CellGrid, column: int, values: Floats) -> None:
    """Raise if the file seems to end inside the last number of `column`.

    Such a row has all its cells, so the only evidence is that the number is shorter than those before it.
    """
    if grid.row_widths is None or len(grid) < 2 or grid.row_widths[-1] != column + 1 or np.isnan(values[-1]):
        return
    is_unterminated = grid.line_numbers[-1] == grid.unterminated_line
    if not is_unterminated and grid.row_widths[-1] >= grid.row_widths[-2]:
        return
    is_present = ~np.isnan(values[-30:])
    *previous_cells, last_cell = grid.get_text(column)[-30:].filter(is_present).to_pylist()
    if not previous_cells:
        return
    *fraction_lengths, last_fraction_length = (
        len(cell) - len(re.sub(r"[.,]\d*$", "", cell)) for cell in (*previous_cells, last_cell)
    )
    fewer_decimals = (
        len(previous_cells) > 9
        and last_fraction_length < min(fraction_lengths)
        and (len(set(fraction_lengths)) == 1 or last_fraction_length < 2)
    )
    recent_level = np.abs(values[-30:][is_present][-4:-1]).min()
    fewer_digits = len(last_cell) < min(map(len, previous_cells[-3:])) and recent_level > max(5 * abs(values[-1]), 10)
    if fewer_digits or (is_unterminated and fewer_decimals):
        value = truncate_text(last_cell)
        previous_value = truncate_text(previous_cells[-1])
        line = int(grid.line_numbers[-1])
        raise RegimesError(
            f"The last row ends in {value!r} on line {line}, after {previous_value!r}, and looks truncated. Download "
            "the file again or remove that line; if the number is correct, complete the line and end it with a line "
            "break.",
            "truncated_file",
            value=value,
            previous_value=previous_value,
            line=line,
        )
