"""The report and the figure of a `Backtest`."""

from typing import Any

from regimes.reporting.charts import AMBER, BLUE, GREY, RED, create_subplots
from regimes.reporting.formats import PERFORMANCE_COLUMNS
from regimes.reporting.report import Report
from regimes.reporting.tables import ReportTable, TableColumn
from regimes.results.backtest import STRATEGY_LABELS, Backtest

_METRIC_COLUMNS = PERFORMANCE_COLUMNS | {"turnover": TableColumn("annual turnover", ".1f")}


def build_backtest_report(backtest: Backtest) -> Report:
    cash_rate = "a varying rate" if backtest.cash is None else f"{backtest.cash:.2%} a year"
    summary = [
        f"{backtest.periods:,} bars from {backtest.start} to {backtest.end}, on the {backtest.on}. Delay in bars: "
        f"{backtest.delay}; transaction cost: {backtest.cost:.2%}; cash: {cash_rate}."
    ]
    if backtest.uses_future_data:
        summary.append("LOOK-AHEAD: the signals use future data, so this performance was not achievable.")
    tables = [
        ReportTable(
            "strategies",
            "After costs",
            "strategy",
            _METRIC_COLUMNS | {"exposure": TableColumn("exposure", ".0%")},
            {name: dict(strategy, sharpe=strategy.sharpe.estimate) for name, strategy in backtest.strategies.items()},
            STRATEGY_LABELS,
        ),
        ReportTable(
            "differences",
            "The rule minus each baseline, with 95% intervals",
            "baseline",
            {name: TableColumn(heading, "+" + spec.lstrip("+")) for name, (heading, spec) in _METRIC_COLUMNS.items()},
            {name: dict(difference) for name, difference in backtest.differences.items()},
            STRATEGY_LABELS,
        ),
    ]
    method = [f"Weights: {backtest.weights}.", *backtest.notes]
    return Report("Backtest", summary, tables, [f"Verdict: {backtest.verdict}"], method)


def plot_backtest(backtest: Backtest) -> Any:
    titles = ["Equity after costs", "Drawdown", "Exposure of the rule"]
    figure, rows = create_subplots(titles, shared_xaxes=True, row_heights=[3, 2, 1]), backtest.frame
    for name, color in zip(backtest.strategies, (BLUE, GREY, AMBER, RED), strict=False):
        line_style = {"color": color, "width": 1.3}
        trace = {"x": rows.index, "name": STRATEGY_LABELS[name], "legendgroup": name, "line": line_style}
        figure.add_scatter(y=rows[name], **trace, row=1, col=1)
        figure.add_scatter(y=rows[name] / rows[name].cummax() - 1, showlegend=False, **trace, row=2, col=1)
    area_style = {"fill": "tozeroy", "line": {"color": BLUE, "width": 0, "shape": "vh"}, "showlegend": False}
    figure.add_scatter(x=rows.index, y=rows["exposure"], name="exposure", **area_style, row=3, col=1)
    return figure.update_layout(yaxis_type="log", yaxis2_tickformat=".0%", yaxis3_tickformat=".0%")
