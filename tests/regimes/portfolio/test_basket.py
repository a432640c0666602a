"""Basket indices, covariance forecasts and portfolio risk."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import regimes
from regimes import Basket, Recipe
from regimes.portfolio.basket import BasketTrack
from tests.errors import raises_error
from tests.regimes.baskets import add_data_anomalies, make_basket_prices

PRICES, get_true_covariance = make_basket_prices()
FAULTY_PRICES = add_data_anomalies(PRICES)
WEIGHTS = {"A0": 0.5, "A1": 0.8, "A3": -0.4}


@pytest.fixture(scope="module")
def clean_track():
    return Basket(PRICES).walk_forward()


@pytest.fixture(scope="module")
def faulty_track():
    return Basket(FAULTY_PRICES).walk_forward()


def get_matrices(track):
    size = track.covariances.shape[1]
    return track.covariances.to_numpy().reshape(-1, size, size)


def reuse_fits(track, prices):
    """Return the track of `prices` with the fits of `track`, which avoids refitting."""
    basket = Basket(prices)
    return BasketTrack(basket, regimes.follow([segment.fit for segment in track.track.legs], basket))


def assert_positive_definite(track):
    for matrix in get_matrices(track):
        has_forecast = ~np.isnan(np.diag(matrix))
        block = matrix[np.ix_(has_forecast, has_forecast)]
        assert np.array_equal(block, block.T) and np.isfinite(np.linalg.cholesky(block)).all()


def test_covariances_have_the_layout_of_pandas_ewm_cov(clean_track):
    later = BasketTrack(clean_track.basket, clean_track.track, PRICES.index[500].date())
    expected = np.log(PRICES).diff().ewm(halflife=20).cov().loc[PRICES.index[500] :]
    assert later.covariances.index.equals(expected.index) and later.covariances.columns.equals(expected.columns)
    assert (
        len(BasketTrack(clean_track.basket, clean_track.track, PRICES.index[0].date()).covariances.dropna()) == 4 * 880
    )
    assert later.rows.index.equals(PRICES.index[500:])
    pd.testing.assert_frame_equal(later.covariances, clean_track.covariances.loc[PRICES.index[500] :])
    np.testing.assert_allclose(later.covariances.loc[PRICES.index[-1]], later.forecast.covariance(), rtol=1e-12)


def test_forecast_log_score_is_between_ewma_and_true_covariance(clean_track):
    returns = np.log(PRICES).diff()
    bars = range(300, len(PRICES) - 1)

    def compute_log_score(forecast):
        return np.mean([stats.multivariate_normal.logpdf(returns.iloc[t + 1], cov=forecast(t)) for t in bars])

    actual, ewma = get_matrices(clean_track), returns.ewm(halflife=30).cov().to_numpy().reshape(-1, 4, 4)
    log_score = compute_log_score(lambda t: actual[t - len(PRICES)])
    assert (
        compute_log_score(ewma.__getitem__) + 0.02
        < log_score
        < compute_log_score(lambda t: get_true_covariance(t + 1))
        < log_score + 0.2
    )


def test_covariances_have_no_look_ahead(faulty_track):
    earlier = Basket(FAULTY_PRICES.iloc[:701]).walk_forward()
    pd.testing.assert_frame_equal(
        earlier.covariances, faulty_track.covariances.loc[: FAULTY_PRICES.index[700]], rtol=1e-10
    )
    assert faulty_track.at(FAULTY_PRICES.index[700]).forecast.portfolio(WEIGHTS, 5) == earlier.forecast.portfolio(
        WEIGHTS, 5
    )
    pd.testing.assert_frame_equal(earlier.rows, faulty_track.rows.loc[: FAULTY_PRICES.index[700]])


def test_incremental_updates_match_full_history():
    prices = FAULTY_PRICES.iloc[:850].copy()
    prices.iloc[843, 1] *= 10
    prices.iloc[845:, 0] /= 2
    track = before = Basket(prices.iloc[:840]).walk_forward()
    full, original_covariance = reuse_fits(before, prices), before.forecast.covariance()
    for bar in range(840, 850):
        track = track.update(prices.iloc[bar : bar + 1, ::-1])
        np.testing.assert_allclose(track.forecast.covariance(), full.covariances.loc[prices.index[bar]], rtol=1e-9)
    assert track.forecast.notes == full.forecast.notes != []
    np.testing.assert_allclose(track.forecast.volatilities(), full.forecast.volatilities(), rtol=1e-9)
    assert before.forecast.covariance().equals(original_covariance)


def test_covariances_are_invariant_to_column_order_and_units(faulty_track):
    other = reuse_fits(faulty_track, FAULTY_PRICES.iloc[:, ::-1] * [1, 100, 0.01, 7])
    np.testing.assert_allclose(get_matrices(other)[:, ::-1, ::-1], get_matrices(faulty_track), rtol=1e-6)


def test_late_listings_halts_and_splits_barely_change_the_forecast(clean_track, faulty_track):
    assert_positive_definite(faulty_track)
    variances = faulty_track.covariances["A0"].xs("A0", level=1)
    assert (
        variances.first_valid_index() == FAULTY_PRICES.index[420]
        and variances.loc[FAULTY_PRICES.index[420] :].notna().all()
    )
    for day in FAULTY_PRICES.index[[615, 631, 702, -1]]:
        ratios = np.diag(faulty_track.covariances.loc[day]) / np.diag(clean_track.covariances.loc[day])
        assert ratios.min() > 0.5 and ratios.max() < 2
    assert np.abs(faulty_track.forecast.correlations() - clean_track.forecast.correlations()).max().max() < 0.1
    assert [(anomaly.series, anomaly.date) for anomaly in faulty_track.basket.doubts] == [
        ("A3", FAULTY_PRICES.index[700].date())
    ]


def test_declared_split_is_adjusted_and_confirmed_fall_is_accepted():
    prices, day = PRICES.copy(), PRICES.index[700].date()
    prices.iloc[700:, 3] /= 2
    declared, confirmed = Basket(prices, splits={"A3": {day: 2}}), Basket(prices, confirmed={"A3": [day]})
    np.testing.assert_allclose(declared.prices, Basket(PRICES).prices)
    np.testing.assert_allclose(declared.closes["A3"], PRICES["A3"] / 2)
    assert not confirmed.doubts and confirmed.prices.close.pct_change().iloc[700] < -0.05


def test_asset_without_prices_stays_anomalous_and_loses_its_forecast(clean_track):
    def drop_last_prices(bars):
        return reuse_fits(clean_track, PRICES.assign(A1=PRICES["A1"].iloc[:-bars]))

    assert [(anomaly.series, anomaly.code) for anomaly in drop_last_prices(3).forecast.reading.doubts] == [
        ("A1", "missing")
    ]
    delisted = drop_last_prices(70)
    assert (
        [anomaly.series for anomaly in delisted.forecast.reading.doubts] == ["A1"]
        and list(delisted.forecast.covariance()) == ["A0", "A2", "A3"]
        and (delisted.forecast.notes[-1].code, delisted.forecast.notes[-1].fields)
        == ("delisted_assets", {"assets": ["A1"]})
    )
    with raises_error("no_asset_forecast", delisted_assets=["A1"]):
        delisted.forecast.portfolio(WEIGHTS)


def test_new_assets_do_not_change_index_volatility():
    moves = np.random.default_rng(0).standard_normal((2000, 4)) * [0.01, 0.002, 0.004, 0.03]
    prices = pd.DataFrame(np.exp(moves.cumsum(axis=0)), pd.bdate_range("2010-01-04", periods=2000))
    prices.iloc[:700, 1:] = np.nan
    returns = np.log(Basket(prices).prices.close).diff()
    assert returns.iloc[900:].std() == pytest.approx(returns.iloc[:700].std(), rel=0.2)


def test_weekly_bar_on_sunday_uses_the_weekday_quorum():
    weekly = FAULTY_PRICES.resample("W").last()
    assert len(Basket(weekly).prices) == len(weekly)


def test_one_24_7_asset_adds_no_weekend_bars():
    prices = PRICES.asfreq("D")
    prices["A0"] = prices["A0"].interpolate()
    np.testing.assert_allclose(Basket(prices).prices, Basket(PRICES).prices)


@pytest.mark.parametrize("spread", [0, 0.0005])
def test_near_duplicate_assets_are_correlated_and_do_not_degrade_others(clean_track, spread):
    duplicate = PRICES["A1"] * np.exp(spread * np.random.default_rng(1).standard_normal(len(PRICES)).cumsum())
    track = reuse_fits(clean_track, PRICES.assign(duplicate=duplicate))
    assert_positive_definite(track)
    assert track.forecast.correlations().loc["A1", "duplicate"] > 0.99

    def compute_min_variance_volatility(track):
        weights = np.linalg.inv(get_matrices(track)[:-1]).sum(axis=2)
        returns = np.log(track.basket.given).diff().to_numpy()[-len(weights) :]
        return ((weights * returns).sum(axis=1) / weights.sum(axis=1)).std()

    assert compute_min_variance_volatility(track) < 1.05 * compute_min_variance_volatility(clean_track)


def test_covariance_is_usable_with_more_assets_than_bars():
    prices, get_covariance = make_basket_prices(assets=400, bars=330)
    track = Basket(prices).walk_forward(prices.index[-1])
    weights = np.linalg.solve(track.forecast.covariance(), np.ones(400))
    optimal_weights = np.linalg.solve(get_covariance(329), np.ones(400))
    assert weights @ get_covariance(329) @ weights / weights.sum() ** 2 < 2 / optimal_weights.sum()
    assert all(
        np.linalg.eigvalsh(track.forecast.covariance(regime=regime)).min() > 0
        for regime in track.forecast.reading.probabilities
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 3),
            st.integers(0, 899),
            st.integers(1, 300),
            st.sampled_from(["missing", "frozen", "fall", "units"]),
        ),
        max_size=5,
    )
)
def test_covariance_is_positive_definite_under_data_faults(clean_track, faults):
    values = PRICES.to_numpy().copy()
    for asset, first, length, fault in faults:
        affected = values[first : first + length, asset]
        affected[:] = {"missing": np.nan, "frozen": affected[0], "fall": affected * 0.6, "units": affected * 1000}[
            fault
        ]
    assert_positive_definite(reuse_fits(clean_track, pd.DataFrame(values, PRICES.index, PRICES.columns)))


def test_volatilities_and_correlations_depend_on_regime(clean_track):
    assert (clean_track.forecast.volatilities()["stress"] > 1.3 * clean_track.forecast.volatilities()["calm"]).all()
    assert (
        clean_track.forecast.correlations("stress").loc["A2", "A3"]
        > clean_track.forecast.correlations("calm").loc["A2", "A3"] + 0.15
    )
    returns, probabilities = (
        np.log(PRICES).diff().shift(-1).reindex(clean_track.rows.index)[:-1],
        clean_track.rows["p_calm"][:-1],
    )
    expected = returns.mul(probabilities, axis=0).T @ returns / probabilities.sum()
    np.testing.assert_allclose(clean_track.forecast.covariance(regime="calm", historical=True), expected, rtol=0.1)


@pytest.mark.parametrize("horizon", [1, 63])
def test_portfolio_risk_agrees_with_covariance_and_scenarios(clean_track, horizon):
    risk, weights = (
        clean_track.forecast.portfolio(WEIGHTS, horizon),
        pd.Series(WEIGHTS).reindex(PRICES.columns, fill_value=0),
    )
    for regime, regime_risk in {None: risk, **risk.by_regime}.items():
        matrix, scenarios = (
            clean_track.forecast.covariance(horizon, regime),
            clean_track.forecast.scenarios(horizon, 20_000, regime=regime),
        )
        assert regime_risk.volatility == pytest.approx(np.sqrt(weights @ matrix @ weights))
        expected = weights * (matrix @ weights) / regime_risk.volatility
        assert regime_risk.contributions == pytest.approx(expected[list(WEIGHTS)].to_dict())
        np.testing.assert_allclose(scenarios.cov(), matrix, rtol=0.1, atol=0.02 * np.diag(matrix).min())
        losses = -(np.expm1(scenarios) @ weights)
        assert regime_risk.value_at_risk["1%"] == pytest.approx(losses.quantile(0.99), rel=0.06)
        assert regime_risk.expected_shortfall["5%"] == pytest.approx(losses.nlargest(1000).mean(), rel=0.05)
    assert 0.7 < risk.volatility / clean_track.forecast.portfolio(WEIGHTS).volatility / horizon**0.5 < 1.6
    doubled = clean_track.forecast.portfolio(2 * pd.Series(WEIGHTS), horizon)
    assert doubled.value_at_risk["1%"] == pytest.approx(2 * risk.value_at_risk["1%"])


@pytest.mark.parametrize("weights", [{"A0": 1e6}, {"A0": -1e6}, {"A0": 1e6, "A1": -1e6}, {"A0": -1e6, "A2": -2e6}])
def test_value_at_risk_uses_simple_returns_for_large_moves(weights):
    forecast, weights = Basket(PRICES**3).walk_forward().forecast, pd.Series(weights)
    losses = -(np.expm1(forecast.scenarios(63, 20_000)[weights.index]) @ weights)
    assert forecast.portfolio(weights, 63).value_at_risk["1%"] == pytest.approx(losses.quantile(0.99), rel=0.1)


def test_zero_weights_have_zero_risk(clean_track):
    risk = clean_track.forecast.portfolio({"A0": 0})
    assert (risk.volatility, risk.value_at_risk["1%"], risk.contributions) == (0, 0, {"A0": 0})


@pytest.mark.parametrize(
    ("weights", "horizon", "reason", "fields"),
    [
        ({"A0": 1, "ZZZ": 1}, 1, "unknown_asset", {"assets": ["ZZZ"]}),
        ({"A0": 1, "A1": np.nan, "A2": np.inf, "A3": "1"}, 1, "non_finite_weights", {"assets": ["A1", "A2", "A3"]}),
        (pd.Series([1, 1], ["A0", "A0"]), 1, "duplicate_weights", {"assets": ["A0"]}),
        ([0.5, 0.5], 1, "no_asset_weights", {}),
        (WEIGHTS, 64, "invalid_horizon", {"maximum": 63}),
        (WEIGHTS, 0, "invalid_horizon", {"maximum": 63}),
    ],
)
def test_invalid_weights_or_horizon_are_rejected(clean_track, weights, horizon, reason, fields):
    with raises_error(reason, **fields):
        clean_track.forecast.portfolio(weights, horizon)


@pytest.mark.parametrize(
    ("prices", "reason", "fields"),
    [
        (PRICES[["A0"]], "invalid_asset_count", {"asset_count": 1, "maximum": 500}),
        (PRICES["A0"], "invalid_asset_count", {"asset_count": None}),
        (PRICES[["A0", "A1", "A0"]], "duplicate_assets", {"assets": ["A0"]}),
        (PRICES.assign(A1="x"), "non_numeric_values", {"series": "A1"}),
        (PRICES.assign(A2=PRICES["A2"].pct_change()), "invalid_asset_prices", {"assets": ["A2"]}),
        (PRICES.reset_index(drop=True), "missing_dates", {}),
        (
            pd.DataFrame({"old": PRICES["A0"][:460], "new": PRICES["A1"][450:]}),
            "short_common_history",
            {"assets": ["old", "new"]},
        ),
        (PRICES[:0], "short_common_history", {"count": 0}),
        (PRICES[:100], "too_short_for_walk_forward", {}),
    ],
)
def test_invalid_prices_are_rejected(prices, reason, fields):
    with raises_error(reason, **fields):
        Basket(prices).walk_forward()


def test_regime_model_type_is_configurable():
    track = Basket(PRICES).walk_forward(recipe=Recipe(kind="gaussian_hmm", states=2, starts=2))
    assert list(track.forecast.portfolio(WEIGHTS, 5).by_regime) == ["calm", "stress"]
