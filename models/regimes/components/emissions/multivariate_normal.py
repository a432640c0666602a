"""Multivariate normal log densities and weighted moments, with missing features marginalized.

Shapes: T rows, K states, D features. The kernels process one tile of rows at a time. They work on deviations from each
state's mean, which avoids cancellation when the data are far from zero.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.missing_data import ConditionalNormals, MissingPatterns
from regimes.errors import RegimesError
from regimes.inference.arguments import flatten_with_strides
from regimes.kernels.compilation import kernel
from regimes.kernels.simd import TILE_ROWS, WIDE_LANES, allocate_tiled, broadcast, load, store, sum_lanes

_NO_CELLS, _NO_VALUES = np.empty((0, 3), dtype=np.int64), np.empty((0, 0))


class TiledObservations:
    """The (T, D) observations `values`, with a tiled copy. NaN is a missing value. Read-only, so threads share it."""

    def __init__(self, values: ArrayLike) -> None:
        self.values = np.asarray(values, dtype=np.float64)
        self.feature_count, self.row_count = _count_features(self.values), len(self.values)
        self.tiled_values = allocate_tiled(self.feature_count, self.row_count)
        self.patterns = None
        if not _copy_to_tiled(*flatten_with_strides(self.values), self.row_count, self.tiled_values):
            if (infinite := np.argwhere(np.isinf(self.values))).size:
                row, column = infinite[0]
                raise RegimesError(
                    f"Row {row}, column {column} is infinite. Use NaN for a missing value.",
                    reason="infinite_value",
                    row=int(row),
                    column=int(column),
                )
            self.patterns = MissingPatterns.from_values(self.values)


class NormalWorkspace:
    """One thread's scratch memory for evaluating K normal distributions on `observations`."""

    def __init__(self, observations: TiledObservations, state_count: int, diagonal: bool = False) -> None:
        feature_count, patterns = observations.feature_count, observations.patterns
        self._data, self._diagonal = observations, diagonal
        self._tile = allocate_tiled(feature_count + 1, TILE_ROWS)
        self._tile[feature_count] = 1.0
        self._whiteners = np.zeros((state_count, feature_count, feature_count))
        self._log_normalizers = np.empty(state_count)
        self._means = np.empty((state_count, feature_count))
        self._conditionals = ConditionalNormals(patterns, state_count) if patterns else None
        self._cells = patterns.cells if patterns else _NO_CELLS
        self._residuals = self._conditionals.residuals if self._conditionals else _NO_VALUES
        self._log_corrections = self._conditionals.log_corrections if self._conditionals else _NO_VALUES

    def write_log_densities(self, means: Matrix, covariances: Matrix, log_densities: Matrix) -> bool:
        """Write the tiled `log_densities (K, T)`. Return False if a covariance is not positive definite."""
        if not compute_whitening_matrices(covariances, self._whiteners, self._log_normalizers):
            return False
        self._means = means
        if self._conditionals:
            self._conditionals.compute_conditional_means(means, self._whiteners)
        _write_log_densities(
            self._data.tiled_values, self._data.row_count, self._cells, self._residuals, self._log_corrections, means,
            self._whiteners, self._log_normalizers, self._diagonal, self._tile, log_densities,
        )  # fmt: skip
        return True

    def write_moments(self, weights: Matrix, moments: Matrix) -> None:
        """Write the lower triangles of moments[k] = sum_t weights[k, t] E[z z'], where z = (x[t] - means[k], 1).

        `moments` is (K, D + 1, D + 1), so its last row holds the weighted sums and then the total weight. The means are
        those of the last `write_log_densities`. `weights` is tiled (K, T), with zero padding.
        """
        data = self._data
        observations = data.tiled_values, data.row_count, self._cells, self._residuals
        _write_moments(*observations, self._means, weights, self._diagonal, self._tile, moments)
        if self._conditionals:
            self._conditionals.add_conditional_covariances(weights, moments)


def compute_normal_log_densities(values: ArrayLike, means: ArrayLike, covariances: ArrayLike) -> Matrix:
    """Return the (T, K) log density of each row's observed features, for `means (K, D)`, `covariances (K, D, D)`."""
    observations = np.asarray(values, np.float64)
    mean_array, covariance_array = np.array(means, np.float64, order="C"), np.array(covariances, np.float64, order="C")
    state_count, feature_count = len(mean_array), _count_features(observations)
    if mean_array.shape != (state_count, feature_count) or covariance_array.shape != (
        state_count,
        feature_count,
        feature_count,
    ):
        raise RegimesError(
            f"The rows have {feature_count} features, but the means have shape {mean_array.shape} and the covariances "
            f"{covariance_array.shape}. Give the features that the model was fitted on.",
            reason="feature_count_mismatch",
            feature_count=feature_count,
            means_shape=mean_array.shape,
            covariances_shape=covariance_array.shape,
        )
    diagonal = bool(np.count_nonzero(covariance_array) == state_count * feature_count)
    log_densities = allocate_tiled(state_count, len(observations))
    if not (
        _write_complete_log_densities(
            *flatten_with_strides(observations),
            len(observations),
            mean_array,
            covariance_array,
            diagonal,
            log_densities,
        )
        or NormalWorkspace(TiledObservations(observations), state_count, diagonal).write_log_densities(
            mean_array, covariance_array, log_densities
        )
    ):
        raise RegimesError(
            "A state's covariance is not positive definite. Remove any collinear feature.",
            reason="covariance_not_positive_definite",
        )
    return log_densities[:, : len(observations)].T


