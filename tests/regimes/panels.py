"""Simulated panels with known regimes."""

import numpy as np
import pandas as pd

from regimes import Input, Panel, Recipe

RECIPES = {
    "cycle": Recipe(by="cycle", features=["output", "jobs", "claims", "gdp"]),
    "driven cycle": Recipe(by="cycle", features=["output", "jobs", "claims", "gdp"], drivers=["spread"]),
    "quadrant": Recipe(by="quadrant", growth=["output", "jobs", "gdp"], inflation="prices"),
    "cluster": Recipe(by="cluster", starts=2),
    "mixture": Recipe(by="cluster", kind="gaussian_mixture", starts=2),
}


def simulate_recessions(month_count, seed=0):
    """Return whether each month is in a recession. Recessions last 8 to 14 months, and expansions 30 to 60."""
    rng = np.random.default_rng(seed)
    lengths = np.column_stack((rng.integers(30, 60, 40), rng.integers(8, 15, 40))).ravel()
    return np.repeat(np.arange(80) % 2 == 1, lengths)[:month_count]


def make_economy(month_count=300, seed=0):
    """Return start-dated monthly, quarterly and daily inputs. The spread falls in the year before each recession."""
    rng, months = np.random.default_rng(seed + 1), pd.date_range("1980-01-01", periods=month_count, freq="MS")
    recessions = simulate_recessions(month_count + 12, seed)
    activity = np.where(recessions[:month_count], -2.5, 0.5)

    def make_growth(sign=1):
        return pd.Series(sign * activity + rng.normal(size=month_count), months)

    def make_index(growth):
        return 100 * np.exp(growth.cumsum() / 100)

    inflation = pd.Series(0.3 + 0.3 * np.sin(np.arange(month_count) / 9) + 0.1 * rng.normal(size=month_count), months)
    days = pd.bdate_range(months[0], months[-1] + pd.offsets.MonthEnd())
    warnings = pd.Series(recessions).rolling(9).max().shift(-9)[:month_count].set_axis(months).fillna(0)
    spread = (1.5 - 2 * warnings + 0.5 * rng.normal(size=month_count)).reindex(days, method="ffill") + 0.3 * rng.normal(
        size=len(days)
    )
    return {
        "output": Input(make_index(make_growth()), "log_return", 12),
        "jobs": Input(make_index(make_growth()).mask(rng.random(month_count) < 0.03), "log_return", 5),
        "claims": Input(make_growth(-1), "level", 5),
        "prices": Input(make_index(inflation), "log_return", 12),
        "gdp": Input(make_index(make_growth()).resample("QS").last(), "log_return", 20),
        "spread": Input(spread, "level", 1),
    }


def make_panel(month_count=300, seed=0):
    return Panel(make_economy(month_count, seed))


def make_cluster_frame(means, covariances, row_count=900, seed=0):
    """Return daily rows that pass through the regimes in turn, and each row's regime."""
    rng = np.random.default_rng(seed)
    states = np.repeat(np.arange(row_count) % len(means), rng.integers(10, 40, row_count))[:row_count]
    draws = np.array([rng.multivariate_normal(*moments, row_count) for moments in zip(means, covariances, strict=True)])
    index = pd.bdate_range("2010-01-04", periods=row_count)
    return pd.DataFrame(draws[states, np.arange(row_count)], index).add_prefix("x"), states
