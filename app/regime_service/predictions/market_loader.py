"""Loading the library's `Market` for a model spec from the stored datasets."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from regime_service import calendars
from regime_service.predictions.inputs import build_input, join_segments
from regime_service.predictions.intraday_bars import BarProgress, aggregate_points, get_clock
from regime_service.predictions.publication_lag import (
    get_observation_cutoff,
    get_publication_date,
    redate_to_releases,
    shift_to_publication_dates,
)
from regime_service.schemas import MAX_INT32, Dataset
from regime_service.sources.table import CHANGE_LINKED_COLUMN, GROWTH_LINKED_COLUMN, RELEASE_COLUMNS, RELEASE_DAY_COLUMN
from regime_service.spec import (
    InputSpec,
    ModelSpec,
    SeriesReference,
    get_dataset_name,
    get_rows_name,
    is_provider_source,
)
from regime_service.store import datasets, rejected_bars
from regime_service.store.database import get_current_time
from regime_service.store.datasets import Points
from regime_service.store.rejected_bars import RejectedBar
from regime_service.store.series import (
    build_bars,
    drop_missing,
    get_series_columns,
    get_variance_column,
    get_verdicts,
    lookup_values,
    resolve_series_name,
    union_days,
)
from regimes.arrays import IntArray
from regimes.data import Input, Market
from regimes.data.assets import get_close_days
from regimes.data.days import index_to_days, to_date_index
from regimes.data.inputs import TRANSFORMS
from regimes.data.intraday import REALIZED_VARIANCE_COLUMN
from regimes.data.panel import Panel
from regimes.data.times import to_time_index, to_time_number
from regimes.portfolio.basket import Basket
from regimes.results import Checkpoint

_MAX_SHARED_INDEX_LENGTH = 8
_PRICE_COLUMNS = pd.Index(["close", "high", "low"], dtype=object)  # Lookups are faster than with the string dtype.
# A panel's bar is dated at its release, and release dates vary. These allow for a delay of up to half a month.
_MAX_RELEASE_INTERVAL_DAYS = {"weekly": 10, "monthly": 46, "quarterly": 107, "yearly": 381}


class _StoredSeries(NamedTuple):
    name: str
    points: dict[str, Points]  # may include the columns of other series


class MarketLoader:
    """Loads markets from one database snapshot, caching every query.

    `revisions` pins some datasets to an earlier revision; the others are read at their latest.
    """

    def __init__(self, db: sa.Connection, revisions: Mapping[str, int] | None = None) -> None:
        self.db, self._revisions = db, revisions or {}
        self._datasets: dict[str, Dataset] = {}
        self._rejected_bars: dict[str, dict[str, RejectedBar]] = {}
        self._series_names: dict[tuple[str, str | None], str] = {}
        self._last_dates: dict[tuple[str, str], date] = {}
        self._panels: dict[str, tuple[Panel, date | None]] = {}
        self._progress: dict[Hashable, BarProgress] = {}
        self._points: dict[tuple[str, str, date | None], dict[str, Points]] = {}

    def get_dataset(self, name: str) -> Dataset:
        if name not in self._datasets:
            self._datasets[name] = datasets.get_dataset(self.db, name)
        return self._datasets[name]

    def resolve_series(self, reference: SeriesReference) -> str:
        """Return the stored name of the series that `reference` selects."""
        if (key := (reference.dataset, reference.column)) not in self._series_names:
            self._series_names[key] = resolve_series_name(self.get_dataset(reference.dataset).columns, reference.column)
        return self._series_names[key]

    def find_rejected_bar(self, reference: SeriesReference) -> RejectedBar | None:
        if reference.dataset not in self._rejected_bars:
            self._rejected_bars[reference.dataset] = rejected_bars.get_rejected_bars(self.db, reference.dataset)
        return self._rejected_bars[reference.dataset].get(self.resolve_series(reference))

    def get_last_date(self, reference: SeriesReference) -> date:
        """Return the last date on which the series has a value or an explicit NaN."""
        if (key := (reference.dataset, self.resolve_series(reference))) not in self._last_dates:
            dataset = self.get_dataset(reference.dataset)
            self._last_dates[key] = min(datasets.get_last_date(self.db, *key), dataset.last_date)
        return self._last_dates[key]

    def prefetch_points(self, requests: Iterable[tuple[ModelSpec, Checkpoint | None]]) -> None:
        """Cache the points for several calls of `load_market`, with one query for each dataset and cutoff date."""
        queries: dict[tuple[str, date | None], set[str]] = {}
        for spec, checkpoint in requests:
            for label, reference in spec.series_references.items():
                series, cutoff = self.resolve_series(reference), _get_cutoff_date(spec, label, checkpoint)
                if (reference.dataset, series, cutoff) not in self._points:
                    queries.setdefault((reference.dataset, cutoff), set()).add(series)
        for (dataset, cutoff), series_names in queries.items():
            columns = [column for series in series_names for column in get_series_columns(series)]
            if self.get_dataset(dataset).intraday and dataset != get_rows_name(dataset):
                columns += map(get_variance_column, series_names)
            elif REALIZED_VARIANCE_COLUMN in self.get_dataset(dataset).columns and "close" in series_names:
                columns.append(REALIZED_VARIANCE_COLUMN)
            if is_provider_source(dataset):
                columns += [name for name in RELEASE_COLUMNS if name in self.get_dataset(dataset).columns]
            points = datasets.load_points(self.db, dataset, columns, cutoff, self._revisions.get(dataset, MAX_INT32))
            self._points |= {(dataset, series, cutoff): points for series in series_names}

    def load_market(self, spec: ModelSpec, after: Checkpoint | None = None) -> Market:
        """Load the data of a resolved `spec`: all of it, or only what the checkpoint `after` has not consumed."""
        return self.load_panel(spec)[0] if spec.series else self._build_market(spec, after)

    def load_panel(self, spec: ModelSpec) -> tuple[Panel, date | None]:
        """Return the panel of `spec` through today, and the date of its next bar if that bar's data is stored."""
        if (key := spec.lineage) not in self._panels:
            inputs = self._build_inputs(spec, None)
            panel = Panel(inputs)
            bar_dates, today = pd.DatetimeIndex(panel.prices.index).date, get_current_time(self.db).date()
            last_date, references = min(bar_dates[-1], today), spec.series_references
            # Waiting for every close of a day avoids publishing two answers for it.
            if panel.frequency == "daily" and any(
                series.lag == 0 and self._is_bar_pending(references[name], last_date) for name, series in inputs.items()
            ):
                last_date -= timedelta(1)
            self._panels[key] = panel.through(last_date), next(iter(bar_dates[bar_dates > today]), None)
        return self._panels[key]

    def _build_inputs(self, spec: ModelSpec, after: Checkpoint | None) -> dict[str, Input]:
        get_stored_series = self._load_stored_series(spec, after)
        build = _build_panel_series if spec.series else _build_stored_input
        return {
            name: join_segments(
                [build(name, segment, get_stored_series(label)) for label, segment in series.get_segments(name).items()]
            )
            for name, series in spec.all_inputs.items()
        }

    def _load_stored_series(self, spec: ModelSpec, after: Checkpoint | None) -> Callable[[str], _StoredSeries]:
        """Return a function from the label of a series of `spec` to its points."""
        self.prefetch_points([(spec, after)])
        references = spec.series_references

        def get_stored_series(label: str) -> _StoredSeries:
            series, cutoff = self.resolve_series(references[label]), _get_cutoff_date(spec, label, after)
            points = self._points[references[label].dataset, series, cutoff]
            if _is_dated_by_release(spec, label):
                # A basket's assets need common dates, and their releases differ.
                release_days = None if spec.assets else points.get(RELEASE_DAY_COLUMN)
                points = redate_to_releases(points, series, release_days)
            return _StoredSeries(series, points)

        return get_stored_series

    def _build_market(self, spec: ModelSpec, after: Checkpoint | None) -> Market:
        inputs = self._build_inputs(spec, after) if spec.inputs else {}
        get_stored_series = self._load_stored_series(spec, after)
        labels = [f"prices:{name}" for name in spec.asset_references] if spec.assets else ["prices"]
        main_series = list(map(get_stored_series, labels))
        if spec.is_intraday:
            main_series = self._select_finished_bars(spec, labels, main_series)
        if spec.assets:
            return self._build_basket(spec, dict(zip(spec.asset_references, main_series, strict=True)), inputs, after)
        (stored,) = main_series
        bars, (confirmed, splits) = build_bars(*stored), get_verdicts(*stored)
        if lag := spec.publication_lag:
            fetched_at = self.get_dataset(get_dataset_name(spec.prices)).updated_at
            bars = shift_to_publication_dates(bars, lag, after.day if after else None, fetched_at)
            confirmed = [get_publication_date(day, lag) for day in confirmed]
            splits = {get_publication_date(day, lag): ratio for day, ratio in splits.items()}
        prices = pd.DataFrame(np.array(bars[1:]).T, _build_index(bars.times, spec), _PRICE_COLUMNS, copy=False)
        variances = stored.points.get(get_variance_column(stored.name), stored.points.get(REALIZED_VARIANCE_COLUMN))
        if variances is not None and not (lag or spec.is_intraday):
            prices[REALIZED_VARIANCE_COLUMN] = lookup_values(variances, bars.times)
        return Market(prices, inputs, confirmed, splits, spec.criterion.series_type, "end", **get_bar_options(spec))

    def get_progress(self, spec: ModelSpec) -> BarProgress:
        """Return how far the rows reached when the market of an intraday `spec` was last loaded."""
        return self._progress.get(_get_progress_key(spec), BarProgress()) if spec.is_intraday else BarProgress()

    def _select_finished_bars(
        self, spec: ModelSpec, labels: list[str], main_series: list[_StoredSeries]
    ) -> list[_StoredSeries]:
        """Aggregate intraday rows to the bars that every series has reached, or whose wait for rows is over."""
        clock, references, bars, reached_times, is_live = get_clock(spec), spec.series_references, [], [], False
        for label, (name, rows) in zip(labels, main_series, strict=True):
            dataset = self.get_dataset(references[label].dataset)
            is_finer = dataset.intraday and dataset.intraday.row_seconds < clock.bar_seconds
            bars.append(_StoredSeries(name, aggregate_points(name, rows, clock) if is_finer else rows))
            has_own_rows = len(rows[name]) and not spec.assets
            reached_times.append(rows[name][-1, 0] if has_own_rows else to_time_number(dataset.last_date))
            is_live |= dataset.calendar is not None
        ends = (
            union_days(points[name][:, 0] for name, points in bars)
            if spec.assets
            else bars[0].points[bars[0].name][:, 0]
        )
        cutoff, due_at = min(reached_times), None
        if len(ends) and ends[-1] > cutoff:
            wait = spec.late_row_wait
            cutoff = max(cutoff, (get_current_time(self.db) - wait).timestamp()) if is_live else max(reached_times)
            if is_live and ends[-1] > cutoff:
                due_at = datetime.fromtimestamp(ends[ends > cutoff][0], UTC) + wait
            ends = ends[ends <= cutoff]
            bars = [
                _StoredSeries(name, {**points, name: points[name][points[name][:, 0] <= cutoff]})
                for name, points in bars
            ]
        self._progress[_get_progress_key(spec)] = BarProgress(int(ends[-1]) if len(ends) else 0, due_at)
        return bars

    def _build_basket(
        self, spec: ModelSpec, assets: dict[str, _StoredSeries], inputs: dict[str, Input], after: Checkpoint | None
    ) -> Basket:
        prices = datasets.points_to_frame(
            {name: drop_missing(stored.points[stored.name]) for name, stored in assets.items()}
        )
        if spec.is_intraday:
            prices = prices.set_axis(_build_index(datasets.get_time_numbers(prices), spec))
        elif len(prices):
            last_date = prices.index[-1].date()
            # Waiting for every asset's bar avoids publishing two answers for one day.
            if any(self._is_bar_pending(reference, last_date) for reference in spec.asset_references.values()):
                prices = prices.iloc[:-1]
        confirmed, splits = {}, {}
        for name, stored in assets.items():
            confirmed[name], splits[name] = get_verdicts(*stored)
        index_state = after.features.panel if after else None
        basket = Basket(prices, inputs, confirmed, splits, index_state, "end", **get_bar_options(spec))
        if after is None:
            basket.require_common_history()
        return basket

    def _is_bar_pending(self, reference: SeriesReference, day: date) -> bool:
        """Return whether `day` is the next session of a live dataset, for which no bar has been stored or rejected."""
        dataset = self.get_dataset(reference.dataset)
        if not dataset.calendar or dataset.last_date >= day or self.find_rejected_bar(reference):
            return False
        return calendars.get_next_session(dataset.calendar, dataset.last_date) == day


