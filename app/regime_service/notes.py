"""Conversions between errors and notes, and comparison of notes that ignores their wording."""

from regime_service.errors import format_error
from regimes.errors import FieldValue, Note, RegimesError
from regimes.notes import serialize_fields

RESOLUTION_HINT = "Correct the value, or settle it as a real move, a split or missing."
HISTORICAL_HINT = "To analyze old data, set `historical` in the model's spec."


def error_to_note(error: Exception, prefix: str = "") -> Note:
    """Return `error` as a note whose code is the error's reason, with `prefix` before its text."""
    if isinstance(error, RegimesError):
        return Note(prefix + error.cause, error.reason, error.remedies, **error.fields)
    return Note(prefix + format_error(error), "internal_error")


def wrap_error(error: RegimesError, prefix: str, code: str | None = None, **fields: FieldValue) -> RegimesError:
    """Return `error` with `prefix` before its text and more `fields`. Its reason and remedies are retained."""
    return RegimesError(
        prefix + error.cause, code or error.code, error.remedies, reason=error.reason, **(error.fields | fields)
    )


def is_same_note(first: Note | None, second: Note | None) -> bool:
    """Return whether two notes have the same code and fields."""
    if first is None or second is None:
        return first is second
    return first.code == second.code and serialize_fields(first.fields) == serialize_fields(second.fields)
