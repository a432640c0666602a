"""The causal filter, its checkpoints and its latest estimate."""

import numpy as np
import pandas as pd
import pytest

from regimes import Input, Market, Recipe, RegimesError, fit, follow, in_sample
from regimes.filtering import find_segments
from tests.errors import raises_error
from tests.regimes import markets

MARKET = markets.make_market(1200, ["change"])
PRICES, DAYS, SPREAD = MARKET.prices, MARKET.prices.index, MARKET.inputs["change"]


@pytest.fixture(scope="module")
def fits():
    recipe = Recipe(kind="gaussian_hmm", features=("fast_range",), starts=4)
    return [fit(MARKET.through(DAYS[bar]), recipe) for bar in (700, 900)]


def test_each_fit_applies_from_its_last_training_bar(fits):
    rows = follow(fits, MARKET).rows
    assert list(rows.index[rows.refit]) == [DAYS[700], DAYS[900]]
    for model, days in zip(fits, (DAYS[700:900], DAYS[900:]), strict=True):
        expected = in_sample(model, MARKET).loc[days]
        pd.testing.assert_frame_equal(rows.loc[days, expected.columns], expected, check_index_type=False)


def test_latest_estimate_matches_last_row_and_run_starts(fits):
    track = follow(fits, MARKET)
    estimate, regimes, signals = track.latest, find_segments(track.rows.regime), find_segments(track.rows.signal)
    assert list(estimate.probabilities.values()) == list(track.rows.filter(like="p_").iloc[-1])
    assert (estimate.regime, estimate.regime_since) == (regimes[-1].regime, regimes[-1].start)
    assert (estimate.signal, estimate.signal_since) == (signals[-1].regime, signals[-1].start)
    assert estimate.signal_previous == signals[-2].regime
    assert len(signals) < len(regimes)


def test_first_estimate_has_signal_history_from_training(fits):
    estimate = follow(fits[:1], MARKET.through(DAYS[700])).latest
    assert estimate.signal_since < estimate.as_of
    assert estimate.signal_previous is not None


def test_ended_input_is_treated_as_missing(fits):
    stopped = follow(fits, Market(PRICES, {"change": Input(SPREAD.values[: DAYS[800]], "change", SPREAD.lag)}))
    assert (stopped.latest.values["change"], stopped.latest.observed) == (None, {"change": None})
    assert stopped.latest.probabilities == pytest.approx(follow(fits, Market(PRICES)).latest.probabilities)


def test_input_far_from_training_values_is_out_of_range(fits):
    assert not follow(fits, MARKET).latest.novelty.out_of_range
    values = SPREAD.values.where(SPREAD.values.index < DAYS[-10], SPREAD.values * 6)
    novelty = follow(fits, Market(PRICES, {"change": Input(values, "change", SPREAD.lag)})).latest.novelty
    assert (novelty.out_of_range, novelty.feature) == (True, "change")


def test_frozen_prices_are_out_of_range_after_a_checkpoint(fits):
    prices = PRICES.copy()
    prices.iloc[-4:] = prices.iloc[-5]
    market = Market(prices, MARKET.inputs)
    before = follow(fits, market.through(DAYS[-2]))
    novelty = follow(fits, market, before.checkpoint).latest.novelty
    assert not before.latest.novelty.out_of_range
    assert (novelty.out_of_range, novelty.feature) == (True, "unchanged_closes")


def test_checkpoint_of_another_recipe_on_the_same_data_is_rejected(fits):
    other_fit = fit(MARKET.through(DAYS[900]), Recipe(kind="gaussian_mixture", starts=2))
    with raises_error("checkpoint_mismatch", fit_key=other_fit.key, checkpoint_fit_key=fits[-1].key):
        follow([other_fit], MARKET, follow(fits, MARKET.through(DAYS[1000])).checkpoint)


def test_price_feature_has_largest_contribution_after_a_crash(fits):
    calm = follow(fits, MARKET).rows.query("p_calm > 0.99").index[-1]
    prices = PRICES[:calm].copy()
    prices.iloc[-1] *= 0.88
    estimate = follow(fits, Market(prices, MARKET.inputs)).latest
    assert estimate.regime == "stress"
    assert estimate.drivers[0].feature in ("return", "fast_range")
    assert estimate.drivers[0].log_odds > 1


def test_prices_may_start_after_the_training_window(fits):
    shortened = follow(fits, Market(PRICES.iloc[800:], MARKET.inputs))
    assert shortened.rows.index[0] == DAYS[800]
    assert shortened.latest.probabilities == pytest.approx(follow(fits, MARKET).latest.probabilities, abs=1e-2)


def test_rows_before_checkpoint_are_ignored(fits):
    checkpoint = follow(fits, MARKET.through(DAYS[1000])).checkpoint
    pd.testing.assert_frame_equal(follow(fits, MARKET, checkpoint).rows, follow(fits, MARKET).rows[DAYS[1001] :])


@pytest.mark.parametrize(
    ("call", "code"),
    [
        (lambda fits: follow([], MARKET), "no_fit"),
        (lambda fits: follow(fits[::-1], MARKET), "mixed_fits"),
        (lambda fits: follow(fits, MARKET.through(DAYS[699])), "too_few_rows"),
        (lambda fits: follow(fits, MARKET, follow(fits, MARKET).checkpoint), "too_few_rows"),
        (lambda fits: follow(fits, MARKET, follow(fits, MARKET.through(DAYS[800])).checkpoint), "checkpoint_mismatch"),
        (lambda fits: follow(fits, Market(PRICES, {"change": Input(SPREAD.values, "level", 2)})), "input_mismatch"),
        (lambda fits: in_sample(fits[0], Market(PRICES.iloc[::5])), "spacing_mismatch"),
    ],
)
def test_invalid_arguments_are_rejected(fits, call, code):
    with pytest.raises(RegimesError) as raised:
        call(fits)
    assert raised.value.code == code


def test_segments_partition_the_labels():
    segments = find_segments(pd.Series(list("aabccc"), DAYS[:6]))
    assert [(segment.regime, segment.periods) for segment in segments] == [("a", 2), ("b", 1), ("c", 3)]
    assert (segments[2].start, segments[2].end) == (DAYS[3].date(), DAYS[5].date())


def test_crash_of_1987_is_stress_and_out_of_range(data_directory):
    market = Market(markets.load_real_prices(data_directory, "SPX")[:"1988"])
    rows = follow([fit(market.through(pd.Timestamp("1987-01-02")))], market).rows
    assert np.isfinite(rows.select_dtypes("number")).all(axis=None)
    assert list(rows.loc["1987-10-19", ["signal", "out_of_range"]]) == ["stress", True]
    assert not rows.out_of_range[:"1987-10-13"].any()
