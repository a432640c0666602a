"""The report and the figures of a `Fit`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from regimes.data import Market
from regimes.fitting.fitted import Fit
from regimes.fitting.window import build_full_window
from regimes.reporting.charts import BLUE, create_subplots, get_regime_colors, plot_regime_history
from regimes.reporting.formats import describe_basket, get_return_format
from regimes.reporting.report import Report, prefix_note
from regimes.reporting.tables import ReportTable, TableColumn
from regimes.results import Checkpoint, Transitions

_MAX_REPORTED_SERIES = 20


def build_fit_report(fit: Fit, checkpoint: Checkpoint | None = None) -> Report:
    """Describe `fit`. With a `checkpoint`, add the transition matrix from its close."""
    diagnostics, transitions = fit.diagnostics, fit.transitions(1, checkpoint)
    summary = [
        *describe_basket(fit.basket_assets),
        f"{fit.recipe.kind}, {len(fit.states)} regimes, fitted on {fit.periods:,} bars "
        f"from {fit.trained_from} to {fit.trained_through}.",
        f"{diagnostics.starts_agreeing} of {diagnostics.starts} initializations reached the best optimum.",
    ]
    if bics := ", ".join(f"{state_count}: {bic:,.1f}" for state_count, bic in diagnostics.bic_by_states.items()):
        summary.append(f"BIC, by number of regimes: {bics}.")
    tables = [
        *(
            [_build_state_table(fit, transitions)]
            if fit.recipe.criterion.needs_price
            else _build_panel_tables(fit, transitions)
        ),
        *_build_coefficient_tables(fit),
        *_build_transition_tables(transitions),
        *build_moment_tables(fit),
    ]
    conclusions = [
        *(prefix_note("Note: ", note) for note in dict.fromkeys([*fit.notes, *diagnostics.notes])),
        *(prefix_note("FAILED CHECK: ", problem) for problem in fit.problems),
    ]
    return Report("Fit", summary, tables, conclusions)


def _build_state_table(fit: Fit, transitions: Transitions) -> ReportTable:
    return_format, is_level = get_return_format(fit.recipe.by), fit.recipe.by == "level"
    columns = {
        **({"level": TableColumn("mean level", ".4g")} if is_level else {}),
        "next_return": TableColumn("change" if is_level else "log return", f"+{return_format}"),
        "next_return_error": TableColumn("± standard error", return_format),
        "next_annual_volatility": TableColumn("volatility", return_format),
        "occupancy": TableColumn("share of bars", ".1%"),
        "expected_duration": TableColumn("mean duration, bars", ",.1f"),
    }
    rows = {
        summary.name: dict(
            summary,
            level=None if "close" in fit.inputs else summary.mean.get("close"),
            expected_duration=transitions.expected_duration[summary.name],
        )
        for summary in fit.summaries
    }
    return ReportTable("states", "The next bar by filtered regime, in sample, annualized", "regime", columns, rows)


def build_moment_tables(fit: Fit) -> Iterator[ReportTable]:
    """Yield the mean and the variance of every feature on each regime's own bars, first the annualized return's."""
    if fit.recipe.criterion.needs_price:
        return_format = get_return_format(fit.recipe.by)
        columns = {
            "annual_return": TableColumn("mean", f"+{return_format}"),
            "annual_volatility": TableColumn("volatility", return_format),
        }
        subject = "Change" if fit.recipe.by == "level" else "Log return"
        title = f"{subject} on each regime's own bars, annualized. It cannot be traded: it helped to decide the regime"
        rows = {summary.name: dict(summary) for summary in fit.summaries}
        yield ReportTable("annual_moments", title, "regime", columns, rows, is_detail=True)
    moment_rows = {
        (feature, summary.name): {"mean": summary.mean[feature], "variance": summary.variance[feature]}
        for feature in fit.summaries[0].mean
        for summary in fit.summaries
    }
    yield ReportTable(
        "moments",
        "Mean and variance of each feature by regime, per bar, in the feature's units",
        "feature, regime",
        {name: TableColumn(name, ".4g") for name in ("mean", "variance")},
        moment_rows,
        {key: ", ".join(key) for key in moment_rows},
        is_detail=True,
    )


def _build_panel_tables(fit: Fit, transitions: Transitions) -> Iterator[ReportTable]:
    """Yield the regimes' shares and durations, then the moments of the series that distinguish them most."""
    columns = {
        "occupancy": TableColumn("share of bars", ".1%"),
        "expected_duration": TableColumn("mean duration, bars", ",.1f"),
        "features": TableColumn("distinguished by", "s"),
    }
    rows = {
        summary.name: {
            "occupancy": summary.occupancy,
            "expected_duration": transitions.expected_duration[summary.name],
            "features": ", ".join(list(summary.distinguishing_features)[:3]),
        }
        for summary in fit.summaries
    }
    yield ReportTable("states", "The regimes, in sample", "regime", columns, rows)
    columns = {state: TableColumn(state, ".4g") for state in fit.states}
    for name, title, moments in (
        ("means", "Mean, per bar", {summary.name: summary.mean for summary in fit.summaries}),
        (
            "volatilities",
            "Standard deviation, per bar",
            {summary.name: summary.volatilities for summary in fit.summaries},
        ),
    ):
        moment_rows = {
            series: {state: moments[state][series] for state in moments} for series in _select_reported_series(fit)
        }
        yield ReportTable(name, title, "series", columns, moment_rows)


