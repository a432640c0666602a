"""The Gaussian HMM and the Gaussian mixture."""

import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy.stats import multivariate_normal

from regimes import Input, Market, Recipe, compute_history, feature_frame, fit, follow, in_sample
from tests.regimes import markets, real_evaluations


def test_hmm_parameters_are_recovered():
    model = fit(markets.make_market(5000), Recipe(kind="gaussian_hmm"))
    volatilities = [np.sqrt(state.variance["return"]) for state in model.summaries]
    np.testing.assert_allclose(volatilities, markets.VOLATILITIES, rtol=0.06)
    np.testing.assert_allclose(model.transitions().matrix, markets.TRANSITIONS, atol=0.015)


def test_filtered_probabilities_match_hmmlearn():
    market = markets.make_market(700)
    model = fit(market.through(market.prices.index[600]), Recipe(kind="gaussian_hmm"))
    reference, parameters = GaussianHMM(3, covariance_type="full"), model.parameters
    reference.startprob_, reference.transmat_ = np.array(parameters.start), np.array(parameters.transitions)
    reference.means_, reference.covars_ = np.array(parameters.means), np.array(parameters.covariances)
    returns = np.log(market.prices[["close"]]).diff().dropna()
    for day, row in follow([model], market).rows.iloc[::20].iterrows():
        filtered = reference.predict_proba(returns[:day])[-1]
        np.testing.assert_allclose(row.filter(like="p_").astype(float), filtered, atol=1e-9)
        predicted, means = filtered @ reference.transmat_, reference.means_.ravel()
        assert row.next_volatility**2 == pytest.approx(
            predicted @ (reference.covars_.ravel() + means**2) - (predicted @ means) ** 2
        )


def test_mixture_scores_bars_independently_and_counts_label_transitions():
    market = markets.make_market(800)
    model = fit(market, Recipe(kind="gaussian_mixture"))
    rows, parameters = feature_frame(model, market).dropna(), model.parameters
    joint = np.transpose(
        [
            multivariate_normal(*moments).pdf(rows)
            for moments in zip(parameters.means, parameters.covariances, strict=True)
        ]
    )
    joint *= parameters.start
    actual = in_sample(model, market)
    np.testing.assert_allclose(actual.filter(like="p_").loc[rows.index], joint / joint.sum(axis=1)[:, None], atol=1e-9)
    labels = actual.regime.to_numpy()[1:]
    counted = pd.crosstab(labels[:-1], labels[1:], normalize="index")
    np.testing.assert_allclose(model.transitions().counted_from_labels, counted)
    np.testing.assert_allclose(model.transitions().matrix, [parameters.start] * 3)


def test_hmm_on_raw_levels_fails_the_fit_checks(data_directory):
    levels = {
        name: Input(source.values, "level", 0) for name, source in markets.load_real_inputs(data_directory).items()
    }
    market = Market(markets.load_real_prices(data_directory, "GE")["2010":], levels)
    problems = fit(market, Recipe(kind="gaussian_hmm", features=())).problems
    assert "high_yield" in [problem.fields["input"] for problem in problems if problem.code == "trending_input"]
    assert "regime_never_reentered" in [problem.code for problem in problems]


@pytest.mark.parametrize("kind", ["gaussian_hmm", "gaussian_mixture"])
def test_an_informative_input_improves_the_regimes_and_noise_does_not_change_them(kind):
    prices, states = markets.simulate_regime_prices(2500)
    noise = pd.Series(np.random.default_rng(1).standard_t(4, len(prices)), prices.index)
    stress_errors, shares = [], []
    for values in (noise, noise + 4 * (states == 2)):
        market = Market(prices, {"x": Input(values, "level", 0)})
        model = fit(market, kind=kind)
        rows = in_sample(model, market)
        stress_errors.append(np.mean((rows.p_stress - (states == 2)) ** 2))
        shares.append(np.mean(rows.regime == in_sample(model, Market(prices)).regime))
    assert shares[0] > 0.98 and stress_errors[1] < 0.95 * stress_errors[0]
    assert model.summaries[-1].mean["x"] > model.summaries[0].mean["x"] + 2


@pytest.mark.parametrize("kind", ["gaussian_hmm", "gaussian_mixture"])
def test_four_inputs_leave_the_sp500_signal_sparse_and_timely(data_directory, kind):
    market = Market(real_evaluations.load_spx_market(data_directory).prices, markets.load_real_inputs(data_directory))
    signal = compute_history(market, real_evaluations.START, kind=kind).signal
    assert np.mean(signal == "stress") <= 0.2 and np.mean(signal != signal.shift()) * 252 <= 7
    assert set(signal[real_evaluations.CRISIS_DATES]) == {"stress"} and set(signal["2017"]) == {"calm"}
