"""API keys, roles, host checks and CORS."""

import os
import pty
import re
import sys

import pytest
from fastapi.testclient import TestClient

from regime_service.cli import run
from regime_service.registry import bootstrap
from tests.service.cluster import Cluster
from tests.service.harness import ServiceHarness, assert_problem, assert_success
from tests.service.subprocesses import wait_until

PUBLIC_OPERATIONS = {("GET", "/healthz"), ("GET", "/readyz")}
ROLES = ("read", "ingest", "admin")


def make_auth_header(key):
    return {"Authorization": f"Bearer {key}"}


def create_key(service, role):
    return assert_success(service.admin.post("/v1/admin/keys", json={"name": role, "role": role}))


def list_routes(service):
    """Yield the method, a matching path and the expected minimum role of each documented operation."""
    for template, operations in assert_success(service.admin.get("/openapi.json"))["paths"].items():
        role = "admin" if "/admin/" in template else "read"
        role = "ingest" if template.startswith("/v1/admin/datasets") else role
        for method, operation in operations.items():
            is_open = (method.upper(), template) in PUBLIC_OPERATIONS
            assert ("security" in operation) != is_open, template
            if not is_open:
                # The invalid parameter makes an authorized event stream end immediately.
                yield method.upper(), re.sub(r"\{\w+}", "absent", template) + "?after=-1", role


def test_every_documented_route_requires_its_role(tmp_path):
    with ServiceHarness(tmp_path, host="0.0.0.0") as service:
        keys = {role: create_key(service, role)["key"] for role in ROLES}
        revoked = create_key(service, "admin")
        assert_success(service.admin.delete(f"/v1/admin/keys/{revoked['id']}"))
        operations = list(list_routes(service))
        assert len(operations) > 33
        for method, path, required_role in operations:
            assert_problem(service.reader.request(method, path), 401, "missing_key")
            for invalid_header in (
                make_auth_header("guess"),
                make_auth_header(revoked["key"]),
                {"Authorization": f"Basic {keys['admin']}"},
            ):
                assert_problem(service.reader.request(method, path, headers=invalid_header), 401, "wrong_key")
            for role, key in keys.items():
                status = service.reader.request(method, path, headers=make_auth_header(key)).status_code
                assert (status == 403) == (ROLES.index(role) < ROLES.index(required_role)), (role, method, path)
                assert status not in (401, 500)
        for path in ("/", "/docs", "/openapi.json", "/healthz", "/readyz"):
            assert service.reader.get(path).status_code == 200
        assert_problem(service.reader.get("/v1/models", params={"key": keys["admin"]}), 401, "missing_key")


@pytest.mark.parametrize("settings", [{}, {"host": "::1"}, {"host": "0.0.0.0", "open_reads": True}])
def test_open_reads_do_not_permit_writes(tmp_path, settings):
    with ServiceHarness(tmp_path, **settings) as service:
        for method, path, required_role in list_routes(service):
            assert (service.reader.request(method, path).status_code == 401) == (required_role != "read"), path
            assert (
                required_role != "read"
                or method == "GET"
                or re.search("/score|/backtest|/what-if|/portfolio|/chains/|/comparisons", path)
            ), "does this route write?"


def test_reads_can_require_a_key_on_loopback(tmp_path):
    with ServiceHarness(tmp_path, open_reads=False) as service:
        assert_problem(service.reader.get("/v1/models"), 401, "missing_key")


def test_forwarded_remote_requests_need_a_key_by_default(tmp_path):
    remote_headers = [
        {"X-Forwarded-For": "192.0.2.7"},
        {"X-Forwarded-For": "127.0.0.1, 192.0.2.7"},
        {"X-Real-IP": "192.0.2.7"},
    ]
    with ServiceHarness(tmp_path) as service:
        assert_success(service.reader.get("/v1/models", headers={"X-Forwarded-For": "::1"}))
        for headers in remote_headers:
            assert_problem(service.reader.get("/v1/models", headers=headers), 401, "missing_key")
            assert_success(service.admin.get("/v1/models", headers=headers))
    for settings in ({"open_reads": True}, {"allowed_hosts": "regimes.test"}):
        with ServiceHarness(tmp_path, **settings) as service:
            assert_success(service.reader.get("/v1/models", headers=remote_headers[0]))


