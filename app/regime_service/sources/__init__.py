"""Data sources: uploaded files (`files`) and market data providers (`providers`). Each returns a `SourceTable`."""

from typing import Literal

# Which end of a week or month a date refers to. Defined here so that `files.options` does not import pandas.
PeriodAnchor = Literal["start", "end"]
