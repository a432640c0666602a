"""Fit `CovariateDynamics` by least squares."""

import numpy as np

from regimes.arrays import Matrix
from regimes.components.emissions.covariate_dynamics import CovariateDynamics, compute_shock_terms
from regimes.components.emissions.returns import ScaledReturns
from regimes.data import Sample

_MAX_PERSISTENCE = 0.998
_RIDGE_BARS = 1.0  # Covariates are correlated, so a short series would give large, offsetting coefficients.


def fit_covariate_dynamics(sample: Sample, returns: ScaledReturns, smoothed: Matrix) -> CovariateDynamics | None:
    """Fit by least squares, given the (T, K) `smoothed` probabilities. Return None if `sample` has no covariates."""
    state_count, covariate_count = smoothed.shape[1], sample.covariates.shape[1]
    if not covariate_count:
        return None
    distribution, centered = returns.predict_return(sample.covariates), returns.center_covariates(sample.covariates)
    shocks = np.einsum("tk,tk->t", smoothed, (sample.returns[:, None] - distribution.mean) / distribution.deviation)
    is_complete = ~np.isnan(shocks + sample.covariates.sum(axis=1))
    rows = np.flatnonzero(is_complete[:-1] & is_complete[1:])
    regressors, targets = np.column_stack((smoothed, centered))[rows], centered[rows + 1]

    ridge = np.diag([0.0] * state_count + list(_RIDGE_BARS * centered.var(axis=0)))
    coefficients = _solve_least_squares(regressors, targets, ridge)
    by_state, autoregression = coefficients[:state_count], coefficients[state_count:]
    persistence = np.abs(np.linalg.eigvals(autoregression)).max()
    if persistence > _MAX_PERSISTENCE:
        autoregression *= _MAX_PERSISTENCE / persistence
        by_state += _solve_least_squares(regressors[:, :state_count], targets - regressors @ coefficients)

    # Regress only the states' residuals on the shocks. In a joint fit, the shocks would absorb each transition into
    # stress. Simulated stress, whose shocks are of ordinary size, would then be barely more volatile than calm.
    shock_terms = np.column_stack(compute_shock_terms(shocks[rows]))
    mean_shock_terms, residuals = shock_terms.sum(axis=0) / max(len(rows), 1), targets - regressors @ coefficients
    by_shock = _solve_least_squares(shock_terms - mean_shock_terms, residuals)
    residuals -= (shock_terms - mean_shock_terms) @ by_shock
    variances, eigenvectors = np.linalg.eigh(residuals.T @ residuals / max(len(rows), 1))
    noise = eigenvectors[:, -1] * np.sqrt(max(variances[-1], 0.0))
    return CovariateDynamics(
        by_state=(by_state - mean_shock_terms @ by_shock).tolist(),
        by_covariate=autoregression.T.tolist(),
        by_shock=by_shock.T.tolist(),
        by_noise=(noise * np.copysign(1, noise[0])).tolist(),
        bounds=(2 * np.abs(centered).max(axis=0)).tolist(),
    )


def _solve_least_squares(regressors: Matrix, targets: Matrix, ridge: Matrix | float = 0.0) -> Matrix:
    return np.asarray(np.linalg.lstsq(regressors.T @ regressors + ridge, regressors.T @ targets)[0], np.float64)
