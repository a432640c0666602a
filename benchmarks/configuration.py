"""The time of `regimes apply`, as a whole process, for 2,000 models."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.timing import format_duration, format_table, measure_best_time
from tests.service.harness import assert_success, make_price_frame
from tests.service.subprocesses import ADMIN_KEY, run_server

MODEL_COUNT = 2000


def main():
    names = [f"m{index}" for index in range(MODEL_COUNT)]
    specs = {
        name: {"prices": "dataset:wide", "column": name, "owner": "risk", "tags": ["equity", name], "refit": "monthly"}
        for name in names
    }
    with tempfile.TemporaryDirectory() as home, run_server(Path(home), "--no-samples", "--no-worker") as server:
        closes = pd.DataFrame(dict.fromkeys(names, make_price_frame()["close"][-20:]))
        assert_success(server.admin.put("/v1/admin/datasets/wide", content=closes.to_csv()))
        (path := Path(home) / "models.yaml").write_text(yaml.safe_dump({"models": specs}))
        command = [sys.executable, "-m", "regime_service", "apply", path]
        environment = os.environ | {"REGIMES_URL": server.url, "REGIMES_KEY": ADMIN_KEY}
        apply = partial(subprocess.run, command, env=environment, check=True, capture_output=True, text=True)
        rows = [["new", measure_best_time(apply, min_runs=1, min_seconds=0)], ["unchanged", measure_best_time(apply)]]
        assert apply().stdout.startswith("No changes")
    print(format_table(["Models", "Time"], [[label, format_duration(seconds)] for label, seconds in rows]))


if __name__ == "__main__":
    main()
