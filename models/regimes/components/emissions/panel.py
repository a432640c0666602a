"""The emissions of a panel, whose series have a density but no return to predict."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.gaussian import NormalReturnDistribution
from regimes.components.interface import EmissionComponent
lazy from regimes.data import Sample


@dataclass(frozen=True)
class PanelEmissions(EmissionComponent):
    """Emissions whose predicted and simulated returns are NaN."""

    log_density: Callable[[Matrix], Matrix]  # maps (T, D) observations to (T, H) log densities
    state_count: int

    def compute_log_densities(self, sample: Sample) -> Matrix:
        return self.log_density(sample.observed)

    def predict_return(self, covariates: Matrix) -> NormalReturnDistribution:
        missing = np.full((len(covariates), self.state_count), np.nan)
        return NormalReturnDistribution(missing, missing)

    def make_sampler(self, covariates: Vector, random: np.random.Generator) -> Callable[[IntArray], Vector]:
        return lambda states: np.full(len(states), np.nan)
