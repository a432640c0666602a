"""Performance metrics of trading strategies, with block-bootstrap intervals for their differences."""

from collections.abc import Mapping

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.evaluation.bootstrap import compute_percentile_interval, draw_block_starts, resample_means
from regimes.evaluation.ledger import Ledger
from regimes.kernels.compilation import kernel
from regimes.results.backtest import Difference
from regimes.results.evaluation import Interval, Strategy


def compute_performance(
    ledgers: Mapping[str, Ledger], interest: Vector, spans: IntArray, periods_per_year: float
) -> tuple[dict[str, Strategy], dict[str, Difference]]:
    """Return each strategy's metrics, and the first strategy's difference from each other one.

    `spans` is the length of each return in bars. A return over n bars counts as n bars of time, and as one
    observation of n times the variance. `ledgers` must include `hold`.
    """
    names = list(ledgers)
    returns, traded, exposure, retargeted = np.array(list(ledgers.values())).transpose(1, 0, 2)
    log_returns = np.log1p(returns)
    series = np.vstack((log_returns, returns, returns**2 / spans, traded, interest, spans))
    # Column 0 is the observed sample, and the others are bootstrap resamples.
    means = np.hstack((series.mean(axis=1, keepdims=True), resample_means(series)))
    mean_log_return, mean_return, mean_square, mean_traded = np.split(means[:-2], 4)
    mean_interest, mean_span = means[-2:]
    volatility = np.sqrt(np.maximum(mean_square - (mean_return / mean_span) ** 2, 0) * periods_per_year)
    annual_excess_return = (mean_return - mean_interest) / mean_span * periods_per_year
    sharpe = np.where(volatility > 1e-8, annual_excess_return / np.maximum(volatility, 1e-8), 0)
    metrics = {
        "annual_return": np.expm1(np.minimum(mean_log_return / mean_span * periods_per_year, 100)),
        "annual_volatility": volatility,
        "sharpe": sharpe,
        "max_drawdown": np.expm1(_bootstrap_max_drawdowns(log_returns)),
        "turnover": mean_traded / mean_span * periods_per_year,
    }
    strategies = {
        name: Strategy(
            **{metric: values[index, 0] for metric, values in metrics.items() if metric != "sharpe"},
            sharpe=_to_interval(sharpe[index]),
            sharpe_gain=_to_interval(sharpe[index] - sharpe[names.index("hold")]),
            total_return=np.expm1(log_returns[index].sum()),
            exposure=np.average(exposure[index], weights=spans),
            trades_per_year=retargeted[index].sum() / spans.sum() * periods_per_year,
        )
        for index, name in enumerate(names)
    }
    differences = {
        name: Difference(**{metric: _to_interval(values[0] - values[index]) for metric, values in metrics.items()})
        for index, name in enumerate(names[1:], 1)
    }
    return strategies, differences


def _to_interval(values: Vector) -> Interval:
    """`values` holds the estimate, followed by its resamples."""
    return compute_percentile_interval(values[0], values[1:])


def _bootstrap_max_drawdowns(log_returns: Matrix) -> Matrix:
    """Return the (N, 1 + R) maximum log drawdowns of (N, T) `log_returns`: observed, then in each resample."""
    bar_count = log_returns.shape[1]
    block_length = round(bar_count ** (2 / 3))  # Drawdowns last years: this is 14 months for 20 years of daily bars.
    circular_returns = np.ascontiguousarray(np.tile(log_returns, 2).T)
    observed = _compute_max_drawdowns(circular_returns, np.zeros((1, 1), np.int64), bar_count)
    resampled = _compute_max_drawdowns(circular_returns, draw_block_starts(bar_count, block_length), block_length)
    return np.vstack((observed, resampled)).T


@kernel
def _compute_max_drawdowns(log_returns: Matrix, block_starts: IntArray, block_length: int) -> Matrix:
    """Return the (R, N) minimum of d_t = min(d_{t-1} + r_t, 0) along each of R resampled paths.

    `log_returns` is (2T, N), and row j of the (R, B) `block_starts` lists the blocks that make up path j.
    """
    shape = len(block_starts), log_returns.shape[1]
    max_drawdown, drawdown = np.zeros(shape), np.zeros(shape)
    for draw in range(len(block_starts)):
        for start in block_starts[draw]:
            for t in range(start, start + block_length):
                for k in range(log_returns.shape[1]):
                    drawdown[draw, k] = min(drawdown[draw, k] + log_returns[t, k], 0.0)
                    max_drawdown[draw, k] = min(max_drawdown[draw, k], drawdown[draw, k])
    return max_drawdown
