"""Anomaly checks on a series, shared by the library, uploads, pushes and providers, and the notes that report them.

Each value is checked against earlier values only, so the checks add no look-ahead. An anomalous value is treated as
missing. The rules are in `anomaly_detector`.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import get_args

import numpy as np

from regimes.arrays import IntArray, Matrix, Vector
from regimes.constants import SECONDS_PER_DAY, SeriesType
from regimes.data.anomaly_detector import SHIFT_REVERSED, AnomalyDetector
from regimes.data.days import get_weekday, parse_date
from regimes.data.jump_odds import MIN_JUMP, find_nearest_ratio
from regimes.data.peer_moves import compute_peer_moves
from regimes.data.spacing import Gap
from regimes.data.times import is_intraday, to_time, to_time_number
from regimes.errors import FieldValue, Note, RegimesError
from regimes.results.anomalies import Anomaly, AnomalyCheckpoint, AnomalyCode, AnomalyDetectorState

_ANOMALY_CODES: tuple[AnomalyCode, ...] = get_args(AnomalyCode)
_MAX_FAST_PATH_RATIO, _MAX_FAST_PATH_RANGE = math.exp(MIN_JUMP), 1.4
_MAX_NOTES = 3
_detector = AnomalyDetector()


@dataclass(frozen=True)
class CheckedSeries:
    """The result of the anomaly checks on a series. Each array has one entry for each checked value."""

    values: Vector  # on the scale of the first value, adjusted for splits and level shifts; NaN if anomalous
    spans: IntArray  # the bars that the move to each value spans
    splits: Vector  # the declared split ratio where one was applied, otherwise 1
    doubts: list[Anomaly]
    memory: AnomalyCheckpoint


def check_series(
    name: str,
    times: IntArray,
    values: Vector,
    series_type: SeriesType = "price",
    *,
    high: Vector | None = None,
    low: Vector | None = None,
    steps: IntArray | None = None,
    closed_on_weekends: bool = False,
    confirmed: Collection[date] = (),
    splits: Mapping[date, float] | None = None,
    checkpoint: AnomalyCheckpoint | None = None,
    peer_moves: Vector | None = None,
    is_derived: bool = False,
    bar_seconds: int | None = None,
) -> CheckedSeries:
    """Check `values`, which contain no NaN, for anomalies, continuing from `checkpoint`.

    `steps` gives the bars elapsed since each value's predecessor. `confirmed` and `splits` are as in `Market`.
    `peer_moves` is the result of `compute_peer_moves`. If the series `is_derived` from checked prices, as a basket's
    index is, every jump is real. For intraday values, `bar_seconds` defaults to their shortest interval.
    """
    checkpoint, count = checkpoint or AnomalyCheckpoint(), len(times)
    declared_ratios = nans = np.full(count, np.nan)
    if confirmed or splits:
        _validate_splits(splits or {})
        ratio_by_date = {**dict.fromkeys(confirmed, 1.0), **(splits or {})}
        keys = ratio_by_date if is_intraday(times) else map(parse_date, ratio_by_date)
        ratio_by_time = dict(zip(map(to_time_number, keys), ratio_by_date.values(), strict=True))
        declared_ratios = np.array([ratio_by_time.get(day, np.nan) for day in times.tolist()])
    high, low = nans if high is None else high, nans if low is None else low
    series = np.array([times, values, high, low, declared_ratios, nans if peer_moves is None else peer_moves], float)
    state_array = np.array(checkpoint.state)
    if not is_intraday(times):
        bar_seconds = SECONDS_PER_DAY
    elif bar_seconds is None:
        bar_seconds = int(np.diff(times).min(initial=SECONDS_PER_DAY // 2))
    steps, is_price = np.ones(count, np.int64) if steps is None else steps, series_type == "price"
    outputs, codes = _detector.classify_values(
        series,
        steps,
        is_price,
        series_type != "rate",
        closed_on_weekends,
        is_derived,
        bar_seconds / SECONDS_PER_DAY,
        state_array,
    )
    state = AnomalyDetectorState(*state_array.tolist())

    anomalies = list(checkpoint.doubts)
    if checkpoint.state.shift:  # The anomalies that earlier releases stored have no `level_shift`.
        _set_level_shift(anomalies, 1 / checkpoint.state.shift, to_time(int(checkpoint.state.shift_day)))
    for t in np.flatnonzero((codes != 0) | (outputs[4] != 0)).tolist():
        if level_shift := float(outputs[4, t]):
            _set_level_shift(anomalies, level_shift, to_time(times[t]))
        if not codes[t]:
            continue
        time, code = to_time(times[t]), _ANOMALY_CODES[codes[t] - 1]
        continues_run = codes[t - 1] == codes[t] if t else bool(anomalies) and checkpoint.state.span > 0
        if continues_run and anomalies[-1].code == code:
            anomalies[-1] = anomalies[-1].model_copy(update={"through": time})
        else:
            bar = series[1:5, t].tolist()
            message = _describe_anomaly(name, code, time, *bar, previous=float(outputs[3, t]), is_price=is_price)
            anomalies.append(Anomaly(series=name, date=time, through=time, code=code, value=values[t], message=message))
    unresolved = [anomaly for anomaly in anomalies if not count or _is_unresolved(anomaly, int(times[-1]), state)]
    next_checkpoint = AnomalyCheckpoint(state=state, doubts=unresolved)
    return CheckedSeries(outputs[0], outputs[1].astype(np.int64), outputs[2], anomalies, next_checkpoint)


def _set_level_shift(anomalies: list[Anomaly], level_shift: float, day: date) -> None:
    """Record `level_shift` in the last jump up to `day`. `SHIFT_REVERSED` removes the last one recorded."""
    is_reversal = level_shift == SHIFT_REVERSED
    for index in reversed(range(len(anomalies))):
        anomaly = anomalies[index]
        if anomaly.code == "jump" and anomaly.through <= day and (anomaly.level_shift or not is_reversal):
            new_shift = None if is_reversal else anomaly.level_shift or level_shift
            anomalies[index] = anomaly.model_copy(update={"level_shift": new_shift})
            return


def _is_unresolved(anomaly: Anomaly, last_time: int, state: AnomalyDetectorState) -> bool:
    """Return whether `anomaly` bears on the value at `last_time`, after which the detector has `state`."""
    through = to_time_number(anomaly.through)
    is_pending = state.pending_jump > 0 and through == state.pending_jump_day
    return bool(anomaly.level_shift) or through == last_time or is_pending


def check_price_columns(
    names: Sequence[str],
    times: IntArray,
    closes: Matrix,
    steps: IntArray,
    confirmed: Mapping[str, Collection[date]],
    splits: Mapping[str, Mapping[date, float]],
    checkpoints: Sequence[AnomalyCheckpoint],
    bar_seconds: int = SECONDS_PER_DAY,
) -> tuple[Matrix, list[AnomalyCheckpoint], list[Anomaly]]:
    """Apply `check_series` to each column of the (T, N) `closes`, in which NaN means no price.

    The columns are each other's peers, so a crash of most of them is accepted.

    Returns the accepted values, each column's next checkpoint, and all anomalies.
    """
    states = np.array([checkpoint.state for checkpoint in checkpoints])
    accepted, anomaly_counts = _detector.classify_columns(times, closes, steps, bar_seconds / SECONDS_PER_DAY, states)
    next_checkpoints, anomalies = [], []
    if anomaly_counts.any():
        peer_moves = compute_peer_moves(np.vstack([[checkpoint.state.last for checkpoint in checkpoints], closes]))[1:]
    for k, (name, checkpoint, state) in enumerate(zip(names, checkpoints, states.tolist(), strict=True)):
        # Calling `check_series` for hundreds of columns would dominate the cost of a new bar, and few need it.
        if not (anomaly_counts[k] or checkpoint.doubts or confirmed.get(name) or splits.get(name)):
            next_checkpoints.append(AnomalyCheckpoint(state=AnomalyDetectorState(*state)))
            continue
        has_price = ~np.isnan(closes[:, k])
        result = check_series(
            name,
            times[has_price],
            closes[has_price, k],
            steps=steps[has_price, k],
            confirmed=confirmed.get(name, ()),
            splits=splits.get(name),
            checkpoint=checkpoint,
            bar_seconds=bar_seconds,
            peer_moves=peer_moves[has_price, k] if anomaly_counts[k] else None,
        )
        accepted[has_price, k] = result.values
        next_checkpoints.append(result.memory)
        anomalies += result.doubts
    return accepted, next_checkpoints, anomalies


def is_valid_for_any_history(
    previous_time: int, previous: float, day: int, value: float, high: float, low: float, *, closed_on_weekends: bool
) -> bool:
    """Return whether `value` follows `previous` with no gap, and passes `check_series` whatever the earlier history.

    False is inconclusive. This fast path avoids loading the history for nearly every new bar.
    """
    is_consecutive = day - previous_time <= 3 or (day - previous_time == 4 and get_weekday(day) < 3)
    is_in_range = not (value > high or value < low or high > _MAX_FAST_PATH_RANGE * low)
    is_small_move = (
        value != previous and 0 < value < _MAX_FAST_PATH_RATIO * previous and previous < _MAX_FAST_PATH_RATIO * value
    )
    return is_consecutive and is_in_range and is_small_move and not (closed_on_weekends and get_weekday(day) >= 5)


def compute_min_jump(bar_seconds: int) -> float:
    """Return the absolute log return below which a bar's move is always accepted."""
    return float(MIN_JUMP * (bar_seconds / SECONDS_PER_DAY) ** 0.25)


