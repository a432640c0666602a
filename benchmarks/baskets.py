"""Figures for docs/baskets.md: python -m benchmarks.baskets [SECTION ...]

`scores` and `value_at_risk` read the files in REGIMES_TEST_DATA, and are skipped without it. Each takes minutes.
"""

import os
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import gammaln

from benchmarks import basket_peers as peers
from benchmarks.accuracy import get_data_directory
from benchmarks.isolated.client import bind_remote, call_remote
from benchmarks.timing import format_duration, format_table, measure_best_time, run_sections
from regimes import Basket
from regimes.portfolio import covariance_filter
from tests.regimes.baskets import make_basket_prices
from tests.regimes.markets import load_real_prices, load_real_series, load_real_table

DEGREES_OF_FREEDOM = 7
PORTFOLIO_COUNT = 50  # long-only, and as many long-short
CM_IEWMA = "covariance_peer:forecast_cm_iewma"


@cache
def load_datasets():
    """Return (prices, first date to score, CM-IEWMA's half-lives) by name. The peers accept no missing prices."""
    data_directory = get_data_directory()
    stocks = (
        load_real_table(data_directory / "prices" / "stocks_50.csv").dropna(axis=1).drop(columns="GOOGL").iloc[:, :20]
    )
    names = ["SPY", "HYG", "gold_futures", "crude_futures", "GBPUSD_yahoo", "FTSE"]
    mixed_prices = pd.DataFrame({name: load_real_prices(data_directory, name)["close"] for name in names})
    yields = load_real_series(data_directory, "DGS10").dropna() / 100
    # A bond index with a duration of 8 years.
    mixed_prices["bond"] = np.exp((yields.shift() / 252 - 8 * yields.diff()).fillna(0).cumsum())
    return {
        "20 stocks": (stocks, "2014-01-01", peers.STOCK_HALF_LIVES),
        "5 factor funds": (call_remote("covariance_peer:load_factor_prices"), "2016-01-01", peers.FACTOR_HALF_LIVES),
        "7 asset classes": (mixed_prices.where(mixed_prices > 0).dropna(), "2013-01-01", peers.FACTOR_HALF_LIVES),
    }


def score_forecasts(forecasts, returns):
    """Mean log densities of returns in percent, and the minimum-variance portfolio's annual volatility."""
    forecasts, returns = 1e4 * forecasts[:-1], 100 * returns.to_numpy()[1 - len(forecasts) :]
    asset_count = returns.shape[1]
    solved = np.linalg.solve(forecasts, np.stack([returns, np.ones_like(returns)], axis=2))
    distances, scales = (solved[..., 0] * returns).sum(axis=1), np.linalg.slogdet(forecasts)[1] / 2
    gaussian = -scales - distances / 2 - asset_count / 2 * np.log(2 * np.pi)
    constant = (
        gammaln((DEGREES_OF_FREEDOM + asset_count) / 2)
        - gammaln(DEGREES_OF_FREEDOM / 2)
        - asset_count / 2 * np.log((DEGREES_OF_FREEDOM - 2) * np.pi)
    )
    student = (
        constant - scales - (DEGREES_OF_FREEDOM + asset_count) / 2 * np.log1p(distances / (DEGREES_OF_FREEDOM - 2))
    )
    portfolio_returns = (solved[..., 1] * returns).sum(axis=1) / solved[..., 1].sum(axis=1)
    return [f"{gaussian.mean():.3f}", f"{student.mean():.3f}", f"{np.sqrt(252 * np.mean(portfolio_returns**2)):.2f}%"]


def forecast_without_regimes(basket, close_count):
    panel, asset_count = basket.panel, len(basket.assets)
    covariances, index_variances = np.empty((close_count, asset_count, asset_count)), np.full(len(panel.times), np.nan)
    covariance_filter.advance_filter(
        covariance_filter.CovarianceFilterState.create_initial(asset_count),
        panel.returns,
        index_variances,
        panel.listed,
        np.arange(asset_count + 1),
        1.0,
        covariances,
    )
    return covariances


