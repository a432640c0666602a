"""The compact encoding of a market's signal history, with one byte for each calendar day.

The byte is 0 for no signal, or 1 + the signal's index in the fit's states. `HAS_BAR_FLAG` is set on days with a bar.
"""

import numpy as np

from regimes.data.days import to_day_number
from regimes.filtering import Track

HAS_BAR_FLAG = 0x80


def encode_daily_signals(track: Track, previous_day: int, previous_code: int = 0) -> bytes:
    """Encode the days after the day number `previous_day`, whose code is `previous_code`.

    A signal is carried forward to the next bar, except in a gap or while the close is anomalous.
    """
    offsets = np.concatenate([[0], *(segment.times - previous_day for segment in track.legs)])
    signals = (segment.signal + 1 for segment in track.legs)
    bar_codes = np.concatenate([[previous_code & ~HAS_BAR_FLAG], *signals]).astype(np.uint8)
    features = track.legs[-1].features
    for anomaly in features.doubts:
        if anomaly.affects_close:
            first, last = to_day_number(anomaly.date) - previous_day, to_day_number(anomaly.through) - previous_day
            bar_codes[(offsets >= first) & (offsets <= last)] = 0
    codes = np.repeat(bar_codes, np.diff(offsets, append=offsets[-1] + 1))
    for gap in features.gaps:
        first, stop = to_day_number(gap.last_bar) + 1 - previous_day, to_day_number(gap.next_bar) - previous_day
        codes[max(first, 0) : max(stop, 0)] = 0
    codes[offsets] |= HAS_BAR_FLAG
    return codes[1:].tobytes()
