"""Validation and resolution of a model spec against the stored data: its sources, calendars, assets and lags."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
import sqlalchemy as sa

from regime_service import calendars
from regime_service.predictions.inputs import adjust_default_lag
from regime_service.predictions.market_loader import MarketLoader, load_market
from regime_service.predictions.panel_defaults import resolve_series_defaults
from regime_service.registry.intraday_specs import check_bar_options, resolve_timezone
from regime_service.sources.files.columns import find_name
from regime_service.sources.fred_lags import get_fred_file_lag
from regime_service.sources.providers.references import get_publication_lag
from regime_service.spec import InputSpec, ModelSpec, SeriesReference, get_dataset_name, is_provider_source
from regime_service.store import datasets
from regime_service.store.series import is_wide, resolve_series_name
from regimes.constants import MAX_ASSETS, NAMED_INPUTS
from regimes.data import Market
from regimes.data.days import to_date_index
from regimes.errors import RegimesError, format_names


def check_sources(db: sa.Connection, spec: ModelSpec) -> None:
    """Raise `RegimesError` if `spec` names an unknown calendar, dataset or column, or would look ahead."""
    if spec.calendar:
        with _name_field("calendar"):
            calendars.validate_calendar(spec.calendar)
    with _name_field("series" if spec.series else "assets" if spec.assets else "prices"):
        spec = select_panel_columns(db, spec)
        check_bar_options(db, spec)
        _check_prices(db, spec)
    for name, input_spec in spec.input_segments.values():
        with _name_field(f"inputs.{name}" if name in spec.inputs else f"series.{name}"):
            _check_input(db, input_spec)


@contextmanager
def _name_field(field: str) -> Iterator[None]:
    """Add to the fields of an error the spec's `field` that caused it."""
    try:
        yield
    except RegimesError as error:
        error.fields.setdefault("field", field)
        raise


def _check_prices(db: sa.Connection, spec: ModelSpec) -> None:
    if spec.series:
        return
    if spec.assets:
        _check_assets(db, _expand_assets(db, spec))
    elif not is_provider_source(spec.prices):
        resolve_series_name(_get_columns(db, spec.prices), spec.column)
    elif spec.by != "level" and spec.prices.startswith("h15:"):
        message = f"{spec.prices} is a rate, not a price. Set `by` to `level`."
        raise RegimesError(message, "invalid_request", reason="rate_as_price", source=spec.prices)
    elif spec.by == "level" and get_publication_lag(spec.prices) is None:
        raise RegimesError(
            f"The publication lag of {spec.prices} is unknown, so its regimes would look ahead. Upload it with each "
            "value on its publication date.",
            "invalid_request",
            reason="unknown_publication_lag",
            source=spec.prices,
        )


def _check_input(db: sa.Connection, input_spec: InputSpec) -> None:
    source, lag = input_spec.source, input_spec.lag
    if not is_provider_source(source):
        resolve_series_name(_get_columns(db, source), input_spec.column)
    elif lag is not None and lag < (min_lag := get_publication_lag(source) or 0):
        # `ModelSpec` does not check this, because stored specs must still load after a series' lag is increased.
        message = f"{source} is known {min_lag} trading days later, so a lag of {lag} looks ahead."
        raise RegimesError(message, "invalid_request", reason="lag_too_short", source=source, lag=lag, min_lag=min_lag)


def resolve_spec(db: sa.Connection, spec: ModelSpec) -> ModelSpec:
    """Return `spec` as a version stores it: with `assets="all"` expanded, and every input's transform and lag set."""
    if spec.series:
        return _resolve_panel(db, select_panel_columns(db, spec))
    spec = resolve_timezone(db, _expand_assets(db, spec))
    spec = spec.model_copy(update={"lag": _resolve_price_lag(db, spec)})
    if not spec.inputs:
        return spec
    dataset = datasets.get_dataset(db, spec.price_dataset)
    dataset_calendar = None if spec.assets or is_wide(dataset.columns) else dataset.calendar
    bar_dates = _get_trading_dates(load_market(db, spec.model_copy(update={"inputs": {}})))
    calendar = spec.calendar or dataset_calendar or calendars.infer_calendar(bar_dates)
    inputs = {name: _resolve_input(db, name, input_spec, calendar) for name, input_spec in spec.inputs.items()}
    return spec.model_copy(update={"inputs": inputs})


