"""A common factor of several normalized series, which follows a Student t distribution in each state."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from regimes.arrays import Matrix, Vector
from regimes.stored import StoredModel

DEGREES_OF_FREEDOM = 6.0
_MAX_SERIES_SCORE = 6.0
# In standard deviations. Without a bound, the Student t would take a collapse such as 2020's for an outlier.
_MAX_FACTOR_SCORE = 3.0
_LOADING_ITERATIONS = 3


class CommonFactor(StoredModel):
    """The weighted mean of the series that have a value on a bar, in units of its training standard deviation."""

    columns: list[int] = Field(description="Indices among the model's features")
    loadings: list[float] = Field(description="Each series' correlation with the factor; the first is positive")
    scale: float = Field(description="The standard deviation of the weighted mean")
    typical_coverage: float = Field(description="The median sum of the absolute loadings of a bar's series")

    @classmethod
    def from_observations(cls, observed: Matrix, columns: list[int], periods_per_year: float) -> Self:
        """Estimate the loadings from quarterly sums of the (T, D) `observed`, in which one-bar noise cancels."""
        scores = np.nan_to_num(np.clip(observed[:, columns], -_MAX_SERIES_SCORE, _MAX_SERIES_SCORE))
        span, totals = max(round(periods_per_year / 4), 1), np.cumsum(scores, axis=0)
        sums = totals[span:] - totals[:-span]
        sums -= sums.mean(axis=0)
        norms, combination = np.linalg.norm(sums, axis=0) + 1e-12, sums[:, 0]
        for _ in range(_LOADING_ITERATIONS):
            loadings = combination @ sums / (norms * np.linalg.norm(combination))
            combination = sums @ loadings
        loadings *= math.copysign(1, loadings[0])
        unscaled = cls(columns=columns, loadings=loadings.tolist(), scale=1.0, typical_coverage=1.0)
        means, coverage = unscaled._compute_means(observed)
        has_value = coverage > 0
        update = {"scale": float(means[has_value].std()), "typical_coverage": float(np.median(coverage[has_value]))}
        return unscaled.model_copy(update=update)

    def compute_scores(self, observed: Matrix) -> tuple[Vector, Vector]:
        """Return the (T,) factor, and the weight of its evidence, which is below 1 on bars with few series."""
        means, coverage = self._compute_means(observed)
        scores = np.clip(means / self.scale, -_MAX_FACTOR_SCORE, _MAX_FACTOR_SCORE)
        return scores, np.minimum(coverage / self.typical_coverage, 1.0)

    def _compute_means(self, observed: Matrix) -> tuple[Vector, Vector]:
        values = np.clip(np.take(observed, self.columns, axis=1), -_MAX_SERIES_SCORE, _MAX_SERIES_SCORE)
        loadings = np.where(np.isnan(values), 0.0, self.loadings)
        coverage = np.abs(loadings).sum(axis=1)
        return np.nansum(values * loadings, axis=1) / np.maximum(coverage, 1e-300), coverage


class FactorDistribution(StoredModel):
    """A factor with its location in each state, and a scale that the states share."""

    factor: CommonFactor
    locations: list[float]
    scale: float

    def compute_log_densities(self, observed: Matrix) -> Matrix:
        """Return the (T, H) weighted log densities of the factor of the (T, D) `observed`."""
        scores, weights = self.factor.compute_scores(observed)
        return (weights * compute_student_log_densities(scores, np.array(self.locations), self.scale)).T.copy()


def compute_student_log_densities(scores: Vector, locations: Vector, scale: float) -> Matrix:
    """Return the (H, T) log densities of the (T,) `scores`."""
    nu = DEGREES_OF_FREEDOM
    log_normalizer = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(math.pi * nu * scale**2) / 2
    return log_normalizer - (nu + 1) / 2 * np.log1p((scores - locations[:, None]) ** 2 / (nu * scale**2))
