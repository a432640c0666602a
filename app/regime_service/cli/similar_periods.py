"""`regimes similar`: the earlier periods of a file that resemble a date."""

from datetime import date
from typing import Annotated

import typer

from regime_service.cli import reports, terminal
from regime_service.cli.markets import OtherAssetsOption, load_market, load_other_assets
from regime_service.cli.options import JsonOption, MarketOptionGroup, RecipeOptionGroup, parse_date_option
from regime_service.cli.read import FileArgument, ReadOptionGroup
from regime_service.errors import validate_input
from regimes.recipe import Recipe
from regimes.results.similar_periods import DEFAULT_PERIOD_COUNT
lazy from regimes import find_similar_periods


def print_similar_periods(
    file: FileArgument,
    recipe_fields: RecipeOptionGroup,
    read_options: ReadOptionGroup,
    market_options: MarketOptionGroup,
    as_of: Annotated[
        date | None, typer.Option(parser=parse_date_option, metavar="DATE", help="Default: the last bar.")
    ] = None,
    of: OtherAssetsOption = None,
    count: Annotated[int, typer.Option(metavar="N", help="The maximum number of periods.")] = DEFAULT_PERIOD_COUNT,
    length: Annotated[int | None, typer.Option(metavar="BARS", help="Of a period. Default: a month.")] = None,
    horizon: Annotated[int | None, typer.Option(metavar="BARS", help="Of an outcome. Default: a month.")] = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the periods as CSV.")] = False,
) -> None:
    """Find the earlier periods nearest to a date in a model's features, and what followed each."""
    recipe = validate_input(Recipe, recipe_fields)
    market = load_market(file, read_options, market_options, recipe)
    assets = load_other_assets(of, read_options) if of else None
    result = find_similar_periods(market, as_of, assets, recipe=recipe, count=count, length=length, horizon=horizon)
    terminal.print_lines(*result.notes, err=True)
    if as_json:
        terminal.print_json(result)
    elif as_csv:
        terminal.print_csv(result.frame)
    else:
        reports.print_report(result)
