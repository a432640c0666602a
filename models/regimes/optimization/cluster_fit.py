"""Fit a Gaussian HMM or mixture to many standardized series, which may outnumber the rows.

With many parameters for each row, EM stays at whatever labels it starts from. So the search runs on a few principal
components. The moments of all series are then estimated under its posterior, with shrinkage toward a common structure.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.multivariate_normal import TiledObservations
from regimes.constants import CovarianceType
from regimes.inference import Smoother
from regimes.optimization.em import ExpectationMaximization, Parameters
from regimes.optimization.gaussian_fit import build_gaussian_em
from regimes.optimization.gaussian_step import GaussianLimits, GaussianPrior, GaussianSpec, GaussianStep
from regimes.optimization.heavy_tails import compute_student_gain, has_autocorrelation
from regimes.optimization.initialization import make_gaussian_starts
from regimes.optimization.logistic_step import initialize_log_odds
from regimes.optimization.multi_start import OptimizationResult, run_multi_start

_DEFAULT_START_COUNT = 8
_TOLERANCE, _ROUGH_TOLERANCE = 1e-3, 0.05  # nats; the second suffices to compare optima
_FIRST_ROUND_ITERATIONS = 6
_ROWS_PER_COMPONENT, _MIN_COMPONENTS, _MAX_COMPONENTS = 50, 4, 12
_MAX_SEARCH_DEVIATION = 5.0  # standard deviations; otherwise a few extreme rows become a regime of their own
_MIN_VARIANCE = 1e-4  # in any direction, so that collinear series have a density
_MEAN_PRIOR_ROWS, _MIN_COVARIANCE_PRIOR_ROWS = 2.0, 4.0
_MIN_GAIN_SHARE = 0.1  # of the gain over one normal, which a free optimum must add, besides a nat for each parameter
_STAY_PRIOR_COUNT, _SWITCH_PRIOR_COUNT = 2.0, 0.25
_MIN_GAIN = 6.0  # nats, in addition to the penalty for parameters
_IMPUTATION_ITERATIONS = 4
_UNUSED_REGIME_PROBABILITY = 1e-9


class _LadderPrior(NamedTuple):
    """The prior of the preferred fit, which puts the regimes on a ladder of variances.

    Free optima that are only slightly better are mostly eras, which forecast worse and change between refits.
    """

    row_share: float  # its weight, as a share of each regime's rows
    log_variances: tuple[float, float]  # of the lowest and highest regime, relative to the pooled variance
    is_adaptive: bool  # whether a second fit uses the variances that the regimes of the first have


_TWO_REGIME_LADDER = _LadderPrior(0.1, (-0.5, 1.8), is_adaptive=False)
# More regimes have many optima of about equal likelihood, so they need a stronger prior to keep their names.
_MULTI_REGIME_LADDER = _LadderPrior(0.7, (-1.0, 1.2), is_adaptive=True)


class ClusterFit(NamedTuple):
    """The result of `fit_clusters`."""

    result: OptimizationResult[Parameters]  # with the moments and the log-likelihood of all series
    bic: float  # of the components that were searched
    has_regimes: bool
    is_ordered: bool  # whether the regimes are in the order of the ladder of variances


def fit_clusters(
    scores: Matrix,
    states: int,
    *,
    has_memory: bool,
    covariance: CovarianceType,
    starts: int | None,
    seed: int,
    drivers: Matrix | None,
) -> ClusterFit:
    """Fit `states` regimes to the standardized (T, D) `scores`, with NaN missing, and (T, P) `drivers`."""
    row_count, spec = len(scores), GaussianSpec(has_memory, covariance)
    components = _reduce_dimension(np.clip(scores, -_MAX_SEARCH_DEVIATION, _MAX_SEARCH_DEVIATION))
    search = _ComponentSearch(components, spec, starts or _DEFAULT_START_COUNT, seed)
    result, has_regimes, is_ladder = search.run(states, spec)
    if not has_regimes and states > 2:  # The penalty for too many states can hide two real ones.
        _, has_regimes, _ = search.run(2, spec)
    if not has_regimes:
        weights = np.append(1 - (states - 1) * _UNUSED_REGIME_PROBABILITY, [_UNUSED_REGIME_PROBABILITY] * (states - 1))
        chain, smoothed = {"start": weights, "transitions": np.tile(weights, (states, 1))}, np.ones((1, row_count))
    else:
        if drivers is not None:
            result = search.add_drivers(result, spec, drivers)
        chain, smoothed = result.parameters, search.build_em(states, spec, drivers).smooth_states(result.parameters)
    bic = result.compute_bic(spec.count_free_parameters(states, components.shape[1]), row_count)

    data = TiledObservations(scores)
    moments = _estimate_moments(data, smoothed, spec)
    parameters = chain | {name: np.repeat(array, states // len(array), axis=0) for name, array in moments.items()}
    em = _build_em(data, states, spec, drivers if has_regimes else None)
    log_likelihood, _ = em.run_e_step(parameters)
    result = replace(result, parameters=parameters, log_likelihood=log_likelihood)
    return ClusterFit(result, bic, has_regimes, is_ordered=is_ladder or not has_regimes)


class _ComponentSearch:
    """Multi-start EM on (T, R) `components`, under a weak prior that keeps small regimes from collapsing."""

    def __init__(self, components: Matrix, spec: GaussianSpec, start_count: int, seed: int) -> None:
        self._data, self._start_count, self._seed = TiledObservations(components), start_count, seed
        self._imputed = np.nan_to_num(components)
        self._covariance = _estimate_pooled_covariance(components)
        self._squared_distances = (self._imputed @ np.linalg.inv(self._covariance) * self._imputed).sum(axis=1)
        single = {"start": np.ones(1), "transitions": np.ones((1, 1)), "means": np.zeros((1, components.shape[1]))}
        single["covariances"] = spec.constrain_covariances(self._covariance[None])
        self._single_log_likelihood = self._optimize(self.build_em(1, spec), [single]).log_likelihood

    def build_em(
        self, states: int, spec: GaussianSpec, drivers: Matrix | None = None, *, ladder: Vector | None = None
    ) -> ExpectationMaximization:
        """With `ladder`, each regime's covariance is shrunk toward that multiple of the pooled one."""
        prior_rows, ladder_rows = _MIN_COVARIANCE_PRIOR_ROWS + len(self._covariance) / 2, 0.0
        multiples = np.full(states, prior_rows / 2)
        if ladder is not None:
            ladder_rows = _get_ladder_prior(states).row_share * self._data.row_count / states
            multiples += ladder_rows * ladder
        prior = GaussianPrior(
            start=1.0,
            transitions=_SWITCH_PRIOR_COUNT + _STAY_PRIOR_COUNT * np.eye(states),
            means_weight=_MEAN_PRIOR_ROWS / 4,
            scatter=multiples[:, None, None] * self._covariance,
            scatter_weight=prior_rows + ladder_rows,
        )
        return _build_em(self._data, states, replace(spec, prior=prior), drivers)

    def run(self, states: int, spec: GaussianSpec) -> tuple[OptimizationResult[Parameters], bool, bool]:
        """Return a fit, whether there are regimes, and whether the fit is the ladder rather than the best optimum."""
        first_start, *other_starts = self._make_starts(states, spec, self._start_count)
        ladder, em = self._fit_ladder(first_start, spec), self.build_em(states, spec)
        best = self._optimize(em, [ladder.parameters, *other_starts], _ROUGH_TOLERANCE)
        gain = max(best.log_likelihood - self._single_log_likelihood, 0)
        margin = _MIN_GAIN_SHARE * gain + self._count_extra_parameters(states, spec)
        is_ladder = best.log_likelihood - ladder.log_likelihood < margin
        result = ladder if is_ladder else self._optimize(em, [best.parameters])
        result = replace(result, starts=best.starts, starts_agreeing=best.starts_agreeing)
        return result, self._has_regimes(best, spec), is_ladder

    def _fit_ladder(self, start: Parameters, spec: GaussianSpec) -> OptimizationResult[Parameters]:
        prior = _get_ladder_prior(states := len(start["start"]))
        ladder = np.exp(np.linspace(*prior.log_variances, states))
        em = self.build_em(states, spec, ladder=ladder)
        result = self._optimize(em, [start | {"means": 0 * start["means"]}])
        if not prior.is_adaptive:
            return result
        smoothed = em.smooth_states(result.parameters)
        ladder = (smoothed @ self._squared_distances / len(self._covariance) + ladder) / (smoothed.sum(axis=1) + 1)
        return self._optimize(self.build_em(states, spec, ladder=ladder), [result.parameters])

    def _count_extra_parameters(self, states: int, spec: GaussianSpec) -> int:
        component_count = len(self._covariance)
        return spec.count_free_parameters(states, component_count) - spec.count_free_parameters(1, component_count)

    def _make_starts(self, states: int, spec: GaussianSpec, count: int) -> list[Parameters]:
        ones = np.ones(len(self._covariance))
        return make_gaussian_starts(self._imputed, 0 * ones, ones, states, spec, count, self._seed)

    def add_drivers(
        self, result: OptimizationResult[Parameters], spec: GaussianSpec, drivers: Matrix
    ) -> OptimizationResult[Parameters]:
        """Continue from `result` with logistic transitions."""
        start = {name: result.parameters[name] for name in ("means", "covariances")}
        start["log_odds"] = initialize_log_odds(result.parameters["transitions"], drivers.shape[1])
        driven = self._optimize(self.build_em(len(start["means"]), spec, drivers), [start])
        return replace(driven, parameters=result.parameters | driven.parameters).merge_search_counts(result)

    def _has_regimes(self, result: OptimizationResult[Parameters], spec: GaussianSpec) -> bool:
        """Return whether `result` beats one normal by the Hannan-Quinn criterion, and is not just heavy tails.

        Independent draws with heavy tails fit a mixture well. So an HMM must beat the mixture, and a mixture must
        either have regimes that persist or beat one Student t.
        """
        parameters, gain = result.parameters, result.log_likelihood - self._single_log_likelihood
        states, penalty = len(parameters["start"]), math.log(math.log(self._data.row_count))
        if gain < (min_gain := penalty * self._count_extra_parameters(states, spec) + _MIN_GAIN):
            return False
        smoothed = self.build_em(states, spec).smooth_states(parameters)
        if not spec.has_memory:
            squared_scores = np.square(self._imputed) / self._covariance.diagonal()
            student_gain = max(  # The series may have their outliers together or separately.
                compute_student_gain(self._squared_distances, len(self._covariance)),
                sum(compute_student_gain(squares, 1) for squares in squared_scores.T),
            )
            ranks = pd.DataFrame(smoothed).rank(axis=1).to_numpy()  # Two adjacent outliers are not persistence.
            return gain > student_gain + min_gain / 2 or any(map(has_autocorrelation, ranks))
        weights = smoothed.mean(axis=1)
        start = parameters | {"start": weights, "transitions": np.tile(weights, (states, 1))}
        mixture = self._optimize(self.build_em(states, replace(spec, has_memory=False)), [start], _ROUGH_TOLERANCE)
        return result.log_likelihood - mixture.log_likelihood >= penalty * (states - 1) ** 2 + _MIN_GAIN / 2

    def _optimize(
        self, em: ExpectationMaximization, starts: list[Parameters], tolerance: float = _TOLERANCE
    ) -> OptimizationResult[Parameters]:
        result = run_multi_start(
            em,
            starts,
            row_count=self._data.row_count,
            tolerance=tolerance,
            extrapolate=em.extrapolate_squarem,
            first_round_iterations=_FIRST_ROUND_ITERATIONS,
        )
        # Passing `log_prior` instead would evaluate it a second time in every iteration.
        return replace(result, log_likelihood=result.log_likelihood - em.compute_log_prior(result.parameters))


