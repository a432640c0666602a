"""The dates, columns and validation of panels."""

import numpy as np
import pandas as pd
import pytest

import regimes
from regimes import Input, Panel
from regimes.uncertainty import credible_intervals
from tests.errors import raises_error
from tests.regimes import markets, panels

MONTH_STARTS = pd.date_range("2000-01-01", periods=120, freq="MS")
MONTH_ENDS = MONTH_STARTS + pd.offsets.MonthEnd()


def make_noise(index=MONTH_ENDS, column_count=3, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(len(index), column_count)), index).add_prefix("x")


@pytest.mark.parametrize("freq", ["B", "D", "W-FRI", "BME", "ME", "QE"])
def test_frame_keeps_its_dates_and_values(freq):
    frame = make_noise(pd.date_range("2000-01-01", periods=70, freq=freq, tz="UTC", name="day"))
    frame.iloc[::7, 0] = frame.iloc[-2:, 1] = np.nan
    pd.testing.assert_frame_equal(Panel(frame).features, frame, check_freq=False)


@pytest.mark.parametrize("index", [MONTH_STARTS, MONTH_STARTS.to_period("M")])
def test_start_dated_months_and_periods_are_known_at_their_end(index):
    features = Panel(frame := make_noise(index)).features
    assert list(features.index) == list(MONTH_ENDS)
    np.testing.assert_array_equal(features, frame)


@pytest.mark.parametrize("index", [MONTH_STARTS, MONTH_ENDS])
def test_bars_wait_for_most_series_and_a_late_series_counts_once_on_a_later_bar(index):
    frame, lags = make_noise(index, 4), [3, 5, 10, 25]
    features = Panel({name: Input(frame[name], "level", lag) for name, lag in zip(frame, lags, strict=True)}).features
    assert list(features.index) == [day + pd.offsets.BDay(10) for day in MONTH_ENDS]
    np.testing.assert_array_equal(features.iloc[:, :3], frame.iloc[:, :3])
    np.testing.assert_array_equal(features["x3"], frame["x3"].shift())


def test_only_long_lags_count_from_the_date_of_a_start_dated_row():
    features = Panel({"x0": Input(make_noise(MONTH_STARTS)["x0"], "level", 30)}).features
    assert list(features.index) == list(np.busday_offset(MONTH_STARTS.to_numpy("datetime64[D]"), 30, "backward"))


def test_wide_panel_allows_a_rising_log_level_but_no_other_trend():
    frame = make_noise(MONTH_ENDS, 12)
    inputs = {name: Input(frame[name], "level", 0) for name in frame}
    rising = np.exp(np.linspace(0, 1, len(frame)) + 0.1 * frame["x0"].to_numpy()[::-1]) + 0 * frame["x0"]
    assert (
        "starts:standardized"
        in regimes.fit(Panel(inputs | {"starts": Input(rising, "log_level", 0)}), by="cycle").features
    )
    for series, transform in (inputs, "level"), ({"x1": inputs["x1"]}, "log_level"):
        with raises_error("trending_series", series=["starts"]):
            regimes.fit(Panel(series | {"starts": Input(rising, transform, 0)}), by="cycle")


def test_release_dates_delay_a_value_and_a_missing_one_falls_back_to_the_period_end():
    frame = make_noise(MONTH_STARTS, 2)
    released = pd.Series(pd.NaT, MONTH_STARTS, "datetime64[s]")
    released.iloc[-2] = MONTH_ENDS[-2] + pd.Timedelta(days=3)
    daily = make_noise(pd.bdate_range("2000-01-01", "2009-12-30"), 1)["x0"]
    panel = Panel({"daily": Input(daily, "level", 0), "monthly": Input(frame["x0"], "level", 0, released=released)})
    known = panel.features["monthly"].dropna()
    np.testing.assert_array_equal(known, frame["x0"][:-1])
    assert (known.index >= MONTH_ENDS[:-1]).all()
    assert known.index[-1] == pd.Timestamp("2009-12-04")


def test_quarterly_and_daily_series_join_monthly_bars():
    prices = np.exp(make_noise(pd.bdate_range("2000-01-01", "2009-12-31"), 1)["x0"].cumsum() / 100)
    quarterly = make_noise(pd.period_range("2000Q1", periods=40, freq="Q"), 1)["x0"]
    inputs = {"monthly": make_noise()["x0"], "price": Input(prices, "log_return", 0), "level": prices}
    panel = Panel({"quarterly": quarterly, **inputs})
    features = panel.features
    assert panel.frequency == "monthly"
    np.testing.assert_array_equal(features["quarterly"].dropna().index, MONTH_ENDS[2::3])
    np.testing.assert_allclose(features["price"], np.log(prices.resample("ME").last()).diff())
    np.testing.assert_allclose(features["level"], prices.resample("ME").mean())


def test_aggregation_leaves_out_an_unfinished_period():
    frame = make_noise(pd.bdate_range("2000-01-01", "2000-05-10"))
    np.testing.assert_allclose(Panel(frame, "monthly").features, frame.resample("ME").mean()[:-1])