def infer_series_calendars(db: sa.Connection, spec: ModelSpec, market: Market) -> dict[str, str]:
    """Infer a calendar for `prices` and each input that is a column of a wide dataset, whose calendars can differ."""
    inferred = {
        label: calendars.infer_input_calendar(pd.DatetimeIndex(series.values.dropna().index))
        for name, input_spec in spec.all_inputs.items()
        for (label, segment), series in zip(
            input_spec.get_segments(name).items(), market.inputs[name].segments, strict=True
        )
        if is_wide(_get_columns(db, segment.source))
    }
    if spec.series or spec.assets or is_wide(datasets.get_dataset(db, spec.price_dataset).columns):
        inferred["prices"] = calendars.infer_calendar(_get_trading_dates(market))
    return inferred


def _get_trading_dates(market: Market) -> pd.DatetimeIndex:
    if not market.clock.is_intraday:
        return pd.DatetimeIndex(market.prices.index)
    days, bar_counts = np.unique(market.clock.to_trading_days(market.bars.times), return_counts=True)
    return to_date_index(days[bar_counts > np.median(bar_counts) / 3])  # without the Sunday evenings of currencies


def _get_columns(db: sa.Connection, source: str) -> list[str]:
    return datasets.get_dataset(db, get_dataset_name(source)).columns


def select_panel_columns(db: sa.Connection, spec: ModelSpec) -> ModelSpec:
    """Default the `column` of each series of a wide dataset to the series' name, if `spec` is of a panel."""
    if not spec.series:
        return spec
    uploaded = {series.source for series in spec.all_inputs.values() if not is_provider_source(series.source)}
    wide_sources = {source for source in uploaded if is_wide(_get_columns(db, source))}
    return spec.with_inputs(
        {
            name: series.model_copy(update={"column": series.column or name})
            if series.source in wide_sources
            else series
            for name, series in spec.all_inputs.items()
        }
    )


def _resolve_panel(db: sa.Connection, spec: ModelSpec) -> ModelSpec:
    loader, references, resolved = MarketLoader(db), spec.series_references, {}
    for name, series in spec.all_inputs.items():
        dataset, column = loader.get_dataset(references[name].dataset), loader.resolve_series(references[name])
        values = datasets.load_frame(db, dataset.name, [column])[column]
        series = resolve_series_defaults(name, series, values, spec.by, dataset.transform_codes.get(column))
        resolved[name] = _resolve_input(db, name, series, "XNYS") if series.continued_by else series
    return spec.with_inputs(resolved)


def _expand_assets(db: sa.Connection, spec: ModelSpec) -> ModelSpec:
    """Replace `assets="all"` with the columns of the price dataset."""
    if spec.assets != "all":
        return spec
    columns = _get_columns(db, spec.prices)
    if not 2 <= (count := len(columns) if is_wide(columns) else 1) <= MAX_ASSETS:
        raise RegimesError(
            f"A basket has 2 to {MAX_ASSETS} assets, and {spec.prices} has {count:,}. "
            "Name the `assets`, or upload a column for each.",
            "invalid_basket",
            reason="invalid_asset_count",
            count=count,
            limit=MAX_ASSETS,
        )
    return spec.model_copy(update={"assets": list(columns)})


