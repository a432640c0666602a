"""The fit's objective and its exact gradient.

The objective is the log prior, plus the recency-weighted predictive log density of each return, plus a small weight on
that of the range or the realized variance. The filter conditions on all observations. But the distribution of a proxy
is always somewhat misspecified, and at full weight in the objective it would distort that of the return.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.skewed_t import SkewedT
from regimes.constants import MISSED_BARS_COLUMN, RANGE_COLUMN, REALIZED_COLUMN
from regimes.data import Sample
from regimes.data.averages import compute_ewma
from regimes.data.features import take_columns
from regimes.data.spacing import TRADING_DAYS, compute_half_life_scale, convert_days_to_bars
from regimes.inference import factorial
from regimes.models.volatility_hmm import emissions, priors
from regimes.models.volatility_hmm.emissions import PRICE_PROXY_COLUMNS, VolatilityProxy, get_proxy_values
from regimes.models.volatility_hmm.levels import RESTART_DISTRIBUTION, SLOT_LEVELS
from regimes.models.volatility_hmm.optimizer import ObjectivePoint, Optimum, maximize_objective
from regimes.models.volatility_hmm.returns import ReturnEquation, compute_ewma_volatility
from regimes.models.volatility_hmm.transitions import (
    VolatilityDriverEffect,
    VolatilityDynamics,
    build_transition_inputs,
    compute_driver_log_odds,
    standardize_drivers,
)

_RANGE_WEIGHT, _REALIZED_WEIGHT = 0.05, 0.02
_PROXY_PRIORS = {RANGE_COLUMN: priors.RANGE_PROXY, REALIZED_COLUMN: priors.REALIZED_PROXY}
_RECENCY_HALF_LIFE = 2000.0  # daily or longer bars: the half-life of a bar's weight in the objective
# The share of the objective that is filtered without the inputs' proxies. Otherwise the dynamics could rely on a proxy
# to sustain the level, which would then decay on bars where that proxy is missing.
_PRICE_ONLY_WEIGHT = 0.3

_MIN_PROXY_CORRELATION, _MIN_PROXY_VALUES = 0.55, 100  # The correlation is with log EWMA volatility.
_MAX_PRIOR_Z_SCORE = 5.0


class VolatilityParameters(NamedTuple):
    """The fields of `VolatilityHmmModel` that the optimizer fits."""

    dynamics: VolatilityDynamics
    shape: SkewedT
    gauges: tuple[VolatilityProxy, ...]
    drivers: tuple[VolatilityDriverEffect, ...]


@dataclass(frozen=True)
class VolatilityPosterior:
    """The objective on one training sample, as a function of P unconstrained parameters."""

    priors: Matrix  # (6, P): a row for each field of `Prior`
    residuals: Vector
    transition_inputs: factorial.TransitionInputs  # with zero log-odds shifts
    proxies: tuple[VolatilityProxy, ...]  # initial estimates
    proxy_levels: Matrix  # (G, T), under those estimates
    drivers: tuple[VolatilityDriverEffect, ...]  # with zero effects
    driver_values: Matrix  # (T, C), standardized
    pass_weights: list[Matrix]  # (T, N) for each filter pass, which observes the return and N - 1 proxies

    @classmethod
    def from_sample(
        cls, sample: Sample, equation: ReturnEquation, driver_names: tuple[str, ...], periods_per_year: float
    ) -> Self:
        """Build the objective, with the proxies and drivers of `sample` that have enough data."""
        sample = sample.select_columns(sample.observed_names, (*equation.columns, MISSED_BARS_COLUMN, *driver_names))
        proxies = _initialize_proxies(sample, equation, periods_per_year)
        drivers = _initialize_drivers(sample, driver_names, periods_per_year)
        proxy_priors = [_PROXY_PRIORS.get(proxy.column, priors.INPUT_PROXY) for proxy in proxies]
        values = take_columns(sample.covariates, sample.covariate_names, [driver.column for driver in drivers])
        values = standardize_drivers(
            values, *np.reshape([(driver.mean, driver.deviation) for driver in drivers], (-1, 2)).T
        )
        driver_priors = [priors.build_driver_priors(column, periods_per_year) for column in values.T]
        time_scale = compute_half_life_scale(periods_per_year) if periods_per_year > 365 else 1.0  # of intraday bars
        prior_table = np.concatenate((priors.DYNAMICS, priors.SHAPE, *proxy_priors, *driver_priors)).T
        prior_table[0] += prior_table[3] * math.log(max(TRADING_DAYS / periods_per_year, 1.0) / time_scale)

        scales = equation.compute_scales(sample.covariates)
        proxy_levels = [
            proxy.intercept + proxy.slope * get_proxy_values(sample, proxy.column, scales) for proxy in proxies
        ]
        return cls(
            prior_table,
            equation.compute_residuals(sample.returns, sample.covariates),
            build_transition_inputs(equation, sample.covariates, np.zeros((len(sample), 2))),
            proxies,
            np.reshape(proxy_levels, (len(proxies), len(sample))),
            drivers,
            values,
            _build_pass_weights(sample, len(proxies), _RECENCY_HALF_LIFE * time_scale),
        )

    @classmethod
    def from_prices_only(cls, sample: Sample, equation: ReturnEquation, periods_per_year: float) -> Self:
        """Build the objective on the return and the price proxies, without inputs."""
        observed = [name for name in sample.observed_names if name in ("return", *PRICE_PROXY_COLUMNS)]
        return cls.from_sample(sample.select_columns(observed, sample.covariate_names), equation, (), periods_per_year)

    @property
    def has_inputs(self) -> bool:
        return bool(self.drivers) or any(proxy.column not in PRICE_PROXY_COLUMNS for proxy in self.proxies)

    @cached_property
    def bounds(self) -> Matrix:
        """The (2, P) lower and upper bounds."""
        mean, deviation, _, _, lower, upper = self.priors
        return np.asarray(
            np.clip([mean - _MAX_PRIOR_Z_SCORE * deviation, mean + _MAX_PRIOR_Z_SCORE * deviation], lower, upper)
        )

    @cached_property
    def approximate_deviations(self) -> Vector:
        """The (P,) approximate posterior standard deviations."""
        _, deviation, standard_error, *_ = self.priors
        return np.asarray((len(self.residuals) / 5000 / standard_error**2 + deviation**-2) ** -0.5)

    def unpack_parameters(self, vector: Vector) -> VolatilityParameters:
        """Convert the unconstrained `vector` to model parameters."""
        dynamics, shape, proxy_parameters, effects = self._split_vector(vector)
        return VolatilityParameters(
            priors.unpack_dynamics(dynamics),
            priors.unpack_shape(shape),
            tuple(
                VolatilityProxy(
                    column=proxy.column,
                    intercept=shift + gain * proxy.intercept,
                    slope=gain * proxy.slope,
                    noise=np.exp(log_noise),
                )
                for proxy, (shift, gain, log_noise) in zip(self.proxies, proxy_parameters, strict=True)
            ),
            tuple(
                driver.model_copy(update={"slow": slow, "fast": fast})
                for driver, (slow, fast) in zip(self.drivers, effects.tolist(), strict=True)
            ),
        )

    def evaluate(self, vector: Vector) -> ObjectivePoint:
        """Return the objective and its gradient at `vector`."""
        raw_dynamics, raw_shape, proxy_parameters, effects = self._split_vector(vector)
        dynamics = priors.unpack_dynamics(raw_dynamics)
        piece_parameters = np.array(priors.unpack_shape(raw_shape).compute_piece_parameters())
        gains, noises = proxy_parameters[:, 1], np.exp(proxy_parameters[:, 2])
        proxy_levels = proxy_parameters[:, :1] + gains[:, None] * self.proxy_levels
        densities = np.empty((1 + len(proxy_parameters), *self.transition_inputs.shocks.shape))
        emissions.fill_return_densities(piece_parameters, self.residuals, densities[0])
        for levels, noise, proxy_densities in zip(proxy_levels, noises, densities[1:], strict=True):
            emissions.fill_proxy_densities(levels, noise, SLOT_LEVELS, proxy_densities)
        transitions = (
            dynamics.build_chains(),
            self.transition_inputs._replace(log_odds_shifts=compute_driver_log_odds(self.driver_values, effects)),
        )

        gradient = (self.priors[0] - vector) / self.priors[1] ** 2
        grad_dynamics, grad_shape, grad_proxies, grad_effects = self._split_vector(gradient)
        value = gradient @ (vector - self.priors[0]) / 2 + self._jacobian_weights @ np.log(gains)
        grad_proxies[:, 1] += self._jacobian_weights / gains
        log_likelihoods, grad_levels = [], np.empty(len(self.residuals))
        shape_jacobian = priors.compute_shape_jacobian(raw_shape)
        for weights in self.pass_weights:
            pass_densities = densities[: weights.shape[1]]
            forward = factorial.run_forward_pass(*transitions, pass_densities, RESTART_DISTRIBUTION)
            bar_log_likelihoods = np.log(forward.likelihoods)
            grad = factorial.run_backward_pass(*transitions, pass_densities, forward, weights)
            value += np.einsum("tn,tn->", bar_log_likelihoods, weights)  # BLAS would start threads for a dot product.
            log_likelihoods.append(bar_log_likelihoods[:, 0].sum())
            grad_dynamics += priors.backpropagate_dynamics(dynamics, transitions[0], grad)
            grad_shape += shape_jacobian @ emissions.backpropagate_return_densities(
                piece_parameters, self.residuals, grad.log_densities[0]
            )
            for g, grad_log_densities in enumerate(grad.log_densities[1:]):
                grad_log_noise = emissions.backpropagate_proxy_densities(
                    proxy_levels[g], noises[g], SLOT_LEVELS, grad_log_densities, grad_levels
                )
                grad_proxies[g] += grad_levels.sum(), grad_levels @ self._zero_filled_proxy_levels[g], grad_log_noise
            grad_effects += self.driver_values.T @ grad.log_odds_shifts
        return ObjectivePoint(vector, float(value), gradient, float(log_likelihoods[0]))

    def compute_initial_guess(self) -> Vector:
        """Return the prior means, with shrunken moment estimates for the parameters that have one."""
        guess, residuals = self.priors[0].copy(), np.nan_to_num(self.residuals)
        prior_volatility = np.sqrt(compute_ewma(np.append(1.0, residuals[:-1] ** 2), 10.0, (1.0, 5.0))[0])
        shocks = np.clip(residuals / np.maximum(prior_volatility, 1 / 3), -4.0, 4.0)
        guess[priors.MOMENT_ESTIMATED_INDICES] = priors.estimate_from_moments(
            shocks / (shocks.std() or 1.0), self.pass_weights[0][:, 0]
        )
        if [proxy.column for proxy in self.proxies if proxy.column in PRICE_PROXY_COLUMNS] == [RANGE_COLUMN]:
            changes = np.abs(np.diff(self.proxy_levels[0][~np.isnan(self.proxy_levels[0])]))
            self._split_vector(guess)[2][0, 2] = math.log(max(1.05 * np.median(changes), 0.1))  # assumes normal noise
        return np.asarray(guess + (self.priors[0] - guess) * (self.approximate_deviations / self.priors[1]) ** 2)

    def draw_random_starts(self, count: int, seed: int) -> Matrix:
        """Draw (count, P) initial vectors from the prior."""
        return np.random.default_rng(seed).normal(self.priors[0], self.priors[1], size=(count, self.priors.shape[1]))

    def maximize(self, start: Vector, tolerance: float) -> Optimum:
        """Return the optimum from `start`, to within `tolerance` nats."""
        _, deviation, standard_error, *_ = self.priors
        information = (
            priors.build_information_correlations(len(standard_error))
            / np.outer(standard_error, standard_error)
            * len(self.residuals)
            / 5000
        )
        return maximize_objective(self.evaluate, start, information + np.diag(deviation**-2), self.bounds, tolerance)

    @cached_property
    def _jacobian_weights(self) -> Vector:
        """Each proxy's total weight, which multiplies the log of its gain: the Jacobian of the affine map."""
        totals = [
            sum(weights[~np.isnan(levels), g:].sum() for weights in self.pass_weights)
            for g, levels in enumerate(self.proxy_levels, 1)
        ]
        return np.array(totals, np.float64)

    @cached_property
    def _zero_filled_proxy_levels(self) -> Matrix:
        return np.nan_to_num(self.proxy_levels)

    def _split_vector(self, vector: Vector) -> tuple[Vector, Vector, Matrix, Matrix]:
        """Return views of the dynamics, the shape, the (G, 3) proxy parameters and the (C, 2) driver effects."""
        shape_start, proxy_start = len(priors.DYNAMICS), len(priors.DYNAMICS + priors.SHAPE)
        driver_start = proxy_start + 3 * len(self.proxies)
        return (
            vector[:shape_start],
            vector[shape_start:proxy_start],
            vector[proxy_start:driver_start].reshape(-1, 3),
            vector[driver_start:].reshape(-1, 2),
        )


