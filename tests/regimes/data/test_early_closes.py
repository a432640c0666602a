"""Realignment of ranges whose closes precede the day that they cover."""

import numpy as np
import pandas as pd
import pytest

from regimes import Market, fit, follow, refits, walk_forward
from regimes.data.early_closes import align_ranges
from regimes.results import Checkpoint
from tests.regimes.bars import make_ohlc_bars, replace_close_with_open
from tests.regimes.markets import load_real_table

COLUMNS = ["close", "high", "low"]
ALIGNED = make_ohlc_bars(pd.bdate_range("2020", periods=700))
EARLY = replace_close_with_open(ALIGNED)


def compute_aligned_ranges(bars):
    return np.column_stack(align_ranges(*bars[COLUMNS].to_numpy().T, restores_ranges=True)[:2])


def test_first_rows_of_a_series_do_not_depend_on_later_bars():
    fits = [fit(Market(ALIGNED[:400]))]
    expected = follow(fits, Market(ALIGNED[400:440])).rows
    for row_count in range(4, 24, 2):
        track = follow(fits, Market(ALIGNED[400 : 400 + row_count]))
        pd.testing.assert_frame_equal(track.rows, expected[:row_count])
        resumed = follow(fits, Market(ALIGNED[400:440]), track.checkpoint)
        assert resumed.latest.next_volatility == pytest.approx(expected["next_volatility"].iloc[-1], rel=1e-9)


def test_range_is_moved_to_the_close_that_ends_it():
    np.testing.assert_allclose(compute_aligned_ranges(EARLY)[60:], ALIGNED[COLUMNS[1:]][59:-1])


def test_aligned_bars_around_early_ones_are_unchanged():
    actual, expected = (
        compute_aligned_ranges(pd.concat([ALIGNED[:100], EARLY[100:300], ALIGNED[300:]])),
        ALIGNED[COLUMNS[1:]].to_numpy(),
    )
    np.testing.assert_array_equal(actual[:100], expected[:100])
    np.testing.assert_allclose(actual[160:300], expected[159:299])
    np.testing.assert_array_equal(actual[340:], expected[340:])


def test_alignment_has_no_look_ahead():
    for rows in range(1, 70):
        np.testing.assert_array_equal(compute_aligned_ranges(EARLY[:rows]), compute_aligned_ranges(EARLY)[:rows])


def assert_no_prefix_uses_its_last_range(bars):
    for row_count in range(1, len(bars)):
        high, low = compute_aligned_ranges(bars[:row_count])[-1]
        previous, last = bars[COLUMNS].to_numpy()[[row_count - 2, row_count - 1]]
        assert np.isnan(high) or (high, low) == (max(previous[1], last[0]), min(previous[2], last[0]))


@pytest.mark.parametrize("start", range(0, 600, 100))
def test_range_is_left_out_until_the_convention_is_known(start):
    assert_no_prefix_uses_its_last_range(EARLY[start : start + 80])


def test_no_prefix_of_real_currency_bars_leaks(data_directory):
    bars = load_real_table(data_directory / "prices/GBPUSD_yahoo.csv").dropna(subset="close")
    for year in range(2011, 2020):
        assert_no_prefix_uses_its_last_range(bars[str(year) :][:90])


@pytest.mark.parametrize("seed", range(3))
def test_aligned_bars_with_unusual_ranges_are_unchanged(seed):
    bars = make_ohlc_bars(pd.bdate_range("2000", periods=3000), seed, overnight=seed)
    wicks = 1 + np.random.default_rng(seed).uniform(0, 0.01, (2, len(bars)))
    for variant in (
        bars,
        bars.assign(high=bars.close * 1.01, low=bars.close * 0.99),
        bars.assign(high=bars.close * wicks[0], low=bars.close / wicks[1]),
        bars.assign(high=bars.high * 3, low=bars.low * 3),
        bars.round(0),
    ):
        ranges = compute_aligned_ranges(variant)
        is_kept = ~np.isnan(ranges[:, 0])  # Random wicks can resemble early closes for a few bars.
        assert is_kept.mean() > 0.99
        np.testing.assert_array_equal(ranges[is_kept], variant[COLUMNS[1:]][is_kept])


def test_incremental_filtering_matches_full_history():
    bars = pd.concat([ALIGNED[:400], EARLY[400:470]])
    bars.loc[bars.index[[420, 460]], ["high", "low"]] = np.nan
    fitted = fit(Market(bars[:400]))
    track, full = follow([fitted], Market(bars[:400])), follow([fitted], Market(bars))
    assert not any(note.code == "early_closes" for note in track.latest.notes)
    for row in range(400, len(bars)):
        stored = Checkpoint.model_validate_json(track.checkpoint.model_dump_json())
        track = follow([fitted], Market(bars[row : row + 1]), stored)
        assert track.latest.next_volatility == pytest.approx(full.rows["next_volatility"][bars.index[row]], rel=1e-9)
    assert any(note.code == "early_closes" for note in track.latest.notes)


def test_only_yahoo_gbpusd_is_realigned_among_real_markets(data_directory):
    for path in data_directory.glob("prices/*"):
        if set(COLUMNS) <= set(bars := load_real_table(path)):
            bars = bars.dropna(subset="close")
            is_moved = not np.array_equal(compute_aligned_ranges(bars), bars[COLUMNS[1:]], equal_nan=True)
            assert is_moved == (path.name == "GBPUSD_yahoo.csv")


def test_gbpusd_forecast_has_no_look_ahead_through_its_range(data_directory):
    market = Market(pd.read_csv(data_directory / "prices/GBPUSD_yahoo.csv")[2500:3400])
    volatility = walk_forward(refits(market), market)["next_volatility"]
    assert volatility["2016-06-24"] < 0.013 < 0.02 < volatility["2016-06-27"]
