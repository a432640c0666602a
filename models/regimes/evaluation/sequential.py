"""Sequential tests of one-bar forecasts, which stay valid when they are checked after every bar.

Each is Page's CUSUM, S = max(0, S + log-likelihood ratio), on the probability integral transform (PIT) of each return.
Under a correct model PITs are uniform and independent, so the mean time to a false alert is at least
exp(`ALERT_THRESHOLD`) bars for each test, whatever the model and the market.
"""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

from regimes.results.monitoring import AlertOutcome, SequentialTestName

ALERT_THRESHOLD = 12.0
_CLEAR_THRESHOLD = ALERT_THRESHOLD / 2  # The gap keeps an alert from being raised and cleared repeatedly.
_STANDARD_NORMAL = NormalDist()
_MIN_PIT = _STANDARD_NORMAL.cdf(-4.0)  # so that an alert takes at least three outliers
_BREACH_LEVEL, _ALTERNATIVE_BREACH_RATE = 0.01, 0.05


class SequentialTest(NamedTuple):
    """An alternative to a correct model, with its log-likelihood ratio as a function of one PIT."""

    outcome: AlertOutcome
    description: str
    compute_log_ratio: Callable[[float], float]


class SequentialState(NamedTuple):
    """The CUSUM statistics, in the order of `SEQUENTIAL_TESTS`, and the test whose alert is active."""

    statistics: Sequence[float] = (0.0, 0.0, 0.0)
    alert: SequentialTestName | None = None


def _compute_scale_log_ratio(pit: float, scale: float) -> float:
    residual = _STANDARD_NORMAL.inv_cdf(min(max(pit, _MIN_PIT), 1 - _MIN_PIT))
    return (1 - scale**-2) * residual**2 / 2 - math.log(scale)


def _compute_breach_log_ratio(pit: float) -> float:
    if pit < _BREACH_LEVEL:
        return math.log(_ALTERNATIVE_BREACH_RATE / _BREACH_LEVEL)
    return math.log((1 - _ALTERNATIVE_BREACH_RATE) / (1 - _BREACH_LEVEL))


# In order of precedence.
SEQUENTIAL_TESTS: dict[SequentialTestName, SequentialTest] = {
    "high_volatility": SequentialTest(
        "understated", "returns have been much larger than forecast", lambda pit: _compute_scale_log_ratio(pit, 2.0)
    ),
    "frequent_breaches": SequentialTest(
        "understated", "the 1% value at risk has been breached far too often", _compute_breach_log_ratio
    ),
    "low_volatility": SequentialTest(
        "overstated", "returns have been much smaller than forecast", lambda pit: _compute_scale_log_ratio(pit, 0.5)
    ),
}


def update_sequential_tests(state: SequentialState, pit: float) -> SequentialState:
    """Return the state after one more `pit`. Statistics stop at the threshold, so recovery takes a bounded time."""
    statistics = [
        min(max(statistic + test.compute_log_ratio(pit), 0.0), ALERT_THRESHOLD)
        for statistic, test in zip(state.statistics, SEQUENTIAL_TESTS.values(), strict=True)
    ]
    alerts = (
        name
        for name, statistic in zip(SEQUENTIAL_TESTS, statistics, strict=True)
        if statistic >= (_CLEAR_THRESHOLD if name == state.alert else ALERT_THRESHOLD)
    )
    return SequentialState(statistics, next(alerts, None))


def describe_alert(alert: SequentialTestName | None) -> str:
    if alert is None:
        return "No sequential test rejects the model."
    test = SEQUENTIAL_TESTS[alert]
    return f"The model has {test.outcome} risk: {test.description}."
