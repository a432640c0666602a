"""Literal types of the arguments of chain functions. The CLI imports them for its help, so they import nothing."""

from typing import Literal

Period = Literal[
    "auto", "daily", "weekdays", "weekly", "fortnightly", "monthly", "quarterly", "half_yearly", "yearly", "observed"
]
LabelFrequency = Literal["daily", "weekly", "monthly"]
PatternTarget = Literal["volume", "price"]
TimeUnit = Literal["years", "months", "weeks", "days", "hours"]
