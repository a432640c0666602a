"""Statistics of how well a model's outputs agree, shared by the coherence tests and their benchmark."""

from itertools import batched

import numpy as np
import pandas as pd

from regimes import follow, in_sample, what_if
from regimes.forecasting.what_if import MAX_SCENARIOS

CONFIDENT_PROBABILITY = 0.9


def compute_path_agreement(fit, market):
    """Return the shares of all bars, and of confident bars, on which the path is the smoothed posterior's mode.

    The second is the lowest over the regimes that have at least 20 confident bars.
    """
    smoothed, path = in_sample(fit, market, "smoothed"), in_sample(fit, market, "viterbi").regime
    agrees, is_confident = smoothed.regime == path, smoothed.filter(like="p_").max(axis=1) > CONFIDENT_PROBABILITY
    by_regime = agrees[is_confident].groupby(smoothed.regime[is_confident]).agg(["mean", "size"])
    return agrees.mean(), min(by_regime["mean"][by_regime["size"] >= 20], default=1.0)


def compute_share_error(fit):
    """Return the largest difference between a regime's stationary probability and its share of the training bars."""
    stationary = fit.transitions().stationary
    return max(abs(stationary[summary.name] - summary.occupancy) for summary in fit.summaries)


def compute_entry_outcomes(track, horizon_index, horizon):
    """Return each predicted probability of the worst regime within `horizon` bars, and whether that regime followed.

    Only closes outside the worst regime count. `horizon_index` is 0 for a week, and 1 for a month.
    """
    predicted = np.concatenate([segment.stress_within[:, horizon_index] for segment in track.legs])
    is_worst = (track.rows.regime == track.latest.worst).astype(float)
    observed = is_worst.rolling(horizon).max().shift(-horizon).where(is_worst == 0)
    return pd.DataFrame({"predicted": predicted, "observed": observed}).dropna()


def count_flip_errors(fit, market, moves, **options):
    """Count the `moves` whose signal, by direct evaluation, differs from the one that what-if's `flips` imply."""
    options["after"] = follow([fit], market).checkpoint
    result = what_if(fit, market, **options)
    scenarios = [
        scenario
        for batch in batched(moves, MAX_SCENARIOS, strict=False)
        for scenario in what_if(fit, market, batch, flips=False, confirm=True, **options).scenarios
    ]
    closes = [flip.close for flip in result.flips]
    # Each interval between flips has the signal of a flip that points into it, or else the signal of another close.
    signals = {int(np.searchsorted(closes, result.close)): result.unchanged}
    signals |= {index + (flip.side == "above"): flip.signal for index, flip in enumerate(result.flips)}
    return sum(
        signals.setdefault(int(np.searchsorted(closes, scenario.close)), scenario.signal) != scenario.signal
        for scenario in scenarios
    )
