"""Responses that exist mainly for the dashboard."""

from pydantic import BaseModel, Field

from regime_service.sources.files.options import ReadSummary
from regime_service.spec import ModelSpec
from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results.bar_time import BarTime


class Timeline(BaseModel):
    """A history in columns, rounded for charts. `history` has the exact values."""

    uses_future_data: bool
    dates: list[BarTime] = Field(description="Every bar, with or without an answer")
    close: list[float | None] = Field(description="All null for a panel")
    doubted: list[int] = Field(description="Indices in `dates` of the closes treated as missing")
    states: list[str]
    first: int = Field(description="The index in `dates` at which the lists below begin; they may end early")
    regime: list[int] = Field(description="Indices in `states`")
    signal: list[int] | None = Field(description="Null in a view without a signal")
    probabilities: list[list[float]] = Field(description="One list for each state; smoothed in the `viterbi` view")
    indicators: dict[str, list[float | None]] = Field(
        description="Where the view has them: `next_correlation`, and `stress_within_3_months` and its longer horizons"
    )
    inputs: dict[str, list[float | None]] = Field(
        description="Each secondary input's latest value that was known at each of `dates`, untransformed"
    )
    input_dates: dict[str, list[BarTime | None]] = Field(
        description="For each input, the observation dates of its last two values in `inputs`"
    )


class Preview(BaseModel):
    """How an upload would parse a file."""

    understood: ReadSummary
    prices: str | None = Field(description="The column that a model would use; null until `column` chooses one")
    ends: dict[BarTime, float] = Field(description="That column's first and last few values")


class UnresolvedAnomaly(NoteModel):
    """An anomalous value, stored or rejected, identified as the dataset's `settle` route requires."""

    column: str
    date: BarTime
    message: Note


class ModelDataset(BaseModel):
    """A dataset that a model reads."""

    dataset: str
    series: list[str] = Field(description="Its roles in the model: `prices`, `prices:ASSET` or an input's name")
    is_wide: bool = Field(description="Whether it contains several tickers")
    last_date: BarTime | None = Field(description="Null for a provider's series that has not been fetched")
    others: list[str] = Field(description="The other models that read it")
    unsettled: list[UnresolvedAnomaly]
    columns: list[str] = Field(default=[], description="The stored series that the model reads")
    etag: str | None = Field(default=None, description="For `If-Match` on a write to the dataset")


class ModelSetup(BaseModel):
    """A model's declared spec and the datasets that it reads."""

    name: str
    spec: ModelSpec = Field(description="As last declared, pending or not. Sent back unchanged, it changes nothing")
    feeds: list[ModelDataset] = Field(description="The datasets of the current version")
    etag: str | None = Field(default=None, description="For `If-Match` on an admin request that changes the model")
