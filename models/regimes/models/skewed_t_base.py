"""The base class of the model types that forecast with skewed-t returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.emissions.covariate_dynamics import CovariateDynamics
from regimes.components.emissions.returns import ScaledReturns, SkewedReturnDistribution
from regimes.components.interface import EmissionComponent
from regimes.data import Sample
from regimes.models.base import RegimeModel
from regimes.models.markov_base import MarkovRegimeModel
from regimes.optimization.covariate_dynamics_fit import fit_covariate_dynamics
from regimes.optimization.return_regression import ReturnRegression
lazy from regimes.models.student_hmm import StudentHmmModel

DEFAULT_COVARIATES = ("fast_range", "slow_range", "drift")


class SkewedTModel(MarkovRegimeModel, ABC):
    """A model whose return is skewed-t in each state, with a scale that is log-linear in the covariates."""

    max_zero_return_share: ClassVar[float] = 0.5

    features: tuple[str, ...] = Field(description="The observed columns")
    covariates: tuple[str, ...]
    returns: ScaledReturns
    dynamics: CovariateDynamics | None = Field(
        description="The dynamics of the covariates in a simulation; null if there are none"
    )

    @classmethod
    def get_bic_surrogate(cls, sample: Sample) -> tuple[type[RegimeModel], Sample]:
        """Use a Student HMM of the returns alone: a smoothed feature always gains from one more state."""
        return StudentHmmModel, sample.select_columns(["return"], [])

    @staticmethod
    def fit_forecast_fields(
        sample: Sample,
        start: Vector,
        transitions: Matrix,
        filtered: Matrix,
        dynamics_weights: Matrix,
        periods_per_year: float,
    ) -> dict[str, Any]:
        """Fit the return distribution and covariate dynamics for known states, and return this class's fields.

        `filtered` is the (T, K) filtered probabilities. `dynamics_weights` is the (T, K) state weights of the
        regression that gives the covariate dynamics.
        """
        regression = ReturnRegression(sample, len(start), periods_per_year)
        predicted = np.vstack((start, filtered[:-1] @ transitions))
        returns = regression.build_distribution(
            regression.maximize_log_score(regression.make_initial_parameters(np.zeros(len(start))), predicted)
        )
        return {
            "start": start.tolist(),
            "transitions": transitions.tolist(),
            "features": sample.observed_names,
            "covariates": sample.covariate_names,
            "returns": returns,
            "dynamics": fit_covariate_dynamics(sample, returns, dynamics_weights),
        }

    @abstractmethod
    def compute_state_scores(self, sample: Sample) -> Matrix:
        """Return the (T, K) log density, or the score that replaces it, of each bar in each state."""

    @property
    def emission_component(self) -> SkewedTEmissions:
        return SkewedTEmissions(self.compute_state_scores, self.returns, self.dynamics)

    def _reorder_state_fields(self, order: IntArray) -> dict[str, Any]:
        return {
            "returns": self.returns.reorder_states(order),
            "dynamics": self.dynamics and self.dynamics.reorder_states(order),
        }


@dataclass(frozen=True)
class SkewedTEmissions(EmissionComponent):
    """Emissions that infer states with `score_states`, and forecast with `returns` and `dynamics`."""

    score_states: Callable[[Sample], Matrix]
    returns: ScaledReturns
    dynamics: CovariateDynamics | None

    def compute_log_densities(self, sample: Sample) -> Matrix:
        return self.score_states(sample)

    def predict_return(self, covariates: Matrix) -> SkewedReturnDistribution:
        return self.returns.predict_return(covariates)

    def make_sampler(self, covariates: Vector, rng: np.random.Generator) -> Callable[[IntArray], Vector]:
        shape, centered = self.returns.shape, self.returns.center_covariates(covariates[None]).T
        means, deviations, slopes = map(np.array, (self.returns.means, self.returns.deviations, self.returns.slopes))

        def draw_returns(states: IntArray) -> Vector:
            nonlocal centered
            shocks = shape.draw_samples(len(states), rng)
            returns: Vector = means[states] + deviations[states] * np.exp(slopes @ centered) * shocks
            if self.dynamics:
                centered = self.dynamics.simulate_step(
                    np.broadcast_to(centered, (len(slopes), len(states))), states, shocks, rng
                )
            return returns

        return draw_returns
