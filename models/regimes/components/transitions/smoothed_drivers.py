"""Transitions that depend on moving averages of their drivers, so that a driver can lead by several months."""

from dataclasses import dataclass

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.components.transitions.covariate_dependent import CovariateDependentTransitions

# By then the drivers are unknown. Probabilities are convex in them, so their means would switch too rarely.
_MAX_FORECAST_STEPS = 1000


@dataclass
class SmoothedDriverTransitions(CovariateDependentTransitions):
    """The covariates are P drivers and then their P moving averages, which are the columns of `coefficients`."""

    level_persistence: Vector  # (P,): the lag-1 autocorrelation of each driver
    smoothing_decay: float  # the weight of an average's previous value

    def forecast_matrix(self, covariates: Vector, steps_ahead: int) -> Matrix:
        """Return the matrix at the expected averages. With (T, C) `covariates`, return one for each row.

        A driver x decays as x_h = ρ^h x_0, so its average e_h = λ e_{h-1} + (1 - λ) x_h is
        λ^h e_0 + (1 - λ) x_0 Σ_{k=1..h} ρ^k λ^(h-k).
        """
        coefficients, decay = self.coefficients, self.smoothing_decay
        if covariates.ndim == 1 and steps_ahead >= _MAX_FORECAST_STEPS:
            return self.average_matrix
        rows, steps = np.atleast_2d(covariates), np.arange(1, steps_ahead + 1)[:, None]
        gains = (1 - decay) * (self.level_persistence**steps * decay ** (steps_ahead - steps)).sum(axis=0)
        levels, averages = (np.nan_to_num(half - coefficients.centres) for half in np.hsplit(rows, 2))
        expected = coefficients.centres + decay**steps_ahead * averages + gains * levels
        matrices = self.compute_matrices(np.hstack((expected, expected)))
        return matrices[0] if covariates.ndim == 1 else matrices
