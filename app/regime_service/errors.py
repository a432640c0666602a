"""Conversion of pydantic validation errors and unexpected exceptions to errors for users."""

import math
import traceback
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field, JsonValue, ValidationError

from regimes.errors import RegimesError
from regimes.notes import serialize_fields

_MAX_ERRORS_IN_MESSAGE = 5
_MAX_LISTED_ERRORS = 100
_MAX_FIELD_LENGTH, _MAX_VALUE_LENGTH = 120, 60
_REQUEST_PARTS = ("body", "query", "path")


class FieldError(BaseModel):
    """A field that failed validation."""

    field: str = Field(description="`location` joined by dots, or `body` for the whole input", examples=["models.0"])
    location: list[str | int] = Field(description="The keys and list indices that lead to the field")
    code: str = Field(description="A pydantic error type, or the reason of a check", examples=["missing"])
    message: str
    value: str | int | float | bool | None = Field(description="The rejected value if it is a scalar; may be truncated")
    fields: dict[str, JsonValue] = Field(description="The violated constraint, or the values that `message` reports")


class InvalidFieldsError(RegimesError):
    """Input that failed schema validation. `field_errors` lists the failing fields."""

    field_errors: Sequence[FieldError] = ()


def format_error(error: Exception) -> str:
    """Format `error` for users and the log. An unexpected exception's message is omitted, as it may quote a secret.

    The reference is a hash of where it was raised, so a recurring error has the same text and causes no new event.
    """
    if isinstance(error, RegimesError):
        return str(error)
    origin = [type(error).__name__, *traceback.format_tb(error.__traceback__, limit=-3)]
    reference = zlib.crc32("".join(origin).encode())
    return f"An unexpected error occurred in the service. Its log has the details under the reference {reference:08x}."


def validate_input[Model: BaseModel](schema: type[Model], values: dict[str, Any]) -> Model:
    """Validate user input against `schema`, raising `InvalidFieldsError` on failure."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise convert_validation_errors(error.errors()) from None


def convert_validation_errors(errors: Sequence[Mapping[str, Any]], code: str = "invalid_input") -> InvalidFieldsError:
    """Convert pydantic's `errors` to one error with the reason `invalid_fields`."""
    field_errors = [_convert_field_error(error) for error in errors[:_MAX_LISTED_ERRORS]]
    names = list(dict.fromkeys(error.field for error in field_errors))
    result = InvalidFieldsError(format_validation_errors(errors), code, reason="invalid_fields", names=names)
    result.field_errors = field_errors
    return result


def format_validation_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """Format the first few of pydantic's `errors`, each with its field and value."""

    def format_field_error(error: FieldError) -> str:
        value = "" if error.value is None else f" (got {error.value!r:.{_MAX_VALUE_LENGTH}})"
        return f"`{error.field}`: {error.message}{value}."

    return " ".join(format_field_error(_convert_field_error(error)) for error in errors[:_MAX_ERRORS_IN_MESSAGE])


def _convert_field_error(error: Mapping[str, Any]) -> FieldError:
    location = [
        part if isinstance(part, int) else _truncate(part, _MAX_FIELD_LENGTH)
        for part in error["loc"]
        if part not in _REQUEST_PARTS and not _is_union_member_tag(part)
    ]
    context = error.get("ctx", {})
    if isinstance(cause := context.get("error"), RegimesError):
        code, fields = cause.reason, cause.fields
    else:
        code, fields = error["type"], {name: _to_scalar(value) for name, value in context.items() if name != "error"}
    # For a validator's `ValueError`, pydantic's own message adds a prefix that means nothing to users.
    message = str(cause) if cause and error["type"] == "value_error" else error["msg"]
    return FieldError(
        field=".".join(map(str, location))[:_MAX_FIELD_LENGTH] or "body",
        location=location,
        code=code,
        message=message.rstrip("."),
        value=_to_scalar(error.get("input")),
        fields=serialize_fields(fields),
    )


def _is_union_member_tag(part: str | int) -> bool:
    """Whether `part` names the member of a union that pydantic tried, as in `states.literal['auto']`."""
    return isinstance(part, str) and (part == "constrained-int" or part.startswith(("literal[", "list[")))


def _to_scalar(value: object) -> str | int | float | None:
    if isinstance(value, str):
        return _truncate(value, 4 * _MAX_VALUE_LENGTH)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, int | float) else None


def _truncate(text: str, max_length: int) -> str:
    """Shorten `text` and escape lone surrogates, which JSON cannot encode."""
    return text[:max_length].encode(errors="backslashreplace").decode()
