"""Marginalization of missing features under a multivariate normal distribution.

A row's marginal density is the full density at the conditional mean of its missing features, times a constant that
depends only on which features are missing. The conditional means and covariances also give the exact E-step. So
incomplete rows use the dense kernels too, and each pattern of missing features is solved once, with one SIMD lane per
state.

Notation: K states and D features; m and o index a row's missing and observed features; L is a state's precision matrix.
"""

import math
from dataclasses import dataclass

import numpy as np

from regimes.arrays import IntArray, Matrix
from regimes.kernels.compilation import kernel
from regimes.kernels.simd import NARROW_LANES, broadcast_narrow, load_narrow, store


@dataclass(frozen=True)
class MissingPatterns:
    """The incomplete rows, grouped by their missing features. A *cell* is one missing value; cells are in row order."""

    cells: IntArray  # (cells, 3): row, feature, pattern
    groups: IntArray  # (patterns, 3): start and end index in `members`, number of missing features
    features: IntArray  # (patterns, D): the missing features, then the observed ones
    members: IntArray  # (incomplete rows, 2): row, its first cell
    values: Matrix  # (incomplete rows, D)

    @classmethod
    def from_values(cls, values: Matrix) -> MissingPatterns:
        """Group the rows of `values (T, D)`, which must contain a NaN."""
        missing = np.isnan(values)
        cell_rows, cell_features = np.divmod(np.flatnonzero(missing), values.shape[1])
        first_cells = np.flatnonzero(np.diff(cell_rows, prepend=-1))
        keys = np.packbits(missing[cell_rows[first_cells]], axis=1)
        order = np.lexsort(keys.T)
        keys, first_cells = keys[order], first_cells[order]
        rows = cell_rows[first_cells]
        starts_group = np.concatenate([[True], (keys[1:] != keys[:-1]).any(axis=1)])
        group_starts = np.flatnonzero(starts_group)
        pattern_masks = missing[rows[group_starts]]
        pattern = np.zeros(len(values), dtype=np.int64)
        pattern[rows] = np.cumsum(starts_group) - 1
        return cls(
            cells=np.column_stack([cell_rows, cell_features, pattern[cell_rows]]),
            groups=np.column_stack([group_starts, np.append(group_starts[1:], len(rows)), pattern_masks.sum(axis=1)]),
            features=np.ascontiguousarray(np.argsort(~pattern_masks, axis=1, kind="stable")),
            members=np.column_stack([rows, first_cells]),
            values=np.ascontiguousarray(values[rows]),
        )


