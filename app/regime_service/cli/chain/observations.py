"""Chain commands that take observed states."""

from pathlib import Path
from typing import Annotated, Literal, cast

import typer
lazy import pandas as pd

from regime_service.cli import terminal
from regime_service.cli.chain import options, tables
from regime_service.cli.chain.options import (
    HoldoutOption,
    LevelOption,
    PanelColumnOptionGroup,
    PanelReadOptionGroup,
    StatesOption,
)
from regime_service.cli.options import JsonOption
from regime_service.cli.read import FileArgument, ReadOptionGroup, load_prices, load_table, read_file_bytes
from regime_service.sources import files
from regime_service.sources.files.options import ReadOptions
from regimes.chains.choices import Period, TimeUnit
from regimes.constants import Transform
from regimes.errors import RegimesError
from regimes.models.options import MAX_STATES
from regimes.recipe import ModelTypeName, Recipe
lazy from regime_service.sources.files.observed_states import MAX_STATE_FILE_BYTES, read_observed_states
lazy from regimes import chains
lazy from regimes.chains.indicators import build_indicator
lazy from regimes.data import Input, Market

_DEFAULT_MODEL_TYPE = Recipe().kind
ImpossibleOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FROM->TO", help="A transition whose probability is fixed at zero. Repeatable."),
]
AbsorbingOption = Annotated[list[str] | None, typer.Option(metavar="A,B,…", help="States that the chain never leaves.")]
PeriodOption = Annotated[Period, typer.Option(help="The length of a step; `observed` is one step per distinct date.")]


def estimate_matrix(
    file: FileArgument,
    read_options: PanelReadOptionGroup,
    columns: PanelColumnOptionGroup,
    states: StatesOption = None,
    absorbing: AbsorbingOption = None,
    impossible: ImpossibleOption = None,
    period: PeriodOption = "auto",
    level: LevelOption = 0.9,
    json: JsonOption = False,
) -> None:
    """Estimate a transition matrix, with intervals and tests, from a sequence or a panel of id, date and state."""
    result = chains.estimate(
        _load_panel(file, read_options, columns),
        states=options.parse_names(states),
        impossible=_parse_transitions(impossible),
        absorbing=_parse_repeated_names(absorbing),
        period=period,
        level=level,
    )
    (terminal.print_json if json else tables.print_estimate)(result)


def estimate_generator(
    file: FileArgument,
    read_options: PanelReadOptionGroup,
    columns: PanelColumnOptionGroup,
    states: StatesOption = None,
    absorbing: AbsorbingOption = None,
    impossible: ImpossibleOption = None,
    end: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="The censoring time, or last_row. The latest event by default."),
    ] = None,
    unit: Annotated[TimeUnit, typer.Option(help="The unit of rates and times, if the file has dates.")] = "years",
    time: Annotated[float, typer.Option(help="The horizon t of P(t).")] = 1,
    level: LevelOption = 0.9,
    json: JsonOption = False,
) -> None:
    """Estimate a generator from timed events: rows of id, date and the state entered on that date."""
    result = chains.estimate_generator(
        _load_panel(file, read_options, columns),
        states=options.parse_names(states),
        impossible=_parse_transitions(impossible),
        absorbing=_parse_repeated_names(absorbing),
        end=float(end) if end and end.replace(".", "", 1).isdecimal() else end,
        unit=unit,
        level=level,
    )
    analysis = None if result.unestimated else chains.analyze_continuous(result.chain(), time=time)
    if json:
        return terminal.print_json({**result.model_dump(), "analysis": analysis})
    tables.print_counts(result, f"Generator (time in {result.unit})", result.generator, tables.format_rate)
    if analysis:
        tables.print_continuous(analysis)


