"""Statistics of each regime on the training bars, and of the returns that followed it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.constants import RETURN_COLUMN, get_series_name
from regimes.data import Market, Sample
from regimes.data.features import Features, get_same_day_column
from regimes.models.base import RegimeInference, RegimeModel
from regimes.results import StateSummary

MIN_OBSERVATIONS = 15  # of a regime or an input, for a statistic to be reported


@dataclass(frozen=True)
class TrainingWindow:
    """The training bars `start:stop` of a market."""

    market: Market
    features: Features
    start: int
    stop: int

    def get_same_day_columns(self, sample: Sample) -> dict[str, Vector]:
        """Return the observed columns, then the other inputs. Inputs are aligned by date, without publication lag."""
        columns = dict(zip(sample.observed_names, sample.observed.T, strict=True))
        if self.features.profile and "return" in columns:
            columns["return"] = self._get_returns(sample)
        for name in (*sample.observed_names, *sorted(self.market.inputs.keys() - columns.keys())):
            if get_series_name(name) in self.market.inputs and ":lag_" not in name:
                values = get_same_day_column(self.market, name, self.start, self.stop)
                if np.count_nonzero(~np.isnan(values)) >= MIN_OBSERVATIONS:
                    columns[name] = values
        return columns

    def get_next_returns(self, sample: Sample) -> Vector:
        """Return the return after each bar; NaN if it is unknown or spans several bars."""
        spans = self.features.spans[self.start : self.stop]
        return np.append(np.where(spans > 1, np.nan, self._get_returns(sample))[1:], np.nan)

    def _get_returns(self, sample: Sample) -> Vector:
        """Return the returns of `sample`, with any time-of-day profile restored."""
        profile = self.features.profile
        return sample.returns * profile.current[self.start : self.stop] if profile else sample.returns


@dataclass(frozen=True)
class RegimeMoments:
    """The (K, D) means and (K, D, D) covariances of the regimes."""

    means: Matrix
    covariances: Matrix

    @classmethod
    def from_weights(cls, observed: Matrix, weights: Matrix) -> Self:
        """Compute the moments of (T, D) `observed` under (T, K) `weights`, with pairwise deletion of NaN."""
        is_present = (~np.isnan(observed)).T.astype(np.float64, order="C")
        values = np.ascontiguousarray(np.nan_to_num(observed).T)
        means, covariances = [], []
        for weight in weights.T:
            pair_weights = np.maximum((is_present * weight) @ is_present.T, 1e-300)
            means.append(values @ weight / pair_weights.diagonal())
            centered = (values - means[-1][:, None]) * is_present
            covariances.append((centered * weight) @ centered.T / pair_weights)
        return cls(np.array(means), np.array(covariances))


def count_episodes(path: IntArray, state_count: int) -> IntArray:
    """Count the runs of each state in `path`."""
    return np.bincount(path[np.diff(path, prepend=-1) != 0], minlength=state_count)


def summarize_regimes(
    model: RegimeModel,
    names: list[str],
    window: TrainingWindow,
    sample: Sample,
    inferred: RegimeInference,
    periods_per_year: float,
) -> list[StateSummary]:
    """Summarize each regime.

    Moments are weighted by the smoothed probabilities. Next-bar statistics use filtered labels, so have no look-ahead.
    """
    smoothed, episode_counts = inferred.smoothed, count_episodes(inferred.path, len(names))
    columns = window.get_same_day_columns(sample)
    empirical = RegimeMoments.from_weights(np.column_stack(list(columns.values())), smoothed)
    return_means = empirical.means[:, RETURN_COLUMN]
    return_variances = empirical.covariances[:, RETURN_COLUMN, RETURN_COLUMN]
    if model.has_fixed_regimes and (is_rare := smoothed.sum(axis=0) < MIN_OBSERVATIONS).any():
        implied_means, implied_variances = model.compute_implied_return_moments()
        # These are views, so `empirical` changes too.
        return_means[is_rare], return_variances[is_rare] = implied_means[is_rare], implied_variances[is_rare]
    # The model's covariances pair each return with lagged inputs, so they are reported only if there are no inputs.
    # Nor do they include a time-of-day profile.
    model_moments = None if window.market.inputs or window.features.profile else model.get_feature_moments()
    means, covariances = model_moments or (empirical.means, empirical.covariances)
    labels, next_returns = inferred.filtered.argmax(axis=1), window.get_next_returns(sample)
    return [
        StateSummary(
            name=name,
            **_summarize_next_returns(np.where(labels == state, next_returns, np.nan), periods_per_year),
            mean=dict(zip(columns, means[state].tolist(), strict=True)),
            variance=dict(zip(columns, covariances[state].diagonal().tolist(), strict=True)),
            covariance=covariances[state].tolist(),
            annual_return=return_means[state] * periods_per_year,
            annual_volatility=np.sqrt(return_variances[state] * periods_per_year),
            occupancy=smoothed[:, state].mean(),
            spells=int(episode_counts[state]),
            estimates=model.get_regime_coefficients(state),
        )
        for state, name in enumerate(names)
    ]


def _summarize_next_returns(returns: Vector, periods_per_year: float) -> dict[str, float]:
    """Return the `next_*` fields of a `StateSummary`, from `returns` that are NaN outside the regime.

    The standard error is the larger of the i.i.d. and the Newey-West estimate, which matters for a smoothed index.
    """
    is_present = ~np.isnan(returns)
    if (count := int(is_present.sum())) < MIN_OBSERVATIONS:
        return {"next_bars": count}
    mean, max_lag = returns[is_present].mean(), int(4 * (count / 100) ** (2 / 9))
    errors = np.where(is_present, returns - mean, 0.0)
    squares = errors @ errors
    serial = sum(2 * (1 - lag / (max_lag + 1)) * errors[lag:] @ errors[:-lag] for lag in range(1, max_lag + 1))
    return {
        "next_return": mean * periods_per_year,
        "next_return_error": math.sqrt((squares + max(serial, 0.0)) / (count - 1) / count) * periods_per_year,
        "next_annual_volatility": math.sqrt(squares / (count - 1) * periods_per_year),
        "next_bars": count,
    }
