"""Tests of the network guard. They declare their own loopback server external, so nothing is sent to another host."""

import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import curl_cffi
import httpx
import pytest
import requests

from tests import network
from tests.fakes import serve_http

CLIENTS = {
    "httpx": httpx.get,
    "requests": requests.get,
    "curl_cffi": curl_cffi.get,
}
CHILD_SCRIPT = """
import sys, urllib.request, curl_cffi, httpx
for get in (urllib.request.urlopen, httpx.get, curl_cffi.get):
    try:
        get(sys.argv[1])
    except Exception:
        print("refused")
"""


@pytest.fixture
def server():
    requested_paths = []
    with serve_http(lambda path, query: (requested_paths.append(path), (200, b"ok", {}))[1]) as url:
        yield url, requested_paths


@pytest.mark.parametrize(
    ("host", "local"),
    [
        ("127.0.0.1", True),
        ("::1", True),
        (b"localhost", True),
        ("192.0.2.1", False),
        ("2001:db8::1", False),
        ("provider.invalid", False),
        ("127.0.0.1.invalid", False),
    ],
)
def test_only_loopback_is_local(host, local):
    assert network.is_local(host) is local


@pytest.mark.parametrize("client", CLIENTS)
def test_http_client_reaches_only_local_hosts(server, monkeypatch, client):
    url, requested_paths = server
    assert CLIENTS[client](url).text == "ok"
    monkeypatch.setattr(network, "is_local", lambda host: False)
    with pytest.raises(Exception, match="may not reach"):
        CLIENTS[client](url)
    assert len(requested_paths) == 1
    assert network.blocked_hosts.pop() == "127.0.0.1"


@pytest.mark.parametrize("call", ["connect", "connect_ex", "sendto"])
def test_raw_socket_is_blocked(server, monkeypatch, call):
    monkeypatch.setattr(network, "is_local", lambda host: False)
    address = ("127.0.0.1", urlsplit(server[0]).port)
    with socket.socket() as raw_socket, pytest.raises(network.ExternalHostError):
        getattr(raw_socket, call)(*((b"", address) if call == "sendto" else (address,)))
    assert network.blocked_hosts.pop() == "127.0.0.1"


@pytest.mark.parametrize("exempt", [True, False])
def test_child_process_reaches_only_exempt_hosts(server, exempt):
    url, requested_paths = server
    environment = {name: value for name, value in os.environ.items() if exempt or name.lower() != "no_proxy"}
    child = subprocess.run([sys.executable, "-c", CHILD_SCRIPT, url], env=environment, capture_output=True, text=True)
    assert (len(requested_paths), child.stdout.count("refused")) == ((3, 0) if exempt else (0, 3))
