"""Run the `regimes` command in subprocesses, for tests and benchmarks."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx

ADMIN_KEY = "an-admin-key-for-tests"
ADMIN_HEADERS = {"Authorization": f"Bearer {ADMIN_KEY}"}


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` and return its first truthy result. HTTP transport errors count as false."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if value := condition():
                return value
        time.sleep(0.02)
    raise TimeoutError(f"Condition is still false after {timeout_seconds} s: {condition}")


def read_terminal_output(parent_fd):
    """Read a pseudo-terminal until every process has closed its other end, and close it."""
    output = b""
    with suppress(OSError):
        while chunk := os.read(parent_fd, 4096):
            output += chunk
    os.close(parent_fd)
    return output


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def create_http_client(url, headers=None):
    """Create a client for plain HTTP. `verify=False` saves the time of loading certificates."""
    return httpx.Client(base_url=url, headers=headers, timeout=120, verify=False)


@contextmanager
def run_cli_process(home, *arguments, **settings):
    """Run `regimes ARGUMENTS` in a new process group. Its output is appended to `home/output.log`."""
    home.mkdir(parents=True, exist_ok=True)
    values = {"home": home, "admin_key": ADMIN_KEY, **settings}
    environment = os.environ | {f"REGIMES_{name.upper()}": str(value or "") for name, value in values.items()}
    with (home / "output.log").open("ab") as output:
        command = [sys.executable, "-m", "regime_service", *arguments]
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@dataclass
class ServerProcess:
    url: str
    process: subprocess.Popen
    admin: httpx.Client

    def wait_for_job(self, job):
        def find_finished_job():
            state = self.admin.get(f"/v1/admin/jobs/{job['id']}").json()
            return state if state.get("finished_at") else None

        return wait_until(find_finished_job)


@contextmanager
def run_server(home, *arguments, port=None, ready_path="/readyz", **settings):
    """Run `regimes serve`, and yield once a GET of `ready_path` succeeds."""
    port = port or find_free_port()
    url = f"http://127.0.0.1:{port}"
    with (
        run_cli_process(home, "serve", "--port", str(port), *arguments, **settings) as process,
        create_http_client(url, ADMIN_HEADERS) as admin,
    ):
        wait_until(lambda: process.poll() is not None or admin.get(ready_path).is_success)
        assert process.poll() is None, (home / "output.log").read_text()
        yield ServerProcess(url, process, admin)
