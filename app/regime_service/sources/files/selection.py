"""Selects the rows and columns to read, from the layout and the `ticker`, `column` and `returns` options."""

import re
import unicodedata
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from regime_service.sources.files.columns import (
    FileColumn,
    classify_columns,
    find_name,
    make_unknown_column_error,
    select_bar_columns,
    select_series_column,
)
from regime_service.sources.files.dates import ParsedDates
from regime_service.sources.files.grid import CellGrid, Integers, Mask, factorize_cells, match_regex
from regime_service.sources.files.numbers import has_value, is_numeric
from regime_service.sources.files.options import (
    ReadOptions,
    check_shape,
    quote_names,
    quote_text,
    truncate_names,
    truncate_text,
)
from regime_service.sources.files.vocabulary import CLOSE_ROLES, get_column_role, normalize_name
from regimes.errors import Note, RegimesError

# For each series, its file columns by bar field. Where one series is named `close`, the others are side series.
type SeriesColumns = dict[str, dict[str, FileColumn]]


class SeriesSelection(NamedTuple):
    """The rows and columns of a file that make up the series to read."""

    grid: CellGrid
    dates: ParsedDates
    tickers: list[str]  # empty unless the file is in long format
    ticker_indices: Integers  # each row's index into `tickers`
    value_columns: list[FileColumn]  # every numeric column, selected or not
    series: SeriesColumns


def select_series_cells(
    grid: CellGrid, dates: ParsedDates, positions: list[int], options: ReadOptions
) -> SeriesSelection:
    """Select the series to read from the columns at `positions`, which exclude the date and time columns."""
    ticker, column_name = options.ticker, options.column
    # The `column` option may also name a ticker.
    row_ticker = ticker or (column_name if column_name not in ("close", *grid.header) else None)
    if row_ticker and (rows := _find_ticker_rows(grid, positions, row_ticker)) is not None:
        note = Note(f"Only the rows of {quote_text(row_ticker)} were read.", "ticker_selected", ticker=row_ticker)
        grid, dates = grid.take(rows).with_note(note), dates.take(rows)
        ticker, column_name = None, column_name if ticker else None
        # A company may change its ticker, so ignore other ticker columns. PERMNO separates companies that shared one.
        names = {position: grid.get_name(position) for position in positions}
        positions = [
            position
            for position, name in names.items()
            if get_column_role(name) != "ticker" or normalize_name(name) == "permno"
        ]
    ticker_indices, tickers, positions = _detect_long_format(grid, dates, positions)
    grid, value_columns = _select_value_columns(grid, positions)
    series = _assign_series_columns(value_columns, ticker, column_name, tickers)
    if tickers:
        series = {"close": series[select_series_column(list(series))]}
        message = f"The rows of {len(tickers):,} tickers became a column each."
        grid = grid.with_note(Note(message, "tickers_pivoted", ticker_count=len(tickers)))
    if options.returns:  # Returns get no price handling, whatever their column's name.
        series = {name: {"close": replace(bar["close"], role=None)} for name, bar in series.items()}
    return SeriesSelection(grid, dates, tickers, ticker_indices, value_columns, series)


def _list_ticker_candidates(grid: CellGrid, positions: list[int]) -> tuple[list[int], list[int]]:
    """Return the columns with a ticker column's name, and the first three other text columns."""
    named_columns = [position for position in positions if get_column_role(grid.get_name(position)) == "ticker"]
    text_columns = [
        position
        for position in positions
        if position not in named_columns and grid.is_text(position) and grid.get_cell(0, position)[:1].isalpha()
    ]
    return named_columns, text_columns[:3]


