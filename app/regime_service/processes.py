"""Entry points of the service's two process types: the API and the worker."""

import ctypes
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
lazy import resource

lazy import uvicorn
lazy from joblib import cpu_count

from regime_service.logs import configure_logging
from regime_service.settings import Settings
from regime_service.store.database import Database, StoreUnavailableError
from regime_service.store.engines import parse_url
from regime_service.warm_up.background import start_background_compilation
from regimes.errors import RegimesError
lazy from regime_service.api.app import create_app
lazy from regime_service.api.middleware.header_limits import HeaderLimitProtocol
lazy from regime_service.jobs.runner import JobRunner
lazy from regime_service.jobs.worker import Worker
lazy from regime_service.registry import bootstrap
lazy from regime_service.sources.providers.fetcher import ProviderFetcher
lazy from regime_service.store import jobs

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 8  # Docker sends SIGKILL after 10 seconds
_WORKER_STOP_SECONDS = 2
_DEFAULT_MAX_WORKERS = 4  # each worker uses about 350 MB
_JOBS_PER_WORKER = 20  # a shorter queue drains before a new worker has started
_IDLE_WORKER_SECONDS = 30  # without any job, after which all workers but one stop
# Exceeds the idle timeouts of clients and load balancers, which could otherwise reuse a connection as it closes.
_KEEP_ALIVE_SECONDS = 75
# With the default threshold, publishing a universe's answers triggers full collections, which pause every request.
_GC_THRESHOLD = 20_000
_OPEN_FILE_LIMIT = 10_000
_M_ARENA_MAX = -8  # from malloc.h


def open_database(settings: Settings) -> Database:
    """Connect to the configured database and apply pending migrations."""
    database = Database(settings.url)
    database.migrate()
    return database


def serve(settings: Settings, *, live: bool, with_worker: bool) -> None:
    """Run the API until SIGINT or SIGTERM. `live` adds the provider-backed models; `with_worker` also runs workers."""
    _start_logging(settings)
    if not settings.admin_key and parse_url(settings.url).get_backend_name() != "sqlite":
        message = "On PostgreSQL, set REGIMES_ADMIN_KEY to a long random secret."
        raise RegimesError(message, "invalid_setting", reason="admin_key_required")
    # uvicorn raises the signal again once it has drained, and by default that would skip stopping the worker.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    _raise_open_file_limit()
    _limit_malloc_arenas()
    listener = _open_listener(settings)
    if with_worker:
        start_background_compilation("samples" if settings.samples else "default-fit")
    database = open_database(settings)
    # The worker starts first, so that it loads its libraries while this process loads its own.
    with _run_child_workers(settings, database) if with_worker else nullcontext():
        if not settings.admin_key:
            bootstrap.ensure_admin_key(database, settings.home.expanduser())
        bootstrap.add_default_models(
            database, samples=settings.samples, live=live, has_fred_key=bool(settings.fred_key)
        )
        app = create_app(settings, database)
        # A thread that computes a response must release the GIL to the event loop quickly, and the garbage collector
        # must not traverse every imported module during a request.
        sys.setswitchinterval(0.0005)
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info("Serving on http://%s:%d", host, listener.getsockname()[1])
        config = uvicorn.Config(
            app,
            http=HeaderLimitProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        uvicorn.Server(config).run([listener])


def run_worker(settings: Settings) -> None:
    """Run a worker until SIGINT or SIGTERM."""
    _start_logging(settings)
    stop = threading.Event()

    def request_stop(*_: object) -> None:
        # A fit or a call to an unresponsive database cannot be interrupted. Exiting is safe: an unfinished job has
        # stored nothing, and another worker recovers it.
        threading.Timer(_WORKER_STOP_SECONDS, os._exit, [0]).start()
        stop.set()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, request_stop)
    database = open_database(settings)

    with tempfile.TemporaryDirectory(prefix="regimes-") as cache_directory:
        providers = ProviderFetcher(
            Path(cache_directory), settings.fred_key.get_secret_value() if settings.fred_key else None
        )
        Worker(settings, JobRunner(database, providers)).run(stop)
    os._exit(0)


def _start_logging(settings: Settings) -> None:
    keys = [key.get_secret_value() for key in (settings.admin_key, settings.fred_key) if key]
    url = parse_url(settings.url)
    passwords = [url.password or "", *url.normalized_query.get("password", ()), os.environ.get("PGPASSWORD", "")]
    configure_logging([*keys, *passwords])


def _raise_open_file_limit() -> None:
    """Raise the soft limit on open files, whose default of 256 or 1,024 is too low for the event streams."""
    with suppress(ImportError, ValueError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILE_LIMIT)), hard))


def _limit_malloc_arenas() -> None:
    """Use one malloc arena. By default each thread has its own, and each grows to hold the largest response."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)


def _open_listener(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        message = f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. Try another --host or --port."
        raise RegimesError(
            message, "invalid_setting", reason="cannot_listen", host=settings.host, port=settings.port
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _run_child_workers(settings: Settings, database: Database) -> Iterator[None]:
    """Run workers in child processes, where a fit cannot block a read. Restart them, and scale with the queue."""
    stop, spawn = threading.Event(), multiprocessing.get_context("spawn")

    def start_worker() -> BaseProcess:
        process = spawn.Process(target=_run_child_worker, args=(settings,))
        process.start()
        return process

    def supervise_workers() -> None:
        children, last_busy_time = [start_worker()], time.monotonic()
        while not stop.wait(1):
            for index, child in enumerate(children):
                if not child.is_alive() and not stop.wait(1):
                    log.warning("A worker exited with code %s; starting another", child.exitcode)
                    children[index] = start_worker()
            if job_count := _count_active_jobs(database):
                children += [start_worker() for _ in range(len(children), _compute_worker_count(settings, job_count))]
                last_busy_time = time.monotonic()
            elif time.monotonic() > last_busy_time + _IDLE_WORKER_SECONDS:
                _stop_workers(children[1:])
                del children[1:]
        _stop_workers(children)

    supervisor = threading.Thread(target=supervise_workers)
    supervisor.start()
    try:
        yield
    finally:
        stop.set()
        supervisor.join()


def _stop_workers(workers: list[BaseProcess]) -> None:
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(_WORKER_STOP_SECONDS + 1)
        worker.kill()


def _count_active_jobs(database: Database) -> int:
    with suppress(StoreUnavailableError):
        return database.run_query(jobs.count_active_jobs)
    return 0


def _compute_worker_count(settings: Settings, job_count: int) -> int:
    if extra_count := job_count // _JOBS_PER_WORKER:
        # Unlike `os.process_cpu_count`, joblib's respects a container's CPU quota.
        return min(1 + extra_count, settings.workers or min(cpu_count(), _DEFAULT_MAX_WORKERS))
    return 1


def _run_child_worker(settings: Settings) -> None:
    def stop_with_parent(parent: BaseProcess) -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, args=(multiprocessing.parent_process(),), daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(10)
    try:
        run_worker(settings)
    except RegimesError as error:
        log.error("%s", error)
    except Exception:
        log.exception("The worker failed")
    os._exit(1)
