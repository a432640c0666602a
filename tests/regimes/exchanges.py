"""Generated exchanges: intraday rows with sessions, lunch breaks, early closes, holidays and clock changes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from regimes import Market
from tests.regimes.markets import simulate_regime_prices


class Exchange(NamedTuple):
    """An exchange's zone and sessions. Every 17th weekday closes at `early_close`, and every 23rd is a holiday."""

    zone: str
    sessions: tuple[tuple[str, str], ...]
    early_close: str | None = None


NEW_YORK = Exchange("America/New_York", (("09:30", "16:00"),), "13:00")
TOKYO = Exchange("Asia/Tokyo", (("09:00", "11:30"), ("12:30", "15:00")), "11:30")
FRANKFURT = Exchange("Europe/Berlin", (("09:00", "17:30"),), "14:00")
SYDNEY = Exchange("Australia/Sydney", (("10:00", "16:00"),), "14:00")
EXCHANGES = [NEW_YORK, TOKYO, FRANKFURT, SYDNEY]


def make_row_starts(exchange, day_count, freq="5min", start="2021-02-01"):
    """Return the start of each row in the exchange's zone."""
    days = pd.bdate_range(start, periods=day_count)
    offsets = np.concatenate(
        [pd.timedelta_range(f"{first}:00", f"{last}:00", freq=freq) for first, last in exchange.sessions]
    )
    offsets = offsets[~np.isin(offsets, [pd.Timedelta(f"{last}:00").to_timedelta64() for _, last in exchange.sessions])]
    day_indices = np.arange(day_count)[:, None]
    is_after_early_close = (day_indices % 17 == 16) & (offsets >= pd.Timedelta(f"{exchange.early_close}:00"))
    is_open = ~is_after_early_close & (day_indices % 23 != 22)
    return pd.DatetimeIndex((days.to_numpy()[:, None] + offsets)[is_open], name="time").tz_localize(exchange.zone)


def make_rows(index, seed=0, open_factor=1.0):
    """Return closes, highs and lows from a three-state chain. A day's first hour is `open_factor` times as volatile."""
    daily = np.log(simulate_regime_prices(len(index), seed, freq="min")[0].to_numpy() / 100)
    moves = daily - np.append(0, daily[:-1, 0])[:, None]
    opens = pd.Series(index).groupby(index.date).transform("min")
    moves *= 0.1 * np.where(index - pd.DatetimeIndex(opens) < pd.Timedelta(hours=1), open_factor, 1)[:, None]
    previous_closes = np.append(0, moves[:-1, 0].cumsum())[:, None]
    return pd.DataFrame(100 * np.exp(previous_closes + moves), index, ["close", "high", "low"])


def make_intraday_market(exchange, day_count, bar="30min", seed=0, open_factor=3.0):
    return Market(make_rows(make_row_starts(exchange, day_count, bar), seed, open_factor), bar=bar)
