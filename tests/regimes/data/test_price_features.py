"""Price features and the inference of bar frequency."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest

from regimes import Market
from regimes.constants import PriceFeature
from regimes.data import infer_periods_per_year
from regimes.data.features import compute_features
from tests.regimes import markets


def compute_feature_frame(prices):
    return pd.DataFrame(compute_features(Market(prices), frozenset(get_args(PriceFeature)), 252.0).columns)


def test_smoothed_features_match_pandas():
    prices = markets.make_price_frame(300)
    returns, actual = np.log(prices.close).diff().reset_index(drop=True), compute_feature_frame(prices)

    def compute_downside_deviation(half_life):
        return np.sqrt((returns.clip(upper=0) ** 2).ewm(halflife=half_life).mean())

    np.testing.assert_allclose(actual["return"], returns, atol=1e-14)
    np.testing.assert_allclose(actual.downside_deviation[20:], compute_downside_deviation(10)[20:])
    np.testing.assert_allclose(
        actual.slow_sortino[20:], (returns.ewm(halflife=60).mean() / compute_downside_deviation(60))[20:]
    )


def test_features_are_invariant_to_price_scale():
    prices = markets.make_price_frame(300)
    pd.testing.assert_frame_equal(
        *(compute_feature_frame(prices * rate).drop(columns="close") for rate in (1e-5, 1)), atol=1e-10
    )


def test_wide_range_raises_fast_range_with_the_same_close():
    prices = markets.make_price_frame(100)
    wide = prices.copy()
    wide.loc[wide.index[-1], "low"] *= 0.96
    assert compute_feature_frame(wide).fast_range.iloc[-1] > compute_feature_frame(prices).fast_range.iloc[-1] + 0.1


@pytest.mark.parametrize(
    "corrupt_range",
    [
        lambda bar: (bar.close, bar.close),
        lambda bar: (bar.high, 0.0),
        lambda bar: (bar.high, bar.low / 100),
        lambda bar: (bar.high * 10, bar.low),
        lambda bar: (np.inf, bar.low),
        lambda bar: (bar.low, bar.high),
        lambda bar: (bar.high * 2, bar.low * 2),
    ],
    ids=[
        "copies of the close",
        "zero low",
        "implausible low",
        "implausible high",
        "infinite",
        "swapped",
        "another scale",
    ],
)
def test_invalid_high_or_low_is_treated_as_missing(corrupt_range):
    prices = markets.make_price_frame(100)
    corrupted, blank, day = prices.copy(), prices.copy(), prices.index[60]
    corrupted.loc[day, ["high", "low"]], blank.loc[day, ["high", "low"]] = corrupt_range(prices.loc[day]), np.nan
    pd.testing.assert_frame_equal(compute_feature_frame(corrupted), compute_feature_frame(blank))


def test_frozen_price_does_not_lower_fast_range():
    prices = markets.make_price_frame(200)[["close"]]
    prices.iloc[100:] = prices.iloc[99]
    assert compute_feature_frame(prices).fast_range[100:].nunique() == 1


@pytest.mark.parametrize(
    ("freq", "expected"),
    [
        ("B", 252),
        ("D", 365),
        (pd.offsets.CDay(weekmask="Sun Mon Tue Wed Thu"), 252),
        ("W-FRI", 52),
        ("MS", 12),
        ("BME", 12),
        ("QE", 4),
    ],
)
def test_periods_per_year_are_inferred_from_dates(freq, expected):
    assert infer_periods_per_year(pd.date_range("2001-01-01", periods=70, freq=freq)) == expected


@pytest.mark.parametrize(("week", "expected"), [("1111101", 312), ("1111110", 312), ("1111001", 252), ("1111100", 252)])
def test_six_day_week_has_312_periods_per_year(week, expected):
    dates = pd.bdate_range("2001-01-01", periods=300, freq="C", weekmask=week)
    assert infer_periods_per_year(dates[np.arange(300) % 29 != 0]) == expected


def test_local_midnight_keeps_its_date():
    prices = markets.make_price_frame(10)
    np.testing.assert_array_equal(Market(prices.tz_localize("Asia/Tokyo")).bars.times, Market(prices).bars.times)
