"""The filter, smoother, Viterbi decoder and path sampler, compared with brute-force enumeration."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from regimes.inference import Smoother, forward_filter, sample_path, smooth, viterbi
from tests.errors import raises_error


def enumerate_paths(start, transitions, log_emissions):
    """Return all state paths, and the joint log density of each with the rows."""
    rows, states = log_emissions.shape
    paths = np.array(list(itertools.product(range(states), repeat=rows)))
    with np.errstate(divide="ignore"):
        log_transitions = np.log(transitions)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
        return paths, np.log(start)[paths[:, 0]] + log_transitions + log_emissions[np.arange(rows), paths].sum(axis=1)


def make_random_model(seed, states, rows, spread=1.0, zeros=0.0):
    random = np.random.default_rng(seed)
    transitions = random.random((states, states)) * (random.random((states, states)) >= zeros) + 0.1 * np.eye(states)
    start = random.random(states) * (random.random(states) >= zeros) + 0.1 * np.eye(states)[0]
    log_emissions = spread * random.normal(size=(rows, states))
    return start / start.sum(), transitions / transitions.sum(axis=1, keepdims=True), log_emissions


@pytest.mark.parametrize("spread", [1, 60, 400, 5000])
@pytest.mark.parametrize("zeros", [0, 0.5, 1])
@given(seed=st.integers(0, 10**6), states=st.integers(2, 3), rows=st.integers(1, 6))
def test_inference_matches_path_enumeration(spread, zeros, seed, states, rows):
    start, transitions, log_emissions = model = make_random_model(seed, states, rows, spread, zeros)
    paths, scores = enumerate_paths(*model)
    weights, indicators = softmax(scores), np.eye(states)[paths]
    filtered, smoothed, decoded = forward_filter(*model), smooth(*model), viterbi(*model)

    assert filtered.log_likelihood == pytest.approx(logsumexp(scores), abs=1e-9)
    assert smoothed.log_likelihood == pytest.approx(logsumexp(scores), abs=1e-9)
    np.testing.assert_allclose(smoothed.smoothed, np.tensordot(weights, indicators, 1), atol=1e-10)
    counts = np.einsum("p,pti,ptj->ij", weights, indicators[:, :-1], indicators[:, 1:])
    np.testing.assert_allclose(smoothed.transition_counts, counts, atol=1e-10)
    assert decoded.log_probability == pytest.approx(scores.max(), abs=1e-9)
    assert decoded.path.tolist() == paths[scores.argmax()].tolist()
    for t in range(rows):
        paths, scores = enumerate_paths(start, transitions, log_emissions[: t + 1])
        np.testing.assert_allclose(filtered.filtered[t], softmax(scores) @ np.eye(states)[paths[:, -1]], atol=1e-10)
        assert filtered.log_predictive[: t + 1].sum() == pytest.approx(logsumexp(scores), abs=1e-9)


@pytest.mark.parametrize(("spread", "zeros"), [(1, 0), (60, 0.5), (400, 0), (5000, 0.5)])
@pytest.mark.parametrize(("order", "varying"), [(0, True), (2, False), (2, True)])
@given(seed=st.integers(0, 10**6), rows=st.integers(1, 6))
def test_time_varying_and_higher_order_inference_matches_path_enumeration(order, varying, spread, zeros, seed, rows):
    start, _, log_emissions = make_random_model(seed, 2 ** (order + 1), rows, spread, zeros)
    matrices = np.array([make_random_model(seed + varying * t, 2, 1, zeros=zeros)[1] for t in range(rows)])
    paths = np.array(list(itertools.product(range(2), repeat=order + rows)))
    histories = np.lib.stride_tricks.sliding_window_view(paths, order + 1, axis=1) @ 2 ** np.arange(order + 1)
    paths, later_rows = paths[:, order:], np.arange(1, rows)
    with np.errstate(divide="ignore"):
        scores = np.log(start)[histories[:, 0]] + np.log(matrices)[later_rows, paths[:, :-1], paths[:, 1:]].sum(axis=1)
    scores += log_emissions[np.arange(rows), histories].sum(axis=1)
    model = start, matrices if varying else matrices[0], log_emissions
    filtered, smoothed, decoded = (infer(*model, order=order) for infer in (forward_filter, smooth, viterbi))

    expected = np.tensordot(softmax(scores), np.eye(len(start))[histories], 1)
    assert [filtered.log_likelihood, smoothed.log_likelihood] == pytest.approx([logsumexp(scores)] * 2, abs=1e-9)
    np.testing.assert_allclose(smoothed.smoothed, expected, atol=1e-10)
    np.testing.assert_allclose(filtered.filtered[-1], expected[-1], atol=1e-10)
    counts = np.zeros((rows, 2, 2))
    counts[1:] = np.einsum("p,pti,ptj->tij", softmax(scores), np.eye(2)[paths[:, :-1]], np.eye(2)[paths[:, 1:]])
    np.testing.assert_allclose(smoothed.transition_counts, counts if varying else counts.sum(axis=0), atol=1e-10)
    assert decoded.path.tolist() == histories[scores.argmax()].tolist()


def test_repeated_matrices_match_a_constant_matrix():
    start, transitions, log_emissions = make_random_model(4, 2, 700, spread=3)
    repeated, lengths = np.tile(transitions, (700, 1, 1)), [300, 1, 399]
    for infer, field in [(forward_filter, "filtered"), (smooth, "smoothed"), (viterbi, "path")]:
        from_constant, from_repeated = (
            getattr(infer(start, matrices, log_emissions, lengths), field) for matrices in (transitions, repeated)
        )
        np.testing.assert_allclose(from_constant, from_repeated, atol=1e-12)
    from_constant, from_repeated = (
        sample_path(start, matrices, log_emissions, np.random.default_rng(0)) for matrices in (transitions, repeated)
    )
    assert np.array_equal(from_constant, from_repeated)


def test_state_that_underflows_at_both_ends_keeps_its_posterior():
    log_emissions = np.zeros((1002, 2))
    log_emissions[[0, -1], 1], log_emissions[1:-1, 0] = -2000, -5
    model = [0.5, 0.5], np.eye(2), log_emissions
    assert forward_filter(*model).filtered[[0, 300, 500, -1], 1].round(12).tolist() == [0, 0, 1, 1]
    assert smooth(*model).log_likelihood == pytest.approx(np.log(0.5) - 4000)
    np.testing.assert_allclose(smooth(*model).smoothed[:, 1], 1)
    assert sample_path(*model, np.random.default_rng(0)).all()


@given(seed=st.integers(0, 10**6), cut=st.integers(1, 299), spread=st.sampled_from([1, 300]))
def test_appending_rows_never_changes_an_earlier_posterior(seed, cut, spread):
    start, transitions, log_emissions = make_random_model(seed, 3, 300, spread, zeros=0.3)
    full = forward_filter(start, transitions, log_emissions)
    prefix = forward_filter(start, transitions, log_emissions[:cut])
    assert np.array_equal(full.filtered[:cut], prefix.filtered)
    np.testing.assert_allclose(
        smooth(start, transitions, log_emissions[:cut]).smoothed[-1], prefix.filtered[-1], atol=1e-10
    )


@pytest.mark.parametrize(("spread", "zeros"), [(3, 0), (500, 0.6)])
def test_sequences_are_independent(spread, zeros):
    lengths = [1, 130, 1, 31, 2]
    start, transitions, log_emissions = make_random_model(1, 3, sum(lengths), spread, zeros)
    sequences = np.split(log_emissions, np.cumsum(lengths)[:-1])
    for infer, field in [(forward_filter, "filtered"), (smooth, "smoothed"), (viterbi, "path")]:
        separate = np.concatenate([getattr(infer(start, transitions, sequence), field) for sequence in sequences])
        np.testing.assert_allclose(
            getattr(infer(start, transitions, log_emissions, lengths), field), separate, atol=1e-12
        )
    separate = sum(smooth(start, transitions, sequence).transition_counts for sequence in sequences)
    np.testing.assert_allclose(
        smooth(start, transitions, log_emissions, lengths).transition_counts, separate, atol=1e-10
    )


def test_memoryless_pass_matches_a_chain_with_identical_rows():
    weights, _, log_emissions = make_random_model(2, 3, 2500, spread=20)
    smoother = Smoother(3, np.array([0, 2500]))
    smoother.log_emissions[:, :2500] = log_emissions.T
    chain = smooth(weights, np.tile(weights, (3, 1)), log_emissions)
    assert smoother.run_memoryless(weights) == pytest.approx(chain.log_likelihood, abs=1e-9)
    np.testing.assert_allclose(smoother.smoothed[:, :2500].T, chain.smoothed, atol=1e-13)
    np.testing.assert_allclose(
        chain.smoothed, softmax(log_emissions + np.log(weights), axis=1), rtol=1e-13, atol=1e-100
    )


def test_sampled_path_frequencies_match_the_posterior():
    model, random = make_random_model(3, 2, 3), np.random.default_rng(0)
    path_indices = [sample_path(*model, random) @ [4, 2, 1] for _ in range(4000)]
    np.testing.assert_allclose(
        np.bincount(path_indices, minlength=8) / 4000, softmax(enumerate_paths(*model)[1]), atol=0.025
    )


@pytest.mark.parametrize("infer", [forward_filter, smooth, viterbi])
def test_invalid_arguments_are_rejected(infer):
    start, transitions, log_emissions = make_random_model(0, 2, 5)
    with raises_error("shape_mismatch", log_emissions_shape=(5, 3)):
        infer(start, transitions, np.zeros((5, 3)))
    with raises_error("invalid_lengths", row_count=5):
        infer(start, transitions, log_emissions, [2, 4])
    for invalid_row in ([np.nan, 0], [0, np.nan], [-np.inf, -np.inf]):
        log_emissions[2] = invalid_row
        with raises_error("impossible_data"):
            infer(start, transitions, log_emissions)
