"""Filtered probabilities for raw values that a caller supplies. Nothing is stored."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from regime_service.predictions.answers import require_prices
from regime_service.predictions.inputs import build_input, join_segments
from regime_service.predictions.market_loader import get_bar_options
from regime_service.store.versions import Version
from regimes.data import Input, Market
from regimes.data.checks import build_data_notes
from regimes.data.sessions import project_times
from regimes.data.spacing import count_elapsed_bars
from regimes.data.times import to_time, to_time_number
from regimes.errors import RegimesError
from regimes.filtering import in_sample

MIN_SCORED_ROWS = 20  # With fewer, the result reflects the model's prior more than the data.
_MAX_GAP_BARS = 5  # between the stored data and rows that continue it
_PRICE_COLUMNS = ("close", "high", "low")


def score_rows(
    load_stored_market: Callable[[], Market], version: Version, values: pd.DataFrame, stored_through: date
) -> pd.DataFrame:
    """Return the filtered rows for `values`, with their notes in `attrs["notes"]`.

    Rows that follow the stored data, or a few rows that begin within it, are appended to it. `MIN_SCORED_ROWS` or more
    rows that begin by `stored_through` are scored alone, which works while the database is unavailable.
    """
    require_prices(version, "score rows")
    market = _build_market(version, values)
    days = market.bars.times
    row_times = market.clock.get_index_times(market.prices.index)
    if not len(days):
        raise RegimesError("The rows have no close.", "too_few_rows", reason="no_closes")
    first_label = market.prices.index[0]
    if len(days) < MIN_SCORED_ROWS or days[0] > to_time_number(stored_through):
        stored = load_stored_market()
        if _is_continuation(stored, market, version.periods_per_year):
            market = _join_markets(stored, market)
        if len(market.bars.times) < MIN_SCORED_ROWS:
            last_date = to_time(stored.bars.times[-1])
            raise RegimesError(
                f"Too few rows to score alone: {len(days)}. Send {MIN_SCORED_ROWS} or more, or rows that follow "
                f"the stored prices of `{version.model}`, which end on {last_date}.",
                "too_few_rows",
                row_count=len(days),
                min_rows=MIN_SCORED_ROWS,
                last_date=last_date,
            )
    first_date, last_time = map(to_time, row_times[[0, -1]])
    for anomaly in market.checked.memory.doubts:
        if anomaly.invalidates_estimate(last_time) and anomaly.through >= first_date:
            raise RegimesError(
                f"{anomaly.message} Correct it, or leave it out.",
                "suspect_data",
                reason="anomalous_value",
                anomaly_codes=[anomaly.code],
                anomaly_dates=[anomaly.date],
            )
    rows = in_sample(version, market, "filtered").loc[first_label:]
    rows.attrs["notes"] = build_data_notes([anomaly for anomaly in market.doubts if anomaly.through >= first_date])
    return rows


def _build_market(version: Version, values: pd.DataFrame) -> Market:
    usable = [*_PRICE_COLUMNS, *(() if version.spec.is_intraday else version.spec.inputs)]
    values = values.rename(columns=lambda name: name if name in usable else name.lower())
    if values.columns.has_duplicates or "close" not in values or not set(values) <= {*usable, "open", "volume"}:
        listed = list(values.columns[:20])
        raise RegimesError(
            f"The rows have the columns {', '.join(listed) or '(none)'}. `{version.model}` needs `close`, "
            f"and can also use {', '.join(usable[1:])}.",
            "unknown_column",
            columns=listed,
            usable_columns=usable,
        )
    inputs = {
        name: join_segments([build_input(name, values[name], segment) for segment in spec.get_segments(name).values()])
        for name, spec in version.spec.inputs.items()
        if name in values and name not in _PRICE_COLUMNS
    }
    prices, options = values.filter(list(_PRICE_COLUMNS)), get_bar_options(version.spec)
    return Market(prices, inputs, nature=version.recipe.criterion.series_type, **options)


def _is_continuation(stored: Market, supplied: Market, periods_per_year: float) -> bool:
    """Return whether `supplied` begins just after `stored`, or is short and begins with one of its bars."""
    old, new = stored.bars, supplied.bars
    if stored.clock.is_intraday and new.times[0] > old.times[-1]:
        return bool(
            new.times[0] <= project_times(stored.clock, stored.timeline.sessions, int(old.times[-1]), _MAX_GAP_BARS)[-1]
        )
    if new.times[0] > old.times[-1]:
        return bool(count_elapsed_bars(np.array([old.times[-1], new.times[0]]), periods_per_year)[0] <= _MAX_GAP_BARS)
    index = np.searchsorted(old.times, new.times[0])
    begins_with_stored_bar = old.times[index] == new.times[0] and np.isclose(old.close[index], new.close[0], rtol=1e-4)
    return bool(begins_with_stored_bar and len(new.times) < MIN_SCORED_ROWS)


def _join_markets(stored: Market, supplied: Market) -> Market:
    """Append `supplied` to the earlier bars of `stored`, which also provides any input value that is not supplied."""
    rows = supplied.prices.dropna(subset="close")
    inputs = {
        name: _merge_input(stored_input, supplied.inputs[name].values) if name in supplied.inputs else stored_input
        for name, stored_input in stored.inputs.items()
    }
    prices = pd.concat([stored.prices[stored.prices.index < rows.index[0]], rows])
    return (
        replace(stored, prices=prices, inputs=inputs)
        if stored.clock.is_intraday
        else Market(prices, inputs, stored.confirmed, stored.splits, stored.nature)
    )


def _merge_input(stored: Input, supplied: pd.Series) -> Input:
    """Override `stored` with `supplied` values, which are known after the lag regardless of stored release dates."""
    if isinstance(successor := stored.continued_by, Input):
        # The successor's earlier values determine the link, so only those after `end` are overridden.
        stored = replace(stored, continued_by=_merge_input(successor, supplied[supplied.index > str(stored.end)]))
    released = None if stored.released is None else stored.released.drop(supplied.dropna().index, errors="ignore")
    return replace(stored, values=supplied.combine_first(stored.values), released=released)
