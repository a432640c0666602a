"""Simulated observations from Gaussian hidden Markov models with known parameters."""

import numpy as np

from regimes.components.emissions.gaussian import GaussianParameters
from regimes.optimization.gaussian_step import GaussianSpec


def make_true_parameters(states, features, covariance="full", seed=0, stay=0.95):
    """Return states of increasing volatility, with correlated features and a uniform stationary distribution."""
    random = np.random.default_rng(seed)
    loadings = random.normal(size=(states, features, 1))
    correlations = 0.4 * np.sign(loadings @ loadings.mT) + 0.6 * np.eye(features)
    covariances = correlations * np.geomspace(1, 12, states)[:, None, None]
    transitions = stay * np.eye(states) + (1 - stay) / states
    means = random.normal(size=(states, features)) + (3 * np.arange(states)[:, None] if covariance == "tied" else 0)
    covariances = GaussianSpec(covariance=covariance).constrain_covariances(covariances)
    return GaussianParameters(np.full(states, 1 / states), transitions, means, covariances)


def simulate_hmm(parameters, rows, seed=0, gaps=0.0):
    """Return the observations and the state path. `gaps` is the fraction of values that are set to NaN."""
    random = np.random.default_rng(seed)
    start, transitions, means, covariances = parameters
    next_states = (random.random((rows, 1, 1)) > transitions.cumsum(axis=1)[:, :-1]).sum(axis=2).tolist()
    path = [random.choice(len(start), p=start)]
    for choices in next_states[1:]:
        path.append(choices[path[-1]])
    path = np.array(path)
    values = random.normal(size=(rows, means.shape[1]))
    for state, root in enumerate(np.linalg.cholesky(covariances)):
        values[path == state] = means[state] + values[path == state] @ root.T
    values[random.random(values.shape) < gaps] = np.nan
    return values, path
