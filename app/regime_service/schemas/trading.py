"""Backtests, similar periods and what-if analyses of a served model. None stores anything."""

import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, TypeAdapter, WithJsonSchema

from regime_service.schemas.answers import Status
from regime_service.schemas.views import VersionResponse
from regime_service.spec import Source, Text
from regime_service.times import TimeBound
from regimes.constants import MAX_ASSETS
from regimes.results.backtest import DEFAULT_COST, DEFAULT_DELAY, Allocation, Backtest, WeightBasis
from regimes.results.similar_periods import SimilarPeriods
from regimes.results.what_if import WhatIf


def _document_as(annotation: Any) -> WithJsonSchema:
    """Document a field as `annotation`, but leave validation to the library, whose errors name the regime and asset."""
    return WithJsonSchema(TypeAdapter(annotation).json_schema())


class BacktestRequest(BaseModel):
    """An allocation rule and its trading assumptions."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        json_schema_extra={"examples": [{"weights": {"calm": 1, "elevated": 0.6, "stress": 0.2}}]},
    )

    weights: Annotated[JsonValue, _document_as(dict[str, Allocation] | list[Allocation])] = Field(
        description="The share of capital to hold in each regime, by name or in order. With several assets, each is a "
        "mapping by asset, or a multiple of equal weights"
    )
    source: Source | None = Field(default=None, description="The stored prices to trade. By default, the model's own")
    assets: list[Text] = Field(
        default=[], max_length=MAX_ASSETS, description="Columns of `source`, or sources. By default, all its columns"
    )
    on: WeightBasis = Field(
        default="signal", description="With `probabilities`, the regimes' weights are mixed by them"
    )
    cost: float = Field(default=DEFAULT_COST, description="As a fraction of the value traded")
    delay: int = Field(
        default=DEFAULT_DELAY, description="Closes from a signal to its trade; 0 trades at the same close"
    )
    cash: float = Field(default=0.0, description="The annual rate that cash earns and borrowing costs, as a fraction")
    start: TimeBound | None = Field(default=None, description="The first signal to act on")
    end: TimeBound | None = None
    hold: Annotated[JsonValue, _document_as(Allocation)] = Field(
        default=1.0, description="The allocation of the baselines"
    )
    target_volatility: float | None = Field(default=None, description="By default, the volatility of `hold` to date")
    view: Literal["walk_forward", "published"] = "walk_forward"


class ModelBacktest(Backtest, VersionResponse):
    """A backtest on a served model's history."""

    view: Literal["walk_forward", "published"]


class ModelSimilarPeriods(SimilarPeriods, VersionResponse):
    """The earlier periods that resemble a date, in a served model's features."""

    status: Status = Field(description="That of the current answer, or `historical` for an earlier date")


class WhatIfRequest(BaseModel):
    """Hypothetical values of the next bar."""

    model_config = ConfigDict(frozen=True, extra="forbid", json_schema_extra={"examples": [{"returns": [-0.03, 0.03]}]})

    returns: list[float] = Field(default=[], description="Log returns from the last close")
    prices: list[float] = Field(default=[], description="Closes; their scenarios follow those of `returns`")
    high: float | None = Field(default=None, description="The bar's highest price so far")
    low: float | None = None
    date: TimeBound | None = Field(default=None, description="By default, the calendar's next session")
    confirm: bool = Field(default=False, description="Accept a close that a push would flag as an anomaly")
    flips: bool = Field(default=True, description="Whether to search for the closes at which the signal changes")


class ModelWhatIf(WhatIf, VersionResponse):
    """A what-if analysis of a served model."""

    status: Status
    valid_until: datetime.datetime | None = Field(
        description="When the next bar is overdue; null for a historical dataset"
    )
