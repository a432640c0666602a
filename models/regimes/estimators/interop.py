"""Conventions of scikit-learn and hmmlearn that the estimators share: seeds, state counts and covariance shapes."""

import warnings
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from regimes.arrays import Matrix, Vector
from regimes.errors import RegimesError
from regimes.optimization.em import Parameters
from regimes.optimization.multi_start import OptimizationResult

AUTO_COMPONENTS = range(1, 7)


def derive_seed(random_state: Any) -> int:
    """Derive an integer seed from `random_state`. None gives a fixed seed, so that fits are reproducible."""
    return 0 if random_state is None else int(check_random_state(random_state).randint(2**31))


def get_candidate_state_counts(n_components: Any, initial_parameters: dict[str, Matrix]) -> range:
    """Validate `n_components`, and return the state counts to compare by BIC."""
    if isinstance(n_components, Integral) and int(n_components) >= 1:
        return range(int(n_components), int(n_components) + 1)
    if n_components != "auto":
        raise RegimesError(
            f'n_components must be a positive integer or "auto", not {n_components!r}.',
            reason="invalid_argument",
            argument="n_components",
            value=repr(n_components),
        )
    if initial_parameters:
        raise RegimesError(
            f'n_components="auto" cannot be combined with initial {", ".join(initial_parameters)}. Use an integer.',
            reason="auto_with_initial_parameters",
            parameters=list(initial_parameters),
        )
    return AUTO_COMPONENTS


def expand_covariances(compact: Any, covariance_type: str, state_count: int, feature_count: int) -> Matrix:
    """Convert from scikit-learn's and hmmlearn's shape for `covariance_type` to (K, D, D)."""
    values = np.asarray(compact, dtype=np.float64)
    if covariance_type in ("diag", "spherical"):
        return np.asarray(values.reshape(state_count, -1, 1) * np.eye(feature_count))
    return np.repeat(values[None], state_count, axis=0) if covariance_type == "tied" else values.copy()


def compress_covariances(full: Matrix, covariance_type: str) -> Matrix:
    """Invert `expand_covariances`."""
    forms = {"full": full, "tied": full[0], "diag": full.diagonal(axis1=1, axis2=2), "spherical": full[:, 0, 0]}
    return np.array(forms[covariance_type])


def draw_normal(mean: Vector, covariance: Matrix, random: np.random.RandomState) -> Vector:
    """Draw the same value as `random.multivariate_normal`, without refactoring `covariance` on every call."""
    return np.asarray(mean + random.standard_normal(len(mean)) @ _factor_covariance(covariance.tobytes(), len(mean)))


@lru_cache(maxsize=128)
def _factor_covariance(covariance: bytes, feature_count: int) -> Matrix:
    _, variances, axes = np.linalg.svd(np.frombuffer(covariance).reshape(feature_count, feature_count))
    return np.asarray(np.sqrt(variances)[:, None] * axes)


def record_search_result(estimator: Any, result: OptimizationResult[Parameters]) -> None:
    """Set the search diagnostics on `estimator`, and issue the notes of `result` as warnings."""
    estimator.log_likelihood_ = result.log_likelihood
    estimator.starts_agreeing_, estimator.starts_discarded_ = result.starts_agreeing, result.starts_discarded
    for note in result.notes:
        warnings.warn(note, stacklevel=3)


def warn_not_converged(iterations: int, argument: str) -> None:
    message = f"The best start did not converge in {iterations} iterations. Increase {argument} or tol."
    warnings.warn(message, ConvergenceWarning, stacklevel=3)


def require_same_column_order(names: list[str] | None, fitted_names: list[str] | None) -> None:
    if names and fitted_names and names != fitted_names and sorted(names) == sorted(fitted_names):
        raise RegimesError(
            f"The columns are {names}, but were {fitted_names} in the fit. Reorder them to match.",
            reason="column_order_mismatch",
            columns=names,
            fitted_columns=fitted_names,
        )
