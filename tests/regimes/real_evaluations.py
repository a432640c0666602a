"""Walk-forward evaluations on real market data, shared by the accuracy tests and benchmarks."""

from datetime import date
from functools import cache

import numpy as np
import pandas as pd

from regimes import Input, Market, Recipe, evaluate, refits, walk_forward
from tests.regimes.markets import load_real_inputs, load_real_prices, load_real_series, load_real_table

START, END = date(2005, 1, 1), "2024-08-02"
CRISIS_DATES = ["2008-09-17", "2011-08-08", "2015-08-25", "2018-02-08", "2020-02-28"]
DEFAULT_RECIPE = Recipe()


@cache
def load_spx_market(data_directory, with_inputs=False):
    inputs = (
        load_real_inputs(data_directory) | {"vix": Input.named("vix", load_real_series(data_directory, "VIXCLS"))}
        if with_inputs
        else {}
    )
    return Market(load_real_prices(data_directory, "SPX")["1983":END], inputs)


def refit_and_evaluate(market, recipe=DEFAULT_RECIPE, start=START):
    refit_list = refits(market, recipe, start=start)
    return refit_list, evaluate(refit_list, market, start)


def compute_jump_change_rate(data_directory, penalty):
    """Return the regime changes per year of the US market's excess return, from 1990 to 2023."""
    excess_returns = load_real_table(data_directory / "prices" / "french_factors.csv")["Mkt-RF"]["1970":"2023"]
    market = Market(pd.DataFrame({"close": (1 + excess_returns / 100).cumprod()}))
    recipe = Recipe(kind="jump", states=2, window=3000, refit="half_yearly", jump_penalty=penalty)
    regime = walk_forward(refits(market, recipe, start=date(1990, 1, 1)), market).regime["1990":].to_numpy()
    return np.count_nonzero(regime[1:] != regime[:-1]) / 34
