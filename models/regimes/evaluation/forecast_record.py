"""Scoring one-bar forecasts as their returns arrive, and evaluating the record of those scores.

A record is a frame with one row for each forecast, oldest first, as `build_record` returns it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.special import ndtr

from regimes.arrays import Vector
from regimes.components.predictive import PredictiveDistribution
from regimes.data.averages import compute_ewma
from regimes.data.times import to_time
from regimes.errors import Note, RegimesError
from regimes.evaluation.baselines import DensityForecasts
from regimes.evaluation.scores import MIN_SCORED_BARS, compute_qlike, compute_scores, score_baseline, summarize_labels
from regimes.evaluation.sequential import ALERT_THRESHOLD, SEQUENTIAL_TESTS, SequentialState, describe_alert
from regimes.evaluation.validation.realized import FORECAST_COLUMNS, score_one_bar_forecasts
from regimes.evaluation.verdict import describe_comparisons
from regimes.filtering.causal_filter import VALUE_AT_RISK_LEVEL, Track
from regimes.fitting import Fit
from regimes.results import Evaluation
from regimes.results.backtest import DEFAULT_COST, DEFAULT_DELAY
from regimes.results.filter_state import MovingAverageState
from regimes.results.monitoring import ForecastAccuracy, Monitoring
from regimes.results.risk_validation import BASEL_FORECASTS, Validation
lazy from regimes.evaluation.validation.findings import summarize_validation
lazy from regimes.evaluation.validation.horizons import validate_horizon

ROLLING_WINDOWS = (21, 63, BASEL_FORECASTS)
_BASELINE_HALF_LIFE = math.log(0.5) / math.log(0.94)  # RiskMetrics' decay
_MIN_BASELINE_VARIANCE = 1e-12  # for a price that has never moved
_RECORD_DTYPES = dict.fromkeys(("as_of", "end"), np.int64) | dict.fromkeys(
    ("variance", "baseline_variance", "value_at_risk", "log_return", "pit"), np.float64
)


class PublishedForecast(NamedTuple):
    """A one-bar forecast and its outcome. The last two fields are None until there is a return to score it on."""

    as_of: int  # the day number of the forecast's origin
    end: int  # of the bar that it was for; `as_of` until that bar arrives
    regime: str
    signal: str
    variance: float
    baseline_variance: float
    value_at_risk: float  # at 1%
    shape: bytes  # with `mixture`, the result of `PredictiveDistribution.encode_last_row`
    mixture: bytes
    log_return: float | None = None
    pit: float | None = None


def update_baseline(state: MovingAverageState, returns: Vector) -> MovingAverageState:
    """Return the baseline's variance forecast and its weight after `returns`, which may have NaNs."""
    variances, weights = compute_ewma(returns**2, _BASELINE_HALF_LIFE, state)
    return max(float(variances[-1]), _MIN_BASELINE_VARIANCE), float(weights[-1])


def get_latest_forecast(track: Track, baseline_variance: float) -> PublishedForecast | None:
    """Return the forecast at the last close of `track`. A panel has none."""
    estimate, segment = track.latest, track.legs[-1]
    if estimate.next_volatility is None or estimate.value_at_risk is None:
        return None
    day, risk = int(segment.times[-1]), (estimate.next_volatility**2, baseline_variance, estimate.value_at_risk)
    return PublishedForecast(day, day, estimate.regime, estimate.signal, *risk, *segment.predictive.encode_last_row())


def score_forecast(forecast: PublishedForecast, end: int, log_return: float) -> PublishedForecast:
    """Return `forecast` with the outcome of its bar, which is on the day `end`. `log_return` may be NaN."""
    if math.isnan(log_return):
        return forecast._replace(end=end)
    pits = PredictiveDistribution.decode(forecast.shape, [forecast.mixture]).compute_cdf(np.array([log_return]))
    return forecast._replace(end=end, log_return=log_return, pit=min(float(pits[0]), 1.0))


def build_record(forecasts: Sequence[PublishedForecast]) -> pd.DataFrame:
    """Return a record of `forecasts`, with their log densities and expected shortfalls where they have a return."""
    columns = ["log_density", *FORECAST_COLUMNS]
    scores, rows_by_layout = np.full((len(forecasts), len(columns)), np.nan), defaultdict(list)
    for row, forecast in enumerate(forecasts):
        if forecast.pit is not None:
            rows_by_layout[forecast.shape, len(forecast.mixture)].append(row)
    record = pd.DataFrame(forecasts, columns=list(PublishedForecast._fields)).astype(_RECORD_DTYPES)
    for (shape, _), rows in rows_by_layout.items():
        predictive = PredictiveDistribution.decode(shape, [forecasts[row].mixture for row in rows])
        returns = record["log_return"].to_numpy()[rows]
        scores[rows] = np.c_[predictive.compute_log_density(returns), score_one_bar_forecasts(predictive, returns)]
    return record.join(pd.DataFrame(scores, columns=columns).drop(columns="pit"))


