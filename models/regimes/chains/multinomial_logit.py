"""One multinomial logit per origin state, fitted to transition counts. K is the state count, D the indicator count."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from regimes.arrays import IntArray, Matrix, Vector
from regimes.chains.observations import BoolArray, Codes

_REFIT_COUNT = 8
# The variance of the Gaussian prior on a standardized slope. It prevents perfect separation on rare transitions.
_PRIOR_VARIANCE = 0.25


@dataclass(frozen=True)
class TransitionCounts:
    """Parallel arrays with one entry per distinct (period, origin, target), so fit time is independent of id count."""

    period: Codes
    origin: Codes
    target: Codes
    count: Codes

    def __getitem__(self, mask: BoolArray) -> Self:
        return type(self)(self.period[mask], self.origin[mask], self.target[mask], self.count[mask])


def compute_column_scales(values: Matrix) -> Vector:
    """Return each column's standard deviation, or infinity for a constant column, which standardizes it to zero."""
    deviations = values.std(axis=0)
    return np.where(deviations > 1e-12 * np.abs(values).max(axis=0), deviations, np.inf)


def fit_logits(transitions: TransitionCounts, indicator_values: Matrix, state_count: int) -> tuple[Matrix, Matrix]:
    """Fit P(j | i, x) = softmax(intercepts[i] + slopes[i] @ x)[j] with a ridge penalty.

    `indicator_values` is (periods, D). Returns the (K, K) intercepts, which are -inf for a transition that was never
    observed, and the (K, K, D) slopes per unit of each indicator.
    """
    intercepts = np.full((state_count, state_count), -np.inf)
    slopes = np.zeros((state_count, state_count, indicator_values.shape[1]))
    sample = indicator_values[np.unique(transitions.period)]
    means, scales = sample.mean(axis=0), compute_column_scales(sample)
    for origin in np.unique(transitions.origin):
        outgoing = transitions[transitions.origin == origin]
        targets = np.unique(outgoing.target)
        intercepts[origin, targets] = 0
        if len(targets) > 1:
            # With two targets, scikit-learn fits the difference of their slopes, which has twice the prior variance.
            prior_variance = _PRIOR_VARIANCE * (2 if len(targets) == 2 else 1)
            model = LogisticRegression(alpha=1 / prior_variance, solver="newton-cg", tol=1e-7, max_iter=200)
            standardized = (indicator_values[outgoing.period] - means) / scales
            model.fit(standardized, outgoing.target, sample_weight=outgoing.count)
            fitted_targets = targets[-len(model.coef_) :]
            slopes[origin, fitted_targets] = model.coef_ / scales
            intercepts[origin, fitted_targets] = model.intercept_ - slopes[origin, fitted_targets] @ means
    return intercepts, slopes


def score_walk_forward(
    transitions: TransitionCounts, indicator_values: Matrix, state_count: int, test_periods: IntArray
) -> Matrix:
    """Return the (2, periods) out-of-sample log-likelihoods of the logit model and of the constant matrix.

    Both are refitted on all earlier periods before each block of `test_periods`. A predicted probability p is smoothed
    to (n p + 1 / K) / (n + 1), where n is the training count of the origin state, so that a transition which is absent
    from the training data has the same finite score under both. Other periods score zero.
    """
    scores = np.zeros((2, len(indicator_values)))
    for block in np.array_split(test_periods, min(_REFIT_COUNT, len(test_periods))):
        train = transitions[transitions.period < block[0]]
        test = transitions[(transitions.period >= block[0]) & (transitions.period <= block[-1])]
        intercepts, slopes = fit_logits(train, indicator_values, state_count)
        for origin in np.unique(test.origin):
            outgoing = test[test.origin == origin]
            train_counts = np.bincount(train.target, train.count * (train.origin == origin), minlength=state_count)
            logit_counts = np.zeros(len(outgoing.count))
            if train_counts.any():
                logits = intercepts[origin] + indicator_values[outgoing.period] @ slopes[origin].T
                probabilities = softmax(logits, axis=1)
                logit_counts = train_counts.sum() * probabilities[np.arange(len(probabilities)), outgoing.target]
            for score, expected_counts in zip(scores, (logit_counts, train_counts[outgoing.target]), strict=True):
                smoothed = (expected_counts + 1 / state_count) / (train_counts.sum() + 1)
                np.add.at(score, outgoing.period, outgoing.count * np.log(smoothed))
    return scores
