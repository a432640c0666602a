"""`--input NAME=FILE,FIELD=VALUE`: a secondary series, with the same transforms, lags and checks as in the service."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

lazy import numpy as np
lazy import pandas as pd

from regime_service.cli.options import parse_anomaly_resolutions
from regime_service.cli.read import load_table
from regime_service.cli.terminal import print_lines
from regime_service.errors import validate_input
from regime_service.sources import files
from regime_service.sources.files.options import ReadOptions
from regimes.constants import NAMED_INPUTS
from regimes.errors import Note, RegimesError, Remedy, format_message
lazy from regime_service import calendars
lazy from regime_service.predictions.inputs import adjust_default_lag, build_input
lazy from regime_service.spec import InputSpec, ModelSettings
lazy from regimes.data import Input, Market
lazy from regimes.data.checks import build_data_notes
lazy from regimes.data.days import to_date_index
lazy from regimes.data.inputs import compute_input_feature
lazy from regimes.data.times import has_intraday_rows

_SPEC_FIELDS, _RESOLUTION_FIELDS = ("transform", "lag"), ("real", "split")
_FILE_FIELDS = (*_SPEC_FIELDS, *ReadOptions.model_fields, *_RESOLUTION_FIELDS)


class InputArgument(NamedTuple):
    """One parsed `--input` value. A field may repeat. The fields after `continued_by` are the successor's."""

    source: str
    fields: list[tuple[str, str]]
    successor: InputArgument | None = None

    @property
    def path(self) -> Path:
        return Path(self.source).expanduser()  # Not every shell expands a `~` after `=`.

    @property
    def paths(self) -> list[Path]:
        return [self.path, *(self.successor.paths if self.successor else ())]

    def select_fields(self, names: tuple[str, ...]) -> dict[str, str]:
        return {name: value for name, value in self.fields if name in names}


def parse_inputs(texts: list[str], valid_fields: tuple[str, ...], example: str) -> dict[str, InputArgument]:
    """Parse `NAME=SOURCE,FIELD=VALUE,...` values by name. `example` is shown if one is malformed."""
    arguments = {}
    for text in texts:
        # Only a comma before `FIELD=` ends a value, so that a file or column name can contain one.
        (name, source), *pairs = map(_split_assignment, re.split(r",(?=\s*[\w-]+\s*=)", text))
        fields = [(field.lower().replace("-", "_"), value) for field, value in pairs]
        if not name or not source:
            raise RegimesError(
                f"Cannot parse --input {text!r}. Write it as {example}.", reason="malformed_input", value=text
            )
        if name in arguments:
            raise RegimesError(
                f"Two inputs are named `{name}`. Use unique names.", reason="duplicate_input", input=name
            )
        choices = (*valid_fields, "end", "continued_by")
        if unknown_fields := [field for field, _ in fields if field not in choices]:
            raise RegimesError(
                f"Input `{name}` has no field `{unknown_fields[0]}`. Use {', '.join(choices)}.",
                reason="unknown_input_field",
                input=name,
                field=unknown_fields[0],
            )
        arguments[name] = _build_argument(source, fields)
    return arguments


def _build_argument(source: str, fields: list[tuple[str, str]]) -> InputArgument:
    """Split `fields` at `continued_by`. `end` and `transform` are the input's, at any position."""
    index = next((index for index, (field, _) in enumerate(fields) if field == "continued_by"), None)
    if index is None:
        return InputArgument(source, fields)
    shared = [pair for pair in fields[index + 1 :] if pair[0] in ("end", "transform")]
    successor = InputArgument(fields[index][1], [pair for pair in fields[index + 1 :] if pair not in shared])
    return InputArgument(source, fields[:index] + shared, successor)


def _split_assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name.strip(), value.strip()


def parse_input_files(texts: list[str]) -> dict[str, InputArgument]:
    return parse_inputs(texts, _FILE_FIELDS, "NAME=FILE, such as ted=TEDRATE.csv")


def load_inputs(arguments: dict[str, InputArgument], market: Market) -> dict[str, Input]:
    """Read the input files. Each input's lag and data notes are printed to standard error."""
    specs = {name: to_file_spec(argument) for name, argument in arguments.items()}
    for name, settings in specs.items():
        if name not in NAMED_INPUTS and not settings.keys() >= set(_SPEC_FIELDS):
            raise RegimesError(
                f"Only {', '.join(NAMED_INPUTS)} have defaults. Set the transform of `{name}` and its publication lag "
                f"in trading days, as in --input {name}={arguments[name].source},transform=change,lag=1.",
                reason="input_settings_missing",
                input=name,
            )
    calendar = calendars.infer_calendar(to_date_index(np.unique(market.clock.to_trading_days(market.bars.times))))
    inputs = {}
    for name, spec in validate_input(ModelSettings, {"inputs": specs}).inputs.items():
        try:
            inputs[name] = _load_input(name, arguments[name], spec, market, calendar)
        except RegimesError as error:
            message, fields = _format_input_message(name, error), {**error.fields, "input": name}
            raise RegimesError(message, error.code, (), reason=error.reason, **fields) from error
    return inputs