def _check_assets(db: sa.Connection, spec: ModelSpec) -> None:
    """Raise `RegimesError` if an asset of `spec` is a rate, is not stored, or duplicates another."""
    loader, unknown_assets = MarketLoader(db), []
    asset_by_series: dict[tuple[str, str], str] = {}
    for name, reference in spec.asset_references.items():
        if reference.dataset.startswith("h15:"):
            message = f"{reference.dataset} is a rate, and a basket's assets are prices."
            raise RegimesError(message, "invalid_basket", reason="rate_as_price", source=reference.dataset)
        if is_provider_source(reference.dataset):
            continue
        columns = loader.get_dataset(reference.dataset).columns
        if reference.column and reference.column not in columns and find_name(columns, reference.column) is None:
            unknown_assets.append(name)
        elif (first := asset_by_series.setdefault((reference.dataset, loader.resolve_series(reference)), name)) != name:
            message = f"`{first}` and `{name}` are the same series. Give each asset once."
            raise RegimesError(message, "invalid_basket", reason="duplicate_asset", assets=[first, name])
    if unknown_assets:
        columns = _get_columns(db, spec.prices)
        message = f"{spec.prices} has no {format_names(unknown_assets)}. Its columns are {format_names(columns)}."
        raise RegimesError(message, "unknown_asset", source=spec.prices, assets=unknown_assets)


def _resolve_price_lag(db: sa.Connection, spec: ModelSpec) -> int | None:
    """Return the `lag` of `spec`: its own, that of a FRED file, or 0 for FRED's periodic prices. Otherwise None."""
    if spec.lag is not None or spec.is_intraday:
        return spec.lag
    if spec.by == "level" and not is_provider_source(spec.prices):
        dataset = datasets.get_dataset(db, get_dataset_name(spec.prices))
        series = resolve_series_name(dataset.columns, spec.column)
        return dataset.publication_lags.get(series) or get_fred_file_lag(series)
    names = {series.dataset for series in spec.series_references.values() if series.role == "prices"}
    fred_calendars = {datasets.get_dataset(db, name).input_calendar for name in names if name.startswith("fred:")}
    return 0 if fred_calendars.intersection(calendars.PERIODIC_CALENDARS) else None


def _resolve_input(db: sa.Connection, name: str, spec: InputSpec, calendar: str) -> InputSpec:
    """Return `spec` with its transform and lag set and, if it has a successor, its `end` and the successor's lag."""
    lag = _resolve_lag(db, name, spec, calendar)
    fields: dict[str, object] = {"transform": spec.transform or NAMED_INPUTS[name].transform, "lag": lag}
    if spec.continued_by and (successor := spec.successor):
        successor_lag = _resolve_lag(db, name, successor, calendar, lag)
        fields["continued_by"] = spec.continued_by.model_copy(update={"lag": successor_lag})
        reference = SeriesReference(get_dataset_name(spec.source), spec.column, "")
        fields["end"] = spec.effective_end or MarketLoader(db).get_last_date(reference)
    return spec.model_copy(update=fields)


def _resolve_lag(db: sa.Connection, name: str, spec: InputSpec, calendar: str, default: int | None = None) -> int:
    """Return the lag of the input `name` for prices on `calendar`: that of `spec`, or a default with no look-ahead.

    `default` replaces the named input's lag, for a source whose publication lag is unknown.
    """
    dataset = datasets.get_dataset(db, get_dataset_name(spec.source))
    publication_lag = get_publication_lag(spec.source) if is_provider_source(dataset.name) else None
    if spec.lag is None and publication_lag is None and default is not None:
        return default
    if spec.lag is None or spec.lag < (publication_lag or 0):
        default_lag = NAMED_INPUTS[name].lag if publication_lag is None else publication_lag
        return adjust_default_lag(default_lag, calendar, dataset.calendar)
    if spec.lag == 0 and is_provider_source(dataset.name) and calendars.closes_after(dataset.calendar, calendar):
        message = f"{spec.source} closes after {calendar}, so a lag of 0 for `{name}` looks ahead. Use 1."
        raise RegimesError(message, "invalid_lag", reason="lag_too_short", source=spec.source, lag=0, min_lag=1)
    return spec.lag
