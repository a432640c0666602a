"""The moments of returns on the bar after each regime."""

from collections.abc import Collection, Mapping
from datetime import date
from typing import Literal

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Matrix, Vector
from regimes.constants import SeriesType
from regimes.data.assets import compute_validity_days, get_close_days, get_estimate_days
from regimes.data.checks import build_data_notes, check_series, is_mostly_positive
from regimes.data.level_shifts import (
    build_shift_notes,
    reject_possible_splits,
    restore_real_shifts,
    select_level_shifts,
)
from regimes.data.market import to_float_array
from regimes.data.spacing import TRADING_DAYS, count_elapsed_bars, infer_frequency
from regimes.data.times import index_to_times, is_intraday, to_time
from regimes.errors import RegimesError, Remedy
from regimes.portfolio.risk import JointReturnDistribution

_SERIES_TYPES: dict[str, SeriesType] = {"log_return": "price", "change": "rate"}
_COLUMNS = ["bars", "mean", "mean_error", "volatility", "volatility_error"]
_MIN_MOVES, _MIN_MOVES_PER_REGIME = 20, 5
_PRIOR_BARS = 20.0
_RESIDUAL_ELASTICITY = 0.5  # the assumed change in residual log variance per unit of the index's log variance


def estimate_regime_distribution(
    returns: Matrix,
    index_returns: Vector,
    probabilities: Vector,
    regime_variance: float,
    current: JointReturnDistribution,
    current_variance: float,
) -> JointReturnDistribution:
    """Estimate one bar's distribution in a regime, by a weighted regression of `returns` (T, N) on `index_returns`.

    The weights are the regime's `probabilities` (T,) at the previous close. A missing return is excluded only from its
    own asset's moments. The estimate is shrunk towards `current`, rescaled from the index's `current_variance` to its
    `regime_variance`. This prior covers a regime with no observations, and keeps the matrix positive definite.
    """
    prior_weight = _PRIOR_BARS + returns.shape[1] / 2
    rows = (probabilities > 1e-6) & ~np.isnan(index_returns)
    is_observed, values = ~np.isnan(returns[rows]), np.nan_to_num(returns[rows])
    shocks, weights = index_returns[rows], probabilities[rows]
    squares = weights * shocks**2
    prior_cross = prior_weight * regime_variance * current.loadings[0] / np.sqrt(current_variance)
    betas = ((weights * shocks) @ values + prior_cross) / (squares @ is_observed + prior_weight * regime_variance)
    residuals = np.sqrt(weights)[:, None] * (values - np.outer(shocks, betas)) * is_observed
    prior_products = prior_weight * current.residual * (regime_variance / current_variance) ** _RESIDUAL_ELASTICITY
    products = residuals.T @ residuals + prior_products
    root_counts = np.sqrt(weights @ is_observed + prior_weight)
    volatility = np.sqrt((squares.sum() + prior_weight * regime_variance) / (weights.sum() + prior_weight))
    return JointReturnDistribution(
        volatility * betas[None], products / np.outer(root_counts, root_counts), current.serial
    )


