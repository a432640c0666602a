"""Calibration of the predicted probability of entering the riskiest regime."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from regimes.arrays import Vector
from regimes.data.spacing import convert_days_to_bars
from regimes.evaluation.bootstrap import compute_bootstrap_intervals
from regimes.filtering.causal_filter import FitSegment
from regimes.filtering.regime_probabilities import STRESS_HORIZONS
from regimes.results.risk_validation import Calibration, CalibrationBand

_BIN_EDGES = (0.0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1.0)
_MIN_FORECAST_COUNT = 100


def compute_calibrations(segments: Sequence[FitSegment], first_bar: int) -> list[Calibration]:
    """Calibrate each stress horizon that has enough forecasts, from the bar index `first_bar`."""
    fit, first_row = segments[-1].fit, first_bar - segments[0].bars.start
    stress_within = np.concatenate([segment.stress_within for segment in segments])
    probabilities = pd.DataFrame(stress_within, columns=list(STRESS_HORIZONS)).iloc[first_row:]
    regimes = np.concatenate([segment.filtered.argmax(axis=1) for segment in segments])
    in_stress = pd.Series(regimes == fit.worst_index, dtype=float)
    calibrations = []
    for column, day_count in STRESS_HORIZONS.items():
        horizon = convert_days_to_bars(day_count, fit.periods_per_year)
        entered = in_stress.rolling(horizon).max().shift(-horizon).where(in_stress == 0).iloc[first_row:]
        is_scored = entered.notna() & probabilities[column].notna()
        if is_scored.sum() >= _MIN_FORECAST_COUNT:
            predicted, outcomes = probabilities[column][is_scored].to_numpy(), entered[is_scored].to_numpy()
            calibrations.append(compute_calibration(predicted, outcomes, fit.states[fit.worst_index], horizon))
    return calibrations


def compute_calibration(probabilities: Vector, outcomes: Vector, regime: str, horizon: int) -> Calibration:
    """Compare predicted `probabilities` with binary `outcomes`, overall and in bins."""
    brier_score = np.mean((probabilities - outcomes) ** 2)
    bin_indices = np.searchsorted(_BIN_EDGES[1:-1], probabilities, side="right")
    bias = compute_bootstrap_intervals(lambda means: means, (outcomes - probabilities)[None])[0]
    return Calibration(
        regime=regime,
        horizon=horizon,
        forecasts=len(outcomes),
        predicted=probabilities.mean(),
        observed=outcomes.mean(),
        observed_low=max(probabilities.mean() + bias.low, 0),
        observed_high=min(probabilities.mean() + bias.high, 1),
        brier_score=brier_score,
        brier_skill=1 - brier_score / outcomes.var() if outcomes.var() else None,
        bands=[
            CalibrationBand(
                low=low,
                high=high,
                forecasts=in_bin.sum(),
                predicted=probabilities[in_bin].mean(),
                observed=outcomes[in_bin].mean(),
            )
            for index, (low, high) in enumerate(pairwise(_BIN_EDGES))
            if (in_bin := bin_indices == index).any()
        ],
    )
