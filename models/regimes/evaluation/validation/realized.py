"""The risk forecasts of a walk-forward history, paired with the realized returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.predictive import PredictiveDistribution
from regimes.filtering.causal_filter import VALUE_AT_RISK_LEVEL, FitSegment
from regimes.filtering.regime_probabilities import STRESS_HORIZONS
from regimes.forecasting.return_summary import TAIL_LEVELS
lazy from regimes.data.time_of_day import replay_profile

# With the realized return there are 1,000 values, so a correct model is breached exactly 1% and 5% of the time.
_PATH_COUNT = 999
FORECAST_COLUMNS = [
    "pit",
    *(f"{measure} {level}" for level in TAIL_LEVELS for measure in ("value_at_risk", "expected_shortfall")),
]


def compute_risk_columns(segments: Sequence[FitSegment], value_at_risk: Vector) -> dict[str, Any]:
    """Return a history's risk columns. To avoid look-ahead, `pit` and `breach` score the previous row's forecast."""
    boundaries = np.cumsum([len(segment.times) for segment in segments[:-1]], dtype=int)
    tail_means = [
        segment.predictive.compute_tail_mean(VALUE_AT_RISK_LEVEL, quantiles)
        for segment, quantiles in zip(segments, np.split(-value_at_risk, boundaries), strict=True)
    ]
    pits = np.concatenate([[np.nan], *map(_compute_pits, segments)])[:-1]
    return {
        "expected_shortfall": -np.concatenate(tail_means),
        **dict(zip(STRESS_HORIZONS, np.concatenate([segment.stress_within for segment in segments]).T, strict=True)),
        "return": np.concatenate([segment.features.scored_returns[segment.bars] for segment in segments]),
        "pit": pits,
        "breach": pits < VALUE_AT_RISK_LEVEL,
    }


def compute_horizon_outcomes(segment: FitSegment, horizon: int, first_bar: int) -> pd.DataFrame:
    """Return a row for each completed, non-overlapping period of `horizon` bars from the bar index `first_bar`.

    The columns are `FORECAST_COLUMNS`, `as_of`, `end`, `return` and `regime`. `return` and `pit` are NaN if there is
    no return to score. The values at risk and expected shortfalls may be NaN on rows that breach no level.
    """
    times = segment.features.times
    bars = np.arange(max(first_bar, segment.bars.start), min(segment.bars.stop, len(times) - horizon))
    bars = bars[bars % horizon == 0]
    rows, returns = bars - segment.bars.start, _compute_period_returns(segment, bars, horizon)
    forecasts = np.full((len(bars), len(FORECAST_COLUMNS)), np.nan)
    if (has_return := ~np.isnan(returns)).any():
        forecasts[has_return] = (
            score_one_bar_forecasts(segment.predictive.select_rows(rows[has_return]), returns[has_return])
            if horizon == 1
            else _simulate_forecasts(segment, rows[has_return], returns[has_return], horizon)
        )
    realized = {"as_of": times[bars], "end": times[bars + horizon], "return": returns}
    regimes = segment.filtered[rows].argmax(axis=1)
    return pd.DataFrame(forecasts, columns=FORECAST_COLUMNS).assign(**realized, regime=regimes)


def _compute_pits(segment: FitSegment) -> Vector:
    """Return the forecast CDF at each next return, or NaN where that is missing."""
    returns = segment.next_returns
    return np.where(np.isnan(returns), np.nan, segment.predictive.compute_cdf(np.nan_to_num(returns)))


def _compute_period_returns(segment: FitSegment, bars: IntArray, horizon: int) -> Vector:
    """Return the log return over the `horizon` bars after each of `bars`, or NaN if the period is incomplete.

    An anomalous close inside a period does not invalidate it, because the next return spans that bar.
    """
    features, period_bars = segment.features, bars[:, None] + np.arange(1, horizon + 1)
    if horizon == 1:
        return features.scored_returns[bars + 1]
    scaled_returns, spans = features.returns[period_bars], features.spans[period_bars]
    is_complete = np.where(np.isnan(scaled_returns), 0, spans).sum(axis=1) == horizon
    is_complete &= ~features.frozen[bars] & ~features.frozen[bars + horizon]
    return np.where(is_complete, np.nansum(scaled_returns * np.sqrt(spans), axis=1), np.nan)


def score_one_bar_forecasts(predictive: PredictiveDistribution, returns: Vector) -> Matrix:
    """Return the exact `FORECAST_COLUMNS`. Quantiles are costly, so they are computed only for breaching rows."""
    forecasts = np.full((len(returns), len(FORECAST_COLUMNS)), np.nan)
    forecasts[:, 0] = pits = predictive.compute_cdf(returns)
    if (breach_rows := np.flatnonzero(pits < max(TAIL_LEVELS.values()))).size:
        breached = predictive.select_rows(breach_rows)
        quantiles = {level: breached.compute_quantile(level) for level in TAIL_LEVELS.values()}
        tails = [(quantile, breached.compute_tail_mean(level, quantile)) for level, quantile in quantiles.items()]
        forecasts[breach_rows, 1:] = -np.vstack(tails).T
    return forecasts


def _simulate_forecasts(segment: FitSegment, rows: IntArray, returns: Vector, horizon: int) -> Matrix:
    """Return Monte Carlo `FORECAST_COLUMNS`. The PIT is the return's rank among paths seeded by the bar index."""
    covariates, totals = segment.covariates, np.zeros((len(rows), _PATH_COUNT))
    features, factors = segment.features, np.ones((len(rows), horizon))
    if features.profile:
        origins = segment.bars.start + rows
        factors = replay_profile(
            features.times, features.timeline, features.scored_returns, features.spans, origins, horizon
        )
    for path_totals, row, bar_factors in zip(totals, rows, factors.tolist(), strict=True):
        seed = segment.bars.start + row
        steps = segment.fit.parameters.simulate(segment.predictive.weights[row], covariates[row], _PATH_COUNT, seed)
        for factor, (_, step_returns) in zip(bar_factors, steps, strict=False):
            path_totals += factor * step_returns
    totals.sort(axis=1)
    pits = ((totals < returns[:, None]).sum(axis=1) + 0.5) / (_PATH_COUNT + 1)
    tail_losses = [-totals[:, : round(level * (_PATH_COUNT + 1))] for level in TAIL_LEVELS.values()]
    measures = (measure for losses in tail_losses for measure in (losses[:, -1], losses.mean(axis=1)))
    return np.column_stack([pits, *measures])
