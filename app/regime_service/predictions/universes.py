"""Cross-sectional results for a universe: all models whose prices come from one dataset or provider."""

import math
import string
from collections import Counter
from collections.abc import Mapping
from datetime import date
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from regime_service.predictions.daily_signals import decode_signals
from regime_service.predictions.snapshots import VersionSnapshot
from regime_service.schemas import ModelState
from regime_service.schemas.universes import ScreenRow
from regime_service.spec import ModelSpec, get_dataset_name, is_provider_source
from regime_service.store.versions import Version
from regime_service.times import to_elapsed_seconds, to_utc_date
from regimes.data.spacing import TRADING_DAYS
from regimes.errors import Note, RegimesError, format_names
from regimes.portfolio.signal_matrix import (
    SignalMatrix,
    UniverseMember,
    collect_signal_names,
    get_last_counted_day,
    has_ended,
)

type ReplayState = Literal["stored", "pending", "stopped"]  # of a version's walk-forward history
type ScreenRecord = dict[str, Any]  # the fields of a `ScreenRow`; validating thousands of models would be slow

REGIME_FIELDS = ("signal", "signal_previous", "regime")
_COUNTED_STATUSES = ("ok", "degraded", "historical")
_SCALAR_FIELDS = [name for name in ScreenRow.model_fields if name != "probabilities"]
_ANSWER_FIELDS = ("signal", "signal_since", "signal_previous", "regime", "probabilities", "next_volatility")
_BASE36_DIGITS = string.digits + string.ascii_lowercase


class UniverseModel(NamedTuple):
    """One model of a universe at one instant. `snapshot` is None if it has no current version."""

    state: ModelState
    snapshot: VersionSnapshot | None
    replay_state: ReplayState


def get_universe_name(spec: ModelSpec | None) -> str | None:
    """Return the dataset of a model's prices, or their provider. A basket or panel belongs to no universe."""
    return get_dataset_name(spec.prices).partition(":")[0] if spec and not (spec.assets or spec.series) else None


def _get_days_per_year(version: Version) -> float:
    return TRADING_DAYS if version.spec.is_intraday else version.periods_per_year


