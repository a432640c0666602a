"""The append-only log of published answers (regime estimates).

Consecutive answers have nearly identical JSON. So a model's first answer under each version, called the basis, is
stored uncompressed, and later answers are compressed with DEFLATE using the basis as the preset dictionary.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime

import sqlalchemy as sa

from regime_service.schemas import Answer
from regime_service.store.database import WriteTransaction
from regime_service.store.tables import answers, withholdings
from regime_service.times import to_sort_key
from regimes.errors import Note

_RAW_DEFLATE_WBITS = -15
_basis_answers = answers.alias("basis")
JSON_COLUMNS = answers.c.body, answers.c.packed, _basis_answers.c.body


def join_basis(rows: sa.FromClause) -> sa.Join:
    """Join `rows`, which must include the answers table, to each answer's basis, as `JSON_COLUMNS` requires."""
    return rows.outerjoin(_basis_answers, answers.c.basis == _basis_answers.c.id)


_SELECT_JSON = sa.select(*JSON_COLUMNS).select_from(join_basis(answers))
_SELECT_JSON_BY_DATE_RANGE = _SELECT_JSON.where(
    answers.c.model == sa.bindparam("model"), answers.c.day.between(sa.bindparam("start"), sa.bindparam("end"))
).order_by(answers.c.day, answers.c.revision)
_SELECT_LAST_ID = sa.select(sa.func.max(answers.c.id))
_SELECT_BASES = sa.select(answers.c.id, answers.c.body).where(answers.c.id.in_(sa.bindparam("ids", expanding=True)))
_SELECT_REVISIONS = (
    sa.select(answers.c.model, answers.c.day, answers.c.revision)
    .where(
        answers.c.model.in_(sa.bindparam("models", expanding=True)),
        answers.c.day.in_(sa.bindparam("days", expanding=True)),
    )
    .order_by(answers.c.revision)
)


@dataclass
class AnswerLogEntry:
    """An answer to append. `append_answers` sets its revision and publication time, `id` and `text`."""

    answer: Answer
    basis: int | None  # the id of the compression dictionary's entry; None to store the answer uncompressed
    served: bool = True  # False for an earlier day that a correction restates
    id: int = 0
    text: str = ""  # the JSON of `answer`


def append_answers(tx: WriteTransaction, entries: Sequence[AnswerLogEntry]) -> None:
    """Store each answer as the next revision for its model and date, and update `entries` in place."""
    if not entries:
        return
    parameters = {
        "models": list({entry.answer.model for entry in entries}),
        "days": list({entry.answer.as_of for entry in entries}),
    }
    revisions = {(model, day): last for model, day, last in tx.db.execute(_SELECT_REVISIONS, parameters)}
    bases = {
        row.id: row.body
        for row in tx.db.execute(_SELECT_BASES, {"ids": [entry.basis for entry in entries if entry.basis]})
    }
    rows = []
    for entry_id, entry in enumerate(entries, get_last_answer_id(tx.db) + 1):
        model, day = key = entry.answer.model, entry.answer.as_of
        revisions[key] = revisions.get(key, 0) + 1
        publication = {"revision": revisions[key], "published_at": tx.now}
        entry.answer = entry.answer.model_copy(update={**publication, "origin": "published"})
        entry.id, entry.text = entry_id, entry.answer.model_dump_json()
        packed = _compress_json(entry.text, bases[entry.basis]) if entry.basis else None
        content = {"body": "" if packed else entry.text, "packed": packed, "basis": entry.basis}
        rows.append({"id": entry_id, "model": model, "day": day, "served": entry.served, **publication, **content})
    tx.db.execute(answers.insert(), rows)


def get_last_answer_id(db: sa.Connection) -> int:
    return db.scalar(_SELECT_LAST_ID) or 0


def decode_answer_json(body: str, packed: bytes | None, basis: str) -> str:
    """Return an answer's JSON, given the values of `JSON_COLUMNS`."""
    return zlib.decompressobj(_RAW_DEFLATE_WBITS, basis.encode()).decompress(packed).decode() if packed else body


def list_answers(db: sa.Connection, model: str, start: date = date.min, end: date = date.max) -> list[Answer]:
    """Return every revision from `start` to `end` inclusive, ordered by date and then revision."""
    rows = db.execute(_SELECT_JSON_BY_DATE_RANGE, {"model": model, "start": start, "end": end})
    return [Answer.model_validate_json(decode_answer_json(*row)) for row in rows]


def list_restated_dates(db: sa.Connection, model: str, after_id: int) -> list[date]:
    """Return the dates that were restated by entries whose id is greater than `after_id`."""
    query = sa.select(answers.c.day).where(answers.c.id > after_id, answers.c.model == model, ~answers.c.served)
    return sorted(set(db.scalars(query)), key=to_sort_key)


def find_answer_served_at(db: sa.Connection, model: str, timestamp: datetime) -> Answer | None:
    """Return the answer that was being served at `timestamp`, marked stale if the model was suspended then."""
    query = _SELECT_JSON.where(answers.c.model == model, answers.c.served, answers.c.published_at <= timestamp)
    row = db.execute(query.order_by(answers.c.id.desc()).limit(1)).first()
    reason_query = sa.select(withholdings.c.reason).where(withholdings.c.model == model, withholdings.c.at <= timestamp)
    reason = db.scalar(reason_query.order_by(withholdings.c.serial.desc()).limit(1))
    return None if row is None else Answer.model_validate_json(decode_answer_json(*row)).mark_stale(reason)


def record_withholding(tx: WriteTransaction, model: str, reason: Note | None) -> None:
    """Log that the answers of `model` are suspended from now on for `reason`, or resumed if it is None."""
    tx.db.execute(withholdings.insert(), {"model": model, "serial": tx.serial, "at": tx.now, "reason": reason})


def _compress_json(text: str, basis: str) -> bytes:
    compressor = zlib.compressobj(wbits=_RAW_DEFLATE_WBITS, memLevel=4, zdict=basis.encode())
    return compressor.compress(text.encode()) + compressor.flush()
