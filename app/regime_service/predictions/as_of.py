"""Answers and forecasts for a requested date, and whether they count as stale."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

import sqlalchemy as sa

from regime_service.calendars import PERIODIC_CALENDARS
from regime_service.calendars.intraday import get_next_bar_end
from regime_service.predictions import history
from regime_service.predictions.intraday_bars import get_clock
from regime_service.predictions.market_loader import MarketLoader, get_next_bar_date, get_session_calendar
from regime_service.schemas import Answer
from regime_service.store import models
from regime_service.store.versions import Version
from regime_service.times import is_in_future, to_sort_key
from regimes.data.times import to_time_number
from regimes.errors import Note
from regimes.forecasting.forecast import forecast
from regimes.results.forecast import Forecast

_MAX_DAY_LENGTH = timedelta(hours=25)


@dataclass(frozen=True)
class DatedAnswer:
    """The last answer on or before `day`. It does not depend on the clock, so it can be cached."""

    answer: Answer
    day: date
    grace: timedelta
    is_bar_missing: bool  # the calendar has a session after `answer.as_of` and not after `day`

    def resolve_status(self, latest: Answer, now: datetime) -> tuple[Answer, bool]:
        """Return the answer with its status for `day`, and whether the freshness check of a current answer applies.

        `latest` is the model's answer at its last bar.
        """
        answer, day = self.answer, self.day
        if to_sort_key(answer.as_of) < to_sort_key(latest.as_of) and not is_in_future(answer.as_of, now):
            # An earlier bar is valid for a weekend or a holiday, but not for a date whose own bar is missing.
            day_end = day if isinstance(day, datetime) else datetime.combine(day + timedelta(1), time(), UTC)
            deadline = day_end + timedelta(seconds=1) + self.grace
            return answer.with_status_at(min(now, deadline)) if answer.as_of < day else answer, False
        # The rest of a running trading day has no bars yet, which does not make the current answer stale.
        is_current = day >= now if isinstance(day, datetime) else day >= now.date()
        is_running = (
            isinstance(day, datetime) and answer.valid_until and now - self.grace <= day < now + _MAX_DAY_LENGTH
        )
        if self.is_bar_missing and not is_running:
            message = f"The prices end on {answer.as_of}, and the answer for {day} needs a later bar."
            return answer.mark_stale(Note(message, "missing_bar", last_date=answer.as_of, date=day)), True
        if is_current or is_running:
            # A request for today's date is a request for the current answer, and must not bypass its status.
            return answer.mark_stale(latest.detail if latest.status == "stale" else None), True
        return answer, answer.status == "stale"


def load_dated_answer(
    db: sa.Connection, version: Version, day: date, *, pinned: bool, revision: int | None
) -> DatedAnswer:
    """Load the answer for `day`. If `pinned`, it comes from `version` rather than from the log."""
    answer = history.get_answer_as_of(db, version, day, pinned=pinned, revision=revision)
    calendar = get_session_calendar(MarketLoader(db), version.spec, version.calendars.get("prices"))
    clock = get_clock(version.spec)
    day = clock.parse_time(day)
    if clock.is_intraday:
        model = models.find_model(db, version.model)
        sessions = model.served_checkpoint.features.prices.sessions if model and model.checkpoint else ()
        last_time = to_time_number(answer.as_of)
        is_bar_missing = (
            bool(sessions) and get_next_bar_end(clock, sessions, calendar, last_time, allows_no_trade=True) <= day
        )
    else:
        is_bar_missing = answer.as_of < day and get_next_bar_date(version.spec, calendar, answer.as_of) <= day
    if version.spec.series and answer.valid_until and calendar in PERIODIC_CALENDARS:
        is_bar_missing = answer.valid_until.date() <= day
    return DatedAnswer(answer, day, version.spec.grace, is_bar_missing)


def compute_past_forecast(
    db: sa.Connection, version: Version, answer: Answer, horizon: int, *, paths: int, seed: int
) -> Forecast:
    """Forecast from the date of `answer`, with the fit that produced it."""
    track = history.compute_track_for_answer(db, version, answer)
    return forecast(track.legs[-1].fit, track.checkpoint, horizon, paths=paths, seed=seed)
