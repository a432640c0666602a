"""FRED's revised series, from the provider to a model's inputs."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from regime_service.jobs.refresh import refresh_datasets
from regime_service.predictions import market_loader
from regime_service.sources.table import RELEASE_DAY_COLUMN
from regime_service.store import models
from regimes.data.features import compute_features
from tests.errors import raises_error
from tests.fakes import run_fake_providers, simulate_spx_data
from tests.service.harness import FAST_SPEC

MONTHS = pd.date_range("2010-01-01", "2020-05-01", freq="MS", name="date")
FIRST_RELEASES = pd.DataFrame(
    {"value": 5 + np.sin(np.arange(len(MONTHS))).round(1), "released": MONTHS + pd.offsets.BDay(26)}, MONTHS
)["2017":]
# As in a government shutdown.
FIRST_RELEASES.loc["2018-12-01", "released"] = pd.Timestamp("2019-01-31")
REVISED = pd.Series(7.0, MONTHS)
DAYS = pd.bdate_range("2005-01-03", "2020-03-31", name="date")
QUOTES = pd.Series(np.arange(len(DAYS)) / 100, DAYS)


@pytest.fixture
def fakes(service, tmp_path):
    service.now = datetime(2020, 4, 2, 22, tzinfo=UTC)
    with run_fake_providers(lambda: service.now) as fake_providers:
        service.providers = fake_providers.make_fetcher(tmp_path / "providers")
        fake_providers.yahoo.add("^GSPC", simulate_spx_data()[0])
        fake_providers.fred.add("UNRATE", REVISED, first=FIRST_RELEASES)
        yield fake_providers


def declare_model(service, transform="level"):
    inputs = {"jobless": {"source": "fred:UNRATE", "transform": transform, "lag": 0}}
    job = service.declare_model("spx", prices="yahoo:^GSPC", inputs=inputs, **FAST_SPEC)
    assert job["promoted"], job


def load_model_input(service):
    with service.database.read() as db:
        market = market_loader.load_market(db, models.get_model(db, "spx").declared_spec)
    column = compute_features(market, frozenset({"return"}), 252.0).columns["jobless"]
    return pd.Series(column, market.prices.index).dropna()


@pytest.mark.long
def test_model_reads_each_first_release_at_the_next_close(service, fakes):
    declare_model(service)
    model_input, releases = load_model_input(service), FIRST_RELEASES[:"2020-02"]
    sessions = simulate_spx_data()[0].index
    assert list(model_input.index) == [sessions[sessions > day][0] for day in releases["released"]]
    assert list(model_input) == list(releases["value"])

    for instant, used in (("2020-04-06 22:00", None), ("2020-04-07 22:00", "2020-03-01")):
        service.set_time(instant)
        refresh_datasets(service.database, service.providers)
        service.run_jobs()
        status = service.get_json("spx/regime")["inputs"]["jobless"]
        assert (status["last_date"], status["used"]) == ("2020-03-01", used)
    assert "as first released" in status["series"]


@pytest.mark.parametrize("transform", ["log_return", "change"])
def test_changes_are_measured_within_one_vintage(service, fakes, monkeypatch, transform):
    monkeypatch.setattr("regime_service.sources.providers.fred._VINTAGES_PER_REQUEST", 16)
    first = FIRST_RELEASES.assign(value=FIRST_RELEASES["value"] + 100)
    first["previous"] = first["value"].shift() + np.cos(np.arange(len(first)))
    first.loc["2019-03":, ["value", "previous"]] *= 0.9  # a new base year
    fakes.fred.add("UNRATE", REVISED, first=first)
    declare_model(service, transform)
    value, previous = first["value"][1:-3], first["previous"][1:-3]
    expected = np.log(value / previous) if transform == "log_return" else value - previous
    np.testing.assert_allclose(load_model_input(service), expected, atol=1e-12)


def test_stored_revised_values_are_replaced_or_ignored(service, fakes, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("regime_service.sources.providers.fred.get_publication_lag", lambda _: 1)
        fakes.fred.add("UNRATE", REVISED + np.cos(np.arange(len(MONTHS))), first=FIRST_RELEASES)
        declare_model(service)
    assert load_model_input(service).index[0].year == 2016
    service.set_time("2020-04-03 22:00")
    assert refresh_datasets(service.database, service.providers, force=True) == {}
    assert list(load_model_input(service)) == list(FIRST_RELEASES[:"2020-02"]["value"])


@pytest.mark.parametrize("is_revised", [False, True])
def test_daily_series_is_fetched_in_windows_and_dates_early_rows_if_revised(service, fakes, is_revised):
    first = pd.DataFrame({"value": QUOTES, "released": DAYS + pd.offsets.BDay(1)})["2009":]
    fakes.fred.add("DFF", QUOTES + is_revised, first=first)
    rows = service.providers.fetch("fred:DFF", service.now).frame
    assert rows["value"].to_dict() == first["value"].combine_first(QUOTES + is_revised).to_dict()
    # Revised values are not known before the archive's first vintage.
    early_releases = pd.to_datetime(rows[RELEASE_DAY_COLUMN][:"2008"], unit="D")
    assert (early_releases == first["released"].min() if is_revised else early_releases.isna()).all()
    assert list(pd.to_datetime(rows[RELEASE_DAY_COLUMN]["2010":], unit="D")) == list(first["released"]["2010":])


def test_only_daily_series_are_accepted_without_an_archive(service, fakes):
    fakes.fred.add("SP500", QUOTES)
    assert service.providers.fetch("fred:SP500", service.now).frame["value"].to_dict() == QUOTES.to_dict()
    fakes.fred.add("UNRATE", REVISED)
    with raises_error("fred_no_first_releases", series="UNRATE") as raised:
        service.providers.fetch("fred:UNRATE", service.now)
    assert (raised.value.code, raised.value.retryable) == ("fred_no_first_releases", False)
