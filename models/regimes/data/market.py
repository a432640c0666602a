"""`Market` and `Input`: the prices and secondary series that a model reads."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, cast, get_args

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Matrix, Vector
from regimes.constants import MAX_LAG, NAMED_INPUTS, RESERVED_INPUT_NAMES, SeriesType, Transform
from regimes.data.checks import CheckedSeries, build_data_notes, check_series, is_mostly_positive
from regimes.data.clock import DAILY_CLOCK, BarClock, format_bar
from regimes.data.dating import convert_period_index, redate_prices
from regimes.data.days import get_federal_holidays, index_to_days, parse_date
from regimes.data.early_closes import align_ranges, build_timing_notes
from regimes.data.frames import normalize_price_frame
from regimes.data.intraday import REALIZED_VARIANCE_COLUMN, RowAnchor, convert_rows, create_clock
from regimes.data.level_shifts import restore_real_shifts
from regimes.data.returns import reject_gross_returns
from regimes.data.sessions import Timeline, build_timeline
from regimes.data.spacing import (
    TRADING_DAYS,
    count_elapsed_bars,
    find_regular_spacing_start,
    infer_frequency,
)
from regimes.data.times import is_intraday, to_time, to_time_number
from regimes.errors import Note, RegimesError, Remedy
from regimes.results.anomalies import Anomaly, AnomalyCheckpoint, AnomalyDetectorState
from regimes.results.filter_state import BasketIndexState, PriceFeatureState

BY_LEVEL_REMEDY = Remedy("by", "If this is a spread or a rate", "level")
_MIN_NEGATIVE_SHARE_OF_RETURNS = 0.2  # above this share of negative values, a column probably holds returns


def to_float_array(column: pd.Series, name: str) -> Vector:
    """Convert `column` to float64, or raise a `RegimesError` that refers to it as `name`."""
    try:
        values: Vector = column.to_numpy(np.float64)
    except (TypeError, ValueError) as error:
        raise RegimesError(
            f"`{name}` must hold numbers, or NaN for a missing value: {error}.",
            "invalid_input_value",
            reason="non_numeric_values",
            series=name,
        ) from None
    return values


def _count_rows_through(index: pd.Index, day: date | str, subject: str) -> int:
    return int(np.searchsorted(index_to_days(index, subject), to_time_number(parse_date(day)), side="right"))


class Bars(NamedTuple):
    """Time numbers and prices, each of shape (T,). A missing high or low is NaN."""

    times: IntArray
    close: Vector
    high: Vector
    low: Vector


@dataclass(frozen=True, eq=False)
class Input:
    """A secondary series, such as a credit spread, with the delay after which each observation is known.

    Parameters
    ----------
    values : pandas.Series
        Observations indexed by increasing dates, which need not be the market's. NaN marks a day with no value.
        Intraday bars read an observation only after the day on which it is known has ended, and may also have an
        input with intraday rows, each of which is known at its end.
    transform : str
        How the observations are converted to a feature. FRED-MD's codes 1 to 7 are ``level``, ``change``,
        ``second_change``, ``log_level``, ``log_return``, ``log_return_change`` and ``percent_return_change``. The
        others are ``smoothed_range``, ``trend`` and ``scaled_change``.
    lag : int
        Trading days from an observation's date until it is known at the close. Too small a lag causes look-ahead.
    holidays : sequence of date
        The publisher's holidays, which do not count towards `lag`.
    confirmed, splits
        As in `Market`.
    released : pandas.Series of datetime, optional
        Publication dates, indexed like `values`. Whatever the `lag`, an observation is not known until the first
        close after its publication date. With a time of day, it is known to intraday bars from that instant.
    dated : {"end"}, optional
        Without `released`, weekly rows dated on Mondays and monthly or slower rows dated on the 1st are assumed to
        hold their period's last value, as in yfinance, and are not known before the period ends. With ``"end"``, the
        dates are used unchanged.
    end : date or str, optional
        The last date of a discontinued series. Later rows of `values` are ignored. With `continued_by`, the default
        is the date of the last value.
    continued_by : Input or pandas.Series, optional
        The successor, whose observations after `end` continue the series. An `Input` has the same `transform` and
        its own `lag`; a Series takes this input's. It is chain-linked: shifted, or rescaled if the transform takes
        logarithms of values, to equal this series at its last observation, so the splice is not a move.
    """

    values: pd.Series
    transform: Transform
    lag: int
    holidays: Sequence[date] = field(default=(), repr=False)
    confirmed: Collection[date] = ()
    splits: Mapping[date, float] = field(default_factory=dict)
    released: pd.Series | None = field(default=None, repr=False)
    dated: Literal["end"] | None = field(default=None, repr=False)
    end: date | str | None = None
    continued_by: Input | pd.Series | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.released is not None and not (isinstance(self.released, pd.Series) and self.released.dtype.kind == "M"):
            raise RegimesError(
                "`released` must be a Series of datetimes, indexed like `values`.",
                "invalid_dates",
                reason="invalid_release_dates",
            )
        if not isinstance(self.values, pd.Series):
            type_name = type(self.values).__name__
            raise RegimesError(
                f"An input's `values` must be a Series, not a {type_name}. Select one column.",
                "invalid_input_value",
                reason="invalid_values_type",
                type=type_name,
            )
        if isinstance(self.values.index, pd.PeriodIndex):
            released = None if self.released is None else convert_period_index(self.released)
            vars(self).update(values=convert_period_index(self.values), released=released, dated="end")
        if self.transform not in (choices := get_args(Transform)):
            raise RegimesError(
                f"There is no transform {self.transform!r}. Use one of {', '.join(choices)}.",
                "invalid_transform",
                transform=str(self.transform),
                choices=choices,
            )
        if not isinstance(self.lag, int | np.integer) or not 0 <= self.lag <= MAX_LAG:
            raise RegimesError(
                f"`lag` must be a whole number of trading days from 0 to {MAX_LAG}, not {self.lag}.",
                "invalid_lag",
                lag=self.lag,
                maximum=MAX_LAG,
            )
        if self.continued_by is not None:
            self._validate_successor()
        if self.end is not None:
            object.__setattr__(self, "end", parse_date(self.end))

    def _validate_successor(self) -> None:
        """Check `continued_by`, convert it to an `Input`, and set the default `end`."""
        if not isinstance(successor := self.continued_by, Input):
            successor = Input(cast("pd.Series", successor), self.transform, self.lag, self.holidays, dated=self.dated)
        if successor.transform != self.transform or successor.continued_by is not None:
            raise RegimesError(
                f"`continued_by` must have the transform `{self.transform}`, and no `continued_by` of its own.",
                "invalid_input_value",
                reason="invalid_successor",
                transform=self.transform,
            )
        object.__setattr__(self, "continued_by", successor)
        if self.end is None:
            times = index_to_days(self.values.dropna().index, "an input")
            object.__setattr__(self, "end", to_time(times[-1]) if len(times) else date.min)

    @property
    def segments(self) -> tuple[Input, ...]:
        """This input, then its successor if it has one."""
        return (self, self.continued_by) if isinstance(self.continued_by, Input) else (self,)

    def through(self, day: date | str, name: str = "input") -> Input:
        """Return the input without the observations, its successor's too, that are dated after `day`.

        Parameters
        ----------
        day : date or str
            The last date to keep.
        name : str
            The input's name in error messages.
        """
        successor = self.continued_by.through(day, name) if isinstance(self.continued_by, Input) else None
        row_count = _count_rows_through(self.values.index, day, f"`{name}`")
        return replace(self, values=self.values.iloc[:row_count], continued_by=successor)

    @classmethod
    def named(
        cls,
        name: str,
        values: pd.Series,
        *,
        end: date | str | None = None,
        continued_by: Input | pd.Series | None = None,
    ) -> Input:
        """Create one of the standard inputs, with its default transform and lag.

        Parameters
        ----------
        name : str
            A standard input's name, such as ``ted`` or ``high_yield``.
        values : pandas.Series
            Observations indexed by date.
        end, continued_by
            As in `Input`.

        Returns
        -------
        Input
        """
        if name not in NAMED_INPUTS:
            raise RegimesError(
                f"Only {', '.join(NAMED_INPUTS)} have defaults. Give `{name}` a transform and a lag.",
                "unknown_input",
                input=name,
                choices=list(NAMED_INPUTS),
            )
        return replace(cls.from_federal_source(values, *NAMED_INPUTS[name]), end=end, continued_by=continued_by)

    @classmethod
    def from_federal_source(cls, values: pd.Series, transform: Transform, lag: int) -> Input:
        """Create an input whose publisher is closed on US federal holidays, on some of which stocks trade.

        Parameters
        ----------
        values, transform, lag
            As in `Input`.

        Returns
        -------
        Input
        """
        # With a lag of one, a value is published on the evening of its own date, so no holiday can delay it.
        return cls(values, transform, lag, get_federal_holidays() if lag > 1 else ())


@dataclass(frozen=True, eq=False)
class Market:
    """A price series with its inputs.

    Derived data is cached, so create a new `Market` when the data changes. An anomalous close, such as a bad tick or
    an undeclared split, is treated as missing and listed in `doubts`.

    Parameters
    ----------
    prices : pandas.Series or pandas.DataFrame
        Closes indexed by increasing dates, or a frame with a `close` column and optionally `high` and `low`, in any
        letter case, such as a yfinance download. An `adj close` column takes precedence over `close`. Rows without a
        close are ignored.
    inputs : mapping of str to Input
        Secondary series by name.
    confirmed : collection of date
        Dates whose closes are accepted as real, even if they look anomalous.
    splits : mapping of date to float
        New shares per old share on each split date. Earlier prices are rescaled.
    nature : {"price", "rate"}
        ``"rate"`` is for a spread or rate of any sign. It affects only `doubts` and the adjusted closes: a model
        interprets the closes according to its recipe's `by`.
    dated : {"end"}, optional
        Intraday rows are assumed to be stamped at their start. Weekly rows dated on Mondays and monthly or slower rows
        dated on the 1st are assumed to hold their period's last close, as in yfinance, and move to its last day. With
        ``"end"``, the dates are used unchanged. A `PeriodIndex` always becomes its periods' last days.
    bar : str, optional
        The bar length, from ``"1min"`` to ``"1d"``. Finer rows are aggregated, and an unfinished bar is dropped.
        Intraday bars are stamped at their end in every result. Without `bar`, intraday rows become daily bars.
    timezone : str, optional
        The exchange's zone, such as ``"America/New_York"``, and that of timestamps without one. The default is the
        zone of the index.
    day_end : str, optional
        The local time at which a trading day ends, such as ``"17:00"`` or ``"17:00 America/New_York"``. For daily
        bars it is inferred from the rows by default, and for intraday bars it is midnight.
    """

    has_price: ClassVar[bool] = True  # False for a `Panel`

    prices: pd.DataFrame
    inputs: Mapping[str, Input] = field(default_factory=dict)
    confirmed: Collection[date] = ()
    splits: Mapping[date, float] = field(default_factory=dict)
    nature: SeriesType = "price"
    dated: RowAnchor = field(default=None, repr=False)
    bar: str | None = field(default=None, kw_only=True)
    timezone: str | None = field(default=None, kw_only=True, repr=False)
    day_end: str | None = field(default=None, kw_only=True, repr=False)
    derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)  # cache of derived data

    def __post_init__(self) -> None:
        prices = self._convert_rows(normalize_price_frame(self.prices))
        prices, move_date = redate_prices(prices, self.dated)
        # Periods that end on a Monday or on the 1st must not move again in a copy.
        vars(self).update(prices=prices, dated="end" if isinstance(self.prices.index, pd.PeriodIndex) else self.dated)
        if move_date:
            splits = {move_date(day): ratio for day, ratio in self.splits.items()}
            vars(self).update(confirmed=list(map(move_date, self.confirmed)), splits=splits)
        if self.clock.is_intraday and (self.confirmed or self.splits):
            confirmed, splits = locate_resolutions(self.bars.times, self.clock, self.confirmed, self.splits)
            vars(self).update(confirmed=confirmed, splits=splits)
        for name, source in self.inputs.items():
            if not isinstance(source, Input):
                raise RegimesError(
                    f"`{name}` is a {type(source).__name__}. Give it as `Input(series, transform, lag)`.",
                    "invalid_input_value",
                    reason="invalid_input_type",
                    input=name,
                    type=type(source).__name__,
                )
        if reserved := sorted(set(self.inputs) & set(RESERVED_INPUT_NAMES)):
            raise RegimesError(
                f"`{reserved[0]}` is a price feature. Give that input another name.", "reserved_name", input=reserved[0]
            )

    def _convert_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the bars of `rows`, and set the options with which a copy of this market reads them unchanged."""
        clock = vars(self)["clock"] = create_clock(rows.index, self.bar, self.timezone, self.day_end)
        bars = convert_rows(rows, clock, self.timezone, self.day_end, self.dated, "the prices")
        if bars is not rows:
            vars(self).update(dated="end", bar=format_bar(clock.bar_seconds))
        return bars

    @cached_property
    def clock(self) -> BarClock:
        """The bar length and the exchange's local time."""
        return DAILY_CLOCK  # The constructor sets it, so this applies to a subclass or to an older pickle.

    def through(self, day: date | str) -> Market:
        """Return the market without the prices and input observations dated after `day`.

        Parameters
        ----------
        day : date or str
            The last date or, for intraday bars, instant to keep.

        Returns
        -------
        Market
        """
        prices = self.prices.iloc[: np.searchsorted(self._row_times, self.clock.parse_bound(day), side="right")]
        return replace(self, prices=prices, inputs=self.select_inputs_through(day))

    def select_inputs_through(self, day: date | str) -> Mapping[str, Input]:
        """Return the inputs without the observations that are dated after `day`.

        Parameters
        ----------
        day : date or str
            The last date to keep. Intraday bars keep every observation: none is read before it is published.
        """
        if self.clock.is_intraday:
            return self.inputs
        return {name: source.through(day, name) for name, source in self.inputs.items()}

    @property
    def bar_options(self) -> dict[str, Any]:
        """The keyword arguments `bar`, `timezone` and `day_end`."""
        return {"bar": self.bar, "timezone": self.timezone, "day_end": self.day_end}

    def with_inputs(self, inputs: Mapping[str, Input]) -> Market:
        """Return a market with the same prices, and `inputs` instead of the current ones.

        Parameters
        ----------
        inputs : mapping of str to Input
            The secondary series, by name.
        """
        return Market(self.prices, inputs, self.confirmed, self.splits, self.nature, self.dated, **self.bar_options)

    def read_as(self, nature: SeriesType) -> Market:
        """Return a market with the same data, whose closes are interpreted as `nature`.

        Parameters
        ----------
        nature : str
            The series type, as in `Market`.
        """
        if nature != self.nature and nature not in self.derived:
            self.derived[nature] = replace(self, nature=nature)
        return self if nature == self.nature else self.derived[nature]

    @cached_property
    def _row_times(self) -> IntArray:
        return self.clock.get_index_times(self.prices.index)

    @cached_property
    def bars(self) -> Bars:
        """The rows that have a close, as arrays."""
        times = self._row_times
        if self.prices.columns.tolist() == list(Bars._fields[1:]) and self.prices.values.dtype == np.float64:
            close, high, low = self.prices.values.T  # Selecting a pandas column costs more than filtering a bar.
        else:
            close, high, low = (
                to_float_array(self.prices[name], name) if name in self.prices.columns else np.full(len(times), np.nan)
                for name in Bars._fields[1:]
            )
        has_close = ~np.isnan(close)
        return Bars(times[has_close], close[has_close], high[has_close], low[has_close])

    @cached_property
    def realized_variances(self) -> Vector | None:
        """Each daily bar's sum of squared five-minute log returns; NaN if unknown, and None without intraday rows."""
        if REALIZED_VARIANCE_COLUMN not in self.prices.columns:
            return None
        variances = to_float_array(self.prices[REALIZED_VARIANCE_COLUMN], REALIZED_VARIANCE_COLUMN)
        return variances[np.searchsorted(self._row_times, self.bars.times)]

    @cached_property
    def timeline(self) -> Timeline:
        """The gaps between the bars and, for intraday bars, their positions in the sessions."""
        return build_timeline(self.bars.times, self.clock, infer_frequency(self.bars.times))

    def get_index_labels(self, times: IntArray) -> pd.Index:
        """Return the labels of the time numbers `times` in `prices`, so that results align with the caller's frame.

        Parameters
        ----------
        times : int array
            Time numbers of rows of `prices`.
        """
        index = self.prices.index
        return index[np.searchsorted(self._row_times, times)].rename(index.name or "date")

    def validate_closes(self) -> None:
        """Raise `RegimesError` if a close is infinite, or if too many prices are not positive."""
        times, close, *_ = self.bars
        if (infinite := np.flatnonzero(np.isinf(close))).size:
            day = to_time(times[infinite[0]])
            raise RegimesError(
                f"The close on {day} is infinite. Correct or remove the rows that are not finite ({infinite.size:,}).",
                "non_positive_price",
                reason="infinite_close",
                date=day,
                count=infinite.size,
            )
        if self.nature == "rate":
            return
        if is_mostly_positive(close):
            reject_gross_returns(close, "the prices")
            return
        invalid = np.flatnonzero(close <= 0)
        day, value = to_time(times[invalid[0]]), float(close[invalid[0]])
        resembles_returns = bool(np.mean(close < 0) > _MIN_NEGATIVE_SHARE_OF_RETURNS)
        advice = (
            "If they are returns, compound them first, with `compound_returns` or the file option `returns`."
            if resembles_returns
            else "If they are errors, correct or remove those rows."
        )
        raise RegimesError(
            f"The price on {day} is {value:g}, but a log return needs a positive price, and {invalid.size:,} of the "
            f"{len(close):,} are not. {advice}",
            "non_positive_price",
            [BY_LEVEL_REMEDY],
            date=day,
            value=value,
            count=invalid.size,
            bar_count=len(close),
            resembles_returns=resembles_returns,
        )

    @cached_property
    def checked(self) -> CheckedSeries:
        """The result of the anomaly checks on the bars."""
        self.validate_closes()
        periods_per_year, is_derived = infer_frequency(self.bars.times), self.panel_memory is not None
        return check_bars(
            self.bars,
            periods_per_year,
            self.confirmed,
            self.splits,
            nature=self.nature,
            is_derived=is_derived,
            steps=self.timeline.steps,
            bar_seconds=self.clock.bar_seconds,
        )

    @property
    def doubts(self) -> list[Anomaly]:
        """The anomalous closes, highs and lows, which are treated as missing."""
        return self.checked.doubts

    @property
    def asset_returns(self) -> Matrix | None:
        """The (T, N) log returns of a basket's assets, or None for a single asset."""
        return None

    @property
    def assets(self) -> list[str]:
        """The names of a basket's assets; empty for a single asset."""
        return []

    @property
    def panel_memory(self) -> BasketIndexState | None:
        """The state from which a basket's index continues, or None for a single asset."""
        return None

    @property
    def notes(self) -> list[Note]:
        """Notes on the anomalies, gaps and dating of the bars."""
        times = self.bars.times[find_regular_spacing_start(self.bars.times) :]
        timing = align_ranges(*self.bars[1:])[2]
        gaps = [gap for gap in self.timeline.gaps if to_time_number(gap.last_bar) >= times[0]]
        return build_data_notes(self.doubts, gaps) + build_timing_notes(timing)

    @property
    def revision_notes(self) -> list[Note]:
        """Notes on values that may have been revised since they were published. Only a `Panel` has any."""
        return []

    @property
    def adjusted_closes(self) -> Vector:
        """Each bar's close on the latest scale, adjusted for declared and possible splits; NaN where anomalous."""
        closes = self.checked.values / self.checked.memory.state.scale
        restore_real_shifts(self.bars.times, closes, self.checked.doubts)
        return closes

    @property
    def split_adjusted_closes(self) -> Vector:
        """Each bar's close, even if anomalous, adjusted only for declared splits."""
        factors = np.cumprod(self.checked.splits)
        closes: Vector = self.bars.close * (factors / factors[-1:])
        return closes