def moments_after(
    history: pd.DataFrame,
    series: pd.Series | pd.DataFrame,
    transform: Literal["log_return", "change"] = "log_return",
    label: Literal["regime", "signal"] = "regime",
    *,
    confirmed: Collection[date] = (),
    splits: Mapping[date, float] | None = None,
) -> pd.DataFrame:
    """Estimate the mean and volatility of other series on the bar after each regime.

    A move counts under the regime that was known when it began, so a monthly regime labels every daily move until
    the next. If both are daily, the series must have an accepted value on two consecutive closes of the model.

    Parameters
    ----------
    history : pandas.DataFrame
        Any model's rows from `compute_history` or `walk_forward`.
    series : pandas.Series or pandas.DataFrame
        Prices or rates indexed by date, with a column for each series.
    transform : {"log_return", "change"}
        How a move is measured: ``"log_return"`` for prices, ``"change"`` for rates.
    label : {"regime", "signal"}
        The column of `history` to condition on.
    confirmed, splits
        As in `Market`. They apply to every column, so they suit a single series.

    Returns
    -------
    pandas.DataFrame
        For each series and regime: the count of `bars`, the annualized `mean` and `volatility` (fractions, or the
        rate's units), and their Newey-West standard errors `mean_error` and `volatility_error`. ``attrs["notes"]``
        reports anomalies.
    """
    if transform not in _SERIES_TYPES or label not in ("regime", "signal"):
        raise RegimesError(
            f"`transform` must be `log_return` or `change`, and `label` must be `regime` or `signal`, not {transform} "
            f"and {label}.",
            "invalid_transform",
            reason="invalid_moments_option",
            transform=transform,
            label=label,
        )
    if not (isinstance(history, pd.DataFrame) and label in history and isinstance(series, pd.Series | pd.DataFrame)):
        raise RegimesError(
            "`history` must be the rows of `regimes.walk_forward`, and `series` a Series or DataFrame indexed by date.",
            reason="invalid_moments_data",
        )
    estimate_times, labels = get_estimate_days(history), history[label].to_numpy()
    regimes = [name[2:] for name in history.columns if name.startswith("p_")] or list(dict.fromkeys(labels))
    rows, anomalies, shifts = {}, [], []
    table = series.to_frame(series.name or "series") if isinstance(series, pd.Series) else series
    for key, column in table.items():
        name, observations = str(key), column.dropna()
        times, values = index_to_times(observations.index, f"`{name}`"), to_float_array(observations, name)
        if np.isinf(values).any() or (transform == "log_return" and not is_mostly_positive(values)):
            raise RegimesError(
                f"`{name}` has values that are not positive and finite.",
                "non_positive_price",
                [Remedy("transform", "If it is a rate", "change")],
                reason="invalid_series_values",
                series=name,
            )
        checked = check_series(name, times, values, _SERIES_TYPES[transform], confirmed=confirmed, splits=splits)
        restore_real_shifts(times, checked.values, checked.doubts)
        levels = np.log(checked.values) if transform == "log_return" else checked.values
        moves, estimate_rows, periods_per_year = _align_moves(get_close_days(times), levels, estimate_times)
        if (count := int(np.count_nonzero(~np.isnan(moves)))) < _MIN_MOVES:
            raise RegimesError(
                f"The common history is too short: `{name}` has {count} moves within the model's history, and needs "
                f"{_MIN_MOVES}. Check that their dates overlap.",
                "too_few_rows",
                reason="short_common_history",
                series=name,
                count=count,
                minimum=_MIN_MOVES,
            )
        anomalies += checked.doubts
        shifts += select_level_shifts(checked.doubts, to_time(estimate_times[0]), to_time(estimate_times[-1]))
        reject_possible_splits(shifts)
        for regime in regimes:
            rows[key, regime] = _compute_moments(
                np.where(labels[estimate_rows] == regime, moves, np.nan), periods_per_year
            )
    result = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["series", label]), _COLUMNS)
    result.attrs["notes"] = list(
        dict.fromkeys(
            [
                *build_shift_notes(shifts),
                *build_data_notes([anomaly for anomaly in anomalies if anomaly not in shifts]),
                *history.attrs.get("notes", []),
            ]
        )
    )
    return result


def _align_moves(times: IntArray, levels: Vector, estimate_times: IntArray) -> tuple[Vector, IntArray, float]:
    """Return the one-bar changes of `levels`, the row of the estimate known before each, and the bars per year.

    A change is NaN if it spans a gap, or if it begins before, after or in a gap of the estimates.
    """
    if len(estimate_times) and is_intraday(times) != is_intraday(estimate_times):
        raise RegimesError(
            "One of `history` and `series` has intraday bars, and the other does not. Give both at one bar length, "
            "such as the `prices` of a `Market` with the model's `bar`.",
            "spacing_mismatch",
        )
    model_frequency, frequency = infer_frequency(estimate_times), infer_frequency(times)
    if min(model_frequency, frequency) >= TRADING_DAYS:
        levels = np.asarray(pd.Series(levels, times).reindex(estimate_times), np.float64)
        times, frequency = estimate_times, model_frequency
    if not len(estimate_times):
        return np.empty(0), np.empty(0, np.int64), frequency
    rows = np.searchsorted(estimate_times, times[:-1], side="right") - 1
    has_successor = np.append(count_elapsed_bars(estimate_times, model_frequency) == 1, False)
    is_current = has_successor[rows] | (times[:-1] - estimate_times[rows] <= compute_validity_days(estimate_times))
    is_usable = (rows >= 0) & is_current & (count_elapsed_bars(times, frequency) == 1)
    return np.where(is_usable, np.diff(levels), np.nan), rows, frequency


def _compute_moments(moves: Vector, periods_per_year: float) -> tuple[int, float, float, float, float]:
    """Return the values of `_COLUMNS`. NaN marks the bars to exclude."""
    count = int(np.count_nonzero(~np.isnan(moves)))
    if count < _MIN_MOVES_PER_REGIME:
        return count, np.nan, np.nan, np.nan, np.nan
    mean, variance = float(np.nanmean(moves)), float(np.nanvar(moves, ddof=1))

    def compute_standard_error(deviations: Vector) -> float:
        """Return the Newey-West standard error of the mean. Squared moving sums give Bartlett's weights."""
        width = round(count**0.5)
        return float(np.linalg.norm(np.convolve(np.nan_to_num(deviations), np.ones(width))) / np.sqrt(width) / count)

    volatility = (variance * periods_per_year) ** 0.5
    variance_error = compute_standard_error((moves - mean) ** 2 - np.nanvar(moves)) * periods_per_year
    volatility_error = variance_error / (2 * volatility) if volatility else 0.0  # the delta method
    mean_error = compute_standard_error(moves - mean) * periods_per_year
    return count, mean * periods_per_year, mean_error, volatility, volatility_error