def _count_features(values: Matrix) -> int:
    if values.ndim != 2 or not values.shape[1]:
        raise RegimesError(
            f"The features have shape {values.shape}. Expected one row per period and one column per feature.",
            reason="invalid_feature_shape",
            shape=values.shape,
        )
    return int(values.shape[1])


@kernel
def compute_whitening_matrices(covariances: Matrix, whiteners: Matrix, log_normalizers: Vector) -> bool:
    """Write W[k] = inv(cholesky(covariances[k])) to `whiteners (K, D, D)`, and the log density at the mean.

    log_normalizers[k] = log det W[k] - D / 2 * log 2 pi. If a covariance is not positive definite, that entry is NaN
    and the function returns False.
    """
    state_count, feature_count, _ = covariances.shape
    all_positive = True
    for k in range(state_count):
        log_normalizers[k] = -0.5 * feature_count * math.log(2 * math.pi)
        for i in range(feature_count):
            variance = covariances[k, i, i]
            for j in range(i):
                whiteners[k, i, j] = 0.0
            # Subtract from feature i its regression on each earlier whitened feature.
            for j in range(i):
                loading = 0.0
                for c in range(j + 1):
                    loading += whiteners[k, j, c] * covariances[k, i, c]
                variance -= loading * loading
                for c in range(j + 1):
                    whiteners[k, i, c] -= loading * whiteners[k, j, c]
            if not variance > 0.0:
                log_normalizers[k], all_positive = math.nan, False
                break
            whiteners[k, i, i] = 1.0
            scale = 1.0 / math.sqrt(variance)
            for j in range(i + 1):
                whiteners[k, i, j] *= scale
            log_normalizers[k] += math.log(scale)
    return all_positive


@kernel
def _copy_to_tiled(
    flat_values: Vector, row_stride: int, feature_stride: int, row_count: int, tiled_values: Matrix
) -> bool:
    """Copy the strided (T, D) `flat_values` to `tiled_values (D, T)`. Return False if a value is not finite."""
    all_finite = True
    for tile_start in range(0, row_count, TILE_ROWS):
        for d in range(len(tiled_values)):
            for row in range(tile_start, min(tile_start + TILE_ROWS, row_count)):
                value = flat_values[np.uint64(row * row_stride + d * feature_stride)]
                tiled_values[d, np.uint64(row)] = value
                all_finite &= math.isfinite(value)
    return all_finite


@kernel
def _write_deviations(
    tiled_values: Matrix,
    tile_start: int,
    cells: IntArray,
    first_cell: int,
    residuals: Matrix,
    means: Matrix,
    k: int,
    tile: Matrix,
) -> int:
    """Write tile[d, t] = tiled_values[d, tile_start + t] - means[k, d], taking missing values from `residuals`.

    `first_cell` is the index in `cells` of the tile's first missing value. Returns that of the next tile.
    """
    for d in range(len(tiled_values)):
        mean = means[k, d]
        for t in range(0, TILE_ROWS, WIDE_LANES):
            store(tile, (d, t), load(tiled_values, (d, tile_start + t)) - mean)
    cell = np.uint64(first_cell)
    while cell < np.uint64(len(cells)) and cells[cell, 0] < tile_start + TILE_ROWS:
        tile[np.uint64(cells[cell, 1]), np.uint64(cells[cell, 0] - tile_start)] = residuals[cell, k]
        cell += np.uint64(1)
    return np.int64(cell)  # type: ignore[return-value]


