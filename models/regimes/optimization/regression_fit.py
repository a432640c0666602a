"""Fit a switching regression: validate the data, run multi-start EM, and order the states."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regimes.arrays import IntArray, Matrix
from regimes.components.standardization import StandardizedColumns
from regimes.errors import Note, RegimesError
from regimes.inference.arguments import compute_sequence_bounds
from regimes.optimization.collinearity import require_distinct_columns
from regimes.optimization.em import EmissionStep, ExpectationMaximization, Parameters, TransitionStep, reorder_states
from regimes.optimization.logistic_step import LogisticTransitionStep, initialize_log_odds
from regimes.optimization.multi_start import MAX_ITERATIONS, OptimizationResult, make_fit_error, run_multi_start
from regimes.optimization.outlier_regimes import find_outlier_regimes
from regimes.optimization.regression_step import LaggedRows, PooledFit, RegressionStep, SwitchingTerms
from regimes.optimization.standard_errors import compute_standard_errors
from regimes.optimization.transition_steps import StationaryTransitionStep

REGRESSION_STARTS = 12
REGRESSION_TOLERANCE, _ROUGH_TOLERANCE = 1e-8, 3e-3  # nats per iteration
_FIRST_ROUND_ITERATIONS = 6
_FALLBACK_FLOOR = 0.05


@dataclass(frozen=True)
class RegressionProblem:
    """A switching regression and its data: T rows, K states, R regressors and P transition covariates.

    Parameters are in the data's units: `coefficients (K, 1 + R + order)`, `variances (K,)`, and either `transitions (K,
    K)` or, with covariates, `log_odds (K, K, 1 + P)`.
    """

    lagged: Matrix  # (T, order + 1, 1 + R): y and the regressors at each lag; NaN if missing
    drivers: Matrix  # (T, P): the covariates of the transition into each row
    names: Sequence[str]  # of y and the regressors
    states: int
    switching: SwitchingTerms
    has_transition_prior: bool = False  # whether `log_odds` has a prior

    @property
    def order(self) -> int:
        return len(self.lagged[0]) - 1

    @property
    def regressor_count(self) -> int:
        return len(self.names) - 1

    @cached_property
    def complete_rows(self) -> Matrix:
        """The rows of `lagged` without NaN, which are the only ones that enter the likelihood."""
        return self.lagged[~np.isnan(self.lagged).any(axis=(1, 2))]

    @property
    def free_parameter_count(self) -> int:
        transitions = self.states * (self.states - 1) * (1 + len(self.drivers.T))
        return transitions + self.switching.count_free_parameters(self.states, self.regressor_count, self.order)

    def fit(
        self,
        starts: int = REGRESSION_STARTS,
        seed: int = 0,
        initial_parameters: Parameters | None = None,
        tolerance: float = REGRESSION_TOLERANCE,
        max_iterations: int = MAX_ITERATIONS,
    ) -> tuple[OptimizationResult[Parameters], Parameters]:
        """Return the fit and its standard errors.

        States are sorted by variance and then by intercept, unless there are `initial_parameters`.
        """
        self._validate_data()
        initial_values = (
            [self._to_standard_units(initial_parameters)]
            if initial_parameters
            else self._make_starts(starts if self.states > 1 else 1, seed)
        )
        failures = []
        for floor in (0.0, _FALLBACK_FLOOR):
            em = self._build_em(floor)
            try:
                result = run_multi_start(
                    em,
                    initial_values,
                    row_count=len(self.lagged),
                    tolerance=tolerance,
                    max_iterations=max_iterations,
                    extrapolate=em.extrapolate_squarem,
                    log_prior=em.compute_log_prior if floor or self.has_transition_prior else None,
                    first_round_iterations=_FIRST_ROUND_ITERATIONS,
                    rough_tolerance=_ROUGH_TOLERANCE,
                )
            except RegimesError as error:
                failures.append(error)
                continue
            best = (
                result.parameters
                if initial_parameters
                else reorder_states(result.parameters, self._rank_states(result.parameters))
            )
            log_likelihood = result.log_likelihood - len(self.complete_rows) * float(
                np.log(self._standardized.scales[0])
            )
            row_counts = em.smooth_states(best).sum(axis=1).reshape(self.states, -1).sum(axis=1)
            notes = (*map(_make_fallback_note, failures), *find_outlier_regimes(row_counts))
            result = replace(
                result, parameters=self._to_original_units(best), log_likelihood=log_likelihood, notes=notes
            )
            return result, compute_standard_errors(em, best, self._to_original_units)
        raise make_fit_error(self.states, failures[0])

    def _validate_data(self) -> None:
        row_count, required_rows = len(self.complete_rows), 2 * self.free_parameter_count
        if row_count < required_rows:
            raise RegimesError(
                f"Too few rows: {self.free_parameter_count} parameters need at least {required_rows} rows with no "
                f"missing value or lag, and there are {row_count}. Use more rows, or fewer regimes or lags.",
                "too_few_rows",
                row_count=row_count,
                required_rows=required_rows,
                parameter_count=self.free_parameter_count,
            )
        for name, column in zip(self.names, self._standardized.values.T, strict=True):
            if not column.any():
                raise RegimesError(
                    f"{name} is constant. The model has its own intercept, so remove it.",
                    "constant_feature",
                    feature=name,
                )
        require_distinct_columns(self.complete_rows[:, 0], self.names, jointly=True)
        if not self._pooled.variance > 1e-20:
            raise RegimesError(
                f"{self.names[0]} is an exact function of its lags, so it has no regimes.",
                "constant_feature",
                reason="deterministic_series",
                feature=self.names[0],
            )

    @cached_property
    def _standardized(self) -> StandardizedColumns:
        columns = StandardizedColumns.from_columns(self.complete_rows[:, 0])
        # With a common intercept, the switching regression lines meet at x = 0, so x cannot be centered.
        skips_centering = self.switching.slopes and not self.switching.intercept
        return (
            replace(columns, centers=columns.centers * np.eye(len(columns.centers))[0]) if skips_centering else columns
        )

    @cached_property
    def _standardized_covariates(self) -> StandardizedColumns:
        return StandardizedColumns.from_columns(self.drivers)

    @cached_property
    def _data(self) -> LaggedRows:
        return LaggedRows((self.lagged - self._standardized.centers) / self._standardized.scales)

    @cached_property
    def _pooled(self) -> PooledFit:
        """The single-regime fit: least squares, then an autoregression of its residuals."""
        rows = (self.complete_rows - self._standardized.centers) / self._standardized.scales
        design = np.dstack((np.ones(rows.shape[:2]), rows[..., 1:]))
        mean = np.linalg.lstsq(design[:, 0], rows[:, 0, 0])[0]
        deviations = rows[..., 0] - design @ mean
        ar = np.linalg.lstsq(deviations[:, 1:], deviations[:, 0])[0]
        variance = np.square(deviations[:, 0] - deviations[:, 1:] @ ar).mean()
        scales = np.array([*[deviations[:, 0].std()] * len(mean), *[1.0] * len(ar)])
        return PooledFit(np.append(mean, ar), scales, float(variance))

    def _build_em(self, floor: float) -> ExpectationMaximization:
        data, pooled, drivers = self._data, self._pooled, self._standardized_covariates.values

        def make_steps() -> tuple[TransitionStep, EmissionStep]:
            emissions = RegressionStep(data, self.states, self.switching, pooled, floor)
            if drivers.size:
                return LogisticTransitionStep(drivers, self.states, self.order, self.has_transition_prior), emissions
            return StationaryTransitionStep(self.order, data.row_count), emissions

        return ExpectationMaximization(make_steps, self.states, compute_sequence_bounds(data.row_count, None))

    def _make_starts(self, count: int, seed: int) -> list[Parameters]:
        """Return `count` perturbations of the pooled fit's switching terms. A larger `count` extends the list."""
        random = np.random.default_rng(seed)
        states, switching, width = self.states, self.switching, 1 + self.regressor_count
        pooled, grid = self._pooled, np.linspace(-1, 1, states)
        scales = pooled.scales * switching.build_mask(self.regressor_count, self.order)
        scales[width:] *= 0.3
        starts = []
        for index in range(count):
            offsets = random.normal(0, 0.5, (states, len(scales)))
            offsets[:, 0] = grid * random.uniform(0.5, 1.2) + (index > 1) * random.normal(0, 0.4)
            log_variances = random.permutation(grid) * random.uniform(0.3, 1.5)
            if switching.variance and index % 2 == 0:
                offsets, log_variances = 0.2 * offsets, grid * random.uniform(1, 2)
            coefficients = pooled.coefficients + offsets * scales
            # Regimes and lags both explain persistence, so some starts favor each.
            coefficients[:, width:] *= 1.0 if index % 4 in (0, 3) else 0.3
            stay_probabilities = random.choice([0.5, 0.8, 0.95], states) if index > 1 else np.full(states, 0.9)
            matrix = np.diag(stay_probabilities) + (1 - stay_probabilities)[:, None] / states
            start = {
                "coefficients": coefficients,
                "variances": pooled.variance * np.exp(log_variances * switching.variance),
            }
            if self.drivers.size:
                starts.append({"log_odds": initialize_log_odds(matrix, self.drivers.shape[1])} | start)
            else:
                starts.append({"transitions": matrix} | start)
        return starts

    def _rank_states(self, parameters: Parameters) -> IntArray:
        return np.lexsort((*parameters["coefficients"].T[::-1].round(10), parameters["variances"]))

    def _to_original_units(self, parameters: Parameters) -> Parameters:
        (center, scale, regressors), width = self._split_standardization(), 1 + self.regressor_count
        coefficients = parameters["coefficients"].copy()
        coefficients[:, :width] = scale * regressors.to_original_units(coefficients[:, :width])
        coefficients[:, 0] += center
        transition_parameters = (
            {"log_odds": self._standardized_covariates.to_original_units(parameters["log_odds"])}
            if self.drivers.size
            else {}
        )
        return (
            parameters
            | transition_parameters
            | {"coefficients": coefficients, "variances": parameters["variances"] * scale**2}
        )

    def _to_standard_units(self, parameters: Parameters) -> Parameters:
        (center, scale, regressors), width = self._split_standardization(), 1 + self.regressor_count
        coefficients = parameters["coefficients"].copy()
        coefficients[:, 0] -= center
        coefficients[:, :width] = regressors.to_standard_units(coefficients[:, :width]) / scale
        transition_parameters = (
            {"log_odds": self._standardized_covariates.to_standard_units(parameters["log_odds"])}
            if self.drivers.size
            else {}
        )
        return (
            parameters
            | transition_parameters
            | {"coefficients": coefficients, "variances": parameters["variances"] / scale**2}
        )

    def _split_standardization(self) -> tuple[float, float, StandardizedColumns]:
        """Return the center and scale of y, and the standardization of the regressors."""
        columns = self._standardized
        return (
            columns.centers[0],
            columns.scales[0],
            StandardizedColumns(columns.values[:, 1:], columns.centers[1:], columns.scales[1:]),
        )


def _make_fallback_note(failure: RegimesError) -> Note:
    return Note(
        f"Variances were floored at {_FALLBACK_FLOOR:.0%} of the single-regime variance, and coefficients were shrunk "
        f"toward that fit: otherwise, {failure.cause}. Fewer regimes may suit these data.",
        "variance_floored",
        floor_ratio=_FALLBACK_FLOOR,
        failure=failure.reason,
    )
