"""What the models of panels share."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.emissions.panel import PanelEmissions
from regimes.constants import get_series_name
from regimes.models.base import ModelColumns
from regimes.models.markov_base import DrivenMarkovRegimeModel


class PanelModel(DrivenMarkovRegimeModel, ABC):
    """A Markov model of a panel. `fit` returns the regimes in the order of their names."""

    observed_suffix: ClassVar[str] = ""  # selects the normalization of the observed series
    compares_with_trend: ClassVar[bool] = (
        False  # If so, a series may have a unit root, and is differenced at most once.
    )
    smooths_drivers: ClassVar[bool] = False  # If so, the covariates are the drivers and then their moving averages.

    @classmethod
    def select_columns(cls, options: Any, inputs: tuple[str, ...]) -> ModelColumns:
        """Observe the `features`, which default to every series that is not a driver."""
        drivers = options.drivers or ()
        driver_series = set(map(get_series_name, drivers))
        series = options.features or [name for name in inputs if name not in driver_series]
        return ModelColumns(tuple(name + cls.observed_suffix for name in dict.fromkeys(series)), drivers=drivers)

    @classmethod
    def get_required_series(cls, options: Any, observed: tuple[str, ...]) -> list[str]:
        """Return the series without which the regimes would lose their meaning, given the `observed` columns."""
        return []

    @abstractmethod
    def compute_log_densities(self, observed: Matrix) -> Matrix:
        """Return the (T, K) log densities of the (T, D) `observed` series, with NaN marginalized."""

    @property
    def emission_component(self) -> PanelEmissions:
        return PanelEmissions(self.compute_log_densities, len(self.start))


def scale_monthly_counts(matrix: Matrix, months: Vector, periods_per_year: float) -> Matrix:
    """Return the prior transition counts between bars, for a monthly `matrix` whose rows are worth `months` months."""
    bars_per_month, identity = periods_per_year / 12, np.eye(len(matrix))
    if bars_per_month < 1:
        bar_matrix = np.linalg.matrix_power(matrix, round(1 / bars_per_month))
    else:
        bar_matrix = identity + (matrix - identity) / bars_per_month
    return np.asarray(bar_matrix * months[:, None] * bars_per_month, np.float64)
