"""Normalization of pandas price data: a Series, a frame with columns in any letter case, or a yfinance download."""

import re

import numpy as np
import pandas as pd

from regimes.errors import RegimesError, format_names

_COLUMN_ROLES = (
    {"adjclose": "adjusted", "adjustedclose": "adjusted"}
    | {name: name for name in ("date", "open", "high", "low", "close", "volume")}
    | {"datetime": "date", "timestamp": "date", "realizedvariance": "realized_variance"}
)
_BAR_COLUMNS = ("close", "high", "low", "realized_variance")


def normalize_price_frame(prices: object) -> pd.DataFrame:
    """Return a frame with `close` and, if present, `high`, `low` and `realized_variance`.

    An adjusted close takes precedence over the close, and the high and low are rescaled to it.
    """
    if isinstance(prices, pd.Series):
        return prices.to_frame("close")
    if not isinstance(prices, pd.DataFrame):
        type_name = type(prices).__name__
        raise RegimesError(
            f"`prices` must be a Series or DataFrame indexed by date, not a {type_name}.",
            "no_close",
            reason="invalid_prices_type",
            type=type_name,
        )
    if prices.columns.tolist() == ["close", "high", "low"]:
        return prices
    frame = _drop_ticker_level(prices)
    roles = [_get_column_role(name) for name in frame.columns]
    if "date" in roles and not isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
        return normalize_price_frame(_set_date_index(frame, frame.columns[roles.index("date")]))
    if roles == [None]:
        return frame.set_axis(["close"], axis=1)
    if duplicates := [role for role in ("adjusted", *_BAR_COLUMNS) if roles.count(role) > 1]:
        raise RegimesError(
            f"The prices have several `{duplicates[0]}` columns. Keep one.",
            "no_close",
            reason="duplicate_price_column",
            column=duplicates[0],
        )
    columns = {role: frame.iloc[:, index] for index, role in enumerate(roles) if role in ("adjusted", *_BAR_COLUMNS)}
    if "adjusted" in columns and (adjusted := columns.pop("adjusted")).notna().any():
        columns = _rescale_to_adjusted_close(adjusted, columns)
    if "close" not in columns:
        names = [str(name) for name in frame.columns[:8]]
        raise RegimesError(
            f"The prices have no column named `close` or `adj close`, in any case, among {format_names(names)}. "
            "Select one column, or make a `Basket` of several assets.",
            "no_close",
            columns=names,
        )
    return pd.DataFrame({role: columns[role].array for role in _BAR_COLUMNS if role in columns}, frame.index)


def has_close_column(frame: pd.DataFrame) -> bool:
    """Return whether `frame` holds one market's bars, rather than a column for each asset."""
    labels = (label for level in range(frame.columns.nlevels) for label in frame.columns.get_level_values(level))
    return any(_get_column_role(label) in ("close", "adjusted", "date") for label in labels)


def _get_column_role(name: object) -> str | None:
    return _COLUMN_ROLES.get(re.sub(r"[\s_.]", "", str(name).lower()))


def _drop_ticker_level(prices: pd.DataFrame) -> pd.DataFrame:
    """Flatten yfinance's two-level columns, which hold the field and the ticker in either order."""
    if prices.columns.nlevels != 2:
        return prices
    levels = [prices.columns.get_level_values(level) for level in range(2)]
    ticker_level, field_level = sorted(levels, key=lambda names: len(set(map(_get_column_role, names)) - {None}))
    if len(tickers := [str(name) for name in ticker_level.unique() if name != ""]) > 1:
        raise RegimesError(
            f"The prices contain {len(tickers)} tickers, such as {tickers[0]} and {tickers[1]}. Select one, or make a "
            "`Basket` of their closes.",
            "no_close",
            reason="multiple_tickers",
            ticker_count=len(tickers),
        )
    return prices.set_axis(field_level, axis=1)


def _set_date_index(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    if isinstance(frame[column].dtype, pd.PeriodDtype):
        return frame.set_index(column)
    try:
        return frame.drop(columns=column).set_axis(pd.DatetimeIndex(pd.to_datetime(frame[column], format="ISO8601")))
    except TypeError, ValueError:
        raise RegimesError(
            f"`{column}` must hold dates, or text such as 2020-03-16. Convert it with `pd.to_datetime`.",
            "invalid_dates",
            reason="invalid_date_column",
            column=str(column),
        ) from None


def _rescale_to_adjusted_close(adjusted: pd.Series, columns: dict[str, pd.Series]) -> dict[str, pd.Series]:
    if "close" not in columns or any(column.dtype.kind not in "fiu" for column in (adjusted, *columns.values())):
        return columns | {"close": adjusted}
    factors = (adjusted / columns["close"]).replace([np.inf, -np.inf], np.nan)
    return columns | {role: columns[role] * factors for role in columns.keys() & {"high", "low"}} | {"close": adjusted}
