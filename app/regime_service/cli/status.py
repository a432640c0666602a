"""Read-only commands for a running service's models, jobs, events and audit log."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import typer
from pydantic_core import to_json

from regime_service.cli.errors import EXIT_CODES, ExitCode, format_note
from regime_service.cli.options import ClientOptionGroup, JsonOption, LimitOption, ModelArgument
from regime_service.cli.reports import print_regime_estimate
from regime_service.cli.terminal import format_timestamp, print_json, print_lines, print_table
lazy from regime_service.client import Event
lazy from regime_service.schemas import Job, ModelState, VersionSummary

OptionalModelArgument = Annotated[str | None, typer.Argument(metavar="MODEL", help="Default: all models.")]
_EXIT_CODE_PRECEDENCE = (ExitCode.STALE, ExitCode.FAILED, ExitCode.HELD, ExitCode.PENDING)


def print_status(
    client: ClientOptionGroup,
    model: OptionalModelArgument = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Only the models with this owner.")] = None,
    tag: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only those with this tag; may be repeated.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show each model's regime and freshness. The exit code is nonzero if one is stale, held or has no estimate."""
    states = client.models(owner=owner, tags=tag or ()) if model is None else [client.model(model)]
    if as_json:
        print_json(states[0] if model else {"models": states})
    else:
        header = ["model", "status", "as of", "signal", "since", "regime", "probability", "version"]
        print_table("", header, map(_format_status_row, states), left=range(6))
        if model and states[0].answer and states[0].answer.status != "stale":
            print_regime_estimate(states[0].answer)
        if warnings := [f"{state.name}: {warning}" for state in states for warning in _describe_warnings(state)]:
            print_lines("", *warnings)
    exit_codes = {EXIT_CODES.get(state.status) for state in states} | {ExitCode.HELD for state in states if state.held}
    raise typer.Exit(next((code for code in _EXIT_CODE_PRECEDENCE if code in exit_codes), ExitCode.OK))


def list_versions(client: ClientOptionGroup, model: ModelArgument, as_json: JsonOption = False) -> None:
    """List a model's versions, and how each differed from its predecessor."""
    registry = client.versions(model)
    if as_json:
        return print_json(registry)
    header = ["version", "state", "fitted, UTC", "kind", "data through", "regimes", "relabelled", "starts agreeing"]
    print_table("", header, map(_format_version_row, registry.versions), left=range(1, 5))
    warnings = [
        *(f"Version {entry.version} was held: {_join_notes(entry.held)}" for entry in registry.versions if entry.held),
        *(f"Version {number} is corrupt." for number in registry.corrupt),
    ]
    if warnings:
        print_lines("", *warnings)


def list_jobs(
    client: ClientOptionGroup, model: OptionalModelArgument = None, limit: LimitOption = 20, as_json: JsonOption = False
) -> None:
    """List the latest jobs."""
    jobs = client.jobs(model, limit=limit)
    if as_json:
        return print_json(jobs)
    print_table("", ["id", "kind", "model", "state", "queued, UTC", ""], map(_format_job_row, jobs), left=range(6))


def list_audit_entries(client: ClientOptionGroup, limit: LimitOption = 20, as_json: JsonOption = False) -> None:
    """List the audit log, newest first."""
    entries = client.audit(limit=limit)
    if as_json:
        return print_json(entries)
    rows = ([format_timestamp(entry.at), entry.actor, entry.action, entry.target] for entry in entries)
    print_table("", ["time, UTC", "actor", "action", "target"], rows, left=range(4))


def stream_events(
    client: ClientOptionGroup,
    models: Annotated[list[str] | None, typer.Argument(metavar="MODEL...", help="Default: all models.")] = None,
    after: Annotated[int | None, typer.Option(metavar="ID", help="Start after this id; 0 for the whole log.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Print events as they occur, until interrupted."""
    if models and (unknown_models := sorted(set(models) - {state.name for state in client.models()})):
        print_lines(f"Note: there is no model {', '.join(unknown_models)} yet.", err=True)
    with client.events(*models or (), after=after) as stream:
        for event in stream:
            if as_json:
                typer.echo(to_json({name: value for name, value in event if value is not None}))
            else:
                timestamp = format_timestamp(event.at)
                print_lines(f"{event.id}  {timestamp}  {event.model}  {event.type}: {_summarize_event(event)}")


def _format_status_row(state: ModelState) -> list[str]:
    if (answer := state.answer) is None:
        return [state.name, state.status]
    if answer.status == "stale":
        return [state.name, state.status.upper(), str(answer.as_of), "-", "-", "-", "-", str(state.version)]
    labels = [state.name, state.status, str(answer.as_of), answer.signal, str(answer.signal_since), answer.regime]
    return [*labels, f"{answer.probabilities[answer.regime]:.1%}", str(state.version)]


def _describe_warnings(state: ModelState) -> Iterator[str]:
    if state.detail:
        yield format_note(state.detail)
    for source, error in state.fetch_errors.items():
        yield f"Fetching {source} failed: {format_note(error)}"
    if state.answer and state.held:
        yield f"Version {state.held.version} is held. {_join_notes(state.held.reasons)}"
    if state.pending:
        yield f"A spec on {state.pending.prices} is pending, and is not being served."
    if state.answer and state.job and state.job.error:
        yield f"The last retrain failed. {format_note(state.job.error)}"
    if state.answer and state.answer.novelty.out_of_range:
        yield "Recent data is far outside the training data."


def _format_version_row(version: VersionSummary) -> list[str]:
    relabelled = version.comparison.relabelled if version.comparison else None
    unpromoted_state = "discarded" if version.discarded_at else "held"
    return [
        str(version.version),
        "current" if version.current else "served before" if version.promoted_at else unpromoted_state,
        format_timestamp(version.created_at),
        version.spec.kind,
        str(version.trained_through),
        str(len(version.states)),
        "-" if relabelled is None else f"{relabelled:.1%}",
        f"{version.diagnostics.starts_agreeing} of {version.diagnostics.starts}",
    ]


def _format_job_row(job: Job) -> list[str]:
    detail = format_note(job.error or ("held" if job.held else ""))
    return [job.id, job.kind, job.model, job.state, format_timestamp(job.created_at), detail]


def _summarize_event(event: Event) -> str:
    if answer := event.answer:
        return f"as of {answer.as_of}, signal {answer.signal}, regime {answer.regime}, status {answer.status}"
    details = event.model_dump(mode="json", exclude={"id", "at", "model", "type", "note_details"}, exclude_none=True)
    return ", ".join(f"{name} {value}" for name, value in details.items())


def _join_notes(notes: Iterable[str]) -> str:
    return " ".join(map(format_note, notes))
