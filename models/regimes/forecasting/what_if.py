"""What-if scenarios: the estimates that hypothetical closes of the next bar would give, and the signal thresholds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.optimize import brentq

from regimes.arrays import Matrix, Vector
from regimes.data import Market
from regimes.data.checks import compute_min_jump
from regimes.data.intraday import create_clock
from regimes.data.market import require_price
from regimes.data.sessions import project_times
from regimes.data.spacing import estimate_next_bar_date
from regimes.data.times import to_time, to_time_index, to_time_number
from regimes.errors import RegimesError, Remedy
from regimes.filtering.causal_filter import VALUE_AT_RISK_LEVEL, follow, resume_from_checkpoint
from regimes.filtering.signal import compute_signal_levels, compute_threshold_margins
from regimes.fitting import Fit
from regimes.fitting.signal_thresholds import SignalThresholds
from regimes.fitting.window import validate_clock
from regimes.results import Anomaly, Checkpoint
from regimes.results.anomalies import MIN_MAJOR_FACTOR
from regimes.results.what_if import SignalThreshold, WhatIf, WhatIfScenario

MAX_SCENARIOS = 100
_BAR_COLUMNS = pd.Index(["close", "high", "low"], dtype=object)  # pandas reads an object index faster than a string one
_PRICE_SEARCH_RADIUS = 0.33  # a log return
_RATE_SEARCH_RADIUS = 20  # in typical moves, below which no move is classified as a change of units
_TOLERANCE = 1e-5  # in typical moves
# In typical moves: the widths below which an interval is not split, if it does and does not bracket a root.
_BRACKET_WIDTH, _RESOLUTION = 4.0, 0.02
_SLOPE_FACTOR = 1.2
_MAX_MAGNITUDE, _MAX_LOG_RETURN = 1e100, 20.0
_MAX_DAYS_AHEAD = 400


def what_if(
    fit: Fit,
    market: Market,
    returns: Sequence[float] = (),
    *,
    prices: Sequence[float] = (),
    high: float | None = None,
    low: float | None = None,
    day: date | str | None = None,
    confirm: bool = False,
    flips: bool = True,
    after: Checkpoint | None = None,
) -> WhatIf:
    """Compute the estimates that hypothetical closes of the next bar would give.

    Parameters
    ----------
    fit : Fit
        The fitted model.
    market : Market
        The data up to the last known close.
    returns : sequence of float
        Scenarios as log returns, such as -0.03. With ``by="level"``, they are changes in the series' units.
    prices : sequence of float
        Scenarios as closes. At most 100 scenarios are allowed in total.
    high, low : float, optional
        The bar's high and low prices so far; give both or neither. They are extended to include each close.
    day : date or str, optional
        The date of the bar, or the end of an intraday bar. By default it is estimated from the recent bars.
    confirm : bool
        Accept a bar that the checks classify as anomalous, instead of raising an error.
    flips : bool
        Also search for the signal thresholds: the closes at which the signal would change.
    after : Checkpoint, optional
        The checkpoint at the market's last close, which avoids filtering the market again.

    Returns
    -------
    WhatIf
        One scenario for each of `returns` and then `prices`, and the signal thresholds in `flips`.
    """
    require_price(market, "what_if")
    if fit.parameters.state_correlations is not None:
        raise RegimesError(
            "A hypothetical close of a basket's index does not determine how its assets moved, which regimes by "
            "`correlation` depend on. Add a row of the assets' prices to a `Basket`, and `follow` it.",
            "kind_not_covered",
            reason="what_if_needs_asset_prices",
        )
    after = after or follow([fit], market).checkpoint
    validate_clock(fit, market)
    time = _estimate_next_time(fit, market, after) if day is None else market.clock.parse_time(day)
    if not after.day < time <= after.day + timedelta(days=_MAX_DAYS_AHEAD):
        raise RegimesError(
            f"The last bar is dated {after.day}, so {time} cannot be the next.",
            "invalid_dates",
            reason="invalid_next_bar_date",
            date=time,
            last_date=after.day,
        )
    is_price = fit.recipe.criterion.series_type == "price"
    min_close, max_move = (1 / _MAX_MAGNITUDE, _MAX_LOG_RETURN) if is_price else (-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    bar = _HypotheticalBar(fit, market, after, time, *_parse_range(high, low, min_close), confirm, is_price)
    moves = _parse_scenarios(returns, "returns", -max_move, max_move)
    closes = _parse_scenarios(prices, "prices", min_close, _MAX_MAGNITUDE)
    if (count := len(moves) + len(closes)) > MAX_SCENARIOS:
        raise RegimesError(
            f"{count:,} scenarios exceed the limit of {MAX_SCENARIOS}.",
            "too_large",
            reason="too_many_scenarios",
            count=count,
            maximum=MAX_SCENARIOS,
        )
    scenarios = [bar.compute_scenario(move, bar.to_close(move)) for move in moves]
    scenarios += [bar.compute_scenario(bar.to_move(close), close) for close in closes]
    thresholds, unchanged_signal = _find_signal_thresholds(bar) if flips else (None, None)
    return WhatIf(
        as_of=after.day,
        close=bar.last_close,
        signal=fit.states[after.signal.state],
        date=time,
        scenarios=scenarios,
        flips=thresholds,
        unchanged=unchanged_signal,
    )


def _parse_range(high: float | None, low: float | None, minimum: float) -> tuple[float, float]:
    """Validate `high` and `low`, and return them, or two NaNs if neither is given."""
    if high is None and low is None:
        return math.nan, math.nan
    if high is None or low is None:
        present, missing = ("low", "high") if high is None else ("high", "low")
        raise RegimesError(
            f"`{present}` is given without `{missing}`. Give both, as prices, or neither.",
            reason="incomplete_range",
            missing=missing,
        )
    if not minimum < low <= high < _MAX_MAGNITUDE:
        raise RegimesError(
            f"`high` is {high:g} and `low` is {low:g}. Give both as prices, with `low` no greater than `high`.",
            reason="invalid_range",
            high=high,
            low=low,
        )
    return high, low


def _parse_scenarios(values: Sequence[float], parameter: str, minimum: float, maximum: float) -> list[float]:
    advice = "Give log returns, such as -0.03." if parameter == "returns" else "Give closes above zero."
    try:
        numbers: list[float] = np.array(values, np.float64).ravel().tolist()
    except TypeError, ValueError:
        raise RegimesError(
            f"`{parameter}` must be a list of numbers. {advice}", reason="non_numeric_scenarios", parameter=parameter
        ) from None
    if invalid := [number for number in numbers if not minimum <= number <= maximum]:
        raise RegimesError(
            f"`{parameter}` contains {invalid[0]:g}. {advice}",
            reason="scenario_out_of_bounds",
            parameter=parameter,
            value=invalid[0],
        )
    return numbers


def _estimate_next_time(fit: Fit, market: Market, after: Checkpoint) -> date:
    if not market.clock.is_intraday:
        return estimate_next_bar_date(after.day, fit.periods_per_year)
    return to_time(project_times(market.clock, after.features.prices.sessions, to_time_number(after.day), 1)[0])


class _HypotheticalMarket(Market):
    """A market whose rows are bars stamped at their end, which need not have finished."""

    def _convert_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        vars(self)["clock"] = create_clock(rows.index, self.bar, self.timezone, self.day_end)
        return rows


class _SignalEvaluation(NamedTuple):
    """The signal level after a hypothetical close, and each alarm's margin from its threshold."""

    level: int
    margins: Vector


