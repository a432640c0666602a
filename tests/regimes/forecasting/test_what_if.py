"""What-if scenarios and signal thresholds."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import regimes
from regimes import Market, what_if
from tests.errors import raises_error
from tests.regimes import markets

MARKET = markets.make_market(900, ("change",))
PRICES = MARKET.prices


@cache
def get_fit(kind):
    return regimes.fit(MARKET.through(PRICES.index[600]), markets.make_recipe(kind, 10, starts=4))


def filter_with_next_bar(fit, count, **bar):
    """Filter the first `count` bars and then `bar`, without a checkpoint."""
    prices = pd.concat([PRICES[:count], pd.DataFrame(bar, PRICES.index[count : count + 1])])
    return regimes.follow([fit], Market(prices, MARKET.inputs))


@pytest.mark.parametrize("kind", ["volatility_hmm", "student_hmm", "gaussian_hmm", "jump"])
@pytest.mark.parametrize("has_range", [False, True])
def test_scenario_matches_filtering_the_hypothetical_bar(kind, has_range):
    fit, last = get_fit(kind), PRICES.close.iloc[799]
    bar_range = {"high": last * 1.01, "low": last * 0.98} if has_range else {}
    market = Market(PRICES[:800], MARKET.inputs)
    result = what_if(fit, market, [-0.05, 0], prices=[last * 1.005], day=PRICES.index[800], flips=False, **bar_range)
    assert [scenario.close for scenario in result.scenarios] == pytest.approx(
        last * np.array([np.exp(-0.05), 1, 1.005])
    )
    for scenario in result.scenarios:
        bar = {"high": bar_range["high"], "low": min(bar_range["low"], scenario.close)} if bar_range else {}
        row = filter_with_next_bar(fit, 800, close=scenario.close, **bar).rows.iloc[-1]
        assert (scenario.regime, scenario.signal) == (row.regime, row.signal)
        assert [*scenario.probabilities.values(), scenario.next_volatility, scenario.value_at_risk] == pytest.approx(
            [*row.filter(like="p_"), row.next_volatility, row.value_at_risk]
        )


@pytest.mark.parametrize("kind", ["volatility_hmm", "gaussian_hmm"])
def test_thresholds_determine_the_signal_at_every_close(kind):
    fit, moves, directions = get_fit(kind), np.linspace(-0.1, 0.1, 24), set()
    rows = regimes.follow([fit], MARKET).rows
    for day in rows.index[(rows.signal != rows.signal.shift(-1))][:-1][:8]:
        result = what_if(fit, MARKET.through(day), moves)
        at_thresholds = what_if(
            fit, MARKET.through(day), prices=[threshold.close for threshold in result.flips], flips=False
        )
        assert [scenario.signal for scenario in at_thresholds.scenarios] == [
            threshold.signal for threshold in result.flips
        ]
        threshold_closes = [threshold.close for threshold in result.flips]
        signal_by_interval = {}
        for scenario in result.scenarios:
            assert (
                signal_by_interval.setdefault(np.searchsorted(threshold_closes, scenario.close), scenario.signal)
                == scenario.signal
            )
        for index, threshold in enumerate(result.flips):
            assert signal_by_interval.get(index + (threshold.side == "above"), threshold.signal) == threshold.signal
            perturbed = threshold.close * (1 + (1e-6 if threshold.side == "below" else -1e-6))
            assert (
                what_if(fit, MARKET.through(day), prices=[perturbed], flips=False).scenarios[0].signal
                != threshold.signal
            )
            directions.add(fit.states.index(threshold.signal) > fit.states.index(result.signal))
    assert directions == {True, False}


@pytest.mark.parametrize("by", ["trend", "level"])
def test_scenarios_work_for_trend_and_level_models(by):
    closes = (
        PRICES[["close"]]
        if by == "trend"
        else np.log(markets.make_input_series(PRICES.index).dropna()).to_frame("close")
    )
    market = Market(closes[:-1])
    fit, last = regimes.fit(market, regimes.Recipe(by=by, starts=4)), closes.close.iloc[-2]
    result = what_if(fit, market, prices=[closes.close.iloc[-1]], day=closes.index[-1])
    assert result.close == last
    assert result.scenarios[0].probabilities == pytest.approx(
        regimes.follow([fit], Market(closes)).latest.probabilities
    )
    at_thresholds = what_if(
        fit, market, [threshold.log_return for threshold in result.flips], day=closes.index[-1], flips=False
    )
    assert [(scenario.close, scenario.signal) for scenario in at_thresholds.scenarios] == [
        (threshold.close, threshold.signal) for threshold in result.flips
    ]


def test_signal_falls_after_reported_quiet_bars():
    fit = get_fit("gaussian_hmm")
    fit = fit.model_copy(update={"recipe": fit.recipe.model_copy(update={"signal": regimes.SignalRule(hold=10)})})
    returns = np.concatenate([np.log(PRICES.close).diff()[1:700], [0.06, -0.07] * 4, [0.002, -0.002] * 30])
    market = Market(pd.DataFrame({"close": np.exp(np.cumsum(returns))}, PRICES.index[1 : len(returns) + 1]))
    estimates = [regimes.follow([fit], market.through(day)).latest for day in market.prices.index[706:]]
    exit_bar = next(k for k, estimate in enumerate(estimates) if estimate.signal != "stress")
    assert estimates[0].quiet_bars_left is estimates[-1].quiet_bars_left is None
    assert [estimate.quiet_bars_left for estimate in estimates[exit_bar - 9 : exit_bar]] == [*range(9, 0, -1)]


def test_anomalous_close_requires_confirm():
    fit = get_fit("volatility_hmm")
    with raises_error("anomalous_scenario", anomaly_code="jump") as raised:
        what_if(fit, MARKET, [np.log(0.5)])
    assert raised.value.code == "suspect_data"
    assert what_if(fit, MARKET, [np.log(0.5)], confirm=True).scenarios[0].signal == "stress"


@pytest.mark.parametrize(
    ("options", "reason", "fields"),
    [
        ({"returns": [np.nan]}, "scenario_out_of_bounds", {"parameter": "returns"}),
        ({"prices": [-1]}, "scenario_out_of_bounds", {"parameter": "prices", "value": -1}),
        ({"returns": ["a"]}, "non_numeric_scenarios", {"parameter": "returns"}),
        ({"returns": [0] * 101}, "too_many_scenarios", {"count": 101, "maximum": 100}),
        ({"high": 100}, "incomplete_range", {"missing": "low"}),
        ({"high": 99, "low": 100}, "invalid_range", {"high": 99, "low": 100}),
        ({"high": 0.02, "low": 0.01}, "anomalous_scenario", {"anomaly_code": "range"}),
        ({"day": "2001-01-01"}, "invalid_next_bar_date", {"last_date": PRICES.index[-1].date()}),
    ],
)
def test_invalid_arguments_are_rejected(options, reason, fields):
    with raises_error(reason, **fields):
        what_if(get_fit("volatility_hmm"), MARKET, **options)
