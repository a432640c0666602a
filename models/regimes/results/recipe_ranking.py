"""Several recipes or served models, ranked out of sample on the same bars."""

from typing import Any, Literal

from pydantic import BaseModel, Field
lazy import pandas as pd

from regimes.reporting.reportable import Reportable
from regimes.results.bar_time import BarTime
from regimes.results.evaluation import Baseline, Labelling
from regimes.stored import StoredModel
lazy from regimes.reporting.rankings import build_ranking_report, plot_ranking
lazy from regimes.reporting.report import Report


class RankedRecipe(Baseline, StoredModel):
    """The scores of one recipe or model. The gains are those of the best one over this one."""

    signal: Labelling
    refits_rejected: int
    p_value: float | None = Field(default=None, description="Of the model confidence set, on the log score")
    in_confidence_set: bool = Field(
        default=True, description="False if it is significantly worse, allowing for the number of comparisons"
    )


class RankingSummary(BaseModel, frozen=True):
    """The result of a ranking, and the bars that it used."""

    verdict: str = Field(description="A summary of the result")
    start: BarTime = Field(description="The first close at which every entry made a forecast")
    end: BarTime
    periods: int = Field(description="The number of scored forecasts")


class Ranking(RankingSummary, StoredModel, Reportable):
    """Recipes ordered by their out-of-sample log score."""

    recipes: dict[str, RankedRecipe] = Field(description="In descending order of log score")
    failed: dict[str, str] = Field(description="The error message of each recipe that had no adopted fit")
    basket_assets: list[str] = Field(default=[], description="The assets, if the market is a basket")

    @property
    def table(self) -> pd.DataFrame:
        """The scores, with one row per recipe."""
        return self.tables["recipes"]

    def build_report(self) -> Report:
        """Return the verdict and the table, independent of the output format."""
        return build_ranking_report("recipe", self, self.recipes, self.failed, self.basket_assets)

    def plot(self) -> Any:
        """Return a Plotly figure of each recipe's log score deficit and signal change rate."""
        return plot_ranking(self.recipes)


class ModelRanking(RankingSummary, Reportable):
    """Served models ordered by their out-of-sample log score."""

    view: Literal["walk_forward", "published"]
    models: dict[str, RankedRecipe] = Field(description="In descending order of log score")

    @property
    def table(self) -> pd.DataFrame:
        """The scores, with one row per model."""
        return self.tables["models"]

    def build_report(self) -> Report:
        """Return the verdict and the table, independent of the output format."""
        return build_ranking_report("model", self, self.models, {})

    def plot(self) -> Any:
        """Return a Plotly figure of each model's log score deficit and signal change rate."""
        return plot_ranking(self.models)
