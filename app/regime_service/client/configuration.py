"""The `Client` methods that manage every model and webhook at once."""

from collections.abc import Mapping
from typing import Any

from regime_service.client.base import BaseClient
from regime_service.schemas.configuration import ApplyResult, Configuration


class ConfigurationClient(BaseClient):
    """The declared set of models and webhooks."""

    def apply(
        self, configuration: Configuration | Mapping[str, Any], *, dry_run: bool = False, prune: bool = False
    ) -> ApplyResult:
        """Make the service match a configuration. Either every change is made, or none.

        Parameters
        ----------
        configuration : Configuration or mapping
            ``models`` and ``webhooks``, each a mapping from a name to a spec.
        dry_run : bool
            Report the changes, and make none.
        prune : bool
            Also retire the other models if ``models`` is given, and delete the other webhooks if ``webhooks`` is.

        Returns
        -------
        ApplyResult
        """
        body = {**dict(configuration), "dry_run": dry_run, "prune": prune}
        result = self._send_admin_request(ApplyResult, "POST", "configuration", body)
        for change in () if dry_run else result.changes:
            self._etags.pop(f"{change.section}/{change.name}", None)
        return result

    def export_configuration(self) -> Configuration:
        """Get the spec of every model and webhook, without URLs or secrets.

        Returns
        -------
        Configuration
        """
        return self._send_admin_request(Configuration, "GET", "configuration")
