"""`GaussianHMM`, compared with hmmlearn's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from regimes import GaussianHMM
from regimes.estimators.interop import compress_covariances
from tests.errors import raises_error
from tests.regimes.estimators.simulation import make_true_parameters, simulate_hmm

parametrize_covariance = pytest.mark.parametrize("covariance", ["full", "diag", "tied", "spherical"])
LENGTHS = [150, 1, 249]


def make_model_pair(covariance, **settings):
    """Return our model and hmmlearn's with equal parameters, and rows simulated from different parameters."""
    parameters = make_true_parameters(3, 2, covariance)
    models = []
    for estimator_class in GaussianHMM, hmm.GaussianHMM:
        model = estimator_class(3, covariance, **{"init_params": "", "covars_prior": 0, **settings})
        model.startprob_, model.transmat_, model.means_ = (array.copy() for array in parameters[:3])
        model.covars_ = compress_covariances(parameters.covariances, covariance)
        models.append(model)
    return *models, simulate_hmm(make_true_parameters(3, 2, covariance, stay=0.8), sum(LENGTHS))[0]


@parametrize_covariance
@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_inference_matches_hmmlearn(covariance, lengths):
    model, reference, values = make_model_pair(covariance)
    for method in "score", "predict_proba", "predict", "aic", "bic":
        assert_allclose(getattr(model, method)(values, lengths), getattr(reference, method)(values, lengths), 0, 1e-8)
    for algorithm in "viterbi", "map":
        decoded = [estimator.decode(values, lengths, algorithm) for estimator in (model, reference)]
        for actual, expected in zip(*decoded, strict=True):
            assert_allclose(actual, expected, 0, 1e-8)
    assert_allclose(model.filter_proba(values)[99], reference.predict_proba(values[:100])[-1], 0, 1e-8)
    assert_allclose(model.sample(20, random_state=1)[0], reference.sample(20, random_state=1)[0])


