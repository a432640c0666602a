"""Responses computed from one version of a model."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, WithJsonSchema

from regime_service.schemas import examples
from regime_service.schemas.answers import Status
from regime_service.schemas.examples import build_example_config
from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results import Evaluation, Segment, StateSummary, Transitions
from regimes.results.bar_time import BarTime
from regimes.results.forecast import Forecast
from regimes.results.uncertainty import Uncertainty

HistoryView = Literal["walk_forward", "published", "filtered", "smoothed"]
_ROW_SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "string"} for name in ("date", "regime")},
    "required": ["date", "regime"],
    "additionalProperties": {"type": ["number", "string", "boolean", "null"]},
}


class VersionResponse(BaseModel):
    """The model and version that a response was computed from."""

    model: str
    version: int


class RowsResponse(VersionResponse):
    """A table with one row per bar."""

    states: list[str]
    uses_future_data: bool = Field(description="Whether any row uses data from after its own close")
    rows: list[Annotated[dict[str, Any], WithJsonSchema(_ROW_SCHEMA)]] = Field(
        description="Flat rows, oldest first",
        examples=[[{"date": "2018-12-31", "regime": "stress", "p_calm": 0.01, "p_stress": 0.99}]],
    )


class Viterbi(RowsResponse):
    """The most likely regime sequence."""

    model_config = build_example_config(examples.VITERBI)

    segments: list[Segment]


class ScoreResponse(Viterbi, NoteModel):
    """Filtered probabilities for the rows of a request."""

    notes: list[Note] = Field(default=[], description="Which values were treated as missing")


class History(Viterbi, NoteModel):
    """The regime and its probabilities at each bar."""

    model_config = build_example_config(examples.HISTORY)

    view: HistoryView
    notes: list[Note] = Field(
        default=[], description="Why the history is empty or ends early; which prices are treated as missing"
    )
    segments: list[Segment] = Field(description="Runs of the signal where the view has one, else of the regime")


class States(VersionResponse):
    """The statistics of each regime."""

    model_config = build_example_config(examples.STATES)

    states: list[StateSummary]
    trained_from: BarTime
    trained_through: BarTime
    periods_per_year: float = Field(description="252 for daily bars, 365 for a 24/7 market, 52 weekly, 12 monthly")
    deviations: dict[str, float] = Field(default={}, description="Each column's standard deviation over all regimes")


class ModelTransitions(Transitions, VersionResponse):
    """The transition probabilities of a served model."""

    model_config = build_example_config(examples.TRANSITIONS)

    status: Status | None = Field(default=None, description="That of the answer from which `current_matrix` starts")


class ModelForecast(Forecast, VersionResponse):
    """The forecast of a served model."""

    model_config = build_example_config(examples.FORECAST)

    version: int | None = Field(description="Null for a walk-forward date")  # type: ignore[assignment]
    uses_future_data: bool = False
    status: Status
    valid_until: datetime | None = Field(description="When the next bar is overdue; null for a historical dataset")


class ModelEvaluation(Evaluation, VersionResponse):
    """The walk-forward evaluation of a served model."""


class ModelUncertainty(Uncertainty, VersionResponse):
    """The credible intervals of a served model."""
