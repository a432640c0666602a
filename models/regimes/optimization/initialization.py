"""Seeded initial values for Gaussian EM, by several methods, because each finds optima that the others miss.

The methods work on standardized features, so they do not depend on units. Each returns the states' weights (K,), means
(K, D) and covariances (K, D, D). With `use_defaults`, a method does not randomize its own settings.
"""

from collections.abc import Callable

import numpy as np

from regimes.arrays import IntArray, Matrix
from regimes.components.emissions.multivariate_normal import compute_normal_log_densities
from regimes.optimization.em import Parameters
from regimes.optimization.gaussian_step import GaussianSpec

_MAX_SAMPLE_ROWS = 1500  # More rows do not improve the initial values.


class _Subsample:
    """An evenly spaced subsample of standardized rows. Only initialization imputes missing values by the mean."""

    def __init__(self, standardized: Matrix, state_count: int) -> None:
        self.all_rows, self.state_count = standardized, state_count
        self.indices = np.linspace(
            0, len(standardized) - 1, min(len(standardized), max(_MAX_SAMPLE_ROWS, 50 * state_count))
        ).astype(int)
        self.sample = standardized[self.indices]
        self.covariance = self.sample.T @ self.sample / len(self.sample) + 1e-6 * np.eye(standardized.shape[1])
        self.cumulative_magnitudes = np.concatenate([[0], np.cumsum(np.abs(standardized[:, 0]))])

    def label_by_quantile(self, scores: Matrix, random: np.random.Generator | None) -> IntArray:
        """Split the rows by quantiles of `scores`, into groups of equal size or, with `random`, of random sizes."""
        shares = (
            random.dirichlet(np.full(self.state_count, 4.0))
            if random
            else np.full(self.state_count, 1 / self.state_count)
        )
        labels = np.empty(len(scores), dtype=np.int64)
        labels[np.argsort(scores, kind="stable")] = np.searchsorted(
            np.cumsum(shares)[:-1], np.arange(0.5, len(scores)) / len(scores)
        )
        return labels

    def estimate_parameters(self, labels: IntArray) -> tuple[Matrix, Matrix, Matrix]:
        """Return each label's weight, mean and covariance, regularized toward the pooled covariance."""
        groups, prior_rows = [self.sample[labels == k] for k in range(self.state_count)], 2.0
        sizes = np.array([len(group) for group in groups])
        means = np.array([group.sum(axis=0) for group in groups]) / np.maximum(sizes, 1)[:, None]
        scatter = np.array([(group - mean).T @ (group - mean) for group, mean in zip(groups, means, strict=True)])
        weights = sizes + prior_rows
        return weights / weights.sum(), means, (scatter + prior_rows * self.covariance) / weights[:, None, None]


_Initializer = Callable[[_Subsample, np.random.Generator, bool], tuple[Matrix, Matrix, Matrix]]


def _initialize_by_variance_scaling(
    subsample: _Subsample, random: np.random.Generator, use_defaults: bool
) -> tuple[Matrix, Matrix, Matrix]:
    width = 1.4 if use_defaults else random.uniform(0.7, 2.8)
    scales = np.exp(np.linspace(-width, width, subsample.state_count))
    means = 0.1 * subsample.sample[random.integers(len(subsample.sample), size=subsample.state_count)].clip(-3, 3)
    return scales**-0.5 / np.sum(scales**-0.5), means, scales[:, None, None] * subsample.covariance


def _initialize_by_time_blocks(
    subsample: _Subsample, random: np.random.Generator, use_defaults: bool
) -> tuple[Matrix, Matrix, Matrix]:
    return subsample.estimate_parameters(
        subsample.label_by_quantile(subsample.indices.astype(np.float64), None if use_defaults else random)
    )


def _initialize_by_k_means(
    subsample: _Subsample, random: np.random.Generator, use_defaults: bool
) -> tuple[Matrix, Matrix, Matrix]:
    # Clip, so that a single outlier cannot become a cluster.
    points = subsample.sample.clip(-4, 4)
    centers = sample_k_means_centers(points, subsample.state_count, random)
    for _ in range(8 if use_defaults else 3):
        labels = (points @ centers.T - np.square(centers).sum(axis=1) / 2).argmax(axis=1)
        members = np.eye(subsample.state_count)[labels].T
        centers = (members @ points + 1e-6 * centers) / (members.sum(axis=1, keepdims=True) + 1e-6)
    return subsample.estimate_parameters(labels)


