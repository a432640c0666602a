"""Each limit returns a problem document. The cost of a rejection is measured as a real server's CPU and memory."""

import gc
import gzip
import json
import socket
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from regime_service import limits
from regime_service.api.cache.response import CachedResponse
from regime_service.cancellation import raise_if_cancelled
from regime_service.predictions import history, scoring
from regime_service.sources.files import options
from tests.service.api.problems import assert_problem_fields
from tests.service.cluster import Cluster, serve_api
from tests.service.harness import FAST_SPEC, assert_problem, assert_success, frame_to_rows, make_price_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY, wait_until

MIB = 2**20
SCORE_PATH, PUSH_PATH, UPLOAD_PATH = "/v1/models/desk/score", "/v1/admin/datasets/desk/rows", "/v1/admin/datasets/new"
ROW = {"date": "2020-01-02", "close": 1.0}


def serve_with_low_limits(settings):
    limits.IDLE_TIMEOUT_SECONDS, limits.MAX_OPEN_STREAMS = 2, 3
    serve_api(settings)


@pytest.fixture(scope="module")
def replica(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("limits")).skip_sample_models() as cluster:
        worker, api = cluster.start_worker(), cluster.start_api(serve_with_low_limits).wait_until_ready()
        assert_success(api.admin.put("/v1/admin/datasets/desk", content=make_price_frame().to_csv()))
        assert_success(api.admin.put("/v1/admin/models/desk", json={"prices": "dataset:desk", **FAST_SPEC}))
        wait_until(lambda: api.admin.get("/v1/models/desk/regime").is_success)
        worker.kill()
        yield api
        assert [line for line in cluster.read_log_records() if line["level"] == "error"] == []


