"""The tables and the figure of a `Validation`, which are part of an evaluation's report."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
lazy import numpy as np

from regimes.reporting.charts import AMBER, BLUE, RED, REFERENCE_LINE_STYLE, create_subplots
from regimes.reporting.tables import ReportTable, TableColumn
from regimes.results.risk_validation import Calibration, HypothesisTest, Validation, format_bar_count

METHOD_NOTES = (
    "Every forecast is out of sample: it comes from the last scheduled fit, and from data known at its close.",
    "Multi-bar periods do not overlap. Each return is ranked among 999 simulated paths; one-bar values are exact.",
    "Columns headed p hold p-values, and a small one is evidence against the model. Kupiec's test is of the breach "
    "rate, Christoffersen's of the independence of breaches and of both jointly, and Du and Escanciano's of the "
    "expected shortfall. All four are exact. The verdict applies a Bonferroni correction at 5% to the tests of rate, "
    "independence and shortfall, over every horizon and level.",
    "A zone is green while the binomial cumulative probability of the breach count is under 95%, and red from "
    "99.99%. The Basel traffic light is the zone of the last 250 one-bar forecasts, at 1%.",
    "The PIT is the forecast CDF at the realized return, and the residual is its standard normal quantile. "
    "Their tests, and the calibration, are diagnostics that do not affect the verdict.",
)
_BREACH_COLUMNS = {
    "forecasts": TableColumn("forecasts", ","),
    "breaches": TableColumn("breaches", ","),
    "rate": TableColumn("rate", ".2%"),
    "kupiec": TableColumn("Kupiec p", ".3f"),
}
_ZONE_COLUMNS = _BREACH_COLUMNS | {"zone": TableColumn("zone")}
_TAIL_COLUMNS = _BREACH_COLUMNS | {
    "independence": TableColumn("independence p", ".3f"),
    "conditional_coverage": TableColumn("joint p", ".3f"),
    "shortfall_ratio": TableColumn("loss ÷ shortfall", ".2f"),
    "shortfall": TableColumn("shortfall p", ".3f"),
    "latest_zone": TableColumn("last 250"),
}
_RESIDUAL_COLUMNS = {
    "mean": TableColumn("mean", "+.2f"),
    "deviation": TableColumn("deviation", ".2f"),
    "skewness": TableColumn("skewness", "+.2f"),
    "excess_kurtosis": TableColumn("excess kurtosis", "+.2f"),
    "uniformity": TableColumn("uniform PIT p", ".3f"),
    "berkowitz": TableColumn("Berkowitz p", ".3f"),
    "autocorrelation": TableColumn("autocorrelation p", ".3f"),
    "clustering": TableColumn("clustering p", ".3f"),
}
_BAND_COLUMNS = {
    "forecasts": TableColumn("closes", ","),
    "predicted": TableColumn("predicted", ".1%"),
    "observed": TableColumn("observed", ".1%"),
}
_CALIBRATION_COLUMNS = _BAND_COLUMNS | {
    "observed_low": TableColumn("95% from", ".1%"),
    "observed_high": TableColumn("to", ".1%"),
    "brier_skill": TableColumn("Brier skill", "+.1%"),
}
_ZONE_COLORS = {"green": "#3a9b62", "yellow": AMBER, "red": RED}
_HORIZON_COLORS = (BLUE, "#7a5cc0", "#23486b", "#58b5ac", "#c77fb0", "#a08458")


def build_validation_tables(validation: Validation, loss_format: str) -> Iterator[ReportTable]:
    """Yield the tables of `validation`. `loss_format` is the format spec of losses and values at risk."""
    results = {result.horizon: result for result in validation.horizons}
    yield _build_horizon_table(
        "value_at_risk",
        "Value at risk and expected shortfall",
        "horizon, level",
        _TAIL_COLUMNS,
        {
            (horizon, level): _to_row(tail) | {"latest_zone": tail.latest.zone}
            for horizon, result in results.items()
            for level, tail in result.tails.items()
        },
    )
    yield _build_horizon_table(
        "by_regime",
        "Breaches of the 1% value at risk, by regime",
        "horizon, regime",
        _ZONE_COLUMNS,
        {
            (horizon, regime): _to_row(statistics)
            for horizon, result in results.items()
            for regime, statistics in result.tails["1%"].by_regime.items()
        },
    )
    yield _build_horizon_table(
        "residuals",
        "Residuals, which are standard normal under a correct model",
        "horizon",
        _RESIDUAL_COLUMNS,
        {horizon: _to_row(result.residuals) for horizon, result in results.items()},
    )
    if validation.calibration:
        yield from _build_calibration_tables(validation.calibration)
    yield ReportTable(
        "by_year",
        "Breaches of the 1% value at risk over 1 bar, by year",
        "year",
        _ZONE_COLUMNS,
        {year: _to_row(statistics) for year, statistics in validation.horizons[0].tails["1%"].by_year.items()},
        is_detail=True,
    )
    yield _build_horizon_table(
        "breaches",
        "Every breach of the 1% value at risk",
        "horizon, end",
        {
            "as_of": TableColumn("forecast on"),
            "regime": TableColumn("regime"),
            "loss": TableColumn("loss", loss_format),
            "value_at_risk": TableColumn("value at risk", loss_format),
        },
        {(horizon, breach.end): dict(breach) for horizon, result in results.items() for breach in result.breaches},
        is_detail=True,
    )


def _build_calibration_tables(calibrations: list[Calibration]) -> Iterator[ReportTable]:
    title = f"Probability of entering {calibrations[0].regime}"
    rows = {calibration.horizon: dict(calibration) for calibration in calibrations}
    yield _build_horizon_table("calibration", title, "horizon", _CALIBRATION_COLUMNS, rows)
    band_rows = {
        (calibration.horizon, f"{band.low:.0%} to {band.high:.0%}"): dict(band)
        for calibration in calibrations
        for band in calibration.bands
    }
    yield _build_horizon_table(
        "calibration_bands", f"{title}, by bin", "horizon, probability", _BAND_COLUMNS, band_rows, is_detail=True
    )


def _to_row(statistics: BaseModel) -> dict[str, Any]:
    """Convert `statistics` to a table row, in which each hypothesis test is replaced by its p-value."""
    return {name: value.p_value if isinstance(value, HypothesisTest) else value for name, value in statistics}


def _build_horizon_table(
    name: str, title: str, index: str, columns: dict[str, TableColumn], rows: dict[Any, Any], is_detail: bool = False
) -> ReportTable:
    """Build a table whose row keys are a horizon in bars, or a pair that starts with one."""
    labels = {
        key: f"{format_bar_count(key[0])}, {key[1]}" if isinstance(key, tuple) else format_bar_count(key)
        for key in rows
    }
    return ReportTable(name, title, index, columns, rows, labels, is_detail)


def plot_validation(validation: Validation) -> Any:
    """Plot the breaches by year and by regime, the PIT histogram, and the reliability curve of the longest horizon."""
    calibration = validation.calibration[-1] if validation.calibration else None
    titles = [
        "Breaches of the 1% value at risk over 1 bar, by year and zone",
        "Breach rate, by horizon and regime",
        "Histogram of the PIT",
        f"Entering {calibration.regime} within {format_bar_count(calibration.horizon)}: observed against predicted"
        if calibration
        else "Too few closes to calibrate",
    ]
    figure = create_subplots(titles, 2)

    by_year = validation.horizons[0].tails["1%"].by_year
    years, yearly_statistics = list(by_year), by_year.values()
    counts = [statistics.breaches for statistics in yearly_statistics]
    colors = [_ZONE_COLORS[statistics.zone] for statistics in yearly_statistics]
    expected_counts = [statistics.forecasts / 100 for statistics in yearly_statistics]
    figure.add_bar(x=years, y=counts, marker_color=colors, name="breaches", showlegend=False, row=1, col=1)
    figure.add_scatter(x=years, y=expected_counts, **REFERENCE_LINE_STYLE, row=1, col=1)

    for result, color in zip(validation.horizons, _HORIZON_COLORS, strict=False):
        trace = {"name": format_bar_count(result.horizon), "legendgroup": result.horizon, "marker_color": color}
        by_regime = result.tails["1%"].by_regime
        rates = [statistics.rate for statistics in by_regime.values()]
        figure.add_bar(x=list(by_regime), y=rates, **trace, row=1, col=2)
        figure.add_bar(x=np.arange(0.05, 1, 0.1), y=result.residuals.histogram, showlegend=False, **trace, row=2, col=1)
    figure.add_hline(0.01, line=REFERENCE_LINE_STYLE["line"], row=1, col=2)
    figure.add_hline(0.1, line=REFERENCE_LINE_STYLE["line"], row=2, col=1)

    if calibration:
        bands = calibration.bands
        points = {"x": [band.predicted for band in bands], "y": [band.observed for band in bands]}
        hover_text = [f"{band.forecasts:,} closes" for band in bands]
        figure.add_scatter(**points, text=hover_text, name="", line_color=RED, showlegend=False, row=2, col=2)
        figure.add_scatter(x=[0, 1], y=[0, 1], **REFERENCE_LINE_STYLE, row=2, col=2)
    figure.update_layout({f"{axis}_tickformat": ".0%" for axis in ("xaxis3", "yaxis3", "xaxis4", "yaxis4")})
    return figure.update_layout(xaxis_tickformat="d", xaxis_dtick=len(years) // 8 + 1, yaxis2_tickformat=".1%")