def benchmark_scores():
    """Scores of the one-step covariance forecast at each close."""
    rows = []
    for name, (prices, start, half_lives) in load_datasets().items():
        returns, basket = np.log(prices).diff().iloc[1:], Basket(prices)
        basket_forecasts = basket.walk_forward(start).covariances.to_numpy().reshape(-1, *prices.shape[1:] * 2)
        forecasts = {
            "Basket": basket_forecasts,
            "Basket without regimes": forecast_without_regimes(basket, len(basket_forecasts)),
            "CM-IEWMA": call_remote(CM_IEWMA, returns, start, half_lives),
            "DCC": peers.forecast_dcc(returns, start),
        }
        rows += [[name, model, *score_forecasts(covariances, returns)] for model, covariances in forecasts.items()]
    return format_table(["Dataset", "Forecast", "Gaussian", "Student t", "Minimum variance"], rows)


def benchmark_value_at_risk():
    """Breach rate of the 1% value at risk of random portfolios: 1 day from every close, 10 days from every tenth."""
    rows, rng = [], np.random.default_rng(0)
    for name, (prices, start, _) in load_datasets().items():
        log_prices = np.log(prices).to_numpy()
        first_index = prices.index.searchsorted(start)
        asset_count = prices.shape[1]
        weights = np.vstack(
            [rng.dirichlet(np.ones(asset_count), PORTFOLIO_COUNT), rng.standard_normal((PORTFOLIO_COUNT, asset_count))]
        ).T
        full_track, breaches = Basket(prices).walk_forward(), {1: [], 10: []}
        refit_indices = {segment.bars.start for segment in full_track.track.legs}
        for bar in range(first_index, len(prices) - 10):
            if bar == first_index or bar in refit_indices:
                track = full_track.at(prices.index[bar])
            else:
                track = track.update(prices.iloc[bar : bar + 1])
            for horizon in (1, 10) if bar % 10 == 0 else (1,):
                scenario_returns = np.expm1(track.forecast.scenarios(horizon, 4000, seed=bar).to_numpy()) @ weights
                quantiles = np.quantile(scenario_returns, 0.01, axis=0)
                breaches[horizon].append(np.expm1(log_prices[bar + horizon] - log_prices[bar]) @ weights < quantiles)
        breach_rates = [
            np.reshape(breaches[horizon], (-1, 2, PORTFOLIO_COUNT)).mean(axis=(0, 2)) for horizon in breaches
        ]
        rows.append([name, *(f"{rate:.2%}" for pair in breach_rates for rate in (*pair, pair.mean()))])
    return format_table(
        ["Dataset", "Long only", "Long-short", "Pooled", "10 days: long only", "Long-short", "Pooled"], rows
    )


def benchmark_speed():
    """One core, on generated prices. A walk-forward history includes every refit of the regime model."""
    prices, _ = make_basket_prices(assets=20, bars=4000)
    start, returns = prices.index[251], np.log(prices).diff().iloc[1:]
    library_seconds = measure_best_time(lambda: Basket(prices).walk_forward(start).covariances)
    peer_seconds = bind_remote(CM_IEWMA, returns, start, peers.STOCK_HALF_LIVES).measure_best_time(min_runs=1)
    wide_prices, _ = make_basket_prices(assets=500, bars=2500)
    track, row = Basket(wide_prices.iloc[:-1]).walk_forward(), wide_prices.iloc[-1:]
    covariance_seconds = measure_best_time(lambda: replace(track).forecast.covariance())
    update_seconds = measure_best_time(lambda: track.update(row).forecast.covariance())
    rows = [
        [
            "Walk-forward history of 20 assets, 4,000 bars",
            format_duration(library_seconds),
            f"{peer_seconds / library_seconds:.0f}x CM-IEWMA's {format_duration(peer_seconds)}",
        ],
        ["A new bar for 500 assets: validation, regime and covariance", format_duration(update_seconds), ""],
        ["The covariance of 500 assets from 2,500 bars", format_duration(covariance_seconds), ""],
    ]
    return format_table(["Operation", "Time", "Speed-up"], rows)


if __name__ == "__main__":
    real_data_sections = {"scores": benchmark_scores, "value_at_risk": benchmark_value_at_risk}
    run_sections(
        __doc__, (real_data_sections if os.environ.get("REGIMES_TEST_DATA") else {}) | {"speed": benchmark_speed}
    )
