"""Terminal output: lines, tables, JSON, CSV and progress bars. Control characters in text are escaped."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime

import typer
from pydantic_core import to_json
lazy import pandas as pd
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from regime_service.cli.errors import format_note
from regimes.reporting.text import escape_control_characters, format_table


def format_timestamp(timestamp: datetime | None) -> str:
    """Format `timestamp` in UTC, or return an empty string for None."""
    return f"{timestamp.astimezone(UTC):%Y-%m-%d %H:%M:%S}" if timestamp else ""


def print_lines(*lines: str, err: bool = False) -> None:
    """Print each of `lines` to standard output, or to standard error if `err`. A note's remedies become flags."""
    for line in lines:
        typer.echo(escape_control_characters(format_note(line)), err=err)


def print_json(result: object) -> None:
    typer.echo(to_json(result, indent=2, inf_nan_mode="null"))


def print_result(result: object, message: str, *, as_json: bool) -> None:
    """Print `result` as JSON if `as_json`, or else `message`."""
    if as_json:
        print_json(result)
    else:
        print_lines(message)


def print_csv(rows: pd.DataFrame) -> None:
    """Print a date-indexed frame as CSV, with ISO dates, or timestamps with their UTC offset."""
    if getattr(rows.index, "tz", None):
        dates = [timestamp.isoformat() for timestamp in rows.index]
    else:
        dates = rows.index.to_numpy().astype("datetime64[D]").astype(str).tolist()
    rows.set_axis(dates).to_csv(sys.stdout, index_label="date", lineterminator="\n")


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], left: Collection[int] = (0,)) -> None:
    """Print a table under an optional `title`. `left` holds the indices of the left-aligned columns."""
    if title:
        typer.secho("\n" + escape_control_characters(title), bold=True)
    typer.echo("\n".join(format_table(header, rows, left)))


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float, float], None]]:
    """Yield a callback `(completed, total)` that updates a progress bar, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda completed, total: None
        return

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress_bar:
        task = progress_bar.add_task(escape_control_characters(label), total=None)
        yield lambda completed, total: progress_bar.update(task, completed=completed, total=total)
