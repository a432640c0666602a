"""Cold-start times, each with an empty kernel cache and a new home: python -m benchmarks.startup [SECTION ...]

It uses only commands and HTTP on loopback. To measure another release, run this file with that release's interpreter:
`PYTHON benchmarks/startup.py`. It therefore imports nothing from this repository, and keeps to Python 3.11 syntax.
"""

import argparse
import csv
import gzip
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from importlib.metadata import distribution
from pathlib import Path

PYTHON_MODULE_COMMAND = [sys.executable, "-m"]
SAMPLE_NAMES = ("sample", "sample-hmm", "sample-gmm")
POLL_INTERVAL_SECONDS = 0.1
TIMEOUT_SECONDS = 900


@contextmanager
def create_cold_environment():
    """Yield a temporary directory, and environment variables that put an empty kernel cache and a new home in it."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        # An inherited REGIMES_DATABASE_URL, for example, would replace the new home's database.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("REGIMES_", "NUMBA_CACHE"))}
        overrides = {"NUMBA_CACHE_DIR": str(directory / "kernels"), "REGIMES_HOME": str(directory / "home")}
        yield directory, inherited | overrides


def measure_module(arguments, directory, environment):
    """Return the wall time of `python -m ARGUMENTS`, in seconds."""
    start_time = time.perf_counter()
    command = [*PYTHON_MODULE_COMMAND, *arguments]
    subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start_time


def write_sample_prices(path):
    """Write the prices of the service's `sample` dataset, which is the S&P 500 from the `arch` package."""
    source_path = distribution("arch").locate_file("arch/data/sp500/sp500.csv.gz")
    with gzip.open(source_path, "rt", newline="") as source, path.open("w", newline="") as destination:
        writer = csv.DictWriter(destination, ["Date", "Close", "High", "Low"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(csv.DictReader(source))


def responds_with_200(port, path):
    with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        response.read()
        return response.status == 200
    return False


def poll_paths(server, port, paths, start_time):
    """Return, by path, the seconds from `start_time` until its first response with status 200."""
    seconds_by_path = {}
    while pending_paths := [path for path in paths if path not in seconds_by_path]:
        if server.poll() is not None:
            raise RuntimeError(f"`regimes serve` exited with status {server.returncode}.")
        if time.perf_counter() - start_time > TIMEOUT_SECONDS:
            raise TimeoutError(f"No status 200 after {TIMEOUT_SECONDS} s from {', '.join(pending_paths)}.")
        time.sleep(POLL_INTERVAL_SECONDS)
        for path in pending_paths:
            if responds_with_200(port, path):
                seconds_by_path[path] = time.perf_counter() - start_time
    return seconds_by_path


def benchmark_fit():
    with create_cold_environment() as (directory, environment):
        write_sample_prices(directory / "sample.csv")
        first, *later = (
            measure_module(["regime_service", "fit", "sample.csv"], directory, environment) for _ in range(4)
        )
    # Background compilation can overlap the second run, so the baseline is the fastest of three.
    return {"`regimes fit`, first run": first, "`regimes fit`, a later run": min(later)}


def benchmark_serve():
    regime_paths = {name: f"/v1/models/{name}/regime" for name in SAMPLE_NAMES}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [*PYTHON_MODULE_COMMAND, "regime_service", "serve", "--port", str(port)]
    with create_cold_environment() as (directory, environment), (directory / "output.log").open("wb") as log:
        start_time = time.perf_counter()
        server = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            seconds = poll_paths(server, port, ["/readyz", *regime_paths.values()], start_time)
        except Exception as error:
            error.add_note((directory / "output.log").read_text())
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
    return {
        "`regimes serve`, until `/readyz` returns 200": seconds["/readyz"],
        "`regimes serve`, until `sample` returns its regime": seconds[regime_paths["sample"]],
        "`regimes serve`, until all three samples do": max(seconds[path] for path in regime_paths.values()),
    }


def benchmark_warm_up():
    with create_cold_environment() as (directory, environment):
        seconds = measure_module(["regime_service.warm_up"], directory, environment)
    return {"`python -m regime_service.warm_up`": seconds}


def main():
    sections = {"fit": benchmark_fit, "serve": benchmark_serve, "warm_up": benchmark_warm_up}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(sections)}; all by default")
    selected_names = parser.parse_args().sections or list(sections)
    if unknown_names := set(selected_names) - set(sections):
        parser.error(f"unknown section: {', '.join(unknown_names)}")
    print("| From an empty kernel cache | Wall time |\n| --- | --- |")
    for name in selected_names:
        for label, seconds in sections[name]().items():
            print(f"| {label} | {seconds:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
