"""Files with several tables one below another, such as Kenneth French's data library."""

import re

import numpy as np
import pyarrow.compute as pc

from regime_service.sources.files.columns import select_by_name_or_number
from regime_service.sources.files.dates import score_date_cells
from regime_service.sources.files.grid import CellGrid, match_regex, to_mask
from regime_service.sources.files.options import (
    MAX_TITLE_ROWS,
    check_limit,
    quote_text,
    truncate_names,
    truncate_text,
)
from regime_service.sources.files.vocabulary import MISSING_VALUE_MARKERS, get_column_role, normalize_name
from regimes.errors import Note, RegimesError, Remedy

_REMARK = re.compile(r"(?i)\W*(sources?|notes?|copyright|©|printed|generated|downloaded|exported)\b")
_PAGE_OR_DATE = re.compile(
    r"(?i)\b((page|seite|part) \d+( ?(of|von|/) ?\d+)?|continued|cont'd|\d+[-/.:]\d+[-/.:]\d+|(19|20)\d\d)\b"
)


def select_table_section(
    sheet: CellGrid, first_table: CellGrid, date_column: int, requested_table: str | None
) -> CellGrid | None:
    """Return the rows of the table that `requested_table` names, including its title.

    Return None if `first_table`, the table that was located in `sheet`, is to be read as it is.
    """
    starts, titles, has_dates = zip(*_list_tables(sheet, first_table, date_column), strict=True)
    if requested_table is None and sum(has_dates) > 1:
        numbers = [index + 1 for index in range(len(titles)) if has_dates[index]][:20]
        choices = [titles[number - 1] for number in numbers]
        names = ", ".join(f"{number} {quote_text(title)}" for number, title in zip(numbers, choices, strict=True))
        line = int(sheet.line_numbers[starts[1]])
        raise RegimesError(
            f"Line {line} starts another table. The tables are {names}.",
            "ambiguous_table",
            [Remedy("table", "To choose one", "NAME")],
            line=line,
            choices=truncate_names(choices),
            table_numbers=numbers,
        )
    table_index = 0 if requested_table is None else select_by_name_or_number("table", list(titles), requested_table)
    if requested_table is None or len(starts) == 1:
        return None
    section = sheet.take(slice(starts[table_index], [*starts, None][table_index + 1]))
    title = truncate_text(titles[table_index])
    message = f"Only table {table_index + 1} of {len(starts)} was read: {title!r}."
    return section.with_note(
        Note(message, "table_selected", number=table_index + 1, table_count=len(starts), title=title)
    )


def _list_tables(sheet: CellGrid, first_table: CellGrid, date_column: int) -> list[tuple[int, str, bool]]:
    """Return each table's first row, title and whether it has dates. Pages and concatenated files are one table."""
    if (
        first_table.header_line is None
        or first_table.notes
        or match_regex(first_table.get_text(date_column), r"\d").all()
    ):
        return [(0, "", True)]
    labels, header_row = sheet.get_text(date_column), int(np.searchsorted(sheet.line_numbers, first_table.header_line))
    is_text_row = ~match_regex(labels, r"\d") | (
        np.sum([sheet.is_filled(column) for column in range(len(sheet.columns))], axis=0) == 1
    )
    is_text_row[header_row] = True
    rows = dict(zip(np.flatnonzero(is_text_row).tolist(), sheet.take(is_text_row).to_rows(), strict=True))
    header = rows[header_row]
    title = " ".join(rows.get(header_row - 1, [])).strip()
    body_start = len(sheet) - len(first_table)
    # A page or a concatenated file repeats the text above the first table, and the footer.
    last_data_row = np.flatnonzero(~is_text_row).max(initial=0)
    footer = {_normalize_title(rows[row]) for row in rows if row > last_data_row}
    known_titles = {_normalize_title(rows[row]) for row in rows if row < body_start} | footer
    tables = [(0, title or f"line {sheet.line_numbers[header_row]}", True)]
    boundaries = (np.flatnonzero(np.diff(is_text_row[body_start:], prepend=False)) + body_start).tolist()
    for start, end in zip(boundaries[::2], boundaries[1::2], strict=False):  # each run of text rows with data below it
        header_rows = [row for row in range(start, end) if _is_header(rows[row], header, date_column)]
        row = max(header_rows, key=lambda row: rows[row] == header, default=None)
        new_titles = [
            " ".join(rows[other]).strip()
            for other in range(start, end if row is None else row)
            if _normalize_title(rows[other]) not in known_titles | {""}
        ]
        if row is None:
            # Without a header, only a title below a blank line starts a table, and only if the first table has a title.
            is_after_blank_line = sheet.line_numbers[start] > sheet.line_numbers[start - 1] + 1
            if title and new_titles and is_after_blank_line and sum(map(bool, rows[start])) == 1:
                tables.append((start, new_titles[0], True))
                check_limit(len(tables), MAX_TITLE_ROWS, "tables")
            continue
        new_title = " ".join(rows.get(row - 1, [])).strip()
        if (
            rows[row] != header
            or new_titles
            or (new_title and re.sub(r"\d", "", new_title) != re.sub(r"\d", "", title))
        ):
            has_dates = bool(score_date_cells(labels[end : end + 1])[0])
            dates_restart = to_mask(pc.is_in(labels[body_start:start], labels[end : end + MAX_TITLE_ROWS])).any()
            if rows[row] != header or new_titles or dates_restart or not (has_dates and tables[-1][2]):
                name = new_titles[0] if new_titles and new_title not in new_titles else new_title
                tables.append((start, name or f"line {sheet.line_numbers[row]}", has_dates))
                check_limit(len(tables), MAX_TITLE_ROWS, "tables")
                known_titles = {_normalize_title(rows[other]) for other in range(start, end)} | footer
        header, title, body_start = rows[row], new_title, end
    return tables


def _normalize_title(row: list[str]) -> str:
    """Return what identifies a table in a line of text: nothing in a remark, and no page number, date or year."""
    text = " ".join(row).strip()[:200]
    return "" if _REMARK.match(text) else normalize_name(_PAGE_OR_DATE.sub("", text))


def _is_header(row: list[str], previous_header: list[str], date_column: int) -> bool:
    """Return whether `row` has non-numeric names, and a date column that is named as one or as in `previous_header`."""
    names = [cell for cell in row[:date_column] + row[date_column + 1 :] if cell not in MISSING_VALUE_MARKERS]
    has_text_names = bool(names) and not any(re.fullmatch(r"\W*[\d.,]+\W*", name) for name in names)
    return row == previous_header or (
        has_text_names
        and (row[date_column] == previous_header[date_column] or get_column_role(row[date_column]) == "date")
    )
