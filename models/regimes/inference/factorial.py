"""The forward filter and its exact gradient for a factorial HMM, whose level is the sum of two Markov chains.

The slow and the fast chain have 8 states each, and the joint state (f, s) has index 8f + s. One slow step equals two
fast steps, so the level is f + 2s. Before each bar, the slow chain stays or moves to a neighbor, and then the fast
chain moves to any state. Both transitions are multinomial logits, tilted by a shock that may differ between levels:

    tilt[chain] = exp(log_odds_shifts[t, chain] - leverage[chain] * shocks[t, level])
    P(s + 1) : P(s) : P(s - 1) = slow_odds[UP, s] * tilt[SLOW] : 1 : slow_odds[DOWN, s] / tilt[SLOW]
    P(f -> g) ∝ fast_odds[f, g] * tilt[FAST] ** g, at the level after the slow transition

With probability 1 - (1 - restart_probability) * retention[t], the state is instead drawn from `restart_distribution`.
Applying the two transitions in sequence is much cheaper than building a dense 64 × 64 matrix for each bar.

Shapes: T bars, N observations per bar. Arrays indexed by level have `SLOT_COUNT` columns, or slots, with the even
levels first, so that the levels of the 8 states with the same f are contiguous.
"""

from typing import NamedTuple

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.kernels.compilation import kernel
from regimes.kernels.simd import (
    NARROW_LANES,
    allocate_on_stack,
    exp_with_cutoff,
    load_triple,
    shift_lanes,
    store,
    sum_lanes,
)
from regimes.kernels.simd import broadcast_narrow as broadcast
from regimes.kernels.simd import load_narrow as load

CHAIN_SIZE = NARROW_LANES
STATE_COUNT = CHAIN_SIZE * CHAIN_SIZE
SLOT_COUNT = 3 * CHAIN_SIZE
SLOW, FAST = 0, 1  # columns of `log_odds_shifts`, and entries of `leverage`
UP, DOWN = 0, 1  # rows of `slow_odds`

FAST_INDEX_OF_STATE, SLOW_INDEX_OF_STATE = np.divmod(np.arange(STATE_COUNT), CHAIN_SIZE)
# The last slot of each half is padding.
LEVEL_OF_SLOT = np.concatenate((np.arange(0, SLOT_COUNT, 2), np.arange(1, SLOT_COUNT, 2)))
SLOT_OF_STATE = np.argsort(LEVEL_OF_SLOT)[FAST_INDEX_OF_STATE + 2 * SLOW_INDEX_OF_STATE]

_HALF_SLOT_COUNT, _SLOW_TRANSITION_COUNT = SLOT_COUNT // 2, 2 * STATE_COUNT
# Row indices of the gradient's `sums`. Rows 0 to 7 hold the fast slopes.
_SLOW_ODDS, _CURVATURE, _RESTART, _LEVERAGE, _SUM_ROW_COUNT = 8, 10, 11, 12, 14


class FactorialChains(NamedTuple):
    """The transition parameters of the two chains."""

    slow_odds: Matrix  # (2, 8): the odds of a step up and down against staying; zero beyond either end
    fast_odds: Matrix  # (8, 8): unnormalized, from the row's state to the column's
    leverage: Vector  # (2,): the decrease in the log odds of a step up, per unit shock
    restart_probability: float
    restart_distribution: Vector  # (64,)


class TransitionInputs(NamedTuple):
    """The inputs of the transition into each bar."""

    shocks: Matrix  # (T, SLOT_COUNT)
    log_odds_shifts: Matrix  # (T, 2)
    retention: Vector  # (T,): multiplies the probability of no restart; below 1 after missing bars


class FactorialFilterResult(NamedTuple):
    """The output of the forward pass."""

    tilts: Matrix  # (T, 2, SLOT_COUNT): multiplies each chain's odds of a step up
    predicted: Matrix  # (T, 64)
    filtered: Matrix  # (T + 1, 64); row 0 precedes the first bar
    # (T, N): the joint density of each bar's first 1, 2, ... N observations, given earlier bars
    likelihoods: Matrix