def require_dates_in_file(resolved_dates: set[date], file_dates: set[date], noun: str) -> None:
    """Raise `RegimesError` if a confirmed or split date has no row. `noun` names the file's values."""
    if missing_dates := sorted(resolved_dates - file_dates):
        raise RegimesError(
            f"The file has no {noun} on {missing_dates[0]}. Use the first date at the new level.",
            reason="date_not_in_file",
            date=missing_dates[0],
        )


def to_file_spec(argument: InputArgument) -> dict[str, object]:
    successor = {"continued_by": to_file_spec(argument.successor)} if argument.successor else {}
    return {"source": "dataset:file", **argument.select_fields((*_SPEC_FIELDS, "end", "continued_by")), **successor}


def _load_input(name: str, argument: InputArgument, spec: InputSpec, market: Market, calendar: str) -> Input:
    lag = adjust_default_lag(NAMED_INPUTS[name].lag, calendar) if spec.lag is None else spec.lag
    spec = spec.model_copy(update={"transform": spec.transform or NAMED_INPUTS[name].transform, "lag": lag})
    series, notes = _load_segment(name, argument, spec, market, calendar)
    if argument.successor and (successor_spec := spec.successor):
        successor_spec = successor_spec.fill_defaults(spec)
        successor, successor_notes = _load_segment(name, argument.successor, successor_spec, market, calendar)
        series = replace(series, continued_by=successor)
        notes += [f"After {series.end} it is continued by {argument.successor.path.name}.", *successor_notes]
    *_, anomalies = compute_input_feature(name, series, market.bars.times, None, clock=market.clock)
    print_lines(*(_format_input_message(name, note) for note in (*notes, *build_data_notes(anomalies))), err=True)
    return series


def load_input_series(
    name: str, argument: InputArgument, resolve_spec: Callable[[pd.Series, int | None], InputSpec]
) -> tuple[Input, Sequence[Note]]:
    """Read one file, and return it with the reader's notes. `resolve_spec` takes its values and its FRED-MD code."""
    read_options = validate_input(ReadOptions, argument.select_fields(tuple(ReadOptions.model_fields)))
    table, _ = load_table(argument.path, read_options)
    values = files.select_series(table.frame)
    spec = resolve_spec(values, table.transform_codes.get(str(values.name)))
    confirmed, splits = parse_anomaly_resolutions(
        *([value for field, value in argument.fields if field == resolution] for resolution in _RESOLUTION_FIELDS)
    )
    if any((*confirmed, *splits)):
        raise RegimesError(
            "Write `real` as DATE, and `split` as DATE=RATIO, with no asset.", reason="asset_prefix_mismatch"
        )
    series = replace(build_input(name, values, spec), confirmed=confirmed.get("", ()), splits=splits.get("", {}))
    require_dates_in_file(
        {*series.confirmed, *series.splits}, set(pd.DatetimeIndex(values.dropna().index).date), "value"
    )
    return series, table.notes


def _load_segment(
    name: str, argument: InputArgument, spec: InputSpec, market: Market, calendar: str
) -> tuple[Input, list[str]]:
    """Read the file of an input or of its successor, given a resolved `spec`, and return it with its notes."""
    series, file_notes = load_input_series(name, argument, lambda *_: spec)
    values, lag = series.values, series.lag
    notes = [f"A value counts as known {lag} trading day(s) after its date.", *file_notes]
    if has_intraday_rows(values.index):
        return series, notes
    input_calendar, last_date = calendars.infer_input_calendar(pd.DatetimeIndex(values.index)), values.index[-1].date()
    last_bar = market.prices.index[-1].date()
    has_ended = spec.continued_by or (spec.end and spec.end < last_bar)
    if not has_ended and calendars.is_late(input_calendar, last_date, calendar, last_bar, lag):
        notes.append(f"It is late: it ends on {last_date}. If it is discontinued, add end={last_date}.")
    if lag == 0 and calendars.closes_after(input_calendar, calendar):
        notes.append(
            f"Its calendar is {input_calendar}, which closes after {calendar}, so lag=0 looks ahead. Use lag=1."
        )
    return series, notes


def _format_input_message(name: str, message: RegimesError | str) -> str:
    """Format an error or note about input `name`. Its remedies are fields of `--input`, since flags apply to prices."""
    if not isinstance(message, RegimesError | Note):
        return f"Input `{name}`: {message}"
    remedies = [remedy for remedy in message.remedies if remedy.option in _FILE_FIELDS]
    return format_message(f"Input `{name}`: {message.cause}", remedies, partial(_format_input_field, name))


def _format_input_field(name: str, remedy: Remedy) -> str:
    return f"--input {name}=FILE,{remedy.option}={remedy.value}"
