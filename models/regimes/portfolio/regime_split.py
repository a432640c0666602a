"""The split of a basket's forecast by the regime of the next bar, into parts that mix back to it.

With probabilities p_k, regime k has the covariance a_k C + b_k R, where C and R are today's common and residual parts
and sum_k p_k a_k = sum_k p_k b_k = 1. The regime model gives a_k, as the index's variance given that regime. The
residuals follow as b_k ~ a_k^e, with the elasticity e that the basket has had.

A model of correlation instead sets the mean correlation, in each regime and overall, and keeps the variances.
"""

from collections.abc import Sequence

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.models.base import RegimeModel
from regimes.portfolio.risk import JointReturnDistribution

_PRIOR_ELASTICITY, _PRIOR_WEIGHT = 0.5, 0.01  # The weight is a sum of squared log variance ratios.
_MAX_BLEND = 0.999  # keeps a blended covariance positive definite


def split_by_index_variance(
    distribution: JointReturnDistribution, probabilities: Vector, index_variances: Vector, elasticity: float
) -> list[JointReturnDistribution]:
    """Return the distribution in each regime, given the regimes' (K,) `probabilities` and `index_variances`."""
    common, residual = (ratios / (probabilities @ ratios) for ratios in (index_variances, index_variances**elasticity))
    return [distribution.scale_variances(*factors) for factors in zip(common, residual, strict=True)]


def estimate_residual_elasticity(historical: Sequence[JointReturnDistribution]) -> float:
    """Return the slope, from 0 to 1, of the log residual variance on the log common variance across regimes."""
    scales = historical[0].covariance.diagonal()
    common = np.log([(regime.loadings[0] ** 2 / scales).sum() for regime in historical])
    residual = np.log([(regime.residual.diagonal() / scales).sum() for regime in historical])
    deviations = common - common.mean()
    slope = (deviations @ residual + _PRIOR_WEIGHT * _PRIOR_ELASTICITY) / (deviations @ deviations + _PRIOR_WEIGHT)
    return float(np.clip(slope, 0, 1))


def condition_correlations(model: RegimeModel, predicted: Matrix, horizon: int = 1) -> tuple[Matrix, Matrix]:
    """Return the (T, K) regime probabilities on the next bar, and the mean correlation over `horizon` given each.

    `predicted` is the (T, H) probabilities of the next bar's hidden state, in a model with `state_correlations`.
    """
    assert model.state_correlations is not None
    matrix, paths = model.transition_component.compute_matrices(np.empty((0, 0))), [model.state_correlations]
    for _ in range(horizon - 1):
        paths.append(matrix @ paths[-1])
    weights, membership = predicted + 1e-300, model.aggregate_probabilities(np.eye(len(matrix)))
    probabilities = weights @ membership
    return probabilities, weights * np.mean(paths, axis=0) @ membership / probabilities


def blend_correlations(covariances: Matrix, probabilities: Matrix, targets: Matrix) -> tuple[Matrix, Matrix]:
    """Return w and B for which w S + B has the variances of S, and the mean correlation that a regime model forecasts.

    For each of the (..., K) `targets`, the (..., N, N) `covariances` S are blended with perfect correlation, or with
    the lowest that all pairs can share. The blends are then mixed by `probabilities`. An asset may be NaN.
    """
    volatilities = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
    products = volatilities[..., None] * volatilities[..., None, :]
    counts = np.maximum(np.count_nonzero(~np.isnan(volatilities), axis=-1), 2)[..., None]
    current = (np.nansum(covariances / products, axis=(-2, -1))[..., None] - counts) / (counts * (counts - 1))
    lowest = -1 / (counts - 1)
    up, down = (
        (probabilities * np.clip((targets - current) / (limit - current), 0, _MAX_BLEND)).sum(axis=-1)[..., None, None]
        for limit in (1 + 1e-12, lowest - 1e-12)
    )
    opposed = np.where(np.eye(volatilities.shape[-1], dtype=bool), 1, lowest[..., None])
    return 1 - up - down, products * (up + down * opposed)


def impose_correlation(
    distribution: JointReturnDistribution, probabilities: Vector, targets: Vector
) -> JointReturnDistribution:
    """Apply `blend_correlations` to one distribution."""
    retained, addition = blend_correlations(distribution.covariance, probabilities, targets)
    return distribution.scale_variances(retained.item(), retained.item()).add_residual(addition)
