"""The rows of a file or request with their times of day, before they are reduced to daily bars."""

from dataclasses import dataclass

import pandas as pd

from regimes.arrays import IntArray, Mask
from regimes.data.clock import TIMEZONE_REMEDY
from regimes.data.intraday import localize_timestamps
from regimes.data.times import to_unix_seconds
from regimes.data.timestamps import Timestamps
from regimes.errors import RegimesError, Remedy

_REPEATS_REMEDY = Remedy("repeats", "To keep one row of each time", "last")


@dataclass(frozen=True)
class TimestampedRows:
    """Rows in the order of their source.

    `frame` has one row for each of `timestamps`. `line_numbers` identify the rows in errors. `series_indices`
    distinguishes the tickers of a long file, whose rows share times; each ticker has values only in its own columns.
    """

    frame: pd.DataFrame
    timestamps: Timestamps
    line_numbers: IntArray
    series_indices: IntArray

    def convert_times(self, timezone: str | None) -> IntArray:
        """Return each row's Unix time. Timestamps without an offset are in `timezone`."""
        if self.timestamps.utc_offsets is not None:
            return self.timestamps.to_instants("UTC")
        index = pd.DatetimeIndex(self.timestamps.written.astype("datetime64[s]"))
        return to_unix_seconds(localize_timestamps(index, timezone, "the data", self.line_numbers))

    def merge_by_time(self, times: IntArray, repeats: str | None) -> pd.DataFrame:
        """Return the rows on a sorted index of `times`. `repeats` selects the row to keep of a repeated time."""
        keys = pd.Index(times * (int(self.series_indices.max()) + 1) + self.series_indices)
        is_repeated = keys.duplicated("last" if repeats == "last" else "first")
        if not repeats:
            self.reject_first(is_repeated, "repeated_timestamp", "repeats an earlier row's time.", _REPEATS_REMEDY)
        frame: pd.DataFrame = self.frame.set_axis(pd.Index(times))[~is_repeated]
        return frame.sort_index() if frame.index.is_unique else frame.groupby(level=0).first()

    def reject_first(self, is_invalid: Mask, reason: str, problem: str, remedy: Remedy = TIMEZONE_REMEDY) -> None:
        """Raise `invalid_dates` for the first row of `is_invalid`, if any."""
        if is_invalid.any():
            index = int(is_invalid.argmax())
            row, timestamp = int(self.line_numbers[index]), str(pd.Timestamp(self.timestamps.written[index], unit="s"))
            message = f"Row {row:,}, {timestamp}, {problem}"
            raise RegimesError(message, "invalid_dates", [remedy], reason=reason, row=row, timestamp=timestamp)