def check_bars(
    bars: Bars,
    periods_per_year: float,
    confirmed: Collection[date],
    splits: Mapping[date, float],
    state: PriceFeatureState | None = None,
    name: str = "close",
    nature: SeriesType = "price",
    *,
    peer_moves: Vector | None = None,
    is_derived: bool = False,
    steps: IntArray | None = None,
    bar_seconds: int | None = None,
) -> CheckedSeries:
    """Check `bars` for anomalies, continuing from `state`. Highs, lows and weekends are checked only for prices.

    Intraday bars need the `steps` of their `Timeline`, and `bar_seconds`.
    """
    is_price = nature == "price"
    times = np.concatenate(([to_time_number(state.day)] if state else bars.times[:1], bars.times))
    return check_series(
        name,
        bars.times,
        bars.close,
        nature,
        high=bars.high if is_price else None,
        low=bars.low if is_price else None,
        steps=count_elapsed_bars(times, periods_per_year) if steps is None else steps,
        bar_seconds=bar_seconds,
        closed_on_weekends=is_price and periods_per_year == TRADING_DAYS and not is_intraday(bars.times),
        confirmed=confirmed,
        splits=splits,
        checkpoint=(state.checks or create_anomaly_checkpoint(state.close)) if state else None,
        peer_moves=peer_moves,
        is_derived=is_derived,
    )


