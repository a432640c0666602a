"""Fit a Gaussian HMM or mixture: validate the features, run multi-start EM, and order the states by volatility."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from regimes.arrays import IntArray, Matrix
from regimes.components.emissions.multivariate_normal import TiledObservations
from regimes.constants import DEFAULT_START_COUNT
from regimes.errors import Note, RegimesError
from regimes.inference.arguments import compute_sequence_bounds
from regimes.optimization.collinearity import require_distinct_columns
from regimes.optimization.em import EmissionStep, ExpectationMaximization, Parameters, TransitionStep, reorder_states
from regimes.optimization.gaussian_mixture_step import GaussianMixtureStep
from regimes.optimization.gaussian_step import GaussianLimits, GaussianPrior, GaussianSpec, GaussianStep, has_spike
from regimes.optimization.initialization import make_gaussian_starts
from regimes.optimization.logistic_step import LogisticTransitionStep, initialize_log_odds
from regimes.optimization.multi_start import (
    MAX_ITERATIONS,
    TOLERANCE,
    OptimizationResult,
    make_fit_error,
    run_multi_start,
    select_best_fit,
)
from regimes.optimization.outlier_regimes import find_outlier_regimes
from regimes.optimization.transition_steps import ConstantTransitionStep, MemorylessTransitionStep

_MIN_VARIANCE_RATIO = 1e-8  # relative to the data's variance, in any direction
_FALLBACK_FLOOR = 0.05
_FLOOR_NOTE = Note(
    f"Variances were floored at {_FALLBACK_FLOOR:.0%} of the data's variance: otherwise, in every start, a regime "
    "collapsed onto a few rows or equal values. Fewer regimes may suit these data.",
    "variance_floored",
    floor_ratio=_FALLBACK_FLOOR,
)
_MAX_SPIKE_GAIN = 10.0  # nats that a state can gain by fitting a chance cluster of values
_OUTLIER_THRESHOLDS = (8, 5, 4, 3)  # standard deviations; the first that gives a valid fit is used


def fit_gaussian(
    values: ArrayLike,
    states: int | Sequence[int],
    spec: GaussianSpec | None = None,
    *,
    names: Sequence[str] | None = None,
    lengths: ArrayLike | None = None,
    **settings: Any,
) -> OptimizationResult[Parameters]:
    """Fit a Gaussian HMM or mixture to `values (T, D)`, with NaN missing. `settings` are `GaussianSearch` fields.

    `states` is a count, or several counts to choose among by BIC. States are sorted by the posterior-weighted standard
    deviation of the first feature, unless initial parameters or the prior distinguish them.

    If every start is degenerate, the fit is repeated without outliers, and then with a higher variance floor. The
    result's `notes` report this.
    """
    data, spec = TiledObservations(values), spec or GaussianSpec()
    names = list(names or [f"column {d}" for d in range(data.feature_count)])
    search = GaussianSearch(data, compute_sequence_bounds(data.row_count, lengths), spec, names, **settings)

    def compute_criterion(result: OptimizationResult[Parameters]) -> tuple[bool, float]:
        # A floored state's likelihood depends on the floor, so such a fit ranks after all others.
        parameter_count = spec.count_free_parameters(len(result.parameters["start"]), data.feature_count)
        is_floored = any(note.code == _FLOOR_NOTE.code for note in result.notes)
        return is_floored, result.compute_bic(parameter_count, data.row_count)

    return select_best_fit(states if isinstance(states, Sequence) else [int(states)], search.fit, compute_criterion)


def build_gaussian_em(
    data: TiledObservations,
    bounds: IntArray,
    states: int,
    spec: GaussianSpec,
    limits: GaussianLimits,
    drivers: Matrix | None = None,
) -> ExpectationMaximization:
    """Build the EM iteration. With `drivers`, which are standardized (T, P) covariates, transitions are logistic."""
    prior = spec.prior or GaussianPrior()

    def make_steps() -> tuple[TransitionStep, EmissionStep]:
        emission_step = (GaussianMixtureStep if spec.mixture_size else GaussianStep)(data, states, spec, limits)
        if drivers is not None:
            return LogisticTransitionStep(drivers, states, order=0, has_prior=True), emission_step
        transition_step_class = ConstantTransitionStep if spec.has_memory else MemorylessTransitionStep
        return transition_step_class(states, spec.learn, prior.start, prior.transitions), emission_step

    return ExpectationMaximization(make_steps, states, bounds)


@dataclass(frozen=True)
class GaussianSearch:
    """The data and settings of a multi-start fit, for any number of states."""

    data: TiledObservations
    bounds: IntArray
    spec: GaussianSpec
    names: list[str]
    starts: int = DEFAULT_START_COUNT
    seed: int = 0
    floor: float | None = None  # the minimum variance, in the data's units
    initial_parameters: Parameters = field(default_factory=dict)  # shared by all starts
    initializer: Callable[[int], Parameters] | None = None  # maps a state count to new values for a start
    drivers: Matrix | None = None  # standardized (T, P) transition covariates; adds `log_odds` to the result
    allow_small_states: bool = False  # whether the fallback fit may have states with very few rows
    tolerance: float = TOLERANCE
    max_iterations: int = MAX_ITERATIONS
    threads: int | None = None

    @property
    def has_initial_normals(self) -> bool:
        """Whether the caller gave means and covariances. If so, one EM run starts there, with no degeneracy checks."""
        return {"means", "covariances"} <= self.initial_parameters.keys()

    @property
    def is_regularized(self) -> bool:
        prior = self.spec.prior or GaussianPrior()
        return bool(self.floor or prior.ridge or np.any(prior.scatter)) or "c" not in self.spec.learn

    @property
    def min_rows(self) -> int:
        """Twice the number of rows that identify one normal's mean and covariance."""
        if self.has_initial_normals or self.is_regularized:
            return 0
        return {"full": 2 * (self.data.feature_count + 1), "tied": 2}.get(self.spec.covariance, 4)

    def fit(self, states: int) -> OptimizationResult[Parameters]:
        self._require_rows(states)
        failures: list[RegimesError] = []
        outlier_attempts = [
            partial(self._fit_without_outliers, threshold)
            for threshold in (_OUTLIER_THRESHOLDS[:1] if self.allow_small_states else _OUTLIER_THRESHOLDS)
        ]
        attempts: list[Callable[[int], OptimizationResult[Parameters] | None]] = [
            self._run_search,
            *outlier_attempts,
            self._fit_with_variance_floor,
        ]
        for attempt in attempts:
            try:
                if result := attempt(states):
                    return result
            except RegimesError as error:
                if not failures and error.code != "degenerate_fit":
                    raise
                failures.append(error)
        raise make_fit_error(states, failures[0])

    def _fit_without_outliers(self, threshold: float, states: int) -> OptimizationResult[Parameters] | None:
        """Treat values beyond `threshold` standard deviations as missing, since one outlier can collapse all starts."""
        values = self.data.values
        is_outlier = np.abs(values - np.nanmean(values, axis=0)) > threshold * np.nanstd(values, axis=0)
        if not is_outlier.any():
            return None
        result = replace(self, data=TiledObservations(np.where(is_outlier, np.nan, values)))._run_search(states)
        outlier_count = int(is_outlier.sum())
        note = Note(
            f"Values more than {threshold:g} standard deviations from the mean ({outlier_count} of them) were "
            "excluded from the estimates: with them, a regime collapsed in every start.",
            "outliers_excluded",
            threshold=threshold,
            outlier_count=outlier_count,
        )
        log_likelihood, _ = self._build_em(
            states, self._build_limits(use_fallback_floor=False), self.drivers
        ).run_e_step(result.parameters)
        return replace(result, log_likelihood=log_likelihood, notes=(note, *result.notes))

    def _fit_with_variance_floor(self, states: int) -> OptimizationResult[Parameters]:
        """Clamp the variances, since a frequently repeated value can collapse all starts."""
        result = self._run_search(states, use_fallback_floor=True)
        return replace(result, notes=(_FLOOR_NOTE, *result.notes))

    def _build_em(self, states: int, limits: GaussianLimits, drivers: Matrix | None = None) -> ExpectationMaximization:
        return build_gaussian_em(self.data, self.bounds, states, self.spec, limits, drivers)

    def _build_limits(self, use_fallback_floor: bool) -> GaussianLimits:
        _, _, scale, correlation = self._standardized
        covariance = self.spec.constrain_covariances((correlation * np.outer(scale, scale))[None])[0]
        floor = (
            self.floor * np.eye(len(scale))
            if self.floor
            else (_FALLBACK_FLOOR if use_fallback_floor else _MIN_VARIANCE_RATIO) * covariance
        )
        min_rows = 0 if use_fallback_floor and self.allow_small_states else self.min_rows
        return GaussianLimits(
            floor, not (use_fallback_floor or self.has_initial_normals or self.is_regularized), min_rows
        )

    def _make_starts(self, states: int) -> list[Parameters]:
        if (
            self.has_initial_normals
            and {"start", "transitions", "weights" if self.spec.mixture_size else "start"}
            <= self.initial_parameters.keys()
        ):
            return [self.initial_parameters]
        count = 1 if self.has_initial_normals or states * (self.spec.mixture_size or 1) == 1 else self.starts
        initial_values = make_gaussian_starts(*self._standardized[:3], states, self.spec, count, self.seed)
        return [
            initial_value | (self.initializer(states) if self.initializer else {}) | self.initial_parameters
            for initial_value in initial_values
        ]

    def _run_search(self, states: int, use_fallback_floor: bool = False) -> OptimizationResult[Parameters]:
        limits, starts, spec = self._build_limits(use_fallback_floor), self._make_starts(states), self.spec
        # Extrapolation is accepted by the objective, which EM does not maximize under a ridge or a floor.
        can_extrapolate = not (
            self.has_initial_normals or spec.prior or self.initializer or self.floor or use_fallback_floor
        )

        def optimize(em: ExpectationMaximization) -> OptimizationResult[Parameters]:
            return run_multi_start(
                em,
                starts,
                row_count=self.data.row_count,
                tolerance=self.tolerance,
                max_iterations=self.max_iterations,
                extrapolate=em.extrapolate_squarem if can_extrapolate and set(spec.learn) >= set("stmc") else None,
                log_prior=em.compute_log_prior if spec.prior else None,
                threads=self.threads,
            )

        em = self._build_em(states, limits)
        result = optimize(em)
        if self.has_initial_normals:
            return result
        smoothed = em.smooth_states(result.parameters)
        row_counts = smoothed.sum(axis=1, keepdims=True) * result.parameters.get("weights", 1.0)
        if limits.floor_is_fatal and has_spike(row_counts.ravel(), result.parameters["covariances"]):
            with suppress(RegimesError):
                without_spikes = optimize(self._build_em(states, replace(limits, forbids_spikes=True)))
                if without_spikes.log_likelihood > result.log_likelihood - _MAX_SPIKE_GAIN:
                    result, smoothed = without_spikes, em.smooth_states(without_spikes.parameters)
        result = replace(result, notes=find_outlier_regimes(smoothed.sum(axis=1)))
        if self.drivers is not None:
            result = self._fit_transition_covariates(result, self.drivers, self._build_em(states, limits, self.drivers))
        if self.initial_parameters or self._has_asymmetric_prior():
            return result
        return replace(
            result, parameters=reorder_states(result.parameters, _rank_by_volatility(self.data.values[:, 0], smoothed))
        )

    def _fit_transition_covariates(
        self, constant_fit: OptimizationResult[Parameters], drivers: Matrix, em: ExpectationMaximization
    ) -> OptimizationResult[Parameters]:
        """Fit logistic transitions, starting from the best fit with a constant matrix, which fixes the states."""
        start = {name: constant_fit.parameters[name] for name in ("means", "covariances")}
        start["log_odds"] = initialize_log_odds(constant_fit.parameters["transitions"], drivers.shape[1])
        result = run_multi_start(
            em,
            [start],
            row_count=self.data.row_count,
            tolerance=self.tolerance,
            extrapolate=em.extrapolate_squarem,
            log_prior=em.compute_log_prior,
        )
        parameters = constant_fit.parameters | result.parameters
        return replace(result, parameters=parameters, notes=constant_fit.notes).merge_search_counts(constant_fit)

    def _has_asymmetric_prior(self) -> bool:
        """Return whether the prior differs between states, so that they cannot be reordered."""
        prior = self.spec.prior or GaussianPrior()
        by_state = [
            (prior.means, 2),
            (prior.means_weight, 2),
            (prior.scatter, 3),
            (prior.scatter_weight, 2),
            (prior.weights, 2),
        ]
        must_be_constant = [
            prior.start,
            *(np.append(np.ptp(value, axis=0), 0) for value, axes in by_state if np.ndim(value) == axes),
        ]
        counts = np.asarray(prior.transitions)
        # A sticky prior that is equal for all states is symmetric.
        if counts.ndim == 2 and len(counts) == counts.shape[1]:
            must_be_constant += [counts.diagonal(), counts[~np.eye(len(counts), dtype=bool)]]
        else:
            must_be_constant.append(counts)
        return any(np.size(values) > 1 and np.ptp(values) > 0 for values in must_be_constant)

    def _require_rows(self, states: int) -> None:
        normal_count = states * (self.spec.mixture_size or 1)
        required_rows = 1 if self.has_initial_normals else max(normal_count * self.min_rows, normal_count, 2)
        observed_counts = (~np.isnan(self.data.values)).sum(axis=0) if self.data.patterns else [self.data.row_count]
        # Half of the required rows identify the estimates, which suffices for a fit with a variance floor.
        if (count := min(observed_counts)) < (
            max(required_rows // 2, normal_count, min(required_rows, 2)) if self.allow_small_states else required_rows
        ):
            feature = self.names[int(np.argmin(observed_counts))] if count < self.data.row_count else None
            qualifier = f" with a value for {feature}" if feature else ""
            raise RegimesError(
                f"Too few rows: {states} regimes on {self.data.feature_count} features need at least {required_rows} "
                f"rows{qualifier}, and there are {count}. Use more rows or fewer regimes.",
                "too_few_rows",
                states=states,
                row_count=int(count),
                required_rows=required_rows,
                feature=feature,
            )

    @cached_property
    def _standardized(self) -> tuple[Matrix, Matrix, Matrix, Matrix]:
        """The standardized rows, with 0 for NaN, and the features' means, standard deviations and correlations."""
        columns = self.data.tiled_values[:, : self.data.row_count]
        mean, std = (np.nanmean, np.nanstd) if self.data.patterns else (np.mean, np.std)
        center, scale = mean(columns, axis=1), std(columns, axis=1)
        is_constant = ~(scale > 1e-13 * np.abs(center))
        if is_constant.any() and not self.is_regularized:
            d = int(is_constant.argmax())
            raise RegimesError(
                f"The feature {self.names[d]} is constant at {center[d]:g} and carries no information. Remove it.",
                "constant_feature",
                feature=self.names[d],
                value=float(center[d]),
            )
        if not self.is_regularized:
            require_distinct_columns(columns.T, self.names, jointly=self.spec.covariance in ("full", "tied"))
        scale[is_constant] = 1.0
        standardized = (columns - center[:, None]) / scale[:, None]
        if self.data.patterns:
            np.copyto(standardized, 0.0, where=np.isnan(standardized))
        correlation = standardized @ standardized.T / self.data.row_count
        return standardized.T, center, scale, correlation + (1e-6 if self.is_regularized else 0) * np.eye(len(scale))


def _rank_by_volatility(feature: Matrix, smoothed: Matrix) -> IntArray:
    """Return the states in increasing order of the variance of `feature (T,)`, weighted by `smoothed (K, T)`."""
    is_observed = ~np.isnan(feature)
    weights, values = smoothed[:, is_observed] + 1e-300, feature[is_observed]
    weights /= weights.sum(axis=1, keepdims=True)
    return np.argsort((weights * np.square(values - (weights @ values)[:, None])).sum(axis=1), kind="stable")
