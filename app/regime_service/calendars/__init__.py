"""Trading calendars, which determine when bars are due. The functions are pure: none reads the clock.

A calendar's name is an exchange_calendars code or alias (`XNYS`, `LSE`), or one of `BUILT_IN_CALENDARS`.
"""

from regime_service.calendars.exchanges import find_exchange_in_zone
from regime_service.calendars.inference import infer_calendar, infer_input_calendar
from regime_service.calendars.schedule import (
    BUILT_IN_CALENDARS,
    PERIODIC_CALENDARS,
    closes_after,
    closes_before_new_york,
    get_earliest_next_close,
    get_next_session,
    get_pending_close,
    get_session_close,
    has_known_holidays,
    is_late,
    is_session,
    next_close,
    validate_calendar,
)

__all__ = [
    "BUILT_IN_CALENDARS",
    "PERIODIC_CALENDARS",
    "closes_after",
    "closes_before_new_york",
    "find_exchange_in_zone",
    "get_earliest_next_close",
    "get_next_session",
    "get_pending_close",
    "get_session_close",
    "has_known_holidays",
    "infer_calendar",
    "infer_input_calendar",
    "is_late",
    "is_session",
    "next_close",
    "validate_calendar",
]
