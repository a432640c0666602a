"""The number of threads that numerical code may use."""

import os
from functools import cache

from threadpoolctl import ThreadpoolController


def get_thread_limit() -> int:
    """Return the number of usable cores, capped by `OMP_NUM_THREADS` and `threadpoolctl.threadpool_limits`."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    omp_threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    pool_limits = [pool.num_threads for pool in _get_threadpool_controller().lib_controllers]
    return min(
        limit for limit in (core_count, int(omp_threads) if omp_threads.isdecimal() else None, *pool_limits) if limit
    )


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    """Cache the discovery of thread pools, which takes longer than a small fit. Their limits are not cached."""
    return ThreadpoolController()
