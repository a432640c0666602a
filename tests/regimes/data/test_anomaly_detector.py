"""The interpreted and the compiled form of the anomaly state machine."""

import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from regimes.data.anomaly_detector import AnomalyDetector
from regimes.results.anomalies import AnomalyCheckpoint

FACTORS = st.floats(0.97, 1.03) | st.sampled_from([1.0, 0.8, 0.5, 2 / 3, 2.0, 10.0, 0.01, -1.0, 1e-200, 1e200])


def classify(detector, values, spreads, is_price):
    state, count = np.array(AnomalyCheckpoint().state), len(values)
    series = np.array([np.arange(count), values, values * spreads, values / 1.01, *np.full((2, count), np.nan)])
    return *detector.classify_values(
        series, np.ones(count, np.int64), is_price, is_price, False, False, 1.0, state
    ), state


@given(st.lists(st.tuples(FACTORS, FACTORS), min_size=1, max_size=60), st.booleans())
def test_interpreted_and_compiled_results_are_identical(factors, is_price):
    values, spreads = np.array(factors).T
    compiled_detector = AnomalyDetector()
    classify(compiled_detector, np.ones(60_000), 1.0, is_price)
    with np.errstate(over="ignore"):
        results = [classify(detector, values, spreads, is_price) for detector in (AnomalyDetector(), compiled_detector)]
    np.testing.assert_equal(*results)


def test_numba_is_imported_only_for_a_long_series():
    program = """
import sys, numpy as np, pandas as pd, regimes
for count in (500, 60_000):
    closes = pd.Series(100 + np.sin(np.arange(count)), pd.bdate_range("1900-01-03", periods=count))
    closes.iloc[100] *= 10
    print(len(regimes.Market(closes).notes), "numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 False\n1 True\n"
