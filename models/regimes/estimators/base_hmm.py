"""The base of the drop-in replacements for hmmlearn's classes: its methods, on the compiled kernels."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self, get_args

import numpy as np
from hmmlearn import base
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array

from regimes.arrays import IntArray, Matrix, wrap_with_index
from regimes.constants import CovarianceType
from regimes.errors import RegimesError
from regimes.estimators.interop import (
    derive_seed,
    get_candidate_state_counts,
    record_search_result,
    require_same_column_order,
    warn_not_converged,
)
from regimes.inference import forward_filter, smooth, viterbi
from regimes.inference.arguments import compute_max_row_sum_error
from regimes.optimization.em import Parameters
from regimes.optimization.gaussian_fit import fit_gaussian
from regimes.optimization.gaussian_step import GaussianPrior, GaussianSpec

_CHOICES = {
    "covariance_type": get_args(CovarianceType),
    "algorithm": ("viterbi", "map"),
    "implementation": ("log", "scaling"),
}
_PROBABILITY_ATTRIBUTES = ("startprob_", "transmat_", "weights_")


class StrictConvergenceMonitor(base.ConvergenceMonitor):  # type: ignore[misc]
    """hmmlearn's monitor, except that neither reaching `n_iter` nor a decreasing likelihood counts as convergence."""

    still_climbing = False  # Set by `fit`: under a prior, the likelihood alone does not show convergence.

    @property
    def converged(self) -> bool:
        is_stationary = len(self.history) >= 2 and abs(self.history[-1] - self.history[-2]) < self.tol
        return bool(is_stationary) and not self.still_climbing


