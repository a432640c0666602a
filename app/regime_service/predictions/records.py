"""Read-only queries about what a model published: its answers, and the scores of their forecasts."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import sqlalchemy as sa

from regime_service.predictions.intraday_bars import get_clock
from regime_service.store import answer_log, forecasts, models, versions
from regime_service.store.forecasts import MonitorState
from regime_service.store.versions import Version
from regimes.data.times import to_time_index, to_time_number
from regimes.evaluation.forecast_record import build_record, evaluate_record, monitor_record
from regimes.filtering.causal_filter import VALUE_AT_RISK_LEVEL
from regimes.results import Evaluation
from regimes.results.monitoring import Monitoring

_ANSWER_COLUMNS = (
    *("regime", "signal", "next_volatility", "value_at_risk"),
    *("status", "version", "revision", "cause", "published_at"),
)
# Only some criteria have these, so each is a column only if an answer has it.
_OPTIONAL_COLUMNS = ("stress_within_3_months", "stress_within_6_months", "stress_within_12_months", "next_correlation")


def load_forecast_record(db: sa.Connection, name: str, start: date | None = None) -> pd.DataFrame:
    """Return the forecasts that the model `name` published from `start`, for the prices that it reads now."""
    rows = forecasts.list_forecasts(db, name, _get_monitor_state(db, name).record)
    record = build_record([row.forecast for row in rows]).assign(version=[row.version for row in rows])
    if start is None:
        return record
    model = models.get_model(db, name)
    version = versions.find_valid_version(db, name, model.version)
    return record[
        record["as_of"] >= get_clock(version.spec if version else model.served_spec).parse_bound(start, "start")
    ]


def monitor_model(db: sa.Connection, name: str, start: date | None) -> Monitoring:
    return monitor_record(load_forecast_record(db, name, start), _get_monitor_state(db, name).tests)


def evaluate_published_forecasts(db: sa.Connection, version: Version, start: date | None) -> Evaluation:
    record = load_forecast_record(db, version.model, start)
    return evaluate_record(record, version, record["version"].nunique())


def load_published_rows(db: sa.Connection, version: Version) -> pd.DataFrame:
    """Return a row for each revision of each answer of the model of `version`, on its kind of bars.

    As in the walk-forward history, `return`, `pit` and `breach` score the previous date's forecast.
    """
    name, clock = version.model, get_clock(version.spec)
    answers = [
        answer
        for answer in answer_log.list_answers(db, name)
        if isinstance(answer.as_of, datetime) == clock.is_intraday
    ]
    rows = pd.DataFrame(
        [
            {
                **{column: getattr(answer, column) for column in _ANSWER_COLUMNS},
                **{f"p_{state}": probability for state, probability in answer.probabilities.items()},
                **{column: value for column in _OPTIONAL_COLUMNS if (value := getattr(answer, column)) is not None},
                "published_at": answer.published_at and answer.published_at.isoformat(),
                "uses_future_data": answer.uses_future_data,
            }
            for answer in answers
        ],
        index=to_time_index(np.array([to_time_number(answer.as_of) for answer in answers], np.int64), clock.zone),
        columns=None if answers else list(_ANSWER_COLUMNS),
    )
    record = load_forecast_record(db, name).dropna(subset="pit").drop_duplicates("end")
    scores = record.set_index("end").reindex([to_time_number(answer.as_of) for answer in answers])
    pits = scores["pit"].to_numpy()
    return rows.astype({"value_at_risk": np.float64}).assign(
        **{"return": scores["log_return"].to_numpy()}, pit=pits, breach=pits < VALUE_AT_RISK_LEVEL
    )


def _get_monitor_state(db: sa.Connection, name: str) -> MonitorState:
    model = models.find_model(db, name)
    return MonitorState.decode(model.monitor if model else None)
