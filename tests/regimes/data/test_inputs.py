"""Transforms, lags and validation of inputs."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regimes import Input, Market, RegimesError
from regimes.constants import Transform
from regimes.data import get_federal_holidays
from regimes.data.days import index_to_days
from regimes.data.features import compute_features
from regimes.data.inputs import TRANSFORMS, compute_input_feature
from tests.errors import raises_error
from tests.regimes import markets


def compute_feature(values, transform, lag, bars, holidays=()):
    market = Market(
        pd.DataFrame({"close": 1.0}, pd.DatetimeIndex(bars)),
        {"x": Input(values, transform, lag, holidays)},
        dated="end",
    )
    return pd.Series(compute_features(market, frozenset({"return"}), 252.0).columns["x"], market.prices.index)


def make_series(values):
    return pd.Series(list(values.values()), pd.DatetimeIndex(list(values)), dtype=float)


SECOND_DIFFERENCES = {
    "second_change": lambda values: values.diff().diff(),
    "log_return_change": lambda values: np.log(values).diff().diff(),
    "percent_return_change": lambda values: values.pct_change().diff(),
}


@pytest.mark.parametrize("transform", SECOND_DIFFERENCES)
def test_second_differences_match_pandas_and_resume_from_a_state(transform):
    index = pd.bdate_range("2020-01-01", periods=40)
    values = pd.Series(100 + np.random.default_rng(0).normal(size=40).cumsum(), index)
    source, days = Input(values, transform, 0), index_to_days(index, "the bars")
    first, state, _ = compute_input_feature("x", source, days[:25], None)
    rest, *_ = compute_input_feature("x", source, days[25:], state)
    np.testing.assert_allclose(np.append(first, rest), SECOND_DIFFERENCES[transform](values), atol=1e-12)


def test_every_transform_has_a_rule_and_a_test_lag():
    assert set(TRANSFORMS) == set(get_args(Transform)) == {*markets.LAGS, *SECOND_DIFFERENCES}


@pytest.mark.parametrize("lag", [0, 1, 2, 6])
@pytest.mark.parametrize(
    ("transform", "oracle"),
    [
        ("level", lambda values: values),
        ("log_level", np.log),
        ("change", lambda values: values.diff()),
        ("log_return", lambda values: np.log(values).diff()),
        ("smoothed_range", lambda values: np.log(values.diff().abs().ewm(halflife=6).mean())),
    ],
)
def test_lag_is_a_shift_on_the_price_dates(transform, oracle, lag):
    values = markets.make_price_frame(200).close
    np.testing.assert_allclose(
        compute_feature(values, transform, lag, values.index), oracle(values).shift(lag), atol=1e-12
    )


def test_input_holiday_is_missing_and_next_change_spans_it():
    values = make_series({"2019-10-10": 1, "2019-10-11": 3, "2019-10-14": np.nan, "2019-10-15": 7})
    feature = compute_feature(values, "change", 1, pd.bdate_range("2019-10-11", "2019-10-17"))
    np.testing.assert_array_equal(feature, [np.nan, 2, np.nan, 4, np.nan])


def test_weekend_month_end_is_combined_with_friday_change():
    values = make_series({"2019-08-29": 1, "2019-08-30": 2, "2019-08-31": 4, "2019-09-03": 8})
    bars = ["2019-08-30", "2019-09-03", "2019-09-04"]  # the Monday was a holiday
    np.testing.assert_array_equal(compute_feature(values, "change", 1, bars), [np.nan, 3, 4])


@given(lag=st.integers(0, 30), freq=st.sampled_from(["B", "D", "W-FRI", "ME"]), seed=st.integers(0, 99))
def test_changes_sum_to_the_known_level(lag, freq, seed):
    bars = markets.make_price_frame(40, seed, freq).index
    values = markets.make_input_series(bars, seed)
    levels, changes = compute_feature(values, "level", lag, bars).dropna(), compute_feature(values, "change", lag, bars)
    np.testing.assert_allclose(changes[levels.index[1:]].cumsum(), levels.iloc[1:] - levels.iloc[0], atol=1e-12)
    assert changes.drop(levels.index).isna().all()


@pytest.mark.parametrize("freq", ["W-FRI", "W-MON", "W-SUN", "ME", "D"])
@pytest.mark.parametrize("lag", [0, 1, 2, 6, 22])
def test_lag_is_in_trading_days_at_any_bar_frequency(freq, lag):
    days = pd.bdate_range("2019-10-01", "2021-12-31")
    values, bars = (
        pd.Series(np.arange(len(days), dtype=float), days),
        pd.date_range("2020-01-01", periods=20, freq=freq),
    )
    published = values.set_axis(days + pd.offsets.BDay(lag))
    np.testing.assert_array_equal(compute_feature(values, "level", lag, bars).ffill(), published.asof(bars))


def test_series_that_ended_before_the_prices_is_missing():
    assert (
        compute_feature(make_series({"1999-01-04": 1}), "level", 1, pd.bdate_range("2020-01-01", periods=5))
        .isna()
        .all()
    )


def test_negative_spread_allows_change_but_not_log_return():
    values = make_series({"2020-01-06": 0.1, "2020-01-07": 0, "2020-01-08": -0.1})
    np.testing.assert_allclose(compute_feature(values, "change", 0, values.index), [np.nan, -0.1, -0.1])
    with raises_error(
        "value_outside_transform_domain", input="x", value=0, date=values.index[1].date(), transform="log_return"
    ):
        compute_feature(values, "log_return", 0, values.index)


@pytest.mark.parametrize(
    ("build", "code"),
    [
        (lambda frame: Input(frame.close, "change", -1), "invalid_lag"),
        (lambda frame: Input(frame.close, "cube", 1), "invalid_transform"),
        (lambda frame: Input.named("oil", frame.close), "unknown_input"),
        (lambda frame: Market(frame, {"return": Input(frame.close, "change", 1)}), "reserved_name"),
        (lambda frame: Market(frame[["high"]]), "no_close"),
        (lambda frame: Market(frame[::-1]).bars, "invalid_dates"),
        (lambda frame: Market(frame.iloc[[0, 0, 1]]).bars, "invalid_dates"),
        (lambda frame: Market(frame.reset_index(drop=True)).bars, "invalid_dates"),
    ],
)
def test_invalid_data_is_rejected(build, code):
    with pytest.raises(RegimesError) as raised:
        build(markets.make_price_frame(10))
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("build", "reason", "fields"),
    [
        (lambda prices: Market(prices, {"x": prices.high}), "invalid_input_type", {"input": "x", "type": "Series"}),
        (lambda prices: Input(prices, "change", 1), "invalid_values_type", {"type": "DataFrame"}),
        (lambda prices: Input(prices.high, "change", 1.5), "invalid_lag", {"lag": 1.5}),
        (lambda prices: Market(prices.assign(close="n/a")).bars, "non_numeric_values", {"series": "close"}),
        (lambda prices: Market(prices.pct_change()).doubts, "non_positive_price", {"resembles_returns": True}),
    ],
)
def test_data_of_wrong_type_is_rejected_with_its_fields(build, reason, fields):
    with raises_error(reason, **fields):
        build(markets.make_price_frame(60))


def test_publisher_holiday_does_not_count_towards_lag():
    bars = pd.bdate_range("2020-10-05", "2020-10-23")  # shares traded on the 12th, Columbus Day
    values = make_series({"2020-10-06": 1, "2020-10-09": 2, "2020-10-13": 3})
    assert compute_feature(values, "level", 2, bars).dropna().index.day.tolist() == [8, 13, 15]
    assert compute_feature(values, "level", 2, bars, get_federal_holidays()).dropna().index.day.tolist() == [8, 14, 15]
    assert Input.named("ted", values).holidays == get_federal_holidays()


def test_release_dates_delay_rows_and_drop_out_of_order_ones():
    values = make_series({"2020-01-01": 1, "2020-01-06": 2, "2020-01-07": 3, "2020-01-13": 4, "2020-01-20": 5})
    released = pd.Series(pd.to_datetime([None, "2020-01-22", "2020-01-10", "2020-01-13", None]), values.index)
    bars = pd.bdate_range("2020-01-01", "2020-01-31")
    market = Market(pd.DataFrame({"close": 1.0}, bars), {"x": Input(values, "level", 2, released=released)})
    feature = pd.Series(compute_features(market, frozenset({"return"}), 252.0).columns["x"], bars.day).dropna()
    assert feature.to_dict() == {3: 1, 13: 3, 15: 4, 22: 5}


@pytest.mark.parametrize("period", ["W", "M", "Q"])
@pytest.mark.parametrize("lag", [0, 1])
def test_start_dated_row_is_unknown_until_its_period_ends(period, lag):
    periods, bars = pd.period_range("2020-01-06", periods=6, freq=period), pd.date_range("2020", "2022")
    values = pd.Series(np.arange(6.0), periods.start_time)
    arrival_dates = periods.end_time.normalize() + pd.Timedelta(days=lag)
    assert compute_feature(values, "level", lag, bars).dropna().index.tolist() == arrival_dates.tolist()
    assert compute_feature(values, "level", lag, values.index).equals(values.shift(lag))


def test_long_lag_or_dated_end_adds_no_period_delay():
    values, bars = pd.Series(1.0, pd.date_range("2020", periods=6, freq="MS")), pd.bdate_range("2020", "2021")
    assert compute_feature(values, "level", 35, bars).first_valid_index() == bars[35]
    market = Market(pd.Series(1.0, bars), {"x": Input(values, "level", 0, dated="end")})
    assert compute_features(market, frozenset({"return"}), 252.0).columns["x"][0] == 1


def test_non_positive_prices_suggest_by_level():
    with raises_error("non_positive_price") as raised:
        Market(markets.make_price_frame(60).pct_change()).validate_closes()
    assert [(remedy.option, remedy.value) for remedy in raised.value.remedies] == [("by", "level")]
