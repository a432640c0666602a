"""Finds the table in a JSON document by its shape, so that no vendor needs code of its own."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from pydantic_core import from_json

from regime_service.sources.files.options import MAX_TITLE_ROWS, check_limit, check_shape, quote_text, truncate_text
from regime_service.sources.files.vocabulary import CLOSE_ROLES, get_column_role, normalize_name
from regimes.errors import RegimesError

MAX_JSON_VALUES = 10_000_000
JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[\[{\]])')
_DATE_KEY = re.compile(r"\d{4}-\d\d|\d\d?[-/.]\d\d?[-/.]\d\d|-?\d{8,19}$")
_HEADER_KEYS = ("columns", "columnnames", "fields", "header", "headers")


class JsonTable(NamedTuple):
    """Rows of scalars. `name` is the key above them, and `header` is empty if the columns have no names."""

    name: str
    header: list[str]
    rows: list[list[Any]]


def read_json_tables(content: bytes) -> list[JsonTable]:
    """Return the longest tables in a JSON document or in JSON Lines. Shorter ones are metadata, such as dividends."""
    check_limit(sum(map(content.count, b",[{")), MAX_JSON_VALUES, "JSON values")
    # A line break between two objects is valid only in JSON Lines.
    lines, line_break_count = re.subn(rb"\}[ \r]*\n\s*\{", b"},{", content)
    document = from_json(b"[%b]" % lines if line_break_count else content)
    tables = [table for table in _find_tables(document, "", {}) if table.rows]
    if not tables:
        text = " ".join(content[:200].decode(errors="replace").split())
        message = (
            f"The JSON contains no table of dated values; a download may have failed. It starts {quote_text(text)}."
        )
        raise RegimesError(message, "unreadable_file", reason="no_json_table", value=truncate_text(text))
    tables = [table for table in tables if _has_dates(table)] or tables
    max_row_count = max(len(table.rows) for table in tables)
    tables = [table for table in tables if 2 * len(table.rows) > max_row_count]
    check_limit(len(tables), MAX_TITLE_ROWS, "tables")
    return [table for table in tables if get_column_role(table.name) in CLOSE_ROLES] or tables


def _has_dates(table: JsonTable) -> bool:
    return any(_DATE_KEY.match(str(cell)) for cell in table.rows[-1])


def _find_tables(node: Any, name: str, parent: dict[str, Any]) -> Iterator[JsonTable]:
    """Yield the tables in `node`, which is the value of `name` in `parent`."""
    if _is_list_of(node, list):
        if not any(isinstance(cell, dict | list) for cell in node[0]):
            yield _convert_arrays(name, node, parent)
            return
    elif _is_records(node):
        yield _convert_records(name, node)
        return
    elif isinstance(node, dict) and (records := _list_records(node)):
        yield _convert_records(name, records)
        return
    elif isinstance(node, dict) and (columns := _find_parallel_arrays(node)):
        yield JsonTable(name, list(columns), [list(row) for row in zip(*columns.values(), strict=True)])
        return
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _find_tables(child, key, node)
    elif isinstance(node, list):
        for child in node:
            yield from _find_tables(child, name, parent)


def _is_list_of(node: Any, item_type: type) -> bool:
    return isinstance(node, list) and bool(node) and all(isinstance(item, item_type) for item in node)


def _is_records(node: Any) -> bool:
    """Return whether `node` is a list of rows, rather than of containers that each hold a table."""
    return _is_list_of(node, dict) and not any(isinstance(value, list) and value for value in node[0].values())


def _is_keyed_by_date(node: Any) -> bool:
    return isinstance(node, dict) and bool(node) and all(map(_DATE_KEY.match, node))


def _list_records(node: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of an object whose keys are dates, columns or tickers. Empty for any other object."""
    if _is_keyed_by_date(node):
        return [{"date": day} | (row if isinstance(row, dict) else {"value": row}) for day, row in node.items()]
    columns = list(node.values())
    are_columns = all(
        isinstance(column, dict) and column and _is_scalar(next(iter(column.values()))) for column in columns
    )
    if are_columns and (all(map(_is_keyed_by_date, columns)) or all("0" in column for column in columns)):
        records: dict[str, dict[str, Any]] = {}  # pandas' default layout
        for name, column in node.items():
            for key, value in column.items():
                records.setdefault(key, {"date": key} if _DATE_KEY.match(key) else {})[name] = value
        return list(records.values())
    if len(node) > 1 and all(_is_records(rows) and rows[0].keys() == columns[0][0].keys() for rows in columns):
        return [record | {"ticker": ticker} for ticker, rows in node.items() for record in rows]
    return []


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list)


def _convert_records(name: str, records: list[dict[str, Any]]) -> JsonTable:
    records = [dict(_flatten_record(record, "")) for record in records]
    header = list(dict.fromkeys(chain.from_iterable(records)))
    check_shape(len(records), len(header))
    check_limit(len(records) * len(header), MAX_JSON_VALUES, "JSON values")
    return JsonTable(name, header, [list(map(record.get, header)) for record in records])


def _flatten_record(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield the scalars of `record`. A nested object's name prefixes its keys, unless it is the only one."""
    has_one_object = sum(isinstance(value, dict) for value in record.values()) == 1
    for key, value in record.items():
        if isinstance(value, dict):
            is_distinct = has_one_object and value.keys().isdisjoint(record)
            yield from _flatten_record(value, prefix if is_distinct else f"{prefix}{key[:200]} ")
        elif _is_scalar(value):
            yield prefix + key, value


def _convert_arrays(name: str, rows: list[list[Any]], parent: dict[str, Any]) -> JsonTable:
    """Convert a list of rows. Its `parent` may have the column names and, as pandas writes it, the index."""
    width = max(map(len, rows))
    check_limit(len(rows) * width, MAX_JSON_VALUES, "JSON values")
    names = next((parent[key] for key in parent if normalize_name(key) in _HEADER_KEYS), None)
    is_header = isinstance(names, list) and len(names) == width
    header = (
        [str(item.get("name", "") if isinstance(item, dict) else item) for item in names or ()] if is_header else []
    )
    if header and isinstance(index := parent.get("index"), list) and len(index) == len(rows):
        return JsonTable(name, ["", *header], [[label, *row] for label, row in zip(index, rows, strict=True)])
    return JsonTable(name, header, rows)


def _find_parallel_arrays(node: dict[str, Any]) -> dict[str, list[Any]]:
    """Return an array of dates in `node`, and the arrays of the same length in or below it. Empty if there is none."""
    dates = next((array for array in node.values() if _is_scalar_array(array) and _DATE_KEY.match(str(array[0]))), None)
    columns: dict[str, list[Any]] = {}

    def collect_arrays(child: Any, name: str) -> None:
        if _is_scalar_array(child):
            if len(child) == len(dates or ()):
                columns[f"{name}_{len(columns)}" if name in columns else name] = child
        elif isinstance(child, dict | list):
            for key, item in child.items() if isinstance(child, dict) else ((name, item) for item in child):
                collect_arrays(item, key)

    if dates and not any(_is_list_of(child, list) for child in node.values()):
        collect_arrays(node, "")
    return columns if len(columns) > 1 else {}


def _is_scalar_array(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and _is_scalar(node[0])
