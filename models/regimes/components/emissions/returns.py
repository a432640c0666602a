"""Skewed-t returns with a mean and a scale per state, where the scale also depends on the previous close.

Shapes: T bars, K states, C covariates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.skewed_t import SkewedT
from regimes.components.emissions.tabulated_cdf import TabulatedCdf
from regimes.data import Sample
from regimes.stored import StoredModel


@dataclass(frozen=True)
class SkewedReturnDistribution:
    """A skewed-t distribution of the next return in each state. `mean` and the standard `deviation` are (T, K)."""

    mean: Matrix
    deviation: Matrix
    shape: SkewedT
    pooled: Callable[[Matrix], Matrix] = np.asarray  # Sums the probabilities of the states that share a column.

    @property
    def variance(self) -> Matrix:
        return self.deviation**2

    def compute_log_density(self, returns: Vector) -> Matrix:
        return self.shape.compute_log_density((returns[:, None] - self.mean) / self.deviation) - np.log(self.deviation)

    def compute_cdf(self, returns: Vector) -> Matrix:
        return self.shape.compute_cdf((returns[:, None] - self.mean) / self.deviation)

    def compute_lower_partial_moment(self, returns: Vector) -> Matrix:
        return self.deviation * self.shape.compute_lower_partial_moment((returns[:, None] - self.mean) / self.deviation)

    def tabulate_cdf(self) -> TabulatedCdf:
        return self.shape.tabulate_cdf()

    def select_rows(self, rows: IntArray | slice) -> Self:
        return replace(self, mean=self.mean[rows], deviation=self.deviation[rows])

    def scale_rows(self, factors: Vector) -> Self:
        return replace(self, mean=self.mean * factors[:, None], deviation=self.deviation * factors[:, None])


class ScaledReturns(StoredModel):
    """In state k, the log return is means[k] + deviations[k] * exp(slopes · (covariates - centres)) * z.

    z is a standardized skewed t, with the parameters `shape`.
    """

    means: list[float]
    deviations: list[float] = Field(
        description="Standard deviation in each state, with the covariates at their training means"
    )
    slopes: list[float] = Field(description="The effect of each covariate on the log standard deviation")
    centres: list[float] = Field(description="Each covariate's training mean, which replaces a missing value")
    floors: list[float] = Field(
        description="Lower limits on the covariates, so that a quiet period cannot predict zero volatility"
    )
    shape: SkewedT

    def center_covariates(self, covariates: Matrix) -> Matrix:
        """Floor and center `covariates (T, C)`. NaN becomes 0."""
        return clip_and_center(covariates, np.array(self.centres), np.array(self.floors))

    def predict_return(self, covariates: Matrix) -> SkewedReturnDistribution:
        """Return the distribution of the return that follows each row of `covariates (T, C)`."""
        # Avoids BLAS, whose rounding of a row depends on the number of rows, which would be look-ahead.
        scale_factor = np.exp(sum((self.center_covariates(covariates) * self.slopes).T, np.zeros(len(covariates))))
        deviation = np.outer(self.deviations, scale_factor).T
        return SkewedReturnDistribution(np.broadcast_to(self.means, deviation.shape), deviation, self.shape)

    def compute_log_emissions(self, sample: Sample) -> Matrix:
        """Return the (T, K) log densities of the returns, with 0 where a return is missing."""
        log_densities = self.predict_return(sample.covariates).compute_log_density(sample.returns)
        log_densities[np.isnan(sample.returns)] = 0
        return log_densities

    def reorder_states(self, order: IntArray) -> Self:
        return self.model_copy(
            update={"means": [self.means[k] for k in order], "deviations": [self.deviations[k] for k in order]}
        )


def clip_and_center(covariates: Matrix, centers: Vector, floors: Vector) -> Matrix:
    """Return max(covariates, floors) - centers, with 0 where a covariate is missing."""
    return np.where(np.isnan(covariates), 0.0, np.maximum(covariates, floors) - centers)
