"""Comparison of two fits, and detection of changes in the meaning of their regime names."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from regimes.arrays import IntArray
from regimes.data import Market
from regimes.data.market import require_market
from regimes.errors import Note
from regimes.evaluation.scores import LOG_PERCENT
from regimes.fitting import Fit
from regimes.fitting.summaries import MIN_OBSERVATIONS
from regimes.fitting.window import FilterWindow
from regimes.results.comparison import ComparedValue, Comparison
from regimes.results.description import StateSummary

MAX_RELABELLED_SHARE = 0.2
MAX_VOLATILITY_RATIO = 1.3  # the larger of a regime's two volatilities divided by the smaller
_MIN_REGIME_BARS = 20  # to test whether most of a regime's bars were relabelled


class FilteredLabels(NamedTuple):
    """A fit's filtered regime on each bar, as an index into its `states`."""

    fit: Fit
    times: IntArray
    states: IntArray

    @classmethod
    def from_fit(cls, fit: Fit, market: Market, stop: int) -> FilteredLabels:
        """Filter from the first training bar up to the bar index `stop`."""
        window = FilterWindow.from_training_start(fit, market, stop)
        return cls(fit, window.times, window.filtered.argmax(axis=1))


def compare(current: Fit, current_market: Market, candidate: Fit, candidate_market: Market) -> Comparison:
    """Report what would change if `candidate` replaced `current`.

    Parameters
    ----------
    current, candidate : Fit
        Their model types, states and inputs may differ.
    current_market, candidate_market : Market
        The data to filter with each fit.

    Returns
    -------
    Comparison
        Its `shifts` are empty if every regime name keeps its meaning.
    """
    require_market(current_market)
    require_market(candidate_market)
    old = FilteredLabels.from_fit(current, current_market, len(current_market.bars.times))
    new = FilteredLabels.from_fit(candidate, candidate_market, len(candidate_market.bars.times))
    relabelled_share, shifts = detect_meaning_shifts(old, new)
    old_volatilities, new_volatilities = _get_volatilities(current), _get_volatilities(candidate)
    return Comparison(
        current_regime=current.states[old.states[-1]],
        candidate_regime=candidate.states[new.states[-1]],
        relabelled=relabelled_share,
        annual_volatility={
            state: ComparedValue(current=old_volatilities.get(state), candidate=new_volatilities.get(state))
            for state in new_volatilities | old_volatilities
        },
        recent_log_score=ComparedValue(
            current=_compute_recent_log_score(current, current_market),
            candidate=_compute_recent_log_score(candidate, candidate_market),
        ),
        starts_agreeing=ComparedValue(
            current=current.diagnostics.starts_agreeing, candidate=candidate.diagnostics.starts_agreeing
        ),
        shifts=shifts,
    )


def detect_meaning_shifts(old: FilteredLabels, new: FilteredLabels) -> tuple[float | None, list[Note]]:
    """Return the fraction of common bars that are relabelled, and a note for each change of meaning."""
    shifts = list(_compare_definitions(old.fit, new.fit))
    _, old_rows, new_rows = np.intersect1d(old.times, new.times, assume_unique=True, return_indices=True)
    if not old_rows.size:
        text = "The two models share no bars, so their regimes cannot be matched."
        return None, [*shifts, Note(text, "no_common_bars")]

    shape = len(old.fit.states), len(new.fit.states)
    pair_codes = old.states[old_rows] * shape[1] + new.states[new_rows]
    confusion = np.bincount(pair_codes, minlength=math.prod(shape)).reshape(shape)
    relabelled = float(confusion[np.not_equal.outer(old.fit.states, new.fit.states)].sum() / old_rows.size)
    if relabelled > MAX_RELABELLED_SHARE:
        text = f"{relabelled:.0%} of history is relabelled; the limit is {MAX_RELABELLED_SHARE:.0%}."
        shifts.append(Note(text, "history_relabelled", share=relabelled, limit=MAX_RELABELLED_SHARE))
    for state, counts in zip(old.fit.states, confusion, strict=True):
        if counts.sum() >= _MIN_REGIME_BARS and (new_state := new.fit.states[counts.argmax()]) != state:
            share = float(counts.max() / counts.sum())
            text = f"{share:.0%} of the bars that were `{state}` become `{new_state}`."
            shifts.append(Note(text, "regime_relabelled", regime=state, new_regime=new_state, share=share))
    return relabelled, shifts


def _compare_definitions(old: Fit, new: Fit) -> Iterator[Note]:
    """Yield the changes in the states, the bar frequency, the criterion, and each regime's value of the criterion."""
    if old.states != new.states:
        text = f"The regimes change from {', '.join(old.states)} to {', '.join(new.states)}."
        yield Note(text, "states_changed", old=old.states, new=new.states)
    if old.periods_per_year != new.periods_per_year:
        text = f"The bars a year change from {old.periods_per_year:g} to {new.periods_per_year:g}."
        yield Note(text, "frequency_changed", old=old.periods_per_year, new=new.periods_per_year)
    if old.recipe.by != new.recipe.by:
        text = f"The regime criterion changes from {old.recipe.by} to {new.recipe.by}."
        yield Note(text, "criterion_changed", old=old.recipe.by, new=new.recipe.by)
    else:
        yield from _compare_regime_statistics(old, new)


def _compare_regime_statistics(old: Fit, new: Fit) -> Iterator[Note]:
    """Yield each large change in a regime's volatility or level. Trend regimes keep their signs by construction."""
    new_summaries = {summary.name: summary for summary in new.summaries}
    for old_summary in old.summaries:
        if (new_summary := new_summaries.get(state := old_summary.name)) is None:
            continue
        if old.recipe.by == "volatility":
            if _has_implied_moments(old, old_summary) != _has_implied_moments(new, new_summary):
                continue  # One volatility is the model's and the other the sample's, so they differ with no shift.
            before, after = old_summary.annual_volatility, new_summary.annual_volatility
            if before and after and max(before, after) > MAX_VOLATILITY_RATIO * min(before, after):
                text = f"The volatility of `{state}` moves from {before:.1%} to {after:.1%} a year."
                yield Note(text, "volatility_shifted", regime=state, old=before, new=after)
        elif old.recipe.by == "level":
            before, after = old_summary.mean["close"], new_summary.mean["close"]
            if min(old.summaries, key=lambda summary: abs(summary.mean["close"] - after)) is not old_summary:
                text = f"The mean level of `{state}` moves from {before:.3g} to {after:.3g}."
                yield Note(text, "level_shifted", regime=state, old=before, new=after)


def _has_implied_moments(fit: Fit, summary: StateSummary) -> bool:
    """Return whether the regime of `summary` was so rare in training that its moments come from the model."""
    return fit.parameters.has_fixed_regimes and summary.occupancy * fit.periods < MIN_OBSERVATIONS


def _get_volatilities(fit: Fit) -> dict[str, float | None]:
    return {summary.name: summary.annual_volatility for summary in fit.summaries}


def _compute_recent_log_score(fit: Fit, market: Market) -> float | None:
    """Return the mean log density of the last year's returns, in percent, or None if there are none."""
    stop = len(market.bars.times) - 1
    if stop < 1 or not market.has_price:
        return None
    window = FilterWindow.from_market(fit, market, max(stop - round(fit.periods_per_year), 0), stop)
    returns = window.features.scored_returns[window.first + 1 :]
    log_densities = window.predict_next_return().compute_log_density(np.nan_to_num(returns))[~np.isnan(returns)]
    return float(log_densities.mean() - LOG_PERCENT) if log_densities.size else None
