"""Column roles (close, high, low and so on), and the selection of columns by name."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import pandas as pd

from regime_service.sources.files.grid import CellGrid
from regime_service.sources.files.options import (
    quote_names,
    quote_text,
    truncate_names,
)
from regime_service.sources.files.vocabulary import (
    CLOSE_ROLES,
    ROLE_BY_INITIAL,
    get_column_role,
    is_crsp_header,
    normalize_name,
    parse_qualified_name,
)
from regime_service.sources.table import RELEASE_COLUMNS
from regimes.errors import RegimesError, Remedy


@dataclass(frozen=True)
class FileColumn:
    """A numeric column of a file. `role` is a result of `get_column_role`, or None for a generic series."""

    position: int
    name: str  # unique in the file
    role: str | None
    ticker: str = ""


def classify_columns(grid: CellGrid, positions: list[int]) -> list[FileColumn]:
    """Assign a unique name, a role and a ticker to the columns at `positions`.

    Roles apply only to a ticker that has a close column: in a file of tickers, LOW and OPEN are companies.
    """
    names = [grid.get_name(position) for position in positions]
    if (
        grid.adjacent_header_rows
        and not (upper_row := grid.adjacent_header_rows[0])[0]
        and len(set(upper_row)) > 3
        and names.count("Price") == 1
    ):
        # The header spans several lines, and `Real` above `Price` is not the price.
        index = names.index("Price")
        names[index] = f"{upper_row[positions[index]]} Price".strip()
    roles = [get_column_role(name) for name in names]
    tickers = [""] * len(names)
    if set("ohlc") <= set(map(normalize_name, names)) and len(names) < 10:
        roles = [ROLE_BY_INITIAL.get(normalize_name(name)) for name in names]
    is_crsp = is_crsp_header(grid.header)
    symbol_flags = [not is_crsp and re.fullmatch(r"[A-Z][A-Z.-]{0,4}", name) is not None for name in names]
    if sum(is_symbol and not role for is_symbol, role in zip(symbol_flags, roles, strict=True)) > max(
        len(names) / 2 - 1, 1
    ):
        # Most names are ticker symbols, so SON and NAV are too, although they are also names for the close.
        roles = [
            None if is_symbol and name != "CLOSE" and role in CLOSE_ROLES else role
            for is_symbol, name, role in zip(symbol_flags, names, roles, strict=True)
        ]
    close_counts = Counter(role for role in roles if role in CLOSE_ROLES)
    if not close_counts or max(close_counts.values()) > 1:
        if close_counts and (row := _find_ticker_row(grid, positions, roles)):
            tickers, name_counts = row, Counter(names)
            names = [
                f"{ticker} {name}" if name_counts[name] > 1 else name for ticker, name in zip(row, names, strict=True)
            ]
        else:
            pairs = [parse_qualified_name(name) or (None, "") for name in names]
            if sum(role is not None for role, _ in pairs) == 1 < len(pairs):
                pairs = [(None, "")] * len(pairs)  # `Gold Price` beside `SPX` is one series among others
            roles, tickers = [role for role, _ in pairs], [ticker for _, ticker in pairs]
    tickers_with_close = {ticker for role, ticker in zip(roles, tickers, strict=True) if role in CLOSE_ROLES}
    return [
        FileColumn(
            position,
            name,
            role if ticker in tickers_with_close else None,
            ticker if ticker in tickers_with_close else "",
        )
        for position, name, role, ticker in zip(positions, _make_names_unique(names), roles, tickers, strict=True)
    ]


def _find_ticker_row(grid: CellGrid, positions: list[int], roles: list[str | None]) -> list[str] | None:
    """Return each column's ticker from the adjacent header row that distinguishes repeated names, if any."""
    for row in grid.adjacent_header_rows:
        # A merged cell has its text in its first column only.
        filled_row = list(accumulate(row, lambda previous, cell: cell or previous, initial=""))[1:]
        tickers = [filled_row[position] for position in positions]
        closes = [pair for pair in zip(tickers, roles, strict=True) if pair[1] in CLOSE_ROLES]
        if all(ticker for ticker, _ in closes) and len(set(closes)) == len(closes):
            return tickers
    return None


def _make_names_unique(names: list[str]) -> list[str]:
    used_names, counts, unique_names = {"date"}, Counter[str](), []
    for name in names:
        candidate = name
        while candidate in used_names:
            counts[name] += 1
            candidate = f"{name}_{counts[name] + 1}"
        used_names.add(candidate)
        unique_names.append(candidate)
    return unique_names


def select_bar_columns(columns: list[FileColumn], close_column: FileColumn | None = None) -> dict[str, FileColumn]:
    """Map the fields of one ticker's bar to its `columns`.

    The result has `close`, and optionally `open`, `high`, `low`, `volume` and the `unadjusted` close. `close_column`
    overrides the choice of the close.
    """
    by_role = {column.role: column for column in reversed(columns)}
    closes = [by_role[name] for name in CLOSE_ROLES if name in by_role]
    close = close_column or (closes or columns)[0]
    if close.role not in CLOSE_ROLES:
        return {"close": close}
    bar = {"close": close} | {name: by_role[name] for name in ("high", "low", "volume", "open") if name in by_role}
    if close.role == "adjusted":
        if "adjusted_high" in by_role and "adjusted_low" in by_role:
            bar.pop("open", None)
            return bar | {"high": by_role["adjusted_high"], "low": by_role["adjusted_low"]}
        if len(closes) > 1:
            bar["unadjusted"] = closes[1]
    return bar


