"""`regimes forecast` and `regimes what-if`, for a served model."""

from datetime import date
from typing import Annotated

import typer

from regime_service.cli.options import ClientOptionGroup, JsonOption, ModelArgument, parse_date_option
from regime_service.cli.reports import print_report_tables
from regime_service.cli.terminal import print_json, print_lines, print_table
from regimes.reporting.estimates import build_forecast_table
lazy from regimes.results.what_if import WhatIfScenario


def print_forecast(
    client: ClientOptionGroup,
    model: ModelArgument,
    horizon: Annotated[int, typer.Option(metavar="BARS", help="The forecast horizon.")] = 10,
    as_of: Annotated[
        date | None,
        typer.Option(parser=parse_date_option, metavar="DATE", help="Forecast from a past close, without look-ahead."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the forecast volatility, value at risk and expected shortfall."""
    forecast = client.forecast(model, horizon, as_of=as_of)
    if as_json:
        return print_json(forecast)
    title = f"{model}, from the close of {forecast.as_of} ({forecast.status})"
    print_report_tables(build_forecast_table(title, forecast.steps))


def print_what_if(
    client: ClientOptionGroup,
    model: ModelArgument,
    returns: Annotated[
        list[float] | None, typer.Option("--return", metavar="FRACTION", help="A log return; may be repeated.")
    ] = None,
    prices: Annotated[
        list[float] | None, typer.Option("--price", metavar="PRICE", help="A close; may be repeated.")
    ] = None,
    high: Annotated[float | None, typer.Option(metavar="PRICE", help="The bar's high so far.")] = None,
    low: Annotated[float | None, typer.Option(metavar="PRICE", help="The bar's low so far.")] = None,
    day: Annotated[
        date | None, typer.Option("--date", parser=parse_date_option, metavar="DATE", help="Default: the next session.")
    ] = None,
    confirm: Annotated[bool, typer.Option("--confirm", help="Treat an anomalous close as a real move.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the estimate for a hypothetical next close, and the closes at which the signal would change."""
    result = client.what_if(model, returns or (), prices=prices or (), high=high, low=low, day=day, confirm=confirm)
    if as_json:
        return print_json(result)
    print_lines(f"{model} closed at {result.close:.6g} on {result.as_of}, with the signal {result.signal}.")
    if result.scenarios:
        header = ["close", "return", "signal", "regime", "probability", "next volatility", "1% value at risk"]
        rows = map(_format_scenario_row, result.scenarios)
        print_table(f"If it closes on {result.date} at", header, rows, left=(2, 3))
    thresholds = [
        f"At {threshold.close:.6g} ({threshold.log_return:+.4f}) or {threshold.side}: {threshold.signal}."
        for threshold in result.flips or ()
    ]
    print_lines("", f"With an unchanged price, the signal is {result.unchanged}.")
    print_lines(*thresholds or ["No other close changes that."])


def _format_scenario_row(scenario: WhatIfScenario) -> list[str]:
    return [
        f"{scenario.close:.6g}",
        f"{scenario.log_return:+.4f}",
        scenario.signal,
        scenario.regime,
        f"{scenario.probabilities[scenario.regime]:.1%}",
        f"{scenario.next_volatility:.4f}",
        f"{scenario.value_at_risk:.4f}",
    ]
