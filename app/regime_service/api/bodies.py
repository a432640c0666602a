"""Parsing of a request body, as validated JSON or as a file."""

from collections.abc import Callable
from typing import Any

import pyarrow
from fastapi import Request
from pydantic import ValidationError
from pydantic_core import from_json

from regime_service import limits
from regime_service.errors import convert_validation_errors
from regime_service.sources.files import read_table
from regime_service.sources.files.options import ReadOptions, ReadSummary
from regime_service.sources.table import SourceTable
from regimes.data.trading_day import TradingDay
from regimes.errors import RegimesError


def describe_file_body(or_json: dict[str, Any] | None = None) -> dict[str, Any]:
    """Build the OpenAPI `requestBody` of a route that accepts a file and, with `or_json`, also that JSON content."""
    file = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
    return {"requestBody": {"content": {"application/json": or_json, **file} if or_json else file, "required": True}}


def is_json(body: bytes) -> bool:
    return body.lstrip().startswith((b"{", b"["))


def parse_json_body[T](body: bytes, validate: Callable[[Any], T], *, allow_nan: bool = False) -> T:
    """Decode `body` and pass it to `validate`. Raise `invalid_request` or `too_large` on failure."""
    try:
        return validate(_decode_json(body, allow_nan=allow_nan))
    except ValidationError as error:
        raise _convert_validation_error(error) from None


def parse_file_body(
    request: Request, body: bytes, options: ReadOptions, trading_day: TradingDay | None = None
) -> tuple[SourceTable, ReadSummary]:
    reject_multipart(request)
    try:
        return read_table(body, options, trading_day)
    finally:
        # Arrow's pool would otherwise retain the parsing buffers, several times the file's size.
        pyarrow.default_memory_pool().release_unused()


def reject_multipart(request: Request) -> None:
    if request.headers.get("content-type", "").startswith("multipart/"):
        message = "Send the file as the raw body, not as a multipart form: curl --data-binary @FILE."
        raise RegimesError(message, reason="multipart_body")


def _decode_json(body: bytes, *, allow_nan: bool) -> Any:
    if sum(map(body.count, b",[{")) > (limit := limits.MAX_JSON_CELLS):
        message = f"The body contains more than {limit:,} values, which is the limit."
        raise RegimesError(message, "too_large", reason="too_many_values", limit=limit)
    # Unlike the standard parser, this one limits nesting, and rejects NaN and invalid Unicode.
    try:
        return from_json(body, allow_inf_nan=allow_nan)
    except ValueError as error:
        message = f"The body is not valid JSON (no NaN, nesting up to {limits.MAX_JSON_DEPTH} levels): {error}."
        raise RegimesError(message, "invalid_request", reason="invalid_json") from error


def _convert_validation_error(error: ValidationError) -> RegimesError:
    # `error.errors()` builds every entry, which would use far more memory than the body.
    if (count := error.error_count()) > 10_000:
        message = f"The body has {count:,} validation errors. /docs shows its schema."
        return RegimesError(message, "invalid_request", reason="too_many_invalid_fields", count=count)
    return convert_validation_errors(error.errors(), "invalid_request")
