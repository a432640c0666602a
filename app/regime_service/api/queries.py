"""Query parameters. An unknown one is an error, so that a misspelled `version` is not silently ignored."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Annotated, Literal, Self

from fastapi import Query
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from regime_service.limits import MAX_DATE, MAX_LISTED_ROWS, MAX_TAGS, MIN_DATE
from regime_service.schemas import MAX_INT32, EventType, HistoryView
from regime_service.schemas.monitoring import ForecastView
from regime_service.schemas.webhooks import MAX_EVENT_ID
from regime_service.spec import Name, Source, Text
from regimes.constants import MAX_ASSETS
from regimes.errors import RegimesError
from regimes.results.risk_validation import MAX_HORIZON_COUNT
from regimes.results.similar_periods import DEFAULT_PERIOD_COUNT

_DATETIME_ADAPTER = TypeAdapter(datetime)


def _parse_date(value: object) -> object:
    """Accept a date, or a timestamp in ISO form or in milliseconds, which is how Grafana sends its time range."""
    if isinstance(value, str):
        with suppress(ValueError):
            return date.fromisoformat(value)
        if value.isdigit() and len(value) < 9:
            raise RegimesError("Write a date as YYYY-MM-DD.", reason="invalid_date")
        return _DATETIME_ADAPTER.validate_python(_restore_offset_sign(value))
    return value


def _clamp_date(day: date) -> date:
    if isinstance(day, datetime):
        return day if MIN_DATE <= day.date() <= MAX_DATE else _clamp_date(day.date())
    return min(max(day, MIN_DATE), MAX_DATE)


def _restore_offset_sign(value: object) -> object:
    """An offset's `+` that was not escaped in the URL arrives as a space."""
    return re.sub(r"(?<=:\d\d)(\.\d+)? (?=\d\d:\d\d$)", r"\1+", value) if isinstance(value, str) else value


def _split_commas(values: object) -> object:
    """Accept a comma-separated list as well as a repeated parameter."""
    return [part for value in values for part in str(value).split(",")] if isinstance(values, list) else values


def _convert_to_utc(instant: datetime) -> datetime:
    if instant.tzinfo is None or instant.date() != _clamp_date(instant.date()):
        raise RegimesError("Write a timestamp with its zone, such as 2020-03-16T21:00:00Z.", reason="invalid_timestamp")
    return instant.astimezone(UTC)


def _is_after(start: date, end: date) -> bool:
    """Compare two timestamps of the same kind, and otherwise their dates."""
    if isinstance(start, datetime) and isinstance(end, datetime) and bool(start.tzinfo) == bool(end.tzinfo):
        return start > end
    return start.toordinal() > end.toordinal()


QueryDate = Annotated[date | datetime, BeforeValidator(_parse_date), AfterValidator(_clamp_date)]
PositiveInt32 = Annotated[int, Field(ge=1, le=MAX_INT32)]
TableFormat = Literal["csv", "parquet"]
ResponseFormat = Annotated[Literal["json", TableFormat], Field(description="`csv` and `parquet` give only the table")]
PageLimit = Annotated[int, Query(ge=1, le=MAX_LISTED_ROWS)]


