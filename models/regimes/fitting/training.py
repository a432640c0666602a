"""Selection and validation of a fit's training rows and columns, using only data known at the last training bar."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regimes.arrays import IntArray
from regimes.constants import RANGE_COLUMN, REALIZED_COLUMN, Transform, get_series_name
from regimes.data import Market, Sample
from regimes.data.features import compute_features
from regimes.data.inputs import TRANSFORMS
from regimes.data.leverage import fit_leverage
from regimes.data.spacing import find_regular_spacing_start, infer_frequency
from regimes.data.times import to_time
from regimes.errors import Note, RegimesError, format_names
from regimes.fitting.novelty import MAX_NORMAL_UNCHANGED_RUN
from regimes.fitting.summaries import TrainingWindow
from regimes.models.base import ModelColumns, RegimeModel
from regimes.models.criteria import CRITERIA
from regimes.optimization.collinearity import require_distinct_columns
from regimes.recipe import Recipe
from regimes.results.description import InputUse
lazy from regimes.data.panel import Panel
lazy from regimes.fitting.panel_training import build_panel_training_set

MIN_BARS_PER_STATE = 15
_MIN_COLUMN_VALUES = 30
_MAX_IGNORED_PAUSE_SHARE = 0.02
_INTEGRATED_TRANSFORMS: dict[Transform, Transform] = {"change": "level", "log_return": "trend"}


@dataclass(frozen=True)
class TrainingSet:
    """The data of one fit."""

    window: TrainingWindow
    sample: Sample
    drivers: tuple[str, ...]  # the sample's transition covariates
    last_covariates: dict[str, float | None]  # at the last training close
    inputs: dict[str, InputUse]
    periods_per_year: float
    skips_zero_returns: bool
    unchanged_run_lengths: IntArray  # the number of consecutive unchanged closes at each bar
    notes: tuple[Note, ...]
    irregular_bar_count: int  # earlier bars that were excluded because their spacing differs
    missing_series: tuple[str, ...] = ()  # of a panel: those that the model requires, but the window lacks

    @property
    def times(self) -> IntArray:
        """The time numbers of the training bars."""
        return self.window.features.times[self.window.start : self.window.stop]

    @cached_property
    def return_count(self) -> int:
        """The number of returns that are not missing; for a panel, the number of bars with any value."""
        if not self.window.market.has_price:
            return int(np.count_nonzero(~np.isnan(self.sample.observed).all(axis=1)))
        return int(np.count_nonzero(~np.isnan(self.sample.returns)))

    @property
    def returns_per_year(self) -> float:
        """`periods_per_year`, less the share of short pauses in trading, such as forward-filled weekends."""
        run_lengths = self.unchanged_run_lengths
        is_paused = (run_lengths > 0) & (run_lengths <= MAX_NORMAL_UNCHANGED_RUN) & np.isnan(self.sample.returns)
        share = float(is_paused.sum() / (self.return_count + is_paused.sum()))
        return self.periods_per_year * (1 - share) if share > _MAX_IGNORED_PAUSE_SHARE else self.periods_per_year

    def select_columns(self, observed: tuple[str, ...], covariates: tuple[str, ...]) -> TrainingSet:
        """Keep only these columns, in this order, and the inputs that they are derived from."""
        training, used_series = self, set(map(get_series_name, observed + covariates))
        for name in sorted(self.inputs.keys() - used_series):
            note = Note(f"`{name}` was excluded: the fitted model does not use it.", "input_unused", input=name)
            training = training.drop_input(name, note)
        return replace(training, sample=training.sample.select_columns(observed, covariates))

    def drop_input(self, name: str, note: Note) -> TrainingSet:
        """Remove the input `name` and its columns, and record `note` as the reason."""

        def exclude_input(columns: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(column for column in columns if get_series_name(column) != name)

        sample = self.sample
        return replace(
            self,
            sample=sample.select_columns(exclude_input(sample.observed_names), exclude_input(sample.covariate_names)),
            drivers=exclude_input(self.drivers),
            inputs={other: use for other, use in self.inputs.items() if other != name},
            notes=(*self.notes, note),
        )


def validate_data_type(market: Market, recipe: Recipe) -> None:
    """Raise `RegimesError` unless `market` has a price exactly if the criterion of `recipe` needs one."""
    if market.has_price != recipe.criterion.needs_price:
        supported = [name for name, criterion in CRITERIA.items() if criterion.needs_price == market.has_price]
        cause = "is for a panel of series, not a price" if market.has_price else "needs a price, and a panel has none"
        raise RegimesError(
            f"The criterion `{recipe.by}` {cause}. Set `by` to one of {', '.join(supported)}.",
            reason="panel_required" if market.has_price else "price_required",
            by=recipe.by,
            supported_criteria=supported,
        )


def validate_input_names(price_columns: Iterable[str], inputs: Collection[str]) -> None:
    """Raise `RegimesError` if one of `inputs` would shadow one of `price_columns`."""
    if name := next((column for column in price_columns if column in inputs), None):
        raise RegimesError(
            f"`{name}` is a price feature that this model reads. Give that input another name.",
            "reserved_name",
            reason="input_shadows_feature",
            name=name,
        )


def _resolve_columns(market: Market, recipe: Recipe, model_class: type[RegimeModel]) -> ModelColumns:
    """Return the model's columns with their transforms resolved. `features` lists every observed column."""
    inputs = tuple(sorted(market.inputs))
    recipe.validate_columns(inputs)
    default_recipe = recipe.model_copy(update=dict.fromkeys(("features", "covariates", "drivers")))
    defaults = model_class.select_columns(default_recipe, ())
    validate_input_names(defaults.features + defaults.covariates + defaults.drivers, inputs)
    requested = model_class.select_columns(recipe, inputs)
    has_realized_variance = market.realized_variances is not None and not market.clock.is_intraday
    if has_realized_variance and recipe.features is None and defaults.features == (RANGE_COLUMN,):
        validate_input_names([REALIZED_COLUMN], inputs)
        requested = requested._replace(features=(*requested.features, REALIZED_COLUMN))

    def add_level_transforms(columns: tuple[str, ...]) -> tuple[str, ...]:
        """Name the transform of each level explicitly, which forward-fills it between observations."""
        integrated = _INTEGRATED_TRANSFORMS if model_class.uses_driver_levels else {}
        transforms = {
            name: integrated.get(source.transform, source.transform) for name, source in market.inputs.items()
        }
        levels = {name: transform for name, transform in transforms.items() if not TRANSFORMS[transform].differenced}
        return tuple(dict.fromkeys(f"{name}:{levels[name]}" if name in levels else name for name in columns))

    differenced = {name for name, source in market.inputs.items() if source.transform in _INTEGRATED_TRANSFORMS}
    scaled = differenced if model_class.scales_changes and recipe.features is None else ()
    observed = (f"{name}:scaled_change" if name in scaled else name for name in requested.get_observed_columns(inputs))
    return ModelColumns(
        tuple(observed), add_level_transforms(requested.covariates), add_level_transforms(requested.drivers)
    )