def find_split_mismatch(anomalies: Sequence[Anomaly], dates: Collection[date] | None = None) -> RegimesError | None:
    """Return an error if one of `anomalies`, on any of `dates`, is a jump that its declared split does not explain."""
    for anomaly in anomalies:
        if "declared_ratio" in (fields := anomaly.message.fields) and (dates is None or anomaly.date in dates):
            return RegimesError(anomaly.message.cause, "invalid_split", (), reason="split_ratio_mismatch", **fields)
    return None


def is_mostly_positive(values: Vector) -> bool:
    """Return whether non-positive values are rare enough to be outliers, like crude oil's price on 2020-04-20."""
    return bool(np.count_nonzero(values <= 0) <= max(1, 0.02 * len(values)))


def build_data_notes(anomalies: Sequence[Anomaly], gaps: Sequence[Gap] = ()) -> list[Note]:
    """Return a note for each of the latest few `anomalies` and `gaps`, and notes that count the earlier ones."""
    anomalies = sorted(anomalies, key=lambda anomaly: anomaly.date)
    notes = [_build_anomaly_note(anomaly) for anomaly in anomalies[-_MAX_NOTES:]]
    if (count := len(anomalies) - _MAX_NOTES) > 0:
        notes.append(Note(f"Earlier anomalies also treated as missing: {count:,}.", "earlier_anomalies", count=count))
    notes += [gap.to_note() for gap in gaps[-_MAX_NOTES:]]
    if (count := len(gaps) - _MAX_NOTES) > 0:
        notes.append(Note(f"Earlier gaps treated in the same way: {count:,}.", "earlier_gaps", count=count))
    return notes


