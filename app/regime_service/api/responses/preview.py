"""The preview of a file that is about to be uploaded."""

from anyio import to_thread
from fastapi import Request

from regime_service.api.bodies import parse_file_body
from regime_service.api.context import ApiContext
from regime_service.schemas import Preview
from regime_service.sources.files import select_price_columns
from regime_service.sources.files.options import ReadOptions
from regimes.errors import RegimesError

_ROWS_AT_EACH_END = 3


async def preview_file(context: ApiContext, request: Request, options: ReadOptions) -> Preview:
    """Parse the request's body, and return how it was parsed with its first and last prices."""
    async with context.upload_limiter.acquire_slot():
        table, summary = await to_thread.run_sync(parse_file_body, request, await request.body(), options)
    try:
        column = select_price_columns(list(table.frame.columns))["close"]
    except RegimesError:
        return Preview(understood=summary, prices=None, ends={})
    prices = table.frame[column].dropna()
    ends = prices.head(_ROWS_AT_EACH_END).to_dict() | prices.tail(_ROWS_AT_EACH_END).to_dict()
    return Preview.model_validate({"understood": summary, "prices": column, "ends": ends})
