"""The statistical jump model: k-means over time, with a penalty for each change of cluster.

It minimizes Σ_t ‖x_t - c[s_t]‖² / 2 + penalty × Σ_t [s_t ≠ s_{t-1}] by coordinate descent over the path s and the
centres c (Bemporad, Breschi, Piga and Boyd 2018). A score is the negative loss. Missing values have zero loss.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.constants import DEFAULT_START_COUNT
from regimes.errors import Note, RegimesError
from regimes.kernels.compilation import kernel
from regimes.optimization.initialization import sample_k_means_centers
from regimes.optimization.multi_start import DegenerateStartError, OptimizationResult, make_fit_error, run_multi_start

_MIN_PENALTY = 0.1


@kernel
def compute_cluster_scores(rows: Matrix, centres: Matrix) -> Matrix:
    """Return the (T, K) scores -‖rows[t] - centres[k]‖² / 2, for (T, D) `rows` and (K, D) `centres`."""
    scores = np.empty((len(rows), len(centres)))
    for t in range(len(rows)):
        for k in range(len(centres)):
            total = 0.0
            for j in range(rows.shape[1]):
                difference = rows[t, j] - centres[k, j]
                total += difference * difference if difference == difference else 0.0
            scores[t, k] = -total / 2
    return scores


@kernel
def compute_online_scores(cluster_scores: Matrix, penalty: float, previous_scores: Vector) -> tuple[Matrix, float]:
    """Run the forward recursion of the best path on (T, K) `cluster_scores`.

        v[t, k] = cluster_scores[t, k] + max(scores[t - 1, k], -penalty)
        scores[t, k] = v[t, k] - max_j v[t, j]

    Returns the (T, K) `scores` and Σ_t max_j v[t, j], the score of the best path. `previous_scores` is the (K,) row
    before the first, or zeros. No row depends on a later one.
    """
    scores, total = np.empty(cluster_scores.shape), 0.0
    for t in range(len(cluster_scores)):
        best = -np.inf
        for k in range(len(previous_scores)):
            scores[t, k] = cluster_scores[t, k] + max(scores[t - 1, k] if t else previous_scores[k], -penalty)
            best = max(best, scores[t, k])
        for k in range(len(previous_scores)):
            scores[t, k] -= best
        total += best
    return scores, total


@kernel
def backtrack_path(scores: Matrix, penalty: float) -> IntArray:
    """Return the (T,) best path from the (T, K) online `scores`. It uses future data.

    path[t] = path[t + 1] if scores[t, path[t + 1]] ≥ -penalty, and otherwise argmax_k scores[t, k].
    """
    path, state = np.empty(len(scores), np.int64), 0
    for t in range(len(scores) - 1, -1, -1):
        if t == len(scores) - 1 or scores[t, state] < -penalty:
            state = 0
            while scores[t, state] < 0:
                state += 1
        path[t] = state
    return path


@kernel
def _accumulate_cluster_sums(rows: Matrix, path: IntArray, sums: Matrix, counts: Matrix) -> None:
    """For each present value, add rows[t, j] to sums[path[t], j] and 1 to counts[path[t], j]. Both are (K, D)."""
    for t in range(len(rows)):
        for j in range(rows.shape[1]):
            if not np.isnan(rows[t, j]):
                sums[path[t], j] += rows[t, j]
                counts[path[t], j] += 1


def update_centres(rows: Matrix, penalty: float, centres: Matrix) -> tuple[float, Matrix]:
    """Return the score of the best path for `centres`, and the optimal centres for that path."""
    scores, total = compute_online_scores(compute_cluster_scores(rows, centres), penalty, np.zeros(len(centres)))
    sums, counts = np.zeros((2, *centres.shape))
    _accumulate_cluster_sums(rows, backtrack_path(scores, penalty), sums, counts)
    if not counts.any(axis=1).all():
        raise DegenerateStartError(
            f"one regime was empty at a jump penalty of {penalty:g}", "jump_penalty_too_high", jump_penalty=penalty
        )
    return total, sums / np.maximum(counts, 1)


def _generate_starts(rows: Matrix, states: int, count: int, seed: int) -> list[Matrix]:
    """Return `count` sets of centres: quantile groups of the first column, then k-means++ seeds.

    Both use the means of short blocks of rows, because the cluster of a single outlier seldom offsets the penalty.
    """
    rng, filled = np.random.default_rng(seed), np.nan_to_num(rows)
    length = max(1, min(20, len(rows) // (10 * states)))
    block_means = filled[: len(rows) // length * length].reshape(-1, length, rows.shape[1]).mean(axis=1)
    starts = [
        np.array([group.mean(axis=0) for group in np.array_split(block_means[block_means[:, 0].argsort()], states)])
    ]
    return starts + [sample_k_means_centers(block_means, states, rng) for _ in range(count - 1)]


def fit_jump(
    rows: Matrix, states: int, penalty: float, starts: int = DEFAULT_START_COUNT, seed: int = 0
) -> tuple[OptimizationResult[Matrix], float]:
    """Fit (K, D) centres to standardized (T, D) `rows`, and return them with the penalty that was used.

    `penalty` is halved until every state is used.
    """
    rows, requested_penalty = np.ascontiguousarray(rows), penalty
    initial_centres = _generate_starts(rows, states, starts, seed)
    while True:
        try:
            step = partial(update_centres, rows, float(penalty))
            result = run_multi_start(step, initial_centres, row_count=len(rows), tolerance=1e-8, max_iterations=200)
        except RegimesError as error:
            if penalty < _MIN_PENALTY:
                raise make_fit_error(states, error) from None
            penalty /= 2
        else:
            note = Note(
                f"A jump penalty of {requested_penalty:g} left fewer than {states} regimes, so {penalty:g} was used.",
                "jump_penalty_reduced",
                requested_penalty=requested_penalty,
                penalty=penalty,
                states=states,
            )
            return replace(result, notes=(note,) if penalty < requested_penalty else ()), penalty
