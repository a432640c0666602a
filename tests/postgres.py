"""Temporary PostgreSQL and PgBouncer servers on loopback, started from the installed binaries."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil
import psycopg

from tests.service.subprocesses import find_free_port, wait_until


def find_postgres_bin_directory():
    """Return the directory of `initdb`, or None. On Debian it is not on the PATH."""
    on_path = shutil.which("initdb")
    candidates = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return candidates[-1].parent if candidates else None


def find_pgbouncer_binary():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class PostgresServer:
    def __init__(self, directory, durable):
        self.port, self.password = find_free_port(), secrets.token_urlsafe(16)
        self._data_directory, self._durable, self._database_numbers = directory / "data", durable, count()
        # PostgreSQL refuses to run as root.
        self._user_options = {"user": "nobody", "cwd": directory} if os.geteuid() == 0 else {}
        (directory / "password").write_text(self.password)
        if self._user_options:
            shutil.chown(directory, "nobody")
            shutil.chown(directory / "password", "nobody")
        options = ["-U", "regimes", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "--no-sync"]
        self._run_program(
            "initdb", *options, "--pwfile", directory / "password", self._data_directory, **self._user_options
        )

    def _run_program(self, name, *arguments, **options):
        result = subprocess.run(
            [find_postgres_bin_directory() / name, *arguments], capture_output=True, text=True, check=False, **options
        )
        assert result.returncode == 0, result.stderr

    def start(self):
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-c", f"fsync={self._durable}"]
        with (self._data_directory.parent / "log").open("ab") as log:
            command = [find_postgres_bin_directory() / "postgres", "-D", self._data_directory, *options]
            self._server = subprocess.Popen(command, stdout=log, stderr=log, **self._user_options)
        wait_until(lambda: self._accepts_connections(self._server, self._build_url("postgres")))

    def stop(self):
        """Stop as in a crash: no checkpoint is written, and open connections are dropped."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    @contextmanager
    def stop_temporarily(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def suspend_temporarily(self):
        """Suspend the server's processes, so that connections stay open but get no response."""
        server = psutil.Process(self._server.pid)
        server.suspend()
        children = server.children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.suspend()
        try:
            yield
        finally:
            for process in (*children, server):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def create_database(self):
        """Create an empty database and return its URL."""
        name = f"home_{next(self._database_numbers)}"
        with psycopg.connect(self._build_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._build_url(name)

    @contextmanager
    def run_pgbouncer(self, url):
        """Start a PgBouncer with default settings, and yield its URL for the database at `url`."""
        port, directory, name = find_free_port(), self._data_directory.parent, url.rpartition("/")[2]
        (directory / "users.txt").write_text(f'"regimes" "{self.password}"\n')
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\n{name} = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_file = {directory / 'users.txt'}\n"
        )
        for file in ("users.txt", "pgbouncer.ini") if self._user_options else ():
            shutil.chown(directory / file, "nobody")
        with (directory / "log").open("ab") as log:
            pool = subprocess.Popen(
                [find_pgbouncer_binary(), directory / "pgbouncer.ini"], stderr=log, **self._user_options
            )
        try:
            pooled_url = url.replace(f":{self.port}/", f":{port}/")
            wait_until(lambda: self._accepts_connections(pool, pooled_url))
            yield pooled_url
        finally:
            pool.kill()
            pool.wait()

    def _build_url(self, name):
        return f"postgresql://regimes:{self.password}@127.0.0.1:{self.port}/{name}"

    def _accepts_connections(self, process, url):
        assert process.poll() is None, (self._data_directory.parent / "log").read_text()
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True


@contextmanager
def run_postgres(*, durable=False):
    """Yield a running server. Unless `durable`, it runs without fsync, which is safe against process crashes only."""
    with tempfile.TemporaryDirectory(prefix="regimes-postgres-") as directory:
        server = PostgresServer(Path(directory), durable)
        server.start()
        try:
            yield server
        finally:
            server.stop()
