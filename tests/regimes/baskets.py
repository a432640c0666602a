"""Generated baskets whose true covariance is known, real ones, and a score for forecasts of their correlation."""

import numpy as np
import pandas as pd

from tests.regimes.markets import load_real_prices, load_real_series


def make_basket_prices(assets=4, bars=900, seed=0, end="2023-12-29"):
    """Return prices and a function from a bar to its true covariance. Stress triples the factor's volatility."""
    rng = np.random.default_rng(seed)
    stress = np.arange(bars) % 200 >= 150
    factor_volatility = np.where(stress, 0.021, 0.007)
    betas, residual_volatilities = np.linspace(0.5, 1.5, assets), rng.uniform(0.005, 0.012, assets)
    returns = np.outer(
        factor_volatility * rng.standard_normal(bars), betas
    ) + residual_volatilities * rng.standard_normal((bars, assets))
    days, names = pd.bdate_range(end=end, periods=bars, name="date"), [f"A{k}" for k in range(assets)]
    prices = pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), days, names)
    return prices, lambda bar: factor_volatility[bar] ** 2 * np.outer(betas, betas) + np.diag(residual_volatilities**2)


def add_data_anomalies(prices):
    """Give the first four assets a late listing, a halt, extra holidays and a split, respectively."""
    prices = prices.copy()
    prices.iloc[:400, 0] = np.nan
    prices.iloc[600:630, 1] = np.nan
    prices.iloc[5::23, 2] = np.nan
    prices.iloc[700:, 3] /= 4
    return prices


def _to_price_frame(returns):
    days = pd.bdate_range(end="2023-12-29", periods=len(returns), name="date")
    return pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), days).add_prefix("A")


def make_correlated_prices(correlations, assets=2, seed=0):
    """Return prices whose assets share, on each bar, one of `correlations`."""
    noise = np.random.default_rng(seed).standard_normal((len(correlations), assets))
    mean, correlations = noise.mean(axis=1, keepdims=True), np.asarray(correlations)[:, None]
    return _to_price_frame(
        0.01 * (mean * np.sqrt(1 + (assets - 1) * correlations) + (noise - mean) * np.sqrt(1 - correlations))
    )


def make_asynchronous_prices(closing_hours, correlation=0.7, bars=1100, seed=0):
    """Return the closes, each at its own hour, of assets that trade all day with the same `correlation`."""
    rng = np.random.default_rng(seed)
    common = rng.standard_normal((bars * 24, 1))
    idiosyncratic = rng.standard_normal((bars * 24, len(closing_hours)))
    paths = (0.002 * (correlation**0.5 * common + (1 - correlation) ** 0.5 * idiosyncratic)).cumsum(axis=0)
    closes = np.column_stack([paths[hour::24, index] for index, hour in enumerate(closing_hours)])
    return _to_price_frame(np.diff(closes, axis=0))


def load_real_assets(data_directory, *names):
    """Return the closes on the days when all of `names` traded. `bond` is built from DGS10, with a duration of 8."""

    def load_closes(name):
        if name != "bond":
            return load_real_prices(data_directory, name)["close"]
        yields = load_real_series(data_directory, "DGS10").dropna() / 100
        return np.exp((yields.shift() / 252 - 8 * yields.diff()).fillna(0).cumsum())

    prices = pd.DataFrame({name: load_closes(name) for name in names})
    return prices.where(prices > 0).dropna()


def score_correlations(prices, forecasts, degrees_of_freedom=7):
    """Return the log scores of `forecasts` of the next bar's common correlation, and those of the best EWMA.

    The score is a Student t log density, less its constant, of returns divided by their EWMA volatility.
    """
    returns, size = np.log(prices).diff(), prices.shape[1]
    standardized = (returns / np.sqrt((returns**2).ewm(halflife=15).mean().shift())).iloc[20:].clip(-6, 6)
    squares, common = (standardized**2).sum(axis=1), standardized.sum(axis=1) ** 2 / size

    def compute_score(correlations):
        rho = correlations.reindex(forecasts.index).reindex(squares.index).shift()
        distances = common / (1 + (size - 1) * rho) + (squares - common) / (1 - rho)
        log_determinants = np.log(1 + (size - 1) * rho) + (size - 1) * np.log(1 - rho)
        tails = (degrees_of_freedom + size) * np.log1p(distances / (degrees_of_freedom - 2))
        return -(log_determinants + tails).dropna() / 2

    def compute_ewma_correlations(half_life):
        matrices = (standardized.to_numpy()[:, :, None] * standardized.to_numpy()[:, None]).reshape(-1, size**2)
        averages = pd.DataFrame(matrices).ewm(halflife=half_life).mean().to_numpy().reshape(-1, size, size)
        scales = np.diagonal(averages, axis1=1, axis2=2) ** -0.5
        totals = np.einsum("ti,tij,tj->t", scales, averages, scales)
        return pd.Series((totals - size) / (size * (size - 1)), squares.index)

    ewma_scores = (compute_score(compute_ewma_correlations(days)) for days in (10, 20, 30, 45, 63, 90, 126, 250))
    return compute_score(forecasts), max(ewma_scores, key=pd.Series.mean)
