"""Realized variance as an observation of the default model's hidden volatility."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import regimes
from regimes import Input, Market
from tests.regimes.exchanges import NEW_YORK, make_row_starts, make_rows
from tests.regimes.intraday_scores import load_rows, score_daily_bars

TRAINING_DAYS = 1500


@cache
def simulate_days(day_count=3000):
    """Return daily bars with the realized variance of 78 returns and an unobserved night, and the true volatility."""
    rng = np.random.default_rng(0)
    log_volatility = pd.Series(rng.standard_normal(day_count + 100)).ewm(halflife=15).mean().to_numpy()[100:]
    volatility = 0.01 * np.exp(2.5 * log_volatility)
    steps = volatility[:, None] / 10 * rng.standard_normal((day_count, 100))
    paths = 100 * np.exp(steps.cumsum().reshape(steps.shape))[:, 22:]
    columns = {"close": paths[:, -1], "high": paths.max(axis=1), "low": paths.min(axis=1)}
    prices = pd.DataFrame(columns, pd.bdate_range("2005-01-03", periods=day_count))
    return prices.assign(realized_variance=(steps[:, 22:] ** 2).sum(axis=1)), volatility


@cache
def fit_columns(*columns):
    return regimes.fit(simulate_days()[0][list(columns)][:TRAINING_DAYS])


def compute_error(fit, prices):
    forecasts = regimes.follow([fit], Market(prices)).rows["next_volatility"].to_numpy()[:-1]
    return np.sqrt(np.mean(np.log(forecasts / simulate_days()[1][TRAINING_DAYS:]) ** 2))


@pytest.mark.parametrize("columns", [("close", "high", "low"), ("close",)])
def test_realized_variance_improves_forecasts_and_days_without_it_fall_back(columns):
    prices = simulate_days()[0][[*columns, "realized_variance"]]
    fit, plain_fit = fit_columns(*prices), fit_columns(*columns)
    plain_error = compute_error(plain_fit, prices[list(columns)])
    assert fit.features[-1] == "intraday_volatility"
    assert compute_error(fit, prices) < 0.93 * plain_error
    assert compute_error(fit, prices[list(columns)]) < 1.15 * plain_error
    assert compute_error(plain_fit, prices) == plain_error


def test_too_few_realized_variances_change_no_fit():
    prices = simulate_days()[0][:TRAINING_DAYS].copy()
    prices.iloc[:-20, -1] = np.nan
    assert regimes.fit(prices) == fit_columns("close", "high", "low")


def test_recent_realized_variances_are_used_beside_an_input_and_resume_from_a_checkpoint():
    prices, volatility = simulate_days()
    prices = prices[:TRAINING_DAYS].copy()
    prices.iloc[:-80, -1] = np.nan
    inputs = {"implied": Input(pd.Series(volatility[:TRAINING_DAYS], prices.index), "log_level", 0)}
    fit = regimes.fit(earlier := Market(prices[:-10], inputs))
    assert fit.features == ["return", "bar_range", "intraday_volatility", "implied"]
    resumed = regimes.follow([fit], Market(prices[-10:], inputs), regimes.follow([fit], earlier).checkpoint)
    pd.testing.assert_frame_equal(resumed.rows, regimes.follow([fit], Market(prices, inputs)).rows[1:], atol=1e-9)


@pytest.mark.parametrize("value", [0.0, -1.0, np.inf])
def test_invalid_realized_variance_is_missing(value):
    prices = simulate_days()[0][: TRAINING_DAYS + 5].copy()
    fit, estimates = fit_columns(*prices), []
    for replacement in (value, np.nan):
        prices.iloc[-2, -1] = replacement
        estimates.append(regimes.follow([fit], Market(prices.copy())).latest)
    assert estimates[0] == estimates[1]


def test_partial_days_have_no_realized_variance():
    rows = make_rows(make_row_starts(NEW_YORK, 20))
    is_late = (rows.index.normalize() == "2021-02-10") & (rows.index.hour < 13)
    variances = Market(rows[~is_late]).prices["realized_variance"]
    assert list(variances.index[variances.isna()].strftime("%m-%d")) == ["02-10", "02-23"]


def test_har_baseline_reads_realized_variance():
    prices = simulate_days()[0][["close", "realized_variance"]][:2100]
    with_variance, without = (
        regimes.evaluate([fit_columns("close")], Market(frame), horizons=1).baselines["har"].qlike
        for frame in (prices, prices[["close"]])
    )
    assert with_variance < without - 0.01


def test_daily_forecasts_of_a_real_market_beat_har(data_directory):
    scores = score_daily_bars(load_rows(data_directory, "SPX500"))
    assert scores["with"] < min(scores["har"], scores["without"]) - 0.003