def fit_logistic_transitions(
    file: FileArgument,
    read_options: ReadOptionGroup,
    columns: PanelColumnOptionGroup,
    indicator: Annotated[
        list[str], typer.Option(metavar="[NAME=]FILE", help="A dated series; FILE#COLUMN selects a column. Repeatable.")
    ],
    of: Annotated[
        Literal["states", "regimes", "cycles", "trends"],
        typer.Option(help="The states to model: those in FILE, or ones computed from the prices in FILE."),
    ] = "states",
    ratio: Annotated[
        list[str] | None, typer.Option(metavar="A/B", help="Replace two indicators with their ratio.")
    ] = None,
    transform: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=TRANSFORM", help="level (the default), log_level, change or log_return."),
    ] = None,
    lag: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DAYS", help="Publication lag in trading days. Conservative by default."),
    ] = None,
    holdout: HoldoutOption = 0.5,
    states: StatesOption = None,
    period: PeriodOption = "auto",
    kind: Annotated[ModelTypeName, typer.Option(help="The model type, with --of regimes.")] = _DEFAULT_MODEL_TYPE,
    regimes: Annotated[int, typer.Option(min=2, max=MAX_STATES, help="The number of regimes, with --of regimes.")] = 3,
    json: JsonOption = False,
) -> None:
    """Fit transition probabilities as a function of indicators, and test them against a constant matrix."""
    indicator_read_options = ReadOptions(
        date_order=read_options.date_order, decimal=read_options.decimal, encoding=read_options.encoding
    )
    inputs = _load_indicators(indicator, ratio, transform, lag, indicator_read_options)
    if of == "regimes":
        market, recipe = Market(load_prices(file, read_options)), Recipe(kind=kind, states=regimes)
        result = chains.regime_transitions(market, inputs, recipe, holdout=holdout)
    else:
        compute_labels = chains.market_cycles if of == "cycles" else chains.market_trends
        rows = (
            _load_panel(file, read_options, columns)
            if of == "states"
            else compute_labels(load_prices(file, read_options))["state"]
        )
        result = chains.logistic_transitions(
            rows, inputs, states=options.parse_names(states), period=period, holdout=holdout
        )
    (terminal.print_json if json else tables.print_logistic)(result)


def _parse_repeated_names(items: list[str] | None) -> list[str]:
    return [name for item in items or () for name in options.parse_names(item) or ()]


def _parse_transitions(items: list[str] | None) -> list[tuple[str, str]]:
    return options.parse_pairs(_parse_repeated_names(items), "->", "'FROM->TO', in quotes")


def _load_panel(file: Path, read_options: ReadOptions, columns: tuple[str | None, str | None]) -> pd.DataFrame:
    panel = read_observed_states(read_file_bytes(file, MAX_STATE_FILE_BYTES), read_options, *columns)
    terminal.print_lines(*panel.notes, err=True)
    return panel.frame


def _load_indicators(
    sources: list[str],
    ratios: list[str] | None,
    transforms: list[str] | None,
    lags: list[str] | None,
    read_options: ReadOptions,
) -> dict[str, Input]:
    """Build the indicators from the values of --indicator, --ratio, --transform and --lag."""
    series = {}
    named_sources = [item if "=" in item else f"{item.partition('#')[2] or Path(item).stem}={item}" for item in sources]
    for name, source in options.parse_pairs(named_sources, "=", "NAME=FILE"):
        if name in series:
            raise RegimesError(
                f"Two indicators are named {name!r}. Indicator names must be unique.",
                "unknown_input",
                reason="duplicate_indicator",
                indicator=name,
            )
        path, _, column = (source, "", "") if Path(source).exists() else source.partition("#")
        frame = load_table(Path(path).expanduser(), read_options.model_copy(update={"column": column or None}))[0].frame
        series[name] = files.select_series(frame).dropna()

    def validate_name(name: str) -> str:
        if name not in series:
            raise RegimesError(
                f"There is no indicator {name!r}. The indicators are: {', '.join(series)}.",
                "unknown_input",
                reason="unknown_indicator",
                indicator=name,
                indicators=list(series),
            )
        return name

    ratio_pairs = options.parse_pairs(ratios, "/", "A/B")
    quotients = {
        f"{numerator}/{denominator}": (series[validate_name(numerator)] / series[validate_name(denominator)]).dropna()
        for numerator, denominator in ratio_pairs
    }
    series = {
        name: values for name, values in series.items() if all(name not in pair for pair in ratio_pairs)
    } | quotients
    transform_by_name = {
        validate_name(name): cast(Transform, transform)
        for name, transform in options.parse_pairs(transforms, "=", "NAME=TRANSFORM")
    }
    lag_by_name = {}
    for name, days in options.parse_pairs(lags, "=", "NAME=DAYS"):
        if not days.isdecimal() or len(days) > 9:
            raise RegimesError(
                f"The lag of {name!r} is {days!r}. Use a non-negative integer number of trading days.",
                "invalid_lag",
                reason="unparsable_lag",
                indicator=name,
                value=days,
            )
        lag_by_name[validate_name(name)] = int(days)
    return {
        name: build_indicator(name, values, transform_by_name.get(name), lag_by_name.get(name))
        for name, values in series.items()
    }
