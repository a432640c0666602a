"""The `Client` methods that read baskets and universes. They need only the `read` role."""

from collections.abc import Iterable
from math import isfinite

lazy import pandas as pd

from regime_service.client.base import BaseClient, OptionalDate
from regime_service.client.connection import validate_path_segment
from regime_service.client.frames import format_day, to_json_value
from regime_service.schemas.baskets import Covariance, ModelPortfolio, Scenarios, SeriesMoments
from regime_service.schemas.trading import ModelSimilarPeriods
from regime_service.schemas.universes import Screen, UniverseHistory
from regimes.errors import RegimesError, format_names


class PortfolioClient(BaseClient):
    """Reads that involve several assets or models."""

    def covariance(
        self,
        model: str,
        horizon: int = 1,
        *,
        regime: str | None = None,
        historical: bool = False,
        version: int | None = None,
        allow_stale: bool = False,
    ) -> Covariance:
        """Get a basket's covariance forecast.

        Parameters
        ----------
        model, version, allow_stale
            As in `Client.regime`.
        horizon : int
            The number of bars ahead, up to a quarter.
        regime : str, optional
            Start from today's state, and condition on this regime on the next bar.
        historical : bool
            Use the past average of `regime` instead, as if it lasted throughout the horizon.

        Returns
        -------
        Covariance
            The covariance of cumulative log returns, not annualized. Its `frame` is labelled by asset.
        """
        query = {"horizon": horizon, "regime": regime, "version": version, "allow_stale": allow_stale}
        return self._get_model_resource(Covariance, model, "covariance", historical=historical, **query)

    def portfolio(
        self,
        model: str,
        weights: object,
        horizon: int = 1,
        *,
        historical: bool = False,
        version: int | None = None,
        allow_stale: bool = False,
    ) -> ModelPortfolio:
        """Compute the risk of a portfolio of a basket's assets, overall and in each regime.

        Parameters
        ----------
        model, horizon, version, allow_stale
            As in `covariance`.
        weights : mapping of str to float, or pandas.Series
            Long or short positions by asset, in any units. The status depends only on the assets that they hold.
        historical : bool
            Also compute `historical_by_regime`, the risk at each regime's past average.

        Returns
        -------
        ModelPortfolio
            Risk figures in the units of `weights`.
        """
        json_weights = to_json_value(weights)
        # JSON has no NaN or infinity, so the service could not report these.
        items = json_weights.items() if isinstance(json_weights, dict) else ()
        if invalid := [name for name, weight in items if isinstance(weight, float) and not isfinite(weight)]:
            raise RegimesError(
                f"The weight of {format_names(invalid)} must be a finite number.",
                "invalid_weights",
                reason="non_finite_weights",
                assets=invalid,
            )
        body = {"weights": json_weights, "horizon": horizon, "historical": historical}
        return self._post_model_query(
            ModelPortfolio, model, "portfolio", body, version=version, allow_stale=allow_stale
        )

    def scenarios(self, model: str, horizon: int = 1, paths: int = 1000, **query: object) -> Scenarios:
        """Draw equally likely joint outcomes of a basket's cumulative log returns.

        Parameters
        ----------
        model, horizon
            As in `covariance`.
        paths : int
            The number of scenarios.
        **query
            `seed`, and `regime`, `historical`, `version` and `allow_stale` as in `covariance`.

        Returns
        -------
        Scenarios
        """
        return self._get_model_resource(Scenarios, model, "scenarios", horizon=horizon, paths=paths, **query)

    def moments(self, model: str, source: str, assets: Iterable[str] = (), **query: object) -> SeriesMoments:
        """Get stored series' annualized means and volatilities on the bar after each of a model's regimes.

        Parameters
        ----------
        model : str
            The model's name.
        source : str
            The series' source, such as ``dataset:oil``.
        assets : iterable of str
            Columns of `source`, or other sources. Defaults to all its columns.
        **query
            `column` and `version`, and `transform` and `label` as in `regimes.moments_after`.

        Returns
        -------
        SeriesMoments
        """
        query |= {"source": source, "assets": to_json_value(assets)}
        return self._get_model_resource(SeriesMoments, model, "moments", **query)

    def similar_periods(
        self, model: str, as_of: OptionalDate = None, assets: Iterable[str] = (), **query: object
    ) -> ModelSimilarPeriods:
        """Find the earlier periods nearest to a date in a model's features, and what assets did after each.

        Parameters
        ----------
        model : str
            The model's name.
        as_of : date or str, optional
            The end of the reference period. Defaults to the last bar.
        assets : iterable of str
            Sources such as ``dataset:spx``, or columns of `source`. Defaults to all of `source`, or the model's prices.
        **query
            `source`, `version` and `allow_stale`, and `count`, `length` and `horizon` as in
            `regimes.find_similar_periods`.

        Returns
        -------
        ModelSimilarPeriods
        """
        query |= {"as_of": format_day(as_of), "assets": to_json_value(assets)}
        return self._get_model_resource(ModelSimilarPeriods, model, "similar-periods", **query)

    def universe(
        self,
        dataset: str,
        *,
        sort: str = "model",
        signal: str | None = None,
        limit: int | None = None,
        prefix: str | None = None,
        allow_stale: bool = False,
    ) -> Screen:
        """Get the current state of each model of a dataset, and the fraction of them in each signal.

        Parameters
        ----------
        dataset : str
            The dataset or provider from which the models' prices come.
        sort : str
            The column to sort by. A leading ``-`` reverses the order.
        signal : str, optional
            Return only the rows with this signal.
        limit : int, optional
            The maximum number of rows.
        prefix : str, optional
            Include only models whose names start with this.
        allow_stale : bool
            Also report the last answers of stale models, which are always counted separately.

        Returns
        -------
        Screen
        """
        query = {"sort": sort, "signal": signal, "limit": limit, "prefix": prefix, "allow_stale": allow_stale}
        return self._connection.send_request(Screen, "GET", f"/v1/universes/{validate_path_segment(dataset)}", query)

    def breadth(
        self, dataset: str, *, start: OptionalDate = None, end: OptionalDate = None, prefix: str | None = None
    ) -> pd.DataFrame:
        """Get the history of the fraction of a dataset's models in each signal.

        Parameters
        ----------
        dataset, prefix
            As in `universe`.
        start, end : date or str, optional
            The first and last dates.

        Returns
        -------
        pandas.DataFrame
            By date, the fractions `share_<signal>` and the numbers of `counted` and `stale` models.
        """
        path = f"/v1/universes/{validate_path_segment(dataset)}/history"
        query = {"start": format_day(start), "end": format_day(end), "prefix": prefix, "changes": 0}
        return self._connection.send_request(UniverseHistory, "GET", path, query).frame
