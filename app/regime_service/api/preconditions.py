"""`If-Match` and `If-None-Match` (RFC 9110) on admin writes, which refer to the resource that the path names."""

from functools import partial

import sqlalchemy as sa
from fastapi import Request, Response

from regime_service.store.database import Precondition
from regime_service.store.etags import ETAG_FINDERS
from regimes.errors import RegimesError

OPENAPI_PARAMETERS = [
    {"name": name, "in": "header", "required": False, "schema": {"type": "string"}, "description": description}
    for name, description in (
        ("If-Match", "Fail with 412 unless the resource still has this `etag`"),
        ("If-None-Match", "With `*`, fail with 412 if the resource exists"),
    )
]


def build_precondition(request: Request) -> Precondition | None:
    """Return the check that the headers of a request to `/v1/admin/{collection}/{identifier}/…` ask for, if any."""
    if_match, if_none_match = (_parse_etags(request, name) for name in ("if-match", "if-none-match"))
    if not (if_match or if_none_match):
        return None
    collection = request.scope["route"].path.split("/")[3]
    return partial(_check_etags, collection, next(iter(request.path_params.values()), ""), if_match, if_none_match)


def has_entity_tag(request: Request) -> bool:
    """Return whether `If-Match` identifies a state of the resource, which `*` does not."""
    return bool(etags := _parse_etags(request, "if-match")) and "*" not in etags


def set_etag_header(response: Response, etag: str | None) -> None:
    """Send `etag`. It does not cover the whole body, so the response must not be cached and revalidated with it."""
    response.headers.update({"Cache-Control": "no-store"} | ({"ETag": etag} if etag else {}))


def _parse_etags(request: Request, header: str) -> set[str]:
    """Return the tags without their quotes, which a shell tends to remove. An empty header matches no resource."""
    # The tags identify a state rather than a body, so one that a compressing proxy has marked as weak is still exact.
    values = request.headers.getlist(header)
    return {tag.strip().removeprefix("W/").strip('"') for value in values for tag in value.split(",")}


def _check_etags(
    collection: str, identifier: str, if_match: set[str], if_none_match: set[str], db: sa.Connection
) -> None:
    etag = ETAG_FINDERS[collection](db, identifier) if identifier else None
    matching_tags = {"*", etag.strip('"')} if etag else set()
    if if_match and if_match.isdisjoint(matching_tags):
        reason = "resource_changed" if etag else "resource_absent"
        cause = "has changed since it was read" if etag else "does not exist, or has been retired or deleted"
    elif not if_none_match.isdisjoint(matching_tags):
        reason, cause = "resource_exists", "already exists"
    else:
        return
    resource = f"{collection}/{identifier}".rstrip("/")
    message = f"`{resource}` {cause}. Nothing was changed. Read it again, and use its `etag`."
    raise RegimesError(message, "precondition_failed", reason=reason, resource=resource, etag=etag)
