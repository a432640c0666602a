"""Reads a transition matrix or generator from JSON, or from a table with or without labels."""

import re

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from regime_service.sources.files.grid import CellGrid
from regime_service.sources.files.numbers import has_value, is_numeric, parse_numbers
from regime_service.sources.files.observed_states import read_nonempty_grid
from regime_service.sources.files.options import (
    ReadOptions,
    check_limit,
    quote_names,
    truncate_names,
)
from regime_service.sources.files.vocabulary import normalize_name
from regimes.errors import RegimesError
from regimes.markov.limits import check_state_count

_MAX_BYTES = 64 * 2**20
_TOTAL_LABELS = ("total", "totals", "sum", "rowsum", "rowtotal")


class MatrixFile(BaseModel):
    """The content of a matrix file.

    Other JSON keys are ignored, so that an estimate or a model's transitions can be read back.
    """

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    matrix: list[list[float | None]] | None = None
    generator: list[list[float | None]] | None = None
    states: list[str] | None = None
    initial: list[float] | dict[str, float] | str | None = None
    steps: int = 1

    @property
    def rows(self) -> list[list[float | None]]:
        return self.generator or self.matrix or []


def read_matrix(content: bytes, options: ReadOptions) -> MatrixFile:
    """Read a matrix file. In a table, a blank or a dash is zero, and a `Total` row or column is dropped."""
    check_limit(len(content), _MAX_BYTES, "bytes")
    text = content.decode("utf-8-sig", errors="surrogateescape").lstrip()
    if text.startswith(("{", "[")):
        try:
            return MatrixFile.model_validate_json(text if text.startswith("{") else f'{{"matrix":{text}}}')
        except ValidationError as error:
            cause = error.errors()[0]
            location = "".join(f"[{part!r}]" for part in cause["loc"])
            raise RegimesError(
                f"The JSON{location} cannot be read: {cause['msg']}.",
                "invalid_matrix",
                reason="invalid_matrix_json",
                location=list(cause["loc"]),
            ) from None
    return _parse_matrix_table(
        read_nonempty_grid(content, options, "a row of probabilities for each state", _MAX_BYTES), options
    )


def _parse_matrix_table(grid: CellGrid, options: ReadOptions) -> MatrixFile:
    check_state_count(len(grid) - 10)  # Labels, totals and notes may take a few more lines.
    header = grid.header
    if not any(header) and _has_numeric_header(grid):
        header, grid = grid.take(slice(1)).to_rows()[0], grid.take(slice(1, None))
        if header[0] == grid.get_cell(0, 0) and not header[-1] and grid.is_filled(-1).any():
            header = ["", *header[:-1]]  # R writes no header cell above its row names
    used_columns = [
        column
        for column in range(len(grid.columns))
        if (grid.is_filled(column).any() or header[column]) and normalize_name(header[column]) not in _TOTAL_LABELS
    ]
    has_number = np.logical_or.reduce([is_numeric(grid.get_text(column)) for column in used_columns or [0]])
    is_total = np.array(
        [
            normalize_name(cell) in _TOTAL_LABELS
            for cell in grid.get_text(used_columns[0] if used_columns else 0).to_pylist()
        ],
        dtype=bool,
    )
    grid = grid.take(has_number & ~is_total)
    if not len(grid):
        raise RegimesError(
            "The file has no numeric rows. It needs one row for each state.", "invalid_matrix", reason="no_numeric_rows"
        )

    labels, columns = _split_label_column(grid, header, used_columns)
    names = [header[column] for column in used_columns if header[column]]
    names = [header[column] for column in columns] if all(header[column] for column in columns) else names
    values = parse_numbers(grid, columns, options).values
    is_percent = any("%" in cell for column in columns for cell in grid.get_text(column).to_pylist())
    entries = np.column_stack([values[column] for column in columns]) / (100 if is_percent else 1)

    rows = []
    for index, row in enumerate(entries):
        # A ragged line keeps its length, so that validation can report it.
        length = len(row) if grid.row_widths is None else int(np.searchsorted(columns, grid.row_widths[index]))
        while length > len(grid) and np.isnan(row[length - 1]):
            length -= 1
        rows.append(np.nan_to_num(row[:length]).tolist())
    names = names[-len(columns) :]
    if labels and len(rows[0]) == len(names) and set(labels) < set(names):
        # Rating agencies print no row for default or for a withdrawn rating.
        missing_states = [name for name in names if name not in labels]
        raise RegimesError(
            f"The matrix has {len(names)} columns and {len(rows)} rows, but must be square. Add a row for "
            f"{quote_names(missing_states)}; an absorbing state moves to itself with probability 1.",
            "invalid_matrix",
            reason="missing_matrix_rows",
            column_count=len(names),
            row_count=len(rows),
            states=truncate_names(missing_states),
        )
    if labels and len(names) == len(labels) and all(len(row) == len(rows) for row in rows):
        order = _match_columns_to_rows(labels, names)
        rows = [[row[column] for column in order] for row in rows]
    return MatrixFile(matrix=rows, states=labels or names or None)


