"""Commands that write and list the datasets of a running service."""

from datetime import date
from typing import Annotated

import typer

from regime_service.cli.errors import ExitCode, format_note
from regime_service.cli.options import (
    ClientOptionGroup,
    ConfirmOption,
    IfMatchOption,
    JsonOption,
    LimitOption,
    parse_date_option,
)
from regime_service.cli.read import FileArgument, ReadOptionGroup, read_file_bytes
from regime_service.cli.terminal import format_timestamp, print_json, print_lines, print_table
lazy from regime_service.schemas import DatasetRevision, IngestionResult, Verdict

DatasetArgument = Annotated[str, typer.Argument(metavar="DATASET", help="The dataset's name.")]
SplitOption = Annotated[
    float | None, typer.Option(metavar="RATIO", help="Treat it as a split, with this many new shares for each old one.")
]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and store nothing.")]
IntoOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column of a wide dataset that a file of one series updates.")
]
_MAX_LISTED_NAMES = 6


def upload_dataset(
    client: ClientOptionGroup,
    dataset: DatasetArgument,
    file: FileArgument,
    read_options: ReadOptionGroup,
    confirm: ConfirmOption = False,
    replace: Annotated[bool, typer.Option("--replace", help="Drop every stored row that the file lacks.")] = False,
    into: IntoOption = None,
    dry_run: DryRunOption = False,
    if_match: IfMatchOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create or update a dataset from a file."""
    result = client.upload(
        dataset,
        read_file_bytes(file),
        confirm=confirm,
        replace=replace,
        into=into,
        dry_run=dry_run,
        if_match=if_match,
        **dict(read_options),
    )
    _print_result_and_exit(result, as_json)


def push_rows(
    client: ClientOptionGroup,
    dataset: DatasetArgument,
    file: FileArgument,
    read_options: ReadOptionGroup,
    correction: Annotated[bool, typer.Option("--correction", help="Allow a new value for a stored date.")] = False,
    confirm: ConfirmOption = False,
    split: SplitOption = None,
    into: IntoOption = None,
    dry_run: DryRunOption = False,
    if_match: IfMatchOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a file's rows to a dataset, and update the models that read it."""
    content = read_file_bytes(file)
    result = client.push(
        dataset,
        content,
        correction=correction,
        confirm=confirm,
        split=split,
        into=into,
        dry_run=dry_run,
        if_match=if_match,
        **dict(read_options),
    )
    _print_result_and_exit(result, as_json)


def resolve_anomaly(
    client: ClientOptionGroup,
    dataset: DatasetArgument,
    day: Annotated[date, typer.Argument(parser=parse_date_option, metavar="DATE", help="The date of the anomaly.")],
    real: Annotated[bool, typer.Option("--real", help="Treat it as a real market move.")] = False,
    split: SplitOption = None,
    missing: Annotated[bool, typer.Option("--missing", help="Treat the date as having no value.")] = False,
    column: Annotated[str | None, typer.Option(metavar="NAME", help="The series, if there are several.")] = None,
    dry_run: DryRunOption = False,
    if_match: IfMatchOption = None,
    as_json: JsonOption = False,
) -> None:
    """Resolve an anomalous value, whether it was stored or rejected."""
    flags: dict[Verdict, bool] = {"real": real, "split": split is not None, "missing": missing}
    resolutions = [resolution for resolution, is_set in flags.items() if is_set]
    if len(resolutions) != 1:
        raise typer.BadParameter("Use exactly one of --real, --split RATIO and --missing.")
    result = client.settle(dataset, day, resolutions[0], ratio=split, column=column, dry_run=dry_run, if_match=if_match)
    _print_result_and_exit(result, as_json)


def list_revisions(
    client: ClientOptionGroup, dataset: DatasetArgument, limit: LimitOption = 20, as_json: JsonOption = False
) -> None:
    """List a dataset's writes and anomaly decisions, newest first."""
    revisions = client.revisions(dataset, limit=limit)
    if as_json:
        return print_json(revisions)
    rows = (
        [
            *(str(entry.revision), format_timestamp(entry.at), entry.actor, _describe_revision(entry)),
            *("-" if count is None else f"{count:,}" for count in (entry.added, entry.corrected, entry.removed)),
        ]
        for entry in revisions
    )
    print_table("", ["revision", "time, UTC", "by", "kind", "added", "corrected", "removed"], rows, left=(1, 2, 3))


def revert_dataset(
    client: ClientOptionGroup,
    dataset: DatasetArgument,
    revision: Annotated[int, typer.Argument(metavar="REVISION", help="A number that `regimes revisions` lists.")],
    dry_run: DryRunOption = False,
    if_match: IfMatchOption = None,
    as_json: JsonOption = False,
) -> None:
    """Restore a dataset as it was at a revision. This makes a new revision, so it can be reverted too."""
    _print_result_and_exit(client.revert(dataset, revision, dry_run=dry_run, if_match=if_match), as_json)


def list_datasets(client: ClientOptionGroup, as_json: JsonOption = False) -> None:
    """List the datasets."""
    datasets = client.datasets()
    if as_json:
        return print_json(datasets)
    rows = (
        [
            *(dataset.name, str(dataset.first_date), str(dataset.last_date), dataset.calendar or "-"),
            *(str(dataset.revision), _abbreviate_names(dataset.columns)),
        ]
        for dataset in datasets
    )
    print_table("", ["dataset", "first", "last", "calendar", "revision", "columns"], rows, left=(0, 1, 2, 3, 5))


def format_ingestion_result(result: IngestionResult) -> list[str]:
    counts = f"{result.added:,} added, {result.corrected:,} corrected, {result.removed:,} removed"
    heading, verb = ("dry run", "would hold") if result.dry_run else (f"revision {result.revision}", "holds")
    return [
        f"Dataset {result.name}, {heading}: {counts if result.changed else 'no changes'}. "
        f"It {verb} {_abbreviate_names(result.columns)} from {result.first_date} to {result.last_date}.",
        *([f"Dates that already have a value: {result.overlapping:,}."] if result.overlapping else []),
        *(f"Model {name} serves version {number} again." for name, number in result.restored_versions.items()),
        *(
            f"Model {name}: estimates changed on {len(effect.changed_days):,} days, "
            f"{len(effect.restated_days):,} of them published."
            for name, effect in result.models.items()
        ),
        *(f"Rejected series {series}: {format_note(reason)}" for series, reason in result.held_back.items()),
        *([f"Update pending: {_abbreviate_names(result.behind)}."] if result.behind else []),
        *(f"Note: {format_note(note)}" for note in result.notes),
    ]


def _describe_revision(entry: DatasetRevision) -> str:
    if entry.kind == "revert":
        return f"revert to {entry.detail['reverted_to']}"
    decision = (entry.detail.get(name) for name in ("column", "date", "verdict", "ratio"))
    return " ".join([entry.kind, *(str(value) for value in decision if value)])


def _print_result_and_exit(result: IngestionResult, as_json: bool) -> None:
    """Print `result`, and exit with an error if any series was rejected."""
    if as_json:
        print_json(result)
    else:
        print_lines(*format_ingestion_result(result))
    raise typer.Exit(ExitCode.ERROR if result.held_back else ExitCode.OK)


def _abbreviate_names(names: list[str]) -> str:
    remainder = f" and {len(names) - _MAX_LISTED_NAMES:,} more" if len(names) > _MAX_LISTED_NAMES else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + remainder
