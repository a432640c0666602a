"""Builds the wide table of series from daily rows, and cleans its price bars."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from regime_service.sources.files.grid import Floats, Integers
from regime_service.sources.files.options import MAX_CELLS, check_shape, quote_text
from regime_service.sources.files.selection import SeriesColumns
from regime_service.sources.files.vocabulary import CLOSE_ROLES
from regimes.errors import Note

type BarValues = dict[str, Floats]  # by bar field, such as `close`


class WideTable(NamedTuple):
    """A column for each series and range, on a sorted date index."""

    frame: pd.DataFrame
    range_columns: list[str]  # the `NAME high` and `NAME low` columns of `frame`
    source_names: dict[str, str]  # the file's name for each other column
    first_bar: BarValues  # the values of the first series
    notes: list[Note]


def build_wide_table(rows: pd.DataFrame, series: SeriesColumns, tickers: list[str]) -> WideTable:
    """Pivot the result of `aggregate_daily_rows`. `tickers` is empty unless the file is in long format."""
    day_indices, days = pd.factorize(rows["date"], sort=True)
    check_shape(len(days), len(tickers))
    ticker_bounds = np.searchsorted(rows["ticker"], np.arange(max(len(tickers), 1) + 1))
    values = {key: column.to_numpy() for key, column in rows.items()}
    columns, source_names, notes = {}, {}, []
    first_bar: BarValues = {}
    for index, (name, bar_columns) in enumerate([(ticker, series["close"]) for ticker in tickers] or series.items()):
        series_rows = slice(*ticker_bounds[index : index + 2]) if tickers else slice(None)
        bar = {field: values[column.position][series_rows] for field, column in bar_columns.items()}
        if bar_columns["close"].role in CLOSE_ROLES:
            if _has_negative_adjustment(bar):
                bar["close"] = bar["unadjusted"]
                bar_columns = bar_columns | {"close": bar_columns["unadjusted"]}
                message = f"{quote_text(name)} has adjusted closes of 0 or less, so its unadjusted closes were read."
                notes.append(Note(message, "negative_adjusted_closes", series=name[:200]))
            notes += _mask_zero_closes(bar) + _scale_range_to_close(bar, bar_columns["close"].role)
        first_bar = first_bar or bar
        is_main_series = name == "close" and not tickers
        keeps_range = {"high", "low"} <= set(bar) and len(days) * len(tickers) * 3 <= MAX_CELLS
        for field in [field for field in ("close", "high", "low", "volume") if field in bar]:
            if is_main_series or field == "close":
                label = field if is_main_series else name
                source_names[label] = bar_columns[field].name
            elif field == "volume" or not keeps_range or (label := f"{name} {field}") in series:
                continue
            columns[label] = np.full(len(days), np.nan)
            columns[label][day_indices[series_rows]] = bar[field]
    date_index = pd.DatetimeIndex(days, name="date").as_unit("us")
    frame = pd.DataFrame(np.array(list(columns.values())).T, date_index, list(columns), copy=False)
    return WideTable(frame, [label for label in columns if label not in source_names], source_names, first_bar, notes)


def build_row_table(
    values: dict[int, Floats], ticker_indices: Integers, times: Integers, series: SeriesColumns, tickers: list[str]
) -> pd.DataFrame:
    """Return the columns of `build_wide_table` with one row for each of the file's rows, in the file's order."""
    order = np.lexsort((times, ticker_indices))
    keys = {"ticker": ticker_indices, "date": np.arange(len(times)).astype("datetime64[s]")}
    rows = pd.DataFrame(dict([*keys.items(), *values.items()]), copy=False).take(order)
    return build_wide_table(rows, series, tickers).frame


def _has_negative_adjustment(bar: BarValues) -> bool:
    """Return whether adjusted closes lost their sign, as Yahoo's can after a large dividend. One is a bad tick."""
    return "unadjusted" in bar and int(np.sum((bar["close"] <= 0) & (bar["unadjusted"] > 0))) > 1


def _mask_zero_closes(bar: BarValues) -> list[Note]:
    """Replace bars whose close is 0 with NaN, in place, unless the series is negative or near zero elsewhere.

    Some exchanges write 0 for a day without trades, but a rate can really be 0.
    """
    is_zero = bar["close"] == 0
    if not is_zero.any() or (bar["close"] < 0).any():
        return []
    prices = pd.Series(bar["close"]).mask(is_zero)
    is_missing = is_zero & (prices.ffill().bfill() / 5 > prices.dropna().diff().abs().median()).to_numpy()
    bar.update({field: np.where(is_missing, np.nan, values) for field, values in bar.items()})
    message = "A close of 0 among prices far from 0 marks a day without trades, and was read as missing."
    return [Note(message, "zero_closes_masked")] if is_missing.any() else []


def _scale_range_to_close(bar: BarValues, close_role: str | None) -> list[Note]:
    """Put open, high and low on the scale of the adjusted close, in place. Drop the range if that is impossible."""
    unadjusted, close = bar.pop("unadjusted", None), bar["close"]
    if "high" not in bar or "low" not in bar:
        return []
    # Some sources write 0 for a missing high or low.
    high, low = (np.where((bar[field] == 0) & (close > 0), np.nan, bar[field]) for field in ("high", "low"))
    bar.update(high=high, low=low)
    if unadjusted is not None and not np.array_equal(close, unadjusted, equal_nan=True):
        with np.errstate(all="ignore"):
            for field in bar.keys() & {"open", "high", "low"}:
                scaled = np.where(bar[field] == unadjusted, close, bar[field] * (close / unadjusted))
                bar[field] = np.where(np.isfinite(scaled), scaled, np.nan)
        return [Note("High and low were scaled to the adjusted close.", "range_scaled")]
    if (
        close_role == "adjusted"
        and unadjusted is None
        and ((close < low * 0.999) | (close > high * 1.001)).mean() > 0.02
    ):
        del bar["high"], bar["low"]
        message = (
            "High and low were dropped: the close is adjusted, they are not, and the file has no unadjusted close."
        )
        return [Note(message, "unadjusted_range_dropped")]
    return []
