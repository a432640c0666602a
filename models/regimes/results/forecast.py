"""Multi-bar forecasts from one close."""

from pydantic import BaseModel, Field

from regimes.results.bar_time import BarTime


class Outlook(BaseModel, frozen=True):
    """The forecast over the next `horizon` bars. Returns are cumulative log returns, as fractions, not annualized.

    For a model by level they are changes, in the series' own units. A panel has no return, so those fields are null.
    """

    horizon: int = Field(description="Bars ahead")
    probabilities: dict[str, float] = Field(description="Of each regime, on the last of those bars")
    stress_probability: float | None = Field(
        description="The probability of the riskiest regime on at least one of those bars; null beyond one bar for "
        "a mixture, which does not model how regimes persist"
    )
    expected_return: float | None
    volatility: float | None = Field(description="Standard deviation of the return over the whole horizon")
    value_at_risk: dict[str, float] | None = Field(
        description="The loss exceeded with probability `1%` and `5%`. Losses are positive: 0.03 is a return of -0.03"
    )
    expected_shortfall: dict[str, float] | None = Field(
        description="The mean loss beyond each value at risk; also positive"
    )
    quantiles: dict[str, float] | None = Field(description="Of the return itself, from `1%` to `99%`, for a fan chart")


class Scenario(BaseModel, frozen=True):
    """One simulated path, with an entry for each bar."""

    regimes: list[str]
    returns: list[float] | None = Field(description="Each bar's log return; null for a panel")


class Forecast(Outlook):
    """The model's predictive distribution, conditional on the fitted parameters."""

    as_of: BarTime = Field(description="The forecast origin")
    simulations: int = Field(
        description="Paths used for the volatility, losses and quantiles beyond one bar; 0 if every value is exact. "
        "Probabilities and the expected return are always exact"
    )
    seed: int
    steps: list[Outlook] = Field(description="The forecast for every horizon from 1 to `horizon`")
    paths: list[Scenario] = Field(description="The requested number of simulated paths")
