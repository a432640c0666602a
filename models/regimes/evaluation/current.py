"""The current estimate of a data set and a recipe, whose signal continues their walk-forward history."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import pandas as pd

from regimes.data import Market
from regimes.data.times import to_time_number
from regimes.evaluation.history import Refit, get_fit_chain, refits
from regimes.filtering import Track, follow
from regimes.filtering.recent import is_independent_of_start
from regimes.fitting import Fit, fit
from regimes.fitting.estimation import resolve_market
from regimes.recipe import Recipe

_MAX_LOOKBACK_STEPS = 4  # Only a regime or signal that has lasted for years needs more.


def compute_current_track(
    data: Market | pd.Series | pd.DataFrame, recipe: Recipe | None = None, **recipe_fields: Any
) -> Track:
    """Fit all the data, and estimate the current regime and signal as `regimes fit` and the service do.

    The signal depends on earlier probabilities. Here they are those of the walk-forward history, whereas
    ``follow([fit], market)`` has only the fit's own training bars to start from.

    Parameters
    ----------
    data, recipe, **recipe_fields
        As in `fit`.

    Returns
    -------
    Track
        `latest` is the current estimate, ``legs[-1].fit`` the fit that made it, and `checkpoint` the origin for
        `forecast`, `what_if` and `Fit.transitions`.
        Its `rows` cover only the recent bars on which the signal depends.

    Examples
    --------
    >>> regimes.compute_current_track(prices).latest.signal
    'calm'
    """
    market = resolve_market(data)
    return follow_recent_refits(fit(market, recipe, **recipe_fields), market)[0]


def follow_recent_refits(last_fit: Fit, market: Market, known: Sequence[Refit] = ()) -> tuple[Track, list[Refit]]:
    """Filter with `last_fit` after only those scheduled refits that affect its latest estimate, and return them too.

    Each of `known` is reused if its recipe and training data are unchanged.
    """
    start, recent_refits = last_fit.trained_through, list[Refit]()
    earlier = market if to_time_number(start) >= market.bars.times[-1] else market.through(start)
    for _ in range(_MAX_LOOKBACK_STEPS):
        recent_refits = refits(earlier, last_fit.recipe, [*known, *recent_refits], start)
        if is_independent_of_start(track := follow(get_fit_chain(recent_refits, last_fit), market)):
            break
        start = min(track.latest.regime_since, track.latest.signal_since) - timedelta(days=1)
    return track, recent_refits
