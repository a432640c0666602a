"""The recipe fields that several model types share, and the structure of a model type's declaration."""

from collections.abc import Callable, Mapping
from typing import Annotated, ClassVar, Literal, NamedTuple

from pydantic import ConfigDict, Field

from regimes.constants import CovarianceType, CriterionName
from regimes.stored import StoredModel
lazy from regimes.models.base import RegimeModel

MAX_STATES = 10
MAX_STARTS = 256
MAX_COLUMNS = 16

ColumnName = Annotated[str, Field(min_length=1, max_length=100)]
RegimeName = Annotated[str, Field(pattern=r"^[^\W\d]([\w -]{0,30}\w)?$")]
type ModelLoader = Callable[[], type[RegimeModel]]


class ModelVariant(NamedTuple):
    """The model class that a model type uses for one regime criterion, in place of its default class."""

    load_model_class: ModelLoader
    fixed_fields: Mapping[str, object]  # recipe fields that must have these values
    revision: int = 0  # added to the model type's `algorithm_version`, for a change to this variant alone


class ModelDeclaration(NamedTuple):
    """What is known about a model type without importing its model class.

    Attributes
    ----------
    name : str
        The value of a recipe's `kind`.
    title : str
        The display name.
    load_model_class : callable
        Imports and returns the default model class.
    algorithm_version : int
        Part of each fit's key. Increase it when the same recipe and data would give different parameters, as after a
        change of priors or optimizer. Stored walk-forward fits are then refitted at the next retrain.
    criteria : tuple of str
        The supported values of a recipe's `by`.
    variants : mapping
        The criteria that have a model class of their own.
    """

    name: str
    title: str
    load_model_class: ModelLoader
    algorithm_version: int
    criteria: tuple[CriterionName, ...] = ("volatility", "trend")
    variants: Mapping[CriterionName, ModelVariant] = {}

    def get_algorithm_version(self, by: CriterionName) -> int:
        """Return the version of the algorithm that fits the criterion `by`."""
        return self.algorithm_version + (self.variants[by].revision if by in self.variants else 0)

    def get_model_class(self, by: CriterionName = "volatility") -> type[RegimeModel]:
        """Return the model class for the criterion `by`. The first call imports NumPy and Numba."""
        return self.variants[by].load_model_class() if by in self.variants else self.load_model_class()


class ModelOptions(StoredModel):
    """The recipe fields that every model type uses."""

    model_config = ConfigDict(extra="forbid")

    declaration: ClassVar[ModelDeclaration]

    kind: str
    states: Annotated[int, Field(ge=2, le=MAX_STATES)] | Literal["auto"] = Field(
        default=3,
        description="The number of regimes, or `auto` to select from 2 to 5 by BIC. For a model type whose regimes "
        "are a fixed scale, such as `volatility_hmm`, `auto` is the default number",
    )
    by: CriterionName = Field(
        default="volatility",
        description="The regime criterion: a price's volatility (calm, elevated, stress) or trend (bear, bull), or the "
        "level of a spread or rate of any sign (low, middle, high); the `correlation` of a basket; "
        "or, for a panel of series, the business "
        "`cycle`, the growth and inflation `quadrant`, or a `cluster`. It sets the default model type and regime count",
    )
    names: tuple[RegimeName, ...] | None = Field(
        default=None, min_length=2, max_length=MAX_STATES, description="Custom regime names, lowest first"
    )
    features: tuple[ColumnName, ...] | None = Field(
        default=None,
        max_length=MAX_COLUMNS,
        description="Price features that the model observes. It always observes the return, and every input that "
        "no other field names. The default depends on the model type",
    )
    starts: int | None = Field(
        default=None,
        ge=1,
        le=MAX_STARTS,
        description="The number of optimizer initializations. The default depends on the model type",
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="The random seed of the initializations")


class CovariateOptions(ModelOptions):
    covariates: tuple[ColumnName, ...] | None = Field(
        default=None,
        max_length=MAX_COLUMNS,
        description="Price features or inputs whose last value scales the next return. "
        "The default depends on the model type",
    )


class DriverOptions(ModelOptions):
    drivers: tuple[ColumnName, ...] | None = Field(
        default=None,
        max_length=MAX_COLUMNS,
        description="Transition covariates: price features or inputs whose last value changes the transition "
        "probabilities, such as `ted:level`. The default depends on the model type",
    )


class CovarianceOptions(ModelOptions):
    covariance: CovarianceType = Field(default="full", description="The covariance structure of a Gaussian model")