def load_market(db: sa.Connection, spec: ModelSpec) -> Market:
    return MarketLoader(db).load_market(spec)


def get_live_calendar(spec: ModelSpec, dataset: Dataset | None, series_calendar: str | None = None) -> str | None:
    """Return the calendar that determines when a model is stale, or None for a historical model.

    `dataset` contains the model's prices. `series_calendar` is the calendar of their column, if the dataset is wide.
    """
    if spec.historical:
        return None
    if spec.series:
        is_live = is_provider_source(spec.prices) or (dataset and dataset.calendar)
        return spec.calendar or (series_calendar if is_live else None)
    # A rate has the blank days and holidays of an input.
    default = dataset and dataset.calendar and (dataset.input_calendar if spec.by == "level" else dataset.calendar)
    return spec.calendar or spec.publisher_calendar or ((series_calendar or default) if default else None)


def get_session_calendar(loader: MarketLoader, spec: ModelSpec, series_calendar: str | None) -> str:
    """Return the calendar that a model's bars follow, even if the model is historical."""
    dataset = loader.get_dataset(spec.price_dataset)
    live_calendar = get_live_calendar(spec, dataset, series_calendar)
    return live_calendar or series_calendar or dataset.calendar or dataset.input_calendar


def get_next_bar_date(spec: ModelSpec, calendar: str, day: date) -> date:
    """Return the date by which the bar after `day` is expected."""
    if spec.series and calendar in _MAX_RELEASE_INTERVAL_DAYS:
        return day + timedelta(_MAX_RELEASE_INTERVAL_DAYS[calendar])
    return calendars.get_next_session(calendar, day)


