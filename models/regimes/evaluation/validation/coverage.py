"""Backtests of the value at risk and the expected shortfall.

The p-values are exact. The usual chi-squared approximations are poor at the 1% level: on 250 days, Kupiec's test
rejects a correct model at twice its nominal rate.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, xlogy
from scipy.stats import binom, irwinhall, norm

from regimes.arrays import IntArray, Matrix, Vector
from regimes.results.risk_validation import BaselZone, HypothesisTest

BreachMask = NDArray[np.bool_]
_NEGLIGIBLE_PROBABILITY = 1e-12  # also the accuracy of the p-values
_TIE_TOLERANCE = 1e-7  # for statistics that differ only by rounding
_MAX_IRWIN_HALL_TERMS = 40  # A sum of more uniforms is approximated as normal.


def run_kupiec_test(breach_count: int, forecast_count: int, level: float) -> HypothesisTest:
    """Run Kupiec's (1995) likelihood-ratio test of unconditional coverage."""
    counts = np.arange(forecast_count + 1)
    statistics = _compute_coverage_statistic(counts, forecast_count, level)
    return _run_exact_test(statistics[breach_count], statistics, binom.pmf(counts, forecast_count, level))


def run_independence_test(is_breach: BreachMask) -> HypothesisTest:
    """Run Christoffersen's (1998) test against a Markov chain, conditional on the number of breaches."""
    forecast_count, breach_count = len(is_breach), int(is_breach.sum())
    statistics, log_multiplicities = _enumerate_independence_statistics(forecast_count, breach_count)
    probabilities = np.exp(log_multiplicities - _compute_log_binomial(forecast_count, breach_count))
    return _run_exact_test(_compute_independence_statistic(_count_transitions(is_breach)), statistics, probabilities)


def run_conditional_coverage_test(is_breach: BreachMask, level: float) -> HypothesisTest:
    """Run Christoffersen's joint test, whose statistic is the sum of the coverage and independence statistics."""
    coverage_statistic = _compute_coverage_statistic(int(is_breach.sum()), len(is_breach), level)
    statistic = coverage_statistic + _compute_independence_statistic(_count_transitions(is_breach))
    return _run_exact_test(statistic, *_enumerate_joint_statistics(len(is_breach), level))


def get_basel_zone(breach_count: int, forecast_count: int, level: float) -> BaselZone:
    """Return the Basel zone. At 1% of 250 forecasts, the zones are up to 4 breaches, 5 to 9, and 10 or more."""
    probability = binom.cdf(breach_count, forecast_count, level) if breach_count else 0.0
    return "green" if probability < 0.95 else "yellow" if probability < 0.9999 else "red"


def run_shortfall_test(pits: Vector, level: float) -> HypothesisTest:
    """Run Du and Escanciano's (2017) two-sided test on the cumulative violation, Σ max(1 - pit / level, 0).

    Under a correct model it is the sum of a binomial number of uniform variables (Löser, Wied and Ziggel, 2018).
    """
    forecast_count, violation = len(pits), float(np.maximum(1 - pits / level, 0).sum())
    counts = _get_plausible_counts(forecast_count, level)
    small, large = counts[(counts > 0) & (counts <= _MAX_IRWIN_HALL_TERMS)], counts[counts > _MAX_IRWIN_HALL_TERMS]
    cdf = binom.pmf(0, forecast_count, level) + binom.pmf(small, forecast_count, level) @ irwinhall.cdf(
        violation, small
    )
    cdf += binom.pmf(large, forecast_count, level) @ norm.cdf(violation, large / 2, np.sqrt(large / 12))
    return HypothesisTest(
        statistic=(violation - forecast_count * level / 2) / np.sqrt(forecast_count * level * (1 / 3 - level / 4)),
        p_value=np.clip(2 * min(cdf, 1 - cdf if violation else 1.0), 0, 1),
    )


