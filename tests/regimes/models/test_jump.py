"""The clustering algorithm of the jump model."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regimes.models.jump.clustering import (
    backtrack_path,
    compute_cluster_scores,
    compute_online_scores,
    fit_jump,
    update_centres,
)
from tests.errors import raises_error

CENTRES = np.array([[-1.0, 0.5], [0.0, -1.0], [1.5, 0.5]])
PATH = np.repeat([0, 1, 0, 2, 1, 2, 0], 150)
ROWS = CENTRES[PATH] + np.random.default_rng(0).normal(size=(len(PATH), 2))


def score_path(emissions, path, penalty):
    return emissions[np.arange(len(path)), path].sum() - penalty * np.count_nonzero(np.diff(path))


@settings(max_examples=30)
@given(st.integers(0, 99), st.integers(1, 5), st.integers(2, 3), st.sampled_from([0.0, 0.4, 2.0, 1e6]))
def test_inference_matches_path_enumeration(seed, bars, states, penalty):
    emissions = np.random.default_rng(seed).normal(size=(bars, states))
    scores, total = compute_online_scores(emissions, penalty, np.zeros(states))
    for stop in range(1, bars + 1):
        paths = [np.array(path) for path in product(range(states), repeat=stop)]
        best = np.array([max(score_path(emissions, p, penalty) for p in paths if p[-1] == k) for k in range(states)])
        np.testing.assert_allclose(scores[stop - 1], best - best.max(), atol=1e-9)
    assert total == pytest.approx(best.max())
    assert score_path(emissions, backtrack_path(scores, penalty), penalty) == pytest.approx(total)


def test_resuming_from_any_row_gives_the_same_scores():
    emissions = compute_cluster_scores(ROWS, CENTRES)
    expected = compute_online_scores(emissions, 10.0, np.zeros(3))[0]
    np.testing.assert_array_equal(compute_online_scores(emissions[400:], 10.0, expected[399])[0], expected[400:])


def test_missing_value_has_zero_loss():
    scores = compute_cluster_scores(np.array([[np.nan, 2.0], [np.nan, np.nan]]), CENTRES)
    np.testing.assert_allclose(scores, [-((2 - CENTRES[:, 1]) ** 2) / 2, [0, 0, 0]])


def test_each_step_lowers_the_loss():
    centres, totals = np.array([[-0.2, 0.0], [0.0, -0.2], [0.2, 0.1]]), []
    for _ in range(6):
        total, centres = update_centres(ROWS, 2.0, centres)
        totals.append(total)
    assert totals == sorted(totals) != totals[::-1]


def test_centres_and_path_are_recovered_with_missing_values():
    rows = np.where(np.random.default_rng(1).random(ROWS.shape) < 0.2, np.nan, ROWS)
    result, penalty = fit_jump(rows, 3, 10)
    centres = result.parameters[result.parameters[:, 0].argsort()]
    np.testing.assert_allclose(centres, CENTRES, atol=0.15)
    path = backtrack_path(compute_online_scores(compute_cluster_scores(rows, centres), 10.0, np.zeros(3))[0], 10.0)
    assert np.mean(path == PATH) > 0.98
    assert (penalty, result.converged, result.notes) == (10, True, ())


def test_penalty_that_leaves_a_state_unused_is_reduced_with_a_note():
    result, penalty = fit_jump(ROWS, 3, 4096)
    assert penalty in (32, 64, 128, 256)
    assert result.notes[0].code == "jump_penalty_reduced"
    assert result.notes[0].fields == {"requested_penalty": 4096, "penalty": penalty, "states": 3}


def test_rows_with_too_few_distinct_values_are_rejected():
    with raises_error("jump_penalty_too_high", states=3):
        fit_jump(np.repeat([[0.0], [1.0]], 100, axis=0), 3, 5)
