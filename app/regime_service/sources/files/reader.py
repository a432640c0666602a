"""The file reader's pipeline: locate the table, parse dates and numbers, aggregate to days and build the table."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from regime_service.sources import periods
from regime_service.sources.files.aggregation import aggregate_daily_rows, drop_filled_weekends
from regime_service.sources.files.bars import BarValues, build_row_table, build_wide_table
from regime_service.sources.files.columns import (
    FileColumn,
    select_series_column,
)
from regime_service.sources.files.dates import ParsedDates, parse_times_of_day
from regime_service.sources.files.grid import CellGrid, Floats
from regime_service.sources.files.instants import parse_utc_offsets
from regime_service.sources.files.intraday_rows import read_instants, sort_intraday_rows
from regime_service.sources.files.layout import find_table
from regime_service.sources.files.numbers import ParsedNumbers, parse_numbers
from regime_service.sources.files.ohlc_inference import infer_ohlc_columns
from regime_service.sources.files.options import (
    DEFAULT_READ_OPTIONS,
    ReadOptions,
    ReadSummary,
    quote_names,
    truncate_names,
)
from regime_service.sources.files.reshaping import stack_side_by_side_tables
from regime_service.sources.files.rows import check_shifted_cells, check_truncated_number, select_data_rows
from regime_service.sources.files.selection import SeriesColumns, SeriesSelection, select_series_cells
from regime_service.sources.files.trading_days import assign_trading_days
from regime_service.sources.files.vocabulary import CLOSE_ROLES, TRANSFORM_LABELS, get_column_role, normalize_name
from regime_service.sources.fred_lags import DEFAULT_FRED_LAGS, get_fred_file_lag
from regime_service.sources.table import SourceTable, drop_missing_rows
from regime_service.sources.timestamped_rows import TimestampedRows
from regimes.data.clock import DAILY_CLOCK, BarClock, format_bar, is_intraday_bar
from regimes.data.days import index_to_days
from regimes.data.intraday import aggregate_rows, compute_realized_variances, infer_row_seconds
from regimes.data.returns import compound_returns
from regimes.data.times import to_unix_seconds
from regimes.data.timestamps import Timestamps
from regimes.data.trading_day import TradingDay
from regimes.errors import Note, RegimesError, Remedy


def read_table(
    content: bytes, options: ReadOptions = DEFAULT_READ_OPTIONS, trading_day: TradingDay | None = None
) -> tuple[SourceTable, ReadSummary]:
    """Read a file of dated values.

    Parameters
    ----------
    content : bytes
        Delimited text, xlsx, xls, XML Spreadsheet 2003, JSON or Parquet, optionally inside a zip or gzip archive.
    options : ReadOptions
        Choices that the content does not determine, such as the order of day and month.
    trading_day : TradingDay, optional
        The `trading_day` of an earlier table, whose days these rows continue.

    Returns
    -------
    table : SourceTable
        One row per date, and one column per series.
    summary : ReadSummary
        The detected format, columns and date range, with notes on what was dropped, merged or converted.

    Raises
    ------
    RegimesError
        If the file is unreadable or ambiguous. Its `remedies` name the options that resolve an ambiguity.
    """
    grid, date_columns = find_table(content, options)
    if grid.format == "json" and options.decimal is None:
        options = options.model_copy(update={"decimal": "point"})
    if (stacked := stack_side_by_side_tables(grid, date_columns)) is not None:
        grid, date_columns = stacked, [0]
    grid, dates = select_data_rows(grid, date_columns[0], options)
    positions = [position for position in range(len(grid.columns)) if position not in date_columns]
    dates, positions = _merge_time_column(grid, dates, positions)

    selection = select_series_cells(grid, dates, positions, options)
    dates, tickers = selection.dates, selection.tickers
    grid, series, numbers = _parse_series_values(selection, options)
    values, ticker_indices = numbers.values, selection.ticker_indices
    clock, timestamped = DAILY_CLOCK, None
    has_times = dates.seconds.any() or (trading_day and ":" in grid.get_cell(0, date_columns[0]))
    if has_times and not options.is_intraday:
        timestamps = Timestamps(dates.timestamps, parse_utc_offsets(grid, date_columns[0], dates.timestamps))
        if not options.returns:
            frame = build_row_table(values, ticker_indices, timestamps.written, series, tickers)
            timestamped = TimestampedRows(frame, timestamps, grid.line_numbers, ticker_indices)
    if is_intraday_bar(options.bar):
        (instants, clock), trading_day = read_instants(grid, date_columns[0], dates, options), None
    elif dates.seconds.any():
        bars = [
            {field: values[column.position] for field, column in bar.items()}
            for bar in series.values()
            if "close" in bar
        ]
        dates, trading_day = assign_trading_days(dates, timestamps, bars, ticker_indices, options, trading_day)
        if not (has_day := ~np.isnat(dates.days)).all():
            grid, dates, ticker_indices = grid.take(has_day), dates.take(has_day), ticker_indices[has_day]
            values = {position: column[has_day] for position, column in values.items()}
    bar_fields = {
        column.position: "side" if "close" in series and name != "close" else field
        for name, bar in series.items()
        for field, column in bar.items()
    }
    if clock.is_intraday:
        rows, notes = sort_intraday_rows(grid, values, instants, ticker_indices, options)
    else:
        rows, notes = aggregate_daily_rows(grid, values, bar_fields, dates, ticker_indices, options.repeats)

    frame, range_columns, source_names, first_bar, bar_notes = build_wide_table(rows, series, tickers)
    notes += bar_notes
    if not clock.is_intraday and "close" in frame.columns and series["close"]["close"].role in CLOSE_ROLES:
        frame, weekend_notes = drop_filled_weekends(frame)
        notes += weekend_notes
    weeks_start_on_sunday = _is_investing_com_export(grid, selection.value_columns, first_bar)
    transform_codes = _read_transform_codes(grid, date_columns[0], series)
    if transform_codes and options.dated is None:
        frame = periods.redate_last_months_to_quarter_starts(frame)
    if clock.is_intraday:
        frame, period_notes = _build_intraday_bars(frame, clock, options)
    else:
        frame, period_notes = periods.redate_to_period_ends(frame, options.dated, first_bar, weeks_start_on_sunday)
    is_redated = any(note.code == "redated_to_period_end" for note in period_notes)
    frame, ranges = frame.drop(columns=range_columns), frame[range_columns] if range_columns else None
    if options.returns:
        is_basket = bool(tickers) or ("close" not in frame.columns and len(frame.columns) > 1)
        return_columns = list(frame.columns) if is_basket else [select_series_column(list(frame.columns))]
        source_names = {name if is_basket else "close": source_names[name] for name in return_columns}
        frame = compound_returns(frame[return_columns].set_axis(list(source_names), axis="columns"), options.returns)
        message = "Returns were compounded into a price index that is 100 before the first return."
        notes.append(Note(message, "returns_compounded", unit=options.returns))

    value_dates = drop_missing_rows(frame).index
    if not len(value_dates):
        names = list(source_names.values())
        message = f"The file has dates but no values in {quote_names(names)}."
        raise RegimesError(message, "no_values", columns=truncate_names(names))
    notes = [*grid.notes, *dates.notes, *dict.fromkeys(notes), *period_notes]
    summary = ReadSummary(
        format=grid.format,
        sheet=grid.sheet,
        encoding=grid.encoding,
        separator=grid.separator,
        header_line=grid.header_line,
        date_column=grid.get_name(date_columns[0]),
        date_order=dates.order,
        decimal=numbers.decimal,
        columns=source_names,
        adjusted=any(
            column.role == "adjusted" and column.name in source_names.values()
            for bar in series.values()
            for column in bar.values()
        ),
        rows=len(value_dates),
        rows_without_value=len(frame) - len(value_dates),
        first=clock.parse_time(value_dates[0]),
        last=clock.parse_time(value_dates[-1]),
        spacing=format_bar(clock.bar_seconds) if clock.is_intraday else periods.infer_index_spacing(value_dates),
        notes=notes,
    )
    is_start_dated = weeks_start_on_sunday and (pd.DatetimeIndex(value_dates).day_of_week == 6).all()
    dated = options.dated or ("start" if is_start_dated else None)
    realized_variances = None
    if (
        "close" in series
        and not (tickers or options.returns)
        and any(note.code == "intraday_rows_aggregated" for note in notes)
    ):
        realized_variances = _compute_realized_variances(dates, values[series["close"]["close"].position], frame.index)
    table = SourceTable(
        frame,
        tuple(notes),
        ranges=ranges,
        dated=dated,
        is_redated=is_redated,
        transform_codes=transform_codes,
        trading_day=trading_day,
        timestamped=timestamped,
        clock=clock,
        realized_variances=realized_variances,
        publication_lags=_find_publication_lags(grid.get_name(date_columns[0]), summary),
    )
    return table, summary


def _build_intraday_bars(frame: pd.DataFrame, clock: BarClock, options: ReadOptions) -> tuple[pd.DataFrame, list[Note]]:
    """Aggregate `frame`, whose index is in UTC, to finished bars, and describe how they are stamped."""
    rows = frame.tz_localize("UTC")
    if (
        options.returns
        and infer_row_seconds(to_unix_seconds(pd.DatetimeIndex(rows.index)), clock.bar_seconds) < clock.bar_seconds
    ):
        message = "Rows of returns cannot be aggregated. Set `bar` to the length of the rows."
        raise RegimesError(message, "spacing_mismatch", reason="returns_finer_than_bar", bar=options.bar)
    bars, anchor = aggregate_rows(rows, clock, options.dated), options.dated or "start"
    note = Note(
        f"{len(rows):,} rows, stamped at their {anchor}, became {len(bars):,} finished {options.bar} bars, stamped at "
        f"their end. The time of day is that of {clock.zone}.",
        "intraday_bars_built",
        [] if options.dated else [Remedy("dated", "If the rows are stamped at their end", "end")],
        row_count=len(rows),
        bar_count=len(bars),
        timezone=clock.zone,
    )
    return bars, [note]


def _compute_realized_variances(dates: ParsedDates, closes: Floats, index: pd.Index) -> pd.Series:
    days = dates.days.view(np.int64)
    order = np.lexsort((dates.seconds, days))
    variances = compute_realized_variances(days[order], dates.seconds[order], closes[order])
    return variances.reindex(index_to_days(index, "the rows")).set_axis(index)


def _find_publication_lags(date_name: str, summary: ReadSummary) -> dict[str, int]:
    """Return the lag of each column that has a known FRED id, or any id beside the date column of FRED's downloads."""
    default_lag = (
        DEFAULT_FRED_LAGS.get(summary.spacing) if date_name in ("observation_date", "DATE", "sasdate") else None
    )
    lags = {
        name: get_fred_file_lag(series_id) or default_lag
        for name, series_id in summary.columns.items()
        if re.fullmatch(r"[A-Z][A-Z0-9_]+x?", series_id) and series_id != "VALUE" and get_column_role(series_id) is None
    }
    return {name: lag for name, lag in lags.items() if lag}