def build_training_set(market: Market, recipe: Recipe, stop: int) -> TrainingSet:
    """Build the training set from the last `recipe.window` bars before the index `stop`."""
    validate_data_type(market, recipe)
    if isinstance(market, Panel):
        return build_panel_training_set(market, recipe, stop)
    model_class, market = recipe.get_model_class(), market.read_as(recipe.criterion.series_type)
    observed, covariates, drivers = _resolve_columns(market, recipe, model_class)
    covariates = tuple(dict.fromkeys(covariates + drivers))

    times = market.bars.times[:stop]
    periods_per_year = infer_frequency(times)
    features = compute_features(market, frozenset(observed + covariates).difference(market.inputs), periods_per_year)
    is_default_window = recipe.window == Recipe.model_fields["window"].default
    window = round(recipe.window * market.clock.sample_scale) if is_default_window else recipe.window
    base_index = max(stop - window - 1, 0)  # the bar that the first return is measured from
    irregular_bar_count = find_regular_spacing_start(times[base_index:])
    start = base_index + irregular_bar_count + 1
    notes = []
    if irregular_bar_count:
        first_date = to_time(times[start - 1])
        message = f"Bars before {first_date} were excluded: their spacing differs."
        notes.append(Note(message, "irregular_bars_excluded", date=first_date, bar_count=irregular_bar_count))

    features = features.apply_leverage(fit_leverage(features.columns, start, stop))
    notes += features.build_notes(start, stop)
    run_lengths = features.unchanged[start:stop]
    skips_zero_returns = bool(np.count_nonzero(run_lengths == 1) > model_class.max_zero_return_share * (stop - start))
    if skips_zero_returns:
        share = float(np.mean(run_lengths > 0))
        message = f"{share:.0%} of the closes are unchanged. They are treated as bars without trading."
        notes.append(Note(message, "zero_returns_skipped", share=share))

    def count_values(column: str) -> int:
        return int(np.count_nonzero(~np.isnan(features.columns[column][start:stop])))

    inputs = {
        name: InputUse(transform=source.transform, lag=source.lag) for name, source in sorted(market.inputs.items())
    }
    sample = features.build_sample(observed, covariates, start, stop, skips_zero_returns)
    for proxy in {RANGE_COLUMN, REALIZED_COLUMN}.intersection(observed).difference(inputs):
        if count_values(proxy) < _MIN_COLUMN_VALUES:  # The market has no highs and lows, or no intraday rows.
            sample = sample.select_columns([name for name in sample.observed_names if name != proxy], covariates)
    last_values = features.get_values_at_close(covariates, stop - 1, stop)[0].tolist()
    training = TrainingSet(
        window=TrainingWindow(market, features, start, stop),
        sample=sample,
        drivers=drivers,
        last_covariates={
            name: None if np.isnan(value) else value for name, value in zip(covariates, last_values, strict=True)
        },
        inputs=inputs,
        periods_per_year=periods_per_year,
        skips_zero_returns=skips_zero_returns,
        unchanged_run_lengths=run_lengths,
        notes=tuple(notes),
        irregular_bar_count=irregular_bar_count,
    )
    for name in inputs:
        if (value_count := count_values(name)) < _MIN_COLUMN_VALUES:
            note = Note(
                f"`{name}` was excluded: it has {value_count} values in the window and needs {_MIN_COLUMN_VALUES}.",
                "input_too_short",
                input=name,
                value_count=value_count,
                min_value_count=_MIN_COLUMN_VALUES,
            )
            training = training.drop_input(name, note)
    return training


