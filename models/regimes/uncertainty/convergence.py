"""MCMC convergence diagnostics (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).

Arrays of draws have the shape (chains, draws, Q), for Q quantities.
"""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from regimes.arrays import Matrix, Vector


def compute_r_hat_and_ess(draws: Matrix) -> tuple[Vector, Vector]:
    """Return each quantity's rank-normalized split R-hat and bulk effective sample size."""
    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    scores = _normalize_ranks(split)
    folded = _normalize_ranks(np.abs(split - np.median(split, axis=(0, 1))))
    return np.maximum(_compute_r_hat(scores), _compute_r_hat(folded)), _compute_ess(scores)


def _normalize_ranks(draws: Matrix) -> Matrix:
    """Return Φ⁻¹((rank - 3/8) / (n + 1/4)), with ranks taken over all chains."""
    count = draws.shape[0] * draws.shape[1]
    ranks = rankdata(draws.reshape(count, -1), axis=0).reshape(draws.shape)
    return np.asarray(ndtri((ranks - 3 / 8) / (count + 1 / 4)))


def _compute_variances(scores: Matrix) -> tuple[Vector, Vector]:
    """Return the within-chain variance W, which is kept positive, and the pooled variance (n - 1)W/n + B/n."""
    length = scores.shape[1]
    within = scores.var(axis=1, ddof=1).mean(axis=0) + 1e-12
    return within, within * (length - 1) / length + scores.mean(axis=1).var(axis=0, ddof=1)


def _compute_r_hat(scores: Matrix) -> Vector:
    within, pooled = _compute_variances(scores)
    return np.sqrt(pooled / within)


def _compute_ess(scores: Matrix) -> Vector:
    """Return chains × draws / (1 + 2 Σ autocorrelations), capped at chains × draws."""
    chains, length, _ = scores.shape
    within, pooled = _compute_variances(scores)
    power = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * length, axis=1)) ** 2
    autocovariance = np.fft.irfft(power.mean(axis=0), axis=0)[: length // 2 * 2] / length
    correlation = 1 - (within - autocovariance) / pooled
    # Geyer's initial monotone sequence: sums of adjacent lags are positive and decreasing, and the rest is noise.
    pairs = np.minimum.accumulate(np.maximum(correlation[::2] + correlation[1::2], 0), axis=0)
    return np.asarray(chains * length / np.maximum(2 * pairs.sum(axis=0) - 1, 1))
