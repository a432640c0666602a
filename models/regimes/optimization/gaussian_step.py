"""The EM step for multivariate normal emissions, with its options, priors and constraints.

Shapes: N normal distributions (one per state, or one per state and mixture component), D features.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.multivariate_normal import (
    NormalWorkspace,
    TiledObservations,
    compute_whitening_matrices,
)
from regimes.constants import CovarianceType
from regimes.inference import Smoother
from regimes.kernels.compilation import kernel
from regimes.optimization.dirichlet import broadcast_prior
from regimes.optimization.em import EmissionStep, Parameters
from regimes.optimization.multi_start import DegenerateStartError

# A state with so few rows, and so little variance relative to the average, is probably a chance cluster of values.
_SPIKE_MAX_ROWS, _SPIKE_MAX_VARIANCE_RATIO = 25, 0.02


@dataclass(frozen=True)
class GaussianPrior:
    """Pseudo-observations that are added to the expected statistics. Each is a scalar or shaped like its parameter."""

    start: Matrix | float = 0.0
    transitions: Matrix | float = 0.0
    weights: Matrix | float = 0.0  # of the mixture components within a state
    means: Matrix | float = 0.0
    means_weight: Matrix | float = 0.0
    scatter: Matrix | float = 0.0  # added to each normal's scatter matrix, or once to a tied group's
    scatter_weight: Matrix | float = 0.0  # shaped like the means
    ridge: float = 0.0  # added to the diagonal of the estimated covariance

    @property
    def has_normal_prior(self) -> bool:
        return any(np.any(value) for value in (self.means_weight, self.scatter, self.scatter_weight))


@dataclass(frozen=True)
class GaussianSpec:
    """The structure of a Gaussian model.

    `learn` lists the parameters to estimate, as hmmlearn's letters: start, transitions, means, covariances, weights.
    """

    has_memory: bool = True
    covariance: CovarianceType = "full"
    learn: str = "stmcw"
    prior: GaussianPrior | None = None
    mixture_size: int | None = None  # mixture components per state; tied covariances are shared within a state

    def count_free_parameters(self, state_count: int, feature_count: int) -> int:
        normal_count, triangle = state_count * (self.mixture_size or 1), feature_count * (feature_count + 1) // 2
        tied_count = triangle * normal_count // self.get_tie_group_size(normal_count)
        covariance_counts = {
            "full": normal_count * triangle,
            "tied": tied_count,
            "diag": normal_count * feature_count,
            "spherical": normal_count,
        }
        transition_count = state_count * (state_count - 1) if self.has_memory else 0
        return normal_count - 1 + transition_count + normal_count * feature_count + covariance_counts[self.covariance]

    def get_tie_group_size(self, normal_count: int) -> int:
        """Return the number of consecutive normals that share a covariance."""
        return (self.mixture_size or normal_count) if self.covariance == "tied" else 1

    def constrain_covariances(self, covariances: Matrix) -> Matrix:
        """Project (N, D, D) `covariances` onto this covariance type, weighting the normals equally."""
        identity = np.eye(covariances.shape[-1])
        if self.covariance == "tied":
            group_size = min(self.get_tie_group_size(len(covariances)), len(covariances))
            return np.repeat(covariances.reshape(-1, group_size, *identity.shape).mean(axis=1), group_size, axis=0)
        if self.covariance == "spherical":
            return np.asarray(covariances.diagonal(axis1=1, axis2=2).mean(axis=1)[:, None, None] * identity)
        return covariances * identity if self.covariance == "diag" else covariances


@dataclass(frozen=True)
class GaussianLimits:
    """Every covariance must exceed `floor (D, D)` in all directions, and every normal needs `min_rows` of weight."""

    floor: Matrix
    floor_is_fatal: bool  # whether a start that reaches the floor is discarded, rather than clamped
    min_rows: float
    forbids_spikes: bool = False

    def apply_floor(self, covariances: Matrix) -> Matrix:
        """Return the maximum-likelihood covariances subject to the floor, by clipping generalized eigenvalues."""
        root, inverse = self._floor_factors
        eigenvalues, eigenvectors = np.linalg.eigh(inverse @ covariances @ inverse.T)
        factors = root @ eigenvectors * np.sqrt(np.maximum(eigenvalues, 1.0))[:, None, :]
        return np.asarray(factors @ factors.mT)

    @cached_property
    def _floor_factors(self) -> tuple[Matrix, Matrix]:
        root = np.asarray(np.linalg.cholesky(self.floor), np.float64)
        return root, np.asarray(np.linalg.inv(root), np.float64)


class GaussianStep(EmissionStep):
    """Estimates `means (N, D)` and `covariances (N, D, D)`, which are full matrices for every covariance type."""

    def __init__(self, data: TiledObservations, normal_count: int, spec: GaussianSpec, limits: GaussianLimits) -> None:
        prior, feature_count = spec.prior or GaussianPrior(), data.feature_count
        self._row_count, self._spec, self._limits, self._ridge = data.row_count, spec, limits, float(prior.ridge)
        self._tie_group_size, self._has_prior = spec.get_tie_group_size(normal_count), prior.has_normal_prior
        self._prior = (
            broadcast_prior(prior.means, (normal_count, feature_count)),
            broadcast_prior(prior.means_weight, (normal_count, feature_count)),
            broadcast_prior(prior.scatter, (normal_count, feature_count, feature_count)) / self._tie_group_size,
            broadcast_prior(prior.scatter_weight, (normal_count, feature_count)) / self._tie_group_size,
        )
        self._floor = np.tile(limits.floor, (normal_count, 1, 1))  # Broadcasting takes as long as a small M-step.
        self._learn = "m" in spec.learn, "c" in spec.learn
        self._covariance_form = spec.covariance in ("diag", "spherical"), spec.covariance == "spherical"
        self._workspace = NormalWorkspace(data, normal_count, self._covariance_form[0])
        self._moments = np.zeros((normal_count, feature_count + 1, feature_count + 1))
        self._whiteners = np.zeros((normal_count, feature_count, feature_count))
        self._log_normalizers = np.empty(normal_count)

    def write_log_densities(self, parameters: Parameters, log_densities: Matrix) -> None:
        if not self._workspace.write_log_densities(parameters["means"], parameters["covariances"], log_densities):
            raise DegenerateStartError(
                "one regime's covariance was not positive definite", "covariance_not_positive_definite"
            )

    def run_m_step(self, parameters: Parameters, posterior: Smoother) -> Parameters:
        return self._update_normals(parameters, posterior.smoothed)

    def _update_normals(self, parameters: Parameters, responsibilities: Matrix) -> Parameters:
        means, covariances, limits = parameters["means"].copy(), parameters["covariances"].copy(), self._limits
        self._workspace.write_moments(responsibilities, self._moments)
        min_weight = _write_normal_estimates(
            self._moments,
            *self._prior,
            self._ridge,
            *self._learn,
            *self._covariance_form,
            self._tie_group_size,
            means,
            covariances,
        )
        if min_weight < limits.min_rows:
            raise DegenerateStartError(
                f"one regime had fewer than {limits.min_rows:g} of {self._row_count} rows",
                "state_too_small",
                min_rows=limits.min_rows,
                row_count=self._row_count,
            )
        if limits.forbids_spikes and has_spike(self._moments[:, -1, -1], covariances):
            raise DegenerateStartError("one regime consisted of a few nearly equal values", "variance_spike")
        if self._learn[1] and not compute_whitening_matrices(
            covariances - self._floor, self._whiteners, self._log_normalizers
        ):
            if limits.floor_is_fatal or not np.isfinite(covariances).all():
                raise DegenerateStartError(
                    "one regime's variance collapsed onto repeated or collinear values", "variance_collapsed"
                )
            is_below_floor = np.isnan(self._log_normalizers)
            covariances[is_below_floor] = limits.apply_floor(covariances[is_below_floor])
            covariances = self._spec.constrain_covariances(covariances)
        return {"means": means, "covariances": covariances}

    def compute_log_prior(self, parameters: Parameters) -> float:
        if not self._has_prior:
            return 0.0
        prior_means, means_weight, scatter, scatter_weight = self._prior
        compute_whitening_matrices(parameters["covariances"], self._whiteners, self._log_normalizers)
        whiteners, scaled_offsets = self._whiteners, np.sqrt(means_weight) * (parameters["means"] - prior_means)
        squares = np.square(whiteners @ scaled_offsets[..., None]).sum() + np.vdot(whiteners @ scatter, whiteners)
        return float(np.vdot(scatter_weight, np.log(whiteners.diagonal(axis1=1, axis2=2))) - squares / 2)

    def compute_parameter_scales(self, parameters: Parameters) -> Parameters:
        deviations = np.sqrt(parameters["covariances"].diagonal(axis1=1, axis2=2))
        return {"means": deviations, "covariances": deviations[:, :, None] * deviations[:, None]}


def has_spike(row_counts: Vector, covariances: Matrix) -> bool:
    """Return whether a normal has both few rows and a tiny variance. `row_counts (N,)` are the expected counts."""
    variances = covariances.diagonal(axis1=1, axis2=2)
    return min(row_counts.tolist()) < _SPIKE_MAX_ROWS and bool(
        (
            variances[row_counts < _SPIKE_MAX_ROWS]
            < _SPIKE_MAX_VARIANCE_RATIO * (row_counts @ variances) / row_counts.sum()
        ).any()
    )


@kernel
def _write_normal_estimates(
    moments: Matrix,
    prior_means: Matrix,
    means_weight: Matrix,
    prior_scatter: Matrix,
    scatter_weight: Matrix,
    ridge: float,
    learn_means: bool,
    learn_covariances: bool,
    diagonal: bool,
    spherical: bool,
    tie_group_size: int,
    means: Matrix,
    covariances: Matrix,
) -> float:
    """Overwrite `means (N, D)` and `covariances (N, D, D)` with their MAP estimates. Return the smallest weight n.

        mean = (sum_t w x + means_weight * prior_mean) / (n + means_weight), where n = sum_t w
        scatter = sum_t w (x - mean)(x - mean)' + means_weight (mean - prior_mean)(mean - prior_mean)' + prior_scatter
        covariance = scatter / (n + scatter_weight) + ridge * I

    `moments (N, D + 1, D + 1)` comes from `NormalWorkspace.write_moments`, and is overwritten. Each group of
    `tie_group_size` normals pools its scatter and weights. A normal with no weight is unchanged.
    """
    normal_count, feature_count = means.shape
    min_weight = np.inf
    for k in range(normal_count):
        weight = moments[k, feature_count, feature_count]
        min_weight = weight if weight < min_weight else min_weight
        # Store the shifts of the means in the last column of `moments`, and the scatter in place of the squares.
        for i in range(feature_count):
            prior_offset, mass = means_weight[k, i] * (prior_means[k, i] - means[k, i]), weight + means_weight[k, i]
            shift = (moments[k, feature_count, i] + prior_offset) / mass if learn_means and mass > 1e-10 else 0.0
            moments[k, i, feature_count] = shift
            means[k, i] += shift
            for j in range(i if diagonal else 0, i + 1):
                other_shift = moments[k, j, feature_count]
                scatter = (
                    moments[k, i, j] - shift * moments[k, feature_count, j] - other_shift * moments[k, feature_count, i]
                )
                from_prior = means_weight[k, i] * (means[k, i] - prior_means[k, i]) * (means[k, j] - prior_means[k, j])
                moments[k, i, j] = scatter + weight * shift * other_shift + from_prior + prior_scatter[k, i, j]
    for k in range(normal_count if learn_covariances else 0):
        group = range(k - k % tie_group_size, k - k % tie_group_size + tie_group_size)
        for i in range(feature_count):
            weight = 0.0
            for n in group:
                weight += moments[n, feature_count, feature_count] + scatter_weight[n, i]
            for j in range(i if diagonal else 0, i + 1 if weight > 1e-10 else 0):
                scatter = 0.0
                for c in range(feature_count) if spherical else group:
                    scatter += moments[k, c, c] / feature_count if spherical else moments[c, i, j]
                covariances[k, i, j] = covariances[k, j, i] = scatter / weight + (ridge if i == j else 0.0)
    return min_weight
