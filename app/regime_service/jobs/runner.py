"""Execution of each type of job.

A job computes outside any transaction, then commits its result and its final state in one. A job that is killed or
cancelled therefore changes nothing, and one that runs twice takes effect once. Only a first fit has two phases: it
commits its version as soon as that can answer, and is then requeued to compute its walk-forward refits.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any

from regime_service.jobs.refresh import refresh_datasets
from regime_service.notes import error_to_note, wrap_error
from regime_service.predictions.answers import load_version_market
from regime_service.predictions.intervals import compute_intervals
from regime_service.predictions.market_loader import MarketLoader, load_market
from regime_service.predictions.publishing import invalidate_history
from regime_service.predictions.updates import update_invalidated_models
from regime_service.registry import promotion
from regime_service.registry.candidates import CandidateVersion, prepare_candidate
from regime_service.registry.specs import infer_series_calendars, resolve_spec
from regime_service.schemas import Job
from regime_service.sources.providers.fetcher import ProviderFetcher
from regime_service.spec import ModelSpec
from regime_service.store import datasets, invalidations, jobs, models, versions
from regime_service.store.database import Database, StoreUnavailableError, WriteTransaction
from regime_service.store.invalidations import Invalidation
from regime_service.times import to_sort_key
from regimes.data import Market
from regimes.data.times import to_time
from regimes.errors import RegimesError
from regimes.evaluation import Refit, refits
from regimes.evaluation.current import follow_recent_refits
from regimes.fitting import Fit, fit
from regimes.fitting.keys import is_legacy_key
from regimes.fitting.verification import verify_earlier_fit

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 25
_PROGRESS_INTERVAL_SECONDS = 0.5

type _JobColumns = dict[str, Any]
type _CommitStep = Callable[[WriteTransaction], _JobColumns]  # stores a result, and returns the job's columns to set


class _JobEndedError(Exception):
    """The running job has been cancelled, or finished by another worker."""


@dataclass(frozen=True)
class JobRunner:
    database: Database
    providers: ProviderFetcher

    def run_job(self, job_id: str) -> None:
        """Run a job and record its outcome. Raises only `StoreUnavailableError`, after which it must be run again."""
        with self.database.write() as tx:
            job = jobs.get_job(tx.db, job_id)
            if not jobs.update_active_job(tx, job_id, state="running", attempts=job.attempts + 1):
                return
        try:
            if job.attempts >= MAX_ATTEMPTS:
                message = f"The job was interrupted {job.attempts} times. Check whether its workers run out of memory."
                raise RegimesError(message, reason="too_many_attempts", attempts=job.attempts)
            if commit_step := self._compute_result(job):
                self._commit_job(job, "succeeded", commit_step)
            update_invalidated_models(self.database, [job.model])
        except _JobEndedError:
            log.info("The %s of %s was ended by another process", job.kind, job.model)
        except StoreUnavailableError:
            raise
        except Exception as error:
            note, is_expected = error_to_note(error), isinstance(error, RegimesError)
            log.warning("The %s of %s failed: %s", job.kind, job.model, note, exc_info=not is_expected)
            self._commit_job(job, "failed", lambda _: {"error": note})

    def _commit_job(self, job: Job, state: str, commit_step: _CommitStep) -> None:
        """Run `commit_step` and set the final `state` in one transaction, unless the job has already ended."""
        with self.database.write(job.requested_by) as tx:
            if jobs.update_active_job(tx, job.id, progress=1.0):
                jobs.update_active_job(tx, job.id, **commit_step(tx), state=state, finished_at=tx.now)
                models.update_model(tx, job.model)

    def _compute_result(self, job: Job) -> _CommitStep | None:
        """Return the step that stores the job's result, or None if the job has been requeued."""
        match job.kind:
            case "refresh":
                return self._run_refresh(job)
            case "uncertainty":
                return self._run_uncertainty(job)
            case "replay" | "retrain":
                return self._run_replay(job) if job.version else self._run_retrain(job)

    def _run_retrain(self, job: Job) -> _CommitStep | None:
        candidate = self._fit_candidate(job)
        lineage, market = candidate.spec.lineage, candidate.market
        with self.database.read() as db:
            has_version = models.get_model(db, job.model).version is not None
            has_refits = versions.get_replay_end_date(db, job.model, lineage) != date.min
        if not (has_version or has_refits):
            self._register_first_version(job, candidate)
            return None
        all_refits = self._compute_refits(job, candidate.spec, lineage, market)
        with self.database.read() as db:
            candidate = prepare_candidate(db, job.model, candidate, all_refits)

        def commit_version(tx: WriteTransaction) -> _JobColumns:
            changed = versions.save_replay(tx, job.model, lineage, all_refits, _get_last_bar_date(market))
            columns = _find_equivalent_version(tx, job, lineage) or _register_version(tx, job, candidate)
            if not columns["promoted"]:
                _apply_saved_refits(tx, job.model, lineage, market, candidate.revisions, changed=changed)
            return columns

        return commit_version

    def _register_first_version(self, job: Job, candidate: CandidateVersion) -> None:
        """Register `candidate` with only the recent refits on which its answer depends, and requeue the job."""
        _, recent_refits = follow_recent_refits(candidate.fit, candidate.market)
        with self.database.read() as db:
            candidate = prepare_candidate(db, job.model, candidate, recent_refits)
        with self.database.write(job.requested_by) as tx:
            if jobs.get_job(tx.db, job.id).version is None and jobs.update_active_job(tx, job.id, state="queued"):
                versions.save_replay(tx, job.model, candidate.spec.lineage, recent_refits, date.min)
                columns = _register_version(tx, job, candidate, is_replay_queued=True)
                jobs.update_active_job(tx, job.id, **columns, attempts=job.attempts)  # Both phases are one attempt.
                models.update_model(tx, job.model)

    def _fit_candidate(self, job: Job) -> CandidateVersion:
        """Fit the served spec for a scheduled retrain, or the declared spec for a requested one."""
        fetch_errors = refresh_datasets(self.database, self.providers, job.model)
        with self.database.read() as db:
            model = models.get_model(db, job.model)
            spec = model.served_spec if job.is_scheduled else model.declared_spec
            if fetch_errors and any(datasets.find_dataset(db, name) is None for name in spec.datasets):
                raise _combine_fetch_errors(fetch_errors)
            spec = resolve_spec(db, spec)
            market, revisions = load_market(db, spec), datasets.get_revisions(db, spec.datasets)
            calendars = infer_series_calendars(db, spec, market)
            registered_fit = jobs.find_registered_fit(db, job.id)
        if registered_fit:
            return CandidateVersion(spec, _reverify_fit(registered_fit, spec, market), market, revisions, calendars)
        try:
            fitted = fit(market.through(job.through) if job.through else market, spec.to_base_recipe())
        except RegimesError as error:
            raise wrap_error(
                error, f"`{job.model}` could not be fitted on {'its series' if spec.series else spec.prices}. "
            ) from error
        # A job that an earlier release queued has a legacy key, which cannot be recomputed without its fit.
        if job.fit_key and job.fit_key != fitted.key and not is_legacy_key(job.fit_key):
            raise _make_outdated_fit_error()
        return CandidateVersion(spec, fitted, market, revisions, calendars)

    def _run_replay(self, job: Job) -> _CommitStep:
        with self.database.read() as db:
            version = versions.get_version(db, job.model, job.version or 0)
            market = load_version_market(MarketLoader(db), version)
            revisions = datasets.get_revisions(db, version.spec.datasets)
        all_refits = self._compute_refits(job, version.spec, version.lineage, market)

        def commit_refits(tx: WriteTransaction) -> _JobColumns:
            changed = versions.save_replay(tx, job.model, version.lineage, all_refits, _get_last_bar_date(market))
            _apply_saved_refits(tx, job.model, version.lineage, market, revisions, changed=changed)
            return {}

        return commit_refits

    def _run_refresh(self, job: Job) -> _CommitStep:
        if fetch_errors := refresh_datasets(self.database, self.providers, job.model, force=True):
            raise _combine_fetch_errors(fetch_errors)
        return lambda _: {}

    def _run_uncertainty(self, job: Job) -> _CommitStep:
        with self.database.read() as db:
            version = versions.get_version(db, job.model, job.version or 0)
        body = compute_intervals(self.database, version).model_dump_json()

        def commit_intervals(tx: WriteTransaction) -> _JobColumns:
            versions.save_uncertainty(tx, job.model, version.version, body)
            return {}

        return commit_intervals

    def _compute_refits(self, job: Job, spec: ModelSpec, lineage: str, market: Market) -> list[Refit]:
        """Compute the walk-forward refits of `spec`, reusing stored ones. Stop if the job ends in the meantime."""
        with self.database.read() as db:
            stored_refits = versions.load_refits(db, job.model, lineage)
        reported_at = time.monotonic()

        def report_progress(done_count: int, total_count: int) -> None:
            nonlocal reported_at
            if time.monotonic() - reported_at > _PROGRESS_INTERVAL_SECONDS:
                with self.database.write() as tx:
                    if not jobs.update_active_job(tx, job.id, progress=done_count / (total_count + 1)):
                        raise _JobEndedError
                reported_at = time.monotonic()

        return refits(market, spec.to_base_recipe(), stored_refits, progress=report_progress)


