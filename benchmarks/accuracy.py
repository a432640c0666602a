"""Out-of-sample results: REGIMES_TEST_DATA=DIRECTORY python -m benchmarks.accuracy [SECTION ...]

Every result is walk-forward and deterministic. docs/evaluation.md lists the files that the directory must contain.
"""

import os
from datetime import date
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from arch import arch_model
from arch.data import wti

from benchmarks.timing import format_table, run_sections
from regime_service.sources.files import price_bars
from regimes import Input, Market, Recipe, adopted, follow, forecast, refits, walk_forward
from regimes.data.features import compute_features
from regimes.evaluation import har
from regimes.evaluation.input_ablation import compute_input_gains
from regimes.evaluation.scores import compute_qlike
from regimes.filtering.regime_probabilities import DAYS_PER_MONTH, forecast_state_probabilities
from tests.regimes.markets import (
    load_real_inputs,
    load_real_prices,
    load_real_table,
    make_iid_price_frame,
)
from tests.regimes.real_evaluations import (
    CRISIS_DATES,
    DEFAULT_RECIPE,
    END,
    START,
    compute_jump_change_rate,
    load_spx_market,
    refit_and_evaluate,
)

TUNING_STOCKS = ["AAPL", "GS", "KO", "WMT"]
# Regime changes per year by penalty, as Shu, Yu and Mulvey report for the S&P 500.
PUBLISHED_JUMP_RATES = {15: 2.7, 35: 1.7, 70: 0.8}

TAIL_HORIZONS = 5, 10, DAYS_PER_MONTH

SCORE_HEADERS = ["Log score", "QLIKE", "1% VaR breach rate"]
SIGNAL_HEADERS = ["Signal changes per year", "Days in stress", "Stress ÷ calm volatility"]


def get_data_directory():
    if not os.environ.get("REGIMES_TEST_DATA"):
        print("Set REGIMES_TEST_DATA to the directory of market files that docs/evaluation.md describes.")
        raise SystemExit
    return Path(os.environ["REGIMES_TEST_DATA"])


@cache
def evaluate_spx(data_directory, with_inputs, recipe):
    return refit_and_evaluate(load_spx_market(data_directory, with_inputs), recipe)


def count_stress_signals(data_directory, with_inputs=False, recipe=DEFAULT_RECIPE):
    """Count the crisis dates, and the days of 2017, on which the signal is stress."""
    walk_forward_fits, _ = evaluate_spx(data_directory, with_inputs, recipe)
    stress = walk_forward(walk_forward_fits, load_spx_market(data_directory, with_inputs)).signal == "stress"
    return int(stress[CRISIS_DATES].sum()), int(stress["2017"].sum())


def format_scores(scores):
    return [f"{scores.log_score:.4f}", f"{scores.qlike:.4f}", f"{scores.value_at_risk[0].rate:.2%}"]


def format_signal_statistics(evaluation):
    signal = evaluation.signal
    return [f"{signal.changes_per_year:.2f}", f"{signal.stress_share:.1%}", f"{signal.stress_over_calm or np.nan:.2f}"]


def benchmark_model_types():
    """S&P 500, 2005 to 2024-08-02, each model type with default settings."""
    data_directory, rows = get_data_directory(), []
    other_cases = [(model_type, False) for model_type in ("student_hmm", "gaussian_hmm", "gaussian_mixture", "jump")]
    for model_type, with_inputs in [(DEFAULT_RECIPE.kind, False), (DEFAULT_RECIPE.kind, True), *other_cases]:
        evaluation = evaluate_spx(data_directory, with_inputs, Recipe(kind=model_type))[1]
        crisis_count, false_alarm_count = count_stress_signals(data_directory, with_inputs, Recipe(kind=model_type))
        label = f"`{model_type}`" + (" + 5 inputs" if with_inputs else "")
        cells = [*format_scores(evaluation.scores), *format_signal_statistics(evaluation)]
        rows.append([label, *cells, f"{crisis_count} of {len(CRISIS_DATES)}", false_alarm_count])
    baselines = evaluate_spx(data_directory, False, DEFAULT_RECIPE)[1].baselines
    rows += [[f"`{name}`", *format_scores(baseline), *[""] * 5] for name, baseline in baselines.items()]
    return format_table(["Model", *SCORE_HEADERS, *SIGNAL_HEADERS, "Crises in stress", "2017 days in stress"], rows)


