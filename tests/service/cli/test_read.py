"""`regimes read`, and the file loading that the commands share."""

import subprocess
import sys

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from regime_service.cli.option_groups import expand_option_groups
from regime_service.cli.read import load_prices, print_file
from regime_service.sources.files import ReadOptions, options
from tests.errors import raises_error
from tests.regimes.bars import make_ohlc_bars, replace_close_with_open

app = typer.Typer()
app.command()(expand_option_groups(print_file))


def run_read(text, *arguments):
    return CliRunner().invoke(app, ["-", *arguments], input=text, catch_exceptions=False)


def test_bars_go_to_stdout_and_summary_to_stderr():
    result = run_read(
        "Date,High,Low,Close,Adj Close,Volume\n2024-01-16,null,null,null,null,null\n2024-01-15,6,2,4,2,9\n"
    )
    assert result.stdout == "date,close,high,low\n2024-01-15,2.0,3.0,1.0\n"
    assert "'close' from 'Adj Close'" in result.stderr and "1 more" in result.stderr


def test_ranges_are_aligned_with_early_closes():
    bars = replace_close_with_open(make_ohlc_bars(pd.bdate_range("2020", periods=80)))
    result = run_read(bars.to_csv())
    assert "Note:" in result.stderr and "Yahoo" in result.stderr
    assert float(result.stdout.split(",")[-1]) == pytest.approx(min(bars.low.iloc[-2], bars.close.iloc[-1]))


def test_column_names_are_escaped_as_spreadsheet_formulas():
    assert run_read("Date,=1+1,^VIX\n2024-01-15,-1.5,2.0\n").stdout == "date,'=1+1,^VIX\n2024-01-15,-1.5,2.0\n"


def test_options_resolve_an_ambiguous_file():
    result = run_read("Date;A;B\n01/02/2024;1.234;2\n", "--date-order", "dmy", "--decimal", "comma", "--column", "a")
    assert result.stdout == "date,close\n2024-02-01,1234.0\n"


def test_missing_or_oversized_file_is_rejected_before_reading(tmp_path):
    path = tmp_path / "prices.csv"
    with raises_error("unreadable_file", path=str(path)):
        load_prices(path, ReadOptions())
    with path.open("wb") as sparse:
        sparse.truncate(options.MAX_BYTES + 1)
    with raises_error("file_limit_exceeded", unit="bytes"):
        load_prices(path, ReadOptions())


def test_reader_does_not_import_numba():
    code = "import sys, regime_service.sources.files.reader; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_options_do_not_import_pandas():
    code = "import sys, regime_service.cli.read; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
