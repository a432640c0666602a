"""Types and constants that all layers share. This module imports neither Numba nor pydantic."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

CovarianceType = Literal["full", "diag", "tied", "spherical"]
Transform = Literal[
    "level",
    "log_level",
    "change",
    "log_return",
    "smoothed_range",
    "trend",
    "scaled_change",
    "second_change",
    "log_return_change",
    "percent_return_change",
]
Normalization = Literal["standardized", "trend_gap", "smoothed"]  # of a panel's transformed series
PriceFeature = Literal[
    "return",
    "fast_range",
    "slow_range",
    "drift",
    "downside_deviation",
    "fast_sortino",
    "slow_sortino",
    "bar_range",
    "weekday",
    "missed_bars",
    "scaled_return",
    "close",
    "downside_variance",
    "upside_variance",
    "intraday_volatility",
]
# An input may have the name of any other price feature, unless its model reads that feature.
RESERVED_INPUT_NAMES: tuple[PriceFeature, ...] = get_args(PriceFeature)[:7]
CriterionName = Literal["volatility", "trend", "level", "correlation", "cycle", "quadrant", "cluster"]
# Prices and positive rates change by log returns. Other rates and spreads change by differences, and may cross zero.
ReturnUnit = Literal["percent", "fraction", "gross", "gross_percent"]
SeriesType = Literal["price", "rate", "positive_rate"]

RETURN_COLUMN = 0  # the index of the return among observed features, and in stored parameters
# The number of missing bars before a bar. Unlike other covariates it is not lagged: the previous close cannot know it.
MISSED_BARS_COLUMN = "missed_bars"
# The logs of the volatility that a bar's high and low imply, and of that which its five-minute returns imply.
RANGE_COLUMN, REALIZED_COLUMN = "bar_range", "intraday_volatility"
DEFAULT_START_COUNT = 16
SECONDS_PER_DAY = 86_400
MAX_ASSETS = 500  # in a basket
MAX_PANEL_SERIES = 200
DEFAULT_EXIT_THRESHOLD = 0.3
DEFAULT_EXIT_DELAY = 10  # trading days
MAX_LAG = 130  # trading days: half a year, enough for quarterly figures dated at the start of their quarter


class InputDefault(NamedTuple):
    """The default transform and publication lag, in trading days, of a named input."""

    transform: Transform
    lag: int


# The lags are those of FRED's TEDRATE, T10Y2Y, T10Y3M, ICE indices and VIXCLS. Trending series are differenced.
NAMED_INPUTS = {
    "ted": InputDefault("change", 6),
    "term_10y2y": InputDefault("change", 1),
    "term_10y3m": InputDefault("change", 1),
    "high_yield": InputDefault("log_return", 1),
    "vix": InputDefault("log_level", 1),
}


@lru_cache(maxsize=1024)
def get_series_name(column: str) -> str:
    """Return the price feature or input of `column`: `ted` for `ted:level`, `return` for `return:lag_1`."""
    transforms, normalizations = ("|".join(get_args(names)) for names in (Transform, Normalization))
    return re.sub(rf"(:({transforms}))?(:lag_[1-9]\d?)?(:({normalizations}))?$", "", column, count=1)