def benchmark_inputs():
    """S&P 500, 2005 to 2024-08-02: the gain from each input of the default model, with 95% intervals."""
    data_directory = get_data_directory()
    evaluation = evaluate_spx(data_directory, True, DEFAULT_RECIPE)[1]
    spx_prices = load_spx_market(data_directory).prices
    input_gains = {f"`{name}`": gain for name, gain in evaluation.inputs.items()}
    input_gains["All five"] = evaluation.inputs_together
    noise_series = [
        pd.Series(np.random.default_rng(seed).standard_normal(len(spx_prices)), spx_prices.index) for seed in range(5)
    ]
    alternatives = {
        "The four without VIX": load_real_inputs(data_directory),
        **{f"White noise, seed {seed}": {"noise": Input(noise, "level", 1)} for seed, noise in enumerate(noise_series)},
        "A random walk": {"noise": Input(noise_series[0].cumsum(), "change", 1)},
    }
    for label, input_series in alternatives.items():
        market = Market(spx_prices, input_series)
        input_gains[label] = compute_input_gains(adopted(refits(market, start=START)), market, START)[1]

    def format_interval(gain, format_spec):
        return f"{gain.estimate:{format_spec}} ({gain.low:{format_spec}} to {gain.high:{format_spec}})"

    rows = [
        [name, format_interval(gain.qlike_gain, "+.3f"), format_interval(gain.stress_gain, "+.1%")]
        for name, gain in input_gains.items()
    ]
    return format_table(["Input", "QLIKE gain", "Log loss reduction for entering stress within a month"], rows)


@cache
def load_main_markets(data_directory):
    """Return (market, first date scored, default walk-forward fits) for each market that is not a stock."""
    spx_prices = load_spx_market(data_directory).prices
    excess_returns = load_real_table(data_directory / "prices" / "french_factors.csv")["Mkt-RF"]
    cases = {
        "S&P 500": (spx_prices, 2005),
        "S&P 500, closes only": (spx_prices[["close"]], 2005),
        "S&P 500 to 2004": (spx_prices[:"2004"], 1995),
        "HYG": (load_real_prices(data_directory, "HYG"), 2011),
        "Gold": (load_real_prices(data_directory, "gold_futures"), 2010),
        "Crude oil": (load_real_prices(data_directory, "crude_futures"), 2005),
        "GBP/USD": (load_real_prices(data_directory, "GBPUSD_yahoo"), 2008),
        "SPY": (load_real_prices(data_directory, "SPY")[:-1], 2005),  # The last bar is unfinished.
        "US market factor": ((1 + excess_returns["1983":] / 100).cumprod().to_frame("close"), 2005),
        "FTSE 100": (load_real_prices(data_directory, "FTSE"), 2014),
        "CSI 300": (load_real_prices(data_directory, "CSI300"), 2014),
        "BIST 100": (load_real_prices(data_directory, "BIST100"), 2019),
        "AUD/CAD": (load_real_prices(data_directory, "AUDCAD"), 2014),
        "VIX": (load_real_prices(data_directory, "VIX"), 2005),
        "DAX": (price_bars(load_real_table(data_directory / "user_files" / "investing_fr_DAX.csv")), 2020),
    }
    markets_with_start = {label: (Market(prices), date(year, 1, 1)) for label, (prices, year) in cases.items()}
    return {
        label: (market, start, refits(market, start=start)) for label, (market, start) in markets_with_start.items()
    }


def compute_monthly_gains(walk_forward_fits, market, start):
    """Return each baseline's QLIKE minus the model's, for the mean squared return over 21 bars from every close."""
    qlike_gains = []
    for segment in follow(adopted(walk_forward_fits), market).legs:
        fit, first_index, has_return = segment.fit, segment.bars.start, ~np.isnan(segment.next_returns)
        training_returns = segment.get_training_returns()
        garch = arch_model(
            100 * np.concatenate((training_returns, segment.next_returns[has_return])), o=1, dist="t", rescale=False
        )
        fitted = garch.fit(last_obs=len(training_returns), disp="off", show_warning=False)
        garch_forecast = fitted.forecast(horizon=DAYS_PER_MONTH, start=len(training_returns) - 1)
        gjr_variance = garch_forecast.variance.mean(axis=1).to_numpy() / 1e4
        features = compute_features(market, har.FEATURE_COLUMNS, fit.periods_per_year)
        training_start = np.searchsorted(features.times, np.datetime64(fit.trained_from).astype(int))
        _, har_volatility, training_count = har.compute_har_volatility(
            features,
            training_start,
            first_index,
            segment.bars.stop + DAYS_PER_MONTH,
            fit.periods_per_year,
            DAYS_PER_MONTH,
        )
        for row in range(len(has_return)):
            future_returns = segment.features.scored_returns[first_index + row + 1 :][:DAYS_PER_MONTH]
            if len(future_returns) < DAYS_PER_MONTH or segment.times[row].astype("M8[D]") < np.datetime64(start):
                continue
            weights, covariates = segment.predictive.weights[row], segment.covariates[row]
            probabilities = forecast_state_probabilities(fit, weights, covariates, DAYS_PER_MONTH)[0]
            cumulative_variances = fit.parameters.compute_cumulative_moments(probabilities, covariates)[1]
            realised, offset = np.sqrt(np.nanmean(future_returns**2)), has_return[:row].sum()
            baseline_variances = np.array([gjr_variance[offset], har_volatility[training_count + offset] ** 2])
            model_qlike = compute_qlike(cumulative_variances[-1] / DAYS_PER_MONTH, realised)
            qlike_gains.append(compute_qlike(baseline_variances, realised) - model_qlike)
    return np.nanmean(qlike_gains, axis=0)


