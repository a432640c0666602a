"""A drop-in replacement for hmmlearn's `GMMHMM`."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from hmmlearn.hmm import GMMHMM as HmmlearnGMMHMM
from numpy.typing import ArrayLike

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.gaussian_mixture import compute_mixture_log_densities
from regimes.constants import DEFAULT_START_COUNT, CovarianceType
from regimes.errors import RegimesError
from regimes.estimators.base_hmm import CompiledHmm, StrictConvergenceMonitor
from regimes.estimators.interop import compress_covariances, draw_normal, expand_covariances
from regimes.optimization.em import Parameters
from regimes.optimization.gaussian_step import GaussianSpec
from regimes.optimization.multi_start import MAX_ITERATIONS, TOLERANCE


class GMMHMM(CompiledHmm, HmmlearnGMMHMM):  # type: ignore[misc]
    """A hidden Markov model with Gaussian mixture emissions: a drop-in replacement for hmmlearn's class.

    NaN is a missing value. Parameters and attributes that are not listed are those of `regimes.GaussianHMM`.

    Parameters
    ----------
    n_mix : int, default 1
        The number of mixture components per state, M.
    weights_prior : array_like, default 1.0
        The Dirichlet concentration of `weights_`.
    covars_prior, covars_weight : array_like, optional
        As in hmmlearn: the inverse gamma's shape and scale for "diag" and "spherical", and otherwise the inverse
        Wishart's scale and degrees of freedom. None is a flat prior.
    covariance_type : {"diag", "full", "spherical", "tied"}, default "diag"
        "tied" shares a covariance among the components of each state.
    params, init_params : str, default "stmcw"
        The parameters to estimate and to initialize: start, transitions, means, covariances, weights.

    Attributes
    ----------
    weights_ : (K, M) array
    means_ : (K, M, D) array
    covars_ : array
        (K, M, D) if "diag", (K, M, D, D) if "full", (K, M) if "spherical", and (K, D, D) if "tied".
    """

    _PARAMETERS: ClassVar[dict[str, tuple[str, str]]] = CompiledHmm._PARAMETERS | {"w": ("weights_", "weights")}

    def __init__(
        self,
        n_components: int | str = 1,
        n_mix: int = 1,
        min_covar: float | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        weights_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0.0,
        means_weight: ArrayLike = 0.0,
        covars_prior: ArrayLike | None = None,
        covars_weight: ArrayLike | None = None,
        algorithm: str = "viterbi",
        covariance_type: CovarianceType = "diag",
        random_state: Any = None,
        n_iter: int = MAX_ITERATIONS,
        tol: float = TOLERANCE,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
        n_init: int = DEFAULT_START_COUNT,
    ) -> None:
        super().__init__(
            n_components, n_mix, min_covar, startprob_prior, transmat_prior, weights_prior, means_prior, means_weight,
            covars_prior, covars_weight, algorithm, covariance_type, random_state, n_iter, tol, verbose, params,
            init_params, implementation,
        )  # fmt: skip
        self.n_init = n_init
        self.monitor_ = StrictConvergenceMonitor(tol, n_iter, verbose)

    def _check_choices(self) -> None:
        super()._check_choices()
        if not (isinstance(self.n_mix, Integral) and int(self.n_mix) >= 1):
            raise RegimesError(
                f"n_mix must be a positive integer, not {self.n_mix!r}.",
                reason="invalid_argument",
                argument="n_mix",
                value=repr(self.n_mix),
            )

    def _get_parameter_shapes(self, states: int, features: int) -> dict[str, tuple[int, ...]]:
        weights_shape = states, self.n_mix
        covariance_shapes = {
            "full": (*weights_shape, features, features),
            "tied": (states, features, features),
            "diag": (*weights_shape, features),
        }
        emission_shapes = {
            "weights_": weights_shape,
            "means_": (*weights_shape, features),
            "covars_": covariance_shapes.get(self.covariance_type, weights_shape),
        }
        return super()._get_parameter_shapes(states, features) | emission_shapes

    def _to_engine_array(self, name: str, features: int) -> Matrix:
        values = super()._to_engine_array(name, features)
        if name == "covars_":
            return np.concatenate(
                [
                    expand_covariances(state_covariances, self.covariance_type, self.n_mix, features)
                    for state_covariances in values
                ]
            )
        return values.reshape(-1, features) if name == "means_" else values

    def _set_engine_parameters(self, parameters: Parameters) -> None:
        super()._set_engine_parameters(parameters)
        self.weights_ = np.array(parameters["weights"])
        self.means_ = np.array(parameters["means"]).reshape(*self.weights_.shape, -1)
        by_state = np.split(parameters["covariances"], len(self.weights_))
        self.covars_ = np.array(
            [compress_covariances(state_covariances, self.covariance_type) for state_covariances in by_state]
        )

    def _get_means_and_covariances(self) -> tuple[Matrix, Matrix]:
        return self._to_engine_array("means_", self.n_features), self._to_engine_array("covars_", self.n_features)

    def _compute_log_likelihood(self, X: Matrix) -> Matrix:
        return compute_mixture_log_densities(X, self.weights_, *self._get_means_and_covariances())

    def _generate_sample_from_state(self, state: int, random_state: np.random.RandomState) -> Vector:
        component = random_state.choice(self.n_mix, p=self.weights_[state])
        state_covariances = np.asarray(self.covars_[state])
        covariances = expand_covariances(state_covariances, self.covariance_type, self.n_mix, self.n_features)
        return draw_normal(self.means_[state, component], covariances[component], random_state)

    def _build_spec(self, states: int, features: int) -> GaussianSpec:
        weights_shape = states, self.n_mix

        def flatten_components(values: Matrix | float, *axes: int) -> Matrix:
            return np.broadcast_to(values, (*weights_shape, *axes)).reshape(-1, *axes)

        scatter, weight = self._convert_covariance_prior(states, features)
        prior = self._build_prior(
            states,
            weights=self._validate_hyperparameter("weights_prior", weights_shape) - 1.0,
            means=flatten_components(
                self._validate_hyperparameter("means_prior", (*weights_shape, features)), features
            ),
            means_weight=flatten_components(
                self._validate_hyperparameter("means_weight", weights_shape)[..., None], features
            ),
            scatter=flatten_components(scatter, features, features),
            scatter_weight=flatten_components(weight, features),
        )
        return GaussianSpec(
            covariance=self.covariance_type, learn=self.params, prior=prior, mixture_size=int(self.n_mix)
        )

    def _convert_covariance_prior(self, states: int, features: int) -> tuple[Matrix, Matrix]:
        """Return the prior's additions to each component's scatter matrix and row count. None adds nothing."""
        covariance_type, shape = self.covariance_type, self._get_parameter_shapes(states, features)["covars_"]

        def convert_hyperparameter(name: str, shape: tuple[int, ...], multiplier: float, offset: float) -> Matrix:
            return np.zeros(shape) + (
                0 if getattr(self, name) is None else multiplier * self._validate_hyperparameter(name, shape) + offset
            )

        if covariance_type in ("diag", "spherical"):  # inverse gamma: the prior is its shape, and the weight its scale
            factor = 2 / features if covariance_type == "spherical" else 2
            scale = convert_hyperparameter("covars_weight", shape, factor, 0)
            pseudo_rows = convert_hyperparameter("covars_prior", shape, factor, 1 + factor)
            feature_shape = (states, self.n_mix, -1)
            return scale.reshape(*feature_shape, 1) * np.eye(features), pseudo_rows.reshape(feature_shape)
        # inverse Wishart: the weight is its degrees of freedom
        scale = convert_hyperparameter("covars_prior", shape, 1, 0)
        pseudo_rows = convert_hyperparameter(
            "covars_weight", shape[:-2], 1, features + 1 + (self.n_mix if covariance_type == "tied" else 1)
        )
        return scale.reshape(states, -1, features, features), pseudo_rows.reshape(states, -1, 1)

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        """hmmlearn counts the mixture weights of only one state."""
        return super()._get_n_fit_scalars_per_param() | {"w": self.n_components_ * (int(self.n_mix) - 1)}

    def _make_hmmlearn_model(self) -> Any:
        return HmmlearnGMMHMM(self.n_components_, self.n_mix, covariance_type=self.covariance_type)
