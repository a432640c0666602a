"""Keeps the instants of a file's rows, for the option `bar`."""

import numpy as np
import pandas as pd

from regime_service.sources.files.dates import ParsedDates
from regime_service.sources.files.grid import CellGrid, Floats, Integers
from regime_service.sources.files.instants import parse_utc_offsets
from regime_service.sources.files.options import DUPLICATE_REMEDIES, ReadOptions
from regimes.constants import SECONDS_PER_DAY
from regimes.data.clock import BarClock
from regimes.data.intraday import create_clock, localize_timestamps
from regimes.data.times import to_unix_seconds
from regimes.data.timestamps import Timestamps
from regimes.errors import Note, RegimesError


def read_instants(
    grid: CellGrid, date_column: int, dates: ParsedDates, options: ReadOptions
) -> tuple[Integers, BarClock]:
    """Return each row's Unix time, and the clock of the options. Its zone defaults to one with the file's offsets."""
    written = dates.days.astype(np.int64) * SECONDS_PER_DAY + dates.seconds
    index = pd.DatetimeIndex(written.astype("datetime64[s]"))
    timestamps = Timestamps(written, parse_utc_offsets(grid, date_column, written))
    clock = create_clock(index, options.bar, options.timezone or timestamps.find_zone(), options.day_end)
    if timestamps.utc_offsets is not None:
        return written - timestamps.utc_offsets, clock
    return to_unix_seconds(localize_timestamps(index, options.timezone, "the file", grid.line_numbers)), clock


def sort_intraday_rows(
    grid: CellGrid, values: dict[int, Floats], instants: Integers, tickers: Integers, options: ReadOptions
) -> tuple[pd.DataFrame, list[Note]]:
    """Like `aggregate_daily_rows`, with one row for each ticker and instant. `date` is in UTC, without a zone."""
    keys = {"ticker": tickers, "date": instants.astype("datetime64[s]"), "line": grid.line_numbers}
    rows = pd.DataFrame(dict([*keys.items(), *values.items()]), copy=False).take(np.lexsort((instants, tickers)))
    if not (is_repeat := rows.duplicated(["ticker", "date"], keep=options.repeats or "first")).any():
        return rows, []
    count, (time, line) = int(is_repeat.sum()), rows.loc[is_repeat, ["date", "line"]].iloc[0]
    if not options.repeats:
        raise RegimesError(
            f"Line {line:,} repeats the time of an earlier row, {time} UTC. Repeated times in the file: {count:,}.",
            "conflicting_dates",
            DUPLICATE_REMEDIES,
            reason="repeated_timestamp",
            row=int(line),
            timestamp=f"{time}+00:00",
            count=count,
        )
    message = f"{count:,} rows with a repeated time were dropped: the {options.repeats} in the file was kept."
    return rows[~is_repeat], [Note(message, "duplicate_rows_merged", row_count=count)]
