"""Simulation of a portfolio that is rebalanced to its target weights at each close."""

import math
from typing import NamedTuple

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.kernels.compilation import kernel


class Ledger(NamedTuple):
    """Arrays with one entry for each bar after the first close."""

    returns: Vector  # simple returns, after costs
    traded: Vector  # the value traded at the previous close, as a fraction of capital
    exposure: Vector  # the sum of the weights held over the bar
    retargeted: Vector  # 1 where the target weights changed


def simulate_trading(closes: Matrix, targets: Matrix, interest: Vector, cost: float) -> Ledger:
    """Rebalance to the (T, N) `targets` at the (T, N) `closes`. `interest` is the (T - 1,) return on cash.

    An asset whose close is NaN is not traded, and its price change is booked at its next close. The initial positions
    incur no `cost`.
    """
    output = np.zeros((3, len(closes) - 1))
    _fill_ledger(np.ascontiguousarray(closes), np.ascontiguousarray(targets), interest, float(cost), output)
    retargeted = np.append(False, (targets[1:-1] != targets[:-2]).any(axis=1))
    return Ledger(output[0], output[1], output[2], retargeted.astype(np.float64))


@kernel
def _fill_ledger(closes: Matrix, targets: Matrix, interest: Vector, cost: float, output: Matrix) -> None:
    """Write the net return, the traded value and the exposure of each bar into the (3, T - 1) `output`.

    With weights w after trading at close t, and asset returns r over the next bar:

        growth = 1 + Σ w_i r_i + (1 - Σ w_i) interest[t]
        net return = max(growth, 0) (1 - cost Σ |trade_i|) - 1
        w_i ← w_i (1 + r_i) / growth
    """
    bar_count, asset_count = closes.shape
    weights, last_closes = np.zeros(asset_count), np.ones(asset_count)
    for t in range(bar_count - 1):
        traded = exposure = gain = 0.0
        for i in range(asset_count):
            if not math.isnan(closes[t, i]):
                traded += abs(targets[t, i] - weights[i]) if t else 0.0
                weights[i], last_closes[i] = targets[t, i], closes[t, i]
            exposure += weights[i]
            if not math.isnan(closes[t + 1, i]):
                profit = weights[i] * (closes[t + 1, i] / last_closes[i] - 1)
                gain, weights[i] = gain + profit, weights[i] + profit
        growth = 1 + gain + (1 - exposure) * interest[t]
        for i in range(asset_count):
            weights[i] /= growth
        output[0, t] = max(growth, 0.0) * (1 - cost * traded) - 1
        output[1, t], output[2, t] = traded, exposure
