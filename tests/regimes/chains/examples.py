"""Textbook transition matrices, and generators of random matrices and panels."""

import numpy as np
import pandas as pd

MARKET_MATRIX = [[0.9, 0.075, 0.025], [0.15, 0.8, 0.05], [0.25, 0.25, 0.5]]
LOAN_STATES = ["good", "risky", "paid", "bad"]
LOAN_MATRIX = [[0.75, 0.06, 0.15, 0.04], [0.05, 0.58, 0.02, 0.35], [0, 0, 1, 0], [0, 0, 0, 1]]


def make_random_matrix(structure, seed):
    """Return a matrix of 4 to 9 states. `structure` is dense, sparse (often reducible), periodic or reducible."""
    rng = np.random.default_rng(seed)
    state_count = int(rng.integers(4, 10))
    weights = rng.random((state_count, state_count)) + 0.05
    if structure == "sparse":
        weights *= rng.random((state_count, state_count)) < 0.15
        weights[np.arange(state_count), rng.integers(state_count, size=state_count)] += 1
    elif structure == "periodic":
        period = int(rng.integers(2, 5))
        phase = np.arange(state_count) % period
        weights *= (phase[:, None] + 1) % period == phase
    elif structure == "reducible":
        block = np.arange(state_count) % 3
        weights *= (block[:, None] == block) | (block[:, None] == 0)
    order = rng.permutation(state_count)
    return (weights / weights.sum(axis=1, keepdims=True))[np.ix_(order, order)]


def simulate_panel(chain, ids, months, seed=0):
    """Return monthly rows of id, date and state for `ids` paths that start in the first state."""
    paths = chain.simulate(months, chain.states[0], paths=ids, seed=seed)
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(ids), months),
            "date": np.tile(pd.date_range("2019-01-31", periods=months, freq="ME"), ids),
            "state": np.array(chain.states)[paths.ravel()],
        }
    )
