"""Blocks the test run, and the processes that it starts, from reaching any host but loopback."""

import ipaddress
import socket
from urllib.parse import urlsplit

import curl_cffi

# Recorded as well as raised, because the code under test may catch the error.
blocked_hosts = []


class ExternalHostError(OSError):
    pass


def is_local(host):
    host = host.decode() if isinstance(host, bytes) else host
    if host in (None, "", "localhost"):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _check_host(host):
    if not is_local(host):
        blocked_hosts.append(host)
        raise ExternalHostError(f"Tests may not reach {host!r}: use the fakes in tests/fakes.py.")


def _check_address(address):
    if isinstance(address, tuple):
        _check_host(address[0])


def _check_transfer(curl, *_, **__):
    url = getattr(curl, "guarded_url", "")
    url = url.decode() if isinstance(url, bytes) else url
    _check_host(urlsplit(url).hostname or url)


def _record_url(curl, option, value):
    if option == curl_cffi.CurlOpt.URL:
        curl.guarded_url = value


_CHECKS = [
    (socket.socket, "connect", lambda _, address: _check_address(address)),
    (socket.socket, "connect_ex", lambda _, address: _check_address(address)),
    (socket.socket, "sendto", lambda *arguments: _check_address(arguments[-1])),
    (socket, "getaddrinfo", lambda host, *_, **__: _check_host(host)),
    (socket, "gethostbyname", _check_host),
    (socket, "gethostbyname_ex", _check_host),
    # libcurl opens its own sockets.
    (curl_cffi.Curl, "setopt", _record_url),
    (curl_cffi.Curl, "perform", _check_transfer),
    (curl_cffi.AsyncCurl, "add_handle", lambda _, curl: _check_transfer(curl)),
]


def _wrap_with_check(original, check):
    def checked_call(*arguments, **options):
        check(*arguments, **options)
        return original(*arguments, **options)

    return checked_call


def install_guard(patch):
    """Install the guard. Return the socket of the unreachable proxy, which must stay open to reserve its port."""
    for owner, name, check in _CHECKS:
        patch.setattr(owner, name, _wrap_with_check(getattr(owner, name), check))
    # Bound but not listening: a child process's HTTP client is refused there, before it looks up any name.
    proxy_socket = socket.socket()
    proxy_socket.bind(("127.0.0.1", 0))
    proxy = f"http://127.0.0.1:{proxy_socket.getsockname()[1]}"
    settings = {"http_proxy": proxy, "https_proxy": proxy, "all_proxy": proxy, "no_proxy": "localhost,127.0.0.1,::1"}
    for name, value in settings.items():
        patch.setenv(name, value)
        patch.setenv(name.upper(), value)
    return proxy_socket
