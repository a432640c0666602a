"""The prices of assets that are traded or measured by a model's regimes, and the alignment of the two in time."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd

from regimes.arrays import IntArray
from regimes.constants import MAX_ASSETS, SECONDS_PER_DAY, SeriesType
from regimes.data.clock import BarClock
from regimes.data.frames import has_close_column
from regimes.data.market import Market
from regimes.data.periods import compute_period_ends, detect_start_dated_period
from regimes.data.spacing import infer_frequency
from regimes.data.times import index_to_times, is_intraday
from regimes.errors import Note, RegimesError
from regimes.results.anomalies import Anomaly

type AssetsLike = Market | pd.Series | pd.DataFrame | Mapping[str, Market]

_PERIOD_LENGTH_VARIATION_DAYS = 3  # February is this much shorter than January


@dataclass(frozen=True)
class AssetPrices:
    """The accepted closes of N assets on T bars."""

    times: IntArray
    closes: pd.DataFrame  # (T, N), adjusted; NaN if missing or anomalous
    names: list[str]  # empty for a single market, whose column is `close`
    series_type: SeriesType
    anomalies: list[Anomaly]
    notes: list[Note]
    clock: BarClock


def get_asset_prices(assets: AssetsLike, through: date = date.max) -> AssetPrices:
    """Check the closes of a market, a basket, or a frame with a column for each asset, as known on `through`."""
    if isinstance(assets, pd.DataFrame) and not has_close_column(assets) and assets.columns.is_unique:
        assets = {str(name): Market(column.to_frame("close")) for name, column in assets.items()}
    if isinstance(assets, pd.Series | pd.DataFrame):
        assets = Market(assets)  # type: ignore[arg-type]
    if isinstance(assets, Market):
        # A daily close on the day of an instant may come after it.
        is_within_day = isinstance(through, datetime) and not assets.clock.is_intraday
        market = assets if through == date.max else assets.through(through - timedelta(is_within_day))
        names = list(getattr(market, "assets", ()))
        closes = pd.DataFrame(np.asarray(getattr(market, "closes", market.adjusted_closes)), columns=names or ["close"])
        return AssetPrices(market.bars.times, closes, names, market.nature, market.doubts, market.notes, market.clock)
    is_valid = isinstance(assets, Mapping) and all(isinstance(market, Market) for market in assets.values())
    if not (is_valid and 0 < len(assets) <= MAX_ASSETS):
        raise RegimesError(
            f"The assets must be a `Market`, a `Basket`, a Series, or a DataFrame of 1 to {MAX_ASSETS} columns of "
            f"closes, but they are a {type(assets).__name__}{f' of {len(assets):,}' if is_valid else ''}.",
            "not_a_market",
            type=type(assets).__name__,
        )
    prices = {name: get_asset_prices(market, through) for name, market in assets.items()}
    if len(clocks := {asset.clock.bar_seconds: asset.clock for asset in prices.values()}) > 1:
        raise RegimesError("The assets have bars of different lengths. Give them the same `bar`.", "spacing_mismatch")
    closes = pd.DataFrame(
        {name: asset.closes["close"].set_axis(asset.times) for name, asset in prices.items()}
    ).sort_index()
    anomalies = [
        anomaly.model_copy(update={"series": name}) for name, asset in prices.items() for anomaly in asset.anomalies
    ]
    notes = [
        Note(f"`{name}`: {note.cause}", note.code, note.remedies, **(note.fields | {"series": name}))
        for name, asset in prices.items()
        for note in asset.notes
    ]
    return AssetPrices(
        closes.index.to_numpy(np.int64),
        closes.reset_index(drop=True),
        list(prices),
        "price",
        anomalies,
        notes,
        *clocks.values(),
    )


def get_close_days(times: IntArray) -> IntArray:
    """Return the day on which each bar closes: the end of its period, if `times` are the starts of weeks or months."""
    return times if is_intraday(times) else compute_period_ends(times, detect_start_dated_period(times))


def get_estimate_days(history: pd.DataFrame) -> IntArray:
    """Return the time number at whose close each row of a model's `history` was known, in non-decreasing order."""
    times = index_to_times(history.index, "the history")
    if "next_volatility" not in history:  # The filter's own rows are dated when they are known.
        times = get_close_days(times)
    if "published_at" not in history:
        return times
    published = pd.to_datetime(history["published_at"], utc=True, format="ISO8601")
    is_live = published.notna() & (history.get("status", "ok") != "historical")
    seconds = published.dt.tz_localize(None).to_numpy().astype("datetime64[s]").view(np.int64)
    # No exchange closes in the first three hours of a UTC day, so those hours belong to the previous close.
    published_times = seconds if is_intraday(times) else (np.where(is_live, seconds, 0) - 3 * 3600) // SECONDS_PER_DAY
    return np.maximum.accumulate(np.where(is_live, np.maximum(times, published_times), times))


def compute_validity_days(estimate_times: IntArray) -> int:
    """Return for how many days after its own an estimate is certainly the latest: 0 if daily or finer."""
    return max(round(365 / infer_frequency(estimate_times)) - _PERIOD_LENGTH_VARIATION_DAYS, 0)
