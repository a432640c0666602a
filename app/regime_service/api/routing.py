"""The route classes: they cache GET responses, and bound each body's size, receive time and parsing cost."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from regime_service import limits
from regime_service.api.bodies import parse_json_body
from regime_service.api.cache.response import CachedResponse
from regime_service.api.concurrency import ByteBudget
from regime_service.api.context import ApiContext
from regime_service.api.problems import PROBLEM_RESPONSES
from regimes.errors import RegimesError

type RouteHandler = Callable[[Request], Coroutine[Any, Any, Response]]


def create_router(prefix: str, tag: str) -> APIRouter:
    """Create a router of the API. A route that accepts a file sets its own `max_body_size`.

    An operation id defaults to the name of the route's function. Generated clients depend on it, so keep it stable.
    Routes do not check keys: `AuthMiddleware` requires one on every path that it does not list as public.
    """
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=_BodyLimitRoute,
        responses=PROBLEM_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )


class CachingRoute(APIRoute):
    """Stores a `CachedResponse` to a GET in the `UrlCache`."""

    def get_route_handler(self) -> RouteHandler:
        handle = super().get_route_handler()

        async def handle_and_cache(request: Request) -> Response:
            if request.method != "GET":
                return await handle(request)
            context: ApiContext = request.app.state.context
            token = context.url_cache.get_state_token()
            response = await handle(request)
            if isinstance(response, CachedResponse):
                context.url_cache.store_response(request["path"], request["query_string"], response, self, token)
            return response

        return handle_and_cache


class _BodyReceiver:
    """Receives one body, and rejects it as soon as it exceeds `max_bytes`, a timeout or the shared `budget`."""

    def __init__(self, receive: Receive, max_bytes: int, budget: ByteBudget) -> None:
        self._receive, self._max_bytes, self._budget = receive, max_bytes, budget
        self._received_bytes = self._reserved_bytes = 0
        self._deadline: float | None = None

    def check_size(self, byte_count: int) -> None:
        if byte_count > self._max_bytes:
            message = f"The body exceeds {self._max_bytes >> 20} MiB, the limit for this route."
            raise RegimesError(message, "too_large", reason="body_too_large", limit=self._max_bytes)

    async def __call__(self) -> Message:
        now = asyncio.get_running_loop().time()
        self._deadline = self._deadline or now + limits.UPLOAD_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout_at(min(self._deadline, now + limits.IDLE_TIMEOUT_SECONDS)):
                message = await self._receive()
        except TimeoutError:
            raise RegimesError(
                f"The body timed out after {self._received_bytes:,} bytes. It may pause for "
                f"{limits.IDLE_TIMEOUT_SECONDS} seconds, and take {limits.UPLOAD_TIMEOUT_SECONDS} seconds in total.",
                "too_slow",
                received_bytes=self._received_bytes,
            ) from None
        self._received_bytes += len(message.get("body", b""))
        self.check_size(self._received_bytes)
        if self._received_bytes > limits.SMALL_BODY_BYTES:
            self._budget.reserve(self._received_bytes - self._reserved_bytes)
            self._reserved_bytes = self._received_bytes
        return message

    def close(self) -> None:
        self._budget.release(self._reserved_bytes)


class _ParsedRequest(Request):
    """A request whose body has already been received and validated."""

    def __init__(self, request: Request, body: bytes, parsed_body: Any) -> None:
        headers = [(b"content-type", b"application/json"), *request.scope["headers"]]
        super().__init__({**request.scope, "headers": headers}, request.receive)
        self._raw_body, self._parsed_body = body, parsed_body

    async def body(self) -> bytes:
        return self._raw_body

    async def json(self) -> Any:
        return self._parsed_body


class _BodyLimitRoute(CachingRoute):
    """Limits the body, and parses a declared one as JSON whatever its content type, which `curl -d` needs.

    That does not enable cross-site request forgery, because no cookie authorizes a request.
    """

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] == "GET":
            return await super().handle(scope, receive, send)
        context: ApiContext = scope["app"].state.context
        budget = context.file_body_budget if self.max_body_size else context.json_body_budget
        receiver = _BodyReceiver(receive, self.max_body_size or limits.MAX_JSON_BODY_BYTES, budget)
        receiver.check_size(int(Headers(scope=scope).get("content-length", 0)))
        try:
            await super().handle(scope, receiver, send)
        finally:
            receiver.close()

    def get_route_handler(self) -> RouteHandler:
        handle = super().get_route_handler()
        if self.body_field is None:
            return handle
        schema: TypeAdapter[Any] = TypeAdapter(self.body_field.field_info.annotation or object)

        def parse_body(body: bytes) -> Any:
            return parse_json_body(body, schema.validate_python) if body else None

        async def handle_as_json(request: Request) -> Response:
            body = await request.body()
            if len(body) <= limits.SMALL_BODY_BYTES:
                parsed_body = parse_body(body)
            else:
                parsed_body = await request.app.state.context.analysis_limiter.run(lambda: parse_body(body))
            return await handle(_ParsedRequest(request, body, parsed_body))

        return handle_as_json
