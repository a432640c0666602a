"""Risk forecasts for a portfolio of several assets."""

from pydantic import BaseModel, Field

from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results.bar_time import BarTime
from regimes.stored import StoredModel


class Risk(BaseModel, frozen=True):
    """The risk of the positions over the horizon, in the units of the weights. Log returns have zero drift."""

    volatility: float = Field(description="Of the weighted sum of log returns, over the whole horizon")
    value_at_risk: dict[str, float] = Field(
        description="The loss in the positions' value that is exceeded with probability `1%` and `5%`"
    )
    expected_shortfall: dict[str, float] = Field(description="The mean loss beyond each value at risk")
    contributions: dict[str, float] = Field(
        description="Each asset's contribution to `volatility`. They sum to it, and a hedge's is negative"
    )


class PortfolioRisk(Risk, NoteModel, StoredModel):
    """The risk forecast for a set of weights, overall and conditional on each regime."""

    as_of: BarTime = Field(description="The forecast origin")
    horizon: int = Field(description="Bars ahead")
    weights: dict[str, float]
    by_regime: dict[str, Risk] = Field(description="The risk from today's state, given the regime of the next bar")
    probabilities: dict[str, float] = Field(
        default={}, description="Of each regime on the next bar: the weights that mix `by_regime` into the forecast"
    )
    historical_by_regime: dict[str, Risk] | None = Field(
        default=None, description="With `historical`: the risk at each regime's past average, held for the horizon"
    )
    unreliable_assets: list[str] = Field(
        default=[], description="The held assets whose latest prices are missing or anomalous"
    )
    notes: list[Note] = Field(description="Anomalous or missing data at this close, apart from assets not held")
