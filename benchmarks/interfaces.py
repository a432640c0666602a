"""Each feature through the library, the command line and HTTP, and cold starts.

python -m benchmarks.interfaces [--rows 700 6000]. Tenfold input, `--rows 60000`, takes several minutes.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import regime_service
import regimes
from benchmarks.serving import make_bars, wait_until_idle
from benchmarks.timing import format_duration, format_table, measure_best_time
from regime_service.sources.files import read_table
from regimes.data import Market
from regimes.evaluation import evaluate, refits, walk_forward
from regimes.filtering import follow, in_sample
from regimes.fitting import fit
from regimes.forecasting.forecast import forecast
from regimes.recipe import Recipe
from tests.service.harness import assert_success, frame_to_rows
from tests.service.subprocesses import ServerProcess, run_server

HMMLEARN_SCRIPT = """
import sys
import numpy as np, pandas as pd
from hmmlearn.hmm import GaussianHMM
returns = 100 * np.log(pd.read_csv(sys.argv[1])["close"]).diff().dropna().to_numpy()[-5000:, None]
fits = [GaussianHMM(3, implementation="scaling", random_state=seed).fit(returns) for seed in range(10)]
print(max(fits, key=lambda model: model.score(returns)).predict_proba(returns)[-1])
"""


def measure_once(operation: Callable[[], object]) -> float:
    return measure_best_time(operation, min_runs=1, min_seconds=1e-9)


def measure_python_process(*arguments: object, run_count: int = 3, **environment: str) -> float:
    command = [sys.executable, *map(str, arguments)]
    run = partial(subprocess.run, command, check=True, capture_output=True, env=os.environ | environment)
    return measure_best_time(run, min_runs=run_count, min_seconds=1e-9)


def benchmark_library(file: Path) -> dict[str, float]:
    market, recipe = Market(read_table(file.read_bytes())[0].frame), Recipe()
    fitted, walk_forward_fits = fit(market, recipe), refits(market, recipe)
    checkpoint = follow([fitted], market).checkpoint
    return {
        "read a file": measure_best_time(lambda: read_table(file.read_bytes())),
        "fit": measure_best_time(lambda: fit(market, recipe)),
        "walk-forward history, with its refits": measure_once(lambda: walk_forward(refits(market, recipe), market)),
        "Viterbi path": measure_best_time(lambda: in_sample(fitted, market, "viterbi")),
        "forecast, 21 bars": measure_best_time(lambda: forecast(fitted, checkpoint, 21)),
        "evaluation": measure_best_time(lambda: evaluate(walk_forward_fits, market), min_runs=1),
    }


def benchmark_command_line(file: Path) -> str:
    for package in (regimes, regime_service):  # pip byte-compiles installed packages, including the peer
        compileall.compile_dir(package.__path__[0], quiet=1)
    measure_command = partial(measure_python_process, "-m", "regime_service")
    # Interleaved, so that background load affects both equally.
    rounds = [
        (measure_command("fit", file, run_count=1), measure_python_process("-c", HMMLEARN_SCRIPT, file, run_count=1))
        for _ in range(3)
    ]
    library_seconds, peer_seconds = map(min, zip(*rounds, strict=True))
    rows = [
        ["`fit`", format_duration(library_seconds)],
        [
            "a script with pandas, hmmlearn and ten starts",
            f"{format_duration(peer_seconds)} ({peer_seconds / library_seconds:.2f}x)",
        ],
        *(
            [f"`{name}`", format_duration(measure_command(name, file, run_count=1))]
            for name in ("read", "history", "evaluate")
        ),
        ["`--help`", format_duration(measure_command("--help"))],
        ["`import regimes`", format_duration(measure_python_process("-c", "import regimes"))],
    ]
    return format_table(["Command", "Process wall time"], rows)


def benchmark_http(service: ServerProcess, file: Path) -> dict[str, float]:
    name, admin = file.stem, service.admin
    times = {
        "upload": measure_once(
            lambda: assert_success(admin.put(f"/v1/admin/datasets/{name}", content=file.read_bytes()))
        )
    }
    declare_model = partial(admin.put, f"/v1/admin/models/{name}", json={"prices": f"dataset:{name}"})
    times["first fit, with the walk-forward history"] = measure_once(
        lambda: service.wait_for_job(assert_success(declare_model())["job"])
    )
    times["retrain"] = measure_once(
        lambda: service.wait_for_job(assert_success(admin.post(f"/v1/admin/models/{name}/retrain")))
    )
    assert_success(admin.post(f"/v1/admin/models/{name}/promote", json={"version": 2}))
    for path in ("history", "viterbi", "forecast?horizon=21", "evaluation", "regime?as_of=2020-03-16"):
        read_view = partial(lambda path: admin.get(f"/v1/models/{name}/{path}").raise_for_status(), path)
        times[f"`{path}`, first"], times[f"`{path}`, repeated"] = measure_once(read_view), measure_best_time(read_view)
    rows = frame_to_rows(make_bars(250))
    times["`score`, 250 rows"] = measure_best_time(
        lambda: assert_success(admin.post(f"/v1/models/{name}/score", json={"rows": rows}))
    )
    return times


def benchmark_cold_starts(directory: Path, file: Path, warm_seconds: float) -> str:
    os.environ["NUMBA_CACHE_DIR"], start_time = str(directory / "kernels"), time.perf_counter()
    with run_server(directory / "cold"):
        cold_seconds = time.perf_counter() - start_time
    fit_times = [
        measure_python_process(
            "-m", "regime_service", "fit", file, run_count=1, NUMBA_CACHE_DIR=str(directory / "fit-kernels")
        )
        for _ in range(2)
    ]
    rows = [["`regimes serve`, until a new home is ready", *map(format_duration, (cold_seconds, warm_seconds))]]
    rows.append(["`regimes fit`", *map(format_duration, fit_times)])
    return format_table(["Command", "Empty kernel cache", "Warm kernel cache"], rows)


def main(row_counts: list[int]) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        files = [directory / f"rows{row_count}.csv" for row_count in row_counts]
        for file, row_count in zip(files, row_counts, strict=True):
            make_bars(row_count).to_csv(file)
        start_time = time.perf_counter()
        with run_server(directory / "home") as service:
            warm_seconds = time.perf_counter() - start_time
            wait_until_idle(service)
            # Trigger lazy imports, so that the smallest file's times exclude them.
            assert_success(service.admin.get("/v1/models/sample/evaluation"))
            for title, measure in (("Library", benchmark_library), ("HTTP", partial(benchmark_http, service))):
                columns = [measure(file) for file in files]
                rows = [
                    [operation, *(format_duration(column[operation]) for column in columns)] for operation in columns[0]
                ]
                print(
                    format_table([title, *(f"{row_count:,} rows" for row_count in row_counts)], rows),
                    end="\n\n",
                    flush=True,
                )
        print(benchmark_command_line(files[-1]), benchmark_cold_starts(directory, files[-1], warm_seconds), sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[700, 6_000], help="commands run on the last size")
    main(parser.parse_args().rows)
