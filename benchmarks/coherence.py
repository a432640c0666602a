"""Agreement of each model's outputs: REGIMES_TEST_DATA=DIRECTORY python -m benchmarks.coherence [SECTION ...]

Every result is deterministic. docs/evaluation.md lists the files that the directory must contain.
"""

from datetime import date
from functools import cache

import numpy as np
import pandas as pd
from arch.data import nasdaq

from benchmarks.accuracy import get_data_directory
from benchmarks.timing import format_table, run_sections
from regime_service.sources.files import price_bars
from regimes import Market, Recipe, adopted, follow, in_sample, refits, walk_forward
from regimes.models import MODEL_TYPES
from tests.regimes.coherence.agreement import (
    compute_entry_outcomes,
    compute_path_agreement,
    compute_share_error,
    count_flip_errors,
)
from tests.regimes.markets import load_real_inputs, load_real_prices, load_real_table
from tests.regimes.real_evaluations import CRISIS_DATES, END, START, load_spx_market

TEXTBOOK_TYPES = ("gaussian_hmm", "gaussian_mixture")
# Each recipe, and whether it reads the four inputs.
MODELS = {
    **{f"`{kind}`": (Recipe(kind=kind), False) for kind in MODEL_TYPES},
    "`gaussian_hmm` with inputs": (Recipe(kind="gaussian_hmm"), True),
    "By `trend`": (Recipe(by="trend"), False),
}
MIN_TRAINING_BARS = 1000
FLIP_DAY_COUNT, FLIP_MOVES = 12, np.linspace(-0.06, 0.06, 200)


def load_indices():
    directory = get_data_directory()
    excess_returns = load_real_table(directory / "prices" / "french_factors.csv")["Mkt-RF"]["1983":]
    return {
        "S&P 500": load_spx_market(directory).prices,
        "Nasdaq": nasdaq.load(),
        **{name: load_real_prices(directory, name) for name in ("FTSE", "CSI300", "BIST100")},
        "DAX": price_bars(load_real_table(directory / "user_files" / "investing_fr_DAX.csv")),
        "US market, closes only": pd.DataFrame({"close": (1 + excess_returns / 100).cumprod()}),
    }


def format_label_statistics(labels):
    return f"{np.mean(labels == 'stress'):.0%}, {252 * np.mean(labels.iloc[1:] != labels.shift().iloc[1:]):.1f}"


def benchmark_textbook_models():
    """The Gaussian models on four inputs, walk-forward: days in stress and changes per year. The path is in sample."""
    inputs, rows = load_real_inputs(get_data_directory()), []
    for name, prices in load_indices().items():
        market = Market(prices, inputs).through(END)
        start = max(START, date(market.prices.index[MIN_TRAINING_BARS].year + 1, 1, 1))
        for kind in TEXTBOOK_TYPES:
            fits = refits(market, Recipe(kind=kind), start=start)
            history = walk_forward(fits, market)[str(start) :]
            path = in_sample(adopted(fits)[-1], market, "viterbi").regime[str(start) :]
            crises = history.signal.reindex(pd.DatetimeIndex(CRISIS_DATES)).dropna() == "stress"
            signal_2017 = history.signal["2017":"2017"]
            without_inputs = walk_forward(fits, market.with_inputs({}))[str(start) :]
            rows.append(
                [
                    f"{name}, {start.year}",
                    f"`{kind}`",
                    *map(format_label_statistics, (history.signal, history.regime, path)),
                    f"{np.mean(signal_2017 == 'calm'):.0%}" if len(signal_2017) else "",
                    f"{crises.sum()} of {len(crises)}",
                    f"{(history.p_stress - without_inputs.p_stress).abs().max():.2f}",
                ]
            )
    header = ["Market, from", "Model", "Signal", "Regime", "Path", "2017 calm", "Crises", "Inputs' largest effect"]
    return format_table(header, rows)


@cache
def fit_spx(name):
    """Return the walk-forward fits of the model `name`, and their market."""
    (recipe, has_inputs), directory = MODELS[name], get_data_directory()
    market = load_spx_market(directory).with_inputs(load_real_inputs(directory) if has_inputs else {})
    return adopted(refits(market, recipe, start=START)), market


def benchmark_agreement():
    """S&P 500: the last fit's path and matrix against its posterior, and walk-forward probabilities of stress."""
    rows = []
    for name in MODELS:
        fits, market = fit_spx(name)
        track = follow(fits, market)
        outcomes = [compute_entry_outcomes(track, index, horizon) for index, horizon in enumerate((5, 21))]
        rows.append(
            [
                name,
                *(f"{share:.0%}" for share in compute_path_agreement(fits[-1], market)),
                f"{compute_share_error(fits[-1]):.1%}",
                *("null" if table.empty else "{:.1%}, {:.1%}".format(*table.mean()) for table in outcomes),
            ]
        )
    header = ["Model", "Path agrees", "When confident", "Share error", "Week: predicted, observed", "Month"]
    return format_table(header, rows)


def benchmark_flips():
    """S&P 500, with a random high and low: closes, of a scan from -6% to 6%, whose signal `flips` misstates."""
    rows = []
    for name in MODELS:
        (fits, market), random, error_count = fit_spx(name), np.random.default_rng(0), 0
        for day in random.choice(market.prices[str(fits[-6].trained_through) :].index, FLIP_DAY_COUNT):
            close = market.prices.close[day]
            options = {"high": close * random.uniform(1, 1.02), "low": close * random.uniform(0.96, 1)}
            error_count += count_flip_errors(fits[-6], market.through(pd.Timestamp(day)), FLIP_MOVES, **options)
        rows.append([name, f"{error_count} of {FLIP_DAY_COUNT * len(FLIP_MOVES):,}"])
    return format_table(["Model", "Misstated"], rows)


if __name__ == "__main__":
    run_sections(
        __doc__, {"textbook": benchmark_textbook_models, "agreement": benchmark_agreement, "flips": benchmark_flips}
    )
