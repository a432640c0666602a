"""`Basket`, which treats several assets as one market, and its walk-forward covariance forecasts."""

from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from regimes.arrays import Matrix
from regimes.constants import SeriesType
from regimes.data import Input, Market
from regimes.data.basket_index import BasketIndex, build_basket_index
from regimes.data.clock import DAILY_CLOCK
from regimes.data.dating import find_ended_period, redate_prices
from regimes.data.intraday import RowAnchor, convert_rows, create_clock
from regimes.data.market import locate_resolutions
from regimes.data.spacing import compute_half_life_scale
from regimes.data.times import to_time, to_time_index, to_time_number
from regimes.errors import RegimesError, format_names
from regimes.evaluation.history import refits, require_adopted, select_rows_from
from regimes.filtering import Track, follow
from regimes.portfolio.covariance_filter import MIN_RETURNS, TUNING_ASSET_COUNT, CovarianceFilterState, advance_filter
from regimes.portfolio.forecast import BasketForecast
from regimes.portfolio.regime_split import blend_correlations, condition_correlations
from regimes.portfolio.synchronization import ESTIMATION_INTERVAL_BARS, estimate_synchronizer, synchronize_covariances
from regimes.recipe import Recipe
from regimes.results import Anomaly
from regimes.results.filter_state import BasketIndexState
lazy from regimes.data.time_of_day import ProfileFactors, compute_profile

_MAX_RESULT_SIZE = 250_000_000  # float64 values: 2 GB


