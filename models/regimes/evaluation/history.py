"""The walk-forward history: the fits that a refit schedule would have made, and their causal regime estimates."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from pydantic import Field

from regimes.arrays import Matrix
from regimes.data import Market
from regimes.data.market import require_market
from regimes.data.times import to_time, to_time_number
from regimes.errors import Note, RegimesError
from regimes.evaluation.comparison import FilteredLabels, detect_meaning_shifts
from regimes.evaluation.validation.realized import compute_risk_columns
from regimes.filtering import follow
from regimes.filtering.signal import is_signal_independent_of_start
from regimes.fitting import Fit
from regimes.fitting.estimation import fit_training_set, resolve_market, resolve_recipe
from regimes.fitting.keys import compute_fingerprint, compute_fit_key, matches_legacy_key
from regimes.fitting.refit_schedule import get_first_refit_index, get_refit_indices
from regimes.fitting.training import TrainingSet, build_training_set
from regimes.notes import NoteModel
from regimes.recipe import Recipe
from regimes.results.bar_time import BarTime


class Refit(NoteModel, frozen=True):
    """One scheduled fit of a walk-forward history."""

    day: BarTime = Field(description="The last training bar, which is also the first bar that uses this fit")
    key: str = Field(description="Identifies the recipe, the training data and the algorithm version")
    fit: Fit | None = Field(repr=False, description="Null if fitting raised an error")
    problems: list[Note] = Field(description="The reasons why it was not adopted; empty if it was")
    shift: list[Note] = Field(description="Changes in the meaning of its regimes since the previous adopted fit")


type FitSequence = Iterable[Refit | Fit] | Fit


def compute_history(
    data: Market | pd.Series | pd.DataFrame, start: date | str | None = None, **recipe_fields: Any
) -> pd.DataFrame:
    """Compute the walk-forward history of a market: each row uses only the data that was known at its close.

    Parameters
    ----------
    data : Market, Basket, Panel, Series or DataFrame
        The prices and inputs. A Series of closes, or a frame with a ``close`` column, is read as ``Market(data)``.
    start : date or str, optional
        The first date to return. Defaults to the first adopted fit, which is about a year into the data.
    **recipe_fields
        Fields of `Recipe`, such as ``states=2``.

    Returns
    -------
    DataFrame
        One row per bar, with the columns of `walk_forward`.

    Examples
    --------
    >>> regimes.compute_history(prices, start="2018-01-01", states=2)[["regime", "signal", "p_stress"]]
    """
    recipe = resolve_recipe(None, recipe_fields)
    market = resolve_market(data, recipe)
    start = None if start is None else market.clock.parse_time(start, "start")
    validate_start(start, market)
    return select_rows_from(walk_forward(refits(market, recipe, start=start), market), start)


def validate_start(start: date | None, market: Market) -> None:
    """Raise `RegimesError` if `start` is after the last bar of `market`."""
    times = market.bars.times
    if start and len(times) and market.clock.parse_bound(start, "start") > times[-1]:
        last_date = to_time(times[-1])
        raise RegimesError(
            f"`start` is {start}, which is after the last price, on {last_date}.",
            "too_few_rows",
            reason="start_after_last_price",
            start=start,
            last_date=last_date,
        )


def select_rows_from(rows: pd.DataFrame, start: date | None) -> pd.DataFrame:
    """Return the rows that are dated on or after `start`, or all of them if it is None."""
    if start is None:
        return rows
    if isinstance(start, datetime) and start.tzinfo:
        return rows[rows.index >= start]
    zone_free = rows.index.tz_localize(None) if isinstance(rows.index, pd.DatetimeIndex) else rows.index
    return rows[zone_free >= pd.Timestamp(start)]


def walk_forward(refits: FitSequence, market: Market) -> pd.DataFrame:
    """Filter a market with a sequence of fits, each used only from its last training bar onward.

    Parameters
    ----------
    refits : iterable of Refit or Fit, or Fit
        The result of `refits`, or your own fits. Those with `problems` are skipped. A fit of the whole market yields
        only the last row, with a warning: use `compute_history` for the rows before it.
    market : Market

    Returns
    -------
    DataFrame
        One row per bar from the first adopted fit, with the columns of `follow`'s rows and these:

        - ``meaning_shifted``: whether a refit on this bar changed the meaning of a regime.
        - ``expected_shortfall``: the next bar's mean loss beyond ``value_at_risk``, as a positive log return.
        - ``stress_within_week``, ``stress_within_month``: probabilities of the riskiest regime.
        - ``return``: this bar's log return.
        - ``pit``: the previous row's forecast CDF at ``return``.
        - ``breach``: whether the loss exceeded the previous row's ``value_at_risk``.

        For a panel, the columns that need a price are NaN, and ``attrs["notes"]`` has the last fit's notes on its
        regimes, and any on revised values.
    """
    fits = _to_list(refits)
    refit_list = to_refits(fits, market)
    track = follow(require_adopted(refit_list, market), market)
    rows, shift_times = track.rows, [to_time_number(refit.day) for refit in refit_list if refit.shift]
    if len(rows) == 1 and any(isinstance(fit, Fit) for fit in fits):
        warnings.warn(
            "The fit was trained through the last bar, so only that bar's row is free of look-ahead. Use "
            "`regimes.compute_history` for the whole walk-forward history, or fit on `market.through(date)`.",
            stacklevel=2,
        )
    extra_columns = {
        "meaning_shifted": np.isin(np.concatenate([segment.times for segment in track.legs]), shift_times),
        **compute_risk_columns(track.legs, rows["value_at_risk"].to_numpy()),
    }
    history = pd.concat([rows, pd.DataFrame(extra_columns, rows.index, copy=False)], axis="columns")
    if not market.has_price and (notes := [*track.legs[-1].fit.parameters.get_notes(), *market.revision_notes]):
        history.attrs["notes"] = notes
    return history


def refits(
    market: Market,
    recipe: Recipe | None = None,
    known: FitSequence = (),
    start: date | str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Refit]:
    """Fit a recipe on each date of its refit schedule. Each fit equals ``fit(market.through(day), recipe)``.

    Parameters
    ----------
    market : Market
    recipe : Recipe, optional
        Defaults to ``Recipe()``. With ``states="auto"``, the first adopted fit fixes the number of states.
    known : iterable of Refit or Fit
        Earlier results. Each is reused if its recipe and training data are unchanged.
    start : date or str, optional
        Skip the fits that are too old to affect any row from this date.
    progress : callable, optional
        Called with the number of completed fits and the total.

    Returns
    -------
    list of Refit
        In date order, including those that were not adopted.
    """
    recipe = (recipe or Recipe()).to_base_recipe()
    known_items = _to_list(known)
    bars = _get_refit_bars(market, recipe)
    start_time = None if start is None else market.clock.parse_bound(start, "start")
    start_bar = None if start_time is None else int(np.searchsorted(market.bars.times, start_time))
    refit_cache = _RefitCache(market, {refit.key: refit for refit in map(_to_refit, known_items)})

    results: list[Refit] = []
    while recipe.states == "auto" and bars:
        results.append(refit_cache.get_or_fit(bars.pop(0), recipe))
        if first_fits := adopted(results[-1:]):
            recipe = recipe.model_copy(update={"states": len(first_fits[0].states)})
    if start_bar is not None and (warm_up_bar := _find_warm_up_bar(refit_cache, recipe, bars, start_bar)) is not None:
        results, bars = [], bars[bars.index(warm_up_bar) :]
    total = len(results) + len(bars)
    for bar in bars:
        results.append(refit_cache.get_or_fit(bar, recipe))
        if progress:
            progress(len(results), total)
    return _flag_meaning_shifts(results, [item for item in known_items if isinstance(item, Refit)], market)


def adopted(refits: FitSequence) -> list[Fit]:
    """Select the fits that passed the fit checks. After a rejected refit, the previous fit stays in use.

    Parameters
    ----------
    refits : iterable of Refit or Fit, or Fit

    Returns
    -------
    list of Fit
    """
    return [refit.fit for refit in map(_to_refit, _to_list(refits)) if refit.fit and not refit.problems]


def require_adopted(refits: Sequence[Refit], market: Market) -> list[Fit]:
    """Return `adopted(refits)`, or raise a `RegimesError` that explains why it is empty."""
    require_market(market)
    if fits := adopted(refits):
        return fits
    if refits:
        last_refit = refits[-1]
        raise RegimesError(
            f"None of the {len(refits)} fits passed the fit checks. The last, on {last_refit.day}: "
            + " ".join(last_refit.problems),
            "no_sound_fit",
            refit_count=len(refits),
            last_date=last_refit.day,
            problems=[getattr(problem, "code", "unspecified") for problem in last_refit.problems],
        )
    row_count, required_count = len(market.bars.times), int(get_first_refit_index(market.bars.times, market.clock)) + 1
    raise RegimesError(
        f"Too few rows for a walk-forward history: the first fit needs {required_count} bars, and there are "
        f"{row_count}. Provide a longer history, or use an in-sample view.",
        "too_few_rows",
        reason="too_short_for_walk_forward",
        row_count=row_count,
        required_count=required_count,
    )


def to_refits(refits: FitSequence, market: Market) -> list[Refit]:
    """Normalize a `refits` argument. Plain fits become refits on their last training dates, in date order."""
    items = _to_list(refits)
    refit_list = list(map(_to_refit, items))
    if not any(isinstance(item, Fit) for item in items):
        return refit_list
    require_market(market)
    known = [item for item in items if isinstance(item, Refit)]
    return _flag_meaning_shifts(sorted(refit_list, key=lambda refit: refit.day), known, market)


def get_refit_dates(market: Market, recipe: Recipe) -> list[date]:
    """Return the dates of the bars of `market` on which `recipe` is scheduled to be refitted."""
    return [to_time(market.bars.times[bar]) for bar in _get_refit_bars(market, recipe)]


def get_fit_chain(refits: FitSequence, fit: Fit) -> list[Fit]:
    """Return the fits to `follow` for the live estimate: the earlier adopted fits with the same states, then `fit`."""
    earlier_fits = [
        earlier
        for earlier in adopted(refits)
        if earlier.trained_through < fit.trained_through and earlier.states == fit.states
    ]
    return [*earlier_fits, fit]


def _to_list(refits: FitSequence) -> list[Refit | Fit]:
    """Return the elements of `refits`, after checking their types."""
    is_collection = isinstance(refits, Iterable) and not isinstance(refits, Fit | Refit | str | pd.DataFrame)
    items: list[Any] = list(refits) if is_collection else [refits]
    for item in items:
        if not isinstance(item, Refit | Fit):
            raise RegimesError(
                f"Expected the result of `regimes.refits(market)` or a list of fits, but got a {type(item).__name__}.",
                reason="not_a_fit",
                type=type(item).__name__,
            )
    return items


def _to_refit(item: Refit | Fit) -> Refit:
    if isinstance(item, Refit):
        return item
    return Refit(day=item.trained_through, key=item.key, fit=item, problems=item.problems, shift=[])


def _get_refit_bars(market: Market, recipe: Recipe) -> list[int]:
    require_market(market)
    times, clock = market.bars.times, market.clock
    bars: list[int] = get_refit_indices(times, recipe.refit, get_first_refit_index(times, clock), 0, clock).tolist()
    return bars


@dataclass
class _RefitCache:
    """The refits of one market, by key."""

    market: Market
    refits: dict[str, Refit]

    def get_or_fit(self, bar: int, recipe: Recipe) -> Refit:
        """Return the refit whose last training bar has the index `bar`. A fitting error is recorded as its problem."""
        training = build_training_set(self.market, recipe, bar + 1)
        key = compute_fit_key(recipe, compute_fingerprint(training), recipe.algorithm_version)
        time = to_time(self.market.bars.times[bar])
        if key not in self.refits and (legacy_refit := self._find_legacy_refit(time, recipe, training)):
            self.refits[key] = legacy_refit
        if key not in self.refits:
            try:
                fit = fit_training_set(training, recipe)
                problems = fit.problems
            except RegimesError as error:
                fit, problems = None, [Note(error.cause, error.reason, error.remedies, **error.fields)]
            self.refits[key] = Refit(day=time, key=key, fit=fit, problems=problems, shift=[])
        return self.refits[key]

    def _find_legacy_refit(self, day: date, recipe: Recipe, training: TrainingSet) -> Refit | None:
        """Return the known refit of `recipe` and `training` that an earlier release stored under a legacy key."""
        for refit in self.refits.values():
            if refit.day == day and matches_legacy_key(
                refit.key, recipe, training, refit.fit.notes if refit.fit else ()
            ):
                return refit
        return None


def _find_warm_up_bar(refit_cache: _RefitCache, recipe: Recipe, bars: list[int], start_bar: int) -> int | None:
    """Return the latest of the refit `bars` from which the signal at `start_bar` equals that of the full history."""
    warm_up_probabilities: list[Matrix] = []
    stop_bar = start_bar
    for bar in reversed(bars):
        if bar < start_bar and (fits := adopted([refit_cache.get_or_fit(bar, recipe)])):
            segment = follow(fits, refit_cache.market).legs[0]
            warm_up_probabilities.insert(0, segment.filtered[: stop_bar - bar])
            stop_bar, is_frozen = bar, segment.features.frozen[bar:start_bar]
            if is_signal_independent_of_start(segment.fit, np.concatenate(warm_up_probabilities), is_frozen):
                return bar
    return None


def _flag_meaning_shifts(refits: list[Refit], known: Sequence[Refit], market: Market) -> list[Refit]:
    """Set `shift` on each adopted refit. One that has the same predecessor as in `known` keeps its stored value."""
    known_pairs = {(old.key, new.key) for old, new in pairwise(refit for refit in known if adopted([refit]))}
    indexed_fits = [(index, fit) for index, refit in enumerate(refits) for fit in adopted([refit])]
    last_training_times = [to_time_number(fit.trained_through) for _, fit in indexed_fits]
    stop_bars = np.searchsorted(market.bars.times, last_training_times, side="right")

    @cache
    def compute_labels(rank: int) -> FilteredLabels:
        """Filter up to the next refit, so that the labels serve the comparisons with both neighbors."""
        stop_bar = int(stop_bars[min(rank + 1, len(indexed_fits) - 1)])
        return FilteredLabels.from_fit(indexed_fits[rank][1], market, stop_bar)

    flagged = list(refits)
    for rank, (index, _) in enumerate(indexed_fits):
        if not rank or (refits[indexed_fits[rank - 1][0]].key, refits[index].key) not in known_pairs:
            shift = detect_meaning_shifts(compute_labels(rank - 1), compute_labels(rank))[1] if rank else []
            flagged[index] = refits[index].model_copy(update={"shift": shift})
    return flagged
