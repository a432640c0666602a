"""Converts other table layouts to the standard one: a date column with value columns beside it."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regime_service.sources.files.grid import CellGrid
from regime_service.sources.files.options import check_shape
from regime_service.sources.files.vocabulary import DATE_PARTS, get_column_role, normalize_name
from regimes.errors import Note, RegimesError


def transpose_grid(grid: CellGrid) -> CellGrid:
    check_shape(len(grid.columns), len(grid))
    numeric_cell_masks = dict(enumerate(np.array(list(grid.numeric_cell_masks.values())).T))
    columns, line_numbers = [pa.array(row, pa.string()) for row in grid.to_rows()], np.arange(1, len(grid.columns) + 1)
    transposed = replace(
        grid,
        columns=columns,
        line_numbers=line_numbers,
        numeric_cell_masks=numeric_cell_masks,
        row_widths=None,
        unterminated_line=None,
    )
    return transposed.with_note(Note("The dates run across the file, so its columns were read as rows.", "transposed"))


def join_date_parts(grid: CellGrid, head_rows: list[list[str]]) -> CellGrid | None:
    """Join year, month and day columns into one date column. Return None if `head_rows` name no such columns."""
    for names in [grid.header] if grid.header else head_rows[:20]:
        column_by_part = {DATE_PARTS.get(normalize_name(name)): column for column, name in enumerate(names)}
        if {"year", "month", "day"} <= set(column_by_part) and not any(
            normalize_name(name) in ("date", "datum") for name in names
        ):
            year, month, day = (column_by_part[part] for part in ("year", "month", "day"))
            dates = pc.binary_join_element_wise(grid.get_text(year), grid.get_text(month), grid.get_text(day), "-")
            columns = list(grid.columns)
            columns[year] = pc.if_else(pc.equal(grid.get_text(year), names[year]), "date", pc.utf8_rtrim(dates, "-"))
            columns[month] = columns[day] = pa.repeat("", len(grid))
            header = [{year: "date", month: "", day: ""}.get(column, name) for column, name in enumerate(grid.header)]
            return replace(grid, columns=columns, header=header)
    return None


def stack_side_by_side_tables(grid: CellGrid, date_columns: list[int]) -> CellGrid | None:
    """Stack tables that each have a date column into one long table of date, values and ticker.

    Return None if the grid has only one such table.
    """
    date_name = _strip_duplicate_suffix(grid.header[date_columns[0]])
    starts = sorted(column for column in date_columns if _strip_duplicate_suffix(grid.header[column]) == date_name)
    if len(starts) < 2 or min(np.diff(starts)) < 2:
        return None
    spans = [range(start, end) for start, end in zip(starts, [*starts[1:], len(grid.columns)], strict=True)]
    blocks = [[column for column in span if grid.is_filled(column).any()] for span in spans]
    blocks = [block or [span.start] for block, span in zip(blocks, spans, strict=True)]
    fields = {tuple(_strip_duplicate_suffix(grid.header[column]) for column in block[1:]) for block in blocks}
    titles = (
        [next(filter(None, row[span.start : span.stop]), "") for span in spans] for row in grid.adjacent_header_rows
    )
    if len(fields) == 1:
        names = [grid.header[column] for column in blocks[0][1:]]
        tickers = next((row for row in titles if len(set(row) - {""}) == len(spans)), None)
        tickers = tickers or [f"series_{number}" for number in range(1, len(spans) + 1)]
    else:
        names, tickers = ["value"], [grid.get_name(block[-1]) for block in blocks]
    if any(len(block) != len(names) + 1 for block in blocks) or len(set(tickers)) < len(blocks) or not names:
        raise RegimesError(
            f"Columns {starts[0] + 1} and {starts[1] + 1} both contain dates, so the file has tables with different "
            "columns side by side. Save each in a separate file or sheet.",
            "ambiguous_column",
            reason="mismatched_side_by_side_tables",
            column_numbers=[starts[0] + 1, starts[1] + 1],
        )
    column_groups = list(zip(*blocks, strict=True))
    ticker_column = pa.array(tickers, pa.string()).take(np.repeat(np.arange(len(blocks)), len(grid)))
    default_numeric_mask = (
        np.zeros(len(grid), dtype=np.bool_) if grid.numeric_cell_masks else np.full(len(grid), grid.format == "parquet")
    )
    stacked = replace(
        grid,
        columns=[
            *(pa.concat_arrays([grid.get_text(column) for column in group]) for group in column_groups),
            ticker_column,
        ],
        header=[grid.header[starts[0]], *names, "ticker"],
        numeric_cell_masks={
            index: np.concatenate([grid.numeric_cell_masks.get(column, default_numeric_mask) for column in group])
            for index, group in enumerate(column_groups)
        },
        line_numbers=np.tile(grid.line_numbers, len(blocks)),
        adjacent_header_rows=[],
        row_widths=None,
    )
    return stacked.take(np.logical_or.reduce([stacked.is_filled(column) for column in range(len(column_groups))]))


def _strip_duplicate_suffix(name: str) -> str:
    """Remove the number that pandas or R appends to a repeated column name."""
    bare_name = re.sub(r"[._]+\d{1,4}$", "", name[:200])
    return bare_name if get_column_role(bare_name) else name
