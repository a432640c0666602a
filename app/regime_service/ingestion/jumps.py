"""The evidence on a price jump that lies outside its stored series: the other columns, and bars that were rejected."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from regime_service.ingestion.diff import ColumnDiff
from regime_service.ingestion.snapshot import DatasetSnapshot
from regime_service.store import datasets, rejected_bars
from regime_service.store.datasets import EMPTY_POINTS, Points
from regime_service.store.series import (
    CONFIRMED_VERDICT,
    PointsByColumn,
    build_bars,
    drop_missing,
    get_series_name,
    get_verdicts,
    merge_points,
)
from regimes.constants import SeriesType
from regimes.data.jump_odds import MIN_JUMP
from regimes.data.market import check_bars
from regimes.data.peer_moves import compute_peer_moves
from regimes.data.spacing import infer_frequency
from regimes.data.times import to_time, to_time_index, to_time_number


@dataclass(frozen=True)
class PeerEvidence:
    """The columns of a dataset after a write, which `load_points` supplies only if one of them jumps.

    A model reads only its own column, so a jump that the others explain is stored as confirmed.
    """

    load_points: Callable[[], PointsByColumn]

    @cached_property
    def _peer_moves(self) -> pd.DataFrame:
        points = self.load_points()
        closes = datasets.points_to_frame({name: points[name] for name in points if get_series_name(name, ()) == name})
        return pd.DataFrame(compute_peer_moves(closes.to_numpy()), closes.index, closes.columns)

    def confirm_shared_jumps(
        self, series: str, series_type: SeriesType, points: PointsByColumn, value_diff: ColumnDiff | None
    ) -> dict[date, float]:
        """Return a confirmation for each jump in `value_diff` that is accepted given the moves of the other columns."""
        if series == "close" or series_type != "price" or not value_diff:
            return {}
        bars = build_bars(series, points)
        is_candidate = np.isin(bars.times, value_diff.points[:, 0])
        with np.errstate(all="ignore"):
            is_candidate &= np.abs(np.diff(np.log(bars.close), prepend=np.nan)) > MIN_JUMP
        if not is_candidate.any() or "close" in self._peer_moves:  # The columns beside a close describe the same asset.
            return {}
        peer_moves = np.where(is_candidate, self._peer_moves[series].reindex(to_time_index(bars.times)), np.nan)
        if np.isnan(peer_moves).all():
            return {}
        (confirmed, splits), frequency = get_verdicts(series, points), infer_frequency(bars.times)
        is_shared = ~np.isnan(check_bars(bars, frequency, confirmed, splits, peer_moves=peer_moves).values + peer_moves)
        shared_dates: list[date] = []
        for bar in np.flatnonzero(is_shared):  # A confirmation changes the evidence on the later bars.
            if np.isnan(check_bars(bars, frequency, confirmed + shared_dates, splits).values[bar]):
                shared_dates.append(to_time(bars.times[bar]))
        return {day: CONFIRMED_VERDICT for day in shared_dates if day not in splits}


def load_pushed_columns(snapshot: DatasetSnapshot, incoming: PointsByColumn, after: date) -> dict[str, Points]:
    """Return every value column of the dataset from `after` on, merged with `incoming`."""
    stored = datasets.load_points(snapshot.db, snapshot.name, snapshot.columns, after)
    return stored | {name: merge_points(stored.get(name, EMPTY_POINTS), rows) for name, rows in incoming.items()}


def prepend_rejected_jumps(
    snapshot: DatasetSnapshot, recent: PointsByColumn, incoming: PointsByColumn
) -> dict[str, Points]:
    """Return the columns of `incoming` that continue from a rejected jump, each preceded by its rejected rows.

    Otherwise the jump would be measured across an ever longer gap, and in time be accepted as a real move.
    """
    continued = {}
    for series, bar in rejected_bars.get_rejected_bars(snapshot.db, snapshot.name).items():
        stored, rejected, pushed = (
            drop_missing(rows.get(series, EMPTY_POINTS)) for rows in (recent, bar.rows, incoming)
        )
        if bar.reason.fields.get("anomaly") != "jump" or not (len(stored) and len(pushed)):
            continue
        if pushed[0, 0] > to_time_number(bar.day) > stored[-1, 0]:
            value, rejected_value = pushed[0, 1], rejected[rejected[:, 0] < pushed[0, 0]][-1, 1]
            if abs(value - rejected_value) < abs(value - stored[-1, 1]):
                for name, rows in bar.rows.items():
                    new_rows = rows[rows[:, 0] > stored[-1, 0]]
                    continued[name] = merge_points(new_rows, incoming.get(name, EMPTY_POINTS))
    return continued
