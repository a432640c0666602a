"""Basket covariances, portfolio risk, scenarios and moments by regime."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field
lazy import pandas as pd

from regime_service.schemas.answers import Status
from regime_service.schemas.views import VersionResponse
from regimes.errors import Note
from regimes.notes import NoteModel
from regimes.results.bar_time import BarTime
from regimes.results.portfolio import PortfolioRisk
from regimes.stored import StoredModel


class PortfolioRequest(BaseModel):
    """Portfolio weights whose risk is to be forecast."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        json_schema_extra={"examples": [{"weights": {"SPY": 0.6, "TLT": 0.4}, "horizon": 10}]},
    )

    weights: dict[str, float] = Field(
        description="By asset, long or short, in any units. An omitted asset has weight 0"
    )
    horizon: int = Field(default=1, description="Bars ahead, up to one quarter")
    historical: bool = Field(default=False, description="Also compute `historical_by_regime`")


class BasketResponse(VersionResponse, NoteModel):
    """The fields common to responses computed from a basket's current forecast."""

    status: Status = Field(description="Judged by the assets in the result: for a portfolio, those that it holds")
    detail: Note | None = Field(description="Why the status is not `ok`")
    valid_until: datetime | None = Field(description="When the next bar is overdue; null for a historical dataset")


class ModelPortfolio(PortfolioRisk, BasketResponse):
    """The risk of a portfolio of a served basket's assets."""


class AssetTableResponse(BasketResponse, StoredModel):
    """The fields common to responses with one column for each asset."""

    as_of: BarTime = Field(description="The date of the forecast origin")
    horizon: int = Field(description="Bars ahead")
    regime: str | None = Field(description="The next bar's regime, if conditioned on; null for the forecast")
    historical: bool = Field(default=False, description="Whether the figures are the past average of `regime`")
    probabilities: dict[str, float] = Field(
        default={}, description="Of each regime on the next bar: the weights that mix the regimes into the forecast"
    )
    assets: list[str] = Field(description="The assets that have a forecast. CSV has the others too, left blank")
    notes: list[Note] = Field(description="Anomalies at this close, and the assets that have no forecast")


class Covariance(AssetTableResponse):
    """The forecast covariance matrix of a basket."""

    matrix: list[list[float]] = Field(description="Of log returns over the horizon; not annualised")
    annual_volatilities: list[float]
    correlations: list[list[float]]

    @property
    def frame(self) -> pd.DataFrame:
        """The matrix, labelled by asset."""
        return pd.DataFrame(self.matrix, self.assets, self.assets)


class Scenarios(AssetTableResponse):
    """Simulated joint returns of a basket's assets."""

    returns: list[list[float]] = Field(description="Equally likely log returns over the horizon, one row per scenario")

    @property
    def frame(self) -> pd.DataFrame:
        """The returns, with one row per scenario and one column per asset."""
        return pd.DataFrame(self.returns, columns=self.assets).rename_axis("scenario")


class SeriesRegimeMoments(BaseModel):
    """Annualised moments in one regime. Null if the regime has fewer than five bars."""

    bars: int
    mean: float | None
    mean_error: float | None = Field(description="The standard error")
    volatility: float | None
    volatility_error: float | None


class SeriesMoments(VersionResponse, NoteModel):
    """The moments of stored series, conditional on a model's walk-forward regime."""

    series: str = Field(description="The first series")
    by_regime: dict[str, SeriesRegimeMoments] = Field(description="Of its return or change over the following bar")
    by_series: dict[str, dict[str, SeriesRegimeMoments]] = Field(description="`by_regime` for every series")
    notes: list[Note] = Field(description="Which values of the series are treated as missing")

    @property
    def frame(self) -> pd.DataFrame:
        """The moments, with one row per regime or, for several series, per series and regime."""
        frames = {
            name: pd.DataFrame(list(map(dict, by_regime.values())), list(by_regime))
            for name, by_regime in self.by_series.items()
        }
        return pd.concat(frames, names=["series", "regime"]) if len(frames) > 1 else frames[self.series]