@dataclass(frozen=True)
class _HypotheticalBar:
    """The bar after the checkpoint `after`, with its close left open. A move is a log return, or a rate's change."""

    fit: Fit
    market: Market
    after: Checkpoint
    time: date
    high: float
    low: float
    confirm: bool
    is_price: bool

    @property
    def last_close(self) -> float:
        prices = self.after.features.prices
        return prices.checks.state.accepted_value if prices.checks else prices.close

    def to_close(self, move: float) -> float:
        return self.last_close * math.exp(move) if self.is_price else self.last_close + move

    def to_move(self, close: float) -> float:
        return math.log(close / self.last_close) if self.is_price else close - self.last_close

    @cached_property
    def _index(self) -> pd.DatetimeIndex:
        return to_time_index(np.array([to_time_number(self.time)]), self.market.clock.zone)

    @cached_property
    def _signal_thresholds(self) -> SignalThresholds:
        return self.fit.get_signal_thresholds()

    def build_market(self, close: float, *, is_confirmed: bool = False) -> Market:
        """Return a market that consists of this bar, closing at `close`."""
        row = [close, np.maximum(self.high, close), np.minimum(self.low, close)]
        prices = pd.DataFrame(np.array([row]), self._index, _BAR_COLUMNS, copy=False)
        confirmed = [self.time] if is_confirmed else ()
        nature, market = self.fit.recipe.criterion.series_type, self.market
        return _HypotheticalMarket(
            prices,
            market.inputs,
            confirmed,
            nature=nature,
            bar=market.bar,
            timezone=market.clock.zone,
            day_end=market.day_end,
        )

    def check_anomalies(self, anomalies: Sequence[Anomaly]) -> bool:
        """Return whether this bar must be filtered as confirmed. Raise `RegimesError` if that needs `confirm`."""
        blocking = [
            anomaly
            for anomaly in anomalies
            if anomaly.series == "close" and anomaly.through == self.time and anomaly.code != "repeated"
        ]
        # A scenario is not a split, so only a jump that is large enough to be a mistake of units needs `confirm`.
        if blocking and not self.confirm and not self._is_minor_jump(blocking[0]):
            raise RegimesError(
                f"{blocking[0].message} Returns are fractions, and a high and low are prices.",
                "suspect_data",
                [Remedy("confirm", "If it is intended")],
                reason="anomalous_scenario",
                anomaly_code=blocking[0].code,
                value=blocking[0].value,
            )
        return bool(blocking)

    def _is_minor_jump(self, anomaly: Anomaly) -> bool:
        checks = self.after.features.prices.checks
        factor = anomaly.value / (checks.state.accepted_value if checks and self.is_price else math.nan)
        return anomaly.code == "jump" and 1 / MIN_MAJOR_FACTOR < factor < MIN_MAJOR_FACTOR

    def compute_scenario(self, move: float, close: float) -> WhatIfScenario:
        track = follow([self.fit], market := self.build_market(close), self.after)
        if self.check_anomalies(track.latest.doubts):
            track = follow([self.fit], self.build_market(close, is_confirmed=True), self.after)
        estimate, high, low = track.latest, market.bars.high[0], market.bars.low[0]
        shared_fields = ("regime", "signal", "probabilities", "quiet_bars_left", "next_volatility", "doubts")
        return WhatIfScenario.model_validate(
            {
                "return": move,
                "close": close,
                "high": None if math.isnan(high) else high,
                "low": None if math.isnan(low) else low,
                "value_at_risk": -track.legs[0].predictive.compute_quantile(VALUE_AT_RISK_LEVEL)[0],
                "out_of_range": estimate.novelty.out_of_range,
                **{name: getattr(estimate, name) for name in shared_fields},
            }
        )

    def evaluate_signal(self, move: float) -> _SignalEvaluation:
        """Run only the steps of `follow` that determine the signal."""
        fit, after, rule = self.fit, self.after, self._signal_thresholds
        is_confirmed = self.confirm or (self.is_price and abs(move) > compute_min_jump(self.market.clock.bar_seconds))
        window = resume_from_checkpoint(fit, self.build_market(self.to_close(move), is_confirmed=is_confirmed), after)
        filtered, previous_level = window.filtered[:, fit.risk_order], fit.risk_order.index(after.signal.state)
        levels, _ = compute_signal_levels(filtered, window.features.frozen, rule, previous_level, after.quiet_bars)
        return _SignalEvaluation(
            int(levels[0]), compute_threshold_margins(filtered[0], rule, previous_level, after.quiet_bars)
        )


