"""The overall outcome of the risk backtests, and the findings that explain it."""

from collections.abc import Iterator

from regimes.errors import Note
from regimes.results.risk_validation import (
    BASEL_FORECASTS,
    SIGNIFICANCE_LEVEL,
    Calibration,
    HorizonValidation,
    TailValidation,
    ValidationOutcome,
    count_deciding_tests,
    format_bar_count,
)

# In order of precedence.
_FAILURE_HEADLINES: dict[ValidationOutcome, str] = {
    "understated": "The model understated risk",
    "clustered": "The model was slow to react to rising risk",
    "overstated": "The model overstated risk",
}


def summarize_validation(
    results: list[HorizonValidation], untested_horizons: list[int], calibrations: list[Calibration]
) -> tuple[ValidationOutcome, list[Note]]:
    """Return the outcome and the findings, of which the first has the outcome as its code.

    `results` starts with the one-bar horizon. `untested_horizons` had too few forecasts.
    """
    threshold = SIGNIFICANCE_LEVEL / count_deciding_tests(results)
    outcome, findings = _decide_outcome(results, threshold)
    for result in results:
        findings += _describe_breaches(result, threshold)

    one_bar = results[0]
    latest = one_bar.tails["1%"].latest
    text = f"The Basel traffic light is {latest.zone}, with {latest.breaches} of the last {latest.forecasts} breached."
    findings.append(Note(text, "basel_zone", zone=latest.zone, breaches=latest.breaches, forecasts=latest.forecasts))
    if one_bar.left_out:
        text = f"Returns that were anomalous, frozen or across a gap are not scored: {one_bar.left_out:,} in all."
        findings.append(Note(text, "returns_excluded", count=one_bar.left_out))
    for horizon in untested_horizons:
        text = f"There are too few forecasts over {format_bar_count(horizon)} to test."
        findings.append(Note(text, "horizon_untested", horizon=horizon))
    if calibrations:
        findings.append(_describe_calibration(calibrations[-1]))
    return outcome, findings


def _decide_outcome(results: list[HorizonValidation], threshold: float) -> tuple[ValidationOutcome, list[Note]]:
    """Return the outcome, with a finding for the first failure of each type."""
    first_failures: dict[ValidationOutcome, Note] = {}
    for result in results:
        for tail in result.tails.values():
            for outcome, test, description in _find_failed_tests(tail, threshold):
                text = f"{_FAILURE_HEADLINES[outcome]}: over {format_bar_count(result.horizon)}, {description}."
                finding = Note(text, outcome, test=test, horizon=result.horizon, level=tail.level)
                first_failures.setdefault(outcome, finding)
    latest = results[0].tails["1%"].latest
    if latest.zone == "red":
        text = f"{_FAILURE_HEADLINES['understated']}: the last {latest.forecasts} forecasts are in Basel's red zone."
        first_failures.setdefault("understated", Note(text, "understated", test="basel_zone", horizon=1, level=0.01))

    if failures := [outcome for outcome in _FAILURE_HEADLINES if outcome in first_failures]:
        return failures[0], [first_failures[outcome] for outcome in failures]
    if (forecast_count := results[0].forecasts) < BASEL_FORECASTS:
        text = f"The history is too short to confirm the risk forecasts: that takes {BASEL_FORECASTS} forecasts."
        return "too_short", [Note(text, "too_short", forecasts=forecast_count, required_count=BASEL_FORECASTS)]
    test_count = count_deciding_tests(results)
    text = (
        f"The risk forecasts held: none of {test_count} tests of the value at risk and the expected shortfall has a "
        f"p-value below {threshold:.2g}, which is {SIGNIFICANCE_LEVEL:.0%} shared among them."
    )
    return "held", [Note(text, "held", test_count=test_count, threshold=threshold)]


def _find_failed_tests(tail: TailValidation, threshold: float) -> Iterator[tuple[ValidationOutcome, str, str]]:
    """Yield the outcome, the test's name and a description for each test whose p-value is below `threshold`."""
    subject = f"its {tail.level:.0%} value at risk"
    if tail.kupiec.p_value < threshold:
        outcome: ValidationOutcome = "understated" if tail.rate > tail.level else "overstated"
        yield outcome, "kupiec", f"{subject} was breached {tail.rate / tail.level:.1f} times as often as it should be"
    if tail.shortfall.p_value < threshold:
        outcome, size = ("understated", "small") if tail.shortfall.statistic > 0 else ("overstated", "large")
        yield outcome, "shortfall", f"its {tail.level:.0%} expected shortfall was too {size}"
    if tail.independence.p_value < threshold and tail.repeats > tail.breaches * tail.rate:
        yield "clustered", "independence", f"breaches of {subject} were clustered"


def _describe_breaches(result: HorizonValidation, threshold: float) -> Iterator[Note]:
    """Yield the breach rate of the 1% value at risk, and each regime in which it is in the red zone."""
    tail = result.tails["1%"]
    direction = "many" if tail.rate > tail.level else "few"
    if tail.kupiec.p_value >= SIGNIFICANCE_LEVEL:
        assessment = "is consistent with 1%"
    else:
        assessment = f"is too {direction}" if tail.kupiec.p_value < threshold else f"may be too {direction}"
    yield Note(
        f"Over {format_bar_count(result.horizon)}, the 1% value at risk was breached in {tail.breaches:,} of "
        f"{tail.forecasts:,} forecasts ({tail.rate:.2%}), which {assessment}.",
        "breach_rate",
        horizon=result.horizon,
        breaches=tail.breaches,
        forecasts=tail.forecasts,
        p_value=tail.kupiec.p_value,
    )
    for regime, statistics in tail.by_regime.items():
        if statistics.zone == "red":
            yield Note(
                f"In {regime}, it was breached far too often: in {statistics.rate:.1%} of {statistics.forecasts:,} "
                "forecasts.",
                "regime_in_red_zone",
                horizon=result.horizon,
                regime=regime,
                rate=statistics.rate,
                forecasts=statistics.forecasts,
            )


def _describe_calibration(calibration: Calibration) -> Note:
    if calibration.observed_low <= calibration.predicted <= calibration.observed_high:
        assessment = "the difference is not significant"
    else:
        assessment = f"the probability was too {'low' if calibration.predicted < calibration.observed else 'high'}"
    return Note(
        f"The probability of {calibration.regime} within {format_bar_count(calibration.horizon)} averaged "
        f"{calibration.predicted:.1%}, and {calibration.regime} followed {calibration.observed:.1%} of closes: "
        f"{assessment}.",
        "calibration",
        regime=calibration.regime,
        horizon=calibration.horizon,
        predicted=calibration.predicted,
        observed=calibration.observed,
    )
