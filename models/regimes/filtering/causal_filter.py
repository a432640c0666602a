"""The causal filter, which produces every regime estimate, both live and in walk-forward histories."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Matrix, Vector
from regimes.components.predictive import PredictiveDistribution
from regimes.data import Market
from regimes.data.clock import BarClock
from regimes.data.dating import find_ended_period, redate_prices
from regimes.data.early_closes import build_timing_notes
from regimes.data.features import Features, compute_features_after
from regimes.data.market import require_market
from regimes.data.spacing import convert_days_to_bars
from regimes.data.times import to_time, to_time_number
from regimes.errors import RegimesError
from regimes.filtering.contributions import compute_feature_contributions
from regimes.filtering.regime_probabilities import (
    DAYS_PER_WEEK,
    compute_long_horizon_probabilities,
    compute_stress_probabilities,
)
from regimes.filtering.signal import compute_signal_states, count_quiet_bars_left
from regimes.fitting import Fit
from regimes.fitting.novelty import NOVELTY_THRESHOLD, UNCHANGED_CLOSES_FEATURE
from regimes.fitting.refit_schedule import get_first_refit_index, get_refit_indices
from regimes.fitting.window import FilterWindow, get_required_columns, validate_clock
from regimes.results import Checkpoint, Novelty, RegimeEstimate
from regimes.results.filter_state import StateRun
lazy from regimes.data.panel import Panel
lazy from regimes.data.panel_features import compute_panel_features_after

VALUE_AT_RISK_LEVEL = 0.01


@dataclass(frozen=True)
class FitSegment:
    """The filter's output on the T consecutive bars to which one fit applies."""

    fit: Fit
    features: Features
    bars: slice  # the rows of `features`
    filtered: Matrix  # (T, K) regime probabilities
    signal: IntArray  # (T,) indices into `fit.states`
    predictive: PredictiveDistribution  # of the return after each bar
    novelty: Vector  # (T,) out-of-distribution scores

    @property
    def times(self) -> IntArray:
        return self.features.times[self.bars]

    @property
    def next_returns(self) -> Vector:
        """The (T,) returns on which `predictive` is scored; NaN where there is none."""
        return np.append(self.features.scored_returns[self.bars.start + 1 : self.bars.stop + 1], np.nan)[
            : len(self.times)
        ]

    @cached_property
    def covariates(self) -> Matrix:
        """The (T, C) covariates at each close."""
        return self.features.get_values_at_close(tuple(self.fit.covariates), self.bars.start, self.bars.stop)

    @cached_property
    def stress_within(self) -> Matrix:
        """The (T, 2) probabilities of the worst regime within a week and within a month.

        With time-varying transitions, they are computed for one close a week, and are NaN on the others.
        """
        bars_per_week = convert_days_to_bars(DAYS_PER_WEEK, self.fit.periods_per_year)
        weekly_rows = slice(-self.bars.start % bars_per_week, None, bars_per_week)
        return compute_stress_probabilities(self.fit, self.predictive.weights, self.covariates, weekly_rows)

    @cached_property
    def long_horizon_probabilities(self) -> dict[str, Vector]:
        """The (T,) columns `stress_within_<months>_months`, if the criterion has any."""
        if not self.fit.recipe.criterion.horizon_months:
            return {}
        return compute_long_horizon_probabilities(self.fit, self.predictive.weights, self.covariates)

    def get_training_returns(self) -> Vector:
        """Return the adjusted returns from the fit's first training bar through the first bar of this segment."""
        first = np.searchsorted(self.features.times, to_time_number(self.fit.trained_from))
        returns = self.features.adjusted_returns[first : self.bars.start + 1]
        return returns[~np.isnan(returns)]


