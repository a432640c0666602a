"""The outermost request handling: request ids, the access log, latency metrics and unhandled errors."""

import logging
import re
import secrets
import time
from itertools import count

from prometheus_client import Histogram
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from regime_service import logs
from regime_service.api.problems import build_problem_response
from regime_service.errors import format_error
from regimes.errors import RegimesError

log = logging.getLogger("regime_service.api")

_SLOW_REQUEST_SECONDS = 1.0
_REQUEST_ID_PATTERN = re.compile(rb"[\w.-]{1,64}")


class RequestLogMiddleware:
    """Gives each request an id, records its outcome, and converts an unhandled error to a problem document."""

    def __init__(self, app: ASGIApp, latency: Histogram) -> None:
        self._app, self._latency = app, latency
        self._request_ids = map(f"{secrets.token_hex(4)}-{{}}".format, count(1))
        self._labelled_histograms: dict[tuple[str, int], Histogram] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, status = time.perf_counter(), 0
        header = dict(scope["headers"]).get(b"x-request-id")
        request_id = header.decode() if header and _REQUEST_ID_PATTERN.fullmatch(header) else next(self._request_ids)
        logs.request_id.set(request_id)

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                extra_headers = (b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message.get("headers", ()), *extra_headers]
                self._record_request(scope, status, time.perf_counter() - start_time)
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except ClientDisconnect:
            log.info("%s %.200r was cancelled: the client disconnected", scope["method"], scope["path"])
        except Exception as error:
            if not isinstance(error, RegimesError):
                log.exception("%s %r failed: %s", scope["method"], scope["path"], format_error(error))
            if not status:
                await build_problem_response(error)(scope, receive, send_with_headers)

    def _record_request(self, scope: Scope, status: int, seconds: float) -> None:
        labels = getattr(scope.get("route"), "path", "other"), status
        if labels not in self._labelled_histograms:
            self._labelled_histograms[labels] = self._latency.labels(*labels)
        self._labelled_histograms[labels].observe(seconds)
        # Fast, successful reads arrive at thousands per second, so they are counted but not logged.
        is_failure = status >= 400 and scope["path"] != "/readyz"
        if scope["method"] != "GET" or seconds > _SLOW_REQUEST_SECONDS or is_failure:
            fields = {"status": status, "ms": round(1000 * seconds, 1), "key": getattr(scope.get("user"), "id", None)}
            log.info("%s %.200r %d", scope["method"], scope["path"], status, extra={"fields": fields})
