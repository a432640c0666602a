"""The out-of-sample log score of a panel's clusters."""

import numpy as np
import pandas as pd

from regimes.data import Market
from regimes.errors import RegimesError
from regimes.evaluation.history import FitSequence, require_adopted, to_refits
from regimes.filtering import follow


def compute_log_scores(refits: FitSequence, panel: Market) -> pd.Series:
    """Return the log density of each bar's series under the forecast that was made on the bar before.

    Parameters
    ----------
    refits : iterable of Refit or Fit, or Fit
        Fits by ``cluster``. Each is scored only after its last training bar.
    panel : Panel

    Returns
    -------
    pandas.Series
        In nats, for the series' own units; higher is better. A missing value is marginalized.
    """
    fits = require_adopted(to_refits(refits, panel), panel)
    if (by := fits[0].recipe.by) != "cluster":
        raise RegimesError(
            f"A model by {by} has no joint density of a panel's series. Set `by` to cluster.",
            reason="log_score_unavailable",
            by=by,
        )
    times, scores = [], []
    for segment in follow(fits, panel).legs:
        fit, features = segment.fit, segment.features
        first, stop = segment.bars.start + 1, min(segment.bars.stop + 1, len(features.times))
        if first < stop:
            sample = features.build_sample(tuple(fit.features), tuple(fit.covariates), first, stop, False)
            log_densities = fit.parameters.emission_component.compute_log_densities(sample)
            scores += np.logaddexp.reduce(
                np.log(segment.predictive.weights[: stop - first]) + log_densities, axis=1
            ).tolist()
            times += features.times[first:stop].tolist()
    return pd.Series(scores, panel.get_index_labels(np.array(times, np.int64)), np.float64, name="log_score")
