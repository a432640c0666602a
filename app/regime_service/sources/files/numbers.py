"""Number parsing. The decimal mark is inferred from the whole file, or set by `decimal`."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regime_service.sources.files.grid import (
    CellGrid,
    Floats,
    Mask,
    apply_replacements,
    get_text_bytes,
    match_regex,
    to_mask,
)
from regime_service.sources.files.options import (
    DEFAULT_READ_OPTIONS,
    DecimalMark,
    ReadOptions,
    quote_text,
    truncate_text,
)
from regime_service.sources.files.vocabulary import (
    CRSP_NO_RETURN,
    CRSP_PRICES,
    CRSP_RETURNS,
    MISSING_VALUE_MARKERS,
    is_crsp_header,
    normalize_name,
)
from regimes.errors import FieldValue, Note, RegimesError, Remedy

_CURRENCY_CODES = (
    "USD|EUR|GBP|GBX|GBp|CHF|JPY|CNY|RMB|HKD|CAD|AUD|NZD|SGD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|INR|KRW|ZAR|TRY|RUB"
)
_CURRENCY_PATTERN = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCY_CODES}|[kK]r\.?|zł|Kč|Ft|Fr\.|Rs\.?|TL|円|元|원)"
_MULTIPLIERS = {
    "K": 1e3,
    "k": 1e3,
    "M": 1e6,
    "Mio": 1e6,
    "B": 1e9,
    "Mrd": 1e9,
    "T": 1e12,
    "万": 1e4,
    "亿": 1e8,
    "億": 1e8,
}
_SUFFIX_PATTERN = rf" ?({'|'.join(_MULTIPLIERS)})\.?$"
# These remove quoting, currencies, percent signs and accounting negatives, leaving a sign, digits and marks.
_FORMATTING_REPLACEMENTS = (
    (r"\pZ+", " "),
    (r"^(?:'|=\")([^\"]*)\"?$", r"\1"),
    (r"[−–]", "-"),
    (rf"^([-+(]?) ?{_CURRENCY_PATTERN} ?", r"\1"),
    (rf" ?(?:{_CURRENCY_PATTERN}|%|p)(\)?)$", r"\1"),
    (r"^\( ?([\d.,].*)\)$", r"-\1"),
    (r"^([\d.,][^-]*)-$", r"-\1"),
    (r"^([-+]) ", r"\1"),
)
_FORMATTED_PATTERN = r"[^-+\d.,]|-$"


def _build_number_pattern(decimal_mark: str, thousands_separator: str) -> str:
    # Groups of three digits, or Indian grouping such as 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands_separator} '’]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    ungrouped = rf"(?:\d+(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)(?:[eE][-+]?\d+)?"
    return rf"^[-+]?(?:{ungrouped}|(?:{grouped})(?:[{decimal_mark}]\d*)?)$"


_NUMBER_PATTERNS: dict[DecimalMark, str] = {
    "point": _build_number_pattern(".", ","),
    "comma": _build_number_pattern(",", ".").replace("(?:,", "(?:\\."),
}
_MISSING_MARKERS = pa.array(sorted(MISSING_VALUE_MARKERS))
_AMBIGUOUS_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True)
class ParsedNumbers:
    values: dict[int, Floats]  # by column position; NaN for a missing value
    decimal: DecimalMark
    notes: tuple[Note, ...]


def parse_numbers(
    grid: CellGrid,
    columns: Sequence[int],
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    optional: Collection[int] = (),
    lenient: Collection[int] = (),
) -> ParsedNumbers:
    """Parse `columns` as floats.

    An unreadable cell becomes NaN in a `lenient` column. Any other error raises or drops an `optional` column.
    """
    text_by_column = {column: _get_text_to_parse(grid, column) for column in columns if grid.is_text(column)}
    votes_by_column = {column: _count_mark_votes(text) for column, text in text_by_column.items()}
    file_mark = options.decimal or _get_majority_mark(
        sum((votes for votes, _ in votes_by_column.values()), Counter[DecimalMark]())
    )
    if file_mark is None and grid.separator == "," and not grid.has_quoted_numbers:
        file_mark = "point"  # a decimal comma would have split the cells
    values, notes = {}, list[Note]()
    for column in columns:
        cell_notes = notes if column in lenient else None
        try:
            votes, ambiguous_count = votes_by_column.get(column, (Counter(), 0))
            mark = options.decimal or (_get_majority_mark(votes) if votes.total() > ambiguous_count else file_mark)
            column_values = (
                _parse_text_column(grid, column, text_by_column[column], mark, cell_notes)
                if column in text_by_column
                else _convert_typed_column(grid, column, cell_notes)
            )
            if (is_infinite := np.isinf(column_values)).any():
                _reject_cells(grid, column, is_infinite, "infinite_number", "is not a finite number", cell_notes)
                column_values = np.where(is_infinite, np.nan, column_values)
            if (
                normalize_name(grid.get_name(column)) in CRSP_PRICES
                and is_crsp_header(grid.header)
                and (column_values < 0).any()
            ):
                column_values = np.abs(column_values)
                name = grid.get_name(column)
                message = f"In {quote_text(name)}, CRSP's minus sign for a bid-ask midpoint was dropped."
                notes.append(Note(message, "crsp_sign_dropped", column=truncate_text(name)))
            values[column] = column_values
        except RegimesError as error:
            if column not in optional:
                raise
            message = f"The column {quote_text(grid.get_name(column))} was dropped. {error.cause}"
            notes.append(
                Note(message, "unreadable_column_dropped", error.remedies, reason=error.reason, **error.fields)
            )
    return ParsedNumbers(values, file_mark or "point", tuple(notes))


def is_numeric(cells: pa.Array) -> Mask:
    """Return which cells are numbers with either decimal mark."""
    return match_regex(_strip_number_formatting(cells)[0], "|".join(_NUMBER_PATTERNS.values()))


def has_value(cells: pa.Array) -> Mask:
    """Return which cells are not missing-value markers."""
    return ~to_mask(pc.is_in(cells, _MISSING_MARKERS))


def _get_majority_mark(votes: Counter[DecimalMark]) -> DecimalMark | None:
    return votes.most_common(1)[0][0] if votes.total() else None


def _strip_number_formatting(text: pa.Array) -> tuple[pa.Array, Floats | float]:
    """Return the text without formatting, and the multiplier of each cell's suffix, such as 1e6 for `M`."""
    if not match_regex(text, _FORMATTED_PATTERN).any():
        return text, 1.0
    if match_regex(text, "[０-９]").any():
        text = pc.utf8_normalize(text, "NFKC")
    text = apply_replacements(text, _FORMATTING_REPLACEMENTS)
    if not match_regex(text, _SUFFIX_PATTERN).any():
        return text, 1.0
    suffixes = pc.extract_regex(text, _SUFFIX_PATTERN.replace("(", "(?P<unit>", 1)).flatten()[0]
    suffix_indices = pc.index_in(suffixes, pa.array(list(_MULTIPLIERS))).fill_null(len(_MULTIPLIERS)).to_numpy()
    return pc.replace_substring_regex(text, _SUFFIX_PATTERN, ""), np.array([*_MULTIPLIERS.values(), 1.0])[
        suffix_indices
    ]


