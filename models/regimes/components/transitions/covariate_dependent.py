"""Fitted transitions that depend on covariates through a multinomial logit, and their multi-step forecast."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.interface import TransitionComponent
from regimes.components.standardization import StandardizedColumns
from regimes.components.transitions.logistic import compute_logistic_matrices
from regimes.stored import StoredModel

_MAX_PERSISTENCE = 0.999


class TransitionCoefficients(StoredModel):
    """The log odds of moving from state i to j against staying: constants + slopes · (covariates - centres)."""

    names: list[str]
    columns: list[int] = Field(description="Indices among the model's covariates")
    centres: list[float] = Field(description="The training mean of each covariate, which replaces a missing value")
    lows: list[float] = Field(description="With `highs`, the training range, to which values are clipped")
    highs: list[float]
    persistence: list[float] = Field(description="The lag-1 autocorrelation of each covariate")
    constants: list[list[float]]
    slopes: list[list[list[float]]] = Field(description="Indexed by origin state, destination state and covariate")

    @classmethod
    def from_log_odds(cls, names: list[str], columns: list[int], values: Matrix, log_odds: Matrix) -> Self:
        """Build from the (T, P) training covariates `values` and (K, K, 1 + P) `log_odds`, both in original units."""
        standardized = StandardizedColumns.from_columns(values)
        z_scores, imputed = standardized.values, standardized.values * standardized.scales + standardized.centers
        persistence = (z_scores[1:] * z_scores[:-1]).sum(axis=0) / np.maximum(np.square(z_scores).sum(axis=0), 1.0)
        return cls(
            names=names,
            columns=columns,
            centres=standardized.centers.tolist(),
            lows=imputed.min(axis=0).tolist(),
            highs=imputed.max(axis=0).tolist(),
            persistence=np.clip(persistence, 0, _MAX_PERSISTENCE).tolist(),
            constants=standardized.to_standard_units(log_odds)[..., 0].tolist(),
            slopes=log_odds[..., 1:].tolist(),
        )

    def reorder_states(self, order: IntArray) -> Self:
        permutation = np.ix_(order, order)
        return self.model_copy(
            update={name: np.array(getattr(self, name))[permutation].tolist() for name in ("constants", "slopes")}
        )

    def center_covariates(self, covariates: Matrix) -> Matrix:
        """Select the (T, P) columns, clip them to the training range, and center them. NaN becomes 0."""
        return np.nan_to_num(np.clip(covariates[:, self.columns], self.lows, self.highs) - self.centres)


@dataclass
class CovariateDependentTransitions(TransitionComponent):
    """Time-varying transition probabilities (Filardo 1994)."""

    is_time_varying = True

    start: Vector
    average_matrix: Matrix  # over the training bars, each row weighted by its state's probability
    coefficients: TransitionCoefficients

    def compute_matrices(self, covariates: Matrix) -> Matrix:
        log_odds = np.dstack((self.coefficients.constants, self.coefficients.slopes))
        return compute_logistic_matrices(log_odds, self.coefficients.center_covariates(covariates))

    def forecast_matrix(self, covariates: Vector, steps_ahead: int) -> Matrix:
        """Decay each covariate toward its mean at the rate of its autocorrelation.

        Probabilities are convex in the covariates, so the matrix at their means understates the expected switching. As
        the covariates become uncertain, it is therefore blended into `average_matrix`.
        """
        coefficients = self.coefficients
        if np.isnan(covariates[coefficients.columns]).all():
            return self.average_matrix
        decay = np.power(coefficients.persistence, steps_ahead)
        certainty = decay.max() ** 2
        log_odds = certainty * np.array(coefficients.constants) + (1 - certainty) * np.log(self.average_matrix)
        odds = np.exp(
            log_odds + np.array(coefficients.slopes) @ (coefficients.center_covariates(covariates[None])[0] * decay)
        )
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def get_coefficients(self) -> Mapping[str, Matrix]:
        return dict(zip(self.coefficients.names, np.array(self.coefficients.slopes).transpose(2, 0, 1), strict=True))
