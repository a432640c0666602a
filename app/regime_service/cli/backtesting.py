"""`regimes backtest`: regime-dependent weights, tested on the walk-forward history of a file."""

import json
import re
from datetime import date
from typing import Annotated, Any

import typer

from regime_service.cli import reports, terminal
from regime_service.cli.markets import OtherAssetsOption, compute_refits, load_market, load_other_assets
from regime_service.cli.options import JsonOption, MarketOptionGroup, RecipeOptionGroup, StartOption, parse_date_option
from regime_service.cli.read import FileArgument, ReadOptionGroup
from regime_service.errors import validate_input
from regimes.errors import RegimesError
from regimes.recipe import Recipe
from regimes.results.backtest import DEFAULT_COST, DEFAULT_DELAY, WeightBasis
lazy from regimes import evaluation


def _create_rule_option(help_text: str, metavar: str | None = None) -> object:
    return typer.Option(help=help_text, metavar=metavar, rich_help_panel="Trading rule")


def run_backtest(
    file: FileArgument,
    weights: Annotated[
        list[str], _create_rule_option("As calm=1,elevated=0.6,stress=0.2, or 1,0.6,0.2 in order, or JSON.", "WEIGHTS")
    ],
    recipe_fields: RecipeOptionGroup,
    read_options: ReadOptionGroup,
    market_options: MarketOptionGroup,
    of: OtherAssetsOption = None,
    on: Annotated[WeightBasis, _create_rule_option("What selects the weight; probabilities average them.")] = "signal",
    cost: Annotated[float, _create_rule_option("As a fraction of the value traded.", "FRACTION")] = DEFAULT_COST,
    delay: Annotated[int, _create_rule_option("Bars from a signal to its trade.", "BARS")] = DEFAULT_DELAY,
    cash: Annotated[float, _create_rule_option("The annual interest rate on cash, such as 0.04.", "FRACTION")] = 0.0,
    target_volatility: Annotated[
        float | None, _create_rule_option("Of the baseline. Default: the market's volatility to date.", "FRACTION")
    ] = None,
    start: StartOption = None,
    end: Annotated[date | None, typer.Option(parser=parse_date_option, metavar="DATE", help="The last date.")] = None,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the equity curves as CSV.")] = False,
) -> None:
    """Backtest weights by signal on the walk-forward history, against buy-and-hold and volatility targeting."""
    regime_weights = parse_weights(",".join(weights), example="calm=1,stress=0.2")
    recipe = validate_input(Recipe, recipe_fields)
    market = load_market(file, read_options, market_options, recipe)
    assets = load_other_assets(of, read_options) if of else None
    result = evaluation.backtest(
        compute_refits(market, recipe, start),
        market,
        regime_weights,
        assets=assets,
        on=on,
        cost=cost,
        delay=delay,
        cash=cash,
        start=start,
        end=end,
        target_volatility=target_volatility,
    )
    terminal.print_lines(*result.notes, err=True)
    if as_json:
        terminal.print_json(result)
    elif as_csv:
        terminal.print_csv(result.frame)
    else:
        reports.print_report(result)


def parse_weights(text: str, example: str) -> Any:
    """Parse JSON, a list of numbers, or `NAME=WEIGHT` pairs. A weight may be a percentage."""
    try:
        if text.lstrip().startswith(("{", "[")):
            return json.loads(text)
        pairs = [part.rpartition("=") for part in re.split(r"[,;/]", text)]
        values = [float(value.strip().removesuffix("%")) / (100 if "%" in value else 1) for *_, value in pairs]
    except ValueError, RecursionError:
        values, pairs = [], []
    names = [name.strip() for name, *_ in pairs]
    if values and not any(names):
        return values
    if values and all(names) and len(set(names)) == len(names):
        return dict(zip(names, values, strict=True))
    raise RegimesError(
        f"Cannot parse --weights {text!r:.80}. Name each once, as in {example}.",
        reason="malformed_weights",
        value=text[:80],
    )