def test_change_across_a_gap_is_missing():
    values = make_noise()["x0"].cumsum().mask(np.arange(120) == 50)
    np.testing.assert_allclose(Panel({"x": Input(values.dropna(), "change", 0)}).features["x"], values.diff())


def test_transforms_follow_the_fred_md_definitions():
    values = 50 + make_noise()["x0"]
    expected = {
        "level": values,
        "change": values.diff(),
        "second_change": values.diff().diff(),
        "log_level": np.log(values),
        "log_return": np.log(values).diff(),
        "log_return_change": np.log(values).diff().diff(),
        "percent_return_change": values.pct_change().diff(),
    }
    features = Panel({name: Input(values, name, 0) for name in expected}).features
    np.testing.assert_allclose(features, pd.DataFrame(expected), atol=1e-12)


def test_bad_tick_in_a_daily_price_is_masked_and_reported():
    closes = markets.make_price_frame(300)["close"].copy()
    closes.iloc[200] *= 100
    panel = Panel({"price": Input(closes, "log_return", 0)})
    assert [anomaly.date for anomaly in panel.doubts] == [closes.index[200].date()]
    assert panel.features["price"].abs().max() < 0.5
    assert panel.through(closes.index[199]).doubts == []


@pytest.mark.parametrize("by", ["cycle", "cluster"])
@pytest.mark.parametrize(
    ("make_column", "reason"),
    [
        (lambda frame: frame["x0"] + np.arange(120), "trending_series"),
        (lambda frame: frame["x0"].cumsum(), "trending_series"),
        (lambda frame: frame["x0"] * 0 + 2, "constant_series"),
        (lambda frame: frame["x0"][-10:], "series_too_short"),
    ],
)
def test_unusable_series_is_named(by, make_column, reason):
    frame = make_noise().assign(bad=make_column)
    for compute in regimes.fit, regimes.compute_history:
        with raises_error(reason, series=["bad"]):
            compute(frame, by=by)


def test_duplicate_series_are_named():
    with raises_error("duplicate_feature", features=["x1", "copy"]):
        regimes.fit(make_noise().assign(copy=lambda frame: 3 - 2 * frame["x1"]), by="cluster")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ((make_noise(column_count=201),), "invalid_series_count"),
        (({},), "invalid_series_count"),
        ((np.zeros((50, 2)),), "invalid_panel_type"),
        ((make_noise().set_axis(["a", "b", "a"], axis=1),), "duplicate_series_name"),
        ((make_noise().reset_index(drop=True),), "missing_dates"),
        ((make_noise().assign(x1=np.nan),), "empty_series"),
        ((make_noise().assign(x1=np.inf),), "value_outside_transform_domain"),
        ((make_noise(), "hourly"), "invalid_panel_frequency"),
        ((make_noise(), "daily"), "frequency_faster_than_series"),
        ((make_noise(), None, ["y"]), "unknown_unrevised_series"),
    ],
)
def test_invalid_panel_is_refused(arguments, reason):
    with raises_error(reason):
        Panel(*arguments)


def test_late_series_is_excluded_until_it_has_enough_values():
    frame = make_noise().assign(late=lambda frame: frame["x0"].shift(70))
    first, *_, last = regimes.adopted(regimes.refits(Panel(frame), regimes.Recipe(by="cluster", starts=1)))
    assert [note.fields["series"] for note in first.notes if note.code == "series_excluded"] == [["late"]]
    assert last.features == list(frame)


def test_revised_values_are_noted_unless_declared_otherwise():
    frame = make_noise()
    inputs = {name: Input(frame[name], "level", 0) for name in frame}
    inputs["x0"] = Input(frame["x0"], "level", 0, released=pd.Series(MONTH_ENDS, MONTH_ENDS))
    panel = Panel(inputs, unrevised=["x1"])
    model = regimes.fit(panel, by="cycle")
    history_notes = regimes.compute_history(panel, by="cycle").attrs["notes"]
    for notes in model.notes, regimes.follow([model], panel).latest.notes, history_notes:
        assert [note.fields["series"] for note in notes if note.code == "revised_values"] == [["x2"]]
    assert Panel(inputs, unrevised=True).notes == []


def test_operations_on_a_price_are_refused():
    panel = panels.make_panel(200)
    model = regimes.fit(panel, panels.RECIPES["cluster"])
    for operation in (
        lambda: regimes.fit(panel),
        lambda: regimes.what_if(model, panel, [0.01]),
        lambda: regimes.evaluate([model], panel),
        lambda: regimes.compare_recipes(panel, [model.recipe]),
    ):
        with raises_error("price_required"):
            operation()
    with raises_error("criterion_not_covered"):
        credible_intervals(model, panel)
    for operation in (lambda market: regimes.fit(market, by="cycle"), lambda market: regimes.follow([model], market)):
        with raises_error("panel_required"):
            operation(markets.make_market(6000))


def test_fit_refuses_a_panel_of_another_frequency_or_other_series():
    model = regimes.fit(frame := make_noise(), by="cycle")
    with raises_error("spacing_mismatch"):
        regimes.follow([model], Panel(frame, "quarterly"))
    with raises_error("no_fitted_series"):
        regimes.follow([model], Panel(frame.add_prefix("other_")))
