"""The file reader's options, result summary, size limits and message helpers. Does not import pandas."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from regime_service.sources import PeriodAnchor
from regimes.constants import ReturnUnit
from regimes.data.trading_day import DayEndText, TimezoneName
from regimes.errors import Note, RegimesError, Remedy
from regimes.notes import NoteModel
from regimes.results.bar_time import BarTime
lazy from regimes.data.clock import format_bar, parse_bar

MAX_BYTES = 256 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20
MAX_ROWS = 20_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 60_000_000
MAX_TITLE_ROWS = 200

DateOrder = Literal["dmy", "mdy", "ymd"]
DecimalMark = Literal["point", "comma"]
DuplicatePolicy = Literal["first", "last"]


def _normalize_bar(bar: str) -> str:
    return format_bar(parse_bar(bar))


BarLength = Annotated[str, Field(max_length=10), AfterValidator(_normalize_bar)]


class ReadOptions(BaseModel):
    """Options that resolve ambiguities in a file.

    The field names are also the query parameters and command-line options of an upload. All default to None, which
    means detection from the content.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    column: str | None = Field(None, max_length=200, description="The column or ticker to take as `close`")
    ticker: str | None = Field(None, max_length=200, description="The one ticker to read, in a file of several")
    date_column: str | None = Field(None, max_length=200, description="The column that contains the dates")
    date_order: DateOrder | None = Field(None, description="How to read a date such as 01/02/03")
    dated: PeriodAnchor | None = Field(
        None, description="Whether dates mark the start or the end of their week, month or intraday bar"
    )
    repeats: DuplicatePolicy | None = Field(None, description="Which row to keep where a date has conflicting rows")
    decimal: DecimalMark | None = Field(None, description="The decimal mark in a number such as 1,234")
    sheet: str | None = Field(None, max_length=200, description="A workbook's sheet, by name or number from 1")
    table: str | None = Field(None, max_length=200, description="One of several tables, by title or number from 1")
    encoding: str | None = Field(
        None, max_length=40, description="The text's encoding, if it is not detected correctly"
    )
    returns: ReturnUnit | None = Field(
        None,
        description="Compound returns into prices. A rise of 1% is 1 (percent), 0.01 (fraction), 1.01 (gross) or 101",
    )
    timezone: TimezoneName | None = Field(
        None, description="The zone of timestamps without a UTC offset, and of the day's end, such as Asia/Singapore"
    )
    day_end: DayEndText | None = Field(
        None, description="The local time at which a trading day ends, such as 17:00 or '17:00 America/New_York'"
    )
    bar: BarLength | None = Field(
        None, description="The bar length, from 1min to 1d. Without it, intraday rows become daily bars"
    )

    @property
    def is_intraday(self) -> bool:
        """Whether `bar` selects bars that are shorter than a day."""
        return self.bar not in (None, "1d")


DEFAULT_READ_OPTIONS = ReadOptions()


class ReadSummary(NoteModel):
    """How a file was read."""

    model_config = ConfigDict(frozen=True)

    format: str = Field(description="text, xlsx, xls, xml, json or parquet")
    sheet: str | None = Field(description="The sheet that was read")
    encoding: str | None = Field(None, description="The encoding of text that is not plain ASCII")
    separator: str | None = Field(description="The cell separator of a text file")
    header_line: int | None = Field(description="The line of column names, counted from 1")
    date_column: str = Field(description="The column that contains the dates")
    date_order: DateOrder = Field(description="The order of day, month and year")
    decimal: DecimalMark = Field(description="The decimal mark")
    columns: dict[str, str] = Field(description="Each column of the table, and its source column in the file")
    adjusted: bool = Field(description="Whether the prices come from a column of adjusted closes")
    rows: int = Field(description="The number of dates with a value")
    rows_without_value: int = Field(description="The number of dates whose value is marked as missing")
    first: BarTime = Field(description="The first date that has a value")
    last: BarTime = Field(description="The last date that has a value")
    spacing: str = Field(
        description="A bar length such as 5min, or daily, weekly, monthly, quarterly, yearly, irregular or unknown"
    )
    notes: list[Note] = Field(description="What was dropped, merged or converted")


def truncate_text(text: str) -> str:
    """Limit text from a file to 60 characters, for a message or its fields."""
    return text if len(text) <= 60 else text[:57] + "..."


def truncate_names(names: list[str]) -> list[str]:
    """Limit names from a file to 60 names of 200 characters (the longest option value), for a message's fields."""
    return [name[:200] for name in names[:60]]


def quote_names(names: list[str], max_count: int = 12) -> str:
    """Quote the first `max_count` of `names` with `quote_text`, and count the rest."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(quote_text(name) for name in names[:max_count]) + remainder


def quote_text(text: str) -> str:
    """Truncate and quote text from a file for a message, escaping control characters."""
    return repr(truncate_text(text))


DUPLICATE_REMEDIES = (
    Remedy("repeats", "To keep the first row of each date", "first"),
    Remedy("repeats", "To keep the last row of each date", "last"),
)


def check_limit(count: int, limit: int, unit: str) -> None:
    """Raise `too_large` if `count` exceeds `limit`. `unit` names what is counted, in the plural."""
    if count > limit:
        message = f"The file exceeds the limit of {limit:,} {unit}. Split it, or remove some data."
        raise RegimesError(message, "too_large", reason="file_limit_exceeded", limit=limit, unit=unit)


def check_shape(row_count: int, column_count: int) -> None:
    """Raise `too_large` if a table of this shape exceeds the row, column or cell limit."""
    check_limit(row_count, MAX_ROWS, "rows")
    check_limit(column_count, MAX_COLUMNS, "columns")
    check_limit(row_count * column_count, MAX_CELLS, "cells")


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