@dataclass(frozen=True)
class Track:
    """The result of `follow`.

    Attributes
    ----------
    legs : list of FitSegment
        The filter's output under each fit, oldest first.
    latest : RegimeEstimate
        The estimate at the last close.
    checkpoint : Checkpoint
        The state after the last close. Pass it as `after` to continue with new bars.
    market : Market
        The market that was filtered.
    """

    legs: list[FitSegment]
    latest: RegimeEstimate
    checkpoint: Checkpoint
    market: Market

    @cached_property
    def rows(self) -> pd.DataFrame:
        """One row for each bar, on the market's index.

        The columns are `regime`, `signal`, `p_<regime>`, `out_of_range`, `refit`, and three that describe the next
        bar's log return, as a fraction: `next_volatility`, `expected_return` and `value_at_risk` (the loss that is
        exceeded with probability 1%), which are NaN for a panel. A `cycle` adds `stress_within_3_months`, and the same
        for 6 and 12: the probability of a recession on any bar of that period. Regimes by correlation add
        `next_correlation`.
        """
        segments, states = self.legs, self.legs[0].fit.states
        names = np.array(states, dtype=object)
        filtered = np.concatenate([segment.filtered for segment in segments])
        predictives = [segment.predictive for segment in segments]
        columns = {
            "regime": names[filtered.argmax(axis=1)],
            "signal": names[np.concatenate([segment.signal for segment in segments])],
            **{f"p_{state}": filtered[:, k] for k, state in enumerate(states)},
            **{
                column: np.concatenate([segment.long_horizon_probabilities[column] for segment in segments])
                for column in segments[0].long_horizon_probabilities
            },
            "next_volatility": np.concatenate([predictive.volatility for predictive in predictives]),
            "expected_return": np.concatenate([predictive.mean for predictive in predictives]),
            "value_at_risk": -np.concatenate(
                [predictive.compute_quantile(VALUE_AT_RISK_LEVEL) for predictive in predictives]
            ),
            "out_of_range": np.concatenate([segment.novelty > NOVELTY_THRESHOLD for segment in segments]),
            "refit": np.concatenate(
                [segment.times == to_time_number(segment.fit.trained_through) for segment in segments]
            ),
        }
        correlations = [_predict_correlations(segment.fit, segment.predictive) for segment in segments]
        if any(map(len, correlations)):
            columns["next_correlation"] = np.concatenate(correlations)
        times = np.concatenate([segment.times for segment in segments])
        return pd.DataFrame(columns, index=self.market.get_index_labels(times))


def follow(fits: Sequence[Fit], market: Market, after: Checkpoint | None = None) -> Track:
    """Run the causal filter: estimate the regime at each close from the data known at that close.

    Parameters
    ----------
    fits : sequence of Fit
        Fits with the same regimes, oldest first. Each applies from its last training bar until the next fit's. The
        signal continues across fits.
    market : Market
        The prices and inputs. With `after`, it needs only the later bars, and each input's observations later than
        ``after.consumed``. A `Panel` needs its whole history.
    after : Checkpoint, optional
        The checkpoint of an earlier call. Only later bars are filtered, with the last fit, in a time that does not
        depend on the length of the history. An observation that arrives after the bar on which it was due changes
        past estimates, so it requires a call without `after`.

    Returns
    -------
    Track
        The `rows` from the first fit's last training bar (or after the checkpoint), the `latest` estimate, and a new
        `checkpoint`.
    """
    require_market(market)
    if not fits:
        raise RegimesError("`fits` is empty. Fit a model first.", "no_fit")
    if after and (period := find_ended_period(after.day, fits[-1].periods_per_year)) and type(market) is Market:
        market = replace(market, prices=redate_prices(market.prices, market.dated, period).prices)
    windows = _build_windows(fits, market) if after is None else [resume_from_checkpoint(fits[-1], market, after)]
    regime_run, signal_run, quiet_bars = (
        (after.regime, after.signal, after.quiet_bars) if after else _compute_initial_runs(windows[0], market)
    )
    segments = []
    while windows:
        window = windows.pop(0)  # Popping frees each window's warm-up rows before the next is filtered.
        fit, filtered, bars = window.fit, window.filtered.copy(), slice(window.first, window.stop)
        frozen = window.features.frozen[bars]
        signal, quiet_bars = compute_signal_states(fit, filtered, frozen, signal_run.state, quiet_bars)
        regime_run = _extend_run(regime_run, filtered.argmax(axis=1), window.times)
        signal_run = _extend_run(signal_run, signal, window.times)
        squared_deviations, novelty = window.compute_novelty()
        predictive = window.predict_next_return()
        segments.append(FitSegment(fit, window.features, bars, filtered, signal, predictive, novelty.max(axis=0)))

    feature_state = window.features.memory
    first_refit_bar, refit_date = _locate_in_refit_schedule(window, market.clock)
    checkpoint = Checkpoint(
        day=feature_state.prices.day,
        consumed={name: state and state.day for name, state in feature_state.inputs.items()},
        refit_date=refit_date,
        fit_key=fit.key,
        filtered=filtered[-1].tolist(),
        carried=window.filter_states[-1].tolist(),
        features=feature_state,
        first_refit_bar=first_refit_bar,
        strain=squared_deviations[:, -1].tolist(),
        regime=regime_run,
        signal=signal_run,
        quiet_bars=quiet_bars,
    )
    return Track(
        segments, _build_estimate(window, market, checkpoint, segments[-1], novelty[:, -1]), checkpoint, market
    )


