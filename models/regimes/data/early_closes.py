"""Realignment of bars whose close precedes the day that their high and low cover, as in Yahoo's currency data.

Such a high-low range leaks the size of the next return, so it is moved to the next bar, whose close ends that day.
Moving the closes back instead would date Monday's price on Friday. Until the convention is known, ranges are left out.
"""

import numpy as np

from regimes.arrays import Vector
from regimes.errors import Note
from regimes.results.filter_state import CloseTimingState

_EARLY_CLOSE_NOTE = Note(
    "Bars close at the start of the day that their high and low cover, as Yahoo's currencies do. Each such range is "
    "paired with the next close, which ends it, so a move appears a day late.",
    "early_closes",
)

# An aligned range is centred between its close and the previous close; an early one, between its close and the next.
# A bar's score is the log ratio of the errors of these two hypotheses. A CUSUM of the scores detects a change of
# alignment in about 40 bars.
_ERROR_FLOOR = 0.15  # as a fraction of the range
_MAX_SCORE = 2.0
_CUSUM_DRIFT = 0.2  # subtracted from each score, so that uninformative bars accumulate no evidence
_CUSUM_THRESHOLD = 14.0  # 21 real markets reached at most 5, and 2 million simulated bars 11
_SUSPICION_THRESHOLD = 7.0  # above which an aligned series may have become early, so its ranges are left out
_INITIAL_THRESHOLD = 5.0  # the evidence that shows the first bars to be aligned, after about 10 of them


def align_ranges(
    close: Vector, high: Vector, low: Vector, state: CloseTimingState | None = None, *, restores_ranges: bool = False
) -> tuple[Vector, Vector, CloseTimingState]:
    """Return the high and low of the day that ends at each close, and the `state` from which to continue.

    The ranges of a series are NaN until its bars show their convention. With `restores_ranges`, they are filled in if
    the bars prove aligned. That uses later bars, so it suits only a caller that serves none of the first rows.
    """
    state = state or CloseTimingState()
    closes = np.concatenate((state.closes, close))
    highs, lows = np.concatenate(([state.high], high)), np.concatenate(([state.low], low))
    earlier_close, previous_close, previous_high, previous_low = closes[:-2], closes[1:-1], highs[:-1], lows[:-1]
    with np.errstate(all="ignore"):
        width, reflected_close = previous_high - previous_low, previous_high + previous_low - previous_close
        floor = 2 * _ERROR_FLOOR * width
        scores = np.log((np.abs(reflected_close - earlier_close) + floor) / (np.abs(reflected_close - close) + floor))
        has_range = (width > 0) & (previous_low > 0)
    is_scored = has_range & (np.minimum(earlier_close, previous_close) > 0) & ~np.isnan(scores)
    scores = np.where(is_scored, scores, _CUSUM_DRIFT)
    scores = scores.clip(-_MAX_SCORE, _MAX_SCORE) - _CUSUM_DRIFT

    is_early, evidence = state.is_early, state.evidence if any(state.closes) else -_INITIAL_THRESHOLD
    early_flags: list[bool] = []
    suspicious_rows: list[int] = []
    has_closes_only = not is_early and bool(np.isnan(highs[1:]).all()) and not is_scored.any()
    for row, score in enumerate(scores.tolist()):
        if evidence < 0:  # The convention of the first bars is unknown.
            evidence -= score if is_scored[row] else -_CUSUM_DRIFT
            suspicious_rows.append(row)
            if evidence >= 0:
                evidence, suspicious_rows = 0.0, [] if restores_ranges else suspicious_rows
            elif evidence < -_INITIAL_THRESHOLD - _CUSUM_THRESHOLD:
                is_early, evidence = True, 0.0
        elif has_closes_only:  # Every later score is zero.
            break
        elif not 0 <= (evidence := evidence + (-score if is_early else score)) <= _SUSPICION_THRESHOLD:
            if not 0 <= evidence <= _CUSUM_THRESHOLD:
                is_early, evidence = is_early != (evidence > 0), 0.0
            elif not is_early:
                suspicious_rows.append(row)
        early_flags.append(is_early)
    last = [value if 0 < value < np.inf else 0.0 for value in map(float, (*closes[-2:], highs[-1], lows[-1]))]
    if any(early_flags):
        shifted = np.where(has_range, (np.maximum(previous_high, close), np.minimum(previous_low, close)), np.nan)
        high, low = np.where(early_flags, shifted, (high, low))
    if suspicious_rows:
        high, low = high.copy(), low.copy()
        high[suspicious_rows] = low[suspicious_rows] = np.nan
    return high, low, CloseTimingState(is_early, evidence, (last[0], last[1]), last[2], last[3])


def build_timing_notes(timing: CloseTimingState) -> list[Note]:
    """Return a note if ranges are currently being realigned."""
    return [_EARLY_CLOSE_NOTE] if timing.is_early else []
