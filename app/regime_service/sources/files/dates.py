"""Date and time parsing. The order of day and month is inferred from the whole column, or set by `date_order`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from regime_service.sources.files.grid import (
    CellGrid,
    Integers,
    Mask,
    apply_replacements,
    factorize_cells,
    match_regex,
    to_mask,
)
from regime_service.sources.files.options import (
    DEFAULT_READ_OPTIONS,
    DateOrder,
    ReadOptions,
    truncate_text,
)
from regime_service.sources.files.vocabulary import MONTH_BY_NAME, WEEKDAY_PATTERN, normalize_name
from regimes.errors import Note, RegimesError, Remedy

Days = NDArray[np.datetime64]
# Results of `score_date_cells`. Other cells score 0.
NUMERIC_DATE, WRITTEN_DATE = 1, 2
SECONDS_PER_DAY = 86_400
NAT = np.datetime64("NaT", "D")

# Formats of normalized dates, whose parts are separated by spaces and whose month names are written as `m03`.
_FORMATS_BY_ORDER: dict[DateOrder, tuple[str, ...]] = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%Y m%m %d", "m%m %d %Y", "m%m %d %y", "%d m%m %Y", "%d m%m %y")
_DAY_FORMATS = sum(_FORMATS_BY_ORDER.values(), _UNAMBIGUOUS_FORMATS)
_MONTH_FORMATS = ("%Y %m", "%m %Y", "%Y m%m", "m%m %Y", "m%m %y")

_ZONE_PATTERN = r"\s*(?:[a-z]{1,5}|[a-z]+/[a-z_]+)?\s*(?:[+-]\d\d?(?::?\d\d)?)?(?:\s*[(\[][a-z /_]+[)\]]| [a-z]{3,4})?"
_TIME_PATTERN = (
    r"(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d)(?:[.,:]\d+)?)?\s*(?:(?P<meridiem>[ap])\.?m\.?)?" + _ZONE_PATTERN
)
_TIMESTAMP_PATTERN = rf"(?s)^(?P<day>.*?)(?:(?:[t_:]|,?\s+(?:- |at )?){_TIME_PATTERN}|z|[+-]\d\d:\d\d)?$"
_TIMESTAMP_REPLACEMENTS = (
    (r"^(?:'|=\")([^\"]*)\"?$", r"\1"),
    ("[\xa0\u202f]", " "),
    # Statistical agencies' periods: 1960M01, 1947:01, 1947:Q1, 1947-T1 and 1Q47.
    (r"^(\d{4})(?:[-:/ ._]?m|:)(\d\d?)$", r"\1-\2"),
    (r"^\d{4}-\d\d-\d\d/(\d{4}-\d\d-\d\d)$", r"\1"),  # a week, as pandas writes it
    (r"^(\d{4})[-:_ ]?[qt]0?([1-4])$", r"\1-q\2"),
    (r"^(?:([1-4]) ?[qt]|[qt]([1-4]))[-:_/ ']?(\d\d|\d{4})$", r"q\1\2-\3"),
    (r"^((?:19|20)\d{6})[ t_]?([0-2]\d)([0-5]\d)([0-5]\d)z?$", r"\1 \2:\3:\4"),
    (r"( \d\d:\d\d:\d\d(?: [a-z]+)?)( \d{4})$", r"\2\1"),
)
_DATE_REPLACEMENTS = (
    (rf"^(?:{WEEKDAY_PATTERN})(?:-feira)?\.?,?\s+(\w+\W+\w+\W.*\d)", r"\1"),
    (r"(\d)(?:(?:st|nd|rd|th|er|m)(\b|\d\d?$)|º|[.日일]? ?(?:[rг]\.|[(（]\D+[)）])$)", r"\1 \2"),
    (r"^((?:1[89]|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:\.0+)?$", r"\1 \2 \3"),
)
# These dates could also be plain numbers. Shiller's 1871.1 is October.
_NUMERIC_DATE_REPLACEMENTS = (
    (r"^((?:1[6-9]|20)\d\d)[.,]1$", r"\1 10"),
    (r"^((?:1[6-9]|20)\d\d)[.,]?(0[1-9]|1[0-2])$", r"\1 \2"),
    (r"^(\d\d?)(\d\d)((?:19|20)\d\d)$", r"\1 \2 \3"),
)
_ISO_WEEK_PATTERN = r"^(\d{4})[-: ]?w(\d\d?)$"
_NUMBER_PATTERN = r"^-?\d{1,19}([.,]\d+)?(e\+\d\d?)?$"
_NUMERIC_DATE_PATTERN = r"^(\d{5}([.,]\d+)?|(-\d)?\d{6,19}(\.0)?|(1[6-9]|20)\d\d[.,](0\d|1[0-2]?))$"
# Spreadsheet serial days, then Unix times in s, ms, µs and ns: (minimum and maximum plausible value, seconds per unit,
# epoch in Unix seconds).
_SERIAL_SCALES = (
    (10_000, 80_000, SECONDS_PER_DAY, -25_569 * SECONDS_PER_DAY),
    *((1e8 * n, 5e9 * n, 1 / n, 0) for n in (1, 1e3, 1e6, 1e9)),
)
_MIN_SEQUENCE_LENGTH = 13  # up to 12 days of one month can always be read as one day of 12 months


@dataclass(frozen=True)
class ParsedDates:
    """The local date and time of each row."""

    days: Days  # NaT where the cell is not a date
    seconds: Integers  # since local midnight
    order: DateOrder = "ymd"
    notes: tuple[Note, ...] = ()

    @property
    def timestamps(self) -> Integers:
        """Local seconds since 1970."""
        return self.days.astype(np.int64) * SECONDS_PER_DAY + np.minimum(self.seconds, SECONDS_PER_DAY - 1)

    def take(self, rows: Mask) -> ParsedDates:
        return ParsedDates(self.days[rows], self.seconds[rows], self.order, self.notes)


def parse_dates(grid: CellGrid, column: int, options: ReadOptions = DEFAULT_READ_OPTIONS) -> ParsedDates:
    """Parse a column as local dates and times. A nonexistent or ambiguous date raises; other text becomes NaT."""
    if (timestamps := _parse_iso_or_typed(grid.columns[column])) is not None:
        days = timestamps.astype("datetime64[D]")
        days[(days < np.datetime64("0001-01-01")) | (days > np.datetime64("9999-12-31"))] = NAT
        return ParsedDates(days, timestamps.astype(np.int64) % SECONDS_PER_DAY)
    unique_cells, cell_indices = factorize_cells(grid.get_text(column))

    def locate_cell(unique_index: int) -> tuple[str, int]:
        row = int(np.argmax(cell_indices == unique_index))
        return truncate_text(grid.get_cell(row, column)), int(grid.line_numbers[row])

    text, seconds = _normalize_date_text(unique_cells)
    # Unix times near 1970 have few digits, and look like compact dates.
    is_unix_time = match_regex(unique_cells, _NUMBER_PATTERN) & (match_regex(text, r"^-?\d{9}").mean() > 0.2)
    text, text_indices = factorize_cells(
        pc.if_else(
            pa.array(is_unix_time), pc.utf8_lower(unique_cells), apply_replacements(text, _NUMERIC_DATE_REPLACEMENTS)
        )
    )
    unambiguous_days = _parse_formats(text, _UNAMBIGUOUS_FORMATS)
    has_date_format = _match_formats(text, _DAY_FORMATS)[text_indices]
    default_order: DateOrder = (
        "ymd" if match_regex(text, r"^\d{4} ").any() else "mdy" if match_regex(text, "^m").any() else "dmy"
    )
    orders = dict.fromkeys([default_order, *_FORMATS_BY_ORDER])
    days_by_order = {
        order: np.fmin(unambiguous_days, _parse_formats(text, _FORMATS_BY_ORDER[order]))[text_indices]
        for order in orders
    }
    order = _select_date_order(days_by_order, has_date_format, options.date_order, locate_cell)
    days, notes = days_by_order[order], []
    if (
        options.date_order is None
        and (swapped_index := _find_swapped_date(match_regex(text, r"^\d{4} ")[text_indices], days)) is not None
    ):
        value, line = locate_cell(swapped_index)
        raise RegimesError(
            f"A spreadsheet seems to have swapped day and month up to each 12th, as in {value!r} on line {line}, "
            "and left the other dates as text. Use the original file.",
            "ambiguous_date_order",
            reason="partially_swapped_dates",
            value=value,
            line=line,
        )
    if np.isnat(days).any():
        month_ends = _parse_month_ends(text)[text_indices]
        serial_dates = _parse_serial_dates(text, np.nanmin(days) if has_date_format.mean() > 0.5 else None)[
            text_indices
        ]
        # Among full dates, a bare month or number is more often a truncated date or a note than a date.
        if (~np.isnat(month_ends)).sum() > has_date_format.sum():
            days = np.where(np.isnat(days), month_ends, days)
            notes.append(Note("Months and quarters are dated by their last day.", "months_dated_by_last_day"))
        elif not np.isnat(serial_dates).all():
            seconds = np.where(np.isnat(serial_dates), seconds, serial_dates.astype(np.int64) % SECONDS_PER_DAY)
            days = np.where(np.isnat(days), serial_dates.astype("datetime64[D]"), days)
            message = "Numbers in the date column were read as spreadsheet serial days or Unix times (UTC)."
            notes.append(Note(message, "numeric_dates_converted"))
    return ParsedDates(days[cell_indices], seconds[cell_indices], order, tuple(notes))


def score_date_cells(cells: pa.Array) -> Integers:
    """Score each cell as `WRITTEN_DATE`, `NUMERIC_DATE` (a number that could be a date) or 0."""
    scores = match_regex(cells, _NUMERIC_DATE_PATTERN).astype(np.int64)
    is_candidate = match_regex(cells, r"\d") & ~match_regex(cells, r"^[-+$]?(\d{0,7}|\d*[.,]\d*|\d{9,})%?$|.{80}")
    if is_candidate.any():
        text = _normalize_date_text(cells.filter(pa.array(is_candidate)))[0]
        scores[np.flatnonzero(is_candidate)[_match_formats(text, _DAY_FORMATS + _MONTH_FORMATS)]] = WRITTEN_DATE
    return scores


def parse_times_of_day(cells: pa.Array) -> Integers | None:
    """Parse times such as 15:30, 3:30 PM or 153000 as seconds since midnight. Return None if any cell is not a time."""
    unique_cells, cell_indices = factorize_cells(cells)
    text = pc.utf8_lower(unique_cells)
    if match_regex(text, r"^\d{0,6}$").all():
        width = 6 if match_regex(text, r"\d{5}").any() else 4
        text = pc.replace_substring_regex(pc.utf8_rpad(pc.utf8_lpad(text, width, "0"), 6, "0"), r"^(..)(..)", r"\1:\2:")
    groups = pc.extract_regex(text, f"^(?:{_TIME_PATTERN})?$")
    return None if groups.null_count else _to_seconds(groups)[cell_indices]


def _parse_iso_or_typed(cells: pa.Array) -> Days | None:
    """Fast path: convert typed or ISO 8601 dates to local timestamps with Arrow. Return None for other cells."""
    if pa.types.is_timestamp(cells.type):
        cells = pc.local_timestamp(cells)
    elif pa.types.is_string(cells.type):
        if (
            len(cells)
            and len(cells[0].as_py()) > 19
            and match_regex(cells, rf"(?i)^.{{16}}:\d\d(\.\d+)?{_ZONE_PATTERN}$").all()
        ):
            if match_regex(cells, r"(?i)m\.?( |$)").any():
                return None
            cells = pc.utf8_slice_codeunits(cells, 0, 19)
        try:
            cells[:8].cast(pa.timestamp("s"))  # fail early: Arrow is slow to finish a column after an error
            cells = cells.cast(pa.timestamp("s"))
        except pa.ArrowInvalid:
            return None
    elif not pa.types.is_date(cells.type):
        return None
    return np.asarray(cells.to_numpy(zero_copy_only=False)).astype("datetime64[s]")


def _normalize_date_text(cells: pa.Array) -> tuple[pa.Array, Integers]:
    """Return the dates in the normalized form (plain numbers are unchanged), and the seconds since midnight."""
    seconds = np.zeros(len(cells), dtype=np.int64)
    if match_regex(cells, r"^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}$").all():
        return pc.binary_join(pc.split_pattern_regex(cells, "[-/.]"), " "), seconds
    text = apply_replacements(pc.utf8_lower(cells), _TIMESTAMP_REPLACEMENTS)
    if (is_week := match_regex(text, _ISO_WEEK_PATTERN)).any():
        weeks = apply_replacements(text.filter(pa.array(is_week)), [(_ISO_WEEK_PATTERN, r"\1-\2-7")]).to_pylist()
        sundays = pd.to_datetime(weeks, format="%G-%V-%u", errors="coerce").strftime("%Y-%m-%d").fillna("?")
        text = pc.replace_with_mask(text, pa.array(is_week), pa.array(sundays.tolist(), text.type))
    if match_regex(text, r":|\dz$").any():
        groups = pc.extract_regex(text, _TIMESTAMP_PATTERN)
        text, seconds = groups.field("day"), _to_seconds(groups)
    text = apply_replacements(text, _DATE_REPLACEMENTS)
    parts = apply_replacements(text, [(r"(?:\s+del? |[-/.,'\s–‐‑年月日년월일])+", " ")])
    if match_regex(parts, r"[^\d ]").any():
        before, word, after = pc.extract_regex(parts, r"^(?P<a>[\d ]*?) ?(?P<b>q\d|[^\d ]*) ?(?P<c>[\d ]*)$").flatten()
        words, cell_indices = factorize_cells(word.fill_null("?"))
        months = pa.array(
            [name and f"m{MONTH_BY_NAME.get(normalize_name(name), '?')}" for name in words.to_pylist()]
        ).take(cell_indices)
        parts = pc.utf8_ltrim(pc.binary_join_element_wise(before, months, after, " "), " ").fill_null("")
    return pc.if_else(pa.array(match_regex(text, _NUMBER_PATTERN + "|^[-.]")), text, pc.utf8_rtrim(parts, " ")), seconds


def _to_seconds(groups: pa.StructArray) -> Integers:
    """Convert the match groups of `_TIME_PATTERN` to seconds since midnight."""
    hours, minutes, seconds = (pc.utf8_lpad(groups.field(name), 2, "0").cast(pa.int64()).to_numpy() for name in "hms")
    meridiem = groups.field("meridiem")
    hours = np.where(to_mask(pc.equal(meridiem, "")), hours, hours % 12 + 12 * to_mask(pc.equal(meridiem, "p")))
    return np.asarray(hours * 3600 + minutes * 60 + seconds)


def _match_formats(text: pa.Array, formats: tuple[str, ...]) -> Mask:
    """Return which cells have the digit counts of one of the strptime `formats`."""
    digits = {"%Y": r"\d{4}", "%y": r"\d\d"}
    return match_regex(text, re.sub("%.", lambda field: digits.get(field[0], r"\d\d?"), f"^({'|'.join(formats)})$"))


def _parse_formats(text: pa.Array, formats: tuple[str, ...]) -> Days:
    """Parse each cell with the format that it matches. Other cells and nonexistent dates become NaT."""
    days = np.full(len(text), NAT)
    for date_format in formats if _match_formats(text, formats).any() else ():
        if (matches := _match_formats(text, (date_format,))).any():
            parsed = pd.DatetimeIndex(
                pc.strptime(cells := text.filter(matches), date_format, "s", error_is_null=True).to_pandas()
            )
            if "%y" in date_format:  # choose the latest century that puts the year no later than next year
                parsed = parsed.where(parsed.year <= pd.Timestamp.now().year + 1, parsed - pd.DateOffset(years=100))
            is_rolled_over = (
                (parsed.day < 4)
                & _match_formats(cells, (date_format.replace("%d", "(29|3.)"),))
                & ("%d" in date_format)
            )
            # older versions of Arrow parse 30 February as a day in March
            days[matches] = np.where(is_rolled_over, NAT, parsed)
    return days


def _select_date_order(
    days_by_order: dict[DateOrder, Days],
    has_date_format: Mask,
    requested_order: DateOrder | None,
    locate_cell: Callable[[int], tuple[str, int]],
) -> DateOrder:
    """Return the order in which every date exists or, if several do, in which they form a regular sequence.

    `locate_cell` maps an index into the arrays to the cell's text and line number, for errors.
    """
    invalid_by_order = {order: has_date_format & np.isnat(days) for order, days in days_by_order.items()}
    best_order = requested_order or min(invalid_by_order, key=lambda order: invalid_by_order[order].sum())
    if not requested_order and not _is_regular_sequence(days_by_order[best_order][has_date_format]):
        # One nonexistent date, such as 31/02/24, must not change the order of the whole column.
        nearly_valid_orders = [
            order for order in days_by_order if 0 < invalid_by_order[order].sum() <= 1 + 0.01 * has_date_format.sum()
        ]
        best_order = next(
            (
                order
                for order in nearly_valid_orders
                if _is_regular_sequence(days_by_order[order][~np.isnat(days_by_order[order])])
            ),
            best_order,
        )
    if invalid_by_order[best_order].any():
        invalid_index = int(np.argmax(invalid_by_order[best_order]))
        is_valid_in_other_order = any(not invalid_by_order[order][invalid_index] for order in days_by_order)
        explanation = (
            f" in the order {best_order}, which {'was requested' if requested_order else 'the other rows have'}"
            if is_valid_in_other_order
            else ""
        )
        value, line = locate_cell(invalid_index)
        raise RegimesError(
            f"The date {value!r} on line {line} does not exist{explanation}. Correct it.",
            "unreadable_date",
            reason="nonexistent_date",
            value=value,
            line=line,
            date_order=best_order if is_valid_in_other_order else None,
        )
    alternatives = [
        order
        for order in days_by_order
        if not invalid_by_order[order].any()
        and (days_by_order[order] != days_by_order[best_order])[has_date_format].any()
    ]
    if requested_order or not alternatives:
        return best_order
    sequential_orders = [
        order for order in (best_order, *alternatives) if _is_regular_sequence(days_by_order[order][has_date_format])
    ]
    if len(sequential_orders) == 1:
        return sequential_orders[0]
    ambiguous_index = int(np.argmax(has_date_format & (days_by_order[alternatives[0]] != days_by_order[best_order])))
    (value, line), choices = locate_cell(ambiguous_index), (best_order, alternatives[0])
    dates = [str(days_by_order[order][ambiguous_index]) for order in choices]
    raise RegimesError(
        f"The date {value!r} on line {line} could be {dates[0]} or {dates[1]}: the order of day and month is "
        "ambiguous.",
        "ambiguous_date_order",
        [Remedy("date_order", f"For {day}", order) for day, order in zip(dates, choices, strict=True)],
        value=value,
        line=line,
        dates=dates,
    )


def _find_swapped_date(is_year_first: Mask, days: Days) -> int | None:
    """Return the index of the first date whose day and month a spreadsheet swapped, or None.

    A spreadsheet with the other date order converts only the dates up to each 12th, and leaves the others as text.
    """
    is_date = ~np.isnat(days)
    is_up_to_12th = is_date & (days - days.astype("datetime64[M]") < np.timedelta64(12, "D"))
    if not is_up_to_12th.any() or is_up_to_12th.sum() == is_date.sum() or _is_regular_sequence(days[is_date]):
        return None
    steps = np.diff(days[is_date]).astype(np.int64)
    return (
        int(np.argmax(is_up_to_12th))
        if ((is_date & is_year_first) == is_up_to_12th).all() and steps.min() < 0 < steps.max()
        else None
    )


def _is_regular_sequence(days: Days) -> bool:
    """Return whether 99% of the steps go in one direction, without the year-long jumps of a wrong date order."""
    steps = np.diff(days).astype(np.int64)
    steps = steps[steps != 0]
    if len(steps) + 1 < _MIN_SEQUENCE_LENGTH:
        return False
    median_step = np.median(steps)
    is_irregular = (steps * median_step <= 0) | (np.abs(steps) > 60 * abs(median_step))
    return bool(is_irregular.mean() <= 0.01)


def _parse_month_ends(text: pa.Array) -> Days:
    """Parse months and quarters as their last days."""
    months = _parse_formats(text, _MONTH_FORMATS).astype("datetime64[M]")
    month_numbers = months[~np.isnat(months)].astype(np.int64) % 12
    if len(month_numbers) > 5 and set(month_numbers.tolist()) == {0, 1, 2, 3}:  # 1947:1 to 1947:4 are quarters
        months = months + (2 * (months.astype(np.int64) % 12) + 2).astype("timedelta64[M]")
    steps = np.abs(np.diff(months[~np.isnat(months)]).astype(np.int64))
    if _match_formats(text, ("m%m %y",)).any() and len(steps) and np.median(steps) > 6:
        return np.full(len(text), NAT)  # "Jan 15", "Jan 16" are days without a year
    return np.asarray((months + np.timedelta64(1, "M")).astype("datetime64[D]") - np.timedelta64(1, "D"))


def _parse_serial_dates(text: pa.Array, first_written_date: np.datetime64 | None) -> Days:
    """Parse spreadsheet serial days and Unix times.

    Results more than a year before `first_written_date`, the column's earliest written date, become NaT.
    """
    numbers = pc.if_else(pa.array(match_regex(text, _NUMBER_PATTERN)), pc.replace_substring(text, ",", "."), "nan")
    values, timestamps = numbers.cast(pa.float64()).to_numpy(), np.full(len(text), NAT, dtype="datetime64[s]")
    # Binance changed from milliseconds to microseconds in 2025. From 1980 on, a time's size shows its unit.
    in_seconds = values / 1000.0 ** (np.log10(np.fmax(values, 1e8) / 1e8) // 3)
    if ((in_seconds > 3e8) & (in_seconds < 5e9))[~np.isnan(values)].all():
        values = in_seconds
    typical_value = pd.Series(np.abs(values)).quantile(0.75, interpolation="lower")
    for low, high, seconds_per_unit, epoch in _SERIAL_SCALES:
        if low <= typical_value < high:
            is_in_range = (values < high) & (values > (60 if epoch else -high))
            timestamps[is_in_range] = (
                np.round(values[is_in_range] * seconds_per_unit + epoch).astype(np.int64).astype("datetime64[s]")
            )
    if first_written_date is not None:
        timestamps[timestamps < first_written_date - np.timedelta64(366, "D")] = NAT
    return timestamps
