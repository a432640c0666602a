"""The engine against hmmlearn, dynamax, statsmodels and scikit-learn: python -m benchmarks.engine [SECTION ...]

Shapes are rows × features × states, with full covariances. Results are checked for equality before timing.
"""

import logging
import math
import time
import tracemalloc
from functools import partial

import numpy as np
from hmmlearn import hmm

from benchmarks import engine_peers as peers
from benchmarks.isolated.client import RemoteCall
from benchmarks.timing import format_duration, format_table, measure_best_time, run_sections
from regimes import GaussianHMM
from regimes.components.emissions.multivariate_normal import TiledObservations, compute_normal_log_densities
from regimes.inference import forward_filter, smooth, viterbi
from regimes.kernels.compilation import kernel
from regimes.kernels.simd import WIDE_LANES, broadcast, sum_lanes
from regimes.optimization.gaussian_fit import build_gaussian_em
from regimes.optimization.gaussian_step import GaussianLimits, GaussianSpec
from regimes.optimization.multi_start import MAX_ITERATIONS, TOLERANCE
from tests.regimes.estimators.simulation import make_true_parameters, simulate_hmm

DEFAULT_SHAPE = (8_000, 5, 3)
EM_SHAPES = [
    (500, 1, 2),
    (500, 20, 10),
    (2_500, 1, 2),
    DEFAULT_SHAPE,
    (8_000, 1, 10),
    (8_000, 20, 10),
    (1_000_000, 5, 3),
]
INFERENCE_SHAPES = [(500, 1, 2), (500, 5, 3), DEFAULT_SHAPE, (8_000, 20, 10), (200_000, 1, 3)]
MISSING_FRACTION = 0.05

measure_briefly = partial(measure_best_time, min_seconds=0.15, min_runs=2)


def simulate_case(shape):
    row_count, feature_count, state_count = shape
    parameters = make_true_parameters(state_count, feature_count)
    return parameters, simulate_hmm(parameters, row_count)[0]


def format_shape(shape):
    return " × ".join(f"{size:,}" for size in shape)


def prepare_em_iteration(parameters, observations, is_markov=True):
    limits = GaussianLimits(1e-8 * np.eye(observations.shape[1]), floor_is_fatal=False, min_rows=0)
    bounds = np.array([0, len(observations)])
    step = build_gaussian_em(
        TiledObservations(observations), bounds, len(parameters.start), GaussianSpec(is_markov), limits
    )
    arrays = parameters._asdict()
    return lambda: step(arrays)[1]["means"]


def measure_call(call, **options):
    """Time `call` in the process where it runs."""
    return call.measure_best_time(**options) if isinstance(call, RemoteCall) else measure_best_time(call, **options)


def compare_with_peers(library_call, peer_calls, tolerance=1e-8):
    """Assert that each peer's result equals the engine's. Return the engine's seconds and the seconds by peer."""
    expected = library_call()
    for name, call in peer_calls.items():
        np.testing.assert_allclose(call(), expected, rtol=0, atol=tolerance, err_msg=name)
    # Interleaved, so that background load affects all calls equally. The first calls of a round miss the CPU caches.
    rounds = []
    while len(rounds) < 2 or (len(rounds) < 4 and np.sum(rounds) < 1):
        rounds.append([measure_call(call, min_seconds=0.02) for call in (library_call, *peer_calls.values())])
    library_seconds, *peer_times = np.min(rounds, axis=0)
    return library_seconds, dict(zip(peer_calls, peer_times, strict=True))


def format_peer_time(library_seconds, peer_seconds):
    return f"{format_duration(peer_seconds)} ({peer_seconds / library_seconds:.1f}x)"


def measure_peak_bytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def benchmark_em():
    """One EM iteration on one thread. No peer accepts missing values, so 5% missing is compared with complete data."""
    # At 500 × 20 × 10, four states have fewer rows than features, and the engine floors their singular covariances.
    # With missing values they are not singular, which saves about as much time as the missing values cost.
    rows = []
    for shape in EM_SHAPES:
        parameters, observations = simulate_case(shape)
        # dynamax's M-step always has a weak prior, which shifts its means slightly.
        peer_calls = peers.prepare_em_iteration(parameters, observations)
        np.testing.assert_allclose(
            peer_calls["hmmlearn"](), prepare_em_iteration(parameters, observations)(), rtol=0, atol=1e-8
        )
        library_seconds, times = compare_with_peers(
            prepare_em_iteration(parameters, observations), peer_calls, tolerance=1e-3
        )
        missing_data_seconds = measure_briefly(
            prepare_em_iteration(
                parameters,
                np.where(np.random.default_rng(1).random(observations.shape) < MISSING_FRACTION, np.nan, observations),
            )
        )
        peak_bytes = measure_peak_bytes(lambda: prepare_em_iteration(parameters, observations)())  # noqa: B023
        missing_data_cell = (
            f"{format_duration(missing_data_seconds)} ({min(times.values()) / missing_data_seconds:.1f}x the fastest)"
        )
        peer_times = [format_peer_time(library_seconds, seconds) for seconds in times.values()]
        rows.append(
            [
                format_shape(shape),
                format_duration(library_seconds),
                *peer_times,
                missing_data_cell,
                f"{peak_bytes / shape[0]:,.0f}",
            ]
        )
    return format_table(["Shape", "regimes", *times, "regimes, 5% missing", "Bytes per row"], rows)


