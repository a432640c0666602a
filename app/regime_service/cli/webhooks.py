"""The `regimes webhooks` commands."""

import sys
from typing import Annotated, Literal

import typer

from regime_service.cli.errors import ExitCode
from regime_service.cli.options import ClientOptionGroup, IfMatchOption, JsonOption, LimitOption
from regime_service.cli.terminal import format_timestamp, print_json, print_lines, print_result, print_table

WebhookArgument = Annotated[str, typer.Argument(metavar="NAME", help="The webhook's name.")]


def set_webhook(
    client: ClientOptionGroup,
    name: WebhookArgument,
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[URL]", help="The URL to POST to; - to read it from standard input. Default: unchanged."
        ),
    ] = None,
    model: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these models; * for all.")] = None,
    event: Annotated[
        list[str] | None, typer.Option(metavar="TYPE", help="Only these, such as signal_change; * for all.")
    ] = None,
    payload_format: Annotated[
        Literal["json", "slack"] | None, typer.Option("--format", help="Default: inferred from the URL.")
    ] = None,
    after: Annotated[int | None, typer.Option(metavar="ID", help="Resume after this event, to resend or skip.")] = None,
    rotate_secret: Annotated[bool, typer.Option("--rotate-secret", help="Replace the secret.")] = False,
    if_match: IfMatchOption = None,
    as_json: JsonOption = False,
) -> None:
    """Create a webhook, or change the options given. A new secret goes to standard output, and is shown only once."""
    webhook = client.set_webhook(
        name,
        sys.stdin.readline() if target == "-" else target,
        models=_parse_filter(model),
        events=_parse_filter(event),
        format=payload_format,
        after=after,
        rotate_secret=rotate_secret,
        if_match=if_match,
    )
    if as_json:
        return print_json(webhook)
    print_lines(
        f"{webhook.name} sends {', '.join(webhook.events)} of {_format_models(webhook.models)} to {webhook.url}.",
        *webhook.notes,
        "Its secret is shown only once:" if webhook.secret else "Its secret is unchanged.",
        err=True,
    )
    if webhook.secret:
        print_lines(webhook.secret)


def list_webhooks(client: ClientOptionGroup, as_json: JsonOption = False) -> None:
    """List the webhooks, with the error of each that is failing."""
    webhooks = client.webhooks()
    if as_json:
        return print_json(webhooks)
    rows = (
        [
            *(webhook.name, webhook.url, webhook.format, _format_models(webhook.models)),
            *(", ".join(webhook.events), f"{webhook.waiting:,}"),
        ]
        for webhook in webhooks
    )
    print_table("", ["name", "url", "format", "models", "events", "waiting"], rows, left=range(5))
    for webhook in webhooks:
        if webhook.disabled:
            print_lines(f"{webhook.name} is DISABLED. {webhook.error} Set or test it to resume.")
        elif webhook.error:
            due = f"at {format_timestamp(webhook.retry_at)} UTC" if webhook.retry_at else "now"
            print_lines(f"{webhook.name} is FAILING. {webhook.error} Attempt {webhook.failures + 1} is due {due}.")


def send_test_event(client: ClientOptionGroup, name: WebhookArgument, as_json: JsonOption = False) -> None:
    """Send a test event now. The exit code is nonzero if it was not delivered."""
    delivery = client.test_webhook(name)
    print_result(delivery, delivery.error or f"Delivered: the receiver replied {delivery.status}.", as_json=as_json)
    raise typer.Exit(ExitCode.OK if delivery.delivered else ExitCode.FAILED)


def list_deliveries(
    client: ClientOptionGroup, name: WebhookArgument, limit: LimitOption = 20, as_json: JsonOption = False
) -> None:
    """List a webhook's latest delivery attempts."""
    deliveries = client.deliveries(name, limit=limit)
    if as_json:
        return print_json(deliveries)
    rows = (
        [
            *(format_timestamp(delivery.at), str(delivery.event or ""), delivery.type, delivery.model),
            *(str(delivery.attempt), delivery.error or "delivered"),
        ]
        for delivery in deliveries
    )
    print_table("", ["time, UTC", "event", "type", "model", "attempt", "outcome"], rows, left=range(6))


def delete_webhook(
    client: ClientOptionGroup, name: WebhookArgument, if_match: IfMatchOption = None, as_json: JsonOption = False
) -> None:
    """Delete a webhook and its delivery log. Pending events are not sent."""
    client.delete_webhook(name, if_match=if_match)
    print_result({"name": name, "status": "deleted"}, f"{name} is deleted.", as_json=as_json)


def _parse_filter(values: list[str] | None) -> list[str] | None:
    """Return None for an omitted option, and an empty list for `*`."""
    names = [part.strip() for value in values or () for part in value.split(",")]
    return [] if "*" in names else names or None


def _format_models(models: list[str]) -> str:
    return f"{len(models):,} models" if len(models) > 4 else ", ".join(models) or "every model"
