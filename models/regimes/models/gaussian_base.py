"""The base class of the Gaussian HMM and the Gaussian mixture."""

import math
from abc import ABC
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix
from regimes.components.emissions.gaussian import GaussianEmissions, GaussianParameters
from regimes.constants import DEFAULT_EXIT_THRESHOLD, DEFAULT_START_COUNT, RETURN_COLUMN, CovarianceType
from regimes.data import Sample
from regimes.inference import forward_filter
from regimes.models.base import build_diagnostics
from regimes.models.exit_rules import ExitRule, ExitRules, build_noisy_posterior_rules
from regimes.models.markov_base import MarkovRegimeModel
from regimes.models.options import CovarianceOptions
from regimes.optimization.collinearity import require_distinct_columns
from regimes.optimization.em import Parameters
from regimes.optimization.gaussian_fit import fit_gaussian
from regimes.optimization.gaussian_inputs import extend_normals_to_inputs
from regimes.optimization.gaussian_quantiles import fit_quantile_regimes
from regimes.optimization.gaussian_step import GaussianSpec
from regimes.optimization.multi_start import OptimizationResult
from regimes.results import Diagnostics

QUANTILE_FEATURES = ("fast_range", "downside_deviation")  # the default price features of a model with inputs
_TWO_STAGE_EXIT_RULE = ExitRule(DEFAULT_EXIT_THRESHOLD, delay_days=18)


class GaussianModel(MarkovRegimeModel, ABC):
    """A model whose features are multivariate normal in each state."""

    # Normal tails are too thin for an input's own volatile periods, which would be labelled as market stress.
    scales_changes: ClassVar[bool] = True

    covariance: CovarianceType = Field(description="The structure that `covariances` were constrained to")
    means: list[list[float]] = Field(description="A row for each state, a column for each feature")
    covariances: list[list[list[float]]] = Field(description="A full matrix for each state")
    price_feature_count: int | None = Field(
        default=None, description="The leading features that the regimes were fitted to; null if they were all used"
    )

    @classmethod
    def fit(
        cls, sample: Sample, states: int, options: CovarianceOptions, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        """With the default features, fit the regimes to the prices, and then the inputs in each regime."""
        uses_quantiles = set(QUANTILE_FEATURES) <= set(sample.observed_names)
        price_features = (
            "return",
            *(QUANTILE_FEATURES if uses_quantiles else cls.select_columns(options, ()).features),
        )
        is_default = options.features is None and options.by == "volatility"
        if not is_default or (sample.observed_names == price_features and not uses_quantiles):
            return cls._fit_jointly(sample, states, options, periods_per_year)
        require_distinct_columns(sample.observed, sample.observed_names, jointly=options.covariance in ("full", "tied"))
        price_sample = sample.select_columns(price_features, sample.covariate_names)
        fit_prices = cls._fit_quantiles if uses_quantiles else cls._fit_jointly
        price_model, diagnostics = fit_prices(price_sample, states, options, periods_per_year)
        means, covariances = extend_normals_to_inputs(
            sample.observed, price_model.smooth(price_sample), *price_model.get_feature_moments()
        )
        covariances = GaussianSpec(cls.has_memory, options.covariance).constrain_covariances(covariances)
        fields = {"means": means.tolist(), "covariances": covariances.tolist()}
        model = price_model.model_copy(update=fields | {"price_feature_count": len(price_features)})
        return model, model._update_scores(diagnostics, sample)

    @classmethod
    def _fit_quantiles(
        cls, sample: Sample, states: int, options: Any, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        """Fit each regime to a fixed range of quantiles of the recent volatility."""
        spec = GaussianSpec(cls.has_memory, options.covariance)
        parameters = fit_quantile_regimes(sample.observed, states, spec, periods_per_year)
        arrays = {name: array.tolist() for name, array in parameters._asdict().items()}
        model = cls(covariance=options.covariance, **arrays)
        diagnostics = Diagnostics(log_likelihood=0, bic=0, converged=True, iterations=1, starts=1, starts_agreeing=1)
        return model, model._update_scores(diagnostics, sample)

    @classmethod
    def _fit_jointly(
        cls, sample: Sample, states: int, options: Any, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        """Fit the regimes to all the features of `sample`."""
        model, result = cls._run_em(sample, states, options)
        return model, build_diagnostics(result, model.count_free_parameters(), len(sample))

    @classmethod
    def _run_em(
        cls, sample: Sample, states: int, options: CovarianceOptions, drivers: Matrix | None = None
    ) -> tuple[Self, OptimizationResult[Parameters]]:
        """Fit by multi-start EM. `drivers` is the (T, P) standardized transition covariates."""
        result = fit_gaussian(
            sample.observed,
            states,
            GaussianSpec(cls.has_memory, options.covariance),
            names=sample.observed_names,
            starts=options.starts or DEFAULT_START_COUNT,
            seed=options.seed,
            drivers=drivers,
        )
        arrays = {name: result.parameters[name].tolist() for name in GaussianParameters._fields}
        return cls(covariance=options.covariance, **arrays), result

    def count_free_parameters(self) -> int:
        """Count the estimated parameters."""
        spec, (state_count, feature_count) = GaussianSpec(self.has_memory, self.covariance), np.shape(self.means)
        if self.price_feature_count is None or self.covariance != "full":
            return spec.count_free_parameters(state_count, feature_count)
        # Each input has a mean and a variance in each regime, and shared slopes and correlations.
        input_count = feature_count - self.price_feature_count
        input_parameter_count = input_count * (2 * state_count + self.price_feature_count) + math.comb(input_count, 2)
        return spec.count_free_parameters(state_count, self.price_feature_count) + input_parameter_count

    def _update_scores(self, diagnostics: Diagnostics, sample: Sample) -> Diagnostics:
        """Return `diagnostics` with this model's log-likelihood and BIC on `sample`."""
        transitions, log_densities = self.transition_component, self.emission_component.compute_log_densities(sample)
        matrices = transitions.compute_matrices(sample.covariates)
        log_likelihood = forward_filter(transitions.start, matrices, log_densities).log_likelihood
        bic = self.count_free_parameters() * math.log(len(sample)) - 2 * log_likelihood
        return diagnostics.model_copy(update={"log_likelihood": log_likelihood, "bic": bic})

    def get_default_exit_rules(self) -> ExitRules:
        if self.price_feature_count:
            return super().get_default_exit_rules()._replace(intermediate=_TWO_STAGE_EXIT_RULE)
        return build_noisy_posterior_rules(self.get_default_exit_threshold())

    def to_parameters(self) -> GaussianParameters:
        """Return the parameters as arrays."""
        return GaussianParameters(np.array(self.start), np.array(self.transitions), *self.get_feature_moments())

    def _reorder_state_fields(self, order: IntArray) -> dict[str, Any]:
        moments = {"means": [self.means[k] for k in order], "covariances": [self.covariances[k] for k in order]}
        return super()._reorder_state_fields(order) | moments

    def get_feature_moments(self) -> tuple[Matrix, Matrix]:
        return np.array(self.means), np.array(self.covariances)

    @property
    def emission_component(self) -> GaussianEmissions:
        return GaussianEmissions(*self.get_feature_moments(), RETURN_COLUMN)
