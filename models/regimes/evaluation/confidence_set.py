"""The model confidence set of Hansen, Lunde and Nason (2011), which allows for comparing several forecasters."""

import numpy as np
lazy from arch.bootstrap import MCS

from regimes.arrays import Matrix, Vector
from regimes.evaluation.bootstrap import get_block_length
from regimes.results.risk_validation import SIGNIFICANCE_LEVEL

MIN_TESTED_BARS = 100  # With fewer, the bootstrap excludes equally good forecasters too often.
_MIN_BLOCK_COUNT = 100  # Fewer blocks understate the variance of a mean loss.
_TIE_TOLERANCE = 1e-9


def compute_confidence_set_p_values(losses: Matrix) -> Vector:
    """Return the (N,) p-values of forecasters with (N, T) `losses`. One below the significance level is excluded."""
    # The test statistic of two identical forecasters is 0 / 0, so the first of them represents both.
    first_equal = [
        next(index for index, other in enumerate(losses) if np.allclose(row, other, rtol=0, atol=_TIE_TOLERANCE))
        for row in losses
    ]
    distinct, inverse = np.unique(first_equal, return_inverse=True)
    if len(distinct) == 1 or (bar_count := losses.shape[1]) < MIN_TESTED_BARS:
        return np.ones(len(losses))
    block_length = min(get_block_length(bar_count), bar_count // _MIN_BLOCK_COUNT)
    test = MCS(losses[distinct].T, SIGNIFICANCE_LEVEL, block_size=block_length, bootstrap="circular", seed=0)
    test.compute()
    p_values: Vector = test.pvalues["Pvalue"].sort_index().to_numpy()[inverse]
    return p_values
