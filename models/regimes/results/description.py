"""Descriptions of a fitted model: its optimization, regimes, transitions and inputs."""

import math

from pydantic import AliasChoices, BaseModel, Field
lazy import pandas as pd

from regimes.constants import Transform
from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results.bar_time import BarTime
from regimes.stored import StoredModel


class Diagnostics(StoredModel, NoteModel):
    """Diagnostics of the multi-start optimization."""

    log_likelihood: float = Field(description="Of the training data, in its own units; minus the loss for `jump`")
    bic: float | None = Field(
        description="Bayesian information criterion; lower is better, among fits of one model type to the same "
        "features. Null if the objective is not a likelihood; with `states` of `auto`, the BIC that selected the count"
    )
    bic_by_states: dict[int, float] = Field(
        default={}, description="With `states` of `auto`: the BIC of each state count"
    )
    converged: bool = Field(description="Whether the best initialization converged before the iteration limit")
    iterations: int = Field(description="Iterations of the best initialization")
    starts: int = Field(description="The number of initializations")
    starts_agreeing: int = Field(description="Initializations that reached the best optimum")
    notes: list[Note] = Field(default=[], description="Warnings from the optimization")


class Coefficient(BaseModel, frozen=True):
    """A parameter estimate with its standard error."""

    value: float
    standard_error: float | None = Field(description="Null for a value on its bound")


class StateSummary(StoredModel):
    """Statistics of one regime in the training data, for its own bars and for the bars that followed them."""

    name: str
    next_return: float | None = Field(
        default=None,
        description="Mean log return of the bar after this filtered regime, annualized; null for under 15 bars",
    )
    next_return_error: float | None = Field(default=None, description="The standard error of `next_return`")
    next_annual_volatility: float | None = Field(
        default=None,
        validation_alias=AliasChoices("next_annual_volatility", "next_volatility"),  # as stored by release 0.2.0
        description="Standard deviation of those returns, annualized",
    )
    next_bars: int | None = Field(default=None, description="The number of those returns")
    mean: dict[str, float] = Field(
        description="Of each feature and input, in the data's units. Inputs are aligned by observation date"
    )
    variance: dict[str, float] = Field(description="Of each feature and input in `mean`")
    covariance: list[list[float]] = Field(description="Rows and columns are in the order of `mean`")
    annual_return: float | None = Field(
        description="Mean log return of the regime's own bars, annualized. It is not tradable, because a bar's "
        "return helps to determine its regime: use `next_return`. Null for a panel"
    )
    annual_volatility: float | None = Field(
        description="Standard deviation of log returns on those bars, annualized; null for a panel"
    )
    occupancy: float = Field(description="The fraction of training bars")
    spells: int = Field(description="The number of runs in the Viterbi path of the training bars")
    estimates: dict[str, Coefficient] = Field(
        default={},
        description="A switching regression's `intercept`, its slope on each input by name, `ar_1` and so on, and "
        "`residual_variance`",
    )
    distinguishing_features: dict[str, float] = Field(
        default={},
        description="For a panel, up to five series whose distribution differs most from that in the other regimes, "
        "largest first. A difference of one standard deviation in the mean scores 0.5",
    )

    @property
    def volatilities(self) -> dict[str, float]:
        """The standard deviation of each feature in `mean`, per bar."""
        return {name: math.sqrt(variance) for name, variance in self.variance.items()}

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlation of each pair of features in `mean`."""
        names, volatilities = list(self.mean), pd.Series(self.volatilities)
        return (pd.DataFrame(self.covariance, names, names).div(volatilities, axis=0) / volatilities).clip(-1, 1)


class Transitions(BaseModel, frozen=True):
    """The transition probabilities between regimes."""

    states: list[str]
    steps: int = Field(description="The number of bars that `matrix` spans")
    matrix: list[list[float]] = Field(
        description="Row i holds the probabilities of moving from state i, averaged over the bars in that state. It is "
        "`long_run_matrix`, with any transition covariates at their values at `as_of`"
    )
    current_matrix: list[list[float]] | None = Field(
        default=None,
        description="The matrix given everything known at `as_of`: the regime probabilities at that close, times this, "
        "are the forecast's `steps` bars ahead. Null without a filter checkpoint",
    )
    long_run_matrix: list[list[float]] | None = Field(
        default=None, description="The matrix on an average bar, to which `stationary` and `expected_duration` belong"
    )
    stationary: dict[str, float] = Field(description="The stationary distribution")
    expected_duration: dict[str, float | None] = Field(description="In bars; null for an absorbing state")
    has_memory: bool = Field(description="False for a mixture, whose every row equals its mixture weights")
    counted_from_labels: list[list[float]] | None = Field(
        description="For a model without memory, the same matrix counted from its training labels. "
        "It describes the labels only: inference never uses it"
    )
    as_of: BarTime | None = Field(
        default=None,
        description="The close that `current_matrix` and `drivers` refer to; null if there are neither",
    )
    drivers: dict[str, float | None] = Field(default={}, description="Each transition covariate at that close")
    coefficients: dict[str, list[list[float]]] = Field(
        default={},
        description="For each covariate, the change per unit in the log odds of moving from the row's state to the "
        "column's rather than staying",
    )
    deviations: dict[str, float] = Field(
        default={},
        description="Each covariate's training standard deviation. Multiply `coefficients` by it to compare covariates",
    )


class InputUse(BaseModel, frozen=True):
    """The transform and publication lag with which an input was fitted."""

    transform: Transform
    lag: int = Field(description="Trading days from an observation until it is known")
