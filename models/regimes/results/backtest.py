"""The performance of a regime-based trading rule, and of baselines that use no model."""

from typing import Any, Literal

from pydantic import BaseModel, Field
lazy import pandas as pd

from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.reporting.reportable import Reportable
from regimes.results.bar_time import BarTime
from regimes.results.evaluation import Interval, Strategy
from regimes.stored import StoredModel
lazy from regimes.reporting.backtests import build_backtest_report, plot_backtest
lazy from regimes.reporting.report import Report

WeightBasis = Literal["signal", "regime", "probabilities"]
Allocation = float | dict[str, float]  # a fraction of capital, or one for each asset
DEFAULT_COST, DEFAULT_DELAY = 0.001, 1
STRATEGY_LABELS = {
    "rule": "the rule",
    "hold": "buy-and-hold",
    "volatility_target": "volatility targeting",
    "moving_average": "the 200-day average",
}


class Difference(BaseModel, frozen=True):
    """Each metric of the rule minus that of a baseline."""

    annual_return: Interval
    annual_volatility: Interval
    sharpe: Interval
    max_drawdown: Interval = Field(description="Positive when the rule's maximum drawdown was smaller")
    turnover: Interval


class Backtest(StoredModel, Reportable, NoteModel, frozen=True):
    """The performance of a rule and of three baselines, over the same bars and with the same costs."""

    verdict: str = Field(description="`findings`, as one paragraph")
    findings: list[Note] = Field(
        default=[], description="The rule's performance, and its Sharpe ratio against those of two baselines"
    )
    start: BarTime = Field(description="The close at which the first positions are held")
    end: BarTime
    periods: int = Field(description="The number of returns")
    weights: dict[str, Allocation]
    on: WeightBasis
    cost: float = Field(description="Transaction cost, as a fraction of the value traded")
    delay: int = Field(description="Bars between the close that gives a signal and the close at which it is traded")
    cash: float | None = Field(description="The annual interest rate on cash; null if it varied")
    uses_future_data: bool = False
    strategies: dict[str, Strategy] = Field(description="`rule`, `hold`, `volatility_target` and `moving_average`")
    differences: dict[str, Difference] = Field(description="By baseline")
    notes: list[Note] = Field(description="Excluded prices, and gaps")
    rows: list[dict[str, Any]] = Field(
        repr=False,
        description="For each close: `date`, that day's `signal`, the rule's `exposure` over the bar that ends there, "
        "and each strategy's equity, starting at 1",
    )

    @property
    def frame(self) -> pd.DataFrame:
        """`rows` as a DataFrame indexed by date."""
        frame = pd.DataFrame(self.rows)
        return frame.set_axis(pd.DatetimeIndex(frame.pop("date"), name="date"))

    @property
    def equity(self) -> pd.DataFrame:
        """The equity curves, starting at 1, with one column per strategy."""
        return self.frame[list(self.strategies)]

    @property
    def returns(self) -> pd.DataFrame:
        """Simple returns after costs, with one column per strategy."""
        return self.equity.pct_change().iloc[1:]

    @property
    def table(self) -> pd.DataFrame:
        """Point estimates of the performance metrics, with one row per strategy."""
        rows = [
            {name: getattr(value, "estimate", value) for name, value in strategy}
            for strategy in self.strategies.values()
        ]
        return pd.DataFrame(rows, pd.Index(list(self.strategies), name="strategy"))

    def build_report(self) -> Report:
        """Return the verdict and the tables, independent of the output format."""
        return build_backtest_report(self)

    def plot(self) -> Any:
        """Return a Plotly figure of the equity curves, the drawdowns and the rule's exposure."""
        return plot_backtest(self)
