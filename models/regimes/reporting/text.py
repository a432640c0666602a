"""The plain-text table renderer, used by the library's results and by the CLI."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence

_COLUMN_SEPARATOR = "   "


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Collection[int] = (0,)) -> list[str]:
    """Return the lines of an aligned table. No cell is truncated or wrapped.

    Parameters
    ----------
    header : sequence of str
        The column headings.
    rows : iterable of sequence of str
        Formatted cells. A row that is shorter than `header` is padded with empty cells.
    left : collection of int
        Indices of the left-aligned columns. All others are right-aligned.
    """
    cells = [[*map(escape_control_characters, row), *[""] * (len(header) - len(row))] for row in (header, *rows)]
    widths = [max(map(_get_display_width, column)) for column in zip(*cells, strict=True)]

    def pad_cell(column: int, cell: str) -> str:
        padding = " " * (widths[column] - _get_display_width(cell))
        return cell + padding if column in left else padding + cell

    return [_COLUMN_SEPARATOR.join(pad_cell(*entry) for entry in enumerate(row)).rstrip() for row in cells]


def escape_control_characters(text: str) -> str:
    """Replace non-printable characters with escape sequences, so that user-supplied names cannot control a terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _get_display_width(text: str) -> int:
    """Count terminal columns: two for an East Asian wide character, and none for a combining mark."""
    if text.isascii():
        return len(text)
    return sum(
        1 + (unicodedata.east_asian_width(character) in ("W", "F"))
        for character in text
        if not unicodedata.combining(character)
    )
