"""Durability of writes when processes are killed."""

import pytest

from tests.service.cluster import Cluster
from tests.service.faults.workload import WRITE_ACTIONS
from tests.service.faults.write_crashes import run_write_crashes


@pytest.mark.long
def test_sigkill_during_each_write_type_loses_no_acknowledged_write(tmp_path, database_url):
    with Cluster(tmp_path, database_url, worker_timeout=1) as cluster:
        workload, _, _ = run_write_crashes(cluster, len(WRITE_ACTIONS))
    assert all(workload.acknowledged[action] for action in (*WRITE_ACTIONS, "read"))
