"""A drop-in replacement for scikit-learn's `GaussianMixture`."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.mixture import GaussianMixture as SklearnGaussianMixture
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from regimes.arrays import IntArray, Matrix, Vector, wrap_with_index
from regimes.components.emissions.gaussian import GaussianParameters
from regimes.components.emissions.multivariate_normal import compute_normal_log_densities
from regimes.constants import DEFAULT_START_COUNT, CovarianceType
from regimes.errors import RegimesError
from regimes.estimators.interop import (
    compress_covariances,
    derive_seed,
    expand_covariances,
    get_candidate_state_counts,
    record_search_result,
    warn_not_converged,
)
from regimes.inference import Filtered, forward_filter
from regimes.inference.arguments import compute_max_row_sum_error
from regimes.optimization.em import Parameters
from regimes.optimization.gaussian_fit import fit_gaussian
from regimes.optimization.gaussian_step import GaussianPrior, GaussianSpec
from regimes.optimization.multi_start import MAX_ITERATIONS

_CONSTRAINTS = SklearnGaussianMixture._parameter_constraints


class GaussianMixture(SklearnGaussianMixture):  # type: ignore[misc]
    """A Gaussian mixture: a drop-in replacement for scikit-learn's class.

    NaN is a missing value. Components are sorted by the first feature's volatility, unless initial values distinguish
    them. Parameters and attributes that are not listed are as in scikit-learn.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of components, K. "auto" selects 1 to 6 by BIC.
    tol : float, default 1e-8
        The gain per iteration, in nats per row, below which EM has converged.
    reg_covar : float, default 0
        Added to each variance, in squared data units. With 0 there is a floor relative to the data's variance instead,
        and a start that reaches it is discarded.
    max_iter : int, default 2000
        The maximum number of EM iterations per start.
    n_init : int, default 16
        The number of starts. The best one that is not degenerate is kept.
    init_params : str, default "varied"
        "varied" cycles through several methods that do not depend on units. scikit-learn's values are also accepted.
    random_state : int or RandomState, optional
        None fits with a fixed seed.

    Attributes
    ----------
    n_components_ : int
    log_likelihood_ : float
        Of the training rows, in nats.
    starts_agreeing_, starts_discarded_ : int
        The numbers of starts that reached the best optimum, and that were degenerate.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **_CONSTRAINTS,
        "n_components": [*_CONSTRAINTS["n_components"], StrOptions({"auto"})],
        "init_params": [*_CONSTRAINTS["init_params"], StrOptions({"varied"})],
    }

    def __init__(
        self,
        n_components: int | str = 1,
        *,
        covariance_type: CovarianceType = "full",
        tol: float = 1e-8,
        reg_covar: float = 0.0,
        max_iter: int = MAX_ITERATIONS,
        n_init: int = DEFAULT_START_COUNT,
        init_params: str = "varied",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
    ) -> None:
        super().__init__(
            n_components,
            covariance_type=covariance_type,
            tol=tol,
            reg_covar=reg_covar,
            max_iter=max_iter,
            n_init=n_init,
            init_params=init_params,
            weights_init=weights_init,
            means_init=means_init,
            precisions_init=precisions_init,
            random_state=random_state,
            warm_start=warm_start,
            verbose=verbose,
            verbose_interval=verbose_interval,
        )

    @classmethod
    def from_parameters(cls, parameters: GaussianParameters, covariance: CovarianceType = "full") -> Self:
        """Create a fitted estimator.

        Parameters
        ----------
        parameters : GaussianParameters
            The weights (as `start`), means and (K, D, D) covariances.
        covariance : {"full", "diag", "spherical", "tied"}, default "full"
            The covariance type, which the covariances must already satisfy.

        Returns
        -------
        GaussianMixture
        """
        model = cls(len(parameters.start), covariance_type=covariance)
        model._set_engine_parameters(parameters._asdict())
        return model

    @property
    def n_components_(self) -> int:
        """The number of components, which BIC selected if `n_components` is "auto"."""
        return len(self.weights_)

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Estimate the parameters by multi-start EM.

        Parameters
        ----------
        X : (T, D) array_like
            One row per observation and one column per feature. NaN is a missing value.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        self._validate_params()
        is_warm_start = self.warm_start and hasattr(self, "converged_")
        values = self._to_matrix(X, reset=not is_warm_start)
        initial = _get_engine_parameters(self) if is_warm_start else self._collect_initial_parameters(values.shape[1])
        counts = (
            range(self.n_components_, self.n_components_ + 1)
            if is_warm_start
            else get_candidate_state_counts(self.n_components, initial)
        )
        self._print_verbose_msg_init_beg(0)
        result = fit_gaussian(
            values,
            counts,
            GaussianSpec(
                False, self.covariance_type, prior=GaussianPrior(ridge=self.reg_covar) if self.reg_covar else None
            ),
            starts=self.n_init,
            seed=derive_seed(self.random_state) if self.init_params == "varied" else 0,
            names=list(getattr(self, "feature_names_in_", [])),
            initial_parameters=initial,
            initializer=None
            if self.init_params == "varied" or len(initial) == 3
            else self._make_sklearn_initializer(values),
            allow_small_states=True,
            tolerance=self.tol * len(values),
            max_iterations=self.max_iter,
        )
        self._set_engine_parameters(result.parameters)
        record_search_result(self, result)
        previous_bound = getattr(self, "lower_bound_", -np.inf) if is_warm_start else -np.inf
        self.lower_bounds_ = [log_likelihood / len(values) for log_likelihood in result.objective_history]
        changes = np.diff([previous_bound, *self.lower_bounds_])
        # A warm start's first iteration is compared with the last iteration of the previous fit.
        self.converged_ = result.converged or bool(len(changes) == 1 and abs(changes[0]) < self.tol)
        self.n_iter_ = result.iterations
        self.lower_bound_ = self.lower_bounds_[-1] if result.objective_history else previous_bound
        for iteration, change in enumerate(changes, start=1):
            self._print_verbose_msg_iter_end(iteration, change)
        self._print_verbose_msg_init_end(self.lower_bound_, self.converged_)
        if not self.converged_ and self.max_iter:
            warn_not_converged(self.max_iter, "max_iter")
        return self

    def fit_predict(self, X: ArrayLike, y: None = None) -> IntArray:
        """Fit the model, and find the most probable component of each row.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        (T,) array of int
        """
        return self.fit(X).predict(X)

    def predict(self, X: ArrayLike) -> IntArray:
        """Find the most probable component of each row.

        Parameters
        ----------
        X : (T, D) array_like

        Returns
        -------
        (T,) array of int
        """
        return np.asarray(self.predict_proba(X).argmax(axis=1))

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Compute the posterior probability of each component, given each row alone.

        Parameters
        ----------
        X : (T, D) array_like

        Returns
        -------
        (T, K) array
        """
        return self._run_filter(X).filtered

    def filter_proba(self, X: ArrayLike) -> Any:
        """Compute the same values as `predict_proba`, since the rows of a mixture are independent.

        Parameters
        ----------
        X : (T, D) array_like

        Returns
        -------
        (T, K) array or DataFrame
            A DataFrame on the index of `X`, if `X` is a pandas object.
        """
        return wrap_with_index(X, self.predict_proba(X))

    def score_samples(self, X: ArrayLike) -> Vector:
        """Compute the log density of each row's observed features.

        Parameters
        ----------
        X : (T, D) array_like

        Returns
        -------
        (T,) array
            In nats.
        """
        return self._run_filter(X).log_predictive

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.array_api_support = True, False
        return tags

    def _run_filter(self, X: ArrayLike) -> Filtered:
        check_is_fitted(self, "weights_")
        weights, means, covariances = _get_engine_parameters(self).values()
        log_densities = compute_normal_log_densities(self._to_matrix(X, reset=False), means, covariances)
        return forward_filter(weights, np.tile(weights, (len(weights), 1)), log_densities)

    def _to_matrix(self, X: ArrayLike, reset: bool) -> Matrix:
        return np.asarray(validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False))

    def _set_engine_parameters(self, parameters: Parameters) -> None:
        weights, means, covariances = (np.array(parameters[name]) for name in ("start", "means", "covariances"))
        factors = np.triu(np.linalg.inv(np.linalg.cholesky(covariances)).transpose(0, 2, 1))
        self._set_parameters(
            (weights, means, *(compress_covariances(full, self.covariance_type) for full in (covariances, factors)))
        )
        self.n_features_in_ = means.shape[1]

    def _collect_initial_parameters(self, features: int) -> dict[str, Matrix]:
        states, covariance_type = self.n_components, self.covariance_type
        precision_shapes = {
            "full": (states, features, features),
            "tied": (features, features),
            "diag": (states, features),
        }
        initial = {}
        for field, name, shape in (
            ("start", "weights_init", (states,)),
            ("means", "means_init", (states, features)),
            ("covariances", "precisions_init", precision_shapes.get(covariance_type, (states,))),
        ):
            if getattr(self, name) is not None:
                initial[field] = np.array(getattr(self, name), dtype=np.float64, order="C")
                if initial[field].shape != shape or not np.isfinite(initial[field]).all():
                    raise RegimesError(
                        f"{name} has shape {initial[field].shape}. Expected finite numbers with shape {shape}.",
                        reason="invalid_argument",
                        argument=name,
                        shape=initial[field].shape,
                        expected_shape=shape,
                    )
        if "start" in initial and not compute_max_row_sum_error(initial["start"][None]) < 1e-6:
            raise RegimesError(
                f"weights_init must hold probabilities that sum to 1, not {initial['start']}.",
                reason="invalid_probabilities",
                parameter="weights_init",
            )
        if "covariances" in initial:
            precisions = expand_covariances(initial["covariances"], covariance_type, states, features)
            if not np.allclose(precisions, precisions.mT) or np.linalg.eigvalsh(precisions).min() <= 0:
                raise RegimesError(
                    "precisions_init must be symmetric and positive definite.",
                    reason="invalid_argument",
                    argument="precisions_init",
                )
            initial["covariances"] = np.asarray(np.linalg.inv(precisions), dtype=np.float64)
        return initial

    def _make_sklearn_initializer(self, values: Matrix) -> Callable[[int], dict[str, Matrix]]:
        """Return scikit-learn's initializer. It needs imputed values, and a ridge to avoid singular covariances."""
        imputed = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
        ridge = self.reg_covar or 1e-9 * imputed.var(axis=0).min()
        random = check_random_state(0 if self.random_state is None else self.random_state)

        settings = {"covariance_type": self.covariance_type, "init_params": self.init_params, "reg_covar": ridge}
        return lambda states: _get_engine_parameters(
            SklearnGaussianMixture(states, max_iter=0, random_state=random, **settings).fit(imputed)
        )

    def _n_parameters(self) -> int:
        return GaussianSpec(False, self.covariance_type).count_free_parameters(*self.means_.shape)


def _get_engine_parameters(model: Any) -> dict[str, Matrix]:
    weights, means = (np.array(array, dtype=np.float64, order="C") for array in (model.weights_, model.means_))
    covariances = expand_covariances(model.covariances_, model.covariance_type, *means.shape)
    return {"start": weights, "means": means, "covariances": covariances}