def _reverify_fit(registered_fit: Fit, spec: ModelSpec, market: Market) -> Fit:
    """Return a fit of an earlier algorithm if it still agrees with `spec` and `market`."""
    if registered_fit.recipe.to_canonical_json() != spec.to_base_recipe().to_canonical_json():
        raise _make_outdated_fit_error()
    try:
        return verify_earlier_fit(registered_fit, market)
    except RegimesError as error:
        raise _make_outdated_fit_error() from error


def _make_outdated_fit_error() -> RegimesError:
    message = "The spec or the data changed after this fit was checked. Register it again."
    return RegimesError(message, reason="registered_fit_outdated")


def _combine_fetch_errors(errors: dict[str, RegimesError]) -> RegimesError:
    return RegimesError(
        " ".join(f"{dataset}: {error}" for dataset, error in errors.items()),
        reason="fetch_failed",
        datasets=list(errors),
        reasons=[error.reason for error in errors.values()],
    )


def _register_version(
    tx: WriteTransaction, job: Job, candidate: CandidateVersion, *, is_replay_queued: bool = False
) -> _JobColumns:
    version = promotion.register_candidate(tx, job, candidate, is_replay_queued=is_replay_queued)
    log.info("%s version %d is %s", job.model, version.version, "held" if version.held else "live")
    return {"version": version.version, "promoted": not version.held, "held": version.held}


