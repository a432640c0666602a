"""The dashboard in headless Chromium without a GPU: a 98-year history, and a board of 2,000 models.

    python -m benchmarks.dashboard [FILE] [--only history|board] [--models 2000]

Without FILE, the history is simulated.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import format_duration, format_table
from benchmarks.writes import add_universe, serve_with_fixed_clock
from tests.service.cluster import Cluster
from tests.service.dashboard.browser_helpers import (
    CHROMIUM_PATH,
    drag_across_chart,
    get_line_points,
    get_price_chart,
    launch_chromium,
)
from tests.service.harness import ServiceHarness, assert_success
from tests.service.subprocesses import run_server

REPEAT_COUNT = 7
# With fewer models, the start page is the overview instead of the board.
MIN_BOARD_MODELS = 7

# Seconds until the frame after the chart is drawn: from the last input event, or else from the start of navigation.
_CHART_TIMER_SCRIPT = """
for (const type of ["pointerup", "keydown"])
  addEventListener(type, (event) => (window.startTime = event.timeStamp), { capture: true });
const stopTimer = () => (window.elapsedSeconds = (performance.now() - (window.startTime ?? 0)) / 1000);
new MutationObserver((changes) => {
  if (changes.some(({ target }) => target.className === "timeline")) requestAnimationFrame(() => setTimeout(stopTimer));
}).observe(document, { childList: true, subtree: true });
"""

# Seconds until the frame after the board is complete: from the start of navigation, or from a click on a period.
_BOARD_TIMER_SCRIPT = """
window.waitUntilDrawn = (startTime) => new Promise((resolve) => {
  const poll = () =>
    document.querySelector(".stack:not([aria-busy]) > div > .tiles")
      ? setTimeout(() => resolve((performance.now() - startTime) / 1000))
      : requestAnimationFrame(poll);
  requestAnimationFrame(poll);
});
window.drawSeconds = waitUntilDrawn(0);
"""
_PERIOD_TIMER_SCRIPT = """(name) => {
  const startTime = performance.now();
  [...document.querySelectorAll("[aria-label=Period] button")]
    .find((button) => button.textContent === name).click();
  return waitUntilDrawn(startTime);
}"""


def simulate_price_csv() -> bytes:
    rng, dates = np.random.default_rng(0), pd.bdate_range("1928-01-02", "2025-12-31", name="date")
    durations = rng.geometric(1 / 40, len(dates))
    scale = np.repeat(rng.choice([0.005, 0.005, 0.01, 0.01, 0.025], len(dates)), durations)[: len(dates)]
    close = 20 * np.exp(np.cumsum(0.0002 + scale * rng.standard_normal(len(dates))))
    return pd.DataFrame({"close": close}, dates).to_csv().encode()


def measure_model_page(page, url: str) -> tuple[float, float]:
    """Return the seconds until the chart is drawn, and until the last panel is drawn."""
    page.goto("about:blank")
    seconds = measure_redraw(page, lambda: page.goto(url))
    page.locator("[aria-label='Track record'] .findings").wait_for()
    return seconds, page.evaluate("performance.now() / 1000")


def measure_redraw(page, action) -> float:
    page.evaluate("window.elapsedSeconds = null")
    action()
    while (seconds := page.evaluate("window.elapsedSeconds")) is None:
        time.sleep(0.1)
    return seconds


def benchmark_history(content: bytes) -> None:
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        with ServiceHarness(Path(home)) as harness:
            bar_count = assert_success(harness.admin.put("/v1/admin/datasets/long", content=content))["rows"]
            harness.declare_model("long")
        server = stack.enter_context(run_server(Path(home), "--no-worker", ready_path="/v1/models/long"))
        browser = stack.enter_context(launch_chromium())
        page, url = browser.new_page(viewport={"width": 1320, "height": 900}), f"{server.url}/#/models/long"
        page.set_default_timeout(120_000)
        page.add_init_script(_CHART_TIMER_SCRIPT)
        chart_times, page_times = map(list, zip(*(measure_model_page(page, url) for _ in range(4)), strict=True))
        times = {
            "First draw, nothing cached in browser or server": chart_times[:1],
            "Including the track record": page_times[:1],
            "First draw, on a later visit": chart_times[1:],
            "Including the track record, on a later visit": page_times[1:],
        }
        point_count = len(get_line_points(get_price_chart(page)))
        actions = {
            "Drag to zoom in on a decade": lambda: drag_across_chart(page, 0.8, 0.9),
            "Zoom in by key": lambda: page.get_by_role("application").press("+"),
            "Zoom out to the full history": page.get_by_role("button", name="All", exact=True).click,
        }
        for _ in range(REPEAT_COUNT):
            for name, action in actions.items():
                times.setdefault(name, []).append(measure_redraw(page, action))
    print(f"{bar_count:,} bars, drawn with {point_count:,} points\n")
    print_times(times)


def benchmark_board(model_count: int) -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        Cluster(Path(home)).skip_sample_models() as cluster,
        launch_chromium() as browser,
    ):
        add_universe(cluster.database, "wide", model_count, "2004-01-02")
        url = cluster.start_api(serve_with_fixed_clock).wait_until_ready().url
        page = browser.new_page(viewport={"width": 1320, "height": 900})
        page.set_default_timeout(120_000)
        page.add_init_script(_BOARD_TIMER_SCRIPT)

        def measure_visit() -> float:
            page.goto("about:blank")
            page.goto(url)
            return page.evaluate("window.drawSeconds")

        def measure_period_change(name: str) -> float:
            return page.evaluate(_PERIOD_TIMER_SCRIPT, name)

        times = {
            "The board, nothing cached in browser or server": [measure_visit()],
            "The board, on a later visit": [measure_visit() for _ in range(REPEAT_COUNT)],
            "To five years, not cached": [measure_period_change("5Y")],
            "To all twenty years, not cached": [measure_period_change("All")],
        }
        assert page.locator(".cells canvas").evaluate("canvas => canvas.height") == model_count
    print(f"{model_count:,} models of 20 years. The target is a board in under a second.\n")
    print_times(times)


def print_times(times: dict[str, list[float]]) -> None:
    rows = [
        (name, format_duration(statistics.median(samples)), format_duration(max(samples)))
        for name, samples in times.items()
    ]
    print(format_table(("Step", "Median", "Slowest"), rows), end="\n\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--only", choices=("history", "board"))
    parser.add_argument("--models", type=int, default=2000)
    options = parser.parse_args()
    if options.models < MIN_BOARD_MODELS:
        parser.error(f"--models is {options.models}, but the board requires at least {MIN_BOARD_MODELS}")
    if not CHROMIUM_PATH:
        print("Chromium is not on PATH, so the dashboard was not measured.")
        return
    if options.only != "board":
        benchmark_history(options.file.read_bytes() if options.file else simulate_price_csv())
    if options.only != "history":
        benchmark_board(options.models)


if __name__ == "__main__":
    main()
