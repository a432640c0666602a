"""The size and power of the validation tests, and their cost in `evaluate`. No data files are required."""

import time
from itertools import islice

import numpy as np
import pandas as pd
from arch.data import sp500
from scipy import stats

import regimes
from benchmarks.timing import format_duration, format_table, measure_best_time, run_sections
from regimes.evaluation.validation import coverage
from regimes.evaluation.validation.horizons import validate_risk_forecasts
from regimes.evaluation.validation.residuals import analyze_residuals

SAMPLE_COUNT, MARKET_COUNT = 1000, 100


def compute_p_values(pits, level):
    breaches, residual_tests = pits < level, analyze_residuals(pits)
    tests = {
        "Kupiec": coverage.run_kupiec_test(breaches.sum(), len(breaches), level),
        "Independence": coverage.run_independence_test(breaches),
        "Conditional coverage": coverage.run_conditional_coverage_test(breaches, level),
        "Shortfall": coverage.run_shortfall_test(pits, level),
        **{
            name.title(): getattr(residual_tests, name)
            for name in ("uniformity", "berkowitz", "autocorrelation", "clustering")
        },
    }
    return {name: result.p_value for name, result in tests.items()}


def benchmark_size_and_power():
    """Each test's rejection rate at 5% over 1,000 samples. A breach multiple of 1 is a correctly specified model."""
    rng, rows = np.random.default_rng(0), []
    for forecast_count, level, breach_multiple in (
        (250, 0.01, 1),
        (500, 0.05, 1),
        (2500, 0.01, 1),
        (500, 0.01, 1.5),
        (500, 0.01, 3),
    ):
        scale = stats.norm.ppf(level) / stats.norm.ppf(breach_multiple * level)
        samples = stats.norm.cdf(scale * rng.normal(size=(SAMPLE_COUNT, forecast_count)))
        rejection_rates = (pd.DataFrame([compute_p_values(pits, level) for pits in samples]) < 0.05).mean()
        rows.append([forecast_count, f"{level:.0%}", breach_multiple, *(f"{rate:.1%}" for rate in rejection_rates)])
    return format_table(["Forecasts", "Level", "Breach multiple", *rejection_rates.index], rows)


def benchmark_outcomes():
    """Outcomes at 1 and 10 bars on 100 markets of 1,500 bars, each drawn from the model that is being validated."""
    fit = regimes.fit(regimes.Market(sp500.load()[:"2002"]), regimes.Recipe(kind="gaussian_hmm", features=[]))
    model, dates = fit.parameters, pd.bdate_range("2002-07-01", None, 1630)
    bars = model.simulate(model.transition_component.start, np.empty(0), MARKET_COUNT, 0)
    paths = np.array([step_returns for _, step_returns in islice(bars, len(dates))])
    outcomes = []
    for returns in paths.T:
        segments = regimes.follow([fit], regimes.Market(pd.Series(np.exp(returns.cumsum()), dates))).legs
        outcomes.append(validate_risk_forecasts(segments, segments[0].bars.start, [1, 10], lambda: None).outcome)
    return format_table(["Outcome", "Markets"], pd.Series(outcomes).value_counts().items())


def benchmark_speed():
    """CPU time of `evaluate` on twenty years of the S&P 500, excluding the walk-forward fits."""
    market = regimes.Market(sp500.load())
    refits = regimes.refits(market)

    def measure_evaluation(horizons):
        return measure_best_time(
            lambda: regimes.evaluate(refits, market, horizons=horizons), min_runs=2, clock=time.process_time
        )

    return format_table(
        ["Horizons", "Time"], ([horizons, format_duration(measure_evaluation(horizons))] for horizons in ([1], [1, 10]))
    )


if __name__ == "__main__":
    run_sections(__doc__, {"size": benchmark_size_and_power, "verdicts": benchmark_outcomes, "speed": benchmark_speed})
