"""The answer (a model's published regime estimate for one bar), and the problem document."""

from datetime import date, datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from regime_service.errors import FieldError
from regime_service.schemas import examples
from regime_service.schemas.examples import build_example_config
from regime_service.times import is_in_future
from regimes.constants import Transform
from regimes.errors import Note
from regimes.notes import NoteModel, RemedyDetail
from regimes.results import RegimeEstimate
from regimes.results.bar_time import BarTime

Status = Literal["ok", "degraded", "stale", "historical"]
Cause = Literal["market", "correction", "model"]
EventType = Literal[
    "answer", "regime_change", "signal_change", "promotion", "held", "status", "correction", "monitoring"
]


class InputStatus(BaseModel):
    """The state of one input series when an answer was computed."""

    model_config = ConfigDict(frozen=True)

    source: str = Field(examples=["h15:ted"])
    series: str = Field(description="A description of the source series")
    transform: Transform | None = None
    lag: int = Field(description="Trading days from an observation to its publication")
    last_date: BarTime = Field(description="The date of the last stored row when the answer was computed")
    used: BarTime | None = Field(description="The date of the observation that this answer used; null for none")
    late: bool = Field(default=False, description="A row is overdue, so the input was omitted")
    end: date | None = Field(default=None, description="The last date of a series that has ended, and is not awaited")


class Answer(RegimeEstimate, NoteModel):
    """The regime estimate at one close, with its model, version and status."""

    model_config = build_example_config(examples.ANSWER)

    model: str = Field(examples=["spx"])
    version: int | None = Field(description="Null for a date answered by the walk-forward history", examples=[3])
    status: Status
    detail: Note | None = Field(
        default=None, description="Why the status is `degraded`, or `stale` for a cause other than an overdue bar"
    )
    valid_until: datetime | None = Field(description="When the next bar is overdue; null for a historical dataset")
    inputs: dict[str, InputStatus] = Field(description="`prices` and each secondary input, or a panel's series")
    next_as_of: date | None = Field(
        default=None, description="The date of a panel's next bar, if its data is stored and awaits its publication lag"
    )
    uses_future_data: bool = Field(description="True only when a later correction has restated this date")
    origin: Literal["published", "replay", "pinned"] = Field(
        default="pinned",
        description="`published` comes from the log; `replay` from the walk-forward history, for a date on which "
        "nothing was published; `pinned` from a version other than the current one",
    )
    revision: int | None = Field(default=None, description="Numbers the published answers for this date, from 1")
    published_at: datetime | None = None
    cause: Cause | None = Field(default=None, description="Why it was published")

    def get_status_at(self, instant: datetime) -> Status:
        """Return the status at `instant`, which is `stale` after `valid_until` and before the date `as_of`."""
        is_invalid = self.valid_until and (instant > self.valid_until or is_in_future(self.as_of, instant))
        return "stale" if is_invalid else self.status

    def mark_stale(self, reason: str | None) -> Self:
        """Return a copy with the status `stale` and `reason` as its detail, or this answer if `reason` is None."""
        return self.model_copy(update={"status": "stale", "detail": reason}) if reason else self

    def with_status_at(self, instant: datetime) -> Self:
        """Return a copy with the status that applies at `instant`."""
        return self.model_copy(update={"status": self.get_status_at(instant)})


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    model_config = build_example_config(examples.PROBLEM)

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="The stable error category", examples=["unknown_model"])
    detail: str = Field(description="The cause and its remedies, as text")
    cause: str = Field(default="", description="`detail` without its advice on routes and parameters")
    remedies: dict[str, str] = Field(default={}, description="Options that resolve the error, and when to use each")
    remedy_details: list[RemedyDetail] = Field(default=[], description="`remedies`, with the value to set for each")
    reason: str = Field(default="", description="The specific check that failed, where several share a `code`")
    fields: dict[str, JsonValue] = Field(default={}, description="The values that `cause` reports")
    errors: list[FieldError] = Field(default=[], description="With the reason `invalid_fields`: each failing field")
    last_good: Answer | None = Field(default=None, description="With the code `stale`: the last answer")
