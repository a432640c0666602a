"""Walk-forward histories of many markets under one recipe."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from regimes.data import Market
from regimes.data.market import require_market
from regimes.errors import Note, RegimesError
from regimes.evaluation.history import refits, require_adopted
from regimes.filtering import follow
from regimes.portfolio.signal_codes import encode_daily_signals
from regimes.portfolio.signal_matrix import (
    SignalMatrix,
    UniverseMember,
    collect_signal_names,
    get_last_counted_day,
    has_ended,
)
from regimes.recipe import Recipe
from regimes.results import RegimeEstimate

_SCREEN_FIELDS = {"as_of", "signal", "signal_since", "regime", "next_volatility"}


@dataclass(frozen=True)
class Universe(SignalMatrix):
    """The result of `universe`, with the tables `screen`, `breadth`, `signals` and `changes`.

    Attributes
    ----------
    latest : dict of str to RegimeEstimate
        Each market's estimate at its last close.
    left_out : dict of str to Note
        The reason for each market that has no valid fit.
    """

    latest: dict[str, RegimeEstimate]
    left_out: dict[str, Note]

    @property
    def screen(self) -> pd.DataFrame:
        """A row for each market at its last close. It is `stale` if its prices have stopped or are anomalous."""
        rows = [estimate.model_dump(include=_SCREEN_FIELDS) for estimate in self.latest.values()]
        return pd.DataFrame(rows, pd.Index(self.models, name="model")).assign(stale=self.codes[:, -1] < 0)


def _require_daily_bars(market: Market) -> None:
    require_market(market)
    if market.clock.is_intraday:
        message = f"A universe compares markets by day, but `bar` is {market.bar}. Omit `bar` for daily bars."
        raise RegimesError(message, "spacing_mismatch", reason="daily_bars_required", bar=market.bar)


def universe(prices: pd.DataFrame | Mapping[str, Market], recipe: Recipe | None = None) -> Universe:
    """Compute the walk-forward history of each of many markets.

    Parameters
    ----------
    prices : pandas.DataFrame or mapping of str to Market
        Closes indexed by date with a column for each market, or markets by name.
    recipe : Recipe, optional
        The model configuration for all markets.

    Returns
    -------
    Universe
        The markets' signals and breadth. Those that cannot be fitted are listed in `left_out`.
    """
    if isinstance(prices, pd.DataFrame) and prices.columns.is_unique:
        prices = {str(name): Market(column.to_frame("close")) for name, column in prices.items()}
    if not isinstance(prices, Mapping) or not prices:
        raise RegimesError(
            "`prices` must be a DataFrame with one column of closes for each market, or markets by name.",
            reason="invalid_universe",
        )
    histories, latest, periods_per_year, left_out = {}, {}, {}, {}
    for name, market in prices.items():
        try:
            _require_daily_bars(market)
            track = follow(require_adopted(refits(market, recipe), market), market)
        except RegimesError as error:
            left_out[name] = Note(error.cause, error.reason, error.remedies, **error.fields)
            continue
        fit, first_day = track.legs[-1].fit, int(track.legs[0].times[0])
        histories[name] = fit.states, first_day, encode_daily_signals(track, first_day - 1)
        latest[name], periods_per_year[name] = track.latest, fit.periods_per_year
    if not histories:
        failure = left_out[name]
        raise RegimesError(
            f"No market has a walk-forward history. `{name}`: {failure.cause}",
            "no_sound_fit",
            failure.remedies,
            reason="no_fitted_market",
            market=name,
            market_reason=failure.code,
        )
    end, members = max(estimate.as_of for estimate in latest.values()), {}
    for name, estimate in latest.items():
        is_current = not has_ended(estimate.as_of, end, periods_per_year[name])
        members[name] = UniverseMember(*histories[name], get_last_counted_day(estimate, is_current=is_current))
    matrix = SignalMatrix.from_members(members, collect_signal_names(member.states for member in members.values()))
    return Universe(**vars(matrix), latest=latest, left_out=left_out)
