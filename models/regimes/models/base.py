"""The interface of a model type. Filtering, forecasting and evaluation depend only on this.

Shapes: T bars, H hidden states, K named regimes, D observed features, C covariates.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self, get_args

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.interface import EmissionComponent, TransitionComponent
from regimes.constants import DEFAULT_EXIT_THRESHOLD, PriceFeature, get_series_name
from regimes.data import Sample
from regimes.errors import Note
from regimes.inference.posterior_decoding import decode_smoothed
from regimes.models.exit_rules import ExitRule, ExitRules
from regimes.models.mcmc import McmcSettings, PosteriorDraws, SamplerProfile
from regimes.optimization.multi_start import OptimizationResult
from regimes.results import Diagnostics
from regimes.results.description import Coefficient
from regimes.stored import StoredModel

_WORST_EXIT_RULE = ExitRule(0.5, immediate_threshold=0.05)


class ModelColumns(NamedTuple):
    """The columns that a model reads, named as in `regimes.data.features`. Any other input is also observed."""

    features: tuple[str, ...]  # observed on each bar, in addition to the return
    covariates: tuple[str, ...] = ()  # emission covariates, at the previous close
    drivers: tuple[str, ...] = ()  # transition covariates, at the previous close

    def get_observed_columns(self, inputs: tuple[str, ...]) -> tuple[str, ...]:
        """Return all observed columns: the return, other price features, then inputs."""
        assigned = set(map(get_series_name, self.features + self.covariates + self.drivers))
        columns = dict.fromkeys(("return", *self.features, *(name for name in inputs if name not in assigned)))
        return tuple(sorted(columns, key=lambda column: column in inputs or column not in get_args(PriceFeature)))


class RegimeInference(NamedTuple):
    """The results of `RegimeModel.filter`, `smooth` and `decode` on one sample."""

    filtered: Matrix
    smoothed: Matrix
    path: IntArray


class RegimeModel(StoredModel, ABC):
    """The fitted parameters of a model. Their fields depend on the model type."""

    # False if states are independent over time, so that all rows of the transition matrix are equal.
    has_memory: ClassVar[bool] = True
    # The shortest horizon, in trading days, at which the probability of reaching the worst regime is calibrated.
    min_stress_horizon_days: ClassVar[int] = 0
    # True if the regimes are ordered by construction. Such a regime may never occur in training.
    has_fixed_regimes: ClassVar[bool] = False
    # True if a covariate whose input has a differencing transform is read as its level or trend instead.
    uses_driver_levels: ClassVar[bool] = False
    # True if an input with a differencing transform is observed as `scaled_change` by default.
    scales_changes: ClassVar[bool] = False
    # Above this share, zero returns are treated as missing, because a regime would collapse onto them.
    max_zero_return_share: ClassVar[float] = 0.02
    # Bars older than this have a negligible effect on a filtered probability.
    filter_memory_bars: ClassVar[int] = 10**9
    # A regime with a single episode longer than this fails the fit checks.
    max_single_episode_bars: ClassVar[int] = 250

    @classmethod
    @abstractmethod
    def select_columns(cls, options: Any, inputs: tuple[str, ...]) -> ModelColumns:
        """Return the columns that `options` requests, or their defaults, for a market with these `inputs`."""

    @classmethod
    @abstractmethod
    def fit(cls, sample: Sample, states: int, options: Any, periods_per_year: float) -> tuple[Self, Diagnostics]:
        """Fit `states` regimes deterministically, in any order. Raise `RegimesError` if every start degenerates.

        The sample's covariates are `ModelColumns.covariates`, then the drivers, which `options.drivers` names.
        """

    @classmethod
    def get_bic_surrogate(cls, sample: Sample) -> tuple[type[RegimeModel], Sample] | None:
        """Return the model class and sample whose BIC selects the number of states; None to use this model's BIC."""
        return None

    @classmethod
    def get_sampler_profile(cls, options: Any) -> SamplerProfile | None:
        """Describe `sample_posterior`, or return None if it is not implemented for these `options`."""
        return None

    def sample_posterior(
        self, sample: Sample, training_row_count: int, periods_per_year: float, settings: McmcSettings
    ) -> PosteriorDraws:
        """Draw parameters given the first `training_row_count` rows, and filter to the last row with each draw."""
        raise NotImplementedError

    @property
    @abstractmethod
    def transition_component(self) -> TransitionComponent:
        """The dynamics of the hidden state."""

    @property
    @abstractmethod
    def emission_component(self) -> EmissionComponent:
        """The distribution of a bar in each hidden state."""

    @property
    def membership(self) -> Matrix | None:
        """The (H, K) share of each hidden state in each regime; None if the hidden states are the regimes."""
        return None

    @property
    def state_correlations(self) -> Vector | None:
        """The (H,) mean correlation of a basket's assets in each hidden state; None if the model has no such figure."""
        return None

    def get_regime_names(self) -> list[str] | None:
        """Return the regime names if they depend on the data; None for the criterion's names."""
        return None

    def get_used_columns(self, sample: Sample) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the features and covariates of the training `sample` that the fitted model reads, in its order."""
        return sample.observed_names, sample.covariate_names

    def get_forecast_only_columns(self) -> tuple[str, ...]:
        """Return the covariates that affect only forecasts beyond the next bar, and never the filter."""
        return ()

    def get_notes(self) -> list[Note]:
        """Return the caveats that apply to every output of this model."""
        return []

    def compute_driver_coefficients(self) -> Mapping[str, Matrix]:
        """Return each driver's (K, K) effect per unit on the log odds of moving from regime i to j against staying."""
        return self.transition_component.get_coefficients()

    def reorder_states(self, order: IntArray) -> Self:
        """Return the model whose regime i is this model's regime `order[i]`. Not called if `has_fixed_regimes`."""
        raise NotImplementedError

    def regularize_chain(self, smoothed: Matrix) -> Self:
        """Remove artefacts of the training window's endpoints, given its (T, K) smoothed probabilities."""
        return self

    def get_default_exit_threshold(self) -> float:
        """Return the signal's `lower_at` for a recipe that sets only `hold`."""
        return DEFAULT_EXIT_THRESHOLD

    def get_default_exit_rules(self) -> ExitRules:
        """Return the signal's exit rules for a recipe that sets neither `lower_at` nor `hold`."""
        return ExitRules(ExitRule(self.get_default_exit_threshold()), _WORST_EXIT_RULE)

    def get_feature_moments(self) -> tuple[Matrix, Matrix] | None:
        """Return the features' (K, D) means and (K, D, D) covariances, or None if they are not model parameters."""
        return None

    def compute_implied_return_moments(self) -> tuple[Vector, Vector]:
        """Return the (K,) means and variances of the return. Required if `has_fixed_regimes`."""
        raise NotImplementedError

    def get_regime_coefficients(self, regime: int) -> dict[str, Coefficient]:
        """Return the coefficients that are reported in the summary of `regime`, by name."""
        return {}

    def compute_cumulative_moments(self, predicted: Matrix, covariates: Vector) -> tuple[Vector, Vector | None]:
        """Return the mean and variance of the cumulative log return at each horizon.

        `predicted` is the (horizon, H) state probabilities, and `covariates` the (C,) values at the last close. The
        variance is None if it has no closed form and must be simulated.
        """
        means = self.emission_component.predict_return(covariates[None]).mean[0]
        return np.cumsum([probabilities @ means for probabilities in predicted]), None

    def simulate(
        self, predicted: Vector, covariates: Vector, paths: int, seed: int
    ) -> Iterator[tuple[IntArray, Vector]]:
        """Yield the (paths,) hidden states and returns of each future bar, from the first's (H,) probabilities."""
        rng = np.random.default_rng(seed)
        draw_returns = self.emission_component.make_sampler(covariates, rng)
        draw_states = self.transition_component.make_sampler(covariates, rng)
        states = (rng.random(paths) >= np.cumsum(predicted)[:-1, None]).sum(axis=0)
        while True:
            returns = draw_returns(states)
            yield states, returns
            states = draw_states(states, returns)

    def to_estimator(self) -> Any:
        """Return the public estimator with these parameters, or None if there is no such class."""
        return None

    def aggregate_probabilities(self, hidden: Matrix) -> Matrix:
        """Convert (T, H) hidden-state probabilities to (T, K) regime probabilities."""
        membership = self.membership
        # A matrix product would round each row differently depending on the number of rows.
        return hidden if membership is None else np.minimum(np.einsum("th,hk->tk", hidden, membership), 1.0)

    def aggregate_transitions(self, matrix: Matrix, state_weights: Vector) -> Matrix:
        """Convert an (H, H) transition matrix to (K, K), weighting each origin state by (H,) `state_weights`."""
        membership = self.membership
        if membership is None:
            return matrix
        weights = membership.T * (state_weights + 1e-200)
        return np.asarray(weights / weights.sum(axis=1, keepdims=True) @ matrix @ membership)

    def map_states_to_regimes(self, states: IntArray) -> IntArray:
        """Return the regime in which each of the hidden `states` has the largest share."""
        membership = self.membership
        return states if membership is None else np.take(membership.argmax(axis=1), states)

    def filter(self, sample: Sample) -> Matrix:
        """Return the (T, K) regime probabilities, each row given the bars up to it."""
        transitions, log_emissions = self.transition_component, self.emission_component.compute_log_densities(sample)
        filter_states = transitions.filter_states(log_emissions, sample.covariates)
        return self.aggregate_probabilities(transitions.to_probabilities(filter_states))

    def smooth(self, sample: Sample) -> Matrix:
        """Return the (T, K) regime probabilities given all bars."""
        log_emissions = self.emission_component.compute_log_densities(sample)
        return self.aggregate_probabilities(self.transition_component.smooth_states(log_emissions, sample.covariates))

    def decode(self, sample: Sample) -> IntArray:
        """Return the (T,) path of regimes.

        It is that of the most probable hidden states, unless the regimes are fixed groups of hidden levels. The most
        probable path of those has negligible probability, so the path then follows the smoothed posterior.
        """
        transitions, log_emissions = self.transition_component, self.emission_component.compute_log_densities(sample)
        if self.membership is None or not self.has_fixed_regimes:
            return self.map_states_to_regimes(transitions.decode_path(log_emissions, sample.covariates))
        return self._decode_grouped_states(transitions.smooth_states(log_emissions, sample.covariates), sample)

    def _decode_grouped_states(self, smoothed: Matrix, sample: Sample) -> IntArray:
        """Return the (T,) path of regimes that follows the (T, H) `smoothed` probabilities of the hidden states."""
        matrix = self.transition_component.forecast_matrix(np.full(len(sample.covariate_names), np.nan), 1)
        regime_matrix = self.aggregate_transitions(matrix, smoothed.mean(axis=0))
        return decode_smoothed(self.aggregate_probabilities(smoothed), regime_matrix)

    def infer_regimes(self, sample: Sample) -> RegimeInference:
        """Run `filter`, `smooth` and `decode`. A model type may override this to share their work."""
        return RegimeInference(self.filter(sample), self.smooth(sample), self.decode(sample))


def build_diagnostics(result: OptimizationResult[Any], free_parameter_count: int | None, row_count: int) -> Diagnostics:
    """Summarize `result`. `free_parameter_count` is None if the objective is not a likelihood, and so has no BIC."""
    return Diagnostics(
        log_likelihood=result.log_likelihood,
        bic=None if free_parameter_count is None else result.compute_bic(free_parameter_count, row_count),
        converged=result.converged,
        iterations=result.iterations,
        starts=result.starts,
        starts_agreeing=result.starts_agreeing,
        notes=list(result.notes),
    )
