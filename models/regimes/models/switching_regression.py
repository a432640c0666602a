"""The Markov-switching regression of the return on the same bar's inputs and on its own lags.

Regimes are inferred from the return given its regressors. Future regressors are unknown, so a forecast draws them from
their distribution in each regime.
"""

from typing import Any, Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.regression import RegimeEquations, RegressionEmissions
from regimes.components.interface import TransitionComponent
from regimes.components.transitions.histories import HistoryTransitions, enumerate_histories
from regimes.data import Sample
from regimes.errors import Note
from regimes.models.base import ModelColumns, build_diagnostics
from regimes.models.exit_rules import ExitRules, build_noisy_posterior_rules
from regimes.models.markov_base import DrivenMarkovRegimeModel
from regimes.models.model_types import SwitchingRegressionOptions, validate_history_count
from regimes.optimization.regression_fit import REGRESSION_STARTS, RegressionProblem
from regimes.optimization.regression_step import SwitchingTerms
from regimes.results import Diagnostics
from regimes.results.description import Coefficient

_MIN_COMPLETE_ROW_SHARE = 0.8  # Below this share of the returns, the fit gets a note.


class SwitchingRegressionModel(DrivenMarkovRegimeModel):
    """A regression whose intercept, slopes, AR coefficients and variance depend on the regime."""

    regressors: list[str] = Field(description="The observed columns after the return")
    equations: list[list[float]] = Field(description="Each regime's intercept, slopes, AR coefficients and variance")
    standard_errors: list[list[float | None]] = Field(
        description="The standard errors of `equations`; null where undefined"
    )
    regressor_means: list[list[float]] = Field(description="The means of the regressors in each regime")
    regressor_covariances: list[list[list[float]]]

    @classmethod
    def select_columns(cls, options: SwitchingRegressionOptions, inputs: tuple[str, ...]) -> ModelColumns:
        drivers = options.drivers or ()
        observed = ModelColumns(options.features or (), drivers=drivers).get_observed_columns(inputs)
        lags = tuple(f"{name}:lag_{lag}" if lag else name for lag in range(options.order) for name in observed)
        return ModelColumns(observed, lags, drivers)

    @classmethod
    def fit(
        cls, sample: Sample, states: int, options: SwitchingRegressionOptions, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        order, (row_count, feature_count), drivers = options.order, sample.observed.shape, options.drivers or ()
        validate_history_count(states, order)
        regression = RegressionProblem(
            np.hstack((sample.observed, sample.covariates[:, : order * feature_count])).reshape(
                row_count, order + 1, feature_count
            ),
            sample.select_columns([], drivers).covariates,
            [f"`{name}`" for name in sample.observed_names],
            states,
            SwitchingTerms(ar=options.switching_ar, variance=options.switching_variance),
            has_transition_prior=True,
        )
        result, errors = regression.fit(options.starts or REGRESSION_STARTS, options.seed)
        fitted = result.parameters
        equations, standard_errors = (
            np.column_stack((values["coefficients"], values["variances"])) for values in (fitted, errors)
        )
        means, covariances = _compute_regressor_moments(sample.observed[:, 1:], np.ones((row_count, states)))
        model = cls(
            start=[1 / states] * states,
            transitions=fitted.get("transitions", np.eye(states)).tolist(),
            regressors=list(sample.observed_names[1:]),
            equations=equations.tolist(),
            standard_errors=[
                [error if np.isfinite(error) else None for error in row] for row in standard_errors.tolist()
            ],
            regressor_means=means,
            regressor_covariances=covariances,
        )
        if drivers:
            model = model.attach_drivers(sample, drivers, fitted["log_odds"])
        means, covariances = _compute_regressor_moments(sample.observed[:, 1:], model.smooth(sample))
        model = model.model_copy(update={"regressor_means": means, "regressor_covariances": covariances})

        diagnostics = build_diagnostics(result, regression.free_parameter_count, len(regression.complete_rows))
        complete_count = len(regression.complete_rows)
        if complete_count < _MIN_COMPLETE_ROW_SHARE * np.count_nonzero(~np.isnan(sample.observed[:, 0])):
            note = Note(
                f"Only {complete_count:,} of {row_count:,} bars have every regressor and lag. The rest were not used.",
                "incomplete_regression_rows",
                complete_row_count=complete_count,
                row_count=row_count,
            )
            diagnostics = diagnostics.model_copy(update={"notes": [*diagnostics.notes, note]})
        return model, diagnostics

    @property
    def order(self) -> int:
        """The autoregressive order."""
        return len(self.equations[0]) - len(self.regressors) - 2

    @property
    def transition_component(self) -> TransitionComponent:
        return (
            HistoryTransitions(super().transition_component, self.order) if self.order else super().transition_component
        )

    @property
    def emission_component(self) -> RegressionEmissions:
        table, regressor_count = np.array(self.equations), len(self.regressors)
        return RegressionEmissions(
            RegimeEquations(
                table[:, 0], table[:, 1 : 1 + regressor_count], table[:, 1 + regressor_count : -1], table[:, -1]
            ),
            np.array(self.regressor_means),
            np.reshape(self.regressor_covariances, (len(table), regressor_count, regressor_count)),
        )

    @property
    def membership(self) -> Matrix | None:
        return np.eye(len(self.start))[enumerate_histories(len(self.start), self.order)[0]] if self.order else None

    def get_default_exit_rules(self) -> ExitRules:
        return build_noisy_posterior_rules(self.get_default_exit_threshold())

    def _reorder_state_fields(self, order: IntArray) -> dict[str, Any]:
        names = "equations", "standard_errors", "regressor_means", "regressor_covariances"
        return super()._reorder_state_fields(order) | {name: [getattr(self, name)[k] for k in order] for name in names}

    def get_regime_coefficients(self, regime: int) -> dict[str, Coefficient]:
        terms = "intercept", *self.regressors, *(f"ar_{lag + 1}" for lag in range(self.order)), "residual_variance"
        rows = zip(terms, self.equations[regime], self.standard_errors[regime], strict=True)
        return {term: Coefficient(value=value, standard_error=error) for term, value, error in rows}

    def compute_cumulative_moments(self, predicted: Matrix, covariates: Vector) -> tuple[Vector, Vector]:
        chain, emissions = super().transition_component, self.emission_component
        means, scatter = emissions.compute_marginal_moments()
        steps = ((means, scatter, chain.forecast_matrix(covariates, bar + 1)) for bar in range(len(predicted)))
        moments = emissions.equations.forecast_moments(predicted[0], emissions.extract_lags(covariates[None])[0], steps)
        return np.cumsum(moments.mean), moments.total_variance


def _compute_regressor_moments(
    regressors: Matrix, weights: Matrix
) -> tuple[list[list[float]], list[list[list[float]]]]:
    """Return each regime's means and covariances under (T, K) `weights`, over the rows with no missing regressor."""
    is_complete = ~np.isnan(regressors).any(axis=1)
    normalized = (weights[is_complete] + 1e-12).T
    normalized /= normalized.sum(axis=1, keepdims=True)
    means = normalized @ regressors[is_complete]
    centered = regressors[is_complete] - means[:, None]
    return means.tolist(), ((centered * normalized[..., None]).mT @ centered).tolist()
