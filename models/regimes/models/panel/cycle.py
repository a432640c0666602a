"""The business cycle: expansion and recession, from the common factor of a panel's series."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.factor import CommonFactor, FactorDistribution
from regimes.components.interface import TransitionComponent
from regimes.components.standardization import StandardizedColumns
from regimes.components.transitions.smoothed_drivers import SmoothedDriverTransitions
from regimes.constants import get_series_name
from regimes.data import Sample
from regimes.data.normalization import DRIVER_HALF_LIFE_YEARS
from regimes.errors import Note
from regimes.models.base import build_diagnostics
from regimes.models.panel.base import PanelModel, scale_monthly_counts
from regimes.optimization.factor_fit import FactorPrior, build_log_odds, fit_factor_states
from regimes.optimization.heavy_tails import has_autocorrelation
from regimes.results import Diagnostics

# The hidden states are fast growth, slow growth and recession. Without the second, a jobless recovery is a recession.
_MEMBERSHIP = np.array([[1.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
_PRIOR_LOCATIONS, _PRIOR_LOCATION_MONTHS = np.array([0.5, -0.3, -1.6]), 20.0
_PRIOR_MONTHLY_MATRIX = np.array([[0.965, 0.025, 0.01], [0.06, 0.9, 0.04], [0.05, 0.06, 0.89]])
_PRIOR_MONTHS = np.array([90.0, 60.0, 30.0])  # the weight of each row
# A driver's effect on the log odds of each move, relative to its effect on entering a recession.
_DRIVER_DIRECTIONS = np.array([[0.0, 0.5, 1.0], [-0.5, 0.0, 1.0], [-0.5, -0.5, 0.0]])
_NO_CYCLE_NOTE = Note(
    "No business cycle was found: the common factor of the series did not persist in training, so `recession` only "
    "marks a run of low values.",
    "no_regimes",
)
_MAX_SKEWNESS = 0.5  # Recessions are short and deep, so real activity has about -0.7.
_INVERTED_NOTE = Note(
    "The first series seems to rise in recessions, as unemployment does, which would swap the regimes' names. Put a "
    "series that rises in an expansion first.",
    "possibly_inverted_cycle",
)


class CycleModel(PanelModel):
    """A Student-t HMM of the common factor of causally standardized series. It uses no recession dates."""

    has_fixed_regimes: ClassVar[bool] = True
    observed_suffix: ClassVar[str] = ":standardized"
    smooths_drivers: ClassVar[bool] = True

    activity: FactorDistribution = Field(description="In fast growth, slow growth and recession")
    has_regimes: bool = Field(description="False if independent draws described the training factor as well")
    skewness: float = Field(default=0.0, description="Of the training factor's quarterly sums")
    driver_persistence: list[float] = Field(default=[], description="The lag-1 autocorrelation of each driver")
    driver_decay: float = Field(description="The weight of the previous value in each driver's moving average")

    @classmethod
    def fit(cls, sample: Sample, states: int, options: Any, periods_per_year: float) -> tuple[Self, Diagnostics]:
        columns = list(range(len(sample.observed_names)))
        factor = CommonFactor.from_observations(sample.observed, columns, periods_per_year)
        scores, weights = factor.compute_scores(sample.observed)
        counts = scale_monthly_counts(_PRIOR_MONTHLY_MATRIX, _PRIOR_MONTHS, periods_per_year)
        prior = FactorPrior(_PRIOR_LOCATIONS, _PRIOR_LOCATION_MONTHS * min(periods_per_year / 12, 1), counts)
        levels, averages = map(StandardizedColumns.from_columns, np.hsplit(sample.covariates, 2))
        drivers = averages.values if options.drivers else None
        result = fit_factor_states(scores, weights, prior, drivers, _DRIVER_DIRECTIONS)
        parameters, z_scores = result.parameters, levels.values
        persistence = (z_scores[1:] * z_scores[:-1]).sum(axis=0) / np.maximum(np.square(z_scores).sum(axis=0), 1.0)
        locations, scale = parameters["locations"], float(parameters["scale"][0])
        model = cls(
            start=parameters["start"].tolist(),
            transitions=parameters["transitions"].tolist(),
            activity=FactorDistribution(factor=factor, locations=locations.tolist(), scale=scale),
            has_regimes=_has_persistence(sample.observed, columns),
            skewness=_compute_skewness(scores[weights > 0], periods_per_year),
            driver_persistence=np.maximum(persistence, 0).tolist(),
            driver_decay=0.5 ** (1 / (DRIVER_HALF_LIFE_YEARS * periods_per_year)),
        )
        if options.drivers:
            log_odds = averages.to_original_units(build_log_odds(parameters, _DRIVER_DIRECTIONS))
            model = model.attach_drivers(sample, sample.covariate_names[len(options.drivers) :], log_odds)
        return model, build_diagnostics(result, None, len(sample))

    @classmethod
    def get_required_series(cls, options: Any, observed: tuple[str, ...]) -> list[str]:
        return [get_series_name(observed[0])]

    @property
    def membership(self) -> Matrix:
        return _MEMBERSHIP

    @property
    def transition_component(self) -> TransitionComponent:
        if self.drivers is None:
            return super().transition_component
        chain = np.array(self.start), np.array(self.transitions)
        return SmoothedDriverTransitions(*chain, self.drivers, np.array(self.driver_persistence), self.driver_decay)

    def compute_log_densities(self, observed: Matrix) -> Matrix:
        return self.activity.compute_log_densities(observed)

    def compute_driver_coefficients(self) -> Mapping[str, Matrix]:
        """Report the effects on entering a recession and on leaving it, which both expansion states share."""
        return {name: slopes[::2, ::2] for name, slopes in self.transition_component.get_coefficients().items()}

    def get_notes(self) -> list[Note]:
        if not self.has_regimes:
            return [_NO_CYCLE_NOTE]
        return [_INVERTED_NOTE] if self.skewness > _MAX_SKEWNESS else []

    def regularize_chain(self, smoothed: Matrix) -> Self:
        return self  # The prior keeps every move possible.


def _has_persistence(observed: Matrix, columns: list[int]) -> bool:
    """Return whether the common factor of `observed` is significantly autocorrelated."""
    # Loadings from sums of several bars would select a persistent combination even of noise.
    scores, weights = CommonFactor.from_observations(observed, columns, periods_per_year=1).compute_scores(observed)
    scores, weights = scores[weights > 0], weights[weights > 0]
    inflation = 1 + len(columns) / len(scores)  # of the variance, because the loadings were fitted to the same rows
    return has_autocorrelation((scores - scores.mean()) * weights, inflation)


def _compute_skewness(scores: Vector, periods_per_year: float) -> float:
    """Return the skewness of the quarterly sums of `scores`."""
    sums = np.convolve(scores, np.ones(max(round(periods_per_year / 4), 1)), "valid")
    return float(np.mean((sums - sums.mean()) ** 3) / (sums.std() ** 3 + 1e-12))
