"""The Gaussian mixture."""

from typing import Any, ClassVar

from regimes.models.base import ModelColumns
from regimes.models.gaussian_base import QUANTILE_FEATURES, GaussianModel
from regimes.models.model_types import GaussianMixtureOptions
lazy from regimes.estimators.mixture import GaussianMixture


class GaussianMixtureModel(GaussianModel):
    """A Gaussian HMM with independent states: every row of `transitions` is the mixture weights."""

    has_memory: ClassVar[bool] = False

    @classmethod
    def select_columns(cls, options: GaussianMixtureOptions, inputs: tuple[str, ...]) -> ModelColumns:
        # States are independent over time, so without a smoothed feature they would only classify the return's size.
        default_features = QUANTILE_FEATURES if inputs and options.by == "volatility" else ("fast_range",)
        return ModelColumns(default_features if options.features is None else options.features)

    def to_estimator(self) -> Any:
        return GaussianMixture.from_parameters(self.to_parameters(), self.covariance)
