"""The connection and the request helpers that all groups of `Client` methods share."""

from datetime import date
from typing import Self

from regime_service.client.connection import ServiceConnection, validate_path_segment
from regime_service.client.errors import ServiceError

type OptionalDate = date | str | None


class BaseClient:
    """The constructor and lifecycle of `Client`."""

    def __init__(self, url: str | None = None, key: str | None = None, *, timeout: float = 60.0) -> None:
        self._connection = ServiceConnection(url, key, timeout)
        # By resource, such as `models/spx`: its entity tag when this client last read it, until this client writes it.
        self._etags: dict[str, str | None] = {}

    def close(self) -> None:
        """Close the client's HTTP connections."""
        self._connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _get_model_resource[T](self, reply_type: type[T], model: str, resource: str, /, **query: object) -> T:
        path = f"/v1/models/{validate_path_segment(model)}/{resource}"
        return self._connection.send_request(reply_type, "GET", path, query)

    def _post_model_query[T](
        self, reply_type: type[T], model: str, resource: str, body: object, /, **query: object
    ) -> T:
        path = f"/v1/models/{validate_path_segment(model)}/{resource}"
        return self._connection.send_request(reply_type, "POST", path, query, body)

    def _send_admin_request[T](
        self, reply_type: type[T], method: str, path: str, body: object = None, /, **query: object
    ) -> T:
        return self._connection.send_request(reply_type, method, f"/v1/admin/{path}", query, body)

    def _send_admin_write[T](
        self,
        reply_type: type[T],
        method: str,
        path: str,
        body: object = None,
        /,
        *,
        if_match: str | None = None,
        create_only: bool = False,
        uses_last_read: bool = True,
        **query: object,
    ) -> T:
        """Send a write that is conditional on `if_match` or, if `uses_last_read`, on the resource as last read."""
        resource = "/".join(path.split("/")[:2])
        etag = if_match or (self._etags.get(resource) if uses_last_read else None)
        headers = {"If-None-Match": "*"} if create_only else {"If-Match": etag} if etag else {}
        try:
            reply = self._connection.send_request(reply_type, method, f"/v1/admin/{path}", query, body, headers)
        except ServiceError as error:
            if "anomaly_codes" in error.fields and not query.get("dry_run"):  # The rejected bar changed the tag.
                self._etags.pop(resource, None)
            raise
        self._etags[resource] = getattr(reply, "etag", None) if query.get("dry_run") else None
        return reply
