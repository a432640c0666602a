"""Quadrants: growth and inflation, each above or below its own trend."""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from regimes.arrays import Matrix
from regimes.components.emissions.factor import CommonFactor, FactorDistribution
from regimes.constants import get_series_name
from regimes.data import Sample
from regimes.errors import RegimesError, format_names
from regimes.models.base import ModelColumns, build_diagnostics
from regimes.models.panel.base import PanelModel, scale_monthly_counts
from regimes.optimization.factor_fit import FactorPrior, fit_factor_states
from regimes.results import Diagnostics

# Each axis is above its trend in state 0 and below it in state 1. The regimes are goldilocks, overheating, stagflation
# and slowdown.
_AXIS_STATES = {"growth": np.array([0, 0, 1, 1]), "inflation": np.array([1, 0, 0, 1])}
_PRIOR_LOCATIONS, _PRIOR_LOCATION_ROWS = np.array([0.7, -0.7]), 10.0
_PRIOR_MONTHLY_MATRIX, _PRIOR_MONTHS = np.array([[0.97, 0.03], [0.03, 0.97]]), np.array([120.0, 120.0])


class QuadrantModel(PanelModel):
    """The product of two independent two-state chains, each observing the common factor of its series' trend gaps.

    The two locations of a factor are opposite, so the states divide at the trend itself.
    """

    has_fixed_regimes: ClassVar[bool] = True
    observed_suffix: ClassVar[str] = ":trend_gap"
    compares_with_trend: ClassVar[bool] = True

    growth: FactorDistribution = Field(description="In each regime")
    inflation: FactorDistribution = Field(description="In each regime")

    @classmethod
    def select_columns(cls, options: Any, inputs: tuple[str, ...]) -> ModelColumns:
        for axis in _AXIS_STATES:
            if unknown := [name for name in _get_axis_series(options, axis) if name not in inputs]:
                raise RegimesError(
                    f"The panel has no series {format_names(unknown)}. Set `{axis}` to one or more of "
                    f"{format_names(inputs, 30)}.",
                    "unknown_column",
                    reason="unknown_quadrant_series",
                    field=axis,
                    series=unknown,
                    available=inputs,
                )
        names = (name for axis in _AXIS_STATES for name in _get_axis_series(options, axis))
        return ModelColumns(tuple(name + cls.observed_suffix for name in names))

    @classmethod
    def fit(cls, sample: Sample, states: int, options: Any, periods_per_year: float) -> tuple[Self, Diagnostics]:
        counts = scale_monthly_counts(_PRIOR_MONTHLY_MATRIX, _PRIOR_MONTHS, periods_per_year)
        prior = FactorPrior(_PRIOR_LOCATIONS, _PRIOR_LOCATION_ROWS, counts, is_symmetric=True)
        series = list(map(get_series_name, sample.observed_names))
        distributions, results, matrix = {}, [], np.ones((states, states))
        for axis, axis_states in _AXIS_STATES.items():
            columns = [series.index(name) for name in _get_axis_series(options, axis) if name in series]
            factor = CommonFactor.from_observations(sample.observed, columns, periods_per_year)
            results.append(result := fit_factor_states(*factor.compute_scores(sample.observed), prior))
            locations, scale = result.parameters["locations"][axis_states], result.parameters["scale"][0]
            distributions[axis] = FactorDistribution(factor=factor, locations=locations.tolist(), scale=scale)
            matrix *= result.parameters["transitions"][np.ix_(axis_states, axis_states)]
        model = cls(start=[1 / states] * states, transitions=matrix.tolist(), **distributions)
        totals = {
            "log_likelihood": sum(result.log_likelihood for result in results),
            "iterations": sum(result.iterations for result in results),
            "converged": all(result.converged for result in results),
        }
        return model, build_diagnostics(results[0], None, len(sample)).model_copy(update=totals)

    @classmethod
    def get_required_series(cls, options: Any, observed: tuple[str, ...]) -> list[str]:
        return [_get_axis_series(options, axis)[0] for axis in _AXIS_STATES]

    def compute_log_densities(self, observed: Matrix) -> Matrix:
        return self.growth.compute_log_densities(observed) + self.inflation.compute_log_densities(observed)

    def regularize_chain(self, smoothed: Matrix) -> Self:
        return self  # The prior keeps every move possible.


def _get_axis_series(options: Any, axis: str) -> tuple[str, ...]:
    """Return the series of `axis`, which default to the one with the axis' own name."""
    return getattr(options, axis) or (axis,)
