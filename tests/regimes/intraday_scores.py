"""Walk-forward scores on real intraday bars, for the tests and for benchmarks/intraday_accuracy.py."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import regimes

FIVE_MINUTE_MARKETS = ("EURUSD", "SPX500", "gold")  # Only the first chose settings.
_ZONE = "America/New_York"


class IntradayScores(NamedTuple):
    qlike_gain: float  # over GJR-GARCH-t with the same profile
    har_gain: float
    breach_rate: float  # of the 1% value at risk
    hourly_spread: float  # of the share of bars that are not in the calmest regime, between hours of the day


def load_rows(directory, name):
    if name == "Bitcoin":
        return pd.read_csv(directory / "intraday" / "BTCUSDT_1h.csv", index_col=0, parse_dates=True)
    if name == "SPX500 cash hours":
        return load_rows(directory, "SPX500").between_time("09:30", "15:55")
    return pd.read_parquet(directory / "intraday" / f"{name}_5min.parquet").tz_localize("UTC").tz_convert(_ZONE)


def score_intraday_bars(rows, bar, scored_count, training_count, **recipe_fields):
    """Score the last `scored_count` bars, with the default schedule of refits."""
    prices = regimes.Market(rows, bar=bar).prices.iloc[-scored_count - training_count :]
    market, start = regimes.Market(prices, bar=bar, dated="end"), prices.index[-scored_count]
    refits = list(regimes.refits(market, regimes.Recipe(**recipe_fields), start=start))
    evaluation, track = (
        regimes.evaluate(refits, market, start, horizons=1),
        regimes.follow(regimes.adopted(refits), market),
    )
    is_elevated = track.rows["regime"].loc[start:] != track.legs[0].fit.states[0]
    by_hour = is_elevated.groupby(is_elevated.index.hour).agg(["mean", "size"])
    shares = by_hour["mean"][by_hour["size"] > by_hour["size"].median() / 2]
    gains = (evaluation.baselines[name].qlike - evaluation.scores.qlike for name in ("gjr_garch_t", "har"))
    return IntradayScores(*gains, evaluation.validation.horizons[0].tails["1%"].rate, np.ptp(shares))


def score_daily_bars(rows, start="2009"):
    """Return the next day's QLIKE of the default with and without realized variance, and of a log HAR on it."""
    prices = regimes.Market(rows, day_end="17:00").prices
    returns = 100 * np.log(prices["close"]).diff()
    variances = {
        name: (100 * regimes.compute_history(frame, start=f"{start}-01-01")["next_volatility"]) ** 2
        for name, frame in {"with": prices, "without": prices.drop(columns="realized_variance")}.items()
    }
    variances["har"] = forecast_log_har(1e4 * prices["realized_variance"].ffill(), returns, int(start))
    table = pd.DataFrame(variances)
    return (np.log(table) + table.rdiv(returns.shift(-1) ** 2, axis="index")).dropna().mean()


def forecast_log_har(realized, returns, first_year):
    """Regress the next log realized variance on its means over a day, week and month, and on the negative return.

    It is refitted each year on all earlier days, and rescaled to their squared returns.
    """
    regressors = pd.DataFrame({days: np.log(realized.rolling(days).mean()) for days in (1, 5, 22)})
    regressors = regressors.assign(fall=(returns / realized**0.5).clip(upper=0), intercept=1.0).dropna()
    forecasts = []
    for year in range(first_year, regressors.index[-1].year + 1):
        training = regressors.loc[: str(year - 1)].iloc[:-1]
        slopes = np.linalg.lstsq(training, np.log(realized).shift(-1)[training.index])[0]
        scale = (returns.shift(-1) ** 2 / np.exp(training @ slopes)).mean()
        forecasts.append(scale * np.exp(regressors.loc[str(year)] @ slopes))
    return pd.concat(forecasts)
