"""Best-of-N timing and Markdown output. The isolated peers import this module too, so it must run on Python 3.14."""

import argparse
import time
from collections.abc import Callable, Iterable, Mapping, Sequence

from threadpoolctl import threadpool_limits


def measure_best_time(
    function: Callable[[], object],
    *,
    min_seconds: float = 0.3,
    min_runs: int = 3,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Return the seconds of the fastest call of `function`, after at least `min_runs` calls and `min_seconds` in total.

    With `min_runs` above 1, the result excludes the first call's compilation and cache misses.
    """
    times: list[float] = []
    while len(times) < min_runs or sum(times) < min_seconds:
        start_time = clock()
        function()
        times.append(clock() - start_time)
    return min(times)


def format_duration(seconds: float) -> str:
    """Format `seconds` to three significant figures, in s, ms, µs or ns."""
    for unit, unit_seconds in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= unit_seconds * 0.9995:
            return f"{seconds / unit_seconds:.3g} {unit}" if seconds < 999 else f"{seconds:,.0f} s"
    return f"{seconds / 1e-9:.3g} ns"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def run_sections(description: str, sections: Mapping[str, Callable[[], str]]) -> None:
    """Run the sections named on the command line (default: all) on one thread. Print their docstrings and results."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(sections)}; all by default")
    selected_names = parser.parse_args().sections or list(sections)
    if unknown_names := set(selected_names) - set(sections):
        parser.error(f"unknown section: {', '.join(unknown_names)}")
    with threadpool_limits(1):
        for name in selected_names:
            print(f"{sections[name].__doc__}\n\n{sections[name]()}\n", flush=True)