def test_request_without_a_key_needs_an_allowed_host(tmp_path):
    with ServiceHarness(tmp_path, allowed_hosts="Regimes.test:8443") as service:
        for host in ("localhost:8000", "127.0.0.1", "[::1]:8000", "regimes.test"):
            assert_success(service.reader.get("/v1/models", headers={"Host": host}))
        for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test", "", "["):
            assert_problem(service.reader.get("/v1/models", headers={"Host": host}), 400, "unknown_host")
        assert_success(service.admin.get("/v1/models", headers={"Host": "other.test"}))


def test_cors_allows_only_listed_origins(tmp_path, service):
    cors_headers = {"Origin": "https://desk.test", "Access-Control-Request-Method": "GET"}
    assert "access-control-allow-origin" not in service.reader.get("/v1/models", headers=cors_headers).headers
    with ServiceHarness(tmp_path / "shared", cors_origins="https://desk.test", host="0.0.0.0") as shared:
        preflight = cors_headers | {"Access-Control-Request-Headers": "authorization"}
        for response in (
            shared.reader.options("/v1/models", headers=preflight),
            shared.admin.get("/", headers=cors_headers),
        ):
            assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, "https://desk.test")
        other_origin = shared.admin.get("/v1/models", headers={"Origin": "https://other.test"})
        assert "access-control-allow-origin" not in other_origin.headers


def test_key_is_returned_once_and_stored_only_as_a_hash(service, tmp_path):
    key = create_key(service, "ingest")
    listing = service.admin.get("/v1/admin/keys")
    assert [(entry["id"], entry["role"]) for entry in listing.json()] == [(key["id"], "ingest")]
    assert key["key"] not in listing.text + service.admin.get("/v1/admin/audit").text
    assert not any(key["key"].encode() in path.read_bytes() for path in tmp_path.glob("regimes.db*"))


def test_admin_key_is_stripped_and_ignored_if_blank(tmp_path):
    for value, sent_key, status in ((" ", "", 401), ("secret\n", "secret", 200)):
        with ServiceHarness(tmp_path, admin_key=value) as service:
            assert TestClient(service.app).get("/v1/key", headers=make_auth_header(sent_key)).status_code == status


def test_valid_request_id_is_echoed(service):
    def get_echoed_id(value):
        return service.reader.get("/healthz", headers={"X-Request-ID": value}).headers["x-request-id"]

    assert get_echoed_id("order-7") == "order-7"
    assert len({get_echoed_id('"quoted"'), get_echoed_id("x" * 65), '"quoted"', "x" * 65}) == 4


@pytest.mark.long
def test_initial_key_is_in_a_private_file_not_the_log_and_can_be_replaced(tmp_path, monkeypatch, capsys):
    with Cluster(tmp_path, admin_key=None).skip_sample_models() as cluster:
        admin = cluster.start_api().wait_until_ready().admin
        first = (tmp_path / "admin.key").read_text().strip()
        assert (tmp_path / "admin.key").stat().st_mode & 0o777 == 0o600
        assert assert_success(admin.get("/v1/key", headers=make_auth_header(first)))["role"] == "admin"
        with admin.stream("GET", "/v1/events", headers=make_auth_header(first)) as stream:
            monkeypatch.setenv("REGIMES_HOME", str(tmp_path))
            run.recover()
            # Revoking the key ends the stream.
            stream.read()
        second = capsys.readouterr().out.strip()
        wait_until(lambda: admin.get("/v1/admin/keys", headers=make_auth_header(second)).is_success)
        assert_problem(admin.get("/v1/admin/keys", headers=make_auth_header(first)), 401, "wrong_key")
        assert (tmp_path / "admin.key").read_text().strip() == second
        assert first not in cluster.log.read_text()


def test_initial_key_is_printed_once_on_a_terminal_and_not_written_to_a_file(service, tmp_path, monkeypatch):
    reader_fd, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as output, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output)
        for _ in range(2):
            bootstrap.ensure_admin_key(service.database, tmp_path)
        print("end", flush=True)
        printed = b""
        while b"end\r\n" not in printed:
            printed += os.read(reader_fd, 1000)
    os.close(reader_fd)
    (key,) = re.findall(r"rg_\S+", printed.decode())
    service.model_cache.sync()
    assert_success(service.reader.get("/v1/admin/keys", headers=make_auth_header(key)))
    assert not (tmp_path / "admin.key").exists()


@pytest.mark.parametrize("headers", [{}, make_auth_header("wrong")])
def test_authorization_header_is_named_in_the_detail_but_not_in_the_cause(service, headers):
    problem = service.reader.get("/v1/admin/keys", headers=headers).json()
    assert "Authorization: Bearer" in problem["detail"] and "Authorization" not in problem["cause"]
