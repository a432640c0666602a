"""The HTML reports of one fit on one market: that of `regimes fit --html`, and that of its validation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from regimes.data import Market
from regimes.data.spacing import select_horizon_bars
from regimes.errors import RegimesError
from regimes.evaluation.history import Refit, adopted, get_fit_chain, walk_forward
from regimes.evaluation.out_of_sample import evaluate
from regimes.filtering import follow
from regimes.filtering.in_sample_views import find_segments, in_sample
from regimes.fitting import Fit
from regimes.fitting.fit_report import build_fit_report, build_moment_tables, get_fit_colors, plot_in_sample_history
from regimes.forecasting.forecast import forecast
from regimes.reporting.charts import plot_regime_history
from regimes.reporting.estimates import (
    build_contribution_table,
    build_forecast_table,
    build_probability_table,
    describe_estimate,
)
from regimes.reporting.report import Report
from regimes.reporting.tables import ReportTable, TableColumn
from regimes.results import Evaluation

_QUARTER_DAYS = 63

_MAX_LISTED_SEGMENTS = 30


def render_model_report(fit: Fit, market: Market, refits: Sequence[Refit], subject: str) -> str:
    """Render the latest estimate, the fit, a forecast, and the walk-forward history and evaluation as one document.

    If `refits` has too few rows to evaluate, the report says so. If it has no adopted fit, the report plots the
    in-sample history instead.
    """
    track = follow(get_fit_chain(refits, fit), market)
    fit_report = build_fit_report(fit, track.checkpoint)
    estimate = track.latest
    horizon = select_horizon_bars(_QUARTER_DAYS, fit.periods_per_year)
    steps = forecast(fit, track.checkpoint, horizon).steps
    listed_steps = [step for step in steps if step.horizon in (1, 2, 5, 10, 21, horizon)]

    summary = list(fit_report.summary)
    tables = [
        build_probability_table(estimate),
        *_promote_tables(fit_report.tables),
        build_forecast_table(f"Forecast from the close of {estimate.as_of}", listed_steps),
        build_contribution_table(estimate),
    ]
    conclusions = [
        *describe_estimate(estimate),
        *(f"ANOMALY: {anomaly.message} The latest estimate excludes it." for anomaly in estimate.doubts),
        *fit_report.conclusions,
    ]
    method = ["The latest estimate and the regime tables come from one fit, through the last close."]
    figures = [_plot_walk_forward_history(refits, market) if adopted(refits) else plot_in_sample_history(fit, market)]
    try:
        evaluation = evaluate(refits, market)
    except RegimesError as error:
        summary.append(f"There is no out-of-sample evaluation. {error}")
    else:
        evaluation_report = evaluation.build_report()
        summary += [*evaluation_report.summary, *evaluation_report.conclusions]
        tables += evaluation_report.tables
        method += evaluation_report.method
        figures.append(evaluation.plot())
    path_table, path_figure = _describe_viterbi_path(fit, market)
    report = Report("Regimes", list(dict.fromkeys(summary)), [path_table, *tables], conclusions, method)
    return report.to_html_document([*figures, path_figure], subject)


def render_validation_report(evaluation: Evaluation, fit: Fit, market: Market, subject: str) -> str:
    """Render `evaluation` as one document, with the regime moments and the Viterbi path of `fit` on `market`."""
    report, (path_table, path_figure) = evaluation.build_report(), _describe_viterbi_path(fit, market)
    scope = f"The means, variances and Viterbi path are in sample, from the fit through {fit.trained_through}."
    tables = [*_promote_tables(build_moment_tables(fit)), path_table, *report.tables]
    return replace(report, summary=[*report.summary, scope], tables=tables).to_html_document(
        [evaluation.plot(), path_figure], subject
    )


def _promote_tables(tables: Iterable[ReportTable]) -> list[ReportTable]:
    """Return `tables` as main tables, which a document shows before the detail tables."""
    return [replace(table, is_detail=False) for table in tables]


def _describe_viterbi_path(fit: Fit, market: Market) -> tuple[ReportTable, Any]:
    """Return a table of the latest segments of the Viterbi path, and a figure of the whole path."""
    path = in_sample(fit, market, "viterbi")["regime"]
    segments = find_segments(path)
    rows = {segment.start: dict(segment) for segment in segments[::-1][:_MAX_LISTED_SEGMENTS]}
    title = f"The Viterbi path, which uses future data: the latest {len(rows)} of {len(segments):,} segments"
    columns = {"end": TableColumn("to"), "regime": TableColumn("regime"), "periods": TableColumn("bars", ",")}
    table = ReportTable("viterbi", title, "from", columns, rows, is_detail=True)
    return table, plot_in_sample_history(fit, market, path)


def _plot_walk_forward_history(refits: Sequence[Refit], market: Market) -> Any:
    rows, last_fit = walk_forward(refits, market), adopted(refits)[-1]
    closes = market.read_as(last_fit.recipe.criterion.series_type).adjusted_closes
    return plot_regime_history(
        "Walk-forward regimes, as known at each close",
        rows.assign(close=closes[-len(rows) :]),
        get_fit_colors(last_fit),
        log_scale=last_fit.recipe.by != "level",
        color_next_move=True,
    )
