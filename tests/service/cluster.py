"""API and worker processes that share one database, for tests that start, kill and restart them.

They run the same code as `regimes serve --no-worker` and `regimes worker`, but are forked from a server process that
has already done the imports, so each starts in a fraction of a second.
"""

import json
import multiprocessing
import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass

import httpx

from regime_service import processes
from regime_service.settings import Settings
from regime_service.store import jobs, tables
from regime_service.store.database import Database
from tests.service.subprocesses import ADMIN_HEADERS, ADMIN_KEY, create_http_client, find_free_port, wait_until

_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(["tests.service.warm"])


def serve_api(settings):
    processes.serve(settings, live=False, with_worker=False)


def _run_with_output_redirected(path, target, settings):
    with path.open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    target(settings)


@dataclass
class Replica:
    """An API process, and an HTTP client for it that sends the admin key."""

    url: str
    port: int
    process: multiprocessing.Process
    admin: httpx.Client

    def wait_until_ready(self):
        wait_until(lambda: not self.process.is_alive() or self.admin.get("/readyz").is_success)
        assert self.process.is_alive()
        return self


class Cluster(ExitStack):
    """Starts processes whose output is appended to the file `log`, and kills them on exit."""

    def __init__(self, home, database_url=None, **settings):
        super().__init__()
        values = {"admin_key": ADMIN_KEY, "worker_timeout": 2, **settings}
        self.settings = Settings(home=home, database_url=database_url, **values)
        self.log = home / "output.log"
        self.database = Database(self.settings.url)
        self.callback(self.database.close)

    def skip_sample_models(self):
        self.database.migrate()
        with self.database.write() as tx:
            tx.db.execute(tables.home.update().values(seeded=True))
        return self

    def start_process(self, target, **settings):
        """Run `target` in a new process, passing it the cluster's settings updated with `settings`."""
        process = _FORK_CONTEXT.Process(
            target=_run_with_output_redirected, args=(self.log, target, self.settings.model_copy(update=settings))
        )
        process.start()
        self.callback(kill_process, process)
        return process

    def start_api(self, target=serve_api):
        """Start an API process and return at once. Call `wait_until_ready` on the result."""
        port = find_free_port()
        url = f"http://127.0.0.1:{port}"
        return Replica(
            url, port, self.start_process(target, port=port), self.enter_context(create_http_client(url, ADMIN_HEADERS))
        )

    def start_worker(self):
        return self.start_process(processes.run_worker)

    def list_jobs(self, **filters):
        with self.database.read() as db:
            return jobs.list_jobs(db, 1_000_000, **filters)

    def wait_for_jobs(self):
        wait_until(lambda: all(job.finished_at for job in self.list_jobs()))

    def read_log_records(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


def kill_process(process):
    process.kill()
    process.join()