def _initialize_by_local_volatility(
    subsample: _Subsample, random: np.random.Generator, use_defaults: bool
) -> tuple[Matrix, Matrix, Matrix]:
    half_window = 10 if use_defaults else int(random.integers(2, 40))
    low = np.maximum(subsample.indices - half_window, 0)
    high = np.minimum(subsample.indices + half_window + 1, len(subsample.all_rows))
    volatilities = (
        (subsample.cumulative_magnitudes[high] - subsample.cumulative_magnitudes[low]) / (high - low)
    ).round(8)
    return subsample.estimate_parameters(subsample.label_by_quantile(volatilities, None if use_defaults else random))


def _initialize_by_random_feature(
    subsample: _Subsample, random: np.random.Generator, use_defaults: bool
) -> tuple[Matrix, Matrix, Matrix]:
    return subsample.estimate_parameters(
        subsample.label_by_quantile(subsample.sample[:, random.integers(subsample.sample.shape[1])], random)
    )


def _initialize_by_short_segments(
    subsample: _Subsample, random: np.random.Generator, use_defaults: bool
) -> tuple[Matrix, Matrix, Matrix]:
    """Estimate each state on one short random segment, leaving most rows unlabeled."""
    length = max(len(subsample.sample) // (4 * subsample.state_count), 1)
    labels = np.full(len(subsample.sample), -1)
    for k, segment in enumerate(random.choice(len(labels) // length, subsample.state_count, replace=False)):
        labels[segment * length : (segment + 1) * length] = k
    return subsample.estimate_parameters(labels)


_INITIALIZERS: tuple[_Initializer, ...] = (
    _initialize_by_variance_scaling,
    _initialize_by_time_blocks,
    _initialize_by_k_means,
    _initialize_by_local_volatility,
    _initialize_by_random_feature,
    _initialize_by_k_means,
    _initialize_by_short_segments,
)


def make_gaussian_starts(
    standardized: Matrix, center: Matrix, scale: Matrix, state_count: int, spec: GaussianSpec, count: int, seed: int
) -> list[Parameters]:
    """Return `count` initial values for the data `center + scale * standardized`. A larger `count` extends the list."""
    subsample, random, starts = _Subsample(standardized, state_count), np.random.default_rng(seed), []
    for index in range(count):
        weights, means, covariances = _INITIALIZERS[index % len(_INITIALIZERS)](subsample, random, index < 4)
        stay_probability = (0.95 if index < 4 else random.choice([0.5, 0.9, 0.98])) if spec.has_memory else 0.0
        transitions = stay_probability * np.eye(state_count) + (1 - stay_probability) * weights
        start = {"start": weights, "transitions": transitions}
        if spec.mixture_size:
            start["weights"], means, covariances = _split_into_mixtures(
                subsample, means, covariances, spec.mixture_size, random, index % 2 == 0
            )
        covariances = spec.constrain_covariances(covariances * np.outer(scale, scale))
        starts.append(start | {"means": center + scale * means, "covariances": covariances})
    return starts


def _split_into_mixtures(
    subsample: _Subsample,
    means: Matrix,
    covariances: Matrix,
    mixture_size: int,
    random: np.random.Generator,
    use_k_means: bool,
) -> tuple[Matrix, Matrix, Matrix]:
    """Split each state's normal into `mixture_size` components: by k-means on its rows, or by scaling its variance."""
    labels, mixtures = compute_normal_log_densities(subsample.sample, means, covariances).argmax(axis=1), []
    for state, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
        deviations = subsample.sample[labels == state] - mean
        if use_k_means and len(deviations) >= 2 * mixture_size:
            stds = deviations.std(axis=0) + 1e-6
            weights, shifts, cluster_covariances = _initialize_by_k_means(
                _Subsample(deviations / stds, mixture_size), random, True
            )
            mixtures.append((weights, mean + shifts * stds, cluster_covariances * np.outer(stds, stds)))
        else:
            shifts = 0.3 * random.standard_normal((mixture_size, len(mean))) * np.sqrt(covariance.diagonal())
            mixtures.append(
                (
                    np.full(mixture_size, 1 / mixture_size),
                    mean + shifts,
                    np.geomspace(0.5, 2, mixture_size)[:, None, None] * covariance,
                )
            )
    weights, means, covariances = map(np.concatenate, zip(*mixtures, strict=True))
    return weights.reshape(-1, mixture_size), means, covariances


def sample_k_means_centers(points: Matrix, count: int, random: np.random.Generator) -> Matrix:
    """Draw `count` of `points` by k-means++: in proportion to the squared distance from the nearest earlier draw."""
    chosen, squared_distances = [random.integers(len(points))], np.full(len(points), np.inf)
    while len(chosen) < count:
        squared_distances = np.minimum(squared_distances, np.square(points - points[chosen[-1]]).sum(axis=1) + 1e-12)
        chosen.append(np.searchsorted(np.cumsum(squared_distances), random.random() * squared_distances.sum()))
    return points[chosen]
