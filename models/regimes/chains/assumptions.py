"""Chi-square tests of the Markov property and of time homogeneity (Anderson and Goodman, 1957).

A transition code is ``origin * state_count + target``.
"""

import heapq
from collections.abc import Iterator

import numpy as np
from pydantic import Field
from scipy.special import chdtrc

from regimes.arrays import Matrix, Vector
from regimes.chains.analysis import ChainResult
from regimes.chains.observations import BoolArray, Codes

_SIGNIFICANCE_LEVEL = 0.05
_MIN_EXPECTED_COUNT = 2
_MAX_SUBPERIODS = 12
_TRANSITIONS_PER_SUBPERIOD_AND_STATE = 100


class ChiSquare(ChainResult):
    """The result of Pearson's chi-square test."""

    statistic: float
    degrees_of_freedom: int
    p_value: float | None = Field(description="None if there are too few transitions to test")
    rejected: bool | None = Field(description="Whether the null hypothesis is rejected at the 5% level")
    verdict: str


def run_markov_test(transition_codes: Codes, is_counted: BoolArray, state_count: int) -> ChiSquare:
    """Test first order against second order. Both arrays have one entry per pair of consecutive rows."""
    both_counted = is_counted[:-1] & is_counted[1:]
    previous_states = transition_codes[:-1][both_counted] // state_count
    return _run_independence_test(
        _build_contingency_tables(transition_codes[1:][both_counted], previous_states, state_count, state_count),
        "The next state also depends on the previous state, so multi-step results may be inaccurate.",
        "No evidence that the next state depends on the previous state, given the current state.",
    )


def run_constancy_test(transition_codes: Codes, time_indices: Codes, state_count: int) -> ChiSquare:
    """Test that the matrix is the same in consecutive subperiods with about equal numbers of transitions."""
    transition_count = len(transition_codes)
    subperiod_count = transition_count // (_TRANSITIONS_PER_SUBPERIOD_AND_STATE * state_count)
    subperiod_count = min(max(subperiod_count, 2), _MAX_SUBPERIODS)
    counts_by_time = np.bincount(time_indices)
    midranks = counts_by_time.cumsum() - counts_by_time / 2
    subperiod_by_time = (midranks * subperiod_count / transition_count).astype(np.int8).clip(max=subperiod_count - 1)
    return _run_independence_test(
        _build_contingency_tables(transition_codes, subperiod_by_time[time_indices], state_count, subperiod_count),
        "The matrix changes over time, so the estimate is an average and its intervals are too narrow.",
        "No evidence that the matrix changes over time.",
    )


def _build_contingency_tables(
    transition_codes: Codes, groups: Codes, state_count: int, group_count: int
) -> Iterator[Matrix]:
    """Yield for each origin state the (state_count, group_count) counts by target state and group."""
    keys, table_size = transition_codes * group_count + groups, state_count * group_count
    if state_count * table_size <= max(len(keys), 1 << 20):
        counts = np.bincount(keys, minlength=state_count * table_size)
        yield from counts.reshape(state_count, state_count, group_count).astype(np.float64)
        return
    # A dense array of all the tables would be too large, so count one origin state at a time.
    keys = np.sort(keys)
    for origin_keys in np.split(keys, np.searchsorted(keys, np.arange(1, state_count) * table_size)):
        if len(origin_keys):
            counts = np.bincount(origin_keys % table_size, minlength=table_size)
            yield counts.reshape(state_count, group_count).astype(np.float64)


def _run_independence_test(tables: Iterator[Matrix], rejected_verdict: str, not_rejected_verdict: str) -> ChiSquare:
    """Sum Pearson's statistic, sum((observed - expected)² / expected), and its degrees of freedom over `tables`."""
    statistic, degrees_of_freedom = 0.0, 0
    for table in (_pool_rare_categories(table) for table in tables if table.any()):
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        statistic += float(((table - expected) ** 2 / expected).sum())
        degrees_of_freedom += (table.shape[0] - 1) * (table.shape[1] - 1)
    if degrees_of_freedom == 0:
        return ChiSquare(
            statistic=0, degrees_of_freedom=0, p_value=None, rejected=None, verdict="Too few transitions to test."
        )
    p_value = float(chdtrc(degrees_of_freedom, statistic))
    return ChiSquare(
        statistic=statistic,
        degrees_of_freedom=degrees_of_freedom,
        p_value=p_value,
        rejected=p_value < _SIGNIFICANCE_LEVEL,
        verdict=rejected_verdict if p_value < _SIGNIFICANCE_LEVEL else not_rejected_verdict,
    )


def _pool_rare_categories(table: Matrix) -> Matrix:
    """Merge the rarest rows and columns until every expected count is at least `_MIN_EXPECTED_COUNT`.

    Otherwise a single rare transition, such as a loan default, invalidates the chi-square approximation.
    """
    table = table[np.ix_(table.any(axis=1), table.any(axis=0))]
    total = table.sum()
    rows, columns = _build_margin_heap(table.sum(axis=1)), _build_margin_heap(table.sum(axis=0))
    while rows[0][0] * columns[0][0] < _MIN_EXPECTED_COUNT * total and min(len(rows), len(columns)) > 1:
        # Merge on the more unbalanced axis, but avoid reducing an axis to a single category.
        heap = min(rows, columns, key=lambda axis: (len(axis) == 2, axis[0][0] * len(axis)))
        (first_count, first_members), (second_count, second_members) = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, (first_count + second_count, first_members + second_members))
    table = np.array([table[members].sum(axis=0) for _, members in rows])
    return np.column_stack([table[:, members].sum(axis=1) for _, members in columns])


def _build_margin_heap(margin: Vector) -> list[tuple[float, list[int]]]:
    """Return a min-heap with one (count, [index]) for each entry of `margin`."""
    return sorted((count, [index]) for index, count in enumerate(margin.tolist()))
