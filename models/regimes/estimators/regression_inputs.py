"""Conversion and validation of a regression's arguments."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from regimes.arrays import Matrix
from regimes.errors import RegimesError


class NamedColumns(NamedTuple):
    """A numeric argument as a matrix, with its column names."""

    values: Matrix  # (T, columns)
    names: list[str]
    row_index: pd.Index | None  # the index, if the argument was a Series or a DataFrame


def to_named_columns(
    data: ArrayLike | None, argument: str, row_count: int | None = None, index: pd.Index | None = None
) -> NamedColumns:
    """Convert `data`, which must match `row_count` and `index` if they are given. None becomes zero columns.

    `argument` is the parameter's name, for error messages and default column names.
    """
    if data is None and row_count is not None:
        return NamedColumns(np.empty((row_count, 0)), [], None)
    pandas_data = data if isinstance(data, pd.Series | pd.DataFrame) else None
    try:
        values = (
            np.asarray(data, np.float64) if pandas_data is None else pandas_data.to_numpy(np.float64, na_value=np.nan)
        )
    except (TypeError, ValueError) as error:
        raise RegimesError(
            f"{argument} must be numeric, with NaN for a missing value: {error}.",
            "invalid_input_value",
            reason="not_numeric",
            argument=argument,
        ) from None
    if values.ndim not in (1, 2) or not len(values) or row_count not in (None, len(values)):
        expected = "rows" if row_count is None else f"{row_count} rows"
        raise RegimesError(
            f"{argument} has shape {values.shape}. Expected {expected}, one per period.",
            "wrong_shape",
            argument=argument,
            shape=values.shape,
            expected_rows=row_count,
        )
    if np.isinf(values).any():
        row = np.argwhere(np.isinf(values))[0, 0]
        raise RegimesError(
            f"Row {row} of {argument} is infinite. Use NaN for a missing value.",
            "invalid_input_value",
            reason="infinite_value",
            argument=argument,
            row=int(row),
        )
    if pandas_data is not None and index is not None and not pandas_data.index.equals(index):
        raise RegimesError(
            f"{argument} and y have different indexes. Align them, or pass arrays to pair the rows by position.",
            "wrong_shape",
            reason="index_mismatch",
            argument=argument,
        )
    values = values.reshape(len(values), -1)
    if isinstance(pandas_data, pd.DataFrame):
        names = [str(name) for name in pandas_data.columns]
    elif pandas_data is not None and pandas_data.name is not None:
        names = [str(pandas_data.name)]
    else:
        names = [argument] if values.shape[1] == 1 else [f"{argument}[{column}]" for column in range(values.shape[1])]
    return NamedColumns(values, names, None if pandas_data is None else pandas_data.index)


def stack_lags(series: NamedColumns, regressors: NamedColumns, order: int) -> Matrix:
    """Return the (T, order + 1, 1 + R) values of y and X at each lag, with NaN before the first row."""
    values = np.hstack((series.values, regressors.values))
    padded = np.vstack((np.full((order, values.shape[1]), np.nan), values))
    return np.stack([padded[order - lag : len(padded) - lag] for lag in range(order + 1)], axis=1)
