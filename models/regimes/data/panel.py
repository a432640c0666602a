"""`Panel`: several series that define regimes jointly, with no price."""

import copy
from collections.abc import Collection, Mapping
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from regimes.arrays import IntArray, Vector
from regimes.constants import MAX_PANEL_SERIES, SeriesType, get_series_name
from regimes.data.checks import build_data_notes
from regimes.data.days import index_to_days, parse_date, to_date_index, to_day_number
from regimes.data.market import Bars, Input, Market
from regimes.data.panel_calendar import PERIODS_PER_YEAR, Frequency
from regimes.data.panel_table import PanelTable
from regimes.data.spacing import TRADING_DAYS
from regimes.data.times import restore_time_axis
from regimes.errors import Note, RegimesError, format_names
from regimes.results.anomalies import Anomaly
lazy from regimes.data.basket_index import BasketIndex


class Panel(Market):
    """Up to 200 series, daily to quarterly, for the criteria ``cycle``, ``quadrant`` and ``cluster``.

    A panel is a `Market` without a price: its series are its `inputs`. Each value counts once, on the first bar by
    which it was known, and a series without a new value on a bar is marginalized.

    Parameters
    ----------
    series : pandas.DataFrame, pandas.Series or mapping of str to Input
        A frame of stationary features that are known on their dates, or inputs with their transforms and lags. Rows
        that are dated at the start of their period, or by a `PeriodIndex`, are known at its end. Their
        `lag` counts from that end, unless the rows are dated at the start and every lag but 0 exceeds three quarters
        of a period: those count from the row's date, as in a `Market`. A `PeriodIndex` is unambiguous.
    frequency : {"daily", "weekly", "monthly", "quarterly"}, optional
        The spacing of the bars. Defaults to that of the first series, or monthly if that one is quarterly and another
        is monthly. A faster series contributes its change over each bar, or the mean of its levels.
    unrevised : bool or collection of str
        The series whose values are never revised, or are first releases; True for all. Daily series, and values with
        a date in `Input.released`, are assumed to be. For any other, results have the note ``revised_values``.

    Examples
    --------
    >>> panel = regimes.Panel({"payrolls": regimes.Input(payrolls, "log_return", lag=5)})
    >>> regimes.compute_history(panel, by="cycle")["p_recession"]
    """

    has_price = False

    table: PanelTable  # of all bars, so that `through` shares it
    _unrevised: frozenset[str]

    def __init__(
        self,
        series: pd.DataFrame | pd.Series | Mapping[str, Input | pd.Series],
        frequency: Frequency | None = None,
        unrevised: bool | Collection[str] = False,
    ) -> None:
        inputs = _build_inputs(series)
        if frequency not in (None, *PERIODS_PER_YEAR):
            raise RegimesError(
                f"`frequency` is {frequency!r}. Use one of {', '.join(PERIODS_PER_YEAR)}.",
                reason="invalid_panel_frequency",
                frequency=str(frequency),
                choices=list(PERIODS_PER_YEAR),
            )
        unrevised_names = frozenset(inputs if unrevised is True else unrevised or ())
        if unknown := sorted(unrevised_names.difference(inputs)):
            raise RegimesError(
                f"`unrevised` names {format_names(unknown)}, which the panel does not have.",
                "unknown_column",
                reason="unknown_unrevised_series",
                series=unknown,
            )
        table = PanelTable.from_inputs(inputs, frequency)
        index = _build_index(series, table.days)
        vars(self).update(  # `Market` is frozen
            prices=pd.DataFrame({"close": np.nan}, index),
            inputs=inputs,
            confirmed=(),
            splits={},
            nature="rate",
            dated="end",
            derived={},
            table=table,
            _unrevised=unrevised_names,
        )

    def __repr__(self) -> str:
        return f"Panel({len(self.inputs)} series, {len(self.prices):,} {self.frequency} bars)"

    @property
    def frequency(self) -> Frequency:
        """The spacing of the bars."""
        return self.table.frequency

    @property
    def features(self) -> pd.DataFrame:
        """Each transformed series on the bar on which it counts; NaN where it has no new value."""
        return pd.DataFrame(
            {name: self.table.get_column(name)[: len(self.prices)] for name in self.inputs}, self.prices.index
        )

    @cached_property
    def bars(self) -> Bars:
        days = self.table.days[: len(self.prices)]
        missing = np.full(len(days), np.nan)
        return Bars(days, missing, missing, missing)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "listed" in state:  # Release 0.2 pickled a basket's index under this class's name.
            object.__setattr__(self, "__class__", BasketIndex)
        restore_time_axis(self, state)

    def through(self, day: date | str) -> Panel:
        """Return the panel whose last bar is on or before `day`, so that it has only what was known by then.

        Parameters
        ----------
        day : date or str
            The last date to keep.

        Returns
        -------
        Panel
        """
        bar_count = np.searchsorted(self.bars.times, to_day_number(parse_date(day)), side="right")
        panel = copy.copy(self)
        vars(panel).update(prices=self.prices.iloc[:bar_count], derived={})
        del vars(panel)["bars"]
        return panel

    def with_inputs(self, inputs: Mapping[str, Input]) -> Panel:
        """Return a panel of the same frequency with `inputs` as its series.

        Parameters
        ----------
        inputs : mapping of str to Input
            The series, by name.
        """
        return Panel(inputs, self.frequency, self._unrevised.intersection(inputs))

    def read_as(self, nature: SeriesType) -> Panel:
        return self

    def validate_closes(self) -> None:
        """Do nothing: a panel has no closes."""

    @property
    def doubts(self) -> list[Anomaly]:
        """The anomalous values of the daily prices among the series, which are treated as missing."""
        return self.table.get_anomalies(len(self.prices))

    @property
    def notes(self) -> list[Note]:
        """Notes on anomalies and on values that may have been revised."""
        return build_data_notes(self.doubts) + self.revision_notes

    @property
    def revision_notes(self) -> list[Note]:
        """A note that names the series whose values may have been revised since they were published, if any."""
        names = [
            name
            for name, source in self.inputs.items()
            if name not in self._unrevised
            and self.table.series[name].periods_per_year < TRADING_DAYS
            and (source.released is None or source.released.reindex(source.values.dropna().index).isna().any())
        ]
        text = (
            f"The values of {format_names(names)} are not known to be first releases. If they were revised after "
            "publication, past estimates use the revisions, and are more accurate than they would have been then."
        )
        return [Note(text, "revised_values", series=names)] if names else []

    @property
    def adjusted_closes(self) -> Vector:
        return self.bars.close

    @property
    def split_adjusted_closes(self) -> Vector:
        return self.bars.close


