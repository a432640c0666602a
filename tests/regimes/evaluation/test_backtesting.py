"""`backtest`, against a reference simulation of shares and cash."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from arch.bootstrap import CircularBlockBootstrap
from hypothesis import given, settings
from hypothesis import strategies as st

import regimes
from regimes import Market, backtest
from tests.errors import raises_error
from tests.regimes import markets

PRICES = markets.make_price_frame(900)[["close"]]
MARKET = Market(PRICES)
RULE = {"calm": 1.0, "elevated": 0.6, "stress": 0.2}


@cache
def get_refits():
    return regimes.refits(MARKET, regimes.Recipe(starts=4))


@cache
def get_history():
    return regimes.walk_forward(get_refits(), MARKET)


def simulate_account(closes, targets, cost, delay, cash):
    """Return the equity curve of an account of shares and cash. `targets` has one column of weights per asset."""
    targets = targets.shift(delay).dropna()
    balance, shares, last_prices, curve, fee = 1.0, dict.fromkeys(closes, 0.0), {}, {}, 0.0
    for day, weights in targets.iterrows():
        prices = closes.loc[day].dropna().to_dict()
        last_prices |= prices
        equity = curve[day] = balance + sum(shares[asset] * last_price for asset, last_price in last_prices.items())
        traded = sum(abs(weights[asset] * equity - shares[asset] * price) for asset, price in prices.items())
        fee = cost * traded if len(curve) > 1 else 0.0
        shares = {asset: quantity * (1 - fee / equity) for asset, quantity in shares.items()}
        shares |= {asset: weights[asset] * (equity - fee) / price for asset, price in prices.items()}
        balance = (equity - fee - sum(shares[asset] * last_price for asset, last_price in last_prices.items())) * (
            1 + cash
        ) ** (1 / 252)
    return pd.Series(curve)


@settings(max_examples=12, deadline=None)
@given(
    st.lists(st.floats(-1.5, 2), min_size=3, max_size=3),
    st.sampled_from(["signal", "regime", "probabilities"]),
    st.floats(0, 0.01),
    st.integers(0, 3),
    st.floats(-0.01, 0.1),
)
def test_rule_matches_reference_simulation(weights, on, cost, delay, cash):
    allocations = dict(zip(RULE, weights, strict=True))
    result = backtest(get_refits(), MARKET, allocations, on=on, cost=cost, delay=delay, cash=cash)
    targets = get_history().filter(like="p_") @ weights if on == "probabilities" else get_history()[on].map(allocations)
    curve = simulate_account(PRICES, targets.to_frame("close"), cost, delay, cash)
    np.testing.assert_allclose(result.equity.rule, curve, rtol=1e-10)
    rule, returns = result.strategies["rule"], curve.pct_change().dropna()
    assert (result.start, result.periods) == (curve.index[0].date(), len(returns))
    assert rule.annual_return == pytest.approx(curve.iloc[-1] ** (252 / len(returns)) - 1, abs=1e-9)
    assert rule.annual_volatility == pytest.approx(returns.std(ddof=0) * 252**0.5, abs=1e-8)
    assert rule.max_drawdown == pytest.approx((curve / curve.cummax()).min() - 1, abs=1e-9)


def test_baselines_turnover_and_sharpe_match_reference_simulation():
    result = backtest(get_history(), MARKET, [1, 0.6, 0.2], cash=0.03, target_volatility=0.1)
    market_returns = PRICES.close.pct_change()
    scale = (0.1 / np.sqrt(252 * (market_returns**2).ewm(halflife=11.2).mean())).clip(upper=1)
    is_above_average = (PRICES.close >= PRICES.close.rolling(200).mean()).astype(float)
    for name, targets in {
        "hold": 0 * scale + 1,
        "volatility_target": scale,
        "moving_average": is_above_average,
    }.items():
        curve = simulate_account(PRICES, targets[get_history().index].to_frame("close"), 0.001, 1, 0.03)
        np.testing.assert_allclose(result.equity[name], curve, rtol=1e-10)
    weight = get_history().signal.map(RULE).shift(1).dropna()
    market_return, interest = market_returns[weight.index], 1.03 ** (1 / 252) - 1
    drifted = (
        weight.shift(1) * (1 + market_return) / (1 + weight.shift(1) * market_return + (1 - weight.shift(1)) * interest)
    )
    rule, returns = result.strategies["rule"], result.returns.rule
    assert rule.turnover == pytest.approx((weight - drifted)[:-1].abs().sum() * 252 / result.periods)
    assert rule.sharpe.estimate == pytest.approx((returns.mean() - interest) / returns.std(ddof=0) * 252**0.5)


def test_basket_with_listing_halt_and_split_matches_reference_simulation():
    closes = pd.DataFrame({name: markets.make_price_frame(900, seed).close for seed, name in enumerate("ABC")})
    closes.iloc[:400, 1] = closes.iloc[500:520, 2] = closes.iloc[:500:17, 0] = np.nan
    unadjusted = closes.copy()
    unadjusted.iloc[600:, 2] /= 4
    basket = regimes.Basket(unadjusted, splits={"C": {closes.index[600].date(): 4}})
    allocations = pd.DataFrame({"A": [0.7, 0.3, -0.2], "B": [0.3, 0.3, 0], "C": [0.2, 0.4, 0.8]}, list(RULE))
    result = backtest(get_history(), basket, allocations, cost=0.002, cash=0.02)
    targets = allocations.loc[get_history().signal].set_axis(get_history().index)
    np.testing.assert_allclose(result.equity.rule, simulate_account(closes, targets, 0.002, 1, 0.02), rtol=1e-9)

    is_listed = closes.ffill().notna().loc[get_history().index]
    equal_weights = is_listed.div(is_listed.sum(axis="columns"), axis="index")
    result = backtest(get_history(), basket, RULE)
    for name, targets in {
        "hold": equal_weights,
        "rule": equal_weights.mul(get_history().signal.map(RULE), axis="index"),
    }.items():
        np.testing.assert_allclose(result.equity[name], simulate_account(closes, targets, 0.001, 1, 0), rtol=1e-9)
    with raises_error("unknown_asset", assets=["D"]):
        backtest(get_history(), basket, allocations.assign(D=0))


def test_difference_intervals_match_arch_bootstrap():
    result = backtest(get_history(), MARKET, RULE)

    def compute_differences(returns):
        curve = np.vstack(([1, 1], np.cumprod(1 + returns, axis=0)))
        drawdowns = (curve / np.maximum.accumulate(curve)).min(axis=0)
        return np.array([drawdowns, returns.std(axis=0) * 252**0.5]) @ [1, -1]

    returns = result.returns[["rule", "hold"]].to_numpy()
    difference = result.differences["hold"]
    for k, (interval, block) in enumerate([(difference.max_drawdown, 75), (difference.annual_volatility, 13)]):
        low, high = CircularBlockBootstrap(block, returns, seed=0).conf_int(compute_differences, 2000, "percentile")[
            :, k
        ]
        assert [interval.low, interval.high] == pytest.approx([low, high], abs=0.1 * (high - low))


def test_later_prices_change_no_earlier_equity():
    full_result, truncated_market = backtest(get_refits(), MARKET, RULE), MARKET.through("2003-06-30")
    truncated_result = backtest(regimes.refits(truncated_market, regimes.Recipe(starts=4)), truncated_market, RULE)
    pd.testing.assert_frame_equal(truncated_result.equity, full_result.equity[:"2003-06-30"])
    assert truncated_result == backtest(get_refits(), MARKET, RULE, end="2003-06-30")


def test_splits_and_bad_ticks_are_excluded_but_gap_returns_are_booked():
    corrupted, split = PRICES.copy(), PRICES.index[600]
    corrupted.iloc[400] *= 100
    corrupted.iloc[600:] /= 4
    corrupted = corrupted.drop(corrupted.index[700:760])
    clean = backtest(get_history(), MARKET, RULE).strategies["hold"]
    declared = backtest(get_history(), Market(corrupted, splits={split: 4}), [0, 0, 0], cash=0.05)
    assert declared.strategies["hold"].total_return == pytest.approx(clean.total_return)
    assert declared.strategies["hold"].annual_return == pytest.approx(clean.annual_return, rel=0.01)
    assert declared.strategies["rule"].annual_return == pytest.approx(0.05)
    assert PRICES.index[400] not in declared.equity.index
    assert (declared.notes[0].code, declared.notes[0].fields["dates"]) == ("jumps_excluded", [PRICES.index[400].date()])


def test_published_history_is_traded_on_its_first_fresh_rows():
    published = get_history()[::2].assign(uses_future_data=False, status="ok")
    published.iloc[5:9, published.columns.get_loc("status")] = "stale"
    restated = published.assign(signal="stress", uses_future_data=True)
    result = backtest(pd.concat([published, restated]).sort_index(kind="stable"), MARKET, RULE)
    targets = published[published.status == "ok"].signal.map(RULE).reindex(get_history().index).ffill()
    np.testing.assert_allclose(result.equity.rule, simulate_account(PRICES, targets.to_frame("close"), 0.001, 1, 0))


def test_varying_cash_rate_applies_from_the_close_at_which_it_is_known():
    rates = pd.Series([0.0, 0.05], [PRICES.index[0], PRICES.index[500]])
    rule_returns = backtest(get_history(), MARKET, [0, 0, 0], cash=rates).returns.rule
    assert rule_returns[PRICES.index[500:502]].tolist() == pytest.approx([0, 1.05 ** (1 / 252) - 1])


@pytest.mark.parametrize(
    ("overrides", "reason", "fields"),
    [
        ({"weights": {"calm": 1, "stress": 0}}, "missing_weights", {"missing": ["elevated"]}),
        ({"weights": {**RULE, "bull": 1}}, "unknown_regime", {"regime": "bull"}),
        ({"weights": {**RULE, "calm": np.nan}}, "weight_out_of_range", {"name": "calm", "value": "nan"}),
        ({"weights": [100, 60, 20]}, "weight_out_of_range", {"value": "100"}),
        ({"weights": [1, 0]}, "malformed_weights", {"states": list(RULE)}),
        ({"weights": {**RULE, "calm": {"SPY": 1}}}, "asset_weights_without_basket", {"name": "calm"}),
        ({"weights": [-10, -10, -10], "cost": 0.1}, "ruined", {"strategy": "rule"}),
        ({"delay": -1}, "invalid_backtest_option", {"parameter": "delay", "value": "-1"}),
        ({"cost": 10}, "invalid_backtest_option", {"parameter": "cost"}),
        ({"cash": 4}, "invalid_backtest_option", {"parameter": "cash"}),
        ({"start": "2030-01-01"}, "too_short_to_backtest", {"return_count": 0}),
    ],
)
def test_invalid_arguments_raise(overrides, reason, fields):
    with raises_error(reason, **fields):
        backtest(get_history(), MARKET, **{"weights": RULE, **overrides})


def test_in_sample_view_is_rejected_and_plain_fits_trade_only_out_of_sample():
    fit = regimes.adopted(get_refits())[-1]
    with raises_error("uses_future_data"):
        backtest(regimes.in_sample(fit, MARKET, "smoothed"), MARKET, RULE)
    for history in (fit, [fit]):
        assert backtest(history, MARKET, RULE).start > fit.trained_through


def test_findings_carry_their_values_and_make_up_the_verdict():
    result = backtest(get_history(), MARKET, RULE)
    performance, *comparisons = result.findings
    assert result.verdict == " ".join(result.findings)
    assert performance.fields["annual_return"] == result.strategies["rule"].annual_return
    assert [finding.fields for finding in comparisons] == [
        {"baseline": name, "sharpe_gain": result.differences[name].sharpe.estimate}
        for name in ("hold", "volatility_target")
    ]
