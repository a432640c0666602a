"""Terminal output of chain results."""

from collections.abc import Callable, Sequence
from typing import Any

from regime_service.cli.terminal import print_lines, print_table
lazy from regimes.chains.analysis import ChainAnalysis, StructureAnalysis
lazy from regimes.chains.continuous import ContinuousAnalysis
lazy from regimes.chains.estimation import BaseChainEstimate, Estimate
lazy from regimes.chains.logistic import LogisticTransitions
lazy from regimes.chains.patterns import PatternChains

_MAX_MATRIX_COLUMNS = 25

type CellFormatter = Callable[[Any], str]


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage, never rounding a nonzero value to zero. None means not estimated."""
    if fraction is None:
        return "?"
    return "0" if fraction == 0 else f"{100 * fraction:.2g}%" if abs(fraction) < 0.00005 else f"{fraction:.2%}"


def format_quantity(value: float | None) -> str:
    """Format a time or an amount. None means infinite."""
    if value is None:
        return "∞"
    return f"{value:,.2f}" if 1 <= abs(value) < 1e15 else f"{value:.3g}"


def format_rate(value: float | None) -> str:
    """Format `value` with four significant digits. None means unknown."""
    return "?" if value is None else f"{value:.4g}"


def print_matrix(
    title: str, states: Sequence[str], rows: Sequence[Sequence[Any]], format_cell: CellFormatter = format_percent
) -> None:
    if len(states) > _MAX_MATRIX_COLUMNS:
        print_lines("", f"{title}: more than {_MAX_MATRIX_COLUMNS} columns. Use --json.")
    else:
        cells = ([state, *map(format_cell, row)] for state, row in zip(states, rows, strict=True))
        print_table(title, ["from \\ to", *states], cells)


def print_analysis(result: ChainAnalysis) -> None:
    print_matrix("Transitions", result.states, result.matrix)
    if result.steps != 1:
        print_matrix(f"After {result.steps:,} steps", result.states, result.n_step_matrix)
    print_structure(result, f"after {result.steps:,} step{'' if result.steps == 1 else 's'}")
    mixing_time = "infinite" if result.mixing_time is None else f"{result.mixing_time:,} steps"
    print_lines(f"Period: {result.period}. Mixing time: {mixing_time}.", *result.notes)
    if result.simulation:
        print_lines("Simulated: " + " ".join(result.simulation))


def print_continuous(result: ContinuousAnalysis) -> None:
    print_matrix("Jump chain", result.states, result.jump_chain)
    print_matrix(f"P({result.time:g})", result.states, result.transitions)
    print_structure(result, f"at time {result.time:g}")
    print_lines(*result.notes)


def print_structure(result: StructureAnalysis, horizon_label: str) -> None:
    """Print the states, absorption, first passage and classes. `horizon_label` is, for example, "after 3 steps"."""
    _print_states(result, horizon_label)
    has_non_absorbing_class = len(result.recurrent) > len(result.absorbing)
    distributions = result.stationary_distributions
    if not result.stationary_unique and has_non_absorbing_class and len(distributions) <= _MAX_MATRIX_COLUMNS:
        print_table(
            "Stationary distributions",
            ["state", *map(str, range(1, len(distributions) + 1))],
            ([state, *(format_percent(column[state]) for column in distributions)] for state in result.recurrent),
        )
    if (absorption := result.absorption) and len(absorption.targets) <= _MAX_MATRIX_COLUMNS:
        print_table(
            "Absorption",
            ["from \\ ends in", *(" + ".join(target) for target in absorption.targets), "mean time"],
            (
                [state, *map(format_percent, probabilities), format_quantity(absorption.expected_time[state])]
                for state, probabilities in absorption.probabilities.items()
            ),
        )
    if not result.irreducible:
        print_matrix("Hitting probabilities", result.states, result.hitting_probabilities)
    if has_non_absorbing_class or result.stationary_unique:
        print_matrix("Mean first passage times", result.states, result.first_passage_times, format_quantity)
    classes = "; ".join(
        ", ".join(state_class.states) + (f" (period {state_class.period})" if (state_class.period or 1) > 1 else "")
        for state_class in result.classes
    )
    balance = ("holds" if result.reversible else "fails") + (" among the recurrent states" if result.transient else "")
    print_lines("", f"Communicating classes: {classes}.", f"Detailed balance: {balance}.")


def print_counts(
    result: BaseChainEstimate, title: str, estimates: Sequence[Sequence[float | None]], format_cell: CellFormatter
) -> None:
    """Print the matrix `estimates` under `title`, then the intervals, transition counts and notes of `result`."""
    print_lines(f"Transitions: {result.moves:,}. Ids: {result.ids:,}. From {result.start} to {result.end}.")
    print_matrix(title, result.states, estimates, format_cell)
    intervals = [list(zip(low, high, strict=True)) for low, high in zip(result.lower, result.upper, strict=True)]
    print_matrix(
        f"{100 * result.level:g}% intervals",
        result.states,
        intervals,
        lambda bounds: " to ".join(map(format_cell, dict.fromkeys(bounds))),
    )
    print_matrix("Transition counts", result.states, result.counts, "{:,}".format)
    print_lines("", *result.notes)


def print_estimate(result: Estimate) -> None:
    print_counts(result, f"Transition probabilities ({result.period})", result.matrix, format_percent)
    if result.gaps:
        print_lines(f"Gaps, across which no transition is counted: {result.gaps:,}.")
    for name, test in (("Markov property", result.markov_test), ("Constancy", result.constancy_test)):
        statistics = f" (χ² {test.statistic:,.1f}, {test.degrees_of_freedom} d.f., p = {test.p_value or 0:.2g})"
        print_lines(f"{name}{'' if test.p_value is None else statistics}: {test.verdict}")


def print_logistic(result: LogisticTransitions) -> None:
    summary = f"Transitions: {result.moves:,} ({result.period})."
    if result.moves_without_indicators:
        summary += f" Excluded for a missing indicator: {result.moves_without_indicators:,}."
    print_lines(summary)
    print_table(
        "Indicators",
        ["name", "transform", "lag in trading days", f"value on {result.as_of}"],
        ([name, use.transform, str(use.lag), format_rate(use.latest)] for name, use in result.indicators.items()),
    )
    print_table(
        "Log odds of each transition, with slopes per unit (and per standard deviation)",
        ["transition", "reference", "count", "intercept", *result.indicators],
        (
            [
                f"{row.origin} → {row.target}",
                "same state" if row.against == row.origin else row.against,
                f"{row.moves:,}",
                f"{row.intercept:.3f}",
                *(f"{slope:.3g} ({row.standardised[name]:+.2f})" for name, slope in row.slopes.items()),
            ]
            for row in result.coefficients
        ),
    )
    print_matrix("Constant matrix", result.states, result.constant_matrix)
    if result.latest_matrix:
        print_matrix(f"At the indicator values of {result.as_of}", result.states, result.latest_matrix)
    score = result.score
    print_table(
        f"Mean log probability of {score.moves:,} transitions from {score.start}, out of sample (higher is better)",
        ["logistic", "constant", "gain", "standard error"],
        [[f"{value:.4f}" for value in (score.logistic, score.constant, score.gain, score.standard_error)]],
    )
    print_lines("", score.verdict)


def print_patterns(result: PatternChains) -> None:
    confusion, columns = result.confusion, ", ".join(result.columns)
    print_lines(f"Trained on {result.trained_on:,} runs of {result.run} bars, using the changes in {columns}.")
    print_table(
        f"Next day's {result.target} on {result.tested_on:,} days from {result.test_start}",
        ["", "actual up", "actual down"],
        [
            ["predicted up", f"{confusion.called_up_was_up:,}", f"{confusion.called_up_was_down:,}"],
            ["predicted down", f"{confusion.called_down_was_up:,}", f"{confusion.called_down_was_down:,}"],
        ],
    )
    print_lines(
        "",
        f"Accuracy {result.accuracy:.2%}; no-information rate {result.no_information_rate:.2%}; "
        f"p = {result.p_value:.2g}.",
        result.verdict,
    )
    if prediction := result.latest:
        print_lines(f"For the day after {prediction.date}: {prediction.call} (log odds {prediction.log_odds:+.2f}).")


def _print_states(result: StructureAnalysis, horizon_label: str) -> None:
    """Print one row per state, omitting the columns for which `result` has no values."""
    state_types = (
        dict.fromkeys(result.states, "recurrent")
        | dict.fromkeys(result.transient, "transient")
        | dict.fromkeys(result.absorbing, "absorbing")
    )
    # Amounts that sum to 1 would duplicate the probability column.
    amounts = result.amounts if result.amounts and abs(sum(result.amounts.values()) - 1) > 1e-9 else None
    columns: dict[str, tuple[dict[str, Any] | None, CellFormatter]] = {
        "type": (state_types, str),
        "mean duration": (result.expected_duration, format_quantity),
        "stationary": (result.stationary, format_percent),
        f"probability {horizon_label}": (result.distribution, format_percent),
        "amount": (amounts, format_quantity),
    }
    cells = {
        heading: [format_cell(values[state]) for state in result.states]
        for heading, (values, format_cell) in columns.items()
        if values
    }
    print_table("States", ["state", *cells], zip(result.states, *cells.values(), strict=True))
