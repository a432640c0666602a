"""Figures on correlation regimes for docs/evaluation.md: python -m benchmarks.correlation [SECTION ...]

`scores` reads the files in REGIMES_TEST_DATA, and is skipped without it.
"""

import os

import numpy as np
from hmmlearn.hmm import GaussianHMM
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

import regimes
from benchmarks.accuracy import get_data_directory
from benchmarks.timing import format_duration, format_table, measure_best_time, run_sections
from tests.regimes.baskets import load_real_assets, make_correlated_prices, score_correlations
from tests.regimes.markets import load_real_table


def load_baskets():
    """Return (prices, first date to score) by name. None of these chose a setting, in the years that are scored."""
    directory = get_data_directory()
    stocks = load_real_table(directory / "prices" / "stocks_50.csv").dropna(axis=1)
    pairs = [("SPX", "bond"), ("HYG", "bond"), ("FTSE", "GBPUSD_yahoo"), ("SPX", "gold_futures"), ("GE", "SPY")]
    return {
        **{" and ".join(pair): (load_real_assets(directory, *pair), "1990") for pair in pairs},
        **{" and ".join(stocks.columns[k : k + 2]): (stocks.iloc[:, k : k + 2], "1990") for k in (2, 4, 6)},
        "20 stocks": (stocks.iloc[:, -20:], "1990"),
    }


def count_changes_per_year(labels, bar_count):
    return (labels != labels.shift()).iloc[1:].sum() * 252 / bar_count


def benchmark_scores():
    """Walk-forward log score of the next correlation, less that of the EWMA with the best half-life in hindsight."""
    table = []
    for name, (prices, start) in load_baskets().items():
        rows = regimes.compute_history(regimes.Basket(prices), by="correlation").loc[start:]
        gains, regime = np.subtract(*score_correlations(prices, rows["next_correlation"])), rows["regime"]
        monthly_gains = gains.resample("ME").sum()
        error = monthly_gains.std() * len(monthly_gains) ** 0.5 / len(gains)
        changes = (regime[~regime.isin(["neutral", "middle"])], regime, rows["signal"])
        rates = [f"{count_changes_per_year(labels, len(rows)):.2f}" for labels in changes]
        table.append([name, rows.index[0].year, f"{gains.mean():+.4f}", f"{error:.4f}", *rates])
    return format_table(["Basket", "From", "Gain", "Standard error", "Sign changes a year", "Regime", "Signal"], table)


def benchmark_speed():
    """One fit of three regimes to 5,000 generated bars of two assets, on one core. The peers have one start."""
    prices = make_correlated_prices(np.resize(np.repeat([-0.4, 0.0, 0.4, 0.0], 400), 5001))
    returns = 100 * np.log(prices).diff().dropna().to_numpy()
    # The first calls interpret the anomaly kernel.
    seconds = measure_best_time(lambda: regimes.fit(regimes.Basket(prices), by="correlation"), min_runs=20)
    peers = {
        "hmmlearn GaussianHMM, full covariance, to convergence": lambda: GaussianHMM(
            3, "full", n_iter=1000, random_state=0
        ).fit(returns),
        "statsmodels MarkovRegression, switching slope and variance": lambda: MarkovRegression(
            returns[:, 0], 3, trend="n", exog=returns[:, 1], switching_variance=True
        ).fit(cov_type="none"),
    }
    peer_seconds = {name: measure_best_time(fit_peer, min_runs=1) for name, fit_peer in peers.items()}
    rows = [[name, format_duration(value), f"{value / seconds:.0f}x"] for name, value in peer_seconds.items()]
    return format_table(["Fit", "Time", "Speed-up"], [["regimes", format_duration(seconds), ""], *rows])


if __name__ == "__main__":
    real_data_sections = {"scores": benchmark_scores} if os.environ.get("REGIMES_TEST_DATA") else {}
    run_sections(__doc__, real_data_sections | {"speed": benchmark_speed})
