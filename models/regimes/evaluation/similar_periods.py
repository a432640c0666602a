"""Nearest-neighbor search for earlier periods in a model's features."""

from datetime import date
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.special import stdtrit

from regimes.arrays import IntArray, Vector
from regimes.constants import MISSED_BARS_COLUMN, SECONDS_PER_DAY
from regimes.data import Market
from regimes.data.assets import AssetPrices, AssetsLike, compute_validity_days, get_asset_prices
from regimes.data.spacing import MAX_HOLIDAY_GAP_DAYS, infer_frequency, scale_days_to_bars
from regimes.data.times import to_time
from regimes.errors import Note, RegimesError
from regimes.fitting.estimation import resolve_market, resolve_recipe
from regimes.fitting.training import build_training_set
from regimes.recipe import Recipe
from regimes.results.evaluation import Interval
from regimes.results.similar_periods import (
    DEFAULT_PERIOD_COUNT,
    MAX_PERIOD_COUNT,
    OutcomeSummary,
    SimilarPeriod,
    SimilarPeriods,
)

_CALENDAR_FEATURES = ("weekday", MISSED_BARS_COLUMN)
_DEFAULT_TRADING_DAYS, _MIN_DEFAULT_BARS, _MAX_BARS = 21, 3, 10_000
_MIN_OUTCOME_COUNT = 5  # for an interval
_WINSORIZED_SHARE = 0.01  # in each tail, so that one extreme month does not set a feature's scale
_SIGNIFICANCE = 0.05


def find_similar_periods(
    data: Market | pd.Series | pd.DataFrame,
    as_of: date | str | None = None,
    assets: AssetsLike | None = None,
    *,
    recipe: Recipe | None = None,
    count: int = DEFAULT_PERIOD_COUNT,
    length: int | None = None,
    horizon: int | None = None,
    **recipe_fields: Any,
) -> SimilarPeriods:
    """Find the earlier periods that are nearest to a date in a model's features, and what assets did after each.

    Periods are compared by each standardized feature's mean and standard deviation within them. The standardization,
    the candidates and the outcomes use only data that was known on `as_of`.

    Parameters
    ----------
    data : Market, Basket, Panel, Series or DataFrame
        The model's data.
    as_of : date or str, optional
        The end of the reference period. Defaults to the last bar.
    assets : Market, Basket, Series or DataFrame, optional
        Closes at any frequency, with a column for each asset. Defaults to the prices of `data`, if it has any.
    recipe : Recipe, optional
        The model configuration, such as ``fit.recipe``. It determines the features; nothing is fitted.
    count : int
        The maximum number of periods, up to 100.
    length, horizon : int, optional
        The bars of `data` in a period, and in its outcome. Each defaults to a month, and to at least three bars.
        For intraday bars, the month is scaled as a half-life is.
    **recipe_fields
        Fields of `Recipe`, such as ``by="trend"``.

    Returns
    -------
    SimilarPeriods

    Examples
    --------
    >>> regimes.find_similar_periods(prices, "2018-02-09", horizon=63).frame
    """
    recipe = resolve_recipe(recipe, recipe_fields)
    market = resolve_market(data, recipe)
    last_date = date.max if as_of is None else market.clock.parse_time(as_of)
    market = market.through(last_date).read_as(recipe.criterion.series_type)
    default_bars = max(scale_days_to_bars(_DEFAULT_TRADING_DAYS, infer_frequency(market.bars.times)), _MIN_DEFAULT_BARS)
    count = _validate_count("count", count, MAX_PERIOD_COUNT)
    length = _validate_count("length", default_bars if length is None else length, _MAX_BARS)
    horizon = _validate_count("horizon", default_bars if horizon is None else horizon, _MAX_BARS)
    separation = max(length, horizon)

    features = _compute_standardized_features(market, recipe) if len(market.bars.times) > 1 else pd.DataFrame()
    features = features.loc[:, features.tail(length).notna().any()]
    distances = _compute_distances(features, length)[:-separation] if features.size else np.empty(0)
    if not (ends := _select_separated_minima(distances, count, separation)):
        raise RegimesError(
            f"There is no earlier period to compare: `length={length}` and `horizon={horizon}` need "
            f"{length + separation} bars with varying features, and there are {len(features)}"
            f"{'' if as_of is None else f' by {last_date}'}.",
            "too_few_rows",
            reason="no_earlier_period",
            bar_count=len(features),
            required_count=length + separation,
        )

    times = features.index.to_numpy(np.int64)
    prices = get_asset_prices(market if assets is None else assets, to_time(times[-1]))
    moves = _compute_moves(prices, times, horizon)
    if assets is None and not market.has_price:
        moves = moves.iloc[:, :0]
    outcomes = {
        str(asset): _summarize_outcomes(column.to_numpy(), ends, _SIGNIFICANCE / moves.shape[1])
        for asset, column in moves.items()
    }
    periods = [
        SimilarPeriod(
            start=to_time(times[end - length + 1]),
            end=to_time(times[end]),
            distance=distances[end],
            outcome_end=to_time(times[end + horizon]),
            outcomes={str(asset): None if np.isnan(move) else move for asset, move in moves.iloc[end].items()},
        )
        for end in ends
    ]
    return SimilarPeriods(
        as_of=to_time(times[-1]),
        start=to_time(times[-length]),
        length=length,
        horizon=horizon,
        features=list(features.columns),
        transform="log_return" if prices.series_type == "price" else "change",
        periods=periods,
        outcomes=outcomes,
        findings=_describe_outcomes(outcomes),
        notes=list(dict.fromkeys([*market.notes, *prices.notes])),
    )


