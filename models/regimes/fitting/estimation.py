"""Fitting a model to a training set, then ordering, naming and summarizing its regimes."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Matrix
from regimes.components.transitions.constant import count_transitions
from regimes.constants import get_series_name
from regimes.data import Market, Sample
from regimes.data.clock import format_bar
from regimes.data.market import require_market
from regimes.data.times import to_time
from regimes.errors import Note, RegimesError
from regimes.fitting.fit_checks import find_fit_problems, find_fit_warnings
from regimes.fitting.fitted import Fit
from regimes.fitting.keys import compute_fingerprint
from regimes.fitting.novelty import compute_training_ranges
from regimes.fitting.summaries import RegimeMoments, summarize_regimes
from regimes.fitting.training import MIN_BARS_PER_STATE, TrainingSet, build_training_set, validate_training_set
from regimes.models.base import RegimeInference, RegimeModel
from regimes.optimization.multi_start import select_best_fit
from regimes.recipe import Recipe
from regimes.results import Diagnostics
lazy from regimes.data.panel import Panel
lazy from regimes.fitting.panel_training import summarize_panel_regimes

_AUTO_STATE_COUNTS = range(2, 6)
_MIN_INPUT_VALUES_PER_STATE = 5  # With fewer, the input's mean and variance in that state are not identified.


def fit(market: Market | pd.Series | pd.DataFrame, recipe: Recipe | None = None, **recipe_fields: Any) -> Fit:
    """Fit a regime model to the last `window` bars of a market. The result is deterministic.

    Parameters
    ----------
    market : Market, Panel, Series or DataFrame
        The prices and inputs. A Series of closes, or a frame with a ``close`` column, on a date index, is read as
        ``Market(market)``, or as ``Panel(market)`` if `by` is ``cycle``, ``quadrant`` or ``cluster``.
    recipe : Recipe, optional
        The model configuration. Defaults to ``Recipe()``.
    **recipe_fields
        Fields of `Recipe`, such as ``states=2``. They override those that are set in `recipe`.

    Returns
    -------
    Fit
        The fitted model. Its `problems` are empty if it passed the fit checks.

    Raises
    ------
    RegimesError
        If a keyword is not a recipe field, or the data is too short or degenerate for the recipe.

    Examples
    --------
    >>> regimes.fit(prices, states=2).states
    ['calm', 'stress']
    """
    recipe = resolve_recipe(recipe, recipe_fields)
    market = resolve_market(market, recipe)
    return fit_training_set(build_training_set(market, recipe, len(market.bars.times)), recipe)


def resolve_market(data: Market | pd.Series | pd.DataFrame, recipe: Recipe | None = None) -> Market:
    """Return `data` as a `Market`. A Series or a frame is read as its prices, or as a panel if `recipe` needs one."""
    if recipe and not recipe.criterion.needs_price and isinstance(data, pd.Series | pd.DataFrame | Mapping):
        return Panel(data)
    market = Market(data) if isinstance(data, pd.Series | pd.DataFrame) else data  # type: ignore[arg-type]
    require_market(market)
    return market


def resolve_recipe(recipe: Recipe | None, recipe_fields: dict[str, Any]) -> Recipe:
    """Return a plain `Recipe` with the fields that are set in `recipe`, overridden by `recipe_fields`."""
    valid_names = list(Recipe.model_fields)
    if unknown_name := next((name for name in recipe_fields if name not in valid_names), None):
        suggestion = next(iter(get_close_matches(unknown_name, valid_names)), None)
        raise RegimesError(
            f"`{unknown_name}` is not a recipe field. "
            + (f"Did you mean `{suggestion}`?" if suggestion else f"The fields are {', '.join(valid_names)}."),
            reason="unknown_recipe_field",
            field=unknown_name,
            suggestion=suggestion,
        )
    if recipe is None:
        return Recipe(**recipe_fields)
    if not isinstance(recipe, Recipe):
        raise RegimesError(
            f"`recipe` must be a `Recipe`, but its type is {type(recipe).__name__}. Give recipe fields as keywords.",
            reason="not_a_recipe",
            type=type(recipe).__name__,
        )
    if not recipe_fields:
        return recipe.to_base_recipe()
    return Recipe(
        **{name: getattr(recipe, name) for name in valid_names if name in recipe.model_fields_set} | recipe_fields
    )


def fit_training_set(training: TrainingSet, recipe: Recipe) -> Fit:
    """Fit `recipe` to `training`. An input that is too sparse in some regime is dropped, and the model is refitted."""
    state_count, raw_model, diagnostics = _fit_with_state_selection(training, recipe)
    fingerprint = compute_fingerprint(training)
    training = training.select_columns(*raw_model.get_used_columns(training.sample))
    sample, names = (
        training.sample,
        list(recipe.names or raw_model.get_regime_names() or recipe.criterion.get_regime_names(state_count)),
    )
    inferred = raw_model.infer_regimes(sample)
    model, smoothed = raw_model.regularize_chain(inferred.smoothed), inferred.smoothed
    if recipe.criterion.needs_price and not model.has_fixed_regimes:
        if sparse_input := _find_sparse_input(training, smoothed):
            note = Note(
                f"`{sparse_input}` was excluded: it has too few values in one of the regimes.",
                "input_sparse_in_regime",
                input=sparse_input,
            )
            return fit_training_set(training.drop_input(sparse_input, note), recipe)
        moments = RegimeMoments.from_weights(sample.returns[:, None], smoothed)
        order = np.argsort((moments.means if recipe.by == "trend" else moments.covariances).ravel(), kind="stable")
        model, smoothed = model.reorder_states(order), smoothed[:, order]
    if model is not raw_model:
        inferred = RegimeInference(model.filter(sample), smoothed, model.decode(sample))
    if recipe.criterion.needs_price:
        summaries = summarize_regimes(model, names, training.window, sample, inferred, training.returns_per_year)
        problems = find_fit_problems(training, model, recipe.by, summaries, inferred.path)
        warnings = find_fit_warnings(training, model, recipe.by, summaries)
    else:
        summaries = summarize_panel_regimes(model, names, training.window, sample, inferred)
        problems, warnings = [], []
    label_transitions = None if model.has_memory else _estimate_label_transitions(inferred.path, model, sample).tolist()
    return Fit(
        recipe=recipe,
        states=names,
        features=list(sample.observed_names),
        covariates=list(sample.covariate_names),
        closing={name: training.last_covariates[name] for name in sample.covariate_names},
        inputs=training.inputs,
        basket_assets=training.window.market.assets,
        bar=format_bar(clock.bar_seconds) if (clock := training.window.market.clock).is_intraday else None,
        timezone=clock.zone if clock.is_intraday else None,
        periods_per_year=training.periods_per_year,
        leverage=sample.leverage,
        skips_zero_returns=training.skips_zero_returns,
        trained_from=to_time(training.times[0]),
        trained_through=to_time(training.times[-1]),
        periods=len(sample),
        fingerprint=fingerprint,
        algorithm_version=recipe.algorithm_version,
        parameters=model,
        diagnostics=diagnostics,
        summaries=summaries,
        label_transitions=label_transitions,
        familiar=compute_training_ranges(sample),
        deviations=sample.compute_deviations(),
        longest_unchanged=int(training.unchanged_run_lengths.max()),
        problems=problems,
        notes=[*training.notes, *model.get_notes(), *warnings],
    )


def _find_sparse_input(training: TrainingSet, smoothed: Matrix) -> str | None:
    """Return the observed input with the fewest expected values in a regime, if they are too few to fit."""
    sample = training.sample
    min_counts = dict(zip(sample.observed_names, (smoothed.T @ ~np.isnan(sample.observed)).min(axis=0), strict=True))
    input_columns = (name for name in min_counts if get_series_name(name) in training.inputs)
    sparsest = min(input_columns, key=min_counts.__getitem__, default=None)
    if sparsest and min_counts[sparsest] < min(_MIN_INPUT_VALUES_PER_STATE, min_counts["return"] / 2):
        return get_series_name(sparsest)
    return None


def _fit_with_state_selection(training: TrainingSet, recipe: Recipe) -> tuple[int, RegimeModel, Diagnostics]:
    """Fit `recipe.states` regimes or, if that is ``auto``, the number with the lowest BIC. Return that number too."""
    model_class, options = recipe.get_model_class(), recipe.model_copy(update={"drivers": training.drivers})
    state_counts = _AUTO_STATE_COUNTS if recipe.states == "auto" else [recipe.states]
    if model_class.has_fixed_regimes and len(state_counts) > 1:
        state_counts = [int(Recipe(by=recipe.by).states)]  # The likelihood cannot select the divisions of a scale.
    validate_training_set(training, state_counts[0])
    state_counts = [count for count in state_counts if training.return_count >= MIN_BARS_PER_STATE * count]

    if len(state_counts) == 1:
        return state_counts[0], *model_class.fit(training.sample, state_counts[0], options, training.periods_per_year)

    surrogate = model_class.get_bic_surrogate(training.sample)
    scoring_class, scoring_sample = surrogate or (model_class, training.sample)
    bics: dict[int, float] = {}

    def fit_state_count(count: int) -> tuple[int, RegimeModel, Diagnostics]:
        model, diagnostics = scoring_class.fit(scoring_sample, count, options, training.periods_per_year)
        assert diagnostics.bic is not None
        bics[count] = diagnostics.bic
        return count, model, diagnostics

    count, model, diagnostics = select_best_fit(state_counts, fit_state_count, lambda candidate: candidate[2].bic)
    if surrogate:
        model, diagnostics = model_class.fit(training.sample, count, options, training.periods_per_year)
    return count, model, diagnostics.model_copy(update={"bic": bics[count], "bic_by_states": bics})


def _estimate_label_transitions(path: IntArray, model: RegimeModel, sample: Sample) -> Matrix:
    """Return the (K, K) transition frequencies of `path`. A state with no transitions gets the model's row."""
    model_matrix = model.transition_component.compute_matrices(sample.covariates)
    counts = count_transitions(path, len(model_matrix))
    totals = counts.sum(axis=1, keepdims=True)
    return np.where(totals > 0, counts / np.maximum(totals, 1), model_matrix)