def _get_text_to_parse(grid: CellGrid, column: int) -> pa.Array:
    """Return the column's text, with null for missing values and for cells that a workbook stores as numbers."""
    text = grid.columns[column]
    is_present = has_value(text) & ~grid.numeric_cell_masks.get(column, np.False_)
    if normalize_name(grid.get_name(column)) in CRSP_RETURNS:
        is_present &= ~match_regex(text, CRSP_NO_RETURN)
    return text if is_present.all() else text.take(pa.array(np.arange(len(text)), mask=~is_present))


def _count_mark_votes(text: pa.Array) -> tuple[Counter[DecimalMark], int]:
    """Estimate how many cells are valid with only one decimal mark, by mark, and how many are ambiguous."""
    if ord(".") not in get_text_bytes(text) and ord(",") not in get_text_bytes(text):
        return Counter(), 0
    for stride in (max(len(text) // 64, 1), 1):  # A sample is usually enough.
        sample = _strip_number_formatting(text[::stride])[0]
        matches_point, matches_comma, is_ambiguous = (
            match_regex(sample, pattern) for pattern in (*_NUMBER_PATTERNS.values(), _AMBIGUOUS_PATTERN)
        )
        has_mark = match_regex(sample, "[.,]")
        if stride == 1 or np.sum(has_mark & (matches_point | matches_comma) & ~is_ambiguous) > 32:
            break
    votes: dict[DecimalMark, Mask] = {
        "point": has_mark & (matches_point > matches_comma),
        "comma": has_mark & (matches_comma > matches_point),
    }
    return Counter({mark: stride * int(is_vote.sum()) for mark, is_vote in votes.items()}), stride * int(
        is_ambiguous.sum()
    )


def _parse_text_column(
    grid: CellGrid, column: int, text: pa.Array, mark: DecimalMark | None, notes: list[Note] | None
) -> Floats:
    """Parse `text` with the decimal `mark`. If `mark` is None, a cell whose value depends on it raises."""
    is_present = to_mask(text.is_valid())
    if mark and column not in grid.numeric_cell_masks and (mark == "point" or ord(".") not in get_text_bytes(text)):
        with suppress(pa.ArrowInvalid):  # fast path for plain numbers
            plain = text if mark == "point" else pc.replace_substring(text, ",", ".")
            plain[:64].cast(pa.float64())  # fail early: Arrow is slow to finish a column after an error
            if np.isfinite((values := _to_floats(plain))[is_present]).all():
                return values
    text, multiplier = _strip_number_formatting(text)
    if (is_invalid := is_present & ~match_regex(text, _NUMBER_PATTERNS[mark or "point"])).any():
        has_other_mark = is_invalid & is_numeric(text)
        _reject_cells(grid, column, is_invalid & ~has_other_mark, "not_a_number", "is not a number", notes)
        # Several such cells mean that the others may have been read with the wrong mark.
        mark_notes = notes if has_other_mark.sum() == 1 else None
        description = f"is not a number with a decimal {mark or 'point'}"
        _reject_cells(grid, column, has_other_mark, "inconsistent_decimal_mark", description, mark_notes)
        text = text.take(pa.array(np.arange(len(text)), mask=is_invalid))
    if mark is None and (is_ambiguous := match_regex(text, _AMBIGUOUS_PATTERN)).any():
        value, line, name = _locate_cell(grid, int(np.argmax(is_ambiguous)), column)
        raise RegimesError(
            f"The mark in {value!r} (line {line}, column {name!r}) could be a decimal mark or a thousands separator.",
            "ambiguous_decimal",
            [Remedy("decimal", "For a decimal point", "point"), Remedy("decimal", "For a decimal comma", "comma")],
            value=value,
            line=line,
            column=name,
        )
    text = pc.replace_substring(apply_replacements(text, [("[. '’]" if mark == "comma" else "[, '’]", "")]), ",", ".")
    if column in grid.numeric_cell_masks:
        text = pc.if_else(
            pa.array(grid.numeric_cell_masks[column] & has_value(grid.columns[column])), grid.columns[column], text
        )
    with np.errstate(over="ignore"):
        return _to_floats(text) * multiplier


def _convert_typed_column(grid: CellGrid, column: int, notes: list[Note] | None) -> Floats:
    cells = grid.columns[column]
    if not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)):
        _reject_cells(grid, column, grid.is_filled(column), "not_a_number", "is not a number", notes)
        return np.full(len(cells), np.nan)
    return _to_floats(cells)


