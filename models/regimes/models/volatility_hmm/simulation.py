"""Simulation of forecast paths from lookup tables. One 64-bit random word gives a path's shock and next state."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from regimes.arrays import IntArray, Vector
from regimes.components.emissions.skewed_t import SkewedT
from regimes.inference.factorial import CHAIN_SIZE, STATE_COUNT, FactorialChains
from regimes.kernels.compilation import kernel
from regimes.models.volatility_hmm.levels import RESTART_DISTRIBUTION, STATE_LEVELS
from regimes.models.volatility_hmm.multi_step import apply_path_feedback
from regimes.models.volatility_hmm.transitions import (
    MAX_SHOCK,
    VolatilityTransitions,
    compute_step_probabilities,
    saturate_shocks,
)

# The fields of a random word, from the lowest bits: whether the current inputs still apply, the fast transition, the
# slow transition or jump, the shock's side (one bit), and its tail probability.
_INPUT_BITS, _FAST_BITS, _SLOW_BITS, _TAIL_BITS = 10, 14, 17, 22
_SLOW_OFFSET, _SIDE_OFFSET = _INPUT_BITS + _FAST_BITS, _INPUT_BITS + _FAST_BITS + _SLOW_BITS
# The tail probabilities at which shocks are tabulated: 16 for each power of two.
_TAIL_PROBABILITIES = (2.0 ** np.arange(-_TAIL_BITS - 2, 0)[:, None] * (1 + np.arange(16) / 16)).ravel()
_SHOCK_BINS = np.linspace(-1, 1, 83)[1:-1]  # Transitions are tabulated at these values of saturated shock / MAX_SHOCK.
_SPLITMIX_INCREMENT, _LANE_ONES = np.uint64(0x9E3779B97F4A7C15), 0x0001_0001_0001_0001
_VOLATILITY_MULTIPLIERS, _RESTART_CDF = np.exp(STATE_LEVELS), np.cumsum(RESTART_DISTRIBUTION)


class PathAdjustment(NamedTuple):
    """The effect of a `MultiStepAdjustment` on one simulated bar."""

    volatility_factor: float
    multiplier: float  # the root of E[exp(2 × level)]
    feedback: float
    decay: float


def simulate_paths(
    transitions: VolatilityTransitions,
    predicted: Vector,
    covariates: Vector,
    adjustments: Iterator[PathAdjustment],
    paths: int,
    seed: int,
) -> Iterator[tuple[IntArray, Vector]]:
    """Yield the (paths,) hidden states and returns of each future bar, from the first's (H,) probabilities."""
    rng, equation = np.random.default_rng(seed), transitions.equation
    slow, fast = _build_baseline_thresholds(transitions)
    if transitions.price_only_chains:
        conditional = _build_thresholds(
            transitions.chains, transitions.compute_log_odds_shifts(covariates[None], is_forecast=True)[0]
        )
        slow, fast = np.concatenate((slow, conditional[0])), np.concatenate((fast, conditional[1]))
    tables = *_build_shock_table(transitions.shape), slow, fast, _VOLATILITY_MULTIPLIERS, _RESTART_CDF
    states = np.searchsorted(np.cumsum(predicted)[:-1], rng.random(paths), side="right")
    lags = np.tile(covariates[: len(equation.columns)], (paths if equation.autoregression else 1, 1))
    means, scale = equation.compute_means(lags), equation.compute_scales(lags[:1])[0]
    cumulative_shocks = np.zeros(paths)
    for bar, (volatility_factor, multiplier, feedback, decay) in enumerate(adjustments, 1):
        next_states, returns = np.empty_like(states), np.empty(paths)
        input_threshold = (
            round(transitions.input_persistence**bar * 2**_INPUT_BITS) if transitions.price_only_chains else 0
        )
        key = np.uint64(rng.bit_generator.random_raw())
        _simulate_step(*tables, key, input_threshold, scale * volatility_factor, states, next_states, returns)
        if feedback:
            apply_path_feedback(returns, cumulative_shocks, scale * volatility_factor * multiplier, feedback, decay)
        returns += means
        yield states, returns
        states = next_states
        if equation.autoregression or equation.weekdays:
            lags = equation.advance_covariates(lags, returns[: len(lags)])
            means, scale = equation.compute_means(lags), equation.compute_scales(lags[:1])[0]


@lru_cache(maxsize=8)
def _build_shock_table(shape: SkewedT) -> tuple[Vector, IntArray]:
    """Return the shock at each tail probability, and the bin of each interval. The right tail starts at index 512."""
    probabilities = np.concatenate((np.resize(_TAIL_PROBABILITIES, 512), 1 - _TAIL_PROBABILITIES))
    ones = np.ones((len(probabilities), 1))
    shocks = shape.tabulate_cdf().compute_mixture_quantiles(probabilities, ones, 0 * ones, ones)
    midpoints = saturate_shocks((shocks[1:] + shocks[:-1]) / 2) / MAX_SHOCK
    return shocks, np.searchsorted((_SHOCK_BINS[1:] + _SHOCK_BINS[:-1]) / 2, midpoints)


