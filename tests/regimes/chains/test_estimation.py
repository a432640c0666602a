"""Estimation of a transition matrix from observed states, with its intervals and tests."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import chi2_contingency

from regimes.chains import MarkovChain, estimate
from tests.errors import raises_error
from tests.regimes.chains.examples import LOAN_MATRIX, LOAN_STATES, MARKET_MATRIX, simulate_panel


def test_matrix_is_recovered_from_a_simulated_panel():
    result = estimate(simulate_panel(MarkovChain(LOAN_MATRIX, LOAN_STATES), 10_000, 8), states=LOAN_STATES)
    assert_allclose(result.chain().matrix, LOAN_MATRIX, atol=0.015)
    assert (result.period, result.moves, sum(result.latest.values())) == ("monthly", 70_000, 10_000)


def test_intervals_have_nominal_coverage_and_tests_have_nominal_size():
    chain = MarkovChain(MARKET_MATRIX)
    results = [estimate(path) for path in chain.simulate(1000, paths=400)]
    coverage = np.mean([(chain.matrix >= result.lower) & (chain.matrix <= result.upper) for result in results], axis=0)
    assert coverage.min() >= 0.85 and coverage.max() <= 0.95
    assert 0.02 < np.mean([result.markov_test.rejected for result in results]) < 0.08
    assert 0.02 < np.mean([result.constancy_test.rejected for result in results]) < 0.08


def test_rare_transitions_do_not_inflate_the_rejection_rate():
    chain = MarkovChain([[0.97, 0.025, 0.003, 0.002], [0.5, 0.4, 0.09, 0.01], [0.2, 0.2, 0.3, 0.3], [0.3, 0, 0, 0.7]])
    results = [estimate(path) for path in chain.simulate(1500, paths=200)]
    assert np.mean([bool(result.markov_test.rejected) for result in results]) < 0.09
    assert np.mean([bool(result.constancy_test.rejected) for result in results]) < 0.09


def test_markov_test_rejects_a_second_order_chain_with_scipys_statistic():
    pairs = MarkovChain([[0.8, 0.2, 0, 0], [0, 0, 0.5, 0.5], [0.5, 0.5, 0, 0], [0, 0, 0.2, 0.8]])
    path = pairs.simulate(2000)[0] % 2
    triples = np.zeros((2, 2, 2))
    np.add.at(triples, (path[1:-1], path[:-2], path[2:]), 1)
    test = estimate(path).markov_test
    assert (test.rejected, test.degrees_of_freedom) == (True, 2)
    assert test.statistic == pytest.approx(sum(chi2_contingency(table, correction=False)[0] for table in triples))


def test_constancy_test_rejects_a_changing_matrix():
    halves = [MarkovChain([[stay, 1 - stay], [0.5, 0.5]]).simulate(1000)[0] for stay in (0.9, 0.7)]
    assert estimate(np.concatenate(halves)).constancy_test.rejected


def test_markov_test_handles_too_many_states_for_a_dense_count_array():
    path = np.tile(np.r_[np.arange(200), np.arange(200)[::-1]], 20)
    assert estimate(path).markov_test.rejected


@given(
    st.dictionaries(
        st.tuples(st.integers(0, 4), st.integers(0, 14)), st.sampled_from(["a", "b", "c", None]), min_size=4
    ),
    st.booleans(),
    st.randoms(use_true_random=False),
)
def test_counts_match_a_row_by_row_count_in_any_order(cells, sparse, random):
    cells |= {(9, 0): "a", (9, 1): "b"} | {(100 + n, 20 + n): "a" for n in range(60 * sparse)}
    rows = [
        (f"loan{loan}", pd.Timestamp("2019-11-30") + pd.offsets.MonthEnd(n), state)
        for (loan, n), state in cells.items()
    ]
    rows += random.sample(rows, 2)
    random.shuffle(rows)
    expected_counts = Counter((state, cells.get((loan, month + 1))) for (loan, month), state in cells.items())
    result = estimate(pd.DataFrame(rows, columns=["id", "date", "state"]), states="abc", period="monthly")
    assert result.counts == [[expected_counts[origin, target] for target in "abc"] for origin in "abc"]


@pytest.mark.parametrize(
    ("dates", "period"),
    [
        (["2020-01-31", "2020-02-29", "2020-03-31", "2020-05-31"], "monthly"),
        (["2020-01-03", "2020-02-27", "2020-03-02", "2020-05-15"], "monthly"),
        (["2020-01-31", "2020-03-02", "2020-03-31", "2020-06-01"], "monthly"),
        ([201911, 201912, 202001, 202003], "monthly"),
        (pd.PeriodIndex(["2019Q3", "2019Q4", "2020Q1", "2020Q3"], freq="Q"), "quarterly"),
        (["2015-12-31", "2016-12-30", "2017-12-29", "2019-12-31"], "yearly"),
        (["2020-01-02", "2020-01-03", "2020-01-06", "2020-01-08"], "weekdays"),
        (["2020-01-03", "2020-01-04", "2020-01-05", "2020-01-07"], "daily"),
        (["2020-04-03", "2020-04-09", "2020-04-17", "2020-05-01"], "weekly"),
        (["2020-01-03 09:00", "2020-01-03 10:00", "2020-01-03 11:00", "2020-01-03 13:00"], "3600 seconds"),
        ([2017, 2018, 2019, 2021], "step"),
    ],
)
def test_period_is_inferred_and_gaps_are_not_counted(dates, period):
    result = estimate(pd.DataFrame({"date": dates, "state": list("abab")}))
    assert (result.period, result.counts, result.gaps) == (period, [[0, 1], [1, 0]], 1)


def test_longer_period_uses_the_last_row_of_each_period():
    days = pd.date_range("2020-01-01", "2020-04-30")
    result = estimate(pd.Series(np.where(days.is_month_end, "end", "mid"), days), period="monthly")
    assert result.counts == [[3, 0], [0, 0]]


def test_unvisited_state_is_reported_and_has_no_estimate():
    result = estimate(list("aabac"), states="abcd")
    assert (result.unvisited, result.unestimated, result.matrix[3]) == (["d"], ["c", "d"], [None] * 4)
    with raises_error("unestimated_states", states=["c", "d"]):
        result.chain()
    assert estimate(list("aabac"), absorbing=["c"]).chain().absorbing == ("c",)


def test_impossible_transitions_are_fixed_at_zero_and_reported():
    result = estimate(list("aabacaba"), impossible=[("a", "c")])
    assert_allclose(result.matrix[0], [1 / 3, 2 / 3, 0])
    assert (result.upper[0][2], result.impossible_moves) == (0, 1)
    assert result.upper[1][2] > 0
    assert result.notes[0].code == "impossible_transitions_excluded"
    assert result.notes[0].fields == {"transitions": [("a", "c", 1)]}


def test_numbered_states_keep_their_names_and_order():
    assert estimate([0, 30, None, 120, 30, 0]).states == ["0", "30", "120"]


@pytest.mark.parametrize(
    ("observed", "reason", "fields"),
    [
        (
            pd.DataFrame({"id": 7, "date": "2020-01-31", "state": ["a", "b"]}),
            "conflicting_states",
            {"id": "7", "time": "2020-01-31"},
        ),
        (pd.DataFrame({"loan": [1, 2], "date": [1, 2], "state": "a"}), "unexpected_panel_columns", {}),
        (
            pd.DataFrame({"id": [1, None], "date": [1, 2], "state": "a"}),
            "missing_id_or_date",
            {"row": 2, "column": "id"},
        ),
        (
            pd.DataFrame({"date": ["01/02/2020", "01/03/2020"], "state": "a"}),
            "unparsable_date",
            {"value": "01/02/2020"},
        ),
        (pd.DataFrame({"date": np.random.default_rng(0).random(99), "state": "a"}), "irregular_dates", {}),
        (list(range(501)), "too_many_states", {"maximum": 500}),
        ([], "no_observations", {}),
        (["a"], "no_consecutive_rows", {}),
        ([None, None], "no_allowed_transitions", {}),
    ],
)
def test_invalid_observations_are_rejected(observed, reason, fields):
    with raises_error(reason, **fields):
        estimate(observed)
