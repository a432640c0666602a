"""Runs every risk backtest at every horizon."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Integral

import numpy as np
import pandas as pd

from regimes.data.spacing import MAX_HORIZON_BARS, compute_max_horizon, select_horizon_bars
from regimes.data.times import to_time, to_time_index
from regimes.errors import RegimesError
from regimes.evaluation.validation import coverage
from regimes.evaluation.validation.calibration import compute_calibrations
from regimes.evaluation.validation.findings import summarize_validation
from regimes.evaluation.validation.realized import compute_horizon_outcomes
from regimes.evaluation.validation.residuals import analyze_residuals
from regimes.filtering.causal_filter import FitSegment
from regimes.forecasting.return_summary import TAIL_LEVELS
from regimes.results.risk_validation import (
    BASEL_FORECASTS,
    MAX_HORIZON_COUNT,
    Breach,
    BreachStatistics,
    HorizonValidation,
    TailValidation,
    Validation,
)

_BASEL_HORIZON_DAYS = 10
_MIN_FORECAST_COUNT = 10


def resolve_horizons(requested: Iterable[int] | int | None, periods_per_year: float) -> list[int]:
    """Return the sorted horizons in bars, which always include 1. The default adds ten trading days, or one."""
    if requested is None:
        return sorted({1, select_horizon_bars(_BASEL_HORIZON_DAYS, periods_per_year)})
    horizons = list(requested) if isinstance(requested, Iterable) else [requested]
    max_horizon = compute_max_horizon(periods_per_year)
    are_valid = all(isinstance(horizon, Integral) and 1 <= int(horizon) <= max_horizon for horizon in horizons)
    if len(horizons) > MAX_HORIZON_COUNT or not are_valid:
        raise RegimesError(
            f"`horizons` is {horizons!r:.80}, but must be up to {MAX_HORIZON_COUNT} integer numbers of bars from 1 to "
            f"{max_horizon}: a year of this market, and at most {MAX_HORIZON_BARS:,} bars.",
            "invalid_horizon",
            horizons=f"{horizons!r:.80}",
            max_count=MAX_HORIZON_COUNT,
            max_horizon=max_horizon,
        )
    return sorted({1, *map(int, horizons)})


def validate_risk_forecasts(
    segments: Sequence[FitSegment], first_bar: int, horizons: list[int], report_progress: Callable[[], None]
) -> Validation:
    """Backtest the forecasts from the bar index `first_bar`. `report_progress` is called before each segment."""
    chunks: dict[int, list[pd.DataFrame]] = {horizon: [] for horizon in horizons}
    for segment in segments:
        report_progress()
        for horizon, frames in chunks.items():
            frames.append(compute_horizon_outcomes(segment, horizon, first_bar))
    outcomes = {horizon: pd.concat(frames) for horizon, frames in chunks.items()}
    untested_horizons = [horizon for horizon, rows in outcomes.items() if rows["pit"].count() < _MIN_FORECAST_COUNT]
    results = [
        validate_horizon(outcomes[horizon], horizon, segments[-1].fit.states)
        for horizon in horizons
        if horizon not in untested_horizons
    ]
    calibrations = compute_calibrations(segments, first_bar)
    outcome, findings = summarize_validation(results, untested_horizons, calibrations)
    return Validation(outcome=outcome, findings=findings, horizons=results, calibration=calibrations)


def validate_horizon(outcomes: pd.DataFrame, horizon: int, states: list[str]) -> HorizonValidation:
    """Backtest one horizon. `outcomes` has the columns of `compute_horizon_outcomes`."""
    scored = outcomes[outcomes["pit"].notna()]
    breached = scored.loc[scored["pit"] < TAIL_LEVELS["1%"], ["as_of", "end", "regime", "return", "value_at_risk 1%"]]
    return HorizonValidation(
        horizon=horizon,
        forecasts=len(scored),
        left_out=len(outcomes) - len(scored),
        tails={label: _validate_tail(scored, label, states) for label in TAIL_LEVELS},
        residuals=analyze_residuals(scored["pit"].to_numpy()),
        breaches=[
            Breach(
                as_of=to_time(as_of),
                end=to_time(end),
                regime=states[state],
                loss=-log_return,
                value_at_risk=value_at_risk,
            )
            for as_of, end, state, log_return, value_at_risk in breached.itertuples(index=False)
        ],
    )


def _validate_tail(scored: pd.DataFrame, level_label: str, states: list[str]) -> TailValidation:
    level, pits, regimes = TAIL_LEVELS[level_label], scored["pit"].to_numpy(), scored["regime"].to_numpy()
    is_breach, years = pits < level, to_time_index(scored["end"].to_numpy()).year.to_numpy()
    expected_loss = scored.loc[is_breach, f"expected_shortfall {level_label}"].sum()
    return TailValidation(
        **dict(_summarize_breaches(is_breach, level)),
        level=level,
        repeats=np.count_nonzero(is_breach[1:] & is_breach[:-1]),
        independence=coverage.run_independence_test(is_breach),
        conditional_coverage=coverage.run_conditional_coverage_test(is_breach, level),
        shortfall=coverage.run_shortfall_test(pits, level),
        shortfall_ratio=-scored.loc[is_breach, "return"].sum() / expected_loss if expected_loss > 0 else None,
        latest=_summarize_breaches(is_breach[-BASEL_FORECASTS:], level),
        by_regime={
            states[state]: _summarize_breaches(is_breach[regimes == state], level) for state in np.unique(regimes)
        },
        by_year={int(year): _summarize_breaches(is_breach[years == year], level) for year in np.unique(years)},
    )


def _summarize_breaches(is_breach: coverage.BreachMask, level: float) -> BreachStatistics:
    breach_count, forecast_count = int(is_breach.sum()), len(is_breach)
    return BreachStatistics(
        forecasts=forecast_count,
        breaches=breach_count,
        rate=is_breach.mean(),
        kupiec=coverage.run_kupiec_test(breach_count, forecast_count, level),
        zone=coverage.get_basel_zone(breach_count, forecast_count, level),
    )