def _build_pass_weights(sample: Sample, proxy_count: int, recency_half_life: float) -> list[Matrix]:
    """Return `VolatilityPosterior.pass_weights`. Column n weights the joint density of the return and n proxies."""
    recency = 0.5 ** (np.arange(len(sample))[::-1] / recency_half_life)
    shares = np.zeros((len(sample), 1 + sum(name in sample.observed_names for name in PRICE_PROXY_COLUMNS)))
    shares[:, -1] = _RANGE_WEIGHT if shares.shape[1] > 1 else 0.0
    if REALIZED_COLUMN in sample.observed_names:
        shares[~np.isnan(sample.get_column(REALIZED_COLUMN)), -1] = _REALIZED_WEIGHT
    shares[:, 0] = 1 - shares[:, -1]
    weights = (recency / recency.mean())[:, None] * shares
    if input_proxy_count := 1 + proxy_count - shares.shape[1]:
        with_inputs = np.pad(weights, ((0, 0), (0, input_proxy_count)))
        return [with_inputs * (1 - _PRICE_ONLY_WEIGHT), weights * _PRICE_ONLY_WEIGHT]
    return [weights]


def _initialize_proxies(
    sample: Sample, equation: ReturnEquation, periods_per_year: float
) -> tuple[VolatilityProxy, ...]:
    """Return the price proxies, and each input that is correlated with log volatility, calibrated by regression."""
    level = np.log(
        np.maximum(compute_ewma_volatility(sample.returns, periods_per_year) / equation.usual_volatility, 1e-3)
    )
    price_columns = [name for name in PRICE_PROXY_COLUMNS if name in sample.observed_names]
    proxies = [VolatilityProxy(column=name, intercept=0.0, slope=1.0, noise=1.0) for name in price_columns]
    for name, values in zip(sample.observed_names, sample.observed.T, strict=True):
        is_present = ~np.isnan(values)
        if name not in ("return", *price_columns) and np.count_nonzero(is_present) >= _MIN_PROXY_VALUES:
            (variance, covariance), (_, level_variance) = np.cov(values[is_present], level[is_present])
            if covariance**2 > _MIN_PROXY_CORRELATION**2 * variance * level_variance:
                intercept = level[is_present].mean() - covariance / variance * values[is_present].mean()
                proxies.append(
                    VolatilityProxy(column=name, intercept=intercept, slope=covariance / variance, noise=1.0)
                )
    return tuple(proxies)


def _initialize_drivers(
    sample: Sample, names: tuple[str, ...], periods_per_year: float
) -> tuple[VolatilityDriverEffect, ...]:
    """Return a zero effect for each of the columns `names` that is not constant."""
    drivers, week_bars = [], convert_days_to_bars(5, periods_per_year)
    for name, column in zip(names, take_columns(sample.covariates, sample.covariate_names, names).T, strict=True):
        values = column[~np.isnan(column)]
        if values.size and np.ptp(values) > 0:
            mean, deviation = values.mean(), values.std()
            autocorrelation = max(
                (values[week_bars:] - mean) @ (values[:-week_bars] - mean) / len(values) / deviation**2, 0.0
            )
            drivers.append(
                VolatilityDriverEffect(
                    column=name, mean=mean, deviation=deviation, slow=0.0, fast=0.0, lasting=autocorrelation
                )
            )
    return tuple(drivers)
