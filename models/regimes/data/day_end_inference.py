"""Infers when a trading day ends from the gaps in the rows: the right end leaves no rows on Saturday or Sunday."""

import calendar
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from regimes.arrays import IntArray, Mask, Vector
from regimes.constants import SECONDS_PER_DAY
from regimes.data.days import get_weekday
from regimes.data.timestamps import COMMON_ZONES, Timestamps
from regimes.data.trading_day import TradingDay, format_day_end, parse_day_end
from regimes.errors import RegimesError, Remedy

_HOUR, _NOON, _WEEK = 3600, SECONDS_PER_DAY // 2, 7 * SECONDS_PER_DAY
_CANDIDATE_ENDS = np.arange(900, SECONDS_PER_DAY + _NOON, 900)
# Currencies, metals and US futures end their day then, wherever their data is exported.
_NEW_YORK_CLOSE = {"day_end": "17:00", "day_end_zone": "America/New_York"}
_MIN_OVERNIGHT_BREAK = 4 * _HOUR
_CLOCK_CHANGE_MARGIN = 2 * _HOUR  # between a session's last row and the inferred end
# The density of rows on weekends, relative to the whole file. Retail brokers quote a few hours early on Sundays.
_MAX_CLOSED_DENSITY, _MIN_OPEN_DENSITY = 0.2, 0.7
# A more common rule is preferred if it has at most this many weekend rows more than the best one.
_TOLERANCE_OF_BEST, _TOLERANCE_OF_ROWS = 0.1, 0.0003
_SAMPLE_ROWS = 20_000
_MIN_SUNDAYS = 3
_MAX_STRAY_MOVE = 0.1  # as a fraction of a typical day's move
_NAT = np.datetime64("NaT", "D")


def find_active_rows(
    bars: Sequence[Mapping[str, Vector]], order: IntArray, is_new_ticker: Mask, is_intraday: bool
) -> Mask:
    """Return which rows had a trade in any of the series `bars`. `order` sorts them by ticker and time."""
    is_active = np.zeros(len(order), dtype=np.bool_)
    for bar in bars:
        is_active[order] |= is_new_ticker | _find_traded_rows(bar, order, is_intraday)
    if is_active.mean() < 0.2:  # a rate that rarely changes
        is_active[:] = True
    return is_active


def _find_traded_rows(bar: Mapping[str, Vector], order: IntArray, is_intraday: bool) -> Mask:
    """Return which rows, in `order`, had trades. Some vendors fill a closed market's hours with its last price."""
    if "volume" in bar and np.mean(bar["volume"] > 0) > 0.5:
        return np.asarray(bar["volume"][order] != 0)
    moves = np.nan_to_num(np.abs(np.diff(bar["close"][order], prepend=0)))
    # A filled day may contain a stray tick.
    return np.asarray(moves > (0 if is_intraday else _MAX_STRAY_MOVE * np.quantile(moves, 0.7)))


def infer_rule(
    timestamps: Timestamps,
    is_active: Mask,
    is_intraday: bool,
    timezone: str | None,
    day_end: str | None,
    dated: str | None,
) -> TradingDay | None:
    """Return the rule that the options and the rows imply, or None if daily rows keep the dates as written."""
    stated_zone = timestamps.find_zone()
    rule = TradingDay(timezone=timezone or stated_zone, day_end_zone=timezone or stated_zone, intraday=is_intraday)
    if day_end:
        seconds, zone = parse_day_end(day_end)
        if zone and not (timezone or timestamps.utc_offsets is not None):
            raise RegimesError(
                f"`day_end` is in {zone}, but the timestamps do not state their own zone.",
                "ambiguous_trading_day",
                [Remedy("timezone", "To state it", "ZONE")],
                reason="timezone_required",
            )
        rule = rule.model_copy(update={"day_end": format_day_end(seconds), "day_end_zone": zone or rule.day_end_zone})
    elif is_intraday:
        rule = infer_intraday_rule(timestamps.take(is_active), rule)
    else:
        # Without `timezone`, a later row is read as written, like these.
        rule = rule if timezone else TradingDay(intraday=False)
        return infer_daily_rule(timestamps, is_active, rule) or (rule if timezone else None)
    return complete_rule(timestamps, is_active, rule, dated)


