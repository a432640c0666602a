"""The recursive estimator of the covariance of many assets' next returns.

    r_i = volatility_i * (beta_i * index shock + residual_i)

Volatilities and residual variances each blend a fast and a slow moving average. The residuals have a moving correlation
matrix, whose shrinkage grows with the ratio of assets to memory, so a large basket tends to a one-factor model. The
regime model's variance forecast for the index rescales the common part and, more weakly, the residuals. Every step
keeps the matrix positive definite.

The hyperparameters are fitted by recursive maximum likelihood (Ljung and Söderström 1983). Copies of the filter run on
a subset of the assets, each with one hyperparameter perturbed, and their log likelihoods give a Gauss-Newton step on
every bar.

Throughout, N is the number of assets, and `time_scale` converts a half-life from trading days to bars.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from regimes.arrays import IntArray, Matrix, Vector
from regimes.kernels.compilation import kernel
from regimes.kernels.linear_algebra import solve_in_place

MIN_RETURNS = 20  # before an asset has a forecast
TUNING_ASSET_COUNT = 20  # the assets on which the hyperparameters are fitted

# The initial value of each hyperparameter, and its prior standard deviation in logits (the weights) or logs (the rest).
_HYPERPARAMETERS = {
    "fast_volatility": (0.45, 0.5),  # the weight of the fast average in a variance
    "common_volatility": (0.3, 0.7),  # within the fast average, the weight of the cross-sectional variance ratio
    "fast_residual": (0.45, 0.5),
    "common_residual": (0.3, 0.7),  # the weight of the recent cross-sectional residual size in a residual variance
    "regime": (0.5, 1.0),  # the weight of the regime model in the index's log variance
    "half_life": (150.0, 0.8),  # of the correlations, in trading days
    "shrinkage": (0.5, 1.0),
    "scale": (1.08, 0.07),  # compensates for clipping and estimation error
}
_FAST_VOL_WEIGHT, _COMMON_VOL_WEIGHT, _FAST_RES_WEIGHT, _COMMON_RES_WEIGHT, _REGIME_WEIGHT = range(5)
_CORRELATION_HALF_LIFE, _SHRINKAGE, _SCALE = range(5, 8)
_WEIGHT_COUNT = 5
_PRIOR_MEAN = np.array(
    [math.log(x / (1 - x) if k < _WEIGHT_COUNT else x) for k, (x, _) in enumerate(_HYPERPARAMETERS.values())]
)
_PRIOR_PRECISION = np.array([deviation**-2 for _, deviation in _HYPERPARAMETERS.values()])

# In trading days. docs/baskets.md names the datasets on which these were chosen.
_FAST_HALF_LIFE, _SLOW_HALF_LIFE, _FAST_RES_HALF_LIFE, _SLOW_RES_HALF_LIFE = 8.0, 1500.0, 20.0, 170.0
_SHOCK_HALF_LIFE, _COMMON_HALF_LIFE, _TUNING_HALF_LIFE = 15.0, 2.0, 1500.0
_FAST_SHOCK_WEIGHT = 0.75
_REGIME_SPILLOVER = 0.25  # the fraction of the regime's effect on the index's log variance that applies to residuals
_CLIP_VOLATILITY, _CLIP_RETURN, _CLIP_RESIDUAL = 3.0, 4.0, 5.0  # in standard deviations
_HALF_WEIGHT_SQUARED_SHOCK = 3.0  # a bar with this squared shock has half weight in a beta, as under a Student t
_WARM_UP_RETURNS = 10  # these update only an asset's volatility
_VARIANCE_FLOOR = 1e-6  # relative to a typical variance; keeps the matrix positive definite with duplicate series
_DEGREES_OF_FREEDOM = 12.0  # of the Student t likelihood of the hyperparameters
_MAX_VARIANCE_RATIO = 25.0  # caps one bar's realized over predicted variance
_PERTURBATION, _MAX_PRIOR_DISTANCE = 0.05, 4.0  # in prior standard deviations

# The rows of `CovarianceMoments.own`, and the entries of `CovarianceMoments.common`.
_COUNT, _FAST_VAR, _SLOW_VAR, _CROSS, _SHOCK_VAR, _FAST_RES, _SLOW_RES, _VOL = range(8)
_RESIDUAL_SIZE, _VOL_RATIO, _REGIME_VAR, _EXCESS = range(4)


class CovarianceMoments(NamedTuple):
    """The moving averages of one filter."""

    own: Matrix  # (8, N + 1) statistics of each asset; the last column is the index's
    common: Vector  # (4,) statistics shared by all assets
    products: Matrix  # (N, N): the lower triangle holds the moving mean products of the standardized residuals


class CovarianceFilterState(NamedTuple):
    """The complete state of the estimator. `advance_filter` updates it in place."""

    main: CovarianceMoments
    copies: CovarianceMoments  # with a leading axis: the unperturbed copy, then one for each hyperparameter
    point: Vector  # the hyperparameters, in logits and logs
    information: Matrix  # their Fisher information

    @classmethod
    def create_initial(cls, asset_count: int) -> CovarianceFilterState:
        """Create the state before any return."""

        def create_moments(size: int, *leading_shape: int) -> CovarianceMoments:
            common = np.broadcast_to([1.0, 1.0, np.nan, 1.0], (*leading_shape, 4)).copy()
            statistics, products = np.zeros((*leading_shape, 8, size + 1)), np.zeros((*leading_shape, size, size))
            return CovarianceMoments(statistics, common, products)

        copies = create_moments(min(asset_count, TUNING_ASSET_COUNT), len(_HYPERPARAMETERS) + 1)
        return cls(create_moments(asset_count), copies, _PRIOR_MEAN.copy(), np.diag(_PRIOR_PRECISION))

    def copy(self) -> CovarianceFilterState:
        main, copies = (CovarianceMoments(*map(np.copy, moments)) for moments in (self.main, self.copies))
        return CovarianceFilterState(main, copies, self.point.copy(), self.information.copy())

    @property
    def settings(self) -> dict[str, float]:
        """The current hyperparameters, by name."""
        return dict(zip(_HYPERPARAMETERS, _decode_settings(self.point, -1).tolist(), strict=True))


@kernel
def _decode_settings(point: Vector, perturbed_index: int) -> Vector:
    """Map `point` from logits and logs to hyperparameters, after perturbing one entry (none for index -1)."""
    settings = np.empty(len(point))
    for k in range(len(point)):
        value = math.exp(point[k] + (_PERTURBATION / math.sqrt(_PRIOR_PRECISION[k]) if k == perturbed_index else 0.0))
        settings[k] = value / (1 + value) if k < _WEIGHT_COUNT else value
    return settings


@kernel
def _compute_gain(half_life: float, time_scale: float, count: float) -> float:
    """Return g in mean += g (x - mean). While `count` is small, the weights grow linearly over time."""
    return max(1 / (1 + 1.44 * half_life * time_scale), 2 / (count + 1))


@kernel
def _clip_magnitude(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel
def _blend_residual_variance(stats: Matrix, i: int, settings: Vector) -> float:
    """Return w fast_i + (1 - w) slow_i, plus the floor."""
    weight = settings[_FAST_RES_WEIGHT]
    variance: float = weight * stats[_FAST_RES, i] + (1 - weight) * stats[_SLOW_RES, i] + _VARIANCE_FLOOR
    return variance


@kernel
def _set_volatilities(stats: Matrix, common: Vector, settings: Vector) -> None:
    """Set volatility_i^2 = w (c R slow_i + (1 - c) fast_i) + (1 - w) slow_i, where R is the mean of fast / slow."""
    fast_weight, common_weight = settings[_FAST_VOL_WEIGHT], settings[_COMMON_VOL_WEIGHT]
    for i in range(stats.shape[1]):
        recent = common_weight * common[_VOL_RATIO] * stats[_SLOW_VAR, i] + (1 - common_weight) * stats[_FAST_VAR, i]
        stats[_VOL, i] = math.sqrt(fast_weight * recent + (1 - fast_weight) * stats[_SLOW_VAR, i])


@kernel
def _update_moments(
    stats: Matrix, common: Vector, products: Matrix, returns: Vector, settings: Vector, time_scale: float
) -> None:
    """Update one filter with a bar's (N + 1,) `returns`, of which the last is the index's.

    With z_i = r_i / volatility_i and the index's shock s: beta_i = EWMA(z_i s) / EWMA(s^2), e_i is z_i - beta_i s in
    standard units, and products_ij = sqrt((1 - g_i) (1 - g_j)) products_ij + sqrt(g_i g_j) e_i e_j for gains g. An
    asset without a return keeps its averages, and its correlations decay.
    """
    size = len(products)
    decays, innovations = np.empty(size), np.empty(size)
    for i in range(size):
        decays[i], innovations[i] = 1.0, 0.0
    shock = returns[size] / stats[_VOL, size] if stats[_COUNT, size] >= _WARM_UP_RETURNS else np.nan
    # Scale all returns of a crash by one factor. Clipping each separately would create spurious relative moves.
    damping = _CLIP_RETURN / abs(shock) if abs(shock) > _CLIP_RETURN else 1.0
    shock *= damping
    ratio_total, return_count, square_total, residual_count = 0.0, 0, 0.0, 0
    for i in range(size + 1):
        value = returns[i]
        if math.isnan(value) or (value == 0 and stats[_COUNT, i] == 0):
            continue
        stats[_COUNT, i] += 1
        count, age = stats[_COUNT, i], stats[_COUNT, i] - _WARM_UP_RETURNS
        standardized = _clip_magnitude(damping * value / stats[_VOL, i], _CLIP_RETURN + abs(shock) / 2)
        square = (_clip_magnitude(value, _CLIP_VOLATILITY * stats[_VOL, i]) if age > 0 else value) ** 2
        stats[_FAST_VAR, i] += _compute_gain(_FAST_HALF_LIFE, time_scale, count) * (square - stats[_FAST_VAR, i])
        stats[_SLOW_VAR, i] += _compute_gain(_SLOW_HALF_LIFE, time_scale, count) * (square - stats[_SLOW_VAR, i])
        if i < size:
            ratio_total, return_count = ratio_total + stats[_FAST_VAR, i] / stats[_SLOW_VAR, i], return_count + 1
        if age <= 0 or math.isnan(shock):
            stats[_CROSS, i], stats[_SHOCK_VAR, i], stats[_FAST_RES, i], stats[_SLOW_RES, i] = 0.5, 1.0, 0.75, 0.75
            continue
        age += 3  # the initial values above count as three observations
        residual = standardized - shock * stats[_CROSS, i] / stats[_SHOCK_VAR, i]
        gain = _compute_gain(math.sqrt(100 * settings[_CORRELATION_HALF_LIFE]), time_scale, age)
        weight = 1 / (1 + shock**2 / _HALF_WEIGHT_SQUARED_SHOCK) if i < size else 1.0
        stats[_CROSS, i] += gain * (weight * standardized * shock - stats[_CROSS, i])
        stats[_SHOCK_VAR, i] += gain * (weight * shock**2 + _VARIANCE_FLOOR - stats[_SHOCK_VAR, i])
        if i == size:
            stats[_FAST_RES, i] += _compute_gain(_SHOCK_HALF_LIFE, time_scale, age) * (shock**2 - stats[_FAST_RES, i])
            continue
        variance = _blend_residual_variance(stats, i, settings)
        common_factor = 1 - settings[_COMMON_RES_WEIGHT] + settings[_COMMON_RES_WEIGHT] * common[_RESIDUAL_SIZE]
        residual = _clip_magnitude(residual / math.sqrt(variance * common_factor), _CLIP_RESIDUAL)
        square = residual**2 * common_factor
        gain = _compute_gain(_FAST_RES_HALF_LIFE, time_scale, age)
        stats[_FAST_RES, i] += gain * (square * variance - stats[_FAST_RES, i])
        gain = _compute_gain(_SLOW_RES_HALF_LIFE, time_scale, age)
        stats[_SLOW_RES, i] += gain * (square * variance - stats[_SLOW_RES, i])
        square_total, residual_count = square_total + square, residual_count + 1
        gain = _compute_gain(settings[_CORRELATION_HALF_LIFE], time_scale, age)
        decays[i], innovations[i] = math.sqrt(1 - gain), math.sqrt(gain) * residual
    if return_count:
        common[_VOL_RATIO] = ratio_total / return_count
    if residual_count:
        gain = _compute_gain(_COMMON_HALF_LIFE, time_scale, np.inf)
        common[_RESIDUAL_SIZE] += gain * (square_total / residual_count - common[_RESIDUAL_SIZE])
    for i in range(size):
        row, decay, innovation = products[i], decays[i], innovations[i]
        for j in range(i + 1):
            row[j] = decay * decays[j] * row[j] + innovation * innovations[j]
    _set_volatilities(stats, common, settings)


@kernel
def _compute_factors(
    stats: Matrix, common: Vector, products: Matrix, settings: Vector, time_scale: float, assets: IntArray
) -> Matrix:
    """Return the (3, len(assets)) factors b, d and c of `_fill_covariance`.

    They are the loadings on a unit-variance index shock, the residual volatilities, and the scales that turn `products`
    into shrunk residual covariances.
    """
    index, factors = len(products), np.empty((3, len(assets)))
    shock_variance = _FAST_SHOCK_WEIGHT * stats[_FAST_RES, index] + (1 - _FAST_SHOCK_WEIGHT) * stats[_SHOCK_VAR, index]
    ratio = common[_REGIME_VAR] / (shock_variance * stats[_VOL, index] ** 2)
    regime_factor = ratio ** settings[_REGIME_WEIGHT] if 0 < ratio < np.inf else 1.0
    residual_factor = 1 - settings[_COMMON_RES_WEIGHT] + settings[_COMMON_RES_WEIGHT] * common[_RESIDUAL_SIZE]
    residual_factor *= settings[_SCALE] * common[_EXCESS] * regime_factor**_REGIME_SPILLOVER
    inverses, max_r_squared = np.empty(len(assets)), np.zeros(len(assets))
    for k, i in enumerate(assets):
        inverses[k] = 1 / (products[i, i] + _VARIANCE_FLOOR)
        for m in range(k):
            r_squared = products[i, assets[m]] ** 2 * inverses[k] * inverses[m]
            max_r_squared[k], max_r_squared[m] = max(max_r_squared[k], r_squared), max(max_r_squared[m], r_squared)
    for k, i in enumerate(assets):
        memory = min(settings[_CORRELATION_HALF_LIFE] * time_scale, stats[_COUNT, i] / 4)
        # Shrink an asset less if another is highly correlated with it, or two share classes would seem to diverge.
        shrinkage = settings[_SHRINKAGE] * len(assets) / memory * (1 + _VARIANCE_FLOOR - max_r_squared[k])
        retained = 1 / (1 + shrinkage + _VARIANCE_FLOOR)
        shock_volatility = math.sqrt(shock_variance * regime_factor)
        factors[0, k] = stats[_VOL, i] * stats[_CROSS, i] / stats[_SHOCK_VAR, i] * shock_volatility
        factors[1, k] = stats[_VOL, i] * math.sqrt(_blend_residual_variance(stats, i, settings) * residual_factor)
        factors[2, k] = factors[1, k] * math.sqrt(retained * inverses[k])
    return factors


@kernel
def _fill_covariance(factors: Matrix, products: Matrix, assets: IntArray, indices: IntArray, matrix: Matrix) -> None:
    """Set S_ij = b_i b_j + c_i c_j products_ij and S_ii = b_i^2 + d_i^2 at `indices` of `matrix`.

    `assets` must be increasing.
    """
    for k, i in enumerate(assets):
        for m in range(k):
            value = factors[0, k] * factors[0, m] + factors[2, k] * factors[2, m] * products[i, assets[m]]
            matrix[indices[k], indices[m]] = matrix[indices[m], indices[k]] = value
        matrix[indices[k], indices[k]] = factors[0, k] ** 2 + factors[1, k] ** 2


@kernel
def _compute_log_likelihood(matrix: Matrix, returns: Vector) -> tuple[float, float]:
    """Return the Student t log density -log det(S) / 2 - (v + N) / 2 log(1 + q / (v - 2)), and q = r' S^-1 r.

    A constant is omitted. The (N, N) covariance `matrix` S is overwritten by its Cholesky factor.
    """
    size = len(returns)
    whitened, distance, log_scale = np.empty(size), 0.0, 0.0
    for i in range(size):
        row, remainder = matrix[i], returns[i]
        for j in range(i + 1):
            value, pivot_row = row[j], matrix[j]
            for k in range(j):
                value -= row[k] * pivot_row[k]
            row[j] = value / pivot_row[j] if j < i else math.sqrt(value)
        for k in range(i):
            remainder -= row[k] * whitened[k]
        whitened[i] = remainder / row[i]
        distance, log_scale = distance + whitened[i] ** 2, log_scale + math.log(row[i])
    return -log_scale - (_DEGREES_OF_FREEDOM + size) / 2 * math.log1p(distance / (_DEGREES_OF_FREEDOM - 2)), distance


@kernel
def _select_assets(stats: Matrix, min_returns: int | np.int64, is_eligible: NDArray[np.bool_]) -> IntArray:
    """Return the indices of the eligible assets that have had at least `min_returns` returns."""
    # Here and below, explicit loops avoid the seconds that Numba takes to compile array expressions.
    indices, count = np.empty(len(is_eligible), np.int64), 0
    for i in range(len(is_eligible)):
        indices[count] = i
        count += is_eligible[i] and stats[_COUNT, i] >= min_returns
    return indices[:count]


@kernel
def _tune_hyperparameters(state: CovarianceFilterState, returns: Vector, time_scale: float) -> None:
    """Score and update each copy with the tuning assets' `returns`, and take a Gauss-Newton step on the point x.

    With the finite-difference gradient u, the gain g and the prior's mean m and precision P:
    I += u u' - g (I - P), then x += I^-1 (u - g P (x - m)).
    """
    (stats, common, products), point, information = state.copies, state.point, state.information
    has_return = np.empty(len(returns) - 1, np.bool_)
    for i in range(len(has_return)):
        has_return[i] = not math.isnan(returns[i])
    scored = _select_assets(stats[0], np.int64(3 * MIN_RETURNS), has_return)
    scores, distances, matrix = np.empty(len(stats)), np.empty(len(stats)), np.empty((len(scored), len(scored)))
    indices, scored_returns, score_total = np.empty(len(scored), np.int64), np.empty(len(scored)), 0.0
    for k, i in enumerate(scored):
        indices[k], scored_returns[k] = k, returns[i]
    for c in range(len(stats)):
        settings = _decode_settings(point, c - 1)
        factors = _compute_factors(stats[c], common[c], products[c], settings, time_scale, scored)
        _fill_covariance(factors, products[c], scored, indices, matrix)
        scores[c], distances[c] = _compute_log_likelihood(matrix, scored_returns)
        _update_moments(stats[c], common[c], products[c], returns, settings, time_scale)
        score_total += scores[c]
    if not (len(scored) and math.isfinite(score_total)):
        return
    gain, gradient = _compute_gain(_TUNING_HALF_LIFE, time_scale, np.inf), np.empty(len(point))
    # The robust likelihood ignores the variance that rare jumps contribute, but the forecast must include it.
    excess = min(distances[0] / len(scored), _MAX_VARIANCE_RATIO) - state.main.common[_EXCESS]
    excess_gain = _compute_gain(_TUNING_HALF_LIFE, time_scale, 2 * stats[0, _COUNT, -1] + _TUNING_HALF_LIFE)
    state.main.common[_EXCESS] += excess_gain * excess
    for k in range(len(point)):
        gradient[k] = (scores[k + 1] - scores[0]) * math.sqrt(_PRIOR_PRECISION[k]) / _PERTURBATION
    for k in range(len(point)):
        for m in range(len(point)):
            information[k, m] += gradient[k] * gradient[m] - gain * (information[k, m] - (k == m) * _PRIOR_PRECISION[k])
    for k in range(len(point)):
        gradient[k] -= gain * _PRIOR_PRECISION[k] * (point[k] - _PRIOR_MEAN[k])
    solve_in_place(information.copy(), gradient)
    for k, step in enumerate(gradient):
        radius = _MAX_PRIOR_DISTANCE / math.sqrt(_PRIOR_PRECISION[k])
        point[k] = min(max(point[k] + step, _PRIOR_MEAN[k] - radius), _PRIOR_MEAN[k] + radius)


def select_forecast_assets(state: CovarianceFilterState, listed: NDArray[np.bool_]) -> IntArray:
    """Return the indices of the `listed` assets that have enough returns for a forecast."""
    return _select_assets(state.main.own, MIN_RETURNS, listed)


@kernel
def advance_filter(
    state: CovarianceFilterState,
    returns: Matrix,
    index_variances: Vector,
    listed: NDArray[np.bool_],
    tuning_columns: IntArray,
    time_scale: float,
    covariances: Matrix,
) -> None:
    """Update `state` with T bars.

    Parameters
    ----------
    returns : (T, N + 1) array
        Log returns. The last column is the index's.
    index_variances : (T,) array
        The regime model's variance forecast for the index at each close, or NaN.
    listed : (T, N) array
        Whether each asset is listed.
    tuning_columns : array
        The columns on which the hyperparameters are fitted, ending with the index's.
    covariances : (R, N, N) array
        Receives the forecasts at the last R closes.
    """
    (stats, common, products), tuning_returns = state.main, np.empty(len(tuning_columns))
    for t in range(len(returns)):
        _update_moments(stats, common, products, returns[t], _decode_settings(state.point, -1), time_scale)
        for k, i in enumerate(tuning_columns):
            tuning_returns[k] = returns[t, i]
        _tune_hyperparameters(state, tuning_returns, time_scale)
        common[_REGIME_VAR] = index_variances[t]
        for c in range(len(state.copies.common)):
            state.copies.common[c, _REGIME_VAR] = index_variances[t]
        row = t + len(covariances) - len(returns)
        if row >= 0:
            assets = _select_assets(stats, np.int64(MIN_RETURNS), listed[t])
            factors = _compute_factors(stats, common, products, _decode_settings(state.point, -1), time_scale, assets)
            _fill_covariance(factors, products, assets, assets, covariances[row])


def forecast_covariance_factors(
    state: CovarianceFilterState, assets: IntArray, index_variances: Vector, time_scale: float
) -> tuple[Matrix, Matrix]:
    """Return the (bars, assets) loadings on each future bar's shock, and the covariance of the residuals' sum.

    `index_variances` has the regime model's forecast for each bar. In expectation, a fast average with gain g and
    blend weight w reverts to its slow average at the rate g (1 - w).
    """
    stats, common, products = state.main.own.copy(), state.main.common.copy(), state.main.products
    settings, factors = _decode_settings(state.point, -1), np.empty((len(index_variances), 3, len(assets)))

    def compute_reversion_rate(half_life: float, weight: float) -> float:
        return _compute_gain(half_life, time_scale, np.inf) * (1 - weight)

    volatility_rate = compute_reversion_rate(_FAST_HALF_LIFE, settings[_FAST_VOL_WEIGHT])
    residual_rate = compute_reversion_rate(_FAST_RES_HALF_LIFE, settings[_FAST_RES_WEIGHT])
    shock_rate = compute_reversion_rate(_SHOCK_HALF_LIFE, _FAST_SHOCK_WEIGHT)
    common_rate = compute_reversion_rate(_COMMON_HALF_LIFE, settings[_COMMON_RES_WEIGHT])
    for bar, index_variance in enumerate(index_variances):
        common[_REGIME_VAR] = index_variance
        factors[bar] = _compute_factors(stats, common, products, settings, time_scale, assets)
        stats[_FAST_VAR] += volatility_rate * (stats[_SLOW_VAR] - stats[_FAST_VAR])
        stats[_FAST_RES, :-1] += residual_rate * (stats[_SLOW_RES] - stats[_FAST_RES])[:-1]
        stats[_FAST_RES, -1] += shock_rate * (stats[_SHOCK_VAR] - stats[_FAST_RES])[-1]
        common[_VOL_RATIO] += volatility_rate * (1 - common[_VOL_RATIO])
        common[_RESIDUAL_SIZE] += common_rate * (1 - common[_RESIDUAL_SIZE])
        _set_volatilities(stats, common, settings)
    lower = products if len(assets) == len(products) else products[np.ix_(assets, assets)]
    residual = (lower + lower.T) * (factors[:, 2].T @ factors[:, 2])
    np.fill_diagonal(residual, (factors[:, 1] ** 2).sum(axis=0))
    return factors[:, 0], residual
