"""When the values of a secondary input become known. It imports no database code, because the CLI uses it on files."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from regime_service import calendars
from regime_service.sources.providers.references import get_publication_calendar
from regime_service.spec import InputSpec, is_provider_source
from regimes.constants import NAMED_INPUTS
from regimes.data import Input


def build_input(name: str, values: pd.Series, spec: InputSpec) -> Input:
    """Return the `Input` for `values`, without its successor. A US federal series' lag is in federal working days."""
    assert spec.transform is not None and spec.lag is not None, "the spec of a version is resolved"
    is_federal = get_publication_calendar(spec.source) if is_provider_source(spec.source) else name in NAMED_INPUTS
    # Ingestion has moved the dates to period ends. Inferring that again from a few new rows could give another result.
    series = (Input.from_federal_source if is_federal else Input)(values, spec.transform, spec.lag)
    return replace(series, dated="end", end=spec.end)


def join_segments(segments: Sequence[Input]) -> Input:
    """Return the first of `segments`, continued by the second if there is one."""
    return replace(segments[0], continued_by=segments[1]) if len(segments) > 1 else segments[0]


def adjust_default_lag(lag: int, price_calendar: str, input_calendar: str | None = None) -> int:
    """Convert a default `lag`, in trading days to a New York close, to the closes of `price_calendar`."""
    if lag == 0 and input_calendar == price_calendar:
        return 0
    if lag == 0 and input_calendar == "us_end_of_day":
        return 1
    return lag + calendars.closes_before_new_york(price_calendar)
