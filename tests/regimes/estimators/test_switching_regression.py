"""`SwitchingRegression`, compared with statsmodels and published results."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

from regimes import SwitchingRegression
from tests.errors import raises_error
from tests.regimes.estimators.published_series import FUNDS, GAP, GNP, INFLATION, LEADING, PRODUCTION

CASES = {
    "Hamilton": ((GNP,), {"order": 4, "switching_ar": False}),
    "Filardo": (
        (PRODUCTION, None, LEADING),
        {"order": 4, "switching_ar": False},
    ),
    "federal funds": ((FUNDS,), {}),
    "Taylor rule": ((FUNDS[4:], np.column_stack([FUNDS[3:-1], GAP, INFLATION])), {}),
    "lags of a regression": ((FUNDS[4:], GAP), {"order": 1, "switching_variance": True}),
    "common slopes": ((np.diff(FUNDS)[3:], GAP), {"switching_slopes": False, "switching_variance": True}),
    "common intercept": ((FUNDS[4:], INFLATION), {"switching_intercept": False}),
}


@cache
def fit_case(case):
    data, settings = CASES[case]
    return SwitchingRegression(2, **settings).fit(*data)


def build_statsmodels_model(case):
    """Return the equivalent statsmodels model, and our estimates and standard errors in its parameter order."""
    (y, X, drivers), model = (*CASES[case][0], None, None)[:3], fit_case(case)
    settings = {
        "exog": X,
        "exog_tvtp": None if drivers is None else np.column_stack([np.ones(len(y)), drivers]),
        "switching_trend": model.switching_intercept,
        "switching_exog": model.switching_slopes,
        "switching_variance": model.switching_variance,
    }
    reference = (
        MarkovAutoregression(y, 2, model.order, switching_ar=model.switching_ar, **settings)
        if model.order
        else MarkovRegression(y, 2, **settings)
    )
    table, estimates, errors = model.estimates_, np.empty(reference.k_params), np.empty(reference.k_params)
    for regime in range(2):
        regime_table = table.loc[regime]
        transition_rows = regime_table[regime_table.index.str.contains(" to ")]
        groups = {
            "regime_transition": transition_rows if drivers is not None else transition_rows.iloc[:1],
            "exog": regime_table.iloc[: 1 + model.coef_.shape[1]],
            "variance": regime_table.loc[["variance"]],
            **({"autoregressive": regime_table[regime_table.index.str.startswith("ar_")]} if model.order else {}),
        }
        for name, rows in groups.items():
            # Its log odds are of moving to regime 0 rather than to 1, and ours of leaving rather than staying.
            sign = -1 if (name, regime) == ("regime_transition", 0) and drivers is not None else 1
            estimates[reference.parameters[regime, name]] = sign * rows.estimate
            errors[reference.parameters[regime, name]] = rows.std_error
    return reference, estimates, errors


@pytest.mark.parametrize(
    ("case", "published"),
    [("Hamilton", -181.26339), ("Filardo", -586.5718), ("federal funds", -508.63592), ("Taylor rule", -229.25614)],
)
def test_default_settings_reach_the_published_likelihood(case, published):
    assert fit_case(case).converged_ and fit_case(case).log_likelihood_ == pytest.approx(published, abs=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_probabilities_and_standard_errors_match_statsmodels(case):
    (reference, estimates, errors), model = build_statsmodels_model(case), fit_case(case)
    reference_result = reference.smooth(estimates, cov_type="approx")
    assert [model.log_likelihood_, model.aic_, model.bic_] == pytest.approx(
        [reference_result.llf, reference_result.aic, reference_result.bic], abs=1e-8
    )
    for name in ("filtered", "predicted", "smoothed"):
        expected = getattr(reference_result, f"{name}_marginal_probabilities")
        assert_allclose(getattr(model, f"{name}_")[model.order :], expected, atol=1e-9, err_msg=name)
    assert_allclose(errors, reference_result.bse, rtol=1e-4)


def simulate_regression(rows, seed=0):
    """Simulate two regimes in which every coefficient and the variance switch, with one transition covariate."""
    random = np.random.default_rng(seed)
    x, driver, shocks = random.normal(size=(3, rows))
    y, regime, deviation = np.empty(rows), 0, 0.0
    for t in range(rows):
        regime ^= random.random() < 1 / (1 + np.exp(3 - (1, -0.5)[regime] * driver[t]))
        deviation = (0.6, -0.3)[regime] * deviation + (0.5, 1.5)[regime] * shocks[t]
        y[t] = (1, -1)[regime] + (0.5, 2)[regime] * x[t] + deviation
    return y, x, driver


def test_parameters_are_recovered_with_missing_values_and_in_any_units():
    y, x, driver = simulate_regression(4000)
    y[::50], x[7::90], driver[3::70] = np.nan, np.nan, np.nan
    model = SwitchingRegression(2, 1, switching_variance=True).fit(y, x, driver)
    truth = [1, 0.5, 0.6, 0.25, -3, 1, -1, 2, -0.3, 2.25, -3, -0.5]
    assert np.abs((model.estimates_.estimate - truth) / model.estimates_.std_error).max() < 3
    rescaled = clone(model).fit(1e-4 * y + 50, 1e5 * x, driver / 100 + 3)
    assert_allclose(rescaled.smoothed_, model.smoothed_, atol=1e-4)


def test_methods_match_fitted_attributes_and_filter_has_no_look_ahead():
    data, model = CASES["Filardo"][0], pickle.loads(pickle.dumps(fit_case("Filardo")))
    assert model.score(*data) == pytest.approx(model.log_likelihood_)
    assert_allclose(model.predict_proba(*data), model.smoothed_)
    assert np.mean(model.predict(*data) == model.smoothed_.argmax(axis=1)) > 0.95
    earlier = data[0][:200], None, data[2][:200]
    assert np.array_equal(model.filter_proba(*earlier), model.filtered_[:200])
    assert np.array_equal(model.predicted_proba(*earlier), model.predicted_[:200])


def test_user_set_parameters_are_scored_and_preserved():
    model = SwitchingRegression(2, warm_start=True, max_iter=0)
    model.intercept_, model.variance_ = [9.556793, 3.70877], 2.107562**2
    model.transmat_ = [[1 - 0.0503587, 0.0503587], [1 - 0.9820939, 0.9820939]]
    assert model.score(FUNDS) == pytest.approx(-508.63592, abs=1e-5)
    assert_allclose(model.fit(FUNDS).intercept_, [9.556793, 3.70877])
    with raises_error("invalid_parameter_shape", states=2):
        model.set_params(order=1).score(FUNDS)
    model.order, model.transmat_ = 0, [[0.9, 0.3], [0.1, 0.7]]
    with raises_error("invalid_probabilities", parameter="transmat_"):
        model.score(FUNDS)


def test_forecast_matches_path_enumeration():
    y, x, driver = simulate_regression(403)
    model = SwitchingRegression(2, 2, switching_variance=True).fit(y[:400], x[:400], driver[:400])
    forecast = model.forecast(3, x[400:], driver[400:])
    grid = np.linspace(-14, 14, 281)
    density = np.exp(
        [model.score(np.append(y[:400], value), x[:401], driver[:401]) - model.log_likelihood_ for value in grid]
    )
    mean = np.trapezoid(grid * density, grid)
    assert forecast.loc[1, ["mean", "std"]].tolist() == pytest.approx(
        [mean, np.trapezoid((grid - mean) ** 2 * density, grid) ** 0.5]
    )

    with_missing_y = np.append(y[:400], [np.nan] * 3), x, driver
    assert_allclose(forecast[["p_0", "p_1"]], model.filter_proba(*with_missing_y)[400:])
    odds = np.exp(model.driver_coef_[..., 0] + model.driver_coef_[..., 1] * driver[400:, None, None])
    matrices, moments = odds / odds.sum(axis=2, keepdims=True), np.zeros(2)
    for path in np.ndindex(*[2] * 5):  # the last two training rows, then three forecast steps
        path_probability = (
            model._last[0].reshape(2, 2, 2)[path[1], path[0]].sum() * matrices[range(3), path[1:-1], path[2:]].prod()
        )
        means = model.intercept_[list(path)] + model.coef_[list(path), 0] * x[398:]
        past = [np.append(y[398 + lag] - means[lag], np.zeros(3)) for lag in range(2)]  # a constant, then each shock
        for step, regime in enumerate(path[2:]):
            past.append(model.ar_[regime] @ [past[-1], past[-2]] + np.eye(4)[1 + step] * model.variance_[regime] ** 0.5)
        center = means[-1] + past[-1][0]
        moments += path_probability * np.array([center, center**2 + np.square(past[-1][1:]).sum()])
    assert forecast.loc[3, ["mean", "std"]].tolist() == pytest.approx(
        [moments[0], (moments[1] - moments[0] ** 2) ** 0.5]
    )


def test_the_summary_names_the_columns():
    frame = pd.DataFrame({"funds": FUNDS[4:], "gap": GAP, "inflation": INFLATION})
    text = SwitchingRegression(2).fit(frame.funds, frame[["gap"]], frame.inflation).summary()
    assert all(label in text for label in ("regression of funds", "gap", "log odds to 1: inflation", "std_error"))


def test_repeated_values_floor_the_variance_with_a_warning():
    y = np.random.default_rng(0).normal(size=300) * (np.arange(300) // 20 % 2)
    with pytest.warns(UserWarning) as caught:
        assert SwitchingRegression(2, switching_variance=True).fit(y).variance_.min() == pytest.approx(0.05 * y.var())
    assert [warning.message.args[0].code for warning in caught] == ["variance_floored"]


@pytest.mark.parametrize(
    ("data", "settings", "reason", "fields"),
    [
        ((GNP[:9],), {}, "too_few_rows", {"row_count": 9}),
        ((np.ones(100),), {}, "constant_feature", {"feature": "y"}),
        ((GNP, np.ones(135)), {}, "constant_feature", {"feature": "X"}),
        ((GNP, None, np.ones(135)), {}, "constant_feature", {"feature": "drivers"}),
        ((GNP, 2 * GNP), {}, "duplicate_feature", {"features": ["y", "X"]}),
        ((GNP, GNP[1:]), {}, "wrong_shape", {"argument": "X", "shape": (134,), "expected_rows": 135}),
        ((np.ones((50, 2)),), {}, "column_count_mismatch", {"argument": "y", "column_count": 2}),
        ((np.append(GNP, np.inf),), {}, "infinite_value", {"argument": "y", "row": 135}),
        ((pd.Series(GNP), pd.Series(GNP[::-1], range(1, 136))), {}, "index_mismatch", {"argument": "X"}),
        ((["a"] * 50,), {}, "not_numeric", {"argument": "y"}),
        ((np.arange(99.0),), {"order": 2}, "deterministic_series", {"feature": "y"}),
        ((GNP,), {"order": 12}, "too_many_states", {"history_count": 8192}),
        ((GNP,), {"switching_intercept": False}, "no_switching_term", {}),
    ],
)
def test_invalid_data_raise_an_error_with_the_cause(data, settings, reason, fields):
    with raises_error(reason, **fields):
        SwitchingRegression(2, **settings).fit(*data)


def test_negative_order_fails_sklearn_validation():
    with pytest.raises(ValueError, match="order"):
        SwitchingRegression(2, order=-1).fit(GNP)


@pytest.mark.long
def test_intercepts_do_not_diverge_near_a_unit_root():
    model = SwitchingRegression(4, 1, switching_variance=True).fit(FUNDS)
    assert model.converged_ and np.abs(model.intercept_).max() < 100
    assert model.estimates_.xs("intercept", level="term").std_error.notna().all()
