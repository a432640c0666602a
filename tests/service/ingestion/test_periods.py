"""Weekly and monthly rows that are dated at the period's start are aligned with the stored periods."""

import pandas as pd
import pytest

from regime_service.store import datasets
from tests.regimes.bars import make_ohlc_bars
from tests.service.harness import (
    FAST_SPEC,
    assert_problem,
    assert_reason,
    assert_success,
    frame_to_rows,
    make_price_frame,
)
from tests.service.sources.test_periods import resample_bars

MONTHS = make_price_frame("2015-01-02", "2020-05-29")["close"].resample("MS").last().to_frame()


@pytest.fixture
def seeded_service(service):
    service.set_time("2020-06-17")
    assert_success(service.upload_dataset("months", MONTHS[:-1], dated="end"))
    return service


@pytest.mark.parametrize("option", ["confirm", "replace"])
def test_upload_redates_all_periods_or_none(seeded_service, option):
    assert_problem(seeded_service.upload_dataset("months", MONTHS), 409, "shrinking_dataset")
    stored = assert_success(seeded_service.upload_dataset("months", MONTHS, **{option: True}))
    assert (stored["first_date"], stored["removed"]) == ("2015-01-31", len(MONTHS) - 1)


@pytest.mark.parametrize(("seed", "status"), [(0, "ok"), (9, "stale")])
def test_model_stays_ok_after_redating_unless_the_values_differ(service, seed, status):
    def make_months(seed):
        return make_price_frame("2011-01-03", "2020-05-29", seed=seed)["close"].resample("MS").last().to_frame()

    service.set_time("2020-06-01")
    assert_success(service.upload_dataset("months", make_months(0), dated="end"))
    assert service.declare_model("months", **FAST_SPEC)["promoted"]
    assert_success(service.upload_dataset("months", make_months(seed), replace=True))
    assert service.get_json("months")["status"] == status
    if status == "ok":
        service.run_jobs()
        assert service.get_json("months/regime")["as_of"] == service.get_json("months/history")["rows"][-1]["date"]
        assert service.get_json("months/regime")["as_of"] == "2020-05-31"


def test_push_does_not_duplicate_a_month(seeded_service):
    assert_reason(
        seeded_service.push_rows("months", MONTHS[-6:].shift(freq=pd.offsets.MonthEnd())),
        422,
        "suspect_data",
        "duplicate_period",
    )


DAILY = make_ohlc_bars(pd.bdate_range("2018-01-01", "2020-05-29"), overnight=1)


def load_closes(service, name):
    with service.database.read() as db:
        return datasets.load_frame(db, name, ["close"])["close"]


def send_rows(service, write_path, rows, **options):
    if write_path == "upload":
        return service.upload_dataset("bars", rows, **options)
    body = {"json": frame_to_rows(rows)} if write_path == "json" else {"content": rows.to_csv()}
    return service.admin.post("/v1/admin/datasets/bars/rows", params=options, **body)


@pytest.mark.parametrize("period", ["W", "M"])
@pytest.mark.parametrize("write_path", ["json", "file"])
def test_start_dated_bars_continue_the_stored_periods(service, period, write_path):
    bars = resample_bars(DAILY, period).drop(columns="open").round(4)
    service.set_time("2020-06-01")
    assert_success(send_rows(service, write_path, bars[:-5]))
    for start, stop in ((-5, -4), (-5, -3), (-3, -1), (-5, None)):
        assert_success(send_rows(service, write_path, bars[start:stop]))
    close = load_closes(service, "bars")
    assert close.index[-1] == pd.Timestamp("2020-05-29" if period == "W" else "2020-05-31")
    assert close.tolist() == bars["close"].tolist() == DAILY["close"].asof(close.index).round(4).tolist()
    assert not assert_success(send_rows(service, "upload", bars[["close"]][-12:]))["changed"]


def test_months_align_with_stored_last_trading_days(service):
    service.set_time("2020-06-01")
    assert_success(send_rows(service, "upload", DAILY[["close"]].resample("BME").last()))
    assert not assert_success(send_rows(service, "file", resample_bars(DAILY, "M")[["close"]][-2:]))["changed"]


def test_single_investing_com_week_starts_on_sunday(service):
    bars = resample_bars(DAILY, "W-SAT").rename(columns={"close": "Price"}).assign(**{"Change %": "1.5%"})
    service.set_time("2020-06-01")
    assert_success(send_rows(service, "upload", bars[:-1]))
    assert assert_success(send_rows(service, "file", bars[-1:]))["last_date"] == "2020-05-29"


def test_end_dated_rows_retain_their_dates(service):
    service.set_time("2020-06-01")
    assert_success(send_rows(service, "json", MONTHS[:-1], dated="end"))
    assert assert_success(send_rows(service, "json", MONTHS[-1:]))["last_date"] == "2020-05-01"


def test_month_aligns_with_a_monthly_series_among_daily_ones(service):
    months = resample_bars(DAILY, "M")[["close"]].rename(columns={"close": "B"})
    service.set_time("2020-06-01")
    assert_success(
        send_rows(service, "upload", pd.concat([DAILY["close"].rename("A"), months[:-1]], axis=1, sort=True))
    )
    assert assert_success(send_rows(service, "json", months[-1:]))["last_date"] == "2020-05-31"
