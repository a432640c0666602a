"""The assets whose latest prices are missing or anomalous, and the risk that the covariance filter has not seen."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from regimes.arrays import IntArray, Matrix
from regimes.errors import Note, format_names
from regimes.results.anomalies import Anomaly
from regimes.results.filter_state import BasketIndexState

_MAX_JUMP = 1.0  # as a log return; a change of units would otherwise overflow a short position's loss
_JUMP_SPREAD_BARS = 21  # An unresolved jump adds its square to the variance of this many bars.
_JUMP_HALF_LIFE_DAYS = 30  # calendar days; longer than the memory that the filter would have of a confirmed jump


@dataclass(frozen=True)
class UnreliablePrices:
    """The state of each asset's prices at one close."""

    state: BasketIndexState
    unpriced_bars: dict[str, int]  # the bars since the last accepted price, for each asset that lacks the latest
    anomalies: list[Anomaly]  # the unresolved anomalies of the assets

    @classmethod
    def from_state(cls, state: BasketIndexState, assets: Sequence[str]) -> Self:
        unpriced_bars = {
            name: int(state.clock - asset.close_at)
            for name, asset in zip(assets, state.holdings, strict=True)
            if asset.close and asset.close_at < state.clock
        }
        names = set(assets)
        return cls(state, unpriced_bars, [anomaly for anomaly in state.doubts if anomaly.series in names])

    def select_assets(self, names: Collection[str]) -> list[str]:
        """Return those of `names` that lack the latest price or have an unresolved anomaly."""
        affected = {*self.unpriced_bars, *(anomaly.series for anomaly in self.anomalies)}
        return [name for name in names if name in affected]

    def build_notes(self, names: Collection[str]) -> list[Note]:
        """Return a note on the affected assets among the held `names`, if there are any."""
        if not (affected := self.select_assets(names)):
            return []
        message = (
            f"The latest prices of {format_names(affected)} are missing or anomalous on {self.state.day}. The risk is "
            "increased to cover the bars since the last accepted price, and any unresolved jump."
        )
        return [Note(message, "unreliable_holdings", assets=affected, date=self.state.day)]

    def compute_unseen_covariance(self, names: Sequence[str], one_bar_covariance: Matrix, horizon: int) -> Matrix:
        """Return the (N, N) covariance to add to a forecast of the assets `names` over `horizon` bars.

        A position is valued at its last accepted price, so its next change includes the bars since then.
        """
        bar_counts: IntArray = np.array([self.unpriced_bars.get(name, 0) for name in names])
        jump_variances = dict.fromkeys(names, 0.0)
        for anomaly in self.anomalies:
            previous = anomaly.message.fields.get("previous")
            if anomaly.series in jump_variances and isinstance(previous, float) and previous > 0:
                decay = 0.5 ** ((self.state.day - anomaly.through).days / _JUMP_HALF_LIFE_DAYS)
                jump_variances[anomaly.series] += decay * min(abs(math.log(anomaly.value / previous)), _MAX_JUMP) ** 2
        jump_share = min(horizon / _JUMP_SPREAD_BARS, 1)
        unseen: Matrix = one_bar_covariance * np.minimum.outer(bar_counts, bar_counts)
        return unseen + jump_share * np.diag(list(jump_variances.values()))
