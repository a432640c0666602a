"""Type aliases for arrays. `Matrix` is any float array with two or more dimensions."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
IntArray = NDArray[np.int64]
Mask = NDArray[np.bool_]


def wrap_with_index(source: object, rows: Matrix) -> Any:
    """Return `rows` as a frame with the index of `source` if that is a pandas object, without importing pandas."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(source, pandas.DataFrame | pandas.Series):
        return pandas.DataFrame(rows, source.index, copy=False)
    return rows
