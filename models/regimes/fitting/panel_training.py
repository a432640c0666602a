"""The training set of a panel, and the summaries of its regimes."""

from typing import cast

import numpy as np

from regimes.arrays import Matrix
from regimes.constants import Transform, get_series_name
from regimes.data import Sample
from regimes.data.inputs import TRANSFORMS
from regimes.data.panel import Panel
from regimes.data.panel_calendar import PERIODS_PER_YEAR
from regimes.data.panel_features import compute_panel_features
from regimes.data.spacing import infer_frequency
from regimes.errors import Note, RegimesError, format_names
from regimes.fitting.panel_checks import MIN_SERIES_VALUES, is_constant, validate_series
from regimes.fitting.summaries import RegimeMoments, TrainingWindow, count_episodes
from regimes.fitting.training import TrainingSet
from regimes.models.base import RegimeInference, RegimeModel
from regimes.models.panel.base import PanelModel
from regimes.recipe import Recipe
from regimes.results.description import InputUse, StateSummary

_FIRST_DIFFERENCES: dict[Transform, Transform] = {
    "second_change": "change",
    "log_return_change": "log_return",
    "percent_return_change": "log_return",
}
_MAX_DISTINGUISHING_FEATURES = 5
_MIN_SEPARATION = 0.05  # nats: a shift of a third of a standard deviation, or a volatility ratio of 1.25


def build_panel_training_set(panel: Panel, recipe: Recipe, stop: int) -> TrainingSet:
    """Build the training set from the last `recipe.window` bars before the index `stop`."""
    recipe.validate_columns(panel.inputs)
    model_class = cast("type[PanelModel]", recipe.get_model_class())
    observed, _, requested_drivers = model_class.select_columns(recipe, tuple(panel.inputs))
    drivers = tuple(dict.fromkeys(_resolve_driver(panel, driver) for driver in requested_drivers))
    if not observed:
        raise RegimesError(
            "Every series of the panel is among `drivers`, so the model would observe nothing. Add a series.",
            reason="no_observed_series",
            drivers=requested_drivers,
        )
    if model_class.compares_with_trend:
        observed = tuple(_limit_differences(panel, column) for column in observed)
    base_columns = [column.removesuffix(model_class.observed_suffix) for column in observed]
    validate_series(panel.table, base_columns, drivers, is_detrended=model_class.compares_with_trend)

    def add_averages(columns: tuple[str, ...]) -> tuple[str, ...]:
        return columns + tuple(f"{column}:smoothed" for column in columns if model_class.smooths_drivers)

    features, start = (
        compute_panel_features(panel, frozenset(observed + add_averages(drivers))),
        max(stop - recipe.window, 0),
    )
    windows = {name: features.columns[name][start:stop] for name in observed + drivers}
    values = {name: window[~np.isnan(window)] for name, window in windows.items()}
    unusable = {name for name in values if len(values[name]) < MIN_SERIES_VALUES or is_constant(values[name])}
    required_series = model_class.get_required_series(recipe, observed)
    observed, drivers = (tuple(name for name in names if name not in unusable) for names in (observed, drivers))
    covariates = add_averages(drivers)
    used_series = set(map(get_series_name, observed + drivers))
    notes = [*panel.revision_notes]
    if excluded := sorted(set(map(get_series_name, unusable)) - used_series):
        text = (
            f"Series that are constant or have under {MIN_SERIES_VALUES} values in the window were excluded: "
            f"{format_names(excluded)}."
        )
        notes.append(Note(text, "series_excluded", series=excluded, min_value_count=MIN_SERIES_VALUES))
    is_daily = panel.frequency == "daily"
    return TrainingSet(
        window=TrainingWindow(panel, features, start, stop),
        sample=features.build_sample(observed, covariates, start, stop, False),
        drivers=drivers,
        last_covariates={
            name: None if np.isnan(value := features.columns[name][stop - 1]) else float(value) for name in covariates
        },
        inputs={
            name: InputUse(transform=source.transform, lag=source.lag)
            for name, source in panel.inputs.items()
            if name in used_series
        },
        periods_per_year=infer_frequency(features.times[:stop]) if is_daily else PERIODS_PER_YEAR[panel.frequency],
        skips_zero_returns=False,
        unchanged_run_lengths=features.unchanged[start:stop],
        notes=tuple(notes),
        irregular_bar_count=0,
        missing_series=tuple(name for name in required_series if name not in used_series),
    )


