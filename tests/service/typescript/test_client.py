"""A TypeScript client that openapi-typescript generates compiles in strict mode, and runs on Node.js."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.service.harness import make_price_frame
from tests.service.live_service import LiveService
from tests.service.subprocesses import ADMIN_KEY

DIRECTORY = Path(__file__).parent
NODE_MODULES = DIRECTORY.parents[2] / "node_modules"
COMPILER_OPTIONS = ("--strict", "--noEmit", "--module", "nodenext", "--allowImportingTsExtensions", "--types", "node")


@pytest.mark.skipif(not NODE_MODULES.exists(), reason="requires `make node_modules`")
def test_generated_client_compiles_and_runs(tmp_path):
    def run_command(*command):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    shutil.copy(DIRECTORY / "client.ts", tmp_path)
    make_price_frame("2018-01-02", "2020-12-30").to_csv(tmp_path / "prices.csv")
    with LiveService(tmp_path / "home") as service, service.run_background_worker():
        (tmp_path / "openapi.json").write_bytes(service.reader.get("/openapi.json").content)
        run_command(DIRECTORY / "generator/node_modules/.bin/openapi-typescript", "openapi.json", "-o", "api.ts")
        run_command(NODE_MODULES / ".bin/tsc", *COMPILER_OPTIONS, "client.ts")
        summary = json.loads(run_command("node", "client.ts", service.url, ADMIN_KEY, "prices.csv"))
        assert summary.pop("strategies")[0] == "rule"
        assert summary == {
            "dates": ["2020-12-31"] * 3,
            "counts": [1, 1, 1, 1],
            "states": ["calm", "elevated", "stress"],
            "changes": [],
            "error": "unknown_model",
        }
