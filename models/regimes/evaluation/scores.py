"""Scores of density forecasts, and statistics of regime labels."""

import math

import numpy as np
lazy from scipy.stats import binomtest

from regimes.arrays import IntArray, Vector
from regimes.evaluation.baselines import DensityForecasts
from regimes.evaluation.bootstrap import compute_bootstrap_intervals
from regimes.filtering.causal_filter import FitSegment
from regimes.fitting import Fit
from regimes.forecasting.return_summary import TAIL_LEVELS
from regimes.results.evaluation import Baseline, Coverage, Labelling, Scores, StateOutcome

LOG_PERCENT = math.log(100)  # converts a log density of fractional returns to one of percentage returns
MIN_SCORED_BARS = 10


def get_density_forecasts(segment: FitSegment) -> DensityForecasts:
    """Return the model's forecast at each bar of `segment`. A missing next return is replaced by zero."""
    returns, predictive = np.nan_to_num(segment.next_returns), segment.predictive
    return DensityForecasts(
        predictive.compute_log_density(returns), predictive.volatility**2, predictive.compute_cdf(returns)
    )


def compute_scores(forecasts: DensityForecasts, returns: Vector) -> Scores:
    return Scores(
        log_score=forecasts.log_density.mean() - LOG_PERCENT,
        qlike=compute_qlike(forecasts.variance, returns).mean(),
        value_at_risk=[_compute_coverage(forecasts.cdf, level) for level in TAIL_LEVELS.values()],
    )


def score_baseline(baseline: DensityForecasts, model: DensityForecasts, returns: Vector) -> Baseline:
    """Return the scores of `baseline`, with bootstrap intervals for the gains of `model` over it."""
    gains = np.array(
        [
            model.log_density - baseline.log_density,
            compute_qlike(baseline.variance, returns) - compute_qlike(model.variance, returns),
        ]
    )
    log_score_gain, qlike_gain = compute_bootstrap_intervals(lambda means: means, gains)
    return Baseline(**dict(compute_scores(baseline, returns)), log_score_gain=log_score_gain, qlike_gain=qlike_gain)


def compute_qlike(variances: Vector, returns: Vector) -> Vector:
    """Return log v + r² / v for each forecast, with fractional inputs rescaled to percent."""
    return np.log(variances) + 2 * LOG_PERCENT + returns**2 / variances


def _compute_coverage(cdf: Vector, level: float) -> Coverage:
    breach_count = int(np.count_nonzero(cdf < level))
    p_value = binomtest(breach_count, len(cdf), level).pvalue
    return Coverage(level=level, breaches=breach_count, rate=breach_count / len(cdf), p_value=p_value)


def summarize_labels(labels: IntArray, next_returns: Vector, fit: Fit) -> Labelling:
    """Summarize state indices `labels`. `next_returns` holds the return after each label, or NaN."""
    outcomes = {}
    for index, state in enumerate(fit.states):
        state_returns = next_returns[(labels == index) & ~np.isnan(next_returns)]
        volatility = np.sqrt(np.mean(state_returns**2) * fit.periods_per_year) if state_returns.size else None
        outcomes[state] = StateOutcome(share=np.mean(labels == index), next_annual_volatility=volatility)
    safest, riskiest = outcomes[fit.states[fit.risk_order[0]]], outcomes[fit.states[fit.worst_index]]
    return Labelling(
        changes_per_year=np.count_nonzero(np.diff(labels)) * fit.periods_per_year / len(labels),
        stress_share=riskiest.share,
        stress_over_calm=riskiest.next_annual_volatility / safest.next_annual_volatility
        if riskiest.next_annual_volatility and safest.next_annual_volatility
        else None,
        states=outcomes,
    )
