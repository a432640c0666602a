"""Gaussian fits on data that are known to cause degenerate or inaccurate estimates."""

import numpy as np
import pytest
from arch.data import sp500
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from regimes import GaussianHMM, GaussianMixture
from regimes.optimization.gaussian_fit import fit_gaussian
from regimes.optimization.gaussian_step import GaussianSpec
from tests.errors import raises_error
from tests.regimes.estimators.simulation import make_true_parameters, simulate_hmm

parametrize_estimator = pytest.mark.parametrize("estimator_class", [GaussianHMM, GaussianMixture])


@pytest.fixture(scope="module")
def returns():
    return np.diff(np.log(sp500.load()["Adj Close"].to_numpy()))[:, None]


def get_variances(model):
    return (model.covars_ if isinstance(model, GaussianHMM) else model.covariances_)[:, 0, 0]


def test_default_prior_does_not_bias_daily_variances():
    deviations = np.repeat([0.006, 0.018, 0.006, 0.018], [200, 50, 200, 50])[:, None]
    values = np.random.default_rng(0).normal(size=(500, 1)) * deviations
    actual = [values[deviations == deviation].std() for deviation in (0.006, 0.018)]
    assert_allclose(np.sqrt(get_variances(GaussianHMM(2).fit(values))), actual, rtol=0.05)


@parametrize_estimator
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_results_do_not_depend_on_units(estimator_class, gaps):
    values, _ = simulate_hmm(make_true_parameters(3, 3), 800, gaps=gaps)
    rescaled = values * [1e-6, 1e5, -3] + [0, 0, 1e6]
    original, transformed = (
        estimator_class(3, covariance_type="full").fit(rows).predict_proba(rows) for rows in (values, rescaled)
    )
    assert_allclose(original, transformed, atol=1e-4)


def test_the_default_search_reaches_the_best_optimum_on_real_returns(returns):
    for first in range(0, 4000, 500):
        window = returns[first : first + 1000]
        best = fit_gaussian(window, 3, starts=48, seed=1).log_likelihood
        assert GaussianHMM(3).fit(window).score(window) > best - 1


def test_reaching_the_iteration_limit_is_not_convergence(returns):
    with pytest.warns(ConvergenceWarning):
        assert not GaussianHMM(3, n_iter=3).fit(returns).monitor_.converged
    with pytest.warns(ConvergenceWarning):
        assert not GaussianMixture(3, max_iter=3).fit(returns).converged_


def test_min_covar_applies_at_every_iteration(returns):
    assert get_variances(GaussianHMM(2, min_covar=1e-4, n_init=2).fit(returns)).min() == pytest.approx(1e-4)


@pytest.mark.parametrize("covariance", ["full", "diag", "tied", "spherical"])
def test_covars_round_trip_through_the_setter(covariance):
    values, _ = simulate_hmm(make_true_parameters(3, 2), 300)
    model = GaussianHMM(3, covariance, n_init=2).fit(values)
    score, model.covars_ = model.score(values), model.covars_
    assert model.covars_.shape == (3, 2, 2) and model.score(values) == score


@pytest.mark.filterwarnings("ignore:Values more than 8")
@parametrize_estimator
@pytest.mark.parametrize("sigmas", [-22, 50, 1000])
@pytest.mark.parametrize("day", [0, 700, -1])
def test_outlier_leaves_fit_and_probabilities_valid(estimator_class, sigmas, day, returns):
    values = returns[:1500].copy()
    values[day] = sigmas * values.std()
    for training_rows in returns[:1500], values:
        model = estimator_class(2, covariance_type="full", n_init=6).fit(training_rows)
        filtered = model.filter_proba(values)
        assert np.isfinite(model.score(values)) and get_variances(model).min() > 0.1 * returns.var()
        assert_allclose(filtered.sum(axis=1), 1)
        assert_allclose(model.predict_proba(values).sum(axis=1), 1)
        assert filtered[day, 1] > 0.99 or day == 0  # The fitted initial distribution is degenerate.


@pytest.mark.filterwarnings("ignore:Variances were floored")
@parametrize_estimator
def test_a_variance_does_not_collapse_onto_repeated_values(estimator_class, returns):
    values = returns[:1000] * (np.random.default_rng(0).random((1000, 1)) > 0.4)
    assert get_variances(estimator_class(3, covariance_type="full").fit(values)).min() > 0.049 * values.var()


