"""Argument types that the public functions accept and reject."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from arch.data import sp500

import regimes
from regimes.chains import regime_transitions
from regimes.evaluation import get_refit_dates
from regimes.uncertainty import credible_intervals
from tests.errors import raises_error

PRICES = sp500.load().rename(columns=str.lower).loc[:"2002"]
MARKET = regimes.Market(PRICES)
RECIPE = regimes.Recipe(kind="gaussian_hmm", states=2, starts=2)
DAY = date(2002, 6, 3)


@pytest.fixture(scope="module")
def history():
    return regimes.refits(MARKET, RECIPE)


@pytest.mark.parametrize(
    "call",
    [
        lambda _: regimes.fit(PRICES.to_numpy()),
        lambda _: regimes.refits(PRICES),
        lambda _: get_refit_dates(PRICES, RECIPE),
        lambda _: regime_transitions(PRICES, {"volume": PRICES["volume"]}),
        lambda _: regimes.walk_forward([], PRICES),
        lambda history: regimes.evaluate(history, PRICES),
        lambda history: regimes.follow(regimes.adopted(history), PRICES),
        lambda history: regimes.in_sample(history[-1].fit, PRICES),
        lambda history: regimes.feature_frame(history[-1].fit, PRICES),
        lambda history: regimes.compare(history[0].fit, PRICES, history[-1].fit, MARKET),
        lambda history: regimes.compare(history[0].fit, MARKET, history[-1].fit, PRICES),
        lambda history: credible_intervals(history[-1].fit, PRICES),
    ],
)
def test_price_frame_is_rejected_where_a_market_is_required(history, call):
    with raises_error("not_a_market"):
        call(history)


@pytest.mark.parametrize(
    "day",
    ["2002-06-03", pd.Timestamp(DAY), pd.Timestamp("2002-06-03 23:30", tz="America/New_York"), np.datetime64(DAY)],
)
def test_equivalent_date_types_give_the_same_result(history, day):
    assert MARKET.through(day).prices.index[-1].date() == DAY
    assert regimes.refits(MARKET, RECIPE, history, day) == regimes.refits(MARKET, RECIPE, history, DAY)
    assert regimes.evaluate(history, MARKET, day).start == DAY


@pytest.mark.parametrize("day", ["03/06/2002", "2002-02-30", "", pd.NaT, 2002])
def test_ambiguous_or_invalid_date_is_rejected(history, day):
    with raises_error("unparsable_date"):
        MARKET.through(day)
    with raises_error("unparsable_date"):
        regimes.refits(MARKET, RECIPE, start=day)
    with raises_error("unparsable_date"):
        regimes.evaluate(history, MARKET, day)
