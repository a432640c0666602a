"""The Gaussian hidden Markov model."""

from typing import Any, Self

from regimes.components.standardization import StandardizedColumns
from regimes.constants import get_series_name
from regimes.data import Sample
from regimes.models.base import ModelColumns, build_diagnostics
from regimes.models.gaussian_base import QUANTILE_FEATURES, GaussianModel
from regimes.models.markov_base import DrivenMarkovRegimeModel
from regimes.models.mcmc import McmcSettings, PosteriorDraws, SamplerProfile
from regimes.models.model_types import GaussianHmmOptions
from regimes.results import Diagnostics
lazy from regimes.estimators.hmm import GaussianHMM
lazy from regimes.models.gaussian_hmm.gibbs import sample_gaussian_posterior


class GaussianHmmModel(GaussianModel, DrivenMarkovRegimeModel):
    """Multivariate normal features, with a state that follows a Markov chain."""

    @classmethod
    def select_columns(cls, options: GaussianHmmOptions, inputs: tuple[str, ...]) -> ModelColumns:
        drivers, features = options.drivers or (), options.features
        if features is None and set(inputs).difference(map(get_series_name, drivers)):
            # In a joint fit, daily changes in macro series cause spurious state changes unless the range is observed.
            features = ("fast_range",) if options.by != "volatility" else () if drivers else QUANTILE_FEATURES
        return ModelColumns(features or (), drivers=drivers)

    @classmethod
    def _fit_jointly(
        cls, sample: Sample, states: int, options: Any, periods_per_year: float
    ) -> tuple[Self, Diagnostics]:
        if not options.drivers:
            return super()._fit_jointly(sample, states, options, periods_per_year)
        drivers = StandardizedColumns.from_columns(sample.select_columns([], options.drivers).covariates)
        model, result = cls._run_em(sample, states, options, drivers.values)
        driven = model.attach_drivers(sample, options.drivers, drivers.to_original_units(result.parameters["log_odds"]))
        return driven, build_diagnostics(result, driven.count_free_parameters(), len(sample))

    def count_free_parameters(self) -> int:
        """With drivers, the initial distribution is not free, and each transition has a slope on each driver."""
        states = len(self.start)
        driver_parameter_count = (states - 1) * (states * len(self.drivers.names) - 1) if self.drivers else 0
        return super().count_free_parameters() + driver_parameter_count

    @classmethod
    def get_sampler_profile(cls, options: GaussianHmmOptions) -> SamplerProfile | None:
        return None if options.drivers else SamplerProfile(default_draws=1200, default_burn_in=200, is_fast=True)

    def sample_posterior(
        self, sample: Sample, training_row_count: int, periods_per_year: float, settings: McmcSettings
    ) -> PosteriorDraws:
        # Drawing the states of a two-stage fit would converge to the regimes of the joint fit.
        path = self.decode(sample[:training_row_count]) if self.price_feature_count else None
        return sample_gaussian_posterior(
            sample, training_row_count, self.to_parameters(), self.covariance, settings, path
        )

    def to_estimator(self) -> Any:
        return None if self.drivers else GaussianHMM.from_parameters(self.to_parameters(), self.covariance)
