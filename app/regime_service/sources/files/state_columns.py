"""Detects which columns of a file of observed states contain the id, the date and the state."""

import re

import numpy as np

from regime_service.sources.files.columns import find_name, make_unknown_column_error
from regime_service.sources.files.dates import WRITTEN_DATE, score_date_cells
from regime_service.sources.files.grid import CellGrid
from regime_service.sources.files.options import (
    quote_names,
    quote_text,
    truncate_names,
    truncate_text,
)
from regime_service.sources.files.vocabulary import get_column_role, normalize_name
from regimes.errors import RegimesError, Remedy

_NAMES_BY_ROLE = {
    "state": "state states status rating grade bucket delinquency dpd stage regime zustand etat estado stato",
    "date": "date datum time timestamp month period quarter year week day step t mob",
    "id": "id ids loanid loan account customer client obligor issuer borrower ticker symbol company firm entity",
}
_NO_COLUMN = "none"
SAMPLE_ROWS = 200


def assign_column_roles(grid: CellGrid, requested_names: dict[str, str | None]) -> dict[str, int]:
    """Map `id`, `date` and `state` to column positions: from `requested_names`, else by name, else by elimination."""
    names = [grid.get_name(column) for column in range(len(grid.columns))]
    column_by_role = {}
    for role, name in requested_names.items():
        if name is not None and (name != _NO_COLUMN or role == "state"):
            if (match := find_name(names, name)) is None:
                raise make_unknown_column_error(name, names)
            column_by_role[role] = names.index(match)
    sample = grid.take(slice(None, None, max(len(grid) // SAMPLE_ROWS, 1)))

    def list_unassigned() -> list[int]:
        return [
            column
            for column in range(len(names))
            if column not in column_by_role.values() and sample.is_filled(column).any()
        ]

    def make_ambiguity_error(role: str, columns: list[int]) -> RegimesError:
        choices = [names[column] for column in columns] or names
        remedies = [Remedy(f"{role}_column", "To choose one", "NAME")]
        if role != "state":
            remedies.append(Remedy(f"{role}_column", f"If there is no {role} column", _NO_COLUMN))
        return RegimesError(
            f"The {role} column is ambiguous: {quote_names(choices)}.",
            "ambiguous_column",
            remedies,
            reason=f"ambiguous_{role}_column",
            choices=truncate_names(choices),
        )

    def needs_detection(role: str) -> bool:
        return role not in column_by_role and requested_names[role] is None

    date_columns = {
        column for column in list_unassigned() if np.median(score_date_cells(sample.get_text(column))) == WRITTEN_DATE
    }
    for role in ("date", "state", "id"):
        if not needs_detection(role):
            continue
        candidates = [column for column in list_unassigned() if name_suggests_role(names[column], role)]
        if role == "date":
            candidates = [column for column in list_unassigned() if column in date_columns] or candidates
            candidates = [column for column in candidates if get_column_role(names[column]) == "date"] or candidates
        elif role == "id":
            candidates = [column for column in candidates if normalize_name(names[column]).endswith("id")] or candidates
        else:
            candidates = [
                column for column in candidates if normalize_name(names[column]) in _NAMES_BY_ROLE[role].split()
            ] or candidates
        if len(candidates) > 1:
            raise make_ambiguity_error(role, candidates)
        if role == "state" and not candidates:
            _check_empty_state_column(grid, names)
        if candidates:
            column_by_role[role] = candidates[0]

    # pandas and R save their row numbers in an unnamed first column.
    remaining = [
        column for column in list_unassigned() if not (column == 0 and any(grid.header) and _has_index_column(grid))
    ]
    needs_id = (
        "date" in column_by_role
        and needs_detection("id")
        and len(grid.columns[column_by_role["date"]].unique()) < 0.9 * len(grid)
    )
    missing_roles = [role for role in ("id", "state") if needs_detection(role) and (role == "state" or needs_id)]
    if missing_roles and len(remaining) == len(missing_roles) and (column_by_role or any(requested_names.values())):
        column_by_role.update(zip(missing_roles, remaining, strict=True))
    elif missing_roles and (remaining or "state" in missing_roles):
        raise make_ambiguity_error(missing_roles[-1], remaining)
    elif remaining and needs_detection("date"):
        raise make_ambiguity_error("date", remaining)
    return {role: column_by_role[role] for role in requested_names if role in column_by_role}


def name_suggests_role(name: str, role: str) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*", name[:200])
    words.append(normalize_name(name).removesuffix("id") if role == "id" else "")
    return not set(map(normalize_name, words)).isdisjoint(_NAMES_BY_ROLE[role].split()) or (
        role == "date" and get_column_role(name) == "date"
    )


def _check_empty_state_column(grid: CellGrid, names: list[str]) -> None:
    for column, name in enumerate(names):
        if name_suggests_role(name, "state") and not grid.is_filled(column).any():
            raise RegimesError(
                f"The column {quote_text(name)} has no states. Fill it in, or remove it.",
                "no_values",
                reason="empty_state_column",
                column=truncate_text(name),
            )


def _has_index_column(grid: CellGrid) -> bool:
    head = grid.take(slice(SAMPLE_ROWS)).get_text(0)
    return normalize_name(grid.header[0]) in ("", "unnamed0", "index") and len(head.unique()) == len(head)
