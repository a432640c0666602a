"""The caller of the current request, by which limits are shared and abandoned work is cancelled."""

import asyncio
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import NamedTuple

from starlette.requests import ClientDisconnect
from starlette.types import Receive


class Caller(NamedTuple):
    id: str  # of the API key or, without one, the client's address
    receive: Receive | None  # the request's ASGI channel; None for the service's own work


_SERVICE_CALLER = Caller("", None)
current_caller: ContextVar[Caller] = ContextVar("caller", default=_SERVICE_CALLER)


async def cancel_on_disconnect[T](work: Awaitable[T]) -> T:
    """Await `work`, or cancel it and raise `ClientDisconnect` if the caller disconnects. Read the body first."""
    if not (receive := current_caller.get().receive):
        return await work

    async def wait_for_disconnect() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    result, disconnect = asyncio.ensure_future(work), asyncio.ensure_future(wait_for_disconnect())
    try:
        await asyncio.wait([result, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise ClientDisconnect
        return result.result()
    finally:
        result.cancel()
        disconnect.cancel()
