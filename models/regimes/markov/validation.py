"""Validation and normalization of user-supplied matrices, state names and initial distributions."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.errors import FieldValue, Note, RegimesError, format_names
from regimes.markov.limits import MAX_NAME_LENGTH, check_state_count

InitialDistribution = str | Mapping[str, float] | Sequence[float] | Vector

_FLOAT_TOLERANCE = 1e-6
_MAX_ROUNDING_TOLERANCE = 0.03
_MAX_MAGNITUDE = 1e100


def validate_state_names(states: Iterable[object]) -> tuple[str, ...]:
    """Convert `states` to strings, and check their number, lengths and uniqueness."""
    names = tuple(str(state) for state in states)
    check_state_count(len(names))
    for name, count in Counter(names).items():
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            raise RegimesError(
                f"The state name {name[:40]!r} has {len(name)} characters. Use 1 to {MAX_NAME_LENGTH}.",
                "invalid_states",
                reason="invalid_state_name_length",
                state=name[:40],
                length=len(name),
                maximum=MAX_NAME_LENGTH,
            )
        if count > 1:
            raise RegimesError(
                f"The state name {name!r} occurs {count} times. State names must be unique.",
                "invalid_states",
                reason="duplicate_state_name",
                state=name,
                count=count,
            )
    return names


def get_state_index(states: Sequence[str], name: object) -> int:
    if str(name) not in states:
        raise RegimesError(
            f"There is no state {str(name)[:40]!r}. The states are {format_names(states, 12)}.",
            "unknown_state",
            state=str(name)[:40],
            states=list(states),
        )
    return states.index(str(name))


def make_row_error(
    states: Sequence[str], row_index: int, predicate: str, reason: str | None = None, **fields: FieldValue
) -> RegimesError:
    """Build an ``invalid_matrix`` error whose message is "Row N ('state') " followed by `predicate`."""
    row, state = int(row_index) + 1, states[row_index]
    message = f"Row {row} ({state!r}) {predicate}"
    return RegimesError(message, "invalid_matrix", (), reason=reason, row=row, state=state, **fields)


def parse_square_matrix(rows: Any, states: Iterable[object] | None) -> tuple[Matrix, tuple[str, ...]]:
    """Return a finite square array and the state names. A data frame's columns are matched to its rows by label."""
    if hasattr(rows, "columns"):
        if set(rows.columns) == set(rows.index) and rows.index.is_unique:
            rows = rows[rows.index]
        states, rows = rows.columns if states is None else states, rows.to_numpy()
    row_count = len(rows)
    if row_count == 0:
        raise RegimesError("The matrix is empty. It needs one row per state.", "invalid_matrix", reason="empty_matrix")
    check_state_count(row_count)
    default_names = tuple(map(str, range(row_count)))
    names = default_names if states is None else validate_state_names(states)
    try:
        matrix = np.array(rows, dtype=np.float64, order="C")
    except TypeError, ValueError:
        matrix = np.empty(0)
    if matrix.shape != (row_count, row_count) or not np.abs(matrix).max() < _MAX_MAGNITUDE:
        # Parse row by row, so that the error names the invalid row.
        row_names = names if len(names) == row_count else default_names
        matrix = np.array([_parse_row(row, row_names, row_index) for row_index, row in enumerate(rows)])
    if len(names) != row_count:
        raise RegimesError(
            f"`states` has {len(names)} names, but the matrix has {row_count} rows. It needs one name per row.",
            "invalid_states",
            reason="state_count_mismatch",
            state_count=len(names),
            row_count=row_count,
        )
    return matrix, names


def _parse_row(row: Any, states: Sequence[str], row_index: int) -> Vector:
    try:
        entries = np.asarray(row, dtype=np.float64).ravel()
    except TypeError, ValueError:
        raise make_row_error(states, row_index, "has an entry that is not a number.", "non_numeric_entry") from None
    if len(entries) != len(states):
        raise make_row_error(
            states,
            row_index,
            f"has {len(entries)} entries, but there are {len(states)} rows. The matrix must be square.",
            "matrix_not_square",
            entry_count=len(entries),
            row_count=len(states),
        )
    if not (np.abs(entries) < _MAX_MAGNITUDE).all():
        predicate = f"has an entry that is missing or not below {_MAX_MAGNITUDE:g}. Use 0 for an impossible transition."
        raise make_row_error(states, row_index, predicate, "non_finite_entry")
    return entries


