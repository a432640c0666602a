"""Completing a dataset write: updating the dependent models, and reporting how a correction changed each of them."""

import time
from contextlib import suppress
from datetime import date

import pandas as pd
import sqlalchemy as sa

from regime_service import limits
from regime_service.ingestion.revisions import DatasetWriteResult
from regime_service.predictions.answers import compute_latest_track
from regime_service.predictions.intraday_bars import get_clock
from regime_service.predictions.market_loader import MarketLoader
from regime_service.predictions.publishing import PROBABILITY_TOLERANCE
from regime_service.predictions.updates import compute_invalidation_range, update_invalidated_models
from regime_service.schemas import CorrectionEffect, IngestionResult
from regime_service.store import answer_log, models, versions
from regime_service.store.database import Database, StoreUnavailableError
from regime_service.store.invalidations import Invalidation
from regime_service.times import to_sort_key
from regimes.data.times import to_time
from regimes.errors import Note, RegimesError


def update_dependent_models(database: Database, result: DatasetWriteResult) -> IngestionResult:
    """Update the models in `result.invalidated`, then raise `RegimesError` if the write was rejected."""
    deadline = time.monotonic() + limits.WRITE_UPDATE_TIMEOUT_SECONDS
    outcome, pending = result.outcome, sorted(result.invalidated)
    with suppress(StoreUnavailableError):  # The rows are stored, and the invalidations remain for another process.
        pending = update_invalidated_models(database, pending, deadline)
    if isinstance(outcome, RegimesError):
        raise outcome

    corrected = sorted({name for name, change in result.invalidated.items() if not change.appends} - set(pending))
    effects, notes = {}, list(outcome.notes)
    if corrected:
        with suppress(StoreUnavailableError), database.read() as db:
            for name in corrected:
                if time.monotonic() > deadline:
                    notes.append(Note("Listing the changed days of every model timed out.", "effects_timed_out"))
                    break
                with suppress(RegimesError):  # A model that cannot read its data reports that in its status.
                    change = result.invalidated[name]
                    if effect := _compute_effect(db, name, change, outcome.revision, result.last_answer_id):
                        effects[name] = effect
    return outcome.model_copy(update={"behind": pending, "models": effects, "notes": notes})


def _compute_effect(
    db: sa.Connection, name: str, change: Invalidation, revision: int, last_answer_id: int
) -> CorrectionEffect | None:
    """Compare the track of the model `name` before and after `revision` of the changed dataset."""
    model = models.get_model(db, name)
    version = versions.get_version(db, name, model.version or 0)
    if (since := compute_invalidation_range(version, model.served_answer, [change]).restate_from) == date.max:
        return None
    before, after = (
        compute_latest_track(MarketLoader(db, {change.dataset: number}), version).rows.loc[pd.Timestamp(since) :]
        for number in (revision - 1, revision)
    )
    old, new = before.align(after, join="outer", axis="index")
    columns = [f"p_{state}" for state in version.states]
    has_same_probabilities = (old[columns] - new[columns]).abs().max(axis="columns").lt(PROBABILITY_TOLERANCE)
    has_same_signal = old["signal"].astype(object).eq(new["signal"].astype(object))
    changed_dates = new.index[~(has_same_probabilities & has_same_signal)]
    restated_dates = answer_log.list_restated_dates(db, name, last_answer_id)
    if not (len(before) or restated_dates):
        return None
    changed_times = get_clock(version.spec).get_index_times(changed_dates[changed_dates <= before.index.max()])
    dates = {*map(to_time, changed_times), *restated_dates}
    return CorrectionEffect(changed_days=sorted(dates, key=to_sort_key), restated_days=restated_dates)