def _find_equivalent_version(tx: WriteTransaction, job: Job, lineage: str) -> _JobColumns | None:
    """Return the outcome of a scheduled retrain if the newest version already has its lineage and covers its data."""
    for record in versions.list_version_records(tx.db, job.model, limit=1) if job.is_scheduled else ():
        newest = versions.find_valid_version(tx.db, job.model, record.number)
        if (
            newest
            and newest.lineage == lineage
            and to_sort_key(newest.trained_through) >= to_sort_key(job.through or date.max)
        ):
            return {"version": newest.version, "promoted": False}
    return None


def _apply_saved_refits(
    tx: WriteTransaction, name: str, lineage: str, market: Market, revisions: dict[str, int], *, changed: bool
) -> None:
    """Invalidate the served answer if the refits `changed`, and redo them if `market` has since been corrected."""
    current = versions.find_valid_version(tx.db, name, models.get_model(tx.db, name).version)
    if current is None or current.lineage != lineage:
        return
    if changed:
        invalidations.add_invalidations(tx, {(name, ""): Invalidation(cause="model")})
    if datasets.get_revisions(tx.db, revisions) != revisions:
        last_date = _get_last_bar_date(market)
        if not _has_same_data(market.through(last_date), load_market(tx.db, current.spec).through(last_date)):
            # The job that the correction enqueued may have finished first, in which case this one overwrote its refits.
            invalidate_history(tx, current)


def _has_same_data(old: Market, new: Market) -> bool:
    input_pairs = [
        pair
        for name, old_input in old.inputs.items()
        for pair in zip(old_input.segments, new.inputs[name].segments, strict=True)
    ]
    return (
        old.prices.equals(new.prices)
        and (old.confirmed, old.splits) == (new.confirmed, new.splits)
        and all(
            old_input.values.equals(new_input.values)
            and (old_input.confirmed, old_input.splits) == (new_input.confirmed, new_input.splits)
            for old_input, new_input in input_pairs
        )
    )


def _get_last_bar_date(market: Market) -> date:
    return to_time(market.bars.times[-1])
