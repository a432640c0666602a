"""Fit and forecast times by model type, and the jump model against jumpmodels: python -m benchmarks.kinds"""

import time
from functools import cache, partial

import numpy as np
from arch import arch_model
from arch.data import sp500
from jumpmodels.jump import JumpModel

from benchmarks.timing import format_duration, format_table, measure_best_time, run_sections
from regimes import Input, Market, Recipe, feature_frame, fit, follow, forecast, refits, walk_forward, what_if
from regimes.evaluation import Refit
from regimes.models import MODEL_TYPES
from regimes.models.jump.clustering import backtrack_path, compute_cluster_scores, compute_online_scores, fit_jump
from regimes.uncertainty import credible_intervals
from tests.regimes.markets import make_input_series

PENALTY, START_COUNT = 50.0, 10


@cache
def load_sp500_market(input_count=0):
    prices = sp500.load().rename(columns=str.lower)
    return Market(
        prices,
        {f"input_{seed}": Input(make_input_series(prices.index, seed), "change", 1) for seed in range(input_count)},
    )


def benchmark_fits():
    """A default fit to 5,000 S&P 500 bars, and its time as a multiple of the Gaussian HMM's. Inputs are generated."""
    times = {
        model_type: np.array(
            [
                measure_best_time(partial(fit, load_sp500_market(input_count), Recipe(kind=model_type)))
                for input_count in (0, 4)
            ]
        )
        for model_type in MODEL_TYPES
    }
    rows = [
        [
            f"`{model_type}`",
            *(
                f"{format_duration(library_seconds)} ({library_seconds / baseline_seconds:.2f}x)"
                for library_seconds, baseline_seconds in zip(pair, times["gaussian_hmm"], strict=True)
            ),
        ]
        for model_type, pair in times.items()
    ]
    return format_table(["Model type", "Prices only", "With 4 inputs"], rows)


def benchmark_against_garch():
    """The default model's fit to 5,000 S&P 500 bars against `arch`'s GJR-GARCH-t. Both include computing features."""
    prices = load_sp500_market().prices
    garch_seconds = measure_best_time(
        lambda: arch_model(100 * np.log(prices.close).diff().dropna(), o=1, dist="t").fit(disp="off")
    )
    cases = {"With ranges": prices, "Closes only": prices[["close"]]}
    times = {label: measure_best_time(lambda frame=frame: fit(Market(frame))) for label, frame in cases.items()}
    rows = [
        [
            label,
            format_duration(library_seconds),
            format_duration(garch_seconds),
            f"{library_seconds / garch_seconds:.1f}x",
        ]
        for label, library_seconds in times.items()
    ]
    return format_table(["Prices", "`volatility_hmm`", "`arch`", "`volatility_hmm` ÷ `arch`"], rows)


def benchmark_default_model():
    """The default model type on 20 years of S&P 500 bars, in CPU time. Stored fits are read from JSON."""
    prices = load_sp500_market().prices
    serialized_refits = [refit.model_dump_json() for refit in refits(load_sp500_market())]
    model = fit(Market(prices[:-1]))
    checkpoint, bar = follow([model], Market(prices[:-1])).checkpoint, prices[-1:]
    operations = {
        "A fit and its walk-forward fits": lambda: (fit(uncached_market := Market(prices)), refits(uncached_market)),
        "Walk-forward history from stored fits": lambda: walk_forward(
            [*map(Refit.model_validate_json, serialized_refits)], Market(prices)
        ),
        "One new bar": lambda: follow([model], Market(bar), checkpoint),
        "A 252-bar forecast": lambda: forecast(model, checkpoint, 252),
        "Signal thresholds (`what_if`)": lambda: what_if(model, Market(prices[-2:-1]), after=checkpoint),
    }
    rows = [
        [name, format_duration(measure_best_time(operation, clock=time.process_time))]
        for name, operation in operations.items()
    ]
    interval_seconds = measure_best_time(
        lambda: credible_intervals(model, load_sp500_market()), min_runs=1, clock=time.process_time
    )
    return format_table(["Operation", "Time"], [*rows, ["Credible intervals", format_duration(interval_seconds)]])


def benchmark_forecasts():
    """A forecast, by horizon in days."""
    horizons, rows = (1, 10, 21, 252), []
    for model_type in MODEL_TYPES:
        model = fit(load_sp500_market(), Recipe(kind=model_type))
        run_forecast = partial(forecast, model, follow([model], load_sp500_market()).checkpoint)
        rows.append(
            [
                f"`{model_type}`",
                *(
                    format_duration(measure_best_time(partial(run_forecast, horizon), min_runs=2))
                    for horizon in horizons
                ),
            ]
        )
    return format_table(["Model type", *map(str, horizons)], rows)


def compare_jump_models(observations, state_count):
    def fit_peer():
        return JumpModel(state_count, jump_penalty=PENALTY, n_init=START_COUNT).fit(observations)

    def fit_own():
        return fit_jump(observations, state_count, PENALTY, START_COUNT)[0]

    def run_online_inference(centres):
        return compute_online_scores(compute_cluster_scores(observations, centres), PENALTY, np.zeros(state_count))

    peer, library_fit = fit_peer(), fit_own()
    scores, total = run_online_inference(peer.centers_)
    np.testing.assert_allclose(-total, peer.val_)
    np.testing.assert_array_equal(backtrack_path(scores, PENALTY), peer.labels_)
    np.testing.assert_array_equal(scores.argmax(axis=1), peer.predict_online(observations))
    operations = {
        "Fit": (fit_own, fit_peer, f"loss {-library_fit.log_likelihood:.2f} against {peer.val_:.2f}"),
        "Online inference": (
            partial(run_online_inference, peer.centers_),
            partial(peer.predict_online, observations),
            "equal labels",
        ),
    }
    for name, (library_call, peer_call, result) in operations.items():
        library_seconds, peer_seconds = measure_best_time(library_call), measure_best_time(peer_call, min_runs=2)
        yield [
            name,
            state_count,
            format_duration(library_seconds),
            format_duration(peer_seconds),
            f"{peer_seconds / library_seconds:.0f}x",
            result,
        ]


def benchmark_jump():
    """The jump model on 3,000 days of its three features, with 10 initializations. Equal centres give equal results."""
    features = feature_frame(fit(load_sp500_market(), Recipe(kind="jump")), load_sp500_market()).iloc[-3000:, 1:4]
    observations = np.ascontiguousarray(((features - features.mean()) / features.std()).clip(-3, 3))
    rows = [row for state_count in (2, 3) for row in compare_jump_models(observations, state_count)]
    return format_table(["Operation", "States", "regimes", "jumpmodels", "Speed-up", "Result"], rows)


if __name__ == "__main__":
    run_sections(
        __doc__,
        {
            "fits": benchmark_fits,
            "beside_garch": benchmark_against_garch,
            "default": benchmark_default_model,
            "forecasts": benchmark_forecasts,
            "jump": benchmark_jump,
        },
    )
