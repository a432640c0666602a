"""The earlier periods that resemble a date, and what assets did after them."""

from typing import Any, Literal

from pydantic import BaseModel, Field
lazy import pandas as pd

from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.reporting.reportable import Reportable
from regimes.results.bar_time import BarTime
from regimes.results.evaluation import Interval
lazy from regimes.reporting.report import Report
lazy from regimes.reporting.similar_periods import build_similar_periods_report, plot_similar_periods

DEFAULT_PERIOD_COUNT, MAX_PERIOD_COUNT = 10, 100


class SimilarPeriod(BaseModel, frozen=True):
    """One earlier period."""

    start: BarTime
    end: BarTime
    distance: float = Field(description="From the reference period, in standard deviations of the features")
    outcome_end: BarTime = Field(description="The date `horizon` bars after `end`")
    outcomes: dict[str, float | None] = Field(
        description="Each asset's move from `end` to `outcome_end`; null if it had no price"
    )


class OutcomeSummary(BaseModel, frozen=True):
    """One asset's moves after the similar periods, against its moves after any earlier bar."""

    count: int = Field(description="The number of periods with an outcome")
    mean: float | None
    baseline: float | None = Field(description="The mean move over every earlier horizon")
    excess: Interval | None = Field(
        description="`mean` minus `baseline`, with a 95% Student t interval that holds for all assets jointly; null "
        "with fewer than five outcomes"
    )


class SimilarPeriods(Reportable, NoteModel, frozen=True):
    """The result of `regimes.find_similar_periods`. It uses only data that was known on `as_of`."""

    as_of: BarTime = Field(description="The last bar of the reference period")
    start: BarTime = Field(description="Its first bar")
    length: int = Field(description="The bars in each period")
    horizon: int = Field(description="The bars that each outcome spans")
    features: list[str] = Field(description="The model's features that were compared")
    transform: Literal["log_return", "change"] = Field(description="How outcomes are measured")
    uses_future_data: bool = False
    periods: list[SimilarPeriod] = Field(description="Nearest first. Neither they nor their outcomes overlap")
    outcomes: dict[str, OutcomeSummary] = Field(description="By asset")
    findings: list[Note] = Field(description="The excess moves whose intervals exclude zero, or that there are none")
    notes: list[Note] = Field(description="Revised, excluded and missing data")

    @property
    def frame(self) -> pd.DataFrame:
        """One row per period, indexed by its `end`, with `start`, `distance` and `outcome_<asset>`."""
        rows = [
            {"start": pd.Timestamp(period.start), "distance": period.distance}
            | {f"outcome_{asset}": move for asset, move in period.outcomes.items()}
            for period in self.periods
        ]
        return pd.DataFrame(rows, pd.DatetimeIndex([period.end for period in self.periods], name="date"))

    def build_report(self) -> Report:
        """Return the findings and the tables, independent of the output format."""
        return build_similar_periods_report(self)

    def plot(self) -> Any:
        """Return a Plotly figure of each period's distance and outcomes."""
        return plot_similar_periods(self)
