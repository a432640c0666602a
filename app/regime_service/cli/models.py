"""Commands that create models, run their jobs and select the served version."""

from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import from_json
lazy import pandas as pd

from regime_service import limits
from regime_service.cli.datasets import format_ingestion_result
from regime_service.cli.errors import ExitCode, format_note
from regime_service.cli.inputs import InputArgument, parse_inputs
from regime_service.cli.options import (
    AssetsOption,
    ClientOptionGroup,
    ColumnsOption,
    ConfirmOption,
    IfMatchOption,
    JsonOption,
    LagOption,
    ModelArgument,
    RecipeOptionGroup,
    parse_assets,
)
from regime_service.cli.panels import parse_columns, parse_provider_columns, select_default_columns
from regime_service.cli.read import ReadOptionGroup, read_file_bytes
from regime_service.cli.terminal import print_json, print_lines, print_result, show_progress
from regime_service.errors import validate_input
from regime_service.sources import files
from regime_service.sources.files.options import ReadOptions
from regimes.errors import RegimesError, Remedy
from regimes.models.criteria import CRITERIA
lazy from regime_service.client import Client, JobFailedError, JobTimeoutError
lazy from regime_service.client.connection import validate_path_segment
lazy from regime_service.schemas import Answer, Job
lazy from regime_service.spec import ModelSpec

WaitOption = Annotated[bool, typer.Option(help="Wait for the job to finish.")]
TimeoutOption = Annotated[
    float | None, typer.Option(min=0, metavar="SECONDS", help="Stop waiting after this long. The job continues.")
]
JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]
ExpectedVersionOption = Annotated[
    int | None, typer.Option(metavar="N", help="Fail unless this is the current version.")
]
InputsOption = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="NAME=SOURCE", help="Such as ted=h15:ted, or x=dataset:x,transform=change,lag=1."),
]
HistoricalOption = Annotated[bool, typer.Option("--historical", help="The data is historical, so it is never stale.")]


