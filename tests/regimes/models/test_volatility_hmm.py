"""The volatility HMM, on markets simulated from the equations in docs/models.md and on edge cases."""

from datetime import date
from functools import cache

import numpy as np
import pandas as pd
import pytest
from arch.data import sp500
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from regimes import Input, Market, Recipe, evaluate, fit, follow, forecast, in_sample, refits, walk_forward
from regimes.fitting.training import build_training_set
from regimes.models.volatility_hmm.posterior import VolatilityPosterior
from regimes.uncertainty import credible_intervals
from tests.regimes import markets

TRUE_DYNAMICS = {"fast_persistence": 0.88, "fast_deviation": 0.11, "fast_leverage": 0.1, "slow_odds": 0.006}
DEGREES_OF_FREEDOM, DRIVER_EFFECT = 9, 0.6


@cache
def simulate_market(bars, seed=0):
    """Return prices, inputs (a driver, a volatility proxy and a useless series) and the true volatility."""
    rng, steps = np.random.default_rng(seed), np.arange(-3, 5)
    driver, useless = lfilter([np.sqrt(1 - 0.97**2)], [1, -0.97], rng.normal(size=(2, bars)))
    variance = (TRUE_DYNAMICS["fast_deviation"] / 0.2) ** 2
    slow, fast, returns, volatility = 0, 0, np.empty(bars), np.empty(bars)

    def compute_shock(t):
        z = returns[t] / (0.008 * np.exp(0.2 * fast + 0.4 * slow))
        return z / np.sqrt(1 + z**2 / 16)

    for t in range(bars):
        volatility[t] = 0.008 * np.exp(0.2 * fast + 0.4 * slow)
        returns[t] = volatility[t] * rng.standard_t(DEGREES_OF_FREEDOM) * np.sqrt(1 - 2 / DEGREES_OF_FREEDOM)
        up = np.exp(-0.5 * slow - 0.5 * compute_shock(t))
        odds = np.array(
            [TRUE_DYNAMICS["slow_odds"] / up * (slow > -3), 1, TRUE_DYNAMICS["slow_odds"] * up * (slow < 4)]
        )
        slow += rng.choice([-1, 0, 1], p=odds / odds.sum())
        fast_mean = TRUE_DYNAMICS["fast_persistence"] * fast - TRUE_DYNAMICS["fast_leverage"] / 0.2 * compute_shock(t)
        odds = np.exp(-((steps - fast_mean) ** 2) / (2 * variance) + DRIVER_EFFECT * driver[t] * steps)
        fast = rng.choice(steps, p=odds / odds.sum())

    prices = markets.make_prices_from_returns(returns)
    excess_range = (
        np.sqrt((volatility * np.exp(0.35 * rng.normal(size=bars))) ** 2 * 2 + returns**2) - np.abs(returns)
    ) / 2
    ends = np.array([prices.close, prices.close * np.exp(-returns)])
    prices = prices.assign(high=ends.max(axis=0) * np.exp(excess_range), low=ends.min(axis=0) * np.exp(-excess_range))
    series = {"driver": driver, "useless": useless, "proxy": np.log(volatility) + 0.15 * rng.normal(size=bars)}
    return (
        prices,
        {name: Input(pd.Series(values, prices.index), "level", 0) for name, values in series.items()},
        volatility,
    )


def make_market(*names, bars=5000):
    prices, inputs, _ = simulate_market(5000)
    return Market(prices[:bars], {name: inputs[name] for name in names})


def make_six_day_market(bars=2400):
    """Return a market with autocorrelated returns and a short session on Sundays."""
    days = pd.bdate_range("2001-03-01", periods=bars, freq="C", weekmask="Sun Mon Tue Wed Thu Fri")
    shocks = np.log(markets.make_price_frame(bars).close).diff().fillna(0).to_numpy() * np.where(
        days.day_of_week == 6, 0.3, 1
    )
    return Market(pd.DataFrame({"close": 100 * np.exp(lfilter([1], [1, -0.4], shocks).cumsum())}, days))


def test_parameters_and_states_are_recovered():
    market = make_market("driver", "useless")
    model, volatility = fit(market), simulate_market(5000)[2]
    dynamics, (driver, useless) = model.parameters.dynamics, model.parameters.drivers
    assert model.recipe.kind == "volatility_hmm"
    assert dynamics.fast_persistence == pytest.approx(TRUE_DYNAMICS["fast_persistence"], abs=0.04)
    assert dynamics.fast_deviation == pytest.approx(TRUE_DYNAMICS["fast_deviation"], abs=0.03)
    assert dynamics.fast_leverage == pytest.approx(TRUE_DYNAMICS["fast_leverage"], abs=0.02)
    assert 0.4 < dynamics.slow_odds / TRUE_DYNAMICS["slow_odds"] < 2.5
    shape = model.parameters.shape
    assert 6 < np.sqrt(shape.left_degrees_of_freedom * shape.right_degrees_of_freedom) < 14
    assert (driver.slow + driver.fast, useless.slow + useless.fast) == pytest.approx((DRIVER_EFFECT, 0), abs=0.2)
    assert (model.parameters.returns.autoregression, model.parameters.returns.weekdays) == ((), ())

    true_labels = np.searchsorted([1.2, 1.8], volatility / model.parameters.returns.usual_volatility)
    for view, min_accuracy in {"filtered": 0.82, "smoothed": 0.86, "viterbi": 0.82}.items():
        labels = in_sample(model, market, view).regime.map(model.states.index).to_numpy()
        assert np.mean(labels == true_labels) > max(min_accuracy, np.bincount(true_labels).max() / len(true_labels)), (
            view
        )
        assert np.mean(np.abs(labels - true_labels) == 2) < 0.01