def find_name(names: list[str], query: str) -> str | None:
    """Return the unique match for `query`: exact, else case-insensitive, else ignoring punctuation and accents."""
    for normalize in (str, str.casefold, normalize_name):
        matches = [name for name in names if normalize(name) == normalize(query)]
        if len(matches) == 1:
            return matches[0]
    return None


def select_by_name_or_number(item_type: str, names: list[str], query: str) -> int:
    """Return the index of the item whose name, 1-based number or unique name substring is `query`.

    `item_type` is `sheet` or `table`, and determines the error code.
    """
    numbers = [str(number + 1) for number in range(len(names))]
    if (name := find_name(names, query)) is not None or query in numbers:
        return numbers.index(query) if name is None else names.index(name)
    if (
        len(matches := [index for index, name in enumerate(names) if normalize_name(query) in normalize_name(name)])
        == 1
    ):
        return matches[0]
    raise RegimesError(
        f"{quote_text(query)} does not identify one {item_type}. Choose from {quote_names(names)}.",
        f"unknown_{item_type}",
        name=query,
        choices=truncate_names(names),
    )


def make_unknown_column_error(query: str, names: list[str]) -> RegimesError:
    message = f"There is no column {quote_text(query)}. Choose from {quote_names(names, 60)}."
    return RegimesError(message, "unknown_column", name=query, choices=truncate_names(names))


def select_series_column(columns: Sequence[str], column: str | None = None) -> str:
    """Return the name of a table's main series: `column` if given, else `close`, else the only column.

    Parameters
    ----------
    columns : sequence of str
        The table's column names.
    column : str, optional
        A name to match, ignoring case and punctuation if necessary.

    Returns
    -------
    str
        An element of `columns`.
    """
    names = [name for name in columns if name not in RELEASE_COLUMNS]
    if column is not None:
        if (name := find_name(names, column)) is None:
            raise make_unknown_column_error(column, names)
        return name
    if "close" in names or len(names) == 1:
        return "close" if "close" in names else names[0]
    remedies = [Remedy("column", "To choose one", "NAME")]
    if "\ufffd" in "".join(names):
        remedies.append(Remedy("encoding", "If the names are garbled", "NAME"))
    raise RegimesError(
        f"The price column is ambiguous: {quote_names(names, 60)}.",
        "ambiguous_column",
        remedies,
        reason="ambiguous_price_column",
        choices=truncate_names(names),
    )


def select_price_columns(columns: Sequence[str], column: str | None = None) -> dict[str, str]:
    """Map `close` and, if the series has both, `high` and `low` to the table's column names.

    Parameters
    ----------
    columns : sequence of str
        The table's column names.
    column : str, optional
        The series, as in `select_series_column`.

    Returns
    -------
    dict of str to str
    """
    name = select_series_column(columns, column)
    has_range = name == "close" and "high" in columns and "low" in columns
    return {field: field for field in ("close", "high", "low")} if has_range else {"close": name}


def price_bars(frame: pd.DataFrame, column: str | None = None) -> pd.DataFrame:
    """Select the price bars of one series of a table.

    Parameters
    ----------
    frame : DataFrame
        The `frame` of a `SourceTable`.
    column : str, optional
        The series to use as the close. Defaults to `close`, or to the only column.

    Returns
    -------
    DataFrame
        `close`, and `high` and `low` if the series has both, on the dates that have a close.
    """
    names = select_price_columns(list(frame.columns), column)
    bars = frame[list(names.values())].set_axis(list(names), axis="columns")
    return bars[bars["close"].notna()]


def select_asset_closes(frame: pd.DataFrame, assets: Sequence[str] | str) -> pd.DataFrame:
    """Select the closes of several assets of a table.

    Parameters
    ----------
    frame : DataFrame
        The `frame` of a `SourceTable`.
    assets : sequence of str, or "all"
        The columns to select. "all" selects `close` if the table has it, and otherwise every column.

    Returns
    -------
    DataFrame
        One column per asset, named as in `assets`.
    """
    columns = list(frame.columns)
    if isinstance(assets, str):
        return frame[["close"]] if "close" in columns else frame
    return frame[[select_series_column(columns, asset) for asset in assets]].set_axis(list(assets), axis="columns")


def select_series(frame: pd.DataFrame, column: str | None = None) -> pd.Series:
    """Select one series of a table.

    Parameters
    ----------
    frame : DataFrame
        The `frame` of a `SourceTable`.
    column : str, optional
        The series, as in `select_series_column`.

    Returns
    -------
    Series
        Includes the dates whose value is missing.
    """
    return frame[select_series_column(list(frame.columns), column)]
