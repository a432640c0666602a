"""`regimes monitor` and `regimes rank`, which score served models."""

from typing import Annotated

import typer

from regime_service.cli.options import ClientOptionGroup, JsonOption, ModelArgument, StartOption
from regime_service.cli.reports import print_report, print_report_tables
from regime_service.cli.terminal import print_json, print_lines
from regimes.reporting.tables import ReportTable, TableColumn

_ACCURACY_COLUMNS = {
    "forecast_count": TableColumn("forecasts", ","),
    "breach_count": TableColumn("1% VaR breaches", ","),
    "breach_rate": TableColumn("rate", ".2%"),
    "qlike": TableColumn("QLIKE (lower is better)", ".3f"),
    "baseline_qlike": TableColumn("of an EWMA", ".3f"),
}


def print_monitoring(
    client: ClientOptionGroup, model: ModelArgument, start: StartOption = None, as_json: JsonOption = False
) -> None:
    """Show how accurate the forecasts that a model published have been."""
    result = client.monitoring(model, start=start)
    if as_json:
        return print_json(result)
    if result.forecast_count:
        windows = {f"latest {size}": scores for size, scores in result.rolling.items() if size < result.forecast_count}
        rows = {label: dict(scores) for label, scores in (windows | {"all": result}).items()}
        title = f"{model}: forecasts published from {result.start} to {result.end}"
        print_report_tables(ReportTable("accuracy", title, "period", _ACCURACY_COLUMNS, rows))
    print_lines("", *result.findings, f"Alert: {result.alert or 'none'}.")


def rank_models(
    client: ClientOptionGroup,
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Names, or versions: spx@3, spx@held.")],
    published: Annotated[
        bool, typer.Option("--published", help="Score what was served, rather than the walk-forward history.")
    ] = False,
    start: StartOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank served models of the same prices, or a held version beside the current one, on the same bars."""
    ranking = client.compare(models, "published" if published else "walk_forward", start=start)
    if as_json:
        return print_json(ranking)
    print_report(ranking)
