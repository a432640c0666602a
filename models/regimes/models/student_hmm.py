"""The Student-t hidden Markov model. EM finds the regimes, then the return distribution is fitted for forecasting.

When the return's scale depends on the previous range, the return no longer separates calm from stress, and
unconstrained states lose their meaning. So each state also emits the current smoothed range: the anchor feature.

Smoothed ranges are serially dependent, and inputs are correlated. Their log densities are therefore down-weighted,
which makes the objective a composite likelihood.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from regimes import inference
from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.returns import ScaledReturns
from regimes.components.emissions.student_t import StudentFeature
from regimes.data import Sample
from regimes.data.spacing import compute_half_life_scale
from regimes.errors import RegimesError
from regimes.inference.arguments import compute_sequence_bounds
from regimes.models.base import ModelColumns, build_diagnostics
from regimes.models.exit_rules import ExitRules, build_noisy_posterior_rules
from regimes.models.model_types import StudentHmmOptions
from regimes.models.skewed_t_base import DEFAULT_COVARIATES, SkewedTModel
from regimes.optimization.covariate_dynamics_fit import fit_covariate_dynamics
from regimes.optimization.em import EmissionStep, ExpectationMaximization, Parameters
from regimes.optimization.multi_start import DegenerateStartError, OptimizationResult, make_fit_error, run_multi_start
from regimes.optimization.return_regression import ReturnRegression
from regimes.optimization.transition_steps import ConstantTransitionStep
from regimes.results import Diagnostics

ANCHOR_FEATURE = "fast_range"
STUDENT_START_COUNT = 3  # The priors constrain the states so much that more starts seldom find a better optimum.
_ANCHOR_WEIGHT, _ANCHOR_DEGREES_OF_FREEDOM = 0.55, 100.0  # The weight is for daily bars; longer bars overlap less.
_OTHER_FEATURES_WEIGHT, _OTHER_DEGREES_OF_FREEDOM = 0.5, 4.0  # The weight is divided among the other features.
_ANCHOR_QUANTILE_EXPONENT = 1.85  # Above 1, the lowest state is the most frequent and the highest the rarest.
_ANCHOR_STRENGTH = 1.0  # the weight of the prior on the anchor's locations, relative to the data
_PRIOR_BARS, _PRIOR_SHARE = 2, 0.005  # A feature's prior has the weight of this many bars plus this share of all bars.
_PRIOR_SELF_COUNT, _PRIOR_ADJACENT_COUNT, _PRIOR_DISTANT_COUNT = 5.0, 0.5, 0.1  # transition pseudo-counts
_INITIAL_PERSISTENCE, _INITIAL_SPREAD, _JITTER = 0.97, 0.6, 0.5  # The last two are in log standard deviations.
_TOLERANCE, _MAX_ITERATIONS = 0.01, 500


class StudentHmmModel(SkewedTModel):
    """An HMM with Student-t features, and skewed-t returns whose scale depends on the previous close's ranges."""

    emissions: list[StudentFeature] = Field(description="One for each observed feature after the return")

    @classmethod
    def select_columns(cls, options: StudentHmmOptions, inputs: tuple[str, ...]) -> ModelColumns:
        features = (ANCHOR_FEATURE,) if options.features is None else options.features
        # Unless the range is observed, range covariates would leave all states with the same volatility.
        default_covariates = DEFAULT_COVARIATES if ANCHOR_FEATURE in features else ()
        return ModelColumns(features, default_covariates if options.covariates is None else options.covariates)

    @classmethod
    def fit(
        cls, sample: Sample, states: int, options: StudentHmmOptions, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        result = fit_student(sample, states, periods_per_year, options.starts or STUDENT_START_COUNT, options.seed)
        parameters = result.parameters
        model = cls(
            start=parameters.start.tolist(),
            transitions=parameters.transitions.tolist(),
            features=sample.observed_names,
            covariates=sample.covariate_names,
            returns=parameters.returns,
            dynamics=None,
            emissions=parameters.emissions,
        )
        posterior = inference.smooth(parameters.start, parameters.transitions, model.compute_state_scores(sample))
        parameter_count = None if parameters.emissions else states * (states + 1) + len(sample.covariate_names) + 3
        diagnostics = build_diagnostics(
            replace(result, log_likelihood=posterior.log_likelihood), parameter_count, len(sample)
        )
        dynamics = fit_covariate_dynamics(sample, parameters.returns, posterior.smoothed)
        return model.model_copy(update={"dynamics": dynamics}), diagnostics

    def get_default_exit_threshold(self) -> float:
        """With the range observed, probabilities are so sharp that the threshold must be below that of moving up."""
        default = super().get_default_exit_threshold()
        max_up_probability = float(np.triu(self.transitions, 1).sum(axis=1).max())
        return min(0.9 * max_up_probability, default) if ANCHOR_FEATURE in self.features else default

    def get_default_exit_rules(self) -> ExitRules:
        return build_noisy_posterior_rules(self.get_default_exit_threshold())

    def _reorder_state_fields(self, order: IntArray) -> dict[str, Any]:
        return super()._reorder_state_fields(order) | {
            "emissions": [emission.reorder_states(order) for emission in self.emissions]
        }

    def compute_state_scores(self, sample: Sample) -> Matrix:
        total = self.returns.compute_log_emissions(sample)
        for emission in self.emissions:
            total += emission.compute_log_densities(sample.observed[:, self.features.index(emission.feature)]).T
        return total


def _build_prior_counts(states: int) -> Matrix:
    """Return (K, K) transition pseudo-counts, which keep regimes persistent and reachable on a short history."""
    distance = np.abs(np.subtract.outer(np.arange(states), np.arange(states)))
    return np.select([distance == 0, distance == 1], [_PRIOR_SELF_COUNT, _PRIOR_ADJACENT_COUNT], _PRIOR_DISTANT_COUNT)


class _FeatureStep:
    """The M-step and prior of one Student-t feature. The prior keeps scales from collapsing onto a tick size.

    The anchor feature's prior locations are fixed quantiles, so that a regime keeps its meaning after a refit. Its
    scale is shared by the states, so that a higher range is always evidence of a higher state.
    """

    def __init__(self, name: str, values: Vector, states: int, other_count: int, periods_per_year: float) -> None:
        self.values, self._is_present = values, ~np.isnan(values)
        self._present_values = values[self._is_present]
        self._is_anchor, value_count = name == ANCHOR_FEATURE, len(self._present_values)
        self._prior_bars = _PRIOR_BARS + _PRIOR_SHARE * value_count
        median = np.median(self._present_values)
        self._spread = float(
            self._present_values.std() / 2 if self._is_anchor else np.abs(self._present_values - median).mean()
        )
        if self._is_anchor:
            ranks = 1 - np.linspace(1, 0, 2 * states + 1) ** _ANCHOR_QUANTILE_EXPONENT
            self._prior_locations = np.quantile(self._present_values, ranks[1::2])
            self._precisions = _ANCHOR_STRENGTH * value_count * np.diff(ranks[::2]) / self._spread**2
            weight = min(_ANCHOR_WEIGHT / compute_half_life_scale(periods_per_year), 1.0)
            degrees_of_freedom = _ANCHOR_DEGREES_OF_FREEDOM
        else:
            self._prior_locations = np.full(states, median)
            self._precisions = np.full(states, self._prior_bars / self._spread**2)
            weight, degrees_of_freedom = _OTHER_FEATURES_WEIGHT / max(other_count, 2), _OTHER_DEGREES_OF_FREEDOM
        self.feature = StudentFeature(
            feature=name, weight=weight, degrees_of_freedom=degrees_of_freedom, locations=[], scales=[]
        )

    def make_initial_parameters(self, jitter: Vector) -> Matrix:
        """Return (2, K) initial locations and scales."""
        return np.array(
            [np.sort(self._prior_locations + self._is_anchor * self._spread * jitter), [self._spread] * len(jitter)]
        )

    def compute_log_prior(self, locations: Vector, scales: Vector) -> float:
        ratios = scales / self._spread
        location_penalties = self._precisions * (locations - self._prior_locations) ** 2 / 2
        return -self.feature.weight * float(
            (location_penalties + self._prior_bars * (np.log(ratios) + (ratios**-2 - 1) / 2)).sum()
        )

    def run_m_step(self, locations: Vector, scales: Vector, smoothed: Matrix) -> Matrix:
        """Return the updated (2, K) locations and scales, given (K, T) smoothed probabilities.

        Each value x has the weight p (ν + 1) / (ν + ((x - location) / scale)²), as in EM for a Student t.
        """
        probabilities, values = np.compress(self._is_present, smoothed, axis=1), self._present_values
        variances, degrees_of_freedom = np.square(scales), self.feature.degrees_of_freedom
        squares = (values - locations[:, None]) ** 2 / variances[:, None]
        weights = probabilities * (degrees_of_freedom + 1) / (degrees_of_freedom + squares)
        locations = (weights @ values / variances + self._precisions * self._prior_locations) / (
            weights.sum(axis=1) / variances + self._precisions
        )
        sums = np.einsum("kt,kt->k", weights, (values - locations[:, None]) ** 2) + self._prior_bars * self._spread**2
        counts = probabilities.sum(axis=1) + self._prior_bars
        variances = np.full(len(sums), sums.sum() / counts.sum()) if self._is_anchor else sums / counts
        return np.array([locations, np.sqrt(variances)])


@dataclass(frozen=True)
class StudentParameters:
    """The result of `fit_student`."""

    start: Vector
    transitions: Matrix
    emissions: list[StudentFeature]
    returns: ScaledReturns


class StudentStep(EmissionStep):
    """The emission step, for `features` (F, 2, K), which holds locations and scales, and for `returns`.

    If the anchor feature is observed, EM omits the return, which adds almost no information about the states.
    """

    def __init__(self, sample: Sample, states: int, periods_per_year: float) -> None:
        columns = dict(zip(sample.observed_names, sample.observed.T, strict=True))
        del columns["return"]
        other_count = len(columns.keys() - {ANCHOR_FEATURE})
        self._feature_steps = [
            _FeatureStep(name, values.copy(), states, other_count, periods_per_year) for name, values in columns.items()
        ]
        self._regression = ReturnRegression(sample, states, periods_per_year)
        self._sample, self._states, self._has_anchor = sample, states, ANCHOR_FEATURE in columns

    def build_em(self) -> ExpectationMaximization:
        """Combine this step with a transition step."""
        chain = ConstantTransitionStep(self._states, "t", prior=_build_prior_counts(self._states))
        return ExpectationMaximization(
            lambda: (chain, self), self._states, compute_sequence_bounds(len(self._sample), None)
        )

    def generate_starts(self, count: int, seed: int) -> list[Parameters]:
        """Return `count` initializations with persistent, separated states. All but the first are jittered."""
        states = self._states
        jitters = np.random.default_rng(seed).normal(0, _JITTER, (count, states))
        jitters[0] = 0
        spread = np.linspace(-_INITIAL_SPREAD, _INITIAL_SPREAD, states) * (not self._has_anchor)
        return [
            {
                "start": np.full(states, 1 / states),
                "transitions": _INITIAL_PERSISTENCE * np.eye(states) + (1 - _INITIAL_PERSISTENCE) / states,
                "features": np.array([step.make_initial_parameters(jitter) for step in self._feature_steps]),
                "returns": self._regression.make_initial_parameters(np.sort(spread * np.exp(jitter))),
            }
            for jitter in jitters
        ]

    def write_log_densities(self, parameters: Parameters, output: Matrix) -> None:
        output[:, : len(self._sample)] = self._compute_log_densities(parameters, not self._has_anchor)

    def run_m_step(self, parameters: Parameters, posterior: inference.Smoother) -> Parameters:
        smoothed, returns = posterior.smoothed[:, : posterior.rows], parameters["returns"]
        if smoothed.sum(axis=1).min() < 0.5:
            raise DegenerateStartError(
                f"one regime contained none of the {posterior.rows} bars", "empty_state", row_count=posterior.rows
            )
        pairs = zip(self._feature_steps, parameters["features"], strict=True)
        return {
            "features": np.array([step.run_m_step(values[0], values[1], smoothed) for step, values in pairs]),
            "returns": returns if self._has_anchor else self._regression.run_m_step(returns, smoothed.T),
        }

    def compute_log_prior(self, parameters: Parameters) -> float:
        pairs = zip(self._feature_steps, parameters["features"], strict=True)
        return self._regression.compute_log_prior(parameters["returns"]) + sum(
            step.compute_log_prior(*values) for step, values in pairs
        )

    def finalize_parameters(self, parameters: Parameters) -> StudentParameters:
        """Refit the return distribution to the predicted state probabilities, and build the stored parameters.

        Smoothed probabilities depend on the bar's own range, so a fit to them would give overconfident forecasts. The
        first pass filters without the return, and the second with it.
        """
        start, transitions = parameters["start"], parameters["transitions"]
        for with_return in (False, True) if self._has_anchor else ():
            filtered = inference.forward_filter(
                start, transitions, self._compute_log_densities(parameters, with_return).T
            ).filtered
            predicted = np.vstack((start, filtered[:-1] @ transitions))
            parameters = parameters | {"returns": self._regression.maximize_log_score(parameters["returns"], predicted)}
        return StudentParameters(
            start,
            transitions,
            self._build_features(parameters),
            self._regression.build_distribution(parameters["returns"]),
        )

    def _build_features(self, parameters: Parameters) -> list[StudentFeature]:
        return [
            step.feature.replace_parameters(*values)
            for step, values in zip(self._feature_steps, parameters["features"], strict=True)
        ]

    def _compute_log_densities(self, parameters: Parameters, with_return: bool) -> Matrix:
        total = np.zeros((self._states, len(self._sample)))
        for step, feature in zip(self._feature_steps, self._build_features(parameters), strict=True):
            total += feature.compute_log_densities(step.values)
        if with_return:
            total += self._regression.build_distribution(parameters["returns"]).compute_log_emissions(self._sample).T
        return total


def fit_student(
    sample: Sample, states: int, periods_per_year: float, starts: int = STUDENT_START_COUNT, seed: int = 0
) -> OptimizationResult[StudentParameters]:
    """Fit the Student HMM by multi-start EM."""
    step = StudentStep(sample, states, periods_per_year)
    try:
        result: OptimizationResult[Any] = run_multi_start(
            step.build_em(),
            step.generate_starts(starts, seed),
            row_count=len(sample),
            tolerance=_TOLERANCE,
            max_iterations=_MAX_ITERATIONS,
        )
    except RegimesError as error:
        raise make_fit_error(states, error) from None
    return replace(result, parameters=step.finalize_parameters(result.parameters))