class FactorialGradient(NamedTuple):
    """The gradient of sum(weights * log(likelihoods)). Each field is the derivative with respect to that quantity."""

    log_slow_odds: Matrix
    fast_slopes: Vector  # (8,): with respect to c[f], where c[f] * g is added to log fast_odds[f, g]
    fast_curvature: float  # with respect to c, where c * g² is added to log fast_odds[f, g]
    leverage: Vector
    restart_probability: float
    log_odds_shifts: Matrix  # (T, 2)
    log_densities: Matrix  # (N, T, SLOT_COUNT)
    log_predicted: Matrix  # (T, 64): the smoothed probabilities, if the objective is the log-likelihood


def run_forward_pass(
    chains: FactorialChains, inputs: TransitionInputs, densities: Matrix, previous: Vector
) -> FactorialFilterResult:
    """Filter `densities (N, T, SLOT_COUNT)`, continuing from the (64,) filtered probabilities `previous`."""
    observation_count, bar_count, _ = densities.shape
    # Allocate one block with a power-of-two length, which malloc reuses on the next call. It would return three
    # separate blocks to the operating system, and the page faults take longer than the filter.
    block = np.empty((3, 1 << bar_count.bit_length(), STATE_COUNT))
    tilts = block[0].reshape(-1)[: bar_count * 2 * SLOT_COUNT].reshape(bar_count, 2, SLOT_COUNT)
    result = FactorialFilterResult(
        tilts, block[1, :bar_count], block[2, : bar_count + 1], np.empty((bar_count, observation_count))
    )
    result.filtered[0] = previous
    _run_forward_kernel(*chains, *inputs, densities, result.filtered[1:], *result)
    return result


def predict_next_states(chains: FactorialChains, inputs: TransitionInputs, filtered: Matrix) -> Matrix:
    """Apply the transition into bar t to row t of `filtered (T, 64)`."""
    bar_count = len(filtered)
    no_densities, tilts, predicted, no_likelihoods = map(
        np.empty, ((0, bar_count, SLOT_COUNT), (bar_count, 2, SLOT_COUNT), (bar_count, STATE_COUNT), (bar_count, 0))
    )
    _run_forward_kernel(
        *chains, *inputs, no_densities, predicted, tilts, predicted, np.ascontiguousarray(filtered), no_likelihoods
    )
    return predicted


def run_backward_pass(
    chains: FactorialChains, inputs: TransitionInputs, densities: Matrix, result: FactorialFilterResult, weights: Matrix
) -> FactorialGradient:
    """Differentiate the forward pass in reverse mode, with `weights (T, N)`. Overwrites `result.predicted`."""
    sums = np.zeros((_SUM_ROW_COUNT, CHAIN_SIZE))
    grad_shifts = np.empty_like(inputs.log_odds_shifts)
    grad_log_densities = np.empty_like(densities)
    _run_backward_kernel(*chains, *inputs, densities, *result, weights, sums, grad_shifts, grad_log_densities)
    totals = sums.sum(axis=1)
    other_gradients = totals[:CHAIN_SIZE], totals[_CURVATURE], totals[_LEVERAGE:], totals[_RESTART]
    return FactorialGradient(
        sums[_SLOW_ODDS : _SLOW_ODDS + 2], *other_gradients, grad_shifts, grad_log_densities, result.predicted
    )


# The kernels never load a just-stored value at another offset, which would stall store forwarding. They process four
# values of f together to hide instruction latency.


@kernel
def _get_first_slot(f: int) -> int:
    """Return the slot of state (f, 0). States (f, 1) to (f, 7) follow it."""
    return (f & 1) * _HALF_SLOT_COUNT + (f >> 1)


