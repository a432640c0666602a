"""The out-of-sample evaluation of a walk-forward history against its baselines."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date
from itertools import count

import numpy as np

from regimes.data import Market
from regimes.data.features import compute_features
from regimes.data.level_shifts import build_shift_notes, select_level_shifts
from regimes.data.market import require_price
from regimes.data.times import to_time, to_time_number
from regimes.errors import RegimesError
from regimes.evaluation import har
from regimes.evaluation.backtesting import backtest
from regimes.evaluation.baselines import GARCH_ASYMMETRY_ORDERS, DensityForecasts, compute_garch_forecasts
from regimes.evaluation.history import FitSequence, require_adopted, to_refits
from regimes.evaluation.input_ablation import compute_input_gains
from regimes.evaluation.scores import (
    MIN_SCORED_BARS,
    compute_scores,
    get_density_forecasts,
    score_baseline,
    summarize_labels,
)
from regimes.evaluation.verdict import describe_comparisons
from regimes.filtering import follow
from regimes.filtering.causal_filter import FitSegment
from regimes.fitting import Fit
from regimes.results import Evaluation
from regimes.results.backtest import DEFAULT_COST, DEFAULT_DELAY
lazy from regimes.evaluation.validation.horizons import resolve_horizons, validate_risk_forecasts

# A strategy's name in an `Evaluation` -> its name in a `Backtest`
_STRATEGY_NAMES = {"de_risk": "rule", "hold": "hold", "moving_average": "moving_average"}


def evaluate(
    refits: FitSequence,
    market: Market,
    start: date | str | None = None,
    progress: Callable[[int, int], None] | None = None,
    *,
    horizons: Iterable[int] | int | None = None,
) -> Evaluation:
    """Score the forecasts of a walk-forward history against GARCH and HAR, and backtest its risk forecasts.

    Parameters
    ----------
    refits : iterable of Refit or Fit, or Fit
        The result of `refits`, or your own fits. Each is scored only after its last training bar.
    market : Market
    start : date or str, optional
        The first close to score. Defaults to that of the first adopted fit.
    progress : callable, optional
        Called with the number of completed steps and the total.
    horizons : int or iterable of int, optional
        Up to five horizons, in bars, at which to backtest risk in addition to one bar. Defaults to ten trading days,
        or one for intraday bars.

    Returns
    -------
    Evaluation
    """
    require_price(market, "evaluate")
    start = None if start is None else market.clock.parse_time(start, "start")
    refit_list = to_refits(refits, market)
    track = follow(require_adopted(refit_list, market), market)
    segments, times = track.legs, market.bars.times
    last_fit = segments[-1].fit
    market, worst = market.read_as(last_fit.recipe.criterion.series_type), last_fit.states[last_fit.worst_index]
    horizons, step_counter = resolve_horizons(horizons, last_fit.periods_per_year), count()

    def report_progress() -> None:
        if progress:
            progress(next(step_counter), 2 * len(segments))

    history_start = len(times) - sum(len(segment.times) for segment in segments)
    first_bar = (
        history_start if start is None else max(history_start, int(np.searchsorted(times, to_time_number(start))))
    )
    scored_rows = slice(first_bar - history_start, -1)
    next_returns = np.concatenate([segment.next_returns for segment in segments])[scored_rows]
    realized_returns = next_returns[~np.isnan(next_returns)]
    if len(realized_returns) < MIN_SCORED_BARS:
        first_date = max(start or to_time(times[0]), to_time(times[history_start]))
        raise RegimesError(
            f"Too few rows to evaluate: {len(realized_returns)} out-of-sample returns follow {first_date}, and "
            f"{MIN_SCORED_BARS} are needed. The prices end on {to_time(times[-1])}. Start earlier, or provide a longer "
            "history.",
            "too_few_rows",
            reason="too_short_to_evaluate",
            return_count=len(realized_returns),
            required_count=MIN_SCORED_BARS,
            start=first_date,
            last_date=to_time(times[-1]),
        )

    scored_fits, forecasts = _collect_forecasts(segments, market, times[first_bar], report_progress)
    model_forecasts = forecasts.pop("model")
    baselines = {
        name: score_baseline(baseline_forecasts, model_forecasts, realized_returns)
        for name, baseline_forecasts in forecasts.items()
    }
    input_gains, joint_input_gain = compute_input_gains(scored_fits, market, to_time(times[first_bar]))
    strategies = {}
    shifts = select_level_shifts(market.doubts, to_time(times[first_bar]), to_time(times[-1]))
    has_possible_split = any(shift.may_be_split for shift in shifts)
    if market.nature == "price" and not has_possible_split:
        de_risking = backtest(track, market, {state: float(state != worst) for state in last_fit.states}, start=start)
        strategies = {name: de_risking.strategies[backtest_name] for name, backtest_name in _STRATEGY_NAMES.items()}
    validation = validate_risk_forecasts(segments, first_bar, horizons, report_progress)
    treatment = "are not scored, " + (
        "and rule out a backtest" if has_possible_split else "but are traded as real moves"
    )
    comparisons = describe_comparisons(baselines, joint_input_gain, strategies, worst)
    comparisons += build_shift_notes(shifts, treatment)
    refits_in_period = [refit for refit in refit_list if to_time_number(refit.day) >= times[first_bar]]
    regimes = np.concatenate([segment.filtered.argmax(axis=1) for segment in segments])[scored_rows]
    signals = np.concatenate([segment.signal for segment in segments])[scored_rows]
    return Evaluation(
        verdict=" ".join([*validation.findings, *comparisons]),
        comparisons=comparisons,
        recipe=last_fit.recipe.model_dump(mode="json"),
        worst=worst,
        basket_assets=market.assets,
        notes=market.notes,
        start=to_time(times[first_bar]),
        end=to_time(times[-1]),
        periods=len(realized_returns),
        refits=len(scored_fits),
        refits_rejected=sum(bool(refit.problems) for refit in refits_in_period),
        meaning_shifts=[refit.day for refit in refits_in_period if refit.shift],
        validation=validation,
        scores=compute_scores(model_forecasts, realized_returns),
        baselines=baselines,
        inputs=input_gains,
        inputs_together=joint_input_gain,
        regime=summarize_labels(regimes, next_returns, last_fit),
        signal=summarize_labels(signals, next_returns, last_fit),
        strategies=strategies,
        delay=DEFAULT_DELAY,
        cost=DEFAULT_COST,
    )


def _collect_forecasts(
    segments: Sequence[FitSegment], market: Market, first_time: int, report_progress: Callable[[], None]
) -> tuple[list[Fit], dict[str, DensityForecasts]]:
    """Return the fits that forecast a return from `first_time`, and the forecasts of `model` and of each baseline."""
    prices_only = market.with_inputs({})
    scored_fits = []
    chunks: dict[str, list[DensityForecasts]] = {name: [] for name in ("model", *GARCH_ASYMMETRY_ORDERS, "har")}
    for segment in segments:
        report_progress()
        has_return = ~np.isnan(segment.next_returns)
        is_scored = has_return & (segment.times >= first_time)
        if not is_scored.any():
            continue
        scored_fits.append(segment.fit)
        chunks["model"].append(get_density_forecasts(segment).select_rows(is_scored))
        # The baselines have rows only for the bars that have a next return.
        for name, baseline in _compute_baseline_forecasts(segment, prices_only).items():
            chunks[name].append(baseline.select_rows(is_scored[has_return]))
    return scored_fits, {name: DensityForecasts.concatenate(parts) for name, parts in chunks.items()}


def _compute_baseline_forecasts(segment: FitSegment, market: Market) -> dict[str, DensityForecasts]:
    """Fit each baseline on the training window of the segment's fit, and forecast the segment's next returns.

    Like the model, a baseline reads returns divided by the time-of-day profile, and forecasts with the profile of the
    expected next bar. That differs from the actual bar's after an unforeseen holiday.
    """
    periods_per_year, bars, profile = segment.fit.periods_per_year, segment.bars, segment.features.profile
    origins = bars.start + np.flatnonzero(~np.isnan(segment.next_returns))
    factors = profile.following[origins] if profile else np.ones(len(origins))
    adjusted = segment.features.adjusted_returns[origins + 1]
    outcomes, training_returns = segment.features.scored_returns[origins + 1] / factors, segment.get_training_returns()
    forecasts = {
        name: compute_garch_forecasts(training_returns, adjusted, name, outcomes) for name in GARCH_ASYMMETRY_ORDERS
    }
    features = compute_features(market, har.FEATURE_COLUMNS, periods_per_year)
    training_start = int(np.searchsorted(features.times, to_time_number(segment.fit.trained_from)))
    forecasts["har"] = har.compute_har_forecasts(
        features, training_start, bars.start, bars.stop, periods_per_year, outcomes - adjusted
    )
    return {name: baseline.scale_rows(factors) for name, baseline in forecasts.items()}
