"""The time-of-day profile, and the forecasts that carry it."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import regimes
from regimes import Basket, Market
from regimes.components.predictive import PredictiveDistribution
from regimes.data.features import compute_features, compute_features_after
from regimes.data.time_of_day import project_profiles, replay_profile
from regimes.models import MODEL_TYPES
from regimes.results.filter_state import FeatureState
from tests.regimes import markets
from tests.regimes.exchanges import NEW_YORK, TOKYO, make_row_starts
from tests.regimes.intraday_scores import load_rows, score_intraday_bars

RETURN = frozenset(["return"])
STARTS = make_row_starts(NEW_YORK._replace(early_close="16:00"), 300, "30min")
FACTORS = np.select([STARTS.strftime("%H:%M") == time for time in ("09:30", "15:30")], [4.0, 2.0], 1.0)


def make_closes(starts, factors, seed=0):
    returns = 0.001 * factors * np.random.default_rng(seed).standard_normal(len(starts))
    return pd.Series(100 * np.exp(returns.cumsum()), starts)


def get_features(market):
    return compute_features(market, RETURN, 252.0)


@cache
def fit_model(kind):
    """Return a fit on bars whose last is at 15:30, so the next three have the factors 2, 4 and 1."""
    market = Market(make_closes(STARTS, FACTORS)[:"2022-03-22 15:00"], bar="30min")
    return regimes.fit(market, markets.make_recipe(kind, 10, states=2, starts=2)), market


@pytest.mark.parametrize(("bar", "day_count"), [("1min", 150), ("5min", 200), ("30min", 400)])
def test_profile_recovers_the_openings_and_a_release_across_clock_changes(bar, day_count):
    starts = make_row_starts(NEW_YORK._replace(sessions=TOKYO.sessions, early_close="11:30"), day_count, bar)
    minutes, pauses = starts.hour * 60 + starts.minute, starts.diff()
    cases = [pauses > pd.Timedelta("30h"), pauses > pd.Timedelta("4h"), minutes == 750, minutes == 600]
    expected = np.select(cases, [9.0, 5.0, 2.0, 3.0], 1.0)
    factors = get_features(Market(make_closes(starts, expected), bar=bar)).profile.current
    recent = slice(len(starts) * 2 // 3, None)
    medians = pd.Series(factors[recent]).groupby(expected[recent]).median()
    np.testing.assert_allclose(medians / medians[1.0], medians.index, rtol=0.25)
    assert np.mean(factors[recent] ** 2) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(("bar", "day_count"), [("1min", 30), ("4h", 700)])
def test_profile_of_noise_is_flat_and_that_of_a_quiet_weekend_is_low(bar, day_count):
    starts = pd.date_range(
        "2021-01-04", periods=day_count * (pd.Timedelta("1D") // pd.Timedelta(bar)), freq=bar, tz="UTC"
    )
    is_weekend = starts.day_of_week >= 5
    flat, weekly = (
        get_features(Market(make_closes(starts, factors), bar=bar)).profile.current
        for factors in (1.0, np.where(is_weekend, 0.5, 1.0))
    )
    recent = np.arange(len(starts)) > len(starts) // 2
    assert np.log(flat[recent]).std() < 0.1
    assert weekly[recent & is_weekend].mean() / weekly[recent & ~is_weekend].mean() < 0.7


def test_one_jump_barely_changes_its_slot():
    closes = make_closes(STARTS, FACTORS)
    jump_bar = len(STARTS) - 20
    jumped = closes * np.where(np.arange(len(STARTS)) >= jump_bar, 1.03, 1.0)
    before, after = (get_features(Market(series, bar="30min")).profile.current for series in (closes, jumped))
    assert 1 < after[jump_bar + 13] / before[jump_bar + 13] < 1.2


def test_checkpoint_has_a_constant_size_and_resumes_exactly():
    closes = make_closes(STARTS, FACTORS)
    full = get_features(market := Market(closes, bar="30min"))
    sizes = set()
    for stop in (2, 100, 3000):
        state = get_features(Market(closes[:stop], bar="30min")).memory
        resumed = compute_features_after(
            market, RETURN, 252.0, FeatureState.model_validate_json(state.model_dump_json())
        )
        np.testing.assert_array_equal(resumed.profile.following, full.profile.following[stop:])
        sizes.add(len(state.prices.profile.cells))
    assert len(sizes) == 1


def test_replayed_profile_is_that_known_at_each_origin():
    closes, origins = make_closes(STARTS, FACTORS), np.array([2050, 2070])
    full = get_features(Market(closes, bar="30min"))
    replayed = replay_profile(full.times, full.timeline, full.scored_returns, full.spans, origins, 20)
    for origin, factors in zip(origins, replayed, strict=True):
        prices = get_features(Market(closes[: origin + 1], bar="30min")).memory.prices
        np.testing.assert_allclose(factors, project_profiles(prices, [prices.profile], 20)[0])


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_forecasts_carry_the_profile_of_their_bars(kind):
    fit, market = fit_model(kind)
    forecast, track = regimes.forecast(fit, market, 3, paths=1000), regimes.follow([fit], market)
    expected = 0.001 * np.array([2.0, 4.0, 1.0])
    np.testing.assert_allclose([step.volatility for step in forecast.steps], np.cumsum(expected**2) ** 0.5, rtol=0.25)
    np.testing.assert_allclose(np.std([path.returns for path in forecast.paths], axis=0), expected, rtol=0.3)
    assert forecast.value_at_risk["1%"] == pytest.approx(2.33 * np.linalg.norm(expected), rel=0.3)
    shape, mixture = track.legs[0].predictive.encode_last_row()
    decoded = PredictiveDistribution.decode(shape, [mixture]).volatility[0]
    assert [decoded, forecast.steps[0].volatility] == pytest.approx([track.latest.next_volatility] * 2, rel=1e-5)
    scenario = regimes.what_if(fit, market, [0.002], flips=False).scenarios[0]
    assert scenario.next_volatility == pytest.approx(expected[1], rel=0.3)


def test_regime_moments_are_those_of_an_average_bar():
    fit, market = fit_model("volatility_hmm")
    annual_volatility = np.log(market.prices["close"]).diff().std() * (13 * 252) ** 0.5
    assert fit.summaries[0].annual_volatility == pytest.approx(annual_volatility, rel=0.07)


def test_baselines_and_validation_have_the_profile():
    market = fit_model("volatility_hmm")[1]
    evaluation = regimes.evaluate([regimes.fit(market.through("2021-10-01"))], market, horizons=3)
    # Without the profile, a baseline would lose log(E[f²]) - E[log f²], which is 0.55.
    assert all(abs(baseline.qlike_gain.estimate) < 0.05 for baseline in evaluation.baselines.values())
    assert all(
        abs(baseline.log_score - evaluation.scores.log_score) < 0.03 for baseline in evaluation.baselines.values()
    )
    assert [horizon.tails["5%"].rate for horizon in evaluation.validation.horizons] == pytest.approx(
        [0.05] * 2, abs=0.025
    )


def test_each_asset_of_a_basket_has_its_own_profile():
    prices = pd.DataFrame({"a": make_closes(STARTS, FACTORS), "b": make_closes(STARTS, 1.0, seed=1)})
    track = Basket(prices[:"2022-03-22 15:00"], bar="30min").walk_forward()
    np.testing.assert_allclose(track.covariances[-2:], track.forecast.covariance(), rtol=1e-6)
    for horizon, variances in ((1, [4, 1]), (3, [21, 3])):
        np.testing.assert_allclose(np.diag(track.forecast.covariance(horizon)) * 1e6, variances, rtol=0.45)
    risk = track.forecast.portfolio({"a": 1}, 3)
    assert risk.value_at_risk["1%"] == pytest.approx(2.4 * risk.volatility, rel=0.2)


@pytest.mark.long
def test_hourly_forecasts_of_a_real_market_meet_their_targets(data_directory):
    scores = score_intraday_bars(load_rows(data_directory, "Bitcoin"), "1h", 12_000, 12_000)
    assert scores.qlike_gain > 0.01
    assert 0.007 < scores.breach_rate < 0.014
    assert scores.hourly_spread < 0.15
