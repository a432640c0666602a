"""Standardization of regressors, which makes initial values and priors independent of the data's units."""

from dataclasses import dataclass

import numpy as np

from regimes.arrays import Matrix, Vector


@dataclass(frozen=True)
class StandardizedColumns:
    """Columns with mean 0 and variance 1. Missing values and constant columns become 0."""

    values: Matrix  # (T, P)
    centers: Vector
    scales: Vector

    @classmethod
    def from_columns(cls, columns: Matrix) -> StandardizedColumns:
        observed_counts = np.maximum((~np.isnan(columns)).sum(axis=0), 1)
        centers = np.nansum(columns, axis=0) / observed_counts
        centered = np.nan_to_num(columns - centers)
        scales = np.sqrt(np.square(centered).sum(axis=0) / observed_counts)
        is_varying = scales > 1e-13 * np.abs(centers)
        scales = np.where(is_varying, scales, 1.0)
        return cls(centered * is_varying / scales, centers, scales)

    def to_original_units(self, coefficients: Matrix) -> Matrix:
        """Convert (..., 1 + P) intercepts and slopes on the standardized columns to those on the original columns."""
        slopes = coefficients[..., 1:] / self.scales
        return np.concatenate((coefficients[..., :1] - slopes @ self.centers[:, None], slopes), axis=-1)

    def to_standard_units(self, coefficients: Matrix) -> Matrix:
        """Invert `to_original_units`."""
        slopes = coefficients[..., 1:]
        return np.concatenate((coefficients[..., :1] + slopes @ self.centers[:, None], slopes * self.scales), axis=-1)
