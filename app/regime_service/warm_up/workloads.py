"""Small computations that together call every kernel with the argument types that the service uses."""

import gc
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
lazy import pandas as pd

from regime_service.warm_up.background import WorkloadName
from regimes.inference import factorial, forward_filter, smooth, viterbi
lazy import regimes
lazy from regimes.chains import MarkovChain, analyze
lazy from regimes.data.checks import check_series
lazy from regimes.markov.state_reduction import compute_stationary_distribution
lazy from regimes.models.options import MAX_STATES
lazy from regimes.models.volatility_hmm.multi_step import apply_path_feedback
lazy from regimes.uncertainty import credible_intervals

_BAR_COUNT = 2_500
# The recursions are compiled for each number of regimes and autoregressive order. Larger orders than these, and
# any order together with drivers, are rare and would triple the time.
_MAX_ORDER_BY_REGIME_COUNT = {2: 4, 3: 2, 4: 1}


def list_workloads() -> list[Callable[[], None]]:
    """Return independent workloads, the slowest first. Few kernels are shared, so they can run in parallel."""
    regime_counts = range(2, MAX_STATES + 1)
    sizes = [
        *(
            (count, order, False)
            for count in regime_counts
            for order in range(_MAX_ORDER_BY_REGIME_COUNT.get(count, 0) + 1)
        ),
        *((count, 0, True) for count in regime_counts),
    ]
    return [run_em_models, run_default_model, run_basket, *(partial(run_recursions, *size) for size in sizes)]


def run_recursions(regime_count: int, order: int, is_time_varying: bool) -> None:
    """Run the filter, smoother and Viterbi for one size of HMM."""
    state_count, row_count = regime_count ** (order + 1), 2
    shape = (row_count,) * is_time_varying + (regime_count, regime_count)
    arguments = (
        np.full(state_count, 1 / state_count),
        np.full(shape, 1 / regime_count),
        np.zeros((row_count, state_count)),
    )
    for algorithm in (forward_filter, smooth, viterbi):
        algorithm(*arguments, order=order)


def run_late_default_kernels() -> None:
    """Call the slowest-compiling kernels that a default fit reaches last."""
    size, state_count, slot_count = factorial.CHAIN_SIZE, factorial.STATE_COUNT, factorial.SLOT_COUNT
    uniform = np.full(state_count, 1 / state_count)
    chains = factorial.FactorialChains(np.ones((2, size)), np.ones((size, size)), np.zeros(2), 0.0, uniform)
    inputs = factorial.TransitionInputs(np.zeros((1, slot_count)), np.zeros((1, 2)), np.ones(1))
    result = factorial.FactorialFilterResult(
        np.ones((1, 2, slot_count)), np.ones((1, state_count)), np.ones((2, state_count)), np.ones((1, 1))
    )
    factorial.run_backward_pass(chains, inputs, np.ones((1, 1, slot_count)), result, np.ones((1, 1)))
    viterbi(np.full(3, 1 / 3), np.eye(3), np.zeros((1, 3)))
    compute_stationary_distribution(np.ones((state_count, state_count)))
    check_series("close", np.arange(_BAR_COUNT), np.arange(1.0, _BAR_COUNT + 1))  # The first fit interprets this one.


def run_sample_models() -> None:
    """Compile what the sample models need, the default model first."""
    run_late_default_kernels()
    market = regimes.Market(_simulate_prices())
    for kind in ("gaussian_hmm", "gaussian_mixture"):
        regimes.follow([regimes.fit(market, kind=kind, starts=4)], market).rows  # noqa: B018


