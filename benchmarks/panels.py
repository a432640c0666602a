"""Accuracy and speed of the panel models: python -m benchmarks.panels

The accuracy sections read these files from the directory that `REGIMES_TEST_DATA` names: `economy/fred_md_2024-01.csv`,
`economy/USREC.csv`, the spreads in `macro/` and `prices/stocks_50.csv`.
"""

import logging
import os
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
lazy from hmmlearn.hmm import GaussianHMM
lazy from scipy.stats import multivariate_normal
lazy from sklearn.mixture import GaussianMixture
lazy from statsmodels.datasets import macrodata
lazy from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

import regimes
from benchmarks.timing import format_duration, format_table, measure_best_time, run_sections
from regimes import Input, Panel
from tests.regimes.economy import EPISODES, FOUR_SERIES, PUBLICATION_LAGS, SEVEN_SERIES, load_economy, score_cycle
from tests.regimes.markets import load_real_inputs


def load_quarterly_inputs():
    data = macrodata.load_pandas().data
    data.index = pd.period_range("1959Q1", periods=len(data), freq="Q")
    return {"growth": Input(data["realgdp"], "log_return", 0), "inflation": Input(data["cpi"], "log_return", 0)}


def benchmark_cycle():
    """Walk-forward probability of recession against the NBER's dates, on revised values."""
    economy = load_economy(os.environ["REGIMES_TEST_DATA"])
    ted, high_yield = (load_real_inputs(Path(os.environ["REGIMES_TEST_DATA"]))[name] for name in ("ted", "high_yield"))
    spreads = {**economy.build_panel([*SEVEN_SERIES, "term_spread"]).inputs, "ted": ted, "high_yield": high_yield}
    cases = {
        "Seven series": (economy.build_panel(SEVEN_SERIES), {}),
        "Seven, driven by the term spread": (
            economy.build_panel([*SEVEN_SERIES, "term_spread"]),
            {"drivers": ["term_spread"]},
        ),
        "Seven, also by TED and high yield": (Panel(spreads), {"drivers": ["term_spread", "ted", "high_yield"]}),
        "Seven, with publication lags": (economy.build_panel(SEVEN_SERIES, PUBLICATION_LAGS), {}),
        "Four coincident series": (economy.build_panel(FOUR_SERIES), {}),
        "All of FRED-MD": (economy.build_panel(economy.levels.columns[:-1]), {}),
        "Quarterly GDP, to 2009": (Panel({"gdp": load_quarterly_inputs()["growth"]}), {}),
    }
    rows = []
    for label, (panel, fields) in cases.items():
        scores = score_cycle(economy, panel, **fields)
        delays = ", ".join(f"{delay:g}" for delay in scores.delays)
        rows.append(
            [label, *(f"{score:.3f}" for score in scores[:3]), scores.false_months, delays, f"{scores[-1]:.3f}"]
        )
    header = ["Series", "Brier, 1980-", "1968-99", "2000-", "False months", "Months to pass 0.5", "Within 12 months"]
    return format_table(header, rows)


def benchmark_quadrant():
    """Walk-forward quadrants: the share of each episode's bars with the expected regime, and changes a year."""
    economy = load_economy(os.environ["REGIMES_TEST_DATA"])
    axes = {
        "Production, CPI": (["INDPRO"], ["CPIAUCSL"]),
        "Payrolls, PCE prices": (["PAYEMS"], ["PCEPI"]),
        "Seven series, three price indices": (SEVEN_SERIES, ["CPIAUCSL", "PCEPI", "WPSFD49207"]),
    }
    rows = []
    for label, (growth, inflation) in axes.items():
        panel = economy.build_panel(growth + inflation)
        labels = regimes.compute_history(panel, by="quadrant", growth=growth, inflation=inflation)["regime"]
        shares = (f"{(labels[start:end] == expected).mean():.0%}" for (start, end), expected in EPISODES.items())
        rows.append([label, *shares, f"{(labels != labels.shift())[1:].mean() * 12:.2f}"])
    episodes = (f"{start} to {end}: {expected}" for (start, end), expected in EPISODES.items())
    return format_table(["Growth, inflation", *episodes, "Changes a year"], rows)


def benchmark_clusters():
    """Log score a bar over one Gaussian on the last 40% of each set, with two regimes fitted to the first 60%."""
    economy = load_economy(os.environ["REGIMES_TEST_DATA"])
    stocks = pd.read_csv(Path(os.environ["REGIMES_TEST_DATA"]) / "prices/stocks_50.csv", index_col=0, parse_dates=True)
    returns = 100 * np.log(stocks).diff()[1:].dropna(axis=1)
    frames = {
        "Daily returns of 8 stocks": returns[["GS", "HD", "IBM", "INTC", "MCD", "MRK", "PG", "UNH"]],
        "Weekly returns of 20 stocks": returns.iloc[:, -20:].resample("W-FRI").sum(),
        "Monthly stocks, yields and currencies": economy.build_panel(
            ["S&P 500", "GS1", "AAA", "EXSZUSx", "EXUSUKx", "EXCAUSx"]
        ).features["1974":],
        "Four coincident series, to 2019": economy.build_panel(FOUR_SERIES).features[:"2019"].dropna(),
    }
    rows = []
    for label, unscaled in frames.items():
        split = len(unscaled) * 3 // 5
        frame = unscaled / unscaled[:split].std()  # The peers' variance floors assume a unit scale.
        values, training = frame.to_numpy(), frame.to_numpy()[:split]
        fits = (regimes.fit(frame[:split], by="cluster", kind=kind) for kind in ("gaussian_hmm", "gaussian_mixture"))
        peers = (GaussianHMM(2, covariance, random_state=0).fit(training) for covariance in ("diag", "full"))
        scores = [
            *(regimes.compute_log_scores(fit, Panel(frame)).mean() for fit in fits),
            *((peer.score(values) - peer.score(training)) / (len(values) - split) for peer in peers),
            GaussianMixture(2, random_state=0).fit(training).score(values[split:]),
        ]
        baseline = multivariate_normal(training.mean(axis=0), np.cov(training.T)).logpdf(values[split:]).mean()
        refits = regimes.refits(Panel(frame), regimes.Recipe(by="cluster"))
        swaps = sum(any(note.code == "regime_relabelled" for note in refit.shift) for refit in refits)
        rows.append([label, *(f"{score - baseline:+.2f}" for score in scores), f"{swaps} of {len(refits)}"])
    return format_table(
        ["Set", "HMM", "Mixture", "hmmlearn", "hmmlearn, full", "scikit-learn", "Refits that rename a regime"], rows
    )