def get_bar_options(spec: ModelSpec) -> dict[str, Any]:
    return {"bar": spec.bar, "timezone": spec.timezone, "day_end": spec.day_end} if spec.is_intraday else {}


def _get_progress_key(spec: ModelSpec) -> Hashable:
    return spec.prices, spec.column, *(spec.assets or ()), get_clock(spec), spec.grace


def _build_index(times: IntArray, spec: ModelSpec) -> pd.DatetimeIndex:
    """Return the index of `times`. The models of one push share a short index, which is costly to create."""
    create_index = _create_cached_index if len(times) <= _MAX_SHARED_INDEX_LENGTH else _create_index
    return create_index(times.tobytes(), get_clock(spec).zone if spec.is_intraday else None)


def _create_index(times: bytes, zone: str | None) -> pd.DatetimeIndex:
    numbers = np.frombuffer(times, np.int64)
    return to_time_index(numbers, zone or "UTC") if len(numbers) else pd.DatetimeIndex([], name="date", tz=zone)


_create_cached_index = lru_cache(maxsize=64)(_create_index)


def _is_dated_by_release(spec: ModelSpec, label: str) -> bool:
    return (
        spec.dates_by_release
        and (series := spec.series_references[label]).role == "prices"
        and series.dataset.startswith("fred:")
    )


