"""A mock webhook receiver on loopback, with signature verification per the Standard Webhooks specification."""

import base64
import hmac
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar, NamedTuple

from regime_service import processes
from regime_service.webhooks import transport

URL_TOKEN = "token-in-the-path"


class ReceivedRequest(NamedTuple):
    path: str
    headers: dict
    body: bytes
    reply: object

    @property
    def event(self):
        return json.loads(self.body)

    def is_signed_with(self, secret):
        signed = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}.".encode() + self.body
        digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
        return f"v1,{base64.b64encode(digest).decode()}" in self.headers["webhook-signature"].split(" ")


class WebhookReceiver(ThreadingHTTPServer):
    """Records requests, and handles each according to the next of `replies`, or else with status 200.

    A reply is a status, a (status, headers) pair, or the name of a fault in `_WebhookRequestHandler.FAULTS`.
    """

    def __init__(self, replies):
        super().__init__(("127.0.0.1", 0), _WebhookRequestHandler)
        self.replies, self.received, self.lock = iter(replies), [], threading.Lock()
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/{URL_TOKEN}"

    @property
    def accepted_events(self):
        return [request.event for request in self.received if request.reply == 200]


class _WebhookRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        content_length = int(self.headers["content-length"])
        with suppress(OSError):
            if len(body := self.rfile.read(content_length)) < content_length:
                return
            with self.server.lock:
                reply = next(self.server.replies, 200)
                headers = {name.lower(): value for name, value in self.headers.items()}
                self.server.received.append(ReceivedRequest(self.path, headers, body, reply))
            if isinstance(reply, str):
                return self.FAULTS[reply](self)
            status, headers = reply if isinstance(reply, tuple) else (reply, {})
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(f"You asked for {self.path}".encode())

    def wait_for_disconnect(self):
        self.rfile.read(1)

    def close_connection_without_reply(self):
        pass

    def send_malformed_response(self):
        self.wfile.write(f"{self.path}\r\n\r\n".encode())

    def send_header_slowly(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nslow: ")
        while not threading.Event().wait(0.02):
            self.wfile.write(b"x")

    def send_endless_body(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            self.wfile.write(b"x" * 65536)

    def send_endless_headers(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n")
        while True:
            self.wfile.write(b"more: " + b"x" * 1000 + b"\r\n")

    def log_message(self, *_):
        pass

    FAULTS: ClassVar = {
        "hang": wait_for_disconnect,
        "drop": close_connection_without_reply,
        "malformed": send_malformed_response,
        "slow_header": send_header_slowly,
        "endless_body": send_endless_body,
        "endless_headers": send_endless_headers,
    }


@contextmanager
def run_webhook_receiver(replies=(), tls=None):
    with WebhookReceiver(replies) as receiver:
        if tls:
            receiver.socket = tls.wrap_socket(receiver.socket, server_side=True)
        thread = threading.Thread(target=receiver.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield receiver
        finally:
            receiver.shutdown()
            thread.join()


def run_worker_with_short_timeout(settings):
    """Run a worker with a delivery timeout of 1 second, so that a hung request ends even without a kill."""
    transport.TIMEOUT_SECONDS = 1
    processes.run_worker(settings)
