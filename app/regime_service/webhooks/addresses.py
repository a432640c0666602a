"""Validation of webhook URLs and addresses. It makes no DNS lookup or connection, and no error contains a URL."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx

from regimes.errors import RegimesError

_MAX_URL_LENGTH = 2048
# Cloud metadata services, which serve credentials, use link-local addresses and these (AWS, Google, Alibaba, Azure).
_METADATA_ADDRESSES = {
    ip_address(text) for text in ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16")
}
_IPV4_EMBEDDING_NETWORKS = [ip_network(text) for text in ("::ffff:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")]


def check_address(text: str) -> None:
    """Reject link-local, metadata, unspecified and multicast IP addresses.

    Loopback and private addresses are allowed, because receivers are often on the operator's own network.
    """
    address = ip_address(text.partition("%")[0])
    if any(address in network for network in _IPV4_EMBEDDING_NETWORKS):
        address = IPv4Address(address.packed[-4:])
    elif isinstance(address, IPv6Address):
        address = address.sixtofour or address
    if address.is_link_local or address in _METADATA_ADDRESSES:
        raise RegimesError(
            f"{address} is a link-local or metadata address, which no webhook may use.",
            "invalid_url",
            reason="forbidden_address",
            address=str(address),
        )
    if address.is_unspecified or address.is_multicast:
        raise RegimesError(
            f"{address} is not a unicast address. For the local host, use 127.0.0.1.",
            "invalid_url",
            reason="non_unicast_address",
            address=str(address),
        )


def validate_url(text: str) -> httpx.URL:
    """Parse and check a webhook URL. A host name's addresses can change, so they are checked at each delivery."""
    if len(text) > _MAX_URL_LENGTH:
        raise RegimesError(
            f"A webhook's URL has at most {_MAX_URL_LENGTH:,} characters.",
            "invalid_url",
            reason="url_too_long",
            limit=_MAX_URL_LENGTH,
        )
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and (url.port is None or 0 < url.port < 2**16):
            if address := _parse_ip_literal(url.raw_host.decode()):
                check_address(address)
            return url
    raise RegimesError("`url` must be an HTTP or HTTPS URL such as https://example.com/hook.", "invalid_url")


def get_origin(text: str) -> str:
    """Return the scheme, host and port, which are safe to show. The path, query and password may contain a token."""
    url = httpx.URL(text)
    return f"{url.scheme}://{url.netloc.decode()}"


def _parse_ip_literal(host: str) -> str | None:
    if ":" in host:
        return host
    try:
        # Like a resolver, this also accepts a single integer, octal and hexadecimal.
        return socket.inet_ntoa(socket.inet_aton(host.removesuffix(".")))
    except OSError:
        return None
