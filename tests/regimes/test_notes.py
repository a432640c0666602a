"""Restoring the codes, fields and remedies of notes from `note_details`."""

import pytest
from pydantic import ValidationError

from regimes.errors import Note, Remedy
from regimes.notes import NoteModel


class NotedResult(NoteModel):
    detail: Note | None
    notes: list[Note]
    by_series: dict[str, Note]


RESULT = NotedResult(
    detail=Note("The bar is late.", "late_bar", [Remedy("confirm", "If this is correct")], days=2),
    notes=[Note("A row was dropped.", "dropped_row", row=row) for row in (3, 4)],
    by_series={"BRK.B": Note("It has a gap.", "gap")},
)


def test_json_round_trip_preserves_note_details():
    restored = NotedResult.model_validate_json(RESULT.model_dump_json())
    assert restored == RESULT
    assert restored.note_details == RESULT.note_details


def test_edited_text_takes_precedence_over_note_details():
    edits = {"detail": "Edited.", "notes": ["Added.", "A row was dropped."], "by_series": {"GE": "It has a gap."}}
    restored = NotedResult.model_validate(RESULT.model_dump() | edits)
    assert restored.model_dump(exclude={"note_details"}) == edits
    assert [note.code for note in restored.notes] == ["unspecified", "dropped_row"]


@pytest.mark.parametrize("note_details", [None, {}, {"detail": []}, {"notes": []}])
def test_empty_note_details_preserve_the_text(note_details):
    assert NotedResult.model_validate(RESULT.model_dump() | {"note_details": note_details}) == RESULT


@pytest.mark.parametrize("note_details", ["text", [1], {"notes": 3}, {"notes": [{}]}])
def test_malformed_note_details_raise_validation_error(note_details):
    with pytest.raises(ValidationError):
        NotedResult.model_validate(RESULT.model_dump() | {"note_details": note_details})