@kernel
def _write_log_densities(
    tiled_values: Matrix,
    row_count: int,
    cells: IntArray,
    residuals: Matrix,
    log_corrections: Matrix,
    means: Matrix,
    whiteners: Matrix,
    log_normalizers: Vector,
    diagonal: bool,
    tile: Matrix,
    log_densities: Matrix,
) -> None:
    """Write log_densities[k, t] = log_normalizers[k] - |whiteners[k] @ (x[t] - means[k])|² / 2, as tiled (K, T).

    x is `tiled_values (D, T)`. `cells`, `residuals` and `log_corrections` marginalize missing values: see
    `missing_data`.
    """
    state_count, feature_count = means.shape
    end_cell = len(cells) * 0  # Not the literal 0, for which Numba would compile `_write_deviations` twice.
    for tile_start in range(0, row_count, TILE_ROWS):
        first_cell = end_cell
        for k in range(state_count):
            end_cell = _write_deviations(tiled_values, tile_start, cells, first_cell, residuals, means, k, tile)
            for t in range(0, TILE_ROWS, 2 * WIDE_LANES):
                distance, next_distance = broadcast(0.0), broadcast(0.0)
                for i in range(feature_count):
                    weight = whiteners[k, i, i]
                    z, next_z = load(tile, (i, t)) * weight, load(tile, (i, t + WIDE_LANES)) * weight
                    for j in range(0 if diagonal else i):
                        weight = whiteners[k, i, j]
                        z += load(tile, (j, t)) * weight
                        next_z += load(tile, (j, t + WIDE_LANES)) * weight
                    distance += z * z
                    next_distance += next_z * next_z
                store(log_densities, (k, tile_start + t), distance * -0.5 + log_normalizers[k])
                store(log_densities, (k, tile_start + t + WIDE_LANES), next_distance * -0.5 + log_normalizers[k])
            for cell in range(first_cell, end_cell):
                cell_index = np.uint64(cell)
                log_densities[k, np.uint64(cells[cell_index, 0])] += log_corrections[np.uint64(cells[cell_index, 2]), k]


@kernel
def _write_complete_log_densities(
    flat_values: Vector,
    row_stride: int,
    feature_stride: int,
    row_count: int,
    means: Matrix,
    covariances: Matrix,
    diagonal: bool,
    log_densities: Matrix,
) -> bool:
    """Write the tiled `log_densities (K, T)` in one call, whose low overhead matters on short series.

    Returns False if a value is not finite or a covariance is not positive definite.
    """
    whiteners, log_normalizers = np.empty(covariances.shape), np.empty(len(means))
    tiled_values, tile = np.empty((means.shape[1], log_densities.shape[1])), np.empty((means.shape[1], TILE_ROWS))
    for d in range(len(tiled_values)):
        for row in range(row_count, log_densities.shape[1]):
            tiled_values[d, row] = 0.0
    if not (
        compute_whitening_matrices(covariances, whiteners, log_normalizers)
        and _copy_to_tiled(flat_values, row_stride, feature_stride, row_count, tiled_values)
    ):
        return False
    _write_log_densities(
        tiled_values,
        row_count,
        np.empty((0, 3), np.int64),
        tile,
        tile,
        means,
        whiteners,
        log_normalizers,
        diagonal,
        tile,
        log_densities,
    )
    return True


@kernel
def _write_moments(
    tiled_values: Matrix,
    row_count: int,
    cells: IntArray,
    residuals: Matrix,
    means: Matrix,
    weights: Matrix,
    diagonal: bool,
    tile: Matrix,
    moments: Matrix,
) -> None:
    """Write moments[k] = sum_t weights[k, t] z z', with z = (x[t] - means[k], 1): see `write_moments`.

    `tile (D + 1, TILE_ROWS)` is scratch memory whose last row is ones.
    """
    state_count, feature_count = means.shape
    for k in range(state_count):
        for i in range(feature_count + 1):
            for j in range(i + 1):
                moments[k, i, j] = 0.0
    end_cell = len(cells) * 0
    for tile_start in range(0, row_count, TILE_ROWS):
        first_cell = end_cell
        for k in range(state_count):
            end_cell = _write_deviations(tiled_values, tile_start, cells, first_cell, residuals, means, k, tile)
            for i in range(feature_count + 1):
                # The tile's four weighted quarters stay in registers while the inner loop reads the other features.
                a = load(weights, (k, tile_start)) * load(tile, (i, 0))
                b = load(weights, (k, tile_start + WIDE_LANES)) * load(tile, (i, WIDE_LANES))
                c = load(weights, (k, tile_start + 2 * WIDE_LANES)) * load(tile, (i, 2 * WIDE_LANES))
                d = load(weights, (k, tile_start + 3 * WIDE_LANES)) * load(tile, (i, 3 * WIDE_LANES))
                for j in range(i if diagonal and i < feature_count else 0, i + 1):
                    products = a * load(tile, (j, 0)) + b * load(tile, (j, WIDE_LANES))
                    products = products + c * load(tile, (j, 2 * WIDE_LANES)) + d * load(tile, (j, 3 * WIDE_LANES))
                    moments[k, i, np.uint64(j)] += sum_lanes(products)
