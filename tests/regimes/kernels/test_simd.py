"""The SIMD intrinsics, compared with NumPy."""

import numba
import numpy as np
from numpy.testing import assert_allclose

from regimes.kernels.simd import NARROW_LANES, load_narrow, log, select_if_negative, sqrt, store


def test_simd_log_sqrt_and_select_match_numpy():
    @numba.njit
    def evaluate(values, results):
        for index in range(0, len(values), NARROW_LANES):
            lanes = load_narrow(values, (index,))
            store(results, (0, index), log(lanes))
            store(results, (1, index), select_if_negative(1.0 - lanes, 2.0 / sqrt(lanes), 7.0))

    values = np.exp(np.random.default_rng(0).normal(size=(1000, 4)) * [1e-9, 0.3, 3, 150]).ravel()
    results = np.empty((2, len(values)))
    evaluate(values, results)
    assert_allclose(results, [np.log(values), np.where(values > 1, 2 / np.sqrt(values), 7)], rtol=1e-15)