def _get_ladder_prior(states: int) -> _LadderPrior:
    return _TWO_REGIME_LADDER if states == 2 else _MULTI_REGIME_LADDER


def _build_em(
    data: TiledObservations, states: int, spec: GaussianSpec, drivers: Matrix | None
) -> ExpectationMaximization:
    return build_gaussian_em(data, np.array([0, data.row_count]), states, spec, _build_limits(data), drivers)


def _build_limits(data: TiledObservations) -> GaussianLimits:
    return GaussianLimits(1e-3 * _MIN_VARIANCE * np.eye(data.feature_count), floor_is_fatal=False, min_rows=0)


def _reduce_dimension(scores: Matrix) -> Matrix:
    """Return `scores`, or as many of their principal components as the rows can support, with unit variance."""
    component_count = min(max(len(scores) // _ROWS_PER_COMPONENT, _MIN_COMPONENTS), _MAX_COMPONENTS)
    if scores.shape[1] <= component_count:
        return scores
    covariance, is_present = _estimate_pooled_covariance(scores), ~np.isnan(scores)
    loadings = np.linalg.eigh(covariance)[1][:, : -component_count - 1 : -1]
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(component_count)])
    # Rescale by the variance that each row's missing pattern implies, or rows with fewer series would look calm.
    _, first_rows, patterns = np.unique(np.packbits(is_present, axis=1), return_index=True, return_inverse=True, axis=0)
    masked_loadings = is_present[first_rows, None] * loadings.T
    variances = ((masked_loadings @ covariance) * masked_loadings).sum(axis=2)[patterns]
    return np.asarray(np.nan_to_num(scores) @ loadings / np.sqrt(np.where(variances > 1e-8, variances, np.nan)))