def check_non_negative(matrix: Matrix, states: Sequence[str]) -> None:
    if matrix.min() < 0:
        row_index, column_index = np.argwhere(matrix < 0)[0]
        value, target = float(matrix[row_index, column_index]), states[column_index]
        predicate = f"has {value:g} in column {target!r}. This entry cannot be negative."
        raise make_row_error(states, row_index, predicate, "negative_entry", column=target, value=value)


def compute_rounding_tolerance(row: Vector) -> float:
    """Return the largest error in the sum of `row` that rounding to its apparent precision (2-6 decimals) explains."""
    for decimals in range(2, 7):
        if np.abs(row - row.round(decimals)).max() < 1e-12:
            # Published tables round rare transitions to 0.00%, but a 0 among integer percentages is taken as exact.
            rounded_count = np.count_nonzero(row) if decimals == 2 else len(row)
            tolerance = min(int(rounded_count) * 0.5 * 10.0**-decimals, _MAX_ROUNDING_TOLERANCE)
            return max(tolerance - 1e-12, _FLOAT_TOLERANCE)
    return _FLOAT_TOLERANCE


def normalize_transition_matrix(matrix: Matrix, states: Sequence[str]) -> tuple[Matrix, tuple[Note, ...]]:
    """Rescale rows of fractions or percentages, possibly rounded, to sum to 1. Also return notes on the changes."""
    check_non_negative(matrix, states)
    row_sums = matrix.sum(axis=1)
    sums = row_sums.tolist()  # Lists are faster than NumPy for the small matrices of fits.
    scale = 100 if median(sums) > 10 else 1
    inexact_rows = [row for row, row_sum in enumerate(sums) if abs(row_sum / scale - 1) > _FLOAT_TOLERANCE]
    for row in inexact_rows:
        if abs(sums[row] / scale - 1) > compute_rounding_tolerance(matrix[row] / scale):
            predicate, reason = f"sums to {sums[row]:.8g}, not {scale}, which rounding cannot explain.", "wrong_row_sum"
            if np.allclose(matrix.sum(axis=0) / scale, 1, atol=1e-3):
                predicate += f" The columns sum to {scale}: transpose the matrix, so that each row is an origin state."
                reason = "transposed_matrix"
            raise make_row_error(states, row, predicate, reason, row_sum=sums[row], expected_sum=scale)
    notes = [Note("The matrix entries were read as percentages.", "matrix_in_percent")] if scale == 100 else []
    if inexact_rows:
        names = [states[row] for row in inexact_rows]
        notes.append(
            Note(f"Rounded rows were rescaled to sum to 1: {', '.join(names)}.", "rows_rescaled", states=names)
        )
    return matrix / row_sums[:, None], tuple(notes)


def parse_initial_amounts(initial: InitialDistribution, states: Sequence[str]) -> Vector:
    """Convert a state name, or amounts by name or in order, to a (K,) array in the same units."""
    if isinstance(initial, str):
        initial = {initial: 1.0}
    try:
        if hasattr(initial, "items"):
            amounts = np.zeros(len(states))
            for name, amount in initial.items():
                amounts[get_state_index(states, name)] = amount
        else:
            amounts = np.array(initial, dtype=np.float64)
    except RegimesError:
        raise
    except TypeError, ValueError:
        message = "`initial` has an amount that is not a number."
        raise RegimesError(message, "invalid_initial", reason="non_numeric_initial") from None
    if amounts.shape != (len(states),):
        raise RegimesError(
            f"`initial` has {amounts.size} amounts for {len(states)} states. Specify one per state, or name them.",
            "invalid_initial",
            reason="initial_length_mismatch",
            amount_count=amounts.size,
            state_count=len(states),
        )
    if invalid_indices := np.flatnonzero(~((amounts >= 0) & (amounts < _MAX_MAGNITUDE))).tolist():
        state, amount = states[invalid_indices[0]], float(amounts[invalid_indices[0]])
        raise RegimesError(
            f"`initial` has {amount:g} for {state!r}. Use a finite, non-negative amount.",
            "invalid_initial",
            reason="initial_amount_out_of_range",
            state=state,
            value=amount,
        )
    if amounts.sum() < 1 / _MAX_MAGNITUDE:
        message = "`initial` is zero for every state. At least one amount must be positive."
        raise RegimesError(message, "invalid_initial", reason="zero_initial")
    return amounts


def parse_initial_probabilities(initial: InitialDistribution, states: Sequence[str]) -> Vector:
    """Return the result of `parse_initial_amounts`, normalized to sum to 1."""
    amounts = parse_initial_amounts(initial, states)
    return np.asarray(amounts / amounts.sum())
