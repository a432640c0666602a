"""Tests of the whole forecast distribution, based on the probability integral transforms (PITs) of the returns."""

import numpy as np
from scipy import stats

from regimes.arrays import Vector
from regimes.results.risk_validation import HypothesisTest, Residuals

_EPSILON = 1e-12  # A PIT can round to 0 or 1. This clips its residual at seven standard deviations.
_MAX_LAG = 10


def analyze_residuals(pits: Vector) -> Residuals:
    """Test that `pits` are uniform and independent, as they are under a correct model."""
    residuals = stats.norm.ppf(pits.clip(_EPSILON, 1 - _EPSILON))
    uniformity = stats.kstest(pits, "uniform")
    return Residuals(
        histogram=(np.histogram(pits, 10, (0, 1))[0] / len(pits)).tolist(),
        mean=residuals.mean(),
        deviation=residuals.std(),
        skewness=stats.skew(residuals),
        excess_kurtosis=stats.kurtosis(residuals),
        uniformity=HypothesisTest(statistic=uniformity.statistic, p_value=uniformity.pvalue),
        berkowitz=run_berkowitz_test(residuals),
        autocorrelation=run_ljung_box_test(residuals),
        clustering=run_ljung_box_test(np.abs(residuals)),
    )


def run_berkowitz_test(residuals: Vector) -> HypothesisTest:
    """Run Berkowitz's (2001) likelihood-ratio test of AR(1) against N(0, 1) noise, conditional on the first value."""
    response, design = residuals[1:], np.column_stack((np.ones(len(residuals) - 1), residuals[:-1]))
    variance = np.mean((response - design @ np.linalg.lstsq(design, response)[0]) ** 2)
    statistic = response @ response - len(response) * (1 + np.log(max(float(variance), _EPSILON)))
    return _run_chi_squared_test(statistic, 3)


def run_ljung_box_test(values: Vector) -> HypothesisTest:
    """Run the Ljung-Box test over ten lags, or one lag per ten values if that is fewer."""
    count, centered = len(values), values - values.mean()
    lags = np.arange(1, np.clip(count // 10, 1, _MAX_LAG) + 1)
    correlations = np.array([centered[lag:] @ centered[:-lag] for lag in lags]) / max(
        float(centered @ centered), _EPSILON
    )
    return _run_chi_squared_test(count * (count + 2) * np.sum(correlations**2 / (count - lags)), len(lags))


def _run_chi_squared_test(statistic: float, degrees_of_freedom: int) -> HypothesisTest:
    return HypothesisTest(statistic=statistic, p_value=stats.chi2.sf(statistic, degrees_of_freedom))
