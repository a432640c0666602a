"""The EM step for Gaussian mixture emissions."""

from regimes.arrays import Matrix
from regimes.components.emissions.gaussian_mixture import mix_log_densities
from regimes.components.emissions.multivariate_normal import TiledObservations
from regimes.inference import Smoother
from regimes.kernels.simd import allocate_tiled
from regimes.optimization.dirichlet import (
    broadcast_prior,
    compute_log_dirichlet,
    project_probabilities,
    reestimate_probabilities,
)
from regimes.optimization.em import Parameters
from regimes.optimization.gaussian_step import GaussianLimits, GaussianPrior, GaussianSpec, GaussianStep


class GaussianMixtureStep(GaussianStep):
    """Also estimates `weights (K, M)`. State k has components kM to kM + M - 1."""

    def __init__(self, data: TiledObservations, state_count: int, spec: GaussianSpec, limits: GaussianLimits) -> None:
        mixture_size = spec.mixture_size or 1
        super().__init__(data, state_count * mixture_size, spec, limits)
        self._responsibilities = allocate_tiled(state_count * mixture_size, data.row_count)
        self._weights_prior = broadcast_prior((spec.prior or GaussianPrior()).weights, (state_count, mixture_size))

    def write_log_densities(self, parameters: Parameters, log_densities: Matrix) -> None:
        super().write_log_densities(parameters, self._responsibilities)
        mix_log_densities(parameters["weights"], self._row_count, self._responsibilities, log_densities)

    def run_m_step(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        weights = parameters["weights"].copy()
        self._responsibilities.reshape(*weights.shape, -1)[:] *= posterior.smoothed[:, None]
        normal_parameters = self._update_normals(parameters, self._responsibilities)
        if "w" in self._spec.learn:
            reestimate_probabilities(
                self._moments[:, -1, -1].reshape(weights.shape).copy(), self._weights_prior, weights
            )
        return normal_parameters | {"weights": weights}

    def compute_log_prior(self, parameters: Parameters) -> float:
        weights_log_prior = (
            compute_log_dirichlet(self._weights_prior, parameters["weights"]) if self._spec.prior else 0.0
        )
        return super().compute_log_prior(parameters) + weights_log_prior

    def project_parameters(self, extrapolated: Parameters, previous: Parameters) -> Parameters:
        return {"weights": project_probabilities(extrapolated["weights"], previous["weights"])}