def test_default_tolerance_stops_within_two_nats_of_the_optimum():
    market = make_market("driver", "proxy", bars=2500)
    training, model = build_training_set(market, Recipe(), 2500), fit(market)
    posterior = VolatilityPosterior.from_sample(training.sample, model.parameters.returns, training.drivers, 252)
    approximate, optimum = (
        posterior.maximize(posterior.compute_initial_guess(), tolerance).point.value for tolerance in (0.4, 1e-6)
    )
    assert 0 <= optimum - approximate < 2
    assert fit(market, Recipe(starts=5)).diagnostics.starts_agreeing > 1


def test_optimizer_converges_on_short_and_iid_markets():
    for seed in range(40):
        prices = (markets.make_iid_price_frame if seed % 2 else markets.make_price_frame)(250 + 10 * seed, seed)
        assert fit(Market(prices[["close"]] if seed % 4 < 3 else prices)).diagnostics.iterations < 25


def test_gradient_matches_finite_differences():
    market = make_market("driver", "proxy", bars=400)
    training, model = build_training_set(market, Recipe(), 400), fit(market).parameters
    posterior = VolatilityPosterior.from_sample(training.sample, model.returns, training.drivers, 252)
    assert [proxy.column for proxy in posterior.proxies] == ["bar_range", "proxy"]
    point = (
        posterior.priors[0]
        + posterior.approximate_deviations
        * np.random.default_rng(0).normal(size=len(posterior.approximate_deviations))
        / 2
    )
    steps = 1e-6 * np.eye(len(point))
    differences = [
        (posterior.evaluate(point + step).value - posterior.evaluate(point - step).value) / 2e-6 for step in steps
    ]
    assert_allclose(posterior.evaluate(point).gradient, differences, atol=1e-4)


@pytest.mark.parametrize(
    "market", [make_market("driver", "proxy", bars=1500), make_six_day_market()], ids=["inputs", "week"]
)
def test_closed_form_forecast_matches_simulated_paths(market):
    model = fit(market)
    track = follow([model], market)
    runs = [forecast(model, track.checkpoint, 26, paths=1000, simulations=1000, seed=seed) for seed in range(15)]
    returns, regimes = (
        np.array([getattr(path, field) for run in runs for path in run.paths]) for field in ("returns", "regimes")
    )
    for bars in (1, 2, 6, 26):
        step, totals = runs[0].steps[bars - 1], returns[:, :bars].sum(axis=1)
        assert step.volatility == pytest.approx(totals.std(), rel=0.04)
        assert step.expected_return == pytest.approx(totals.mean(), abs=0.04 * step.volatility)
        assert step.stress_probability == pytest.approx((regimes[:, :bars] == "stress").any(axis=1).mean(), abs=0.012)
        shares = {name: np.mean(regimes[:, bars - 1] == name) for name in model.states}
        assert step.probabilities == pytest.approx(shares, abs=0.012)
    week, month = (runs[0].steps[round(days * model.periods_per_year / 252) - 1] for days in (5, 21))
    assert track.latest.stress_within_week == pytest.approx(week.stress_probability)
    assert track.latest.stress_within_month == pytest.approx(month.stress_probability)


def test_simulated_paths_have_a_leverage_effect():
    model = fit(make_market())
    result = forecast(model, follow([model], make_market()).checkpoint, 10, paths=1000, simulations=1000)
    returns = np.array([path.returns for path in result.paths])
    assert np.corrcoef(returns[:, :5].sum(axis=1), np.abs(returns[:, 5:]).sum(axis=1))[0, 1] < -0.15


def test_autoregression_and_weekday_factors_are_recovered():
    equation = fit(make_six_day_market()).parameters.returns
    assert sum(equation.autoregression) == pytest.approx(0.4, abs=0.07)
    factors = dict(equation.weekdays)
    assert factors[4] / factors[1] == pytest.approx(0.3, abs=0.08)


@pytest.mark.parametrize("columns", [["close"], ["close", "high", "low"]])
def test_iid_returns_have_no_regimes_and_get_a_note(columns):
    market = Market(markets.make_iid_price_frame(1500, 1)[columns])
    history, model = walk_forward(refits(market), market), fit(market)
    assert not (history.signal == "stress").any()
    assert np.mean(history.regime == "calm") > 0.95
    assert follow([model], market).latest.notes[0].code == "no_volatility_clustering"
    assert model.summaries[-1].annual_volatility > 1.8 * model.summaries[0].annual_volatility
    assert fit(make_market()).notes == []