def _select_reported_series(fit: Fit) -> list[str]:
    """Return all series of a narrow panel; of a wide one, first those that distinguish a regime."""
    series = list(fit.summaries[0].mean)
    if len(series) > _MAX_REPORTED_SERIES:
        series = [name for summary in fit.summaries for name in summary.distinguishing_features] + series
    return list(dict.fromkeys(series))[:_MAX_REPORTED_SERIES]


def _build_coefficient_tables(fit: Fit) -> Iterator[ReportTable]:
    """Yield the table of regression coefficients, if the model has any."""
    if terms := fit.summaries[0].estimates:
        rows = {term: {summary.name: summary.estimates[term] for summary in fit.summaries} for term in terms}
        columns = {state: TableColumn(state, ".4g") for state in fit.states}
        yield ReportTable("coefficients", "Coefficients, with standard errors", "term", columns, rows)


def _build_transition_tables(transitions: Transitions) -> Iterator[ReportTable]:
    states = transitions.states

    def build_matrix_table(name: str, title: str, matrix: list[list[float]], format_spec: str = ".2%") -> ReportTable:
        rows = {state: dict(zip(states, row, strict=True)) for state, row in zip(states, matrix, strict=True)}
        columns = {state: TableColumn(state, format_spec) for state in states}
        return ReportTable(name, title, "from \\ to", columns, rows)

    yield build_matrix_table("transitions", "Transitions, per bar", transitions.long_run_matrix or transitions.matrix)
    current_matrix = transitions.current_matrix or transitions.matrix
    if transitions.as_of and not np.allclose(current_matrix, transitions.long_run_matrix or current_matrix):
        title = f"Transitions from the close of {transitions.as_of}"
        yield build_matrix_table("current_transitions", title, current_matrix)
    if transitions.counted_from_labels:
        title = "Counted from labels (not used in inference)"
        yield build_matrix_table("counted_from_labels", title, transitions.counted_from_labels)
    for covariate, slopes in transitions.coefficients.items():
        deviation = transitions.deviations.get(covariate)
        step = f"standard deviation ({deviation:.3g})" if deviation else "unit"
        title = f"Change in the transition log odds per {step} of {covariate}"
        yield build_matrix_table(f"driver {covariate}", title, np.multiply(slopes, deviation or 1).tolist(), "+.3g")


def get_fit_colors(fit: Fit) -> dict[str, str]:
    return get_regime_colors([fit.states[index] for index in fit.risk_order])


def plot_fit_regimes(fit: Fit) -> Any:
    """Plot each regime's next-bar volatility, or for a panel its share of the bars, beside the transition matrix."""
    has_price, colors = fit.recipe.criterion.needs_price, get_fit_colors(fit)
    title = "Volatility of the next bar, annualized" if has_price else "Share of the bars"
    figure = create_subplots([title, "Transition probability, row to column"], 2)
    heights = [summary.next_annual_volatility if has_price else summary.occupancy for summary in fit.summaries]
    figure.add_bar(x=fit.states, y=heights, marker_color=[colors[state] for state in fit.states], row=1, col=1)
    heatmap_style = {"texttemplate": "%{z:.1%}", "colorscale": ["white", BLUE], "showscale": False}
    figure.add_heatmap(x=fit.states, y=fit.states, z=fit.transitions().matrix, **heatmap_style, row=1, col=2)
    return figure.update_layout(
        showlegend=False, yaxis_tickformat=get_return_format(fit.recipe.by, 0), yaxis2_autorange="reversed"
    )


def plot_in_sample_history(fit: Fit, market: Market, viterbi_path: pd.Series | None = None) -> Any:
    """Plot the closes, or a panel's first series, colored by `viterbi_path` or else the in-sample filtered regime."""
    window = build_full_window(fit, market)
    rows = pd.DataFrame(window.filtered, market.get_index_labels(window.times), [f"p_{state}" for state in fit.states])
    rows["regime"] = np.array(fit.states)[window.filtered.argmax(axis=1)] if viterbi_path is None else viterbi_path
    rows["close"] = market.read_as(fit.recipe.criterion.series_type).adjusted_closes
    if not market.has_price:
        rows["close"] = pd.Series(window.features.columns[next(iter(market.inputs))], rows.index).ffill()
    subject = "In-sample regimes, which use" if viterbi_path is None else "The Viterbi path, which uses"
    title = f"{subject} future data: fitted through {fit.trained_through}"
    return plot_regime_history(
        title, rows, get_fit_colors(fit), log_scale=market.has_price and fit.recipe.by != "level"
    )
