"""The transitions of the hidden volatility, which depend on the last shock and on the drivers.

Shapes: T bars, H = 64 hidden states, S = `SLOT_COUNT` levels, C drivers, Q shocks.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import Field

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.skewed_t import SkewedT
from regimes.components.interface import TransitionComponent
from regimes.constants import MISSED_BARS_COLUMN
from regimes.data.features import take_columns
from regimes.inference import factorial
from regimes.inference.factorial import (
    CHAIN_SIZE,
    DOWN,
    FAST,
    SLOT_COUNT,
    SLOT_OF_STATE,
    SLOW,
    STATE_COUNT,
    UP,
    FactorialChains,
    TransitionInputs,
)
from regimes.kernels.compilation import kernel
from regimes.kernels.simd import exp_with_cutoff, load_triple, sqrt, store
from regimes.models.volatility_hmm.levels import LEVEL_STEP, RESTART_DISTRIBUTION, SLOT_LEVELS, STATE_OFFSETS
from regimes.models.volatility_hmm.returns import ReturnEquation
from regimes.stored import StoredModel

MAX_SHOCK = 4.0  # standard deviations: the asymptote of `saturate_shocks`
_MAX_DRIVER_Z_SCORE, _MAX_LOG_ODDS_SHIFT = 3.0, 8.0
_RETENTION_PER_MISSED_BAR = 0.97  # the probability that the state does not restart over a missed bar
_SLOW_STEPS = np.array([-1, 0, 1])
_QUADRATURE_NODES = 2 * np.sinh(np.linspace(-2.6, 2.6, 61))  # shocks, for averaging transition probabilities
_INVERSE_SLOT_LEVELS = np.exp(-SLOT_LEVELS)


class VolatilityDynamics(StoredModel):
    """The parameters of the slow and fast factors of log volatility, per bar."""

    fast_persistence: float = Field(description="The AR(1) coefficient of the fast factor")
    fast_deviation: float = Field(description="The standard deviation of the fast factor's innovation")
    fast_leverage: float = Field(description="The rise in the fast factor after a shock of -1")
    slow_odds: float = Field(description="The odds of a slow step in each direction, at `slow_centre`")
    slow_centre: float = Field(description="The slow factor's long-run mean, in steps above the baseline")
    slow_reversion: float = Field(description="The rise in the log odds of a reverting step, per step from the centre")
    slow_leverage: float = Field(description="The rise in the log odds of a slow step up after a shock of -1")
    jump: float = Field(description="The probability that both factors are redrawn from the restart distribution")

    def build_chains(self) -> FactorialChains:
        """Discretize the dynamics into the odds of the two chains."""
        variance = (self.fast_deviation / LEVEL_STEP) ** 2
        reversion = self.slow_reversion * (STATE_OFFSETS - self.slow_centre)
        slow = self.slow_odds * np.exp([-reversion, reversion])
        slow[UP, -1] = slow[DOWN, 0] = 0.0
        fast = np.exp(-((STATE_OFFSETS - self.fast_persistence * STATE_OFFSETS[:, None]) ** 2) / (2 * variance))
        return FactorialChains(
            slow,
            fast,
            np.array([self.slow_leverage, self.fast_leverage / LEVEL_STEP / variance]),
            self.jump,
            RESTART_DISTRIBUTION,
        )


class VolatilityDriverEffect(StoredModel):
    """The effect of one standard deviation of a driver on each factor's log odds of a step up."""

    column: str
    mean: float
    deviation: float
    slow: float
    fast: float
    lasting: float = Field(
        default=1.0, description="The factor on the effect in forecasts: the one-week autocorrelation"
    )


def standardize_drivers(values: Matrix, means: Vector, deviations: Vector) -> Matrix:
    """Return clipped z-scores, with 0 for a missing value."""
    return np.clip(np.nan_to_num((values - means) / deviations), -_MAX_DRIVER_Z_SCORE, _MAX_DRIVER_Z_SCORE)


def compute_driver_log_odds(drivers: Matrix, effects: Matrix) -> Matrix:
    """Return (T, 2) clipped log-odds shifts, from (T, C) standardized drivers and their (C, 2) effects."""
    # A matrix product would round each row differently depending on the number of rows.
    shifts: Matrix = np.einsum("tc,cp->tp", drivers, effects, order="C")
    return shifts.clip(-_MAX_LOG_ODDS_SHIFT, _MAX_LOG_ODDS_SHIFT)


def build_transition_inputs(equation: ReturnEquation, covariates: Matrix, shifts: Matrix) -> TransitionInputs:
    """Build the inputs of each bar's transition from the previous bar's residual and the (T, 2) log-odds `shifts`."""
    residuals = equation.compute_residuals(covariates[:, 0], covariates, bars_back=1)
    missed_counts = covariates[:, len(equation.columns)]
    shocks = np.empty((len(residuals), SLOT_COUNT))
    _fill_shocks(residuals, _INVERSE_SLOT_LEVELS, shocks)
    return TransitionInputs(shocks, shifts, np.exp(math.log(_RETENTION_PER_MISSED_BAR) * np.fmax(missed_counts, 0.0)))