def assign_days(timestamps: Timestamps, rule: TradingDay, is_active: Mask) -> tuple[NDArray[np.datetime64], IntArray]:
    """Return each row's trading day, NaT if it only fills a weekend, and its seconds since that day's start."""
    times = to_trading_times(timestamps, rule)
    days = (times // SECONDS_PER_DAY).astype("datetime64[D]")
    if rule.skips_weekends:
        days = np.where(is_weekend(times) & ~is_active, _NAT, np.busday_offset(days, 0, "forward"))
    elif (
        not rule.intraday
        and (weekends := is_weekend(times)).any()
        and is_active[weekends].mean() < 0.1 < is_active.mean() < 0.9
    ):
        days[weekends & ~is_active] = _NAT
    seconds = times - np.where(np.isnat(days), 0, days.astype(np.int64)) * SECONDS_PER_DAY
    return days, seconds


def to_trading_times(timestamps: Timestamps, rule: TradingDay) -> IntArray:
    """Return the times on a clock whose midnights are the ends of trading days."""
    local_times = timestamps.to_local(rule.day_end_zone, rule.timezone)
    return local_times + (SECONDS_PER_DAY - rule.end_seconds - rule.includes_end)


def is_weekend(times: IntArray) -> Mask:
    return get_weekday(times // SECONDS_PER_DAY) >= calendar.SATURDAY


def infer_intraday_rule(timestamps: Timestamps, midnight_rule: TradingDay) -> TradingDay:
    """Return `midnight_rule` with the day's end that the gaps in `timestamps` show. Raise if they show none."""
    times = _sort_unique(timestamps.to_local(midnight_rule.day_end_zone, midnight_rule.timezone))
    overnight_gap, daytime_gap = _measure_daily_gaps(times)
    is_open_at_midnight = overnight_gap <= daytime_gap
    has_sessions = max(overnight_gap, daytime_gap) >= max(_MIN_OVERNIGHT_BREAK, 2 * np.median(np.diff(times)))
    weekend_counts = _count_weekend_rows(times, _CANDIDATE_ENDS)
    if not is_open_at_midnight:
        # Sessions from Sunday to Thursday are real, unless they are evenings: Asia's hours on an American clock.
        is_early_end = _CANDIDATE_ENDS < SECONDS_PER_DAY
        weekend_counts[is_early_end] += len(times) * (np.min(times % SECONDS_PER_DAY) < 15 * _HOUR)
    if has_sessions:
        weekend_counts += len(times) * _is_within_sessions(times, _CANDIDATE_ENDS)
    best_ends = _CANDIDATE_ENDS[weekend_counts == weekend_counts.min()]
    first_end = int(best_ends[0])
    plateau = best_ends[best_ends - first_end == 900 * np.arange(len(best_ends))]
    target_end = first_end + min(np.ptp(plateau) / 2, _CLOCK_CHANGE_MARGIN)
    end = int(min(plateau, key=lambda end: (end % _HOUR != 0, abs(end - target_end))))
    gap_rule = midnight_rule.model_copy(update={"day_end": format_day_end(end)})

    if not is_open_at_midnight:
        # Sessions that lie within a calendar day keep its date, unless another one clears the weekends.
        weekend_count = int(is_weekend(times).sum())
        is_misdated = weekend_count > 0.1 * len(times) and weekend_counts.min() < 0.1 * weekend_count
        return gap_rule if is_misdated and _spans_weekend(times) else midnight_rule
    if _spans_weekend(times):
        rule, density = _select_best_rule(timestamps, [midnight_rule, *_list_candidates(timestamps, gap_rule)])
        if density <= _MAX_CLOSED_DENSITY:
            return rule
        if density >= _MIN_OPEN_DENSITY and not has_sessions:
            return midnight_rule
    if has_sessions and (best_ends[-1] - first_end < SECONDS_PER_DAY or gap_rule.day_end_zone):
        return gap_rule
    raise RegimesError(
        "The intraday rows run through midnight, and their gaps do not show when a trading day ends or which date it "
        "has.",
        "ambiguous_trading_day",
        [
            Remedy("day_end", "To state the end, such as 17:00, or 24:00 for a market that never closes", "HH:MM"),
            Remedy("timezone", "To state the zone of the timestamps and of that time", "ZONE"),
        ],
        reason="day_end_required",
    )


def complete_rule(timestamps: Timestamps, is_active: Mask, rule: TradingDay, dated: str | None) -> TradingDay:
    """Decide what the time of a day's end leaves open: the day's date, a row at exactly that time, and weekends."""
    local_times = timestamps.to_local(rule.day_end_zone, rule.timezone)
    times, end = _sort_unique(local_times[is_active]), rule.end_seconds
    if end < _NOON:  # A morning ends either that date's session, or the one that began the evening before.
        same_date_count, next_date_count = _count_weekend_rows(times, np.array([end, end + SECONDS_PER_DAY]))
        if same_date_count != next_date_count:
            end += SECONDS_PER_DAY * bool(next_date_count < same_date_count)
        elif rule.day_end_zone:  # Asia's markets close after 02:00 UTC, and America's before.
            last_end = times[-1:] // SECONDS_PER_DAY * SECONDS_PER_DAY + end
            utc_end = Timestamps(last_end).to_instants(rule.day_end_zone) - _CLOCK_CHANGE_MARGIN
            end += SECONDS_PER_DAY * bool(utc_end[0] // SECONDS_PER_DAY < last_end[0] // SECONDS_PER_DAY)
    if dated or end == SECONDS_PER_DAY:
        includes_end = dated == "end" and (rule.intraday or end != SECONDS_PER_DAY)
    elif rule.intraday:
        includes_end = _has_closing_rows(_sort_unique(local_times) - end)
    else:
        includes_end = bool(np.diff(_count_weekend_rows(times, np.array([end, end + 1])))[0] < 0)
    times = times + (SECONDS_PER_DAY - end - includes_end)
    skips_weekends = rule.intraday and _spans_weekend(times) and _measure_weekend_density(times) <= _MAX_CLOSED_DENSITY
    update = {"day_end": format_day_end(end), "includes_end": includes_end, "skips_weekends": skips_weekends}
    return rule.model_copy(update=update)


def infer_daily_rule(timestamps: Timestamps, is_active: Mask, midnight_rule: TradingDay) -> TradingDay | None:
    """Return a rule for daily or slower bars that are stamped at their start, on the eve of their date, or else None.

    The evidence is that the rows fall on Sundays to Thursdays or on the last days of months, or that a clock change
    moves their time around midnight. Markets that do trade on Sundays close between 9:30 and 17:30 local time, so a
    time before 18:00 counts only in explicit UTC. A constant time of 12:00 never counts, because Riyadh closes then.
    """
    times = timestamps.to_local(midnight_rule.day_end_zone, midnight_rule.timezone)
    is_utc = timestamps.utc_offsets is not None and not timestamps.utc_offsets.any() and not midnight_rule.timezone
    seconds = times % SECONDS_PER_DAY
    is_eve = seconds > _HOUR  # In winter, London's midnight is 00:00 UTC and needs no shift.
    hours = set((np.unique(seconds[is_eve]) / _HOUR).tolist())
    india_midnight = 18.5
    if (
        min(hours, default=0) < (11 if is_utc else 18)
        or hours == {12}
        or any(hour % 1 for hour in hours - {india_midnight})
    ):
        return None
    days = np.unique(times[is_eve & is_active] // SECONDS_PER_DAY).astype("datetime64[D]")
    sunday_count, saturday_count = (int(np.is_busday(days, weekday).sum()) for weekday in ("Sun", "Sat"))
    is_sunday_to_thursday = sunday_count >= (1 if min(hours) >= 21 and len(days) > 5 else _MIN_SUNDAYS) and (
        np.is_busday(days, "Fri Sat").mean() <= 0.01
    )
    are_month_ends = (days.astype("datetime64[M]") != (days + np.timedelta64(1, "D")).astype("datetime64[M]")).all()
    follows_clock_change = (hours == {23} and not is_eve.all()) or (hours == {22, 23} and saturday_count > 0)
    if not (
        is_sunday_to_thursday
        or (are_month_ends and not np.is_busday(days).all() and len(days) > 3)
        or (follows_clock_change and not sunday_count < np.is_busday(days, "Fri").sum() - 1)
    ):
        return None
    return midnight_rule.model_copy(update={"day_end": format_day_end(int(min(hours) * _HOUR) - _CLOCK_CHANGE_MARGIN)})


def _sort_unique(times: IntArray) -> IntArray:
    """Return `np.unique(times)`, much faster for times that are almost sorted."""
    times = np.sort(times, kind="stable")
    return np.asarray(times[np.diff(times, prepend=times[0] - 1) != 0])


def _list_candidates(timestamps: Timestamps, gap_rule: TradingDay) -> Iterator[TradingDay]:
    """Yield `gap_rule`, whose end is fixed on the file's clock, and rules that follow New York's clock changes."""
    is_zone_known = gap_rule.timezone is not None or timestamps.utc_offsets is not None
    first_zone, *other_zones = (gap_rule.timezone,) if is_zone_known else COMMON_ZONES
    yield gap_rule.model_copy(update={"timezone": first_zone, **_NEW_YORK_CLOSE})
    yield gap_rule
    yield from (gap_rule.model_copy(update={"timezone": zone, **_NEW_YORK_CLOSE}) for zone in other_zones)


def _select_best_rule(timestamps: Timestamps, rules: list[TradingDay]) -> tuple[TradingDay, float]:
    """Return the first of `rules` that leaves about the fewest rows on weekends, and the density of those rows."""
    sample = timestamps.take(slice(None, None, len(timestamps.written) // _SAMPLE_ROWS | 1))
    # A row at exactly a day's end may belong to either day.
    counts = np.array(
        [_count_weekend_rows(to_trading_times(sample, rule), SECONDS_PER_DAY + np.arange(2)).min() for rule in rules]
    )
    max_count = counts.min() * (1 + _TOLERANCE_OF_BEST) + _TOLERANCE_OF_ROWS * len(sample.written)
    rule = rules[int(np.argmax(counts <= max_count))]
    return rule, _measure_weekend_density(to_trading_times(sample, rule))


def _count_weekend_rows(times: IntArray, day_ends: IntArray) -> IntArray:
    """Return, for each of `day_ends`, how many `times` lie between the end of Friday and the end of Sunday."""
    since_friday = np.sort((times - SECONDS_PER_DAY) % _WEEK)  # 1970-01-02 was a Friday
    return np.searchsorted(since_friday, day_ends + 2 * SECONDS_PER_DAY) - np.searchsorted(since_friday, day_ends)


def _measure_weekend_density(times: IntArray) -> float:
    """Return the share of rows on Saturdays and Sundays, relative to the share of those days in the file's span."""
    days = np.arange(times.min() // SECONDS_PER_DAY, times.max() // SECONDS_PER_DAY + 1)
    return float(is_weekend(times).mean() / max(is_weekend(days * SECONDS_PER_DAY).mean(), 1e-9))


def _spans_weekend(sorted_times: IntArray) -> bool:
    """Return whether there are rows both before a Saturday and after the following Sunday."""
    first_day, last_day = (int(time) // SECONDS_PER_DAY for time in sorted_times[[0, -1]])
    return last_day >= first_day + (calendar.FRIDAY - get_weekday(first_day)) % 7 + 3


def _measure_daily_gaps(sorted_times: IntArray) -> tuple[float, float]:
    """Return the typical gap across midnight, and a day's typical longest gap that does not cross it."""
    gaps, is_overnight = np.diff(sorted_times), np.diff(sorted_times // SECONDS_PER_DAY) > 0
    if not is_overnight.any():
        return np.inf, 0.0
    longest_gaps = np.maximum.reduceat(np.where(is_overnight, 0, gaps), np.append(0, np.flatnonzero(is_overnight)))
    return float(np.quantile(gaps[is_overnight], 0.25)), float(np.quantile(longest_gaps, 0.5, method="higher"))


def _is_within_sessions(sorted_times: IntArray, day_ends: IntArray) -> Mask:
    """Return which `day_ends` fall between two rows of one session on over a twentieth of the days."""
    is_short = np.diff(sorted_times) < _MIN_OVERNIGHT_BREAK
    starts, ends = sorted_times[:-1][is_short], sorted_times[1:][is_short]
    seconds = day_ends % SECONDS_PER_DAY
    started, ended = (np.searchsorted(np.sort(times % SECONDS_PER_DAY), seconds) for times in (starts, ends))
    crossing_counts = started - ended + np.count_nonzero(ends // SECONDS_PER_DAY > starts // SECONDS_PER_DAY)
    return np.asarray(crossing_counts > crossing_counts.min() + 0.05 * np.count_nonzero(~is_short))


def _has_closing_rows(sorted_times: IntArray) -> bool:
    """Return whether sessions end in a row at exactly the day's end, which is midnight in `sorted_times`."""
    gaps = np.diff(sorted_times, append=sorted_times[-1] + _WEEK)
    is_last_of_day = (sorted_times - 1) // SECONDS_PER_DAY < (sorted_times + gaps - 1) // SECONDS_PER_DAY
    closing_times = sorted_times[1:][is_last_of_day[1:] & (gaps[1:] > 1.5 * gaps[:-1])]
    return bool(np.mean(closing_times % SECONDS_PER_DAY == 0) >= 0.9) if len(closing_times) else False
