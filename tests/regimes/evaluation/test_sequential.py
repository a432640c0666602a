"""The sequential tests of published forecasts."""

from itertools import accumulate

import numpy as np
import pytest
from scipy import stats

from regimes.evaluation.sequential import SEQUENTIAL_TESTS, SequentialState, update_sequential_tests


def list_alerts(pits):
    return [state.alert for state in accumulate(pits.tolist(), update_sequential_tests, initial=SequentialState())]


@pytest.mark.parametrize("name", SEQUENTIAL_TESTS)
def test_likelihood_ratio_has_a_mean_of_at_most_one_under_a_correct_model(name):
    # This is what bounds the false-alert rate.
    pits = (np.arange(20_000) + 0.5) / 20_000
    assert 0.9 < np.exp(list(map(SEQUENTIAL_TESTS[name].compute_log_ratio, pits))).mean() <= 1 + 1e-6


def test_correct_model_raises_no_alert_in_a_century():
    assert not any(list_alerts(np.random.default_rng(0).random(25_200)))


@pytest.mark.parametrize(
    ("scale", "shift", "expected", "bar_count"),
    [(2, 0, "high_volatility", 50), (0.5, 0, "low_volatility", 80), (1, -0.9, "frequent_breaches", 500)],
)
def test_wrong_forecasts_are_detected(scale, shift, expected, bar_count):
    returns = shift + scale * np.random.default_rng(1).standard_normal(bar_count)
    assert expected in list_alerts(stats.norm.cdf(returns))


def test_two_extreme_returns_raise_no_alert():
    assert not any(list_alerts(np.array([0.0, 1.0])))
