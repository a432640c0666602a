"""Series of returns: their conversion to prices, and their detection where prices are expected."""

import numpy as np
import pandas as pd

from regimes.arrays import Vector
from regimes.constants import ReturnUnit
from regimes.errors import RegimesError, Remedy

# For each unit, the value of no change and the value's increase for a return of 100%.
_UNIT_SCALES: dict[ReturnUnit, tuple[int, int]] = {
    "fraction": (0, 1),
    "percent": (0, 100),
    "gross": (1, 1),
    "gross_percent": (100, 100),
}
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 40, 500
# A pegged currency or a money fund also bounces around 1 or 100, but within its spread and on a few ticks. These are
# the smallest median deviations of returns that have many distinct values, and that have few.
_MIN_DEVIATION, _MIN_DISCRETE_DEVIATION = 0.0012, 0.006
# The ratio of the typical change to the typical deviation from the median is 1.41 for independent values. For a random
# walk it is far lower.
_MIN_CHANGE_RATIO = 1.1


def compound_returns[Returns: (pd.Series, pd.DataFrame)](returns: Returns, unit: ReturnUnit = "fraction") -> Returns:
    """Convert simple returns to price indices that are 100 before their first return.

    Parameters
    ----------
    returns : pandas.Series or pandas.DataFrame
        Returns indexed by increasing dates, with a column for each asset. NaN gives a missing price.
    unit : {"fraction", "percent", "gross", "gross_percent"}
        Whether a rise of 1% is written as 0.01, 1, 1.01 or 101.

    Returns
    -------
    pandas.Series or pandas.DataFrame
        Prices for a `Market` or a `Basket`.
    """
    if unit not in _UNIT_SCALES:
        message = f"`unit` is {unit!r}. Use one of {', '.join(_UNIT_SCALES)}."
        raise RegimesError(message, reason="unknown_return_unit", unit=str(unit))
    origin, scale = _UNIT_SCALES[unit]
    growth = 1 + (returns - origin) / scale
    with np.errstate(over="ignore", invalid="ignore"):
        prices = 100 * growth.cumprod()
    if (is_invalid := pd.DataFrame((growth <= 0) | (prices == np.inf)).any(axis="columns")).any():
        day = pd.Timestamp(str(is_invalid.idxmax())).date()
        message = f"Compounded as {unit} returns, the values give no price on {day}. Check their unit."
        raise RegimesError(message, "unreadable_number", reason="invalid_returns", unit=unit, date=day)
    return prices


def detect_gross_returns(values: Vector) -> ReturnUnit | None:
    """Return the unit if `values` scatter independently around 1 or 100, as gross returns do and prices do not."""
    if len(values) < _MIN_SAMPLE_SIZE or not (0.3 < values[-1] < 3 or 30 < values[-1] < 300):
        return None
    unit: ReturnUnit = "gross" if values[-1] < 3 else "gross_percent"
    returns = values[-_MAX_SAMPLE_SIZE:] / _UNIT_SCALES[unit][0] - 1
    if not 0.25 < np.mean(returns > 0) < 0.85:
        return None
    deviations = returns - np.median(returns)
    typical_deviation = np.median(np.abs(deviations))
    is_discrete = len(np.unique(returns)) < max(len(returns) / 5, 15)
    if typical_deviation < (_MIN_DISCRETE_DEVIATION if is_discrete else _MIN_DEVIATION):
        return None
    deviations = deviations.clip(-3 * typical_deviation, 3 * typical_deviation)  # A bad tick is two large changes.
    return unit if np.mean(np.abs(np.diff(deviations))) > _MIN_CHANGE_RATIO * np.mean(np.abs(deviations)) else None


def reject_gross_returns(values: Vector, subject: str) -> None:
    """Raise `RegimesError` if `values`, which have no NaN and which `subject` names, are gross returns."""
    if unit := detect_gross_returns(values):
        origin = _UNIT_SCALES[unit][0]
        raise RegimesError(
            f"The values of {subject} scatter around {origin} with no memory of the previous one, so they are gross "
            f"returns, such as {1.01 * origin:g} for a rise of 1%, and not prices. In Python, `compound_returns` "
            "converts them.",
            "invalid_input_value",
            [Remedy("returns", "To compound them when reading a file", unit)],
            reason="gross_returns",
            unit=unit,
        )
