"""Point-in-time values of the indicators that explain transition probabilities."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Matrix
from regimes.constants import NAMED_INPUTS, Transform
from regimes.data.days import index_to_days
from regimes.data.inputs import compute_input_feature
from regimes.data.market import Input
from regimes.data.spacing import compute_max_gap_days, infer_frequency
from regimes.errors import RegimesError

Indicators = Mapping[str, Input | pd.Series] | pd.DataFrame

# Observations per year -> (typical publication delay after the end of a period, length of a period), in trading days.
_PUBLICATION_SCHEDULES = {52.0: (5, 0), 26.0: (10, 0), 12.0: (23, 22), 4.0: (23, 66)}
_DAILY_LAG = 2


def build_indicator(name: str, values: pd.Series, transform: Transform | None = None, lag: int | None = None) -> Input:
    """Wrap `values` in an `Input`.

    `transform` defaults to that of the predefined input `name`, or else to "level". `lag`, in trading days, defaults to
    a conservative publication delay for the frequency of `values`.
    """
    defaults = NAMED_INPUTS.get(name)
    if lag is None:
        lag = max(defaults.lag if defaults else 0, _infer_publication_lag(name, values))
    return Input(values, transform or (defaults.transform if defaults else "level"), lag)


def to_indicator_inputs(indicators: Indicators) -> dict[str, Input]:
    """Convert each plain series to an `Input` with the default transform and lag."""
    return {
        str(name): source if isinstance(source, Input) else build_indicator(str(name), source.dropna().sort_index())
        for name, source in indicators.items()
    }


def align_indicators(days: IntArray, inputs: Mapping[str, Input]) -> Matrix:
    """Return the (days, inputs) latest published values, with NaN where a value is several releases old."""
    columns = []
    for name, source in inputs.items():
        new_values = compute_input_feature(name, source, days, None)[0]
        observation_days = index_to_days(source.values.dropna().index, f"`{name}`")
        latest_indices = np.maximum.accumulate(np.where(np.isnan(new_values), 0, np.arange(len(days))))
        max_age_days = compute_max_gap_days(infer_frequency(observation_days))
        column = np.where(days - days[latest_indices] <= max_age_days, new_values[latest_indices], np.nan)
        # `compute_input_feature` reports an earlier observation of any age as new on the first day, so check its age.
        earlier_days = observation_days[observation_days <= days[0]]
        if len(earlier_days) and days[0] - earlier_days[-1] > max_age_days + source.lag * 7 / 5:
            column[latest_indices == 0] = np.nan
        columns.append(column)
    return np.column_stack(columns)


def _infer_publication_lag(name: str, values: pd.Series) -> int:
    """Return a conservative lag, in trading days, for the frequency of `values`."""
    observations_per_year = infer_frequency(index_to_days(values.index, f"`{name}`"))
    if observations_per_year > 52:
        return _DAILY_LAG
    if observations_per_year not in _PUBLICATION_SCHEDULES:
        message = f"`{name}` is a yearly series, which has no default publication lag. Specify its lag."
        raise RegimesError(message, "invalid_lag", reason="no_default_lag", indicator=name)
    delay, period_length = _PUBLICATION_SCHEDULES[observations_per_year]
    # Statistical agencies date a monthly or quarterly value on the first day of its period.
    return delay + (period_length if np.median(pd.DatetimeIndex(values.index).day) < 25 else 0)
