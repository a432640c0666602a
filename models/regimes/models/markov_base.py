"""Base classes of the model types whose regimes are the states of a Markov chain."""

from abc import ABC
from typing import Any, Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix
from regimes.components.interface import TransitionComponent
from regimes.components.transitions.constant import ConstantTransitions
from regimes.components.transitions.covariate_dependent import CovariateDependentTransitions, TransitionCoefficients
from regimes.data import Sample
from regimes.models.base import RegimeModel


class MarkovRegimeModel(RegimeModel, ABC):
    """A model with an initial distribution and a transition matrix between its regimes."""

    start: list[float] = Field(description="The initial state distribution")
    transitions: list[list[float]] = Field(description="Row i holds the transition probabilities from state i")

    @property
    def transition_component(self) -> TransitionComponent:
        return ConstantTransitions(np.array(self.start), np.array(self.transitions))

    def reorder_states(self, order: IntArray) -> Self:
        chain = {
            "start": [self.start[k] for k in order],
            "transitions": np.array(self.transitions)[np.ix_(order, order)].tolist(),
        }
        return self.model_copy(update=chain | self._reorder_state_fields(order))

    def _reorder_state_fields(self, order: IntArray) -> dict[str, Any]:
        """Return the subclass's per-state fields, permuted by `order`."""
        return {}

    def regularize_chain(self, smoothed: Matrix) -> Self:
        """Replace the initial distribution by the occupancy, and make every state reachable and non-absorbing.

        Maximum likelihood gives probability zero to entering a state that occurs only at the start of the window, and
        to leaving one that occurs only at the end. Such a state gets a pseudo-count of half a transition.
        """
        if not self.has_memory:
            return self
        occupancy, transitions = np.maximum(smoothed.sum(axis=0), 1.0), np.array(self.transitions)
        off_diagonal = 1 - np.eye(len(occupancy))
        counts = occupancy[:, None] * transitions * off_diagonal
        needs_prior = (counts.sum(axis=1) < 0.5)[:, None] | (counts.sum(axis=0) < 0.5)
        if needs_prior.any():
            transitions += needs_prior * off_diagonal * 0.5 / (len(occupancy) - 1) / occupancy[:, None]
            transitions /= transitions.sum(axis=1, keepdims=True)
        return self.model_copy(
            update={"start": (occupancy / occupancy.sum()).tolist(), "transitions": transitions.tolist()}
        )


class DrivenMarkovRegimeModel(MarkovRegimeModel, ABC):
    """A model whose transitions may depend on covariates. If so, `transitions` is their average in training."""

    drivers: TransitionCoefficients | None = Field(
        default=None, description="The effects of transition covariates; null if there are none"
    )

    @property
    def transition_component(self) -> TransitionComponent:
        if self.drivers is None:
            return super().transition_component
        return CovariateDependentTransitions(np.array(self.start), np.array(self.transitions), self.drivers)

    def _reorder_state_fields(self, order: IntArray) -> dict[str, Any]:
        return super()._reorder_state_fields(order) | {"drivers": self.drivers and self.drivers.reorder_states(order)}

    def attach_drivers(self, sample: Sample, names: tuple[str, ...], log_odds: Matrix) -> Self:
        """Return the model with the drivers `names`, given (K, K, 1 + P) intercepts and slopes in their units."""
        columns = [sample.covariate_names.index(name) for name in names]
        drivers = TransitionCoefficients.from_log_odds(list(names), columns, sample.covariates[:, columns], log_odds)
        driven = self.model_copy(update={"drivers": drivers})
        matrices = driven.transition_component.compute_matrices(sample.covariates[1:])
        log_emissions = driven.emission_component.compute_log_densities(sample)
        smoothed = driven.transition_component.smooth_states(log_emissions, sample.covariates)
        smoothed = smoothed.reshape(len(sample), len(self.start), -1).sum(axis=2)  # over the histories of each state
        counts = np.einsum("ti,tij->ij", smoothed[:-1] + 1e-12, matrices)
        return driven.model_copy(update={"transitions": (counts / counts.sum(axis=1, keepdims=True)).tolist()})