def _to_floats(cells: pa.Array) -> Floats:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), dtype=np.float64)


def _locate_cell(grid: CellGrid, row: int, column: int) -> tuple[str, int, str]:
    """Return a cell's text, line number and column name, for an error."""
    return truncate_text(grid.get_cell(row, column)), int(grid.line_numbers[row]), truncate_text(grid.get_name(column))


def _reject_cells(
    grid: CellGrid, column: int, is_invalid: Mask, reason: str, description: str, notes: list[Note] | None
) -> None:
    """Report the first cell where `is_invalid`, if any: in `notes`, or as `unreadable_number` if that is None."""
    if cell_count := int(is_invalid.sum()):
        value, line, name = _locate_cell(grid, int(np.argmax(is_invalid)), column)
        others = f", nor can {cell_count - 1:,} more in that column be read" if cell_count > 1 else ""
        cause = f"The cell {value!r} (line {line}, column {name!r}) {description}{others}."
        fields: dict[str, FieldValue] = {"value": value, "line": line, "column": name, "cell_count": cell_count}
        if notes is None:
            raise RegimesError(
                f"{cause} Correct it or leave it blank.", "unreadable_number", (), reason=reason, **fields
            )
        notes.append(Note(f"{cause} It was read as blank.", "unreadable_cell", (), **fields))