@pytest.mark.filterwarnings("ignore")
def test_excess_states_still_give_a_valid_chain():
    values = np.random.default_rng(0).normal(size=(40, 1))
    model = GaussianHMM(6).fit(values)
    assert_allclose([model.startprob_.sum(), *model.transmat_.sum(axis=1)], 1)
    assert np.isfinite(model.score(values))


def test_empty_state_keeps_its_parameters():
    model = GaussianHMM(2, init_params="st", n_iter=5)
    model.means_, model.covars_ = [[0.0], [1e4]], [[1.0], [1.0]]
    model.fit(np.random.default_rng(0).normal(size=(100, 1)))
    assert (model.means_[1, 0], model.covars_[1, 0, 0]) == (1e4, 1)
    assert_allclose(model.transmat_.sum(axis=1), 1)


def test_small_state_raises_or_warns():
    values = np.array([[0.1], [-0.5], [0.7], [1.2], [-1.1], [0.3], [-0.2], [60], [60.1]])
    with raises_error("state_too_small", states=2, min_rows=4, row_count=9):
        fit_gaussian(values, 2, GaussianSpec(has_memory=False))
    with pytest.warns(UserWarning) as caught:
        assert GaussianMixture(2).fit(values).weights_.min() == pytest.approx(2 / 9)
    assert [warning.message.args[0].code for warning in caught] == ["variance_floored"]


def test_spurious_cluster_is_rejected_and_separated_cluster_is_kept():
    values = np.random.default_rng(2).standard_t(5, size=(200, 1))
    values[:6, 0] = 0.4 + 0.002 * np.arange(6)
    assert get_variances(GaussianMixture(3).fit(values)).min() > 0.05
    values[:15, 0] = 6 + 0.002 * np.arange(15)
    assert get_variances(GaussianMixture(3).fit(values)).min() < 1e-4


def test_single_outlier_in_a_short_series_is_excluded():
    values = np.random.default_rng(0).normal(size=(120, 1)) * np.repeat([1, 1.5], 60)[:, None]
    values[30] = 12
    result = fit_gaussian(values, 2, GaussianSpec(has_memory=False))
    assert (result.notes[0].code, result.notes[0].fields["outlier_count"]) == ("outliers_excluded", 1)
    assert result.parameters["start"].min() * 120 > 4


@parametrize_estimator
def test_many_nearly_collinear_float32_features_give_positive_definite_covariances(estimator_class):
    random = np.random.default_rng(0)
    factor, _ = simulate_hmm(make_true_parameters(2, 1), 1200)
    values = (1000 + factor + 1e-3 * random.normal(size=(1200, 20))).astype("float32")
    model = estimator_class(2, covariance_type="full", n_init=4).fit(values)
    assert np.isfinite(model.score(values))
    assert_allclose(get_variances(model), [1, 12], rtol=0.5)


@parametrize_estimator
@pytest.mark.parametrize(
    ("corrupt", "reason", "fields"),
    [
        (lambda rows: rows[:7], "too_few_rows", {"required_rows": 16, "row_count": 7}),
        (lambda rows: rows * [1, 0, 1] + 0.1, "constant_feature", {"feature": "column 1", "value": pytest.approx(0.1)}),
        (lambda rows: rows[:, [0, 1, 0]] * [1, 1, -100], "duplicate_feature", {"features": ["column 0", "column 2"]}),
        (
            lambda rows: np.column_stack([rows, rows[:, 0] - rows[:, 2]]),
            "collinear_features",
            {"features": ["column 0", "column 2", "column 3"]},
        ),
        (lambda rows: rows * [1, np.nan, 1], "too_few_rows", {"feature": "column 1"}),
        (lambda rows: rows * [1, 1, np.inf], "infinite_value", {"row": 0, "column": 2}),
    ],
)
def test_invalid_data_raise_an_error_with_the_cause(estimator_class, corrupt, reason, fields):
    with raises_error(reason, **fields):
        estimator_class(2, covariance_type="full").fit(corrupt(simulate_hmm(make_true_parameters(2, 3), 200)[0]))
