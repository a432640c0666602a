"""Target weights at each close, for a user's rule and for the baselines that use no model."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from regimes.arrays import Matrix, Vector
from regimes.data.spacing import compute_half_life_scale, convert_days_to_bars
from regimes.errors import RegimesError
from regimes.results.backtest import Allocation

type AllocationLike = float | Mapping[str, float] | pd.Series[float]
type RegimeWeights = Mapping[str, AllocationLike] | Sequence[AllocationLike] | pd.Series[float] | pd.DataFrame

MAX_WEIGHT = 10.0
_MOVING_AVERAGE_DAYS = 200
_VOLATILITY_HALF_LIFE = 11.2  # trading days: RiskMetrics' decay of 0.94


def parse_regime_weights(weights: RegimeWeights, states: Sequence[str], assets: Sequence[str]) -> dict[str, Allocation]:
    """Return a validated allocation for each of `states`. `assets` is empty for a single market."""
    if isinstance(weights, pd.DataFrame):
        weights = {str(state): allocation for state, allocation in weights.iterrows()}
    if isinstance(weights, Sequence | np.ndarray) and not isinstance(weights, str) and len(weights) == len(states):
        weights = dict(zip(states, weights, strict=True))
    requirement = f"Provide one weight for each of {', '.join(states)}."
    if not isinstance(weights, Mapping | pd.Series):
        raise RegimesError(
            f"Cannot use the weights {weights!r:.80}. {requirement}",
            "invalid_weights",
            reason="malformed_weights",
            states=list(states),
        )
    by_state = dict(weights.items())
    if unknown_states := [str(name)[:80] for name in by_state if name not in states]:
        raise RegimesError(
            f"`weights` names the unknown regime `{unknown_states[0]}`. {requirement}",
            "invalid_weights",
            reason="unknown_regime",
            regime=unknown_states[0],
            states=list(states),
        )
    if missing_states := [state for state in states if state not in by_state]:
        raise RegimesError(
            f"There is no weight for {', '.join(missing_states)}. {requirement}",
            "invalid_weights",
            reason="missing_weights",
            missing=missing_states,
            states=list(states),
        )
    return {state: validate_allocation(by_state[state], state, assets) for state in states}


def validate_allocation(allocation: AllocationLike, name: str, assets: Sequence[str]) -> Allocation:
    """Convert `allocation` to a float, or to a dict of floats by asset. `name` identifies it in errors."""
    if not isinstance(allocation, Mapping | pd.Series):
        return _validate_weight(allocation, name)
    if not assets:
        raise RegimesError(
            f"`{name}` has weights by asset, but the market is not a basket. Provide one number.",
            "invalid_weights",
            reason="asset_weights_without_basket",
            name=name,
        )
    by_asset = {str(asset): weight for asset, weight in allocation.items()}
    if unknown_assets := sorted(by_asset.keys() - set(assets))[:20]:
        raise RegimesError(
            f"`{name}` has weights for {', '.join(unknown_assets):.200}, which is not traded. The assets "
            f"are {', '.join(assets[:20])}{'…' * (len(assets) > 20)}.",
            "unknown_asset",
            name=name,
            assets=[asset[:200] for asset in unknown_assets],
        )
    return {asset: _validate_weight(weight, name, asset) for asset, weight in by_asset.items()}


def _validate_weight(value: object, name: str, asset: str | None = None) -> float:
    if not (isinstance(value, int | float | np.integer | np.floating) and -MAX_WEIGHT <= value <= MAX_WEIGHT):
        location = f"`{name}`" if asset is None else f"`{asset}` in `{name}`"
        raise RegimesError(
            f"The weight of {location} is {value!s:.40}, but must be a fraction of capital from {-MAX_WEIGHT:g} to "
            f"{MAX_WEIGHT:g}, such as 0.6 for 60%.",
            "invalid_weights",
            reason="weight_out_of_range",
            name=name,
            asset=asset,
            value=f"{value!s:.40}",
        )
    return float(value)


def get_gross_exposure(allocation: Allocation) -> float:
    """Return the sum of the absolute weights."""
    return sum(map(abs, allocation.values())) if isinstance(allocation, dict) else abs(allocation)


def compute_equal_weights(closes: pd.DataFrame, eligible_assets: set[str]) -> Matrix:
    """Return (T, N) equal weights over the assets that have had a price by each close. An empty set admits all."""
    is_eligible = closes.columns.isin(eligible_assets) | (not eligible_assets)
    is_included = np.logical_or.accumulate(closes.notna().to_numpy()) & is_eligible
    weights: Matrix = is_included / np.maximum(is_included.sum(axis=1, keepdims=True), 1)
    return weights


def compute_target_weights(
    allocations: Sequence[Allocation], shares: Matrix, assets: pd.Index, base_weights: Matrix
) -> Matrix:
    """Mix K `allocations` by their (T, K) `shares` into (T, N) weights. A scalar allocation scales `base_weights`."""
    multiples = np.array([0.0 if isinstance(allocation, dict) else allocation for allocation in allocations])
    fixed_weights = np.array(
        [
            [allocation.get(asset, 0.0) if isinstance(allocation, dict) else 0.0 for asset in assets]
            for allocation in allocations
        ]
    )
    targets: Matrix = shares @ fixed_weights + (shares @ multiples)[:, None] * base_weights
    return targets


def compute_volatility_target_leverage(
    returns: Vector, periods_per_year: float, target: float | None, max_leverage: float
) -> Vector:
    """Return sqrt(target variance / EWMA variance) after each return. The default target is the variance to date."""
    squared_returns = pd.Series(returns**2)
    half_life = _VOLATILITY_HALF_LIFE * compute_half_life_scale(periods_per_year)
    recent_variance = squared_returns.ewm(halflife=half_life).mean()
    target_variance = squared_returns.expanding().mean() if target is None else target**2 / periods_per_year
    return np.asarray(((target_variance / recent_variance) ** 0.5).fillna(1.0).clip(upper=max_leverage))


def compute_moving_average_exposure(level: Vector, periods_per_year: float) -> Vector:
    """Return 1 where `level` is at or above its 200-day moving average, and 0 elsewhere."""
    window = convert_days_to_bars(_MOVING_AVERAGE_DAYS, periods_per_year)
    return np.asarray(level >= pd.Series(level).rolling(window, min_periods=1).mean().to_numpy(), np.float64)
