import shutil
import socket
import ssl
import subprocess

import pytest

from regime_service.webhooks import transport
from regimes.errors import RegimesError
from tests.service.conftest import require_program
from tests.service.webhook_receiver import URL_TOKEN, run_webhook_receiver

SECRET = "whsec_" + "abcd" * 8


def send_request(url):
    return transport.send_signed_request(url, [SECRET], "msg_1", b"{}")


def test_request_is_signed_and_keeps_its_host_query_and_password():
    with run_webhook_receiver() as receiver:
        host = f"localhost:{receiver.server_port}"
        assert send_request(f"http://me:p%40ss@{host}/a%2Fb?c=d")[:2] == (200, None)
    (request,) = receiver.received
    assert request.is_signed_with(SECRET) and not request.is_signed_with("whsec_" + "dcba" * 8)
    assert (request.path, request.headers["host"], request.headers["authorization"]) == (
        "/a%2Fb?c=d",
        host,
        "Basic bWU6cEBzcw==",
    )


def test_redirect_is_not_followed():
    with (
        run_webhook_receiver() as redirect_target,
        run_webhook_receiver([(307, {"Location": redirect_target.url})]) as receiver,
    ):
        assert send_request(receiver.url).error.code == "redirect_not_followed"
    assert not redirect_target.received


@pytest.mark.parametrize("reply", ["hang", "slow_header", "drop", "malformed", "endless_headers", 404])
def test_invalid_response_fails_without_leaking_the_token(reply, monkeypatch, caplog):
    is_slow = reply in ("hang", "slow_header")
    monkeypatch.setattr(transport, "TIMEOUT_SECONDS", 0.3 if is_slow else 60)
    caplog.set_level("INFO")
    with run_webhook_receiver([reply]) as receiver:
        error = send_request(receiver.url).error
    assert (error.code == "timeout") == is_slow and URL_TOKEN not in error + caplog.text


def test_endless_response_body_is_not_read():
    with run_webhook_receiver(["endless_body"]) as receiver:
        assert send_request(receiver.url)[:2] == (200, None)


def test_resolved_addresses_are_checked_before_sending(monkeypatch):
    def reject_address(address):
        raise RegimesError(f"Not {address}.")

    monkeypatch.setattr(transport, "check_address", reject_address)
    with run_webhook_receiver() as receiver:
        assert send_request(f"http://localhost:{receiver.server_port}/").error in ("Not 127.0.0.1.", "Not ::1.")
    assert not receiver.received


def test_closed_port_is_reported_as_a_connection_failure():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert send_request(f"http://127.0.0.1:{unused.getsockname()[1]}/").error.code == "connection_failed"


def test_certificate_must_be_trusted_and_match_the_host(tmp_path, monkeypatch):
    require_program(shutil.which("openssl"), "OpenSSL")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*command.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setattr(transport, "_get_ssl_context", transport._get_ssl_context.__wrapped__)
    with run_webhook_receiver(tls=tls) as receiver:
        assert "certificate" in send_request(f"https://localhost:{receiver.server_port}/").error
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert "certificate" in send_request(f"https://127.0.0.1:{receiver.server_port}/").error
        assert send_request(f"https://localhost:{receiver.server_port}/").error is None
