"""Compilation on a second core while the first command after an installation compiles on its own."""

import os
import subprocess
import sys
import threading
from typing import Literal

from regimes.kernels.cache import get_cache_directory

type WorkloadName = Literal["default-fit", "samples"]


def start_background_compilation(workload: WorkloadName) -> None:
    """Run `workload` in a child process, unless it was started before for these kernel sources.

    The two processes need no coordination: each checks the cache on disk before it compiles a kernel. The child
    may outlive this process by a few seconds.
    """
    directory = get_cache_directory()
    if directory is None or (os.process_cpu_count() or 1) < 2:
        return
    try:
        (directory / f"{workload}.started").touch(exist_ok=False)
    except OSError:
        return
    # -P keeps the working directory off the child's import path.
    command = [sys.executable, "-P", "-m", "regime_service.warm_up", "--only", workload]
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    threading.Thread(target=child.wait, daemon=True).start()  # Otherwise it would remain as a zombie.
