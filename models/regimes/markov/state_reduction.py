"""Stationary distributions and first passage by state reduction (Grassmann, Taksar and Heyman, 1985).

Every function takes `rates`, a (K, K) array of transition probabilities or transition rates whose diagonal is ignored,
so it applies to both discrete and continuous time. Eliminating state k leaves the censored chain

    q'[i, j] = q[i, j] + q[i, k] q[k, j] / s[k],    s[k] = sum of q[k, j] over the remaining states j != k.

There is no subtraction, which preserves full relative accuracy on nearly decomposable chains, where a linear solve
with I - P loses all significant digits.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regimes.arrays import Matrix, Vector
lazy from regimes.kernels.compilation import kernel

# Times saturate here instead of overflowing, since 0 × inf would give NaN for states that never reach the slow state.
_SATURATED_TIME = 1e300
# A larger mean time may include a multiple of `_SATURATED_TIME`, and is reported as infinite.
_MAX_FINITE_TIME = 1e150
# For fewer states, interpreted code is faster than the half second that importing Numba takes.
_MIN_STATES_TO_COMPILE = 30


class FirstExit(NamedTuple):
    """The first exit from a set of N states, out of K, for each starting state in the set."""

    exit_probabilities: Matrix
    """(N, K - N): the probability that each outside state is the first one entered."""
    failure_probabilities: Vector
    """(N,): the probability of never leaving the set."""
    times: Vector
    """(N,): the mean exit time, valid where the failure probability is zero."""


class FirstPassage(NamedTuple):
    """First passage from the row's state to the column's state. Each array is (K, K)."""

    hitting_probabilities: Matrix
    failure_probabilities: Matrix
    """The complement of `hitting_probabilities`, computed separately so that it is exactly zero when it should be."""
    times: Matrix
    """The mean first passage time, valid where the failure probability is zero."""


def get_mean_times(result: FirstExit | FirstPassage) -> Matrix:
    """Return `result.times`, with infinity where arrival is not certain or the time may have saturated."""
    return np.where((result.failure_probabilities > 0) | (result.times > _MAX_FINITE_TIME), np.inf, result.times)


def compute_stationary_distribution(rates: Matrix) -> Vector:
    """Return the (K,) stationary distribution of an irreducible chain."""
    state_count = len(rates)
    if state_count < _MIN_STATES_TO_COMPILE:
        weights = np.array(_solve_gth(rates.tolist(), [1.0] * state_count))
    else:
        weights = _compile_gth_solver()(np.array(rates, order="C"), np.ones(state_count))
    return np.asarray(weights / weights.sum())


def _solve_gth(rates: Any, weights: Any) -> Any:
    """Fill `weights` (K,), initially ones, with the stationary distribution, and overwrite `rates` (K, K).

    Eliminates the states K-1, ..., 1, then back-substitutes pi[k] = sum(pi[i] q[i, k] for i < k) / s[k]. It normalizes
    after each state to avoid overflow. Runs on nested lists when interpreted, and on arrays when compiled.
    """
    for last in range(len(rates) - 1, 0, -1):
        last_row, outflow = rates[last], 0.0
        for j in range(last):
            outflow += last_row[j]
        weights[last] = outflow
        for j in range(last if outflow > 0 else 0):
            last_row[j] /= outflow
        for i in range(last):
            row, rate_to_last = rates[i], rates[i][last]
            for j in range(last):
                row[j] += rate_to_last * last_row[j]
    for state in range(1, len(rates)):
        inflow, outflow = 0.0, weights[state]
        for i in range(state):
            inflow += weights[i] * rates[i][state]
        weights[state] = inflow / (inflow + outflow) if inflow > 0 else 0.0
        for i in range(state if inflow > 0 else 0):
            weights[i] *= outflow / (inflow + outflow)
    return weights


@cache
def _compile_gth_solver() -> Callable[[Matrix, Vector], Vector]:
    return kernel(_solve_gth)


def compute_first_exit(
    rates: Matrix, inside: NDArray[np.bool_], failure_rates: Vector | None = None, time_weights: Vector | None = None
) -> FirstExit:
    """Compute where and when the chain first leaves a set of states.

    Solves s[i] x[i] = b[i] + sum(q[i, j] x[j] for inside j != i) by LU factorization, where s[i] is the total outflow
    of state i, and b is in turn each outside column of `rates`, `failure_rates` and `time_weights`.

    Parameters
    ----------
    rates : (K, K) array
    inside : (K,) boolean array
        The set.
    failure_rates : (K,) array, optional
        For a censored chain, the rate of entering the eliminated states and never returning. Zero by default.
    time_weights : (K,) array, optional
        For a censored chain, the original time that elapses per unit of censored time. One by default.
    """
    inside_count = int(inside.sum())
    augmented = np.column_stack(
        [
            rates[np.ix_(inside, inside)],
            rates[np.ix_(inside, ~inside)],
            np.zeros(inside_count) if failure_rates is None else failure_rates[inside],
            np.ones(inside_count) if time_weights is None else time_weights[inside],
        ]
    )
    with np.errstate(over="ignore"):
        for state in range(inside_count):
            pivot_row = augmented[state, state + 1 :]
            pivot_row += augmented[state, :state] @ augmented[:state, state + 1 :]
            augmented[state + 1 :, state] += augmented[state + 1 :, :state] @ augmented[:state, state]
            outflow = pivot_row[:-1].sum()
            if outflow > 0:
                pivot_row /= outflow
                pivot_row[-1] = min(pivot_row[-1], _SATURATED_TIME)
            else:
                pivot_row[-2:] = 1, 0
        solution = augmented[:, inside_count:]
        for state in range(inside_count - 2, -1, -1):
            solution[state] += augmented[state, state + 1 : inside_count] @ solution[state + 1 :]
    return FirstExit(solution[:, :-2], solution[:, -2], solution[:, -1])


def compute_first_passage(
    rates: Matrix, failure_rates: Vector | None = None, time_weights: Vector | None = None
) -> FirstPassage:
    """Compute first passage between all pairs of states in O(K³), by divide and conquer.

    For each half A of the states, the recursion solves the chain censored to A. For a state i in the other half B and
    a target j in A, x[i, j] = x_exit[i] + sum(exit_probabilities[i, a] x[a, j] for a in A), where x_exit belongs to
    the first exit from B. The parameters are those of `compute_first_exit`.
    """
    state_count = len(rates)
    shape = state_count, state_count
    result = FirstPassage(np.eye(state_count), np.zeros(shape), np.zeros(shape))
    if state_count == 1:
        return result
    failure_rates = np.zeros(state_count) if failure_rates is None else failure_rates
    time_weights = np.ones(state_count) if time_weights is None else time_weights
    first_half = np.arange(state_count) < state_count // 2
    for retained in (first_half, ~first_half):
        reentry = compute_first_exit(rates, ~retained, failure_rates, time_weights)
        retained_block, inbound_block = np.ix_(retained, retained), np.ix_(~retained, retained)
        outbound_rates = rates[np.ix_(retained, ~retained)]
        censored = compute_first_passage(
            rates[retained_block] + outbound_rates @ reentry.exit_probabilities,
            failure_rates[retained] + outbound_rates @ reentry.failure_probabilities,
            time_weights[retained] + outbound_rates @ reentry.times,
        )
        exit_terms = (np.zeros_like(reentry.times), reentry.failure_probabilities, reentry.times)
        for values, censored_values, exit_term in zip(result, censored, exit_terms, strict=True):
            values[retained_block] = censored_values
            values[inbound_block] = exit_term[:, None] + reentry.exit_probabilities @ censored_values
    return result
