"""One fit applied to a whole market, including its training bars. All of these views use future data."""

from itertools import pairwise
from typing import Literal, get_args

import numpy as np
import pandas as pd

from regimes.data import Market
from regimes.data.times import index_to_times, to_time, to_time_number
from regimes.errors import RegimesError
from regimes.fitting import Fit
from regimes.fitting.summaries import TrainingWindow, summarize_regimes
from regimes.fitting.window import FilterWindow, build_full_window
from regimes.results import Segment, StateSummary
lazy from regimes.fitting.panel_training import summarize_panel_regimes

InSampleView = Literal["filtered", "smoothed", "viterbi"]


def in_sample(fit: Fit, market: Market, view: InSampleView = "filtered") -> pd.DataFrame:
    """Label every bar with one fit. Every view uses future data, at least through the fitted parameters.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    market : Market
        Prices with the bar frequency that `fit` was trained on.
    view : {"filtered", "smoothed", "viterbi"}
        Probabilities given the bars so far, probabilities given all bars, or the most likely path.

    Returns
    -------
    pandas.DataFrame
        `regime` and, except for ``"viterbi"``, the probabilities `p_<regime>`, on the market's index.
    """
    window, model = build_full_window(fit, market), fit.parameters
    names, index = np.array(fit.states, dtype=object), market.get_index_labels(window.times)
    sample, rows = window.padded_sample
    if view == "viterbi":
        return pd.DataFrame({"regime": names[model.decode(sample)[rows]]}, index=index)
    if view not in ("filtered", "smoothed"):
        raise RegimesError(
            f"There is no view {view!r}. Use filtered, smoothed or viterbi.",
            "unknown_view",
            view=view,
            choices=get_args(InSampleView),
        )
    probabilities = window.filtered if view == "filtered" else model.smooth(sample)[rows]
    columns = {f"p_{state}": probabilities[:, k] for k, state in enumerate(fit.states)}
    return pd.DataFrame({"regime": names[probabilities.argmax(axis=1)], **columns}, index=index)


def feature_frame(fit: Fit, market: Market) -> pd.DataFrame:
    """Return the feature matrix that ``fit.estimator()`` takes.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    market : Market
        Prices with the bar frequency that `fit` was trained on.

    Returns
    -------
    pandas.DataFrame
        The fit's features, then `previous_<name>` for each covariate at the previous close, in the data's units and
        on the market's index. NaN marks a missing value.
    """
    window = build_full_window(fit, market)
    columns = [*fit.features, *(f"previous_{name}" for name in fit.covariates)]
    values = np.hstack((window.sample.observed, window.sample.covariates))
    return pd.DataFrame(values, index=market.get_index_labels(window.times), columns=columns)


def compute_state_summaries(fit: Fit, market: Market) -> list[StateSummary]:
    """Recompute `fit.summaries` from the fit's training bars in `market`."""
    training_times = [to_time_number(fit.trained_from), to_time_number(fit.trained_through) + 1]
    first, stop = np.searchsorted(market.bars.times, training_times).tolist()
    if stop - first < 2:
        raise RegimesError(
            f"The prices lack the bars from {fit.trained_from} to {fit.trained_through} that the model was fitted on.",
            "too_few_rows",
            reason="missing_training_bars",
            trained_from=fit.trained_from,
            trained_through=fit.trained_through,
        )
    window, model = FilterWindow.from_market(fit, market, first, stop), fit.parameters
    training, sample = TrainingWindow(market, window.features, first, stop), window.sample
    if not market.has_price:
        return summarize_panel_regimes(model, fit.states, training, sample, model.infer_regimes(sample))
    return summarize_regimes(model, fit.states, training, sample, model.infer_regimes(sample), fit.periods_per_year)


def find_segments(labels: pd.Series) -> list[Segment]:
    """Split a series of regime labels into runs of equal labels.

    Parameters
    ----------
    labels : pandas.Series
        Regime names indexed by increasing dates.

    Returns
    -------
    list of Segment
        The runs, oldest first.
    """
    if labels.empty:
        return []
    times, values = index_to_times(labels.index, "the labels"), labels.to_numpy()
    bounds = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [
        Segment(regime=values[first], start=to_time(times[first]), end=to_time(times[stop - 1]), periods=stop - first)
        for first, stop in pairwise(bounds)
    ]
