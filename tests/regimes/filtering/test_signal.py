"""The hysteresis of the signal."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regimes import Fit, Market, SignalRule, fit, follow, refits, walk_forward, what_if
from regimes.filtering.signal import compute_signal_levels
from regimes.fitting.signal_thresholds import SignalThresholds
from tests.regimes import markets

RULE = SignalRule(raise_at=0.8, lower_at=0.2, hold=3)
CALM, ELEVATED, STRESS, UNCERTAIN = (*np.eye(3), np.array([0.3, 0.3, 0.4]))


@cache
def get_fit():
    """Return a fit to volatility that varies slowly, and so has the lowest immediate exit threshold."""
    volatilities = 0.01 * np.exp(np.sin(np.arange(800) / 60))
    return fit(markets.make_prices_from_returns(np.random.default_rng(0).normal(0, volatilities)))


def build_thresholds(rule, regime_count=3, periods_per_year=252.0):
    return SignalThresholds.from_rule(rule, get_fit().parameters, regime_count, periods_per_year)


def compute_levels(rows, rule=RULE, periods_per_year=252.0, frozen=()):
    is_frozen, thresholds = np.isin(np.arange(len(rows)), frozen), build_thresholds(rule, 3, periods_per_year)
    return compute_signal_levels(np.array(rows), is_frozen, thresholds)[0].tolist()


def test_signal_rises_immediately_and_falls_after_exit_delay():
    assert compute_levels([CALM, STRESS, CALM, CALM, CALM, CALM]) == [0, 2, 2, 2, 0, 0]


def test_risk_between_thresholds_neither_raises_signal_nor_is_quiet():
    assert compute_levels([UNCERTAIN, STRESS, CALM, CALM, UNCERTAIN, CALM, CALM, CALM]) == [0, 2, 2, 2, 2, 2, 2, 0]


def test_signal_falls_only_to_the_highest_level_seen_during_exit_delay():
    assert compute_levels([STRESS, CALM, ELEVATED, CALM, CALM, CALM]) == [2, 2, 2, 1, 1, 0]


def test_frozen_bar_neither_counts_as_quiet_nor_ends_the_run():
    assert compute_levels([STRESS, CALM, UNCERTAIN, CALM, CALM, CALM], frozen=[2, 3]) == [2, 2, 2, 2, 2, 0]


def test_forward_filled_weekends_do_not_prevent_a_calm_signal():
    prices = markets.make_price_frame(1200)[["close"]]
    original, filled = (
        walk_forward(refits(market), market) for market in (Market(prices), Market(prices.resample("D").ffill()))
    )
    assert (filled["signal"][original.index] == "calm").mean() > 0.6 * (original["signal"] == "calm").mean() > 0


def test_exit_delay_scales_with_bar_frequency():
    rule = RULE.model_copy(update={"hold": 10})
    exit_bars = [
        compute_levels([STRESS] + [CALM] * 20, rule, periods_per_year).index(0)
        for periods_per_year in (252, 365, 52, 12)
    ]
    assert exit_bars == [10, 14, 2, 1]


@given(seed=st.integers(0, 999), states=st.integers(2, 5), resume_bar=st.integers(1, 59), hold=st.integers(1, 6))
def test_signal_matches_reference_loop_when_resumed_at_any_bar(seed, states, resume_bar, hold):
    rng = np.random.default_rng(seed)
    rows, rule = rng.dirichlet([0.2] * states, 20).repeat(3, axis=0), RULE.model_copy(update={"hold": hold})
    level, expected = 0, []
    for t, row in enumerate(rows):
        while level and t + 1 >= hold and (rows[t + 1 - hold : t + 1, level:].sum(axis=1) < rule.lower_at).all():
            level -= 1
        level = max(level, *(k for k in range(states) if row[k:].sum() >= rule.raise_at))
        expected.append(level)
    frozen, thresholds = np.zeros(len(rows), bool), build_thresholds(rule, states)
    before, quiet_bars = compute_signal_levels(rows[:resume_bar], frozen[:resume_bar], thresholds)
    assert [
        *before,
        *compute_signal_levels(rows[resume_bar:], frozen[resume_bar:], thresholds, before[-1], quiet_bars)[0],
    ] == expected


def test_default_rule_leaves_the_worst_regime_immediately_if_it_is_improbable():
    assert compute_levels([STRESS, UNCERTAIN, ELEVATED, UNCERTAIN], SignalRule()) == [2, 2, 1, 1]
    assert compute_levels([STRESS, ELEVATED, ELEVATED], SignalRule(), frozen=[1]) == [2, 2, 1]


def test_default_rule_leaves_the_worst_regime_after_ten_days_below_its_exit_threshold():
    assert compute_levels([STRESS] + [np.array([0.4, 0.4, 0.2])] * 10, SignalRule()) == [2] * 10 + [1]
    assert set(compute_levels([STRESS] + [UNCERTAIN] * 30, SignalRule())) == {2}


@pytest.mark.parametrize("kind", ["student_hmm", "gaussian_hmm", "gaussian_mixture", "switching_regression"])
def test_model_with_a_noisy_posterior_waits_longer(kind):
    thresholds = fit(markets.make_price_frame(400), kind=kind, starts=1).get_signal_thresholds()
    assert (thresholds.exit_delay_bars, thresholds.immediate_exit) == ((15, 10), (0.0, 0.03))


def test_stress_is_left_sooner_where_volatility_does_not_persist():
    volatilities = np.resize(np.repeat([0.01, 0.03, 0.01], [30, 6, 23]), 800)
    transient = fit(markets.make_prices_from_returns(np.random.default_rng(0).normal(0, volatilities)))
    assert transient.get_signal_thresholds().immediate_exit == (0.0, 0.5)
    assert get_fit().get_signal_thresholds().immediate_exit == (0.0, 0.02)


@pytest.mark.parametrize("fields", [{"hold": 10}, {"lower_at": 0.1}, {"hold": 10, "lower_at": 0.1}])
def test_explicit_exit_rule_applies_to_every_regime_with_no_immediate_exit(fields):
    assert compute_levels([STRESS] + [CALM] * 10, SignalRule(**fields)) == [2] * 10 + [0]
    assert set(compute_levels([STRESS] + [UNCERTAIN] * 30, SignalRule(**fields))) == {2}


def test_fit_stored_with_the_former_default_keeps_its_exit_rule():
    stored = get_fit().model_dump(mode="json")
    stored["recipe"]["signal"] = {"raise_at": 0.65, "lower_at": None, "hold": 10}
    assert Fit.model_validate(stored).get_signal_thresholds() == (0.65, (0.1, 0.1), (10, 10), (0.0, 0.0))


@given(seed=st.integers(0, 999), states=st.integers(2, 5), raise_at=st.sampled_from([0.01, 0.3, 0.65, 1.0]))
def test_default_signal_matches_reference_loop(seed, states, raise_at):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet([0.15] * states, 20).repeat(rng.integers(1, 25, 20), axis=0)
    thresholds, level, expected = build_thresholds(SignalRule(raise_at=raise_at), states), 0, []
    risks = np.cumsum(rows[:, :0:-1], axis=1)[:, ::-1]
    for t, risk in enumerate(risks):
        while level:
            exit_threshold, delay, immediate_threshold = (values[level - 1] for values in thresholds[1:])
            is_quiet = t + 1 >= delay and (risks[t + 1 - delay : t + 1, level - 1] < exit_threshold).all()
            if not (is_quiet or risk[level - 1] < immediate_threshold):
                break
            level -= 1
        level = max(level, (risk >= raise_at).sum())
        expected.append(level)
    assert compute_signal_levels(rows, np.zeros(len(rows), bool), thresholds)[0].tolist() == expected


def test_what_if_finds_the_immediate_exit():
    market = Market(markets.make_price_frame(1200)[["close"]])
    fitted = fit(market.through(market.prices.index[700]), kind="gaussian_hmm", states=2, starts=2)
    rows = follow([fitted], market).rows
    is_exit = (rows.signal == "stress") & (rows.signal.shift(-1) == "calm") & (rows.p_stress.shift(9) > 0.5)
    result = what_if(fitted, market.through(is_exit.idxmax()))
    assert is_exit.any() and result.signal == "stress" and result.flips
    scenarios = what_if(fitted, market.through(is_exit.idxmax()), [flip.log_return for flip in result.flips]).scenarios
    assert [scenario.probabilities["stress"] for scenario in scenarios] == pytest.approx([0.03] * 2, rel=1e-3)
