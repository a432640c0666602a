"""The report and the figure of a ranking."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from regimes.reporting.charts import BLUE, create_subplots
from regimes.reporting.formats import SCORE_COLUMNS, describe_basket
from regimes.reporting.report import Report
from regimes.reporting.tables import ReportTable, TableColumn
from regimes.results.recipe_ranking import RankedRecipe, RankingSummary

_COLUMNS = SCORE_COLUMNS | {
    "log_score_gain": TableColumn("log score deficit, 95% interval", ".3f"),
    "p_value": TableColumn("p-value", ".2f"),
    "breached": TableColumn("1% VaR breached", ".2%"),
    "changes_per_year": TableColumn("signal changes a year", ".1f"),
    "stress_share": TableColumn("in riskiest regime", ".1%"),
    "stress_over_calm": TableColumn("volatility, riskiest ÷ safest", ".2f"),
    "refits_rejected": TableColumn("refits rejected"),
}


def build_ranking_report(
    noun: str,
    ranking: RankingSummary,
    entries: Mapping[str, RankedRecipe],
    failures: Mapping[str, str],
    basket_assets: Sequence[str] = (),
) -> Report:
    """Return the report of `entries`, each of which is a `noun`."""
    rows = {
        name: dict(entry) | dict(entry.signal) | {"breached": entry.value_at_risk[0].rate}
        for name, entry in entries.items()
    }
    return Report(
        f"Comparison of {noun}s",
        [
            *describe_basket(basket_assets),
            f"Out of sample from {ranking.start} to {ranking.end}: the same {ranking.periods:,} forecasts by each.",
        ],
        [ReportTable(f"{noun}s", "Forecasts of the next bar, and the signal", noun, _COLUMNS, rows)],
        [f"Verdict: {ranking.verdict}", *(f"{name} was excluded. {error}" for name, error in failures.items())],
    )


def plot_ranking(entries_by_name: Mapping[str, RankedRecipe]) -> Any:
    titles = ["Log score below the best, with 95% intervals", "Signal changes a year"]
    figure, entries = create_subplots(titles, 2, shared_yaxes=True), entries_by_name.values()
    trace = {"y": list(map(escape, entries_by_name)), "marker_color": BLUE, "name": ""}
    gains = [entry.log_score_gain for entry in entries]
    error_bars = {
        "array": [gain.high - gain.estimate for gain in gains],
        "arrayminus": [gain.estimate - gain.low for gain in gains],
    }
    figure.add_scatter(x=[gain.estimate for gain in gains], error_x=error_bars, mode="markers", **trace, row=1, col=1)
    figure.add_bar(x=[entry.signal.changes_per_year for entry in entries], orientation="h", **trace, row=1, col=2)
    return figure.update_layout(showlegend=False).update_yaxes(autorange="reversed", type="category")