class VersionQuery(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    version: PositiveInt32 | None = Field(default=None, description="By default, the current one")
    allow_stale: bool = Field(
        default=False, description="Make `regime` and `forecast` return 200 with the status `stale`, rather than 503"
    )


class RegimeQuery(VersionQuery):
    as_of: QueryDate | None = Field(
        default=None,
        description="The answer published for this date or instant, or else that of the walk-forward history",
    )
    revision: PositiveInt32 | None = Field(default=None, description="With `as_of`. By default, the last for that date")
    known_at: Annotated[datetime, BeforeValidator(_restore_offset_sign), AfterValidator(_convert_to_utc)] | None = (
        Field(default=None, description="The answer that was served at this timestamp")
    )

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.known_at and (self.as_of or self.version):
            message = "`known_at` determines the date and the version, so omit `as_of` and `version`."
            raise RegimesError(message, reason="conflicting_parameters")
        if self.revision and not self.as_of:
            raise RegimesError("`revision` requires `as_of`.", reason="revision_requires_as_of")
        return self


class ForecastQuery(VersionQuery):
    horizon: PositiveInt32 = Field(default=1, description="Bars ahead, up to one year")
    paths: int = Field(default=0, ge=0, le=MAX_INT32, description="Scenario paths to include")
    seed: int = Field(default=0, ge=0, le=MAX_INT32)
    as_of: QueryDate | None = Field(default=None, description="Forecast from this date, with its fit")


class TransitionsQuery(VersionQuery):
    steps: int = Field(default=1, ge=0, le=1_000_000, description="Bars ahead")
    as_of: QueryDate | None = Field(default=None, description="Start from this date, with its fit")


class EvaluationQuery(VersionQuery):
    start: QueryDate | None = Field(default=None, description="The first date to score")
    horizons: Annotated[tuple[PositiveInt32, ...], BeforeValidator(_split_commas)] = Field(
        default=(), max_length=MAX_HORIZON_COUNT, description="Bars, such as `5,10,21`. By default, ten trading days"
    )
    format: Literal["json", "html"] = Field(default="json", description="`html` is a self-contained report")
    view: ForecastView = Field(default="walk_forward", description="`published` scores the forecasts that were served")

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.view == "published" and (self.version or set(self.horizons) - {1}):
            message = "The published forecasts are for one bar, by every version, so omit `horizons` and `version`."
            raise RegimesError(message, reason="conflicting_parameters")
        return self


class MonitoringQuery(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    start: QueryDate | None = Field(default=None, description="The first close to score. It does not affect `alert`")


class TimelineQuery(VersionQuery):
    view: Literal["walk_forward", "smoothed", "viterbi"] = "walk_forward"


class DateRangeQuery(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    start: QueryDate | None = Field(default=None, description="A date, an ISO timestamp, or milliseconds since 1970")
    end: QueryDate | None = Field(default=None, description="Inclusive")

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.start and self.end and _is_after(self.start, self.end):
            message = f"`start` ({self.start}) is after `end` ({self.end})."
            raise RegimesError(message, reason="start_after_end", start=self.start, end=self.end)
        return self


class TableQuery(VersionQuery):
    format: ResponseFormat = "json"


class RowsQuery(DateRangeQuery, TableQuery):
    pass


class HistoryQuery(RowsQuery):
    view: HistoryView = "walk_forward"


class CovarianceQuery(TableQuery):
    horizon: PositiveInt32 = Field(default=1, description="Bars ahead, up to one quarter")
    regime: Text | None = Field(
        default=None, description="From today's state, condition on this regime on the next bar"
    )
    historical: bool = Field(default=False, description="Use the past average of `regime` instead of today's state")


class ScenariosQuery(CovarianceQuery):
    paths: PositiveInt32 = Field(default=1000, description="The number of scenarios")
    seed: int = Field(default=0, ge=0, le=MAX_INT32)


_Assets = Annotated[
    tuple[Text, ...],
    BeforeValidator(_split_commas),
    Field(max_length=MAX_ASSETS, description="Columns of `source`, or sources. By default, all its columns"),
]


class MomentsQuery(VersionQuery):
    source: Source
    column: Text | None = Field(default=None, description="One column of `source`")
    assets: _Assets = ()
    transform: Literal["log_return", "change"] = Field(default="log_return", description="`change` for a rate")
    label: Literal["regime", "signal"] = Field(default="regime", description="What the bars are grouped by")


class SimilarPeriodsQuery(TableQuery):
    as_of: QueryDate | None = Field(
        default=None, description="The end of the reference period. By default, the last bar"
    )
    source: Source | None = Field(default=None, description="The prices of the outcomes. By default, the model's own")
    assets: _Assets = ()
    count: PositiveInt32 = Field(default=DEFAULT_PERIOD_COUNT, description="The maximum number of periods")
    length: PositiveInt32 | None = Field(
        default=None, description="Bars in a period. By default a month, and at least 3"
    )
    horizon: PositiveInt32 | None = Field(default=None, description="Bars in an outcome, with the same default")


class MetadataQuery(BaseModel):
    model_config = ConfigDict(frozen=True)

    owner: Text | None = Field(default=None, description="Only the models with this owner")
    tag: tuple[Text, ...] = Field(default=(), max_length=MAX_TAGS, description="Only the models with all of these tags")


class UniverseQuery(MetadataQuery):
    model_config = ConfigDict(frozen=True, extra="forbid")

    prefix: Name | None = Field(default=None, description="Only the models whose names have this prefix")


class ScreenQuery(UniverseQuery):
    sort: Text = Field(default="model", description="A field of the rows, or `p_<regime>`. Prefix `-` for descending")
    signal: Text | None = Field(default=None, description="List only the rows with this signal")
    limit: Annotated[int, Field(ge=0)] | None = Field(default=None, description="The maximum number of rows")
    allow_stale: bool = Field(default=False, description="Show stale models' last answers. They are still not counted")
    format: ResponseFormat = "json"


class BreadthQuery(UniverseQuery, DateRangeQuery):
    changes: int = Field(default=50, ge=0, le=10_000, description="How many of the latest signal changes to list")
    format: ResponseFormat = "json"


class SignalsQuery(UniverseQuery, DateRangeQuery):
    columns: int = Field(
        default=260, ge=1, le=100_000, description="The maximum number of dates, evenly spaced and ending at the last"
    )


class EventsQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: set[Name] = Field(default=set(), description="Only these models, which need not exist yet")
    type: set[EventType] = Field(default=set(), description="By default all but `signal_change`, which overlaps others")
    after: int | None = Field(
        default=None, ge=0, le=MAX_EVENT_ID, description="Start after this id; 0 for the whole log"
    )
