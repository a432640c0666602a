import pandas as pd
import pytest

from tests.regimes.bars import make_ohlc_bars
from tests.service.sources.files.helpers import assert_read_error, list_remedies, read_content, read_dates

SHARE = make_ohlc_bars(pd.bdate_range("2018-01-01", "2023-12-29"), overnight=1)
COIN = make_ohlc_bars(pd.date_range("2018-01-01", "2023-12-31"))
AGGREGATIONS = {"open": "first", "high": "max", "low": "min", "close": "last"}


def resample_bars(daily, period, shift=0):
    """Aggregate daily bars by `period`, dated `shift` days after each period starts."""
    bars = daily.groupby(daily.index.to_period(period)).agg(AGGREGATIONS)
    return bars.set_axis(bars.index.start_time + pd.Timedelta(days=shift))


def assert_no_look_ahead(table, daily):
    close = table.frame["close"]
    assert close.tolist() == daily["close"].asof(close.index).tolist()


@pytest.mark.parametrize("columns", [list(AGGREGATIONS), ["close"]])
@pytest.mark.parametrize("daily", [SHARE, COIN], ids=["equity", "crypto"])
@pytest.mark.parametrize("period", ["W", "M", "Q", "Y"])
def test_start_dated_bars_are_redated_to_the_period_end(period, daily, columns):
    bars = resample_bars(daily, period)[columns]
    table, summary = read_content(bars.to_csv())
    assert_no_look_ahead(table, daily)
    assert summary.rows == len(bars) and list_remedies(table.notes[-1]) == ["dated=end"]
    pd.testing.assert_frame_equal(read_content(table.frame.to_csv())[0].frame, table.frame)
    assert read_dates(bars.to_csv(), dated="end")[0] == "2018-01-01"


def test_equity_week_ends_on_friday():
    assert read_dates(resample_bars(SHARE, "W").to_csv())[0] == "2018-01-05"


def test_months_dated_by_their_first_trading_day_are_redated():
    bars = resample_bars(SHARE, "M")
    assert_no_look_ahead(read_content(bars.set_axis(bars.index + pd.offsets.BDay(0)).to_csv())[0], SHARE)


@pytest.mark.parametrize("daily", [SHARE, COIN[:-1]], ids=["equity", "crypto"])
def test_investing_com_weeks_start_on_sunday(daily):
    bars = resample_bars(daily, "W-SAT").rename(columns={"close": "Price"}).assign(**{"Change %": "1.5%"})
    assert_no_look_ahead(read_content(bars[::-1].to_csv(date_format="%m/%d/%Y"))[0], daily)


@pytest.mark.parametrize("period", ["W-SAT", "W-WED"])
def test_ambiguous_weekday_requires_the_dated_option(period):
    content = resample_bars(SHARE, period).to_csv()
    assert list_remedies(assert_read_error(content, "ambiguous_period")) == ["dated=start", "dated=end"]
    assert_no_look_ahead(read_content(content, dated="start")[0], SHARE)


@pytest.mark.parametrize("period", ["W", "W-WED", "W-FRI", "ME", "BME", "QE"])
def test_end_dated_rows_keep_their_dates(period):
    close = SHARE["close"].resample(period).last()
    assert read_content(close.to_csv())[0].frame.index.tolist() == close.index.tolist()


@pytest.mark.parametrize("has_period_row", [True, False])
@pytest.mark.parametrize(("period", "end"), [("W", "2023-11-10"), ("M", "2023-10-31"), ("Q", "2023-09-30")])
def test_period_with_a_live_row_is_dropped(period, end, has_period_row):
    bars = resample_bars(SHARE[:"2023-11-15"], period)
    table, _ = read_content(
        pd.concat([bars if has_period_row else bars[:-1], SHARE["2023-11-16":"2023-11-16"]]).to_csv()
    )
    assert (table.frame.index[-1], table.notes[0].code) == (pd.Timestamp(end), "unfinished_period_dropped")
    assert table.frame["close"].tolist() == bars["close"][:-1].tolist()


def test_period_that_ends_in_the_future_is_dropped():
    starts = pd.date_range(end=pd.Timestamp.now() + pd.Timedelta(days=200), periods=24, freq="MS", normalize=True)
    last_date = read_content(pd.Series(range(1, 25), starts, name="close").to_csv())[0].frame.index[-1]
    assert pd.Timedelta(days=-1) < pd.Timestamp.now() - last_date < pd.Timedelta(days=33)


def test_ticker_ranges_are_redated_with_their_closes():
    table, _ = read_content(pd.concat({"A": resample_bars(SHARE, "M"), "B": resample_bars(COIN, "M")}, axis=1).to_csv())
    assert table.ranges["B high"]["2018-01-31"] == COIN["high"]["2018-01"].max()


@pytest.mark.parametrize("period", ["W", "M"])
def test_empty_dividend_rows_do_not_affect_period_detection(period):
    bars = resample_bars(SHARE, period)
    content = bars.reindex(bars.index.union(bars.index + pd.Timedelta(days=2 if period == "W" else 15))).to_csv()
    assert read_dates(content) == read_dates(bars.to_csv())


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Berlin", "America/New_York"])
@pytest.mark.parametrize("period", ["W", "M"])
def test_period_starts_at_local_midnight_saved_in_utc_are_redated(period, zone):
    bars = resample_bars(SHARE, period)
    assert read_dates(bars.tz_localize(zone).tz_convert("UTC").to_csv()) == read_dates(bars.to_csv())


def test_short_daily_series_is_not_merged_into_adjacent_monthly_series():
    series = pd.concat({"A": COIN["close"][-20:], "B": resample_bars(COIN, "M")["close"]}, axis=1, sort=True)
    assert read_content(series.to_csv())[0].frame["A"].dropna().to_dict() == COIN["close"][-20:].to_dict()


@pytest.mark.parametrize(("first", "second"), [("D", "M"), ("D", "W"), ("W", "M"), ("M", "Q")])
@pytest.mark.parametrize("since", ["2018", "2023-09"])
def test_each_series_of_a_wide_file_keeps_its_own_period(first, second, since):
    series = {"A": resample_bars(COIN[since:], first)["close"], "B": resample_bars(COIN, second)["close"]}
    frame = read_content(pd.concat(series, axis=1, sort=True).to_csv())[0].frame
    for name, close in series.items():
        actual = frame[name].dropna()
        assert actual.tolist() == close.tolist() == COIN["close"][actual.index].tolist()
