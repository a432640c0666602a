"""Backtests of regime-dependent weights, using only the estimates that were known at each close."""

from collections.abc import Sequence
from datetime import date
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Matrix, Vector
from regimes.constants import SECONDS_PER_DAY, SeriesType
from regimes.data.assets import AssetsLike, compute_validity_days, get_asset_prices, get_estimate_days
from regimes.data.days import index_to_days
from regimes.data.level_shifts import build_shift_notes, reject_possible_splits, select_level_shifts
from regimes.data.spacing import count_elapsed_bars, infer_frequency
from regimes.data.times import format_times, is_intraday, to_time
from regimes.errors import Note, RegimesError, Remedy
from regimes.evaluation.history import FitSequence, adopted, require_adopted, to_refits
from regimes.evaluation.ledger import Ledger, simulate_trading
from regimes.evaluation.performance import compute_performance
from regimes.evaluation.target_weights import (
    AllocationLike,
    RegimeWeights,
    compute_equal_weights,
    compute_moving_average_exposure,
    compute_target_weights,
    compute_volatility_target_leverage,
    get_gross_exposure,
    parse_regime_weights,
    validate_allocation,
)
from regimes.evaluation.verdict import describe_backtest
from regimes.filtering import Track, follow
from regimes.fitting import Fit
from regimes.fitting.estimation import resolve_market
from regimes.results.anomalies import Anomaly
from regimes.results.backtest import DEFAULT_COST, DEFAULT_DELAY, STRATEGY_LABELS, Backtest, WeightBasis

_MIN_RETURN_COUNT = 5
_MAX_LISTED_JUMPS = 20


