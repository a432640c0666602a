"""The `regimes keys` commands that call the service."""

from typing import Annotated, Literal

import typer

from regime_service.cli.options import ClientOptionGroup, JsonOption
from regime_service.cli.terminal import format_timestamp, print_json, print_lines, print_result, print_table


def list_keys(client: ClientOptionGroup, as_json: JsonOption = False) -> None:
    """List the keys, without their secrets."""
    keys = client.keys()
    if as_json:
        return print_json(keys)
    rows = (
        [key.id, key.name, key.role, format_timestamp(key.created_at), format_timestamp(key.revoked_at)] for key in keys
    )
    print_table("", ["id", "name", "role", "created, UTC", "revoked, UTC"], rows, left=range(5))


def create_key(
    client: ClientOptionGroup,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The key's owner or purpose.")],
    role: Annotated[
        Literal["read", "ingest", "admin"], typer.Option(help="ingest can also write datasets; admin can do anything.")
    ] = "read",
    as_json: JsonOption = False,
) -> None:
    """Create a key. Only its secret goes to standard output, and it is shown only once."""
    key = client.create_key(name, role)
    if as_json:
        return print_json(key)
    print_lines(f"Key {key.id} ({key.name}) has the role {key.role}. Its secret is shown only once:", err=True)
    print_lines(key.key)


def revoke_key(
    client: ClientOptionGroup,
    key_id: Annotated[str, typer.Argument(metavar="ID", help="An id that `regimes keys list` shows.")],
    as_json: JsonOption = False,
) -> None:
    """Revoke a key, and close its event streams."""
    key = client.revoke_key(key_id)
    print_result(key, f"Key {key.id} ({key.name}) is revoked.", as_json=as_json)
