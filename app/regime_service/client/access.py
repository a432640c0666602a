"""The `Client` methods that manage API keys and webhooks, and read the audit log."""

from collections.abc import Sequence
from types import NoneType

from regime_service import schemas
from regime_service.client.base import BaseClient
from regime_service.client.connection import validate_path_segment
from regime_service.schemas.webhooks import Delivery, Format, SavedWebhook, Webhook


class AccessClient(BaseClient):
    """Requests that control who can call the service, and whom it calls."""

    def keys(self) -> list[schemas.Key]:
        """List the API keys, without their secrets.

        Returns
        -------
        list of Key
        """
        return self._send_admin_request(list[schemas.Key], "GET", "keys")

    def create_key(self, name: str, role: schemas.Role = "read") -> schemas.NewKey:
        """Create an API key.

        Parameters
        ----------
        name : str
            A label for the key.
        role : str
            The role that determines which requests the key may make.

        Returns
        -------
        NewKey
            The key with its secret, which cannot be retrieved again.
        """
        return self._send_admin_request(schemas.NewKey, "POST", "keys", {"name": name, "role": role})

    def revoke_key(self, id: str) -> schemas.Key:
        """Revoke an API key.

        Parameters
        ----------
        id : str
            The key's id.

        Returns
        -------
        Key
        """
        return self._send_admin_request(schemas.Key, "DELETE", f"keys/{validate_path_segment(id)}")

    def set_webhook(
        self,
        name: str,
        url: str | None = None,
        *,
        models: str | Sequence[str] | None = None,
        events: str | Sequence[str] | None = None,
        format: Format | None = None,
        after: int | None = None,
        rotate_secret: bool = False,
        if_match: str | None = None,
    ) -> SavedWebhook:
        """Create or update a webhook, which POSTs events to a URL. An update keeps whatever is omitted.

        Parameters
        ----------
        name : str
            The webhook's name.
        url : str, optional
            The receiver's URL. Required for a new webhook.
        models, events : str or sequence of str, optional
            The models and event types to deliver. An empty list means all, as in a new webhook.
        format : str, optional
            The format of the request body. By default it is inferred from `url`.
        after : int, optional
            Deliver the events after the one with this id.
        rotate_secret : bool
            Generate a new signing secret. The previous one also signs requests for 24 hours.
        if_match : str, optional
            Fail with `precondition_failed` unless the webhook still has this `etag`. By default, the one that this
            client last read, if it has not written since. ``"*"`` matches any.

        Returns
        -------
        SavedWebhook
            Its `secret` is set only if it is new or rotated.
        """
        filters = {"models": models, "events": events}
        lists = {field: [names] if isinstance(names, str) else names for field, names in filters.items()}
        fields = {"url": url, **lists, "format": format, "after": after, "rotate_secret": rotate_secret}
        body = {field: value for field, value in fields.items() if value is not None}
        return self._send_admin_write(SavedWebhook, "PUT", _build_webhook_path(name), body, if_match=if_match)

    def webhooks(self) -> list[Webhook]:
        """List the webhooks.

        Returns
        -------
        list of Webhook
        """
        webhooks = self._send_admin_request(list[Webhook], "GET", "webhooks")
        self._etags |= {_build_webhook_path(webhook.name): webhook.etag for webhook in webhooks}
        return webhooks

    def test_webhook(self, name: str) -> Delivery:
        """Send a ``test`` event to a webhook immediately.

        Parameters
        ----------
        name : str
            The webhook's name.

        Returns
        -------
        Delivery
            The attempt. A failed delivery raises no exception, so check `delivered`.
        """
        return self._send_admin_request(Delivery, "POST", f"{_build_webhook_path(name)}/test")

    def deliveries(self, name: str, *, before: int | None = None, limit: int = 100) -> list[Delivery]:
        """List a webhook's delivery attempts, newest first.

        Parameters
        ----------
        name : str
            The webhook's name.
        before : int, optional
            List only attempts with a lower id, to get the next page.
        limit : int
            The maximum number of attempts.

        Returns
        -------
        list of Delivery
        """
        path = f"{_build_webhook_path(name)}/deliveries"
        return self._send_admin_request(list[Delivery], "GET", path, before=before, limit=limit)

    def delete_webhook(self, name: str, *, if_match: str | None = None) -> None:
        """Delete a webhook.

        Parameters
        ----------
        name : str
            The webhook's name.
        if_match : str, optional
            As in `set_webhook`.
        """
        self._send_admin_write(NoneType, "DELETE", _build_webhook_path(name), if_match=if_match)

    def audit(self, *, before: int | None = None, limit: int = 100) -> list[schemas.AuditEntry]:
        """List the audit log, which records the key behind each action, newest first.

        Parameters
        ----------
        before : int, optional
            List only entries with a lower id, to get the next page.
        limit : int
            The maximum number of entries.

        Returns
        -------
        list of AuditEntry
        """
        return self._send_admin_request(list[schemas.AuditEntry], "GET", "audit", before=before, limit=limit)


def _build_webhook_path(name: str) -> str:
    return f"webhooks/{validate_path_segment(name)}"
