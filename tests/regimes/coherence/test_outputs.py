"""Every served output of every case in `cases.py` agrees with the others, and with what follows."""

import numpy as np
import pandas as pd
import pytest

from regimes import follow, in_sample, what_if
from regimes.data.spacing import convert_days_to_bars
from regimes.data.times import to_time_number
from regimes.filtering.in_sample_views import find_segments
from regimes.models.criteria import CRITERIA
from tests.regimes.coherence import agreement
from tests.regimes.coherence.cases import CASES, compute_outputs

HORIZONS = {"stress_within_week": 5, "stress_within_month": 21}
PRICE_CASES = [name for name, case in CASES.items() if case.recipe.criterion.needs_price]
for_each_price_case = pytest.mark.parametrize("outputs", PRICE_CASES, indirect=True)


@pytest.fixture(params=CASES)
def outputs(request):
    is_real = CASES[request.param].is_real
    return compute_outputs(request.param, request.getfixturevalue("data_directory") if is_real else None)


def to_array(values_by_regime):
    return np.array(list(values_by_regime.values()))


def test_every_criterion_has_a_case():
    assert {case.recipe.by for case in CASES.values()} == set(CRITERIA)


def test_regime_is_the_mode_of_the_posterior(outputs):
    rows, latest = outputs.track.rows, outputs.track.latest
    probabilities = rows[[f"p_{state}" for state in outputs.fit.states]].to_numpy()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert list(rows.regime) == list(np.take(outputs.fit.states, probabilities.argmax(axis=1)))
    np.testing.assert_allclose(to_array(latest.probabilities), probabilities[-1])
    for column, since in (("regime", latest.regime_since), ("signal", latest.signal_since)):
        last_run = find_segments(rows[column])[-1]
        assert (getattr(latest, column), since) == (last_run.regime, last_run.start)


def test_signal_is_the_worst_regime_if_that_is_probable_and_not_if_it_is_improbable(outputs):
    rows, worst, thresholds = outputs.track.rows, outputs.track.latest.worst, outputs.fit.get_signal_thresholds()
    probabilities = rows[f"p_{worst}"]
    assert set(rows.signal[probabilities >= thresholds.entry]) == {worst}
    assert (probabilities[rows.signal == worst] < 0.02).mean() < 0.01  # A frozen bar cannot clear the signal.


def test_path_agrees_with_the_smoothed_posterior(outputs):
    overall, when_confident = agreement.compute_path_agreement(outputs.fit, outputs.market)
    assert overall > 0.85 and when_confident > 0.96


def test_spells_are_the_runs_of_the_path(outputs):
    fit = outputs.fit
    path = in_sample(fit, outputs.market.through(fit.trained_through), "viterbi").regime[str(fit.trained_from) :]
    runs = [segment.regime for segment in find_segments(path)]
    assert [summary.spells for summary in fit.summaries] == pytest.approx(list(map(runs.count, fit.states)), abs=1)


def test_matrix_durations_and_shares_agree(outputs, request):
    transitions = outputs.fit.transitions()
    matrix, stationary = np.array(transitions.long_run_matrix), to_array(transitions.stationary)
    np.testing.assert_allclose(stationary @ matrix, stationary, atol=1e-9)
    np.testing.assert_allclose(to_array(transitions.expected_duration), 1 / (1 - matrix.diagonal()))
    if outputs.fit.bar and outputs.fit.recipe.kind == "volatility_hmm":
        reason = "On intraday bars, the default's stationary distribution can be 0.17 from the training shares."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=False))
    # The first and last runs of the window are incomplete, which matters if there are few runs.
    assert agreement.compute_share_error(outputs.fit) < 0.07 + 1 / sum(s.spells for s in outputs.fit.summaries)


@pytest.mark.parametrize("steps", [1, 12])
def test_posterior_times_the_current_matrix_is_the_forecast(outputs, steps):
    matrix = outputs.fit.transitions(steps, outputs.track.checkpoint).current_matrix
    expected = to_array(outputs.forecast.steps[steps - 1].probabilities)
    np.testing.assert_allclose(to_array(outputs.track.latest.probabilities) @ matrix, expected, atol=1e-9)


def test_forecast_probabilities_are_those_of_its_paths_and_of_the_answer(outputs):
    steps, latest = outputs.forecast.steps, outputs.track.latest
    regimes = np.array([path.regimes for path in outputs.forecast.paths])
    for bar, step in enumerate(steps):
        frequencies = [np.mean(regimes[:, bar] == state) for state in outputs.fit.states]
        np.testing.assert_allclose(frequencies, to_array(step.probabilities), atol=0.07)
        if step.stress_probability is not None:
            visited = (regimes[:, : bar + 1] == latest.worst).any(axis=1).mean()
            assert step.stress_probability == pytest.approx(visited, abs=0.06)
            assert step.stress_probability >= step.probabilities[latest.worst] - 1e-12
    long_horizons = {
        f"stress_within_{count}_months": 21 * count for count in outputs.fit.recipe.criterion.horizon_months
    }
    for field, days in (HORIZONS | long_horizons).items():
        step = steps[convert_days_to_bars(days, outputs.fit.periods_per_year) - 1]
        assert getattr(latest, field) in (None, pytest.approx(step.stress_probability))


