"""Checks that each series of a panel can distinguish regimes."""

from collections.abc import Sequence

import numpy as np

from regimes.arrays import Vector
from regimes.constants import get_series_name
from regimes.data.panel import Panel
from regimes.data.panel_calendar import PERIODS_PER_YEAR, classify_frequency
from regimes.data.panel_table import PanelTable
from regimes.errors import RegimesError, format_names
from regimes.optimization.collinearity import require_distinct_columns

MIN_SERIES_VALUES = 24
_MAX_TIME_TREND_R_SQUARED = 0.75
_DICKEY_FULLER_99 = 20.0  # the quantile of n(1 - ρ) for a random walk
_MAX_MEAN_REVERSION = 0.06  # 1 - ρ. In a short history, the test alone would refuse merely persistent series.
_MIN_CHANGE_AUTOCORRELATION = -0.2  # below this, a series is a level with measurement noise, such as housing starts
_MAX_PERSISTENT_SHARE = 0.1  # A few persistent series in a wide panel, such as spreads, do not determine its regimes.


def validate_series(table: PanelTable, observed: Sequence[str], drivers: Sequence[str], *, is_detrended: bool) -> None:
    """Raise a `RegimesError` that names the series that are too short, constant, duplicated or trending.

    The whole history is checked, so that an early walk-forward fit can omit a series that starts later. `is_detrended`
    allows a unit root, as in a year-on-year rate, in series that the model compares with their own trend.
    """
    if (key := ("validated", *observed, *drivers, is_detrended)) in table.cache:
        return
    columns = {name: table.get_column(name) for name in (*observed, *drivers)}
    values = {name: column[~np.isnan(column)] for name, column in columns.items()}
    if names := [name for name in values if len(values[name]) < MIN_SERIES_VALUES]:
        counts = [len(values[name]) for name in names]
        raise RegimesError(
            f"Too few values in {format_names(names)}: each series needs {MIN_SERIES_VALUES} on the panel's "
            f"{table.frequency} bars, and `{names[0]}` has {counts[0]}. Give a longer history, or remove it.",
            "too_few_rows",
            reason="series_too_short",
            series=names,
            value_counts=counts,
            min_value_count=MIN_SERIES_VALUES,
        )
    if names := [name for name in values if is_constant(values[name])]:
        raise RegimesError(
            f"A constant series cannot distinguish regimes. Check or remove {format_names(names)}.",
            "constant_feature",
            reason="constant_series",
            series=names,
        )
    if names := _find_trending_series(table, {name: values[name] for name in observed}, is_detrended=is_detrended):
        raise RegimesError(
            f"A series that trends rather than reverts to its mean makes the regimes calendar periods. Give "
            f"{format_names(names)} a transform that differences it further, such as `change` or `log_return`.",
            "invalid_input_value",
            reason="trending_series",
            series=names,
            transforms=[table.inputs[get_series_name(name)].transform for name in names],
        )
    require_distinct_columns(np.column_stack([columns[name] for name in observed]), observed, jointly=False)
    table.cache[key] = True


def validate_fitted_panel(panel: Panel, features: Sequence[str], periods_per_year: float) -> None:
    """Raise `RegimesError` unless `panel` has the frequency of a fit, and one of its observed `features` at least."""
    if (frequency := classify_frequency(periods_per_year)) != panel.frequency:
        raise RegimesError(
            f"The panel is {panel.frequency}, but the model was fitted on {frequency} bars. Use the same `frequency`.",
            "spacing_mismatch",
            periods_per_year=PERIODS_PER_YEAR[panel.frequency],
            fitted_periods_per_year=periods_per_year,
        )
    if panel.inputs.keys().isdisjoint(series := list(map(get_series_name, features))):
        raise RegimesError(
            f"The panel has none of the series that the model observes: {format_names(series)}.",
            "input_mismatch",
            reason="no_fitted_series",
            series=series,
        )


def is_constant(values: Vector) -> bool:
    """Return whether `values`, which have no NaN, are equal up to rounding."""
    return bool(np.ptp(values) <= 1e-9 * np.abs(values).max())


def _find_trending_series(table: PanelTable, values: dict[str, Vector], *, is_detrended: bool) -> list[str]:
    """Return the columns with a time trend or a unit root, except a few merely persistent ones in a wide panel."""
    trends = {name for name in values if _has_time_trend(values[name])}
    unit_roots = set() if is_detrended else {name for name in values if _has_unit_root(values[name])}
    # FRED-MD takes the log level of housing starts, which revert over decades but rose throughout the 2010s.
    log_levels = {name for name in trends if table.inputs[get_series_name(name)].transform == "log_level"}
    persistent = (unit_roots - trends) | (log_levels - unit_roots)
    allowed = persistent if len(persistent) < _MAX_PERSISTENT_SHARE * len(values) else set()
    return [name for name in values if name in (trends | unit_roots) - allowed]


def _has_time_trend(values: Vector) -> bool:
    times, centered = np.arange(len(values)) - (len(values) - 1) / 2, values - values.mean()
    return bool((times @ centered) ** 2 > _MAX_TIME_TREND_R_SQUARED * (times @ times) * (centered @ centered))


def _has_unit_root(values: Vector) -> bool:
    """Return whether n(1 - ρ), approximated by Σ(Δx)² / (2 var x), and the changes are those of a random walk."""
    changes = np.diff(values)
    squares = changes @ changes
    return bool(
        squares < 2 * min(_DICKEY_FULLER_99, _MAX_MEAN_REVERSION * len(values)) * values.var()
        and changes[1:] @ changes[:-1] > _MIN_CHANGE_AUTOCORRELATION * squares
    )
