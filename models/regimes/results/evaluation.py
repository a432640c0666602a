"""The out-of-sample evaluation of a model against its baselines."""

from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.reporting.reportable import Reportable
from regimes.results.bar_time import BarTime
from regimes.results.risk_validation import Validation
from regimes.stored import StoredModel
lazy from regimes.reporting.evaluations import build_evaluation_report
lazy from regimes.reporting.report import Report
lazy from regimes.reporting.validations import plot_validation


class Coverage(BaseModel, frozen=True):
    """How often the loss exceeded the value at risk."""

    level: float = Field(description="The nominal breach rate")
    breaches: int
    rate: float = Field(description="The observed breach rate")
    p_value: float = Field(description="Two-sided binomial test that the true rate is `level`")


class Interval(BaseModel, frozen=True):
    """An estimate with its 95% block-bootstrap interval."""

    estimate: float
    low: float
    high: float


class Scores(BaseModel, frozen=True):
    """Out-of-sample accuracy of one forecaster. Returns are in percent."""

    log_score: float = Field(description="Mean log density of the next return; higher is better")
    qlike: float = Field(description="Mean of log v + r²/v, for variance forecast v and return r; lower is better")
    value_at_risk: list[Coverage] = Field(description="At the levels 1% and 5%")


class Baseline(Scores):
    """The scores of a baseline forecaster, fitted on the same windows and dates as the model."""

    log_score_gain: Interval = Field(description="The model's log score minus this one; positive favors the model")
    qlike_gain: Interval = Field(description="This QLIKE minus the model's; positive favors the model")


class InputGain(BaseModel, frozen=True):
    """The improvement in forecast scores from an input. Positive values favor the input."""

    start: BarTime = Field(description="The first close that is compared")
    log_score_gain: Interval
    qlike_gain: Interval
    stress_gain: Interval | None = Field(
        description="Relative reduction in the log loss of entering stress within a month, from closes outside it; "
        "null if there were too few entries"
    )


class StateOutcome(StoredModel):
    """Statistics of the closes that had one label."""

    share: float = Field(description="The fraction of bars with this label")
    next_annual_volatility: float | None = Field(
        validation_alias=AliasChoices("next_annual_volatility", "next_volatility"),  # as stored by release 0.2.0
        description="Root mean square of the next log return, annualized",
    )


class Labelling(BaseModel, frozen=True):
    """Statistics of one series of labels: the regime or the signal."""

    changes_per_year: float
    stress_share: float = Field(description="The fraction of bars in the riskiest regime: `stress`, `bear` or `high`")
    stress_over_calm: float | None = Field(
        description="The next bar's volatility in the riskiest regime, divided by that in the safest"
    )
    states: dict[str, StateOutcome]


class Strategy(BaseModel, frozen=True):
    """The performance of a trading rule. Returns are fractions."""

    annual_return: float = Field(description="Compound, after costs")
    annual_volatility: float
    sharpe: Interval
    sharpe_gain: Interval = Field(description="The Sharpe ratio minus that of buy-and-hold")
    max_drawdown: float = Field(description="The largest decline from a peak, as a negative fraction")
    exposure: float = Field(description="The mean fraction of capital in the market")
    trades_per_year: float = Field(description="Changes of the target weights")
    turnover: float = Field(description="Value traded in a year, as a multiple of capital")
    total_return: float


class Evaluation(StoredModel, Reportable, NoteModel, frozen=True):
    """The walk-forward evaluation of a recipe on one market."""

    verdict: str = Field(description="`validation.findings` and `comparisons`, as one paragraph")
    comparisons: list[Note] = Field(
        default=[], description="Findings against the baselines, the model without inputs, and buy-and-hold"
    )
    recipe: dict[str, Any] = Field(description="The recipe of the last fit")
    worst: str = Field(description="The riskiest regime")
    basket_assets: list[str] = Field(default=[], description="The assets, if the market is a basket")
    notes: list[Note] = Field(description="Excluded prices, and gaps")
    start: BarTime = Field(description="The first close at which a forecast was scored")
    end: BarTime
    periods: int = Field(description="The number of scored forecasts")
    refits: int = Field(description="The number of fits that made these forecasts")
    refits_rejected: int = Field(description="Scheduled fits in this period that raised an error or failed a check")
    meaning_shifts: list[BarTime] = Field(description="Adopted refits that changed the meaning of a regime name")
    validation: Validation = Field(description="Backtests of the risk forecasts")
    scores: Scores = Field(description="The model's scores")
    baselines: dict[str, Baseline] = Field(description="`garch_t`, `gjr_garch_t`, and `har`, which uses the range")
    inputs: dict[str, InputGain] = Field(default={}, description="Each against the same fits with that input withheld")
    inputs_together: InputGain | None = Field(default=None, description="Against refits on the prices alone")
    regime: Labelling
    signal: Labelling
    strategies: dict[str, Strategy] = Field(
        description="`de_risk` (in cash while the signal is `worst`), `hold`, and `moving_average` (in cash below the "
        "200-day average). Empty for a spread or rate"
    )
    delay: int = Field(description="Bars between the close that gives a signal and the close at which it is traded")
    cost: float = Field(description="Transaction cost, as a fraction of the value traded")

    def build_report(self) -> Report:
        """Return the verdict and the tables, independent of the output format."""
        return build_evaluation_report(self)

    def plot(self) -> Any:
        """Return a Plotly figure of the breaches, the PIT histogram and the calibration."""
        return plot_validation(self.validation)