def _build_inputs(series: object) -> dict[str, Input]:
    """Return each of `series` as an `Input`."""
    if isinstance(series, pd.Series):
        series = series.to_frame("series" if series.name is None else series.name)
    if not isinstance(series, pd.DataFrame | Mapping):
        raise RegimesError(
            f"`series` must be a DataFrame indexed by date, or a dict of `Input`s, not a {type(series).__name__}.",
            reason="invalid_panel_type",
            type=type(series).__name__,
        )
    items = [(str(name), source) for name, source in series.items()]
    if not 1 <= len(items) <= MAX_PANEL_SERIES:
        raise RegimesError(
            f"A panel has 1 to {MAX_PANEL_SERIES} series, not {len(items):,}.",
            reason="invalid_series_count",
            series_count=len(items),
            limit=MAX_PANEL_SERIES,
        )
    inputs: dict[str, Input] = {}
    for name, source in items:
        if name in inputs:
            raise RegimesError(
                f"Two series are named `{name}`. Remove or rename one.",
                "duplicate_feature",
                reason="duplicate_series_name",
                series=name,
            )
        if not name or get_series_name(name) != name:
            raise RegimesError(
                f"`{name}` cannot name a series: it is empty, or ends like a derived column. Rename it.",
                "reserved_name",
                input=name,
            )
        inputs[name] = source if isinstance(source, Input) else Input(source, "level", 0)
    return inputs


def _build_index(series: object, days: IntArray) -> pd.Index:
    """Return the labels of the bars: a frame's own if it has all of `days`, so that results align with it."""
    if isinstance(series, pd.DataFrame | pd.Series) and isinstance(series.index, pd.DatetimeIndex):
        is_bar = np.isin(index_to_days(series.index, "the panel"), days)
        if is_bar.sum() == len(days):
            return series.index[is_bar].rename(series.index.name or "date")
    return to_date_index(days)
