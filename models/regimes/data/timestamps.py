"""Timestamps as they are written, and their conversion between time zones. All times are seconds since 1970."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Mask

# Candidates for the zone of a file, the most common first.
COMMON_ZONES = (
    "UTC", "America/New_York", "America/Chicago", "Europe/London", "Europe/Berlin", "Europe/Athens", "Asia/Singapore",
    "Asia/Tokyo", "Asia/Kolkata", "Australia/Sydney", "America/Los_Angeles", "Europe/Moscow", "Asia/Dubai",
    "Asia/Bangkok", "America/Sao_Paulo", "Etc/GMT+5", "Etc/GMT+6", "Etc/GMT-1", "Etc/GMT-2",
)  # fmt: skip


@dataclass(frozen=True)
class Timestamps:
    """Each row's time as it is written and, if the file states it, its offset from UTC."""

    written: IntArray
    utc_offsets: IntArray | None = None

    def take(self, rows: Mask | IntArray | slice) -> Timestamps:
        return Timestamps(self.written[rows], None if self.utc_offsets is None else self.utc_offsets[rows])

    def to_instants(self, timezone: str) -> IntArray:
        """Return the times in UTC. `timezone` is the zone of times without an offset."""
        if self.utc_offsets is not None:
            return self.written - self.utc_offsets
        # An hour that occurs twice is read as the later, so that no value is dated before it is known.
        is_summer_time = np.zeros(len(self.written), dtype=np.bool_)
        return _to_seconds(_to_index(self.written).tz_localize(timezone, is_summer_time, "shift_forward"))

    def to_local(self, zone: str | None, timezone: str | None) -> IntArray:
        """Return the clock times in `zone`, or the times as written if that or their own `timezone` is unknown."""
        if zone is None or (self.utc_offsets is None and timezone in (None, zone)):
            return self.written
        instants = _to_index(self.to_instants(timezone or zone)).tz_localize("UTC")
        return _to_seconds(instants.tz_convert(zone).tz_localize(None))

    def find_zone(self) -> str | None:
        """Return the first of `COMMON_ZONES` that has the stated offsets, or None."""
        if self.utc_offsets is None:
            return None
        sample = self.take(slice(None, None, len(self.written) // 2000 + 1))
        return next((zone for zone in COMMON_ZONES if (sample.to_local(zone, None) == sample.written).all()), None)


def _to_index(seconds: IntArray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(seconds.astype("datetime64[s]"))


def _to_seconds(index: pd.DatetimeIndex) -> IntArray:
    return np.asarray(index.as_unit("s").astype(np.int64))
