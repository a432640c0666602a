"""FRED-MD as panels, and scores against the NBER's recession dates."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import regimes
from regimes import Input, Panel

TRANSFORM_BY_CODE = dict(
    enumerate(
        ["level", "change", "second_change", "log_level", "log_return", "log_return_change", "percent_return_change"], 1
    )
)
FOUR_SERIES = ["PAYEMS", "INDPRO", "W875RX1", "CMRMTSPLx"]
SEVEN_SERIES = [*FOUR_SERIES, "CLAIMSx", "CE16OV", "UNRATE"]
# Trading days after the end of the month. Without them, only sales are held back, by one month.
PUBLICATION_LAGS = {"PAYEMS": 5, "CE16OV": 5, "UNRATE": 5, "CLAIMSx": 4, "INDPRO": 12, "W875RX1": 20, "CMRMTSPLx": 42}
EPISODES = {
    ("1974-01", "1974-12"): "stagflation",
    ("1980-01", "1980-12"): "stagflation",
    ("2009-01", "2009-12"): "slowdown",
    ("2021-09", "2021-12"): "overheating",
}


@dataclass(frozen=True)
class Economy:
    """FRED-MD's levels and transform codes, and the NBER's recession months."""

    levels: pd.DataFrame
    codes: pd.Series
    recessions: pd.Series

    def build_panel(self, names, lags=None):
        lags = lags or {"CMRMTSPLx": 20}
        return Panel(
            {name: Input(self.levels[name], TRANSFORM_BY_CODE[self.codes[name]], lags.get(name, 0)) for name in names}
        )


class CycleScores(NamedTuple):
    """Walk-forward scores from 1980, except `early_brier_score` (1968-99) and `late_brier_score` (from 2000)."""

    brier_score: float
    early_brier_score: float
    late_brier_score: float
    false_months: int  # over 0.5, and more than six months from a recession
    delays: list[float]  # months from the start of each recession until the probability passes 0.5
    year_ahead_brier_score: float  # of a recession within 12 months, from months outside one


@cache
def load_economy(data_directory):
    directory = Path(data_directory) / "economy"
    table = pd.read_csv(directory / "fred_md_2024-01.csv", index_col=0).dropna(how="all")
    levels = table[1:].set_axis(pd.to_datetime(table.index[1:]).to_period("M"))
    recessions = pd.read_csv(directory / "USREC.csv", index_col=0, parse_dates=True).iloc[:, 0].to_period("M")
    codes = pd.concat([table.iloc[0].astype(int), pd.Series({"term_spread": 1})])
    return Economy(
        pd.concat([levels, (levels["GS10"] - levels["TB3MS"]).rename("term_spread")], axis=1), codes, recessions
    )


def score_cycle(economy, panel, **recipe_fields):
    """Score each row against the month in which it is dated, so that publication lags count against the model."""
    rows = regimes.compute_history(panel, by="cycle", **recipe_fields).to_period("M")
    probabilities, recessions = rows["p_recession"], economy.recessions
    errors = (probabilities - recessions.reindex(rows.index)) ** 2
    is_near = recessions.rolling(13, center=True, min_periods=1).max().reindex(rows.index) > 0
    starts = recessions.index[recessions.diff() == 1]
    alarms = rows.index[probabilities > 0.5]
    is_due = recessions.rolling(12).max().shift(-12).reindex(rows.index)
    year_ahead_errors = ((rows["stress_within_12_months"] - is_due) ** 2)[recessions.reindex(rows.index) == 0]
    return CycleScores(
        errors["1980":].mean(),
        errors["1968":"1999"].mean(),
        errors["2000":].mean(),
        int(((probabilities > 0.5) & ~is_near)["1980":].sum()),
        [
            min(((month - start).n for month in alarms if start <= month < start + 12), default=np.inf)
            for start in starts[(starts >= "1980-01") & (starts <= rows.index[-1])]
        ],
        year_ahead_errors["1980":"2023-09"].mean(),
    )