def _find_ticker_rows(grid: CellGrid, positions: list[int], ticker: str) -> Mask | None:
    """Return which rows of a long-format file belong to `ticker`, or None if no column contains it."""
    for position in chain(*_list_ticker_candidates(grid, positions)):
        unique_cells, cell_indices = factorize_cells(grid.get_text(position))
        keys = list(map(_normalize_ticker, unique_cells.to_pylist()))
        if (key := find_name(list(set(keys)), _normalize_ticker(ticker))) is not None:
            return np.asarray(np.array([other == key for other in keys])[cell_indices])
    return None


def _normalize_ticker(name: str) -> str:
    """Return the key that a ticker's spellings share across case and Unicode forms."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".0").rstrip(".\0")


def _detect_long_format(
    grid: CellGrid, dates: ParsedDates, positions: list[int]
) -> tuple[Integers, list[str], list[int]]:
    """Return each row's ticker index, the ticker names and the remaining columns.

    The names are empty unless the file is in long format, with one row per date and ticker.
    """
    named_columns, text_columns = _list_ticker_candidates(grid, positions)
    named_columns = named_columns if len(named_columns) < len(positions) else []
    for position in named_columns + text_columns:
        unique_cells, cell_indices = factorize_cells(grid.get_text(position))
        # A column of prices does not identify instruments.
        if len(unique_cells) < 2 or match_regex(unique_cells, r"^[-$]?\d[\d., ]*[.,](\d\d+|[1-9])$").any():
            continue
        time_indices, timestamps = pd.factorize(dates.timestamps)
        timestamp_count = len(timestamps)
        pair_count = 1 + np.count_nonzero(np.diff(np.sort(time_indices * len(unique_cells) + cell_indices)))
        is_recurring = len(unique_cells) <= len(grid) / 2
        if position in text_columns:
            is_long = (
                is_recurring and pair_count == len(grid) > 1.5 * timestamp_count and not is_numeric(unique_cells).any()
            )
        else:
            is_in_blocks = is_recurring and int(np.count_nonzero(np.diff(cell_indices))) < len(unique_cells)
            is_long = is_in_blocks or (
                pair_count > timestamp_count and (len(unique_cells) < len(grid) or timestamp_count == 1)
            )
        if is_long:
            check_shape(1, len(unique_cells))
            spellings = pd.Series(unique_cells.to_pylist())
            ticker_indices = pd.factorize(spellings.map(_normalize_ticker))[0]
            most_frequent = pd.Series(np.bincount(cell_indices))[::-1].groupby(ticker_indices[::-1]).idxmax()
            remaining = [other for other in positions if other != position and other not in named_columns]
            tickers = [name.removesuffix(".0") or "(blank)" for name in spellings[most_frequent]]
            return ticker_indices[cell_indices], tickers, remaining
    constant_columns = [
        position for position in named_columns if len(grid) > 1 and len(grid.get_text(position)[:200].unique()) == 1
    ]
    remaining = [position for position in positions if position not in constant_columns]
    return np.zeros(len(grid), dtype=np.int64), [], remaining


def _select_value_columns(grid: CellGrid, positions: list[int]) -> tuple[CellGrid, list[FileColumn]]:
    """Classify the numeric columns among `positions`. Text, row-number and empty columns are dropped."""
    numeric_positions, text_names, text_cells, empty_names = [], [], [], list[str]()
    for position in positions:
        cells = grid.get_text(position) if grid.is_text(position) else grid.take(slice(200)).get_text(position)
        sample = cells[:: max(len(cells) // 50, 1)]
        if not has_value(sample).any():
            sample = grid.get_text(position).filter(has_value(grid.get_text(position)))[:50]
        is_present = has_value(sample)
        if not is_present.any():
            empty_names += filter(None, [grid.header[position]])
        elif (
            is_numeric(sample).sum() * 2 < is_present.sum()
            and get_column_role(grid.get_name(position)) not in CLOSE_ROLES
        ):
            text_names.append(grid.get_name(position))
            text_cells.append(sample.filter(is_present & ~is_numeric(sample))[0].as_py())
        elif not _is_row_number_column(grid, position) or len(positions) == 1:
            numeric_positions.append(position)
    if not numeric_positions:
        detail = f", only text in {quote_names(text_names)}" if text_names else ""
        raise RegimesError(
            f"The file has dates but no column of numbers{detail}. Add the prices.",
            "no_values",
            reason="no_numeric_columns",
            text_columns=truncate_names(text_names),
        )
    columns = classify_columns(grid, numeric_positions)
    empty_closes = [name for name in empty_names if get_column_role(name) in ("close", "adjusted")]
    if empty_closes and not any(column.role in CLOSE_ROLES for column in columns):
        raise RegimesError(
            f"The column {quote_text(empty_closes[0])} has no values. Fill it in, or remove it.",
            "no_values",
            reason="empty_close_column",
            column=truncate_text(empty_closes[0]),
        )
    if text_names:
        message = f"Text columns were dropped: {quote_names(text_names)}, with cells such as {quote_names(text_cells)}."
        grid = grid.with_note(
            Note(message, "text_columns_dropped", columns=truncate_names(text_names), values=truncate_names(text_cells))
        )
    if empty_names:
        message = f"Columns without values were dropped: {quote_names(empty_names)}."
        grid = grid.with_note(Note(message, "empty_columns_dropped", columns=truncate_names(empty_names)))
    return grid, columns


def _is_row_number_column(grid: CellGrid, position: int) -> bool:
    if position or not re.fullmatch(r"(?i)(unnamed: 0|index|no\.?|nr\.?|row|id|#)?", grid.header[position]):
        return False
    return all(cell.isdecimal() for cell in grid.take(slice(50)).get_text(position).to_pylist())


def _assign_series_columns(
    columns: list[FileColumn], ticker: str | None, column_name: str | None, long_tickers: list[str]
) -> SeriesColumns:
    """Group `columns` into the series to read, applying the `ticker` and `column` options.

    `long_tickers` are the tickers of a long-format file.
    """
    columns_by_ticker: dict[str, list[FileColumn]] = {}
    for column in filter(lambda column: column.role, columns):
        columns_by_ticker.setdefault(column.ticker, []).append(column)
    generic_series = {column.name: [column] for column in columns if not column.role}
    tickers = list(filter(None, columns_by_ticker))
    if ticker is None and column_name is not None and find_name(tickers, column_name):
        ticker, column_name = column_name, None
    if ticker is not None:
        known_tickers = long_tickers or (tickers if columns_by_ticker else list(generic_series))
        if long_tickers or (name := find_name(known_tickers, ticker)) is None:
            choices = (
                f"Choose from {quote_names(known_tickers, 60)}." if known_tickers else "The file holds one series."
            )
            raise RegimesError(
                f"There is no ticker {quote_text(ticker)}. {choices}",
                "unknown_ticker",
                name=ticker,
                choices=truncate_names(known_tickers),
            )
        columns = (columns_by_ticker or generic_series)[name]
        if column_name is None:
            return {"close": select_bar_columns(columns)}
        column_name = next(
            (column.name for column in columns if column.role and column.role == get_column_role(column_name)),
            column_name,
        )
    if column_name is not None:
        by_name = {column.name: column for column in columns}
        if (name := find_name(list(by_name), column_name)) is not None:
            return {"close": select_bar_columns(columns_by_ticker.get(by_name[name].ticker, []), by_name[name])}
        if len(columns_by_ticker) != 1 or column_name.casefold() != "close":
            raise make_unknown_column_error(column_name, long_tickers + tickers + list(by_name))
    if len(columns_by_ticker) == 1:
        side_series = {
            name: group for name, group in generic_series.items() if name not in ("close", "high", "low", "volume")
        }
        columns_by_ticker, generic_series = {"close": columns_by_ticker.popitem()[1]}, side_series
    return {name: select_bar_columns(group) for name, group in (columns_by_ticker | generic_series).items()}
