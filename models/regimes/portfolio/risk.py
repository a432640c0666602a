"""The joint distribution of the assets' returns over a horizon, and the risk of a portfolio under it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from numbers import Real

import numpy as np
import pandas as pd
from scipy.special import gammaincinv, stdtrit

from regimes.arrays import Matrix, Vector
from regimes.errors import RegimesError, format_names
from regimes.forecasting.return_summary import TAIL_LEVELS
from regimes.results.portfolio import Risk

Weights = Mapping[str, float] | pd.Series

_DEGREES_OF_FREEDOM = 5.0  # of the residuals' Student t; chosen together with the covariance filter's constants
_MAX_WEIGHT = 1e15
_RESIDUAL_DIMENSIONS = 32  # simulated on each path for a value at risk


@dataclass(frozen=True)
class IndexShocks:
    """Simulated returns of the index, standardized to mean 0 and variance 1 on each bar."""

    shocks: Matrix  # (paths, bars)

    @classmethod
    def from_returns(cls, returns: Matrix) -> IndexShocks:
        return cls((returns - returns.mean(axis=0)) / returns.std(axis=0))

    def remove_serial_correlation(self) -> IndexShocks:
        return IndexShocks(self.shocks @ np.linalg.inv(np.linalg.cholesky(self.correlations)).T)

    @cached_property
    def correlations(self) -> Matrix:
        """The (bars, bars) serial correlations."""
        return self.shocks.T @ self.shocks / len(self.shocks)


@cache
def _draw_student_scales(paths: int) -> Vector:
    """Return shuffled, stratified draws of the scale that turns a normal into a Student t of unit variance."""
    variances = 1 / gammaincinv(_DEGREES_OF_FREEDOM / 2, (np.arange(paths) + 0.5) / paths)
    return np.random.default_rng(1).permutation(np.sqrt(variances / variances.mean()))


@cache
def _draw_multivariate_student(paths: int) -> Matrix:
    """Return (paths, _RESIDUAL_DIMENSIONS) multivariate Student t draws of unit variance, stratified in column 0."""
    rng = np.random.default_rng(1)
    first = rng.permutation(stdtrit(_DEGREES_OF_FREEDOM, (np.arange(paths) + 0.5) / paths))
    scales = np.sqrt((_DEGREES_OF_FREEDOM + first**2) / rng.chisquare(_DEGREES_OF_FREEDOM + 1, paths))
    values = np.column_stack((first, scales[:, None] * rng.standard_normal((paths, _RESIDUAL_DIMENSIONS - 1))))
    standardized: Matrix = values / values.std(axis=0)
    return standardized


@dataclass(frozen=True)
class JointReturnDistribution:
    """Cumulative log returns r = L' s + e, with index shocks s (one for each bar) and multivariate Student t e."""

    loadings: Matrix  # L: (bars, assets)
    residual: Matrix  # (assets, assets): the covariance of e
    serial: Matrix  # (bars, bars): the correlations of s

    @cached_property
    def covariance(self) -> Matrix:
        common = np.linalg.cholesky(self.serial).T @ self.loadings
        covariance: Matrix = common.T @ common + self.residual
        return covariance

    def extend_horizon(self, serial: Matrix) -> JointReturnDistribution:
        """Repeat a one-bar distribution over bars whose shocks have the correlations `serial`."""
        bar_count = len(serial)
        return JointReturnDistribution(np.repeat(self.loadings, bar_count, axis=0), bar_count * self.residual, serial)

    def scale_variances(self, common_factor: float, residual_factor: float) -> JointReturnDistribution:
        """Multiply the covariances of L' s and of e by these factors."""
        return JointReturnDistribution(self.loadings * common_factor**0.5, self.residual * residual_factor, self.serial)

    def scale_bars(self, factors: Matrix) -> JointReturnDistribution:
        """Multiply each bar's returns by (bars, assets) `factors`, given that the bars contribute equally to e."""
        residual = self.residual * (factors.T @ factors) / len(factors)
        return JointReturnDistribution(self.loadings * factors, residual, self.serial)

    def add_residual(self, covariance: Matrix) -> JointReturnDistribution:
        """Add an independent (assets, assets) `covariance` to that of e."""
        return JointReturnDistribution(self.loadings, self.residual + covariance, self.serial)

    def transform(self, matrix: Matrix) -> JointReturnDistribution:
        """Return the distribution of A r, for an invertible (assets, assets) `matrix` A."""
        residual = matrix @ self.residual @ matrix.T
        return JointReturnDistribution(self.loadings @ matrix.T, (residual + residual.T) / 2, self.serial)

    def sample_scenarios(self, index: IndexShocks, paths: int, seed: int) -> Matrix:
        """Return (paths, assets) draws of r, on a random subset of the paths of `index`."""
        rng, cholesky = np.random.default_rng(seed), np.linalg.cholesky(self.residual)
        rows = rng.choice(len(index.shocks), paths, replace=False)
        residuals = _draw_student_scales(len(index.shocks))[rows, None] * rng.standard_normal((paths, len(cholesky)))
        return index.shocks[rows] @ self.loadings + residuals @ cholesky.T

    def compute_risk(self, weights: Vector, names: Mapping[int, str], index: IndexShocks) -> Risk:
        """Return the risk of `weights`, with contributions for the asset indices in `names`."""
        exposures, residual_covariances = self.loadings @ weights, self.residual @ weights
        variance_terms = weights * (exposures @ self.serial @ self.loadings + residual_covariances)
        volatility = float(np.sqrt(variance_terms.sum()))
        gains = np.sort(self._simulate_gains(weights, index))
        ranks = {tail: round(level * len(gains)) for tail, level in TAIL_LEVELS.items()}
        contributions = (variance_terms / (volatility or 1.0)).tolist()
        return Risk(  # `0 - x` avoids the negative zero of `-x`
            volatility=volatility,
            value_at_risk={tail: 0 - (gains[rank - 1] + gains[rank]) / 2 for tail, rank in ranks.items()},
            expected_shortfall={tail: 0 - gains[:rank].mean() for tail, rank in ranks.items()},
            contributions={name: contributions[asset] for asset, name in names.items()},
        )

    def _simulate_gains(self, weights: Vector, index: IndexShocks) -> Vector:
        """Return sum_i w_i (exp(r_i) - 1) on each path, in the units of `weights`.

        Residuals are simulated only in the subspace spanned by the portfolio and its riskiest positions. The rest of
        each residual is replaced by its expected growth factor, since it cancels between positions to first order.
        """
        positions = np.flatnonzero(weights)
        weights, residual = weights[positions], self.residual[np.ix_(positions, positions)]
        riskiest = np.argsort(-np.abs(weights) * residual.diagonal())[: _RESIDUAL_DIMENSIONS - 1]
        basis = np.linalg.qr(np.column_stack((weights, np.eye(len(positions))[:, riskiest]))).Q
        slopes = np.linalg.solve(np.linalg.cholesky(basis.T @ residual @ basis), basis.T @ residual)
        adjusted_weights = weights * np.exp((residual.diagonal() - (slopes**2).sum(axis=0)) / 2)
        shocks = np.hstack((index.shocks, _draw_multivariate_student(len(index.shocks))[:, : len(slopes)]))
        loadings = np.vstack((self.loadings[:, positions], slopes))
        blocks = np.array_split(shocks, 1 + len(positions) // 4)  # so that each fits in the CPU cache
        values = np.concatenate([np.exp(block @ loadings) @ adjusted_weights for block in blocks])
        gains: Vector = values - weights.sum()
        return gains


def validate_weights(weights: Weights, assets: list[str]) -> dict[str, float]:
    """Return `weights` as floats by name, after checking that they are finite and name distinct `assets`."""
    if not isinstance(weights, Mapping | pd.Series) or not len(weights):
        raise RegimesError(
            f'Give `weights` by asset, such as {{"{assets[0]}": 1.0}}.', "invalid_weights", reason="no_asset_weights"
        )
    items: list[tuple[Hashable, object]] = list(weights.items())
    weight_by_name, known_assets = {str(name): weight for name, weight in items}, set(assets)
    if len(weight_by_name) < len(items):
        names = [str(name) for name, _ in items]
        duplicates = [name for name in weight_by_name if names.count(name) > 1]
        raise RegimesError(
            f"There is more than one weight for {format_names(duplicates)}. Give each asset once.",
            "invalid_weights",
            reason="duplicate_weights",
            assets=duplicates,
        )
    if unknown := [name for name in weight_by_name if name not in known_assets]:
        raise RegimesError(
            f"The basket has no {format_names(unknown)}. It holds {format_names(assets)}.",
            "unknown_asset",
            assets=unknown,
        )
    valid = {
        name: float(weight)
        for name, weight in weight_by_name.items()
        if isinstance(weight, Real) and abs(float(weight)) < _MAX_WEIGHT
    }
    if invalid := [name for name in weight_by_name if name not in valid]:
        raise RegimesError(
            f"The weight of {format_names(invalid)} must be a finite number, with a magnitude below {_MAX_WEIGHT:g}.",
            "invalid_weights",
            reason="non_finite_weights",
            assets=invalid,
        )
    return valid