GAIN_HEADERS = [
    "1 day vs GJR-GARCH-t",
    "1 day vs HAR",
    "21 days vs GJR-GARCH-t",
    "21 days vs HAR",
    "1 day vs `student_hmm`",
]


@cache
def compute_gains(market, start):
    """Return the default model's QLIKE gains, and the 1% value at risk breach rates of the model and each baseline."""
    walk_forward_fits, evaluation = refit_and_evaluate(market, start=start)
    student_volatility = walk_forward(refits(market, Recipe(kind="student_hmm"), start=start), market).next_volatility
    outcomes = compute_features(
        market, har.FEATURE_COLUMNS, adopted(walk_forward_fits)[-1].periods_per_year
    ).scored_returns
    next_returns = pd.Series(outcomes, market.bars.times.astype("datetime64[D]")).shift(-1)
    student_gain = (
        compute_qlike(student_volatility**2, next_returns)[str(evaluation.start) :].mean() - evaluation.scores.qlike
    )
    baselines = [evaluation.baselines[name] for name in ("gjr_garch_t", "har")]
    gain_values = [
        *(baseline.qlike_gain.estimate for baseline in baselines),
        *compute_monthly_gains(walk_forward_fits, market, start),
        student_gain,
    ]
    return gain_values, [scores.value_at_risk[0].rate for scores in (evaluation.scores, *baselines)]


def format_gain_table(results):
    """Format the results of `compute_gains` by label, with their mean, median, win counts and breach rates."""
    gains, breach_rates = (np.array(part) for part in zip(*results.values(), strict=True))
    summaries = {"Mean": gains.mean(axis=0), "Median": np.median(gains, axis=0)}
    rows = [
        [label, *(f"{gain:+.3f}" for gain in row)]
        for label, row in (dict(zip(results, gains, strict=True)) | summaries).items()
    ]
    table = format_table(["Market", *GAIN_HEADERS], [*rows, [f"Ahead, of {len(gains)}", *(gains > 0).sum(axis=0)]])
    breach_summary = "1% value at risk breach rate: {:.2%}; GJR-GARCH-t {:.2%}; HAR {:.2%}"
    return f"{table}\n\n{breach_summary.format(*breach_rates.mean(axis=0))}"


def benchmark_markets():
    """The default model's QLIKE gains on indices, currencies and commodities. The first nine are tuning markets."""
    markets = load_main_markets(get_data_directory())
    return format_gain_table(
        {f"{label}, from {start.year}": compute_gains(market, start) for label, (market, start, _) in markets.items()}
    )


def benchmark_stocks():
    """The default model's QLIKE gains on single stocks that were not used in tuning."""
    data_directory = get_data_directory()
    stock_prices = load_real_table(data_directory / "prices" / "stocks_50.csv")
    cases = {
        "GE": (load_real_prices(data_directory, "GE"), 2012),
        "Tesla": (price_bars(load_real_table(data_directory / "user_files" / "nasdaq_com_TSLA.csv")), 2015),
        **{
            name: (price_bars(stock_prices, name).dropna(), 2015)
            for name in stock_prices.columns.drop(TUNING_STOCKS)[::3]
        },
    }
    return format_gain_table(
        {
            f"{label}, from {year}": compute_gains(Market(prices), date(year, 1, 1))
            for label, (prices, year) in cases.items()
        }
    )


def benchmark_other_series():
    """The default model's one-step gain over GJR-GARCH-t on weekly bars, monthly bars and crude oil."""
    spx_prices, rows = load_real_prices(get_data_directory(), "SPX")["1950":END], []
    weekly = (
        spx_prices["1965":].resample("W-FRI").agg({"close": "last", "high": "max", "low": "min"}).dropna(subset="close")
    )
    cases = [
        ("S&P 500, weekly", 1995, weekly),
        ("S&P 500, monthly closes", 1975, spx_prices[["close"]].resample("ME").last()),
        ("USD/KRW, monthly", 2005, load_real_prices(get_data_directory(), "USDKRW_monthly")),
        ("WTI crude oil, closes only", 1995, wti.load().dropna().set_axis(["close"], axis=1)),
    ]
    for label, year, prices in cases:
        evaluation = refit_and_evaluate(Market(prices), start=date(year, 1, 1))[1]
        baseline = evaluation.baselines["gjr_garch_t"]
        cells = [f"{gain.estimate:+.3f}" for gain in (baseline.log_score_gain, baseline.qlike_gain)]
        rows.append(
            [
                f"{label}, from {year}",
                *cells,
                format_scores(evaluation.scores)[2],
                *format_signal_statistics(evaluation),
            ]
        )
    return format_table(["Market", "Log score gain", "QLIKE gain", SCORE_HEADERS[2], *SIGNAL_HEADERS], rows)