def benchmark_mixture():
    """One EM iteration of a mixture on one thread."""
    rows = []
    for shape in INFERENCE_SHAPES:
        parameters, observations = simulate_case(shape)
        library_seconds, times = compare_with_peers(
            prepare_em_iteration(parameters, observations, is_markov=False),
            peers.prepare_mixture_iteration(parameters, observations),
        )
        rows.append(
            [
                format_shape(shape),
                format_duration(library_seconds),
                format_peer_time(library_seconds, times["scikit-learn"]),
            ]
        )
    return format_table(["Shape", "regimes", "scikit-learn"], rows)


def benchmark_inference():
    """Inference on one thread: from observations through the estimator, and the recursion alone from log densities."""
    rows = []
    for shape in INFERENCE_SHAPES:
        parameters, observations = simulate_case(shape)
        model = GaussianHMM.from_parameters(parameters)
        arguments = *parameters[:2], np.ascontiguousarray(compute_normal_log_densities(observations, *parameters[2:]))
        observation_calls = peers.prepare_inference_from_observations(parameters, observations)
        density_calls = peers.prepare_inference_from_log_densities(*arguments)
        for algorithm, (method, recursion) in {
            "filter": (model.filter_proba, lambda *arguments: forward_filter(*arguments).filtered),
            "smoother": (model.predict_proba, lambda *arguments: smooth(*arguments).smoothed),
            "Viterbi": (model.predict, lambda *arguments: viterbi(*arguments).path),
        }.items():
            cells = []
            for call, peer_calls in (
                (partial(method, observations), observation_calls),
                (partial(recursion, *arguments), density_calls),
            ):
                library_seconds, times = compare_with_peers(call, peer_calls[algorithm])
                fastest = min(times, key=times.get)
                cells += [
                    format_duration(library_seconds),
                    f"{fastest} {format_peer_time(library_seconds, times[fastest])}",
                ]
            rows.append([format_shape(shape), algorithm, *cells])
    return format_table(
        ["Shape", "Algorithm", "From observations", "Fastest peer", "From log densities", "Fastest peer"], rows
    )


def benchmark_fit():
    """A complete fit from 16 initializations to the same tolerance. Both run them sequentially, on one thread."""
    _, observations = simulate_case(DEFAULT_SHAPE)
    estimator = GaussianHMM(DEFAULT_SHAPE[2], "full", n_init=16)
    seconds = measure_briefly(lambda: estimator.fit(observations))
    settings = {"n_iter": MAX_ITERATIONS, "tol": TOLERANCE, "implementation": "scaling"}
    start_time = time.perf_counter()
    fits = [
        hmm.GaussianHMM(DEFAULT_SHAPE[2], "full", random_state=seed, **settings).fit(observations) for seed in range(16)
    ]
    peer_seconds = time.perf_counter() - start_time
    peer_log_likelihood = max(model.score(observations) for model in fits)
    assert estimator.score(observations) >= peer_log_likelihood - 1e-3
    rows = [
        ["regimes", format_duration(seconds), f"{estimator.score(observations):.3f}"],
        ["hmmlearn scaling", format_peer_time(seconds, peer_seconds), f"{peer_log_likelihood:.3f}"],
    ]
    return format_table([format_shape(DEFAULT_SHAPE), "Time", "Log-likelihood"], rows)


@kernel
def run_dependent_multiply_adds(count, value):
    for _ in range(count):
        value = value * 0.999 + 0.001
    return value


@kernel
def run_independent_multiply_adds(count, value):
    a, b, c = broadcast(value), broadcast(value + 1), broadcast(value + 2)
    for _ in range(count // (3 * WIDE_LANES)):
        a, b, c = a * 0.999 + 0.001, b * 0.999 + 0.001, c * 0.999 + 0.001
    return sum_lanes(a + b + c)


def benchmark_lower_bounds():
    """Lower bounds for one EM iteration on this core, from arithmetic throughput and from the recursion's latency."""
    row_count, feature_count, state_count = DEFAULT_SHAPE
    square = np.ones((600, 600))
    rate = max(
        600**3 / measure_briefly(lambda: square @ square),
        1e7 / measure_briefly(lambda: run_independent_multiply_adds(10**7, 0.5)),
    )
    latency = measure_briefly(lambda: run_dependent_multiply_adds(10**6, 0.5)) / 10**6
    densities, moments = feature_count * (feature_count + 3) // 2, (feature_count + 1) * (feature_count + 2) // 2
    # 16 operations for exp. The K² terms are the forward pass, the backward pass and two for the transition counts.
    operations = state_count * (densities + moments + 16) + 4 * state_count**2
    depth = 1 + math.ceil(math.log2(state_count))  # a product, then a tree of sums
    library_seconds = measure_briefly(prepare_em_iteration(*simulate_case(DEFAULT_SHAPE)))
    lower_bounds = {
        f"Arithmetic: {operations} multiply-adds per row at {rate / 1e9:.0f} per ns": row_count * operations / rate,
        f"Recursion: {depth} dependent steps of {format_duration(latency)} per row": row_count * depth * latency,
    }
    rows = [
        [name, format_duration(seconds), f"{library_seconds / seconds:.1f}x"] for name, seconds in lower_bounds.items()
    ]
    return format_table(
        [
            f"Lower bound at {format_shape(DEFAULT_SHAPE)}",
            "Time",
            f"regimes ({format_duration(library_seconds)}) ÷ bound",
        ],
        rows,
    )


def main():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    run_sections(
        __doc__,
        {
            "em": benchmark_em,
            "mixture": benchmark_mixture,
            "inference": benchmark_inference,
            "fit": benchmark_fit,
            "floor": benchmark_lower_bounds,
        },
    )


if __name__ == "__main__":
    main()
