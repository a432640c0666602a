"""A table of values with column formats, convertible to text, HTML or a DataFrame."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

lazy import pandas as pd

from regimes.reporting.text import format_table


class TableColumn(NamedTuple):
    heading: str
    format_spec: str = ""  # for the built-in `format`


@dataclass(frozen=True)
class ReportTable:
    """A table whose cells are scalars, None, `Interval`s or `Coefficient`s.

    Attributes
    ----------
    name : str
        The key in `Reportable.tables`.
    index : str
        The heading of the row labels. For tuple keys, the level names separated by ", ".
    columns, rows : mapping
        `rows[row_key][column_key]` is a cell. Entries that are not in `columns` are ignored.
    labels : mapping, optional
        Display labels by row key. By default a row is labelled with its key.
    is_detail : bool
        Whether to omit the table from terminal and notebook output.
    """

    name: str
    title: str
    index: str
    columns: Mapping[str, TableColumn]
    rows: Mapping[Any, Mapping[str, Any]]
    labels: Mapping[Any, str] | None = None
    is_detail: bool = False

    @property
    def header(self) -> list[str]:
        return [self.index, *(column.heading for column in self.columns.values())]

    def format_rows(self) -> Iterator[list[str]]:
        """Yield each row's label and formatted cells."""
        for key, row in self.rows.items():
            label = (self.labels or {}).get(key, str(key))
            yield [label, *(_format_cell(row[name], column.format_spec) for name, column in self.columns.items())]

    def to_frame(self) -> pd.DataFrame:
        """Return the raw values. Interval bounds and standard errors get extra columns; tuple keys a MultiIndex."""
        rows = [
            dict(entry for name in self.columns for entry in _flatten_cell(name, row[name]))
            for row in self.rows.values()
        ]
        index = pd.Index(list(self.rows))
        level_names = self.index.split(", ") if index.nlevels > 1 else [self.index]
        return pd.DataFrame(rows, index.set_names(level_names), None if rows else list(self.columns))

    def to_text(self) -> str:
        return "\n".join(["", self.title, *format_table(self.header, self.format_rows())])

    def to_html(self) -> str:
        """Render the table. Each cell repeats its heading in `data-label`, for a screen too narrow for columns."""
        head = "<tr>" + "".join(f"<th>{escape(heading)}</th>" for heading in self.header) + "</tr>"
        cell_tags = [f'<td data-label="{escape(heading)}">' for heading in self.header]
        body = "".join(_format_html_row(cell_tags, cells) for cells in self.format_rows())
        return f"<h4>{escape(self.title)}</h4><table><thead>{head}</thead><tbody>{body}</tbody></table>"


def _format_html_row(cell_tags: list[str], cells: list[str]) -> str:
    return "<tr>" + "".join(f"{tag}{escape(cell)}</td>" for tag, cell in zip(cell_tags, cells, strict=True)) + "</tr>"


def _format_cell(value: Any, format_spec: str) -> str:
    if value is None:
        return "-"
    if hasattr(value, "estimate"):
        return f"{value.estimate:{format_spec}} ({value.low:{format_spec}} to {value.high:{format_spec}})"
    if hasattr(value, "standard_error"):
        return f"{value.value:{format_spec}} ± {_format_cell(value.standard_error, '.2g')}"
    return format(value, format_spec)


def _flatten_cell(name: str, value: Any) -> list[tuple[str, Any]]:
    """Split an `Interval` or `Coefficient` into `name` for its first field and `name_<field>` for the others."""
    if hasattr(value, "estimate") or hasattr(value, "standard_error"):
        (_, point_estimate), *other_fields = value
        return [(name, point_estimate), *((f"{name}_{field}", number) for field, number in other_fields)]
    return [(name, value)]
