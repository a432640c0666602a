"""The report and the figure of `SimilarPeriods`."""

from html import escape
from typing import Any

from regimes.errors import format_names
from regimes.reporting.charts import GREY, create_subplots
from regimes.reporting.report import Report
from regimes.reporting.tables import ReportTable, TableColumn
from regimes.results.similar_periods import SimilarPeriods


def build_similar_periods_report(result: SimilarPeriods) -> Report:
    move_format, unit = ("+.1%", "Log returns") if result.transform == "log_return" else ("+.3g", "Changes")
    summary = [
        f"The {len(result.periods)} periods of {result.length} bars that are nearest to {result.start} to "
        f"{result.as_of}, in {format_names(result.features)}."
    ]
    outcome_columns = {f"outcome_{asset}": TableColumn(asset, move_format) for asset in result.outcomes}
    tables = [
        ReportTable(
            "periods",
            f"Nearest first. {unit} over the next {result.horizon} bars" if result.outcomes else "Nearest first",
            "end",
            {"start": TableColumn("start"), "distance": TableColumn("distance", ".2f"), **outcome_columns},
            {
                period.end: dict(period) | dict(zip(outcome_columns, period.outcomes.values(), strict=True))
                for period in result.periods
            },
        )
    ]
    if result.outcomes:
        moves = {name: TableColumn(name, move_format) for name in ("mean", "baseline", "excess")}
        rows = {asset: dict(outcome) for asset, outcome in result.outcomes.items()}
        title = "After these periods and after any bar, with joint 95% intervals"
        tables.append(ReportTable("outcomes", title, "asset", {"count": TableColumn("periods"), **moves}, rows))
    return Report("Similar periods", summary, tables, result.findings, result.notes)


def plot_similar_periods(result: SimilarPeriods) -> Any:
    figure = create_subplots(["Distance", f"Moves over the next {result.horizon} bars"], shared_xaxes=True)
    labels = [str(period.end) for period in result.periods]
    distances = [period.distance for period in result.periods]
    figure.add_bar(x=labels, y=distances, marker_color=GREY, showlegend=False, row=1, col=1)
    for asset in result.outcomes:
        moves = [period.outcomes[asset] for period in result.periods]
        figure.add_bar(x=labels, y=moves, name=escape(asset), row=2, col=1)
    return figure.update_xaxes(type="category")
