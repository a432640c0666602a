"""Time-homogeneous transitions: the same matrix for every bar."""

from dataclasses import dataclass

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.interface import TransitionComponent


@dataclass
class ConstantTransitions(TransitionComponent):
    """A Markov chain with the (K,) initial distribution `start` and the (K, K) transition `matrix`."""

    start: Vector
    matrix: Matrix

    def compute_matrices(self, covariates: Matrix) -> Matrix:
        return self.matrix

    def forecast_matrix(self, covariates: Vector, steps_ahead: int) -> Matrix:
        return self.matrix


def count_transitions(path: IntArray, states: int) -> IntArray:
    """Return the (K, K) number of times that state i is followed by state j in `path`."""
    return np.bincount(path[:-1] * states + path[1:], minlength=states**2).reshape(states, states)
