"""Markov-switching regressions and autoregressions."""

from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from regimes import inference
from regimes.arrays import IntArray, Matrix, Vector, wrap_with_index
from regimes.components.emissions.regression import RegimeEquations
from regimes.components.transitions.histories import propagate_histories
from regimes.components.transitions.logistic import compute_logistic_matrices
from regimes.components.transitions.stationary import compute_stationary_start
from regimes.errors import RegimesError
from regimes.estimators.interop import derive_seed, record_search_result, require_same_column_order, warn_not_converged
from regimes.estimators.regression_inputs import NamedColumns, stack_lags, to_named_columns
from regimes.estimators.regression_summary import RegressionSummary, build_estimates_table, format_summary
from regimes.inference.arguments import compute_max_row_sum_error
from regimes.optimization.collinearity import require_distinct_columns
from regimes.optimization.em import Parameters
from regimes.optimization.multi_start import MAX_ITERATIONS
from regimes.optimization.regression_fit import REGRESSION_STARTS, REGRESSION_TOLERANCE, RegressionProblem
from regimes.optimization.regression_step import LaggedRows, SwitchingTerms

MAX_HISTORIES = 4096


class _InferenceArguments(NamedTuple):
    start: Vector
    transitions: Matrix
    log_emissions: Matrix


class SwitchingRegression(BaseEstimator):  # type: ignore[misc]
    """A Markov-switching regression with autoregressive errors (Hamilton 1989).

    y[t] = intercept + slopes · X[t] + d[t], where d is an autoregression, and the coefficients depend on the hidden
    regime. With `drivers`, which are transition covariates, the log odds of each regime change are linear in them
    (Filardo 1994).

    The first regime follows the stationary distribution. The first `order` rows, and rows with NaN in y, X or their
    lags, do not enter the likelihood. Regimes are sorted by variance, and then by intercept.

    Parameters
    ----------
    n_components : int, default 2
        The number of regimes, K. K ** (order + 1) may be at most 4,096.
    order : int, default 0
        The number of autoregressive lags.
    switching_ar, switching_intercept, switching_slopes : bool, default True
        Whether each of these terms differs between regimes.
    switching_variance : bool, default False
        Whether the innovation variance differs between regimes.
    n_init : int, default 12
        The number of starts.
    max_iter : int, default 2000
        The maximum number of EM iterations per start.
    tol : float, default 1e-8
        The gain per iteration, in nats, below which EM has converged.
    random_state : int or RandomState, optional
        None fits with a fixed seed.
    warm_start : bool, default False
        Whether `fit` starts from the current coefficients, variances and transitions, and keeps their order. They may
        be set directly.

    Attributes
    ----------
    intercept_, variance_ : (K,) array
        In the units of y, and their square.
    coef_ : (K, R) array
        The slopes on the R columns of X.
    ar_ : (K, order) array
    transmat_ : (K, K) array
        Row-stochastic, with the drivers at their means.
    driver_coef_ : (K, K, 1 + P) array or None
        The intercept and the P slopes of the log odds of moving from regime i to j against staying.
    estimates_ : DataFrame
        All parameters, with standard errors.
    filtered_, predicted_, smoothed_ : (T, K) array
        The regime probabilities of the training rows.
    log_likelihood_, aic_, bic_ : float
    converged_ : bool
    n_iter_, n_observations_ : int
        The numbers of iterations of the best start, and of rows in the likelihood.
    starts_agreeing_, starts_discarded_ : int
        The numbers of starts that reached the best optimum, and that were degenerate.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "order": [Interval(Integral, 0, 100, closed="both")],
        **{f"switching_{part}": ["boolean"] for part in ("ar", "variance", "intercept", "slopes")},
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
        "warm_start": ["boolean"],
    }

    def __init__(
        self,
        n_components: int = 2,
        order: int = 0,
        switching_ar: bool = True,
        switching_variance: bool = False,
        *,
        switching_intercept: bool = True,
        switching_slopes: bool = True,
        n_init: int = REGRESSION_STARTS,
        max_iter: int = MAX_ITERATIONS,
        tol: float = REGRESSION_TOLERANCE,
        random_state: Any = None,
        warm_start: bool = False,
    ) -> None:
        self.n_components, self.order = n_components, order
        self.switching_ar, self.switching_variance = switching_ar, switching_variance
        self.switching_intercept, self.switching_slopes = switching_intercept, switching_slopes
        self.n_init, self.max_iter, self.tol = n_init, max_iter, tol
        self.random_state, self.warm_start = random_state, warm_start

    def fit(self, y: ArrayLike, X: ArrayLike | None = None, drivers: ArrayLike | None = None) -> Self:
        """Estimate the parameters and their standard errors by multi-start EM.

        Parameters
        ----------
        y : (T,) array_like
            The dependent variable. NaN is a missing value.
        X : (T,) or (T, R) array_like, optional
            The regressors, without a constant. A pandas object must have the index of `y`.
        drivers : (T,) or (T, P) array_like, optional
            The transition covariates, without a constant. Row t affects the transition into row t, so **lag them**
            unless they are known one row earlier. NaN is replaced by the training mean.

        Returns
        -------
        self
        """
        self._validate_params()
        series, regressors, covariates = _convert_inputs(y, X, drivers)
        switching = SwitchingTerms(
            self.switching_intercept, self.switching_slopes, self.switching_ar, self.switching_variance
        )
        lagged = stack_lags(series, regressors, self.order)
        regression = RegressionProblem(
            lagged, covariates.values, series.names + regressors.names, self.n_components, switching
        )
        self._validate_model(regression, covariates)
        initial_parameters = (
            self._get_parameters_for(regressors, covariates)
            if self.warm_start and hasattr(self, "intercept_")
            else None
        )
        result, errors = regression.fit(
            self.n_init, derive_seed(self.random_state), initial_parameters, self.tol, self.max_iter
        )

        fitted, width = result.parameters, 1 + regression.regressor_count
        self.intercept_, self.coef_ = fitted["coefficients"][:, 0], fitted["coefficients"][:, 1:width]
        self.ar_, self.variance_ = fitted["coefficients"][:, width:], fitted["variances"]
        self.driver_coef_, self._driver_means = fitted.get("log_odds"), np.nanmean(covariates.values, axis=0)
        self.transmat_: Matrix = (
            fitted["transitions"]
            if self.driver_coef_ is None
            else compute_logistic_matrices(self.driver_coef_, self._driver_means[None])[0]
        )
        self._names, self._errors = (series.names, regressors.names, covariates.names), errors

        record_search_result(self, result)
        self.n_observations_ = len(regression.complete_rows)
        self.converged_ = result.converged
        self.n_iter_ = result.iterations
        self.aic_ = 2 * regression.free_parameter_count - 2 * result.log_likelihood
        self.bic_ = result.compute_bic(regression.free_parameter_count, self.n_observations_)
        if not result.converged and self.max_iter:
            warn_not_converged(self.max_iter, "max_iter")

        arguments = self._prepare_inference(series, regressors, covariates)
        filtered = inference.forward_filter(*arguments, order=self.order).filtered
        self.filtered_, self.predicted_ = self._sum_histories(filtered), self._compute_predicted(arguments, filtered)
        self.smoothed_ = self._sum_histories(inference.smooth(*arguments, order=self.order).smoothed)
        self._last = filtered[-1], lagged[-1, : self.order]
        return self

    def filter_proba(self, y: ArrayLike, X: ArrayLike | None = None, drivers: ArrayLike | None = None) -> Any:
        """Compute the filtered regime probabilities, which use no later row.

        Parameters
        ----------
        y, X, drivers
            As in `fit`.

        Returns
        -------
        (T, K) array or DataFrame
            P(regime at t | rows 0..t). A DataFrame on the index of `y`, if `y` is a pandas object.
        """
        filtered = inference.forward_filter(
            *self._prepare_inference(*_convert_inputs(y, X, drivers)), order=self.order
        ).filtered
        return wrap_with_index(y, self._sum_histories(filtered))

    def predicted_proba(self, y: ArrayLike, X: ArrayLike | None = None, drivers: ArrayLike | None = None) -> Any:
        """Compute the one-step-ahead regime probabilities.

        Parameters
        ----------
        y, X, drivers
            As in `fit`.

        Returns
        -------
        (T, K) array or DataFrame
            P(regime at t | rows 0..t-1, drivers at t). A DataFrame on the index of `y`, if `y` is a pandas object.
        """
        arguments = self._prepare_inference(*_convert_inputs(y, X, drivers))
        filtered = inference.forward_filter(*arguments, order=self.order).filtered
        return wrap_with_index(y, self._compute_predicted(arguments, filtered))

    def predict_proba(self, y: ArrayLike, X: ArrayLike | None = None, drivers: ArrayLike | None = None) -> Matrix:
        """Compute the smoothed regime probabilities, which **use future data**, as in hmmlearn.

        Parameters
        ----------
        y, X, drivers
            As in `fit`.

        Returns
        -------
        (T, K) array
            P(regime at t | all rows).
        """
        return self._sum_histories(
            inference.smooth(*self._prepare_inference(*_convert_inputs(y, X, drivers)), order=self.order).smoothed
        )

    def predict(self, y: ArrayLike, X: ArrayLike | None = None, drivers: ArrayLike | None = None) -> IntArray:
        """Find the most probable regime path, which uses future data.

        Parameters
        ----------
        y, X, drivers
            As in `fit`.

        Returns
        -------
        (T,) array of int
        """
        path = inference.viterbi(*self._prepare_inference(*_convert_inputs(y, X, drivers)), order=self.order).path
        return np.asarray(path // self.n_components**self.order)

    def score(self, y: ArrayLike, X: ArrayLike | None = None, drivers: ArrayLike | None = None) -> float:
        """Compute the log-likelihood.

        Parameters
        ----------
        y, X, drivers
            As in `fit`.

        Returns
        -------
        float
            The total over all rows, in nats.
        """
        return inference.forward_filter(
            *self._prepare_inference(*_convert_inputs(y, X, drivers)), order=self.order
        ).log_likelihood

    def forecast(self, steps: int = 1, X: ArrayLike | None = None, drivers: ArrayLike | None = None) -> pd.DataFrame:
        """Forecast the rows after the training data exactly, ignoring parameter uncertainty.

        Parameters
        ----------
        steps : int, default 1
            The number of rows to forecast.
        X, drivers : array_like, optional
            Their future values, with one row per step. Each is required if the model was fitted with it.

        Returns
        -------
        DataFrame
            Indexed by step from 1: the `mean` and `std` of y, and the regime probabilities `p_0`, `p_1`, and so on.
        """
        check_is_fitted(self, "filtered_")
        if not isinstance(steps, Integral) or int(steps) < 1:
            raise RegimesError(
                f"steps must be a positive integer, not {steps!r}.", "invalid_horizon", steps=repr(steps)
            )
        regressors, covariates = to_named_columns(X, "X", steps), to_named_columns(drivers, "drivers", steps)
        self._get_parameters_for(regressors, covariates)
        if np.isnan(regressors.values).any():
            raise RegimesError(
                "X contains NaN, but a forecast needs all of its values.",
                "invalid_input_value",
                reason="missing_regressor",
                argument="X",
            )
        equations = RegimeEquations(
            *(np.asarray(array, np.float64) for array in (self.intercept_, self.coef_, self.ar_, self.variance_))
        )
        matrices = np.broadcast_to(self._compute_transitions(covariates), (steps, self.n_components, self.n_components))
        filtered, lags = self._last
        zero_variances = np.zeros((steps, self.n_components))
        step_inputs = zip(
            equations.compute_means(regressors.values), zero_variances, np.roll(matrices, -1, axis=0), strict=True
        )
        moments = equations.forecast_moments(propagate_histories(filtered[None], matrices[0])[0], lags, step_inputs)
        probability_columns = {f"p_{regime}": column for regime, column in enumerate(moments.probabilities.T)}
        columns = {"mean": moments.mean, "std": np.sqrt(moments.variance), **probability_columns}
        return pd.DataFrame(columns, index=pd.RangeIndex(1, steps + 1, name="step"))

    @property
    def expected_durations_(self) -> Vector:
        """The expected duration of each regime under `transmat_`, in rows."""
        with np.errstate(divide="ignore"):
            return np.asarray(1 / (1 - np.diagonal(self.transmat_)))

    @property
    def estimates_(self) -> pd.DataFrame:
        """One row per regime and term, with its `estimate`, `std_error`, `z` and `p_value`."""
        check_is_fitted(self, "filtered_")
        return build_estimates_table(self._collect_parameters(), self._errors, self._names[1], self._names[2])

    def summary(self) -> RegressionSummary:
        """Describe the fit.

        Returns
        -------
        str
            The fit statistics, and a table of estimates for each regime.
        """
        return format_summary(self, self.estimates_, self._names[0][0])

    def _validate_model(self, regression: RegressionProblem, covariates: NamedColumns) -> None:
        if (histories := self.n_components ** (self.order + 1)) > MAX_HISTORIES:
            raise RegimesError(
                f"{self.n_components} regimes at order {self.order} make {histories:,} hidden states, and the limit is "
                f"{MAX_HISTORIES:,}. Reduce n_components or order, or pass the lags as columns of X.",
                "too_many_states",
                history_count=histories,
                max_history_count=MAX_HISTORIES,
            )
        has_switching_term = (
            self.switching_variance or regression.switching.build_mask(regression.regressor_count, self.order).any()
        )
        if self.n_components > 1 and not has_switching_term:
            raise RegimesError(
                "No term differs between the regimes. Set switching_intercept or switching_variance to True.",
                reason="no_switching_term",
            )
        for name, column in zip(covariates.names, covariates.values.T, strict=True):
            if len(np.unique(column[~np.isnan(column)])) < 2:
                raise RegimesError(
                    f"The driver {name} is constant. The log odds have their own intercept, so remove it.",
                    "constant_feature",
                    feature=name,
                )
        require_distinct_columns(covariates.values, covariates.names, jointly=True)

    def _collect_parameters(self) -> Parameters:
        """Validate the parameter attributes, which the user may have set, and return them as named arrays."""
        states, log_odds = self.n_components, getattr(self, "driver_coef_", None)
        try:
            slopes = getattr(self, "coef_", ())
            columns = [
                np.reshape(self.intercept_, (states, 1)),
                np.reshape(slopes, (states, np.size(slopes) // states)),
                np.reshape(self.ar_ if self.order else (), (states, self.order)),
            ]
            arrays = {"coefficients": np.hstack(columns), "variances": np.broadcast_to(self.variance_, states)}
            if log_odds is None:
                arrays["transitions"] = np.reshape(self.transmat_, (states, states))
            else:
                arrays["log_odds"] = np.reshape(log_odds, (states, states, -1))
        except (ValueError, AttributeError) as error:
            raise RegimesError(
                f"The parameters must each be set, with a row for each of {states} regimes: {error}.",
                reason="invalid_parameter_shape",
                states=states,
            ) from None
        arrays = {name: np.array(array, np.float64, order="C") for name, array in arrays.items()}
        if "transitions" in arrays and not compute_max_row_sum_error(arrays["transitions"]) < 1e-6:
            raise RegimesError(
                f"Each row of transmat_ must hold probabilities that sum to 1, not {self.transmat_}.",
                reason="invalid_probabilities",
                parameter="transmat_",
            )
        if not (arrays["variances"] > 0).all():
            raise RegimesError(
                f"variance_ must be positive, not {self.variance_}.",
                reason="variance_not_positive",
                parameter="variance_",
            )
        return arrays

    def _get_parameters_for(self, regressors: NamedColumns, covariates: NamedColumns) -> Parameters:
        """Return the parameters, after checking that they match the columns of `regressors` and `covariates`."""
        check_is_fitted(self, "intercept_")
        parameters = self._collect_parameters()
        counts = (
            parameters["coefficients"].shape[1] - 1 - self.order,
            parameters["log_odds"].shape[2] - 1 if "log_odds" in parameters else 0,
        )
        fitted_names = getattr(self, "_names", (None, None, None))[1:]
        for argument, table, count, names in zip(
            ("X", "drivers"), (regressors, covariates), counts, fitted_names, strict=True
        ):
            if len(table.names) != count:
                raise RegimesError(
                    f"{argument} has {len(table.names)} columns, but the model expects {count}.",
                    "wrong_shape",
                    reason="column_count_mismatch",
                    argument=argument,
                    column_count=len(table.names),
                    expected_count=count,
                )
            require_same_column_order(table.names, names)
        return parameters

    def _compute_transitions(self, covariates: NamedColumns) -> Matrix:
        if not covariates.names:
            return self._collect_parameters()["transitions"]
        driver_means = self._driver_means if hasattr(self, "_driver_means") else np.nanmean(covariates.values, axis=0)
        return compute_logistic_matrices(
            self._collect_parameters()["log_odds"],
            np.where(np.isnan(covariates.values), driver_means, covariates.values),
        )

    def _prepare_inference(
        self, series: NamedColumns, regressors: NamedColumns, covariates: NamedColumns
    ) -> _InferenceArguments:
        parameters = self._get_parameters_for(regressors, covariates)
        transitions = self._compute_transitions(covariates)
        log_emissions = LaggedRows(stack_lags(series, regressors, self.order)).compute_log_densities(parameters)
        first_matrix = np.ascontiguousarray(transitions[0] if covariates.names else transitions)
        return _InferenceArguments(
            compute_stationary_start(first_matrix, log_emissions.shape[1]), transitions, log_emissions
        )

    def _sum_histories(self, histories: Matrix) -> Matrix:
        """Sum (T, H) probabilities of histories to (T, K) probabilities of their latest regime."""
        return np.asarray(histories.reshape(len(histories), self.n_components, -1).sum(axis=2))

    def _compute_predicted(self, arguments: _InferenceArguments, filtered: Matrix) -> Matrix:
        matrices = arguments.transitions[1:] if arguments.transitions.ndim == 3 else arguments.transitions
        return np.vstack(
            (
                self._sum_histories(arguments.start[None]),
                propagate_histories(self._sum_histories(filtered)[:-1], matrices),
            )
        )


def _convert_inputs(
    y: ArrayLike, X: ArrayLike | None, drivers: ArrayLike | None
) -> tuple[NamedColumns, NamedColumns, NamedColumns]:
    series = to_named_columns(y, "y")
    if len(series.names) != 1:
        raise RegimesError(
            f"y has {len(series.names)} columns. Pass one series as y, and its regressors as X.",
            "wrong_shape",
            reason="column_count_mismatch",
            argument="y",
            column_count=len(series.names),
            expected_count=1,
        )
    rows = len(series.values)
    return (
        series,
        to_named_columns(X, "X", rows, series.row_index),
        to_named_columns(drivers, "drivers", rows, series.row_index),
    )
