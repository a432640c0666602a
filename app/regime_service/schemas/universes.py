"""Responses about a universe: all models whose prices come from one dataset or provider."""

import datetime

from pydantic import BaseModel, Field
lazy import pandas as pd

from regimes.constants import CriterionName
from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results.bar_time import BarTime


class UniverseSize(BaseModel):
    """The number of models in one universe, and their owners and tags."""

    dataset: str = Field(description="An uploaded dataset, or a provider such as `yahoo` for all of its symbols")
    models: int
    owners: list[str] = Field(description="Of its models, for the `owner` filter")
    tags: list[str] = Field(description="Of its models, for the `tag` filter")


class Universes(BaseModel):
    """All universes."""

    universes: list[UniverseSize]


class ScreenRow(BaseModel):
    """One model. While it is not counted, the fields from `signal` on are null unless `allow_stale` is set."""

    model: str
    column: str | None = Field(description="Its column of the dataset, or its provider's symbol")
    status: str = Field(description="The model's status; also `stale` if its historical prices end before the others'")
    detail: str | None
    as_of: BarTime | None = None
    version: int | None = None
    signal: str | None = None
    signal_since: BarTime | None = None
    signal_previous: str | None = None
    regime: str | None = None
    probability: float | None = Field(default=None, description="Of `regime`")
    probabilities: dict[str, float] = {}
    next_volatility: float | None = None
    annual_volatility: float | None = Field(default=None, description="`next_volatility`, annualised")
    out_of_range: bool | None = None
    by: CriterionName | None = Field(
        default=None, description="By `level`, the volatilities are in the series' own units"
    )


class UniverseResponse(BaseModel):
    """The fields common to responses about one universe."""

    dataset: str
    signals: list[str] = Field(description="Every signal that one of its models can give")
    risks: list[float] = Field(
        description="For each of `signals`, from 0 for a model's safest to 1 for its riskiest; the maximum over models"
    )


class Screen(UniverseResponse):
    """The current answer of each model, and the share of models with each signal."""

    as_of: BarTime | None = Field(description="The latest close of any model")
    models: int
    counted: int = Field(description="The models whose answer is not stale")
    stale: int = Field(description="The models with overdue or anomalous prices, or a pending update")
    unanswered: int = Field(description="The models with no current version")
    historical: list[str] = Field(default=[], description="The models of historical data, whether counted or not")
    valid_until: datetime.datetime | None = Field(
        default=None, description="When the first counted answer expires; null if all of them are historical"
    )
    counts: dict[str, int] = Field(description="Counted models, by signal")
    breadth: dict[str, float] = Field(description="Each signal's share of the counted models; empty if there are none")
    rows: list[ScreenRow]

    @property
    def frame(self) -> pd.DataFrame:
        """The rows by model, with `p_<regime>` for their probabilities."""
        scalar_fields = [name for name in ScreenRow.model_fields if name != "probabilities"]
        probabilities = {f"p_{name}": [row.probabilities.get(name) for row in self.rows] for name in self.signals}
        return (
            pd.DataFrame(map(vars, self.rows), columns=scalar_fields)
            .join(pd.DataFrame(probabilities))
            .set_index("model")
        )


class BreadthRow(BaseModel):
    """The share of models with each signal at one close."""

    date: datetime.date
    counted: int
    stale: int = Field(description="Models whose history has begun, but whose price is missing or anomalous")
    breadth: dict[str, float]


class SignalChange(BaseModel):
    """A change of one model's signal."""

    date: datetime.date
    model: str
    signal: str
    previous: str


class UniverseHistory(UniverseResponse, NoteModel):
    """The breadth at each close, and the latest signal changes."""

    uses_future_data: bool = Field(description="Always false, but the current membership has survivorship bias")
    replaying: int = Field(description="Models whose walk-forward history is not computed yet, and is omitted")
    notes: list[Note] = Field(description="Which of those need a retrain, because their job failed or was cancelled")
    rows: list[BreadthRow] = Field(description="Oldest first")
    changes: list[SignalChange] = Field(description="The latest changes in the date range, newest first")

    @property
    def frame(self) -> pd.DataFrame:
        """The rows by date, with `share_<signal>` columns."""
        columns = {
            **{f"share_{name}": [row.breadth.get(name) for row in self.rows] for name in self.signals},
            **{name: [getattr(row, name) for row in self.rows] for name in ("counted", "stale")},
        }
        frame = pd.DataFrame(columns, pd.DatetimeIndex([row.date for row in self.rows], name="date"))
        frame.attrs = {"replaying": self.replaying, "notes": self.notes}
        return frame


class UniverseSignals(UniverseResponse):
    """The signal of each model by date, in a compact encoding."""

    dates: list[datetime.date]
    rows: dict[str, str] = Field(
        description="For each model, one character per date: the index in `signals` in base 36, or `.` for none"
    )
