"""The series of published switching regressions, which statsmodels installs with its tests."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

with warnings.catch_warnings(action="ignore"):  # about pytest marks that only statsmodels registers
    from statsmodels.tsa.regime_switching.tests import test_markov_autoregression, test_markov_regression

GNP, FUNDS = np.array(test_markov_autoregression.rgnp), np.array(test_markov_regression.fedfunds)
GAP, INFLATION = np.array(test_markov_regression.ogap)[4:], np.array(test_markov_regression.inf)[4:]

_FILARDO = pd.read_csv(Path(test_markov_autoregression.__file__).parent / "results" / "mar_filardo.csv")
PRODUCTION, LEADING = _FILARDO.dlip.to_numpy()[1:], _FILARDO.dmdlleading.to_numpy()[:-1]
