"""Regime estimates for hypothetical next bars."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
lazy import pandas as pd

from regimes.results.anomalies import Anomaly
from regimes.results.bar_time import BarTime


class _HypotheticalClose(BaseModel):
    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    log_return: float = Field(alias="return", description="The log return from the last close")
    close: float
    signal: str


class WhatIfScenario(_HypotheticalClose):
    """The regime estimate after one hypothetical bar."""

    high: float | None = Field(description="The requested high, or the close if that is higher")
    low: float | None
    regime: str
    probabilities: dict[str, float]
    quiet_bars_left: int | None
    next_volatility: float = Field(description="Of the following bar")
    value_at_risk: float = Field(description="The 1% value at risk of the following bar, as a positive log return")
    out_of_range: bool
    doubts: list[Anomaly] = Field(description="Anomalies that the estimate would exclude")


class SignalThreshold(_HypotheticalClose):
    """From this close, on its `side` as far as the next threshold, the signal would be `signal`."""

    side: Literal["below", "above"]


class WhatIf(BaseModel, frozen=True):
    """The estimates for hypothetical next bars, and the closes at which the signal would change."""

    as_of: BarTime = Field(description="The last bar")
    close: float = Field(description="The close of the last bar")
    signal: str = Field(description="The signal at the last bar")
    date: BarTime = Field(description="The date of the hypothetical bar")
    scenarios: list[WhatIfScenario]
    flips: list[SignalThreshold] | None = Field(
        description="Signal thresholds in ascending order, among moves of up to a third. Empty if all give one signal, "
        "which may differ from the current scenario: see `unchanged`"
    )
    unchanged: str | None = Field(description="The signal for a near-zero return. Null, like `flips`, if not requested")

    @property
    def frame(self) -> pd.DataFrame:
        """The scenarios as a DataFrame indexed by log return."""
        rows = [
            scenario.model_dump(exclude={"probabilities", "doubts"})
            | {f"p_{state}": probability for state, probability in scenario.probabilities.items()}
            for scenario in self.scenarios
        ]
        return pd.DataFrame(rows, columns=None if rows else ["return"]).set_index("return")
