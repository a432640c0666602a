"""Read-only queries about assets: a basket's forecast, and the moments of any series in each regime of a model."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import pandas as pd
import sqlalchemy as sa

from regime_service.cancellation import raise_if_cancelled
from regime_service.predictions.answers import compute_status, compute_track_from_refits, load_version_market
from regime_service.predictions.assets import AssetSelection
from regime_service.predictions.history import compute_history_rows
from regime_service.predictions.market_loader import MarketLoader
from regime_service.predictions.refits import load_final_refits
from regime_service.schemas import Answer
from regime_service.spec import SeriesReference, get_dataset_name
from regime_service.store import datasets
from regime_service.store.rejected_bars import RejectedBar
from regime_service.store.series import get_series_columns, get_verdicts
from regime_service.store.versions import Version
from regimes.errors import Note, RegimesError, format_names
from regimes.portfolio.basket import Basket, BasketTrack
from regimes.portfolio.conditional import moments_after
from regimes.portfolio.forecast import BasketForecast


@dataclass(frozen=True)
class ServedBasket:
    """A version's forecast at the latest bar, and the rejected bars of its assets."""

    forecast: BasketForecast
    rejected_bars: dict[str, RejectedBar]  # by asset

    @property
    def nbytes(self) -> int:
        """The approximate memory use, in bytes, for the result cache."""
        return self.forecast.nbytes

    def restrict_status(self, answer: Answer, held_assets: Collection[str]) -> Answer:
        """Return `answer` with the status of a result that involves only `held_assets`.

        A fault in another asset does not count. A held asset without the latest price does, even on its holiday.
        """
        if answer.status not in ("ok", "degraded"):
            return answer
        others = set(self.forecast.assets).difference(held_assets)
        anomalies = [anomaly for anomaly in answer.doubts if anomaly.series not in others]
        rejected = [bar for name, bar in self.rejected_bars.items() if name not in others and bar.day <= answer.as_of]
        status, detail = compute_status(answer.model_copy(update={"doubts": anomalies}), answer.inputs, rejected)
        if status == "ok" and (unpriced := [name for name in self.forecast.unreliable_assets if name not in others]):
            message = f"There is no price on {answer.as_of} for {format_names(unpriced)}."
            status, detail = "degraded", Note(message, "assets_without_price", date=answer.as_of, assets=unpriced)
        return answer.model_copy(update={"status": status, "detail": detail})


def require_basket(version: Version) -> None:
    if not version.spec.assets:
        message = f"`{version.model}` is not a model of a basket. To declare one, set `assets` in a spec."
        raise RegimesError(message, "not_a_basket", model=version.model)


def load_served_basket(db: sa.Connection, version: Version) -> ServedBasket:
    loader = MarketLoader(db)
    basket = load_version_market(loader, version)
    assert isinstance(basket, Basket)
    track = compute_track_from_refits(load_final_refits(db, version, basket), version, basket)
    references = version.spec.asset_references.items()
    rejected_bars = {name: bar for name, reference in references if (bar := loader.find_rejected_bar(reference))}
    return ServedBasket(BasketTrack(basket, track).forecast, rejected_bars)


def compute_regime_moments(
    db: sa.Connection,
    version: Version,
    selection: AssetSelection,
    transform: Literal["log_return", "change"],
    label: Literal["regime", "signal"],
) -> dict[str, pd.DataFrame]:
    """Return the moments of each selected series on the bar after each walk-forward `label` of `version`."""
    loader = MarketLoader(db)
    references = {
        name: SeriesReference(get_dataset_name(source), column, transform)
        for name, (source, column) in selection.list_series(loader).items()
    }
    stored_names = {name: loader.resolve_series(reference) for name, reference in references.items()}
    rows = compute_history_rows(db, version, "walk_forward")
    if rows.empty:
        raise RegimesError(" ".join(rows.attrs["notes"]), "no_answer", reason="no_history", model=version.model)
    moments, markets = {}, selection.load_markets(loader, version.spec) if version.spec.is_intraday else None
    for name, series in stored_names.items():
        raise_if_cancelled()
        dataset, column = references[name].dataset, references[name].column
        if markets:
            closes, confirmed, splits = markets[name].prices["close"], markets[name].confirmed, markets[name].splits
        else:
            points = datasets.load_points(db, dataset, get_series_columns(series))
            closes = datasets.points_to_frame({series: points[series]})[series]
            confirmed, splits = get_verdicts(series, points)
        values = closes.rename(column or dataset)
        moments[column or dataset] = moments_after(rows, values, transform, label, confirmed=confirmed, splits=splits)
    return moments
