"""The `Client` methods that score served models. They need only the `read` role."""

from collections.abc import Iterable

from regime_service.client.base import BaseClient, OptionalDate
from regime_service.client.frames import format_day
from regime_service.schemas.monitoring import ForecastView, ModelMonitoring
from regimes.results.recipe_ranking import ModelRanking


class MonitoringClient(BaseClient):
    """The accuracy of served models."""

    def monitoring(self, model: str, *, start: OptionalDate = None) -> ModelMonitoring:
        """Get the scores and tests of the one-bar forecasts that a model has published.

        Parameters
        ----------
        model : str
            The model's name.
        start : date or str, optional
            The first close to score. It does not affect `alert`.

        Returns
        -------
        ModelMonitoring
        """
        return self._get_model_resource(ModelMonitoring, model, "monitoring", start=format_day(start))

    def compare(
        self,
        models: Iterable[str],
        view: ForecastView = "walk_forward",
        *,
        start: OptionalDate = None,
        end: OptionalDate = None,
    ) -> ModelRanking:
        """Rank models of the same prices by the log scores of their forecasts, on the bars that they share.

        Parameters
        ----------
        models : iterable of str
            Model names. ``"spx@3"`` is one version, and ``"spx@held"`` the version that awaits approval.
        view : str
            ``"walk_forward"``, or ``"published"`` for the forecasts that were served.
        start, end : date or str, optional
            The first and last closes to score.

        Returns
        -------
        ModelRanking
        """
        names = [models] if isinstance(models, str) else list(models)
        body = {"models": names, "view": view, "start": format_day(start), "end": format_day(end)}
        return self._connection.send_request(ModelRanking, "POST", "/v1/comparisons", {}, body)