def _find_unresolved_midpoints(grid: Vector, margins: Matrix, typical_move: float) -> Vector:
    """Return the midpoint of each interval of `grid` in which one of the (N, alarms) `margins` may have hidden roots.

    A margin is assumed to be at most `_SLOPE_FACTOR` times as steep as on that interval or on an adjacent one.
    """
    widths, margins = np.diff(grid)[:, None], np.arcsinh(margins)  # The compression flattens the steep tails.
    slopes = np.pad(np.abs(np.diff(margins, axis=0)) / widths, ((1, 1), (0, 0)))
    max_changes = _SLOPE_FACTOR * widths * np.maximum.reduce([slopes[:-2], slopes[1:-1], slopes[2:]])
    can_reach_zero = np.abs(margins[:-1]) + np.abs(margins[1:]) < max_changes
    min_widths = np.where(margins[:-1] * margins[1:] < 0, _BRACKET_WIDTH, _RESOLUTION) * typical_move
    midpoints: Vector = ((grid[:-1] + grid[1:]) / 2)[(can_reach_zero & (widths > min_widths)).any(axis=1)]
    return midpoints


def _find_signal_thresholds(bar: _HypotheticalBar) -> tuple[list[SignalThreshold], str]:
    """Return the closes at which the signal changes, and the signal after an unchanged close.

    Changes are bracketed on an adaptive grid of moves, then located by Brent's method as roots of the alarms' margins.
    """
    checks = bar.after.features.prices.checks
    typical_move = (checks and checks.state.typical_move) or 0.01
    radius = _PRICE_SEARCH_RADIUS if bar.is_price else _RATE_SEARCH_RADIUS * typical_move
    tolerance = _TOLERANCE * typical_move
    unchanged_market = bar.build_market(bar.to_close(tolerance))
    bar.check_anomalies(resume_from_checkpoint(bar.fit, unchanged_market, bar.after).features.doubts)
    evaluations: dict[float, _SignalEvaluation] = {}

    def evaluate_move(move: float) -> _SignalEvaluation:
        move = move or tolerance  # An exactly unchanged close can be treated as a bar without trades.
        if move not in evaluations:
            evaluations[move] = bar.evaluate_signal(move)
        return evaluations[move]

    sizes = np.geomspace(min(typical_move / 2, radius / 8), radius, 6).tolist()
    # The risk has a kink where the close reaches the high or the low, beyond which the range grows with it.
    kinks = [] if math.isnan(bar.high) else [bar.to_move(bar.low), bar.to_move(bar.high)]
    near_kinks = [kink * factor for kink in kinks for factor in (0.5, 0.9, 1.0, 1.1)]
    moves = [0.0, *sizes, *(-size for size in sizes), *(move for move in near_kinks if abs(move) < radius)]
    while moves:
        for move in moves:
            evaluate_move(move)
        grid = np.array(sorted(evaluations))
        margins = np.array([evaluations[move].margins for move in grid.tolist()])
        moves = _find_unresolved_midpoints(grid, margins, typical_move).tolist()

    order = bar.fit.risk_order
    names, current_level = [bar.fit.states[state] for state in order], order.index(bar.after.signal.state)
    thresholds = []
    for left, right in pairwise(sorted(evaluations)):
        below, above = evaluations[left], evaluations[right]
        for alarm in range(*sorted((below.level, above.level))):
            if below.margins[alarm] * above.margins[alarm] > 0:  # No root: one of the closes is anomalous.
                continue
            root = brentq(lambda move, k=alarm: evaluate_move(move).margins[k], left, right, xtol=tolerance / 2)
            levels = {"below": alarm + (below.level > above.level), "above": alarm + (below.level < above.level)}
            side = max(levels, key=lambda side: abs(levels[side] - current_level))
            move = root - tolerance if side == "below" else root + tolerance
            fields = {"return": move, "close": bar.to_close(move), "signal": names[levels[side]], "side": side}
            thresholds.append(SignalThreshold.model_validate(fields))
    return sorted(thresholds, key=lambda threshold: threshold.close), names[evaluate_move(0.0).level]
