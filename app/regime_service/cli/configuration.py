"""`regimes apply` and `regimes export`, which keep the service's models and webhooks in files."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_json
lazy import yaml

from regime_service.cli.errors import ExitCode
from regime_service.cli.options import ClientOptionGroup, JsonOption
from regime_service.cli.terminal import print_json, print_lines
from regimes.errors import format_names
lazy from regime_service.cli.configuration_files import ConfigurationFiles, read_configuration_files
lazy from regime_service.client import JobFailedError, ServiceError
lazy from regime_service.errors import FieldError
lazy from regime_service.schemas.configuration import ApplyResult, Change

_MARKERS = {"create": "+", "update": "~", "remove": "-"}


def apply_files(
    client: ClientOptionGroup,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="YAML or JSON files, or their directories.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the changes, and make none.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Also remove what the files do not declare.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the fits, and fail if one fails or is held.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Make the service's models and webhooks match files. Either every change is made, or none."""
    files = read_configuration_files(paths)
    try:
        result = client.apply(files.sections, dry_run=dry_run, prune=prune)
    except ServiceError as error:
        if not error.field_errors:
            raise
        print_lines(*(_format_error(files, entry) for entry in error.field_errors), "Nothing was changed.", err=True)
        raise typer.Exit(ExitCode.ERROR) from None
    if as_json:
        print_json(result)
    else:
        print_lines(*(line for change in result.changes for line in _describe_change(change)), *_summarize(result))
    exit_code = ExitCode.OK
    for change in result.changes if wait else ():
        try:
            if change.job and (job := client.wait(client.job(change.job))).held:
                print_lines(f"{change.name}: version {job.version} is held. {' '.join(job.held)}", err=True)
                exit_code = max(exit_code, ExitCode.HELD)
        except JobFailedError as error:
            print_lines(f"{change.name}: {error.cause}", err=True)
            exit_code = ExitCode.FAILED
    raise typer.Exit(exit_code)


def export_configuration(client: ClientOptionGroup, as_json: JsonOption = False) -> None:
    """Print every model and webhook as YAML that `regimes apply` reads. Webhooks' URLs and secrets are omitted."""
    configuration = client.export_configuration()
    if as_json:
        return print_json(configuration)
    typer.echo(yaml.dump(configuration.model_dump(), Dumper=yaml.CSafeDumper, sort_keys=False), nl=False)


def _format_error(files: ConfigurationFiles, error: FieldError) -> str:
    section, name, *_ = (*map(str, error.location), "", "")
    # A URL is often a secret.
    value = "" if error.value is None or section == "webhooks" else f" (got {error.value!r:.60})"
    return f"Error: {files.origins.get((section, name), 'the files')}: `{error.field}`: {error.message}{value}."


def _describe_change(change: Change) -> Iterator[str]:
    noun = change.section.removesuffix("s")
    yield f"{_MARKERS[change.action]} {noun} {change.name}{' (needs a fit)' if change.refits else ''}"
    for name, values in change.fields.items():
        old = "" if change.action == "create" else f"{to_json(values.old).decode()} -> "
        yield f"    {name}: {old}{to_json(values.new).decode()}"
    if change.secret:
        yield f"    secret, shown only once: {change.secret}"


def _summarize(result: ApplyResult) -> Iterator[str]:
    counts = Counter[str](change.action for change in result.changes)
    totals = ", ".join(
        f"{counts[action]:,} {'to ' + action if result.dry_run else action + 'd'}" for action in _MARKERS
    )
    yield f"{totals if result.changes else 'No changes'}, {result.unchanged_count:,} unchanged."
    for section, names in result.undeclared.items():
        if names:
            yield f"These {section} are not in the files, and were left in place: {format_names(names)}."
