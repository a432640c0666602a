"""The accuracy of the one-bar forecasts that a model published."""

from typing import Literal

from pydantic import BaseModel, Field

from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results.bar_time import BarTime
from regimes.results.evaluation import Interval
from regimes.results.risk_validation import Validation, ValidationOutcome

AlertOutcome = Literal["understated", "overstated"]
SequentialTestName = Literal["high_volatility", "frequent_breaches", "low_volatility"]


class ForecastAccuracy(BaseModel, frozen=True):
    """Scores of a run of forecasts. They are null if there is none. QLIKE is of returns in percent."""

    forecast_count: int
    breach_count: int = Field(description="Losses that exceeded the 1% value at risk")
    breach_rate: float | None = Field(description="Near 0.01 for a correct model")
    qlike: float | None = Field(description="Mean of log v + r²/v, for variance v and return r; lower is better")
    baseline_qlike: float | None = Field(description="The same for an EWMA of squared returns with a decay of 0.94")


class Monitoring(ForecastAccuracy, NoteModel):
    """The scores and tests of a model's published forecasts."""

    outcome: ValidationOutcome = Field(description="That of `alert` if there is one, and otherwise of `validation`")
    alert: SequentialTestName | None = Field(
        description="The sequential test that currently rejects the model. Unlike `outcome`, it allows for being "
        "checked after every bar and over many models"
    )
    alert_levels: dict[SequentialTestName, float] = Field(
        description="The evidence for each sequential test, from 0 to 1. An alert is raised at 1 and cleared below 0.5"
    )
    findings: list[Note] = Field(description="A summary, starting with the outcome")
    start: BarTime | None = Field(description="The close of the first scored forecast")
    end: BarTime | None = Field(description="The close that the last scored forecast was for")
    qlike_gain: Interval | None = Field(description="`baseline_qlike` minus `qlike`; positive favors the model")
    rolling: dict[int, ForecastAccuracy] = Field(description="Over the latest 21, 63 and 250 forecasts")
    validation: Validation | None = Field(description="The backtests of `evaluation`; null with under 10 forecasts")
