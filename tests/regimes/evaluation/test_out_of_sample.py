"""`evaluate`, its baselines and its bootstrap, against independent computations."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from arch.bootstrap import CircularBlockBootstrap
from scipy import stats

from regimes import Market, Recipe, evaluate, refits, walk_forward
from regimes.evaluation.baselines import compute_garch_forecasts
from regimes.evaluation.bootstrap import compute_bootstrap_intervals
from regimes.models import MODEL_TYPES
from regimes.results import Evaluation
from tests.errors import raises_error
from tests.regimes import markets

MARKET = markets.make_market(1800)
START = MARKET.prices.index[900]


@pytest.fixture(scope="module")
def scheduled_refits():
    return refits(MARKET, Recipe(kind="gaussian_hmm", starts=4))


@pytest.fixture(scope="module")
def evaluation(scheduled_refits):
    return evaluate(scheduled_refits, MARKET, START.date())


@pytest.fixture(scope="module")
def rows(scheduled_refits):
    next_return = np.log(MARKET.prices.close).diff().shift(-1)
    return walk_forward(scheduled_refits, MARKET).assign(next_return=next_return)[START:].iloc[:-1]


def test_scores_match_the_walk_forward_rows(evaluation, rows):
    variance, percent = (100 * rows.next_volatility) ** 2, 100 * rows.next_return
    assert (evaluation.start, evaluation.periods) == (START.date(), len(rows))
    assert evaluation.scores.qlike == pytest.approx((np.log(variance) + percent**2 / variance).mean())
    assert evaluation.scores.value_at_risk[0].breaches == (rows.next_return < -rows.value_at_risk).sum()
    for labels, statistics in (rows.regime, evaluation.regime), (rows.signal, evaluation.signal):
        assert statistics.changes_per_year == pytest.approx(((labels != labels.shift()).sum() - 1) * 252 / len(rows))
        assert statistics.stress_share == pytest.approx((labels == "stress").mean())
        volatilities = np.sqrt(252 * (rows.next_return**2).groupby(labels).mean()).to_dict()
        assert {name: state.next_annual_volatility for name, state in statistics.states.items()} == pytest.approx(
            volatilities
        )


def test_true_model_beats_garch_in_scores_and_verdict(evaluation):
    assert evaluation.baselines["garch_t"].log_score_gain.estimate > 0
    assert "Against GARCH-t, the model wins" in evaluation.verdict


def test_de_risking_rule_trades_with_delay_and_costs(evaluation, rows):
    position = (rows.signal != "stress").astype(float).shift(1).dropna()
    returns = (1 + position * np.expm1(rows.next_return[position.index])) * (
        1 - 0.001 * position.diff().abs().fillna(0)
    )
    wealth, rule = returns.cumprod(), evaluation.strategies["de_risk"]
    assert rule.annual_return == pytest.approx(wealth.iloc[-1] ** (252 / len(wealth)) - 1)
    assert rule.max_drawdown == pytest.approx((wealth / wealth.cummax().clip(lower=1)).min() - 1)
    assert rule.sharpe.estimate == pytest.approx((returns.mean() - 1) / returns.std(ddof=0) * np.sqrt(252))
    assert rule.sharpe.low < rule.sharpe.estimate < rule.sharpe.high
    close = MARKET.prices.close
    is_above_average = (close >= close.rolling(200).mean()).shift(1)[position.index]
    assert evaluation.strategies["moving_average"].exposure == pytest.approx(is_above_average.mean())


def test_garch_baseline_matches_arch_and_has_no_look_ahead():
    returns = np.log(MARKET.prices.close).diff().dropna().to_numpy()
    forecasts = compute_garch_forecasts(returns[:1500], returns[1500:], "gjr_garch_t")
    reference_fit = arch_model(100 * returns, o=1, dist="t").fit(last_obs=1500, disp="off")
    variance, degrees_of_freedom = (
        reference_fit.forecast(start=1499).variance.to_numpy()[:-1, 0] / 1e4,
        reference_fit.params["nu"],
    )
    distribution = stats.t(
        degrees_of_freedom,
        reference_fit.params["mu"] / 100,
        np.sqrt(variance * (degrees_of_freedom - 2) / degrees_of_freedom),
    )
    np.testing.assert_allclose(forecasts.variance, variance, rtol=5e-3)
    np.testing.assert_allclose(forecasts.log_density, distribution.logpdf(returns[1500:]), atol=1e-2)
    truncated = compute_garch_forecasts(returns[:1500], returns[1500:1600], "gjr_garch_t")
    np.testing.assert_allclose(truncated.variance, forecasts.variance[:100], rtol=1e-9)


def test_intervals_match_arch_block_bootstrap():
    series = pd.Series(np.random.default_rng(0).normal(size=1600)).ewm(alpha=0.2).mean().to_numpy()
    expected = CircularBlockBootstrap(20, series, seed=0).conf_int(np.mean, method="percentile").ravel()
    (interval,) = compute_bootstrap_intervals(lambda means: means, series[None])
    np.testing.assert_allclose([interval.low, interval.high], expected, atol=0.01)


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_every_model_type_evaluates_on_monthly_bars_with_a_halt(kind):
    prices = markets.make_price_frame(130, freq="ME")[["close"]]
    prices.iloc[90:96] = prices.iloc[89]
    market = Market(prices)
    result = evaluate(refits(market, markets.make_recipe(kind, states=2, starts=2, jump_penalty=5)), market)
    assert Evaluation.model_validate_json(result.model_dump_json()) == result  # NaN would not survive the round trip


def test_start_after_last_price_raises(scheduled_refits):
    with raises_error("too_short_to_evaluate", return_count=0, start=date(2050, 1, 1)):
        evaluate(scheduled_refits, MARKET, date(2050, 1, 1))


@pytest.mark.long
def test_gaussian_hmm_loses_to_garch_on_sp500(data_directory):
    market, start = Market(markets.load_real_prices(data_directory, "SPX")[:"2024-08-02"]), date(2005, 1, 1)
    result = evaluate(refits(market, Recipe(kind="gaussian_hmm"), start=start), market, start)
    scores = [result.scores, result.baselines["garch_t"], result.baselines["gjr_garch_t"]]
    assert [entry.log_score for entry in scores] == pytest.approx([-1.348, -1.310, -1.294], abs=1e-3)
    assert [entry.qlike for entry in scores] == pytest.approx([0.899, 0.837, 0.806], abs=1e-3)
    assert "Against GJR-GARCH-t, the model loses by 0.05" in result.verdict
    assert result.validation.outcome == "understated" and result.validation.findings[0] in result.verdict
