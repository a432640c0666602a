"""The report of an `Evaluation`."""

import json

from regimes.reporting.formats import (
    GAIN_COLUMNS,
    PERFORMANCE_COLUMNS,
    SCORE_COLUMNS,
    describe_basket,
    get_return_format,
)
from regimes.reporting.report import Report
from regimes.reporting.tables import ReportTable, TableColumn
from regimes.reporting.validations import METHOD_NOTES, build_validation_tables
from regimes.results.evaluation import Evaluation

_BASELINE_LABELS = {"garch_t": "GARCH(1,1)-t", "gjr_garch_t": "GJR-GARCH-t", "har": "HAR", "ewma": "EWMA"}


def build_evaluation_report(evaluation: Evaluation) -> Report:
    summary = [
        *describe_basket(evaluation.basket_assets),
        f"Out of sample from {evaluation.start} to {evaluation.end}: {evaluation.periods:,} forecasts by "
        f"{evaluation.refits} fits ({evaluation.refits_rejected} more rejected).",
    ]
    if evaluation.meaning_shifts:
        summary.append(f"Refits that changed a regime's meaning: {', '.join(map(str, evaluation.meaning_shifts))}.")

    baseline_gains = {name: dict(baseline) for name, baseline in evaluation.baselines.items()}
    tables = [
        *build_validation_tables(evaluation.validation, get_return_format(evaluation.recipe["by"], 2)),
        _build_score_table(evaluation),
        ReportTable(
            "gains", "Gain of the model, with 95% intervals", "over", GAIN_COLUMNS, baseline_gains, _BASELINE_LABELS
        ),
        _build_input_table(evaluation),
        _build_label_table(evaluation),
        _build_strategy_table(evaluation),
    ]
    # An evaluation that was stored without `comparisons` has them only in its verdict.
    first_finding, *other_findings = (
        [*evaluation.validation.findings, *evaluation.comparisons] if evaluation.comparisons else [evaluation.verdict]
    )
    conclusions = [f"Verdict: {first_finding}", *other_findings]
    method = [*METHOD_NOTES, f"Recipe: {json.dumps(evaluation.recipe)}", *evaluation.notes]
    return Report("Model validation", summary, [table for table in tables if table], conclusions, method)


def _build_score_table(evaluation: Evaluation) -> ReportTable:
    target = "change, in hundredths" if evaluation.recipe["by"] == "level" else "return, in percent"
    levels = [f"{coverage.level:.0%}" for coverage in evaluation.scores.value_at_risk]
    columns = SCORE_COLUMNS | {f"breached {level}": TableColumn(f"{level} VaR breached", ".2%") for level in levels}
    rows = {
        name: dict(scores) | {f"breached {coverage.level:.0%}": coverage.rate for coverage in scores.value_at_risk}
        for name, scores in {evaluation.recipe["kind"]: evaluation.scores, **evaluation.baselines}.items()
    }
    return ReportTable("scores", f"Forecasts of the next {target}", "forecaster", columns, rows, _BASELINE_LABELS)


def _build_input_table(evaluation: Evaluation) -> ReportTable | None:
    gains = evaluation.inputs | ({"all, refitted": evaluation.inputs_together} if evaluation.inputs_together else {})
    if not gains:
        return None
    columns = GAIN_COLUMNS | {"stress_gain": TableColumn(f"entering {evaluation.worst}, log loss saved", "+.1%")}
    rows = {name: dict(gain) for name, gain in gains.items()}
    return ReportTable("inputs", "Gain from each input, with 95% intervals", "input", columns, rows)


def _build_label_table(evaluation: Evaluation) -> ReportTable:
    return_format = get_return_format(evaluation.recipe["by"])
    columns = {
        "changes_per_year": TableColumn("changes a year", ".1f"),
        "stress_share": TableColumn(f"in {evaluation.worst}", ".1%"),
        **{f"after {state}": TableColumn(state, return_format) for state in evaluation.regime.states},
    }
    rows = {
        name: dict(labels)
        | {f"after {state}": outcome.next_annual_volatility for state, outcome in labels.states.items()}
        for name, labels in (("regime", evaluation.regime), ("signal", evaluation.signal))
    }
    return ReportTable("labels", "Labels, and the annualized volatility of the next bar", "label", columns, rows)


def _build_strategy_table(evaluation: Evaluation) -> ReportTable | None:
    if not evaluation.strategies:
        return None
    return ReportTable(
        "strategies",
        f"Trading rules (delay in bars: {evaluation.delay}; transaction cost: {evaluation.cost:.2%})",
        "rule",
        PERFORMANCE_COLUMNS | {"trades_per_year": TableColumn("trades a year", ".1f")},
        {name: dict(strategy) for name, strategy in evaluation.strategies.items()},
        {"de_risk": f"cash in {evaluation.worst}", "hold": "buy and hold", "moving_average": "200-day average"},
    )