def validate_training_set(training: TrainingSet, states: int) -> None:
    """Raise `RegimesError` if `training` is too short for `states` regimes, or has constant or duplicate columns."""
    row_count, min_row_count = len(training.times), MIN_BARS_PER_STATE * states
    if not training.window.market.has_price:  # Its series were validated when the training set was built.
        if training.missing_series:
            raise RegimesError(
                f"The regimes take their meaning from {format_names(training.missing_series)}, which is constant or "
                "has too few values in the window. Give a longer history, or put a longer series first.",
                "too_few_rows",
                reason="required_series_too_short",
                series=training.missing_series,
            )
        if training.return_count < min_row_count:
            raise RegimesError(
                f"Too few rows: {states} regimes need at least {min_row_count} bars with a usable value, and the "
                f"window has {training.return_count}. Give a longer history.",
                "too_few_rows",
                reason="too_few_panel_bars",
                states=states,
                bar_count=training.return_count,
                min_bar_count=min_row_count,
            )
        return
    if row_count < min_row_count or row_count / 2 < training.return_count < min_row_count:
        unusable_count = row_count - training.return_count
        detail = f", of which {unusable_count} are unchanged or anomalous" if unusable_count else ""
        if training.irregular_bar_count:
            detail += f". The {training.irregular_bar_count:,} before them were excluded, because their spacing differs"
        raise RegimesError(
            f"Too few rows: {states} regimes need at least {min_row_count + 1} prices, and the window has "
            f"{row_count + 1}{detail}. Give a longer history{' or use fewer regimes' if states > 2 else ''}.",
            "too_few_rows",
            states=states,
            price_count=row_count + 1,
            min_price_count=min_row_count + 1,
            unusable_count=unusable_count,
            irregular_bar_count=training.irregular_bar_count,
        )
    start, end = to_time(training.times[0]), to_time(training.times[-1])
    if training.return_count < min_row_count:
        raise RegimesError(
            f"The price is constant or nearly constant from {start} to {end}: it changes on {training.return_count} "
            f"of {row_count} bars, and {states} regimes need {min_row_count}. Check the price column.",
            "constant_feature",
            reason="constant_price",
            start=start,
            end=end,
            states=states,
            return_count=training.return_count,
            min_return_count=min_row_count,
        )
    sample = training.sample
    for name, column in zip(sample.observed_names, sample.observed.T, strict=True):
        values = column[~np.isnan(column)]
        if not values.size or np.ptp(values) <= 1e-9 * np.abs(values).max():
            raise RegimesError(
                f"`{name}` is constant from {start} to {end}, so it cannot distinguish regimes. "
                "Check that series, or remove it.",
                "constant_feature",
                column=name,
                start=start,
                end=end,
            )
    require_distinct_columns(sample.observed, sample.observed_names, jointly=False, where=f" from {start} to {end}")
