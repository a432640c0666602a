"""`--columns`: the series of a panel, with the same defaults as in the service."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import typer
lazy import pandas as pd

from regime_service.cli.inputs import InputArgument, load_input_series, parse_input_files, to_file_spec
from regime_service.cli.options import MarketOptions
from regime_service.cli.read import load_table, reject_intraday_bar
from regime_service.cli.terminal import print_lines
from regime_service.errors import validate_input
from regime_service.sources import files
from regime_service.sources.files.options import ReadOptions
from regimes.constants import CriterionName, Transform
from regimes.errors import RegimesError, format_names
from regimes.recipe import Recipe
lazy from regime_service.predictions.inputs import build_input
lazy from regime_service.predictions.panel_defaults import resolve_series_defaults
lazy from regime_service.spec import InputSpec, is_source
lazy from regimes.data import Input
lazy from regimes.data.panel import Panel

_COLUMN_PATTERN = re.compile(rf"(?P<name>.+?)(:(?P<transform>{'|'.join(get_args(Transform))}))?(:(?P<lag>\d+))?")


def _parse_entries(text: str) -> list[tuple[str, dict[str, str]]]:
    """Split `NAME[:TRANSFORM][:LAG],...` into each name and its other fields."""
    entries = []
    for part in text.split(","):
        if not (match := _COLUMN_PATTERN.fullmatch(part.strip())):
            raise typer.BadParameter(
                "Write --columns as NAME[:TRANSFORM][:LAG],..., such as PAYEMS,sales:log_return:23."
            )
        entries.append((match["name"], {field: match[field] for field in ("transform", "lag") if match[field]}))
    return entries


def _require_distinct_names(names: Sequence[str | None]) -> None:
    if duplicates := [name or "all" for name, count in Counter(names).items() if count > 1]:
        message = f"--columns names {format_names(duplicates)} more than once."
        raise RegimesError(message, "duplicate_feature", reason="duplicate_series_name", series=duplicates[0])


def parse_provider_columns(text: str) -> dict[str, dict[str, str]]:
    """Parse `--columns` whose names are sources, such as `fred:PAYEMS`, into series specs."""
    entries = _parse_entries(text)
    if not all(is_source(source) for source, _ in entries):
        raise typer.BadParameter("Give --columns with --file or --dataset, or as sources such as fred:PAYEMS.")
    _require_distinct_names([source.partition(":")[2] for source, _ in entries])
    return {source.partition(":")[2]: {"source": source, **fields} for source, fields in entries}


def parse_columns(text: str, columns: Sequence[str], source: str) -> dict[str, dict[str, str]]:
    """Parse `--columns` into series specs. `all` stands for those of the `columns` of `source` that are not named."""
    entries = [
        (None if name == "all" else files.select_series_column(columns, name), fields)
        for name, fields in _parse_entries(text)
    ]
    _require_distinct_names(names := [name for name, _ in entries])
    return {
        column: {"source": source, "column": column, **fields}
        for name, fields in entries
        for column in ([name] if name else (column for column in columns if column not in names))
    }


def select_default_columns(recipe_fields: Mapping[str, Any], columns: Sequence[str]) -> str:
    """Return the default of `--columns`: those of `columns` that a quadrant's axes name, or else all."""
    axis_series = [*(recipe_fields.get("growth") or ()), *(recipe_fields.get("inflation") or ())]
    return ",".join(name for name in dict.fromkeys(axis_series) if name in columns) or "all"


def load_panel(file: Path, read_options: ReadOptions, market_options: MarketOptions, recipe: Recipe) -> Panel:
    """Read the `--columns` of `file` and each `--input` file. Print each series' settings."""
    reject_intraday_bar(read_options)
    if market_options.assets:
        raise typer.BadParameter("Select a panel's series with --columns. --assets is for a basket of prices.")
    table, _ = load_table(file, read_options)
    print_lines(*table.notes, err=True)
    series = {}
    columns = list(table.frame.columns)
    text = market_options.columns or select_default_columns(dict(recipe), columns)
    for name, fields in parse_columns(text, columns, "dataset:file").items():
        values, code = table.frame[name], table.transform_codes.get(name)
        spec = resolve_series_defaults(name, validate_input(InputSpec, fields), values, recipe.by, code)
        confirmed, splits = market_options.confirmed.get(name, ()), market_options.splits.get(name, {})
        series[name] = replace(build_input(name, values, spec), confirmed=confirmed, splits=splits)
    if unknown := sorted({*market_options.confirmed, *market_options.splits} - series.keys()):
        message = f"Write --real and --split as COLUMN:DATE. The panel has no column `{unknown[0]}`."
        raise RegimesError(message, reason="asset_prefix_mismatch")
    for name, argument in parse_input_files(market_options.inputs).items():
        if name in series:
            raise RegimesError(
                f"Two series are named `{name}`. Use unique names.", reason="duplicate_input", input=name
            )
        series[name] = _load_series(name, argument, validate_input(InputSpec, to_file_spec(argument)), recipe.by)
    panel, names_by_settings = Panel(series), dict[tuple[str, int], list[str]]()
    for name, source in series.items():
        names_by_settings.setdefault((source.transform, source.lag), []).append(name)
    settings = [
        f"{format_names(names, 3)}: {transform}, lag {lag}" for (transform, lag), names in names_by_settings.items()
    ]
    print_lines(f"Transforms, and lags in trading days: {'; '.join(settings)}.", err=True)
    return panel


def _load_series(name: str, argument: InputArgument, spec: InputSpec, by: CriterionName) -> Input:
    """Read the file of one `--input`, and that of its successor."""

    def resolve(values: pd.Series, code: int | None) -> InputSpec:
        return resolve_series_defaults(name, spec, values, by, code)

    series, notes = load_input_series(name, argument, resolve)
    print_lines(*notes, err=True)
    if argument.successor and (successor := spec.successor):
        successor = successor.fill_defaults(spec.model_copy(update={"transform": series.transform, "lag": series.lag}))
        return replace(series, continued_by=_load_series(name, argument.successor, successor, by))
    return series
