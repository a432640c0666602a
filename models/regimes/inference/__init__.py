"""Exact inference for any hidden Markov model, from its initial distribution, transitions and log emissions.

Shapes: T rows (time steps), K states, and H = K ** (order + 1) hidden states.

With `order` > 0, emissions also depend on the previous `order` states, and a hidden state is a *history* of `order` + 1
states. The base-K digits of a history's index are its states, with the latest as the most significant. With the default
`order` of 0, H = K.
"""

from regimes.inference.filtering import Filtered, forward_filter
from regimes.inference.sampling import sample_path
from regimes.inference.smoothing import Smoothed, Smoother, smooth
from regimes.inference.viterbi import Decoded, viterbi

__all__ = ["Decoded", "Filtered", "Smoothed", "Smoother", "forward_filter", "sample_path", "smooth", "viterbi"]