def test_a_steady_accrual_is_calm():
    market = Market(markets.make_prices_from_returns(2e-4 + 1e-6 * np.random.default_rng(0).normal(size=600)))
    latest = follow([fit(market)], market).latest
    assert (latest.signal, latest.next_volatility) == ("calm", pytest.approx(1e-6, rel=0.2))


def test_a_price_and_its_reciprocal_have_the_same_regimes():
    prices = simulate_market(5000)[0][:1000]
    pair = Market(prices), Market((1 / prices).rename(columns={"high": "low", "low": "high"}))
    original, reciprocal = (in_sample(fit(market), market).filter(like="p_") for market in pair)
    assert_allclose(original, reciprocal, atol=1e-4)


@pytest.mark.parametrize("day", ["2013-10-28", "2018-06-12"])
def test_crash_after_calm_is_stress_on_closes_alone(day):
    close = sp500.load()["Close"][:day]
    fitted = fit(Market(close[:-1]))
    before = follow([fitted], Market(close)).latest
    assert before.regime == "calm" and before.signal != "stress"
    close.iloc[-1] = 0.92 * close.iloc[-2]
    assert follow([fitted], Market(close)).latest.signal == "stress"


def test_broken_peg_is_stress_with_higher_value_at_risk():
    close = np.round(3.6725 + 1e-4 * np.random.default_rng(0).normal(size=1200), 4)
    close[-1] *= 0.85
    market = Market(markets.make_prices_from_returns(np.zeros(1200)).assign(close=close))
    rows = walk_forward(refits(market), market)
    assert list(rows.index[rows.signal == "stress"]) == [rows.index[-1]]
    assert rows.value_at_risk.iloc[-1] > 5 * rows.value_at_risk.iloc[-2]
    assert follow([fit(market)], market).latest.signal == "stress"


def test_volatility_after_a_peg_breaks_is_that_of_the_float():
    returns = np.random.default_rng(0).normal(size=1300) * np.repeat([3e-5, 0.01], [1200, 100])
    returns[1200] = -0.15
    prices = markets.make_prices_from_returns(returns)
    market = Market(prices, confirmed=[prices.index[1200].date()])
    rows = walk_forward(refits(market), market)
    assert rows.next_volatility.iloc[-90:].between(0.005, 0.02).all()
    assert (rows.signal.iloc[-100:] == "stress").all()
    assert forecast(fit(market), market, 10).volatility == pytest.approx(0.01 * np.sqrt(10), rel=0.35)


def test_transient_driver_has_no_effect_on_forecasts():
    prices, inputs, _ = simulate_market(5000)
    noise = pd.Series(np.random.default_rng(0).normal(size=1500), prices.index[:1500])
    model = fit(Market(prices[:1500], {"driver": inputs["driver"], "noise": Input(noise, "level", 0)}))
    assert [driver.lasting for driver in model.parameters.drivers] == pytest.approx([0.97**5, 0], abs=0.07)


@pytest.mark.parametrize(
    "prices",
    [
        markets.make_price_frame(300),
        markets.make_price_frame(300, freq="W-FRI")[["close"]],
        markets.make_price_frame(150, freq="ME"),
        (markets.make_price_frame(900) / 100).round(2),
    ],
    ids=["short", "weekly", "monthly", "tick-bound"],
)
def test_fit_is_sound_on_short_and_coarse_data(prices):
    market = Market(prices)
    model = fit(market)
    assert (model.problems, model.diagnostics.converged) == ([], True)
    forecasts = follow([fit(market.through(prices.index[len(prices) // 2]))], market).rows.next_volatility
    returns = np.log(prices.close).diff().shift(-1)[forecasts.index]
    assert 0.4 < np.mean((returns / forecasts) ** 2) < 2


def test_evaluation_shows_gains_only_for_informative_inputs():
    market, start = make_market("driver", "proxy", "useless", bars=1600), date(2005, 1, 1)
    result = evaluate(refits(market, start=start), market, start)
    assert result.inputs["proxy"].log_score_gain.estimate > 0.001
    assert result.inputs_together.stress_gain.estimate > 0.03
    assert abs(result.inputs["useless"].qlike_gain.estimate) < 0.005
    assert result.baselines["har"].qlike < result.baselines["garch_t"].qlike
    assert "input_comparison" in [note.code for note in result.comparisons]


def test_credible_intervals_contain_the_estimates():
    market = make_market(bars=500)
    model = fit(market)
    result, transitions = credible_intervals(model, market, level=0.98, chains=2, draws=60), model.transitions()
    probabilities = follow([model], market).latest.probabilities
    for name in model.states:
        assert (
            result.expected_duration[name].low
            < transitions.expected_duration[name]
            < result.expected_duration[name].high
        )
        assert result.probabilities[name].low < probabilities[name] < result.probabilities[name].high
    assert result.acceptance > 0.5
