"""Anomaly detection, gaps, and their effect on features and estimates."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from regime_service.sources.files import read_table
from regimes import Input, Market, Recipe, fit, follow
from regimes.data.checks import check_series
from regimes.data.days import index_to_days
from regimes.data.features import compute_features, compute_features_after
from tests.errors import raises_error
from tests.regimes import markets

PRICES = markets.make_price_frame(700)
DAYS = [day.date() for day in PRICES.index]
RETURNS = np.log(PRICES["close"]).diff().to_numpy()
FEATURE_NAMES = frozenset({"return", "fast_range", "drift"})


def scale_rows(factor, rows, prices=PRICES):
    changed = prices.copy()
    changed.iloc[rows] *= factor
    return changed


def compute_returns(market):
    return compute_features(market, FEATURE_NAMES, 252.0).columns["return"]


@pytest.fixture(scope="module")
def fits():
    return [fit(Market(PRICES[:600]), Recipe(states=2))]


@pytest.mark.parametrize("level", [1, 0.01])
@pytest.mark.parametrize("factor", [100, 0.01, 10, 0.1, 0.5, 0.51, 0.25, 1 / 3, 2 / 3, 0.678, 2, 8, 0, -1])
def test_split_or_unit_change_at_last_bar_is_an_unresolved_anomaly(fits, factor, level):
    prices = level * PRICES
    prices.iloc[-1] = prices.iloc[-2] * factor
    latest, before = (follow(fits, Market(rows)).latest for rows in (prices, prices[:-1]))
    assert [(anomaly.date, anomaly.affects_close) for anomaly in latest.doubts] == [(DAYS[-1], True)]
    assert latest.values["return"] is None
    assert latest.next_volatility == pytest.approx(before.next_volatility, rel=0.3)


@pytest.mark.parametrize("move", [-0.205, -0.3, -0.35, -0.4, -0.6, 0.25, 0.5, 1.156])
def test_crash_or_spike_that_trades_through_its_range_is_accepted(move):
    prices = PRICES.copy()
    previous, close = prices["close"].iloc[-2] * np.array([1, 1 + move])
    prices.iloc[-1] = close, 1.02 * max(previous, close), min(previous, close) / 1.02
    assert Market(prices).doubts == [] and compute_returns(Market(prices))[-1] == pytest.approx(np.log1p(move))


def test_bad_tick_is_missing_and_next_move_spans_two_bars(fits):
    market = Market(scale_rows(0.01, -3))
    assert np.isnan(compute_returns(market)[-3])
    assert compute_returns(market)[-2] == pytest.approx(RETURNS[-3:-1].sum() / np.sqrt(2))
    assert follow(fits, market).latest.doubts == []
    assert [note.fields["date"] for note in fit(market, Recipe(states=2)).notes if note.code == "anomaly"] == [DAYS[-3]]


def test_run_of_bad_ticks_ends_when_old_level_returns(fits):
    market = Market(scale_rows(100, slice(-6, -2)))
    np.testing.assert_allclose(compute_returns(market)[-5:-2], RETURNS[-5:-2])
    assert np.abs(compute_returns(market)[-2:]).max() < 0.1 and follow(fits, market).latest.doubts == []


@pytest.mark.parametrize("factor", [0.25, 2 / 3 / np.exp(RETURNS[-60])])
def test_level_shift_drops_one_return_and_stays_unresolved(fits, factor):
    market = Market(scale_rows(factor, slice(-60, None)))
    np.testing.assert_allclose(compute_returns(market), np.where(np.arange(700) == 640, np.nan, RETURNS), atol=1e-12)
    assert [len(follow(fits, market.through(DAYS[bar])).latest.doubts) for bar in (-61, -60, -45, -1)] == [0, 1, 1, 1]


@pytest.mark.parametrize("ratio", [10, 1.25, 0.1])
def test_declared_split_rescales_adjusted_and_unadjusted_history(ratio):
    for prices in (scale_rows(1 / ratio, slice(-5, None)), PRICES / ratio):
        market = Market(prices, splits={DAYS[-5]: ratio})
        np.testing.assert_allclose(compute_returns(market), RETURNS, atol=1e-12)
        np.testing.assert_allclose(market.split_adjusted_closes, PRICES["close"] / ratio)
        assert market.doubts == []


def test_confirmed_fall_is_accepted(fits):
    latest = follow(fits, Market(scale_rows(0.5, -1), confirmed=[DAYS[-1]])).latest
    assert (latest.doubts, latest.signal) == ([], "stress")


def test_split_ratio_must_be_positive():
    with raises_error("invalid_split", date=DAYS[5], ratio=0):
        compute_returns(Market(PRICES, splits={DAYS[5]: 0}))


@pytest.mark.parametrize(
    ("factors", "code"), [([0.6, 1, 1], "outside_range"), ([1, 100, 100], "range"), ([1, 100, 1], "range")]
)
def test_close_or_range_nearer_to_previous_close_is_accepted(factors, code):
    market = Market(scale_rows(np.array(factors), -1))
    assert [anomaly.code for anomaly in market.doubts] == [code]
    assert np.isnan(compute_returns(market)[-1]) == (code == "outside_range")


def test_consistently_misscaled_range_does_not_invalidate_closes():
    assert not any(anomaly.affects_close for anomaly in Market(PRICES * [0.9, 1, 1]).doubts)


@pytest.mark.parametrize(("columns", "copies"), [(["close", "high", "low"], 1), (["close"], 3)])
def test_repeated_bars_are_anomalous_even_for_a_fit_trained_on_them(columns, copies):
    prices = PRICES[columns].copy()
    prices.iloc[-30:] = prices.iloc[-31]
    (anomaly,) = follow([fit(Market(prices), Recipe(states=2))], Market(prices)).latest.doubts
    assert (anomaly.code, anomaly.date, anomaly.through) == ("repeated", DAYS[-31 + copies], DAYS[-1])


def test_coarse_ticks_and_filled_weekends_are_not_repeats():
    coarse = markets.make_prices_from_returns(np.random.default_rng(0).normal(0, 0.004, 2000)).round(0)
    assert Market(coarse).doubts == []
    assert [anomaly for anomaly in Market(PRICES.asfreq("D").ffill()).doubts if anomaly.date > DAYS[10]] == []


def test_weekend_bar_is_anomalous_only_in_a_weekday_market():
    saturday = PRICES.index[PRICES.index.day_of_week == 4][-1] + pd.Timedelta(days=1)
    prices = PRICES[:saturday].reindex([*PRICES[:saturday].index, saturday], method="ffill")
    assert [anomaly.code for anomaly in Market(scale_rows(1.001, -1, prices)).doubts] == ["weekend"]
    assert (
        Market(markets.make_price_frame(700, freq="D")).doubts
        == Market(markets.make_price_frame(300, freq="W-SUN")).doubts
        == []
    )


@pytest.mark.parametrize(("freq", "missing"), [("B", 3), ("B", 100), ("D", 1), ("W-FRI", 1), ("ME", 2)])
def test_move_across_gap_is_scaled_by_bars_spanned(freq, missing):
    prices = markets.make_prices_from_returns(np.random.default_rng(0).normal(0, 0.01, 300), freq)
    market = Market(prices.drop(prices.index[-missing - 1 : -1]))
    latest = follow([fit(market, Recipe(states=2))], market).latest
    move = np.log(prices["close"].iloc[-1] / prices["close"].iloc[-missing - 2])
    assert latest.values["return"] == pytest.approx(move / np.sqrt(missing + 1))
    assert (latest.notes[0].code, latest.notes[0].fields["missing_count"]) == ("missing_bars", missing)


def test_state_evolves_through_long_gap_with_and_without_checkpoint():
    fitted = fit(Market(PRICES[:600]), Recipe(kind="gaussian_hmm", states=2))
    market = Market(PRICES.drop(PRICES.index[640:-1]))
    before, steps = follow([fitted], market.through(DAYS[639])), np.busday_count(DAYS[639], DAYS[-1])
    prior = np.array(before.checkpoint.filtered) @ np.linalg.matrix_power(fitted.transitions().matrix, steps)
    densities = [
        norm.pdf(compute_returns(market)[-1], state.mean["return"], state.variance["return"] ** 0.5)
        for state in fitted.summaries
    ]
    for track in (follow([fitted], market), follow([fitted], market, before.checkpoint)):
        np.testing.assert_allclose(track.checkpoint.filtered, prior * densities / (prior @ densities))


@pytest.mark.parametrize(
    ("level", "value", "is_anomalous"),
    [
        (0.01, -0.05, False),
        (0.01, 0.2, False),
        (0.01, 0, False),
        (0.3, 0.9, False),
        (1.1, 0.25, False),
        (0.3, 30, True),
        (0.3, 0.003, True),
        (-0.4, -40, True),
        (4.2, 42, True),
        (4.2, 0.42, True),
    ],
)
def test_rate_may_cross_zero_but_not_change_units(level, value, is_anomalous):
    noise = np.random.default_rng(0).normal(size=60)
    values = np.append(level + 0.02 * (noise - noise[-1]), value)
    assert bool(check_series("spread", np.arange(61), values, "rate").doubts) == is_anomalous


def test_rate_in_new_units_is_never_accepted():
    values = 1 + 0.02 * np.random.default_rng(0).normal(size=2000)
    values[100:] /= 100
    assert np.isnan(check_series("spread", np.arange(2000), values, "rate").values[100:]).all()


@pytest.mark.parametrize("transform", ["log_return", "change", "log_level"])
def test_bad_tick_in_input_is_missing(transform):
    series = markets.make_price_frame(700, seed=1)["close"]
    corrupted, blank = (
        compute_features(
            Market(PRICES, {"x": Input(scale_rows(factor, -5, series), transform, 1)}), FEATURE_NAMES, 252.0
        )
        for factor in (100, np.nan)
    )
    np.testing.assert_array_equal(corrupted.columns["x"], blank.columns["x"])
    assert [(anomaly.series, anomaly.date) for anomaly in corrupted.doubts] == [("x", DAYS[-5])]


FAULTS = st.tuples(
    st.integers(10, 199), st.sampled_from([1, 2, 5, 200]), st.sampled_from([0.01, 0.25, 0.5, 0.8, 1.5, 100, 1.0])
)


@given(st.lists(FAULTS, max_size=4), st.integers(1, 198))
def test_checks_have_no_look_ahead_and_resume_from_checkpoint(faults, split_bar):
    prices = PRICES[:200].copy()
    for start, length, factor in faults:
        prices.iloc[start : start + length] *= factor
        if factor == 1:
            prices.iloc[start : start + length] = prices.iloc[start - 1]
    market = Market(prices, {"x": Input(prices["close"], "log_return", 1)})
    full, first = (
        compute_features(source, FEATURE_NAMES, 252.0, first_served_bar=0)
        for source in (market, market.through(DAYS[split_bar]))
    )
    rest = compute_features_after(replace(market), FEATURE_NAMES, 252.0, first.memory)
    for name, column in full.columns.items():
        np.testing.assert_allclose(np.append(first.columns[name], rest.columns[name]), column, atol=1e-12)
    assert rest.memory.doubts == full.memory.doubts


def test_real_markets_have_few_anomalies(data_directory):
    for path in [*data_directory.glob("prices/[A-Zgs]*"), data_directory / "bad_data/peg.csv"]:
        frame = read_table(path.read_bytes())[0].frame
        for prices in [frame] if "close" in frame else [frame[name].to_frame("close") for name in frame]:
            codes = [anomaly.code for anomaly in Market(prices).doubts]
            max_jump_count = {"stocks_50": 10, "VIX": 3}.get(path.stem, 0)
            assert codes.count("jump") <= max_jump_count and len(codes) - codes.count("jump") <= 2, path.name
    for path in data_directory.glob("macro/*"):
        series = read_table(path.read_bytes())[0].frame.iloc[:, 0].dropna()
        assert check_series("x", index_to_days(series.index, "x"), series.to_numpy(), "rate").doubts == [], path.name


def test_crash_during_halt_signals_stress(data_directory):
    spy = markets.load_real_prices(data_directory, "SPY")[:"2020-03-17"]
    halted = markets.load_real_table(data_directory / "bad_data/halt.csv")
    for prices in (halted, spy.drop(spy["2020-01-25":"2020-03-16"].index)):
        latest = follow([fit(Market(prices[:-1]))], Market(prices)).latest
        assert (latest.signal, sum(note.code != "no_volatility_clustering" for note in latest.notes)) == ("stress", 1)


def test_anomaly_message_keeps_its_code_and_fields_through_json():
    (anomaly,) = Market(scale_rows(0.5, -1)).doubts
    message = type(anomaly).model_validate_json(anomaly.model_dump_json()).message
    previous, value = PRICES["close"].iloc[-2], PRICES["close"].iloc[-1] / 2
    assert (message, message.code) == (anomaly.message, "jump")
    assert message.fields == {
        "series": "close",
        "date": str(DAYS[-1]),
        "value": value,
        "previous": previous,
        "ratio": 2,
    }
