"""Complete fits with default settings, against statsmodels and hmmlearn: python -m benchmarks.estimators [SECTION ...]

Everything runs on one thread. Each fit must reach at least the peer's log-likelihood.
"""

import logging
import time
import warnings
from functools import partial

import numpy as np
from arch.data import nasdaq, sp500
from hmmlearn import hmm
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

from benchmarks.timing import format_duration, format_table, measure_best_time, run_sections
from regimes import GMMHMM, SwitchingRegression
from regimes.constants import DEFAULT_START_COUNT
from regimes.optimization.multi_start import MAX_ITERATIONS, TOLERANCE
from tests.regimes.estimators.published_series import GNP, LEADING, PRODUCTION

SP500, NASDAQ = (100 * np.diff(np.log(index.load()["Adj Close"].to_numpy())) for index in (sp500, nasdaq))
HMMLEARN_TIME_LIMIT = 4  # seconds per case, after which no further initialization starts


def benchmark_switching_regression():
    """Switching regressions with standard errors and smoothed probabilities: 12 initializations, statsmodels 1."""
    lag_options = {"order": 4, "switching_ar": False}
    cases = {
        "Hamilton 1989": (SwitchingRegression(2, **lag_options), [GNP], MarkovAutoregression(GNP, 2, **lag_options)),
        "Filardo 1994": (
            SwitchingRegression(2, **lag_options),
            [PRODUCTION, None, LEADING],
            MarkovAutoregression(PRODUCTION, 2, exog_tvtp=np.column_stack([LEADING**0, LEADING]), **lag_options),
        ),
        "Nasdaq on the S&P 500, 3 states": (
            SwitchingRegression(3, switching_variance=True),
            [NASDAQ, SP500],
            MarkovRegression(NASDAQ, 3, exog=SP500, switching_variance=True),
        ),
    }
    rows = []
    for name, (model, data, peer) in cases.items():
        start_time = time.perf_counter()
        result, peer_seconds = peer.fit(), time.perf_counter() - start_time
        library_seconds = measure_best_time(partial(model.fit, *data), min_seconds=0.5)
        assert model.log_likelihood_ >= result.llf - 1e-5, name
        peer_cell = f"{format_duration(peer_seconds)} ({peer_seconds / library_seconds:.0f}x)"
        rows.append(
            [name, format_duration(library_seconds), peer_cell, f"{model.log_likelihood_:.3f}", f"{result.llf:.3f}"]
        )
    return format_table(
        ["Model", "regimes", "statsmodels", "regimes log-likelihood", "statsmodels log-likelihood"], rows
    )


def benchmark_gmm_hmm():
    """GMMHMM to the same tolerance. regimes runs 16 initializations, and hmmlearn as many as start in 4 seconds."""
    joint_returns = np.column_stack([SP500, NASDAQ])
    cases = {
        "S&P 500, 2 states of 2 normals": (SP500[:, None], 2, "diag"),
        "S&P 500, 3 states of 2": (SP500[:, None], 3, "diag"),
        "With the Nasdaq, 3 states of 2, full": (joint_returns, 3, "full"),
    }
    rows = []
    for name, (observations, state_count, covariance) in cases.items():
        model = GMMHMM(state_count, 2, covariance_type=covariance)
        library_seconds = measure_best_time(partial(model.fit, observations), min_seconds=0, min_runs=2)
        settings = {"covariance_type": covariance, "n_iter": MAX_ITERATIONS, "tol": TOLERANCE}
        start_time, scores = time.perf_counter(), []
        while len(scores) < DEFAULT_START_COUNT and time.perf_counter() - start_time < HMMLEARN_TIME_LIMIT:
            peer = hmm.GMMHMM(state_count, 2, random_state=len(scores), implementation="scaling", **settings)
            scores.append(peer.fit(observations).score(observations))
        peer_seconds = time.perf_counter() - start_time
        assert model.score(observations) >= max(scores) - 1e-3, name
        seconds_per_start = peer_seconds / len(scores)
        extrapolated_seconds = peer_seconds / len(scores) * DEFAULT_START_COUNT
        times = [
            format_duration(library_seconds),
            f"{format_duration(seconds_per_start)} ({seconds_per_start / library_seconds:.1f}x)",
            f"{extrapolated_seconds / library_seconds:.0f}x",
        ]
        rows.append([name, *times, f"{model.score(observations):.3f}", f"{max(scores):.3f} in {len(scores)} starts"])
    return format_table(
        [
            "Model",
            "regimes",
            "hmmlearn per start",
            "Speed-up per start",
            "regimes log-likelihood",
            "hmmlearn log-likelihood",
        ],
        rows,
    )


def main():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="statsmodels")
    run_sections(__doc__, {"switching": benchmark_switching_regression, "gmm_hmm": benchmark_gmm_hmm})


if __name__ == "__main__":
    main()