def _build_windows(fits: Sequence[Fit], market: Market) -> list[FilterWindow]:
    """Return a window for each of `fits` that applies to at least one bar of `market`."""
    if any(fit.states != fits[0].states for fit in fits):
        raise RegimesError(
            "`fits` have different regimes. Filter with each set of regimes separately.",
            "mixed_fits",
            reason="different_regimes",
        )
    validate_clock(fits[-1], market)
    training_ends = np.array([to_time_number(fit.trained_through) for fit in fits])
    if (np.diff(training_ends) < 0).any():
        raise RegimesError("`fits` are out of order. Give the oldest first.", "mixed_fits", reason="unordered_fits")
    bounds = [*np.searchsorted(market.bars.times, training_ends).tolist(), len(market.bars.times)]
    if bounds[0] == bounds[-1]:
        raise RegimesError(
            f"The prices end before {fits[0].trained_through}, the last bar that the model was fitted on, so any "
            "estimate would use later data. Give later prices, or request an in-sample view.",
            "too_few_rows",
            reason="prices_end_before_training_end",
            trained_through=fits[0].trained_through,
        )
    spans = zip(fits, bounds, bounds[1:], strict=False)
    return [FilterWindow.from_market(fit, market, first, stop) for fit, first, stop in spans if first < stop]


def resume_from_checkpoint(fit: Fit, market: Market, after: Checkpoint) -> FilterWindow:
    """Return the window of the bars of `market` that follow the checkpoint `after`."""
    if after.fit_key != fit.key:
        raise RegimesError(
            f"`after.fit_key` is {after.fit_key!r}, but the last fit's key is {fit.key!r}. Pass `after=None` to filter "
            "from the start.",
            "checkpoint_mismatch",
            checkpoint_fit_key=after.fit_key,
            fit_key=fit.key,
        )
    market = market.read_as(fit.recipe.criterion.series_type)
    columns = get_required_columns(fit, market)
    if isinstance(market, Panel):
        features = compute_panel_features_after(market, columns, after.features)
    else:
        features = compute_features_after(market, columns, fit.periods_per_year, after.features)
    if features is None:
        raise RegimesError(
            f"There is no bar after the checkpoint's date, {after.day}.",
            "too_few_rows",
            reason="no_new_bars",
            checkpoint_date=after.day,
        )
    return FilterWindow(fit, features.apply_leverage(fit.leverage), 0, 0, len(features.times), after)


def _compute_initial_runs(window: FilterWindow, market: Market) -> tuple[StateRun, StateRun, list[int] | None]:
    """Return the regime run, signal run and quiet bar counts after the training bars that precede `window`."""
    training = FilterWindow.from_training_start(window.fit, market, window.first + 1)
    times, filtered = training.times, training.filtered
    regimes = filtered.argmax(axis=1)
    first_run = StateRun(state=int(regimes[0]), since=to_time(times[0]), previous=None)
    if len(times) == 1:
        return first_run, first_run, None
    frozen = window.features.frozen[training.first : window.first]
    signal, quiet_bars = compute_signal_states(window.fit, filtered[:-1], frozen, first_run.state)
    return _extend_run(first_run, regimes[:-1], times), _extend_run(first_run, signal, times), quiet_bars


