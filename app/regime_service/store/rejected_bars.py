"""New bars that were rejected as anomalous, at most one per series.

The answers of the dependent models are suspended until the anomaly is resolved or a later write supersedes the bar.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import sqlalchemy as sa

from regime_service.store.database import WriteTransaction
from regime_service.store.datasets import Points
from regime_service.store.tables import holds
from regime_service.times import parse_time
from regimes.errors import Note
from regimes.notes import NoteDetail

_SELECT_BY_DATASET = holds.select().where(holds.c.dataset == sa.bindparam("dataset"))


@dataclass(frozen=True)
class RejectedBar:
    """A row of the `holds` table."""

    series: str
    day: date
    reason: Note
    rows: dict[str, Points]  # all rejected points, by column


def get_rejected_bars(db: sa.Connection, dataset: str) -> dict[str, RejectedBar]:
    """Return the rejected bars of `dataset`, by series."""
    return {
        row.series: RejectedBar(row.series, row.day, row.reason, _decode_rows(row.rows))
        for row in db.execute(_SELECT_BY_DATASET, {"dataset": dataset})
    }


def update_rejected_bars(
    tx: WriteTransaction, dataset: str, added_bars: Sequence[RejectedBar], cleared_series: Collection[str]
) -> None:
    """Delete the rejected bars of `cleared_series`, and insert or replace `added_bars`."""
    if deleted_series := [*cleared_series, *(bar.series for bar in added_bars)]:
        tx.db.execute(holds.delete().where(holds.c.dataset == dataset, holds.c.series.in_(deleted_series)))
    if rows := [{**vars(bar), "dataset": dataset, "rows": _encode_rows(bar.rows)} for bar in added_bars]:
        tx.db.execute(holds.insert(), rows)


def encode_rejected_bars(bars: Iterable[RejectedBar]) -> str:
    """Return `bars` as JSON, in series order."""
    return json.dumps(
        sorted(
            [bar.series, str(bar.day), NoteDetail.from_note(bar.reason).model_dump_json(), _encode_rows(bar.rows)]
            for bar in bars
        )
    )


def decode_rejected_bars(text: str) -> list[RejectedBar]:
    return [
        RejectedBar(series, parse_time(day), NoteDetail.model_validate_json(reason).to_note(), _decode_rows(rows))
        for series, day, reason, rows in json.loads(text)
    ]


def _encode_rows(rows: dict[str, Points]) -> str:
    return json.dumps({name: points.tolist() for name, points in rows.items()})


def _decode_rows(text: str) -> dict[str, Points]:
    return {name: np.reshape(points, (-1, 2)) for name, points in json.loads(text).items()}
