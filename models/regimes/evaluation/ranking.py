"""Out-of-sample ranking of several recipes."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date

from regimes.data import Market
from regimes.data.market import require_price
from regimes.errors import RegimesError
from regimes.evaluation.forecaster_ranking import Forecaster, rank_forecasters
from regimes.evaluation.history import refits, require_adopted
from regimes.filtering import follow
from regimes.recipe import Recipe
from regimes.results.recipe_ranking import Ranking


def compare_recipes(
    market: Market,
    recipes: Mapping[str, Recipe] | Iterable[Recipe],
    start: date | str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Ranking:
    """Rank recipes by walk-forward log score, on the bars for which every one had an adopted fit.

    Parameters
    ----------
    market : Market
    recipes : mapping of str to Recipe, or iterable of Recipe
        An unnamed recipe is named after its model type and the fields that were set on it.
    start : date or str, optional
        The first close to score.
    progress : callable, optional
        Called with the number of completed recipes and the total.

    Returns
    -------
    Ranking
        Recipes with no adopted fit are listed in its `failed`.
    """
    require_price(market, "compare_recipes")
    named_recipes, recipe_refits, segments, failures = _name_recipes(recipes), {}, {}, {}
    for completed_count, (name, recipe) in enumerate(named_recipes.items()):
        if progress:
            progress(completed_count, len(named_recipes))
        recipe_refits[name] = refits(market, recipe, start=start)
        try:
            segments[name] = follow(require_adopted(recipe_refits[name], market), market).legs
        except RegimesError as error:
            failures[name] = error
    if not segments:
        first_error = next(iter(failures.values()))
        raise RegimesError(
            f"No recipe has a walk-forward history. {first_error.cause}",
            "no_sound_fit",
            first_error.remedies,
            reason=first_error.reason,
            **first_error.fields,
        )

    forecasters = {name: Forecaster.from_segments(parts, recipe_refits[name]) for name, parts in segments.items()}
    summary, entries = rank_forecasters(forecasters, start, clock=market.clock)
    return Ranking(
        **dict(summary),
        recipes=entries,
        basket_assets=market.assets,
        failed={name: str(error) for name, error in failures.items()},
    )


def _name_recipes(recipes: Mapping[str, Recipe] | Iterable[Recipe]) -> dict[str, Recipe]:
    recipe_list = list(recipes.values() if isinstance(recipes, Mapping) else recipes)
    if not recipe_list or not all(isinstance(recipe, Recipe) for recipe in recipe_list):
        raise RegimesError(
            '`recipes` must be a non-empty list or dict of recipes, such as [Recipe(), Recipe(kind="jump")].',
            reason="invalid_recipes",
        )
    if len({recipe.criterion.series_type for recipe in recipe_list}) > 1:
        raise RegimesError(
            "A recipe by `level` forecasts changes, and the others forecast returns. Compare the two separately.",
            reason="mixed_series_types",
        )
    names = map(str, recipes) if isinstance(recipes, Mapping) else map(_format_recipe_name, recipe_list)
    return dict(zip(names, recipe_list, strict=True))


def _format_recipe_name(recipe: Recipe) -> str:
    set_fields = recipe.model_dump(exclude_unset=True, exclude={"kind"})
    return " ".join([recipe.kind, *(f"{field}={value}" for field, value in set_fields.items())])
