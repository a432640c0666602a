"""Detection of collinear columns, on which a covariance or a regression cannot be estimated."""

from collections.abc import Sequence

import numpy as np

from regimes.arrays import Matrix
from regimes.errors import RegimesError, format_names

_MIN_SHARED_ROWS = 30  # needed to compare two columns that have missing values


def require_distinct_columns(values: Matrix, names: Sequence[str], *, jointly: bool, where: str = "") -> None:
    """Raise `RegimesError` if two columns of `values (T, D)` are perfectly correlated. NaN is a missing value.

    With `jointly`, also if a column is a linear combination of several others. `where` is a phrase for the message,
    with a leading space, that identifies the rows.
    """
    if len(names) < 2:
        return
    is_observed = ~np.isnan(values.T)
    centered = np.where(is_observed, values.T, 0.0)
    centered = (
        centered - centered.sum(axis=1, keepdims=True) / np.maximum(is_observed.sum(axis=1, keepdims=True), 1)
    ) * is_observed
    centered, indicators = np.ascontiguousarray(centered), is_observed.astype(np.float64, order="C")
    # Entry (i, j) is computed over the rows in which both columns are observed.
    shared_counts, sums = indicators @ indicators.T, centered @ indicators.T
    means = sums / np.maximum(shared_counts, 1)
    products, squares = centered @ centered.T - sums * means.T, np.square(centered) @ indicators.T - sums * means
    is_duplicate = (products**2 > (1 - 2e-12) * squares * squares.T) & (squares * squares.T > 0)
    if (pairs := np.argwhere(np.triu(is_duplicate & (shared_counts >= min(_MIN_SHARED_ROWS, len(values))), 1))).size:
        first, second = (names[d] for d in pairs[0])
        raise RegimesError(
            f"`{second}` duplicates `{first}`{where}: they are perfectly correlated. Remove one of them.",
            "duplicate_feature",
            features=[first, second],
        )

    complete = centered[:, is_observed.all(axis=0)] if jointly and not is_observed.all() else centered
    if jointly and (is_observed.all() or (complete.shape[1] > 4 * len(names) and np.ptp(complete, axis=1).all())):
        eigenvalues, eigenvectors = np.linalg.eigh(np.corrcoef(complete))
        if eigenvalues[0] < 1e-12:
            involved = [name for name, loading in zip(names, eigenvectors[:, 0], strict=True) if abs(loading) > 1e-4]
            raise RegimesError(
                f"{format_names(involved)} are collinear{where}: each is a linear combination of the others. "
                "Remove one.",
                "duplicate_feature",
                reason="collinear_features",
                features=involved,
            )
