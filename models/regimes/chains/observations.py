"""Parsing of observed states, from a sequence or a panel in any row order, into integer arrays."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from regimes.errors import Note, RegimesError, format_names
from regimes.markov.limits import check_state_count
from regimes.markov.validation import get_state_index, validate_state_names

ObservedStates = pd.DataFrame | pd.Series | Sequence[Any] | NDArray[Any]
Codes = NDArray[Any]  # integers of any width
BoolArray = NDArray[np.bool_]

MISSING = -1
_EMPTY_CELL = -2
_MAX_ROWS = 50_000_000
_MAX_GRID_CELLS_PER_ROW = 16


@dataclass(frozen=True)
class StateObservations:
    """N observations, sorted by id and then by time."""

    states: tuple[str, ...]
    times: NDArray[Any]
    """The distinct dates (datetime64) or numbers (float64), ascending."""
    time_indices: Codes
    """(N,) indices into `times`."""
    state_indices: Codes
    """(N,) indices into `states`, or `MISSING`."""
    same_id: BoolArray
    """(N - 1,) whether each row has the same id as the next."""
    id_count: int
    notes: tuple[Note, ...]

    def encode_transitions(self) -> Codes:
        """Return the (N - 1,) codes ``origin * len(states) + target`` of all pairs of consecutive rows."""
        return self.state_indices[:-1].astype(np.int32) * len(self.states) + self.state_indices[1:]


def parse_observations(observed: ObservedStates, states: Iterable[object] | None = None) -> StateObservations:
    """Validate, encode, sort and deduplicate `observed`. The parameters are those of `regimes.chains.estimate`."""
    if len(observed) > _MAX_ROWS:
        raise RegimesError(
            f"There are {len(observed):,} rows and the limit is {_MAX_ROWS:,}.",
            "too_many_rows",
            row_count=len(observed),
            maximum=_MAX_ROWS,
        )
    frame = _to_frame(observed)
    state_indices, state_names = _encode_states(frame["state"], states)
    id_indices, ids = _factorize(frame["id"]) if "id" in frame else (np.zeros(len(frame), np.int8), pd.Index([""]))
    if "date" in frame:
        time_indices, times = _encode_times(frame["date"])
    else:
        time_indices = frame.groupby(id_indices).cumcount().to_numpy()
        times = np.arange(1.0, time_indices.max() + 2)
    for column, indices in (("id", id_indices), ("date", time_indices)):
        if indices.min() < 0:
            row = int(indices.argmin()) + 1
            message = f"Data row {row:,} has no {column}. Fill it in or remove the row."
            raise RegimesError(message, "invalid_panel", reason="missing_id_or_date", row=row, column=column)

    keys = id_indices.astype(np.int64) * len(times) + time_indices
    if not (keys[1:] > keys[:-1]).all():
        keys, state_indices, conflict_key = _sort_and_deduplicate(keys, state_indices, len(ids) * len(times))
        if conflict_key is not None:
            id_index, time_index = divmod(conflict_key, len(times))
            raise _make_conflict_error(str(ids[id_index])[:40] if "id" in frame else None, times[time_index])
        id_indices = keys // len(times)
        time_indices = keys - id_indices * len(times)
    same_id = id_indices[1:] == id_indices[:-1]
    notes = []
    if duplicate_count := len(frame) - len(keys):
        text = f"Duplicate rows ignored: {duplicate_count:,}."
        notes.append(Note(text, "duplicate_rows_ignored", row_count=duplicate_count))
    if len({name.casefold() for name in state_names}) < len(state_names):
        notes.append(Note("Some state names differ only in case. They are separate states.", "states_differ_in_case"))
    id_count = len(keys) - int(same_id.sum())
    return StateObservations(state_names, times, time_indices, state_indices, same_id, id_count, tuple(notes))


def format_time(time: Any) -> str:
    """Format an entry of `StateObservations.times`, omitting a time of day of midnight."""
    return str(pd.Timestamp(time)).removesuffix(" 00:00:00") if isinstance(time, np.datetime64) else f"{time:.12g}"


def parse_times(values: pd.Index) -> NDArray[Any]:
    """Convert dates to naive datetime64, and numbers to float64. Integers such as 202401 or 20240131 are dates."""
    if isinstance(values, pd.PeriodIndex):
        values = values.to_timestamp(how="end").normalize()
    if values.dtype.kind != "M" and not (numeric := pd.to_numeric(pd.Series(values), errors="coerce")).hasnans:
        numbers = numeric.to_numpy(dtype=np.float64)
        if not (np.abs(numbers) < 1e100).all():
            message = "A time is infinite or too large. Use dates, or numbers below 1e100."
            raise RegimesError(message, "invalid_panel", reason="non_finite_time")
        for scale, date_format in ((100, "%Y%m"), (10_000, "%Y%m%d")):
            if ((numbers >= 1800 * scale) & (numbers < 2200 * scale) & (numbers % 1 == 0)).all():
                dates = pd.to_datetime(numbers.astype(np.int64).astype(str), format=date_format, errors="coerce")
                if not dates.hasnans:
                    return dates.to_numpy("datetime64[us]")
        return numbers
    try:
        parsable = values if values.dtype.kind == "M" else values.astype(str)
        dates = pd.DatetimeIndex(pd.to_datetime(parsable, format="ISO8601", errors="coerce"))
    except TypeError, ValueError:
        message = "The dates have mixed time zones or types. Use one time zone and one type."
        raise RegimesError(message, "invalid_panel", reason="mixed_date_types") from None
    if dates.hasnans:
        text = str(values[dates.isna()][0])[:40]
        message = f"Cannot parse the date {text!r}. Use the format YYYY-MM-DD."
        raise RegimesError(message, "invalid_panel", reason="unparsable_date", value=text)
    return dates.tz_localize(None).to_numpy("datetime64[us]")


def _make_conflict_error(id_value: str | None, time: Any) -> RegimesError:
    """Build the error for two states at one time. `id_value` is None if the data has no id column."""
    label = format_time(time)
    if id_value is None:
        message = f"The sequence has different states on {label}. Keep one row per date, or specify the id column."
    else:
        message = f"Id {id_value!r} has different states on {label}. Keep one row per id and date."
    return RegimesError(message, "conflicting_states", id=id_value, time=label)


def _to_frame(observed: ObservedStates) -> pd.DataFrame:
    """Convert `observed` to a non-empty frame with a `state` column, and optionally `id` and `date` columns."""
    if isinstance(observed, pd.DataFrame):
        frame = observed
    elif isinstance(observed, pd.Series) and observed.index.inferred_type in ("datetime64", "period", "date"):
        frame = pd.DataFrame({"date": observed.index, "state": observed.array})
    elif isinstance(observed, np.ndarray) and observed.ndim == 2:
        path_count, length = observed.shape
        frame = pd.DataFrame({"id": np.repeat(np.arange(path_count), length), "state": observed.ravel()})
    else:
        frame = pd.DataFrame({"state": list(observed) if isinstance(observed, str) else observed})
    # Ignoring a misspelled id or date column would count transitions across ids or gaps.
    if "state" not in frame or (not {"id", "date"} <= set(frame) and set(frame) - {"id", "date", "state"}):
        columns = list(map(str, frame.columns))
        raise RegimesError(
            f"The columns are {format_names(columns, 12)}, but `id`, `date` and `state` are expected. `id` and `date` "
            "are optional only if there are no other columns.",
            "invalid_panel",
            reason="unexpected_panel_columns",
            columns=columns,
        )
    if len(frame) == 0:
        message = "There are no observations. At least two consecutive states are required."
        raise RegimesError(message, "too_few_rows", reason="no_observations")
    return frame


def _factorize(column: pd.Series) -> tuple[Codes, pd.Index]:
    """Return each row's index into the distinct values, or -1 if it is missing, and those values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.codes.to_numpy(), column.cat.categories
    try:
        codes, values = column.factorize()
    except TypeError:
        message = f"Each `{column.name}` must be a string or a number."
        raise RegimesError(message, "invalid_panel", reason="non_scalar_value", column=str(column.name)) from None
    return codes, pd.Index(values)


