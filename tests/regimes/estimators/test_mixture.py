"""`GaussianMixture`, compared with scikit-learn's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import mixture
from sklearn.base import clone

from regimes import GaussianMixture
from regimes.estimators.interop import compress_covariances
from tests.regimes.estimators.simulation import make_true_parameters, simulate_hmm

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ESTIMATOR_CLASSES = GaussianMixture, mixture.GaussianMixture


def simulate_rows(count=400):
    truth = make_true_parameters(3, 2, stay=0)
    return simulate_hmm(truth._replace(means=truth.means + 8 * np.arange(3)[:, None]), count)[0]


@pytest.mark.parametrize("covariance", ["full", "diag", "tied", "spherical"])
@pytest.mark.parametrize("ridge", [0, 0.1])
def test_em_from_initial_parameters_matches_sklearn(covariance, ridge):
    initial, values = make_true_parameters(3, 2, covariance), simulate_rows() / 3
    settings = {
        "covariance_type": covariance,
        "weights_init": initial.start,
        "means_init": initial.means,
        "precisions_init": compress_covariances(np.linalg.inv(initial.covariances), covariance),
    }
    model, reference = (
        estimator_class(3, max_iter=5, tol=0, reg_covar=ridge, **settings).fit(values)
        for estimator_class in ESTIMATOR_CLASSES
    )
    attribute_names = "weights_ means_ covariances_ precisions_ precisions_cholesky_ lower_bound_ n_iter_ converged_"
    for name in attribute_names.split():
        assert_allclose(getattr(model, name), getattr(reference, name), 0, 1e-8, err_msg=name)
    for method in "score", "score_samples", "predict", "predict_proba", "aic", "bic":
        assert_allclose(getattr(model, method)(values), getattr(reference, method)(values), 0, 1e-8, err_msg=method)


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
def test_sklearn_initialization_methods_match_sklearn(init_params):
    settings = {
        "init_params": init_params,
        "random_state": 3,
        "n_init": 1,
        "reg_covar": 1e-3,
        "max_iter": 3,
        "tol": 1e-3,
    }
    model, reference = (estimator_class(3, **settings).fit(simulate_rows()) for estimator_class in ESTIMATOR_CLASSES)
    assert_allclose(model.score_samples(simulate_rows()), reference.score_samples(simulate_rows()), 0, 1e-8)
    assert GaussianMixture(3, init_params=init_params).fit(simulate_rows()).converged_


def test_warm_start_continues_the_previous_fit():
    settings = {"n_init": 1, "tol": 0, "means_init": [[0, 0], [5, 5], [9, 9]]}
    stepped = GaussianMixture(3, warm_start=True, max_iter=2, **settings).fit(simulate_rows()).fit(simulate_rows())
    assert_allclose(stepped.means_, GaussianMixture(3, max_iter=4, **settings).fit(simulate_rows()).means_, 0, 1e-10)


def test_bic_selects_the_component_count_and_sorts_by_volatility():
    model = GaussianMixture("auto", n_init=4).fit(simulate_rows(900))
    assert model.n_components_ == 3
    assert_allclose(model.covariances_[:, 0, 0], np.geomspace(1, 12, 3), rtol=0.3)
    assert model.sample(5)[0].shape == (5, 2)


def test_fully_missing_row_has_the_prior_weights():
    model = GaussianMixture(3).fit(simulate_rows())
    assert_allclose(model.predict_proba([[np.nan, np.nan]])[0], model.weights_)
    assert model.score_samples([[np.nan, np.nan]])[0] == pytest.approx(0, abs=1e-12)


def test_estimator_clones_pickles_and_validates_arguments():
    model = GaussianMixture(3, n_init=2).fit(simulate_rows())
    assert set(model.get_params()) == set(mixture.GaussianMixture().get_params())
    assert (
        clone(model).fit_predict(simulate_rows()) == pickle.loads(pickle.dumps(model)).predict(simulate_rows())
    ).all()
    for settings in {"init_params": "best"}, {"n_init": 0}, {"means_init": [[0, 0]]}:
        with pytest.raises(ValueError, match=r"init_params|n_init|means"):
            GaussianMixture(3, **settings).fit(simulate_rows())


def test_single_steps_from_a_warm_start_converge():
    model, values = GaussianMixture(3, warm_start=True, max_iter=1, n_init=1, tol=1e-4), simulate_rows()
    outcomes = [model.fit(values).converged_ for _ in range(150)]
    assert outcomes[-1] and not outcomes[0]
