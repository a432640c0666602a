"""`ServiceHarness` served by uvicorn on a loopback port: real connections, with a clock that the test controls."""

import socket
import threading
from contextlib import contextmanager

import uvicorn

from tests.service.harness import ServiceHarness
from tests.service.subprocesses import ADMIN_HEADERS, create_http_client, wait_until


class LiveService(ServiceHarness):
    """A service that listens at `url`, and keeps its port across restarts."""

    port = 0

    def connect(self):
        listener = self._exit_stack.enter_context(socket.create_server(("127.0.0.1", self.port)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        # With uvicorn's default keep-alive, which equals the client's, a connection can close as it is reused.
        config = uvicorn.Config(
            self.app, log_config=None, ws="none", timeout_graceful_shutdown=0, timeout_keep_alive=75
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        self._exit_stack.callback(thread.join)
        self._exit_stack.callback(setattr, server, "should_exit", True)
        wait_until(lambda: server.started)
        self.reader = self._exit_stack.enter_context(create_http_client(self.url))
        self.admin = self._exit_stack.enter_context(create_http_client(self.url, ADMIN_HEADERS))

    @contextmanager
    def run_background_worker(self):
        """Run queued jobs on a background thread for the duration of the context."""
        stop = threading.Event()

        def run_jobs_until_stopped():
            while not stop.wait(0.02):
                self.run_jobs()

        worker = threading.Thread(target=run_jobs_until_stopped)
        worker.start()
        try:
            yield
        finally:
            stop.set()
            worker.join()
