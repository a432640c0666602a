"""Gaussian emissions: one multivariate normal distribution per state."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtr

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.multivariate_normal import compute_normal_log_densities
from regimes.components.emissions.tabulated_cdf import TabulatedCdf
from regimes.components.interface import EmissionComponent
lazy from regimes.data import Sample


class GaussianParameters(NamedTuple):
    """A Gaussian HMM's parameters, in the data's units.

    For a mixture, `start` and every row of `transitions` equal the weights.
    """

    start: Vector  # (K,)
    transitions: Matrix  # (K, K)
    means: Matrix  # (K, D)
    covariances: Matrix  # (K, D, D) for every covariance type


class NormalReturnDistribution(NamedTuple):
    """A normal distribution of the next return in each state. Both arrays are (T, H)."""

    mean: Matrix
    variance: Matrix

    def compute_log_density(self, returns: Vector) -> Matrix:
        return -0.5 * (np.log(2 * math.pi * self.variance) + (returns[:, None] - self.mean) ** 2 / self.variance)

    def compute_cdf(self, returns: Vector) -> Matrix:
        probabilities: Matrix = ndtr((returns[:, None] - self.mean) / np.sqrt(self.variance))
        return probabilities

    def compute_lower_partial_moment(self, returns: Vector) -> Matrix:
        return (returns[:, None] - self.mean) * self.compute_cdf(returns) + self.variance * np.exp(
            self.compute_log_density(returns)
        )

    @staticmethod
    @cache
    def tabulate_cdf() -> TabulatedCdf:
        return TabulatedCdf.from_density(lambda values: np.exp(-0.5 * values**2), 0.0, 3.0)

    def select_rows(self, rows: IntArray | slice) -> NormalReturnDistribution:
        return NormalReturnDistribution(self.mean[rows], self.variance[rows])

    def scale_rows(self, factors: Vector) -> NormalReturnDistribution:
        return NormalReturnDistribution(self.mean * factors[:, None], self.variance * factors[:, None] ** 2)


@dataclass(frozen=True)
class GaussianEmissions(EmissionComponent):
    """Features that are jointly normal in each state, independently of the covariates."""

    means: Matrix  # (K, D)
    covariances: Matrix  # (K, D, D)
    return_index: int  # the index of the return among the features

    def compute_log_densities(self, sample: Sample) -> Matrix:
        return compute_normal_log_densities(sample.observed, self.means, self.covariances)

    def predict_return(self, covariates: Matrix) -> NormalReturnDistribution:
        ones, index = np.ones((len(covariates), 1)), self.return_index
        return NormalReturnDistribution(ones * self.means[:, index], ones * self.covariances[:, index, index])

    def make_sampler(self, covariates: Vector, random: np.random.Generator) -> Callable[[IntArray], Vector]:
        index = self.return_index
        means, deviations = self.means[:, index], np.sqrt(self.covariances[:, index, index])
        return lambda states: means[states] + deviations[states] * random.standard_normal(len(states))
