"""The default signal, walk-forward: REGIMES_TEST_DATA=DIRECTORY python -m benchmarks.signal_rule [SECTION ...]

A quiet month has under 1.2 times the baseline volatility over the next 21 trading days. Shares of stress days are
pooled over the days of all markets, and changes per year are averaged over markets.
"""

from datetime import date
from functools import cache

import numpy as np
import pandas as pd

from benchmarks.accuracy import TUNING_STOCKS, get_data_directory
from benchmarks.timing import format_table, run_sections
from regime_service.sources.files import price_bars
from regimes import Market, Recipe, SignalRule, adopted, backtest, follow, refits
from regimes.data.spacing import convert_days_to_bars
from regimes.models.volatility_hmm.returns import compute_ewma_volatility
from tests.regimes.markets import load_real_prices, load_real_table
from tests.regimes.real_evaluations import CRISIS_DATES, START, load_spx_market

RULES = {"default": SignalRule(), "`hold` 10": SignalRule(hold=10)}  # The second was the default of 0.2.0.
ALLOCATION_FIRST_YEARS = {"SPY": 2005, "HYG": 2011, "gold_futures": 2010, "FTSE": 2014, "CSI300": 2014, "BIST100": 2019}
HEADERS = [
    "Changes a year",
    "Days in stress",
    "Days calm",
    "Stress days with a posterior under 5%",
    "Stress days before a quiet month",
    "Elevated days with a risk under 5%",
    "Lowest stress ÷ calm volatility",
]


@cache
def load_pools():
    """Return the (market, first year scored) pairs of each pool."""
    directory = get_data_directory()
    stocks = load_real_table(directory / "prices" / "stocks_50.csv").drop(columns=TUNING_STOCKS)
    hourly_bitcoin = pd.read_csv(directory / "intraday" / "BTCUSDT_1h.csv", index_col=0, parse_dates=True)

    def load_file(path):
        return price_bars(load_real_table(directory / path))

    first_years = {"FTSE": 2014, "CSI300": 2014, "BIST100": 2019, "AUDCAD": 2014, "VIX": 2005, "GE": 2012}
    pools = {
        "Validation": [
            *((load_real_prices(directory, name), year) for name, year in first_years.items()),
            (load_file("more_user_files/wsj_DAX.csv"), 2006),
            (load_file("user_files/nasdaq_com_TSLA.csv"), 2015),
            (hourly_bitcoin.tz_localize(None).resample("D").last().dropna(), 2019),
        ],
        "Test": [
            (load_real_prices(directory, "SPX")["1950":"1982"], 1955),
            (load_file("more_user_files/ariva_semicolon_DAX.csv")[:"2001"], 1993),
            *((price_bars(stocks, name).dropna(), 2015) for name in stocks.columns[3::6]),
        ],
    }
    return {name: [(Market(prices), year) for prices, year in pool] for name, pool in pools.items()}


def compute_rows(fits, market, year, rule):
    """Return the signal under `rule` from `year`, with the returns that followed each close."""
    fits = [fit.model_copy(update={"recipe": fit.recipe.model_copy(update={"signal": rule})}) for fit in fits]
    track, periods_per_year = follow(fits, market), fits[-1].periods_per_year
    next_returns = np.concatenate([segment.next_returns for segment in track.legs])
    baselines = [
        np.full(
            len(segment.times), np.median(compute_ewma_volatility(segment.get_training_returns(), periods_per_year))
        )
        for segment in track.legs
    ]
    rows = track.rows.assign(square=next_returns**2, periods_per_year=periods_per_year)
    month = pd.api.indexers.FixedForwardWindowIndexer(window_size=convert_days_to_bars(21, periods_per_year))
    month_volatility = np.sqrt(rows.square.rolling(month, min_periods=15).mean())
    return rows.assign(is_quiet=month_volatility < 1.2 * np.concatenate(baselines))[str(year) :]