def locate_resolutions(
    times: IntArray, clock: BarClock, confirmed: Collection[date], splits: Mapping[date, float]
) -> tuple[list[date], dict[date, float]]:
    """Convert `confirmed` and `splits` to intraday bars' ends. A date confirms all its bars, and splits its first."""

    def select_bars(key: date) -> list[date]:
        first, stop = np.searchsorted(times, [clock.parse_bound(key, "start"), clock.parse_bound(key) + 1])
        return list(map(to_time, times[first:stop]))

    split_bars = {time: ratio for key, ratio in splits.items() for time in select_bars(key)[:1]}
    return [time for key in confirmed for time in select_bars(key)], split_bars


def create_anomaly_checkpoint(last_value: float) -> AnomalyCheckpoint:
    """Create the checkpoint for a state that release 0.1 stored, which has only the last value."""
    return AnomalyCheckpoint(state=AnomalyDetectorState(accepted_value=last_value))


def require_market(market: object) -> None:
    """Raise `RegimesError` unless `market` is a `Market`."""
    if not isinstance(market, Market):
        raise RegimesError(
            f"`market` is a {type(market).__name__}. Wrap the prices in `regimes.Market(prices)`, where `prices` is "
            "a Series, or a DataFrame with a `close` column, indexed by date.",
            "not_a_market",
            type=type(market).__name__,
        )


def require_price(market: Market, operation: str) -> None:
    """Raise `RegimesError` unless `market` is a `Market` with a price, which the function `operation` needs."""
    require_market(market)
    if not market.has_price:
        raise RegimesError(
            f"`{operation}` needs a price, and a panel has none.", reason="price_required", operation=operation
        )
