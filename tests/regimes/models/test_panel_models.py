"""The cycle, quadrant and cluster models, on simulated and real economies."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal, multivariate_t

import regimes
from regimes import Input, Panel, Recipe
from regimes.filtering.nominal_signal import compute_nominal_signal_levels
from regimes.fitting.signal_thresholds import SignalThresholds
from regimes.optimization.heavy_tails import compute_student_gain
from tests.errors import raises_error
from tests.regimes import panels
from tests.regimes.economy import EPISODES, SEVEN_SERIES, load_economy, score_cycle

CORRELATED, IDENTITY = np.array([[1, 0.8], [0.8, 1]]), np.eye(2)
CLUSTERS = {
    "volatility": ([[0, 0], [0, 0]], [IDENTITY, 9 * IDENTITY]),
    "opposite means": ([[1, -1], [-1, 1]], [IDENTITY, IDENTITY]),
    "correlation": ([[0, 0], [0, 0]], [2 * IDENTITY - CORRELATED, CORRELATED]),
    "three means": ([[3, 0], [0, 3], [-3, 0]], [IDENTITY] * 3),
}


def get_note_codes(model):
    return [note.code for note in model.notes]


def test_cycle_finds_recessions_and_the_sign_of_each_series():
    panel = panels.make_panel()
    refits = regimes.refits(panel, panels.RECIPES["cycle"])
    rows = regimes.walk_forward(refits, panel)
    assert np.mean((rows["p_recession"] - panels.simulate_recessions(300)[-len(rows) :]) ** 2) < 0.03
    assert np.sign(refits[-1].fit.parameters.activity.factor.loadings).tolist() == [1, 1, -1, 1]


def test_first_series_that_rises_in_recessions_is_noted():
    frame = panels.make_panel(400).features
    for names, is_inverted in (["claims", "output", "jobs"], True), (["output", "claims", "jobs"], False):
        assert ("possibly_inverted_cycle" in get_note_codes(regimes.fit(frame[names], by="cycle"))) == is_inverted


def test_frame_is_read_as_a_panel_by_similar_periods_and_backtests():
    frame = panels.make_panel(120).features[["output", "jobs"]].dropna()
    panel, prices = Panel(frame), 100 * np.exp(0.01 * (frame["output"] / frame["output"].std()).cumsum())
    assert regimes.find_similar_periods(frame, by="cycle") == regimes.find_similar_periods(panel, by="cycle")
    refits = regimes.refits(panel, Recipe(by="cycle"))
    assert regimes.backtest(refits, frame, [1, 0], assets=prices) == regimes.backtest(
        refits, panel, [1, 0], assets=prices
    )


def test_driver_predicts_recessions():
    panel, recessions = panels.make_panel(400), pd.Series(panels.simulate_recessions(412))
    is_due = recessions.rolling(6).max().shift(-6)[200:400].to_numpy()
    brier_scores = {}
    for name in "cycle", "driven cycle":
        rows = regimes.follow([regimes.fit(panel.through(panel.prices.index[200]), panels.RECIPES[name])], panel).rows
        brier_scores[name] = np.mean((rows["stress_within_6_months"] - is_due)[~recessions[200:400].to_numpy()] ** 2)
    assert brier_scores["driven cycle"] < 0.7 * brier_scores["cycle"]


@pytest.mark.parametrize("name", ["cycle", "driven cycle"])
def test_recession_horizons_match_the_forecast_and_simulated_paths(name):
    panel = panels.make_panel()
    model = regimes.fit(panel, panels.RECIPES[name])
    estimate, outlook = regimes.follow([model], panel).latest, regimes.forecast(model, panel, 12, paths=1000)
    for months in 3, 6, 12:
        probability = getattr(estimate, f"stress_within_{months}_months")
        assert probability == pytest.approx(outlook.steps[months - 1].stress_probability)
        frequency = np.mean(["recession" in path.regimes[:months] for path in outlook.paths])
        assert probability == pytest.approx(frequency, abs=0.05)


def test_collapse_is_a_recession_and_does_not_spoil_later_fits():
    frame = panels.make_panel(400).features[["output", "jobs", "claims"]]
    row = np.flatnonzero(pd.Series(panels.simulate_recessions(400)).rolling(20).max() == 0)[100]
    shocked = frame.copy()
    shocked.iloc[row : row + 4] = np.outer([-30, -80, 60, 40], frame.std() * [1, 1, -1])
    before, after = (regimes.compute_history(data, by="cycle")["p_recession"] for data in (frame, shocked))
    assert after[frame.index[row + 1]] > 0.9
    assert (after - before)[frame.index[row + 12] :].abs().mean() < 0.01


def test_quadrant_names_follow_growth_and_inflation():
    rng, months = np.random.default_rng(0), np.arange(480)
    growth, inflation = (
        np.sign(np.sin(2 * np.pi * (months + 0.5) / 96)),
        np.sign(np.cos(2 * np.pi * (months + 0.5) / 96)),
    )
    index = pd.date_range("1980-01-31", periods=480, freq="ME")
    frame = pd.DataFrame({"growth": 3 + growth, "inflation": 5 + inflation}, index) + 0.5 * rng.normal(size=(480, 2))
    rows = regimes.compute_history(frame, by="quadrant")
    names = {(1, -1): "goldilocks", (1, 1): "overheating", (-1, 1): "stagflation", (-1, -1): "slowdown"}
    expected = pd.Series([names[pair] for pair in zip(growth, inflation, strict=True)], index)
    is_settled = pd.Series(months % 24 >= 8, index)[rows.index]
    for column in "regime", "signal":
        assert (rows[column] == expected[rows.index])[is_settled].mean() > 0.98
    assert regimes.follow([regimes.fit(frame, by="quadrant")], Panel(frame)).latest.worst == "stagflation"


def test_quadrant_reads_a_twice_differenced_price_index_as_inflation():
    inputs = panels.make_economy(150)
    twice = inputs | {"prices": Input(inputs["prices"].values, "log_return_change", 12)}
    views = [
        regimes.in_sample(regimes.fit(panel, panels.RECIPES["quadrant"]), panel)
        for panel in map(Panel, (inputs, twice))
    ]
    pd.testing.assert_frame_equal(*views)


def test_quadrant_series_are_validated():
    with raises_error("unknown_quadrant_series", field="inflation", series=["inflation"]):
        regimes.fit(panels.make_panel(100), by="quadrant", growth="output")
    for fields in {"by": "quadrant", "growth": "a", "inflation": "a"}, {"by": "cycle", "growth": "a"}:
        with pytest.raises(ValueError, match="`growth`"):
            Recipe(**fields)


def test_nominal_signal_does_not_pass_through_an_improbable_regime():
    filtered = np.array([[0, 0, 1], [0.55, 0, 0.45], [0.7, 0, 0.3], [0.7, 0, 0.3], [0.2, 0.8, 0], [0.99, 0.01, 0]])
    thresholds = SignalThresholds(0.65, (0.5, 0.5), (3, 3), (0.02, 0.02))
    assert compute_nominal_signal_levels(filtered, thresholds, 0, None)[0].tolist() == [2, 2, 2, 0, 1, 0]


@pytest.mark.parametrize("case", CLUSTERS)
def test_clusters_are_recovered_and_keep_their_names(case):
    means, covariances = CLUSTERS[case]
    frame, states = panels.make_cluster_frame(means, covariances, 1200)
    for row_count in 400, 800, 1200:
        model = regimes.fit(frame[:row_count], by="cluster", states=len(means))
        assert (
            np.mean(regimes.in_sample(model, Panel(frame), "viterbi")["regime"].map(model.states.index) == states) > 0.9
        )
    for summary, mean, covariance in zip(model.summaries, means, covariances, strict=True):
        volatilities = np.sqrt(covariance.diagonal())
        np.testing.assert_allclose(list(summary.mean.values()), mean, atol=0.3)
        np.testing.assert_allclose(list(summary.volatilities.values()), volatilities, rtol=0.1)
        np.testing.assert_allclose(summary.correlations, covariance / np.outer(volatilities, volatilities), atol=0.12)


@pytest.mark.parametrize("kind", ["gaussian_hmm", "gaussian_mixture"])
def test_distinguishing_features_are_the_series_that_differ(kind):
    frame, _ = panels.make_cluster_frame([[0, 0, 0, 0], [0, 0, 3, 0]], [np.eye(4), np.diag([1, 4, 1, 1])])
    for summary in regimes.fit(frame, by="cluster", kind=kind).summaries:
        assert list(summary.distinguishing_features) == ["x2", "x1"]


def test_200_series_with_few_rows_and_gaps_generalize():
    loadings = np.random.default_rng(1).normal(size=200)
    covariance = np.eye(200) + np.outer(loadings, loadings) / 4
    frame, states = panels.make_cluster_frame([loadings / 2, -loadings / 2], [covariance, 3 * covariance], 200)
    frame.iloc[:40, :30] = frame.iloc[-1, 100:] = np.nan
    model = regimes.fit(frame[:100], by="cluster")
    rows = regimes.follow([model], Panel(frame)).rows
    assert np.mean(rows["regime"].map(model.states.index) == states[99:]) > 0.95


def test_log_scores_match_a_direct_recursion():
    frame, _ = panels.make_cluster_frame(*CLUSTERS["volatility"], 200)
    model = regimes.fit(frame[:150], by="cluster")
    densities = np.array(
        [multivariate_normal(list(state.mean.values()), state.covariance).pdf(frame) for state in model.summaries]
    )
    predicted, expected = np.array(model.parameters.start), []
    for density in densities.T:
        expected.append(np.log(predicted @ density))
        predicted = (predicted * density / (predicted @ density)) @ model.transitions().matrix
    np.testing.assert_allclose(regimes.compute_log_scores(model, Panel(frame)), expected[150:])


@pytest.mark.parametrize(
    ("shape", "kind", "degrees_of_freedom"),
    [
        ((600, 4), "gaussian_hmm", 4),
        ((80, 200), "gaussian_hmm", 1e6),
        ((600, 4), "gaussian_mixture", 1e6),
        ((600, 4), "gaussian_mixture", 4),
    ],
)
def test_noise_has_no_regimes(shape, kind, degrees_of_freedom):
    noise = np.random.default_rng(0).standard_t(degrees_of_freedom, shape)
    panel = Panel(pd.DataFrame(noise, pd.bdate_range("2010-01-04", periods=shape[0])))
    model = regimes.fit(panel, by="cluster", kind=kind, states=3)
    assert "no_regimes" in get_note_codes(model)
    assert (regimes.in_sample(model, panel)["p_cluster_1"] > 0.999).all()
    assert "no_regimes" in get_note_codes(regimes.fit(panel, by="cycle"))


def test_history_of_noise_says_that_it_has_no_regimes():
    noise = pd.DataFrame(
        np.random.default_rng(0).normal(size=(120, 3)), pd.period_range("2000-01", periods=120, freq="M")
    )
    assert regimes.compute_history(noise, by="cycle").attrs["notes"][0].code == "no_regimes"


def test_mixture_of_independent_rows_has_regimes():
    frame, _ = panels.make_cluster_frame(*CLUSTERS["opposite means"], 600)
    shuffled = frame.sample(frac=1, random_state=0).set_axis(frame.index)
    assert "no_regimes" not in get_note_codes(regimes.fit(shuffled, by="cluster", kind="gaussian_mixture"))


def test_student_gain_matches_scipy():
    values = multivariate_t(shape=np.eye(3), df=4.5, seed=0).rvs(2000)
    expected = multivariate_t(shape=np.eye(3), df=4.5).logpdf(values) - multivariate_normal(cov=np.eye(3)).logpdf(
        values
    )
    assert 0 <= compute_student_gain(np.square(values).sum(axis=1), 3) - expected.sum() < 5


def test_three_clusters_keep_their_names_on_real_series(data_directory):
    frame = load_economy(data_directory).build_panel(SEVEN_SERIES).features["1970":"2005"]
    refits = regimes.refits(Panel(frame), Recipe(by="cluster", states=3))
    assert sum(any(note.code == "regime_relabelled" for note in refit.shift) for refit in refits) <= 2


def test_real_recessions_meet_the_published_bounds(data_directory):
    economy = load_economy(data_directory)
    scores = score_cycle(economy, economy.build_panel(SEVEN_SERIES))
    assert scores.brier_score < 0.03
    assert scores.false_months <= 4
    assert max(scores.delays) <= 2
    driven = economy.build_panel([*SEVEN_SERIES, "term_spread"])
    assert score_cycle(economy, driven, drivers=["term_spread"]).year_ahead_brier_score < 0.077


def test_real_quadrants_match_the_known_episodes(data_directory):
    panel = load_economy(data_directory).build_panel(["INDPRO", "CPIAUCSL"])
    labels = regimes.compute_history(panel, by="quadrant", growth="INDPRO", inflation="CPIAUCSL")["regime"]
    for (start, end), expected in EPISODES.items():
        assert set(labels[start:end]) == {expected}
    assert (labels != labels.shift()).mean() * 12 < 2
