"""Middleware that serves a repeated GET from the cache, before routing and query validation."""

from starlette.types import ASGIApp, Receive, Scope, Send

from regime_service.api.cache.urls import UrlCache


class ResponseCacheMiddleware:
    """Sends the valid entry of `cache` for a request's URL, or else passes the request on."""

    def __init__(self, app: ASGIApp, cache: UrlCache) -> None:
        self._app, self._cache = app, cache

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "GET" and (entry := self._cache.find_entry(scope["path"], scope["query_string"])):
            scope["route"] = entry.route  # As FastAPI's router would have done; latency is labelled by route.
            await entry.response(scope, receive, send)
        else:
            await self._app(scope, receive, send)
