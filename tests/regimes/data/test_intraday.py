"""Intraday rows become finished bars, whose sessions, anomalies and inputs are judged causally."""

import time
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from regimes import Input, Market
from regimes.data.features import compute_features, compute_features_after
from regimes.data.sessions import Break
from regimes.data.spacing import infer_frequency
from regimes.results import Segment
from tests.errors import raises_error
from tests.regimes.exchanges import EXCHANGES, FRANKFURT, NEW_YORK, TOKYO, make_row_starts, make_rows

ROWS = make_rows(make_row_starts(NEW_YORK, 45))
CONTINUOUS_ROWS = make_rows(pd.date_range("2021-02-01", periods=24 * 45, freq="h", tz="UTC"))
RETURN = frozenset({"return"})


def to_new_york(text):
    return pd.Timestamp(text, tz=NEW_YORK.zone)


@pytest.mark.parametrize("bar", ["5min", "15min", "1h", "4h"])
def test_bars_are_those_of_a_resampling_on_the_local_clock(bar):
    local_rows = ROWS.tz_localize(None)
    expected = local_rows.resample(bar, label="right").agg({"close": "last", "high": "max", "low": "min"}).dropna()
    end_stamped = ROWS.set_axis(ROWS.index + pd.Timedelta("5min")).tz_convert("UTC")
    for market in (
        Market(ROWS, bar=bar),
        Market(local_rows, bar=bar, timezone=NEW_YORK.zone),
        Market(end_stamped, bar=bar, timezone=NEW_YORK.zone, dated="end"),
    ):
        assert list(market.prices.index) == list(expected.index.tz_localize(NEW_YORK.zone))
        np.testing.assert_array_equal(market.prices, expected)
        pd.testing.assert_frame_equal(market.with_inputs({}).prices, market.prices)


@pytest.mark.parametrize("bar", ["1h", "2h", "4h"])
@pytest.mark.parametrize("start", ["2021-03-27", "2021-10-30"])
def test_no_row_is_in_a_bar_that_ends_before_it_across_a_clock_change(bar, start):
    starts = pd.date_range(start, periods=200, freq="15min", tz="Europe/Berlin")
    market = Market(pd.Series(np.arange(200.0), starts), bar=bar, nature="rate")
    assert list(starts[market.prices.close.astype(int)] + pd.Timedelta("15min")) == list(market.prices.index)


def test_hourly_rows_keep_their_phase():
    starts = make_row_starts(NEW_YORK, 5, "1h")
    assert list(Market(make_rows(starts), bar="1h").prices.index) == list(starts + pd.Timedelta("1h"))


def test_unfinished_bar_is_dropped_but_not_one_that_ends_with_its_session():
    rows = make_rows(make_row_starts(FRANKFURT, 5))
    last_hours = [Market(rows[:stop], bar="1h").prices.index[-1].hour for stop in (None, -1, -6, -7)]
    assert last_hours == [18, 17, 17, 16]


def test_running_bar_is_dropped(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: CONTINUOUS_ROWS.index[-1].timestamp() + 3599)
    assert Market(CONTINUOUS_ROWS, bar="1h").prices.index[-1] == CONTINUOUS_ROWS.index[-1]


@pytest.mark.parametrize(
    ("times", "options", "reason", "row"),
    [
        (["2021-03-01 10:00", "2021-03-01 11:00"], {}, "naive_timestamps", 1),
        (["2021-11-07 00:00", "2021-11-07 01:00"], {"timezone": NEW_YORK.zone}, "ambiguous_timestamp", 2),
        (["2021-03-14 01:00", "2021-03-14 02:00"], {"timezone": NEW_YORK.zone}, "nonexistent_timestamp", 2),
        (["2021-03-01 10:00Z", "2021-03-01 10:00Z"], {}, "repeated_timestamp", 2),
        (["2021-03-01 11:00Z", "2021-03-01 10:00Z"], {}, "unordered_dates", 2),
    ],
)
def test_invalid_timestamp_is_named(times, options, reason, row):
    with raises_error(reason, row=row, timestamp=str(pd.Timestamp(times[row - 1]))):
        Market(pd.Series([1.0, 2.0], pd.DatetimeIndex(times)), bar="1h", **options)


