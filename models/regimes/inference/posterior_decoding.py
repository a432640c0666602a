"""A path of regimes that agrees with their smoothed probabilities."""

import numpy as np

from regimes.arrays import IntArray, Matrix
from regimes.inference.viterbi import viterbi

_POSTERIOR_WEIGHT = 2.0


def decode_smoothed(smoothed: Matrix, transition_matrix: Matrix) -> IntArray:
    """Return the (T,) path s that maximizes the sum of w log smoothed[t, s_t] + log transition_matrix[s_{t-1}, s_t].

    This is a risk-based decoder (Lember and Koloydenko 2014), with w = `_POSTERIOR_WEIGHT`. Unlike the most probable
    regime of each bar, it makes no impossible transition, and ignores brief ties.
    """
    start = np.full(len(transition_matrix), 1 / len(transition_matrix))
    return viterbi(start, transition_matrix, _POSTERIOR_WEIGHT * np.log(np.maximum(smoothed, 1e-300))).path
