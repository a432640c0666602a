"""`python -m regime_service.warm_up` compiles the kernels on every core, so that requests do not wait for them."""

import argparse
import multiprocessing
import operator
from concurrent.futures import ProcessPoolExecutor

lazy from joblib import cpu_count

from regime_service.warm_up import workloads

_MAX_PROCESSES = 8  # each imports NumPy, pandas and Numba

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=workloads.FIRST_RUN_WORKLOADS, help="Compile one subset, in this process.")
    if name := parser.parse_args().only:
        workloads.prepare_process()
        workloads.FIRST_RUN_WORKLOADS[name]()
    else:
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(min(cpu_count(), _MAX_PROCESSES), context, workloads.prepare_process) as pool:
            list(pool.map(operator.call, workloads.list_workloads()))
