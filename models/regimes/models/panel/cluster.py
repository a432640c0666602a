"""Clusters: a Gaussian HMM or mixture of all the series of a panel."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from regimes.arrays import IntArray, Matrix
from regimes.components.emissions.multivariate_normal import compute_normal_log_densities
from regimes.components.standardization import StandardizedColumns
from regimes.data import Sample
from regimes.errors import Note
from regimes.models.base import build_diagnostics
from regimes.models.panel.base import PanelModel
from regimes.optimization.cluster_fit import fit_clusters
from regimes.results import Diagnostics

_NO_REGIMES_NOTE = Note(
    "No regimes were found: one distribution describes the training bars as well as several. Every bar is in the first "
    "regime.",
    "no_regimes",
)
_MEAN_WEIGHT = 0.25  # in the ordering score, against the log volatilities


class ClusterModel(PanelModel):
    """Series that are jointly normal in each regime. The regimes are ordered from the quietest to the most volatile."""

    means: list[list[float]] = Field(description="A row for each regime, a column for each series")
    covariances: list[list[list[float]]] = Field(description="A full matrix for each regime")
    has_regimes: bool = Field(description="False if the training bars were indistinguishable from one regime")

    @classmethod
    def fit(cls, sample: Sample, states: int, options: Any, periods_per_year: float) -> tuple[Self, Diagnostics]:
        series, drivers = map(StandardizedColumns.from_columns, (sample.observed, sample.covariates))
        scores = np.where(np.isnan(sample.observed), np.nan, series.values)
        clusters = fit_clusters(
            scores,
            states,
            has_memory=cls.has_memory,
            covariance=options.covariance,
            starts=options.starts,
            seed=options.seed,
            drivers=drivers.values if options.drivers else None,
        )
        parameters = clusters.result.parameters
        model = cls(
            start=parameters["start"].tolist(),
            transitions=parameters["transitions"].tolist(),
            means=(series.centers + parameters["means"] * series.scales).tolist(),
            covariances=(parameters["covariances"] * np.outer(series.scales, series.scales)).tolist(),
            has_regimes=clusters.has_regimes,
        )
        if "log_odds" in parameters:
            model = model.attach_drivers(sample, options.drivers, drivers.to_original_units(parameters["log_odds"]))
        if not clusters.is_ordered:
            model = model.reorder_states(_rank_regimes(parameters["means"], parameters["covariances"]))
        diagnostics = build_diagnostics(clusters.result, None, len(sample))
        log_jacobian = -float(np.count_nonzero(~np.isnan(scores), axis=0) @ np.log(series.scales))
        update = {"log_likelihood": diagnostics.log_likelihood + log_jacobian, "bic": clusters.bic}
        return model, diagnostics.model_copy(update=update)

    def compute_log_densities(self, observed: Matrix) -> Matrix:
        return compute_normal_log_densities(observed, *self.get_feature_moments())

    def get_feature_moments(self) -> tuple[Matrix, Matrix]:
        return np.array(self.means), np.array(self.covariances)

    def get_notes(self) -> list[Note]:
        return [] if self.has_regimes else [_NO_REGIMES_NOTE]

    def regularize_chain(self, smoothed: Matrix) -> Self:
        return super().regularize_chain(smoothed) if self.has_regimes else self

    def _reorder_state_fields(self, order: IntArray) -> dict[str, Any]:
        moments = {"means": [self.means[k] for k in order], "covariances": [self.covariances[k] for k in order]}
        return super()._reorder_state_fields(order) | moments


class MixtureClusterModel(ClusterModel):
    """Clusters that are independent over time."""

    has_memory: ClassVar[bool] = False


def _rank_regimes(means: Matrix, covariances: Matrix) -> IntArray:
    """Order the regimes by a score that is continuous in their standardized moments, so that refits keep the order.

    Volatility alone ties between regimes that differ only in their means or correlations. So the score also rises with
    the volatility of a fixed combination of the series, and falls with its mean. The weights differ, so that opposite
    means do not cancel.
    """
    weights = 1 / np.arange(1, means.shape[1] + 1)
    weights /= math.hypot(*weights)
    log_volatilities = np.log(covariances.diagonal(axis1=1, axis2=2)).mean(axis=1) / 2
    combined_log_volatilities = np.log(covariances @ weights @ weights) / 2
    scores = (3 * log_volatilities + combined_log_volatilities) / 4 - _MEAN_WEIGHT * (means @ weights)
    return np.argsort(scores, kind="stable")
