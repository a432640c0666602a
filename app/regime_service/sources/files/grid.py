"""The format-independent representation of a file's cells, and helpers for Arrow string arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regimes.errors import Note

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class CellGrid:
    """A table's cells and where they came from.

    `columns` are Arrow arrays of equal length: trimmed strings with "" for a blank or, from Parquet, typed values.
    """

    format: str
    columns: list[pa.Array]
    line_numbers: Integers  # the 1-based line number of each row
    header: list[str] = field(default_factory=list)
    header_line: int | None = None
    adjacent_header_rows: list[list[str]] = field(default_factory=list)  # may contain tickers
    # by column, the cells that a workbook stores as numbers
    numeric_cell_masks: dict[int, Mask] = field(default_factory=dict)
    row_widths: Integers | None = None  # cells per line of a text file, before padding or truncation
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    has_quoted_numbers: bool = False  # such as "1,234", whose comma may be a decimal mark
    unterminated_line: int | None = None  # the number of the last line, if it has no line break
    notes: tuple[Note, ...] = ()

    def __len__(self) -> int:
        return len(self.line_numbers)

    def is_text(self, column: int) -> bool:
        return bool(pa.types.is_string(self.columns[column].type))

    def get_text(self, column: int) -> pa.Array:
        cells = self.columns[column]
        return cells if self.is_text(column) else cells.cast(pa.string()).fill_null("")

    def get_cell(self, row: int, column: int) -> str:
        return str(self.columns[column].slice(row, 1).cast(pa.string())[0].as_py() or "")

    def get_name(self, column: int) -> str:
        return (self.header[column] if self.header else "") or f"column_{column + 1}"

    def to_rows(self) -> list[list[str]]:
        return [
            list(row)
            for row in zip(*(self.get_text(column).to_pylist() for column in range(len(self.columns))), strict=True)
        ]

    def is_filled(self, column: int) -> Mask:
        cells = self.columns[column]
        return to_mask(pc.not_equal(cells, "") if self.is_text(column) else cells.is_valid())

    def take(self, rows: slice | Mask) -> Self:
        """Return the grid with only `rows`."""
        if not isinstance(rows, slice) and rows.all():
            return self
        row_filter = None if isinstance(rows, slice) else pa.array(rows)
        return replace(
            self,
            columns=[cells[rows] if row_filter is None else cells.filter(row_filter) for cells in self.columns],
            line_numbers=self.line_numbers[rows],
            numeric_cell_masks={column: mask[rows] for column, mask in self.numeric_cell_masks.items()},
            row_widths=None if self.row_widths is None else self.row_widths[rows],
        )

    def with_note(self, note: Note) -> Self:
        return replace(self, notes=(*self.notes, note))


def to_mask(flags: pa.Array) -> Mask:
    """Convert an Arrow boolean array to NumPy, with False for null."""
    return np.asarray((flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False), np.bool_)


def match_regex(cells: pa.Array, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(cells, pattern))


def apply_replacements(cells: pa.Array, rules: Iterable[tuple[str, str]]) -> pa.Array:
    """Apply each `(pattern, replacement)` of `rules` in order."""
    for pattern, replacement in rules:
        if match_regex(cells, pattern).any():  # matching is much faster than a replacement without matches
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def get_text_bytes(cells: pa.Array) -> NDArray[np.uint8]:
    """Return the UTF-8 buffer of a string array without copying, for fast tests on character ranges."""
    _, offsets, buffer = cells.buffers()
    boundaries = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset) if len(cells) else [0]
    return np.frombuffer(buffer or b"", np.uint8)[boundaries[0] : boundaries[-1]]


def factorize_cells(cells: pa.Array) -> tuple[pa.Array, NDArray[Any]]:
    """Return the distinct values (including null) in order of appearance, and each cell's index into them."""
    encoded = cells.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, encoded.indices.to_numpy()
