"""The walk-forward refits of a version: the stored ones or, while a replay is pending, those computed in process."""

import time
from datetime import date
from functools import lru_cache

import sqlalchemy as sa

from regime_service import limits
from regime_service.cancellation import raise_if_cancelled
from regime_service.store import invalidations, jobs, versions
from regime_service.store.versions import Version
from regime_service.times import to_sort_key
from regimes.data import Market
from regimes.data.times import to_time, to_time_number
from regimes.errors import RegimesError
from regimes.evaluation import Refit, get_refit_dates, history
from regimes.evaluation.current import follow_recent_refits
from regimes.fitting import Fit


def load_walk_forward_fits(db: sa.Connection, version: Version, market: Market) -> tuple[list[Refit], Market]:
    """Return the stored refits and the part of `market` that they cover.

    Bars whose refit is pending are excluded, because their rows would change when it is stored.
    """
    end_date = versions.get_replay_end_date(db, version.model, version.lineage)
    if end_date == date.min:
        return _compute_refits_in_process(db, version, market), market
    pending_dates = [day for day in get_refit_dates(market, version.recipe) if day > end_date]
    covered = market.through(to_time(to_time_number(pending_dates[0]) - 1)) if pending_dates else market
    refits = versions.load_refits(db, version.model, version.lineage)
    return [refit for refit in refits if refit.day <= end_date], covered


def load_final_refits(db: sa.Connection, version: Version, market: Market) -> list[Refit]:
    """Return the refits that precede `version`, as they will be once every pending replay has been stored."""
    if _is_replay_pending(db, version):
        return _compute_refits_in_process(db, version, market)
    return versions.load_refits(db, version.model, version.lineage)


def load_signal_refits(db: sa.Connection, version: Version, market: Market) -> list[Refit]:
    """Return the refits that precede `version`. Those on which its latest estimate depends fit the current data.

    A replay can wait behind other jobs, so outdated refits among the latter are computed here.
    """
    stored, times = versions.load_refits(db, version.model, version.lineage), market.bars.times
    if not (len(times) and to_time(times[0]) < version.trained_through and _may_have_outdated_refits(db, version)):
        return stored
    cache = _get_refit_cache(version.model)
    _, recent = follow_recent_refits(clip_training_end(version, market), market, [*stored, *cache.copy().values()])
    cache |= {refit.key: refit for refit in recent}
    return [*(refit for refit in stored if recent and refit.day < recent[0].day), *recent]


def clip_training_end(fit: Fit, market: Market) -> Fit:
    """Return `fit` as if trained through at most the last bar: a correction can withdraw its last training bars."""
    times = market.bars.times
    last_time = to_time(times[-1]) if len(times) else fit.trained_through
    return fit.model_copy(update={"trained_through": min(fit.trained_through, last_time)})


def _may_have_outdated_refits(db: sa.Connection, version: Version) -> bool:
    """Return whether the training data of a stored refit that precedes `version` may have changed."""
    name, references = version.model, version.spec.series_references.values()
    current = versions.get_current_versions(db, [name]).get(name)
    if not current or current.lineage != version.lineage:  # A correction replays only the current version's history.
        return True
    is_scale_free = all(reference.role in ("prices", "log_return") for reference in references)
    return _is_replay_pending(db, version) or any(
        to_sort_key(change.returns_since if is_scale_free else change.since) <= to_sort_key(version.trained_through)
        for change in invalidations.get_invalidations(db, [name]).get(name, ())
    )


def _compute_refits_in_process(db: sa.Connection, version: Version, market: Market) -> list[Refit]:
    """Compute the refits of a new or corrected history within a timeout, since their job may wait behind others."""
    cache, deadline = _get_refit_cache(version.model), time.monotonic() + limits.REPLAY_TIMEOUT_SECONDS

    def check_deadline(*_progress: int) -> None:
        raise_if_cancelled()
        if time.monotonic() > deadline:
            raise make_missing_refit_error(db, version, f"The walk-forward history of `{version.model}`")

    reusable = [*versions.load_refits(db, version.model, version.lineage), *cache.copy().values()]
    refits = history.refits(market, version.spec.to_base_recipe(), reusable, progress=check_deadline)
    cache |= {refit.key: refit for refit in refits}
    return refits


@lru_cache(16)
def _get_refit_cache(_model: str) -> dict[str, Refit]:
    """Return a model's refits by key. A key hashes the recipe and the data, so an entry is never outdated."""
    return {}


def make_missing_refit_error(db: sa.Connection, version: Version, subject: str) -> RegimesError:
    """Return `not_ready` if a job will compute the refits that `subject` describes, and otherwise `no_answer`."""
    if job := jobs.find_stopped_replay_job(db, version.model, version.version):
        outcome = f"failed. {job.error}" if job.error else "was cancelled."
        message = f"{subject} was not computed, because job {job.id} {outcome} Retrain the model."
        return RegimesError(message, "no_answer", reason="replay_stopped", job=job.id, state=job.state)
    return RegimesError(f"{subject} is not computed yet. Try again shortly.", "not_ready", reason="replay_pending")


def _is_replay_pending(db: sa.Connection, version: Version) -> bool:
    end_date = versions.get_replay_end_date(db, version.model, version.lineage)
    return to_sort_key(end_date) < to_sort_key(version.trained_through)
