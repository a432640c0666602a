"""Call and time functions in the isolated environment. Arguments must not contain types from `regimes`."""

import atexit
import pickle
import subprocess
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]
PYTHON_PATH = PROJECT_ROOT / ".venv" / "peers" / "bin" / "python"

_call_ids = count()


@dataclass(frozen=True)
class RemoteCall:
    """A function without parameters in the worker process."""

    call_id: int

    def __call__(self):
        """Run the function and return its result as an array."""
        return _send_request("evaluate", self.call_id)

    def measure_best_time(self, **options):
        """Run `timing.measure_best_time` on the function, inside the worker process."""
        return _send_request("measure", self.call_id, options)


def call_remote(target, *arguments):
    """Return `target(*arguments)`, where `target` is "module:function" in this package."""
    return _send_request("call", f"{__package__}.{target}", arguments)


def bind_remote(target, *arguments):
    """Return a `RemoteCall` of `target(*arguments)`."""
    return _create_remote_call("bind", target, arguments)


def prepare_remote(target, *arguments):
    """Return a `RemoteCall` of the function that `target(*arguments)` returns."""
    return _create_remote_call("prepare", target, arguments)


def _create_remote_call(method_name, target, arguments):
    call_id = next(_call_ids)
    _send_request(method_name, call_id, f"{__package__}.{target}", arguments)
    return RemoteCall(call_id)


def _send_request(*request):
    worker = _start_worker()
    pickle.dump(request, worker.stdin)
    worker.stdin.flush()
    try:
        return pickle.load(worker.stdout)
    except EOFError:
        raise RuntimeError(f"The peer worker exited with status {worker.wait()} during {request[0]!r}.") from None


@cache
def _start_worker():
    if not PYTHON_PATH.exists():
        raise SystemExit(f"{PYTHON_PATH} does not exist. Run this benchmark with `make bench`, which creates it.")
    command = [PYTHON_PATH, "-m", f"{__package__}.worker"]
    worker = subprocess.Popen(command, cwd=PROJECT_ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(worker.communicate)
    return worker
