"""A version together with its answer and filter state at the latest bar."""

from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa
from pydantic import ValidationError

from regime_service.predictions.answers import build_answer, compute_latest_track, get_suspension_reason
from regime_service.predictions.market_loader import MarketLoader
from regime_service.schemas import Answer
from regime_service.store.versions import Version
from regimes.errors import RegimesError
from regimes.results import Checkpoint


@dataclass(frozen=True)
class VersionSnapshot:
    """A version at its latest bar. It is immutable, so no reader sees parts of two versions."""

    version: Version
    answer: Answer
    checkpoint_json: str
    encoded_signals: bytes | None = None

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The filter state, parsed on first use because most reads need only the answer."""
        try:
            return Checkpoint.model_validate_json(self.checkpoint_json)
        except ValidationError:
            name = self.answer.model
            message = f"The stored checkpoint of `{name}` is corrupt. The next bar or retrain will replace it."
            raise RegimesError(message, "corrupt_version", reason="corrupt_checkpoint", model=name) from None


def compute_snapshot(db: sa.Connection, version: Version) -> VersionSnapshot:
    """Filter the stored data with `version`. Only the current version has a stored answer and checkpoint."""
    loader = MarketLoader(db)
    track = compute_latest_track(loader, version)
    answer = build_answer(loader, version, track)
    answer = answer.mark_stale(get_suspension_reason(loader, version, answer))
    return VersionSnapshot(version, answer, track.checkpoint.model_dump_json())
