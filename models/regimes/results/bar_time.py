"""The type of a bar's time in results."""

from datetime import date
from typing import Annotated

from pydantic import AwareDatetime, Field

# The date of a daily or longer bar, or the instant at which an intraday bar ends. Only the latter has a UTC offset, so
# a bar that ends at midnight stays a timestamp through JSON.
BarTime = Annotated[AwareDatetime | date, Field(union_mode="left_to_right")]
