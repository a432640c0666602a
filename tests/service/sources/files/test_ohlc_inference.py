"""Inferences from a file's values: OHLC column roles and forward-filled weekends."""

import numpy as np
import pandas as pd
import pytest

from tests.regimes import markets
from tests.service.sources.files.helpers import read_content

RNG = np.random.default_rng(0)
BARS = markets.make_price_frame(80).assign(volume=RNG.integers(1, 10**6, 80))
BARS["open"] = (BARS.close.shift().bfill() * RNG.normal(1, 0.002, 80)).clip(BARS.low, BARS.high)
BARS = BARS.round(2)


@pytest.mark.parametrize("header", [False, ["Terakhir", "Pembukaan", "Tertinggi", "Terendah", "Jumlah"]])
@pytest.mark.parametrize("order", ["open high low close volume", "close open high low volume"])
@pytest.mark.parametrize("step", [1, -1])
def test_ohlc_columns_are_inferred_from_their_values(header, order, step):
    table, summary = read_content(BARS[order.split()][::step].to_csv(header=header))
    assert table.frame.to_dict("list") == BARS[["close", "high", "low"]].to_dict("list")
    assert summary.notes[0].code == "ohlc_columns_inferred"


@pytest.mark.parametrize(
    "frame",
    [
        BARS.assign(adjusted=BARS.close * 0.9),
        BARS[:20],
        pd.DataFrame({n: BARS.close + 0.01 * n + RNG.normal(0, 0.001, 80) for n in range(4)}),
        pd.DataFrame({n: markets.make_price_frame(80, seed=n).close * 2**n for n in range(4)}),
    ],
    ids=["an adjusted close too", "few rows", "a yield curve", "tickers"],
)
def test_inconclusive_values_select_no_close(frame):
    assert "close" not in read_content(frame.to_csv(header=False))[0].frame


def test_adjusted_close_equal_to_the_close_adds_no_note():
    assert read_content(BARS.assign(adj_close=BARS.close).to_csv())[1].notes == []


def test_forward_filled_weekends_are_dropped_until_a_weekend_price_changes():
    filled = BARS.close.resample("D").ffill()
    weekdays = filled[filled.index.day_of_week < 5]
    assert read_content(filled.to_csv())[0].frame.close.to_dict() == weekdays.to_dict()

    filled["2001-06-02"] += 1
    assert read_content(filled.to_csv())[0].frame.close.to_dict() == {**weekdays, **filled["2001-06-02":]}


def test_seven_day_market_keeps_a_weekend_without_a_price_change():
    close = markets.make_price_frame(80, freq="D").close
    close["2001-03-03":"2001-03-04"] = close["2001-03-02"]
    assert len(read_content(close.to_csv())[0].frame) == 80
