"""The record of published forecasts with their scores, and the running summary that is stored with each model."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import sqlalchemy as sa

from regime_service.store.database import WriteTransaction
from regime_service.store.tables import forecasts
from regimes.arrays import Matrix
from regimes.data.averages import EMPTY_AVERAGE
from regimes.evaluation.forecast_record import PublishedForecast
from regimes.evaluation.sequential import SequentialState
from regimes.results.filter_state import MovingAverageState
from regimes.results.risk_validation import BASEL_FORECASTS

_RECENT_FIELDS = ("pit", "variance", "baseline_variance", "log_return")
_RECENT_DTYPE = np.dtype("<f4")
_SELECT_RECORD = (
    sa.select(forecasts.c.version, *forecasts.c[PublishedForecast._fields])
    .where(forecasts.c.model == sa.bindparam("model"), forecasts.c.record == sa.bindparam("record"))
    .order_by(forecasts.c.as_of)
)


class ForecastRow(NamedTuple):
    """A forecast in a model's record."""

    model: str
    record: int
    version: int
    forecast: PublishedForecast
    is_stored: bool = False  # whether it replaces an unscored row


class MonitorState(msgspec.Struct, frozen=True):
    """What scoring the next forecast and reporting metrics need from the earlier forecasts. Field names are stored."""

    record: int = 1  # A model starts a new record when it is given other prices.
    served: ForecastRow | None = None  # the forecast of the served answer, which awaits its bar
    last_origin: int | None = None  # the day number of the last forecast in the record
    baseline: MovingAverageState = EMPTY_AVERAGE  # at the close of the served answer
    tests: SequentialState = SequentialState()
    scored_count: int = 0
    recent: bytes = b""  # `_RECENT_FIELDS` of the last `BASEL_FORECASTS` scored forecasts

    @classmethod
    def decode(cls, encoded: bytes | None) -> MonitorState:
        return _DECODER.decode(encoded) if encoded else cls()

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def append_recent(self, forecast: PublishedForecast) -> bytes:
        """Return `recent` with a scored `forecast` added."""
        row = np.array([getattr(forecast, name) for name in _RECENT_FIELDS], _RECENT_DTYPE).tobytes()
        return (self.recent + row)[-BASEL_FORECASTS * len(row) :]

    def get_recent_columns(self) -> Matrix:
        """Return the (4, T) PITs, variances, baseline variances and returns in `recent`."""
        return np.frombuffer(self.recent, _RECENT_DTYPE).reshape(-1, len(_RECENT_FIELDS)).T.astype(np.float64)


_DECODER = msgspec.msgpack.Decoder(MonitorState)


def save_forecasts(tx: WriteTransaction, rows: Sequence[ForecastRow]) -> None:
    """Append `rows`. A scored row is never replaced."""
    for row in rows:
        if row.is_stored:
            unscored = forecasts.delete().filter_by(model=row.model, record=row.record, as_of=row.forecast.as_of)
            tx.db.execute(unscored.where(forecasts.c.pit.is_(None)))
    if rows:
        values = [
            {"model": model, "record": record, "version": version, **forecast._asdict()}
            for model, record, version, forecast, _ in rows
        ]
        tx.db.execute(forecasts.insert(), values)


def list_forecasts(db: sa.Connection, model: str, record: int, *, unscored: bool = False) -> list[ForecastRow]:
    """Return a record's forecasts, oldest first; or only those whose return was anomalous or missing."""
    query = _SELECT_RECORD.where(forecasts.c.pit.is_(None)) if unscored else _SELECT_RECORD
    return [
        ForecastRow(model, record, version, PublishedForecast(*fields), is_stored=True)
        for version, *fields in db.execute(query, {"model": model, "record": record})
    ]