def measure_accuracy(pits: Vector, variances: Vector, baseline_variances: Vector, returns: Vector) -> ForecastAccuracy:
    """Return the breach rate and the QLIKE losses of scored forecasts."""
    count, breach_count = len(pits), int(np.count_nonzero(pits < VALUE_AT_RISK_LEVEL))
    return ForecastAccuracy(
        forecast_count=count,
        breach_count=breach_count,
        breach_rate=breach_count / count if count else None,
        qlike=compute_qlike(variances, returns).mean() if count else None,
        baseline_qlike=compute_qlike(baseline_variances, returns).mean() if count else None,
    )


def monitor_record(record: pd.DataFrame, tests: SequentialState) -> Monitoring:
    """Summarize `record`, whose sequential tests are in the state `tests`."""
    scored = record.dropna(subset="pit")
    columns = scored[["pit", "variance", "baseline_variance", "log_return"]].to_numpy().T
    validation = qlike_gain = None
    if len(scored) >= MIN_SCORED_BARS:
        validation = _validate_record(record)
        outcome, findings = validation.outcome, validation.findings
        qlike_gain = score_baseline(_get_baseline_forecasts(scored), _get_forecasts(scored), columns[-1]).qlike_gain
    else:
        outcome, findings = "too_short", [_describe_short_record(len(scored))]
    if tests.alert:
        outcome = SEQUENTIAL_TESTS[tests.alert].outcome
        other_findings = (finding for finding in findings if finding.code not in ("held", "too_short"))
        findings = [Note(describe_alert(tests.alert), outcome, test=tests.alert), *other_findings]
    return Monitoring(
        **dict(measure_accuracy(*columns)),
        outcome=outcome,
        alert=tests.alert,
        alert_levels={
            name: statistic / ALERT_THRESHOLD
            for name, statistic in zip(SEQUENTIAL_TESTS, tests.statistics, strict=True)
        },
        findings=findings,
        start=to_time(scored["as_of"].iloc[0]) if len(scored) else None,
        end=to_time(scored["end"].iloc[-1]) if len(scored) else None,
        qlike_gain=qlike_gain,
        rolling={window: measure_accuracy(*columns[:, -window:]) for window in ROLLING_WINDOWS},
        validation=validation,
    )


def evaluate_record(record: pd.DataFrame, fit: Fit, fit_count: int) -> Evaluation:
    """Evaluate `record` as `evaluate` does a walk-forward history. `fit` is the last of `fit_count` that made it."""
    scored = record.dropna(subset="pit")
    if len(scored) < MIN_SCORED_BARS:
        note = _describe_short_record(len(scored))
        raise RegimesError(note, "too_few_rows", (), reason="too_short_to_evaluate", **note.fields)
    returns, worst = scored["log_return"].to_numpy(), fit.states[fit.worst_index]
    validation, forecasts = _validate_record(record), _get_forecasts(scored)
    baselines = {"ewma": score_baseline(_get_baseline_forecasts(scored), forecasts, returns)}
    comparisons = describe_comparisons(baselines, None, {}, worst)
    regimes, signals = (pd.Index(fit.states).get_indexer(pd.Index(scored[name])) for name in ("regime", "signal"))
    return Evaluation(
        verdict=" ".join([*validation.findings, *comparisons]),
        comparisons=comparisons,
        recipe=fit.recipe.model_dump(mode="json"),
        worst=worst,
        notes=[],
        start=to_time(scored["as_of"].iloc[0]),
        end=to_time(scored["end"].iloc[-1]),
        periods=len(scored),
        refits=fit_count,
        refits_rejected=0,
        meaning_shifts=[],
        validation=validation,
        scores=compute_scores(forecasts, returns),
        baselines=baselines,
        regime=summarize_labels(regimes, returns, fit),
        signal=summarize_labels(signals, returns, fit),
        strategies={},
        delay=DEFAULT_DELAY,
        cost=DEFAULT_COST,
    )


def _get_forecasts(scored: pd.DataFrame) -> DensityForecasts:
    return DensityForecasts(*scored[["log_density", "variance", "pit"]].to_numpy().T)


def _get_baseline_forecasts(scored: pd.DataFrame) -> DensityForecasts:
    """Return the forecasts of a normal distribution with mean zero and the baseline's variance."""
    variances, returns = scored[["baseline_variance", "log_return"]].to_numpy().T
    log_densities = -0.5 * (np.log(2 * math.pi * variances) + returns**2 / variances)
    return DensityForecasts(log_densities, variances, ndtr(returns / np.sqrt(variances)))


def _validate_record(record: pd.DataFrame) -> Validation:
    regimes, states = pd.factorize(record["regime"])
    outcomes = record.assign(regime=regimes).rename(columns={"log_return": "return"})
    results = [validate_horizon(outcomes, 1, states.tolist())]
    outcome, findings = summarize_validation(results, [], [])
    return Validation(outcome=outcome, findings=findings, horizons=results, calibration=[])


def _describe_short_record(forecast_count: int) -> Note:
    return Note(
        f"Published forecasts are scored as their next bar arrives. Testing them takes {MIN_SCORED_BARS}, and the "
        f"record has {forecast_count}.",
        "too_short",
        return_count=forecast_count,
        required_count=MIN_SCORED_BARS,
    )
