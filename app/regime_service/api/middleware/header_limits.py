"""Size and time limits on the request line and headers, which uvicorn's httptools protocol does not enforce.

ASGI middleware cannot enforce them, because it is called only after all headers have arrived.
"""

import asyncio
from contextlib import suppress
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from regime_service import limits

_HEADERS_TOO_LARGE_RESPONSE = (
    b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n"
    b"The URL and headers exceed %d KiB, which is the limit." % (limits.MAX_HEADER_BYTES >> 10)
)


class HeaderLimitProtocol(asyncio.Protocol):
    """Wraps uvicorn's protocol, and uses a second parser to find where each request's headers end."""

    def __init__(self, **arguments: Any) -> None:
        self._http_protocol, self._parser = AutoHTTPProtocol(**arguments), HttpRequestParser(self)
        self._is_reading_headers, self._header_bytes = True, 0
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        self._start_timer()
        self._http_protocol.connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        self._http_protocol.connection_lost(exc)
        del self._parser  # Breaks a reference cycle.

    def pause_writing(self) -> None:
        self._http_protocol.pause_writing()

    def resume_writing(self) -> None:
        self._http_protocol.resume_writing()

    def data_received(self, data: bytes) -> None:
        allowed_bytes = limits.MAX_HEADER_BYTES - self._header_bytes if self._is_reading_headers else len(data)
        if self._is_reading_headers:
            self._header_bytes += min(allowed_bytes, len(data))
        with suppress(HttpParserError, HttpParserUpgrade):  # uvicorn responds to these.
            self._parser.feed_data(data[:allowed_bytes])
        self._http_protocol.data_received(data[:allowed_bytes])
        if self._transport.is_closing():
            return
        if self._header_bytes >= limits.MAX_HEADER_BYTES:
            self._transport.write(_HEADERS_TOO_LARGE_RESPONSE)
            self._transport.close()
        elif len(data) > allowed_bytes:
            self.data_received(data[allowed_bytes:])
        elif self._header_bytes and self._timer is None:
            self._start_timer()

    def on_headers_complete(self) -> None:
        self._is_reading_headers, self._header_bytes = False, 0
        self._stop_timer()

    def on_message_complete(self) -> None:
        self._is_reading_headers = True

    def _start_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(limits.IDLE_TIMEOUT_SECONDS, self._transport.close)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