def saturate_shocks(shocks: Matrix) -> Matrix:
    """Return z / √(1 + (z / MAX_SHOCK)²), a smooth bound on each shock z."""
    return shocks / np.sqrt(1 + (shocks / MAX_SHOCK) ** 2)


@kernel
def _fill_shocks(residuals: Vector, inverse_levels: Vector, shocks: Matrix) -> None:
    """Set shocks[t, l] = z / √(1 + (z / MAX_SHOCK)²), with z = residuals[t] exp(-l), or 0 if missing. Shape (T, S)."""
    for t in range(len(residuals)):
        shock = load_triple(inverse_levels, (0,)) * (0.0 if math.isnan(residuals[t]) else residuals[t])
        store(shocks, (t, 0), shock / sqrt(shock * shock * MAX_SHOCK**-2 + 1.0))


@dataclass(frozen=True, eq=False)
class VolatilityTransitions(TransitionComponent):
    """The transition component. It uses the factorial filter, and takes log emissions by level."""

    chains: FactorialChains
    equation: ReturnEquation
    shape: SkewedT
    drivers: tuple[VolatilityDriverEffect, ...]
    price_only_chains: FactorialChains | None  # fitted without the inputs; None if there are none
    input_persistence: float  # the per-bar decay of the weight of `chains` against `price_only_chains` in a forecast

    start = RESTART_DISTRIBUTION

    @property
    def is_time_varying(self) -> bool:  # type: ignore[override]
        return self.price_only_chains is not None

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The covariates, in order."""
        return tuple(
            dict.fromkeys((*self.equation.columns, MISSED_BARS_COLUMN, *(driver.column for driver in self.drivers)))
        )

    @cached_property
    def baseline_matrix(self) -> Matrix:
        """The (H, H) transition matrix without inputs, averaged over the shock."""
        return self._average_over_shocks(self.price_only_chains or self.chains, np.zeros(2))

    @cached_property
    def stationary_distribution(self) -> Vector:
        """The (H,) stationary distribution of `baseline_matrix`."""
        return np.asarray(
            np.linalg.solve(np.eye(STATE_COUNT) - self.baseline_matrix.T + 1, np.ones(STATE_COUNT)), np.float64
        )

    def filter_states(self, log_emissions: Matrix, covariates: Matrix, carried: Vector | None = None) -> Matrix:
        previous = RESTART_DISTRIBUTION if carried is None else carried
        return factorial.run_forward_pass(
            self.chains, self._build_inputs(covariates), _to_relative_densities(log_emissions), previous
        ).filtered[1:]

    def filter_scenarios(self, log_emissions: Matrix, covariates: Matrix, carried: Vector | None) -> Matrix:
        previous = np.tile(RESTART_DISTRIBUTION if carried is None else carried, (len(covariates), 1))
        joint = self.predict_states(previous, covariates) * _to_relative_densities(log_emissions)[0].take(
            SLOT_OF_STATE, axis=1
        )
        return np.asarray(joint / joint.sum(axis=1, keepdims=True))

    def predict_states(self, filtered: Matrix, covariates: Matrix) -> Matrix:
        return factorial.predict_next_states(self.chains, self._build_inputs(covariates), filtered)

    def smooth_states(self, log_emissions: Matrix, covariates: Matrix) -> Matrix:
        return self.filter_and_smooth(log_emissions, covariates)[1]

    def filter_and_smooth(self, log_emissions: Matrix, covariates: Matrix) -> tuple[Matrix, Matrix]:
        """Return the (T, H) filtered and smoothed probabilities, from one forward-backward pass."""
        arguments = self.chains, self._build_inputs(covariates), _to_relative_densities(log_emissions)
        forward = factorial.run_forward_pass(*arguments, RESTART_DISTRIBUTION)
        smoothed = factorial.run_backward_pass(*arguments, forward, np.ones((len(covariates), 1))).log_predicted
        # Rounding can leave a negligible probability slightly below zero.
        return forward.filtered[1:], np.maximum(smoothed, 0.0, out=smoothed)

    def compute_matrices(self, covariates: Matrix) -> Matrix:
        rows = self.predict_states(
            np.tile(np.eye(STATE_COUNT), (len(covariates), 1)), np.repeat(covariates, STATE_COUNT, axis=0)
        )
        return rows.reshape(-1, STATE_COUNT, STATE_COUNT)

    def forecast_matrix(self, covariates: Vector, ahead: int) -> Matrix:
        """Average over the future shock. The last observed shock is applied by `predict_states` instead."""
        if self.price_only_chains is None:
            return self.baseline_matrix
        # A single-entry cache that is replaced atomically, because threads share this component.
        cached, key = self.__dict__.get("_forecast_cache"), (covariates.tobytes(), ahead > 0)
        if cached is None or cached[0] != key:
            conditional = self._average_over_shocks(
                self.chains, self.compute_log_odds_shifts(covariates[None], ahead > 0)[0]
            )
            cached = self.__dict__["_forecast_cache"] = key, conditional - self.baseline_matrix
        matrix: Matrix = self.baseline_matrix + self.input_persistence**ahead * cached[1]
        return matrix

    def _build_inputs(self, covariates: Matrix) -> TransitionInputs:
        return build_transition_inputs(self.equation, covariates, self.compute_log_odds_shifts(covariates))

    def compute_log_odds_shifts(self, covariates: Matrix, is_forecast: bool = False) -> Matrix:
        """Return the drivers' (T, 2) shifts for the next transition or, if `is_forecast`, for those after it."""
        if not self.drivers:
            return np.zeros((len(covariates), 2))
        values = take_columns(covariates, self.columns, [driver.column for driver in self.drivers])
        table = self._driver_table
        effects = table[:, 2:4] * (table[:, 4:] if is_forecast else 1.0)
        return compute_driver_log_odds(standardize_drivers(values, table[:, 0], table[:, 1]), effects)

    @cached_property
    def _driver_table(self) -> Matrix:
        return np.array(
            [(driver.mean, driver.deviation, driver.slow, driver.fast, driver.lasting) for driver in self.drivers]
        )

    @cached_property
    def _quadrature_weights(self) -> Vector:
        weights = np.exp(self.shape.compute_log_density(_QUADRATURE_NODES)) * np.hypot(2, _QUADRATURE_NODES)
        return np.asarray(weights / math.fsum(weights))

    def _average_over_shocks(self, chains: FactorialChains, shift: Vector) -> Matrix:
        """Return the (H, H) transition matrix under the (2,) log-odds `shift`, integrated over the shock."""
        slow, fast = compute_step_probabilities(chains, _QUADRATURE_NODES, shift)
        step_matrices = (slow.T * self._quadrature_weights) @ fast.reshape(
            len(_QUADRATURE_NODES), len(_SLOW_STEPS), -1
        ).swapaxes(0, 1)
        matrix, origins = np.zeros((CHAIN_SIZE, CHAIN_SIZE, CHAIN_SIZE, CHAIN_SIZE + 2)), np.arange(CHAIN_SIZE)
        for step, probabilities in enumerate(step_matrices):
            matrix[:, origins, :, origins + step] = probabilities.reshape(CHAIN_SIZE, CHAIN_SIZE, CHAIN_SIZE)
        return (
            matrix[..., 1:-1].reshape(STATE_COUNT, STATE_COUNT) * (1 - chains.restart_probability)
            + chains.restart_probability * RESTART_DISTRIBUTION
        )