@lru_cache(maxsize=8)
def _build_baseline_thresholds(transitions: VolatilityTransitions) -> tuple[IntArray, IntArray]:
    return _build_thresholds(transitions.price_only_chains or transitions.chains, np.zeros(2))


def _build_thresholds(chains: FactorialChains, shift: Vector) -> tuple[IntArray, IntArray]:
    """Return the slow and fast cumulative probabilities in each shock bin, in fixed point.

    A draw above the last of the three slow thresholds is a jump. The fast thresholds are packed four to a word.
    """
    slow, fast = compute_step_probabilities(chains, MAX_SHOCK * _SHOCK_BINS / np.sqrt(1 - _SHOCK_BINS**2), shift)
    slow = slow @ np.tri(3).T * (1 - chains.restart_probability)
    fast = fast.reshape(-1, CHAIN_SIZE) @ np.tri(CHAIN_SIZE).T
    slow, fast = np.rint(slow * 2**_SLOW_BITS).ravel(), np.rint(fast * 2**_FAST_BITS).ravel()
    return slow.astype(np.int32), fast.astype(np.int16).view(np.int64)


@kernel
def _simulate_step(
    shocks: Vector,
    shock_bins: IntArray,
    slow: IntArray,
    fast: IntArray,
    multipliers: Vector,
    restart_cdf: Vector,
    key: np.uint64,
    input_threshold: int,
    scale: float,
    states: IntArray,
    next_states: IntArray,
    returns: Vector,
) -> None:
    """Advance the (paths,) `states` by one bar, writing `returns` and `next_states`.

        shock = F⁻¹(u), interpolated in `shocks`
        returns[p] = scale × multipliers[states[p]] × shock
        next_states[p] ~ P(· | states[p], bin of shock), by inverting the cumulative tables `slow` and `fast`

    A path uses the tables of the current inputs with probability `input_threshold` / 2^10. The three short loops
    pipeline better than one long loop. Until the last, `next_states` holds each path's random word, whose lowest bits
    the second loop replaces with the table index.
    """
    for path in range(len(states)):
        next_states[path] = _mix_bits(key + np.uint64(path) * _SPLITMIX_INCREMENT)
    for path in range(len(states)):
        word = next_states[path]
        side, tail = _extract_bits(word, _SIDE_OFFSET, 1), _extract_bits(word, _SIDE_OFFSET + 1, _TAIL_BITS)
        # As a float32, the exponent and top four mantissa bits index the table, and the other 19 bits interpolate.
        bits = np.int64(np.float32(2 * tail + 1).view(np.int32)) - (127 << 23)
        index, fraction = side << 9 | _extract_bits(bits, 19, 9), _extract_bits(bits, 0, 19) * (1 / (1 << 19))
        shock = shocks[index] + fraction * (shocks[index + 1] - shocks[index])
        returns[path] = scale * multipliers[states[path] & STATE_COUNT - 1] * shock
        next_states[path] = word >> _INPUT_BITS << _INPUT_BITS | shock_bins[index] + len(_SHOCK_BINS) * (
            _extract_bits(word, 0, _INPUT_BITS) < input_threshold
        )
    for path in range(len(states)):
        word, state = next_states[path], states[path] & STATE_COUNT - 1
        table_index, slow_draw = _extract_bits(word, 0, _INPUT_BITS), _extract_bits(word, _SLOW_OFFSET, _SLOW_BITS)
        fast_draw = _extract_bits(word, _INPUT_BITS, _FAST_BITS)
        index = 3 * (CHAIN_SIZE * table_index + state % CHAIN_SIZE)
        row = CHAIN_SIZE * (3 * table_index + 1) + state // CHAIN_SIZE
        slow_state = state % CHAIN_SIZE
        if slow_draw < slow[index]:
            row = (row - CHAIN_SIZE) & 0xFFFF  # The mask removes Numba's negative-index check.
            slow_state -= 1
        elif slow_draw >= slow[index + 1]:
            row, slow_state = row + CHAIN_SIZE, slow_state + 1
            if slow_draw >= slow[index + 2]:
                next_states[path] = 0
                while restart_cdf[next_states[path]] <= fast_draw / (1 << _FAST_BITS):
                    next_states[path] += 1
                continue
        # Each word packs four 16-bit thresholds. After the subtraction, a lane's top bit is draw ≥ threshold.
        packed_draws = (fast_draw | 0x8000) * _LANE_ONES
        exceeded = ((packed_draws - fast[2 * row]) >> 15 & _LANE_ONES) + (
            (packed_draws - fast[2 * row + 1]) >> 15 & _LANE_ONES
        )
        next_states[path] = CHAIN_SIZE * (exceeded * _LANE_ONES >> 48) + slow_state


@kernel
def _mix_bits(counter: np.uint64) -> np.int64:
    """Return the SplitMix64 output for `counter` (Steele, Lea and Flood). NumPy's generators are much slower."""
    word = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(word ^ (word >> np.uint64(31)))


@kernel
def _extract_bits(word: np.int64, offset: int, bit_count: int) -> np.int64:
    """Return `bit_count` bits of `word`, starting at bit `offset`."""
    return (word >> offset) & ((1 << bit_count) - 1)