def backtest(
    history: FitSequence | Track | pd.DataFrame,
    market: AssetsLike,
    weights: RegimeWeights,
    *,
    assets: AssetsLike | None = None,
    on: WeightBasis = "signal",
    cost: float = DEFAULT_COST,
    delay: int = DEFAULT_DELAY,
    cash: float | pd.Series = 0.0,
    start: date | str | None = None,
    end: date | str | None = None,
    hold: AllocationLike = 1.0,
    target_volatility: float | None = None,
) -> Backtest:
    """Simulate holding ``weights[signal]`` of capital in the market and the rest in cash.

    Parameters
    ----------
    history : sequence of Refit or Fit, Fit, Track or DataFrame
        The result of `refits`, your own fits, or the rows of a walk-forward or published history. A fit is used only
        from its last training bar onward. Rows may come from any model, at any frequency: each is traded only after
        its period has ended and, in a published history, after its `published_at`.
    market : Market, Basket, Panel, Series or DataFrame
        What is traded, unless there are `assets`; a DataFrame may have a column of closes for each asset. If `history`
        consists of fits, this is the data that they filter.
    weights : mapping, sequence, Series or DataFrame
        For each regime, a fraction of capital from -10 to 10. With several assets, each is a mapping by asset or a
        multiple of equal weights.
    assets : Market, Basket, Series or DataFrame, optional
        What is traded instead of `market`.
    on : {"signal", "regime", "probabilities"}
        What selects the weight. With ``probabilities``, the weights are averaged.
    cost : float
        The transaction cost, as a fraction of the value traded.
    delay : int
        Bars of the assets from the close that gives a signal to the close at which it is traded. The position earns
        from the next bar.
    cash : float or Series
        The annual interest rate on cash, as a fraction.
    start, end : date or str, optional
        The first signal date and the last close.
    hold : float or mapping
        The allocation that the baselines hold or scale.
    target_volatility : float, optional
        The annual target of the volatility-targeting baseline. Defaults to the realized volatility to date.

    Returns
    -------
    Backtest
        The rule and three baselines: buy-and-hold, volatility targeting and a 200-day moving average.
    """
    _validate_options(on, cost, delay, target_volatility)
    if not isinstance(history, Track | pd.DataFrame):
        history = _follow_fits(history, market)
    if isinstance(history, Track) and history.market is (market if assets is None else assets):
        _require_price_series(history.legs[-1].fit.recipe.criterion.series_type)
    traded = get_asset_prices(market if assets is None else assets)
    _require_price_series(traded.series_type)
    estimates = _select_tradable_rows(history.rows if isinstance(history, Track) else history)
    states = [column.removeprefix("p_") for column in estimates.columns if column.startswith("p_")]
    allocations = parse_regime_weights(weights, states, traded.names)
    closes, times, periods_per_year = traded.closes, traded.times, infer_frequency(traded.times)
    prices = closes.to_numpy(np.float64)
    elapsed_bars = np.cumsum(np.append(0, count_elapsed_bars(times, periods_per_year)))

    # Each bar trades on the latest estimate as of `delay` bars earlier. Bars with no price at all are skipped.
    own_times = get_estimate_days(estimates)
    estimate_times, validity = traded.clock.convert_known_times(own_times), compute_validity_days(own_times)
    if traded.clock.is_intraday and not is_intraday(own_times):
        validity = (validity + 1) * SECONDS_PER_DAY
    latest_estimate_rows = np.searchsorted(estimate_times, times, side="right") - 1
    start_time, end_time = (
        traded.clock.parse_bound(start or date.min, "start"),
        traded.clock.parse_bound(end or date.max),
    )
    priced_bars = np.flatnonzero(closes.notna().any(axis="columns"))
    bars = _select_traded_bars(times, priced_bars, estimate_times, delay, start_time, end_time, validity)
    first_date, last_date = map(to_time, times[bars[[0, -1]]])
    decision_bars = bars - delay

    named_assets = {
        asset for allocation in allocations.values() if isinstance(allocation, dict) for asset in allocation
    }
    equal_weights = compute_equal_weights(closes, named_assets)
    hold_weights = compute_target_weights(
        [validate_allocation(hold, "hold", traded.names)], np.ones((len(times), 1)), closes.columns, equal_weights
    )
    hold_returns = simulate_trading(
        prices[priced_bars], hold_weights[priced_bars], np.zeros(len(priced_bars)), 0.0
    ).returns
    baseline_leverage = {
        "hold": np.ones(len(priced_bars)),
        "volatility_target": compute_volatility_target_leverage(
            np.append(np.nan, hold_returns / np.sqrt(np.diff(elapsed_bars[priced_bars]))),
            periods_per_year,
            target_volatility,
            max_leverage=max(1.0, *map(get_gross_exposure, allocations.values())),
        ),
        "moving_average": compute_moving_average_exposure(
            np.cumprod(np.append(1.0, 1 + hold_returns)), periods_per_year
        ),
    }
    leverage_rows = np.maximum(np.searchsorted(priced_bars, decision_bars, side="right") - 1, 0)
    state_shares = _compute_state_shares(estimates, states, on)[latest_estimate_rows[decision_bars]]
    target_weights = {
        "rule": compute_target_weights(
            list(allocations.values()), state_shares, closes.columns, equal_weights[decision_bars]
        ),
        **{
            name: leverage[leverage_rows, None] * hold_weights[decision_bars]
            for name, leverage in baseline_leverage.items()
        },
    }

    is_held = np.any([targets.any(axis=0) for targets in target_weights.values()], axis=0)
    held_anomalies = [anomaly for anomaly in traded.anomalies if anomaly.series in closes.columns[is_held]]
    reject_possible_splits(shifts := select_level_shifts(held_anomalies, first_date, last_date))

    spans = np.diff(elapsed_bars[bars])
    interest = (
        1 + _get_cash_rates(cash, traded.clock.to_trading_days(times[bars[:-1]]) - traded.clock.is_intraday)
    ) ** (spans / periods_per_year) - 1
    ledgers = {
        name: simulate_trading(prices[bars], targets, interest, cost) for name, targets in target_weights.items()
    }
    _require_solvency(ledgers, times[bars])
    strategies, differences = compute_performance(ledgers, interest, spans, periods_per_year)
    columns = {
        "date": format_times(times[bars]),
        "signal": estimates["signal"].to_numpy()[latest_estimate_rows[bars]].tolist(),
        "exposure": [None, *ledgers["rule"].exposure.tolist()],
        **{name: [1.0, *np.cumprod(1 + ledger.returns).tolist()] for name, ledger in ledgers.items()},
    }
    findings = [*build_shift_notes(shifts), *describe_backtest(strategies, differences)]
    model_notes = history.market.notes if isinstance(history, Track) else history.attrs.get("notes", [])
    return Backtest(
        verdict=" ".join(findings),
        findings=findings,
        start=first_date,
        end=last_date,
        periods=len(spans),
        weights=allocations,
        on=on,
        cost=cost,
        delay=delay,
        cash=None if isinstance(cash, pd.Series) else cash,
        strategies=strategies,
        differences=differences,
        notes=list(
            dict.fromkeys(
                [*_describe_excluded_jumps(traded.anomalies, first_date, last_date), *traded.notes, *model_notes]
            )
        ),
        rows=[dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
    )


def _require_price_series(series_type: SeriesType) -> None:
    if series_type != "price":
        raise RegimesError(
            "A backtest needs prices to trade, and this model's data is not a price.",
            "kind_not_covered",
            [Remedy("assets", "To trade other assets by its regimes", "PRICES")],
            reason="backtest_needs_prices",
        )


def _validate_options(on: WeightBasis, cost: float, delay: int, target_volatility: float | None) -> None:
    if on not in get_args(WeightBasis):
        raise _build_option_error("on", on, f"one of {', '.join(get_args(WeightBasis))}")
    if not (isinstance(cost, Real) and 0 <= cost <= 0.1):
        raise _build_option_error("cost", cost, "a fraction from 0 to 0.1, such as 0.001 for 10 bp")
    if not (isinstance(delay, Integral) and 0 <= delay <= 1000):
        raise _build_option_error("delay", delay, "an integer number of bars from 0 to 1,000")
    if target_volatility is not None and not (isinstance(target_volatility, Real) and 0 < target_volatility <= 2):
        raise _build_option_error("target_volatility", target_volatility, "an annual fraction up to 2, such as 0.1")


def _build_option_error(parameter: str, value: object, requirement: str, day: date | None = None) -> RegimesError:
    value_text = f"{value!r:.40}"
    return RegimesError(
        f"`{parameter}` is {value_text}{f' on {day}' if day else ''}, but must be {requirement}.",
        reason="invalid_backtest_option",
        parameter=parameter,
        value=value_text,
        requirement=requirement,
        date=day,
    )


def _follow_fits(fits: FitSequence, data: Any) -> Track:
    if not isinstance(fits, Sequence | Fit):
        raise RegimesError(
            f"`history` is a {type(fits).__name__}, but must be the result of `regimes.refits(market)`, a list of "
            "fits, or the rows of a walk-forward history.",
            reason="not_a_history",
            type=type(fits).__name__,
        )
    market = resolve_market(data, next((fit.recipe for fit in adopted(fits)), None))
    return follow(require_adopted(to_refits(fits, market), market), market)


def _select_tradable_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each date's first estimate that was not stale and used no future data."""
    has_probabilities = any(str(column).startswith("p_") for column in rows)
    if len(rows) and not ({"signal", "regime"} <= {*rows.columns} and has_probabilities):
        raise RegimesError(
            "A backtest needs the `signal`, `regime` and `p_<state>` columns of a walk-forward or published history. "
            "In-sample views have no signal, because they use future data.",
            "uses_future_data",
        )
    is_fresh = np.ones(len(rows), np.bool_) & (rows.get("status", "ok") != "stale")
    rows = rows[is_fresh & ~np.asarray(rows.get("uses_future_data", False), np.bool_)]
    if rows.empty:
        raise RegimesError(
            "The history has no row that was current and free of future data.",
            "too_few_rows",
            reason="no_tradable_rows",
        )
    return rows[~rows.index.duplicated()].rename(columns=str)


def _select_traded_bars(
    times: IntArray,
    priced_bars: IntArray,
    estimate_times: IntArray,
    delay: int,
    start_time: int,
    end_time: int,
    validity: int,
) -> IntArray:
    """Return the `priced_bars` up to `end_time` that come `delay` bars after a time from `start_time` in the history.

    The last estimate applies for `validity`, in the units of `times`.
    """
    first_bar = np.searchsorted(times, max(estimate_times[0], start_time)) + delay
    last_bar = min(
        np.searchsorted(times, estimate_times[-1] + validity, side="right") + delay,
        np.searchsorted(times, end_time, side="right") - 1,
    )
    bars: IntArray = priced_bars[(priced_bars >= first_bar) & (priced_bars <= last_bar)]
    if (return_count := max(len(bars) - 1, 0)) < _MIN_RETURN_COUNT:
        history_start, history_end = to_time(estimate_times[0]), to_time(estimate_times[-1])
        last_date = to_time(times[-1]) if len(times) else None
        raise RegimesError(
            f"Too few rows to backtest: {return_count} returns, and {_MIN_RETURN_COUNT} are needed. The history runs "
            f"from {history_start} to {history_end}, and the prices end on {last_date}.",
            "too_few_rows",
            reason="too_short_to_backtest",
            return_count=return_count,
            required_count=_MIN_RETURN_COUNT,
            history_start=history_start,
            history_end=history_end,
            last_date=last_date,
        )
    return bars


def _compute_state_shares(estimates: pd.DataFrame, states: list[str], on: WeightBasis) -> Matrix:
    """Return the (T, K) share of each state's allocation on each row: one-hot, or the probabilities."""
    if on == "probabilities":
        shares = estimates[[f"p_{state}" for state in states]].fillna(0.0).to_numpy(np.float64)
    else:
        shares = np.equal.outer(estimates[on].to_numpy(object), np.array(states, object)).astype(np.float64)
    if (invalid_rows := np.flatnonzero(np.abs(shares.sum(axis=1) - 1) > 0.01)).size:
        day = estimates.index[invalid_rows[0]].date()
        raise RegimesError(
            f"The history's `{on}` on {day} does not match its states, {', '.join(states)}.",
            reason="history_state_mismatch",
            on=on,
            date=day,
            states=states,
        )
    return shares


def _get_cash_rates(cash: float | pd.Series, days: IntArray) -> Vector:
    """Return the annual interest rate that was known on each of `days`."""
    if isinstance(cash, pd.Series):
        indices = np.searchsorted(index_to_days(cash.dropna().index, "the cash rate"), days, side="right")
        rates = np.append(np.nan, cash.dropna().to_numpy(np.float64))[indices]
    else:
        rates = np.full(len(days), cash if isinstance(cash, Real) else np.nan, np.float64)
    if (invalid := np.flatnonzero(~((rates >= -0.1) & (rates < 1)))).size:
        value, day = (
            (float(rates[invalid[0]]), to_time(days[invalid[0]])) if isinstance(cash, pd.Series) else (cash, None)
        )
        raise _build_option_error("cash", value, "an annual fraction, such as 0.04 for 4%", day)
    return rates


def _require_solvency(ledgers: dict[str, Ledger], times: IntArray) -> None:
    """Raise `RegimesError` if a strategy loses all of its capital. `times` are the dates of the traded closes."""
    for name, ledger in ledgers.items():
        if (total_losses := np.flatnonzero(~(ledger.returns > -1))).size:
            day = to_time(times[total_losses[0] + 1])
            raise RegimesError(
                f"On {day}, {STRATEGY_LABELS[name]} loses all of its capital. Use smaller weights.",
                "ruined",
                strategy=name,
                date=day,
            )


def _describe_excluded_jumps(anomalies: list[Anomaly], first_date: date, last_date: date) -> list[Note]:
    """List the jumps in the period whose level did not persist."""
    jumps = [
        anomaly
        for anomaly in anomalies
        if anomaly.code == "jump" and not anomaly.level_shift and first_date < anomaly.date <= last_date
    ]
    if not jumps:
        return []
    listed = jumps[:_MAX_LISTED_JUMPS]
    listing = ", ".join(f"`{jump.series}` on {jump.date}" for jump in listed)
    remainder = f" and {len(jumps) - len(listed):,} more" if len(jumps) > len(listed) else ""
    return [
        Note(
            f"These jumps look like bad ticks, and are excluded from every equity curve: {listing}"
            f"{remainder}. Confirm any that was real.",
            "jumps_excluded",
            count=len(jumps),
            series=[jump.series for jump in listed],
            dates=[jump.date for jump in listed],
        )
    ]
