"""Paths and host checks shared by a service and a client on the same machine."""

from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path

DEFAULT_DATA_DIRECTORY = Path("~/.regimes")
ADMIN_KEY_FILE = "admin.key"


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """Whether `host` is `localhost` or a loopback IP address."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