def _split_label_column(
    grid: CellGrid, header: list[str], used_columns: list[int]
) -> tuple[list[str] | None, list[int]]:
    """Return the row labels (None if no column has them) and the positions of the matrix columns."""
    text_columns = [
        column
        for column in used_columns
        if not is_numeric(grid.get_text(column)).any() and has_value(grid.get_text(column)).any()
    ]
    first_cells = grid.get_text(used_columns[0]).to_pylist()
    has_extra_column = len(used_columns) - len(text_columns) == len(grid) + 1
    # Labels may be numeric, such as 0, 30, 60 and Default. But if a row is missing, the extra column contains
    # probabilities.
    if has_extra_column and (any(header) or not is_numeric(grid.get_text(used_columns[0])).all()):
        looks_like_labels = len(set(first_cells)) == len(first_cells) and not any(
            re.fullmatch(r"\d*[.,]\d+ ?%?", cell) for cell in first_cells
        )
        if not any(first_cells) or (looks_like_labels and header[used_columns[0]] not in first_cells):
            text_columns = [used_columns[0], *text_columns]
    columns = [column for column in used_columns if column not in text_columns]
    return grid.get_text(text_columns[0]).to_pylist() if text_columns and grid.is_filled(
        text_columns[0]
    ).any() else None, columns


def _has_numeric_header(grid: CellGrid) -> bool:
    """Return whether the first row is a header of numeric state labels.

    It is if the labels recur in the first column, or increase from 0 or 1 and are followed by one row each.
    """
    first_row = grid.take(slice(1)).to_rows()[0]
    states = [cell for cell in first_row if cell and normalize_name(cell) not in _TOTAL_LABELS]
    if len(states) > 1 and all(re.fullmatch(r"\d{1,9}(\.0+)?", state) for state in states):
        numbers, body = list(map(float, states)), grid.take(slice(1, None))
        row_count = np.logical_or.reduce([is_numeric(body.get_text(column)) for column in range(len(first_row))]).sum()
        if numbers[0] <= 1 and numbers == sorted(set(numbers)) and row_count == len(states):
            return True
    states = states[bool(first_row[0]) :]
    return (
        len(states) > 1
        and set(states) <= set(grid.get_text(0)[1:].to_pylist())
        and not is_numeric(grid.get_text(0)[:1])[0]
    )


def _match_columns_to_rows(labels: list[str], names: list[str]) -> list[int]:
    """Return each row label's column index: by name, or by position if no name is shared (`to_bull`, `bull`)."""
    if set(labels) != set(names):
        labels, names = [label.casefold() for label in labels], [name.casefold() for name in names]
    if sorted(labels) == sorted(names):
        return [names.index(label) for label in labels]
    if any(label in names and name != label for label, name in zip(labels, names, strict=True)):
        raise RegimesError(
            f"The rows are {quote_names(labels)} but the columns are {quote_names(names)}. "
            "Use the same states in both.",
            "invalid_matrix",
            reason="mismatched_state_labels",
            rows=truncate_names(labels),
            columns=truncate_names(names),
        )
    return list(range(len(labels)))
