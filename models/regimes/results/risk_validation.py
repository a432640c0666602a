"""Out-of-sample backtests of a model's risk forecasts."""

from typing import Literal

from pydantic import BaseModel, Field, computed_field

from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results.bar_time import BarTime

BaselZone = Literal["green", "yellow", "red"]
ValidationOutcome = Literal["held", "understated", "overstated", "clustered", "too_short"]
BASEL_FORECASTS = 250
MAX_HORIZON_COUNT = 5
SIGNIFICANCE_LEVEL = 0.05  # family-wise, divided equally among the deciding tests (Bonferroni)
_TESTS_PER_TAIL = 3


def format_bar_count(count: int) -> str:
    return "1 bar" if count == 1 else f"{count} bars"


class HypothesisTest(BaseModel, frozen=True):
    """One statistical test. A small `p_value` is evidence against the model."""

    statistic: float
    p_value: float


class BreachStatistics(BaseModel, frozen=True):
    """Losses that exceeded the value at risk, in a subset of the forecasts."""

    forecasts: int
    breaches: int
    rate: float
    kupiec: HypothesisTest = Field(description="Kupiec's test that the true rate equals the level")
    zone: BaselZone = Field(description="Basel's traffic light, for this many forecasts")


class TailValidation(BreachStatistics):
    """The backtest of the value at risk and the expected shortfall at one level."""

    level: float
    repeats: int = Field(description="Breaches that immediately followed another")
    independence: HypothesisTest = Field(description="Christoffersen's test that consecutive breaches are independent")
    conditional_coverage: HypothesisTest = Field(description="Christoffersen's joint test of the rate and independence")
    shortfall: HypothesisTest = Field(
        description="Du and Escanciano's test of the expected shortfall. A positive statistic means it was too small"
    )
    shortfall_ratio: float | None = Field(
        description="Total loss divided by total expected shortfall, over the breaches"
    )
    latest: BreachStatistics = Field(description="The last 250 forecasts: its `zone` is the Basel traffic light")
    by_regime: dict[str, BreachStatistics] = Field(description="By the regime at the forecast origin")
    by_year: dict[int, BreachStatistics]


class Residuals(BaseModel, frozen=True):
    """Diagnostics of the probability integral transforms (PITs) of the returns, and of their normal quantiles."""

    histogram: list[float] = Field(description="The fraction of PITs in each of ten bins; near 0.1 for a correct model")
    mean: float
    deviation: float = Field(description="Above 1 when the forecasts were too narrow")
    skewness: float
    excess_kurtosis: float
    uniformity: HypothesisTest = Field(description="Kolmogorov-Smirnov test of the PITs")
    berkowitz: HypothesisTest = Field(
        description="Test that the residuals have mean 0, variance 1 and no autocorrelation"
    )
    autocorrelation: HypothesisTest = Field(description="Ljung-Box test of the residuals")
    clustering: HypothesisTest = Field(
        description="Ljung-Box test of the absolute residuals, for unmodeled volatility clustering"
    )


class Breach(BaseModel, frozen=True):
    """One loss that exceeded its value at risk. Both are positive log returns."""

    as_of: BarTime = Field(description="The forecast origin")
    end: BarTime = Field(description="The last close of the horizon")
    regime: str
    loss: float
    value_at_risk: float


class HorizonValidation(BaseModel, frozen=True):
    """The backtests at one horizon. The forecast periods do not overlap, as the tests require."""

    horizon: int = Field(description="Bars")
    forecasts: int
    left_out: int = Field(description="Periods with no return to score: across a gap, or ending on an anomalous price")
    tails: dict[str, TailValidation] = Field(description="At `1%` and at `5%`")
    residuals: Residuals
    breaches: list[Breach] = Field(description="Of the 1% value at risk")


class CalibrationBand(BaseModel, frozen=True):
    """The forecasts whose probability was between `low` and `high`."""

    low: float
    high: float
    forecasts: int
    predicted: float = Field(description="The mean predicted probability")
    observed: float = Field(description="The observed frequency")


class Calibration(BaseModel, frozen=True):
    """The predicted probability of entering the riskiest regime within `horizon`, and its observed frequency."""

    regime: str
    horizon: int = Field(description="Bars")
    forecasts: int
    predicted: float
    observed: float
    observed_low: float = Field(description="With `observed_high`, a 95% block-bootstrap interval around `observed`")
    observed_high: float
    brier_score: float = Field(description="Mean squared error of the probabilities; lower is better")
    brier_skill: float | None = Field(
        description="Relative reduction in Brier score against always predicting `observed`"
    )
    bands: list[CalibrationBand]


def count_deciding_tests(results: list[HorizonValidation]) -> int:
    """Return the number of tests that decide the outcome: of rate, independence and shortfall, for each tail."""
    return _TESTS_PER_TAIL * sum(len(result.tails) for result in results)


class Validation(NoteModel, frozen=True):
    """All backtests of the risk forecasts, and their overall outcome."""

    outcome: ValidationOutcome = Field(
        description="Of the value at risk and the expected shortfall, over every horizon and level together"
    )
    findings: list[Note] = Field(description="A summary of the tests, starting with the outcome")
    horizons: list[HorizonValidation]
    calibration: list[Calibration] = Field(description="Within a week and within a month")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rejection_threshold(self) -> float:
        """The p-value below which one test decides the outcome: 5%, divided by the number of deciding tests."""
        return SIGNIFICANCE_LEVEL / max(count_deciding_tests(self.horizons), 1)
