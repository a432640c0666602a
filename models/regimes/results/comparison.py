"""How a retrained model differs from the one before it."""

from pydantic import BaseModel, Field

from regimes.errors import Note
from regimes.notes import NoteModel


class ComparedValue(BaseModel, frozen=True):
    """One metric of both models; null where a model has none."""

    current: float | None
    candidate: float | None


class Comparison(NoteModel, frozen=True):
    """How a candidate differs from the model that it would replace."""

    current_regime: str = Field(description="At the last bar")
    candidate_regime: str = Field(description="At the last bar")
    relabelled: float | None = Field(description="The fraction of common bars whose filtered regime differs")
    annual_volatility: dict[str, ComparedValue] = Field(description="Of each state")
    recent_log_score: ComparedValue = Field(
        description="Mean log density of the next return, in percent, over the last year; higher is better. "
        "It is biased upward on training bars"
    )
    starts_agreeing: ComparedValue = Field(description="Initializations that reached the best optimum")
    shifts: list[Note] = Field(description="Changes in the meaning of the regime names; empty if there are none")