def format_statistics(histories):
    pooled = pd.concat(histories)
    stress, elevated = pooled[pooled.signal == "stress"], pooled[pooled.signal == "elevated"]
    changes = [(rows.signal != rows.signal.shift())[1:].mean() * rows.periods_per_year.iloc[0] for rows in histories]
    variances = pd.DataFrame([rows.groupby("signal").square.mean() for rows in histories])
    shares = [len(stress) / len(pooled), (pooled.signal == "calm").mean(), (stress.p_stress < 0.05).mean()]
    return [
        f"{np.mean(changes):.1f}",
        *(f"{share:.1%}" for share in (*shares, stress.is_quiet.mean(), (elevated.p_calm > 0.95).mean())),
        f"{np.sqrt(variances.stress / variances.calm).min():.2f}",
    ]


def compare_rules(label, pool, recipe):
    """Return a table row for each of `RULES`. The fits do not depend on the rule."""
    cases = [(adopted(refits(market, recipe, start=date(year, 1, 1))), market, year) for market, year in pool]
    return [
        [label, name, *format_statistics([compute_rows(*case, rule) for case in cases])] for name, rule in RULES.items()
    ]


def benchmark_default_model():
    """The default model. The validation pool was consulted in choosing the rule, and the test pool was not."""
    pools = load_pools()
    pools = pools | {"Bitcoin": pools["Validation"][-1:], "S&P 500": [(load_spx_market(get_data_directory()), 2005)]}
    rows = [row for label, pool in pools.items() for row in compare_rules(label, pool, Recipe())]
    return format_table(["Markets", "Rule", *HEADERS], rows)


def benchmark_model_types():
    """The other model types, on the validation pool."""
    kinds = "student_hmm", "gaussian_hmm", "gaussian_mixture", "jump", "switching_regression"
    rows = [row for kind in kinds for row in compare_rules(f"`{kind}`", load_pools()["Validation"], Recipe(kind=kind))]
    return format_table(["Model", "Rule", *HEADERS], rows)


def benchmark_crises():
    """The S&P 500: for each crisis date, the first day of the run of `stress` that contains it."""
    market = load_spx_market(get_data_directory())
    fits, rows = adopted(refits(market, start=START)), []
    for name, rule in RULES.items():
        is_stress = compute_rows(fits, market, START.year, rule).signal == "stress"
        entries = is_stress.index[is_stress & ~is_stress.shift(fill_value=False)]
        rows.append([name, *(entries[entries <= day][-1].date() if is_stress[day] else "-" for day in CRISIS_DATES)])
    return format_table(["Rule", *CRISIS_DATES], rows)


def benchmark_allocation():
    """Holding 1, 0.6 and 0.2 by the signal, and two baselines: medians over six markets."""
    weights, results = {"calm": 1.0, "elevated": 0.6, "stress": 0.2}, []
    for name, year in ALLOCATION_FIRST_YEARS.items():
        market, start = Market(load_real_prices(get_data_directory(), name)), date(year, 1, 1)
        results.append(backtest(refits(market, start=start), market, weights, start=start).strategies)
    rows = []
    for name in ("rule", "volatility_target", "hold"):
        strategies = [result[name] for result in results]
        sharpe, drawdown, trade_count = np.median(
            [(strategy.sharpe.estimate, strategy.max_drawdown, strategy.trades_per_year) for strategy in strategies], 0
        )
        rows.append([f"`{name}`", f"{sharpe:.2f}", f"{drawdown:.0%}", f"{trade_count:.0f}"])
    return format_table(["Strategy", "Sharpe ratio", "Maximum drawdown", "Trades a year"], rows)


if __name__ == "__main__":
    run_sections(
        __doc__,
        {
            "default": benchmark_default_model,
            "crises": benchmark_crises,
            "kinds": benchmark_model_types,
            "allocation": benchmark_allocation,
        },
    )
