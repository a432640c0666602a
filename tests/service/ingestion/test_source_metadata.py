"""Trading days and publication lags, from a file to a dataset's later writes and to its models."""

import json

import numpy as np
import pandas as pd
import pytest

from regime_service.cli import markets
from regime_service.cli.options import MarketOptions
from regime_service.predictions import market_loader
from regime_service.sources.files import ReadOptions
from regime_service.store import versions
from regimes import Recipe
from tests.fakes import run_fake_providers
from tests.service.harness import FAST_SPEC, assert_reason, assert_success
from tests.service.sources.files.test_trading_days import DAYS, export_rows, make_rows

PATH = "/v1/admin/datasets/desk"
SPREAD = pd.Series(
    np.sin(np.arange(600) / 40) + np.cos(np.arange(600)) / 20, pd.bdate_range("2017-01-03", periods=600), name="T10Y2Y"
)


def load_served_closes(service, model):
    with service.database.read() as db:
        return market_loader.load_market(db, versions.get_version(db, model, 1).spec).prices["close"]


def test_later_writes_are_cut_into_the_same_days(service):
    service.set_time("2024-04-01")
    closes, expected = make_rows("new_york", DAYS[:13])
    first, second, third = closes[:70], closes[70:84], closes[84:]
    midweek = export_rows(second[7:], "Asia/Singapore")
    assert_reason(service.admin.put(PATH, content=midweek), 422, "ambiguous_trading_day", "day_end_required")
    created = assert_success(
        service.admin.put(PATH, content=export_rows(first, "Asia/Singapore"), params={"timezone": "Asia/Singapore"})
    )
    assert_success(service.admin.post(f"{PATH}/rows", content=export_rows(second, "Asia/Singapore")))
    rows = [{"date": time.isoformat(), "close": close} for time, close in third.tz_convert("UTC").items()]
    pushed = assert_success(service.admin.post(f"{PATH}/rows", content=json.dumps(rows)))
    assert pushed["trading_day"] == created["trading_day"] is not None
    for day in DAYS[9:13]:
        assert [row["value"] for row in assert_success(service.admin.get(f"{PATH}/rows/{day.date()}"))] == [
            expected[day]
        ]
    response = service.admin.post(f"{PATH}/rows", content=midweek, params={"day_end": "12:00"})
    assert_reason(response, 422, "ambiguous_trading_day", "day_end_mismatch")
    assert (
        assert_success(service.admin.post(f"{PATH}/revert", json={"revision": 1}))["trading_day"]
        == created["trading_day"]
    )


def test_vendor_json_can_be_pushed(service):
    body = {"Meta Data": {}, "Series": {"2020-01-02": {"4. close": "10.5"}, "2020-01-03": {"4. close": "10.6"}}}
    assert assert_success(service.admin.post(f"{PATH}/rows", json=body))["last_date"] == "2020-01-03"


@pytest.mark.parametrize(
    ("name", "params", "spec", "lag"),
    [
        ("DGS10", {}, {}, 2),
        ("T10Y2Y", {"column": "T10Y2Y"}, {}, 1),
        ("OTHER", {}, {}, 2),
        ("T10Y2Y", {}, {"lag": 0}, 0),
    ],
)
def test_level_model_of_a_fred_file_sees_no_value_before_its_publication(service, name, params, spec, lag):
    content = SPREAD.rename(name).rename_axis("observation_date").to_csv()
    assert_success(service.admin.put(PATH, content=content, params=params))
    assert service.declare_model("rate", prices="dataset:desk", by="level", starts=1, **spec)["promoted"]
    assert service.get_json("rate/regime")["inputs"]["prices"]["lag"] == lag
    closes = load_served_closes(service, "rate")
    observation_dates = pd.Series(SPREAD.index, SPREAD.round(9))[closes.round(9)]
    delays = np.busday_count(observation_dates.to_numpy("datetime64[D]"), closes.index.to_numpy("datetime64[D]"))
    assert delays.min() == np.median(delays) == lag


def test_monthly_fred_prices_are_dated_when_they_were_released(service, tmp_path):
    months = pd.date_range("2000-01-01", "2020-03-01", freq="MS", name="date")
    prices = pd.Series(100 * np.exp(np.random.default_rng(0).standard_t(4, len(months)).cumsum() / 40), months).round(3)
    releases = pd.DataFrame({"value": prices, "released": months + pd.offsets.BDay(30)})
    service.set_time("2020-04-02 22:00")
    with run_fake_providers(lambda: service.now) as fakes:
        service.providers = fakes.make_fetcher(tmp_path / "providers")
        fakes.fred.add("SHARES", prices, first=releases)
        assert service.declare_model("shares", prices="fred:SHARES", **FAST_SPEC)["promoted"]
        closes = load_served_closes(service, "shares")
        assert closes[1:].to_dict() == releases[1:-1].set_index("released")["value"].to_dict()
        assert service.get_json("shares/regime")["as_of"] == str(releases["released"].iloc[-2].date())
        service.set_time("2020-04-14 22:00")
        service.finish_job(assert_success(service.admin.post("/v1/admin/models/shares/refresh")))
        answer = service.get_json("shares/regime")
        assert answer["as_of"] == str(releases["released"].iloc[-1].date())


@pytest.mark.parametrize(("option", "lag"), [(None, 1), (3, 3), (0, 0)])
def test_command_line_dates_a_fred_file_by_its_lag(tmp_path, option, lag):
    SPREAD.rename_axis("DATE").to_csv(path := tmp_path / "spread.csv")
    options = MarketOptions(assets=None, columns=None, inputs=[], confirmed={}, splits={}, lag=option)
    closes = markets.load_market(path, ReadOptions(), options, Recipe(by="level")).prices["close"]
    assert closes.iloc[0] == SPREAD.iloc[0] and closes.index[0] == SPREAD.index[lag]
