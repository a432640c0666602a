"""Published results, with default settings."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import mixture

from regimes import GaussianHMM, GaussianMixture


@pytest.fixture(scope="module")
def general_electric_features(data_directory):
    """The features of Natakarnkitkul (2020): four raw macro levels, and GE's log return."""

    def read_series(name):
        return pd.read_csv(data_directory / f"{name}.csv", index_col=0, parse_dates=True, na_values=".")

    levels = [read_series(f"macro/{name}") for name in ("TEDRATE_1986_2020", "T10Y2Y", "T10Y3M", "BAMLHYH0A0HYM2TRIV")]
    returns = np.log(read_series("prices/GE")["Adj Close"]).diff()
    return pd.concat([*levels, returns], axis=1, sort=True).dropna().loc["2010-01-04":"2018-12-31"].to_numpy()


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_hmm_reproduces_the_general_electric_regimes(general_electric_features, seed):
    model = GaussianHMM(3, "full", random_state=seed).fit(general_electric_features)
    order = np.argsort(model.means_[:, 3])
    assert model.score(general_electric_features) >= -1854.07
    assert_allclose(model.means_[order, 3], [799.9, 1023.3, 1212.2], rtol=2e-4)
    assert np.bincount(model.predict(general_electric_features))[order].tolist() == [657, 866, 681]


def test_mixture_reaches_the_general_electric_likelihood(general_electric_features):
    model, reference = GaussianMixture(3).fit(general_electric_features), mixture.GaussianMixture(3)
    reference._set_parameters(model._get_parameters())
    assert reference.score(general_electric_features) * len(general_electric_features) >= -4209.20


@pytest.mark.filterwarnings("ignore::pytest.PytestUnknownMarkWarning")
def test_hmm_reproduces_the_stata_federal_funds_fit():
    """Stata's `mswitch` example, whose first state follows the stationary distribution."""
    from statsmodels.tsa.regime_switching.tests.test_markov_regression import fedfunds

    rates, published = np.array(fedfunds)[:, None], GaussianHMM(2, "tied")
    published.transmat_ = np.array([[0.9820939, 1 - 0.9820939], [0.0503587, 1 - 0.0503587]])
    published.startprob_ = published.get_stationary_distribution()
    published.means_, published.covars_ = [[3.70877], [9.556793]], [[2.107562**2]]
    assert published.score(rates) == pytest.approx(-508.63592, abs=1e-5)

    fitted = GaussianHMM(2, "tied").fit(rates)  # Estimating the initial distribution adds a little likelihood.
    assert -508.63592 < fitted.score(rates) < -508
    assert_allclose(fitted.means_, published.means_, atol=0.01)
    assert_allclose(fitted.covars_, published.covars_, atol=0.01)
