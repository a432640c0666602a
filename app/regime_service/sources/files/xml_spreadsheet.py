"""XML Spreadsheet 2003, which fund providers such as iShares serve under the extension xls."""

import io
import re
from typing import Any
from xml.etree import ElementTree

from regime_service.sources.files.options import check_limit, check_shape

_NAMESPACE = "urn:schemas-microsoft-com:office:spreadsheet"
_PREFIX = f"{{{_NAMESPACE}}}"
_BARE_AMPERSAND = re.compile(rb"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)")


def is_xml_spreadsheet(head: bytes) -> bool:
    return head.lstrip().startswith(b"<") and _NAMESPACE.encode() in head


def read_xml_sheets(content: bytes, max_cell_count: int) -> dict[str, list[list[Any]]]:
    """Return the rows of each worksheet by name."""
    # iShares does not escape ampersands. Escaping them also leaves no entity to expand.
    stream = io.BytesIO(_BARE_AMPERSAND.sub(b"&amp;", content.lstrip()))
    sheets: dict[str, list[list[Any]]] = {}
    rows: list[list[Any]] = []
    cell_count = 0
    for _, element in ElementTree.iterparse(stream):
        if element.tag == _PREFIX + "Row":
            row_number = int(element.get(_PREFIX + "Index", len(rows) + 1))
            row = _read_row(element)
            cell_count += max(row_number - len(rows), 1) + len(row)
            check_limit(cell_count, max_cell_count, "cells in its sheets")
            rows += [[]] * (row_number - len(rows) - 1) + [row]
            element.clear()
        elif element.tag == _PREFIX + "Worksheet":
            sheets[element.get(_PREFIX + "Name", f"Sheet{len(sheets) + 1}")], rows = rows, []
    return sheets


def _read_row(element: ElementTree.Element) -> list[Any]:
    row: list[Any] = []
    next_column = 0
    for cell in element.iterfind(_PREFIX + "Cell"):
        column = int(cell.get(_PREFIX + "Index", next_column + 1)) - 1
        check_shape(1, column)
        data = cell.find(_PREFIX + "Data")
        text = "" if data is None else "".join(data.itertext()).strip()
        is_number = data is not None and data.get(_PREFIX + "Type") == "Number" and re.fullmatch(r"-?\d+(\.\d+)?", text)
        row += [""] * (column - len(row)) + [float(text) if is_number else text]
        next_column = column + 1 + int(cell.get(_PREFIX + "MergeAcross", 0))
    return row