@contextmanager
def assert_max_cost(replica, mebibytes, cpu_seconds=5):
    process, proc_directory = psutil.Process(replica.process.pid), Path(f"/proc/{replica.process.pid}")
    if not psutil.LINUX:
        pytest.skip("peak memory is read from /proc")
    (proc_directory / "clear_refs").write_text("5")
    initial_rss, initial_cpu_seconds = process.memory_info().rss, process.cpu_times().user
    yield
    peak = int((proc_directory / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    assert (peak - initial_rss) / MIB < mebibytes
    assert process.cpu_times().user - initial_cpu_seconds < cpu_seconds


@contextmanager
def open_connection(replica, text):
    with socket.create_connection(("127.0.0.1", replica.port), timeout=120) as connection:
        connection.sendall(text.encode())
        yield connection


def format_request_head(method, path, length, key=ADMIN_KEY):
    headers = f"Host: localhost\r\nAuthorization: Bearer {key}\r\nContent-Length: {length}"
    return f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n"


def compress_zeros(mebibytes):
    return gzip.compress(b"0" * MIB) * mebibytes


def make_wide_row(columns, value):
    return {"rows": [ROW | {f"c{number}": value for number in range(columns)}]}


def make_spec(**fields):
    return {"prices": "dataset:desk", **fields}


MODEL_PATH = "/v1/admin/models/new"
CASES = {
    "body": ("POST", SCORE_PATH, lambda: b" " * (limits.MAX_JSON_BODY_BYTES + 1), 413),
    "chunked body": ("POST", SCORE_PATH, lambda: (b" " * MIB for _ in range(64)), 413),
    "chunked push": ("POST", PUSH_PATH, lambda: (b" " * MIB for _ in range(64)), 413),
    "depth": ("POST", SCORE_PATH, lambda: b"[" * 100_000, 422),
    "depth of a push": ("POST", PUSH_PATH, lambda: b"[" * 100_000, 422),
    "depth of a panel": ("POST", "/v1/chains/estimate", lambda: b"[" * 100_000, 422),
    "values": ("POST", SCORE_PATH, lambda: b'{"rows":[%b[]]}' % (b"[]," * 2_000_000), 413),
    "values of a push": ("POST", PUSH_PATH, lambda: b"[%b[]]" % (b"[]," * 2_000_000), 413),
    "values of a panel": ("POST", "/v1/chains/estimate", lambda: b'{"rows":[%b{}]}' % (b"{}," * 2_000_000), 413),
    "validation errors": ("POST", SCORE_PATH, lambda: make_wide_row(200_000, "x"), 422),
    "scored rows": ("POST", SCORE_PATH, lambda: {"rows": [ROW] * (limits.MAX_SCORED_ROWS + 1)}, 422),
    "pushed rows": ("POST", PUSH_PATH, lambda: {"rows": [ROW] * (limits.MAX_PUSHED_ROWS + 1)}, 422),
    "pushed columns": ("POST", f"{UPLOAD_PATH}/rows", lambda: make_wide_row(options.MAX_COLUMNS, 1), 413),
    "columns": ("PUT", UPLOAD_PATH, lambda: b"date%b\n2020-01-02%b\n" % (b",a" * 6000, b",1" * 6000), 413),
    "states": ("PUT", MODEL_PATH, lambda: make_spec(states=11), 422),
    "starts": ("PUT", MODEL_PATH, lambda: make_spec(starts=257), 422),
    "inputs": (
        "PUT",
        MODEL_PATH,
        lambda: make_spec(inputs={f"x{n}": {"source": "dataset:desk"} for n in range(17)}),
        422,
    ),
    "universe": ("POST", "/v1/admin/universe", lambda: {"dataset": "desk", "symbols": ["close"] * 2001}, 422),
    "horizon": ("GET", "/v1/models/desk/forecast?horizon=2000000000", bytes, 422),
    "paths": ("GET", "/v1/models/desk/forecast?horizon=250&paths=2000000000", bytes, 422),
    "steps": ("GET", "/v1/models/desk/transitions?steps=1000001", bytes, 422),
    "chain states": ("POST", "/v1/chains/analyze", lambda: {"matrix": [[0] * 501] * 501}, 422),
    "listing": ("GET", "/v1/admin/jobs?limit=1001", bytes, 422),
}


@pytest.mark.parametrize("case", CASES)
def test_request_over_a_limit_is_rejected_cheaply(replica, case):
    method, path, make_body, status = CASES[case]
    body = make_body()
    with assert_max_cost(replica, 200 if case == "validation errors" else 64):
        response = replica.admin.request(method, path, content=json.dumps(body) if isinstance(body, dict) else body)
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json"), (
        response.text
    )
    assert len(response.content) < 2000 and response.headers["x-request-id"]


def test_chunked_or_compressed_file_is_buffered_only_up_to_its_limit(replica):
    with assert_max_cost(replica, options.MAX_BYTES / MIB + 64):
        chunks = (b"0" * MIB for _ in range(options.MAX_BYTES // MIB + 8))
        assert_problem(replica.admin.put(UPLOAD_PATH, content=chunks), 413, "too_large")
    with assert_max_cost(replica, options.MAX_UNPACKED_BYTES / MIB + 64):
        assert_problem(replica.admin.put(UPLOAD_PATH, content=compress_zeros(4096)), 413, "too_large")


@pytest.mark.parametrize(("key", "status"), [(ADMIN_KEY, b"413"), ("wrong", b"401")])
def test_excessive_content_length_and_invalid_key_are_rejected_before_the_body(replica, key, status):
    with open_connection(replica, format_request_head("PUT", UPLOAD_PATH, 2**40, key)) as connection:
        assert connection.recv(1000).split()[1] == status


def test_header_size_limit_excludes_the_body(replica):
    response = replica.admin.get("/healthz", headers={"X-Long": "x" * limits.MAX_HEADER_BYTES})
    assert (response.status_code, "64 KiB" in response.text) == (400, True)
    long_header = {"X-Long": "x" * (limits.MAX_HEADER_BYTES - 1000)}
    for _ in range(3):
        assert_success(
            replica.admin.put("/v1/admin/datasets/copy", content=make_price_frame().to_csv(), headers=long_header)
        )


def test_idle_or_disconnected_client_is_dropped(replica):
    with open_connection(replica, format_request_head("PUT", UPLOAD_PATH, 100) + "date"):
        pass
    with (
        open_connection(replica, "") as silent,
        open_connection(replica, "GET /healthz HTTP/1.1\r\nHo") as in_headers,
        open_connection(replica, format_request_head("PUT", UPLOAD_PATH, 100) + "date") as in_body,
    ):
        assert (silent.recv(1000), in_headers.recv(1000), in_body.recv(1000).split()[1]) == (b"", b"", b"408")


def test_open_streams_are_limited_and_closing_one_frees_its_slot(replica):
    with ExitStack() as streams:
        for _ in range(3):
            assert streams.enter_context(replica.admin.stream("GET", "/v1/events")).status_code == 200
        wait_until(lambda: "regimes_open_streams 3.0" in replica.admin.get("/metrics").text)
        assert_problem(replica.admin.get("/v1/events"), 429, "too_busy")
    wait_until(lambda: "regimes_open_streams 0.0" in replica.admin.get("/metrics").text)


@pytest.fixture
def send_blocked_scores(service, monkeypatch):
    """Send score requests that block until the context exits, and yield the first response, which is a rejection."""
    service.add_model("desk", make_price_frame()[:-1])
    release, score = threading.Event(), scoring.score_rows
    monkeypatch.setattr(scoring, "score_rows", lambda *arguments: release.wait(120) and score(*arguments))

    @contextmanager
    def send(count, body):
        with ThreadPoolExecutor(count) as threads:
            sent = [threads.submit(service.reader.post, SCORE_PATH, content=body) for _ in range(count)]
            try:
                yield next(as_completed(sent, 120)).result()
            finally:
                release.set()
        assert sorted(response.result().status_code for response in sent) == [200] * (count - 1) + [429]

    return send


SCORE_BODY = json.dumps({"rows": frame_to_rows(make_price_frame()[:20])})


def test_full_compute_queue_rejects_computations_but_not_pushes_or_cached_reads(service, send_blocked_scores):
    with send_blocked_scores(sum(limits.ANALYSES[1:]) + 1, SCORE_BODY) as first:
        assert_problem(first, 429, "too_busy")
        assert first.headers["retry-after"]
        assert_success(service.push_rows("desk", make_price_frame()[-1:]))
        assert service.get_json("desk/regime", allow_stale=True)["as_of"] == "2020-12-31"
        assert service.reader.get("/metrics").is_success and assert_success(service.reader.get("/v1/models"))


def test_total_buffered_body_size_is_limited(service, send_blocked_scores):
    body = SCORE_BODY.ljust(limits.MAX_JSON_BODY_BYTES)
    with send_blocked_scores(limits.MAX_BUFFERED_JSON_BYTES // 2 // len(body) + 1, body) as first:
        assert_problem_fields(first, 429, "too_busy", "buffer_full", limit=16 * MIB)
        assert_success(service.push_rows("desk", make_price_frame()[-1:]))
    assert_success(service.reader.post(SCORE_PATH, content=body))


def test_disconnect_cancels_running_and_queued_computations(tmp_path, monkeypatch):
    started, stopped = [], []

    def evaluate_until_cancelled(_db, version, start, horizons):
        started.append(start)
        try:
            wait_until(raise_if_cancelled)
        finally:
            stopped.append(start)

    monkeypatch.setattr(history, "evaluate_version", evaluate_until_cancelled)
    with LiveService(tmp_path) as service, ExitStack() as clients:
        service.add_model("desk", make_price_frame()[-300:])
        limiter, address = service.app.state.context.research_limiter, ("127.0.0.1", service.admin.base_url.port)
        for day in range(1, 5):
            request = f"GET /v1/models/desk/evaluation?start=2020-01-0{day} HTTP/1.1\r\nHost: localhost\r\n\r\n"
            client = clients.enter_context(socket.create_connection(address))
            client.sendall(request.encode())
            wait_until(lambda day=day: limiter.task_count == day)
        # The queued clients disconnect first.
        clients.close()
        wait_until(lambda: limiter.task_count == 0)
    assert len(started) == len(stopped) == limits.RESEARCH_TASKS.running_per_caller


def test_evicted_response_is_freed_without_the_garbage_collector(tmp_path, monkeypatch):
    sent, send = weakref.WeakValueDictionary(), CachedResponse.__call__
    monkeypatch.setattr(
        CachedResponse,
        "__call__",
        lambda response, *arguments: send(sent.setdefault(id(response), response), *arguments),
    )
    with LiveService(tmp_path) as service, ExitStack() as stack:
        service.add_model("desk", make_price_frame("2019-01-02", "2020-06-01"))
        gc.disable()
        stack.callback(gc.enable)
        for hour in range(10, 15):
            service.set_time(f"2020-06-02 {hour}:00")
            service.get_json("desk")
        assert len(sent) == 1


def test_job_queue_is_limited_and_a_rejected_request_queues_nothing(service, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUEUED_JOBS", 3)
    assert_success(service.upload_dataset("desk", make_price_frame()))
    assert_success(service.admin.put("/v1/admin/models/desk", json=make_spec()))
    assert_problem(service.admin.post("/v1/admin/universe", json={"dataset": "desk"}), 429, "too_busy")
    responses = [service.admin.post("/v1/admin/models/desk/retrain") for _ in range(3)]
    assert [response.status_code for response in responses] == [202, 202, 429]
    assert len(assert_success(service.admin.get("/v1/admin/jobs"))) == 3
