"""Datasets, write requests and their results."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StrictBool, StrictFloat, model_validator

from regime_service import limits
from regime_service.schemas import examples
from regime_service.schemas.admin import MAX_INT32
from regime_service.schemas.examples import build_example_config
from regime_service.sources.files.options import ReadSummary
from regime_service.spec import Text
from regimes.data.trading_day import TradingDay
from regimes.errors import Note, RegimesError
from regimes.notes import NoteDetail, NoteModel
from regimes.results import Anomaly
from regimes.results.bar_time import BarTime


class IntradayLayout(BaseModel):
    """How the intraday rows of a dataset are timed."""

    model_config = ConfigDict(frozen=True)

    row_seconds: int = Field(description="The length of a row, of which a model's `bar` is a multiple")
    dated: Literal["start", "end"] = Field(description="Which end of its row a written timestamp marks")
    utc_offset: int | None = Field(description="Of the first write's last row, in seconds; null if the zone is unknown")
    timezone: str | None = Field(default=None, description="The zone of timestamps that are written without an offset")
    last_end: datetime | None = Field(default=None, description="The end of the last row")
    closing_seconds: list[int] = Field(default=[], description="The time of each recent day's last row within that day")


class Dataset(BaseModel):
    """The metadata of a stored dataset."""

    name: str
    revision: int
    columns: list[str]
    first_date: BarTime
    last_date: BarTime
    calendar: str | None = Field(description="The calendar on which its bars are due; null if it is historical")
    input_calendar: str = Field(description="The calendar on which its rows are due when it is a secondary input")
    updated_at: datetime
    ranges: list[str] = Field(default=[], description="Among several tickers, those that also have highs and lows")
    replaced: dict[str, int] = Field(
        default={}, description="For each column that was replaced by a different series, the latest such revision"
    )
    transform_codes: dict[str, int] = Field(default={}, description="By column, from a FRED-MD or FRED-QD file")
    publication_lags: dict[str, int] = Field(default={}, description="By column of a FRED file, in working days")
    trading_day: TradingDay | None = Field(default=None, description="How timestamps are assigned to its dates")
    intraday: IntradayLayout | None = Field(default=None, description="Null unless it also keeps intraday rows")
    intraday_error: NoteDetail | None = Field(default=None, description="Why a write's intraday rows were not kept")
    day_due_at: datetime | None = Field(default=None, description="When a day without its last row becomes a daily bar")


class DatasetState(Dataset):
    """The metadata of a stored dataset, with its entity tag."""

    etag: str | None = Field(default=None, description="For `If-Match` on a write")


class DatasetRevision(BaseModel):
    """One write or anomaly decision. The counts are null for a fetch that release 0.2.0 or earlier stored."""

    revision: int
    at: datetime
    actor: str = Field(description="The key's name and id, or `service` for a fetch")
    kind: str = Field(description="`upload`, `push`, `correct`, `settle`, `revert`, or `refresh` for a fetch")
    added: int | None = Field(description="Dates that gained a value")
    corrected: int | None = Field(description="Dates whose value changed")
    removed: int | None = Field(description="Dates that lost a value")
    detail: dict[str, Any] = Field(description="The request's options, a decision, or a revert's `reverted_to`")


class RevertRequest(BaseModel):
    """A request to restore an earlier revision."""

    model_config = ConfigDict(extra="forbid") | build_example_config({"revision": 1})

    revision: int = Field(ge=1, le=MAX_INT32, strict=True, description="The revision to restore")


class CorrectionEffect(BaseModel):
    """The effect of a correction on one model."""

    changed_days: list[BarTime] = Field(description="Dates whose probabilities or signal changed")
    restated_days: list[BarTime] = Field(description="Earlier published dates that received a new revision")


class IngestionResult(Dataset, NoteModel):
    """The result of a write to a dataset."""

    model_config = build_example_config(examples.INGESTION_RESULT)

    changed: bool = Field(description="False when the dataset already contained all of the rows")
    rows: int = Field(description="Dates received")
    added: int = Field(default=0, description="Dates that gained a value")
    corrected: int = Field(default=0, description="Dates whose value changed")
    removed: int = Field(default=0, description="Dates that lost a value")
    dry_run: bool = Field(default=False, description="Nothing was stored, and `revision` is the current one, or 0")
    overlapping: int | None = Field(default=None, description="In a dry run: dates received that already had a value")
    etag: str | None = Field(default=None, description="In a dry run: for `If-Match` on the write itself")
    restored_versions: dict[str, int] = Field(default={}, description="The model versions that a revert put back")
    models: dict[str, CorrectionEffect] = Field(default={}, description="For each model whose history changed")
    held_back: dict[str, Note] = Field(default={}, description="For each rejected series, the reason")
    doubts: list[Anomaly] = Field(default=[], description="Recent anomalies that were stored and are unresolved")
    behind: list[str] = Field(default=[], description="Models whose update is still pending")
    notes: list[Note] = []
    understood: ReadSummary | None = Field(default=None, description="How a file was parsed")


class ValueRevision(BaseModel):
    """One value received for a date."""

    column: str
    value: float | None
    withdrawn: bool
    revision: int
    arrived_at: datetime


FiniteNumber = Annotated[float, Field(allow_inf_nan=False, strict=True)]
Verdict = Literal["real", "split", "missing"]
SplitRatio = Annotated[float, Field(ge=1e-9, le=1e9)]


class Row(BaseModel):
    """A date or timestamp, and a number for each column. Null marks a date that has no value."""

    model_config = ConfigDict(extra="allow", json_schema_extra={"examples": [{"date": "2019-01-02", "close": 2510.03}]})
    __pydantic_extra__: dict[Text, FiniteNumber | None]

    date: str = Field(
        pattern=r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.0+)?)?(Z|[+-]\d\d:\d\d)?)?$",
        validation_alias=AliasChoices("date", "Date"),
    )


class PushedRow(Row):
    """A date, and a number or null for each column. Any other value, such as `halted` or NaN, is skipped."""

    __pydantic_extra__: dict[Text, StrictFloat | StrictBool | str | None]  # type: ignore[assignment]


class _RowsRequest(BaseModel):
    model_config = ConfigDict(extra="forbid") | build_example_config(examples.ROWS)

    @model_validator(mode="before")
    @classmethod
    def _wrap_bare_rows(cls, data: Any) -> Any:
        """Accept a list of rows, or one row, without the `rows` wrapper."""
        if isinstance(data, dict) and data.keys() & {"date", "Date"}:
            data = [data]
        return {"rows": data} if isinstance(data, list) else data


class PushRequest(_RowsRequest):
    """Rows to add to a dataset, or to correct in it."""

    rows: list[PushedRow] = Field(min_length=1, max_length=limits.MAX_PUSHED_ROWS, fail_fast=True)
    correction: bool = Field(default=False, description="Allow a different value for a stored date")
    confirm: bool = Field(default=False, description="Accept the anomalies in these rows as real values")
    split: SplitRatio | None = Field(default=None, description="These rows follow a split: new shares for each old one")


class AnomalyResolution(BaseModel):
    """The classification of an anomalous value."""

    model_config = ConfigDict(extra="forbid") | build_example_config(
        {"date": "2020-08-31", "verdict": "split", "ratio": 4}
    )

    date: BarTime = Field(description="A date, or the end of an intraday bar")
    column: Text | None = Field(default=None, description="Required when the dataset has several series")
    verdict: Verdict = Field(
        description="`real` accepts the value; `split` rescales the earlier prices; `missing` removes the value"
    )
    ratio: SplitRatio | None = Field(default=None, description="With `split`: new shares for each old one")

    @model_validator(mode="after")
    def _validate_ratio(self) -> Self:
        if (self.verdict == "split") != (self.ratio is not None):
            message = "The verdict `split` requires a `ratio`, such as 4 for a 4-for-1, and no other verdict takes one."
            raise RegimesError(message, reason="ratio_requires_split", verdict=self.verdict, ratio=self.ratio)
        return self


class ScoreRequest(_RowsRequest):
    """Rows to filter with a model, without storing them."""

    rows: list[Row] = Field(
        min_length=1,
        max_length=limits.MAX_SCORED_ROWS,
        fail_fast=True,
        description="Raw values by observation date: `close`, optionally `high` and `low`, and any of "
        "the model's inputs by name",
    )