def _limit_differences(panel: Panel, column: str) -> str:
    """Return `column` with a first difference for a second. FRED-MD differences prices twice, but inflation is once."""
    name = get_series_name(column)
    transform = _FIRST_DIFFERENCES.get(panel.inputs[name].transform)
    return f"{name}:{transform}{column.removeprefix(name)}" if transform else column


def _resolve_driver(panel: Panel, column: str) -> str:
    """Return the column of a driver's latest level, unless `column` names a transform itself."""
    if column not in panel.inputs:
        return column
    rule = TRANSFORMS[transform := panel.inputs[column].transform]
    return f"{column}:{('trend' if rule.nature == 'price' else 'level') if rule.differenced else transform}"


def summarize_panel_regimes(
    model: RegimeModel, names: list[str], window: TrainingWindow, sample: Sample, inferred: RegimeInference
) -> list[StateSummary]:
    """Summarize the transformed series in each regime: by the model's moments, or weighted by the probabilities."""
    series = [*dict.fromkeys(map(get_series_name, sample.observed_names + sample.covariate_names))]
    if model_moments := model.get_feature_moments():
        series = columns = list(sample.observed_names)
    else:  # Report each observed series without its normalization.
        observed = {get_series_name(name): name.rpartition(":")[0] for name in sample.observed_names}
        columns = [observed.get(name, name) for name in series]
    table = cast("Panel", window.market).table
    values = np.column_stack([table.get_column(column)[window.start : window.stop] for column in columns])
    smoothed, episode_counts = inferred.smoothed, count_episodes(inferred.path, len(names))
    weights = smoothed + 1e-12  # A regime that never occurs has the moments of all bars.
    moments = RegimeMoments(*model_moments) if model_moments else RegimeMoments.from_weights(values, weights)
    variances = moments.covariances.diagonal(axis1=1, axis2=2)
    separations = _compute_separations(moments.means, variances, weights.T @ ~np.isnan(values))
    return [
        StateSummary(
            name=name,
            mean=dict(zip(series, moments.means[state].tolist(), strict=True)),
            variance=dict(zip(series, variances[state].tolist(), strict=True)),
            covariance=moments.covariances[state].tolist(),
            annual_return=None,
            annual_volatility=None,
            occupancy=smoothed[:, state].mean(),
            spells=int(episode_counts[state]),
            distinguishing_features={
                series[index]: separations[state, index]
                for index in np.argsort(-separations[state], kind="stable")[:_MAX_DISTINGUISHING_FEATURES]
                if separations[state, index] >= _MIN_SEPARATION
            },
        )
        for state, name in enumerate(names)
    ]


def _compute_separations(means: Matrix, variances: Matrix, counts: Matrix) -> Matrix:
    """Return the (K, D) separation of each series in each regime from the same series in all other regimes.

    It is four times the Bhattacharyya distance between the two normals, which for a shift of the mean alone equals the
    Kullback-Leibler divergence.
    """
    other_weights = (1 - np.eye(len(means)))[:, :, None] * counts
    other_weights /= other_weights.sum(axis=1, keepdims=True)
    other_means = (other_weights * means).sum(axis=1)
    other_variances = (other_weights * (variances + (means - other_means[:, None]) ** 2)).sum(axis=1)
    pooled = (variances + other_variances) / 2
    floor = 1e-6 * pooled
    scale_terms = np.log(pooled / (variances + floor) * pooled / (other_variances + floor))
    return np.asarray((means - other_means) ** 2 / (2 * pooled) + scale_terms)
