"""Sends one signed webhook request. Errors contain neither the URL's path nor the response body."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache
from typing import NamedTuple

import httpx
from standardwebhooks import Webhook

from regime_service.store.database import get_utc_now
from regime_service.webhooks.addresses import check_address
from regimes.errors import Note, RegimesError

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 15.0  # for a whole request, however slowly the response arrives
_CONNECT_TIMEOUT_SECONDS = 3  # for each of a host's addresses but the last


class SendResult(NamedTuple):
    """The result of one request. `status` is None if there was no HTTP response, and `error` is None on success."""

    status: int | None
    error: Note | None
    seconds: float
    retry_after: float = 0  # seconds, from the Retry-After header


def send_signed_request(url: str, secrets: Sequence[str], message_id: str, body: bytes) -> SendResult:
    """POST `body` with a Standard Webhooks signature by each of `secrets`. Failures are returned, not raised."""
    now, started = get_utc_now(), time.monotonic()
    headers = {
        "content-type": "application/json",
        "user-agent": "regimes",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(Webhook(secret).sign(message_id, now, body) for secret in secrets),
    }
    try:
        response = asyncio.run(asyncio.wait_for(_post_request(httpx.URL(url), headers, body), TIMEOUT_SECONDS))
    except Exception as error:
        return SendResult(None, _describe_failure(error), time.monotonic() - started)
    hint = " Redirects are not followed: give the final URL." if response.has_redirect_location else ""
    message = f"The receiver replied {response.status_code}.{hint}"
    code = "redirect_not_followed" if response.has_redirect_location else "error_status"
    status_error = None if response.is_success else Note(message, code, status=response.status_code)
    retry_after = _parse_retry_after(response.headers.get("retry-after", ""))
    return SendResult(response.status_code, status_error, time.monotonic() - started, retry_after)


def _parse_retry_after(header: str) -> float:
    """Return the seconds that `header` gives as a number or as an HTTP date, or 0 if it is invalid."""
    with suppress(ValueError, TypeError, OverflowError):
        return float(header) if header.isdecimal() else (parsedate_to_datetime(header) - get_utc_now()).total_seconds()
    return 0


async def _post_request(url: httpx.URL, headers: dict[str, str], body: bytes) -> httpx.Response:
    """Check every address of the host, then try each in turn. The response body is never read."""
    host = url.raw_host.decode()
    address_info = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(socket_address[0]) for *_, socket_address in address_info))
    for address in addresses:
        check_address(address)

    async def post_to_address(address: str, connect_timeout: float | None) -> httpx.Response:
        # Connect to the checked address, because a second DNS lookup could return another.
        request = httpx.Request(
            "POST",
            url.copy_with(host=address),
            headers={"host": url.netloc.decode(), **headers},
            content=body,
            extensions={"sni_hostname": host, "timeout": {"connect": connect_timeout}},
        )
        if url.userinfo:
            request = next(httpx.BasicAuth(url.username, url.password).auth_flow(request))
        # A bare transport follows no redirect, uses no proxy and logs no URL.
        async with httpx.AsyncHTTPTransport(verify=_get_ssl_context()) as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()
            return response

    for address in addresses[:-1]:
        with suppress(httpx.ConnectError, httpx.ConnectTimeout):
            return await post_to_address(address, _CONNECT_TIMEOUT_SECONDS)
    return await post_to_address(addresses[-1], None)


@cache
def _get_ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


def _describe_failure(error: Exception) -> Note:
    match error:
        case RegimesError():
            return Note(error.cause, error.reason, error.remedies, **error.fields)
        case TimeoutError():
            return Note(f"No reply within {TIMEOUT_SECONDS:g} seconds.", "timeout", timeout_seconds=TIMEOUT_SECONDS)
        case socket.gaierror() | UnicodeError():
            return Note("The host name could not be resolved.", "host_not_found")
        case httpx.ConnectError():
            detail = str(error).rstrip(".") or "the connection was closed"
            return Note(f"Cannot connect: {detail}.", "connection_failed", detail=detail)
        case httpx.TransportError() | OSError():
            return Note("The connection ended without a valid HTTP reply.", "invalid_http_response")
    error_type = type(error).__name__
    log.error("A webhook request failed with %s", error_type)
    return Note(f"An unexpected {error_type}.", "unexpected_error", error_type=error_type)
