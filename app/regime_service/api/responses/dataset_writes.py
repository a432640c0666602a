"""Writes to a dataset: parsing the request, and passing it to ingestion."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from anyio import to_thread
from fastapi import Query, Request
from pydantic import Field

from regime_service import limits
from regime_service.api.bodies import is_json, parse_file_body, parse_json_body
from regime_service.api.context import ApiContext
from regime_service.api.rows import convert_rows_to_table, convert_timestamped_rows
from regime_service.ingestion.intraday import plan_any_resolution, plan_any_revert, plan_file_upload, plan_row_push
from regime_service.ingestion.push import PushOptions
from regime_service.ingestion.target_series import rename_to_stored_series
from regime_service.registry import reverts
from regime_service.schemas import AnomalyResolution, IngestionResult, PushRequest, SplitRatio
from regime_service.sources.files.options import ReadOptions, ReadSummary
from regime_service.sources.table import SourceTable
from regime_service.spec import get_rows_name
from regime_service.store import datasets
from regime_service.store.models import list_dependencies
from regimes.data.trading_day import TradingDay
from regimes.errors import RegimesError

_ROWS_START = re.compile(rb'\s*(\[|\{\s*"(rows|[dD]ate|correction|confirm|split|close)")')
_TIME_OF_DAY = re.compile(rb"[T ](?!00:00)\d\d:\d\d")
_DRY_RUN_DESCRIPTION = "Return what the request would change, or its error, and store nothing"
DryRun = Annotated[bool, Query(description=_DRY_RUN_DESCRIPTION)]


class _WriteQuery(ReadOptions):
    confirm: bool = Field(default=False, description="Accept anomalies, dropped rows and changes to many stored values")
    dry_run: bool = Field(default=False, description=_DRY_RUN_DESCRIPTION)
    into: str | None = Field(
        default=None, max_length=200, description="The column of a wide dataset that a file of one series updates"
    )


class UploadQuery(_WriteQuery):
    replace: bool = Field(default=False, description="Delete every stored row and column that the file lacks")


class PushQuery(_WriteQuery):
    correction: bool = Field(default=False, description="Allow a different value for a stored date")
    split: SplitRatio | None = Field(default=None, description="The rows follow a split: new shares for each old one")
    study: bool = Field(default=False, description="Keep a dataset historical if these rows are also over a year old")


async def upload_file(context: ApiContext, request: Request, name: str, query: UploadQuery) -> IngestionResult:
    if query.replace and query.into:
        message = "`into` updates one column and `replace` drops the others. Pass only one of them."
        raise RegimesError(message, reason="into_with_replace")
    async with context.upload_limiter.acquire_slot():
        table, summary = await to_thread.run_sync(
            _parse_file, context, request, await request.body(), None if query.replace else name, query
        )
        result = await context.write_dataset(
            request,
            name,
            lambda dataset: plan_file_upload(
                dataset,
                rename_to_stored_series(dataset, table, query.into),
                query,
                confirm=query.confirm,
                replace_all=query.replace,
            ),
            dry_run=query.dry_run,
        )
    return result.model_copy(update={"understood": summary})


async def push_rows(context: ApiContext, request: Request, name: str, query: PushQuery) -> IngestionResult:
    table, options, summary = await _parse_push(context, request, name, query)
    result = await context.write_dataset(
        request,
        name,
        lambda dataset: plan_row_push(
            dataset, rename_to_stored_series(dataset, table, query.into), query, options, is_file=bool(summary)
        ),
        dry_run=query.dry_run,
    )
    return result.model_copy(update={"understood": summary})


async def resolve_anomaly(
    context: ApiContext, request: Request, name: str, resolution: AnomalyResolution, *, dry_run: bool
) -> IngestionResult:
    return await context.write_dataset(
        request, name, lambda dataset: plan_any_resolution(dataset, resolution), dry_run=dry_run
    )


async def revert_dataset(
    context: ApiContext, request: Request, name: str, revision: int, *, dry_run: bool
) -> IngestionResult:
    if dry_run:
        return await context.write_dataset(
            request, name, lambda dataset: plan_any_revert(dataset, revision), dry_run=True
        )
    return await context.run_as_actor(
        request,
        lambda actor, check: reverts.revert_dataset(context.database, actor, name, revision, check),
        context.ingestion_limiter,
    )


def _parse_file(
    context: ApiContext, request: Request, body: bytes, name: str | None, options: ReadOptions
) -> tuple[SourceTable, ReadSummary]:
    """Parse a file into the same trading days as the dataset `name`, if that exists."""
    dataset = context.database.run_query(lambda db: datasets.find_dataset(db, name)) if name else None
    trading_day = dataset.trading_day if dataset else None
    if dataset and not trading_day and dataset.calendar == "24/7" and not (options.timezone or options.day_end):
        trading_day = TradingDay()
    daily_options = options.model_copy(update={"bar": None})
    try:
        return parse_file_body(request, body, daily_options, trading_day)
    except RegimesError as error:
        if error.reason != "day_end_required" or not options.is_intraday:
            raise
    # Intraday bars do not depend on the end of a day, so rows that do not show it take midnight.
    return parse_file_body(request, body, daily_options.model_copy(update={"day_end": "24:00"}), trading_day)


def _expects_rows(context: ApiContext, name: str, query: PushQuery, push: PushRequest) -> bool:
    """Return whether the timestamps of `push` are intraday rows. Midnights are dates, unless a model reads rows."""
    if query.is_intraday:
        return True
    if any(_TIME_OF_DAY.search(row.date.encode()) for row in push.rows):
        dataset = context.database.run_query(lambda db: datasets.find_dataset(db, name))
        return bool(dataset and dataset.intraday)
    return len(push.rows) == 1 and bool(
        context.database.run_query(lambda db: list_dependencies(db, get_rows_name(name)))
    )


async def _parse_push(
    context: ApiContext, request: Request, name: str, query: PushQuery
) -> tuple[SourceTable, PushOptions, ReadSummary | None]:
    """Parse a file or JSON body. The summary is None for JSON, whose options are combined with those of `query`."""
    body = await request.body()

    async def parse_file() -> tuple[SourceTable, PushOptions, ReadSummary]:
        table, summary = await context.upload_limiter.run(lambda: _parse_file(context, request, body, name, query))
        return table, PushOptions(query.correction, query.confirm, query.split, query.study), summary

    if not is_json(body):
        return await parse_file()

    def parse_json() -> tuple[SourceTable, PushOptions, None]:
        push = parse_json_body(body, PushRequest.model_validate, allow_nan=True)
        options = PushOptions(
            query.correction or push.correction, query.confirm or push.confirm, query.split or push.split, query.study
        )
        if all(len(row.date) > len("YYYY-MM-DD") for row in push.rows) and _expects_rows(context, name, query, push):
            return convert_timestamped_rows(push.rows), options, None
        return replace(convert_rows_to_table(push.rows), dated=query.dated), options, None

    try:
        # A push of one bar must not queue behind an upload.
        return parse_json() if len(body) <= limits.SMALL_BODY_BYTES else await context.upload_limiter.run(parse_json)
    except RegimesError as error:
        if error.code != "invalid_request" or error.reason == "not_a_number":
            raise
        # Intraday rows, and JSON in a vendor's own shape, are files.
        if query.timezone or query.day_end:
            return await parse_file()
        is_vendor_json = not (_ROWS_START.match(body) and re.search(rb'"[dD]ate"', body))
        with suppress(RegimesError):
            if is_vendor_json or _TIME_OF_DAY.search(body):
                table, options, summary = await parse_file()
                if is_vendor_json or (table.trading_day and table.trading_day.intraday):
                    return table, options, summary
        raise
