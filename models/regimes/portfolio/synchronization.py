"""The correction of correlations for markets that close at different hours.

News after one market's close reaches its price a bar late, so part of its covariance with a later market appears at a
lag of one bar. With G0 and G1 the covariances at lags 0 and 1, simultaneous closes would have G0 + G1 + G1' (Burns,
Engle and Mezrich 1998). G1 is estimated on the leading principal components, which bounds its noise for any number of
assets. It is used only if it is significantly asymmetric, that is, if some assets lead others.
"""

import numpy as np
from scipy.special import chdtri

from regimes.arrays import Matrix
from regimes.data.spacing import TRADING_DAYS

_BLOCK_BARS = 21  # Returns are divided by their size within such a block, so that no crisis dominates.
ESTIMATION_INTERVAL_BARS = 3 * _BLOCK_BARS
_MIN_WINDOW_BARS, _MAX_WINDOW_BARS = 6 * _BLOCK_BARS, 60 * _BLOCK_BARS
_MAX_COMPONENTS, _POWER_ITERATIONS = 6, 4
_MIN_COMPONENT_VARIANCE = 0.05  # relative to one asset's; a smaller component is the spread of near duplicates
_SIGNIFICANCE = 0.005
_MIN_LEAD = 0.1  # of the largest difference between two assets' lagged correlations
_MIN_VARIANCE_RATIO = 0.1  # keeps the corrected matrix positive definite


def estimate_synchronizer(returns: Matrix, periods_per_year: float) -> Matrix | None:
    """Return the (N, N) matrix M for which M G0 M' = G0 + G1 + G1' in standard units, or None if no asset leads.

    `returns` (T, N) start at the basket's first bar. The estimate changes only every `ESTIMATION_INTERVAL_BARS`.
    """
    stop = len(returns) - len(returns) % ESTIMATION_INTERVAL_BARS
    if stop < _MIN_WINDOW_BARS or periods_per_year < TRADING_DAYS:
        return None
    standardized = _standardize_blocks(returns[max(stop - _MAX_WINDOW_BARS, 0) : stop])
    directions, deviations = _find_principal_components(standardized)
    if (size := len(deviations)) < 2:
        return None
    scores, loadings = standardized @ directions / deviations, directions * deviations
    lagged = scores[1:].T @ scores[:-1] / len(scores)
    asymmetry = lagged - lagged.T
    statistic = len(scores) * np.square(asymmetry).sum() / 4  # chi-squared if no asset leads
    if (
        statistic < chdtri(size * (size - 1) / 2, _SIGNIFICANCE)
        or (loadings @ asymmetry @ loadings.T).max() < _MIN_LEAD
    ):
        return None
    ratios, axes = np.linalg.eigh(np.eye(size) + lagged + lagged.T)
    change = axes * (np.sqrt(np.maximum(ratios, _MIN_VARIANCE_RATIO)) - 1) @ axes.T
    synchronizer: Matrix = np.eye(returns.shape[1]) + loadings @ change @ (directions / deviations).T
    return synchronizer


def compute_synchronizing_map(covariances: Matrix, synchronizer: Matrix, horizon: int = 1) -> Matrix:
    """Return the (..., N, N) maps A for which A S A' has the corrected correlations and the variances of S.

    Over a `horizon` of several bars, an asset whose own returns are positively autocorrelated also gains variance.
    An asset whose row of `covariances` is NaN has no effect on the others.
    """
    covariances = np.nan_to_num(covariances)
    volatilities = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
    maps = synchronizer / np.where(volatilities > 0, volatilities, np.inf)[..., None, :]
    variance_ratios = ((maps @ covariances) * maps).sum(axis=-1)
    gains = 1 + np.maximum(variance_ratios - 1, 0) * (horizon - 1) / horizon
    scales = volatilities * np.sqrt(gains / np.where(variance_ratios > 0, variance_ratios, 1))
    rescaled: Matrix = maps * scales[..., None]
    return rescaled


def synchronize_covariances(covariances: Matrix, returns: Matrix, periods_per_year: float) -> None:
    """Correct, in place, the (R, N, N) `covariances` at the closes of the last R rows of `returns` (T, N)."""
    offset = len(returns) - len(covariances) + 1  # the number of bars that the first forecast has seen
    for bar_count in range(offset - offset % ESTIMATION_INTERVAL_BARS, len(returns) + 1, ESTIMATION_INTERVAL_BARS):
        if (synchronizer := estimate_synchronizer(returns[:bar_count], periods_per_year)) is not None:
            block = covariances[max(bar_count - offset, 0) : bar_count - offset + ESTIMATION_INTERVAL_BARS]
            maps = compute_synchronizing_map(block, synchronizer)
            corrected = maps @ np.nan_to_num(block) @ maps.mT
            block[:] = np.where(np.isnan(block), np.nan, (corrected + corrected.mT) / 2)


def _standardize_blocks(returns: Matrix) -> Matrix:
    """Divide each asset's returns by their root mean square in each block. A missing return becomes 0."""
    blocks = np.where(np.isnan(returns), 0.0, returns).reshape(-1, _BLOCK_BARS, returns.shape[1])
    sizes = np.sqrt(np.einsum("bti,bti->bi", blocks, blocks) / _BLOCK_BARS)
    standardized: Matrix = (blocks / np.where(sizes > 0, sizes, 1.0)[:, None]).reshape(returns.shape)
    return standardized


def _find_principal_components(standardized: Matrix) -> tuple[Matrix, Matrix]:
    """Return the (N, K) directions and (K,) standard deviations of the leading components, by subspace iteration."""
    scores = np.random.default_rng(0).standard_normal((len(standardized), _MAX_COMPONENTS))
    for _ in range(_POWER_ITERATIONS if standardized.shape[1] > _MAX_COMPONENTS else 1):
        basis = np.linalg.qr(standardized.T @ scores).Q
        scores = standardized @ basis
    variances, axes = np.linalg.eigh(scores.T @ scores / len(scores))
    is_material = variances > _MIN_COMPONENT_VARIANCE
    return basis @ axes[:, is_material], np.sqrt(variances[is_material])
