"""The examples of the README and the manual, run as written against one service on a real port; and their links.

A page's `python` and `sh` blocks run in order, in a new directory with the files that they read. A block that
installs something, never ends or needs an external host is marked `console`, and does not run.
"""

import re
import shlex
import subprocess
from functools import cache
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from arch.data import sp500
from markdown_it import MarkdownIt
from nbclient import NotebookClient
from typer.testing import CliRunner

from regime_service import cli
from regime_service.cli.errors import ExitCode
from tests.regimes.exchanges import NEW_YORK, make_row_starts, make_rows
from tests.service.harness import make_price_frame
from tests.service.live_service import LiveService
from tests.service.macro_data import format_fred_md, make_macro_frame
from tests.service.subprocesses import ADMIN_KEY

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
PRICES = sp500.load()["2016":]
DEFAULT_URL = "http://127.0.0.1:8000"
# An error reply fails the example. `regimes` forwards its arguments to the test process, to avoid import time.
PRELUDE = """set -euo pipefail
exec 3>&1 4<&0 >/dev/null </dev/null
curl() { command curl --silent --show-error --fail-with-body "$@"; }
regimes() { cat >.in; printf '%q ' "$@" >&3; echo >&3; read -u 4; cat .out; }
"""


@cache
def format_five_minute_rows():
    return make_rows(make_row_starts(NEW_YORK, 80), open_factor=2).tz_localize(None).to_csv()


def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def find_examples(page):
    return [token for token in parse_page(page) if token.type == "fence" and token.info in ("python", "sh")]


def run_shell(script):
    command = ["bash", "-c", PRELUDE + script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        for line in shell.stdout:
            result = CliRunner().invoke(cli.app, shlex.split(line), Path(".in").read_bytes(), catch_exceptions=False)
            assert result.exit_code == 0, f"regimes {line}{result.output}"
            Path(".out").write_bytes(result.stdout_bytes)
            print(file=shell.stdin, flush=True)
    assert shell.returncode == 0, script


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("home")) as service:
        service.add_model("sample", PRICES, states=3)
        with service.run_background_worker():
            yield service.url


@pytest.fixture
def working_directory(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"REGIMES_URL": url, "URL": url, "REGIMES_KEY": ADMIN_KEY, "KEY": ADMIN_KEY}.items():
        monkeypatch.setenv(name, value)
    PRICES.to_csv("prices.csv")
    Path("five_minutes.csv").write_text(format_five_minute_rows())
    Path("fred_md.csv").write_text(format_fred_md(make_macro_frame()))
    dax = make_price_frame("2023-01-03", "2024-11-27")
    (dax * 19_500 / dax.close.iloc[-1]).to_csv("dax.csv")
    steps = np.random.default_rng(0).normal(0, 0.004, (len(PRICES), 4))
    names = ["TEDRATE", "T10Y2Y", "T10Y3M", "BAMLHYH0A0HYM2TRIV"]
    for name, values in pd.DataFrame(np.exp(steps.cumsum(axis=0)), PRICES.index, names).items():
        values.to_csv(f"{name}.csv")


@pytest.mark.parametrize("page", [page for page in PAGES if find_examples(page)], ids=lambda page: page.name)
def test_examples_run(page, url, working_directory):
    namespace = {"__name__": "__main__"}
    for block in find_examples(page):
        text = block.content.replace(DEFAULT_URL, url)
        if block.info == "python":
            # Padded, so that a traceback points into the page.
            exec(compile("\n" * (block.map[0] + 1) + text, page, "exec"), namespace)
        else:
            run_shell(text)


@pytest.mark.parametrize("script", ["regimes fit --no-such-option", "curl $URL/v1/models/nobody/regime"])
def test_broken_example_fails(script, working_directory):
    with pytest.raises(AssertionError):
        run_shell(script)


@pytest.mark.long
def test_notebook_fits_validates_and_serves_a_model(url, working_directory):
    notebook = nbformat.read(ROOT / "examples" / "from_file_to_service.ipynb", as_version=4)
    outputs = [output for cell in NotebookClient(notebook).execute().cells for output in cell.get("outputs", ())]
    assert outputs[-1].text.startswith("Version 1 is served")
    displayed = [output.data for output in outputs if "data" in output]
    assert sum("<table>" in data.get("text/html", "") for data in displayed) == 3
    assert sum("application/vnd.plotly.v1+json" in data for data in displayed) == 2
    assert "Basel traffic light" in Path("validation.html").read_text()


def test_notebook_serves_a_recession_probability_and_backtests_an_allocation(url, working_directory):
    notebook = nbformat.read(ROOT / "examples" / "from_macro_files_to_allocation.ipynb", as_version=4)
    outputs = [output for cell in NotebookClient(notebook).execute().cells for output in cell.get("outputs", ())]
    text = "\n".join(output.get("text") or output.data.get("text/plain", "") for output in outputs)
    assert "Probability of recession on 2009-11-02" in text and re.search(r"2009-02-02 +recession", text)
    assert "The rule returned" in text and "nearest to" in text


def find_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_link_targets_and_anchors_exist():
    links = [
        (page, link)
        for page in PAGES
        for token in parse_page(page)
        for child in token.children or ()
        if (link := child.attrs.get("href") or child.attrs.get("src")) and not link.startswith("http")
    ]
    assert links
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in find_anchors(target)), f"{page.name}: {link}"


def test_the_manual_lists_every_exit_code():
    documented_codes = re.findall(r"^\| (\d) \|", (ROOT / "docs/client.md").read_text(), re.MULTILINE)
    assert documented_codes == [str(code.value) for code in ExitCode]


def test_paths_in_the_architecture_page_exist():
    paths = re.findall(r"`([\w./]+(?:/|/[\w.]+))`", (ROOT / "docs/architecture.md").read_text())
    roots = [ROOT, ROOT / "models/regimes", ROOT / "app/regime_service"]
    assert paths and [name for name in paths if not any((root / name).exists() for root in roots)] == []
