"""The `Client` methods that read a model's answers, histories and forecasts. They need only the `read` role."""

from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Any

lazy import pandas as pd

from regime_service import schemas
from regime_service.client.base import BaseClient, OptionalDate
from regime_service.client.events import EventStream
from regime_service.client.frames import (
    DatedRows,
    build_history_frame,
    format_day,
    send_rows,
    to_json_value,
)
from regime_service.schemas.monitoring import ForecastView
from regime_service.schemas.trading import ModelBacktest, ModelWhatIf


class PredictionClient(BaseClient):
    """Reads of a single model. `model` is its name, and `version` selects a version other than the current one."""

    def regime(
        self,
        model: str,
        *,
        version: int | None = None,
        allow_stale: bool = False,
        as_of: OptionalDate = None,
        revision: int | None = None,
        known_at: datetime | str | None = None,
    ) -> schemas.Answer:
        """Get a model's current or past answer: its published regime estimate.

        Parameters
        ----------
        model : str
            The model's name.
        version : int, optional
            The model version. Defaults to the current one.
        allow_stale : bool
            Return a stale answer instead of raising `StaleError`.
        as_of : date or str, optional
            Get the answer for this date.
        revision : int, optional
            With `as_of`, the revision of that date's answer.
        known_at : datetime or str, optional
            Get the answer as it was published at this instant.

        Returns
        -------
        Answer

        Raises
        ------
        StaleError
            If the prices are overdue or anomalous.
        """
        query = {"as_of": format_day(as_of), "revision": revision, "known_at": known_at, "allow_stale": allow_stale}
        return self._get_model_resource(schemas.Answer, model, "regime", version=version, **query)

    def history(
        self,
        model: str,
        view: schemas.HistoryView = "walk_forward",
        *,
        start: OptionalDate = None,
        end: OptionalDate = None,
        version: int | None = None,
    ) -> pd.DataFrame:
        """Get a model's regime history.

        Parameters
        ----------
        model, version
            As in `regime`.
        view : str
            Which estimates to return. The default, ``"walk_forward"``, has no look-ahead and is suitable for backtests.
        start, end : date or str, optional
            The first and last dates.

        Returns
        -------
        pandas.DataFrame
            One row for each bar, indexed by date. ``attrs["uses_future_data"]`` is true for views with look-ahead.
        """
        query = {"view": view, "version": version, "start": format_day(start), "end": format_day(end)}
        return build_history_frame(self._get_model_resource(schemas.History, model, "history", **query))

    def viterbi(
        self, model: str, *, start: OptionalDate = None, end: OptionalDate = None, version: int | None = None
    ) -> pd.DataFrame:
        """Get the most likely path of regimes, which uses future data.

        Parameters
        ----------
        model, start, end, version
            As in `history`.

        Returns
        -------
        pandas.DataFrame
            The `regime` on each bar, indexed by date.
        """
        query = {"version": version, "start": format_day(start), "end": format_day(end)}
        return build_history_frame(self._get_model_resource(schemas.Viterbi, model, "viterbi", **query))

    def score(self, model: str, rows: DatedRows, *, version: int | None = None) -> pd.DataFrame:
        """Filter your own data with a model. Nothing is stored.

        Parameters
        ----------
        model, version
            As in `regime`.
        rows : pandas.DataFrame, pandas.Series or iterable of mapping
            Dated, untransformed prices and input values.

        Returns
        -------
        pandas.DataFrame
            The filtered regime probabilities, indexed by date.
        """
        post = partial(self._post_model_query, schemas.Viterbi, model, "score", version=version)
        return build_history_frame(send_rows(rows, lambda records: post({"rows": records})))

    def transitions(
        self, model: str, steps: int = 1, *, as_of: OptionalDate = None, version: int | None = None
    ) -> schemas.ModelTransitions:
        """Get a model's current and long-run transition matrices, and its expected regime durations.

        Parameters
        ----------
        model, version
            As in `regime`.
        steps : int
            The number of bars that the matrices span.
        as_of : date or str, optional
            Start from the answer for this date, with the fit that made it.

        Returns
        -------
        ModelTransitions
        """
        query = {"steps": steps, "as_of": format_day(as_of), "version": version}
        return self._get_model_resource(schemas.ModelTransitions, model, "transitions", **query)

    def states(self, model: str, *, version: int | None = None) -> schemas.States:
        """Get the summary statistics of each of a model's regimes.

        Parameters
        ----------
        model, version
            As in `regime`.

        Returns
        -------
        States
        """
        return self._get_model_resource(schemas.States, model, "states", version=version)

    def forecast(
        self,
        model: str,
        horizon: int = 1,
        *,
        paths: int = 0,
        seed: int = 0,
        as_of: OptionalDate = None,
        version: int | None = None,
        allow_stale: bool = False,
    ) -> schemas.ModelForecast:
        """Forecast regime probabilities, volatility and tail risk.

        Parameters
        ----------
        model, version, allow_stale
            As in `regime`.
        horizon : int
            The number of bars ahead, up to one year.
        paths, seed, as_of
            As in `regimes.forecast`.

        Returns
        -------
        ModelForecast
            Returns, volatilities and losses are cumulative log returns, as fractions, and are not annualized.
        """
        query = {"horizon": horizon, "paths": paths, "seed": seed, "as_of": format_day(as_of), "version": version}
        return self._get_model_resource(schemas.ModelForecast, model, "forecast", allow_stale=allow_stale, **query)

    def what_if(
        self,
        model: str,
        returns: Iterable[float] = (),
        *,
        prices: Iterable[float] = (),
        high: float | None = None,
        low: float | None = None,
        day: OptionalDate = None,
        confirm: bool = False,
        flips: bool = True,
        version: int | None = None,
        allow_stale: bool = False,
    ) -> ModelWhatIf:
        """Compute the answers that hypothetical closes of the next bar would give. Nothing is stored.

        Parameters
        ----------
        model, version, allow_stale
            As in `regime`.
        returns, prices : iterable of float
            Scenarios as log returns, such as -0.03, and as closes.
        high, low, day, confirm, flips
            As in `regimes.what_if`.

        Returns
        -------
        ModelWhatIf
        """
        bar = {"returns": returns, "prices": prices, "high": high, "low": low, "date": format_day(day)}
        body = to_json_value({**bar, "confirm": confirm, "flips": flips})
        return self._post_model_query(ModelWhatIf, model, "what-if", body, version=version, allow_stale=allow_stale)

    def evaluation(
        self,
        model: str,
        *,
        start: OptionalDate = None,
        horizons: Iterable[int] = (),
        version: int | None = None,
        view: ForecastView = "walk_forward",
    ) -> schemas.ModelEvaluation:
        """Get the evaluation of a model's forecasts.

        Parameters
        ----------
        model, version
            As in `regime`.
        start : date or str, optional
            The first date to score.
        horizons : iterable of int
            Further horizons, in bars, at which to validate value at risk.
        view : str
            ``"walk_forward"``, or ``"published"`` for the one-bar forecasts that were served.

        Returns
        -------
        ModelEvaluation
            Its `to_html` method writes the report.
        """
        query = {"version": version, "start": format_day(start), "horizons": to_json_value(horizons)}
        return self._get_model_resource(schemas.ModelEvaluation, model, "evaluation", view=view, **query)

    def backtest(self, model: str, weights: object, *, version: int | None = None, **options: Any) -> ModelBacktest:
        """Backtest a rule that sets the exposure according to the model's signal.

        Parameters
        ----------
        model, version
            As in `regime`.
        weights : mapping, sequence or DataFrame
            The fraction of capital to hold under each signal. With several assets, each may be a mapping by asset.
        **options
            The options of `regimes.backtest`, and `view`. To trade other prices than the model's, give their `source`,
            such as ``dataset:etfs``, or `assets`: a list of its columns, or of sources.

        Returns
        -------
        ModelBacktest
        """
        dates = {name: format_day(options[name]) for name in ("start", "end") if name in options}
        body = to_json_value({"weights": weights, **options, **dates})
        return self._post_model_query(ModelBacktest, model, "backtest", body, version=version)

    def uncertainty(self, model: str, *, version: int | None = None) -> schemas.ModelUncertainty:
        """Get the credible intervals of a model's parameters. See also `measure_uncertainty`.

        Parameters
        ----------
        model, version
            As in `regime`.

        Returns
        -------
        ModelUncertainty
        """
        return self._get_model_resource(schemas.ModelUncertainty, model, "uncertainty", version=version)

    def events(
        self,
        *models: str,
        types: Iterable[schemas.EventType] = (),
        after: int | None = None,
        patience: float | None = 300.0,
    ) -> EventStream:
        """Subscribe to the service's events. A lost connection is resumed without missing or repeating events.

        Parameters
        ----------
        *models : str
            The models of interest. Defaults to all.
        types : iterable of str
            The event types of interest. Defaults to all except ``signal_change``.
        after : int, optional
            Resume after the event with this id. By default, only new events are received.
        patience : float or None
            The reconnection timeout in seconds, after which the stream raises the connection's error, so that an
            outage is not mistaken for an absence of events. None retries indefinitely.

        Returns
        -------
        EventStream
            An iterator of `Event`, already connected.
        """
        query = {"model": list(models), "type": [types] if isinstance(types, str) else list(types)}
        return EventStream(self._connection, query, after, patience)
