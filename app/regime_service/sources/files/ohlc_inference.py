"""Infers open, high, low and close from the values, for columns with missing or unrecognized names."""

from itertools import permutations

import numpy as np

from regime_service.sources.files.grid import Floats, Integers

_MIN_ROWS, _MAX_ROWS, _MAX_COLUMNS = 30, 2000, 12
_MIN_BOUNDED_SHARE = 0.97
_MIN_SAME_DIRECTION_SHARE = 0.75


def infer_ohlc_columns(values: dict[str, Floats], timestamps: Integers) -> dict[str, str] | None:
    """Map `close`, `high`, `low` and `open` to keys of `values`, or return None if that is inconclusive.

    Two columns must bound two others, one of which is near the other's previous value. Several tickers or yields can
    meet the first condition, but not the second. A further price column, such as an adjusted close, is inconclusive.
    """
    if not 4 <= len(values) <= _MAX_COLUMNS:
        return None
    recent_rows = np.argsort(timestamps, kind="stable")[-_MAX_ROWS:]
    names, table = list(values), np.array([column[recent_rows] for column in values.values()])
    for opening, close in permutations(range(len(names)), 2):
        bars = table[:, np.isfinite(table[opening]) & np.isfinite(table[close])]
        if bars.shape[1] < _MIN_ROWS or not _opens_near_previous_close(bars[opening], bars[close]):
            continue
        others = [column for column in range(len(names)) if column not in (opening, close)]
        body_high, body_low = bars[[opening, close]].max(axis=0), bars[[opening, close]].min(axis=0)
        highs = [column for column in others if _is_range_bound(bars[column], body_high, 1)]
        lows = [column for column in others if _is_range_bound(bars[column], body_low, -1)]
        remaining_columns = set(others) - {*highs, *lows}
        if len(highs) == len(lows) == 1 and not any(
            _moves_with_close(bars[column], bars[close]) for column in remaining_columns
        ):
            return {"close": names[close], "high": names[highs[0]], "low": names[lows[0]], "open": names[opening]}
    return None


def _opens_near_previous_close(opening: Floats, close: Floats) -> bool:
    overnight_gap, reversed_gap = np.abs(opening[1:] - close[:-1]), np.abs(close[1:] - opening[:-1])
    return bool(np.median(overnight_gap) < 0.6 * np.median(reversed_gap))


def _is_range_bound(candidate: Floats, body_edge: Floats, sign: int) -> bool:
    """Return whether `candidate` is nearly always just above (`sign` 1) or below (`sign` -1) `body_edge`."""
    distance = sign * (candidate - body_edge)
    return bool(
        np.mean(distance >= 0) > _MIN_BOUNDED_SHARE and np.nanmedian(distance) < 3 * np.abs(np.diff(body_edge)).mean()
    )


def _moves_with_close(other: Floats, close: Floats) -> bool:
    agreement = np.sign(np.diff(other)) * np.sign(np.diff(close))
    return bool(np.sum(agreement > 0) > _MIN_SAME_DIRECTION_SHARE * np.sum(np.abs(agreement) > 0))
