"""The warning that a fit has spent a regime on a few outliers."""

from regimes.arrays import Vector
from regimes.errors import Note

_MIN_ROW_COUNT, _MIN_ROW_SHARE = 10, 0.05  # A regime is reported if it is below both.


def find_outlier_regimes(row_counts: Vector) -> tuple[Note, ...]:
    """Return a note if the smallest of the regimes' (K,) expected `row_counts` is too small to estimate it."""
    row_count, total_count = float(row_counts.min()), round(float(row_counts.sum()))
    if row_count >= min(_MIN_ROW_COUNT, _MIN_ROW_SHARE * total_count):
        return ()
    message = (
        f"One regime has only about {row_count:.0f} of {total_count} rows, so it describes outliers, and its "
        "parameters and transitions are unreliable. Set those rows to NaN, or allow one more regime for them."
    )
    return (Note(message, "outlier_regime", row_count=round(row_count), total_count=total_count),)
