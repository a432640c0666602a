"""Verification of a fit whose algorithm has since changed, so that fitting again cannot reproduce it.

A fit records statistics of its training data and of its regimes. These are recomputed from a market with the fit's own
columns and parameters, which involves no optimizer. They must agree to rounding error, unless this release excludes
returns or ranges that the fit's release may have used, or the fit predates the next-bar statistics.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from regimes.data import Market
from regimes.data.early_closes import align_ranges
from regimes.data.features import compute_features
from regimes.errors import RegimesError
from regimes.fitting.fit_checks import find_fit_problems
from regimes.fitting.fitted import Fit
from regimes.fitting.novelty import compute_training_ranges
from regimes.fitting.summaries import TrainingWindow, summarize_regimes
from regimes.fitting.training import TrainingSet, build_training_set
from regimes.fitting.window import FilterWindow, get_required_columns
from regimes.results import StateSummary

# The (relative, absolute) tolerance of each compared field of a regime's summary.
_ROUNDING_TOLERANCE = 1e-6, 1e-9
_EXACT_TOLERANCES = dict.fromkeys(("next_bars", "next_return", "next_annual_volatility"), _ROUNDING_TOLERANCE)
_APPROXIMATE_TOLERANCES = {"occupancy": (0.0, 0.03), "annual_volatility": (0.15, 0.0)}
_MAX_MEAN_SHIFT = 0.02  # of a feature, as a share of its largest deviation in training
# The root mean square of the clipped, standardized forecast errors must be within this factor of 1.
_MAX_SCALE_FACTOR, _MAX_STANDARDIZED_ERROR = 1.5, 5.0


def is_from_earlier_algorithm(fit: Fit) -> bool:
    """Return whether `fit` is of a price, and has a lower algorithm version than its recipe has now, or none."""
    return fit.recipe.criterion.needs_price and (fit.algorithm_version or 0) < fit.recipe.algorithm_version


def verify_earlier_fit(fit: Fit, market: Market) -> Fit:
    """Return `fit` with its fit checks repeated on `market`.

    Raise `RegimesError` with code ``fit_mismatch`` unless `market` and the parameters give the recorded statistics.
    """
    market = market.through(fit.trained_through)
    training = build_training_set(market, fit.recipe, len(market.bars.times))
    market, start, stop = training.window.market, training.window.start, training.window.stop
    if any(training.inputs.get(name) != use for name, use in fit.inputs.items()):
        raise _make_mismatch_error("Its inputs, or their transforms or lags, differ.", "different_features")
    columns = get_required_columns(fit, market)
    features = compute_features(market, columns, fit.periods_per_year).apply_leverage(fit.leverage)
    window = FilterWindow(fit, features, start, start, stop)
    training = replace(training, window=TrainingWindow(market, features, start, stop), sample=window.sample)
    sample, is_exact = training.sample, fit.summaries[0].next_bars is not None and not _excludes_bars(training)

    for name, (mean, max_deviation) in compute_training_ranges(sample).items():
        recorded = fit.familiar.get(name, (np.inf, np.inf))
        if not (
            _is_close((mean, max_deviation), recorded, *_ROUNDING_TOLERANCE)
            if is_exact
            else _is_close(mean, recorded[0], 0.0, _MAX_MEAN_SHIFT * max_deviation)
        ):
            raise _make_mismatch_error(f"The dates are the same, but `{name}` has other values.", "different_values")

    try:
        model, tolerances = fit.parameters, _EXACT_TOLERANCES if is_exact else _APPROXIMATE_TOLERANCES
        inferred = model.infer_regimes(sample)
        if is_exact and model.regularize_chain(inferred.smoothed) is model:  # Otherwise `occupancy` predates that step.
            tolerances = tolerances | {"occupancy": _ROUNDING_TOLERANCE}
        summaries = summarize_regimes(model, fit.states, training.window, sample, inferred, training.returns_per_year)
        if _are_close_summaries(summaries, fit.summaries, tolerances) and _is_calibrated(window, training.window):
            problems = find_fit_problems(training, model, fit.recipe.by, summaries, inferred.path)
            return fit.model_copy(update={"problems": problems})
    except ValueError, IndexError:  # The parameters have inconsistent shapes, or are not probabilities.
        pass
    cause = "Its parameters do not give the statistics that it records, so it was edited or some values differ."
    raise _make_mismatch_error(cause, "different_parameters")


def _excludes_bars(training: TrainingSet) -> bool:
    """Return whether a training bar is excluded as an anomaly, or its range until the ranges' convention is known."""
    window = training.window
    _, closes, highs, lows = window.market.bars
    is_withheld = np.isnan(align_ranges(closes, highs, lows, restores_ranges=True)[0]) & (highs > lows)
    return any(note.code == "anomaly" for note in training.notes) or bool(is_withheld[window.start : window.stop].any())


def _are_close_summaries(
    recomputed: list[StateSummary], recorded: list[StateSummary], tolerances: dict[str, tuple[float, float]]
) -> bool:
    return all(
        _is_close(getattr(first, field), getattr(second, field), *tolerance)
        for first, second in zip(recomputed, recorded, strict=True)
        for field, tolerance in tolerances.items()
    )


def _is_calibrated(window: FilterWindow, training_window: TrainingWindow) -> bool:
    """Check the scale of the next-bar forecasts, whose parameters may affect none of the recorded statistics."""
    predictive = window.predict_next_return()
    errors = (training_window.get_next_returns(window.sample) - predictive.mean) / predictive.volatility
    scale = np.sqrt(np.nanmean(np.minimum(errors**2, _MAX_STANDARDIZED_ERROR**2)))
    return bool(1 / _MAX_SCALE_FACTOR < scale < _MAX_SCALE_FACTOR)


def _is_close(first: ArrayLike, second: ArrayLike, relative: float, absolute: float) -> bool:
    """Compare numbers or sequences of them. None equals only None."""
    return np.allclose(np.array(first, np.float64), np.array(second, np.float64), relative, absolute, equal_nan=True)


def _make_mismatch_error(cause: str, reason: str) -> RegimesError:
    return RegimesError(cause, "fit_mismatch", reason=reason)
