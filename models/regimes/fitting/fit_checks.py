"""Checks that a fit's regimes mean what their names say, and are not calendar periods or artefacts of the data."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np

from regimes.arrays import IntArray, Vector
from regimes.constants import CriterionName
from regimes.data.market import BY_LEVEL_REMEDY
from regimes.data.times import to_time
from regimes.errors import Note
from regimes.fitting.summaries import count_episodes
from regimes.fitting.training import TrainingSet
from regimes.models.base import RegimeModel
from regimes.results import StateSummary

# Quantiles of the Dickey-Fuller statistic n(1 - ρ) of a random walk.
_DICKEY_FULLER_95, _DICKEY_FULLER_999 = 14.0, 29.0
_MAX_TIME_TREND_R_SQUARED = 0.6
# A regime with one episode that is shorter than this share of the window is a crisis, not a calendar period.
_MAX_SINGLE_EPISODE_SHARE = 0.1
_MIN_VOLATILITY_RATIO = 1.1  # between adjacent regimes


def find_fit_problems(
    training: TrainingSet, model: RegimeModel, by: CriterionName, summaries: list[StateSummary], path: IntArray
) -> list[Note]:
    """Return the reasons to reject a fit, given the (T,) decoded regimes of its training bars."""
    problems = []
    if _classify_rate_evidence(training) == "strong":
        message = (
            "This series is not a price: it is near zero, has large relative changes and reverts to its mean. "
            "The volatility of its log returns does not indicate whether it is high."
        )
        problems.append(Note(message, "not_a_price", [BY_LEVEL_REMEDY]))
    if model.has_fixed_regimes:
        return problems
    problems += _find_trending_inputs(training)
    problems += _find_calendar_regimes(training, model, summaries, path)
    lowest, highest = summaries[0], summaries[-1]
    if by == "trend" and not (lowest.annual_return or 0) < 0 < (highest.annual_return or 0):
        problems.append(
            Note(
                f"The price must fall in `{lowest.name}` and rise in `{highest.name}`, but it moved by "
                f"{lowest.annual_return:+.1%} and {highest.annual_return:+.1%} a year. Leave `kind` out: the default "
                "model type for trends enforces those signs.",
                "trend_signs_violated",
                regimes=[lowest.name, highest.name],
                annual_returns=[lowest.annual_return, highest.annual_return],
            )
        )
    return problems


def find_fit_warnings(
    training: TrainingSet, model: RegimeModel, by: CriterionName, summaries: list[StateSummary]
) -> list[Note]:
    """Return weaknesses that do not reject a fit, because valid fits to short histories often have them."""
    warnings = []
    if _classify_rate_evidence(training) == "weak":
        message = "This series is small and has large relative changes, which is unusual for a price."
        warnings.append(Note(message, "possibly_not_a_price", [BY_LEVEL_REMEDY]))
    if model.has_fixed_regimes:
        return warnings
    warnings += (
        Note(
            f"`{summary.name}` has only one episode and is never re-entered, so its transitions are imprecise.",
            "single_episode",
            regime=summary.name,
        )
        for summary in summaries
        if summary.spells == 1
    )
    warnings += (
        Note(
            f"`{lower.name}` and `{higher.name}` have nearly the same volatility. Consider fewer regimes.",
            "similar_regimes",
            regimes=[lower.name, higher.name],
        )
        for lower, higher in pairwise(summaries)
        if by == "volatility"
        and (higher.annual_volatility or 0) < _MIN_VOLATILITY_RATIO * (lower.annual_volatility or 0)
    )
    return warnings


def _find_trending_inputs(training: TrainingSet) -> Iterator[Note]:
    """Yield a problem for each observed input with a time trend or a unit root."""
    for name, column in zip(training.sample.observed_names, training.sample.observed.T, strict=True):
        if not (use := training.inputs.get(name)):
            continue
        is_level = use.transform in ("level", "log_level")
        if _has_time_trend(column) or (is_level and _compute_dickey_fuller(column) < _DICKEY_FULLER_95):
            yield Note(
                f"`{name}` is trending rather than reverting to its mean, so the regimes would be calendar periods. "
                f"Use the transform `change` or `log_return` instead of `{use.transform}`.",
                "trending_input",
                input=name,
                transform=use.transform,
            )


def _find_calendar_regimes(
    training: TrainingSet, model: RegimeModel, summaries: list[StateSummary], path: IntArray
) -> Iterator[Note]:
    """Yield a problem for each regime that consists of one long episode."""
    for state in np.flatnonzero(count_episodes(path, len(summaries)) == 1):
        times = training.times[path == state]
        if len(times) >= max(_MAX_SINGLE_EPISODE_SHARE * len(path), model.max_single_episode_bars):
            name, start, end = summaries[state].name, to_time(times[0]), to_time(times[-1])
            yield Note(
                f"`{name}` is never re-entered: it is one episode, from {start} to {end}. Use fewer regimes or "
                "another window, and remove any trending input.",
                "regime_never_reentered",
                regime=name,
                start=start,
                end=end,
            )


def _classify_rate_evidence(training: TrainingSet) -> Literal["strong", "weak", "none"]:
    """Classify the evidence that a series fitted as a price is a spread or rate in percent.

    Such a series is small, has no highs, has large relative changes and reverts to its mean. A penny stock does not
    revert, and VIX or a fuel price is not small.
    """
    window = training.window
    _, closes, highs, _ = (column[window.start : window.stop] for column in window.market.bars)
    if window.market.nature != "price" or (median_close := np.median(closes)) >= 10 or not np.isnan(highs).all():
        return "none"
    returns = np.nan_to_num(training.sample.returns)
    volatility, reversion = returns.std() * np.sqrt(training.periods_per_year), _compute_dickey_fuller(returns.cumsum())
    if median_close < 2 and volatility > 0.6 and reversion > _DICKEY_FULLER_999:
        return "strong"
    has_coarse_ticks = np.mean(training.unchanged_run_lengths > 0) > 0.05
    return "weak" if volatility > 0.35 and (has_coarse_ticks or reversion > _DICKEY_FULLER_95) else "none"


def _has_time_trend(column: Vector) -> bool:
    rows = np.flatnonzero(~np.isnan(column))
    return bool(np.corrcoef(rows, column[rows])[0, 1] ** 2 > _MAX_TIME_TREND_R_SQUARED)


def _compute_dickey_fuller(column: Vector) -> float:
    """Return Σ(Δx)² / (2 var x), which approximates n(1 - ρ) for an AR(1) coefficient ρ."""
    values = column[~np.isnan(column)]
    return float(np.sum(np.diff(values) ** 2) / (2 * values.var()))