def _validate_count(parameter: str, value: object, maximum: int) -> int:
    if not (isinstance(value, Integral) and 1 <= int(value) <= maximum):
        raise RegimesError(
            f"`{parameter}` is {value!r:.40}, but must be an integer from 1 to {maximum:,}.",
            reason="invalid_similar_periods_option",
            parameter=parameter,
            maximum=maximum,
        )
    return int(value)


def _compute_standardized_features(market: Market, recipe: Recipe) -> pd.DataFrame:
    """Return the non-constant columns that `recipe` reads, at each close of `market`, indexed by time number."""
    bar_count = len(market.bars.times)
    training = build_training_set(market, recipe.model_copy(update={"window": bar_count}), bar_count)
    sample, window = training.sample, training.window
    covariates = window.features.get_values_at_close(sample.covariate_names, window.start, window.stop)
    names = pd.Index([*sample.observed_names, *sample.covariate_names])
    features = pd.DataFrame(np.hstack((sample.observed, covariates)), training.times, names)
    features = features.loc[:, ~(names.duplicated() | names.isin(_CALENDAR_FEATURES) | names.str.contains(":lag_"))]
    low, high = features.quantile(_WINSORIZED_SHARE), features.quantile(1 - _WINSORIZED_SHARE)
    scales = features.clip(low, high, axis="columns").std()
    return ((features - features.mean()) / scales).loc[:, high > low]


def _compute_distances(features: pd.DataFrame, length: int) -> Vector:
    """Return the (T,) distance from the last `length` rows to the `length` rows that end at each row.

    distance² = mean over features of (Δ mean)² + (Δ standard deviation)², the squared Wasserstein distance between
    normal distributions. It is NaN for an incomplete period, and for one that lacks over half of the features.
    """
    windows = features.rolling(length, min_periods=1)
    means, deviations = windows.mean(), windows.std(ddof=0)
    squares = (means - means.iloc[-1]) ** 2 + (deviations - deviations.iloc[-1]) ** 2
    is_comparable = (squares.notna().mean(axis="columns") >= 0.5) & (np.arange(len(features)) >= length - 1)
    return np.sqrt(squares.mean(axis="columns").where(is_comparable).to_numpy())


def _select_separated_minima(distances: Vector, count: int, separation: int) -> list[int]:
    """Greedily select the indices of up to `count` smallest `distances` that are at least `separation` apart."""
    remaining, selected = distances.copy(), list[int]()
    while len(selected) < count and not np.isnan(remaining).all():
        selected.append(index := int(np.nanargmin(remaining)))
        remaining[max(index - separation + 1, 0) : index + separation] = np.nan
    return selected


def _compute_moves(prices: AssetPrices, bar_times: IntArray, horizon: int) -> pd.DataFrame:
    """Return each asset's move from its first close on or after each of `bar_times` to that `horizon` bars later."""
    bar_times, unit = prices.clock.convert_known_times(bar_times), SECONDS_PER_DAY if prices.clock.is_intraday else 1
    moves = pd.DataFrame(np.nan, range(len(bar_times) - horizon), prices.closes.columns)
    for asset, closes in prices.closes.items():
        times, values = prices.times[closes.notna()], closes.dropna().to_numpy()
        if len(times):
            rows = np.searchsorted(times, bar_times).clip(max=len(times) - 1)
            delays, max_delay = times[rows] - bar_times, compute_validity_days(times) + MAX_HOLIDAY_GAP_DAYS
            levels = (np.log(values) if prices.series_type == "price" else values)[rows]
            levels[(delays < 0) | (delays > max_delay * unit)] = np.nan
            moves[asset] = np.where(rows[horizon:] > rows[:-horizon], levels[horizon:] - levels[:-horizon], np.nan)
    return moves


def _summarize_outcomes(moves: Vector, ends: list[int], significance: float) -> OutcomeSummary:
    outcomes = moves[ends][~np.isnan(moves[ends])]
    if not (count := len(outcomes)):
        return OutcomeSummary(count=0, mean=None, baseline=None, excess=None)
    mean, baseline, excess = outcomes.mean(), np.nanmean(moves), None
    if count >= _MIN_OUTCOME_COUNT:
        margin = stdtrit(count - 1, 1 - significance / 2) * outcomes.std(ddof=1) / np.sqrt(count)
        excess = Interval(estimate=mean - baseline, low=mean - baseline - margin, high=mean - baseline + margin)
    return OutcomeSummary(count=count, mean=mean, baseline=baseline, excess=excess)


def _describe_outcomes(outcomes: dict[str, OutcomeSummary]) -> list[Note]:
    findings = [
        Note(
            f"After these periods, the mean move of `{asset}` was {'above' if excess.low > 0 else 'below'} its "
            f"baseline, by {excess.estimate:+.3g} ({excess.low:+.3g} to {excess.high:+.3g}).",
            "excess_outcome",
            asset=asset,
            excess=excess.estimate,
        )
        for asset, outcome in outcomes.items()
        if (excess := outcome.excess) and not excess.low <= 0 <= excess.high
    ]
    if findings or not outcomes:
        return findings
    if not any(outcome.excess for outcome in outcomes.values()):
        text = f"No asset has prices after {_MIN_OUTCOME_COUNT} of these periods, so their outcomes were not tested."
        return [Note(text, "too_few_outcomes", min_outcome_count=_MIN_OUTCOME_COUNT)]
    return [Note("No asset's mean move after these periods differs significantly from its baseline.", "no_excess")]
