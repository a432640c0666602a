"""The UTC offsets of a file's timestamps, in seconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regime_service.sources.files.grid import CellGrid, Integers, factorize_cells, match_regex

_UNIX_TIME_PATTERN = r"^-?(\d{9,10}|\d{13}|\d{16}|\d{19})(\.\d+)?$"
_OFFSET_PATTERN = r"(?i)(?:z|utc|gmt|(?P<h>[+-]\d\d?):?(?P<m>\d\d)?)$"
_MAX_OFFSET_LENGTH = len("+05:30")


def parse_utc_offsets(grid: CellGrid, column: int, written: Integers) -> Integers | None:
    """Return the UTC offset of each of the `written` times in `column`, or None unless every cell states one."""
    cells = grid.columns[column]
    if pa.types.is_timestamp(cells.type):
        return written - cells.cast(pa.int64()).to_numpy() if cells.type.tz else None
    first_cell = pa.array([grid.get_cell(0, column)])
    if match_regex(first_cell, _UNIX_TIME_PATTERN).all():
        return np.zeros_like(written)
    if not match_regex(first_cell, r":\d\d.*" + _OFFSET_PATTERN).all():
        return None
    # The last characters have few distinct values, so parsing them is cheap.
    endings, ending_indices = factorize_cells(pc.utf8_slice_codeunits(grid.get_text(column), -_MAX_OFFSET_LENGTH))
    groups = pc.extract_regex(endings, _OFFSET_PATTERN)
    if groups.null_count:
        return None
    offsets = [
        (-1 if group["h"].startswith("-") else 1) * (abs(int(group["h"] or 0)) * 3600 + int(group["m"] or 0) * 60)
        for group in groups.to_pylist()
    ]
    return np.asarray(np.array(offsets)[ending_indices])
