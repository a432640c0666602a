"""`GMMHMM`, compared with hmmlearn's."""

import pickle

import numpy as np
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose
from sklearn.base import clone

from regimes import GMMHMM, GaussianHMM
from regimes.estimators.interop import compress_covariances
from tests.errors import raises_error

parametrize_covariance = pytest.mark.parametrize("covariance", ["full", "diag", "tied", "spherical"])
MEANS = np.array([[[-2.0, 0], [2, 0]], [[0, -6], [0, 6]]])
COVARIANCES = np.array([1, 3])[:, None, None, None] * np.array([[[1, 0.4], [0.4, 1]]] * 2)


def make_true_model(estimator_class, covariance, **settings):
    model = estimator_class(2, 2, covariance_type=covariance, init_params="", **settings)
    model.startprob_, model.transmat_ = np.array([0.5, 0.5]), np.array([[0.95, 0.05], [0.1, 0.9]])
    model.weights_, model.means_ = np.array([[0.3, 0.7], [0.5, 0.5]]), MEANS.copy()
    model.covars_ = np.array([compress_covariances(state_covariances, covariance) for state_covariances in COVARIANCES])
    return model


@parametrize_covariance
def test_inference_and_sampling_match_hmmlearn(covariance):
    model, reference = make_true_model(GMMHMM, covariance), make_true_model(hmm.GMMHMM, covariance)
    values = model.sample(200, random_state=1)[0]
    assert_allclose(values, reference.sample(200, random_state=1)[0])
    for method in "score", "predict_proba", "predict":  # hmmlearn's `aic` and `bic` undercount the weights.
        assert_allclose(
            getattr(model, method)(values, [50, 150]), getattr(reference, method)(values, [50, 150]), 0, 1e-8
        )
    assert_allclose(model.filter_proba(values)[99], reference.predict_proba(values[:100])[-1], 0, 1e-8)


@parametrize_covariance
def test_fit_with_priors_is_a_fixed_point_of_hmmlearn(covariance):
    scale = 2.0 if covariance in ("diag", "spherical") else np.array([[2, 0.5], [0.5, 2]])
    priors = {"weights_prior": 3, "means_prior": 1.0, "means_weight": 2.0, "covars_prior": scale, "covars_weight": 3}
    model = make_true_model(GMMHMM, covariance, tol=1e-10, **priors)
    reference = make_true_model(hmm.GMMHMM, covariance, **priors)
    values = model.sample(300, random_state=1)[0]
    model.fit(values)
    names = "startprob_", "transmat_", "weights_", "means_", "covars_"
    for name in names:
        setattr(reference, name, getattr(model, name).copy())
    reference.set_params(n_iter=1).fit(values)
    for name in names:
        assert_allclose(getattr(reference, name), getattr(model, name), 0, 1e-6, err_msg=name)
    searched = GMMHMM(2, 2, covariance_type=covariance, n_init=3, **priors).fit(values)
    assert np.diff(searched.monitor_.history).min() > -1e-8


@pytest.mark.parametrize(("covariance", "gaps"), [("full", 0), ("full", 0.1), ("tied", 0), ("diag", 0)])
def test_parameters_are_recovered(covariance, gaps):
    truth = make_true_model(GMMHMM, covariance)
    values = truth.sample(2500, random_state=2)[0]
    values[np.random.default_rng(0).random(values.shape) < gaps] = np.nan
    model = GMMHMM(2, 2, covariance_type=covariance).fit(values)
    assert model.monitor_.converged and model.log_likelihood_ == pytest.approx(model.score(values), abs=1e-7)
    assert truth.score(values) < model.score(values) < truth.score(values) + 25
    assert_allclose(np.sort(model.transmat_.diagonal()), [0.9, 0.95], atol=0.03)
    assert_allclose(np.sort(model.means_, axis=None), np.sort(MEANS, axis=None), atol=0.4)


def test_one_component_matches_gaussian_hmm_and_fit_is_scale_invariant():
    values = make_true_model(GMMHMM, "diag").sample(500, random_state=3)[0]
    assert GMMHMM(2).fit(values).score(values) == pytest.approx(GaussianHMM(2).fit(values).score(values), abs=1e-3)
    original, rescaled = (GMMHMM(2, 2).fit(rows).predict_proba(rows) for rows in (values, values * [1e-4, 1e3]))
    assert_allclose(original, rescaled, atol=1e-4)


def test_estimator_clones_pickles_and_validates_arguments():
    values = make_true_model(GMMHMM, "diag").sample(300, random_state=3)[0]
    model = GMMHMM(2, 2, n_init=2).fit(values)
    assert isinstance(model, hmm.GMMHMM) and set(model.get_params()) == {*hmm.GMMHMM().get_params(), "n_init"}
    assert clone(model).fit(values).score(values) == pickle.loads(pickle.dumps(model)).score(values)
    for settings in {"n_mix": 0}, {"weights_prior": np.ones(5)}, {"params": "x"}:
        with raises_error("invalid_argument", argument=next(iter(settings))):
            GMMHMM(**{"n_components": 2, "n_mix": 2, **settings}).fit(values)