def compute_step_probabilities(chains: FactorialChains, shocks: Vector, shift: Vector) -> tuple[Matrix, Matrix]:
    """Return the transition probabilities of both factors after each of Q `shocks`.

    The slow array is (Q, 8, 3), by origin and step. The fast one is (Q, 3, 8, 8), by slow step, origin and destination.
    """
    tilts = np.exp(shift[SLOW] - chains.leverage[SLOW] * saturate_shocks(shocks))[:, None, None] ** _SLOW_STEPS
    slow = tilts * np.array([chains.slow_odds[DOWN], np.ones(CHAIN_SIZE), chains.slow_odds[UP]]).T
    # The fast factor's shock is the same return, standardized by the level after the slow step.
    log_tilts = shift[FAST] - chains.leverage[FAST] * saturate_shocks(
        shocks[:, None] * np.exp(-2 * LEVEL_STEP * _SLOW_STEPS)
    )
    powers = np.exp(log_tilts[:, :, None] * STATE_OFFSETS)
    fast = powers[:, :, None, :] * chains.fast_odds / (powers @ chains.fast_odds.T)[..., None]
    return slow / slow.sum(axis=2, keepdims=True), fast


def _to_relative_densities(log_emissions: Matrix) -> Matrix:
    """Convert (T, S) log densities to (1, T, S) densities, divided by each bar's maximum."""
    densities = np.empty((1, *log_emissions.shape))
    _fill_relative_densities(log_emissions, densities[0])
    return densities


@kernel
def _fill_relative_densities(log_densities: Matrix, densities: Matrix) -> None:
    """Set densities[t, l] = exp(log_densities[t, l] - max_j log_densities[t, j]). Both are (T, S)."""
    for t in range(len(log_densities)):
        row_max = log_densities[t, 0]
        for slot in range(1, SLOT_COUNT):
            row_max = max(row_max, log_densities[t, slot])
        store(densities, (t, 0), exp_with_cutoff(load_triple(log_densities, (t, 0)) - row_max, -700.0))
