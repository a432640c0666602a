"""The table of a panel's features, in the form that fitting and filtering read."""

from dataclasses import dataclass
from typing import override

import numpy as np

from regimes.arrays import Vector
from regimes.constants import get_series_name
from regimes.data.features import Features, Sample, get_last_values
from regimes.data.panel import Panel
from regimes.data.spacing import TRADING_DAYS, count_elapsed_bars, find_gaps, infer_frequency
from regimes.data.times import to_time, to_time_number
from regimes.errors import RegimesError
from regimes.results.anomalies import AnomalyCheckpoint
from regimes.results.filter_state import FeatureState, InputFeatureState, PriceFeatureState


@dataclass(frozen=True)
class PanelFeatures(Features):
    """Features without a price. A series may have the name of a price feature, such as `return`."""

    @property
    @override
    def scored_returns(self) -> Vector:
        return np.full(len(self.times), np.nan)

    @override
    def apply_leverage(self, leverage: float) -> Features:
        return self

    @override
    def build_sample(
        self, observed: tuple[str, ...], covariates: tuple[str, ...], first: int, stop: int, skip_zero_returns: bool
    ) -> Sample:
        lagged = self.get_values_at_close(covariates, first - 1, stop - 1)
        return Sample(self.get_values_at_close(observed, first, stop), lagged, observed, covariates)


def compute_panel_features(panel: Panel, names: frozenset[str]) -> Features:
    """Return all series, and those of the columns `names` whose series `panel` has, on every bar."""
    if not len(panel.bars.times):
        raise RegimesError(
            f"No value of the panel is known before {to_time(panel.table.days[0])}.",
            "too_few_rows",
            reason="no_known_values",
            first_date=to_time(panel.table.days[0]),
        )
    if names not in panel.derived:
        panel.derived[names] = _build_features(panel, names, 0)
    features: Features = panel.derived[names]
    return features


def compute_panel_features_after(panel: Panel, names: frozenset[str], state: FeatureState) -> Features | None:
    """Like `compute_panel_features`, for the bars after `state`. Returns None if there are none."""
    first = int(np.searchsorted(panel.bars.times, to_time_number(state.prices.day), side="right"))
    if first == len(panel.bars.times):
        return None
    if first != state.prices.bars:
        raise RegimesError(
            f"The checkpoint follows {state.prices.bars:,} bars through {state.prices.day}, but this panel has "
            f"{first:,}. Give the panel's whole history, from which its features are computed, or pass `after=None`.",
            "checkpoint_mismatch",
            reason="panel_history_differs",
            checkpoint_bar_count=state.prices.bars,
            bar_count=first,
        )
    return _build_features(panel, names, first)


def _build_features(panel: Panel, names: frozenset[str], first: int) -> Features:
    table, times = panel.table, panel.bars.times
    column_names = [*panel.inputs, *sorted(name for name in names if get_series_name(name) in panel.inputs)]
    columns = {name: table.get_column(name)[: len(times)] for name in column_names}
    state = FeatureState(
        prices=PriceFeatureState(day=to_time(times[-1]), close=0.0, bars=len(times), unchanged=0, averages={}),
        inputs={name: _build_series_state(panel, name) for name in panel.inputs},
        values=get_last_values(columns),
        recent_days=[],
    )
    gap_days, bar_count = times[max(first - 1, 0) :], len(times) - first
    is_daily = (periods_per_year := infer_frequency(times)) >= TRADING_DAYS  # Slower panels have a bar in every period.
    return PanelFeatures(
        times=times[first:],
        columns={name: column[first:] for name, column in columns.items()},
        unchanged=np.zeros(bar_count, np.int64),
        frozen=np.zeros(bar_count, bool),
        spans=np.ones(bar_count, np.int64),
        doubts=panel.doubts,
        gaps=find_gaps(gap_days, count_elapsed_bars(gap_days, periods_per_year)) if is_daily else [],
        before=get_last_values({name: column[:first] for name, column in columns.items()}) if first else {},
        memory=state,
    )


def _build_series_state(panel: Panel, name: str) -> InputFeatureState | None:
    """Return the last known observation of the series `name`, with its anomaly if it has one."""
    series = panel.table.series[name]
    if not (known_count := panel.table.count_known_values(name, len(panel.bars.times))):
        return None
    day, value = to_time(series.days[known_count - 1]), series.values[known_count - 1]
    anomalies = [item for item in panel.table.anomalies if item.series == name and item.date <= day <= item.through]
    checks = AnomalyCheckpoint(doubts=anomalies) if anomalies else None
    return InputFeatureState(day=day, value=np.nan_to_num(value), moves=(0.0, 0.0), checks=checks)
