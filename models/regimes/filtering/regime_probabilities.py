"""Exact probabilities of the hidden states, and of reaching the worst regime, on the bars after a close.

A_h is the transition matrix from bar h to bar h + 1, and w is each hidden state's membership in the worst regime.
"""

import numpy as np

from regimes.arrays import Matrix, Vector
from regimes.data.spacing import convert_days_to_bars
from regimes.fitting import Fit

DAYS_PER_WEEK, DAYS_PER_MONTH = 5, 21  # trading days
_MAX_RECURSION_BARS = 200  # a week of hourly bars
STRESS_HORIZONS = {"stress_within_week": DAYS_PER_WEEK, "stress_within_month": DAYS_PER_MONTH}


def forecast_state_probabilities(
    fit: Fit, predicted: Vector, covariates: Vector, horizon: int
) -> tuple[Matrix, Vector]:
    """Return the (horizon, H) state probabilities p, and the probability of the worst regime by each of those bars.

    From p_1 = q_1 = `predicted`, p_{h+1} = p_h A_h and q_{h+1} = (q_h * (1 - w)) A_h, where q counts only paths that
    have avoided the worst regime so far. The second result is the cumulative sum of q_h . w.
    """
    transitions, worst = fit.parameters.transition_component, _get_worst_membership(fit)
    probabilities = np.empty((horizon, 2, len(predicted)))  # p and q
    probabilities[0], survival = predicted, np.array([np.ones_like(worst), 1 - worst])
    for step in range(1, horizon):
        np.dot(
            probabilities[step - 1] * survival, transitions.forecast_matrix(covariates, step), out=probabilities[step]
        )
    return probabilities[:, 0], np.minimum(np.cumsum(np.einsum("th,h->t", probabilities[:, 1], worst)), 1.0)


def compute_stress_probabilities(fit: Fit, predicted: Matrix, covariates: Matrix, rows: slice = slice(None)) -> Matrix:
    """Return the (T, 2) probabilities of the worst regime within a week and within a month of each close.

    They are NaN if a bar is longer than the horizon, or if the model cannot support them: a mixture would treat each
    bar as an independent chance of the worst regime. Time-varying transitions need a recursion for each close, so then
    only `rows` are computed, and only for horizons of up to 200 bars.
    """
    transitions, probabilities = fit.parameters.transition_component, np.full((len(predicted), 2), np.nan)
    if transitions.is_time_varying:
        for row in range(len(predicted))[rows]:
            probabilities[row] = _compute_hitting_probabilities(fit, covariates[row]) @ predicted[row]
    else:
        # Constant transitions give the same result on every bar, so cache it on the component.
        cache, key = vars(transitions), f"hitting_probabilities:{fit.worst_index}:{fit.periods_per_year}"
        if key not in cache:
            cache[key] = _compute_hitting_probabilities(fit, covariates[0])
        probabilities = np.einsum("th,wh->tw", predicted, cache[key])
    return np.asarray(np.minimum(probabilities, 1.0))


def compute_long_horizon_probabilities(fit: Fit, predicted: Matrix, covariates: Matrix) -> dict[str, Vector]:
    """Return the (T,) probabilities of the worst regime within each of the criterion's `horizon_months`, by column.

    This is the recursion of `forecast_state_probabilities` for all closes at once, so the transitions'
    `forecast_matrix` must accept (T, C) `covariates`.
    """
    columns, transitions, survival = {}, fit.parameters.transition_component, 1 - _get_worst_membership(fit)
    surviving, step = predicted * survival, 1
    for months in fit.recipe.criterion.horizon_months:
        while step < round(months * fit.periods_per_year / 12):
            surviving = (surviving[:, :, None] * transitions.forecast_matrix(covariates, step)).sum(axis=1) * survival
            step += 1
        columns[f"stress_within_{months}_months"] = np.maximum(1 - surviving.sum(axis=1), 0.0)
    return columns


def _compute_hitting_probabilities(fit: Fit, covariates: Vector) -> Matrix:
    """Return the (2, H) probabilities of the worst regime within a week and a month, given the next bar's state.

    The backward recursion starts from u = w at the last bar: u_h = w + (1 - w) * (A_h u_{h+1}).
    """
    transitions, worst = fit.parameters.transition_component, _get_worst_membership(fit)
    probabilities = np.full((2, len(worst)), np.nan)
    for row, (days, min_periods_per_year) in enumerate(((DAYS_PER_WEEK, 52), (DAYS_PER_MONTH, 12))):
        is_calibrated = fit.parameters.has_memory and days >= fit.parameters.min_stress_horizon_days
        if is_calibrated and fit.periods_per_year >= min_periods_per_year:
            hitting, survival, horizon = worst, 1 - worst, convert_days_to_bars(days, fit.periods_per_year)
            if horizon <= _MAX_RECURSION_BARS:
                for step in range(horizon - 1, 0, -1):
                    hitting = worst + survival * (transitions.forecast_matrix(covariates, step) @ hitting)
                probabilities[row] = hitting
            elif not transitions.is_time_varying:  # 1 - u = ((1 - w) A)^(horizon - 1) (1 - w)
                surviving = survival[:, None] * transitions.forecast_matrix(covariates, 1)
                probabilities[row] = np.maximum(1 - np.linalg.matrix_power(surviving, horizon - 1) @ survival, 0)
    return probabilities


def _get_worst_membership(fit: Fit) -> Vector:
    membership = fit.parameters.membership
    return (np.eye(len(fit.states)) if membership is None else membership)[:, fit.worst_index]
