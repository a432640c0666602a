"""Figures on basket risk for docs/evaluation.md: REGIMES_TEST_DATA=DIRECTORY python -m benchmarks.basket_risk"""

import os
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.accuracy import get_data_directory
from benchmarks.timing import format_table, run_sections
from regimes import Basket
from regimes.portfolio.synchronization import ESTIMATION_INTERVAL_BARS, estimate_synchronizer
from tests.regimes.baskets import load_real_assets
from tests.regimes.markets import load_real_table


def generate_forecasts(prices, start, step):
    """Yield the index and the walk-forward forecast of every `step`th close from `start`."""
    full_track, track = Basket(prices).walk_forward(), None
    refit_bars = [segment.bars.start for segment in full_track.track.legs]
    for bar in range(prices.index.searchsorted(start), len(prices) - 10, step):
        is_refitted = track is None or any(bar - step < refit_bar <= bar for refit_bar in refit_bars)
        track = full_track.at(prices.index[bar]) if is_refitted else track.update(prices[bar - step + 1 : bar + 1])
        yield bar, track.forecast


def summarize_risks(risks, gains):
    """Return the realized variance relative to the forecast, QLIKE in percent units, and the 5% breach rate."""
    variances, gains = np.array([risk.volatility for risk in risks]) ** 2, np.array(gains)
    ratios, limits = gains**2 / variances, np.array([risk.value_at_risk["5%"] for risk in risks])
    return [
        f"{ratios.mean():.2f}",
        f"{np.mean(np.log(1e4 * variances) + ratios):.3f}",
        f"{np.mean(gains < -limits):.1%}",
    ]


def benchmark_regimes():
    """60% S&P 500 and 40% bonds from 2000: the next day's risk given stress, at every second close in stress."""
    prices = load_real_assets(get_data_directory(), "SPX", "bond")["1990":]
    weights, risks, gains, mixed_rates = pd.Series({"SPX": 0.6, "bond": 0.4}), [], [], []
    for bar, forecast in generate_forecasts(prices, "2000", 2):
        if forecast.reading.regime == "stress":
            risks.append(forecast.portfolio(weights, historical=True))
            gains.append((prices.iloc[bar + 1] / prices.iloc[bar] - 1) @ weights)
        if bar % 50 < 2:
            limit = forecast.portfolio(weights).value_at_risk["1%"]
            scenarios = (forecast.scenarios(1, 20_000, regime=regime) for regime in forecast.probabilities)
            rates = [(np.expm1(returns) @ weights < -limit).mean() for returns in scenarios]
            mixed_rates.append(np.dot(rates, list(forecast.probabilities.values())))
    rows = [
        ["From today's state", *summarize_risks([risk.by_regime["stress"] for risk in risks], gains)],
        ["Historical average", *summarize_risks([risk.historical_by_regime["stress"] for risk in risks], gains)],
    ]
    return (
        format_table([f"{len(gains)} closes", "Realized ÷ forecast variance", "QLIKE", "Beyond 5% VaR"], rows)
        + f"\n\nThe mixture of the regimes exceeds the forecast's 1% value at risk with probability "
        f"{min(mixed_rates):.2%} to {max(mixed_rates):.2%}, over {len(mixed_rates)} closes."
    )


def benchmark_asynchronous_closes():
    """The S&P 500, FTSE 100 and CSI 300 from 2013, at every third close, with and without the correction."""
    prices = load_real_assets(get_data_directory(), "SPX", "FTSE", "CSI300")
    forecasts, pairs = list(generate_forecasts(prices, "2013", 3)), np.triu_indices(3, 1)
    weekly = np.log(prices["2013":]).diff(5).corr().to_numpy()[pairs]
    cases = [
        (pd.Series(1 / 3, prices.columns), 10),
        (pd.Series(1 / 3, prices.columns), 1),
        (pd.Series([1, -1, 0], prices.columns), 1),
    ]
    rows = [["Realized weekly", " ".join(f"{value:.2f}" for value in weekly), *[""] * len(cases)]]
    for name, changes in (("Corrected", {}), ("Uncorrected", {"synchronizer": None})):
        correlations, risks = [], []
        for _, original in forecasts:
            forecast = replace(original, **changes)
            correlations.append(forecast.correlations().to_numpy()[pairs])
            risks.append([forecast.portfolio(*case) for case in cases])
        bars, cells = [bar for bar, _ in forecasts], []
        for (weights, horizon), case_risks in zip(cases, zip(*risks, strict=True), strict=True):
            gains = ((prices.shift(-horizon) / prices - 1) @ weights).iloc[bars]
            cells.append(" / ".join(summarize_risks(case_risks, gains)))
        rows.append([name, " ".join(f"{value:.2f}" for value in np.mean(correlations, axis=0)), *cells])
    header = [
        "Variance ratio / QLIKE / beyond 5% VaR",
        "Correlations",
        "Equal weights, 10 days",
        "1 day",
        "Hedge, 1 day",
    ]
    return format_table(header, rows)


def benchmark_synchronous_closes():
    """The share of quarters in which a basket is corrected. In the others its forecast is unchanged."""
    directory = get_data_directory()
    stocks = load_real_table(directory / "prices" / "stocks_50.csv")
    baskets = {
        "S&P 500 and bonds": [load_real_assets(directory, "SPX", "bond")],
        "50 US stocks": [stocks],
        "The same in 10 baskets of 5": [stocks.iloc[:, k : k + 5] for k in range(0, 50, 5)],
        "The same in 25 pairs": [stocks.iloc[:, k : k + 2].dropna() for k in range(0, 50, 2)],
        "S&P 500, FTSE 100 and CSI 300": [load_real_assets(directory, "SPX", "FTSE", "CSI300")],
    }

    def list_corrections(prices):
        returns = Basket(prices).asset_returns
        stops = range(252, len(returns), ESTIMATION_INTERVAL_BARS)
        return [estimate_synchronizer(returns[:stop], 252) is not None for stop in stops]

    rows = [
        [name, f"{np.concatenate(list(map(list_corrections, frames))).mean():.1%}"] for name, frames in baskets.items()
    ]
    return format_table(["Basket", "Corrected"], rows)


if __name__ == "__main__":
    sections = {
        "regimes": benchmark_regimes,
        "asynchronous": benchmark_asynchronous_closes,
        "synchronous": benchmark_synchronous_closes,
    }
    run_sections(__doc__, sections if os.environ.get("REGIMES_TEST_DATA") else {})
