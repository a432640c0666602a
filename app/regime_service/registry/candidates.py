"""A fit that is about to be registered as a version.

Write transactions are serialized across all workers, so slow results are computed before the transaction. It recomputes
only those that a concurrent write has made outdated.
"""

from dataclasses import dataclass, replace

import sqlalchemy as sa

from regime_service.predictions.answers import PrecomputedTrack, compute_track_from_refits
from regime_service.predictions.market_loader import load_market
from regime_service.spec import ModelSpec
from regime_service.store import datasets, models, versions
from regime_service.store.versions import Version
from regimes.data import Market
from regimes.evaluation import Refit, compare
from regimes.fitting import Fit
from regimes.results import Comparison


@dataclass(frozen=True)
class CandidateVersion:
    """A fit of `spec` on `market`, which was loaded at the dataset `revisions`."""

    spec: ModelSpec
    fit: Fit
    market: Market
    revisions: dict[str, int]
    calendars: dict[str, str]
    precomputed_track: PrecomputedTrack | None = None
    compared_with: int | None = None  # the version number of `comparison`
    comparison: Comparison | None = None


def prepare_candidate(
    db: sa.Connection, name: str, candidate: CandidateVersion, refits: list[Refit]
) -> CandidateVersion:
    """Return `candidate` with its comparison to the current version of the model `name`, and its track."""
    current = versions.find_valid_version(db, name, models.get_model(db, name).version)
    revisions = datasets.get_revisions(db, candidate.revisions)
    market = candidate.market if revisions == candidate.revisions else load_market(db, candidate.spec)
    return replace(
        candidate,
        precomputed_track=PrecomputedTrack(compute_track_from_refits(refits, candidate.fit, market), revisions),
        compared_with=current.version if current else None,
        comparison=compare_candidate(db, candidate, current),
    )


def compare_candidate(db: sa.Connection, candidate: CandidateVersion, current: Version | None) -> Comparison | None:
    """Compare `candidate` with `current`, reusing its precomputed comparison if that is with the same version."""
    if current is None:
        return None
    if candidate.compared_with == current.version:
        return candidate.comparison
    return compare(current, load_market(db, current.spec), candidate.fit, candidate.market)
