"""`regimes screen` and `regimes breadth`, over all the models of a dataset."""

from typing import Annotated

import typer

from regime_service.cli.errors import ExitCode
from regime_service.cli.options import ClientOptionGroup, JsonOption, StartOption
from regime_service.cli.terminal import print_csv, print_json, print_lines, print_table
from regimes.reporting.formats import get_return_format
lazy from regime_service.schemas.universes import ScreenRow

UniverseArgument = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset, or a provider such as yahoo.")]
PrefixOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Only the models with this name prefix.")]


def screen_models(
    client: ClientOptionGroup,
    dataset: UniverseArgument,
    sort: Annotated[
        str, typer.Option(metavar="FIELD", help="Such as signal_since, or -p_stress for descending order.")
    ] = "model",
    signal: Annotated[str | None, typer.Option(metavar="NAME", help="List only the models with this signal.")] = None,
    limit: Annotated[int | None, typer.Option(metavar="N", help="The maximum number of rows.")] = None,
    prefix: PrefixOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the models of a dataset, and the share of them in each signal."""
    universe = client.universe(dataset, sort=sort, signal=signal, limit=limit, prefix=prefix)
    if as_json:
        return print_json(universe)
    header = ["model", "status", "as of", "signal", "since", "regime", "probability", "annual volatility"]
    print_table("", header, map(_format_screen_row, universe.rows), left=range(6))
    shares = ", ".join(f"{share:.0%} {name}" for name, share in universe.breadth.items()) or "none"
    print_lines(
        "",
        f"Breadth of {universe.counted:,} of {universe.models:,} models: {shares}.",
        f"Not counted: {universe.stale:,} stale, {universe.unanswered:,} with no estimate.",
    )


def print_breadth(
    client: ClientOptionGroup, dataset: UniverseArgument, start: StartOption = None, prefix: PrefixOption = None
) -> None:
    """Print the share of a dataset's models in each signal at each close, as CSV."""
    rows = client.breadth(dataset, start=start, prefix=prefix)
    print_csv(rows)
    if pending_count := rows.attrs["replaying"]:
        message = f"The walk-forward histories of {pending_count:,} new models are not computed yet, and are excluded."
        print_lines(message, *rows.attrs["notes"], err=True)
        raise typer.Exit(ExitCode.FAILED if rows.attrs["notes"] else ExitCode.PENDING)


def _format_screen_row(row: ScreenRow) -> list[str]:
    status_cells = [row.model, row.status, str(row.as_of or "")]
    if not (row.signal and row.regime and row.by):
        return status_cells
    return [
        *status_cells,
        *(row.signal, str(row.signal_since), row.regime),
        *(f"{row.probability:.1%}", f"{row.annual_volatility:{get_return_format(row.by)}}"),
    ]
