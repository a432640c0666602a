"""Column types that store a note with its code, fields and remedies.

Formats before 0004 stored only the text. Such a value is loaded as a note with the code `unspecified`.
"""

from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError

from regimes.errors import Note
from regimes.notes import NoteDetail


class NoteColumn(sa.TypeDecorator[Note]):
    """A note, stored as JSON in a text column."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else _to_detail(value).model_dump_json()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Note | None:
        if value is None:
            return None
        try:
            return NoteDetail.model_validate_json(value).to_note()
        except ValidationError:
            return Note(value)


class NoteListColumn(sa.TypeDecorator[list[Note]]):
    """A list of notes, stored in a JSON column."""

    impl = sa.JSON
    cache_ok = True

    def process_bind_param(self, value: list[Note] | None, dialect: sa.Dialect) -> list[dict[str, Any]]:
        return [_to_detail(note).model_dump() for note in value or ()]

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> list[Note]:
        return [Note(item) if isinstance(item, str) else NoteDetail(**item).to_note() for item in value or ()]


def _to_detail(text: str) -> NoteDetail:
    return NoteDetail.from_note(text if isinstance(text, Note) else Note(text))
