"""The current and the long-run transition matrices."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from regimes import Recipe, fit, follow, forecast
from tests.regimes import markets

MARKET = markets.make_market(700, ["change"])
RECIPES = markets.RECIPES | {
    "trend": Recipe(by="trend"),
    "driven": Recipe(kind="gaussian_hmm", states=2, drivers=list(MARKET.inputs), starts=2),
    "autoregressive": Recipe(kind="switching_regression", states=2, order=1, starts=2),
}


@cache
def get_track(name):
    return follow([fit(MARKET.through(MARKET.prices.index[650]), RECIPES[name])], MARKET)


@pytest.mark.parametrize("steps", [1, 2, 21])
@pytest.mark.parametrize("name", RECIPES)
def test_posterior_times_current_matrix_is_the_forecast(name, steps):
    track = get_track(name)
    fitted = track.legs[-1].fit
    transitions, expected = fitted.transitions(steps, track.checkpoint), forecast(fitted, track.checkpoint, steps)
    assert transitions.as_of == expected.as_of
    assert_allclose(np.sum(transitions.current_matrix, axis=1), 1)
    predicted = np.array(track.checkpoint.filtered) @ transitions.current_matrix
    assert_allclose(predicted, list(expected.probabilities.values()), atol=1e-12)


@pytest.mark.parametrize("name", RECIPES)
def test_long_run_matrix_keeps_the_stationary_distribution_at_any_close(name):
    track = get_track(name)
    fitted = track.legs[-1].fit
    transitions = fitted.transitions(1, track.checkpoint)
    stationary = np.array(list(transitions.stationary.values()))
    assert_allclose(stationary @ transitions.long_run_matrix, stationary, atol=1e-9)
    assert fitted.transitions().long_run_matrix == transitions.long_run_matrix
    assert fitted.transitions().current_matrix is None
    assert_allclose(fitted.transitions(0, track.checkpoint).current_matrix, np.eye(len(stationary)), atol=1e-12)