def simulate_frame(series_count, month_count=720):
    """Return monthly growth rates with a common factor, which is lower and more volatile in recessions."""
    rng = np.random.default_rng(0)
    is_recession = np.repeat(
        np.arange(100) % 2, np.column_stack((rng.integers(30, 90, 50), rng.integers(6, 18, 50))).ravel()
    )[:month_count]
    factor = 0.3 - 2 * is_recession + 0.6 * rng.normal(size=month_count)
    noise = rng.normal(size=(month_count, series_count)) * (1 + 0.5 * is_recession[:, None])
    values = np.outer(factor, rng.uniform(0.3, 1, series_count)) + noise
    return pd.DataFrame(values, pd.date_range("1964-01-31", periods=month_count, freq="ME")).add_prefix("x")


def benchmark_fits():
    """A fit to 720 months of seven generated series, from the frame, against the nearest model of each peer."""
    frame = simulate_frame(7)
    values, factor = frame.to_numpy(), frame.mean(axis=1).to_numpy()

    def fit_hmmlearn(start_count, values=values, **settings):
        return [GaussianHMM(2, "full", random_state=seed, **settings).fit(values) for seed in range(start_count)]

    def fit_statsmodels(series, state_count, drivers=None):
        with warnings.catch_warnings(action="ignore"):
            return MarkovRegression(series, state_count, exog_tvtp=drivers).fit(disp=False, warn_convergence=False)

    drivers = np.column_stack((np.ones(len(frame)), frame["x6"]))
    cases = [
        ({"by": "cycle"}, "statsmodels: 3 states, on the series' mean", partial(fit_statsmodels, factor, 3)),
        ({"by": "cycle"}, "statsmodels: 2 states", partial(fit_statsmodels, factor, 2)),
        (
            {"by": "cycle", "drivers": ["x6"]},
            "statsmodels: 3 states and a driver",
            partial(fit_statsmodels, factor, 3, drivers),
        ),
        (
            {"by": "quadrant", "growth": "x0", "inflation": "x1"},
            "statsmodels: 2 states for each axis",
            lambda: [fit_statsmodels(series, 2) for series in values.T[:2]],
        ),
        (
            {"by": "cluster"},
            "hmmlearn: the same 8 starts and tolerance",
            partial(fit_hmmlearn, 8, n_iter=2000, tol=1e-3),
        ),
        ({"by": "cluster"}, "hmmlearn: its default of one start and 10 iterations", partial(fit_hmmlearn, 1)),
    ]
    rows = []
    for fields, label, fit_peer in cases:
        seconds, peer_seconds = map(measure_best_time, (partial(regimes.fit, frame, **fields), fit_peer))
        rows.append(
            [fields["by"], label, *map(format_duration, (seconds, peer_seconds)), f"{peer_seconds / seconds:.1f}x"]
        )
    daily = pd.concat([frame + 0.1 * np.random.default_rng(seed).normal(size=frame.shape) for seed in range(7)])
    daily.index = pd.bdate_range("2000-01-03", periods=len(daily))
    seconds = measure_best_time(partial(regimes.fit, daily, by="cluster", window=len(daily)))
    peer_seconds = measure_best_time(partial(fit_hmmlearn, 8, daily.to_numpy(), n_iter=2000, tol=1e-3))
    label = f"hmmlearn: the same 8 starts, on {len(daily):,} rows"
    rows.append(["cluster", label, *map(format_duration, (seconds, peer_seconds)), f"{peer_seconds / seconds:.1f}x"])
    return format_table(["Criterion", "Peer", "`regimes`", "Peer's time", "Speed-up"], rows)


def benchmark_replay():
    """The walk-forward history of 60 years of 100 generated monthly series, refitted yearly."""
    frame = simulate_frame(100)
    recipes = {"cycle": {}, "quadrant": {"growth": list(frame)[:50], "inflation": list(frame)[50:]}, "cluster": {}}
    times = {
        by: measure_best_time(partial(regimes.compute_history, frame, by=by, **fields), min_runs=2)
        for by, fields in recipes.items()
    }
    return format_table(["Criterion", "Time"], [[by, format_duration(seconds)] for by, seconds in times.items()])


if __name__ == "__main__":
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    accuracy = {"cycle": benchmark_cycle, "quadrant": benchmark_quadrant, "clusters": benchmark_clusters}
    speed = {"fits": benchmark_fits, "replay": benchmark_replay}
    run_sections(__doc__, (accuracy if "REGIMES_TEST_DATA" in os.environ else {}) | speed)