def _read_transform_codes(grid: CellGrid, date_column: int, series: SeriesColumns) -> dict[str, int]:
    """Return each series' code from the `Transform:` row of FRED-MD or FRED-QD, if the file has one."""
    return {
        name: int(code[1])
        for row in grid.adjacent_header_rows
        if normalize_name(row[date_column]) in TRANSFORM_LABELS
        for name, bar in series.items()
        if (code := re.fullmatch(r"([1-7])(\.0+)?", row[bar["close"].position]))
    }


def _parse_series_values(
    selection: SeriesSelection, options: ReadOptions
) -> tuple[CellGrid, SeriesColumns, ParsedNumbers]:
    """Parse the selected columns. Return the grid with new notes, the series that could be read, and their values.

    An unreadable cell is blank, unless it is a close of the only series. An unreadable column raises if it is required
    (a close, or the main series' range), and is otherwise dropped.
    """
    grid, series = selection.grid, selection.series
    if "close" in series:
        required = {column.position for field, column in series["close"].items() if field not in ("open", "volume")}
    else:
        required = {bar["close"].position for bar in series.values()}
    selected = {column.position for bar in series.values() for column in bar.values()}
    lenient = set(selected)
    if not selection.tickers and ("close" in series or len(series) == 1):
        lenient.remove(series.get("close", next(iter(series.values())))["close"].position)
    try:
        numbers = parse_numbers(grid, sorted(selected), options, selected - required, lenient)
    except RegimesError as error:
        if error.code != "ambiguous_decimal":
            raise
        # Unselected columns are also evidence of the decimal mark. They are parsed only when needed, for speed.
        all_positions = {column.position for column in selection.value_columns}
        numbers = parse_numbers(grid, sorted(all_positions), options, all_positions - required, lenient)
    values, grid = numbers.values, replace(grid, notes=grid.notes + numbers.notes)
    series = {
        name: readable
        for name, bar in series.items()
        if (readable := {field: column for field, column in bar.items() if column.position in values})
    }
    closes = {name: values[bar["close"].position] for name, bar in series.items()}
    if "close" not in series and (ohlc := infer_ohlc_columns(closes, selection.dates.timestamps)):
        series = {"close": {field: replace(series[name]["close"], role=field) for field, name in ohlc.items()}}
        names = list(ohlc.values())
        message = f"The numbers are price bars: close, high, low and open are {quote_names(names)}."
        grid = grid.with_note(Note(message, "ohlc_columns_inferred", columns=truncate_names(names)))
    check_shifted_cells(grid, {field: values[column.position] for field, column in series.get("close", {}).items()})
    for position in sorted(required):
        check_truncated_number(grid, position, values[position])
    return grid, series, numbers


def _is_investing_com_export(grid: CellGrid, value_columns: list[FileColumn], bar: BarValues) -> bool:
    """Return whether the bars end in a percentage change, as Investing.com's do in every language."""
    last_position = max(column.position for column in value_columns)
    return "high" in bar and "%" in grid.get_name(last_position) + grid.get_cell(0, last_position)


def _merge_time_column(grid: CellGrid, dates: ParsedDates, positions: list[int]) -> tuple[ParsedDates, list[int]]:
    """Take the times of day from a separate time column, if there is one. Return the dates and the other columns."""
    for position in positions:
        is_time_column = get_column_role(grid.get_name(position)) == "time" or re.fullmatch(
            r"\d\d?:\d\d(:\d\d)?", grid.get_cell(0, position)
        )
        if is_time_column and (seconds := parse_times_of_day(grid.get_text(position))) is not None:
            return replace(dates, seconds=seconds), [other for other in positions if other != position]
    return dates, positions
