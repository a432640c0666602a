"""A read-only view of one dataset, and of the models that depend on it, within a transaction."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Self

import numpy as np
import sqlalchemy as sa

from regime_service.schemas import Dataset
from regime_service.spec import MAIN_ROLES, get_rows_name
from regime_service.store import datasets, models
from regime_service.store.datasets import Points
from regime_service.store.models import SeriesDependency
from regime_service.store.series import drop_missing, get_series_columns, is_wide, resolve_series_name
from regimes.constants import SeriesType
from regimes.data.checks import is_mostly_positive
from regimes.data.inputs import TRANSFORMS
from regimes.errors import RegimesError

_SERIES_TYPE_BY_ROLE: dict[str, SeriesType] = {name: transform.nature for name, transform in TRANSFORMS.items()}
_SERIES_TYPE_BY_ROLE |= {"prices": "price", "rate": "rate"}
_TYPE_SAMPLE_ROWS = 250
_MAX_MEDIAN_PRICE_RETURN = 0.04  # absolute log return; spreads and rates near zero exceed it
_MIN_MEDIAN_PRICE = 10.0


@dataclass(frozen=True)
class DatasetSnapshot:
    """The dataset `name` as the transaction of `db` sees it. `stored` is None before its first write."""

    db: sa.Connection
    name: str
    now: datetime
    stored: Dataset | None

    @classmethod
    def load(cls, db: sa.Connection, name: str, now: datetime) -> Self:
        return cls(db, name, now, datasets.find_dataset(db, name))

    @property
    def columns(self) -> list[str]:
        return self.stored.columns if self.stored else []

    @property
    def is_intraday(self) -> bool:
        """Whether the points are intraday rows, to which no check of dates against a calendar applies."""
        return self.name == get_rows_name(self.name)

    @cached_property
    def rows(self) -> DatasetSnapshot:
        """The companion dataset, which holds the intraday rows."""
        return self.load(self.db, get_rows_name(self.name), self.now)

    @cached_property
    def dependencies(self) -> list[SeriesDependency]:
        return models.list_dependencies(self.db, self.name)

    @cached_property
    def dependencies_by_series(self) -> dict[str, list[SeriesDependency]]:
        return group_dependencies(self.dependencies, self.columns)

    def load_points(self, series_names: Iterable[str], after: date | None = None) -> dict[str, Points]:
        """Load the values, highs, lows and decisions of each of `series_names`."""
        columns = [column for series in series_names for column in get_series_columns(series)]
        return datasets.load_points(self.db, self.name, columns, after)

    def is_bar_series(self, series: str) -> bool:
        """Return whether `series` is a model's main series rather than an input or, if unused, is a close."""
        if dependencies := self.dependencies_by_series.get(series):
            return any(dependency.role in MAIN_ROLES for dependency in dependencies)
        return series == "close"

    def get_series_calendar(self, series: str, default: str | None) -> str | None:
        """Return the calendar that a dependent model has for `series`, or `default`."""
        dependencies = self.dependencies_by_series.get(series, ())
        if self.is_intraday:
            return None
        return next((dependency.calendar for dependency in dependencies if dependency.calendar), default)

    def allows_rescaling(self, series: str, stored: Points) -> bool:
        """Return whether every model that reads `series` uses only its returns or, with none, `stored` are prices."""
        if not (dependencies := self.dependencies_by_series.get(series)):
            return self.infer_series_type(series, stored, self.columns) == "price"
        return all(_SERIES_TYPE_BY_ROLE[dependency.role] == "price" for dependency in dependencies)

    def infer_series_type(self, series: str, points: Points, columns: list[str]) -> SeriesType:
        """Return the type that dependent models assume for `series`. If there are none, infer it from `points`."""
        dependencies = self.dependencies_by_series.get(series, ())
        if series_types := {_SERIES_TYPE_BY_ROLE[dependency.role] for dependency in dependencies}:
            return "price" if "price" in series_types else series_types.pop()
        values = drop_missing(points)[-_TYPE_SAMPLE_ROWS:, 1]
        if not is_mostly_positive(values) or not len(values := values[values > 0]):
            return "rate"
        if series == "close":
            return "price"
        has_small_returns = len(values) < 3 or np.median(np.abs(np.diff(np.log(values)))) < _MAX_MEDIAN_PRICE_RETURN
        return "price" if has_small_returns and (is_wide(columns) or np.median(values) > _MIN_MEDIAN_PRICE) else "rate"


def group_dependencies(dependencies: list[SeriesDependency], columns: list[str]) -> dict[str, list[SeriesDependency]]:
    """Group `dependencies` by the member of `columns` that each selects. Those that select none are omitted."""
    groups: dict[str, list[SeriesDependency]] = {}
    column_set = set(columns)
    for dependency in dependencies:
        with suppress(RegimesError):
            series = dependency.series
            groups.setdefault(series if series in column_set else resolve_series_name(columns, series), []).append(
                dependency
            )
    return groups
