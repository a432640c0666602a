"""Fixtures for the service and its databases."""

import os
import shutil
from contextlib import closing

import pytest

from regime_service.store.database import Database
from tests import postgres as real_postgres
from tests.service.harness import ServiceHarness

# These, and tests marked `both_databases`, run on SQLite and PostgreSQL. With REGIMES_TEST_DATABASES=both, all do.
BOTH_DATABASE_PATHS = ("tests/service/store/", "tests/service/jobs/test_worker.py")


def pytest_configure(config):
    config.addinivalue_line("markers", "both_databases: runs on PostgreSQL as well as SQLite")


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    uses_both = test.nodeid.startswith(BOTH_DATABASE_PATHS) or test.get_closest_marker("both_databases")
    uses_both = uses_both or os.environ.get("REGIMES_TEST_DATABASES") == "both"
    if uses_both and "database_kind" in metafunc.fixturenames:
        metafunc.parametrize("database_kind", ["sqlite", "postgresql"], indirect=True)


def require_program(location, program):
    """Skip the test if `program` is not installed, or fail it in CI."""
    if not location:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{program} is not installed")


@pytest.fixture(scope="session")
def postgres():
    require_program(real_postgres.find_postgres_bin_directory(), "PostgreSQL")
    with real_postgres.run_postgres() as server:
        yield server


@pytest.fixture
def pooled_url(postgres):
    """An empty database behind PgBouncer."""
    require_program(real_postgres.find_pgbouncer_binary(), "PgBouncer")
    with postgres.run_pgbouncer(postgres.create_database()) as url:
        yield url


@pytest.fixture
def database_kind(request):
    return getattr(request, "param", "sqlite")


@pytest.fixture
def database_url(request, database_kind):
    """None selects SQLite, in the data directory."""
    return request.getfixturevalue("postgres").create_database() if database_kind == "postgresql" else None


@pytest.fixture(scope="session")
def empty_database_path(tmp_path_factory):
    """A migrated SQLite database. Copying it is much faster than running the migrations for each test."""
    path = tmp_path_factory.mktemp("template") / "regimes.db"
    with closing(Database(f"sqlite:///{path}")) as database:
        database.migrate()
    return path


@pytest.fixture
def service(tmp_path, database_url, empty_database_path):
    if not database_url:
        shutil.copy(empty_database_path, tmp_path)
    with ServiceHarness(tmp_path, database_url) as harness:
        yield harness
