"""The volatility HMM's stored parameters, its fit, and the aggregation of its hidden states to regimes."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.skewed_t import SkewedT
from regimes.constants import DEFAULT_EXIT_DELAY, DEFAULT_EXIT_THRESHOLD, MISSED_BARS_COLUMN, RANGE_COLUMN
from regimes.data import Sample
from regimes.data.features import take_columns
from regimes.data.spacing import convert_days_to_bars
from regimes.errors import Note
from regimes.models.base import ModelColumns, RegimeInference, RegimeModel
from regimes.models.exit_rules import ExitRule, ExitRules
from regimes.models.mcmc import McmcSettings, PosteriorDraws, SamplerProfile
from regimes.models.model_types import VolatilityHmmOptions
from regimes.models.volatility_hmm.emissions import VolatilityEmissions, VolatilityProxy
from regimes.models.volatility_hmm.levels import STATE_LEVELS, build_membership
from regimes.models.volatility_hmm.multi_step import SEMIVARIANCE_COLUMNS, MultiStepAdjustment
from regimes.models.volatility_hmm.posterior import VolatilityPosterior
from regimes.models.volatility_hmm.returns import (
    RETURN_COLUMNS,
    SLOW_RANGE_COLUMNS,
    WEEKDAY_COLUMNS,
    ReturnEquation,
    has_volatility_clustering,
)
from regimes.models.volatility_hmm.simulation import PathAdjustment, simulate_paths
from regimes.models.volatility_hmm.transitions import VolatilityDriverEffect, VolatilityDynamics, VolatilityTransitions
from regimes.optimization.multi_start import AGREEMENT_TOLERANCE
from regimes.results import Diagnostics
lazy from regimes.models.volatility_hmm.posterior_sampling import sample_volatility_posterior

_INPUT_HALF_LIFE = 21  # trading days, of the current inputs' effect on a forecast
_EXIT_THRESHOLD = 0.1
# Volatility often returns within two months, so a shorter delay would mostly add changes of the signal.
_INTERMEDIATE_EXIT_DELAY = 42  # trading days
# Where volatility does not persist for a month, neither does stress, so the signal leaves it at a higher probability.
_AUTOCORRELATION_KNOTS, _IMMEDIATE_EXIT_KNOTS = (0.6, 0.64), (0.5, 0.02)
# In nats. Sampling error alone puts the optimum about 6 nats above the true parameters. Inputs create flat ridges.
_TOLERANCE, _TOLERANCE_WITH_INPUTS = 0.4, 0.07
_SQUARED_MULTIPLIERS = np.exp(2 * STATE_LEVELS)  # each hidden state's variance, in baseline variances
_ADJUSTMENT_BLOCK_BARS = 21
_NO_REGIMES_NOTE = Note(
    "No regimes were found: volatility did not cluster in training. The market is `calm` unless its volatility rises "
    "above its baseline.",
    "no_volatility_clustering",
)


class VolatilityHmmModel(RegimeModel):
    """A factorial HMM with 64 states of log volatility, grouped into regimes at fixed multiples of a baseline."""

    has_fixed_regimes: ClassVar[bool] = True
    uses_driver_levels: ClassVar[bool] = True
    # Older bars change a probability by less than 1e-6 with closes alone, and 1e-15 with ranges.
    filter_memory_bars: ClassVar[int] = 750
    max_zero_return_share: ClassVar[float] = 0.1

    regimes: int = Field(description="The number of regimes that the hidden levels are grouped into")
    returns: ReturnEquation
    shape: SkewedT = Field(description="The distribution of a return's shock, with unit variance")
    dynamics: VolatilityDynamics
    gauges: tuple[VolatilityProxy, ...] = Field(description="The volatility proxies: noisy observations of the level")
    drivers: tuple[VolatilityDriverEffect, ...] = Field(description="The effects of the transition covariates")
    unaided: VolatilityDynamics | None = Field(
        description="The dynamics fitted without inputs, which forecasts converge to; null if there are no inputs"
    )
    input_persistence: float = Field(description="The per-bar decay factor of the current inputs' effect on a forecast")
    clustered: bool = Field(description="Whether volatility clustering was significant in training")
    multi_step: MultiStepAdjustment | None = Field(
        default=None, description="The adjustments beyond the next bar; null for a fit of algorithm version 1"
    )

    @classmethod
    def select_columns(cls, options: VolatilityHmmOptions, inputs: tuple[str, ...]) -> ModelColumns:
        """By default each input is a candidate both as a volatility proxy and as a driver."""
        return ModelColumns(
            (RANGE_COLUMN, *inputs) if options.features is None else options.features,
            (*RETURN_COLUMNS, *WEEKDAY_COLUMNS, *SLOW_RANGE_COLUMNS, MISSED_BARS_COLUMN, *SEMIVARIANCE_COLUMNS),
            inputs if options.drivers is None else options.drivers,
        )

    @classmethod
    def fit(
        cls, sample: Sample, states: int, options: VolatilityHmmOptions, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        equation = ReturnEquation.fit(sample, periods_per_year)
        posterior = VolatilityPosterior.from_sample(sample, equation, options.drivers or (), periods_per_year)
        random_starts = posterior.draw_random_starts((options.starts or 1) - 1, options.seed)
        tolerance = (
            AGREEMENT_TOLERANCE / 100
            if len(random_starts)
            else _TOLERANCE_WITH_INPUTS
            if posterior.has_inputs
            else _TOLERANCE
        )
        start, price_only_dynamics = posterior.compute_initial_guess(), None
        if posterior.has_inputs:
            price_only = VolatilityPosterior.from_prices_only(sample, equation, periods_per_year)
            vector = price_only.maximize(price_only.compute_initial_guess(), tolerance).point.vector
            start[: len(vector)], price_only_dynamics = vector, price_only.unpack_parameters(vector).dynamics
        runs = [posterior.maximize(initial, tolerance) for initial in (start, *random_starts)]
        optimum, iterations, converged = max(runs, key=lambda run: run.point.value)
        parameters = posterior.unpack_parameters(optimum.vector)
        is_clustered = has_volatility_clustering(posterior.residuals, periods_per_year)
        model = cls(
            regimes=states,
            returns=equation,
            **parameters._asdict(),
            unaided=price_only_dynamics,
            input_persistence=0.5 ** (1 / convert_days_to_bars(_INPUT_HALF_LIFE, periods_per_year)),
            clustered=is_clustered,
            multi_step=MultiStepAdjustment.fit(
                sample, equation, parameters.dynamics.fast_leverage, is_clustered, periods_per_year
            ),
        )
        covariates = sample.select_columns([], equation.columns).covariates
        scales = equation.compute_scales(covariates)[~np.isnan(posterior.residuals)]
        log_likelihood = optimum.log_likelihood - np.log(scales).sum()
        parameter_count = len(optimum.vector) + 2 + len(equation.autoregression) + max(len(equation.weekdays) - 1, 0)
        return model, Diagnostics(
            log_likelihood=log_likelihood,
            bic=parameter_count * math.log(len(scales)) - 2 * log_likelihood,
            converged=converged,
            iterations=iterations,
            starts=len(runs),
            starts_agreeing=sum(run.point.value > optimum.value - AGREEMENT_TOLERANCE for run in runs),
        )

    @classmethod
    def get_sampler_profile(cls, options: VolatilityHmmOptions) -> SamplerProfile:
        return SamplerProfile(default_draws=200, default_burn_in=25, is_fast=False)

    def sample_posterior(
        self, sample: Sample, training_row_count: int, periods_per_year: float, settings: McmcSettings
    ) -> PosteriorDraws:
        return sample_volatility_posterior(sample, training_row_count, self, periods_per_year, settings)

    def get_used_columns(self, sample: Sample) -> tuple[tuple[str, ...], tuple[str, ...]]:
        covariates = (*self.transition_component.columns, *self.get_forecast_only_columns())
        return ("return", *(proxy.column for proxy in self.gauges)), covariates

    def get_forecast_only_columns(self) -> tuple[str, ...]:
        used_columns = self.transition_component.columns
        return tuple(name for name in SEMIVARIANCE_COLUMNS if name not in used_columns) if self.multi_step else ()

    @property
    def transition_component(self) -> VolatilityTransitions:
        return _build_components(self)[0]

    @property
    def emission_component(self) -> VolatilityEmissions:
        return _build_components(self)[1]

    @property
    def membership(self) -> Matrix:
        return build_membership(self.regimes)

    def get_default_exit_threshold(self) -> float:
        return _EXIT_THRESHOLD if self.clustered else super().get_default_exit_threshold()

    def get_default_exit_rules(self) -> ExitRules:
        if self.multi_step is None:
            return super().get_default_exit_rules()
        immediate_threshold = np.interp(self.multi_step.autocorrelation, _AUTOCORRELATION_KNOTS, _IMMEDIATE_EXIT_KNOTS)
        return ExitRules(
            ExitRule(DEFAULT_EXIT_THRESHOLD, _INTERMEDIATE_EXIT_DELAY if self.clustered else DEFAULT_EXIT_DELAY),
            ExitRule(DEFAULT_EXIT_THRESHOLD, immediate_threshold=float(immediate_threshold)),
        )

    def get_notes(self) -> list[Note]:
        return [] if self.clustered else [_NO_REGIMES_NOTE]

    def compute_cumulative_moments(self, predicted: Matrix, covariates: Vector) -> tuple[Vector, Vector]:
        squared_multipliers = np.einsum("th,h->t", predicted, _SQUARED_MULTIPLIERS)
        factors = self._compute_variance_factors(squared_multipliers, np.arange(len(predicted)), covariates)
        return self.returns.compute_cumulative_moments(squared_multipliers * factors, covariates)

    def simulate(
        self, predicted: Vector, covariates: Vector, paths: int, seed: int
    ) -> Iterator[tuple[IntArray, Vector]]:
        adjustments = self._generate_path_adjustments(predicted, covariates)
        return simulate_paths(self.transition_component, predicted, covariates, adjustments, paths, seed)

    def _compute_variance_factors(self, squared_multipliers: Vector, steps: IntArray, covariates: Vector) -> Vector:
        """Return the factors on the variances `steps` bars after the next, given E[exp(2 × level)] on those bars."""
        if self.multi_step is None:
            return np.ones(len(steps))
        names = (*self.transition_component.columns, *self.get_forecast_only_columns())
        variances = squared_multipliers * self.returns.compute_baselines(covariates[None]) ** 2
        semivariances = take_columns(covariates, names, SEMIVARIANCE_COLUMNS)
        return self.multi_step.compute_variance_factors(variances, steps, semivariances)

    def _generate_path_adjustments(self, predicted: Vector, covariates: Vector) -> Iterator[PathAdjustment]:
        """Yield the adjustment of each future bar. They are computed in blocks, since the horizon is not known."""
        transitions, multi_step = self.transition_component, self.multi_step
        feedback = (multi_step.path_feedback, multi_step.path_decay) if multi_step else (0.0, 0.0)
        for first_step in count(0, _ADJUSTMENT_BLOCK_BARS):
            steps = np.arange(first_step, first_step + _ADJUSTMENT_BLOCK_BARS)
            squared_multipliers = np.empty(len(steps))
            for index, step in enumerate(steps.tolist()):
                squared_multipliers[index] = predicted @ _SQUARED_MULTIPLIERS
                predicted = predicted @ transitions.forecast_matrix(covariates, step + 1)
            factors = self._compute_variance_factors(squared_multipliers, steps, covariates)
            for factor, multiplier in np.sqrt([factors, squared_multipliers]).T.tolist():
                yield PathAdjustment(factor, multiplier, *feedback)

    def compute_implied_return_moments(self) -> tuple[Vector, Vector]:
        shares = self.transition_component.stationary_distribution[:, None] * self.membership
        variances = self.returns.usual_volatility**2 * _SQUARED_MULTIPLIERS @ shares / shares.sum(axis=0)
        return np.full(self.regimes, self.returns.mean), variances

    def compute_driver_coefficients(self) -> dict[str, Matrix]:
        """Drivers act on hidden states, so take central differences of the regime log odds at each driver's mean."""
        transitions, coefficients = self.transition_component, {}

        def compute_log_odds(covariates: Vector) -> Matrix:
            log_matrix = np.log(
                self.aggregate_transitions(
                    transitions.forecast_matrix(covariates, 0), transitions.stationary_distribution
                )
            )
            return np.asarray(log_matrix - log_matrix.diagonal()[:, None])

        for driver in self.drivers:
            mask = np.where(np.array(transitions.columns) == driver.column, 1.0, np.nan)
            low, high = (compute_log_odds(mask * (driver.mean + side * driver.deviation)) for side in (-0.5, 0.5))
            coefficients[driver.column] = (high - low) / driver.deviation
        return coefficients

    def infer_regimes(self, sample: Sample) -> RegimeInference:
        """Use a single forward-backward pass."""
        hidden = self.transition_component.filter_and_smooth(
            self.emission_component.compute_log_densities(sample), sample.covariates
        )
        filtered, smoothed = map(self.aggregate_probabilities, hidden)
        return RegimeInference(filtered, smoothed, self._decode_grouped_states(hidden[1], sample))


@lru_cache(maxsize=2500)  # larger than a universe, whose models are accessed cyclically
def _build_components(model: VolatilityHmmModel) -> tuple[VolatilityTransitions, VolatilityEmissions]:
    """Build the components. They are cached, because averaging over shocks costs more than filtering a bar."""
    equation = model.returns
    shape = model.shape
    price_only_chains = model.unaided.build_chains() if model.unaided else None
    return (
        VolatilityTransitions(
            model.dynamics.build_chains(), equation, shape, model.drivers, price_only_chains, model.input_persistence
        ),
        VolatilityEmissions(equation, shape, model.gauges, model.clustered),
    )