def compute_breaches(walk_forward_fits, market, start, stride):
    """Return (forecasts, 3, 3) flags: at each of `TAIL_HORIZONS`, the return is < 1%, < 5% and > 95% quantile."""
    closes = market.prices.close.dropna()
    log_closes, fits, rows = np.log(closes.where(closes > 0)), adopted(walk_forward_fits), []
    for fit, next_fit_date in zip(fits, [*(fit.trained_through for fit in fits[1:]), date.max], strict=True):
        checkpoint = None
        for bar in range(0, len(log_closes) - DAYS_PER_MONTH, stride):
            if max(fit.trained_through, start) <= (day := log_closes.index[bar].date()) < next_fit_date:
                checkpoint = follow([fit], market.through(day), after=checkpoint).checkpoint
                steps = forecast(fit, checkpoint, DAYS_PER_MONTH, seed=bar, simulations=2000).steps
                outcomes = [
                    (log_closes.iloc[bar + horizon] - log_closes.iloc[bar], steps[horizon - 1].quantiles)
                    for horizon in TAIL_HORIZONS
                ]
                rows.append(
                    [
                        [log_return < quantiles["1%"], log_return < quantiles["5%"], log_return > quantiles["95%"]]
                        for log_return, quantiles in outcomes
                    ]
                )
    return np.array(rows)


def benchmark_tails():
    """Breach rates of the default model's 5, 10 and 21-day return quantiles, from every fifth close."""
    breaches_by_market = {
        label: compute_breaches(walk_forward_fits, market, start, 5)
        for label, (market, start, walk_forward_fits) in load_main_markets(get_data_directory()).items()
    }
    cases = breaches_by_market | {"Pooled": np.concatenate(list(breaches_by_market.values()))}
    rows = [
        [label, len(breaches), *(", ".join(f"{rate:.1%}" for rate in rates) for rates in breaches.mean(axis=0).T)]
        for label, breaches in cases.items()
    ]
    return format_table(["Market", "Forecasts", "Below 1%", "Below 5%", "Above 95%"], rows)


def benchmark_sanity_checks():
    """The default model's signal on i.i.d. noise, and regime agreement between an exchange rate and its reciprocal."""

    def compute_walk_forward_history(prices):
        market = Market(prices)
        return walk_forward(refits(market), market)

    rows = []
    for label, degrees_of_freedom in {"Normal noise": np.inf, "Student-t noise, 4 degrees of freedom": 4}.items():
        frames = [make_iid_price_frame(2500, seed, degrees_of_freedom) for seed in range(10)]
        signal = pd.concat(
            [
                compute_walk_forward_history(frame if seed % 2 else frame[["close"]]).signal
                for seed, frame in enumerate(frames)
            ]
        )
        rows += [
            [f"{label}: days signalled `{name}`", f"{np.mean(signal == name):.1%}"] for name in ("stress", "elevated")
        ]
    for name in ("AUDCAD", "USDKRW_monthly"):
        prices = load_real_prices(get_data_directory(), name)
        inverse = (1 / prices).rename(columns={"high": "low", "low": "high"})
        agreement = np.mean(compute_walk_forward_history(prices).regime == compute_walk_forward_history(inverse).regime)
        rows.append([f"{name}: same regime as its reciprocal", f"{agreement:.1%}"])
    return format_table(["Case", "Share"], rows)


def benchmark_jump():
    """The jump model with two states, 3,000 days and two refits per year: French's market factor, 1990-2023."""
    rows = [
        [penalty, f"{compute_jump_change_rate(get_data_directory(), penalty):.2f}", published_rate]
        for penalty, published_rate in PUBLISHED_JUMP_RATES.items()
    ]
    return format_table(["Penalty", "Regime changes per year", "Reported for the S&P 500"], rows)


if __name__ == "__main__":
    run_sections(
        __doc__,
        {
            "kinds": benchmark_model_types,
            "inputs": benchmark_inputs,
            "markets": benchmark_markets,
            "stocks": benchmark_stocks,
            "others": benchmark_other_series,
            "tails": benchmark_tails,
            "meaning": benchmark_sanity_checks,
            "jump": benchmark_jump,
        },
    )
