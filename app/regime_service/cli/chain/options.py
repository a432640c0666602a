"""Options that several chain commands share, and parsers for their values."""

import csv
from typing import Annotated

import typer

from regime_service.cli import read
from regime_service.cli.option_groups import OptionGroup
from regime_service.errors import validate_input
from regime_service.sources.files.options import ReadOptions
from regimes.errors import RegimesError

_READ_HELP_PANEL = "Reading the file"
StatesOption = Annotated[str | None, typer.Option(metavar="A,B,…", help="The state names, in order.")]
InitialOption = Annotated[
    str | None,
    typer.Option(
        metavar="AMOUNTS", help="Initial probabilities or amounts (90,10,0 or good=90,risky=10), or one state."
    ),
]
LevelOption = Annotated[float, typer.Option(help="Coverage probability of the intervals.")]
HoldoutOption = Annotated[float, typer.Option(help="The final fraction of the dates that is scored out of sample.")]


def _build_matrix_read_options(
    decimal: read.DecimalOption = None, sheet: read.SheetOption = None, encoding: read.EncodingOption = None
) -> ReadOptions:
    return validate_input(ReadOptions, locals())


def _build_panel_read_options(
    date_column: read.DateColumnOption = None,
    date_order: read.DateOrderOption = None,
    repeats: read.RepeatsOption = None,
    decimal: read.DecimalOption = None,
    sheet: read.SheetOption = None,
    encoding: read.EncodingOption = None,
) -> ReadOptions:
    return validate_input(ReadOptions, locals())


def _collect_panel_columns(
    id_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The id column, or none.", rich_help_panel=_READ_HELP_PANEL)
    ] = None,
    state_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The state column.", rich_help_panel=_READ_HELP_PANEL)
    ] = None,
) -> tuple[str | None, str | None]:
    return id_column, state_column


MatrixReadOptionGroup = Annotated[ReadOptions, OptionGroup(_build_matrix_read_options)]
PanelReadOptionGroup = Annotated[ReadOptions, OptionGroup(_build_panel_read_options)]
PanelColumnOptionGroup = Annotated[tuple[str | None, str | None], OptionGroup(_collect_panel_columns)]


def parse_names(text: str | None) -> list[str] | None:
    """Split a comma-separated list. A name that contains a comma must be in double quotes."""
    if text is None:
        return None
    return [name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]


def parse_pairs(items: list[str] | None, separator: str, expected_format: str) -> list[tuple[str, str]]:
    """Split each of `items` at its first `separator`. `expected_format` appears in the error message."""
    pairs = []
    for item in items or ():
        left, has_separator, right = item.partition(separator)
        if not has_separator:
            message = f"Cannot parse {item!r}. Use the format {expected_format}."
            raise RegimesError(message, reason="missing_separator", value=item, separator=separator)
        pairs.append((left.strip(), right.strip()))
    return pairs


def parse_initial(text: str, states: tuple[str, ...]) -> str | list[float] | dict[str, float]:
    """Parse the value of --initial into a state name, amounts in order, or amounts by name."""
    parts = parse_names(text) or []
    if text in states or (len(parts) == 1 and "=" not in text and len(states) > 1):
        return text
    try:
        if "=" not in text:
            return [float(part.removesuffix("%")) for part in parts]
        pairs = (part.rsplit("=", 1) for part in parts)
        amounts = {name.strip(): float(amount.removesuffix("%")) for name, amount in pairs}
    except ValueError:
        raise RegimesError(
            f"Cannot parse --initial {text!r}. Write it as 90,10,0 or good=90,risky=10, without thousands separators.",
            "invalid_initial",
            reason="unparsable_initial",
            value=text,
        ) from None
    if len(amounts) < len(parts):
        message = f"--initial {text!r} names a state more than once."
        raise RegimesError(message, "invalid_initial", reason="duplicate_initial_state", value=text)
    return amounts