def _build_anomaly_note(anomaly: Anomaly) -> Note:
    duration = f" It continues through {anomaly.through}." if anomaly.through > anomaly.date else ""
    subject = "They are" if anomaly.code == "range" else "It is"
    return Note(
        f"{anomaly.message}{duration} {subject} treated as missing.",
        "anomaly",
        anomaly_code=anomaly.code,
        series=anomaly.series,
        date=anomaly.date,
        through=anomaly.through,
        value=anomaly.value,
    )


def _describe_anomaly(
    name: str,
    code: AnomalyCode,
    day: date,
    value: float,
    high: float,
    low: float,
    declared_ratio: float,
    *,
    previous: float,
    is_price: bool,
) -> Note:
    """Return an anomaly's message, as a note with the anomaly's `code`."""
    fields: dict[str, FieldValue] = {}
    match code:
        case "jump":
            factor = max(abs(value), abs(previous)) / (min(abs(value), abs(previous)) or math.nan)
            size = "" if math.isnan(factor) else f" (a factor of {factor:.3g})"
            fields = {"previous": previous}
            cause = "looks like a change of units"
            if is_price and factor < math.inf:
                fields["ratio"] = ratio = find_nearest_ratio(previous / value)
                cause = f"may be a split with the ratio {ratio:.4g}, a change of units, a bad tick or a real move"
                if declared_ratio > 0:
                    fields["declared_ratio"] = declared_ratio
                    cause = f"does not fit the declared split ratio {declared_ratio:g}. The ratio {ratio:.4g} fits"
            detail = f"after {previous:g}{size}, which {cause}"
        case "outside_range":
            detail, fields = f"far outside that bar's low of {low:g} and high of {high:g}", {"high": high, "low": low}
        case "not_positive":
            detail = "which has no logarithm"
        case "repeated":
            detail = "as on the preceding bars, which looks like a halt or a stalled feed"
        case "weekend":
            detail = f"a {day:%A}, but this market has no bars at weekends"
        case _:
            detail = f"but that bar's low of {low:g} and high of {high:g} are inconsistent with it"
            fields = {"high": high, "low": low}
    return Note(f"`{name}` is {value:g} on {day}, {detail}.", code, (), series=name, date=day, value=value, **fields)


def _validate_splits(splits: Mapping[date, float]) -> None:
    for day, ratio in splits.items():
        if not 1e-9 <= ratio <= 1e9:
            raise RegimesError(
                f"The split on {day} has the ratio {ratio:g}. Give the new shares per old share: 4 for a 4-for-1 "
                "split, 0.1 for a 1-for-10.",
                "invalid_split",
                date=day,
                ratio=ratio,
            )