@kernel
def _compute_slow_probabilities(up: Vector, down: Vector, tilt: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the probabilities that the slow chain moves down, stays and moves up: down / tilt : 1 : up * tilt."""
    up = up * tilt * tilt
    normalizer = 1.0 / (tilt + up + down)
    return down * normalizer, tilt * normalizer, up * normalizer


@kernel
def _run_forward_kernel(
    slow_odds: Matrix,
    fast_odds: Matrix,
    leverage: Vector,
    restart_probability: float,
    restart_distribution: Vector,
    shocks: Matrix,
    log_odds_shifts: Matrix,
    retention: Vector,
    densities: Matrix,
    filtered: Matrix,
    tilts: Matrix,
    predicted: Matrix,
    previous: Matrix,
    likelihoods: Matrix,
) -> None:
    """Write predicted[t] = previous[t] @ A[t] and filtered[t] ∝ predicted[t] * prod_n densities[n, t].

    A[t] is the transition of the module docstring. All three arrays are (T, 64). To run the recursion, `filtered` is a
    view of `previous[1:]`. The other arguments are the fields of the named tuples above.
    """
    for t in range(len(predicted)):
        for chain in range(2):
            tilt = exp_with_cutoff(log_odds_shifts[t, chain] - load_triple(shocks, (t, 0)) * leverage[chain], -700.0)
            store(tilts, (t, chain, 0), tilt)

    joint, up, down = allocate_on_stack(STATE_COUNT), load(slow_odds, (UP, 0)), load(slow_odds, (DOWN, 0))
    for t in range(len(predicted)):
        no_restart = (1 - restart_probability) * retention[t]
        for f in range(CHAIN_SIZE):
            p_down, p_stay, p_up = _compute_slow_probabilities(up, down, load(tilts, (t, SLOW, _get_first_slot(f))))
            current = load(previous, (t, CHAIN_SIZE * f))
            store(
                joint,
                (CHAIN_SIZE * f,),
                current * p_stay + shift_lanes(current * p_up, 1) + shift_lanes(current * p_down, -1),
            )
        for g in range(CHAIN_SIZE):
            store(predicted, (t, CHAIN_SIZE * g), load(restart_distribution, (CHAIN_SIZE * g,)) * (1 - no_restart))
        for f in range(2):  # with f + 2, f + 4 and f + 6, whose slots are consecutive
            slot = _get_first_slot(f)
            w, x = load(tilts, (t, FAST, slot)), load(tilts, (t, FAST, slot + 1))
            y, z = load(tilts, (t, FAST, slot + 2)), load(tilts, (t, FAST, slot + 3))
            a = b = c = d = broadcast(0.0)
            for g in range(CHAIN_SIZE - 1, -1, -1):
                a, b = a * w + fast_odds[f, g], b * x + fast_odds[f + 2, g]
                c, d = c * y + fast_odds[f + 4, g], d * z + fast_odds[f + 6, g]
            a = load(joint, (CHAIN_SIZE * f,)) * no_restart / a
            b = load(joint, (CHAIN_SIZE * (f + 2),)) * no_restart / b
            c = load(joint, (CHAIN_SIZE * (f + 4),)) * no_restart / c
            d = load(joint, (CHAIN_SIZE * (f + 6),)) * no_restart / d
            for g in range(CHAIN_SIZE):
                first = load(predicted, (t, CHAIN_SIZE * g)) + a * fast_odds[f, g] + b * fast_odds[f + 2, g]
                store(predicted, (t, CHAIN_SIZE * g), first + (c * fast_odds[f + 4, g] + d * fast_odds[f + 6, g]))
                a, b, c, d = a * w, b * x, c * y, d * z

        for f in range(CHAIN_SIZE):
            store(joint, (CHAIN_SIZE * f,), load(predicted, (t, CHAIN_SIZE * f)))
        likelihood = 1.0
        for n in range(len(densities)):
            mass = broadcast(0.0)
            for f in range(CHAIN_SIZE):
                weighted = load(joint, (CHAIN_SIZE * f,)) * load(densities, (n, t, _get_first_slot(f)))
                store(joint, (CHAIN_SIZE * f,), weighted)
                mass += weighted
            likelihoods[t, n] = likelihood = sum_lanes(mass)
        for f in range(CHAIN_SIZE):
            store(filtered, (t, CHAIN_SIZE * f), load(joint, (CHAIN_SIZE * f,)) * (1 / likelihood))


@kernel
def _run_backward_kernel(
    slow_odds: Matrix,
    fast_odds: Matrix,
    leverage: Vector,
    restart_probability: float,
    restart_distribution: Vector,
    shocks: Matrix,
    log_odds_shifts: Matrix,
    retention: Vector,
    densities: Matrix,
    tilts: Matrix,
    predicted: Matrix,
    filtered: Matrix,
    likelihoods: Matrix,
    weights: Matrix,
    sums: Matrix,
    grad_shifts: Matrix,
    grad_log_densities: Matrix,
) -> None:
    """Run the adjoint of `_run_forward_kernel`, from the last bar to the first.

    With c = `likelihoods`, the objective is L = sum_tn weights[t, n] log c[t, n]. `grad_state (64,)` is
    dL/dfiltered[t], centered to a mean of zero under filtered[t]. Writes `grad_shifts (T, 2)` and `grad_log_densities
    (N, T, SLOT_COUNT)`, adds the other derivatives to `sums (14, 8)`, and overwrites `predicted` with dL/dlog
    predicted.
    """
    grad_state = allocate_on_stack(STATE_COUNT)
    joint = allocate_on_stack(STATE_COUNT)
    slow = allocate_on_stack(_SLOW_TRANSITION_COUNT)
    up, down, grad_mean, last = load(slow_odds, (UP, 0)), load(slow_odds, (DOWN, 0)), 0.0, len(densities) - 1
    for f in range(CHAIN_SIZE):
        store(grad_state, (CHAIN_SIZE * f,), broadcast(0.0))
    for t in range(len(predicted) - 1, -1, -1):
        # The measurement update, from the last observation to the first.
        no_restart, scale = (1 - restart_probability) * retention[t], 1 / likelihoods[t, last]
        for n in range(last, -1, -1):
            weight = weights[t, n] / likelihoods[t, n] - grad_mean * scale
            for f in range(CHAIN_SIZE):
                grad_earlier = (load(grad_state, (CHAIN_SIZE * f,)) * scale + weight) * load(
                    densities, (n, t, _get_first_slot(f))
                )
                store(grad_state, (CHAIN_SIZE * f,), grad_earlier)
                store(joint, (CHAIN_SIZE * f,), grad_earlier * load(predicted, (t, CHAIN_SIZE * f)))
            for f in range(2):
                w, x = load(joint, (CHAIN_SIZE * f,)), load(joint, (CHAIN_SIZE * (f + 2),))
                y, z = load(joint, (CHAIN_SIZE * (f + 4),)), load(joint, (CHAIN_SIZE * (f + 6),))
                low = w + shift_lanes(x, 1) + shift_lanes(y, 2) + shift_lanes(z, 3)
                high = shift_lanes(w, -4) + shift_lanes(x, -3) + shift_lanes(y, -2) + shift_lanes(z, -1)
                for earlier in range(n):
                    low *= load(densities, (earlier, t, _get_first_slot(f)))
                    high *= load(densities, (earlier, t, _get_first_slot(f) + 4))
                store(grad_log_densities, (n, t, _get_first_slot(f)), low)
                store(grad_log_densities, (n, t, _get_first_slot(f) + 4), high)
            grad_mean, scale = 0.0, 1.0

        # The fast transition. Its moments are nested cumulative sums, so they are those of r = 8 - g and r(r + 1) / 2.
        grad_restart = grad_curvature = grad_no_restart = grad_shift = grad_leverage = broadcast(0.0)
        for f in range(CHAIN_SIZE):
            restart_term = load(grad_state, (CHAIN_SIZE * f,)) * load(restart_distribution, (CHAIN_SIZE * f,))
            smoothed = load(joint, (CHAIN_SIZE * f,))
            store(predicted, (t, CHAIN_SIZE * f), smoothed)
            grad_restart += restart_term
            grad_curvature += (smoothed - restart_term * (1 - no_restart)) * float(
                (CHAIN_SIZE - f) * (CHAIN_SIZE - f + 1) // 2
            )
            p_down, p_stay, p_up = _compute_slow_probabilities(up, down, load(tilts, (t, SLOW, _get_first_slot(f))))
            store(slow, (2 * CHAIN_SIZE * f,), p_down)
            store(slow, (2 * CHAIN_SIZE * f + CHAIN_SIZE,), p_up)
            current = load(filtered, (t, CHAIN_SIZE * f))
            store(
                joint,
                (CHAIN_SIZE * f,),
                current * p_stay + shift_lanes(current * p_up, 1) + shift_lanes(current * p_down, -1),
            )
        for f in range(CHAIN_SIZE):
            tilt, power = load(tilts, (t, FAST, _get_first_slot(f))), broadcast(1.0)
            mass = first = second = mean = mean_first = broadcast(0.0)
            for g in range(CHAIN_SIZE):
                term, power = power * fast_odds[f, g], power * tilt
                mass, mean = mass + term, mean + term * load(grad_state, (CHAIN_SIZE * g,))
                first, mean_first = first + mass, mean_first + mean
                second += first
            after_slow, normalizer = load(joint, (CHAIN_SIZE * f,)), 1.0 / mass
            mean, state_weight = mean * normalizer, after_slow * no_restart * normalizer
            grad_tilt = state_weight * (mean * first - mean_first)
            store(joint, (CHAIN_SIZE * f,), mean * no_restart)
            store(sums, (f, 0), load(sums, (f, 0)) + grad_tilt)
            grad_curvature = grad_curvature - state_weight * mean * second
            grad_no_restart = grad_no_restart + after_slow * mean
            grad_shift = grad_shift + grad_tilt
            grad_leverage += grad_tilt * load(shocks, (t, _get_first_slot(f)))
        grad_shifts[t, FAST], grad_mean = sum_lanes(grad_shift), sum_lanes(grad_no_restart) * no_restart
        store(
            sums,
            (_CURVATURE, 0),
            load(sums, (_CURVATURE, 0)) + grad_curvature * 2.0 + grad_shift * (2.0 * CHAIN_SIZE + 1),
        )
        store(sums, (_LEVERAGE + FAST, 0), load(sums, (_LEVERAGE + FAST, 0)) - grad_leverage)
        store(sums, (_RESTART, 0), load(sums, (_RESTART, 0)) + (grad_restart - grad_no_restart) * retention[t])

        # The slow transition.
        grad_up = grad_down = grad_leverage = broadcast(0.0)
        for f in range(CHAIN_SIZE):
            p_down, p_up = load(slow, (2 * CHAIN_SIZE * f,)), load(slow, (2 * CHAIN_SIZE * f + CHAIN_SIZE,))
            grad_stay, current = load(joint, (CHAIN_SIZE * f,)), load(filtered, (t, CHAIN_SIZE * f))
            delta_down, delta_up = shift_lanes(grad_stay, 1) - grad_stay, shift_lanes(grad_stay, -1) - grad_stay
            mean_delta = p_down * delta_down + p_up * delta_up
            store(grad_state, (CHAIN_SIZE * f,), grad_stay + mean_delta)
            down_term, up_term = current * p_down * (delta_down - mean_delta), current * p_up * (delta_up - mean_delta)
            grad_up, grad_down = grad_up + up_term, grad_down + down_term
            grad_leverage += (up_term - down_term) * load(shocks, (t, _get_first_slot(f)))
        grad_shifts[t, SLOW] = sum_lanes(grad_up - grad_down)
        store(sums, (_LEVERAGE + SLOW, 0), load(sums, (_LEVERAGE + SLOW, 0)) - grad_leverage)
        store(sums, (_SLOW_ODDS + UP, 0), load(sums, (_SLOW_ODDS + UP, 0)) + grad_up)
        store(sums, (_SLOW_ODDS + DOWN, 0), load(sums, (_SLOW_ODDS + DOWN, 0)) + grad_down)