class ConditionalNormals:
    """The distribution of the missing cells in each state. Scratch memory for one thread, with states as last axis."""

    def __init__(self, patterns: MissingPatterns, state_count: int) -> None:
        self._patterns = patterns
        feature_count, lane_count = patterns.values.shape[1], -(-state_count // NARROW_LANES) * NARROW_LANES
        self.residuals = np.empty((len(patterns.cells), lane_count))  # conditional mean minus the state's mean
        self.log_corrections = np.empty((len(patterns.groups), lane_count))  # a pattern's log constant, per cell
        self._precisions = np.empty((feature_count, feature_count, lane_count))
        self._scratch = np.empty((feature_count + 3, feature_count, lane_count))

    def compute_conditional_means(self, means: Matrix, whiteners: Matrix) -> None:
        """Update `residuals` and `log_corrections` for `means (K, D)` and `whiteners (K, D, D)`."""
        patterns = self._patterns
        _write_conditional_means(
            patterns.groups, patterns.features, patterns.members, patterns.values, means, whiteners,
            self._precisions, self._scratch, self.residuals, self.log_corrections,
        )  # fmt: skip

    def add_conditional_covariances(self, weights: Matrix, moments: Matrix) -> None:
        """Add the weighted conditional covariances to `moments`. Call `compute_conditional_means` first."""
        patterns = self._patterns
        _add_conditional_covariances(
            patterns.groups, patterns.features, patterns.members, weights, self._precisions, self._scratch, moments
        )


@kernel
def _invert_missing_block(
    precisions: Matrix, features: IntArray, pattern: int, missing_count: int, lane: int, block: Matrix
) -> None:
    """Write inv(L[m, m]) to the top left of `block` by Gauss-Jordan elimination, and the pivots to `block[-1]`.

    `precisions` is (D, D, lanes). One call handles the `NARROW_LANES` states from `lane` on.
    """
    for a in range(missing_count):
        for b in range(missing_count):
            store(block, (a, b, lane), load_narrow(precisions, (features[pattern, a], features[pattern, b], lane)))
    for a in range(missing_count):
        pivot = load_narrow(block, (a, a, lane))
        store(block, (len(block) - 1, a, lane), pivot)
        store(block, (a, a, lane), broadcast_narrow(1.0))
        inverse = broadcast_narrow(1.0) / pivot
        for b in range(missing_count):
            store(block, (a, b, lane), load_narrow(block, (a, b, lane)) * inverse)
        for c in range(missing_count):
            if c != a:
                factor = load_narrow(block, (c, a, lane))
                store(block, (c, a, lane), broadcast_narrow(0.0))
                for b in range(missing_count):
                    entry = load_narrow(block, (c, b, lane)) - factor * load_narrow(block, (a, b, lane))
                    store(block, (c, b, lane), entry)


@kernel
def _write_conditional_means(
    groups: IntArray,
    features: IntArray,
    members: IntArray,
    values: Matrix,
    means: Matrix,
    whiteners: Matrix,
    precisions: Matrix,
    scratch: Matrix,
    residuals: Matrix,
    log_corrections: Matrix,
) -> None:
    """Write residuals = E[x[m] | x[o]] - mean[m] = inv(L[m, m]) L[m, o] (mean[o] - x[o]), as (cells, lanes).

    Also writes L = W'W to `precisions (D, D, lanes)`, for W in `whiteners (K, D, D)`, and log_corrections (patterns,
    lanes) = (log 2 pi - log det L[m, m] / |m|) / 2. The first four arguments are fields of `MissingPatterns`.
    """
    state_count, feature_count = means.shape
    # the rows of `scratch` after the inverse
    means_row, products_row, pivots_row = (
        feature_count,
        feature_count + 1,
        feature_count + 2,
    )
    for lane in range(precisions.shape[2]):
        k = min(lane, state_count - 1)
        for i in range(feature_count):
            scratch[means_row, i, lane] = means[k, i]
            for j in range(i + 1):
                entry = 0.0
                if lane < state_count:
                    for c in range(i, feature_count):
                        entry += whiteners[k, c, i] * whiteners[k, c, j]
                else:
                    entry = precisions[i, j, k]
                precisions[i, j, lane] = precisions[j, i, lane] = entry
    for pattern in range(len(groups)):
        missing_count = groups[pattern, 2]
        for lane in range(0, state_count, NARROW_LANES):
            _invert_missing_block(precisions, features, pattern, missing_count, lane, scratch)
            for member in range(groups[pattern, 0], groups[pattern, 1]):
                for a in range(missing_count):
                    product = broadcast_narrow(0.0)
                    for b in range(missing_count, feature_count):
                        observed = features[pattern, b]
                        deviation = (
                            load_narrow(scratch, (means_row, observed, lane)) - values[member, np.uint64(observed)]
                        )
                        product += load_narrow(precisions, (features[pattern, a], observed, lane)) * deviation
                    store(scratch, (products_row, a, lane), product)
                for a in range(missing_count):
                    residual = broadcast_narrow(0.0)
                    for b in range(missing_count):
                        residual += load_narrow(scratch, (a, b, lane)) * load_narrow(scratch, (products_row, b, lane))
                    store(residuals, (members[member, 1] + a, lane), residual)
        for k in range(state_count):
            log_determinant = 0.0
            for a in range(missing_count):
                log_determinant += math.log(scratch[pivots_row, a, k])
            log_corrections[pattern, k] = 0.5 * (math.log(2 * math.pi) - log_determinant / missing_count)


@kernel
def _add_conditional_covariances(
    groups: IntArray,
    features: IntArray,
    members: IntArray,
    weights: Matrix,
    precisions: Matrix,
    scratch: Matrix,
    moments: Matrix,
) -> None:
    """Add sum_t weights[k, t] inv(L[m, m]), over the incomplete rows, to the lower triangle of moments[k, m, m].

    `weights` is tiled (K, T), and `moments` is (K, D + 1, D + 1).
    """
    for pattern in range(len(groups)):
        missing_count = groups[pattern, 2]
        for lane in range(0, len(moments), NARROW_LANES):
            _invert_missing_block(precisions, features, pattern, missing_count, lane, scratch)
        for k in range(len(moments)):
            weight = 0.0
            for member in range(groups[pattern, 0], groups[pattern, 1]):
                weight += weights[k, np.uint64(members[member, 0])]
            for a in range(missing_count):
                for b in range(a + 1):
                    moments[k, features[pattern, a], features[pattern, b]] += weight * scratch[a, b, k]