@parametrize_covariance
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"params": "tm"},
        {"params": "smc"},
        {"covars_prior": 0.3, "covars_weight": 6, "means_prior": np.arange(6.0).reshape(3, 2), "means_weight": 4},
        {"startprob_prior": np.array([2, 3, 4]), "transmat_prior": 0.9 + 5 * np.eye(3)},
    ],
    ids=["plain", "tm", "smc", "normal priors", "chain priors"],
)
def test_em_from_initial_parameters_matches_hmmlearn(covariance, settings):
    model, reference, values = make_model_pair(covariance, n_iter=4, tol=-np.inf, **settings)
    model.fit(values, LENGTHS), reference.fit(values, LENGTHS)
    assert_allclose(model.monitor_.history, reference.monitor_.history, 0, 1e-8)
    for name in "startprob_", "transmat_", "means_":
        assert_allclose(getattr(model, name), getattr(reference, name), 0, 1e-8)
    # hmmlearn repeats each spherical covariance once for each feature.
    assert_allclose(model.covars_, reference.covars_[:: len(reference.covars_) // 3], 0, 1e-8)


@parametrize_covariance
def test_parameters_are_recovered_in_order_of_volatility(covariance):
    truth = make_true_parameters(3, 2, covariance)
    values, _ = simulate_hmm(truth, 6000)
    model = GaussianHMM(3, covariance).fit(values)
    order = np.argsort(model.means_[:, 0]) if covariance == "tied" else np.arange(3)
    assert_allclose(model.means_[order], truth.means, atol=0.25)
    assert_allclose(model.covars_[order], truth.covariances, rtol=0.25)
    assert_allclose(model.transmat_[order][:, order], truth.transitions, atol=0.02)
    assert model.monitor_.converged and model.starts_agreeing_ > 4
    assert model.log_likelihood_ == pytest.approx(model.score(values), abs=1e-8)
    assert np.diff(model.monitor_.history).min() > -1e-8


def test_zero_transitions_and_state_order_are_preserved():
    model = GaussianHMM(3, init_params="mc")
    model.startprob_, model.transmat_ = [1, 0, 0], [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
    values = np.random.default_rng(0).normal(size=(300, 1)) * np.repeat([9, 1, 3], 100)[:, None]
    model.fit(values)
    assert model.transmat_[[0, 1, 2, 2], [2, 0, 0, 1]].tolist() == [0, 0, 0, 0]
    assert_allclose(np.sqrt(model.covars_.ravel()), [9, 1, 3], rtol=0.2)


@pytest.mark.parametrize("states", [1, 3])
def test_bic_selects_the_state_count(states):
    values, _ = simulate_hmm(make_true_parameters(states, 2), 900)
    model = GaussianHMM("auto", "full", n_init=3, tol=0.01).fit(values)
    assert (model.n_components, model.n_components_, model.covars_.shape) == ("auto", states, (states, 2, 2))
    assert model.bic(values) == pytest.approx(GaussianHMM(states, "full").fit(values).bic(values), abs=0.1)


def test_estimator_supports_clone_pickle_and_set_params():
    values, _ = simulate_hmm(make_true_parameters(2, 2), 300)
    model = GaussianHMM(2, n_init=3, random_state=5).fit(values)
    assert isinstance(model, hmm.GaussianHMM)
    assert set(model.get_params()) == {*hmm.GaussianHMM().get_params(), "n_init"}
    assert clone(model).fit(values).score(values) == pickle.loads(pickle.dumps(model)).score(values)
    assert model.set_params(n_iter=2, n_init=1).fit(values).monitor_.iter == 2
    with pytest.raises(NotFittedError):
        clone(model).predict(values)


def test_frames_and_float32_match_float64_arrays():
    frame = pd.DataFrame(
        simulate_hmm(make_true_parameters(2, 2), 300, gaps=0.05)[0].astype("float32"), columns=["a", "b"]
    )
    model = GaussianHMM(2, "full").fit(frame)
    assert model.score(frame.astype("Float64")) == GaussianHMM(2, "full").fit(frame.to_numpy(float)).score(frame)
    with raises_error("column_order_mismatch", columns=["b", "a"], fitted_columns=["a", "b"]):
        model.predict(frame[["b", "a"]])
    with raises_error("feature_count_mismatch", feature_count=1):
        model.predict(frame[["a"]])


@pytest.mark.parametrize(
    "settings",
    [
        {"covariance_type": "round"},
        {"algorithm": "best"},
        {"implementation": "gpu"},
        {"params": "stmcw"},
        {"n_init": 0},
        {"n_components": 2.5},
        {"min_covar": -1},
        {"transmat_prior": np.ones(5)},
        {"covars_weight": np.ones(2)},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_invalid_argument_is_reported_by_name(settings):
    with raises_error("invalid_argument", argument=next(iter(settings))):
        GaussianHMM(**{"n_components": 2, **settings}).fit(simulate_hmm(make_true_parameters(2, 2), 100)[0])


@pytest.mark.parametrize("method", ["score", "predict", "predict_proba", "filter_proba", "fit"])
@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("startprob_", [0.5, 0.4, 0.3], "invalid_probabilities"),
        ("transmat_", np.eye(2), "invalid_parameter_shape"),
        ("transmat_", 2 * np.eye(3) - 1 / 3, "invalid_probabilities"),
    ],
)
def test_invalid_parameters_are_rejected(method, name, value, reason):
    model, _, values = make_model_pair("diag")
    setattr(model, name, value)
    with raises_error(reason, parameter=name):
        getattr(model, method)(values)


def test_zero_iterations_return_the_start_that_leads_to_the_optimum():
    truth = make_true_parameters(3, 2)
    values, _ = simulate_hmm(truth._replace(means=truth.means * 100), 600)
    stepped, converged = (GaussianHMM(3, "full", n_iter=n_iter).fit(values) for n_iter in (0, 2000))
    assert stepped.monitor_.iter == 0 and stepped.score(values) < converged.score(values) - 1
    for _ in range(20):
        stepped.set_params(n_iter=1, init_params="").fit(values)
    assert stepped.score(values) == pytest.approx(converged.score(values), abs=1e-3)


def test_overwriting_a_user_set_parameter_is_logged_and_a_refit_is_not(caplog):
    values, _ = simulate_hmm(make_true_parameters(2, 1), 200)
    model = GaussianHMM(2, n_init=2).fit(values).fit(values)
    assert not caplog.records
    model.transmat_ = [[0.9, 0.1], [0.1, 0.9]]
    model.fit(values)
    assert ["'transmat_' attribute is set" in record.getMessage() for record in caplog.records] == [True]


def test_unset_or_one_dimensional_parameter_is_reported_by_name():
    model, values = GaussianHMM(2), np.zeros((5, 1))
    model.startprob_, model.transmat_, model.means_ = [0.5, 0.5], np.eye(2), [0.0, 1.0]
    with pytest.raises(NotFittedError, match="Not set: covars_"):
        model.predict(values)
    with raises_error("invalid_covariances", shape=(2,)):
        model.covars_ = [1.0, 2.0]
    model.covars_ = [[1.0], [2.0]]
    for method in model.predict, lambda rows: model.sample(len(rows)), model.set_params(init_params="").fit:
        with raises_error("invalid_parameter_shape", parameter="means_", shape=(2,), expected_shape=(2, 1)):
            method(values)


def test_em_with_a_prior_maximizes_the_posterior_even_when_the_likelihood_decreases():
    values = simulate_hmm(make_true_parameters(2, 1), 500)[0] / 100
    searched = GaussianHMM(2, covars_prior=0.01).fit(values)
    assert searched.monitor_.converged and np.diff(searched.monitor_.history).min() > -1e-8
    assert searched.log_likelihood_ == pytest.approx(searched.score(values))

    # Starting at the maximum likelihood estimate, the prior can only decrease the likelihood.
    from_mle = GaussianHMM(2).fit(values).set_params(covars_prior=0.01, init_params="", tol=0.01).fit(values)
    assert from_mle.monitor_.converged and from_mle.monitor_.history[-1] < from_mle.monitor_.history[0] - 1
    assert_allclose(from_mle.covars_, searched.covars_, rtol=0.02)


def test_pipeline_ignores_labels_and_transforms_to_filtered_probabilities():
    values, labels = simulate_hmm(make_true_parameters(2, 2), 300)
    pipeline = make_pipeline(StandardScaler(), GaussianHMM(2, n_init=2))
    standalone = GaussianHMM(2, n_init=2).fit(scaled := StandardScaler().fit_transform(values))
    assert pipeline.fit(values, labels).score(values, labels) == standalone.score(scaled)
    assert_allclose(pipeline.transform(values), standalone.filter_proba(scaled))
    by_sequence = pipeline.fit_transform(values, labels, gaussianhmm__lengths=[100, 200])
    assert_allclose(by_sequence, standalone.fit(scaled, [100, 200]).filter_proba(scaled, [100, 200]))
