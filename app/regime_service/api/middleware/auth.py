"""Authentication by API key, and authorization by role."""

from collections.abc import Callable
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from regime_service.api.callers import Caller, current_caller
from regime_service.local import is_loopback
from regime_service.schemas import Key, Role
from regime_service.settings import Settings
from regime_service.store.keys import hash_secret
from regimes.errors import RegimesError

OPEN_PATHS = ("/", "/docs", "/openapi.json", "/healthz", "/readyz")
_ROLE_RANKS: dict[Role, int] = {"read": 1, "ingest": 2, "admin": 3}


def get_required_role(path: str) -> Role | None:
    """Return the lowest role that may access `path`, or None if it is public."""
    if path.startswith("/v1/admin"):
        return "ingest" if f"{path}/".startswith("/v1/admin/datasets/") else "admin"
    return None if path in OPEN_PATHS or path.startswith("/assets/") else "read"


class AuthMiddleware:
    """Checks the key before any of the body is read, and sets `request.user` to it, or to None if none was needed.

    `find_key` looks up a stored key by the hash of its secret.
    """

    def __init__(self, app: ASGIApp, settings: Settings, find_key: Callable[[str], Key | None]) -> None:
        self._app, self._find_key = app, find_key
        self._open_reads = is_loopback(settings.host) if settings.open_reads is None else settings.open_reads
        self._is_local_only = settings.open_reads is None and not settings.allowed_hosts
        self._checks_host = is_loopback(settings.host) or bool(settings.allowed_hosts)
        self._allowed_hosts = {_parse_host_name(host.encode()) or host for host in settings.allowed_hosts}
        self._environment_keys: dict[str, Key] = {}
        if settings.admin_key:
            digest = hash_secret(settings.admin_key.get_secret_value().encode())
            self._environment_keys[digest] = Key(id="environment", name="REGIMES_ADMIN_KEY", role="admin")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            key = scope["user"] = self._authorize_request(scope)
            current_caller.set(Caller(key.id if key else (scope["client"] or ("",))[0], receive))
        await self._app(scope, receive, send)

    def _authorize_request(self, scope: Scope) -> Key | None:
        role = get_required_role(scope["path"].removeprefix(scope.get("root_path", "")))
        if role is None:
            return None
        headers = dict(scope["headers"])
        if b"authorization" not in headers:
            if role != "read" or not self._open_reads or (self._is_local_only and _is_forwarded_from_remote(headers)):
                raise RegimesError(f"This route requires a key with the role `{role}`.", "missing_key", role=role)
            self._check_host(headers.get(b"host", b""))
            return None
        scheme, _, secret = headers[b"authorization"].partition(b" ")
        digest = hash_secret(secret.strip())
        key = self._environment_keys.get(digest) or self._find_key(digest)
        if key is None or scheme.lower() != b"bearer":
            raise RegimesError("The key is invalid or revoked.", "wrong_key")
        if _ROLE_RANKS[key.role] < _ROLE_RANKS[role]:
            message = f"This route requires the role `{role}`, and key {key.id} has `{key.role}`."
            raise RegimesError(message, "forbidden", role=role, key_id=key.id, key_role=key.role)
        return key

    def _check_host(self, header: bytes) -> None:
        """Prevent DNS rebinding, in which a web page reads a local service by resolving its own name to 127.0.0.1."""
        if self._checks_host:
            host = _parse_host_name(header)
            if host not in self._allowed_hosts and not is_loopback(host):
                message = f"The Host {host[:80]!r} is not allowed. Send a key, or add it to REGIMES_ALLOWED_HOSTS."
                raise RegimesError(message, "unknown_host", host=host[:80])


def _is_forwarded_from_remote(headers: dict[bytes, bytes]) -> bool:
    """Whether a proxy on this machine reports that the request came from another machine."""
    addresses = headers.get(b"x-forwarded-for") or headers.get(b"x-real-ip")
    return bool(addresses and not all(is_loopback(part.strip()) for part in addresses.decode("latin-1").split(",")))


@lru_cache(maxsize=64)
def _parse_host_name(header: bytes) -> str:
    try:
        return urlsplit(f"//{header.decode()}").hostname or ""
    except ValueError:
        return ""