class CompiledHmm(ClassNamePrefixFeaturesOutMixin, TransformerMixin, base.BaseHMM):  # type: ignore[misc]
    """A mixin that precedes hmmlearn's class among the bases.

    A subclass maps its attributes to the *engine's* arrays, which are the parameters of `regimes.optimization`.
    """

    # hmmlearn's parameter letter -> (attribute name, the engine's name)
    _PARAMETERS: ClassVar[dict[str, tuple[str, str]]] = {
        "s": ("startprob_", "start"),
        "t": ("transmat_", "transitions"),
        "m": ("means_", "means"),
        "c": ("covars_", "covariances"),
    }

    min_covar: float | None

    def _get_parameter_shapes(self, states: int, features: int) -> dict[str, tuple[int, ...]]:
        """Return the shape of each parameter attribute, as its getter returns it."""
        return {"startprob_": (states,), "transmat_": (states, states)}

    def _build_spec(self, states: int, features: int) -> GaussianSpec:
        raise NotImplementedError

    def _to_engine_array(self, name: str, features: int) -> Matrix:
        return self._validate_parameter(name, self._get_parameter_shapes(self.n_components_, features))

    def _set_engine_parameters(self, parameters: Parameters) -> None:
        self.startprob_, self.transmat_ = np.array(parameters["start"]), np.array(parameters["transitions"])
        self.n_features = parameters["means"].shape[1]

    def _make_hmmlearn_model(self) -> Any:
        """Return an unfitted instance of hmmlearn's class, with this model's dimensions."""
        raise NotImplementedError

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        hmmlearn_model = self._make_hmmlearn_model()
        hmmlearn_model.n_features = np.shape(self.means_)[-1] if hasattr(self, "means_") else self.n_features
        return dict(hmmlearn_model._get_n_fit_scalars_per_param())

    @property
    def n_components_(self) -> int:
        """The number of states, which BIC selected if `n_components` is "auto"."""
        return len(self.startprob_) if self.n_components == "auto" else int(self.n_components)

    @property
    def _n_features_out(self) -> int:
        return len(self.startprob_)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, lengths: ArrayLike | None = None) -> Self:
        """Estimate the parameters by multi-start EM.

        Parameters
        ----------
        X : (T, D) array_like
            One row per period and one column per feature. NaN is a missing value.
        y : array_like, optional
            Ignored if it has T entries, like a pipeline's labels. Otherwise it is `lengths`, as in hmmlearn.
        lengths : array_like of int, optional
            The lengths of consecutive independent sequences in `X`, which sum to T.

        Returns
        -------
        self

        Raises
        ------
        RegimesError
            If an argument is invalid, there are too few rows, or a feature is infinite, constant or collinear.
        """
        self._check_arguments()
        values, names = _to_matrix(X), _get_column_names(X)
        initial_parameters = self._collect_initial_parameters(values.shape[1])
        counts = get_candidate_state_counts(self.n_components, initial_parameters)
        specs = [self._build_spec(states, values.shape[1]) for states in counts]  # This validates the priors' shapes.
        result = fit_gaussian(
            values,
            counts,
            specs[0],
            starts=self.n_init,
            seed=derive_seed(self.random_state),
            names=names,
            lengths=_resolve_lengths(values, y, lengths),
            floor=self.min_covar,
            initial_parameters=initial_parameters,
            allow_small_states=True,
            tolerance=self.tol,
            max_iterations=self.n_iter,
        )
        self._set_engine_parameters(result.parameters)
        self._fitted_names = names
        self._fitted = {name: np.array(self._get_raw_parameter(name)) for name, _ in self._PARAMETERS.values()}
        record_search_result(self, result)
        self.monitor_ = StrictConvergenceMonitor(self.tol, self.n_iter, self.verbose)
        self.monitor_.still_climbing = not result.converged
        # From initial values, report the likelihoods as hmmlearn does. Otherwise report the objective, shifted to end
        # at the likelihood.
        shift = result.likelihood_history[-1] - result.objective_history[-1] if result.objective_history else 0.0
        for objective in (
            result.likelihood_history
            if {"means", "covariances"} <= initial_parameters.keys()
            else np.add(result.objective_history, shift)
        ):
            self.monitor_.report(float(objective))
        if not result.converged and self.tol > 0 and result.starts > 1 and self.n_iter:
            warn_not_converged(self.n_iter, "n_iter")
        return self

    def filter_proba(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Any:
        """Compute the filtered state probabilities, which use no later row, unlike `predict_proba`.

        Parameters
        ----------
        X : (T, D) array_like
            The observations. NaN is a missing value.
        lengths : array_like of int, optional
            The lengths of consecutive independent sequences in `X`.

        Returns
        -------
        (T, K) array or DataFrame
            P(state at t | rows 0..t). A DataFrame on the index of `X`, if `X` is a pandas object.
        """
        return wrap_with_index(X, forward_filter(*self._prepare_inference(X), lengths).filtered)

    def transform(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Matrix:
        """Compute the filtered state probabilities, as a pipeline step.

        Parameters
        ----------
        X, lengths
            As in `filter_proba`.

        Returns
        -------
        (T, K) array
        """
        return forward_filter(*self._prepare_inference(X), lengths).filtered

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None, lengths: ArrayLike | None = None) -> Matrix:
        """Fit the model, and compute the filtered state probabilities of the same rows.

        Parameters
        ----------
        X, y, lengths
            As in `fit`.

        Returns
        -------
        (T, K) array
        """
        return self.fit(X, y, lengths).transform(X, _resolve_lengths(X, y, lengths))

    def score(self, X: ArrayLike, y: ArrayLike | None = None, lengths: ArrayLike | None = None) -> float:
        """Compute the log-likelihood.

        Parameters
        ----------
        X, y, lengths
            As in `fit`.

        Returns
        -------
        float
            The total over all rows, in nats.
        """
        return forward_filter(*self._prepare_inference(X), _resolve_lengths(X, y, lengths)).log_likelihood

    def score_samples(self, X: ArrayLike, lengths: ArrayLike | None = None) -> tuple[float, Matrix]:
        """Compute the log-likelihood and the smoothed state probabilities, which use future data.

        Parameters
        ----------
        X, lengths
            As in `filter_proba`.

        Returns
        -------
        log_likelihood : float
            The total over all rows, in nats.
        smoothed : (T, K) array
            P(state at t | all rows).
        """
        result = smooth(*self._prepare_inference(X), lengths)
        return result.log_likelihood, result.smoothed

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, IntArray]:
        """Find the most probable states, which uses future data.

        Parameters
        ----------
        X, lengths
            As in `filter_proba`.
        algorithm : {"viterbi", "map"}, optional
            The most probable path, or the most probable state of each row. Defaults to the model's `algorithm`.

        Returns
        -------
        score : float
            For "viterbi", the joint log density of the path and the rows. For "map", as in hmmlearn, the sum of the
            selected states' probabilities.
        path : (T,) array of int
        """
        algorithm = algorithm or self.algorithm
        _require_choice("algorithm", algorithm)
        if algorithm == "map":
            smoothed = self.predict_proba(X, lengths)
            return float(smoothed.max(axis=1).sum()), smoothed.argmax(axis=1)
        decoded = viterbi(*self._prepare_inference(X), lengths)
        return decoded.log_probability, decoded.path

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _prepare_inference(self, X: ArrayLike) -> tuple[Matrix, Matrix, Matrix]:
        """Return the `start`, `transitions` and `log_emissions` arguments of `regimes.inference`."""
        self._check()
        require_same_column_order(_get_column_names(X), getattr(self, "_fitted_names", None))
        return self.startprob_, self.transmat_, self._compute_log_likelihood(_to_matrix(X))

    def _init(self, X: Matrix, lengths: ArrayLike | None = None) -> None:
        """Run hmmlearn's initialization, for callers of this hook. `fit` does not use it."""
        floor, self.min_covar = self.min_covar, self.min_covar or 1e-3 * float(np.var(X, axis=0).min())
        try:
            super()._init(X, lengths)
        finally:
            self.min_covar = floor

    def _check(self) -> None:
        self._check_choices()
        names = [name for name, _ in self._PARAMETERS.values()]
        if unset := [name for name in names if self._get_raw_parameter(name) is None]:
            raise NotFittedError(f"Not set: {', '.join(unset)}. Call `fit`, or set all of {', '.join(names)}.")
        means = np.asarray(self.means_)
        self.n_features = means.shape[-1] if means.ndim > 1 else 1
        shapes = self._get_parameter_shapes(self.n_components_, self.n_features)
        names.remove("covars_")
        for name in names:
            setattr(self, name, self._validate_parameter(name, shapes))

    def _get_raw_parameter(self, name: str) -> Any:
        """Return the attribute as stored, or None if it is unset. hmmlearn stores some covariances in `_covars_`."""
        attributes = self.__dict__
        return attributes[name] if name in attributes else attributes.get(f"_{name}")

    def _check_choices(self) -> None:
        for name in _CHOICES:
            _require_choice(name, getattr(self, name))

    def _validate_parameter(self, name: str, shapes: dict[str, tuple[int, ...]]) -> Matrix:
        """Return the attribute `name`, which the user may have set, after checking its shape and row sums."""
        values = np.asarray(getattr(self, name), dtype=np.float64, order="C")
        if values.shape != (shape := shapes[name]):
            states, features = shapes["means_"][0], shapes["means_"][-1]
            raise RegimesError(
                f"{name} has shape {values.shape}; {states} states on {features} features need {shape}.",
                reason="invalid_parameter_shape",
                parameter=name,
                shape=values.shape,
                expected_shape=shape,
            )
        if name in _PROBABILITY_ATTRIBUTES and not compute_max_row_sum_error(values.reshape(-1, shape[-1])) < 1e-5:
            raise RegimesError(
                f"{name} must hold probabilities that sum to 1 (got sums of {values.sum(axis=-1)}).",
                reason="invalid_probabilities",
                parameter=name,
            )
        return values

    def _collect_initial_parameters(self, features: int) -> Parameters:
        """Return the set parameters that `init_params` omits. hmmlearn logs any other that the user has set."""
        initial_parameters, fitted = {}, getattr(self, "_fitted", {})
        for letter, (name, field) in self._PARAMETERS.items():
            if (values := self._get_raw_parameter(name)) is None:
                continue
            if letter not in self.init_params:
                initial_parameters[field] = np.array(self._to_engine_array(name, features))
            elif not np.array_equal(values, fitted.get(name, ())):
                self._needs_init(letter, name)
        return initial_parameters

    def _check_arguments(self) -> None:
        self._check_choices()
        for name in ("params", "init_params"):
            if not set(getattr(self, name)) <= self._PARAMETERS.keys():
                letters = ", ".join(self._PARAMETERS)
                raise RegimesError(
                    f"{name} may contain only the letters {letters}, not {getattr(self, name)!r}.",
                    reason="invalid_argument",
                    argument=name,
                    value=repr(getattr(self, name)),
                )
        for name, number_type, minimum in (
            ("n_init", Integral, 1),
            ("n_iter", Integral, 0),
            ("tol", Real, -np.inf),
            ("min_covar", Real, 0),
        ):
            value: Any = getattr(self, name)
            if not (isinstance(value, number_type) and float(value) >= minimum) and (name, value) != (
                "min_covar",
                None,
            ):
                raise RegimesError(
                    f"{name} must be a single {number_type.__name__.lower()} number >= {minimum}, not {value!r}.",
                    reason="invalid_argument",
                    argument=name,
                    value=repr(value),
                )

    def _validate_hyperparameter(self, name: str, shape: tuple[int, ...]) -> Matrix:
        """Return the attribute `name` as an array, after checking that it is finite and broadcasts to `shape`."""
        try:
            values: Matrix = np.asarray_chkfinite(getattr(self, name), dtype=np.float64)
            np.broadcast_to(values, shape)
        except ValueError:
            raise RegimesError(
                f"{name} must be a finite number, or an array that broadcasts to shape {shape}.",
                reason="invalid_argument",
                argument=name,
                expected_shape=shape,
            ) from None
        return values

    def _build_prior(self, states: int, **emission_priors: Any) -> GaussianPrior | None:
        """Convert hmmlearn's hyperparameters to pseudo-observations. Return None if the prior is flat."""
        prior = GaussianPrior(
            start=self._validate_hyperparameter("startprob_prior", (states,)) - 1.0,
            transitions=self._validate_hyperparameter("transmat_prior", (states, states)) - 1.0,
            **emission_priors,
        )
        return (
            prior
            if prior.has_normal_prior or any(map(np.any, (prior.start, prior.transitions, prior.weights)))
            else None
        )


def _resolve_lengths(X: ArrayLike, y: ArrayLike | None, lengths: ArrayLike | None) -> ArrayLike | None:
    if lengths is not None or y is None or np.shape(y)[:1] == np.shape(X)[:1]:
        return lengths
    return y


def _require_choice(name: str, value: object) -> None:
    if value not in _CHOICES[name]:
        raise RegimesError(
            f"{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}.",
            reason="invalid_argument",
            argument=name,
            value=repr(value),
        )


def _to_matrix(X: ArrayLike) -> Matrix:
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and len(X):
        return X  # scikit-learn's checks take longer than filtering a short series.
    return np.asarray(check_array(X, dtype=np.float64, ensure_all_finite=False))


def _get_column_names(X: ArrayLike) -> list[str] | None:
    return [str(name) for name in X.columns] if hasattr(X, "columns") else None
