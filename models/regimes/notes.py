"""JSON serialization of the codes, fields and remedies of notes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, get_args

from pydantic import BaseModel, Field, JsonValue, TypeAdapter, computed_field, model_validator
from pydantic_core import to_jsonable_python

from regimes.errors import FieldValue, Note, Remedy


class RemedyDetail(BaseModel):
    """An option that resolves an error, or changes what a note reports."""

    option: str
    condition: str = Field(description="When to use the option, as the opening clause of a sentence")
    value: str | None = Field(default=None, description="The value or an upper-case placeholder; null for a flag")

    @classmethod
    def from_remedy(cls, remedy: Remedy) -> Self:
        return cls(**remedy._asdict())

    def to_remedy(self) -> Remedy:
        return Remedy(self.option, self.condition, self.value)


class NoteDetail(BaseModel):
    """The machine-readable form of a note."""

    code: str
    cause: str = Field(description="The note's text without its remedies")
    fields: dict[str, JsonValue] = Field(default={}, description="The values that the text reports")
    remedies: list[RemedyDetail] = []

    @classmethod
    def from_note(cls, note: Note) -> Self:
        remedies = [RemedyDetail.from_remedy(remedy) for remedy in note.remedies]
        return cls(code=note.code, cause=note.cause, fields=serialize_fields(note.fields), remedies=remedies)

    def to_note(self) -> Note:
        note = Note(self.cause, self.code, [remedy.to_remedy() for remedy in self.remedies])
        note.fields = dict[str, Any](self.fields)
        return note


_NOTE_DETAILS_ADAPTER = TypeAdapter(dict[str, list[NoteDetail]])


def serialize_fields(fields: dict[str, FieldValue]) -> dict[str, JsonValue]:
    """Convert the fields of an error or note to JSON values: dates to ISO strings, NumPy scalars to numbers."""
    values: dict[str, JsonValue] = to_jsonable_python(
        fields, inf_nan_mode="null", fallback=lambda value: value.tolist()
    )
    return values


def describe_notes(values: Mapping[str, Any]) -> dict[str, list[NoteDetail]]:
    """Build `note_details` from `values`, each a message, a list or mapping of messages, or None."""
    notes_by_path: dict[str, list[str]] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            notes_by_path |= {f"{name}.{key}": [note] for key, note in value.items()}
        elif value:
            notes_by_path[name] = [value] if isinstance(value, str) else value
    return {
        path: [NoteDetail.from_note(note if isinstance(note, Note) else Note(note)) for note in notes]
        for path, notes in notes_by_path.items()
    }


class NoteModel(BaseModel):
    """Base of models with `Note`, `list[Note]` or `dict[str, Note]` fields, whose attributes it keeps through JSON."""

    note_field_names: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        cls.note_field_names = tuple(
            name for name, field in cls.model_fields.items() if Note in (field.annotation, *get_args(field.annotation))
        )

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def note_details(self) -> dict[str, list[NoteDetail]]:
        """For each non-empty field of messages, the code, fields and remedies of each message, in order.

        The message under `KEY` in a mapping is listed as `FIELD.KEY`.
        """
        return describe_notes({name: getattr(self, name) for name in self.note_field_names})

    @model_validator(mode="before")
    @classmethod
    def _restore_notes(cls, data: Any) -> Any:
        if not isinstance(data, dict) or "note_details" not in data:
            return data
        data = dict(data)
        for path, details in _NOTE_DETAILS_ADAPTER.validate_python(data.pop("note_details") or {}).items():
            name, _, key = path.partition(".")
            if name not in cls.note_field_names:
                continue
            match data.get(name):
                case str() as text:
                    [data[name]] = _attach_details([text], details)
                case list() | tuple() as texts:
                    data[name] = _attach_details(texts, details)
                case dict() as texts if key in texts:
                    data[name] = {**texts, key: _attach_details([texts[key]], details)[0]}
        return data


def _attach_details(texts: Sequence[Any], details: list[NoteDetail]) -> list[Any]:
    """Replace each of `texts` with the note of `details` that has the same text. An edited text is left as it is."""
    notes_by_text: dict[str, list[Note]] = {}
    for detail in reversed(details):
        note = detail.to_note()
        notes_by_text.setdefault(note, []).append(note)
    return [notes.pop() if isinstance(text, str) and (notes := notes_by_text.get(text)) else text for text in texts]
