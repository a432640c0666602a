"""The regime criteria, which are the values of a recipe's `by`."""

from collections.abc import Mapping
from typing import NamedTuple

from regimes.constants import CriterionName, SeriesType


class RegimeCriterion(NamedTuple):
    """The regime names and recipe defaults of one criterion."""

    labels: tuple[str, ...]  # of all regimes, or of the lowest, the intermediate ones, and the highest
    recipe_defaults: Mapping[str, object]
    series_type: SeriesType = "price"
    lowest_is_worst: bool = False  # whether the lowest regime has the highest risk
    needs_price: bool = True  # False if the regimes are those of a `Panel`
    is_ordinal: bool = True  # False if a move between two regimes need not pass through those between them
    risk_order: tuple[int, ...] | None = None  # from the lowest risk to the highest, if not the order of the names
    extra_fields: tuple[str, ...] = ()  # recipe fields that this criterion uses, whatever the model type
    horizon_months: tuple[int, ...] = ()  # within which estimates give the probability of the worst regime

    def get_regime_names(self, count: int) -> list[str]:
        """Return the default names of `count` regimes, lowest first."""
        if len(self.labels) != 3:
            return list(self.labels)
        lowest, intermediate, highest = self.labels
        if lowest == highest:
            return [f"{lowest}_{rank}" for rank in range(1, count + 1)]
        middle = [intermediate] if count == 3 else [f"{intermediate}_{rank}" for rank in range(1, count - 1)]
        return [lowest, *middle, highest]


CRITERIA: dict[CriterionName, RegimeCriterion] = {
    "volatility": RegimeCriterion(("calm", "elevated", "stress"), {}),
    "trend": RegimeCriterion(("bear", "stagnant", "bull"), {"kind": "student_hmm", "states": 2}, lowest_is_worst=True),
    "level": RegimeCriterion(
        ("low", "middle", "high"),
        {"kind": "switching_regression", "order": 2, "switching_ar": False},
        series_type="rate",
    ),
    "correlation": RegimeCriterion(("low", "middle", "high"), {"kind": "student_hmm"}),
    "cluster": RegimeCriterion(
        ("cluster", "cluster", "cluster"), {"kind": "gaussian_hmm", "states": 2}, needs_price=False, is_ordinal=False
    ),
    "cycle": RegimeCriterion(
        ("expansion", "recession"),
        {"kind": "student_hmm", "states": 2},
        needs_price=False,
        extra_fields=("drivers",),
        horizon_months=(3, 6, 12),
    ),
    "quadrant": RegimeCriterion(
        ("goldilocks", "overheating", "stagflation", "slowdown"),
        {"kind": "student_hmm", "states": 4},
        needs_price=False,
        is_ordinal=False,
        risk_order=(0, 1, 3, 2),
        extra_fields=("growth", "inflation"),
    ),
}
