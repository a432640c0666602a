"""A 30-year daily walk-forward history with yearly refits, against hmmlearn: python -m benchmarks.replay [--full]

Both fit a three-state Gaussian HMM to the same windows of returns from the same number of initializations, in CPU time.
The comparison favours hmmlearn: it receives returns in percent, stops at its looser default tolerance, and smooths each
year once, where a causal loop would call it daily. It takes minutes, so without --full it runs a sample of the refits,
and its time is scaled by their share of the training rows.
"""

import argparse
import logging
import time

import numpy as np
from hmmlearn.hmm import GaussianHMM
from threadpoolctl import threadpool_limits

from benchmarks.timing import format_duration, format_table, measure_best_time
from regimes import Market, Recipe, adopted, follow, refits, walk_forward
from regimes.models import MODEL_TYPES
from tests.regimes import markets

PRICES = markets.make_price_frame(31 * 252)
RECIPE = Recipe(kind="gaussian_hmm", starts=16)
SAMPLED_REFIT_INDICES = (8, 24)


def run_walk_forward(recipe):
    market = Market(PRICES)
    return walk_forward(refits(market, recipe), market)


def measure_hmmlearn_refit(fit, implementation):
    """Return the seconds for one year of the loop, and the log-likelihood of `fit` minus hmmlearn's best."""
    percent_returns = 100 * np.log(PRICES[["close"]]).diff()
    window_returns = percent_returns[str(fit.trained_from) :].to_numpy()
    training_returns = window_returns[: fit.periods]
    start_time = time.process_time()
    models = [
        GaussianHMM(3, n_iter=1000, random_state=seed, implementation=implementation).fit(training_returns)
        for seed in range(RECIPE.starts)
    ]
    best_model = max(models, key=lambda model: model.monitor_.history[-1])
    best_model.predict_proba(window_returns[: fit.periods + 252])
    seconds = time.process_time() - start_time
    return seconds, fit.diagnostics.log_likelihood - best_model.score(training_returns) - len(
        training_returns
    ) * np.log(100)


def measure_cpu_time(operation, min_runs=1):
    return measure_best_time(operation, min_seconds=0.1, min_runs=min_runs, clock=time.process_time)


def compare_with_hmmlearn(full):
    fits = adopted(refits(Market(PRICES), RECIPE))
    selected_fits = fits if full else [fits[index] for index in SAMPLED_REFIT_INDICES]
    scale = sum(fit.periods for fit in fits) / sum(fit.periods for fit in selected_fits)
    library_seconds = measure_cpu_time(lambda: run_walk_forward(RECIPE), min_runs=2)
    rows = [("regimes", f"{len(fits)} of {len(fits)}", format_duration(library_seconds), "", "")]
    for name, implementation in ("hmmlearn, default", "log"), ("hmmlearn, `scaling`", "scaling"):
        seconds, deficits = np.transpose([measure_hmmlearn_refit(fit, implementation) for fit in selected_fits])
        total, refit_count_cell = seconds.sum() * scale, f"{len(selected_fits)} of {len(fits)}"
        rows.append(
            (
                name,
                refit_count_cell,
                format_duration(total),
                f"{total / library_seconds:.0f}x",
                f"{deficits.mean():.2f}",
            )
        )
    return format_table(["Library", "Refits run", "Total CPU time", "Speed-up", "Log-likelihood deficit"], rows)


def measure_model_type(model_type):
    recipe, market = Recipe(kind=model_type), Market(PRICES)
    stored_refits = refits(market, recipe)
    fits, previous_date = adopted(stored_refits), PRICES.index[-2].date()
    checkpoint, bar = follow(fits, market.through(previous_date)).checkpoint, PRICES.iloc[-1:]
    operations = (
        lambda: run_walk_forward(recipe),
        lambda: refits(Market(PRICES), recipe, stored_refits),
        lambda: follow(fits, Market(PRICES)),
        lambda: follow(fits, Market(bar), checkpoint),
    )
    return [f"`{model_type}`", *(format_duration(measure_cpu_time(operation)) for operation in operations)]


def main(full=False):
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with threadpool_limits(1):
        print(f"{len(PRICES):,} generated daily bars, {RECIPE.starts} initializations per refit\n")
        print(compare_with_hmmlearn(full), end="\n\n")
        header = ["Model type", "Walk-forward history", "Validating stored refits", "Filtering all bars", "One new bar"]
        print(format_table(header, map(measure_model_type, MODEL_TYPES)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="run hmmlearn on every refit")
    main(parser.parse_args().full)
