"""The second stage of a Gaussian model's fit: the distribution of the inputs, in regimes that prices have determined.

A joint fit spends its states on whatever raises the likelihood most, and with several inputs that is their fat tails
and correlations rather than the market's volatility. So the regimes are fitted to the P price features x first. Then,
for the Q inputs z in regime k:

    z = a_k + B x + e, where e ~ N(0, S_k R S_k)

The slopes B and the correlations R are shared. The intercepts a_k are the regime's own, and so are the variances S_k²,
which are shrunk towards their mean. The result is again a multivariate normal in each regime.
"""

import numpy as np

from regimes.arrays import Matrix, Vector

# Below 1, an input that is constant in one regime, such as a policy rate, cannot rule that regime out by moving.
_REGIME_WEIGHT = 0.9
_MIN_VARIANCE_RATIO = 1e-6  # of an input's residual variance to its total variance


def extend_normals_to_inputs(
    observed: Matrix, weights: Matrix, means: Matrix, covariances: Matrix
) -> tuple[Matrix, Matrix]:
    """Return the (K, P + Q) means and (K, P + Q, P + Q) covariances whose first P features have the given moments.

    `observed` is (T, P + Q), with NaN for a missing value, and `weights` is the (T, K) regime probabilities.
    """
    prices, inputs = np.hsplit(observed, [means.shape[1]])
    if not inputs.size:
        return means, covariances
    prices, is_present = np.where(np.isnan(prices), weights @ means, prices), ~np.isnan(inputs)
    regressions = [
        _regress_within_regimes(column[rows], prices[rows], weights[rows])
        for column, rows in zip(inputs.T, is_present.T, strict=True)
    ]
    slopes, intercepts, variances = map(np.array, zip(*regressions, strict=True))  # (Q, P), (Q, K), (Q, K)
    residuals = np.nan_to_num(inputs - prices @ slopes.T - weights @ intercepts.T)
    shares = weights.mean(axis=0)
    pooled_variances = variances @ shares + _MIN_VARIANCE_RATIO * np.nanvar(inputs, axis=0)
    deviations = np.sqrt(_REGIME_WEIGHT * variances.T + (1 - _REGIME_WEIGHT) * pooled_variances)
    # With zeros for missing residuals, the correlations are positive definite for any pattern of missing values.
    scatter = residuals.T @ residuals + np.diag(_MIN_VARIANCE_RATIO * len(residuals) * pooled_variances)
    correlations = scatter / np.sqrt(np.outer(scatter.diagonal(), scatter.diagonal()))

    input_means = intercepts.T + means @ slopes.T
    cross = slopes @ covariances  # (K, Q, P)
    input_covariances = cross @ slopes.T + deviations[:, :, None] * correlations * deviations[:, None]
    joint = np.block([[covariances, cross.mT], [cross, input_covariances]])
    return np.hstack((means, input_means)), (joint + joint.mT) / 2


def _regress_within_regimes(values: Vector, prices: Matrix, weights: Matrix) -> tuple[Vector, Vector, Vector]:
    """Return the (P,) shared slopes of (T,) `values` on `prices`, and the (K,) intercepts and residual variances."""
    rows, weights = np.column_stack((prices, values)), weights + 1e-12
    counts = weights.sum(axis=0)
    centers = weights.T @ rows / counts[:, None]
    errors = rows - centers[:, None]  # (K, T, P + 1)
    scatters = (errors * weights.T[:, :, None]).mT @ errors
    scatter = scatters.sum(axis=0)
    slopes = np.linalg.lstsq(scatter[:-1, :-1], scatter[:-1, -1])[0]
    residual_weights = np.append(-slopes, 1.0)
    return slopes, centers @ residual_weights, scatters @ residual_weights @ residual_weights / counts
