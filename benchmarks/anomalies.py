"""Detection of planted splits and bad ticks: REGIMES_TEST_DATA=DIRECTORY python -m benchmarks.anomalies

The detector's rates were chosen on every second stock of `prices/stocks_50.csv`, in alphabetical order from the first,
on 20 stocks of 1990-2009, and on the S&P 500, the VIX, crude oil and Bitcoin. Splits are planted in the other 25
stocks, and in the bars of GE, Tesla and Moutai, of which the first two also informed the range terms. Moutai's prices
have three unadjusted splits.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from regimes import Market
from tests.regimes.markets import load_real_table
from tests.regimes.planted_splits import RATIOS, STOCK_BARS, detect_planted_splits

OTHER_MARKETS = (
    *(f"prices/{name}.csv" for name in ("SPX", "FTSE", "CSI300", "BIST100", "HYG", "GBPUSD_yahoo", "AUDCAD", "VIX")),
    "prices/gold_futures.csv",
    "prices/crude_futures.csv",
    "more_user_files/cryptodatadownload_BTC.csv",
)


def list_jump_dates(prices: pd.DataFrame | pd.Series) -> list[str]:
    return [str(anomaly.date) for anomaly in Market(prices).doubts if anomaly.code == "jump"]


def main() -> None:
    directory = Path(os.environ["REGIMES_TEST_DATA"])
    stocks = load_real_table(directory / "prices/stocks_50.csv")
    held_out = sorted(stocks)[1::2]
    samples = {
        "closes": [row for name in held_out for row in detect_planted_splits(stocks[name], 37)],
        "bars": [row for path in STOCK_BARS for row in detect_planted_splits(load_real_table(directory / path), 5)],
        "wide": [
            row for name in held_out for row in detect_planted_splits(stocks[name], 199, stocks.drop(columns=name))
        ],
    }
    for label, rule, stride in (("weekly", "W-FRI", 11), ("monthly", "ME", 3)):
        closes = [stocks[name].resample(rule).last().dropna() for name in held_out]
        samples[label] = [row for series in closes for row in detect_planted_splits(series, stride)]
        flagged_count = sum(len(list_jump_dates(series)) for series in closes)
        print(f"Real moves flagged in {sum(map(len, closes)):,} {label} closes: {flagged_count}")
    rates = {f"{name} (n={len(rows):,})": 100 * np.mean(rows, axis=0) for name, rows in samples.items()}
    print(pd.DataFrame(rates, list(RATIOS)).round(1).to_string())
    jumps = {name: dates for name in held_out if (dates := list_jump_dates(stocks[name]))}
    print(f"Real moves flagged in {stocks[held_out].count().sum():,} closes: {sum(map(len, jumps.values()))}", jumps)
    for path in (*STOCK_BARS, *OTHER_MARKETS):
        bars = load_real_table(directory / path)
        print(f"{path}, {len(bars):,} bars: {list_jump_dates(bars)}; closes alone: {list_jump_dates(bars['close'])}")


if __name__ == "__main__":
    main()
