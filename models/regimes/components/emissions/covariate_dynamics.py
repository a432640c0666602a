"""The dynamics of the covariates of the return's scale, with which a simulation advances them between closes.

Feeding simulated ranges back through the features' moving averages diverges whenever the fitted slopes sum to about
one. A vector autoregression of the logs is constrained to be stable, and works for any choice of covariates.
"""

from typing import Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix, Vector
from regimes.stored import StoredModel

_MAX_SHOCK = 5.0  # standard deviations; the log of a moving average barely responds to larger shocks


class CovariateDynamics(StoredModel):
    """A vector autoregression: next = by_state[k] + by_covariate @ previous + by_shock @ (z, |z|) + by_noise * e.

    Covariates are centered, k is the bar's state, z is its standardized return, and e is standard normal.
    """

    by_state: list[list[float]] = Field(description="The (K, C) intercepts")
    by_covariate: list[list[float]]
    by_shock: list[list[float]]
    by_noise: list[float] = Field(
        description="Loadings on the part of the bar's range that its return does not explain"
    )
    bounds: list[float] = Field(description="Limits on each covariate's magnitude: twice its maximum in training")

    def simulate_step(
        self, covariates: Matrix, states: IntArray, shocks: Vector, random: np.random.Generator
    ) -> Matrix:
        """Draw the (C, paths) covariates at the next close, given each path's state and standardized return."""
        regressors = np.vstack((covariates, *compute_shock_terms(shocks), random.standard_normal(len(shocks))))
        coefficients = np.column_stack((self.by_covariate, self.by_shock, self.by_noise))
        next_covariates: Matrix = coefficients @ regressors + np.take(np.transpose(self.by_state), states, axis=1)
        limits = np.maximum(np.array(self.bounds)[:, None], np.abs(covariates))
        return np.clip(next_covariates, -limits, limits, out=next_covariates)

    def reorder_states(self, order: IntArray) -> Self:
        return self.model_copy(update={"by_state": [self.by_state[k] for k in order]})


def compute_shock_terms(shocks: Vector) -> tuple[Vector, Vector]:
    """Return the regressors z and |z|, where z is `shocks` clipped to ±`_MAX_SHOCK`."""
    clipped = np.clip(shocks, -_MAX_SHOCK, _MAX_SHOCK)
    return clipped, np.abs(clipped)
