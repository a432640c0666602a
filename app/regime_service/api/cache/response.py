"""An HTTP response that is serialized once and sent many times."""

import hashlib
import io
from collections.abc import Mapping
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from fastapi import Response
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send
lazy import pyarrow
lazy from pyarrow import parquet

from regime_service.api.queries import TableFormat
from regime_service.sources.files.options import escape_spreadsheet_formula

# The document declares only JSON, since generated clients would type the body as a union of every declared format.
TABLE_RESPONSES: dict[int | str, dict[str, Any]] = {200: {"description": "JSON, or the table that `format` selects"}}


class CachedResponse(Response):
    """A response with an ETag. Concurrent requests share it, so it must not be modified.

    `answer_of` names the model if this is the response that `ModelStateCache` keeps for that model's current answer.
    """

    def __init__(
        self,
        body: bytes,
        media_type: str = "application/json",
        headers: Mapping[str, str] | None = None,
        *,
        answer_of: str | None = None,
    ) -> None:
        etag = f'"{hashlib.sha256(body).hexdigest()[:24]}"'
        # `no-cache` makes clients revalidate on every use, because an answer can become stale without changing.
        self._not_modified_headers = {**(headers or {}), "ETag": etag, "Cache-Control": "no-cache"}
        self._etag, self.answer_of, self.nbytes = etag.encode(), answer_of, len(body)
        super().__init__(body, headers=self._not_modified_headers, media_type=media_type)

    @classmethod
    def from_json(cls, content: Any, *, answer_of: str | None = None) -> Self:
        """Serialize `content` as JSON, with null for non-finite numbers."""
        return cls(to_json(content, inf_nan_mode="null"), answer_of=answer_of)

    @classmethod
    def from_frame(cls, rows: pd.DataFrame, table_format: TableFormat, *, uses_future_data: bool) -> Self:
        """Serialize `rows`, adding a `uses_future_data` column if it has none."""
        return cls.from_table(
            rows.assign(uses_future_data=rows.get("uses_future_data", uses_future_data)), table_format
        )

    @classmethod
    def from_table(
        cls, table: pd.DataFrame, table_format: TableFormat, headers: Mapping[str, str] | None = None
    ) -> Self:
        """Serialize `table` with its index as the first column. In CSV, text is escaped for spreadsheets."""
        if table_format == "parquet":
            if isinstance(table.index, pd.DatetimeIndex) and table.index.tz is None:
                table = table.set_axis(table.index.astype("date32[pyarrow]"))
            columns = pyarrow.Table.from_pandas(table.reset_index(), preserve_index=False).replace_schema_metadata()
            parquet.write_table(columns, buffer := io.BytesIO())
            return cls(buffer.getvalue(), "application/vnd.apache.parquet", headers)
        cells = table.reset_index(allow_duplicates=True).rename(columns=escape_spreadsheet_formula)
        text = pd.concat([_format_cells(column) for _, column in cells.items()], axis=1).to_csv(
            index=False, lineterminator="\n"
        )
        return cls(text.encode(), "text/csv", headers)

    @classmethod
    def from_html_report(cls, document: str) -> Self:
        """Serve `document` in a sandbox, so that its scripts cannot read the dashboard's API key."""
        return cls(document.encode(), "text/html", {"Content-Security-Policy": "sandbox allow-scripts"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send the body, or 304 if the request's `If-None-Match` has this ETag."""
        client_etags = b",".join([value for name, value in scope["headers"] if name == b"if-none-match"])
        if scope["method"] in ("GET", "HEAD") and (client_etags == b"*" or self._etag in client_etags):
            await Response(status_code=304, headers=self._not_modified_headers)(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": 200, "headers": [*self.raw_headers]})
            await send({"type": "http.response.body", "body": self.body})


def _format_cells(column: pd.Series) -> pd.Series:
    """Escape text, and give numbers their shortest round-trip digits. msgspec is ten times as fast as pandas."""
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        instants = column.dt.tz_convert(None).to_numpy("datetime64[s]")
        return pd.Series(np.datetime_as_string(instants, timezone="UTC"), column.index, object, column.name)
    if column.dtype == float and len(column):
        cells = msgspec.json.encode(column.tolist())[1:-1].decode().replace("null", "").split(",")
        return pd.Series(cells, column.index, object, column.name)
    texts = (value for value in column.unique() if isinstance(value, str)) if column.dtype.kind == "O" else ()
    escaped = {text: safe for text in texts if (safe := escape_spreadsheet_formula(text)) != text}
    return column.replace(escaped) if escaped else column
