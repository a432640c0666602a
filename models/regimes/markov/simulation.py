"""The compiled path sampler. It is a separate module so that only a simulation imports Numba."""

import numpy as np

from regimes.arrays import IntArray, Matrix
from regimes.kernels.compilation import kernel

_MAX_BUCKETS = 1024


def simulate_paths(cumulative_probabilities: Matrix, uniforms: Matrix) -> IntArray:
    """Sample state paths by inverse transform sampling.

    Parameters
    ----------
    cumulative_probabilities : (K + 1, K) array
        Row-wise cumulative sums that end at exactly 1: K rows of the transition matrix, then the initial distribution.
    uniforms : (paths, length) array
        Uniform draws on [0, 1). They are overwritten, because the result reuses their memory.

    Returns
    -------
    (paths, length) array
        State indices.
    """
    row_count = len(cumulative_probabilities)
    bucket_count = min(1 << (uniforms.size // (8 * row_count)).bit_length(), _MAX_BUCKETS)
    paths = uniforms.view(np.int64)
    _sample_with_guide_table(cumulative_probabilities, np.empty((row_count, bucket_count), np.uint16), uniforms, paths)
    return paths


@kernel
def _sample_with_guide_table(cumulative: Matrix, guide_table: IntArray, uniforms: Matrix, paths: IntArray) -> None:
    """Fill `paths` with s[t] = min{j : cumulative[s[t-1], j] > u[t]}, where s[-1] = K selects the initial distribution.

    Uses the indexed search of Chen and Asau (1974). `guide_table` (K + 1, buckets) receives the first candidate state
    of each equal-width bucket of [0, 1), so that the linear search usually ends at once. `cumulative` is (K + 1, K);
    `uniforms` and `paths` are (paths, length).
    """
    bucket_count, increment = guide_table.shape[1], np.uint64(1)
    for origin in range(len(guide_table)):
        first_candidate = 0
        for bucket in range(bucket_count):
            while cumulative[origin, first_candidate] <= bucket / bucket_count:
                first_candidate += 1
            guide_table[origin, bucket] = first_candidate
    for path in range(uniforms.shape[0]):
        state = np.uint64(len(cumulative) - 1)
        for step in range(uniforms.shape[1]):
            uniform = uniforms[path, step]
            target = np.uint64(guide_table[state, np.uint64(uniform * bucket_count)])
            while cumulative[state, target] <= uniform:
                target += increment
            paths[path, step] = state = target
