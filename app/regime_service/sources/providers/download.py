"""HTTP GET with limits on time and size, which keeps an API key out of logs and errors."""

import asyncio
import logging
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import httpx
from pydantic import SecretStr

from regime_service.sources.providers.references import ProviderError

_READ_TIMEOUT_SECONDS = 30.0
_MAX_REDIRECTS = 5
_API_KEY_PATTERN = re.compile(r"api_key=[^&\s\"']+")


@dataclass(frozen=True)
class DownloadLimits:
    """Limits on a whole download, after decompression, so that a slow or compressed response cannot evade them."""

    timeout_seconds: float
    max_bytes: int


@dataclass(frozen=True, repr=False)
class DownloadResponse:
    status: int
    body: bytes
    retry_after: float | None

    def to_error(self, provider: str) -> ProviderError:
        if self.status == httpx.codes.TOO_MANY_REQUESTS:
            return ProviderError(
                f"{provider} is limiting requests (HTTP 429).",
                "provider_rate_limited",
                provider=provider,
                retry_after=self.retry_after,
            )
        return ProviderError(
            f"{provider} returned HTTP {self.status}.",
            reason="provider_http_error",
            provider=provider,
            status=self.status,
            retry_after=self.retry_after,
        )


class _Failure(NamedTuple):
    reason: str
    description: str  # completes a sentence that starts with the provider's name


def _redact_api_key(record: logging.LogRecord) -> bool:
    redacted, match_count = _API_KEY_PATTERN.subn("api_key=***", record.getMessage())
    if match_count:
        record.msg, record.args = redacted, ()
    return True


# httpx logs each URL at INFO, and httpcore a redirect's target at DEBUG.
for _logger in ("httpx", "httpcore.http11"):
    logging.getLogger(_logger).addFilter(_redact_api_key)


def download_url(
    provider: str,
    url: str,
    limits: DownloadLimits,
    query: dict[str, str] | None = None,
    api_key: SecretStr | None = None,
) -> DownloadResponse:
    """Return the response, whatever its status. A request with `api_key` follows no redirect."""
    # Only a coroutine can be cancelled during a read. A separate thread avoids any event loop of the caller.
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(asyncio.run, _try_download(url, limits, query or {}, api_key)).result()
    if isinstance(result, _Failure):
        raise ProviderError(f"{provider} {result.description}.", reason=result.reason, provider=provider)
    return result


async def _try_download(
    url: str, limits: DownloadLimits, query: dict[str, str], api_key: SecretStr | None
) -> DownloadResponse | _Failure:
    """Return a failure rather than raise it, because httpx's exceptions and frames contain the URL with its key."""
    try:
        async with asyncio.timeout(limits.timeout_seconds):
            return await _follow_redirects(url, limits.max_bytes, query, api_key)
    except TimeoutError:
        return _Failure("download_timeout", f"did not finish responding within {limits.timeout_seconds:g} seconds")
    except httpx.TimeoutException:
        return _Failure("download_stalled", f"sent no data for {_READ_TIMEOUT_SECONDS:g} seconds")
    except httpx.ConnectError:
        return _Failure(
            "provider_unreachable", "could not be reached: check the server's network, proxy and certificates"
        )
    except Exception:
        return _Failure("invalid_http_response", "sent an incomplete or invalid response")


async def _follow_redirects(
    url: str, max_bytes: int, query: dict[str, str], api_key: SecretStr | None
) -> DownloadResponse | _Failure:
    key_parameter = {"api_key": api_key.get_secret_value()} if api_key else {}
    async with httpx.AsyncClient(timeout=_READ_TIMEOUT_SECONDS, verify=_get_ssl_context()) as client:
        request = client.build_request("GET", url, params={**query, **key_parameter} or None)
        for _ in range(_MAX_REDIRECTS + 1):
            # httpx would read a redirect's body, however long, if it followed them itself.
            response = await client.send(request, stream=True)
            if response.next_request is None or api_key:
                return await _read_response(response, max_bytes)
            await response.aclose()
            request = response.next_request
    return _Failure("too_many_redirects", f"redirected more than {_MAX_REDIRECTS} times")


async def _read_response(response: httpx.Response, max_bytes: int) -> DownloadResponse | _Failure:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > max_bytes:
            return _Failure("response_too_large", f"sent more than the limit of {max_bytes:,} bytes")
    retry_after = response.headers.get("Retry-After", "")
    return DownloadResponse(
        response.status_code, bytes(body), float(retry_after) if re.fullmatch(r"[0-9]{1,5}", retry_after) else None
    )


@cache
def _get_ssl_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()
