"""What-if queries: the answer that a version would give after a hypothetical next bar."""

from dataclasses import dataclass
from datetime import date
from typing import Self

import sqlalchemy as sa

from regime_service import calendars
from regime_service.calendars.intraday import get_next_bar_end
from regime_service.predictions.answers import compute_latest_track, require_prices
from regime_service.predictions.intraday_bars import get_clock
from regime_service.predictions.market_loader import MarketLoader, get_session_calendar
from regime_service.schemas.trading import WhatIfRequest
from regime_service.store.versions import Version
from regimes.data import Market
from regimes.data.times import to_time_number
from regimes.forecasting.what_if import what_if
from regimes.results import Checkpoint
from regimes.results.what_if import WhatIf


@dataclass(frozen=True)
class NextBarContext:
    """The state with which a pushed next bar would be filtered."""

    version: Version
    after: Checkpoint
    market: Market  # the observations of the inputs since `after`
    day: date  # the next session, or the end of the next intraday bar

    @classmethod
    def from_checkpoint(cls, db: sa.Connection, version: Version, after: Checkpoint) -> Self:
        require_prices(version, "evaluate a hypothetical close")
        loader = MarketLoader(db)
        if not after.features.prices.checks:  # A checkpoint of the first format lacks the anomaly detector's state.
            after = compute_latest_track(loader, version).checkpoint
        calendar = get_session_calendar(loader, version.spec, version.calendars.get("prices"))
        if (clock := get_clock(version.spec)).is_intraday:
            next_session: date = get_next_bar_end(
                clock, after.features.prices.sessions, calendar, to_time_number(after.day)
            )
        else:
            next_session = calendars.get_next_session(calendar, after.day)
        return cls(version, after, loader.load_market(version.spec, after), next_session)

    def compute_what_if(self, request: WhatIfRequest) -> WhatIf:
        options = request.model_dump(exclude={"date"})
        return what_if(self.version, self.market, **options, day=request.date or self.day, after=self.after)
