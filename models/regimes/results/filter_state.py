"""The checkpoint from which the causal filter resumes without the earlier bars. Field names are stored."""

import operator
from typing import NamedTuple

from pydantic import BaseModel, Field

from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results.anomalies import Anomaly, AnomalyCheckpoint
from regimes.results.bar_time import BarTime
from regimes.stored import StoredModel

MovingAverageState = tuple[float, float]  # the mean and its total weight


class CloseTimingState(NamedTuple):
    """The state of the detector of closes that are sampled at the start of their bar's range. 0 means no price."""

    is_early: bool = False
    # Accumulated evidence that `is_early` has changed or, if negative, the evidence still needed to know it at all.
    evidence: float = 0.0
    closes: tuple[float, float] = (0.0, 0.0)  # of the last two bars
    high: float = 0.0
    low: float = 0.0


class SessionDay(NamedTuple):
    """The intraday bars of one local day."""

    day: int  # since 1970
    cells: str  # a hexadecimal mask of the five-minute cells in which a bar starts
    bar_count: int


class ProfileState(NamedTuple):
    """The fitted time-of-day profile of intraday bars. See `regimes.data.time_of_day`."""

    bar_seconds: int
    zone: str
    cells: str  # the sum and the weight of each cell, as base64 of little-endian float32
    averages: tuple[MovingAverageState, ...]


class PriceFeatureState(StoredModel, frozen=True):
    """The state of the price features after the bar on `day`."""

    day: BarTime
    close: float  # the last accepted close, in the units of the first; 0 for a panel
    bars: int
    unchanged: int  # consecutive unchanged closes
    averages: dict[str, MovingAverageState]
    checks: AnomalyCheckpoint | None = None
    timing: CloseTimingState = CloseTimingState()
    sessions: tuple[SessionDay, ...] = Field(default=(), exclude_if=operator.not_)  # of intraday bars
    profile: ProfileState | None = Field(default=None, exclude_if=operator.not_)


class InputFeatureState(StoredModel, frozen=True):
    """An input's last known observation, and the moving averages of its absolute changes and of its values."""

    day: BarTime
    value: float
    previous: float | None = None  # the observation before `value`
    moves: MovingAverageState
    average: MovingAverageState = (0.0, 0.0)
    checks: AnomalyCheckpoint | None = None
    link: tuple[float, float] | None = None  # with a successor: the observation in its source, and chain-linked


class AssetIndexState(NamedTuple):
    """The state of one asset in a basket's index. Times are in units of `BasketIndexState.clock`, and 0 means none."""

    priced_day: float = -1e9  # the date of the last price, in days since 1970
    priced_at: float = 0.0
    close: float = 0.0  # the last accepted close on an index bar, in the units of the first
    close_at: float = 0.0
    size: float = 0.0  # the mean absolute return
    weight: float = 0.0  # the total weight of the moving average `size`


class IndexScale(NamedTuple):
    """The state of the factor that converts the assets' mean standardized return to the index's return."""

    log_size: float = 0.0
    agreement: float = 1.0  # moving average of |sum of standardized returns| / sum of their absolute values
    weight: float = 0.0  # the total weight of `agreement`
    members: float = 0.0  # the number of assets when `agreement` was last reset
    settling: float = 0.0  # remaining bars in which a change in `agreement` is attributed to the membership change


class BasketIndexState(StoredModel, NoteModel, frozen=True):
    """The state of a basket's index after the bar on `day`."""

    day: BarTime
    clock: int  # elapsed bars, including those missing in gaps
    per_year: float
    index: float
    scale: IndexScale
    holdings: list[AssetIndexState]
    checks: list[AnomalyCheckpoint]
    doubts: list[Anomaly]  # anomalies that affect the last bar
    notes: list[Note]


class FeatureState(BaseModel, frozen=True):
    """Everything that the features of later bars need from earlier bars."""

    prices: PriceFeatureState
    inputs: dict[str, InputFeatureState | None]
    values: dict[str, float | None]
    recent_days: list[BarTime]  # bar dates for counting the lags of observations that are not yet published
    panel: BasketIndexState | None = None  # set if the prices are a basket's index

    @property
    def doubts(self) -> list[Anomaly]:
        """The anomalies that affect the last bar."""
        checkpoints = (*(state and state.checks for state in (self.prices, *self.inputs.values())), self.panel)
        return [anomaly for checkpoint in checkpoints if checkpoint for anomaly in checkpoint.doubts]


class StateRun(BaseModel, frozen=True):
    """The current run of one state. `state` and `previous` are indices into the fit's `states`."""

    state: int
    since: BarTime
    previous: int | None


class Checkpoint(BaseModel, frozen=True):
    """Everything that is needed to resume filtering after `day` without the earlier bars."""

    day: BarTime
    consumed: dict[str, BarTime | None] = Field(description="The date of each input's last observation known by `day`")
    refit_date: BarTime | None = Field(description="The latest scheduled refit on or before `day`")
    fit_key: str = Field(description="The key of the fit that produced this checkpoint")
    filtered: list[float] = Field(description="Regime probabilities at `day`")
    carried: list[float] = Field(description="The filter's internal state, for each hidden state")
    features: FeatureState = Field(description="Its `values` hold each feature and covariate at the close of `day`")
    first_refit_bar: int = Field(description="The index of the first bar with enough history for a refit")
    strain: list[float] = Field(description="Each feature's smoothed squared deviation from its training mean")
    regime: StateRun
    signal: StateRun
    quiet_bars: list[int] = Field(
        description="For each state above the lowest, the consecutive bars below its exit threshold"
    )