def add_model(
    client: ClientOptionGroup,
    model: ModelArgument,
    recipe_fields: RecipeOptionGroup,
    read_options: ReadOptionGroup,
    file: Annotated[Path | None, typer.Option(help="Upload this price file, as a dataset of the same name.")] = None,
    symbol: Annotated[str | None, typer.Option(help="Fetch the prices of this Yahoo symbol, such as ^GSPC.")] = None,
    dataset: Annotated[str | None, typer.Option(help="Read the prices from this dataset.")] = None,
    spec: Annotated[Path | None, typer.Option(help="A spec in JSON. Other options override its fields.")] = None,
    inputs: InputsOption = None,
    assets: AssetsOption = None,
    lag: LagOption = None,
    columns: ColumnsOption = None,
    historical: HistoricalOption = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a model or dataset of this name.")] = False,
    confirm: ConfirmOption = False,
    wait: WaitOption = True,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a model from a file, a symbol, a dataset or a spec, and wait for its first fit."""
    fields = (_read_json_object(spec) if spec else {}) | recipe_fields | ({"historical": True} if historical else {})
    candidate_sources = (
        file and f"dataset:{validate_path_segment(model)}",
        symbol and f"yahoo:{symbol}",
        dataset and f"dataset:{dataset}",
    )
    sources = [source for source in candidate_sources if source]
    if assets:
        names = parse_assets(assets)
        are_symbols = isinstance(names, list) and not (sources or "prices" in fields)
        fields["assets"] = [name if ":" in name else f"yahoo:{name}" for name in names] if are_symbols else names
    content = read_file_bytes(file) if file else None
    frame = files.read_table(content, read_options)[0].frame if content is not None else None
    is_panel = any(by == fields.get("by") and not criterion.needs_price for by, criterion in CRITERIA.items())
    if columns or (is_panel and len(sources) == 1):
        source = sources.pop() if len(sources) == 1 else None
        fields["series"] = _build_series_specs(client, columns, fields, source, frame)
    if len(sources) > 1 or not (
        sources or fields.keys() & {"prices", "series"} or isinstance(fields.get("assets"), list)
    ):
        raise typer.BadParameter("Specify the prices with one of --file, --symbol and --dataset, or in a --spec.")
    if sources:
        fields["prices"] = sources[0]
    if lag is not None:
        fields["lag"] = lag
    if read_options.is_intraday or not file:
        fields |= read_options.model_dump(include={"bar", "timezone", "day_end"}, exclude_none=True)
    if read_options.column and not file:
        fields["column"] = read_options.column
    if inputs:
        spec_inputs = dict(validate_input(ModelSpec, fields).inputs) if "inputs" in fields else {}
        fields["inputs"] = spec_inputs | _parse_input_specs(inputs)
    model_spec = validate_input(ModelSpec, fields)
    if not replace:
        _require_unused_name(client, model, check_datasets=file is not None)
    if content is not None and frame is not None:
        # Checked locally, so that an unusable file leaves no dataset behind.
        if model_spec.assets:
            files.select_asset_closes(frame, model_spec.assets)
        elif not model_spec.series:
            files.price_bars(frame)
        _upload_file(client, model, content, read_options, confirm=confirm, create_only=not replace)
    _report_job_and_exit(client, client.declare(model, model_spec, create_only=not replace), wait, timeout, as_json)


def register_fit(
    client: ClientOptionGroup,
    model: ModelArgument,
    fit: Annotated[Path, typer.Argument(metavar="FIT", help="A fit in JSON, from `model_dump_json` or an export.")],
    dataset: Annotated[str | None, typer.Option(help="The price dataset. Default: the model's, or MODEL.")] = None,
    spec: Annotated[Path | None, typer.Option(help="In JSON, the spec fields that the fit does not determine.")] = None,
    inputs: InputsOption = None,
    historical: HistoricalOption = False,
    wait: WaitOption = True,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Register an external fit. It is verified against the stored data, then promoted or held like a retrain."""
    overrides: dict[str, Any] = {
        "prices": dataset and f"dataset:{dataset}",
        "inputs": _parse_input_specs(inputs or []),
        "historical": historical,
    }
    fields = (_read_json_object(spec) if spec else {}) | {name: value for name, value in overrides.items() if value}
    job = client.register(model, _read_json_object(fit, "fit"), **fields)
    _report_job_and_exit(client, job, wait, timeout, as_json)


def retrain_model(
    client: ClientOptionGroup,
    model: ModelArgument,
    wait: WaitOption = True,
    timeout: TimeoutOption = None,
    if_match: IfMatchOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a new version. It is promoted if it passes the fit checks and keeps the regimes' meaning, or else held."""
    _report_job_and_exit(client, client.retrain(model, if_match=if_match), wait, timeout, as_json)


def refresh_model(
    client: ClientOptionGroup,
    model: ModelArgument,
    wait: WaitOption = True,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fetch a model's series from their providers now."""
    _report_job_and_exit(client, client.refresh(model), wait, timeout, as_json)


def wait_for_job(
    client: ClientOptionGroup, job: JobArgument, timeout: TimeoutOption = None, as_json: JsonOption = False
) -> None:
    """Wait for a job to finish."""
    _report_job_and_exit(client, client.job(job), True, timeout, as_json)


def promote_version(
    client: ClientOptionGroup,
    model: ModelArgument,
    version: Annotated[int, typer.Argument(metavar="VERSION", help="A number that `regimes versions` lists.")],
    expected_version: ExpectedVersionOption = None,
    if_match: IfMatchOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve a version."""
    answer = client.promote(model, version, expected_version=expected_version, if_match=if_match)
    print_result(answer, _format_served_version(answer), as_json=as_json)


def roll_back_version(
    client: ClientOptionGroup,
    model: ModelArgument,
    expected_version: ExpectedVersionOption = None,
    if_match: IfMatchOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve the newest older version that has been served before."""
    answer = client.rollback(model, expected_version=expected_version, if_match=if_match)
    print_result(answer, _format_served_version(answer), as_json=as_json)


def discard_pending_changes(
    client: ClientOptionGroup,
    model: ModelArgument,
    version: Annotated[
        int | None, typer.Argument(metavar="[VERSION]", help="Fail unless this is the held version.")
    ] = None,
    if_match: IfMatchOption = None,
    as_json: JsonOption = False,
) -> None:
    """Discard a model's held version and its pending spec."""
    held = client.model(model).held
    client.discard(model, version, if_match=if_match or "*")  # The user has not seen the tag that was just read.
    if as_json:
        return print_json(client.model(model))
    print_lines(
        *([f"Discarded version {held.version}."] if held else []), f"{model} has no held version or pending spec now."
    )


def cancel_job(client: ClientOptionGroup, job: JobArgument, as_json: JsonOption = False) -> None:
    """Cancel a queued or running job."""
    cancelled = client.cancel(job)
    print_result(cancelled, f"The {cancelled.kind} of {cancelled.model} is cancelled.", as_json=as_json)


def retire_model(
    client: ClientOptionGroup, model: ModelArgument, if_match: IfMatchOption = None, as_json: JsonOption = False
) -> None:
    """Stop serving a model. Its versions and published estimates are kept."""
    client.retire(model, if_match=if_match)
    print_result({"name": model, "status": "retired"}, f"{model} is retired. Its history is kept.", as_json=as_json)


def _read_json_object(path: Path, noun: str = "spec") -> dict[str, Any]:
    """Read a JSON object from `path`. `noun` names the expected content in errors."""
    content = read_file_bytes(path, limits.MAX_JSON_BODY_BYTES)
    try:
        fields = from_json(content)
    except ValueError as error:
        raise RegimesError(f"{path} is not valid JSON: {error}.", reason="invalid_json", path=str(path)) from None
    if not isinstance(fields, dict):
        raise RegimesError(
            f"{path} holds no {noun}: it must contain a JSON object.", reason="not_a_json_object", path=str(path)
        )
    return fields


def _build_series_specs(
    client: Client, text: str | None, fields: dict[str, Any], source: str | None, frame: pd.DataFrame | None
) -> dict[str, Any]:
    """Return the `series` for the `--columns` in `text`: of a file's `frame` or a dataset, or else sources."""
    if source is None or not source.startswith("dataset:"):
        return parse_provider_columns(text or source or "")
    name = source.removeprefix("dataset:")
    if frame is not None:
        columns = list(frame.columns)
    elif dataset := next((dataset for dataset in client.datasets() if dataset.name == name), None):
        columns = dataset.columns
    else:
        raise RegimesError(f"There is no dataset `{name}`.", "unknown_dataset", dataset=name)
    return parse_columns(text or select_default_columns(fields, columns), columns, source)


def _parse_input_specs(texts: list[str]) -> dict[str, dict[str, Any]]:
    arguments = parse_inputs(texts, ("transform", "lag", "column"), "NAME=SOURCE, such as ted=h15:ted")
    return {name: _to_input_spec(argument) for name, argument in arguments.items()}


def _to_input_spec(argument: InputArgument) -> dict[str, Any]:
    successor = {"continued_by": _to_input_spec(argument.successor)} if argument.successor else {}
    return {"source": argument.source, **dict(argument.fields), **successor}


def _require_unused_name(client: Client, name: str, *, check_datasets: bool) -> None:
    """Prevent `add` from silently replacing a model or dataset that a trading system already reads."""
    replace = Remedy("replace", "To replace it")
    if any(model.name == name for model in client.models()):
        raise RegimesError(
            f"A model `{name}` already exists.", "name_taken", [replace], reason="model_exists", name=name
        )
    if check_datasets and any(dataset.name == name for dataset in client.datasets()):
        remedies = [Remedy("dataset", "To use it instead of --file", name), replace]
        raise RegimesError(
            f"A dataset `{name}` already exists.", "name_taken", remedies, reason="dataset_exists", name=name
        )


def _upload_file(
    client: Client, name: str, content: bytes, read_options: ReadOptions, *, confirm: bool, create_only: bool
) -> None:
    """Upload a file's `content` as the dataset `name`."""
    try:
        result = client.upload(name, content, confirm=confirm, create_only=create_only, **dict(read_options))
    except RegimesError as error:
        # The remedy `replace` means `upload --replace`, which drops stored rows. `add --replace` does not.
        for remedy in error.remedies:
            if remedy.option == "replace":
                error.cause += f" {remedy.condition}, first run `regimes upload {name} FILE --replace`."
        error.remedies = tuple(remedy for remedy in error.remedies if remedy.option != "replace")
        raise
    print_lines(*format_ingestion_result(result), err=True)


def _report_job_and_exit(client: Client, job: Job, wait: bool, timeout: float | None, as_json: bool) -> None:
    """Optionally wait for `job`, print its outcome, and exit with `ExitCode.HELD` if its version was held."""
    if wait:
        try:
            with show_progress(f"{job.model}: {job.kind}") as report_progress:
                job = client.wait(job, timeout=timeout, progress=lambda polled: report_progress(polled.progress, 1))
        except (JobFailedError, JobTimeoutError) as error:
            if as_json:
                print_json(error.job)
            raise
    if as_json:
        print_json(job)
    else:
        print_lines(*_describe_job_outcome(client, job))
    raise typer.Exit(ExitCode.HELD if job.held else ExitCode.OK)


def _describe_job_outcome(client: Client, job: Job) -> list[str]:
    if not job.finished_at:
        return [f"Queued. To wait for it: regimes wait {job.id}"]
    if job.held:
        target = f"{job.model} {job.version}"
        advice = f"To discard it: regimes discard {target}", f"To serve it anyway: regimes promote {target}"
        return [f"Version {job.version} of {job.model} is held, and is not being served.", *job.held, *advice]
    answer = client.model(job.model).answer
    return [_format_served_version(answer) if answer else f"The {job.kind} of {job.model} has finished."]


def _format_served_version(answer: Answer) -> str:
    prefix = f"{answer.model} serves version {answer.version}"
    if answer.status == "stale":
        default_detail = f"Its prices end on {answer.as_of}. For historical data, add it with --historical."
        return f"{prefix}, but is STALE. {format_note(answer.detail or default_detail)}"
    return f"{prefix}. As of {answer.as_of} ({answer.status}): signal {answer.signal}, regime {answer.regime}."
