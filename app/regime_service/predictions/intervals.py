"""Credible intervals of a model version, computed when they are first requested and then stored."""

import sqlalchemy as sa

from regime_service.predictions.answers import load_version_market
from regime_service.predictions.market_loader import MarketLoader
from regime_service.store import jobs, versions
from regime_service.store.database import Database
from regime_service.store.versions import Version
from regimes.errors import RegimesError
from regimes.results.uncertainty import Uncertainty
from regimes.uncertainty import credible_intervals, has_fast_sampler


def compute_intervals(database: Database, version: Version) -> Uncertainty:
    """Sample the posterior of `version` on its current data, outside any transaction."""
    with database.read() as db:
        market = load_version_market(MarketLoader(db), version)
    return credible_intervals(version, market)


def compute_and_store_intervals(database: Database, version: Version) -> Uncertainty:
    intervals = compute_intervals(database, version)
    with database.write() as tx:
        versions.save_uncertainty(tx, version.model, version.version, intervals.model_dump_json())
    return intervals


def find_intervals(db: sa.Connection, version: Version) -> Uncertainty | None:
    """Return the stored intervals of `version`, or None if they can be computed during a request.

    A slow sampler runs only as a job: this raises `not_ready` while that job is active, and `no_answer` otherwise.
    """
    if body := versions.find_uncertainty_json(db, version.model, version.version):
        return Uncertainty.model_validate_json(body)
    if has_fast_sampler(version.recipe):
        return None
    job = jobs.find_latest_job(db, "uncertainty", version.model, version=version.version)
    if job and not job.finished_at:
        raise RegimesError(
            f"Job {job.id} is computing the intervals. Try again shortly.",
            "not_ready",
            reason="intervals_pending",
            job=job.id,
        )
    failure = f" {job.error}" if job and job.error else ""
    raise RegimesError(
        f"Version {version.version} has no credible intervals.{failure} An admin can request them.",
        "no_answer",
        reason="intervals_not_requested",
        version=version.version,
    )
