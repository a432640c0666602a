"""The signals of many markets, aligned on common dates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from regimes.arrays import IntArray
from regimes.data.days import to_date_index, to_day_number
from regimes.data.spacing import count_elapsed_bars
from regimes.portfolio.signal_codes import HAS_BAR_FLAG
from regimes.results import RegimeEstimate


class UniverseMember(NamedTuple):
    """One market's signal history."""

    states: Sequence[str]
    first_day: int  # the day number of `codes[0]`
    codes: bytes  # from `encode_daily_signals`
    last_day: int  # the last day on which the market is counted; its last signal is carried forward until then


def get_last_counted_day(latest: RegimeEstimate, *, is_current: bool) -> int:
    """Return the day before an unresolved price anomaly, or else the last bar's day, or `date.max` if `is_current`."""
    days_before_anomalies = [
        to_day_number(anomaly.date) - 1 for anomaly in latest.doubts if anomaly.invalidates_estimate(latest.as_of)
    ]
    return min(days_before_anomalies, default=to_day_number(date.max if is_current else latest.as_of))


def has_ended(last_date: date, end: date, periods_per_year: float) -> bool:
    """Return whether a series that stops on `last_date` lacks more bars by `end` than holidays could explain."""
    days = np.array([to_day_number(last_date), to_day_number(end)])
    return last_date < end and bool(count_elapsed_bars(days, periods_per_year)[0] > 1)


def collect_signal_names(states: Iterable[Sequence[str]]) -> list[str]:
    """Return the distinct names in all `states`, ordered as in the models with the most regimes."""
    distinct = sorted(dict.fromkeys(map(tuple, states)), key=len, reverse=True)
    return list(dict.fromkeys(name for names in distinct for name in names))


@dataclass(frozen=True)
class SignalMatrix:
    """Each market's signal on every day on which any of the markets has a bar."""

    models: list[str]
    names: list[str]
    days: IntArray
    codes: NDArray[np.int16]  # (models, days): indices into `names`, or -1 for no signal
    firsts: IntArray  # the day number of each model's first signal

    @classmethod
    def from_members(cls, members: Mapping[str, UniverseMember], names: list[str]) -> SignalMatrix:
        """Align `members`, whose states must all be among `names`."""
        first_days = np.array([member.first_day for member in members.values()], np.int64)
        start = min(first_days.tolist(), default=0)
        stop = max((member.first_day + len(member.codes) for member in members.values()), default=0)
        flags = np.zeros(stop - start, np.uint8)
        for member in members.values():
            flags[member.first_day - start :][: len(member.codes)] |= np.frombuffer(member.codes, np.uint8)
        days = np.flatnonzero(flags >= HAS_BAR_FLAG) + start

        codes, index_by_name = np.full((len(members), len(days)), -1, np.int16), {n: k for k, n in enumerate(names)}
        for row, member in zip(codes, members.values(), strict=True):
            columns = slice(*np.searchsorted(days, [member.first_day, member.last_day + 1]))
            daily_codes = np.frombuffer(member.codes, np.uint8).take(days[columns] - member.first_day, mode="clip")
            lookup = np.array([-1, *(index_by_name[name] for name in member.states)], np.int16)
            row[columns] = lookup.take(daily_codes & (HAS_BAR_FLAG - 1))
        return cls(list(members), names, days, codes, first_days)

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes

    @property
    def signals(self) -> pd.DataFrame:
        """A column for each market; None before its first signal, and while its prices are missing or anomalous."""
        return pd.DataFrame(np.array([*self.names, None], object)[self.codes.T], to_date_index(self.days), self.models)

    @property
    def breadth(self) -> pd.DataFrame:
        """By date, the fraction `share_<signal>` of the `counted` markets. `stale` ones have lost their signal."""
        counts = [(self.codes == k).sum(axis=0, dtype=np.int32) for k in range(len(self.names))]
        counted = sum(counts, np.zeros(len(self.days), np.int64))
        shares = [count / np.where(counted, counted, np.nan) for count in counts]
        stale = np.searchsorted(np.sort(self.firsts), self.days, side="right") - counted
        columns = {f"share_{name}": share for name, share in zip(self.names, shares, strict=True)}
        return pd.DataFrame({**columns, "counted": counted, "stale": stale}, to_date_index(self.days))

    @property
    def changes(self) -> pd.DataFrame:
        """Each signal change, oldest first, with its `model`, the new `signal` and the `previous` one."""
        rows, columns = np.divmod(np.flatnonzero(np.diff(self.codes, prepend=np.int16(-1)) != 0), len(self.days) or 1)
        codes = self.codes[rows, columns]
        rows, columns, codes = rows[codes >= 0], columns[codes >= 0], codes[codes >= 0]
        changed = np.flatnonzero((rows[1:] == rows[:-1]) & (codes[1:] != codes[:-1])) + 1
        changed = changed[np.argsort(columns[changed], kind="stable")]
        names = np.array(self.names, object)
        table = {
            "model": np.array(self.models, object)[rows[changed]],
            "signal": names[codes[changed]],
            "previous": names[codes[changed - 1]],
        }
        return pd.DataFrame(table, to_date_index(self.days[columns[changed]]), dtype=object)
