"""Ablation of a model's inputs: its forecast scores with each input against those without it."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from regimes.constants import get_series_name
from regimes.data import Market
from regimes.data.spacing import convert_days_to_bars
from regimes.data.times import to_time, to_time_number
from regimes.errors import RegimesError
from regimes.evaluation.bootstrap import compute_bootstrap_intervals
from regimes.evaluation.history import refits, require_adopted
from regimes.evaluation.scores import MIN_SCORED_BARS, compute_qlike
from regimes.filtering import follow
from regimes.filtering.causal_filter import FitSegment
from regimes.filtering.regime_probabilities import DAYS_PER_MONTH
from regimes.fitting import Fit
from regimes.results.evaluation import InputGain, Interval

_MIN_STRESS_ENTRIES = 5
_MIN_PROBABILITY = 1e-6  # bounds the log loss


def compute_input_gains(
    fits: Sequence[Fit], market: Market, start: date
) -> tuple[dict[str, InputGain], InputGain | None]:
    """Return the gain of each input over the same `fits` without it, and of all inputs over refits on prices alone.

    Each input is scored from `start`, or from the first fit that uses it if that is later.
    """
    start_by_input: dict[str, date] = {}
    for fit in fits:
        fit_starts = {name: max(fit.trained_through, start) for name in fit.inputs if name in market.inputs}
        start_by_input = fit_starts | start_by_input
    if not start_by_input:
        return {}, None
    first_date = min(start_by_input.values())
    full_scores = _score_history(fits, market, first_date)
    price_only_scores = _score_without_inputs(fits[-1], market, first_date)
    month_bars = convert_days_to_bars(DAYS_PER_MONTH, fits[-1].periods_per_year)
    gains = {}
    for name in sorted(start_by_input):
        other_inputs = {other_name: series for other_name, series in market.inputs.items() if other_name != name}
        ablated_scores = _score_history(fits, market.with_inputs(other_inputs), start_by_input[name])
        if gain := _compute_gain(full_scores, ablated_scores, month_bars):
            gains[name] = gain
    return gains, None if price_only_scores is None else _compute_gain(full_scores, price_only_scores, month_bars)


def _score_without_inputs(fit: Fit, market: Market, start: date) -> pd.DataFrame | None:
    """Refit and score the recipe of `fit` on the prices alone. Return None if it is invalid or no fit is adopted."""
    price_columns = {
        field: tuple(column for column in columns if get_series_name(column) not in market.inputs)
        for field in ("features", "covariates", "drivers")
        if (columns := getattr(fit.recipe, field))
    }
    recipe = fit.recipe.model_copy(update=price_columns | {"states": len(fit.states)})
    prices_only = market.with_inputs({})
    try:
        fits = require_adopted(refits(prices_only, recipe, start=start), prices_only)
        return _score_history(fits, prices_only, start)
    except RegimesError:
        return None


def _score_history(fits: Sequence[Fit], market: Market, start: date) -> pd.DataFrame:
    """Return the forecast scores at each close from `start`."""
    first_index = max(sum(fit.trained_through <= start for fit in fits) - 1, 0)
    scores = pd.concat([_score_segment(segment) for segment in follow(fits[first_index:], market).legs])
    return scores.loc[to_time_number(start) :]


def _score_segment(segment: FitSegment) -> pd.DataFrame:
    predictive, returns = segment.predictive, segment.next_returns
    columns = {
        "log_density": np.where(np.isnan(returns), np.nan, predictive.compute_log_density(np.nan_to_num(returns))),
        "qlike": compute_qlike(predictive.volatility**2, returns),
        "stress_probability": np.clip(segment.stress_within[:, 1], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY),
        "in_stress": segment.filtered.argmax(axis=1) == segment.fit.worst_index,
    }
    return pd.DataFrame(columns, index=segment.times)


def _compute_gain(full: pd.DataFrame, ablated: pd.DataFrame, month_bars: int) -> InputGain | None:
    full, ablated = full.align(ablated, join="inner", axis=0)
    gains = pd.concat([full.log_density - ablated.log_density, ablated.qlike - full.qlike], axis=1).dropna()
    if len(gains) < MIN_SCORED_BARS:
        return None
    log_score_gain, qlike_gain = compute_bootstrap_intervals(lambda means: means, gains.to_numpy().T)
    return InputGain(
        start=to_time(gains.index[0]),
        log_score_gain=log_score_gain,
        qlike_gain=qlike_gain,
        stress_gain=_compute_log_loss_reduction(full, ablated, month_bars),
    )


def _compute_log_loss_reduction(full: pd.DataFrame, ablated: pd.DataFrame, month_bars: int) -> Interval | None:
    """Return the relative reduction in the log loss of entering stress within a month.

    A model predicts its own labels better than another's, so both are scored on the labels of both.
    """
    in_stress = pd.concat([full.in_stress, ablated.in_stress], axis=1).astype(np.float64)
    entered = in_stress.rolling(month_bars).max().shift(-month_bars).where(in_stress == 0)
    is_scored = entered.notna().any(axis=1) & full.stress_probability.notna()
    positives, negatives = ((entered[is_scored] == outcome).sum(axis=1).to_numpy() for outcome in (1, 0))
    if np.count_nonzero(positives) < _MIN_STRESS_ENTRIES:
        return None
    probabilities = np.array([full.stress_probability[is_scored], ablated.stress_probability[is_scored]])
    log_losses = -positives * np.log(probabilities) - negatives * np.log1p(-probabilities)
    return compute_bootstrap_intervals(lambda means: 1 - means[:1] / means[1:], log_losses)[0]
