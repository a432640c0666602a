"""Send SIGKILL at random points during each type of write."""

import time
from collections import Counter
from itertools import cycle, islice

from tests.service.cluster import kill_process
from tests.service.faults.workload import WRITE_ACTIONS, RecordedWorkload
from tests.service.subprocesses import wait_until


def run_write_crashes(cluster, kill_count, seed=0):
    """Return the verified workload and, by write action, the counts of kills and of kills that interrupted one."""
    worker = cluster.skip_sample_models().start_worker()
    workload = RecordedWorkload(cluster, cluster.start_api().wait_until_ready(), seed=seed)
    kill_counts, interruption_counts = Counter(), Counter()
    for action in islice(cycle(WRITE_ACTIONS), kill_count):
        kill_counts[action] += 1
        if action == "retrain":
            interruption_counts[action] += _kill_worker_during_retrain(workload, worker)
            worker = cluster.start_worker()
        else:
            interruption_counts[action] += _kill_api_during_request(workload, action)
    workload.assert_consistent()
    return workload, kill_counts, interruption_counts


def _kill_worker_during_retrain(workload, worker):
    cluster = workload.cluster
    # Warm up the worker, or every kill would occur while it is still loading its kernels.
    workload.retrain_model()
    cluster.wait_for_jobs()
    with workload.run_concurrently():
        for _ in range(3):
            workload.retrain_model()
        while cluster.list_jobs(state="queued") and not cluster.list_jobs(state="running"):
            time.sleep(0.002)
        time.sleep(workload.random.uniform(0, 0.04))
        kill_process(worker)
    return bool(cluster.list_jobs(state="running"))


def _kill_api_during_request(workload, action):
    (replica,) = workload.replicas
    acknowledged_count, failed_count = workload.acknowledged[action], workload.failed[action]
    with workload.run_concurrently(action):
        wait_until(lambda: workload.unexpected_errors or workload.acknowledged[action] > acknowledged_count)
        time.sleep(workload.random.uniform(0, 0.2))
        workload.allowed_errors = {"killed"}
        kill_process(replica.process)
    workload.allowed_errors, workload.replicas = set(), [workload.cluster.start_api().wait_until_ready()]
    workload.assert_data_consistent()
    return workload.failed[action] > failed_count