def _run_exact_test(statistic: float | Vector, support: Vector, probabilities: Vector) -> HypothesisTest:
    """Return `statistic` with its upper-tail probability under a discrete null distribution."""
    p_value = probabilities[support >= statistic - _TIE_TOLERANCE].sum()
    return HypothesisTest(statistic=max(float(statistic), 0.0), p_value=min(p_value, 1.0))


def _get_plausible_counts(forecast_count: int, level: float) -> IntArray:
    """Return the breach counts whose binomial probability is not negligible."""
    probabilities = binom.pmf(np.arange(forecast_count + 1), forecast_count, level)
    return np.flatnonzero(probabilities > _NEGLIGIBLE_PROBABILITY / forecast_count)


def _maximize_bernoulli_log_likelihood(zeros: IntArray | int, ones: IntArray | int) -> Vector:
    """Return n0 log(n0 / n) + n1 log(n1 / n), for counts n0 = `zeros` and n1 = `ones`."""
    return np.asarray(xlogy(zeros, zeros) + xlogy(ones, ones) - xlogy(zeros + ones, zeros + ones))


def _compute_coverage_statistic(breach_count: IntArray | int, forecast_count: int, level: float) -> Vector:
    """Return twice the log-likelihood ratio of the observed breach rate to `level`."""
    null = breach_count * np.log(level) + (forecast_count - breach_count) * np.log1p(-level)
    return np.asarray(2 * (_maximize_bernoulli_log_likelihood(forecast_count - breach_count, breach_count) - null))


def _count_transitions(is_breach: BreachMask) -> IntArray:
    """Count the consecutive pairs 00, 01, 10 and 11."""
    return np.bincount(2 * is_breach[:-1] + is_breach[1:], minlength=4)


def _compute_independence_statistic(transition_counts: IntArray) -> Vector:
    """Return twice the log-likelihood ratio of a first-order Markov chain to independent breaches."""
    n00, n01, n10, n11 = transition_counts
    markov = _maximize_bernoulli_log_likelihood(n00, n01) + _maximize_bernoulli_log_likelihood(n10, n11)
    return 2 * (markov - _maximize_bernoulli_log_likelihood(n00 + n10, n01 + n11))


def _compute_log_binomial(n: int, k: IntArray | int) -> Vector:
    return np.asarray(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))


def _enumerate_independence_statistics(forecast_count: int, breach_count: int) -> Matrix:
    """Return (2, M): each attainable independence statistic, and the log of the number of sequences that give it.

    A sequence's transition counts follow from its number of runs of breaches, and whether it starts or ends with one.
    """
    if breach_count in (0, forecast_count):
        return np.zeros((2, 1))
    zero_count = forecast_count - breach_count
    runs, starts_with_breach, ends_with_breach = np.mgrid[1 : breach_count + 1, :2, :2].reshape(3, -1)
    zero_runs = runs + 1 - starts_with_breach - ends_with_breach
    transition_counts = np.array(
        [zero_count - zero_runs, runs - starts_with_breach, runs - ends_with_breach, breach_count - runs]
    )
    is_feasible = (zero_runs > 0) & (transition_counts[0] >= 0)
    log_multiplicities = _compute_log_binomial(breach_count - 1, runs[is_feasible] - 1)
    log_multiplicities += _compute_log_binomial(zero_count - 1, zero_runs[is_feasible] - 1)
    return np.array([_compute_independence_statistic(transition_counts[:, is_feasible]), log_multiplicities])


@lru_cache(maxsize=8)
def _enumerate_joint_statistics(forecast_count: int, level: float) -> Matrix:
    """Return (2, M): each attainable conditional coverage statistic, and its probability under the null."""
    blocks = []
    for count in _get_plausible_counts(forecast_count, level).tolist():
        statistics, log_multiplicities = _enumerate_independence_statistics(forecast_count, count)
        probabilities = np.exp(log_multiplicities + count * np.log(level) + (forecast_count - count) * np.log1p(-level))
        block = np.array([statistics + _compute_coverage_statistic(count, forecast_count, level), probabilities])
        blocks.append(block[:, probabilities > _NEGLIGIBLE_PROBABILITY**2])
    return np.hstack(blocks)
