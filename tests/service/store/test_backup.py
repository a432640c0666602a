"""The backup and restore commands of docs/operations.md, run while the service has a job in progress."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from regime_service.store import jobs
from tests.postgres import find_postgres_bin_directory
from tests.service.cluster import Cluster
from tests.service.harness import assert_success, make_price_frame
from tests.service.store.homes.make import fetch_api_snapshot

PRICES = make_price_frame()
MANUAL = Path(__file__).parents[3] / "docs/operations.md"


def run_documented_command(substring, **variables):
    (command,) = (line for line in MANUAL.read_text().splitlines() if substring in line)
    subprocess.run(["bash", "-c", command], env=os.environ | variables, umask=0o022, check=True)


@pytest.mark.long
def test_backup_restores_answers_keys_and_unfinished_jobs(service, database_kind, tmp_path, request, monkeypatch):
    service.add_model("desk", PRICES[:-1], auto_retrain=False)
    assert_success(service.push_rows("desk", PRICES[-1:]))
    key = assert_success(service.admin.post("/v1/admin/keys", json={"name": "operator", "role": "admin"}))["key"]
    job = assert_success(service.admin.post("/v1/admin/models/desk/retrain"))
    with service.database.write() as tx:
        jobs.update_active_job(tx, job["id"], state="running")
    snapshot, home, url = fetch_api_snapshot(service.admin), tmp_path / "restored", None
    monkeypatch.chdir(tmp_path)

    if database_kind == "sqlite":
        if not shutil.which("sqlite3"):
            pytest.skip("sqlite3 is not on PATH")
        run_documented_command("VACUUM INTO", REGIMES_HOME=str(tmp_path))
        run_documented_command("cp backup.db")
    else:
        url = request.getfixturevalue("postgres").create_database()
        monkeypatch.setenv("PATH", str(find_postgres_bin_directory()), prepend=os.pathsep)
        run_documented_command("--file=backup.dump", REGIMES_DATABASE_URL=service.settings.url)
        run_documented_command("$EMPTY_DATABASE_URL", EMPTY_DATABASE_URL=url)
        home.mkdir()
    (backup,) = tmp_path.glob("backup.*")
    assert backup.stat().st_mode & 0o077 == 0

    with Cluster(home, url).skip_sample_models() as cluster:
        restored = cluster.start_api().wait_until_ready().admin
        restored.headers["Authorization"] = f"Bearer {key}"
        assert fetch_api_snapshot(restored) == snapshot
        cluster.start_worker()
        cluster.wait_for_jobs()
        assert assert_success(restored.get(f"/v1/admin/jobs/{job['id']}"))["version"] == 2
