"""`regimes covariance`, `portfolio` and `moments`, which model a file of several assets with no server."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
lazy import pandas as pd

from regime_service.cli import terminal
from regime_service.cli.backtesting import parse_weights
from regime_service.cli.errors import ExitCode
from regime_service.cli.markets import compute_refits, exit_on_price_anomaly, load_market, load_other_assets
from regime_service.cli.options import JsonOption, MarketOptionGroup, MarketOptions, RecipeOptionGroup
from regime_service.cli.read import FileArgument, ReadOptionGroup
from regime_service.errors import validate_input
from regime_service.sources.files.options import ReadOptions, escape_spreadsheet_formula
from regimes.recipe import Recipe
lazy from regimes import moments_after, walk_forward
lazy from regimes.portfolio.basket import Basket, BasketTrack
lazy from regimes.results.portfolio import PortfolioRisk

HorizonOption = Annotated[int, typer.Option(metavar="BARS", help="The forecast horizon, up to a quarter.")]
HistoricalOption = Annotated[
    bool, typer.Option("--historical", help="Use a regime's past average, instead of starting from today's state.")
]


def print_covariance(
    file: FileArgument,
    recipe_fields: RecipeOptionGroup,
    read_options: ReadOptionGroup,
    market_options: MarketOptionGroup,
    horizon: HorizonOption = 1,
    regime: Annotated[str | None, typer.Option(metavar="NAME", help="The regime of the next bar.")] = None,
    historical: HistoricalOption = False,
    correlations: Annotated[bool, typer.Option("--correlations", help="Print the correlations instead.")] = False,
    scenarios: Annotated[int, typer.Option(metavar="N", help="Print this many joint draws instead.")] = 0,
) -> None:
    """Print the forecast covariance of the log returns of a file's assets, as CSV."""
    track = _load_basket_track(file, recipe_fields, read_options, market_options)
    forecast = track.forecast
    terminal.print_lines(*dict.fromkeys([*track.basket.notes, *forecast.notes]), err=True)
    if scenarios:
        table = forecast.scenarios(horizon, scenarios, regime=regime, historical=historical)
    else:
        compute_matrix = forecast.correlations if correlations else forecast.covariance
        matrix = compute_matrix(horizon=horizon, regime=regime, historical=historical)
        table = matrix.reindex(forecast.columns).rename(escape_spreadsheet_formula).rename_axis("asset")
    _print_frame(table.reindex(columns=forecast.columns))
    exit_on_price_anomaly(track.basket)


def print_portfolio_risk(
    file: FileArgument,
    weights: Annotated[list[str], typer.Option(metavar="ASSET=WEIGHT", help="As SPY=0.6,TLT=0.4, or JSON.")],
    recipe_fields: RecipeOptionGroup,
    read_options: ReadOptionGroup,
    market_options: MarketOptionGroup,
    horizon: HorizonOption = 1,
    historical: HistoricalOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print a portfolio's volatility, value at risk and expected shortfall, as forecast and in each regime.

    Exits with 3 if the latest prices of a held asset are missing or anomalous.
    """
    asset_weights = parse_weights(",".join(weights), example="SPY=0.6,TLT=0.4")
    track = _load_basket_track(file, recipe_fields, read_options, market_options)
    risk = track.forecast.portfolio(asset_weights, horizon, historical=historical)
    terminal.print_lines(*dict.fromkeys([*track.basket.notes, *risk.notes]), err=True)
    if as_json:
        terminal.print_json(risk)
    else:
        regime = track.forecast.reading.regime
        terminal.print_lines(f"Bars ahead: {horizon}, from the close of {risk.as_of}. The regime is {regime}.")
        _print_risk_table(risk)
    exit_on_price_anomaly(track.basket)
    if risk.unreliable_assets:
        raise typer.Exit(ExitCode.STALE)


def print_moments(
    file: FileArgument,
    of: Annotated[Path, typer.Option(metavar="FILE", help="The other series: one, or a column for each.")],
    recipe_fields: RecipeOptionGroup,
    read_options: ReadOptionGroup,
    market_options: MarketOptionGroup,
    transform: Annotated[Literal["log_return", "change"], typer.Option(help="Use change for a rate.")] = "log_return",
    label: Annotated[Literal["regime", "signal"], typer.Option(help="The label to group the bars by.")] = "regime",
) -> None:
    """Print other series' annual mean and volatility on the bar after each of a market's regimes, as CSV."""
    recipe = validate_input(Recipe, recipe_fields)
    market = load_market(file, read_options, market_options, recipe)
    other_series = load_other_assets(of, read_options)
    moments = moments_after(walk_forward(compute_refits(market, recipe), market), other_series, transform, label)
    terminal.print_lines(*dict.fromkeys([*market.notes, *moments.attrs["notes"]]), err=True)
    _print_frame(moments.rename(escape_spreadsheet_formula))


def _load_basket_track(
    file: Path, recipe_fields: dict[str, Any], read_options: ReadOptions, market_options: MarketOptions
) -> BasketTrack:
    """Read `file` as a basket, of all its assets by default, and compute its walk-forward history."""
    recipe = validate_input(Recipe, recipe_fields)
    basket = load_market(file, read_options, replace(market_options, assets=market_options.assets or "all"), recipe)
    assert isinstance(basket, Basket)
    return basket.walk_forward(recipe=recipe)


def _print_risk_table(risk: PortfolioRisk) -> None:
    columns = {
        "forecast": risk,
        **{f"in {regime}": regime_risk for regime, regime_risk in risk.by_regime.items()},
        **{f"past {regime}": regime_risk for regime, regime_risk in (risk.historical_by_regime or {}).items()},
    }
    cases = columns.values()
    rows = {
        "volatility": [case.volatility for case in cases],
        **{f"  from {asset}": [case.contributions[asset] for case in cases] for asset in risk.contributions},
        **{f"{level} value at risk": [case.value_at_risk[level] for case in cases] for level in risk.value_at_risk},
        **{
            f"{level} expected shortfall": [case.expected_shortfall[level] for case in cases]
            for level in risk.expected_shortfall
        },
    }
    cells = ([label, *(f"{value:,.4f}" for value in values)] for label, values in rows.items())
    terminal.print_table("In the weights' units", ["", *columns], cells)


def _print_frame(frame: pd.DataFrame) -> None:
    frame.rename(columns=escape_spreadsheet_formula).to_csv(sys.stdout, lineterminator="\n")