def _predict_correlations(fit: Fit, predictive: PredictiveDistribution) -> Vector:
    """Return the (T,) expected correlations on the next bar, or an empty array if the model has none."""
    correlations = fit.parameters.state_correlations
    return np.empty(0) if correlations is None else (predictive.weights * correlations).sum(axis=1)


def _extend_run(run: StateRun, states: IntArray, times: IntArray) -> StateRun:
    """Return the run that is current after `run` is followed by `states` on `times`."""
    previous_states = np.concatenate(([run.state], states[:-1]))
    changes = np.flatnonzero(states != previous_states)
    if not changes.size:
        return run
    return StateRun(
        state=int(states[-1]), since=to_time(times[changes[-1]]), previous=int(previous_states[changes[-1]])
    )


def _locate_in_refit_schedule(window: FilterWindow, clock: BarClock) -> tuple[int, date | None]:
    """Return the index of the first scheduled refit, and the date of the latest one so far."""
    times, after = window.features.times, window.after
    if after is None:
        first_index, offset, latest_date = get_first_refit_index(times, clock), 0, None
    else:
        first_index, offset, latest_date = after.first_refit_bar, after.features.prices.bars - 1, after.refit_date
        times = np.concatenate(([to_time_number(after.day)], times))
    refit_indices = get_refit_indices(times, window.fit.recipe.refit, first_index, offset, clock)
    return first_index, to_time(times[refit_indices[-1]]) if refit_indices.size else latest_date


def _build_estimate(
    window: FilterWindow, market: Market, checkpoint: Checkpoint, segment: FitSegment, novelty: Vector
) -> RegimeEstimate:
    """Return the estimate at the last bar of `window`, where `novelty` has each feature's score at that bar."""
    fit, values, signal = window.fit, checkpoint.features.values, checkpoint.signal
    most_novel, predictive = int(novelty.argmax()), segment.predictive
    stress = compute_stress_probabilities(fit, predictive.weights[-1:], fit.get_covariates(checkpoint)[None])[0]
    within_week, within_month = (None if math.isnan(probability) else probability for probability in stress.tolist())
    return RegimeEstimate(
        as_of=checkpoint.day,
        by=fit.recipe.by,
        worst=fit.states[fit.worst_index],
        regime=fit.states[checkpoint.regime.state],
        probabilities=dict(zip(fit.states, checkpoint.filtered, strict=True)),
        regime_since=checkpoint.regime.since,
        signal=fit.states[signal.state],
        signal_since=signal.since,
        signal_previous=None if signal.previous is None else fit.states[signal.previous],
        quiet_bars_left=count_quiet_bars_left(fit, checkpoint),
        next_volatility=predictive.volatility[-1] if market.has_price else None,
        value_at_risk=-predictive.select_rows(slice(-1, None)).compute_quantile(VALUE_AT_RISK_LEVEL)[0]
        if market.has_price
        else None,
        next_correlation=next(iter(_predict_correlations(fit, predictive)[-1:]), None),
        stress_within_week=within_week,
        stress_within_month=within_month,
        **{field: probabilities[-1] for field, probabilities in segment.long_horizon_probabilities.items()},
        novelty=Novelty(
            out_of_range=bool(novelty[most_novel] > NOVELTY_THRESHOLD),
            ratio=novelty[most_novel],
            limit=NOVELTY_THRESHOLD,
            feature=(*fit.features, UNCHANGED_CLOSES_FEATURE)[most_novel],
        ),
        drivers=compute_feature_contributions(window),
        values={name: values.get(name) for name in (*fit.features, *fit.covariates, *checkpoint.consumed)},
        observed={
            name: checkpoint.consumed[name] if name in fit.inputs and values.get(name) is not None else None
            for name in (*fit.inputs, *checkpoint.consumed)
        },
        doubts=checkpoint.features.doubts,
        notes=[
            *(gap.to_note() for gap in window.features.gaps[-1:] if gap.next_bar == checkpoint.day),
            *build_timing_notes(checkpoint.features.prices.timing),
            *(checkpoint.features.panel.notes if checkpoint.features.panel else ()),
            *fit.parameters.get_notes(),
            *market.revision_notes,
        ],
    )
