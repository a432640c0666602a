"""Tables and text for a `RegimeEstimate` and a `Forecast`, shared by the CLI and the HTML report."""

from collections.abc import Sequence

from regimes.reporting.formats import get_return_format
from regimes.reporting.tables import ReportTable, TableColumn
lazy from regimes.results.forecast import Outlook
lazy from regimes.results.regime_estimate import RegimeEstimate


def build_probability_table(estimate: RegimeEstimate) -> ReportTable:
    rows = {state: {"probability": probability} for state, probability in estimate.probabilities.items()}
    columns = {"probability": TableColumn("probability", ".1%")}
    return ReportTable("probabilities", f"At the close of {estimate.as_of}", "regime", columns, rows)


def describe_estimate(estimate: RegimeEstimate) -> list[str]:
    """Return one line each for the regime, signal, volatility, stress probabilities and any novelty warning."""
    previous_signal = f" (was {estimate.signal_previous})" if estimate.signal_previous else ""
    exit_delay = f", held for {estimate.quiet_bars_left} more quiet bars" if estimate.quiet_bars_left else ""
    stress_probabilities = {"week": estimate.stress_within_week, "month": estimate.stress_within_month}
    stress_probabilities = {f"a {period}": probability for period, probability in stress_probabilities.items()} | {
        f"{months} months": getattr(estimate, f"stress_within_{months}_months") for months in (3, 6, 12)
    }
    lines = [
        f"Regime: {estimate.regime} since {estimate.regime_since}",
        f"Signal: {estimate.signal} since {estimate.signal_since}{previous_signal}{exit_delay}",
        *(
            f"Volatility of the next bar: {volatility:{get_return_format(estimate.by, 2)}}"
            for volatility in [estimate.next_volatility]
            if volatility is not None
        ),
        *(
            f"Probability of {estimate.worst} within {period}: {probability:.1%}"
            for period, probability in stress_probabilities.items()
            if probability is not None
        ),
    ]
    if estimate.next_correlation is not None:
        lines.insert(2, f"Correlation on the next bar: {estimate.next_correlation:+.2f}")
    if estimate.novelty.out_of_range:
        lines.append(
            f"OUT OF RANGE: `{estimate.novelty.feature}` is far outside the training data, so this estimate is "
            "unreliable."
        )
    return lines


def build_contribution_table(estimate: RegimeEstimate) -> ReportTable:
    columns = {
        "value": TableColumn("value", ".4g"),
        "lag": TableColumn("known, bars earlier"),
        "log_odds": TableColumn(f"log odds of {estimate.regime}", "+.2f"),
    }
    rows = {contribution.feature: dict(contribution) for contribution in estimate.drivers}
    return ReportTable("contributions", "Feature contributions at the last close", "feature", columns, rows)


def build_forecast_table(title: str, steps: Sequence[Outlook]) -> ReportTable:
    """Build a table with one row for each horizon in `steps`."""
    if (levels := steps[0].value_at_risk) is None:
        columns = {name: TableColumn(name, ".1%") for name in steps[0].probabilities}
        columns["stress_probability"] = TableColumn("riskiest regime by then", ".1%")
        return ReportTable(
            "forecast", title, "bars", columns, {step.horizon: dict(step) | step.probabilities for step in steps}
        )
    columns = {
        "volatility": TableColumn("volatility", ".4f"),
        **{f"value_at_risk {level}": TableColumn(f"{level} VaR", ".4f") for level in levels},
        **{f"expected_shortfall {level}": TableColumn(f"{level} shortfall", ".4f") for level in levels},
        "stress_probability": TableColumn("riskiest regime by then", ".1%"),
    }
    rows = {
        step.horizon: dict(step)
        | {f"value_at_risk {level}": loss for level, loss in (step.value_at_risk or {}).items()}
        | {f"expected_shortfall {level}": loss for level, loss in (step.expected_shortfall or {}).items()}
        for step in steps
    }
    return ReportTable("forecast", title, "bars", columns, rows)
