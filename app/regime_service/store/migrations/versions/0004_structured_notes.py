"""Store the reasons for rejected bars and suspended answers as notes, with a code and fields.

Earlier formats stored only text, in the wording that this module matches. Logs and finished jobs keep that text.
"""

import json
import re
from contextlib import suppress

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_OLD_HINT = " Correct it, or use the dataset's `settle` to call it a real move, a split or missing."
_NEW_HINT = " Correct the value, or settle it as a real move, a split or missing."
_REPLACED_SERIES = re.compile(r"Revision (\d+) of `(.+)` made `(.+)` another series than the one that version (\d+) ")


def upgrade() -> None:
    db = op.get_bind()
    holds = sa.table("holds", sa.column("dataset"), sa.column("series"), sa.column("day"), sa.column("reason"))
    models = sa.table("models", sa.column("name"), sa.column("withheld"), sa.column("answer", sa.Text))
    for dataset, series, day, text in db.execute(holds.select()).all():
        note = _encode_note(text.removesuffix(_OLD_HINT), "rejected_bar", series=series, date=str(day))
        db.execute(holds.update().where(holds.c.dataset == dataset, holds.c.series == series).values(reason=note))
    for name, text, _ in db.execute(models.select().where(models.c.withheld.is_not(None))).all():
        db.execute(models.update().where(models.c.name == name).values(withheld=_convert_suspension_reason(text)))
    for name, _, answer in db.execute(models.select().where(models.c.answer.contains(_OLD_HINT))).all():
        with suppress(ValueError):  # A corrupt answer is reported to its readers.
            db.execute(models.update().where(models.c.name == name).values(answer=_add_note_details(answer)))


def _add_note_details(answer_json: str) -> str:
    """Add `needs_resolution` to the detail of a served answer. A basket has no other record of a rejected bar."""
    answer = json.loads(answer_json)
    code = "anomalous_price" if answer.get("status") == "stale" else "excluded_data"
    detail = {"code": code, "cause": answer.get("detail"), "fields": {"needs_resolution": True}}
    return json.dumps(answer | {"note_details": {"detail": [detail]}})


def _convert_suspension_reason(text: str) -> str:
    if text.endswith(_OLD_HINT):
        return _encode_note(text.removesuffix(_OLD_HINT) + _NEW_HINT, "rejected_bar", needs_resolution=True)
    if match := _REPLACED_SERIES.search(text):
        fields = {"revision": int(match[1]), "dataset": match[2], "series": match[3], "version": int(match[4])}
        return _encode_note(text, "replaced_series", **fields)
    return _encode_note(text, "unspecified")


def _encode_note(cause: str, code: str, **fields: object) -> str:
    return json.dumps({"code": code, "cause": cause, "fields": fields})
