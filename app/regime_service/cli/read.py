"""`regimes read`, and the file-reading options and functions that the other commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer
lazy import pandas as pd

from regime_service.cli.errors import format_note
from regime_service.cli.option_groups import OptionGroup
from regime_service.cli.terminal import print_csv, print_lines
from regime_service.errors import validate_input
from regime_service.sources import PeriodAnchor, files
from regime_service.sources.files.options import (
    MAX_BYTES,
    DateOrder,
    DecimalMark,
    DuplicatePolicy,
    ReadOptions,
    ReadSummary,
    check_limit,
    escape_spreadsheet_formula,
    quote_names,
    quote_text,
)
from regimes.constants import ReturnUnit
from regimes.errors import RegimesError
lazy from regime_service.sources.table import SourceTable
lazy from regimes.data import early_closes
lazy from regimes.data.clock import is_intraday_bar


def _create_read_option(name: str, metavar: str | None = None) -> object:
    description = ReadOptions.model_fields[name].description
    return typer.Option(help=f"{description}.", metavar=metavar, rich_help_panel="Reading the file")


FileArgument = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV, TSV, xlsx, xls, JSON or Parquet; - for standard input.")
]
ColumnOption = Annotated[str | None, _create_read_option("column", "NAME")]
TickerOption = Annotated[str | None, _create_read_option("ticker", "NAME")]
DateColumnOption = Annotated[str | None, _create_read_option("date_column", "NAME")]
DateOrderOption = Annotated[DateOrder | None, _create_read_option("date_order")]
DatedOption = Annotated[PeriodAnchor | None, _create_read_option("dated")]
RepeatsOption = Annotated[DuplicatePolicy | None, _create_read_option("repeats")]
DecimalOption = Annotated[DecimalMark | None, _create_read_option("decimal")]
SheetOption = Annotated[str | None, _create_read_option("sheet", "NAME")]
TableNameOption = Annotated[str | None, _create_read_option("table", "NAME")]
EncodingOption = Annotated[str | None, _create_read_option("encoding", "NAME")]
ReturnsOption = Annotated[ReturnUnit | None, _create_read_option("returns")]
TimezoneOption = Annotated[str | None, _create_read_option("timezone", "ZONE")]
DayEndOption = Annotated[str | None, _create_read_option("day_end", "HH:MM")]
BarOption = Annotated[str | None, _create_read_option("bar", "LENGTH")]


def _collect_read_options(
    column: ColumnOption = None,
    ticker: TickerOption = None,
    date_column: DateColumnOption = None,
    date_order: DateOrderOption = None,
    dated: DatedOption = None,
    repeats: RepeatsOption = None,
    decimal: DecimalOption = None,
    sheet: SheetOption = None,
    table: TableNameOption = None,
    encoding: EncodingOption = None,
    returns: ReturnsOption = None,
    timezone: TimezoneOption = None,
    day_end: DayEndOption = None,
    bar: BarOption = None,
) -> ReadOptions:
    return validate_input(ReadOptions, locals())


ReadOptionGroup = Annotated[ReadOptions, OptionGroup(_collect_read_options)]


def read_file_bytes(path: Path, max_bytes: int = MAX_BYTES) -> bytes:
    """Read a file, or standard input for `-`. A file over `max_bytes` is rejected before it is read."""
    try:
        if str(path) == "-":
            return sys.stdin.buffer.read(max_bytes + 1)
        check_limit(path.stat().st_size, max_bytes, "bytes")
        with path.open("rb") as stream:
            return stream.read(max_bytes + 1)
    except OSError as error:
        raise RegimesError(f"Cannot read {path}: {error.strerror}.", "unreadable_file", path=str(path)) from error


def load_table(path: Path, options: ReadOptions) -> tuple[SourceTable, ReadSummary]:
    return files.read_table(read_file_bytes(path), options)


def reject_intraday_bar(options: ReadOptions) -> None:
    """Raise `RegimesError` if `options` select intraday bars, which the calling command cannot use."""
    if is_intraday_bar(options.bar):
        message = f"This analysis needs daily or longer bars, but --bar is {options.bar}. Omit --bar."
        raise RegimesError(message, "spacing_mismatch", reason="daily_bars_required", bar=options.bar)


def load_prices(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Return the file's price bars, and print the reader's notes to standard error."""
    reject_intraday_bar(options)
    table, _ = load_table(path, options)
    print_lines(*table.notes, err=True)
    return files.price_bars(table.frame)


def load_assets(path: Path, options: ReadOptions, assets: list[str] | str) -> pd.DataFrame:
    """Return a column of closes for each of `assets`, or for `all`, from a wide or a long file."""
    table, _ = load_table(path, options)
    print_lines(*table.notes, err=True)
    return files.select_asset_closes(table.frame, assets)


def print_file(file: FileArgument, read_options: ReadOptionGroup) -> None:
    """Print a file as it is parsed, as CSV. The detected format goes to standard error."""
    table, summary = load_table(file, read_options)
    frame = files.price_bars(table.frame) if "close" in table.frame.columns else files.drop_missing_rows(table.frame)
    if {"close", "high", "low"} <= set(frame):
        high, low, timing = early_closes.align_ranges(*frame[["close", "high", "low"]].to_numpy().T)
        if timing.evidence >= 0:  # Too few bars to judge are printed as they are.
            frame = frame.assign(high=high, low=low)
        summary.notes.extend(early_closes.build_timing_notes(timing))
    print_lines(*_format_read_summary(summary), err=True)
    print_csv(frame.rename(columns=escape_spreadsheet_formula))


def _format_read_summary(summary: ReadSummary) -> list[str]:
    file_details = [summary.format]
    if summary.sheet:
        file_details.append(f"sheet {quote_text(summary.sheet)}")
    if summary.encoding and not summary.encoding.lower().startswith("utf-8"):
        file_details.append(summary.encoding)
    if summary.separator:
        file_details.append(f"separated by {summary.separator!r}")
    if summary.header_line:
        file_details.append(f"header on line {summary.header_line}")
    if "close" in summary.columns:
        columns = ", ".join(f"{name!r} from {quote_text(origin)}" for name, origin in summary.columns.items())
    else:
        columns = quote_names(list(summary.columns))
    empty_rows = f"; {summary.rows_without_value:,} more have no value" if summary.rows_without_value else ""
    return [
        f"File:    {', '.join(file_details)}, decimal {summary.decimal}",
        f"Dates:   {quote_text(summary.date_column)}, order {summary.date_order}, spacing {summary.spacing}",
        f"Rows:    {summary.rows:,} from {summary.first} to {summary.last}{empty_rows}",
        f"Columns: {columns}",
        *(f"Note:    {format_note(note)}" for note in summary.notes),
    ]