def _estimate_pooled_covariance(scores: Matrix) -> Matrix:
    """Return a positive definite (D, D) second moment of `scores`, which has NaN where a value is missing."""
    imputed = np.nan_to_num(scores) / np.sqrt(np.maximum(np.count_nonzero(~np.isnan(scores), axis=0), 1))
    return np.asarray(imputed.T @ imputed + _MIN_VARIANCE * np.eye(scores.shape[1]))


def _estimate_moments(data: TiledObservations, smoothed: Matrix, spec: GaussianSpec) -> Parameters:
    """Return the means and covariances of all series, given the (K, T) `smoothed` probabilities.

    The prior of each covariance has that regime's own variances and a common correlation matrix, and is worth more
    rows the more series there are.
    """
    scores, (state_count, row_count), series_count = data.values, smoothed.shape, data.feature_count
    imputed, counts = np.nan_to_num(scores), smoothed @ ~np.isnan(scores)
    means = smoothed @ imputed / (counts + _MEAN_PRIOR_ROWS)
    squares = smoothed @ imputed**2 - means**2 * (counts + 2 * _MEAN_PRIOR_ROWS)
    deviations = np.sqrt((squares + _MIN_COVARIANCE_PRIOR_ROWS) / (counts + _MIN_COVARIANCE_PRIOR_ROWS))
    labels = smoothed.argmax(axis=0)
    correlation = _shrink_correlation((scores - means[labels]) / deviations[labels])
    targets = correlation * deviations[:, :, None] * deviations[:, None]
    if spec.covariance == "tied":
        targets = np.average(targets, axis=0, weights=smoothed.sum(axis=1))
    prior_rows = _MIN_COVARIANCE_PRIOR_ROWS + series_count + series_count**2 / 10
    prior = GaussianPrior(means_weight=_MEAN_PRIOR_ROWS, scatter=prior_rows * targets, scatter_weight=prior_rows)
    step = GaussianStep(data, state_count, replace(spec, prior=prior), _build_limits(data))

    posterior = Smoother(state_count, np.array([0, row_count]))
    posterior.smoothed[:, :row_count] = smoothed
    covariances = spec.constrain_covariances(np.broadcast_to(targets, (state_count, *correlation.shape))).copy()
    moments = {"means": means, "covariances": covariances}
    for _ in range(_IMPUTATION_ITERATIONS if data.patterns else 1):
        step.write_log_densities(moments, posterior.log_emissions)
        moments = step.run_m_step(moments, posterior)
    return moments


def _shrink_correlation(residuals: Matrix) -> Matrix:
    """Return the correlation of (T, D) `residuals`, shrunk toward the identity the more, the fewer rows it has."""
    covariance = _estimate_pooled_covariance(np.clip(residuals, -_MAX_SEARCH_DEVIATION, _MAX_SEARCH_DEVIATION))
    deviations, (row_count, series_count) = np.sqrt(covariance.diagonal()), residuals.shape
    intensity = series_count / (series_count + 2 * row_count)
    return np.asarray(
        (1 - intensity) * covariance / np.outer(deviations, deviations) + intensity * np.eye(series_count)
    )
