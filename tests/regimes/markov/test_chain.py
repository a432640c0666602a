"""`MarkovChain` and `analyze`, checked against published values, QuantEcon and brute force."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from regimes.chains import MarkovChain, analyze
from tests.errors import raises_error
from tests.regimes.chains.examples import LOAN_MATRIX, LOAN_STATES, MARKET_MATRIX, make_random_matrix

matrices = st.builds(
    make_random_matrix, st.sampled_from(["dense", "sparse", "periodic", "reducible"]), st.integers(0, 9999)
)


def test_stationary_distributions_match_published_values():
    assert_allclose(MarkovChain([[0.9, 0.1], [0.5, 0.5]]).stationary, [5 / 6, 1 / 6])
    assert_allclose(MarkovChain(MARKET_MATRIX).stationary, [0.625, 0.3125, 0.0625])
    assert_allclose(MarkovChain(MARKET_MATRIX).expected_durations, [10, 5, 2])


@pytest.mark.parametrize(
    ("portfolio", "expected"),
    [([90, 10, 0, 0], [68, 11.2, 13.7, 7.1]), ({"good": 50, "risky": 50}, [40, 32, 8.5, 19.5])],
)
def test_loan_portfolio_after_one_step_matches_published_values(portfolio, expected):
    result = analyze(MarkovChain(LOAN_MATRIX, LOAN_STATES), portfolio)
    assert_allclose(list(result.amounts.values()), expected)
    assert_allclose(list(result.distribution.values()), np.array(expected) / 100)


@pytest.mark.parametrize("structure", ["dense", "sparse", "periodic", "reducible"])
def test_classes_period_and_stationary_distributions_match_quantecon(structure):
    import quantecon

    def to_sets(groups):
        return {frozenset(map(int, group)) for group in groups}

    for seed in range(50):
        matrix = make_random_matrix(structure, seed)
        chain, reference = MarkovChain(matrix), quantecon.MarkovChain(matrix)
        assert to_sets(group.members for group in chain.classes) == to_sets(reference.communication_classes)
        assert to_sets(group.members for group in chain.recurrent_classes) == to_sets(reference.recurrent_classes)
        assert (chain.period, chain.irreducible) == (reference.period, reference.is_irreducible)
        expected = sorted(reference.stationary_distributions, key=lambda row: np.flatnonzero(row)[0])
        assert_allclose(chain.stationary_distributions, expected, atol=1e-13)


@pytest.mark.parametrize("cycle", [1, 4])
def test_compiled_stationary_solver_matches_quantecon(cycle):
    import quantecon

    phase = np.arange(48) % cycle
    weights = np.random.default_rng(cycle).random((48, 48)) * ((phase[:, None] + 1) % cycle == phase)
    matrix = weights / weights.sum(axis=1, keepdims=True)
    assert MarkovChain(matrix).period == cycle
    assert_allclose(MarkovChain(matrix).stationary, quantecon.gth_solve(matrix), rtol=1e-13)


@given(matrices, st.sampled_from([1, 30, 3000]))
def test_simulation_matches_inverse_transform_sampling(matrix, length):
    path, uniforms = (
        MarkovChain(matrix).simulate(length, "0", seed=length)[0],
        np.random.default_rng(length).random(length),
    )
    assert path.tolist() == [0, *(matrix.cumsum(axis=1)[path[:-1]] <= uniforms[1:, None]).sum(axis=1)]


@given(matrices)
def test_first_passage_matches_summing_over_time(matrix):
    chain, state_count = MarkovChain(matrix), len(matrix)
    for target in range(state_count):
        taboo_matrix = matrix.copy()
        taboo_matrix[target] = taboo_matrix[:, target] = 0
        visits, taboo_power = np.eye(state_count), taboo_matrix
        for _ in range(22):
            visits, taboo_power = visits + taboo_power @ visits, taboo_power @ taboo_power
        others = np.arange(state_count) != target
        hitting_probabilities = (visits @ (matrix[:, target] * others))[others]
        assert_allclose(chain.hitting_probabilities[others, target], hitting_probabilities, atol=1e-9)
        times = np.where(hitting_probabilities > 1 - 1e-9, visits.sum(axis=1)[others], np.inf)
        assert_allclose(chain.first_passage_times[others, target], times, rtol=1e-7)


@given(matrices)
def test_absorption_matches_the_fundamental_matrix_and_the_long_run(matrix):
    chain = MarkovChain(matrix)
    transient = [int(state) for state in chain.transient]
    fundamental = np.linalg.inv(np.eye(len(transient)) - matrix[np.ix_(transient, transient)])
    assert_allclose(chain.absorption_times[transient], fundamental.sum(axis=1))
    average = np.mean([chain.distribution("0", 10**9 - step) for step in range(chain.period)], axis=0)
    assert_allclose(chain.long_run("0"), average, atol=1e-12)
    json.dumps(analyze(chain, "0", 7, simulate=3).model_dump(), allow_nan=False)


@given(matrices, st.integers(0, 40))
def test_power_matches_numpy_matrix_power(matrix, steps):
    assert_allclose(MarkovChain(matrix).power(steps), np.linalg.matrix_power(matrix, steps), atol=1e-13)


@given(st.integers(0, 999), st.sampled_from([0.25, 0.01, 1e-6]))
def test_mixing_time_is_the_first_step_within_tolerance(seed, tolerance):
    matrix = make_random_matrix("dense", seed)
    chain = MarkovChain(0.9 * np.eye(len(matrix)) + 0.1 * matrix)
    steps = chain.mixing_time(tolerance)
    before, after = (np.abs(chain.power(n) - chain.stationary).sum(axis=1).max() / 2 for n in (steps - 1, steps))
    assert before > tolerance >= after


def test_nearly_decomposable_chain_has_full_relative_accuracy():
    coupling = 1e-17
    chain = MarkovChain([[0.5, 0.5, 0, 0], [0.5, 0.5, coupling, 0], [0, 0, 0.5, 0.5], [3 * coupling, 0, 0.5, 0.5]])
    assert_allclose(chain.stationary, [3 / 8, 3 / 8, 1 / 8, 1 / 8], rtol=1e-13)
    assert chain.first_passage_times[0, 2] == pytest.approx(2 / coupling, rel=1e-13)


def test_overflowing_passage_time_does_not_affect_other_entries():
    birth_death = np.eye(60, k=-1) + 1e-12 * np.eye(60, k=1)
    birth_death[0, 0] = 1
    result = analyze(MarkovChain(birth_death))
    assert result.first_passage_times[59][0] == pytest.approx(59)
    assert result.first_passage_times[0][59] is None
    assert result.hitting_probabilities[0][59] == 1


def test_non_unique_stationary_distribution_is_reported():
    chain = MarkovChain(LOAN_MATRIX, LOAN_STATES)
    with raises_error("stationary_not_unique", recurrent_class_count=2):
        _ = chain.stationary
    result = analyze(chain)
    assert (result.stationary, result.stationary_unique, result.mixing_time) == (None, False, None)
    assert (result.absorbing, result.expected_duration["paid"]) == (["paid", "bad"], None)
    assert analyze(chain, "risky").stationary["bad"] == pytest.approx(0.0895 / 0.102)


def test_periodic_chain_has_a_stationary_distribution_but_no_limit():
    result = analyze(MarkovChain([[0, 1], [1, 0]]))
    assert (result.has_limit, result.period, result.stationary) == (False, 2, {"0": 0.5, "1": 0.5})
    assert (result.notes[0].code, result.notes[0].fields) == ("periodic_chain", {"period": 2})


def test_reversible_detects_detailed_balance():
    weights = make_random_matrix("dense", 1)
    symmetric = weights + weights.T
    assert MarkovChain(symmetric / symmetric.sum(axis=1, keepdims=True)).reversible
    assert not MarkovChain(weights).reversible


@pytest.mark.parametrize(
    "row", [[33, 33, 33], [33.3, 33.3, 33.3], [17, 17, 67], [90.81, 9.18, 0], [0.33, 0.33, 0.33], [0.667, 0.167, 0.167]]
)
def test_rounded_rows_are_rescaled(row):
    chain = MarkovChain([row] * 3)
    assert_allclose(chain.matrix[0], np.array(row) / sum(row))
    assert chain.notes[-1].code == "rows_rescaled"


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ([0.9, 0.2, 0], "wrong_row_sum"),
        ([0.5, 0.49, 0], "wrong_row_sum"),
        ([0.9, 0.075, 0.02], "wrong_row_sum"),
        ([50, 50, 0], "wrong_row_sum"),
        ([1.1, -0.1, 0], "negative_entry"),
        ([0.5, 0.5], "matrix_not_square"),
        ([0, 0, 0], "wrong_row_sum"),
        ([np.nan] * 3, "non_finite_entry"),
    ],
)
def test_error_identifies_the_invalid_row(row, reason):
    with raises_error(reason, row=2, state="bear"):
        MarkovChain([MARKET_MATRIX[0], row, MARKET_MATRIX[2]], ["bull", "bear", "flat"])


def test_transposed_matrix_is_detected():
    with raises_error("transposed_matrix"):
        MarkovChain(np.array(MARKET_MATRIX).T)


def test_frame_columns_are_matched_to_rows_by_label():
    chain = MarkovChain(pd.DataFrame({"b": [0.1, 0.5], "a": [0.9, 0.5]}, index=["a", "b"]))
    assert (chain.states, chain.matrix[0].tolist()) == (("a", "b"), [0.9, 0.1])


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda chain: chain.power(10**9 + 1), "integer_out_of_range"),
        (lambda chain: chain.power(1.5), "integer_out_of_range"),
        (lambda chain: chain.simulate(10**4, paths=10**4), "integer_out_of_range"),
        (lambda chain: chain.distribution([1, -1, 0]), "initial_amount_out_of_range"),
        (lambda chain: chain.distribution([0, 0, 0]), "zero_initial"),
        (lambda chain: chain.distribution([1, 0]), "initial_length_mismatch"),
        (lambda chain: chain.distribution({"nowhere": 1}), "unknown_state"),
        (lambda _: MarkovChain(np.eye(501)), "too_many_states"),
        (lambda _: MarkovChain(MARKET_MATRIX, ["a", "a", "b"]), "duplicate_state_name"),
        (lambda _: MarkovChain(MARKET_MATRIX, ["a", "b"]), "state_count_mismatch"),
        (lambda _: MarkovChain([]), "empty_matrix"),
    ],
)
def test_invalid_arguments_are_rejected(call, reason):
    with raises_error(reason):
        call(MarkovChain(MARKET_MATRIX))


def test_note_codes_survive_a_json_round_trip():
    result = analyze(MarkovChain([[0, 100], [100, 0]]))
    restored = type(result).model_validate_json(result.model_dump_json())
    assert [note.code for note in restored.notes] == ["matrix_in_percent", "periodic_chain"]


def test_simulation_is_seeded():
    chain = MarkovChain(MARKET_MATRIX)
    assert (chain.simulate(50, seed=1) == chain.simulate(50, seed=1)).all()
    assert (chain.simulate(50, seed=1) != chain.simulate(50, seed=2)).any()


def test_small_chain_does_not_import_scipy_sklearn_pandas_or_numba():
    script = (
        "import sys; from regimes.chains import MarkovChain; MarkovChain([[.9, .1], [.5, .5]]).long_run([1, 0]);"
        "assert not {'scipy', 'sklearn', 'pandas', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
