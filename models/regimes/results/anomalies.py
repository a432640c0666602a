"""Data anomalies, and the state of the detector that finds them."""

import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results.bar_time import BarTime
from regimes.stored import StoredModel

AnomalyCode = Literal["jump", "outside_range", "not_positive", "repeated", "weekend", "range", "missing"]

MIN_MAJOR_FACTOR = 1.75  # a reverse split or a change of units multiplies a price by at least 2
_RECENT_DAYS = 31


class Anomaly(NoteModel, StoredModel, frozen=True):
    """A value, or a run of values, that is treated as missing until it is confirmed, corrected or declared a split."""

    series: str = Field(description="`close`, or the name of an input or of a basket's asset")
    date: BarTime
    through: BarTime = Field(description="The last date of the run")
    code: AnomalyCode = Field(description="With `range`, only the high and low are anomalous")
    value: float
    message: Note
    level_shift: float | None = Field(
        default=None, description="For a jump whose level has persisted, the new price divided by the old"
    )

    @property
    def affects_close(self) -> bool:
        """Whether the market's close is excluded, rather than a high, a low or an input."""
        return self.series == "close" and self.code != "range"

    @property
    def may_be_split(self) -> bool:
        """Whether this is a level shift down, or up by a factor of 1.75 or more, as a reverse split is."""
        return self.level_shift is not None and not 1 <= self.level_shift < MIN_MAJOR_FACTOR

    def invalidates_estimate(self, day: datetime.date) -> bool:
        """Return whether the estimate for `day` is stale because of this anomaly.

        Parameters
        ----------
        day : date
            The date of the estimate.
        """
        return self.affects_close and self.is_recent(day)

    def is_recent(self, day: datetime.date) -> bool:
        """Return whether the anomaly lasted until at most 31 days before `day`.

        Parameters
        ----------
        day : date
            The date of the estimate.
        """
        return (day - self.through).days <= _RECENT_DAYS


class AnomalyDetectorState(NamedTuple):
    """The detector's state for one series. Values are in the latest (post-split) units, and 0 means none."""

    accepted_value: float = 0.0  # the last value that was not anomalous
    span: float = 0.0  # bars since `accepted_value`
    scale: float = 1.0  # converts the latest units to those of the first value
    typical_move: float = 0.0
    move_weight: float = 0.0  # the total weight of the moving average `typical_move`
    size: float = 0.0  # a decaying maximum of the absolute values
    pending_jump: float = 0.0  # a jump that the next value will classify as a bad tick or a level shift
    pending_jump_day: float = 0.0
    pending_jump_span: float = 0.0
    shift: float = 0.0  # the old level divided by the new, while the level shift is recent
    shift_day: float = 0.0
    last: float = 0.0
    last_high: float = 0.0
    last_low: float = 0.0
    outside: float = 0.0  # the distance of the last accepted close from its high-low range
    repeats: float = 0.0  # consecutive values that equal their predecessor
    repeated: float = 0.0  # a decaying count of repeats in completed runs
    seen: float = 0.0  # a decaying count of all values
    since_weekend: float = 0.0  # in bars
    recent_ratio: float = 1.0  # this and the next fields are described in `JumpEvidence`
    selloff_ratio: float = 0.5
    jump_rate: float = 0.0
    jump_weight: float = 100.0  # the total weight of `jump_rate`, which starts with that of a prior
    last_jump: float = 0.0
    reversal_rate: float = 0.0
    weekend_trading_bars: float = 0.0  # counts down from each Saturday on which the price moved
    last_day: float = 0.0


class AnomalyCheckpoint(BaseModel, frozen=True):
    """What is needed to resume anomaly detection after the last value of a series."""

    state: AnomalyDetectorState = AnomalyDetectorState()
    doubts: list[Anomaly] = Field(default=[], description="Anomalies of the last value, and unresolved level shifts")
