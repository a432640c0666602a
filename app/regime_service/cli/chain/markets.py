"""Chain commands that take a price file."""

import sys
from typing import Annotated

import typer
lazy import pandas as pd

from regime_service.cli import terminal
from regime_service.cli.chain import tables
from regime_service.cli.chain.options import HoldoutOption, LevelOption
from regime_service.cli.options import JsonOption
from regime_service.cli.read import FileArgument, ReadOptionGroup, load_prices, load_table
from regime_service.sources import files
from regimes.chains.choices import LabelFrequency, PatternTarget, Period
lazy from regimes import chains

CsvOption = Annotated[
    bool, typer.Option("--csv", help="Print each period's state and the statistics that determine it.")
]


def estimate_market_cycles(
    file: FileArgument,
    read_options: ReadOptionGroup,
    warmup: Annotated[int, typer.Option(help="Initial months that only determine the thresholds.")] = 24,
    level: LevelOption = 0.9,
    json: JsonOption = False,
    csv: CsvOption = False,
) -> None:
    """Estimate a chain of four monthly states: return and volatility, each above or below its past median."""
    _print_labelled_chain(
        chains.market_cycles(load_prices(file, read_options), warmup=warmup), "monthly", level, json=json, csv=csv
    )


def estimate_market_trends(
    file: FileArgument,
    read_options: ReadOptionGroup,
    move: Annotated[
        float, typer.Option(help="The threshold: a fractional rise from the low, or fall from the high.")
    ] = 0.2,
    window: Annotated[int, typer.Option(help="The trailing window of the low and the high, in calendar days.")] = 365,
    step: Annotated[LabelFrequency, typer.Option(help="The frequency of the labels.")] = "monthly",
    level: LevelOption = 0.9,
    json: JsonOption = False,
    csv: CsvOption = False,
) -> None:
    """Estimate a chain of bull, bear and stagnant markets, by default from 20% moves within a year."""
    labels = chains.market_trends(load_prices(file, read_options), move=move, window=window, step=step)
    _print_labelled_chain(labels, step, level, json=json, csv=csv)


def fit_pattern_chains(
    file: FileArgument,
    read_options: ReadOptionGroup,
    target: Annotated[
        PatternTarget, typer.Option(help="The quantity whose next-day direction is predicted.")
    ] = "volume",
    run: Annotated[int, typer.Option(help="The number of consecutive bars that a prediction uses.")] = 5,
    holdout: HoldoutOption = 0.3,
    json: JsonOption = False,
) -> None:
    """Predict the next day's direction from runs of binned changes, and test against the no-information rate."""
    frame = load_table(file, read_options)[0].frame
    result = chains.pattern_chains(
        files.price_bars(frame).join(frame.filter(["volume"])), target, run=run, holdout=holdout
    )
    (terminal.print_json if json else tables.print_patterns)(result)


def _print_labelled_chain(labels: pd.DataFrame, step: LabelFrequency, level: float, *, json: bool, csv: bool) -> None:
    """Print `labels` as CSV, or else estimate, analyze and print the chain of their `state` column."""
    if csv:
        labels.to_csv(sys.stdout, lineterminator="\n")
        return
    state, as_of = labels["state"].iloc[-1], labels.index[-1].date()
    # Consecutive daily bars are one step apart even across a holiday.
    period: Period = "observed" if step == "daily" else step
    result = chains.estimate(labels["state"], period=period, level=level)
    # A state that never occurred has no row, so analyze the chain of the visited states.
    visited_states = labels["state"].cat.remove_unused_categories()
    visited_estimate = chains.estimate(visited_states, period=period) if result.unvisited else result
    analysis = None if visited_estimate.unestimated else chains.analyze(visited_estimate.chain(), state)
    if json:
        rows = labels.set_axis(labels.index.astype(str)).reset_index().to_dict("records")
        return terminal.print_json(
            {"as_of": as_of, "state": state, **result.model_dump(), "analysis": analysis, "rows": rows}
        )
    terminal.print_lines(f"As of {as_of}: {state}.")
    tables.print_estimate(result)
    if analysis:
        tables.print_structure(analysis, "after 1 step")
