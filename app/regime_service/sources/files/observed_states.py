"""Reads observed states for Markov chain estimation: rows of id, date and state, one sequence, or a column per date."""

import re
import unicodedata
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from regime_service.sources.files.dates import WRITTEN_DATE, parse_dates, score_date_cells
from regime_service.sources.files.grid import CellGrid, Integers, Mask, factorize_cells
from regime_service.sources.files.layout import read_grid
from regime_service.sources.files.numbers import is_numeric, parse_numbers
from regime_service.sources.files.options import (
    DUPLICATE_REMEDIES,
    DuplicatePolicy,
    ReadOptions,
    quote_names,
    quote_text,
    truncate_names,
    truncate_text,
)
from regime_service.sources.files.state_columns import SAMPLE_ROWS, assign_column_roles, name_suggests_role
from regime_service.sources.files.vocabulary import SUMMARY_LABELS, normalize_name
from regimes.errors import Note, RegimesError, Remedy
from regimes.markov.limits import MAX_STATES

MAX_STATE_FILE_BYTES = 2**30

# Fewer than for prices: "None", "-" and "NR" are real states in loan and rating files.
_MISSING_STATE_MARKERS = frozenset(["", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"])


class ObservedStateTable(NamedTuple):
    """`frame` has `state`, and `date` and `id` if the file has them, as `regimes.chains.estimate` expects."""

    frame: pd.DataFrame
    notes: tuple[Note, ...]


def read_observed_states(
    content: bytes,
    options: ReadOptions,
    id_column: str | None = None,
    state_column: str | None = None,
    max_bytes: int = MAX_STATE_FILE_BYTES,
) -> ObservedStateTable:
    """Read a file of observed states.

    Columns that are not named by an argument are detected from their names and values. An `id_column` or
    `options.date_column` of `none` means that there is no such column.
    """
    grid = read_nonempty_grid(content, options, "rows of id, date and state, or one state a line", max_bytes)
    grid = _add_step_column(grid, state_column) if len(grid.columns) == 1 else _stack_date_columns(grid)
    column_by_role = assign_column_roles(grid, {"id": id_column, "date": options.date_column, "state": state_column})
    _check_extra_cells(grid)

    states, merged_spellings = _parse_states(grid, column_by_role["state"])
    frame = {"state": states}
    if "id" in column_by_role:
        frame["id"] = _parse_ids(grid.columns[column_by_role["id"]])
    if "date" in column_by_role:
        frame["date"] = _parse_times(grid, column_by_role["date"], options)
    is_skipped = _find_non_data_rows(grid, column_by_role, frame)
    names = {role: truncate_text(grid.get_name(column)) for role, column in column_by_role.items()}
    message = "Read " + ", ".join(f"{role} from {name!r}" for role, name in names.items()) + "."
    notes = [*grid.notes, Note(message, "columns_selected", roles=list(names), columns=list(names.values()))]
    if merged_spellings:
        message = f"Alternative spellings of a state were merged: {quote_names(merged_spellings)}."
        notes.append(Note(message, "state_spellings_merged", spellings=truncate_names(merged_spellings)))
    if is_skipped.any():
        line_count = int(is_skipped.sum())
        message = f"Lines without an observation were dropped: {line_count:,}."
        notes.append(Note(message, "non_data_lines_dropped", line_count=line_count))
        frame = {role: column[~is_skipped].remove_unused_categories() for role, column in frame.items()}
    rows, conflict_notes = _resolve_conflicting_states(
        pd.DataFrame(frame, copy=False), grid.line_numbers[~is_skipped], options.repeats
    )
    return ObservedStateTable(rows, (*notes, *conflict_notes))


def _resolve_conflicting_states(
    rows: pd.DataFrame, lines: Integers, repeats: DuplicatePolicy | None
) -> tuple[pd.DataFrame, list[Note]]:
    """Keep the row that `repeats` selects where an id has different states on one date, or raise.

    A rating can change twice in a day, and only the row order shows which change came last.
    """
    if "date" not in rows:
        return rows, []
    key = rows["date"].cat.codes.to_numpy(np.int64)
    if "id" in rows:
        key = key + rows["id"].cat.codes.to_numpy(np.int64) * len(rows["date"].cat.categories)
    if (key[1:] > key[:-1]).all() or np.diff(np.sort(key)).all():
        return rows, []
    distinct_keys = pd.DataFrame({"key": key, "state": rows["state"].cat.codes}).drop_duplicates()["key"]
    conflicting_keys = distinct_keys[distinct_keys.duplicated(keep=False)]
    if conflicting_keys.empty:
        return rows, []
    date_count = conflicting_keys.nunique()
    example_lines = lines[conflicting_keys.index[conflicting_keys == conflicting_keys.iloc[0]][:2]].tolist()
    message = (
        f"Rows give {'an id' if 'id' in rows else 'the sequence'} different states on one date: {date_count:,} in all, "
        f"first on lines {example_lines[0]} and {example_lines[1]}."
    )
    if repeats is None:
        remedies = list(DUPLICATE_REMEDIES)
        if "id" not in rows:
            remedies.append(Remedy("id_column", "If the rows belong to several ids", "NAME"))
        raise RegimesError(
            f"{message} Remove the wrong rows.",
            "conflicting_states",
            remedies,
            date_count=date_count,
            lines=example_lines,
        )
    resolved = rows[~pd.Index(key).duplicated(keep=repeats)].reset_index(drop=True)
    resolved["state"] = resolved["state"].cat.remove_unused_categories()
    message += f" The {repeats} row of each was kept."
    return resolved, [
        Note(message, "conflicting_states_resolved", date_count=date_count, lines=example_lines, policy=repeats)
    ]


def read_nonempty_grid(content: bytes, options: ReadOptions, expected_content: str, max_bytes: int) -> CellGrid:
    """Call `read_grid`, with an error for an empty file that names `expected_content` rather than prices."""
    try:
        return read_grid(content, options.model_copy(update={"date_column": None}), max_bytes)
    except RegimesError as error:
        if error.code not in ("empty_file", "no_dates"):
            raise
        location = " after its first line" if error.code == "no_dates" else ""
        raise RegimesError(
            f"The file has no data{location}. It needs {expected_content}.",
            "empty_file",
            reason="no_data_rows" if location else None,
        ) from None


def _add_step_column(grid: CellGrid, state_column: str | None) -> CellGrid:
    """Add line numbers as the time column of a file with one state per line, so that a blank line is a gap."""
    first_cell = grid.get_cell(0, 0)
    if not any(grid.header) and (
        name_suggests_role(first_cell, "state")
        or (state_column is not None and normalize_name(state_column) == normalize_name(first_cell))
    ):
        if len(grid) == 1:
            raise RegimesError(
                f"The file has the header {quote_text(first_cell)} and no states. Put one on each line.",
                reason="header_without_states",
                column=truncate_text(first_cell),
            )
        grid = replace(grid.take(slice(1, None)), header=[first_cell])
    return replace(
        grid, columns=[*grid.columns, pa.array(grid.line_numbers)], header=[grid.header[0] or "state", "step"]
    )


def _stack_date_columns(grid: CellGrid) -> CellGrid:
    """Convert a row per id and a column per date to rows of id, date and state. Other tables are unchanged."""
    names, body = (
        (grid.header, grid) if any(grid.header) else (grid.take(slice(1)).to_rows()[0], grid.take(slice(1, None)))
    )
    dates = pa.array(names, pa.string())
    date_columns = np.flatnonzero(score_date_cells(dates) == WRITTEN_DATE)
    if (
        len(date_columns) < 2
        or not len(body)
        or score_date_cells(body.get_text(int(date_columns[0]))[:1])[0] == WRITTEN_DATE
    ):
        return grid
    lines = np.tile(body.line_numbers, len(date_columns))
    columns = [
        pa.array(lines),
        dates.take(date_columns.repeat(len(body))),
        pa.concat_arrays([body.get_text(int(column)) for column in date_columns]),
    ]
    note = Note("Each line was read as one id, with a column for each date.", "wide_states_stacked")
    return CellGrid(grid.format, columns, lines, ["id", "date", "state"], separator=grid.separator, notes=(note,))


def _check_extra_cells(grid: CellGrid) -> None:
    if grid.row_widths is None:
        return
    header_width = max((column + 1 for column, name in enumerate(grid.header) if name), default=0)
    for column in range(header_width or int(np.median(grid.row_widths[:SAMPLE_ROWS])), len(grid.columns)):
        if (is_extra := grid.is_filled(column)).any():
            line = int(grid.line_numbers[is_extra.argmax()])
            raise RegimesError(
                f"Line {line} has more cells than the others. If a name contains the separator, put it in quotes.",
                "ragged_row",
                reason="too_many_cells",
                line=line,
            )


def _build_categorical(values: Any, cell_indices: NDArray[Any]) -> pd.Categorical:
    """Return `values[cell_indices]` as a categorical, merging equal values and treating nulls as missing."""
    codes, categories = pd.Index(values).factorize()
    return pd.Categorical.from_codes(codes, categories)[cell_indices]


def _parse_ids(cells: pa.Array) -> pd.Categorical:
    unique_cells, cell_indices = factorize_cells(cells)
    names = unique_cells.to_pandas()
    return _build_categorical(names.mask(names == ""), cell_indices)


def _parse_states(grid: CellGrid, column: int) -> tuple[pd.Categorical, list[str]]:
    """Return each row's state in its most frequent spelling, and the other spellings that were merged."""
    unique_cells, cell_indices = factorize_cells(grid.columns[column])
    if len(unique_cells) > MAX_STATES + len(_MISSING_STATE_MARKERS):
        column_name = truncate_text(grid.get_name(column))
        raise RegimesError(
            f"The column {column_name!r} has {len(unique_cells):,} distinct values, and a chain has at most "
            f"{MAX_STATES} states. Group them.",
            "too_many_states",
            [Remedy("state_column", "If the states are in another column", "NAME")],
            column=column_name,
            state_count=len(unique_cells),
            limit=MAX_STATES,
        )
    names = unique_cells.cast(pa.string()).fill_null("").to_pylist()
    last_state = names[cell_indices[-1]]
    is_last_unique = (
        grid.line_numbers[-1] == grid.unterminated_line and np.count_nonzero(cell_indices == cell_indices[-1]) == 1
    )
    if (
        is_last_unique
        and len(grid) > SAMPLE_ROWS
        and last_state
        and any(name != last_state and name.startswith(last_state) for name in names)
    ):
        raise RegimesError(
            f"The file ends in {quote_text(last_state)} on line {grid.unterminated_line}, and looks truncated. "
            "Download it again; if the state is correct, end the line with a line break.",
            "truncated_file",
            value=truncate_text(last_state),
            line=grid.unterminated_line,
        )
    cleaned = [None if name in _MISSING_STATE_MARKERS else re.sub(r"^(-?\d+)\.0+$", r"\1", name) for name in names]
    preferred_spellings = {_normalize_state(name): name for name in cleaned if name}
    if len(preferred_spellings) < len(set(cleaned) - {None}):
        preferred_spellings = {
            _normalize_state(name): name for index in np.argsort(np.bincount(cell_indices)) if (name := cleaned[index])
        }
    merged = [name and preferred_spellings[_normalize_state(name)] for name in cleaned]
    other_spellings = [name for name, preferred in zip(cleaned, merged, strict=True) if name and name != preferred]
    return _build_categorical(np.array(merged, dtype=object), cell_indices), other_spellings


def _normalize_state(name: str) -> str:
    """Return the key that `Paid`, `PAID` and `paid.` share. Short codes such as `a` and `A` stay case-sensitive."""
    plain = " ".join(unicodedata.normalize("NFKC", name).split()).rstrip(".\x00")
    return plain.casefold() if len(plain) > 2 else plain


def _parse_times(grid: CellGrid, column: int, options: ReadOptions) -> pd.Categorical:
    """Parse the time column as dates or plain numbers. Each distinct cell is parsed once."""
    unique_cells, cell_indices = factorize_cells(grid.columns[column])
    running_max = np.maximum.accumulate(cell_indices[: cell_indices.argmax() + 1])
    first_rows = np.searchsorted(running_max, np.arange(len(unique_cells), dtype=cell_indices.dtype))
    numeric_cell_masks = {0: grid.numeric_cell_masks[column][first_rows]} if column in grid.numeric_cell_masks else {}
    unique_grid = replace(
        grid,
        columns=[unique_cells],
        line_numbers=grid.line_numbers[first_rows],
        header=[grid.get_name(column)],
        numeric_cell_masks=numeric_cell_masks,
        row_widths=None,
    )
    sample = unique_grid.take(slice(None, None, max(len(unique_grid) // SAMPLE_ROWS, 1))).get_text(0)
    date_scores = score_date_cells(sample)
    if (is_numeric(sample) & (date_scores == 0)).any() and not (date_scores == WRITTEN_DATE).any():
        times = np.full(len(unique_grid), np.nan)
        is_number = is_numeric(unique_grid.get_text(0))
        times[is_number] = parse_numbers(unique_grid.take(is_number), [0], options).values[0]
        return _build_categorical(times, cell_indices)
    dates = parse_dates(unique_grid, 0, options)
    return _build_categorical(dates.days + dates.seconds.astype("timedelta64[s]"), cell_indices)


def _find_non_data_rows(grid: CellGrid, column_by_role: dict[str, int], frame: dict[str, pd.Categorical]) -> Mask:
    """Return which rows are footers, totals or repeated headers. A state without its id or date raises."""
    is_skipped = np.zeros(len(grid), dtype=np.bool_)
    state, headers = frame["state"], {role: grid.header[column] for role, column in column_by_role.items()}
    if headers["state"] in state.categories and len(column_by_role) > 1:
        lacks_observation = frame["date"].codes < 0 if "date" in frame else frame["id"].isin([headers["id"]])
        is_skipped |= state.isin([headers["state"]]) & lacks_observation
    for role in [role for role in column_by_role if role != "state"]:
        is_blank = frame[role].codes < 0
        for row in np.flatnonzero(is_blank & (state.codes >= 0) & ~is_skipped).tolist():
            if normalize_name(grid.get_cell(row, 0)) not in SUMMARY_LABELS:
                cell = truncate_text(grid.get_cell(row, column_by_role[role]))
                name = truncate_text(grid.get_name(column_by_role[role]))
                line = int(grid.line_numbers[row])
                raise RegimesError(
                    f"Line {line} has a state, but {cell!r} in the column {name!r} is not a valid {role}. Correct it "
                    "or remove the line.",
                    "invalid_panel",
                    reason=f"state_without_{role}",
                    value=cell,
                    line=line,
                    column=name,
                )
        is_skipped |= is_blank
    return is_skipped
