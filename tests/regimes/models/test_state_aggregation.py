"""Regimes with several hidden states. Splitting each state into two identical states must change no output."""

import numpy as np
import pandas as pd
import pytest

from regimes import Recipe, fit, follow, forecast, in_sample
from regimes.components.emissions.gaussian import GaussianEmissions
from regimes.components.transitions.constant import ConstantTransitions
from regimes.models.gaussian_hmm.model import GaussianHmmModel
from tests.regimes import markets

MARKET = markets.make_market(900, ["change"])
SHARES = np.array([0.999999, 0.000001])  # so uneven that the Viterbi path is unchanged


class SplitStateModel(GaussianHmmModel):
    @property
    def transition_component(self):
        return ConstantTransitions(np.kron(self.start, SHARES), np.kron(self.transitions, [SHARES, SHARES]))

    @property
    def emission_component(self):
        return GaussianEmissions(*(np.repeat(array, 2, axis=0) for array in self.get_feature_moments()), 0)

    @property
    def membership(self):
        return np.repeat(np.eye(len(self.start)), 2, axis=0)


@pytest.fixture(scope="module")
def fits():
    original = fit(MARKET.through(MARKET.prices.index[800]), Recipe(kind="gaussian_hmm", states=2, starts=2))
    return original, original.model_copy(update={"parameters": SplitStateModel(**dict(original.parameters))})


def test_filter_and_in_sample_views_aggregate_hidden_states(fits):
    pd.testing.assert_frame_equal(*(follow([fitted], MARKET).rows for fitted in fits))
    for view in ("filtered", "smoothed", "viterbi"):
        pd.testing.assert_frame_equal(*(in_sample(fitted, MARKET, view) for fitted in fits))
    earlier = follow([fits[1]], MARKET.through(MARKET.prices.index[-2])).checkpoint
    original, resumed = follow([fits[0]], MARKET).latest, follow([fits[1]], MARKET, earlier).latest
    assert resumed.probabilities == pytest.approx(original.probabilities)
    assert [driver.log_odds for driver in resumed.drivers] == pytest.approx(
        [driver.log_odds for driver in original.drivers]
    )


def test_forecasts_and_transitions_aggregate_hidden_states(fits):
    original, split = (forecast(fitted, follow([fitted], MARKET).checkpoint, 10, paths=2) for fitted in fits)
    for field in ("probabilities", "stress_probability", "expected_return"):
        assert getattr(split, field) == pytest.approx(getattr(original, field))
    assert split.volatility == pytest.approx(original.volatility, rel=0.01)
    assert split.paths[0].regimes == original.paths[0].regimes
    original, split = (fitted.transitions(7) for fitted in fits)
    np.testing.assert_allclose(split.matrix, original.matrix)
    assert split.stationary == pytest.approx(original.stationary)
    assert split.expected_duration == pytest.approx(original.expected_duration)
