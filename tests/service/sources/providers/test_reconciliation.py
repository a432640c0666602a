import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regime_service.sources.providers.reconciliation import reconcile_tables
from tests.errors import raises_error
from tests.fakes import simulate_bars

BARS = simulate_bars(pd.bdate_range("2015-01-01", periods=1200))
STORED = BARS[:-5]
FACTORS = st.sampled_from([1, 0.9995, 0.98, 0.1, 20])
ROW_INDICES = st.integers(0, len(STORED) - 1)


def restate_prices(table, factor, seed=0):
    return table.mul(factor * (1 + np.random.default_rng(seed).uniform(-1e-5, 1e-5, len(table))), axis=0)


def find_changed_rows(merged, stored=STORED):
    return np.flatnonzero((merged.loc[stored.index] != stored).any(axis=1)).tolist()


@given(FACTORS, st.integers(0, 99))
def test_restated_history_changes_no_row_and_new_bars_are_rescaled(factor, seed):
    merged = reconcile_tables(STORED, restate_prices(BARS, factor, seed))
    assert find_changed_rows(merged) == []
    np.testing.assert_allclose(merged, BARS, rtol=3e-5)


@given(FACTORS, ROW_INDICES | st.sampled_from([0, len(STORED) - 1]), st.sampled_from([1.001, 0.8]))
def test_corrected_bar_changes_one_row_once(factor, row, correction):
    corrected = BARS.copy()
    corrected.iloc[row] *= correction
    merged = reconcile_tables(STORED, restate_prices(corrected, factor))
    assert find_changed_rows(merged) == [row]
    np.testing.assert_allclose(merged, corrected, rtol=3e-5)
    assert reconcile_tables(merged, restate_prices(corrected, factor, seed=1)).equals(merged)


@given(FACTORS, st.integers(1, len(STORED) - 1))
def test_late_dividend_rescales_the_shorter_side(factor, row):
    corrected = BARS.copy()
    corrected.iloc[:row] *= 0.99
    merged = reconcile_tables(STORED, restate_prices(corrected, factor))
    assert len(find_changed_rows(merged)) == min(row, len(STORED) - row)
    np.testing.assert_allclose(np.log(merged).diff(), np.log(corrected).diff(), atol=5e-5)


@given(FACTORS, st.sets(ROW_INDICES, max_size=5), st.sets(ROW_INDICES, max_size=5))
def test_missing_days_are_kept_and_late_days_are_inserted(factor, not_stored, not_fetched):
    stored = STORED.drop(STORED.index[list(not_stored)])
    merged = reconcile_tables(stored, restate_prices(BARS.drop(BARS.index[list(not_fetched - not_stored)]), factor))
    assert find_changed_rows(merged, stored) == []
    np.testing.assert_allclose(merged, BARS, rtol=3e-5)


def test_missing_day_is_rescaled_with_its_corrected_neighbours():
    corrected = BARS.copy()
    corrected.iloc[-50:] *= 2
    np.testing.assert_allclose(reconcile_tables(STORED, corrected.drop(BARS.index[-20])), corrected)


def test_noise_does_not_accumulate_over_a_year_of_fetches():
    merged = BARS[:950]
    for size in range(951, 1201):
        before, merged = merged, reconcile_tables(merged, restate_prices(BARS[:size], 0.99 ** (size // 20), seed=size))
        assert merged[:-1].equals(before)
    np.testing.assert_allclose(merged, BARS, rtol=1e-4)


def test_rounding_of_small_prices_is_not_a_revision():
    assert find_changed_rows(reconcile_tables(STORED, (BARS / 20_000).round(6))) == []


def test_high_is_corrected_or_filled_but_never_removed():
    stored, fetched = STORED.copy(), BARS / 2
    stored.iloc[3, 1], fetched.iloc[4, 1], fetched.iloc[5, 1] = np.nan, np.nan, 500
    merged = reconcile_tables(stored, fetched)
    assert merged["high"].iloc[3:6].tolist() == [BARS.iloc[3, 1], BARS.iloc[4, 1], 1000]
    assert merged["close"].equals(BARS["close"])


def test_levels_are_compared_directly():
    days = pd.bdate_range("2020-01-06", periods=6, name="date")
    stored = pd.DataFrame({"value": [0.1, 0, -0.2, np.nan, 0.4]}, days[:5])
    fetched = pd.DataFrame({"value": [0.2, 0, -0.4, 0.3, np.nan, np.nan]}, days)
    np.testing.assert_array_equal(reconcile_tables(stored, fetched)["value"], [0.2, 0, -0.4, 0.3, 0.4, np.nan])


@pytest.mark.parametrize("columns", [{}, {"close": "value"}])
@pytest.mark.parametrize(
    "response",
    [BARS[:0], BARS * np.nan, BARS[-22:], BARS[-5:], BARS[:-15], BARS[::2]],
    ids=["empty", "null", "one month", "no overlap", "truncated", "gaps"],
)
def test_empty_or_incomplete_response_is_rejected(response, columns):
    with raises_error("provider_empty" if response.dropna().empty else "provider_shrunken"):
        reconcile_tables(STORED.rename(columns=columns), response.rename(columns=columns))


def test_sliding_window_keeps_older_rows():
    np.testing.assert_allclose(reconcile_tables(STORED, BARS[300:] / 3), BARS)


def test_first_response_is_stored_unchanged():
    assert reconcile_tables(pd.DataFrame(), BARS).equals(BARS)
