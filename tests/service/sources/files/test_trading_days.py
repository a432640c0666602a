"""Assignment of timestamps to trading days. The oracle builds each session in its own zone, and then exports it."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from regime_service.sources.files import ReadOptions, read_table
from tests.errors import raises_error
from tests.service.sources.files.helpers import assert_read_error, list_remedies, read_content

# The zone, and the hours of a session's first and last bar from the midnight of its date.
SESSIONS = {
    "currency": ("America/New_York", -7, 16),
    "future": ("America/Chicago", -7, 15),
    "new_york": ("America/New_York", 9.5, 15.5),
    "sydney": ("Australia/Sydney", 10, 15),
    "tokyo": ("Asia/Tokyo", 9, 14),
}
DAYS = pd.bdate_range("2024-02-26", "2024-04-19")  # America, Europe and Australia change their clocks on three dates.


def make_rows(session, days=DAYS):
    """Return hourly closes on an aware index, and the expected daily closes."""
    zone, first_hour, last_hour = SESSIONS[session]
    hours = pd.to_timedelta(np.arange(first_hour, last_hour + 1), unit="h")
    times = pd.DatetimeIndex([day + hour for day in days for hour in hours], name="time").tz_localize(zone)
    closes = pd.Series(100 + np.arange(len(times)) / 8, times, name="close")
    return closes, dict(zip(days, closes[len(hours) - 1 :: len(hours)], strict=True))


def export_rows(closes, zone, is_aware=False):
    local = closes.tz_convert(zone)
    return (local if is_aware else local.tz_localize(None)).to_csv().encode()


def read_closes(content, **options):
    return read_content(content, **options)[0].frame["close"].to_dict()


@pytest.mark.parametrize("is_aware", [False, True], ids=["naive", "aware"])
@pytest.mark.parametrize(
    "zone",
    [
        "UTC",
        "America/New_York",
        "America/Los_Angeles",
        "Europe/Berlin",
        "Asia/Singapore",
        "Asia/Kolkata",
        "Australia/Sydney",
    ],
)
@pytest.mark.parametrize("session", SESSIONS)
def test_sessions_are_inferred_in_any_export_zone(session, zone, is_aware):
    closes, expected = make_rows(session)
    assert read_closes(export_rows(closes, zone, is_aware)) == expected


@pytest.mark.parametrize(
    ("session", "zone", "options"),
    [
        ("currency", "America/New_York", {"day_end": "17:00"}),
        ("currency", "Asia/Tokyo", {"timezone": "Asia/Tokyo", "day_end": "17:00 America/New_York"}),
        ("new_york", "Asia/Singapore", {"timezone": "Asia/Singapore"}),
        ("new_york", "Asia/Singapore", {"timezone": "Asia/Singapore", "day_end": "05:00"}),
        ("new_york", "Asia/Singapore", {"day_end": "29:00"}),
        ("sydney", "UTC", {"timezone": "UTC", "day_end": "06:00"}),
    ],
)
def test_midweek_rows_need_options(session, zone, options):
    closes, expected = make_rows(session, DAYS[1:4])
    error = assert_read_error(export_rows(closes, zone), "ambiguous_trading_day", "day_end_required")
    assert list_remedies(error) == ["day_end=HH:MM", "timezone=ZONE"]
    assert read_closes(export_rows(closes, zone), **options) == expected


@pytest.mark.parametrize(("session", "zone"), [("currency", "UTC"), ("new_york", "Asia/Singapore")])
def test_later_rows_are_cut_by_the_first_files_rule(session, zone):
    rule = read_content(export_rows(make_rows(session, DAYS[:10])[0], zone))[0].trading_day
    closes, expected = make_rows(session, DAYS[21:22])  # after New York's clock change
    content = export_rows(closes, zone)
    assert read_table(content, trading_day=rule)[0].frame["close"].to_dict() == expected
    with raises_error("day_end_mismatch", day_end="12:00"):
        read_table(content, ReadOptions(day_end="12:00"), rule)


def test_offsets_are_converted_to_the_timezone_option():
    closes, expected = make_rows("currency", DAYS[1:4])
    options = {"timezone": "America/New_York", "day_end": "17:00"}
    for content in (
        export_rows(closes, "UTC", is_aware=True),
        closes.tz_convert("Asia/Tokyo").to_frame().to_parquet(),
        closes.set_axis(closes.index.as_unit("ms").astype("int64")).to_csv(),
    ):
        assert read_closes(content, **options) == expected


@pytest.mark.parametrize(("session", "options"), [("currency", {}), ("future", {}), ("new_york", {"day_end": "16:30"})])
def test_row_stamped_at_the_close_ends_its_day(session, options):
    closes, expected = make_rows(session)
    assert read_closes(export_rows(closes.shift(freq="1h"), "America/New_York"), **options) == expected


def test_market_that_never_closes_is_cut_at_midnight():
    closes = pd.Series(100.0 + np.arange(240), pd.date_range("2024-03-04", periods=240, freq="h"), name="close")
    assert read_closes(closes.to_csv()) == closes.resample("D").last().to_dict()


def test_filled_and_stray_weekend_rows_make_no_bars():
    closes, expected = make_rows("currency")
    assert read_closes(export_rows(closes.tz_convert("UTC").resample("h").ffill(), "UTC")) == expected
    stray = pd.Series(99.0, closes.index[[119]] + pd.Timedelta(hours=20))
    assert read_closes(export_rows(pd.concat([closes, stray]).sort_index().rename("close"), "UTC")) == expected


def test_sunday_to_thursday_sessions_keep_their_dates():
    closes, expected = make_rows("tokyo", DAYS - pd.Timedelta(days=1))
    assert read_closes(export_rows(closes, "Asia/Tokyo")) == expected


@pytest.mark.parametrize("zone", ["UTC", "Europe/Athens", "Europe/Berlin", "Etc/GMT-2"])
@pytest.mark.parametrize("days", [DAYS, pd.date_range(DAYS[0], DAYS[-1])], ids=["weekdays", "filled"])
def test_daily_bars_stamped_at_their_start_survive_clock_changes(zone, days):
    expected = pd.Series(100.0 + np.arange(len(DAYS)), DAYS, name="close")
    starts = (days - pd.Timedelta(hours=7)).tz_localize("America/New_York")
    assert read_closes(export_rows(expected.reindex(days).ffill().set_axis(starts), zone)) == expected.to_dict()


def test_stray_tick_does_not_hide_filled_weekends():
    days = pd.date_range(DAYS[0], DAYS[-1])
    expected = pd.Series(100.0 + np.arange(len(DAYS)), DAYS, name="close")
    filled = expected.reindex(days).ffill() + 0.01 * (days == "2024-03-03")
    assert read_closes(filled.shift(freq="-2h").to_csv()) == expected.to_dict()


def test_daily_bars_stamped_at_their_close_keep_their_dates():
    expected = pd.Series(100.0 + np.arange(len(DAYS)), DAYS, name="close")
    closes = expected.set_axis((DAYS + pd.Timedelta(hours=17)).tz_localize("America/New_York"))
    assert read_closes(export_rows(closes, "UTC", is_aware=True)) == expected.to_dict()
    assert read_closes(export_rows(closes, "America/New_York"), day_end="17:00") == expected.to_dict()


@pytest.mark.parametrize("options", [{"timezone": "Mars/Olympus"}, {"timezone": "America"}, {"day_end": "5pm"}])
def test_invalid_options_are_rejected(options):
    with pytest.raises(ValidationError, match=next(iter(options))):
        ReadOptions(**options)


def test_zone_of_day_end_needs_the_zone_of_the_timestamps():
    content = export_rows(make_rows("currency", DAYS[:2])[0], "UTC")
    assert_read_error(content, "ambiguous_trading_day", "timezone_required", day_end="17:00 America/New_York")


def test_real_futures_bars_close_at_five_in_new_york(data_directory):
    bars = pd.read_parquet(data_directory / "intraday" / "SPX500_5min.parquet").loc["2017":"2019-12-30"]
    local = bars["close"].tz_localize("UTC").tz_convert("America/New_York").tz_localize(None)
    expected = local.groupby((local.index + pd.Timedelta(hours=7)).normalize()).last()
    assert read_closes(bars.to_parquet()) == expected[:-1][lambda closes: closes.index.day_of_week < 5].to_dict()
