"""The rule that assigns timestamps to trading days, and the options that state it. Does not import pandas."""

import re
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from regimes.errors import RegimesError

_DAY_END_PATTERN = re.compile(r"([012]?\d|3[0-5]):([0-5]\d)(?::00)?(?: +(\S+))?")


class DayEnd(NamedTuple):
    """A parsed `day_end` option."""

    seconds: int  # since midnight; 00:00 is read as 24:00
    zone: str | None


class TradingDay(BaseModel):
    """How timestamps are assigned to trading days. A dataset stores it, and applies it to later writes."""

    model_config = ConfigDict(frozen=True)

    timezone: str | None = Field(default=None, description="The zone of timestamps without a UTC offset, if known")
    day_end: str = Field(default="24:00", description="When a day ends; 29:00 is 05:00 on the morning after its date")
    day_end_zone: str | None = Field(default=None, description="The zone of `day_end`; null for the times as written")
    includes_end: bool = Field(default=False, description="Whether a row at exactly `day_end` is the day's last")
    skips_weekends: bool = Field(default=False, description="Whether rows on a Saturday or Sunday belong to Monday")
    intraday: bool = Field(default=True, description="Whether the rule comes from intraday rows, or from daily bars")

    @property
    def end_seconds(self) -> int:
        """Seconds from the midnight that starts a trading day's date until the day's end."""
        return parse_day_end(self.day_end).seconds

    def describe_end(self) -> str:
        """Return the day's end as a value of the `day_end` option."""
        return f"{self.day_end} {self.day_end_zone or ''}".strip()


def format_day_end(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}"


def parse_day_end(text: str) -> DayEnd:
    """Parse `HH:MM`, optionally followed by a zone."""
    if not (match := _DAY_END_PATTERN.fullmatch(text.strip())):
        message = "Write the time as 17:00, or with a zone as '17:00 America/New_York'."
        raise RegimesError(message, reason="invalid_day_end", value=text)
    return DayEnd(int(match[1]) * 3600 + int(match[2]) * 60 or 86_400, match[3] and validate_timezone(match[3]))


def validate_timezone(name: str) -> str:
    """Return the IANA zone `name`, or raise `RegimesError`."""
    try:
        return ZoneInfo(name).key
    except KeyError, ValueError, OSError:
        message = f"There is no time zone {name!r}. Give an IANA name such as UTC, America/New_York or Asia/Singapore."
        raise RegimesError(message, reason="unknown_timezone", timezone=name) from None


def _validate_day_end(text: str) -> str:
    parse_day_end(text)
    return text


TimezoneName = Annotated[str, Field(max_length=60), AfterValidator(validate_timezone)]
DayEndText = Annotated[str, Field(max_length=80), AfterValidator(_validate_day_end)]