class UniverseSnapshot:
    """The models of a universe at one instant. Its methods return fields of the types in `schemas.universes`."""

    def __init__(self, models: Mapping[str, UniverseModel]) -> None:
        self._models = models
        self._snapshots = {name: model.snapshot for name, model in models.items() if model.snapshot}

    @cached_property
    def signal_names(self) -> list[str]:
        """Every signal that one of the models can give."""
        return collect_signal_names(snapshot.version.states for snapshot in self._snapshots.values())

    @cached_property
    def _last_date(self) -> date | None:
        return max(
            (snapshot.answer.as_of for snapshot in self._snapshots.values()), key=to_elapsed_seconds, default=None
        )

    def compute_signal_risks(self) -> list[float]:
        """Return each signal's risk rank, scaled to [0, 1]. Where models differ, the maximum applies."""
        versions = (snapshot.version for snapshot in self._snapshots.values())
        distinct_fits = {(tuple(version.states), version.recipe.by): version for version in versions}
        risks = dict.fromkeys(self.signal_names, 0.0)
        for fit in distinct_fits.values():
            for rank, index in enumerate(fit.risk_order):
                risks[fit.states[index]] = max(risks[fit.states[index]], rank / (len(fit.states) - 1))
        return list(risks.values())

    def compute_screen(self, *, sort: str, signal: str | None, limit: int | None, allow_stale: bool) -> dict[str, Any]:
        """List the models' current answers and count their signals. `signal` and `limit` do not affect the counts."""
        rows = [self._build_row(name, allow_stale=allow_stale) for name in self._models]
        counts = Counter(row["signal"] for row in rows if row["status"] in _COUNTED_STATUSES)
        if signal and signal not in self.signal_names:
            message = f"No model in this universe has the signal `{signal}`. Use one of {', '.join(self.signal_names)}."
            raise RegimesError(message, reason="unknown_signal", signal=signal, choices=self.signal_names)
        counted = counts.total()
        answers = (self._snapshots[row["model"]].answer for row in rows if row["status"] in _COUNTED_STATUSES)
        return {
            "as_of": self._last_date,
            "models": len(rows),
            "counted": counted,
            "stale": len(self._snapshots) - counted,
            "unanswered": len(rows) - len(self._snapshots),
            "historical": [name for name, model in self._models.items() if model.state.status == "historical"],
            "valid_until": min(filter(None, (answer.valid_until for answer in answers)), default=None),
            "counts": {name: counts[name] for name in self.signal_names},
            "breadth": {name: counts[name] / counted for name in self.signal_names if counted},
            "rows": self._sort_rows([row for row in rows if signal in (None, row["signal"])], sort)[:limit],
        }

    def build_signal_matrix(self) -> SignalMatrix:
        """Align the stored daily signals of all models."""
        members = {}
        for name, snapshot in self._snapshots.items():
            if snapshot.encoded_signals:
                is_current = self._get_status(name)[0] in _COUNTED_STATUSES
                last_day = get_last_counted_day(snapshot.answer, is_current=is_current)
                signals = decode_signals(snapshot.encoded_signals)
                members[name] = UniverseMember(snapshot.version.states, *signals, last_day)
        return SignalMatrix.from_members(members, self.signal_names)

    def describe_missing_histories(self) -> dict[str, Any]:
        """Count the models without a stored walk-forward history, with a note on those whose job has stopped."""
        notes = []
        if stopped := [name for name, model in self._models.items() if model.replay_state == "stopped"]:
            message = (
                f"The walk-forward history of {format_names(stopped)} failed or was cancelled. "
                "Retrain to get the earlier years."
            )
            notes.append(Note(message, "replay_stopped", models=stopped))
        return {"replaying": sum(model.replay_state != "stored" for model in self._models.values()), "notes": notes}

    def _get_status(self, name: str) -> tuple[str, str | None]:
        """Return a model's status and detail within the universe.

        A historical model is never stale by the clock, but a delisted stock's last signal must not count as current.
        """
        state, snapshot, _ = self._models[name]
        if snapshot and self._last_date and state.status == "historical":
            answer = snapshot.answer
            if has_ended(to_utc_date(answer.as_of), to_utc_date(self._last_date), _get_days_per_year(snapshot.version)):
                return "stale", f"Its prices end on {answer.as_of}, and those of other models on {self._last_date}."
            if messages := [anomaly.message for anomaly in answer.doubts if anomaly.invalidates_estimate(answer.as_of)]:
                return "stale", messages[0]
        return state.status, state.detail

    def _build_row(self, name: str, *, allow_stale: bool) -> ScreenRecord:
        (status, detail), spec = self._get_status(name), self._models[name].state.spec
        column = spec and (spec.prices.partition(":")[2] if is_provider_source(spec.prices) else spec.column)
        row = dict.fromkeys(_SCALAR_FIELDS) | {"model": name, "column": column, "status": status, "detail": detail}
        row["probabilities"] = {}
        if snapshot := self._snapshots.get(name):
            answer = snapshot.answer
            row |= {"as_of": answer.as_of, "version": answer.version}
            if allow_stale or status in _COUNTED_STATUSES:
                row |= {field: getattr(answer, field) for field in _ANSWER_FIELDS} | {
                    "probability": answer.probabilities[answer.regime],
                    "annual_volatility": answer.next_volatility
                    and answer.next_volatility * math.sqrt(snapshot.version.periods_per_year),
                    "out_of_range": answer.novelty.out_of_range,
                    "by": answer.by,
                }
        return row

    def _sort_rows(self, rows: list[ScreenRecord], sort: str) -> list[ScreenRecord]:
        """Sort by a field, descending after `-`. Regimes sort in `signal_names` order, and null values last."""
        field, probability_fields = sort.removeprefix("-"), [f"p_{name}" for name in self.signal_names]
        if field not in (choices := [*_SCALAR_FIELDS, *probability_fields]):
            message = f"Cannot sort by `{field}`. Use one of {', '.join(choices)}."
            raise RegimesError(message, reason="unknown_sort_field", field=field, choices=choices)
        values = [row["probabilities"].get(field[2:]) if field in probability_fields else row[field] for row in rows]
        if field in ("as_of", "signal_since"):
            values = [value and to_elapsed_seconds(value) for value in values]
        if field in REGIME_FIELDS:
            values = [value and self.signal_names.index(value) for value in values]
        pairs = [(value, row) for value, row in zip(values, rows, strict=True) if value is not None]
        pairs.sort(key=lambda pair: pair[0], reverse=sort != field)
        return [row for _, row in pairs] + [row for value, row in zip(values, rows, strict=True) if value is None]


def sample_signals(matrix: SignalMatrix, date_indices: pd.Series, max_dates: int) -> tuple[pd.Series, dict[str, str]]:
    """Pick at most `max_dates` evenly spaced entries of `date_indices`, ending with the last.

    Returns them, and for each model a string with one base-36 signal index per date, or `.` for no signal.
    """
    if len(matrix.names) > len(_BASE36_DIGITS):
        message = f"These models have more than {len(_BASE36_DIGITS)} distinct signals. Select fewer with `prefix`."
        raise RegimesError(message, reason="too_many_signals", count=len(matrix.names), limit=len(_BASE36_DIGITS))
    date_count = len(date_indices)
    sampled = date_indices.iloc[np.linspace(date_count - 1, 0, min(max_dates, date_count)).round().astype(int)[::-1]]
    characters = np.frombuffer(f"{_BASE36_DIGITS}.".encode(), np.uint8)[matrix.codes[:, sampled.to_numpy(np.int64)]]
    return sampled, {name: row.tobytes().decode() for name, row in zip(matrix.models, characters, strict=True)}
