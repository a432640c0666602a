"""The parameter counts behind `aic` and `bic`, and the warning about a regime of outliers."""

import numpy as np
import pytest

from regimes import GMMHMM, GaussianHMM, GaussianMixture, SwitchingRegression

STATES, ROW_COUNT = 3, 400
ROWS = np.random.default_rng(0).normal(size=(ROW_COUNT, 2)) + 6 * (np.arange(ROW_COUNT) // 40 % STATES)[:, None]
ROWS[::2, 1] += 5  # a second mixture component in each state


def count_probabilities(distributions):
    """Each distribution along the last axis sums to one."""
    return np.size(distributions[..., 1:])


def count_distinct_values(*arrays):
    """Count the distinct nonzero estimates, so that symmetric, tied and constrained entries count once."""
    values = np.concatenate(arrays, axis=None)
    return len(np.unique(values[values != 0].round(11)))


def infer_parameter_count(aic, bic, row_count):
    return (bic - aic) / (np.log(row_count) - 2)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "tied", "spherical"])
@pytest.mark.parametrize("estimator_class", [GaussianHMM, GMMHMM, GaussianMixture])
def test_criteria_count_every_distinct_estimate(estimator_class, covariance_type):
    options = {"n_mix": 2} if estimator_class is GMMHMM else {}
    model = estimator_class(STATES, covariance_type=covariance_type, **options).fit(ROWS)
    distributions = (getattr(model, name, np.ones(1)) for name in ("startprob_", "transmat_", "weights_"))
    covariances = model.covariances_ if estimator_class is GaussianMixture else model.covars_
    expected = sum(map(count_probabilities, distributions)) + count_distinct_values(model.means_, covariances)
    assert infer_parameter_count(model.aic(ROWS), model.bic(ROWS), ROW_COUNT) == pytest.approx(expected)


@pytest.mark.parametrize("switching", [False, True])
def test_regression_criteria_count_every_distinct_estimate(switching):
    options = dict.fromkeys(("switching_slopes", "switching_ar", "switching_variance"), switching)
    model = SwitchingRegression(2, order=1, n_init=2, **options).fit(ROWS[:, 0], ROWS[:, 1:])
    estimates = model.intercept_, model.coef_, model.ar_, model.variance_
    expected = count_probabilities(model.transmat_) + count_distinct_values(*estimates)
    assert infer_parameter_count(model.aic_, model.bic_, model.n_observations_) == pytest.approx(expected)


@pytest.mark.parametrize("estimator", [SwitchingRegression(2), SwitchingRegression(2, order=1), GaussianHMM(2, "tied")])
def test_regime_of_two_outliers_is_reported(estimator):
    growth = np.random.default_rng(0).normal(0.8, 0.7, (240, 1))
    growth[-4:-2] = [[-9.0], [-8.0]]
    with pytest.warns(UserWarning) as caught:
        estimator.fit(growth)
    (note,) = (warning.message.args[0] for warning in caught if warning.category is UserWarning)
    assert (note.code, note.fields["row_count"]) == ("outlier_regime", 2)
