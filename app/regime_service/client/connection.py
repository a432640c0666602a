"""The HTTP connection: its address and key, and the conversion of replies to values or exceptions."""

import os
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import httpx
from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from regime_service.client.errors import ServiceError, StaleError, UnreachableError
from regime_service.errors import format_validation_errors
from regime_service.local import ADMIN_KEY_FILE, DEFAULT_DATA_DIRECTORY, is_loopback
from regime_service.schemas import Problem
from regime_service.spec import NAME_PATTERN
from regimes.errors import RegimesError

DEFAULT_URL = "http://127.0.0.1:8000"


class ServiceConnection:
    """An authenticated HTTP session with the service. The parameters are those of `Client`."""

    def __init__(self, url: str | None, key: str | None, timeout: float) -> None:
        address = _parse_url(url or os.environ.get("REGIMES_URL") or DEFAULT_URL)
        key = key or os.environ.get("REGIMES_KEY") or os.environ.get("REGIMES_ADMIN_KEY")
        is_local = is_loopback(address.host)
        self.url = str(address).rstrip("/")
        self._key_file = _KeyFileAuth() if is_local and not key else None
        self.http = httpx.Client(
            base_url=address,
            headers={"Authorization": _format_authorization(key)} if key else None,
            auth=self._key_file,
            timeout=timeout,
            # An explicit transport ignores proxy variables, so loopback requests and their key stay on this machine.
            transport=httpx.HTTPTransport() if is_local else None,
        )

    def send_request[T](
        self,
        reply_type: type[T],
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """Send a request and parse its reply. `body` is sent unchanged if it is bytes, and otherwise as JSON."""
        is_file = isinstance(body, bytes)
        with self.translate_transport_errors():
            response = self.http.request(
                method,
                path,
                params=encode_query(query or {}),
                content=body if body is None or isinstance(body, bytes) else to_json(body),
                headers={
                    "Content-Type": "application/octet-stream" if is_file else "application/json",
                    **(headers or {}),
                },
            )
            self.raise_for_problem(response)
        return self.parse_content(reply_type, response.content or b"null")

    def parse_content[T](self, reply_type: type[T], content: bytes | str) -> T:
        try:
            value: T = _get_type_adapter(reply_type).validate_json(content)  # type: ignore[arg-type]
        except ValidationError as error:
            raise self.build_unexpected_reply_error(format_validation_errors(error.errors()[:1])) from None
        return value

    @contextmanager
    def translate_transport_errors(self) -> Iterator[None]:
        """Convert serialization and network errors to `RegimesError`."""
        try:
            yield
        except (PydanticSerializationError, UnicodeEncodeError) as error:
            raise RegimesError(f"A value cannot be serialized: {error}.", reason="unserializable_value") from error
        except httpx.RequestError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise UnreachableError(
                f"No reply from {self.url}: {cause}. Start the service with `regimes serve`, or set REGIMES_URL."
            ) from error

    def raise_for_problem(self, response: httpx.Response) -> None:
        """Raise `ServiceError` unless `response` is a success."""
        if response.is_success:
            return
        try:
            problem = Problem.model_validate_json(response.read())
        except ValidationError:
            raise self.build_unexpected_reply_error(
                f"{response.status_code} {response.reason_phrase}.", response.status_code
            ) from None
        error = self._build_service_error(problem, response.status_code)
        error.reason, error.fields = problem.reason or problem.code, dict[str, Any](problem.fields)
        error.field_errors = problem.errors
        raise error

    def _build_service_error(self, problem: Problem, status: int) -> ServiceError:
        cause = problem.cause or problem.detail
        if problem.last_good:
            return StaleError(cause, problem.last_good)
        if problem.code == "missing_key":
            cause += " Set REGIMES_KEY."
        elif problem.code == "wrong_key" and self._key_file:
            cause += f" It was read from {self._key_file.path}: set REGIMES_KEY to use another."
        return ServiceError(cause, problem.code, status, [detail.to_remedy() for detail in problem.remedy_details])

    def build_unexpected_reply_error(self, detail: str, status: int = 200) -> ServiceError:
        return ServiceError(f"{self.url} did not reply as this release of the service does: {detail}", status=status)


class _KeyFileAuth(httpx.Auth):
    """Authenticate with the local data directory's admin key, for admin routes and after a 401 reply."""

    def __init__(self) -> None:
        self.path = Path(os.environ.get("REGIMES_HOME") or DEFAULT_DATA_DIRECTORY).expanduser() / ADMIN_KEY_FILE

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response]:
        if "/v1/admin/" not in request.url.path and (yield request).status_code != 401:
            return
        try:
            request.headers["Authorization"] = _format_authorization(
                self.path.read_text(encoding="ascii", errors="replace")
            )
        except OSError:
            request.headers.pop("Authorization", None)
        yield request


def validate_path_segment(name: str) -> str:
    """Return `name` if it is safe in a URL path. Quoting is not enough: `..` and `%2F` are resolved before routing."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise RegimesError(
            f"{name!r:.80} is not a valid name. Use up to 64 letters, digits, `_`, `.` and `-`, starting with a letter "
            "or digit.",
            "invalid_name",
            name=name[:80],
        )
    return name


def encode_query(query: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `query` to URL parameters, omitting None and False."""
    return {
        name: to_jsonable_python(value) for name, value in query.items() if value is not None and value is not False
    }


def _parse_url(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip())
        is_valid = not (address.userinfo or address.query or address.fragment) and (address.port or 0) < 2**16
        if address.scheme in ("http", "https") and address.host and is_valid:
            return address
    except httpx.InvalidURL, UnicodeError:
        pass
    # The message omits the URL, which may contain a password.
    raise RegimesError(
        f"Write the service's URL like {DEFAULT_URL}, with no password or query.",
        "invalid_setting",
        reason="invalid_url",
    )


def _format_authorization(key: str) -> str:
    if not re.fullmatch(r"[ -~]+", key.strip()):
        raise RegimesError(
            "The key is blank or contains an invalid character. Copy it again.", "wrong_key", reason="malformed_key"
        )
    return f"Bearer {key.strip()}"


@cache
def _get_type_adapter(reply_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(reply_type)
