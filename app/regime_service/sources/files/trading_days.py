"""Assigns timestamps to trading days, by a rule that comes from the options, the dataset or the gaps in the rows."""

from dataclasses import replace

import numpy as np

from regime_service.sources.files.bars import BarValues
from regime_service.sources.files.dates import SECONDS_PER_DAY, ParsedDates
from regime_service.sources.files.grid import Integers, Mask
from regime_service.sources.files.options import ReadOptions
from regimes.data.day_end_inference import (
    assign_days,
    find_active_rows,
    infer_daily_rule,
    infer_rule,
)
from regimes.data.timestamps import Timestamps
from regimes.data.trading_day import TradingDay, format_day_end, parse_day_end
from regimes.errors import Note, RegimesError, Remedy


def assign_trading_days(
    dates: ParsedDates,
    timestamps: Timestamps,
    bars: list[BarValues],
    tickers: Integers,
    options: ReadOptions,
    stored_rule: TradingDay | None,
) -> tuple[ParsedDates, TradingDay | None]:
    """Return each row's trading day and its time within that day, and the rule, or None if the dates are as written.

    `bars` has the values of each series, and `tickers` each row's ticker index. A row that only fills a weekend gets
    the day NaT.
    """
    order = np.argsort(tickers * (np.ptp(timestamps.written) + 1) + timestamps.written, kind="stable")
    is_new_ticker = np.diff(tickers[order], prepend=-1) != 0
    is_intraday = _are_intraday(timestamps.written[order], is_new_ticker)
    is_active = find_active_rows(bars, order, is_new_ticker, is_intraday)
    rule = _select_rule(timestamps, is_active, is_intraday, options, stored_rule)
    if rule is None:
        return dates, None
    days, seconds = assign_days(timestamps, rule, is_active)
    notes = _build_notes(rule, options) if (days != dates.days).any() else ()
    return replace(dates, days=days, seconds=seconds, notes=dates.notes + notes), rule


def _are_intraday(sorted_times: Integers, is_new_ticker: Mask) -> bool:
    """Return whether most days of most tickers have several times."""
    starts = np.flatnonzero(is_new_ticker | (np.diff(sorted_times // SECONDS_PER_DAY, prepend=0) != 0))
    return bool(np.mean(sorted_times[starts] < sorted_times[np.append(starts[1:], 0) - 1]) > 0.5)


def _select_rule(
    timestamps: Timestamps, is_active: Mask, is_intraday: bool, options: ReadOptions, stored_rule: TradingDay | None
) -> TradingDay | None:
    if stored_rule and (stored_rule.intraday or not (is_intraday or options.day_end)):
        rule = _apply_options(stored_rule, options)
        is_other_layout = rule.intraday and not is_intraday
        return (is_other_layout and infer_daily_rule(timestamps, is_active, TradingDay(intraday=False))) or rule
    return infer_rule(timestamps, is_active, is_intraday, options.timezone, options.day_end, options.dated)


def _apply_options(stored_rule: TradingDay, options: ReadOptions) -> TradingDay:
    """Return the dataset's rule for a file in `options.timezone`. Raise if `options.day_end` contradicts it."""
    if options.day_end:
        seconds, zone = parse_day_end(options.day_end)
        is_other_zone = zone is not None and zone != stored_rule.day_end_zone
        if (seconds - stored_rule.end_seconds) % SECONDS_PER_DAY or is_other_zone:
            raise RegimesError(
                f"The dataset's trading days end at {stored_rule.describe_end()}, but `day_end` is {options.day_end}. "
                "Omit `day_end`, so that all its bars cover the same hours.",
                "ambiguous_trading_day",
                [Remedy("replace", "To upload the whole history with the new `day_end`")],
                reason="day_end_mismatch",
                day_end=options.day_end,
                stored_day_end=stored_rule.describe_end(),
            )
    timezone = options.timezone or stored_rule.timezone
    return stored_rule.model_copy(
        update={"timezone": timezone, "day_end_zone": stored_rule.day_end_zone or options.timezone}
    )


def _build_notes(rule: TradingDay, options: ReadOptions) -> tuple[Note, ...]:
    if not (rule.intraday or options.day_end or options.timezone):
        message = "The timestamps are the starts of trading days, in another zone, so rows were moved to the next date."
        return (Note(message, "utc_midnights_shifted"),)
    time_of_day = format_day_end(rule.end_seconds % SECONDS_PER_DAY)
    clock = f"in {rule.day_end_zone}" if rule.day_end_zone else "on the file's clock"
    morning = ", on the morning after their date" if rule.end_seconds > SECONDS_PER_DAY else ""
    source = f" The timestamps are in {rule.timezone}." if rule.timezone not in (None, rule.day_end_zone) else ""
    weekends = " Weekend rows belong to Monday." if rule.skips_weekends else ""
    note = Note(
        f"Trading days end at {time_of_day} {clock}{morning}.{source}{weekends}",
        "trading_days_assigned",
        [] if options.day_end else [Remedy("day_end", "For another time", "HH:MM")],
        timezone=rule.timezone,
        day_end=rule.describe_end(),
    )
    return (note,)
