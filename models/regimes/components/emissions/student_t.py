"""A feature that follows a Student t distribution in each state."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix, Vector
from regimes.stored import StoredModel


class StudentFeature(StoredModel):
    """The location and scale of one feature in each state, and its weight in a composite likelihood."""

    feature: str
    weight: float = Field(description="The multiplier of the feature's log density")
    degrees_of_freedom: float = Field(alias="tail")
    locations: list[float]
    scales: list[float]

    def compute_log_densities(self, values: Vector) -> Matrix:
        """Return the (K, T) weighted log densities of (T,) `values`, with 0 where a value is missing."""
        scales, nu = np.array(self.scales)[:, None], self.degrees_of_freedom
        log_normalizer = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(math.pi * nu) / 2 - np.log(scales)
        kernel = 1 + ((values - np.array(self.locations)[:, None]) / (scales * math.sqrt(nu))) ** 2
        log_densities: Matrix = self.weight * log_normalizer - self.weight * (nu + 1) / 2 * np.log(kernel)
        log_densities[:, np.isnan(values)] = 0
        return log_densities

    def replace_parameters(self, locations: Vector, scales: Vector) -> Self:
        return self.model_copy(update={"locations": locations.tolist(), "scales": scales.tolist()})

    def reorder_states(self, order: IntArray) -> Self:
        return self.replace_parameters(np.take(self.locations, order), np.take(self.scales, order))