@pytest.mark.parametrize("dated", [None, "end"])
def test_bar_must_be_valid_and_no_shorter_than_the_rows(dated):
    with raises_error("invalid_bar", bar="7min"):
        Market(ROWS, bar="7min")
    with raises_error("rows_longer_than_bar", row_seconds=300):
        Market(ROWS, bar="1min", dated=dated)


def test_intraday_rows_become_daily_bars_with_their_realized_variance():
    market, days = Market(ROWS[:-1]), ROWS.groupby(ROWS.index.date)
    assert list(market.prices.index.date) == list(days.groups)[:-1]
    np.testing.assert_array_equal(market.prices.close, days.close.last()[:-1])
    expected = days.close.agg(lambda closes: np.sum(np.diff(np.log(closes)) ** 2)).where(days.size() == 78)
    np.testing.assert_allclose(market.realized_variances, expected[:-1])
    np.testing.assert_allclose(market.through("2021-02-03").realized_variances, expected[:3])


def test_day_end_selects_the_daily_close():
    market = Market(CONTINUOUS_ROWS, day_end="17:00 America/New_York")
    for day, last_row in (("2021-03-10", "2021-03-10 21:00Z"), ("2021-03-16", "2021-03-16 20:00Z")):
        assert market.prices.close[day] == CONTINUOUS_ROWS.close[last_row]


def test_bar_at_midnight_stays_a_timestamp_through_json():
    segment = Segment(regime="calm", start=date(2021, 3, 1), end=datetime(2021, 3, 2, tzinfo=UTC), periods=1)
    text = segment.model_dump_json()
    assert '"start":"2021-03-01","end":"2021-03-02T00:00:00Z"' in text
    assert Segment.model_validate_json(text) == segment


@pytest.mark.parametrize("bar", ["5min", "1h"])
@pytest.mark.parametrize("exchange", EXCHANGES, ids=lambda exchange: exchange.zone)
def test_only_an_outage_is_a_gap(exchange, bar):
    rows = make_rows(make_row_starts(exchange, 60))
    has_trade = np.random.default_rng(0).random(len(rows)) < 0.6
    for variant in (rows, rows[has_trade], rows.tz_convert("UTC")):
        assert Market(variant, bar=bar).timeline.gaps == []
    is_lost = (rows.index >= "2021-03-09 13:00") & (rows.index < "2021-03-11 14:00")
    (gap,) = Market(rows[~is_lost], bar=bar).timeline.gaps
    assert gap.last_bar.astimezone(rows.index.tz).day == 9
    assert gap.missing == len(Market(rows, bar=bar).prices) - len(Market(rows[~is_lost], bar=bar).prices)


def test_outage_within_a_session_or_of_a_continuous_market_is_a_gap():
    rows = ROWS.drop(ROWS["2021-03-10 11:00":"2021-03-10 11:55"].index)
    assert [gap.missing for gap in Market(rows, bar="5min").timeline.gaps] == [12]
    rows = CONTINUOUS_ROWS.drop(CONTINUOUS_ROWS.loc["2021-03-06"].index)
    assert [gap.missing for gap in Market(rows, bar="1h").timeline.gaps] == [24]


def test_slots_breaks_and_frequency_follow_the_local_sessions():
    market = Market(make_rows(make_row_starts(TOKYO, 16)), bar="30min")
    timeline = market.timeline
    assert timeline.slots[-10:].tolist() == [18, 19, 20, 21, 22, 25, 26, 27, 28, 29]
    assert timeline.breaks[-20::5].tolist() == [Break.NIGHT, Break.LUNCH, Break.WEEKEND, Break.LUNCH]
    np.testing.assert_array_equal(timeline.next_times[20:-1], market.bars.times[21:])
    assert infer_frequency(market.bars.times) == 10 * 252
    assert infer_frequency(Market(CONTINUOUS_ROWS, bar="1h").bars.times) == 24 * 365
    assert set(Market(ROWS, bar="30min").timeline.slots) == set(range(19, 32))  # across a clock change