def run_default_model() -> None:
    """Fit, serve and evaluate the default model type, and analyze an observed chain."""
    apply_path_feedback(np.ones(1), np.zeros(1), 1.0, 0.0, 0.0)  # Only a market whose returns reverse reaches it.
    run_late_default_kernels()
    market = _simulate_market()
    _run_model(market)
    _run_model(regimes.Market(market.prices[["close"]]))
    refits = regimes.refits(market, regimes.Recipe(), start=market.prices.index[-300].date())
    regimes.evaluate(refits, market)
    regimes.backtest(refits, market, {"calm": 1.0, "elevated": 0.5, "stress": 0.0})
    hours = pd.date_range("2020-01-01", periods=_BAR_COUNT, freq="h", tz="UTC")
    regimes.fit(regimes.Market(_simulate_prices().set_axis(hours), bar="1h"))
    chain = MarkovChain([[0.5, 0.5], [0.5, 0.5]])
    chain.simulate(2, "0")
    analyze(chain)


def run_em_models() -> None:
    """Fit and serve every other model type, with two regimes."""
    market = _simulate_market()
    for data in (market, regimes.Market(market.prices)):
        credible_intervals(_run_model(data, kind="gaussian_hmm"), data, chains=2, draws=50, burn_in=0)
    _run_model(market, kind="gaussian_hmm", drivers=["spread"])
    _run_model(market, kind="switching_regression", order=1)
    for kind in ("gaussian_mixture", "student_hmm", "jump"):
        _run_model(market, kind=kind)
    for criterion in ("trend", "level"):
        _run_model(market, by=criterion)
    panel = regimes.Panel({"return": regimes.Input(market.prices["close"], "log_return", 0), **market.inputs})
    for criterion in ("cycle", "cluster"):
        regimes.follow([regimes.fit(panel, by=criterion)], panel)


def run_basket() -> None:
    """Forecast the covariance and risk of a basket, with regimes of volatility and of correlation."""
    closes = _simulate_prices()["close"]
    basket = regimes.Basket(pd.DataFrame({"a": closes, "b": closes.shift(5)})[:300])
    for recipe in (regimes.Recipe(), regimes.Recipe(by="correlation")):
        basket.walk_forward(recipe=recipe).forecast.portfolio({"a": 0.5, "b": 0.5}, horizon=5)


def prepare_process() -> None:
    """Configure a process that only compiles."""
    logging.getLogger("regimes").setLevel(logging.ERROR)
    gc.set_threshold(200_000)  # Numba allocates heavily, and frees little.


FIRST_RUN_WORKLOADS: dict[WorkloadName, Callable[[], None]] = {
    "default-fit": run_late_default_kernels,
    "samples": run_sample_models,
}


def _run_model(market: regimes.Market, **recipe_fields: Any) -> regimes.Fit:
    """Fit two regimes, and compute each view of them that the service offers."""
    fit = regimes.fit(market, states=2, starts=4, **recipe_fields)
    track = regimes.follow([fit], market)
    track.rows  # noqa: B018
    regimes.forecast(fit, track.checkpoint, 5, paths=1)
    regimes.what_if(fit, market, [-0.01])
    for view in ("filtered", "smoothed", "viterbi"):
        regimes.in_sample(fit, market, view)
    return fit


def _simulate_prices() -> pd.DataFrame:
    generator = np.random.default_rng(0)
    volatilities = np.resize(np.repeat([0.005, 0.02, 0.01], 100), _BAR_COUNT)
    closes = 100 * np.exp(generator.normal(0, volatilities).cumsum())
    ranges = np.exp(np.abs(generator.normal(0, volatilities)))
    dates = pd.bdate_range("2010-01-04", periods=_BAR_COUNT)
    return pd.DataFrame({"close": closes, "high": closes * ranges, "low": closes / ranges}, dates)


def _simulate_market() -> regimes.Market:
    """Return prices and an input with missing values, which have kernels of their own."""
    prices, noise = _simulate_prices(), np.random.default_rng(1).standard_normal(_BAR_COUNT)
    spread = pd.Series(np.where(noise > 1, np.nan, noise), prices.index)
    return regimes.Market(prices, {"spread": regimes.Input(spread, "level", 1)})
