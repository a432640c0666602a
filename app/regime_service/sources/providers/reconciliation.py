"""Merges a provider's latest response into the stored table, changing as few stored rows as possible.

Yahoo rescales all adjusted history after each dividend or split, and identical requests differ by about 1e-5. So prices
are compared as returns, and stay on the scale at which they were first stored.
"""

from itertools import pairwise

import numpy as np
import pandas as pd

from regime_service.sources.providers.references import ProviderError
from regime_service.sources.table import drop_missing_rows
from regimes.arrays import Vector

RETURN_TOLERANCE = 1e-4
_RELATIVE_NOISE = 1e-5
# A scale is the median over this many rows, so that no single row's noise affects it.
_SCALE_WINDOW_ROWS = 21
_MAX_MISSING_ROWS, _MAX_MISSING_SHARE = 5, 0.02
# FRED serves 3 years of its ICE series and Yahoo 99 years of any: a response this long is a sliding window, and older
# rows are not expected in it.
_MIN_SLIDING_WINDOW = pd.Timedelta(days=1050)


def reconcile_tables(stored: pd.DataFrame, fetched: pd.DataFrame) -> pd.DataFrame:
    """Return the table to store.

    No stored value is lost, and unchanged values stay bit-identical. A table with a `close` column contains prices. Any
    other contains levels, which are compared directly.
    """
    stored_rows, fetched_rows = drop_missing_rows(stored), drop_missing_rows(fetched)
    if fetched_rows.empty:
        raise ProviderError("The provider's response has no values, so the stored rows were kept.", "provider_empty")
    if stored_rows.empty:
        return fetched
    _check_coverage(stored_rows.index, fetched_rows.index)
    if "close" in fetched:
        return _reconcile_prices(stored_rows.reindex(columns=fetched_rows.columns), fetched_rows)
    old, new = stored.align(fetched)
    return new.mask(new.isna() | np.isclose(new, old, rtol=1e-12, atol=1e-12), old)


def _check_coverage(stored_dates: pd.Index, fetched_dates: pd.Index) -> None:
    """Raise `provider_shrunken` if the response lacks too many of the stored dates."""
    expected = (
        stored_dates[stored_dates >= fetched_dates[0]]
        if fetched_dates[-1] - fetched_dates[0] >= _MIN_SLIDING_WINDOW
        else stored_dates
    )
    missing = expected.difference(fetched_dates)
    if (
        len(missing) == len(expected)
        or len(missing) > max(_MAX_MISSING_ROWS, _MAX_MISSING_SHARE * len(expected))
        or (missing > fetched_dates[-1]).sum() > _MAX_MISSING_ROWS
    ):
        first_date, last_date = fetched_dates[0].date(), fetched_dates[-1].date()
        missing_count = len(stored_dates.difference(fetched_dates))
        raise ProviderError(
            f"The provider's response ({first_date} to {last_date}) lacks {missing_count:,} of the "
            f"{len(stored_dates):,} stored rows, so the stored rows were kept.",
            "provider_shrunken",
            first_date=first_date,
            last_date=last_date,
            missing_count=missing_count,
            stored_count=len(stored_dates),
        )


def _reconcile_prices(stored: pd.DataFrame, fetched: pd.DataFrame) -> pd.DataFrame:
    """Apply corrected closes, then corrected highs and lows, then new rows, all on the stored scale."""
    dates = stored.index.union(fetched.index)
    old, new = (table.reindex(dates).to_numpy(dtype=float) for table in (stored, fetched))
    close = list(fetched.columns).index("close")
    is_stored, is_fetched = ~np.isnan(old[:, close]), ~np.isnan(new[:, close])
    common = np.flatnonzero(is_stored & is_fetched)
    # Rounding error is relatively larger in the very small prices that result from decades of splits.
    tolerance = RETURN_TOLERANCE + np.minimum(2 * _RELATIVE_NOISE / np.abs(new[:, close]), 10 * RETURN_TOLERANCE)
    ratios = old[common, close] / new[common, close]

    merged = old.copy()
    for start, stop, scale in _find_corrected_runs(ratios, tolerance[common]):
        if stop - start > 1:
            # Rescale stored days that the response lacks with their run, or they would create a false return.
            run_span = slice(common[start] if start else 0, common[stop] if stop < len(common) else None)
            merged[run_span] *= scale / np.median(ratios[start:stop])
        merged[common[start:stop]] = new[common[start:stop]] * scale

    rescaled = new[common] * (merged[common, close] / new[common, close])[:, None]
    agrees = np.abs(merged[common] - rescaled) <= 2 * tolerance[common, None] * np.abs(rescaled)
    merged[common] = np.where(agrees | np.isnan(rescaled), merged[common], rescaled)

    ratios = merged[common, close] / new[common, close]
    added = np.flatnonzero(is_fetched & ~is_stored)
    insertion_points = np.searchsorted(common, added)
    for insertion_point in np.unique(insertion_points):
        rows = added[insertion_points == insertion_point]
        merged[rows] = new[rows] * _estimate_scale(ratios[:insertion_point][::-1] if insertion_point else ratios)
    return pd.DataFrame(merged, index=dates, columns=fetched.columns)


def _estimate_scale(ratios_nearest_first: Vector) -> float:
    """Estimate the ratio of stored to fetched prices.

    A ratio within noise of 1 is exactly 1, so that prices that were never restated equal the provider's.
    """
    scale = float(np.median(ratios_nearest_first[:_SCALE_WINDOW_ROWS]))
    return 1.0 if abs(scale - 1) < _RELATIVE_NOISE else scale


def _find_corrected_runs(ratios: Vector, tolerance: Vector) -> list[tuple[int, int, float]]:
    """Return `(start, stop, scale)` for each run of rows to replace with fetched prices times `scale`.

    `ratios` (stored over fetched closes) has a step wherever a return differs. The longest run between steps is kept,
    as is each run that returns to its scale, so one corrected bar changes one row.
    """
    steps = np.flatnonzero(np.abs(ratios[1:] / ratios[:-1] - 1) > tolerance[1:]) + 1
    runs = list(pairwise([0, *steps.tolist(), len(ratios)]))
    longest = max(range(len(runs)), key=lambda run: runs[run][1] - runs[run][0])
    corrected = []
    for direction in (1, -1):
        scale = _estimate_scale(ratios[slice(*runs[longest])][::-direction])
        for start, stop in runs[longest::direction][1:]:
            run_ratios = ratios[start:stop][::direction]
            if abs(_estimate_scale(run_ratios) / scale - 1) > tolerance[start]:
                corrected.append((start, stop, scale))
            elif len(run_ratios) >= _SCALE_WINDOW_ROWS:
                scale = _estimate_scale(run_ratios[::-1])
    return corrected