def _get_cutoff_date(spec: ModelSpec, label: str, checkpoint: Checkpoint | None) -> date | None:
    """Return the date after which the series `label` must be loaded to resume from `checkpoint`."""
    # A panel's features depend on its whole history, and so does the detection of a period.
    if checkpoint is None or spec.series or _is_dated_by_release(spec, label):
        return None
    if label in spec.inputs:
        return checkpoint.consumed.get(label)
    if segment := spec.input_segments.get(label):
        # Until the splice has been consumed, the link needs the successor's earlier values.
        consumed, end = checkpoint.consumed.get(segment[0]), spec.inputs[segment[0]].end
        return consumed if consumed and end and consumed > end else None
    return get_observation_cutoff(checkpoint.day, spec.publication_lag)


def _build_stored_input(name: str, spec: InputSpec, stored: _StoredSeries) -> Input:
    series, points = stored
    confirmed, splits = get_verdicts(series, points)
    if spec.transform not in ("level", "log_level"):
        is_growth = spec.transform and TRANSFORMS[spec.transform].nature == "price"
        if (linked_column := GROWTH_LINKED_COLUMN if is_growth else CHANGE_LINKED_COLUMN) in points:
            series, splits = linked_column, {}
    rows = datasets.points_to_frame({name: points[name] for name in (series, RELEASE_DAY_COLUMN) if name in points})
    released = pd.to_datetime(rows[RELEASE_DAY_COLUMN], unit="D") if RELEASE_DAY_COLUMN in rows else None
    return replace(build_input(name, rows[series], spec), released=released, confirmed=confirmed, splits=splits)


def _build_panel_series(name: str, spec: InputSpec, stored: _StoredSeries) -> Input:
    """Like `_build_stored_input`, with rows dated at the end of their period, from which a panel's lags count."""
    series = _build_stored_input(name, spec, stored)
    if series.released is None:
        return series
    values = series.values.dropna()
    released = series.released[values.index]
    # The archive's first vintage has the revised history before it, without which many series are too short to fit.
    released = released.mask((released == released.min()) & (released.shift(-1) == released))
    dates = to_date_index(get_close_days(index_to_days(values.index, f"`{name}`")))
    return replace(series, values=values.set_axis(dates), released=released.set_axis(dates))