class Basket(Market):
    """A market whose `prices` are an equal-risk index of several assets. It can be used wherever a `Market` can.

    Parameters
    ----------
    prices : pandas.DataFrame
        Closes in one currency, indexed by increasing dates, with a column for each of 2 to 500 assets. NaN marks a
        missing price.
    inputs : mapping of str to Input, optional
        Secondary series by name.
    confirmed, splits : mapping, optional
        For each asset's name, its confirmed dates or its splits, as in `Market`.
    after : BasketIndexState, optional
        The `panel_memory` of an earlier basket. Only later rows are read, and the index continues from it.
    dated, bar, timezone, day_end : str, optional
        As in `Market`.
    """

    given: pd.DataFrame  # the `prices` argument, on its closing dates
    panel: BasketIndex
    _row_anchor: RowAnchor = None  # the `dated` of intraday rows, which also applies to later ones
    _verdicts: tuple[Mapping[str, Collection[date]], Mapping[str, Mapping[date, float]]]  # `confirmed` and `splits`

    def __init__(
        self,
        prices: pd.DataFrame,
        inputs: Mapping[str, Input] | None = None,
        confirmed: Mapping[str, Collection[date]] | None = None,
        splits: Mapping[str, Mapping[date, float]] | None = None,
        after: BasketIndexState | None = None,
        dated: RowAnchor = None,
        *,
        bar: str | None = None,
        timezone: str | None = None,
        day_end: str | None = None,
    ) -> None:
        confirmed, splits, clock = confirmed or {}, splits or {}, DAILY_CLOCK
        options: dict[str, Any] = {"bar": bar, "timezone": timezone, "day_end": day_end}
        row_anchor = None
        if isinstance(rows := prices, pd.DataFrame):
            clock = create_clock(rows.index, bar, timezone, day_end)
            if (prices := convert_rows(rows, clock, timezone, day_end, dated, "the prices")) is not rows:
                row_anchor, dated = dated, "end"
        if clock.is_intraday:
            options["timezone"] = timezone or clock.zone
            priced_times = {
                name: clock.get_index_times(prices.index)[prices.iloc[:, column].notna()]
                for column, name in enumerate(map(str, prices.columns))
                if name in confirmed or name in splits
            }
            located = {
                name: locate_resolutions(times, clock, confirmed.get(name, ()), splits.get(name, {}))
                for name, times in priced_times.items()
            }
            confirmed = {**confirmed, **{name: resolutions[0] for name, resolutions in located.items()}}
            splits = {**splits, **{name: resolutions[1] for name, resolutions in located.items()}}
        period = find_ended_period(after.day, after.per_year) if after else None
        prices, move_date = redate_prices(prices, dated, period) if isinstance(prices, pd.DataFrame) else (prices, None)
        if move_date:
            confirmed = {name: list(map(move_date, times)) for name, times in confirmed.items()}
            splits = {name: {move_date(day): ratios[day] for day in ratios} for name, ratios in splits.items()}
        index = build_basket_index(prices, confirmed, splits, after, clock)
        vars(self).update(given=prices, panel=index, _verdicts=(confirmed, splits), _row_anchor=row_anchor)  # frozen
        if unknown := sorted({*confirmed, *splits}.difference(self.assets)):
            raise RegimesError(
                f"The basket has no {format_names(unknown)} to confirm or split.", "unknown_asset", assets=unknown
            )
        index_prices = pd.DataFrame({"close": index.index}, to_time_index(index.times, clock.zone))
        confirmed_dates = sorted({clock.parse_time(time) for times in confirmed.values() for time in times})
        super().__init__(index_prices, inputs or {}, confirmed_dates, dated="end", **options)

    @cached_property
    def assets(self) -> list[str]:
        """The assets' names."""
        return list(map(str, self.given.columns.tolist()))

    @property
    def closes(self) -> pd.DataFrame:
        """Each asset's close on each bar, adjusted for splits and level shifts; NaN if missing or anomalous."""
        return pd.DataFrame(self.panel.closes, self.prices.index, self.given.columns)

    @property
    def doubts(self) -> list[Anomaly]:
        """The anomalies of the assets and of their index."""
        return [*self.panel.doubts, *super().doubts]

    @property
    def panel_memory(self) -> BasketIndexState | None:
        return self.panel.memory

    @property
    def asset_returns(self) -> Matrix:
        return self.panel.returns[:, :-1]

    def with_inputs(self, inputs: Mapping[str, Input]) -> Basket:
        basket = copy(self)
        Market.__init__(basket, self.prices, inputs, self.confirmed, dated="end", **self.bar_options)
        return basket

    def read_as(self, nature: SeriesType) -> Market:
        if nature != "price":
            raise RegimesError(
                "A basket consists of prices, so `by` cannot be `level`. Use `volatility`, `trend` or `correlation`.",
                reason="basket_by_level",
            )
        return self

    def through(self, day: date | str) -> Basket:
        times = self.clock.get_index_times(self.given.index)
        row_count = np.searchsorted(times, self.clock.parse_bound(day), side="right")
        inputs = self.select_inputs_through(day)
        basket = Basket(self.given.iloc[:row_count], inputs, *self._verdicts, dated="end", **self.bar_options)
        vars(basket)["_row_anchor"] = self._row_anchor
        return basket

    def read_later_rows(
        self,
        prices: pd.DataFrame,
        inputs: Mapping[str, Input] | None,
        confirmed: Mapping[str, Collection[date]] | None,
        splits: Mapping[str, Mapping[date, float]] | None,
    ) -> Basket:
        """Return a basket of the rows after this one's last bar, which are read as this one's were.

        Parameters
        ----------
        prices, inputs, confirmed, splits
            As in `Basket`.
        """
        return Basket(prices, inputs, confirmed, splits, self.panel_memory, self._row_anchor, **self.bar_options)

    def walk_forward(self, start: date | str | None = None, recipe: Recipe | None = None) -> BasketTrack:
        """Compute the regime and the covariance forecast at each close, from the data known at that close.

        Parameters
        ----------
        start : date or str, optional
            The first date of the results. It defaults to that of the first regime fit, which needs a year of data.
            Covariances before that date are computed without regimes.
        recipe : Recipe, optional
            The configuration of the index's regime model.

        Returns
        -------
        BasketTrack
        """
        start_date, times = None if start is None else self.clock.parse_time(start, "start"), self.panel.times
        if start_date and len(times) and to_time_number(start_date) > times[-1]:
            raise RegimesError(
                f"The prices end on {to_time(times[-1])}, before {start_date}. Use an earlier `start`.",
                "too_few_rows",
                reason="start_after_last_bar",
                start=start_date,
                last_date=to_time(times[-1]),
            )
        self.require_common_history()
        return BasketTrack(self, follow(require_adopted(refits(self, recipe), self), self), start_date)

    def require_common_history(self) -> None:
        """Raise `RegimesError` unless at least two assets have enough simultaneous returns for a covariance."""
        has_moved = np.nan_to_num(self.asset_returns) != 0
        overlap_counts = has_moved[has_moved.sum(axis=1) > 1].sum(axis=0)
        if np.count_nonzero(overlap_counts >= MIN_RETURNS) < 2:
            too_short = np.flatnonzero(overlap_counts < MIN_RETURNS)
            names, count = [self.assets[k] for k in too_short], int(overlap_counts[too_short].max())
            raise RegimesError(
                f"The common history is too short for {format_names(names)}: each must move on {MIN_RETURNS} bars on "
                f"which another asset does, and has at most {count}. Check that their dates overlap.",
                "too_few_rows",
                reason="short_common_history",
                assets=names,
                count=count,
                minimum=MIN_RETURNS,
            )


