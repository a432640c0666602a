"""The latest estimate of a long walk-forward history, computed from only the fits that can affect it."""

from collections.abc import Sequence

import numpy as np

from regimes.data import Market
from regimes.data.times import to_time_number
from regimes.filtering.causal_filter import Track, follow
from regimes.filtering.signal import is_signal_independent_of_start
from regimes.fitting import Fit


def follow_recent_fits(fits: Sequence[Fit], market: Market) -> Track:
    """Return a track with the same `latest` as `follow(fits, market)`, using a suffix of `fits` that suffices."""
    fit_count = 2
    while not is_independent_of_start(track := follow(fits[-fit_count:], market)) and fit_count < len(fits):
        fit_count *= 3
    return track


def is_independent_of_start(track: Track) -> bool:
    """Return whether the latest regime and signal, and their start dates, are independent of the initial state."""
    segments, latest = track.legs, track.latest
    times = np.concatenate([segment.times for segment in segments])
    signal_start = int(np.searchsorted(times, to_time_number(latest.signal_since)))
    if not signal_start or to_time_number(latest.regime_since) <= times[0]:
        return False
    filtered = np.concatenate([segment.filtered for segment in segments])
    frozen = np.concatenate([segment.features.frozen[segment.bars] for segment in segments])
    return is_signal_independent_of_start(segments[-1].fit, filtered[:signal_start], frozen[:signal_start])