def _encode_times(column: pd.Series) -> tuple[Codes, NDArray[Any]]:
    """Return each row's index into the sorted distinct times, or `MISSING`, and those times."""
    codes, values = _factorize(column)
    if len(values) == 0:
        return codes, np.empty(0)
    times, ranks = np.unique(parse_times(values), return_inverse=True)
    return np.append(ranks, MISSING).astype(np.int32)[codes], times


def _encode_states(column: pd.Series, states: Iterable[object] | None) -> tuple[Codes, tuple[str, ...]]:
    """Return each row's index into the state names, or `MISSING`, and those names."""
    codes, values = _factorize(column)
    check_state_count(len(values))
    # pandas converts an integer column to float if a value is missing.
    labels = [str(int(value) if isinstance(value, float) and value.is_integer() else value) for value in values]
    if states is None:
        is_ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered
        distinct_labels = [label for label in dict.fromkeys(labels) if label]
        states = distinct_labels if is_ordered else sorted(validate_state_names(distinct_labels), key=_make_natural_key)
    names = validate_state_names(states)
    index_by_code = [get_state_index(names, label) if label else MISSING for label in labels]
    return np.array([*index_by_code, MISSING], dtype=np.int16)[codes], names


def _make_natural_key(name: str) -> list[Any]:
    """Return a sort key that orders "30" before "120", and "B2" before "B10"."""
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"((?:^-)?\d+)", name))]


def _sort_and_deduplicate(keys: Codes, state_indices: Codes, cell_count: int) -> tuple[Codes, Codes, int | None]:
    """Return the sorted distinct `keys`, their states, and a key that has two different states, if there is one.

    Each key is less than `cell_count`, the size of the id × time grid.
    """
    if cell_count <= _MAX_GRID_CELLS_PER_ROW * len(keys):
        # The grid is dense enough for a pigeonhole sort, which takes linear time.
        grid = np.full(cell_count, _EMPTY_CELL, dtype=np.int16)
        grid[keys] = state_indices
        distinct_keys = np.flatnonzero(grid != _EMPTY_CELL)
        conflicts = keys[grid[keys] != state_indices] if len(distinct_keys) < len(keys) else keys[:0]
        distinct_states = grid[distinct_keys]
    else:
        # Pack each state into the low 9 bits of its key, which hold `MAX_STATES` + 1 values, and sort both at once.
        packed = np.sort(keys << 9 | (state_indices + 1))
        keys, state_indices = packed >> 9, (packed & 511).astype(np.int16) - 1
        is_duplicate = keys[1:] == keys[:-1]
        conflicts = keys[1:][is_duplicate & (state_indices[1:] != state_indices[:-1])]
        is_first = np.append(True, ~is_duplicate)
        distinct_keys, distinct_states = keys[is_first], state_indices[is_first]
    return distinct_keys, distinct_states, int(conflicts[0]) if len(conflicts) else None