def test_spike_is_excluded_for_one_bar_and_an_overnight_split_is_detected():
    spike, shift, split = ROWS.copy(), ROWS.copy(), ROWS.copy()
    spike.loc["2021-03-10 11:00"] *= 1.09
    shift.loc["2021-03-10 11:00":] *= 1.09
    split.loc["2021-03-10":] /= 2
    for rows in (spike, shift):
        market = Market(rows, bar="5min")
        assert [(anomaly.code, anomaly.through) for anomaly in market.doubts] == [
            ("jump", to_new_york("2021-03-10 11:05"))
        ]
        assert market.checked.memory.doubts == []
    assert Market(spike, bar="5min", confirmed=[to_new_york("2021-03-10 11:05")]).doubts == []
    assert Market(split, bar="5min").doubts[0].level_shift == pytest.approx(0.5, rel=0.02)
    assert Market(split, bar="5min", splits={date(2021, 3, 10): 2}).doubts == []


@pytest.mark.parametrize(
    ("lag", "released", "first_bar"),
    [
        (0, None, "2021-03-11 01:00"),
        (1, None, "2021-03-12 01:00"),
        (3, None, "2021-03-16 01:00"),
        (0, "2021-03-11", "2021-03-12 01:00"),
        (0, "2021-03-10 08:30", "2021-03-10 09:00"),
        (1, "2021-03-11 13:30Z", "2021-03-11 09:00"),
    ],
)
def test_daily_input_counts_from_its_publication(lag, released, first_bar):
    values = pd.Series([1.0], pd.DatetimeIndex(["2021-03-10"]))
    source = Input(values, "level", lag, released=released and pd.Series(pd.to_datetime([released]), values.index))
    market = Market(CONTINUOUS_ROWS, {"x": source}, bar="1h", timezone=NEW_YORK.zone)
    column = compute_features(market, RETURN, 8760).columns["x"]
    assert list(market.prices.index[~np.isnan(column)]) == [to_new_york(first_bar)]


def test_intraday_input_counts_from_the_end_of_its_row():
    market = Market(ROWS, {"x": Input(CONTINUOUS_ROWS.close, "level", 0)}, bar="5min")
    column = pd.Series(compute_features(market, RETURN, 19656).columns["x"], market.prices.index)
    assert column["2021-03-10 10:05":"2021-03-10 11:55"].dropna().to_dict() == {
        to_new_york("2021-03-10 11:00"): CONTINUOUS_ROWS.close[to_new_york("2021-03-10 10:00")]
    }


@pytest.mark.parametrize("rows", [ROWS.drop(ROWS["2021-03-10 11:00":"2021-03-10 14:55"].index), CONTINUOUS_ROWS])
def test_features_resume_from_every_bar(rows):
    days = pd.bdate_range("2021-01-25", "2021-04-30")
    values = pd.Series(np.random.default_rng(0).normal(size=len(days)), days)
    inputs = {f"lag {lag}": Input(values, "change", lag) for lag in (0, 2)}
    inputs |= {"hourly": Input(CONTINUOUS_ROWS.close, "log_return", 0)}
    market = Market(rows, inputs, bar="1h", timezone=NEW_YORK.zone)
    full, first = compute_features(market, RETURN, 1764), market.prices.index.searchsorted("2021-03-09 12:00")
    state = compute_features(market.through(market.prices.index[first - 1]), RETURN, 1764).memory
    for bar in range(first, first + 45):
        step = Market(market.prices[bar : bar + 1], inputs, dated="end", **market.bar_options)
        features = compute_features_after(step, RETURN, 1764, type(state).model_validate_json(state.model_dump_json()))
        for name, column in features.columns.items():
            np.testing.assert_allclose(column, full.columns[name][bar], atol=1e-12, err_msg=name)
        assert (features.spans[0], features.timeline.next_times[0]) == (full.spans[bar], full.timeline.next_times[bar])
        state = features.memory


def test_day_with_a_long_outage_has_no_realized_variance():
    in_outage = (ROWS.index.normalize() == "2021-02-03") & (ROWS.index.hour >= 11) & (ROWS.index.hour < 14)
    expected = Market(ROWS).realized_variances
    assert np.isfinite(expected[2])
    np.testing.assert_array_equal(Market(ROWS[~in_outage]).realized_variances[:4], [*expected[:2], np.nan, expected[3]])
