"""A drop-in replacement for hmmlearn's `GaussianHMM`."""

from typing import Any, Self

import numpy as np
from hmmlearn.hmm import GaussianHMM as HmmlearnGaussianHMM
from numpy.typing import ArrayLike

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.gaussian import GaussianParameters
from regimes.components.emissions.multivariate_normal import compute_normal_log_densities
from regimes.constants import DEFAULT_START_COUNT, CovarianceType
from regimes.errors import RegimesError
from regimes.estimators.base_hmm import CompiledHmm, StrictConvergenceMonitor
from regimes.estimators.interop import compress_covariances, draw_normal, expand_covariances
from regimes.optimization.em import Parameters
from regimes.optimization.gaussian_step import GaussianSpec
from regimes.optimization.multi_start import MAX_ITERATIONS, TOLERANCE


class GaussianHMM(CompiledHmm, HmmlearnGaussianHMM):  # type: ignore[misc]
    """A hidden Markov model with Gaussian emissions: a drop-in replacement for hmmlearn's class.

    NaN is a missing value. States are sorted by the first feature's volatility, unless initial values or priors
    distinguish them. If means and covariances are set and omitted from `init_params`, a single EM run starts from them.

    Parameters
    ----------
    n_components : int or "auto", default 1
        The number of states, K. "auto" selects 1 to 6 by BIC.
    covariance_type : {"diag", "full", "spherical", "tied"}, default "diag"
    min_covar : float, optional
        A variance floor, in squared data units, that applies at every iteration. By default the floor is relative to
        the data's variance, and a start that reaches it is discarded.
    startprob_prior, transmat_prior : array_like, default 1.0
        Dirichlet concentrations.
    means_prior, means_weight : array_like, default 0
        The mean and the weight, in rows, of the normal prior on `means_`.
    covars_prior, covars_weight : array_like, default 0 and 1
        The scale, in squared data units, and the weight of the prior on `covars_`. The default is flat, unlike
        hmmlearn's, because no one scale suits all units.
    algorithm : {"viterbi", "map"}, default "viterbi"
        The decoder that `predict` uses.
    random_state : int or RandomState, optional
        None fits with a fixed seed.
    n_iter : int, default 2000
        The maximum number of EM iterations per start.
    tol : float, default 1e-5
        The gain per iteration, in nats, below which EM has converged.
    verbose : bool, default False
        Whether to print the best start's objective at each iteration.
    params, init_params : str, default "stmc"
        The parameters to estimate and to initialize: start, transitions, means, covariances.
    implementation : {"log", "scaling"}, default "log"
        Accepted for compatibility. Both give the same results.
    n_init : int, default 16
        The number of starts. The best one that is not degenerate is kept.

    Attributes
    ----------
    startprob_ : (K,) array
    transmat_ : (K, K) array
        Row-stochastic.
    means_ : (K, D) array
    covars_ : (K, D, D) array
    n_components_ : int
    log_likelihood_ : float
        Of the training rows, in nats.
    starts_agreeing_, starts_discarded_ : int
        The numbers of starts that reached the best optimum, and that were degenerate.
    """

    def __init__(
        self,
        n_components: int | str = 1,
        covariance_type: CovarianceType = "diag",
        min_covar: float | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0,
        means_weight: ArrayLike = 0,
        covars_prior: ArrayLike = 0,
        covars_weight: float = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = MAX_ITERATIONS,
        tol: float = TOLERANCE,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        n_init: int = DEFAULT_START_COUNT,
    ) -> None:
        super().__init__(
            n_components, covariance_type, min_covar, startprob_prior, transmat_prior, means_prior, means_weight,
            covars_prior, covars_weight, algorithm, random_state, n_iter, tol, verbose, params, init_params,
            implementation,
        )  # fmt: skip
        self.n_init = n_init
        self.monitor_ = StrictConvergenceMonitor(tol, n_iter, verbose)

    @classmethod
    def from_parameters(cls, parameters: GaussianParameters, covariance: CovarianceType = "full") -> Self:
        """Create a fitted estimator.

        Parameters
        ----------
        parameters : GaussianParameters
            The initial distribution, transition matrix, means and (K, D, D) covariances.
        covariance : {"full", "diag", "spherical", "tied"}, default "full"
            The covariance type, which the covariances must already satisfy.

        Returns
        -------
        GaussianHMM
        """
        model = cls(len(parameters.start), covariance)
        model._set_engine_parameters(parameters._asdict())
        return model

    @property
    def covars_(self) -> Matrix:
        """The (K, D, D) covariances. The setter also accepts hmmlearn's shape for the covariance type."""
        features = np.shape(self.means_)[1] if self.covariance_type == "spherical" else self._covars_.shape[-1]
        return expand_covariances(self._covars_, self.covariance_type, self.n_components_, features)

    @covars_.setter
    def covars_(self, covars: ArrayLike) -> None:
        values = np.array(covars, dtype=np.float64)
        if values.ndim == 3 and self.covariance_type != "full":
            compact = compress_covariances(values, self.covariance_type)
            if not np.array_equal(expand_covariances(compact, self.covariance_type, *values.shape[:2]), values):
                raise RegimesError(
                    f"These covariances are not {self.covariance_type}. Change covariance_type.",
                    reason="covariance_type_mismatch",
                    covariance_type=self.covariance_type,
                )
            values = compact
        try:
            self._make_hmmlearn_model().covars_ = values  # Runs hmmlearn's validation.
        except (ValueError, IndexError, TypeError) as error:
            raise RegimesError(
                f"covars_ has shape {values.shape}, and must be positive definite, as (states, features, features) "
                f"or in hmmlearn's shape for {self.covariance_type}: {error}.",
                reason="invalid_covariances",
                shape=values.shape,
                covariance_type=self.covariance_type,
            ) from None
        self._covars_ = values

    def _get_parameter_shapes(self, states: int, features: int) -> dict[str, tuple[int, ...]]:
        emission_shapes = {"means_": (states, features), "covars_": (states, features, features)}
        return super()._get_parameter_shapes(states, features) | emission_shapes

    def _to_engine_array(self, name: str, features: int) -> Matrix:
        if name == "covars_" and self.covariance_type == "spherical":
            return expand_covariances(self._covars_, "spherical", self.n_components_, features)
        return super()._to_engine_array(name, features)

    def _set_engine_parameters(self, parameters: Parameters) -> None:
        super()._set_engine_parameters(parameters)
        self.means_ = np.array(parameters["means"])
        self._covars_ = compress_covariances(parameters["covariances"], self.covariance_type)

    def _compute_log_likelihood(self, X: Matrix) -> Matrix:
        return compute_normal_log_densities(X, self.means_, self.covars_)

    def _generate_sample_from_state(self, state: int, random_state: np.random.RandomState) -> Vector:
        return draw_normal(self.means_[state], self.covars_[state], random_state)

    def _build_spec(self, states: int, features: int) -> GaussianSpec:
        diagonal, means_shape = self.covariance_type in ("diag", "spherical"), (states, features)
        scatter_shape = {"full": (states, features, features), "tied": (features, features)}
        scatter = self._validate_hyperparameter("covars_prior", scatter_shape.get(self.covariance_type, means_shape))
        prior = self._build_prior(
            states,
            means=self._validate_hyperparameter("means_prior", means_shape),
            means_weight=self._validate_hyperparameter("means_weight", means_shape if diagonal else (states, 1)),
            scatter=scatter[..., None] * np.eye(features) if diagonal else scatter,
            scatter_weight=np.maximum(
                self._validate_hyperparameter("covars_weight", ()) - (1 if diagonal else features), 0
            ),
        )
        return GaussianSpec(covariance=self.covariance_type, learn=self.params, prior=prior)

    def _make_hmmlearn_model(self) -> Any:
        return HmmlearnGaussianHMM(self.n_components_, self.covariance_type)