@pytest.mark.parametrize(("index", "field"), list(enumerate(HORIZONS)))
def test_probability_of_the_worst_regime_is_calibrated_or_null(outputs, index, field):
    horizon = convert_days_to_bars(HORIZONS[field], outputs.fit.periods_per_year)
    outcomes = agreement.compute_entry_outcomes(outputs.track, index, horizon)
    assert outcomes.empty == (getattr(outputs.track.latest, field) is None)
    if not outcomes.empty:
        predicted, observed = outcomes.mean()
        window_count = len(outcomes) / horizon  # of independent outcomes
        assert abs(predicted - observed) < 0.04 + 2.5 * np.sqrt(predicted * (1 - predicted) / window_count)


def test_regime_moments_are_a_covariance_matrix(outputs):
    assert sum(summary.occupancy for summary in outputs.fit.summaries) == pytest.approx(1)
    for summary in outputs.fit.summaries:
        np.testing.assert_allclose(np.diagonal(summary.covariance), to_array(summary.variance))
        assert np.linalg.eigvalsh(summary.correlations).min() > -1e-9


@for_each_price_case
def test_regime_moments_mix_to_those_of_the_training_returns(outputs):
    fit, segment = outputs.fit, outputs.track.legs[0]
    shares, means, variances = np.transpose(
        [(summary.occupancy, summary.mean["return"], summary.variance["return"]) for summary in fit.summaries]
    )
    # These are as observed. Intraday models train on returns that are divided by their time-of-day profile.
    first_bar = np.searchsorted(segment.features.times, to_time_number(fit.trained_from))
    returns = pd.Series(segment.features.scored_returns[first_bar : segment.bars.start + 1]).dropna()
    assert shares @ means == pytest.approx(returns.mean(), abs=0.01 * returns.std())
    assert shares @ (variances + means**2) == pytest.approx(np.mean(returns**2), rel=0.02)
    volatilities = [summary.annual_volatility for summary in fit.summaries]
    np.testing.assert_allclose(volatilities, np.sqrt(variances * fit.periods_per_year), rtol=0.02)


@for_each_price_case
def test_next_bar_forecast_is_the_same_everywhere_and_matches_what_follows(outputs):
    rows, latest, step = outputs.track.rows, outputs.track.latest, outputs.forecast.steps[0]
    for values in (rows.iloc[-1], latest):
        assert (values.next_volatility, values.value_at_risk) == pytest.approx(
            (step.volatility, step.value_at_risk["1%"])
        )
    returns = outputs.track.legs[0].next_returns
    # A mixture's forecast is constant, so its errors depend on which regimes happened to follow.
    tolerance = 0.3 if outputs.fit.parameters.has_memory else 0.7
    mean_square = np.nanmean(np.square((returns - rows.expected_return) / rows.next_volatility))
    assert mean_square == pytest.approx(1, abs=tolerance)
    assert 0.003 < np.mean(returns < -rows.value_at_risk) < 0.03


@pytest.mark.parametrize("outputs", [name for name in PRICE_CASES if name != "correlation"], indirect=True)
def test_what_if_gives_the_estimate_of_the_real_bar_and_every_flip(outputs):
    fit, market, latest = outputs.fit, outputs.market, outputs.track.latest
    earlier, bar = market.through(market.prices.index[-2]), market.prices.iloc[-1]
    options = {"high": bar.get("high"), "low": bar.get("low"), "day": latest.as_of}
    after = follow([fit], earlier).checkpoint
    (scenario,) = what_if(fit, earlier, prices=[bar.close], flips=False, after=after, **options).scenarios
    assert (scenario.signal, scenario.probabilities) == (latest.signal, pytest.approx(latest.probabilities))
    moves = np.linspace(-5, 5, 30) * latest.next_volatility
    assert agreement.count_flip_errors(fit, earlier, moves, **options) == 0


def test_flips_include_the_nearest_one_inside_a_wide_range():
    """Within a bar's range, a larger move leaves less of the range unexplained, so the risk has several extrema."""
    fit, market, track, _ = compute_outputs("volatility_hmm")
    moves, flip_counts = np.linspace(-0.04, 0.04, 60), []
    for day in track.rows.index[track.rows.signal == "calm"][::100]:
        close, earlier = market.prices.close[day], market.through(day)
        options = {"high": 1.004 * close, "low": 0.975 * close}
        assert agreement.count_flip_errors(fit, earlier, moves, **options) == 0
        flip_counts.append(len(what_if(fit, earlier, **options).flips))
    assert max(flip_counts) > 4  # two regimes on each side of a single minimum would give four
