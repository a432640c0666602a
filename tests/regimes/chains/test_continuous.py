"""Continuous-time chains, the embedding problem, and estimation from timed events."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import expm

from regimes.chains import ContinuousChain, MarkovChain, analyze_continuous, estimate_generator, find_generator
from tests.errors import raises_error
from tests.regimes.chains.examples import LOAN_MATRIX, LOAN_STATES, make_random_matrix

RATES = np.array([[-1, 0.7, 0.3], [0.5, -2, 1.5], [0.2, 0.3, -0.5]])


def test_two_states_match_the_closed_form():
    chain = ContinuousChain([[-2, 2], [3, -3]], ["up", "down"])
    result = analyze_continuous(chain, {"up": 100}, 0.4)
    assert result.amounts["up"] == pytest.approx(60 + 40 * np.exp(-2))
    assert result.stationary == pytest.approx({"up": 0.6, "down": 0.4})
    assert result.expected_duration == pytest.approx({"up": 1 / 2, "down": 1 / 3})
    assert result.jump_chain == [[0, 1], [1, 0]]
    assert_allclose(chain.transitions(1e9), [[0.6, 0.4]] * 2, rtol=1e-12)


@given(st.sampled_from(["dense", "sparse", "periodic", "reducible"]), st.integers(0, 9999))
def test_generator_is_recovered_from_its_transition_matrix(structure, seed):
    jumps = make_random_matrix(structure, seed)
    chain = ContinuousChain(jumps - np.eye(len(jumps)))
    recovered = find_generator(MarkovChain(chain.transitions(1))).chain()
    assert_allclose(recovered.generator, chain.generator, atol=1e-9)
    assert recovered.classes == chain.classes


def test_generator_on_a_non_principal_branch_is_found():
    generator = np.linspace(3.5, 4, 7)[:, None] * (np.roll(np.eye(7), 1, axis=1) - np.eye(7))
    embedding = find_generator(MarkovChain(expm(generator)))
    assert embedding.exists
    assert_allclose(embedding.generator, generator, atol=1e-8)
    assert np.abs(np.linalg.eigvals(embedding.generator).imag).max() > np.pi


@pytest.mark.parametrize(
    ("matrix", "reason", "fields"),
    [
        ([[0.2, 0.8], [0.7, 0.3]], "non_positive_determinant", {}),
        ([[0.5, 0.5], [0.5, 0.5]], "non_positive_determinant", {}),
        ([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]], "reachable_with_zero_probability", {"origin": "0", "target": "2"}),
        ([[0.9, 0.099, 0.001], [0.05, 0.8, 0.15], [0.1, 0.2, 0.7]], "negative_rates", {}),
        ([[0.1, 0.5, 0.4], [0.5, 0.1, 0.4], [0.4, 0.4, 0.2]], "negative_eigenvalue", {}),
    ],
)
def test_non_embeddable_matrix_is_reported_with_its_reason(matrix, reason, fields):
    embedding = find_generator(MarkovChain(matrix))
    assert (embedding.exists, embedding.generator) == (False, None)
    with raises_error(reason, **fields):
        embedding.chain()


def test_the_approximation_reports_its_error():
    embedding = find_generator(MarkovChain(LOAN_MATRIX, LOAN_STATES))
    assert embedding.chain(approximate=True).absorbing == ("paid", "bad")
    matrix = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    embedding = find_generator(MarkovChain(matrix))
    with raises_error("reachable_with_zero_probability", error=embedding.error) as raised:
        embedding.chain()
    assert [remedy.option for remedy in raised.value.remedies] == ["approximate"]
    assert 0 < embedding.error == pytest.approx(np.abs(embedding.chain(approximate=True).transitions(1) - matrix).max())


@pytest.mark.parametrize(
    ("row", "reason"),
    [([1, -2], "wrong_generator_row_sum"), ([-1, 1], "negative_entry"), ([0.5, 0.5], "wrong_generator_row_sum")],
)
def test_error_identifies_the_invalid_generator_row(row, reason):
    with raises_error(reason, row=2):
        ContinuousChain([[-1, 1], row])


def test_rates_from_censored_events_are_unbiased_with_nominal_coverage():
    chain, id_count, horizon, results = ContinuousChain(RATES), 100, 3.0, []
    for seed in range(200):
        paths = chain.jump_chain.simulate(20, "0", paths=id_count, seed=seed)
        holding_times = np.random.default_rng([1, seed]).exponential(chain.expected_durations[paths])
        times = (holding_times.cumsum(axis=1) - holding_times).ravel()
        events = pd.DataFrame({"id": np.repeat(np.arange(id_count), 20), "date": times, "state": paths.ravel()})
        results.append(estimate_generator(events[times < horizon], end=horizon))
    assert_allclose(np.mean([result.generator for result in results], axis=0), RATES, rtol=0.05)
    coverage = np.mean([(result.lower <= RATES) & (result.upper >= RATES) for result in results], axis=0)
    assert coverage.min() >= 0.85 and coverage.max() <= 0.95


def test_exposure_ends_when_each_id_is_censored():
    rows = [
        (1, "2020-01-01", "a"), (1, "2020-01-11", "b"),
        (2, "2020-01-01", "a"), (2, "2020-01-06", "a"),
        (3, "2020-01-01", "b"), (3, "2020-01-03", None), (3, "2020-01-21", "c"),
    ]  # fmt: skip
    events = pd.DataFrame(rows[::-1], columns=["id", "date", "state"])
    result = estimate_generator(events, unit="days")
    assert (result.exposure, result.moves, result.unestimated) == ({"a": 15, "b": 12, "c": 0}, 1, ["c"])
    assert result.generator[0][1] == pytest.approx(1 / 15)
    assert estimate_generator(events, unit="days", end="last_row").exposure["b"] == 2
    with raises_error("end_before_last_event", last_event="2020-01-21"):
        estimate_generator(events, end="2020-01-05")