@dataclass(frozen=True, eq=False)
class BasketTrack:
    """A basket's regimes and covariance forecasts over time. Covariances are of log returns, and are not annualized.

    Attributes
    ----------
    basket : Basket
        The assets.
    track : Track
        The regime model's output for the basket's index.
    start : date or None
        The first date of `rows` and `covariances`.
    before : BasketForecast or None
        After `update`, the forecast at the close before the first bar of `basket`.
    """

    basket: Basket
    track: Track
    start: date | None = None
    before: BasketForecast | None = None

    @property
    def rows(self) -> pd.DataFrame:
        """The regime, its probabilities and the signal at each close, as in `Track.rows`."""
        return select_rows_from(self.track.rows, self.start)

    @cached_property
    def covariances(self) -> pd.DataFrame:
        """The next bar's covariance at each close, shaped like pandas' ``ewm().cov()``; NaN without a forecast."""
        prices, bar_times, size = self.basket.given, self.basket.panel.times, len(self.basket.assets)
        row_times = self.basket.clock.get_index_times(prices.index)
        first_time = max(to_time_number(self.start), bar_times[0]) if self.start else self.track.legs[0].times[0]
        is_selected = (row_times >= first_time) & prices.notna().to_numpy().any(axis=1)
        # A row that is not a bar gets the forecast of the previous bar.
        bars = np.searchsorted(bar_times, row_times[is_selected], side="right") - 1
        if len(bars) * size**2 > _MAX_RESULT_SIZE:
            max_bars = _MAX_RESULT_SIZE // size**2
            raise RegimesError(
                f"{len(bars):,} matrices of {size} assets would take {len(bars) * size**2 * 8e-9:.1f} GB. Use a "
                f"`start` within {max_bars:,} bars of the end, or call `update` for one bar at a time.",
                "too_large",
                reason="too_many_covariances",
                count=len(bars),
                maximum=max_bars,
            )
        covariances = np.full((len(bar_times) - bars[0], size, size), np.nan)
        vars(self)["forecast"] = self._run_covariance_filter(covariances)  # also fills the cached property
        matrices = covariances if len(covariances) == len(bars) else covariances[bars - bars[0]]
        index = pd.MultiIndex.from_product([prices.index[is_selected], prices.columns])
        return pd.DataFrame(matrices.reshape(-1, size), index, prices.columns, copy=False)

    @cached_property
    def forecast(self) -> BasketForecast:
        """The forecast from the last close: covariances by horizon and regime, portfolio risk and scenarios."""
        return self._run_covariance_filter(np.empty((0, 0, 0)))

    def at(self, day: date | str) -> BasketTrack:
        """Return the track as of an earlier date.

        Parameters
        ----------
        day : date or str
            A date on or after that of the first fit. The track must come from `Basket.walk_forward`.

        Returns
        -------
        BasketTrack
        """
        last_date = self.basket.clock.parse_time(day)
        fits = [segment.fit for segment in self.track.legs if segment.fit.trained_through <= last_date]
        if self.before or not fits:
            raise RegimesError(
                f"This track has no forecast for {last_date}. Use the result of `walk_forward`, and a date on or after "
                "its first fit.",
                "no_answer",
                reason="no_basket_forecast",
                date=last_date,
            )
        basket = self.basket.through(last_date)
        return BasketTrack(basket, follow(fits, basket))

    def update(
        self,
        prices: pd.DataFrame,
        inputs: Mapping[str, Input] | None = None,
        confirmed: Mapping[str, Collection[date]] | None = None,
        splits: Mapping[str, Mapping[date, float]] | None = None,
    ) -> BasketTrack:
        """Continue with new bars, using the last fit, in a time that does not depend on the length of the history.

        Parameters
        ----------
        prices : pandas.DataFrame
            Closes of some or all of the assets. Only rows after the last close are read.
        inputs, confirmed, splits : mapping, optional
            As in `Basket`.

        Returns
        -------
        BasketTrack
            The track of the new bars. This track is not modified.
        """
        columns = self.basket.given.columns
        if not isinstance(prices, pd.DataFrame):
            raise RegimesError(
                f"`prices` must be a DataFrame, such as `prices.iloc[-1:]`, not a {type(prices).__name__}.",
                "invalid_basket",
                reason="invalid_prices_type",
                type=type(prices).__name__,
            )
        if not prices.columns.equals(columns):
            if unknown := [str(name) for name in prices.columns.difference(columns)]:
                raise RegimesError(
                    f"The basket has no {format_names(unknown)}. To add an asset, create a new `Basket`.",
                    "unknown_asset",
                    assets=unknown,
                )
            prices = prices.reindex(columns=columns)
        basket = self.basket.read_later_rows(prices, inputs, confirmed, splits)
        track = follow([self.forecast.fit], basket, self.track.checkpoint)
        return BasketTrack(basket, track, before=self.forecast)

    def _run_covariance_filter(self, covariances: Matrix) -> BasketForecast:
        """Filter all bars, fill `covariances` (R, N, N) for the last R of them, and return the final forecast."""
        index, assets, segments, previous = self.basket.panel, self.basket.assets, self.track.legs, self.before
        state = previous.state.copy() if previous else CovarianceFilterState.create_initial(len(assets))
        index_variances = np.full(len(index.times), np.nan)
        for segment in segments:
            index_variances[segment.bars] = segment.predictive.volatility**2
        returns, profiles = index.returns, self._compute_profiles()
        if profiles:
            returns = returns / np.column_stack([profile.current for profile in profiles])
            index_variances /= profiles[-1].following ** 2
        # Tune the hyperparameters on the assets with the earliest returns, so that later rows cannot change the set.
        has_return, arrivals = ~np.isnan(index.returns[:, :-1]), previous.arrivals.tolist() if previous else []
        new_assets = set(np.flatnonzero(has_return.any(axis=0)).tolist()).difference(arrivals)
        first_bars = has_return.argmax(axis=0)
        arrivals += sorted(new_assets, key=lambda asset: (first_bars[asset], assets[asset]))
        tuning_assets = [*dict.fromkeys([*arrivals, *range(len(assets))])][:TUNING_ASSET_COUNT]
        tuning_columns, fit = np.array([*tuning_assets, len(assets)]), segments[-1].fit
        time_scale = compute_half_life_scale(fit.periods_per_year)
        advance_filter(state, returns, index_variances, index.listed, tuning_columns, time_scale, covariances)
        self._impose_model_correlations(covariances)
        chunk = returns[segments[0].bars.start :], np.concatenate([segment.filtered for segment in segments])
        early_returns = previous.early_returns if previous else returns[: segments[0].bars.start]
        history = (*(previous.history if previous else ()), chunk)
        chunks = [rows for rows in (early_returns, *(rows for rows, _ in history)) if rows is not None]
        if previous and not len(covariances) and sum(map(len, chunks)) % ESTIMATION_INTERVAL_BARS >= len(index.times):
            synchronizer = previous.synchronizer
        else:
            asset_returns = (np.concatenate(chunks) if previous else returns)[:, :-1]
            synchronizer = estimate_synchronizer(asset_returns, fit.periods_per_year)
            if len(covariances):
                synchronize_covariances(covariances, asset_returns, fit.periods_per_year)
        if profiles and len(covariances):
            factors = np.column_stack([profile.following[-len(covariances) :] for profile in profiles[:-1]])
            covariances *= factors[:, :, None]
            covariances *= factors[:, None, :]
        return BasketForecast(
            reading=self.track.latest,
            fit=fit,
            checkpoint=self.track.checkpoint,
            columns=self.basket.given.columns,
            listed=index.listed[-1].copy(),
            state=state,
            arrivals=np.array(arrivals, np.int64),
            history=history,
            early_returns=early_returns,
            synchronizer=synchronizer,
            profiles=tuple(profile.state for profile in profiles),
        )

    def _compute_profiles(self) -> list[ProfileFactors]:
        """Return the time-of-day profile of each asset and then of the index; none unless the bars are intraday."""
        features = self.track.legs[-1].features
        if features.profile is None:
            return []
        states = self.before.profiles if self.before else repeat(None)
        asset_profiles = (
            compute_profile(features.times, features.timeline, returns, features.timeline.steps, state)
            for returns, state in zip(self.basket.asset_returns.T, states, strict=False)
        )
        return [*asset_profiles, features.profile]

    def _impose_model_correlations(self, covariances: Matrix) -> None:
        """Give the `covariances` at the last R closes the mean correlation that the regime model forecasts, if any."""
        offset = len(self.basket.panel.times) - len(covariances)
        for segment in self.track.legs:
            if segment.fit.parameters.state_correlations is not None and segment.bars.stop > offset:
                block = covariances[max(segment.bars.start - offset, 0) : segment.bars.stop - offset]
                conditional = condition_correlations(segment.fit.parameters, segment.predictive.weights[-len(block) :])
                retained, addition = blend_correlations(block, *conditional)
                block[:] = retained * block + addition
