"""Validation and resolution of a spec's `bar`, `timezone` and `day_end` against its datasets."""

from functools import partial

import sqlalchemy as sa

from regime_service.ingestion.intraday import plan_localization
from regime_service.ingestion.revisions import plan_changes, store_changes
from regime_service.schemas import Dataset
from regime_service.spec import MAIN_ROLES, ROWS_SUFFIX, ModelSpec, get_dataset_name, is_provider_source
from regime_service.store import datasets
from regime_service.store.database import WriteTransaction
from regimes.constants import SECONDS_PER_DAY
from regimes.data.clock import TIMEZONE_REMEDY, parse_bar
from regimes.data.trading_day import parse_day_end
from regimes.errors import RegimesError, Remedy


def check_bar_options(db: sa.Connection, spec: ModelSpec) -> None:
    """Raise `RegimesError` unless the uploaded prices of `spec` can give the bars that it asks for."""
    if spec.is_intraday or spec.day_end:
        for dataset in _list_uploaded_datasets(db, spec):
            (_check_rows if spec.is_intraday else _check_day_end)(dataset, spec)


def localize_rows(tx: WriteTransaction, spec: ModelSpec) -> None:
    """Convert the rows that `spec` reads to instants in its `timezone`, if they were stored without a zone."""
    for dataset in _list_uploaded_datasets(tx.db, spec) if spec.is_intraday else ():
        if spec.timezone and dataset.intraday and dataset.intraday.utc_offset is None:
            planner = partial(plan_localization, timezone=spec.timezone)
            store_changes(tx, plan_changes(tx.db, dataset.name, tx.now, planner))


def resolve_timezone(db: sa.Connection, spec: ModelSpec) -> ModelSpec:
    """Default the `timezone` of an intraday `spec` to that of its rows."""
    if spec.timezone or not spec.is_intraday:
        return spec
    dataset = datasets.get_dataset(db, spec.price_dataset)
    zones = (source.timezone for source in (dataset.intraday, dataset.trading_day) if source)
    return spec.model_copy(update={"timezone": next(filter(None, zones), "UTC")})


def _list_uploaded_datasets(db: sa.Connection, spec: ModelSpec) -> list[Dataset]:
    names = [reference.dataset for reference in spec.series_references.values() if reference.role in MAIN_ROLES]
    names = [name.removesuffix(ROWS_SUFFIX) for name in names or [get_dataset_name(spec.prices)]]
    return [datasets.get_dataset(db, name) for name in dict.fromkeys(names) if not is_provider_source(name)]


def _check_rows(dataset: Dataset, spec: ModelSpec) -> None:
    name, layout = dataset.name, dataset.intraday
    if dataset.intraday_error:
        note = dataset.intraday_error.to_note()
        message = f"The intraday rows of `{name}` were not kept. {note.cause} Upload them again."
        raise RegimesError(message, "invalid_dates", note.remedies, reason=note.code, **note.fields)
    if layout is None:
        message = f"`bar` is {spec.bar}, but `{name}` has no intraday rows. Upload rows with times of day."
        raise RegimesError(message, "spacing_mismatch", reason="no_intraday_rows", dataset=name, bar=spec.bar)
    if layout.utc_offset is None and not spec.timezone:
        message = f"Row 1 of `{name}`, on {dataset.first_date}, has no time zone."
        raise RegimesError(message, "invalid_dates", [TIMEZONE_REMEDY], reason="naive_timestamps", row=1, dataset=name)
    if parse_bar(str(spec.bar)) % layout.row_seconds:
        message = f"`bar` is {spec.bar}, but the rows of `{name}` last {layout.row_seconds / 60:g} minutes."
        remedy = Remedy("bar", "To use a multiple of that", "LENGTH")
        fields = {"bar": spec.bar, "row_seconds": layout.row_seconds}
        raise RegimesError(message, "spacing_mismatch", [remedy], reason="rows_longer_than_bar", **fields)


def _check_day_end(dataset: Dataset, spec: ModelSpec) -> None:
    """Raise unless the daily bars of `dataset`, which all its daily readers share, end at the spec's `day_end`."""
    (seconds, zone), rule = parse_day_end(str(spec.day_end)), dataset.trading_day
    zone = zone or spec.timezone
    is_other_zone = rule and zone and rule.day_end_zone not in (None, zone)
    if rule and rule.intraday and ((seconds - rule.end_seconds) % SECONDS_PER_DAY or is_other_zone):
        raise RegimesError(
            f"The daily bars of `{dataset.name}` end at {rule.describe_end()}, not at {spec.day_end}. Upload the file "
            "with that `day_end`, as a separate dataset or with `replace`.",
            "ambiguous_trading_day",
            reason="day_end_mismatch",
            day_end=spec.day_end,
            stored_day_end=rule.describe_end(),
        )
