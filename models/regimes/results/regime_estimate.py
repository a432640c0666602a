"""The causal filter's regime estimate at one close, and its components."""

from pydantic import BaseModel, Field

from regimes.constants import CriterionName
from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results.anomalies import Anomaly
from regimes.results.bar_time import BarTime
from regimes.stored import StoredModel


class Novelty(BaseModel, frozen=True):
    """The out-of-distribution score of the last few bars."""

    out_of_range: bool = Field(description="True when `ratio` is above `limit`: the probabilities are unreliable")
    ratio: float = Field(
        description="The recent deviation of `feature` from its mean, relative to the training maximum"
    )
    limit: float
    feature: str = Field(description="The feature with the largest ratio, or `unchanged_closes` for a constant price")


class FeatureContribution(StoredModel, frozen=True):
    """The effect of one feature: the estimate minus the estimate with that feature's latest value missing."""

    feature: str
    value: float | None = Field(description="The value used (for a covariate, the previous bar's); null if missing")
    lag: int | None = Field(
        default=None,
        description="Bars from the close at which `value` was known to `as_of`: 1 for a covariate, otherwise 0. It is "
        "in addition to an input's publication lag. Null in an answer that release 0.2.0 published",
    )
    log_odds: float = Field(description="Change in the log odds of the current regime")
    probabilities: dict[str, float] = Field(description="Change in the probability of each state")


class RegimeEstimate(StoredModel, NoteModel, frozen=True):
    """The regime estimate at one close, from the data that was known by then."""

    as_of: BarTime
    by: CriterionName = Field(
        default="volatility",
        description="The regime criterion. By `level`, a return is a change in the series' own units",
    )
    worst: str = Field(default="stress", description="The riskiest regime: `stress`, `bear` or `high`")
    regime: str = Field(description="The most probable state")
    probabilities: dict[str, float] = Field(description="Filtered probability of each state")
    regime_since: BarTime
    signal: str = Field(description="The regime with hysteresis, for trading: quick to raise risk, slow to lower it")
    signal_since: BarTime
    signal_previous: str | None = Field(description="The signal before `signal_since`; null if it never changed")
    quiet_bars_left: int | None = Field(
        default=None,
        description="While the signal is above the regime: the remaining bars of its exit delay. By default it leaves "
        "the worst regime sooner if that becomes very improbable",
    )
    next_volatility: float | None = Field(
        description="Forecast standard deviation of the next log return, not annualized; null for a panel"
    )
    value_at_risk: float | None = Field(
        default=None, description="The loss on the next bar that is exceeded with probability 1%, as a log return"
    )
    next_correlation: float | None = Field(
        default=None, description="By `correlation`: the forecast mean correlation between the assets on the next bar"
    )
    stress_within_week: float | None = Field(
        default=None, description="The probability of `worst` on any bar of the next week; null if a bar is longer"
    )
    stress_within_month: float | None = Field(default=None, description="The same for the next month")
    stress_within_3_months: float | None = Field(
        default=None, description="By `cycle`: the probability of `recession` on any bar of the next 3 months"
    )
    stress_within_6_months: float | None = Field(default=None, description="The same for the next 6 months")
    stress_within_12_months: float | None = Field(default=None, description="The same for the next 12 months")
    novelty: Novelty
    drivers: list[FeatureContribution] = Field(description="Feature contributions, the largest first")
    values: dict[str, float | None] = Field(description="Each feature at this close; null if it is missing")
    observed: dict[str, BarTime | None] = Field(description="Date of each input's observation used today; null if none")
    doubts: list[Anomaly] = Field(
        default=[], description="Recent anomalies, excluded but possibly real: resolve them before trading"
    )
    notes: list[Note] = Field(default=[], description="Trading days that are missing just before this close")


class Segment(BaseModel, frozen=True):
    """A run of consecutive bars in one regime."""

    regime: str
    start: BarTime
    end: BarTime = Field(description="Its last bar")
    periods: int
