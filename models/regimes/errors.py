"""Errors and notes for users. Each carries a code and fields, so that no caller has to parse its text."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date
from typing import Any, NamedTuple, Self

lazy from pydantic_core import CoreSchema, core_schema

type FieldValue = str | int | float | bool | date | Sequence[FieldValue] | None


class Remedy(NamedTuple):
    """An option that resolves an error or changes what a note reports.

    Attributes
    ----------
    option : str
        The option's name as a Python keyword and query parameter, such as ``confirm``.
    condition : str
        When to use it, as the opening clause of a sentence, such as ``If the values are correct``.
    value : str or None
        The value to set, or an upper-case placeholder for it. None for a boolean flag.
    """

    option: str
    condition: str
    value: str | None = None


def format_keyword(remedy: Remedy) -> str:
    """Format the option of `remedy` for a Python caller."""
    return f"`{remedy.option}`" if remedy.value is None else f"`{remedy.option}={remedy.value}`"


def format_message(cause: str, remedies: Iterable[Remedy], format_option: Callable[[Remedy], str]) -> str:
    """Append one sentence for each of `remedies` to `cause`. Each interface supplies its own `format_option`."""
    return " ".join([cause, *(f"{remedy.condition}, try again with {format_option(remedy)}." for remedy in remedies)])


class RegimesError(ValueError):
    """Input or a request that cannot be used.

    Parameters
    ----------
    message : str
        The cause, naming the parameter and its value, with no advice that is specific to one interface.
    code : str
        The stable error category, which also determines the HTTP status.
    remedies : iterable of Remedy
        Options with which the call would succeed.
    reason : str, optional
        The specific check that failed, where several share a `code`. Defaults to `code`.
    **fields
        The values that `message` reports.
    """

    def __init__(
        self,
        message: str,
        code: str = "invalid_input",
        remedies: Iterable[Remedy] = (),
        *,
        reason: str | None = None,
        **fields: FieldValue,
    ) -> None:
        super().__init__(message)
        self.cause, self.code, self.reason = message, code, reason or code
        self.remedies, self.fields = tuple(remedies), fields

    def __str__(self) -> str:
        return format_message(self.cause, self.remedies, format_keyword)

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle without calling the constructor, whose parameters differ between subclasses."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class Note(str):
    """A message attached to a result. It is a string, with the attributes of a `RegimesError`.

    Parameters
    ----------
    cause : str
        The text, without `remedies`. The string value includes them.
    code : str
        A stable identifier. Notes that were stored as plain text have the code ``unspecified``.
    remedies : iterable of Remedy
        Options that change the reported behaviour.
    **fields
        The values that `cause` reports.
    """

    cause: str
    code: str
    remedies: tuple[Remedy, ...]
    fields: dict[str, FieldValue]

    def __new__(
        cls, cause: str, code: str = "unspecified", /, remedies: Iterable[Remedy] = (), **fields: FieldValue
    ) -> Self:
        remedies = tuple(remedies)
        note = super().__new__(cls, format_message(cause, remedies, format_keyword))
        note.cause, note.code, note.remedies, note.fields = cause, code, remedies, fields
        return note

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, _handler: Any) -> CoreSchema:
        """Validate and serialize as a string. `regimes.notes.NoteModel` serializes the other attributes."""
        return core_schema.no_info_wrap_validator_function(
            lambda value, validate: value if isinstance(value, cls) else cls(validate(value)), core_schema.str_schema()
        )


def format_names(names: Sequence[str], max_count: int = 10) -> str:
    """Quote the first `max_count` of `names`, and count the rest."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(f"`{name[:60]}`" for name in names[:max_count]) + remainder
