"""Backtests of the risk forecasts, against reference implementations and enumeration."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.diagnostic import acorr_ljungbox
from statsmodels.tsa.ar_model import AutoReg

import regimes
from regimes import Market, Recipe
from regimes.evaluation.validation import coverage
from regimes.evaluation.validation.calibration import compute_calibration
from regimes.evaluation.validation.findings import summarize_validation
from regimes.evaluation.validation.horizons import resolve_horizons, validate_horizon, validate_risk_forecasts
from regimes.evaluation.validation.realized import compute_horizon_outcomes
from regimes.evaluation.validation.residuals import analyze_residuals, run_berkowitz_test, run_ljung_box_test
from tests.errors import raises_error
from tests.regimes.markets import RECIPES, make_market, make_price_frame, make_prices_from_returns

GAUSSIAN = Recipe(kind="gaussian_hmm", features=[], starts=2)


def compute_reference_independence_statistic(is_breach):
    table = pd.crosstab(is_breach[:-1], is_breach[1:])
    return stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic


def compute_reference_coverage_statistic(is_breach, level):
    observed, expected = [is_breach.sum(), (~is_breach).sum()], len(is_breach) * np.array([level, 1 - level])
    return stats.power_divergence(observed, expected, lambda_="log-likelihood").statistic


@pytest.mark.parametrize("seed", range(3))
def test_statistics_match_scipy_and_statsmodels(seed):
    rng = np.random.default_rng(seed)
    is_breach, residuals = rng.random(600) < 0.07, rng.normal(0.1, 1.1, 600)
    assert coverage.run_kupiec_test(is_breach.sum(), 600, 0.05).statistic == pytest.approx(
        compute_reference_coverage_statistic(is_breach, 0.05)
    )
    assert coverage.run_independence_test(is_breach).statistic == pytest.approx(
        compute_reference_independence_statistic(is_breach)
    )
    joint_statistic = compute_reference_coverage_statistic(is_breach, 0.05) + compute_reference_independence_statistic(
        is_breach
    )
    assert coverage.run_conditional_coverage_test(is_breach, 0.05).statistic == pytest.approx(joint_statistic)
    assert tuple(dict(run_ljung_box_test(residuals)).values()) == pytest.approx(
        tuple(acorr_ljungbox(residuals, [10]).iloc[0])
    )
    gain = AutoReg(residuals, 1).fit().llf - stats.norm.logpdf(residuals[1:]).sum()
    assert run_berkowitz_test(residuals).statistic == pytest.approx(2 * gain)


def test_exact_p_values_match_enumeration():
    level, sequences = 0.2, np.array(list(product([False, True], repeat=9)))
    counts = sequences.sum(axis=1)
    probabilities = level**counts * (1 - level) ** (9 - counts)
    tests = {
        "rate": [coverage.run_kupiec_test(count, 9, level) for count in counts],
        "independence": list(map(coverage.run_independence_test, sequences)),
        "joint": [coverage.run_conditional_coverage_test(is_breach, level) for is_breach in sequences],
    }
    for name, results in tests.items():
        statistics = np.array([result.statistic for result in results])
        weights = probabilities * (
            counts[:, None] == counts if name == "independence" else np.ones((len(sequences), 1))
        )
        expected_p_values = (weights * (statistics >= statistics[:, None] - 1e-9)).sum(axis=1) / weights.sum(axis=1)
        np.testing.assert_allclose([result.p_value for result in results], expected_p_values, atol=1e-9)


def test_zones_match_basel_thresholds():
    assert [coverage.get_basel_zone(n, 250, 0.01) for n in range(12)] == ["green"] * 5 + ["yellow"] * 5 + ["red"] * 2
    assert coverage.get_basel_zone(0, 3, 0.01) == "green"


@pytest.mark.parametrize(("forecast_count", "level", "scale"), [(250, 0.01, 1.2), (250, 0.05, 0.8), (2500, 0.05, 1.04)])
def test_shortfall_p_value_matches_simulation(forecast_count, level, scale):
    rng = np.random.default_rng(1)
    pits = stats.norm.cdf(scale * rng.normal(size=forecast_count))
    totals = np.maximum(1 - rng.random((4000, forecast_count)) / level, 0).sum(axis=1)
    below = np.mean(totals <= np.maximum(1 - pits / level, 0).sum())
    assert coverage.run_shortfall_test(pits, level).p_value == pytest.approx(2 * min(below, 1 - below), abs=0.03)


@pytest.mark.long
def test_each_test_has_nominal_size():
    rejected = []
    for pits in np.random.default_rng(0).random((300, 500)):
        is_breach, residuals = pits < 0.05, analyze_residuals(pits)
        results = [
            *(coverage.run_kupiec_test(is_breach.sum(), 500, 0.05), coverage.run_independence_test(is_breach)),
            *(coverage.run_conditional_coverage_test(is_breach, 0.05), coverage.run_shortfall_test(pits, 0.05)),
            *(residuals.uniformity, residuals.berkowitz, residuals.autocorrelation, residuals.clustering),
        ]
        rejected.append([result.p_value < 0.05 for result in results])
    np.testing.assert_allclose(np.mean(rejected, axis=0), 0.05, atol=0.035)


def summarize_pits(pits):
    days = np.arange(len(pits))
    risk_columns = {
        f"{measure} {tail}": 1.0 for measure in ("value_at_risk", "expected_shortfall") for tail in ("1%", "5%")
    }
    outcomes = pd.DataFrame({"pit": pits, "return": -1.0, "as_of": days, "end": days + 1, "regime": 0, **risk_columns})
    return summarize_validation([validate_horizon(outcomes, 1, ["calm"])], [], [])


def test_outcome_identifies_each_failure_type():
    pits = np.random.default_rng(0).permutation(np.arange(0.5, 2000) / 2000)
    assert summarize_pits(pits)[0] == "held" and summarize_pits(pits[:100])[0] == "too_short"
    assert summarize_pits(stats.norm.cdf(0.7 * stats.norm.ppf(pits)))[0] == "overstated"
    assert summarize_pits(np.sort(pits))[0] == "clustered"
    # The nominal number of breaches, but each far into the tail.
    outcome, findings = summarize_pits(
        np.where(pits < 0.05, pits.clip(0.0101) * (pits > 0.01) / 9 + 0.009 * (pits > 0.01), pits)
    )
    assert outcome == findings[0].code == "understated" and findings[0].fields["test"] == "shortfall"


def test_model_that_is_correct_only_for_one_bar_fails_at_ten():
    shocks = np.random.default_rng(0).normal(0, 0.01, 2600)
    trending = Market(make_prices_from_returns(np.convolve(shocks, 0.6 ** np.arange(30))[:2600]))
    fit = regimes.fit(
        trending.through("2004-01-01"), GAUSSIAN.model_copy(update={"kind": "gaussian_mixture", "states": 2})
    )
    segments = regimes.follow([fit], trending).legs
    validation = validate_risk_forecasts(segments, segments[0].bars.start, [1, 10], lambda: None)
    one_bar, ten_bars = (result.tails["1%"] for result in validation.horizons)
    assert one_bar.rate < 0.02 and ten_bars.rate > 0.05 and ten_bars.latest.zone == "red"
    assert validation.outcome == "understated" and validation.findings[0].fields["horizon"] == 10


def test_model_passes_on_its_own_simulated_paths():
    model = (fit := regimes.fit(Market(make_price_frame(1500)), GAUSSIAN)).parameters
    paths = model.simulate(np.eye(3)[0], np.empty(0), 1, 3)
    simulated_market = Market(make_prices_from_returns([next(paths)[1][0] for _ in range(6000)]))
    segments = regimes.follow([fit], simulated_market).legs
    validation = validate_risk_forecasts(segments, segments[0].bars.start, [1, 10], lambda: None)
    assert validation.outcome == "held"
    assert all(
        result.residuals.uniformity.p_value > 0.01 and result.residuals.berkowitz.p_value > 0.01
        for result in validation.horizons
    )


@pytest.mark.parametrize("name", ["volatility_hmm", "student_hmm", "driven"])
def test_horizon_outcomes_and_history_rows_match_past_forecasts(name):
    market = make_market(1100, ["change"] * (name == "driven"))
    refit_list = regimes.refits(market, RECIPES[name].model_copy(update={"starts": 2}), start="2005-01-01")
    fits, rows = regimes.adopted(refit_list), regimes.walk_forward(refit_list, market)
    segment = regimes.follow(fits, market).legs[-1]
    period = compute_horizon_outcomes(segment, 10, 0).iloc[2]
    day, end = (pd.Timestamp(period[field], unit="D") for field in ("as_of", "end"))
    forecast, row = regimes.forecast(fits, market, 21, as_of=day), rows.loc[day]

    assert row.value_at_risk == pytest.approx(forecast.steps[0].value_at_risk["1%"])
    assert row.expected_shortfall == pytest.approx(forecast.steps[0].expected_shortfall["1%"])
    assert [row.stress_within_week, row.stress_within_month] == pytest.approx(
        [forecast.steps[bar].stress_probability for bar in (4, 20)]
    )
    assert period["return"] == pytest.approx(np.log(market.prices.close[end] / market.prices.close[day]))
    assert period["value_at_risk 5%"] == pytest.approx(forecast.steps[9].value_at_risk["5%"], rel=0.2)
    assert (rows.breach == (-rows["return"] > rows.value_at_risk.shift())).all()
    earlier = [refit for refit in refit_list if refit.day <= day.date()]
    pd.testing.assert_frame_equal(regimes.walk_forward(earlier, market.through(day)), rows.loc[:day], check_exact=True)


def test_period_return_spans_a_bad_tick_but_not_a_gap():
    clean = make_price_frame(900)
    fit = regimes.fit(Market(clean.iloc[:600]), GAUSSIAN)
    corrupted = clean.copy()
    corrupted.iloc[705] *= 100

    def compute_returns(frame):
        return compute_horizon_outcomes(regimes.follow([fit], Market(frame)).legs[0], 10, 0)["return"]

    np.testing.assert_allclose(compute_returns(corrupted), compute_returns(clean))
    assert compute_returns(clean.drop(clean.index[705:735])).isna().sum() == 1


def test_calibration_detects_biased_probabilities():
    rng = np.random.default_rng(0)
    probabilities = rng.random(4000) ** 3
    outcomes = (rng.random(4000) < probabilities).astype(float)
    calibrated, biased = (
        compute_calibration(predicted, outcomes, "stress", 5) for predicted in (probabilities, probabilities / 2)
    )
    assert (
        calibrated.observed_low < calibrated.predicted < calibrated.observed_high
        and biased.predicted < biased.observed_low
    )
    assert calibrated.brier_skill > biased.brier_skill and sum(band.forecasts for band in calibrated.bands) == 4000
    assert all(abs(band.observed - band.predicted) < 0.05 for band in calibrated.bands)


def test_horizons_default_by_frequency_and_reject_invalid_values():
    assert [resolve_horizons(None, periods_per_year) for periods_per_year in (252, 52, 12)] == [[1, 10], [1, 2], [1]]
    assert resolve_horizons(np.array([21, 5, 5]), 252) == [1, 5, 21]
    for requested in ([0], [253], [2.5], "10", range(1, 9)):
        with raises_error("invalid_horizon", max_horizon=252):
            resolve_horizons(requested, 252)


def test_forecast_before_the_end_of_training_raises():
    market = Market(make_price_frame(600))
    with raises_error("as_of_before_training_end"):
        regimes.forecast(regimes.fit(market, GAUSSIAN), market, as_of="2002-06-03")
